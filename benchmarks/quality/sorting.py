"""Unknown material, best bands and detector repair on real data, as quoted in docs/sorting.md.

Run ``python -m benchmarks.quality.sorting [unknown] [bands] [repair]``; the choice of bands takes
ten minutes. Without SKHYPER_TEST_DATA it prints the rows of Indian Pines and writes nothing.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat, netcdf_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import StratifiedKFold

import skhyper as sh
from benchmarks.report import write_table

DATA = (folder := os.environ.get("SKHYPER_TEST_DATA")) and Path(folder)


def sugar(sensor):
    """Return the spectra and classes of both tables, and folds that hold out runs of rows."""
    tables = (DATA / "sugar-vnir-swir" / f"sugar_neo{sensor}{end}.csv" for end in ("", "_val"))
    first, second = (np.loadtxt(table, delimiter=",") for table in tables)
    rows = np.vstack([first[1:], second[1:]])
    X = sh.as_spectra(rows[:, 1:], wavelengths=first[0, 1:])
    return X, rows[:, 0].astype(int), StratifiedKFold(5)


def muufl():
    cube = loadmat(DATA / "muufl-scene" / "muffle_dataset_130_90.mat")["Y"]
    labels = loadmat(DATA / "muufl-scene" / "muufl_gt.mat")["gt"][150:240, 29:119]
    return *sh.labeled_pixels(cube, np.maximum(labels, 0)), sh.SpatialBlockKFold()


def tables():
    if DATA:
        yield "Sugars, SWIR", *sugar("SWIR384")
        yield "Sugars, VNIR", *sugar("VNIR1600")
        yield "MUUFL", *muufl()
    yield (
        "Indian Pines",
        *sh.labeled_pixels(*sh.datasets.load_indian_pines()),
        sh.SpatialBlockKFold(),
    )


def held_out_fits(model, X, y, folds):
    """Yield the model fitted on each fold, and the test pixels of the classes that it knows."""
    for train, test in folds.split(X, y):
        yield model.fit(X[train], y[train]), X[test[np.isin(y[test], y[train])]]


def left_out(X, y, folds, label):
    """Return the share of a class that is caught at 5% false alarms, by each of two scores."""
    known, strange = [], []
    model = sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.05)
    for fitted, test in held_out_fits(model, X[y != label], y[y != label], folds):
        for found, pixels in ((known, test), (strange, X[y == label])):
            distance = fitted.score_samples(pixels) / fitted.offset_
            found.append([distance, -fitted.predict_proba(pixels).max(axis=1)])
    known, strange = np.hstack(known), np.hstack(strange)
    return (strange > np.quantile(known, 0.95, axis=1, keepdims=True)).mean(axis=1)


def false_alarms(X, y, folds, rate):
    fits = held_out_fits(sh.RejectUnknown(sh.CLDA(), false_alarm_rate=rate), X, y, folds)
    return np.hstack([fit.predict(test) == fit.unknown_ for fit, test in fits]).mean()


def unknown():
    rates = (0.05, 0.01)
    asked = (f"False alarms, {rate:.0%} asked for" for rate in rates)
    yield ["Data", "Caught by distance", "By class probability", *asked]
    for name, X, y, folds in tables():
        caught = np.mean([left_out(X, y, folds, label) for label in np.unique(y)], axis=0)
        alarms = (f"{false_alarms(X, y, folds, rate):.1%}" for rate in rates)
        yield [name, *(f"{share:.0%}" for share in caught), *alarms]


def bands():
    yield ["Data", "`BestBands`", "`SequentialFeatureSelector`", "Evenly spaced", "Times faster"]
    lda = LinearDiscriminantAnalysis()
    for name, X, y, folds in tables():
        wrong, seconds = np.zeros(3), np.zeros(3)
        for train, test in folds.split(X, y):
            inner = list(folds.split(X[train], y[train]))
            choices = (
                sh.BestBands(6),
                SequentialFeatureSelector(lda, n_features_to_select=6, cv=inner),
                sh.BandSelector(np.isin(range(X.shape[1]), X.shape[1] * np.r_[1:12:2] // 12)),
            )
            for index, choice in enumerate(choices):
                start = time.process_time()
                chosen = choice.fit(X.values[train], y[train]).get_support()
                seconds[index] += time.process_time() - start
                fitted = lda.fit(X.values[train][:, chosen], y[train])
                wrong[index] += np.sum(fitted.predict(X.values[test][:, chosen]) != y[test])
        yield [name, *(wrong / len(y)), round(seconds[1] / seconds[0])]


def with_faults(scan, level):
    """Return a scan with 100 hot or dead elements and 3 dead columns, and where those are."""
    rng, faulty = np.random.default_rng(0), np.zeros(scan.shape[1:], bool)
    faulty.flat[rng.choice(faulty.size, 100, replace=False)] = True
    broken, dead = scan.copy(), [20, 50, 51]
    broken[:, faulty] *= rng.choice([0, 1.5, 2], 100)
    broken[:, dead], faulty[dead] = level, False
    return broken, faulty, dead


def scans():
    """Yield real scans, and the value of a dead column in each."""
    yield "Indian Pines", sh.datasets.load_indian_pines()[0].values * 1.0, 0
    if DATA:
        yield "MUUFL", loadmat(DATA / "muufl-scene/muffle_dataset_130_90.mat")["Y"], 0
        yield "Salami", loadmat(DATA / "salami-drying/multispectral_day06.mat")["immulti"] * 1.0, 0
        capture, dark = (
            netcdf_file(DATA / "specim-fx10" / f"{name}.nc", mmap=False).variables[name].data * 1.0
            for name in ("capture", "black")
        )
        yield "Specim FX10", capture, dark.mean()


def stripe_error(scan, gain):
    """Learn stripes from the upper half of a scan, and return what is left of them in the lower."""
    (upper, lower), truth = np.array_split(scan * gain, 2), np.array_split(scan, 2)[1]
    after = sh.DetectorRepair().fit(upper).transform(lower)
    return f"{np.sqrt(np.nanmean((after - truth) ** 2) / np.mean(truth**2)):.1%}"


def repair():
    yield [
        "Scan",
        "Elements found",
        "Others flagged",
        "Columns found",
        "Stripes of 2% become",
        "Change without stripes",
    ]
    for name, scan, level in scans():
        broken, faulty, dead = with_faults(scan, level)
        fitted = sh.DetectorRepair().fit(broken)
        found, columns = fitted.faulty_elements_, fitted.dead_columns_
        others = np.delete(columns, dead).sum()
        gains = np.random.default_rng(0).normal(1, 0.02, scan.shape[1:]), 1
        yield [
            name,
            f"{found[faulty].sum()} of {faulty.sum()}",
            f"{found[~faulty].sum()} of {(~faulty).sum():,}",
            f"{columns[dead].sum()} of 3" + f", and {others} more" * bool(others),
            *(stripe_error(scan, gain) if len(scan) >= 32 else "too few lines" for gain in gains),
        ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of classes that lie in one region
    parts = {"unknown": unknown, "bands": bands, "repair": repair}
    for part in sys.argv[1:] or parts:
        write_table(f"sorting_{part}.csv", parts[part](), complete=bool(DATA))
