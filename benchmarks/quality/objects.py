"""Accuracy of object decisions and of Random Reflectance, as quoted in docs/objects.md.

Run ``python -m benchmarks.quality.objects [pines] [leaves]``; each takes several minutes.
"""

import sys
import warnings

import numpy as np
from imblearn.pipeline import make_pipeline
from skimage.measure import label
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import cross_val_predict, train_test_split

import skhyper as sh

REPRESENTATIONS = ["pixels", "mean", "bootstrap_mean", "random_reflectance"]
LDA = LinearDiscriminantAnalysis()
FOREST = RandomForestClassifier(100, max_features=5, random_state=0)


def print_row(name, cells):
    cells = (cell if isinstance(cell, str) else f"{cell:.3f}" for cell in cells)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def shuffled(X, y):
    """Deal the objects' labels out anew."""
    _, firsts, objects = np.unique(X.object, return_index=True, return_inverse=True)
    return np.random.default_rng(0).permutation(y[firsts])[objects]


def synthesized(X, y, n_per_object):
    return sh.RandomReflectanceSampler(n_per_object=n_per_object, random_state=0).fit_resample(X, y)


def random_split(model, X, y, metric):
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
    return metric(y_test, clone(model).fit(X_train, y_train).predict(X_test))


def held_out(model, X, y, metric, folds):
    return metric(y, cross_val_predict(model, X, y, cv=folds))


def decisions(model, n_per_object):
    """Yield the ways to use `model`, by name."""
    options = {"n_per_object": n_per_object, "random_state": 0}
    yield "plain pixels", model
    yield "sampler on training data", make_pipeline(sh.RandomReflectanceSampler(**options), model)
    for name in REPRESENTATIONS:
        yield name, sh.ObjectClassifier(model, representation=name, **options)


def pines_tiles():
    """Return the pieces of one class in each 5 x 5 tile of at least 20 pixels, and their fields."""
    cube, labels = sh.datasets.load_indian_pines()
    rows, cols = np.indices(labels.shape) // 5
    tiles = (rows * 29 + cols) * 17 + labels.values
    whole = (np.bincount(tiles.ravel())[tiles] >= 20) & (labels.values > 0)
    X, y = sh.labeled_pixels(cube, labels.where(whole, 0), objects=tiles * whole)
    return X, np.asarray(y), label(labels.values)[X.row, X.col]


def pines():
    X, y, fields = pines_tiles()
    # The tiles of one field are alike, so whole fields are held out. No block cuts a tile.
    places = X.drop_vars("object").assign_coords(region=("pixel", fields))
    splitters = (sh.SpatialBlockKFold(block_size=15, random_state=seed) for seed in range(5))
    splits = [list(splitter.split(places, y)) for splitter in splitters]
    print(f"Indian Pines, {len(np.unique(X.object))} tiles: accuracy on held-out fields")
    print_row("", ["forest", "LDA", "LDA's errors over plain LDA's: mean (range) of 5 splits"])
    plain = None

    def report(name, forest, lda):
        nonlocal plain
        scores = np.array([held_out(lda, X, y, accuracy_score, folds) for folds in splits])
        plain = scores if plain is None else plain
        ratios = (1 - scores) / (1 - plain)
        errors = f"{ratios.mean():.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        trees = held_out(forest, X, y, accuracy_score, splits[0])
        print_row(name, [trees, scores[0], errors])

    for (name, forest), (_, lda) in zip(decisions(FOREST, 30), decisions(LDA, 30), strict=True):
        report(name, forest, lda)

    print(f"\nShuffled labels, forest; the largest class has {np.bincount(y).max() / len(y):.3f}")
    print_row("", ["random split", "by object"])
    y = shuffled(X, y)
    for name, data in (("original", (X, y)), ("Random Reflectance", synthesized(X, y, 30))):
        honest = held_out(FOREST, *data, accuracy_score, sh.SpatialBlockKFold())
        print_row(name, [random_split(FOREST, *data, accuracy_score), honest])


def macro_f1(truth, predicted):
    return f1_score(truth, predicted, average="macro")


def leaves():
    trays, labels = sh.datasets.make_leaves(12, random_state=0)
    trays = [sh.SavGol().fit_transform(tray) for tray in trays]
    objects = [sh.ObjectSegmenter().fit_predict(tray) for tray in trays]
    X, y = sh.labeled_pixels(trays, labels, objects=objects)
    y, folds = np.asarray(y), sh.SpatialBlockKFold(3)
    print(f"{len(np.unique(X.object))} simulated leaves: macro F1")
    print_row("", ["random split", "by object", "shuffled: random split", "shuffled: by object"])
    spectra = {"original": lambda y: (X, y), "Random Reflectance": lambda y: synthesized(X, y, 300)}
    for name, prepare in spectra.items():
        row = []
        for data in (prepare(y), prepare(shuffled(X, y))):
            row += [random_split(FOREST, *data, macro_f1), held_out(FOREST, *data, macro_f1, folds)]
        print_row(f"forest, {name}", row)

    print("\nHeld-out trays: macro F1")
    print_row("", ["forest", "LDA"])
    for ways in zip(*(decisions(model, 300) for model in (FOREST, LDA)), strict=True):
        print_row(ways[0][0], [held_out(model, X, y, macro_f1, folds) for _, model in ways])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Only one sample available|The classes")  # of a single field
    for part in sys.argv[1:] or ["pines", "leaves"]:
        {"pines": pines, "leaves": leaves}[part]()
        print()
