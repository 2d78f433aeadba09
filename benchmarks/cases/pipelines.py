"""Whole jobs: counts to classes, maps, searches, one camera line, and start-up."""

import functools
import subprocess
import sys

import numpy as np
from chemotools.scatter import ExtendedMultiplicativeScatterCorrection
from chemotools.smooth import SavitzkyGolayFilter
from scipy.signal import savgol_filter
from sklearn import ensemble
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.peers import calibrate, emsc, savgol, table
from benchmarks.scenes import STANDARD, label, references, scene

OUR_SCRIPT = """
import numpy as np, skhyper as sh
X = np.random.default_rng(0).random((100, 200)) + np.sin(np.arange(200) / 9)
sh.EMSC().fit_transform(sh.SavGol(11, 2).fit_transform(X))
"""
PEER_SCRIPT = """
import numpy as np
from chemotools.scatter import ExtendedMultiplicativeScatterCorrection as EMSC
from chemotools.smooth import SavitzkyGolayFilter as SavGol
X = np.random.default_rng(0).random((100, 200)) + np.sin(np.arange(200) / 9)
EMSC().fit_transform(SavGol(11, 2).fit_transform(X))
"""


def our_steps():
    return [sh.SavGol(11, 2), sh.EMSC(), sh.NAPCA(20), sh.CLDA()]


def peer_steps():
    correct = ExtendedMultiplicativeScatterCorrection()
    return [SavitzkyGolayFilter(11, 2), correct, PCA(20), LinearDiscriminantAnalysis()]


def numpy_model(model, white, dark):
    """Return the five fitted steps in plain float32 NumPy, as a function of counts."""
    *_, correction, napca, clda = (step for _, step in model.steps)

    def affine(function, n):
        offset = function(np.zeros((1, n)) + 1)
        matrix = function(np.eye(n) + 1) - offset
        return matrix.astype(np.float32), (offset - matrix.sum(axis=0)).astype(np.float32)

    maps = affine(napca.transform, napca.n_features_in_), affine(clda.decision_function, 20)

    def predict(counts):
        values = emsc(savgol(calibrate(counts, white, dark)), 2, correction.reference_)
        for matrix, offset in maps:
            values = values @ matrix
            values += offset
        return clda.classes_[values.argmax(axis=1)].reshape(counts.shape[:2])

    return predict


def counts_to_classes():
    counts, labels, _ = scene(dtype="uint16")
    white, dark = references(STANDARD)
    calibrator = sh.ReflectanceCalibrator(white, dark)
    model = make_pipeline(calibrator, *our_steps()).fit(counts[:40], labels[:40])
    compiled, peer = sh.compile_pipeline(model), numpy_model(model, white, dark)
    for other in (model.predict, peer):
        if (agreement := np.mean(compiled.predict(counts) == other(counts))) < 0.999:
            raise AssertionError(f"Only {agreement:.3%} of the labels agree.")
    peers = {"NumPy": lambda: peer(counts)}
    for name, call, speedup in [
        ("compile_pipeline counts to classes", lambda: compiled.predict(counts), 12),
        ("predict_map counts to classes", lambda: sh.predict_map(model, counts), 12),
        ("Pipeline counts to classes", lambda: model.predict(counts), None),
    ]:
        yield Case(name, label("image", counts), call, peers, scene()[0], speedup)


def maps():
    cube, labels = sh.datasets.load_indian_pines()
    features = make_pipeline(sh.NAPCA(20), sh.EdgePreservingFilter()).fit_transform(cube).values
    forest = {"n_jobs": -1, "random_state": 0}
    for name, model, source, speedup in [
        ("SVM", make_pipeline(StandardScaler(), SVC(C=10)), features, 10),
        ("random forest", ensemble.RandomForestClassifier(**forest), features, 2.5),
        ("random forest", ensemble.RandomForestClassifier(**forest), cube.values, 2.5),
        ("extra trees", ensemble.ExtraTreesClassifier(**forest), features, 2.5),
        ("extra trees", ensemble.ExtraTreesClassifier(**forest), cube.values, 2.5),
        ("boosting", ensemble.GradientBoostingClassifier(max_features=3), features, 2.5),
        ("histogram boosting", ensemble.HistGradientBoostingClassifier(max_iter=30), features, 2.5),
    ]:
        X, y = sh.labeled_pixels(source, labels.values, max_pixels=5000)
        model.fit(X.values, y)
        for tiles in (1,) if name == "SVM" else (1, 3):
            image = np.tile(source.astype(np.float32), (tiles, tiles, 1))
            yield Case(
                f"predict_map {name}",
                label("image", image),
                lambda: sh.predict_map(model, image),
                {"its predict, all cores": lambda: model.predict(table(image))},
                speedup=speedup,
            )


def searches():
    X, y = sh.labeled_pixels(*sh.datasets.load_indian_pines())
    folds = list(sh.SpatialBlockKFold().split(X, y))

    def search(steps, windows, n_jobs=None):
        model = make_pipeline(*steps)
        smooth, _, project, _ = model.named_steps
        grid = {f"{smooth}__window_length": windows, f"{project}__n_components": [10, 20]}
        data = X if isinstance(steps[0], sh.SavGol) else X.values
        GridSearchCV(model, grid, cv=folds, n_jobs=n_jobs, error_score="raise").fit(data, y)

    yield Case(
        "GridSearchCV SavGol, EMSC, NAPCA, CLDA",
        "Indian Pines, 20 fits",
        lambda: search(our_steps(), [7, 11]),
        {"chemotools, PCA, LDA": lambda: search(peer_steps(), [7, 11])},
        speedup=6,
    )
    long_search = functools.partial(search, our_steps(), list(range(5, 45, 2)))
    yield Case(
        "GridSearchCV n_jobs=2",
        "Indian Pines, 200 fits",
        lambda: long_search(2),
        {"n_jobs=1": lambda: long_search(1)},
        speedup=1,
        large=True,
    )


def one_line():
    line = scene()[0][0, :64]
    smooth, correct = sh.SavGol(11, 2).fit(line), sh.EMSC().fit(line)
    peer = ExtendedMultiplicativeScatterCorrection().fit(line)
    yield Case(
        "SavGol and EMSC transform",
        label("table", line),
        lambda: correct.transform(smooth.transform(line)),
        {"SciPy, chemotools": lambda: peer.transform(savgol_filter(line, 11, 2))},
        speedup=2,
    )


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def cases():
    yield from counts_to_classes()
    yield from maps()
    yield from searches()
    yield from one_line()
    yield Case("import skhyper", "new process", python("import skhyper"))
    peers = {"chemotools": python(PEER_SCRIPT)}
    yield Case("SavGol and EMSC script", "new process", python(OUR_SCRIPT), peers, speedup=1 / 1.6)
