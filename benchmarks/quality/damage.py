"""The figures of docs/damage.md and docs/fusion.md: ``python -m benchmarks.quality.damage``."""

import numpy as np
import pandas as pd
from imblearn.metrics import specificity_score
from scipy import ndimage
from sklearn.decomposition import PCA
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from benchmarks.report import write_table

CONDITIONERS = {
    "none": None,
    "Engle-Granger": sh.CointegrationResidualizer(),
    "Engle-Granger, `ctt`": sh.CointegrationResidualizer(trend="ctt"),
    "Johansen": sh.CointegrationResidualizer(method="johansen"),
    "SNV": sh.SNV(),
    "EMSC": sh.EMSC(),
}
CLASSIFIERS = {
    "MLP": MLPClassifier((10, 10), solver="lbfgs", alpha=1.0, max_iter=5000, random_state=0),
    "RBF SVM": SVC(),
    "cubic SVM": SVC(kernel="poly", degree=3, coef0=1),
}
METRICS = {
    "Sensitivity": recall_score,
    "Specificity": specificity_score,
    "Precision": precision_score,
    "Accuracy": accuracy_score,
    "F1": f1_score,
}


def pines_f1(n_draws=5):
    """Grass against the rest, trained under even light; means over several sets of folds."""
    X, classes = sh.labeled_pixels(*sh.datasets.load_indian_pines())
    y = np.isin(classes, [5, 6, 7])
    rng = np.random.default_rng(0)
    gain, tilt, stray = rng.uniform([0.6, -0.03, 0], [1.4, 0.03, 0.05], (len(y), 3)).T[..., None]
    lit = X * gain * (1 + tilt * np.linspace(-1, 1, 200)) + stray * float(X.mean())
    draws = [list(sh.SpatialBlockKFold(random_state=k).split(X, y)) for k in range(n_draws)]
    yield ["Conditioning", "F1, even light", "F1, uneven light"]
    for name, step in CONDITIONERS.items():
        predicted = np.zeros((2, n_draws, len(y)), bool)
        for draw, folds in enumerate(draws):
            for train, test in folds:
                model = make_pipeline(step, PCA(10), SVC()).fit(X[train], y[train])
                predicted[:, draw, test] = model.predict(X[test]), model.predict(lit[test])
        yield [name, *(np.mean([f1_score(y, row) for row in light]) for light in predicted)]


def panel_pixels(lighting, seed):
    data = sh.datasets.make_damaged_panel(lighting=lighting, random_state=seed)
    pair = [
        sh.ReflectanceCalibrator(data[f"{x}_white"], data[f"{x}_dark"]).fit_transform(data[x])
        for x in ("vnir", "swir")
    ]
    cube = make_pipeline(sh.SensorFusion(data.points), sh.SavGol(7, 2)).fit_transform(pair)
    X, y = sh.labeled_pixels(cube, data.labels)
    return X, np.asarray(y) == 2


def panel_metrics(n_panels=5):
    """Train on 500 spectra of one panel, and test on all of another under uneven light."""
    rows = []
    for seed in range(n_panels):
        rng = np.random.default_rng(seed)
        X_test, y_test = panel_pixels(1, 100 + seed)
        for light, lighting in [("even", 0), ("uneven", 1)]:
            X, y = panel_pixels(lighting, seed)
            train = np.concatenate([rng.choice(np.flatnonzero(y == k), 250, False) for k in (0, 1)])
            for name, step in CONDITIONERS.items():
                features = make_pipeline(step, PCA(10), StandardScaler())
                scores, tested = (
                    features.fit_transform(X[train], y[train]),
                    features.transform(X_test),
                )
                for kind, classifier in CLASSIFIERS.items():
                    predicted = classifier.fit(scores, y[train]).predict(tested)
                    values = [metric(y_test, predicted) for metric in METRICS.values()]
                    rows.append([light, name, kind, *values])
    keys = ["light", "Conditioning", "Classifier"]
    means = pd.DataFrame(rows, columns=[*keys, *METRICS]).groupby(keys, sort=False).mean()
    table = means.xs("even").assign(**{"F1 if trained under uneven light": means.xs("uneven").F1})
    return lines_of(table)


def lines_of(table):
    table = table.reset_index()
    return [table.columns, *table.itertuples(index=False)]


def registration_errors(n_trials=10):
    """Split Indian Pines between two cameras; the second has half the resolution."""
    cube = sh.datasets.load_indian_pines()[0].astype(np.float32)
    blurred = ndimage.gaussian_filter(cube.values, (0.6, 0.6, 0))
    grid = np.vstack([np.indices((145, 145)).reshape(2, -1), np.ones(145**2)])
    marks = np.array([[35, 35, 110, 105], [35, 110, 40, 105], [1, 1, 1, 1]])
    rng = np.random.default_rng(0)
    rows = []
    for angle in np.radians(np.linspace(-10, 10, n_trials)):
        matrix = np.eye(3)
        matrix[:2, :2] = (
            np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / 2
        )
        matrix[:2, 2] = 35.5 + rng.uniform(-5, 5, 2) - matrix[:2, :2] @ [72, 72]
        planes = [
            ndimage.affine_transform(plane, np.linalg.inv(matrix), 0, (72, 72), cval=np.nan)
            for plane in np.moveaxis(blurred, -1, 0)
        ]
        second = sh.as_spectra(np.stack(planes, axis=-1) + 400, wavelengths=cube.wavelength)
        exact = (marks[:2].T, (matrix @ marks)[:2].T)
        rounded = (exact[0], np.rint(exact[1]))
        for name, fusion, first_band in [
            ("Four exact points", sh.SensorFusion(exact), 55),
            ("Four points, to the nearest coarse pixel", sh.SensorFusion(rounded), 55),
            ("The same, with `refine=True`", sh.SensorFusion(rounded, refine=True), 55),
            ("No points", sh.SensorFusion(), 55),
            ("No points and no shared bands", sh.SensorFusion(), 75),
        ]:
            fusion.fit((cube[..., :66], second[..., first_band:]))
            misses = np.linalg.norm(np.linalg.inv(fusion.matrix_) @ matrix @ grid - grid, axis=0)
            rows.append([name, np.sqrt(np.mean(misses**2)), misses.max(), fusion.error_])
    summary = {"True RMS error": "mean", "Worst pixel": "max", "`error_`": "mean"}
    table = pd.DataFrame(rows, columns=["Map from", *summary])
    return lines_of(table.groupby("Map from", sort=False).agg(summary))


if __name__ == "__main__":
    write_table("registration.csv", registration_errors(), digits=2)
    write_table("damage_panel.csv", panel_metrics(), digits=2)
    write_table("damage_pines.csv", pines_f1(), digits=2)
