"""Unknown material, best bands and detector repair on real data, as quoted in docs/sorting.md.

Run ``python -m benchmarks.quality.sorting [unknown] [rates] [bands] [repair]`` with
SKHYPER_TEST_DATA set to the folder of measurements.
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
from benchmarks.quality.objects import print_row

DATA = Path(os.environ.get("SKHYPER_TEST_DATA", "."))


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
    yield "Sugar SWIR", *sugar("SWIR384")
    yield "Sugar VNIR", *sugar("VNIR1600")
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
    """Return the false alarms and the catch at the model's own limit, and the catches at 5%."""
    known, strange = [], []
    model = sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.05)
    for fitted, test in held_out_fits(model, X[y != label], y[y != label], folds):
        for found, pixels in ((known, test), (strange, X[y == label])):
            distance = fitted.score_samples(pixels) / fitted.offset_
            found.append([distance, -fitted.predict_proba(pixels).max(axis=1)])
    known, strange = np.hstack(known), np.hstack(strange)
    at_five = (strange > np.quantile(known, 0.95, axis=1, keepdims=True)).mean(axis=1)
    return (known[0] > 1).mean(), (strange[0] > 1).mean(), *at_five


def unknown():
    print("One class left out, false_alarm_rate=0.05; means over the classes")
    print_row("", ["false alarms", "caught", "caught at 5%", "by highest probability, at 5%"])
    shuffled = (
        "MUUFL, random pixels held out",
        *muufl()[:2],
        StratifiedKFold(5, shuffle=True, random_state=0),
    )
    for name, X, y, folds in [*tables(), shuffled]:
        print_row(name, np.mean([left_out(X, y, folds, label) for label in np.unique(y)], axis=0))


def rates():
    asked = (0.05, 0.01, 0.002)
    print("False alarms on held-out regions or rows")
    print_row("Asked for", asked)
    for name, X, y, folds in tables():
        fits = (
            held_out_fits(sh.RejectUnknown(sh.CLDA(), false_alarm_rate=rate), X, y, folds)
            for rate in asked
        )
        found = (
            np.hstack([fit.predict(test) == fit.unknown_ for fit, test in one]) for one in fits
        )
        print_row(name, [f"{rejected.mean():.4f}" for rejected in found])


def bands():
    print("Six bands and LDA: held-out error, and the time of the choice")
    print_row("", ["BestBands", "SequentialFeatureSelector", "evenly spaced", "times faster"])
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
        print_row(name, [*(wrong / len(y)), f"{seconds[1] / seconds[0]:.0f}"])


def with_faults(scan, level):
    """Return a scan with 100 hot or dead elements and 3 dead columns, and where those are."""
    rng, faulty = np.random.default_rng(0), np.zeros(scan.shape[1:], bool)
    faulty.flat[rng.choice(faulty.size, 100, replace=False)] = True
    broken, dead = scan.copy(), [20, 50, 51]
    broken[:, faulty] *= rng.choice([0, 1.5, 2], 100)
    broken[:, dead], faulty[dead] = level, False
    return broken, faulty, dead


def repair():
    def rms(one, other):
        return np.sqrt(np.nanmean((one - other) ** 2) / np.mean(other**2))

    print("Errors relative to the signal, as root mean squares")
    print_row("", ["elements found", "false", "columns found", "false", "before", "after"])
    capture, white, dark = (
        netcdf_file(DATA / "specim-fx10" / f"{name}.nc", mmap=False).variables[name].data * 1.0
        for name in ("capture", "white", "black")
    )
    scans = {
        "Specim FX10, counts": capture,
        "Specim FX10, reflectance": sh.ReflectanceCalibrator(white, dark).fit_transform(capture),
        "Indian Pines": sh.datasets.load_indian_pines()[0].values * 1.0,
        "MUUFL": loadmat(DATA / "muufl-scene" / "muffle_dataset_130_90.mat")["Y"],
        "Salami": loadmat(DATA / "salami-drying" / "multispectral_day06.mat")["immulti"] * 1.0,
    }
    for name, scan in scans.items():
        broken, faulty, dead = with_faults(scan, dark.mean() if scan is capture else 0)
        fitted = sh.DetectorRepair().fit(broken)
        found, columns = fitted.faulty_elements_, fitted.dead_columns_
        counts = f"{found[faulty].sum()} of {faulty.sum()}", str(found[~faulty].sum())
        counts += f"{columns[dead].sum()} of 3", str(np.delete(columns, dead).sum())
        errors = (f"{rms(one, scan):.4f}" for one in (broken, fitted.transform(broken)))
        print_row(name, [*counts, *errors])

    print("\nStripes, learned from the upper half of a scan and corrected in the lower")
    print_row("", ["before", "after"])
    for name in list(scans)[2:]:
        rng, scan = np.random.default_rng(0), scans[name]
        gains = {
            "none": 1,
            "every element 2%": rng.normal(1, 0.02, scan.shape[1:]),
            "every 20th column 10%": 1 - 0.1 * (np.arange(scan.shape[1]) % 20 == 9)[:, None],
        }
        for kind, gain in gains.items():
            (upper, lower), truth = np.array_split(scan * gain, 2), np.array_split(scan, 2)[1]
            after = sh.DetectorRepair().fit(upper).transform(lower)
            print_row(f"{name}, {kind}", [f"{rms(one, truth):.4f}" for one in (lower, after)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of classes that lie in one region
    for part in sys.argv[1:] or ["unknown", "rates", "bands", "repair"]:
        globals()[part]()
        print()
