"""Corrections and projectors on 190,000 pixels, and on a few spectra of many bands."""

import contextlib

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.peers import clda, corrections, projectors, table
from benchmarks.scenes import STANDARD, label, references, scene


def refused(detector, X):
    with contextlib.suppress(ValueError):
        detector.fit(X)


def wide_cases():
    sam = sh.SpectralAngleClassifier()
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    X = rng.random((60, 8)) @ rng.normal(size=(8, 3600)).cumsum(axis=1)
    X += rng.normal(0, 0.1, X.shape) + y[:, None]
    peers = {"thin SVD": lambda: np.linalg.svd(X - X.mean(axis=0), full_matrices=False)}
    for name, call in {
        "NAPCA(10) fit_transform": lambda: sh.NAPCA(10).fit_transform(X),
        "INAPCA(10) fit_transform": lambda: sh.INAPCA(10).fit_transform(X, y),
        "CLDA fit and predict": lambda: sh.CLDA().fit(X, y).predict(X),
        "RXDetector, refusing too few spectra": lambda: refused(sh.RXDetector(), X),
        "ACEDetector, refusing too few spectra": lambda: refused(sh.ACEDetector(X[0]), X),
        "SpectralAngleClassifier fit and predict": lambda: sam.fit(X, y).predict(X),
    }.items():
        yield Case(name, label("table", X), call, peers, speedup=0.5)


def cases():
    image, labels, wavelengths = scene()
    for name, (step, peers) in corrections(wavelengths, *references(STANDARD)).items():
        X = scene(dtype="uint16")[0] if name == "ReflectanceCalibrator" else image
        step.fit(X)
        yield Case(
            f"{name} transform",
            label("image", X),
            lambda: step.transform(X),
            copy_of=image,
            copies=2,
        )
        yield Case(
            f"{name} fit_transform",
            label("image", X),
            lambda: step.fit_transform(X),
            {peer: lambda call=call: call(X) for peer, call in peers.items()},
            image,
        )

    napca, peers = projectors(labels)["NAPCA(20)"]
    yield Case(
        "NAPCA(20) fit_transform",
        label("image", image),
        lambda: napca.fit_transform(image),
        {peer: lambda call=call: call(image) for peer, call in peers.items()},
        image,
    )
    X, y = table(image), labels.ravel()
    for peers, speedup in [
        ({"LDA": lambda: LinearDiscriminantAnalysis(solver="eigen").fit(X, y)}, 10),
        ({"NumPy": lambda: clda(X, y)}, None),
    ]:
        yield Case(
            "CLDA fit", label("table", X), lambda: sh.CLDA().fit(X, y), peers, image, speedup
        )
    yield Case(
        "as_spectra", label("image", image), lambda: sh.as_spectra(image, wavelengths=wavelengths)
    )
    yield from wide_cases()
