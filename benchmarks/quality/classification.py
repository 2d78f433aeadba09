"""Measure classifiers on fields and images that they have not seen, for the manual's tables.

Run ``python -m benchmarks.quality.classification``. It writes ``classification.csv`` and
``splits.csv`` in docs/figures. The scenes other than Indian Pines are read from the folder that
SKHYPER_TEST_DATA names; without it the first table is printed for Indian Pines and not written.
"""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from benchmarks.report import write_table

SALAMI_DAYS = ("01", "06", "13", "20", "28")
# Labels a class, and how many times the folds and the labels are drawn.
AMOUNTS = {2000: 1, 10: 5}
RANDOM_DRAWS = 5


def muufl(data):
    cube = loadmat(data / "muufl-scene/muffle_dataset_130_90.mat")["Y"]
    return cube, loadmat(data / "muufl-scene/muufl_gt.mat")["gt"][150:240, 29:119]


def jasper_ridge(data):
    """The label of a pixel is the material with the highest published abundance."""
    cube = loadmat(data / "jasper-ridge/jasperRidge2_R198.mat")["Y"].T
    labels = loadmat(data / "jasper-ridge/end4.mat")["A"].argmax(axis=0) + 1
    return cube.reshape(100, 100, 198, order="F"), labels.reshape(100, 100, order="F")


def enmap(data):
    import rasterio

    def read(folder):
        for path in sorted((data / "enmap-potsdam" / folder).glob("*.tif")):
            with rasterio.open(path) as file:
                yield file.read().transpose(1, 2, 0)

    tiles = np.array(list(read("images")))
    good = (tiles != -32768).all(axis=(0, 1, 2))  # the SVM knows nothing of bad bands
    return list(tiles[..., good] * 1e-4), [one[..., 0].astype(int) for one in read("labels")]


def salami(data):
    folder, cubes, maps = data / "salami-drying", [], []
    for day in SALAMI_DAYS:
        marked = np.asarray(Image.open(folder / f"annotation_day{day}.png")) == 255
        cubes.append(loadmat(folder / f"multispectral_day{day}.mat")["immulti"])
        maps.append(np.select([marked[..., 1], marked[..., 2]], [1, 2]))
    return cubes, maps


def scenes(data):
    yield "Indian Pines", sh.datasets.load_indian_pines()
    if data:
        others = {"MUUFL": muufl, "Jasper Ridge": jasper_ridge, "EnMAP": enmap, "Salami": salami}
        yield from ((name, load(Path(data))) for name, load in others.items())


def models(n_bands):
    smoothed = sh.NAPCA(20 if n_bands > 20 else 15), sh.EdgePreservingFilter(), SVC(C=10)
    return {
        "SVM on spectra": make_pipeline(StandardScaler(), SVC(C=100)),
        "NAPCA + filter + SVM": make_pipeline(*smoothed),
        "MultiscaleFeatures + SVM": make_pipeline(sh.MultiscaleFeatures(), SVC(C=10)),
        "SpectralSpatialClassifier": sh.SpectralSpatialClassifier(),
    }


def folds(X, y, most, seed):
    """Return the default folds, with at most so many training pixels a class."""
    rng, splits = np.random.default_rng(seed), []
    for train, test in sh.SpatialBlockKFold(random_state=seed).split(X, y):
        parts = [rng.permutation(train[y[train] == label])[:most] for label in np.unique(y)]
        splits.append((np.sort(np.concatenate(parts)), test))
    return splits


def error(model, X, y, cv):
    return 1 - sh.evaluate(model, X, y, cv=cv).accuracy


def position_error(X, y, cv):
    return 1 - sh.evaluate(DummyClassifier(), X, y, cv=cv).position_only


def random_labels(X, y, seed):
    """Give each region one of the classes by lot, so that nothing but a leak can be learned."""
    regions = X.region.values
    return np.random.default_rng(seed).choice(np.unique(y), regions.max() + 1)[regions]


def errors(X, y, draws):
    """Return the mean error of each model and each control over some sets of folds."""
    row = {
        name: np.mean([error(model, X, y, cv) for cv in draws])
        for name, model in models(X.shape[1]).items()
    }
    row["Position alone"] = np.mean([position_error(X, y, cv) for cv in draws])
    everywhere, unseen, regions = [], [], X.region.values
    for seed in range(RANDOM_DRAWS):
        lots, cv = random_labels(X, y, seed), draws[seed % len(draws)]
        wrong = sh.evaluate(sh.SpectralSpatialClassifier(), X, lots, cv=cv).predictions != lots
        everywhere.append(wrong.mean())
        # A region that holds most of its class is cut, and its lot can then be learned.
        unseen += [wrong[test[~np.isin(regions[test], regions[train])]] for train, test in cv]
    row["Random labels"], unseen = np.mean(everywhere), np.concatenate(unseen)
    row["Random labels, unseen regions"] = unseen.mean() if len(unseen) else np.nan
    return row | {"Chance": 1 - 1 / len(np.unique(y))}


def scene_rows(name, X, y):
    for most, n_draws in AMOUNTS.items():
        row = {"Scene": name, "Labels a class": f"up to {most:,}" if most > 10 else most}
        yield row | errors(X, y, [folds(X, y, most, seed) for seed in range(n_draws)])


def split_rows(X, y):
    splitters = {
        "Random pixels": StratifiedKFold(shuffle=True, random_state=0),
        "Blocks": sh.SpatialBlockKFold(by="block"),
        "Regions": sh.SpatialBlockKFold(),
    }
    for name, splitter in splitters.items():
        row = {"Held out": name} | errors(X, y, [list(splitter.split(X, y))])
        del row["Random labels, unseen regions"]
        yield row


def lines(rows):
    for index, row in enumerate(rows):
        yield from [list(row)] * (index == 0)
        yield list(row.values())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The classes", sh.SkhyperWarning)
    data = os.environ.get("SKHYPER_TEST_DATA")
    tables = {name: sh.labeled_pixels(*scene) for name, scene in scenes(data)}
    rows = (row for name, table in tables.items() for row in scene_rows(name, *table))
    write_table("classification.csv", lines(rows), complete=bool(data))
    write_table("splits.csv", lines(split_rows(*tables["Indian Pines"])))
