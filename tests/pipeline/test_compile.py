import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC

import skhyper as sh
from skhyper._core import Affine

METHODS = ("predict", "predict_proba", "decision_function", "transform")


@pytest.fixture(scope="module")
def table(pines):
    X, y = sh.labeled_pixels(pines[0][..., ::4].astype(float), pines[1])
    keep = np.flatnonzero(np.isin(y, [2, 3, 6, 10, 11, 14]))[::10]
    return X[keep], y[keep]


def assert_same_results(model, X):
    compiled = pickle.loads(pickle.dumps(sh.compile_pipeline(model)))
    for method in METHODS:
        assert hasattr(compiled, method) == hasattr(model, method)
        if hasattr(model, method):
            expected, result = getattr(model, method)(X), getattr(compiled, method)(X)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            assert_allclose(result, expected, atol=1e-7)


@pytest.mark.parametrize("two_classes", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        [sh.SavGol(), sh.EMSC(), sh.NAPCA(10), sh.CLDA()],
        [
            sh.MSC(),
            sh.EMSC(output="residuals"),
            sh.SavGol(5, 2, 1),
            PCA(5),
            LinearDiscriminantAnalysis(),
        ],
        [sh.BandSelector((500, 1700)), sh.SNV(), StandardScaler(), RidgeClassifier()],
        [sh.Absorbance(), sh.Pixelwise(PCA(4, whiten=True)), LogisticRegression()],
        [sh.BandResampler([500, 800, 1200, 1600]), MinMaxScaler(), LinearSVC()],
        [sh.EMSC(output="scaled_residuals"), RobustScaler(), PLSRegression(3)],
        [MinMaxScaler(clip=True), Normalizer(), Ridge()],
        [PCA(3, whiten=True), PoissonRegressor()],
        [sh.NAPCA(5), "passthrough", RandomForestClassifier(3, random_state=0)],
        [sh.NAPCA(8), StandardScaler(), SVC(C=10)],
        [NuSVC(nu=0.1)],
        [PCA(4), SVC(break_ties=True)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_compiled_results_equal_the_pipelines(table, steps, two_classes):
    X, y = table
    model = make_pipeline(*steps).fit(X[::2], y[::2] == 11 if two_classes else y[::2])
    assert_same_results(model, X)


def test_counts_become_classes_through_one_matrix(table, monkeypatch):
    steps = [sh.ReflectanceCalibrator(9000, 100), sh.SavGol(), sh.EMSC(), sh.NAPCA(10), sh.CLDA()]
    compiled, shapes, apply = (
        sh.compile_pipeline(make_pipeline(*steps).fit(*table)),
        [],
        Affine.apply,
    )
    monkeypatch.setattr(
        Affine, "apply", lambda self, *a: shapes.append(self.matrix.shape) or apply(self, *a)
    )
    compiled.predict(table[0][:10])
    assert len(shapes) == 1


def test_missing_pixels_the_gain_guard_and_calibration_by_column(pines):
    cube, labels = pines[0][:40, :, ::4].astype(float), pines[1][:40]
    white = np.random.default_rng(0).uniform(9000, 11000, (145, 50))
    calibrator = sh.ReflectanceCalibrator(white)
    model = make_pipeline(calibrator, sh.SavGol(), sh.EMSC(), sh.NAPCA(10), sh.CLDA())
    model.fit(*sh.labeled_pixels(cube, labels))
    cube[0, 0, 9], cube[1, :3] = np.inf, cube[1, :3] / 100
    with pytest.warns(UserWarning, match="^3 pixels have a gain under") as caught:
        assert_same_results(model, cube)
    assert len(caught) == 2 * len(METHODS)


def test_nan_in_a_dropped_or_imputed_band_costs_no_pixel(table):
    X, y = table[0].copy(), table[1]
    X[::2, 0] = np.nan
    assert_same_results(make_pipeline(sh.BandSelector((420, 2500)), sh.CLDA()).fit(X, y), X)
    assert_same_results(make_pipeline(StandardScaler(), SimpleImputer(), sh.CLDA()).fit(X, y), X)


def test_a_spatial_step_runs_on_the_whole_image(pines):
    cube = pines[0][:30, :30, ::4].astype(float)
    model = make_pipeline(sh.SNV(), sh.NAPCA(4), sh.EdgePreservingFilter(), sh.CLDA())
    assert_same_results(model.fit(cube, pines[1][:30, :30]), cube)
    assert_same_results(model[:-1], cube)


def test_the_svm_gives_libsvms_labels_on_indian_pines(pines):
    X, y = sh.labeled_pixels(sh.NAPCA(20).fit_transform(pines[0]), pines[1])
    model = SVC(C=100).fit(X[::8], y[::8])
    assert_array_equal(sh.compile_pipeline(model).predict(X[::2]), model.predict(X[::2]))


def test_the_result_is_a_snapshot_that_checks_its_input(table):
    X, y = table
    model = make_pipeline(sh.SNV(), sh.CLDA()).fit(X, y)
    compiled, expected = sh.compile_pipeline(model), model.predict(X)
    model.fit(X, y[::-1])
    assert_array_equal(compiled.predict(X), expected)
    with pytest.raises(ValueError, match="BandResampler"):
        compiled.predict(X[:, ::-1])
    with pytest.raises(NotFittedError):
        sh.compile_pipeline(make_pipeline(sh.SNV(), SVC()))


def test_every_step_is_checked_against_the_bands_that_reach_it(table):
    X, y = table
    with pytest.raises(ValueError, match="SNV is expecting 10"):
        sh.predict_map(
            make_pipeline(sh.SavGol().fit(X), sh.SNV().fit(X.values[:, :10])), X, method="transform"
        )
    steps = sh.BandSelector(np.arange(50) < 10).fit(X), sh.CLDA().fit(X[:, 10:20], y)
    with pytest.raises(ValueError, match="BandResampler"):
        sh.compile_pipeline(make_pipeline(*steps)).predict(X)
