"""Random Reflectance, spectral indices, segmentation and object decisions."""

import functools

import cv2
import numpy as np
import pandas as pd
import spectral
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import skhyper as sh
from benchmarks.harness import Case


@functools.lru_cache(maxsize=1)
def objects_table(n_objects, size, n_bands):
    """Pixels in the reading order of a tray, so that ten objects at a time take turns."""
    rng = np.random.default_rng(0)
    ids = np.arange(n_objects).reshape(-1, 1, 10, 1) + np.zeros((size // 10, 1, 10), int)
    ids = ids.ravel()
    y = np.minimum(ids % 5, 2)
    values = rng.random((len(ids), n_bands), np.float32) + np.float32(0.02) * (y[:, None] == 1)
    return sh.as_spectra(values, wavelengths=450 + 4 * np.arange(n_bands), objects=ids), y


def members(ids):
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)


def loop_over_objects_and_bands(X, y, count):
    rng, values, objects = np.random.default_rng(0), X.values, members(X.object.values)
    out = np.empty((len(objects), count, X.shape[1]), X.dtype)
    for spectra, own in zip(out, objects, strict=True):
        pixels = values[own]
        for band in range(X.shape[1]):
            spectra[:, band] = pixels[rng.integers(len(own), size=count), band]
    return out


def loop_over_objects(X, y, count):
    rng, values, objects = np.random.default_rng(0), X.values, members(X.object.values)
    out = np.empty((len(objects), count, X.shape[1]), X.dtype)
    for spectra, own in zip(out, objects, strict=True):
        spectra[:] = np.take_along_axis(values[own], rng.integers(len(own), size=spectra.shape), 0)
    return out


def sampler_cases():
    name = "RandomReflectanceSampler(n_per_object=300)"
    sampler = sh.RandomReflectanceSampler(n_per_object=300, random_state=0)
    # The last three have the same objects, so that their times show the growth.
    for n_objects, size, n_bands, peer, speedup in [
        (300, 300, 125, loop_over_objects_and_bands, 10),
        (300, 300, 125, loop_over_objects, 2),
        (30, 3000, 224, loop_over_objects, 2),
        (100, 50, 60, loop_over_objects, 2),
        (1000, 50, 60, loop_over_objects, 2),
        (10_000, 50, 60, loop_over_objects, 2),
    ]:
        data = functools.partial(objects_table, n_objects, size, n_bands)
        yield Case(
            name,
            f"{n_objects} objects of {size}x{n_bands} float32",
            lambda: sampler.fit_resample(*data()),
            {"NumPy " + peer.__name__.replace("_", " "): lambda: peer(*data(), 300)},
            speedup=speedup,
            large=n_objects > 1000,
        )
    X, y = objects_table(300, 300, 125)
    balancer = sh.RandomReflectanceSampler(random_state=0)
    frame = pd.DataFrame(X.values)
    for kind, table in {"table": X, "DataFrame": frame}.items():
        yield Case(
            "RandomReflectanceSampler() balancing",
            f"{kind} 90000x125 float32",
            lambda: balancer.fit_resample(table, y, groups=X.object.values),
            copy_of=X.values,
        )


def carter5(cube):
    return (0.75 * cube[..., 61] + 0.25 * cube[..., 62]) / cube[..., 55]


def segment_with_scipy(cube):
    square = np.ones((3, 3))
    return ndimage.label(ndimage.binary_erosion(carter5(cube) > 1.4, square), square)[0]


def segment_with_opencv(cube):
    mask = cv2.erode((carter5(cube) > 1.4).view(np.uint8), np.ones((3, 3), np.uint8))
    return cv2.connectedComponents(mask)[1]


def image_cases():
    for options in ({"n_leaves": 12}, {"n_leaves": 36, "leaf_size": 96}):
        (tray,), (labels,) = sh.datasets.make_leaves(1, random_state=0, **options)
        cube = tray.values
        size = f"image {'x'.join(map(str, cube.shape))} float32"
        index = sh.SpectralIndex("ndvi").fit(tray)
        yield Case(
            "SpectralIndex('ndvi') transform",
            size,
            lambda: index.transform(tray),
            {"spectral.ndvi": lambda: spectral.ndvi(cube, 55, 87)},
            copy_of=cube,
        )
        yield Case(
            "ObjectSegmenter() fit_predict",
            size,
            lambda: sh.ObjectSegmenter().fit_predict(tray),
            {
                "NumPy and SciPy": lambda: segment_with_scipy(cube),
                "NumPy and OpenCV": lambda: segment_with_opencv(cube),
            },
            copy_of=cube,
        )
        yield Case(
            "ObjectSegmenter('ndvi', 'otsu') fit_predict",
            size,
            lambda: sh.ObjectSegmenter("ndvi", "otsu").fit_predict(tray),
            copy_of=cube,
        )
        objects = sh.ObjectSegmenter().fit_predict(tray)
        model = sh.ObjectClassifier(LinearDiscriminantAnalysis(solver="lsqr"))
        model.fit(tray, labels, objects)
        yield Case(
            "ObjectClassifier(LDA) predict_map",
            size,
            lambda: sh.predict_map(model, tray, objects=objects),
            {"LDA and pandas": lambda: map_by_hand(model.estimator_, cube, objects.values)},
            speedup=2,
        )
    yield Case("make_leaves()", "4 trays of 72x96x125", sh.datasets.make_leaves)


def vote_by_hand(model, pixels, ids):
    probabilities = pd.DataFrame(model.predict_proba(pixels)).groupby(ids).transform("mean")
    return model.classes_[probabilities.to_numpy().argmax(axis=1)]


def map_by_hand(model, cube, objects):
    out, inside = np.zeros(objects.shape, np.uint8), objects > 0
    out[inside] = vote_by_hand(model, cube[inside], objects[inside])
    return out


def classifier_cases():
    X, y = objects_table(300, 300, 125)
    ids = X.object.values
    for representation in ("pixels", "mean", "bootstrap_mean", "random_reflectance"):
        lda = LinearDiscriminantAnalysis(solver="lsqr")
        model = sh.ObjectClassifier(lda, representation=representation, random_state=0).fit(X, y)
        by_hand = {"LDA and pandas": lambda: vote_by_hand(model.estimator_, X.values, ids)}
        yield Case(
            f"ObjectClassifier(LDA, {representation!r}) predict",
            "300 objects of 300x125 float32",
            lambda: model.predict(X),
            by_hand if representation == "pixels" else {},
            copy_of=X.values,
        )


def memory_cases():
    """The same image with ever more objects; the peak of memory must not grow with them."""
    image = np.random.default_rng(0).random((400, 400, 50), np.float32)
    rows, cols = np.indices(image.shape[:2])
    model = sh.ObjectClassifier(sh.CLDA(), representation="random_reflectance", random_state=0)
    for side in (10, 4):
        objects = rows // side * (400 // side) + cols // side + 1
        size = f"{objects.max()} objects, image 400x400x50 float32"
        name = "ObjectClassifier(CLDA, 'random_reflectance')"
        yield Case(f"{name} fit", size, lambda: model.fit(image, objects % 2 + 1, objects))
        yield Case(f"{name} predict", size, lambda: model.predict(image, objects))


def cases():
    yield from sampler_cases()
    yield from image_cases()
    yield from classifier_cases()
    yield from memory_cases()
