"""
Does Random Reflectance help to tell leaves apart?
==================================================

The workflow of Dmitriev et al. (AgriEngineering 7(3), 90, 2025), on simulated trays: smooth,
segment, and classify original, min-max, PCA and Random Reflectance spectra. The paper synthesizes
spectra first and splits them afterwards. Shuffled labels show how much of the score under a random
split comes from recognizing the leaf and not its species.
"""

# %%
# Smooth, and find the leaves with the Carter5 index.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skhyper as sh

trays, labels = sh.datasets.make_leaves(7, leaf_size=20, n_bands=63, random_state=0)
trays = [sh.SavGol(5).fit_transform(tray) for tray in trays]
objects = [sh.ObjectSegmenter("carter5", 1.4, erosion=3).fit_predict(tray) for tray in trays]
X, y = sh.labeled_pixels(trays[:-1], labels[:-1], objects=objects[:-1])  # the last tray waits


def synthesize(X, y, n_per_object):
    return sh.RandomReflectanceSampler(n_per_object=n_per_object, random_state=0).fit_resample(X, y)


# %%
# Each band of a leaf keeps its distribution, as in the paper's Table 1.
own = X.object.values == X.object.values[0]
samples = {"original": X[own]}
samples |= {f"{n} synthetic": synthesize(X[own], y[own], n)[0] for n in (300, 3000)}
green = np.abs(X.wavelength.values - 550).argmin()
statistics = ["min", "median", "max", "mean", "std"]
table = {
    name: pd.Series(sample.values[:, green]).agg(statistics) for name, sample in samples.items()
}
print(pd.DataFrame(table).T.round(4))

# %%
# The bands lose their correlation, as in its Figure 6.
figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for ax, name in zip(axes, ["original", "300 synthetic"], strict=True):
    squared = np.corrcoef(samples[name].T) ** 2
    mesh = ax.pcolormesh(X.wavelength, X.wavelength, squared, vmin=0, vmax=1)
    ax.set(title=f"One leaf, {name} spectra", xlabel="Wavelength (nm)", aspect="equal")
axes[0].set_ylabel("Wavelength (nm)")
figure.colorbar(mesh, label="Squared correlation")

# %%
# Score each kind of spectrum under the paper's split and on held-out trays. The control
# deals the leaves' labels out anew, so that nothing is left to learn. The models are smaller than
# the paper's, to save time.
_, firsts, leaf = np.unique(X.object, return_index=True, return_inverse=True)
targets = {"true": y, "shuffled": np.random.default_rng(0).permutation(y[firsts])[leaf]}
splits = {
    "random split": ShuffleSplit(1, test_size=0.3, random_state=0),
    "held-out trays": sh.SpatialBlockKFold(3),
}
classifiers = {
    "Random forest": RandomForestClassifier(20, max_features=5, random_state=0),
    "Gradient boosting": HistGradientBoostingClassifier(
        max_iter=40, max_depth=3, learning_rate=0.2, max_bins=32, random_state=0
    ),
}
steps = {
    "original": [],
    "min-max": [sh.MinMaxNormalizer()],
    "PCA": [StandardScaler(), PCA(10, random_state=0)],
    "Random\nReflectance": [],
}

figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for row, (kind, classifier) in zip(axes, classifiers.items(), strict=True):
    for ax, (truth, target) in zip(row, targets.items(), strict=True):
        scores = pd.DataFrame(index=list(steps), columns=list(splits), dtype=float)
        for name, before in steps.items():
            data = synthesize(X, target, 100) if name.startswith("Random") else (X, target)
            model = make_pipeline(*before, classifier)
            scores.loc[name] = [sh.evaluate(model, *data, cv=cv).accuracy for cv in splits.values()]
        scores.plot.bar(ax=ax, rot=0, width=0.8, legend=False, title=f"{kind}, {truth} labels")
        ax.axhline(1 / 3, color="black", linestyle=":", label="chance")
        ax.set(ylim=(0, 1.1), ylabel="Accuracy")
        for bars in ax.containers:
            ax.bar_label(bars, fmt="%.2f", padding=-14, color="white")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)

# %%
# Only held-out trays fall to chance in the control. Some of the gain survives on them,
# because the test leaves were synthesized too. :class:`~skhyper.ObjectClassifier` does so within a
# model, and gives each leaf one label. Tune its representation, and map the tray that has waited.
search = GridSearchCV(
    sh.ObjectClassifier(classifiers["Random forest"], n_per_object=50, random_state=0),
    {"representation": ["pixels", "mean", "bootstrap_mean", "random_reflectance"]},
    cv=sh.SpatialBlockKFold(3),
).fit(X, y)
print(pd.DataFrame(search.cv_results_)[["param_representation", "mean_test_score"]].round(3))

by_pixel = classifiers["Random forest"].fit(X, y)
maps = {
    "Truth": labels[-1],
    "Pixel by pixel": sh.predict_map(by_pixel, trays[-1], mask=objects[-1]),
    "One label for each leaf": sh.predict_map(search, trays[-1], objects=objects[-1]),
}
figure, axes = plt.subplots(1, 3, figsize=(11, 3), layout="constrained")
for ax, (title, species) in zip(axes, maps.items(), strict=True):
    sh.display.plot_map(species, class_names=labels[-1], ax=ax, legend=ax is axes[-1])
    ax.set_title(title)
plt.show()
