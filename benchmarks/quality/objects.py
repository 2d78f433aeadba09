"""The tables of docs/objects.md: ``python -m benchmarks.quality.objects``, in some minutes."""

import warnings

import numpy as np
from imblearn.pipeline import make_pipeline
from skimage.measure import label
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import ShuffleSplit

import skhyper as sh
from benchmarks.report import write_table

REPRESENTATIONS = ["pixels", "mean", "bootstrap_mean", "random_reflectance"]
MODELS = {
    "forest": RandomForestClassifier(50, max_features=5, random_state=0),
    "LDA": LinearDiscriminantAnalysis(),
}
SEEDS = range(3)


def leaves():
    trays, labels = sh.datasets.make_leaves(12, random_state=0)
    trays = [sh.SavGol().fit_transform(tray) for tray in trays]
    objects = [sh.ObjectSegmenter().fit_predict(tray) for tray in trays]
    return sh.labeled_pixels(trays, labels, objects=objects)


def pines_tiles():
    """Return the pieces of one class in each 5 x 5 tile of at least 20 pixels, and their fields."""
    cube, labels = sh.datasets.load_indian_pines()
    rows, cols = np.indices(labels.shape) // 5
    tiles = (rows * 29 + cols) * 17 + labels.values
    whole = (np.bincount(tiles.ravel())[tiles] >= 20) & (labels.values > 0)
    X, y = sh.labeled_pixels(cube, labels.where(whole, 0), objects=tiles * whole)
    return X, y, label(labels.values)[X.row, X.col]


def decisions(model, n_per_object):
    """Return the ways to use `model`, by name."""
    options = {"n_per_object": n_per_object, "random_state": 0}
    sampled = make_pipeline(sh.RandomReflectanceSampler(**options), model)
    return {"Plain pixels": model, "Sampler on the training data": sampled} | {
        f'`"{name}"`': sh.ObjectClassifier(model, representation=name, **options)
        for name in REPRESENTATIONS
    }


def accuracies():
    (X, y, fields), trays = pines_tiles(), leaves()
    # The tiles of a field are alike, so fields stay whole. They are few, so the folds matter.
    draws = [sh.SpatialBlockKFold(random_state=seed) for seed in SEEDS]
    yield ["", *(f"{scene}, {name}" for scene in ("Leaves", "Pines") for name in MODELS)]
    for way in decisions(None, 1):
        row = [sh.evaluate(decisions(one, 300)[way], *trays).accuracy for one in MODELS.values()]
        for one in MODELS.values():
            reports = [
                sh.evaluate(decisions(one, 30)[way], X, y, cv=cv, groups=fields) for cv in draws
            ]
            row.append(np.mean([report.accuracy for report in reports]))
        yield [way, *row]
    shares = (np.bincount(labels).max() / len(labels) for labels in (trays[1], y))
    yield ["Always the largest class", *(share for share in shares for _ in MODELS)]


def shuffled_labels():
    """Deal the leaves' labels out anew, so that nothing but a leak can be learned."""
    X, y = leaves()
    _, firsts, leaf = np.unique(X.object, return_index=True, return_inverse=True)
    lots = [np.random.default_rng(seed).permutation(y[firsts])[leaf] for seed in SEEDS]
    sampler = sh.RandomReflectanceSampler(n_per_object=300, random_state=0)
    splits = {
        "Random split": ShuffleSplit(1, test_size=0.3, random_state=0),
        "Held-out trays": None,
    }
    yield ["Spectra", *splits]
    for name, prepare in {
        "Original": lambda *data: data,
        "Random Reflectance": sampler.fit_resample,
    }.items():
        scores = [
            [
                sh.evaluate(MODELS["forest"], *prepare(X, lot), cv=cv).accuracy
                for cv in splits.values()
            ]
            for lot in lots
        ]
        yield [name, *np.mean(scores, axis=0)]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Only one sample available|The classes")  # of a single field
    write_table("objects.csv", accuracies(), digits=2)
    write_table("objects_shuffled.csv", shuffled_labels(), digits=2)
