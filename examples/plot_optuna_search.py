"""
Tune a spatial pipeline with Optuna
===================================

``search_space`` gives valid distributions for every skhyper step, so the projection, the spatial
filter and the classifier are tuned together without writing a range. Does that help on fields that
the search has not seen? This needs the ``optuna`` extra.
"""

# %%
import warnings

import matplotlib.pyplot as plt
import optuna
from optuna_integration import OptunaSearchCV
from sklearn.pipeline import make_pipeline

import skhyper as sh

optuna.logging.set_verbosity(optuna.logging.WARNING)
# OptunaSearchCV warns of its own status and of a module that it calls.
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
warnings.filterwarnings("ignore", message="`optuna.terminator`")

cube, labels = sh.datasets.load_indian_pines()
X, y = sh.labeled_pixels(cube, labels)
model = make_pipeline(sh.NAPCA(40), sh.EdgePreservingFilter(), sh.CLDA())
space = sh.search_space(model)
for name, distribution in space.items():
    print(name, distribution)

# %%
# A search's ``best_score_`` comes from the folds that chose it. `evaluate` runs the whole search
# within each training set, and tests its choice on other fields. Those are few, so chance counts:
# with other folds and seeds the filter's gain stays, and that of the tuning mostly goes.
search = OptunaSearchCV(model, space, cv=sh.SpatialBlockKFold(3), n_trials=12, random_state=0)
models = {"CLDA on spectra": sh.CLDA(), "Untuned pipeline": model, "Tuned pipeline": search}

_, axes = plt.subplots(1, 4, figsize=(13, 3.7), sharey=True, layout="constrained")
sh.display.plot_map(labels, legend=False, ax=axes[0]).set_title("Labels")
for ax, (name, one) in zip(axes[1:], models.items(), strict=True):
    report = sh.evaluate(one, X, y)
    sh.display.plot_map(sh.to_map(X, report.predictions), legend=False, ax=ax)
    ax.set_title(f"{name}: {report.accuracy:.0%}")
plt.show()
