"""
Damage detection under uneven light
===================================

A VNIR and a SWIR camera scan a cracked glass-fiber panel. The crack is brighter than the sound
laminate, and so is a patch of glare. Which preprocessing tells them apart?

The steps are those of "Damage Detection in Glass Fibre Composites Using Cointegrated Hyperspectral
Images". Its scans are not public, so the panel is simulated: this shows the mechanism, and does not
reproduce the paper's figures.
"""

# %%
# Calibrate, register, splice and smooth
# --------------------------------------
# One panel is scanned under even light for training, and another under uneven light for testing.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from imblearn.metrics import specificity_score
from sklearn.decomposition import PCA
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh


def prepare(scan):
    vnir = sh.ReflectanceCalibrator(scan.vnir_white, scan.vnir_dark).fit_transform(scan.vnir)
    swir = sh.ReflectanceCalibrator(scan.swir_white, scan.swir_dark).fit_transform(scan.swir)
    fusion = sh.SensorFusion()  # or SensorFusion(scan.points), from the fiducial markers
    cube = make_pipeline(fusion, sh.SavGol(7, 2)).fit_transform((vnir, swir))
    print(f"Registered to {fusion.error_:.2f} pixels and spliced at {fusion.splice_:.0f} nm")
    return cube


lab = sh.datasets.make_damaged_panel(lighting=0, random_state=0)
field = sh.datasets.make_damaged_panel(lighting=1, random_state=100)
lab_cube, field_cube = prepare(lab), prepare(field)

X, y = sh.labeled_pixels(lab_cube, lab.labels)
rng = np.random.default_rng(0)
chosen = np.concatenate([rng.choice(np.flatnonzero(y == k), 250, replace=False) for k in (1, 2)])
X, y = X[chosen], y[chosen]
X_test, y_test = sh.labeled_pixels(field_cube, field.labels)

# %%
# Condition
# ---------
# The report has the form of the paper's Tables 1 and 2; class 1 is healthy and class 2 damaged.
johansen = sh.CointegrationResidualizer(method="johansen").fit(X, y)
print(johansen.report())

# %%
# Under uneven light the two classes overlap in reflectance, and less so in the residuals.
fig, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
sh.display.plot_image(field_cube, ax=axes[0]).set_title("The test panel")
panels = {"Fused spectra": X_test, "Residuals": johansen.transform(X_test)}
for ax, (title, spectra) in zip(axes[1:], panels.items(), strict=True):
    sh.display.plot_spectra(spectra, y_test, ax=ax)
    ax.set(title=title, ylabel="Reflectance")

# %%
# Classify
# --------
conditioners = {
    "none": None,
    "Engle-Granger": sh.CointegrationResidualizer(),
    "Johansen": johansen,
    "SNV": sh.SNV(),
    "EMSC": sh.EMSC(),
}
classifiers = {
    "MLP": MLPClassifier((10, 10), solver="lbfgs", alpha=1.0, max_iter=5000, random_state=0),
    "RBF SVM": SVC(),
    "cubic SVM": SVC(kernel="poly", degree=3, coef0=1),
}
metrics = {
    "sensitivity": recall_score,
    "specificity": specificity_score,
    "precision": precision_score,
    "accuracy": accuracy_score,
    "F1": f1_score,
}

on_panel = field.labels.values > 0
scores = {}
fig, axes = plt.subplots(3, 5, figsize=(13, 5.6), layout="constrained")
for column, (conditioning, step) in zip(axes.T, conditioners.items(), strict=True):
    for ax, (kind, classifier) in zip(column, classifiers.items(), strict=True):
        model = make_pipeline(step, PCA(10), StandardScaler(), classifier).fit(X, y)
        predicted = model.predict(X_test)
        row = {name: metric(y_test == 2, predicted == 2) for name, metric in metrics.items()}
        scores[conditioning, kind] = row
        damage = sh.predict_map(model, field_cube, mask=on_panel)
        sh.display.plot_map(damage, class_names=field.labels, legend=False, ax=ax)
        ax.contour(field.mask, [0.5], colors="black", linewidths=0.6)
        ax.set_title(f"{conditioning}, {kind}: F1 {row['F1']:.2f}", fontsize=10)
        ax.set(xlim=(10, 117), ylim=(80, 15))
        ax.set_axis_off()
fig.suptitle("Predicted damage in orange; the black line is the true crack")
print(pd.DataFrame(scores).T.round(2))
plt.show()

# %%
# Without conditioning, the glare is taken for damage. All four corrections remove it, and score
# alike. That gain comes from light that training did not show: set ``lighting=1`` for the first
# panel too, and the plain spectra win, because the corrections also discard the crack's brightness.
# Cointegration residuals keep the size of a spectrum's features, and with it the gain, which SNV
# and EMSC divide away.
