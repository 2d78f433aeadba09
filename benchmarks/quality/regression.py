"""Accuracy of PLS and PLSDA, as quoted in docs/regression.md.

Run ``python -m benchmarks.quality.regression`` with SKHYPER_TEST_DATA set; it takes seconds.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from chemotools.adaptation import SpectralSpaceTransform
from scipy.io import loadmat
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold, RepeatedKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

import skhyper as sh
from benchmarks.report import write_table

SHUFFLED = KFold(10, shuffle=True, random_state=0)
CONTENTS = ["Moisture", "Oil", "Protein", "Starch"]
PREPROCESSING = {
    "none": [],
    "SNV": [sh.SNV()],
    "MSC": [sh.MSC()],
    "EMSC": [sh.EMSC()],
    "first derivative": [sh.SavGol(11, 2, deriv=1)],
    "second derivative": [sh.SavGol(11, 2, deriv=2)],
    "first derivative, SNV": [sh.SavGol(11, 2, deriv=1), sh.SNV()],
    "second derivative, MSC": [sh.SavGol(11, 2, deriv=2), sh.MSC()],
}


def wheat(folder):
    data = loadmat(folder / "wheat-kernels/NITSingleSeed.MAT")
    X, y = data["Calibration_X"], data["Calibration_Y"][:, 0]
    X_test, y_test = data["Validation_X"], data["Validation_Y"][:, 0]
    rows = []
    for name, steps in PREPROCESSING.items():
        model = make_pipeline(*steps, sh.PLS()).fit(X, y)
        count = model[-1].n_components_
        rows.append(
            [name, count, model[-1].cv_rmse_[count - 1], rmse(y_test, model.predict(X_test))]
        )
    yield ["Preprocessing", "Components", "Validation", "Test"]
    yield from sorted(rows, key=lambda row: row[2])
    yield ["The calibration mean", 0, y.std(), rmse(y_test, np.full(len(y_test), y.mean()))]


def held_out(X, y, outer, inner=None):
    """Return the error and the coverage of 95% intervals on samples outside the fit."""
    errors, inside = [], []
    for train, test in outer.split(X):
        model = sh.PLS(cv=inner).fit(X[train], y[train])
        low, high = model.predict_interval(X[test])
        errors += list(model.predict(X[test]) - y[test])
        inside += list((low <= y[test]) & (y[test] <= high))
    return np.sqrt(np.mean(np.square(errors))), f"{np.mean(inside):.0%}"


def intervals(tables):
    columns = "RMSE, runs held out", "Within 95% limits", "RMSE, random samples", "Within limits"
    yield ["", "Deviation", "RMSE, shuffled values", *columns, "With a shuffled `cv`"]
    samples = RepeatedKFold(n_splits=10, n_repeats=5, random_state=0)
    for name, (X, y) in tables.items():
        chance = sh.evaluate(sh.PLS(), X, np.random.default_rng(0).permutation(y), cv=10).rmse
        cells = *held_out(X, y, KFold(10)), *held_out(X, y, samples)
        yield [name, y.std(), chance, *cells, held_out(X, y, samples, SHUFFLED)[1]]


def transfer(first, second, contents):
    """Fit on 60 samples of one instrument, measure 20 of them on another, and test the other 20."""
    test = np.arange(80) % 4 == 3
    train = np.flatnonzero(~test)
    standards = train[next(sh.KennardStone(40).split(first[train]))[0]]
    mapping = sh.Pixelwise(SpectralSpaceTransform())
    mapping.fit(second[standards], X_source=first[standards])
    inputs = {"m5": first, "mp5": second, "mp5, transferred": mapping.transform(second)}
    yield ["", *inputs, "The training mean"]
    for name, y in zip(CONTENTS, contents.T, strict=True):
        model = sh.PLS().fit(first[train], y[train])
        errors = (rmse(y[test], model.predict(X[test])) for X in inputs.values())
        yield [name, *errors, rmse(y[test], np.full(20, y[train].mean()))]


def sugars(folder):
    for camera in ("SWIR384", "VNIR1600"):
        table = np.loadtxt(folder / f"sugar-vnir-swir/sugar_neo{camera}.csv", delimiter=",")
        X, y, right = table[1:, 1:], table[1:, 0], []
        random = np.random.default_rng(0).permutation(y)
        for train, test in StratifiedKFold().split(X, y):
            model = sh.PLSDA().fit(X[train], y[train])
            highest = model.classes_[(X[test] @ model.coef_.T + model.intercept_).argmax(axis=1)]
            lda = sh.CLDA().fit(X[train], y[train]).score(X[test], y[test])
            chance = sh.PLSDA().fit(X[train], random[train]).score(X[test], random[test])
            right.append([model.score(X[test], y[test]), np.mean(highest == y[test]), lda, chance])
        names = "PLSDA", "highest target", "LDA", "random labels"
        print(
            f"Sugars, {camera}:", dict(zip(names, np.mean(right, 0).round(3).tolist(), strict=True))
        )


if __name__ == "__main__":
    if not (data := os.environ.get("SKHYPER_TEST_DATA")):
        raise SystemExit("Set SKHYPER_TEST_DATA to the folder of measurements.")
    folder = Path(data)
    write_table("pls_wheat.csv", wheat(folder))
    gasoline = pd.read_csv(folder / "gasoline-nir/gasoline.csv")
    corn = loadmat(folder / "corn/corn.mat")
    m5, mp5, contents = (corn[key]["data"][0, 0] for key in ("m5spec", "mp5spec", "propvals"))
    tables = {"Octane": (gasoline.iloc[:, 1:].to_numpy(), gasoline.octane.to_numpy())}
    tables |= {name: (m5, y) for name, y in zip(CONTENTS, contents.T, strict=True)}
    write_table("pls_intervals.csv", intervals(tables))
    write_table("pls_transfer.csv", transfer(m5, mp5, contents))
    sugars(folder)
