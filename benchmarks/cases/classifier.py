"""SpectralSpatialClassifier beside the support vector machine that it replaces."""

import functools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.quality.classification import AMOUNTS, folds, scenes
from benchmarks.scenes import label, scene

LARGE = (2000, 2000, 200)  # 1.6 GB of uint16


def svm():
    return make_pipeline(StandardScaler(), SVC(C=100))


def map_cases(name, images, maps):
    X, y = sh.labeled_pixels(images, maps)
    image = np.ascontiguousarray(images[0] if isinstance(images, list) else images)
    if name == "EnMAP":
        image = np.hstack(images)  # one tile is too small to time
    for most in AMOUNTS:
        with warnings.catch_warnings(action="ignore"):
            train = folds(X, y, most, 0)[0][0]
        ours, peer = (
            one.fit(X[train], y[train]) for one in (sh.SpectralSpatialClassifier(), svm())
        )
        yield Case(
            f"SpectralSpatialClassifier predict, {name}, {len(train)} labels",
            label("image", image),
            lambda: ours.predict(image),
            {"SVC": lambda: peer.predict(image.reshape(-1, image.shape[2]))},
            speedup=3,
        )


def cases():
    cube, labels = sh.datasets.load_indian_pines()
    X, y = sh.labeled_pixels(cube, labels)
    search = GridSearchCV(svm(), {"svc__C": [1, 10, 100]})
    yield Case(
        "SpectralSpatialClassifier fit",
        label("table", X),
        lambda: sh.SpectralSpatialClassifier().fit(X, y),
        {"GridSearchCV of SVC": lambda: search.fit(X.values, y)},
        speedup=2,
    )
    for name, (images, maps) in scenes(os.environ.get("SKHYPER_TEST_DATA")):
        yield from map_cases(name, images, maps)

    image = scene()[0]
    features = sh.MultiscaleFeatures().fit(image)
    yield Case(
        "MultiscaleFeatures transform", label("image", image), lambda: features.transform(image)
    )

    with tempfile.TemporaryDirectory() as folder:

        @functools.cache
        def file():
            image, labels, _ = scene.__wrapped__(LARGE, "uint16")
            sh.write_envi(Path(folder, "large.hdr"), image)
            return sh.read_envi(Path(folder, "large.hdr")), labels

        yield Case(
            "SpectralSpatialClassifier fit and predict",
            f"file {'x'.join(map(str, LARGE))} uint16",
            lambda: sh.SpectralSpatialClassifier().fit(*file()).predict(file()[0]),
            large=True,
        )
