import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.tsa.coint_tables import c_sjt
from statsmodels.tsa.stattools import adfuller, coint
from statsmodels.tsa.tsatools import add_trend
from statsmodels.tsa.vector_ar.vecm import VECM, coint_johansen

import skhyper as sh
from skhyper import CointegrationResidualizer
from skhyper.preprocessing._stationarity import TRACE_CRITICAL_VALUES


def walks(n_series=2, n_bands=200, seed=0):
    """Return series that share one random walk."""
    rng = np.random.default_rng(seed)
    walk = 30 + rng.standard_normal(n_bands).cumsum()
    gains = 1 + 0.5 * np.arange(n_series)[:, None]
    return gains * walk + 0.3 * rng.standard_normal((n_series, n_bands))


def fitted(series, **params):
    return CointegrationResidualizer(series, **params).fit(series)


@pytest.mark.filterwarnings("ignore:The spectra are too short", "ignore:The reference is constant")
def test_passes_the_checks_of_scikit_learn():
    check_estimator(CointegrationResidualizer(), on_skip=None)


@pytest.mark.parametrize("trend", ["n", "c", "ct", "ctt"])
@pytest.mark.parametrize("method", ["engle-granger", "johansen"])
def test_residuals_equal_ordinary_least_squares(trend, method):
    X = walks(6)
    model = CointegrationResidualizer(method=method, trend=trend).fit(X, [0, 0, 0, 1, 1, 1])
    design = add_trend(model.reference_[:, None], trend)
    assert_allclose(model.transform(X), [sm.OLS(x, design).fit().resid for x in X], atol=1e-8)


def test_reference_options():
    X, y = walks(3), ["a", "a", "b"]
    assert_allclose(CointegrationResidualizer().fit(X, y).reference_, X.mean(axis=0))
    by_class = CointegrationResidualizer("class").fit(X, y)
    assert_allclose(by_class.signatures_, [X[:2].mean(axis=0), X[2]])
    assert_allclose(by_class.reference_, by_class.signatures_.mean(axis=0))
    assert_allclose(CointegrationResidualizer(X[0]).fit(X).reference_, X[0])


def test_equals_the_residuals_of_emsc_on_an_uneven_axis(pines):
    cube = pines[0][:20].astype(float)
    expected = sh.EMSC(order=1, output="residuals").fit_transform(cube)
    assert_allclose(CointegrationResidualizer().fit_transform(cube), expected, atol=1e-7)


@given(*[st.floats(-3, 3)] * 4)
def test_is_blind_to_the_trends_and_scales_with_the_gain(gain, amount, offset, slope):
    X = walks(4)
    model = CointegrationResidualizer().fit(X)
    lit = gain * X + amount * model.reference_ + offset + slope * np.arange(200)
    assert_allclose(model.transform(lit), gain * model.transform(X), atol=1e-8)


def test_johansen_finds_the_vector_and_the_trend():
    series = walks()
    model = fitted(series, method="johansen")
    beta = VECM(series.T, k_ar_diff=5, coint_rank=1, deterministic="co").fit().beta
    assert_allclose(model.cointegrating_vectors_, beta.T, rtol=1e-7)
    assert_allclose(model.cointegrating_vectors_, [[1, -1 / 1.5]], atol=0.02)
    assert_allclose(model.reference_, [0.4, 0.6] @ series, rtol=0.005)


def test_a_trend_unlike_the_signatures_is_reported():
    first, second = walks()
    shared = 20 * np.random.default_rng(1).standard_normal(200)
    with pytest.warns(UserWarning, match="unlike the signatures"):
        fitted(np.array([shared + first, shared - second]), method="johansen")


def test_batches_equal_one_fit():
    X, y = walks(6), np.array([0, 0, 0, 1, 1, 1])
    model = CointegrationResidualizer(method="johansen")
    whole = model.fit(X, y).transform(X)
    parts = CointegrationResidualizer(method="johansen").partial_fit(X[:2], y[:2])
    assert_allclose(parts.partial_fit(X[2:], y[2:]).transform(X), whole, atol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning:.*", "ignore:adfuller")
@pytest.mark.parametrize("trend", ["c", "ct", "ctt"])
def test_adf_table_equals_statsmodels(trend):
    series = walks()
    model = fitted(series, trend=trend)
    table = model.report().adf[["statistic", "p_value", "critical_value"]]
    for k, values in enumerate(series):
        test = adfuller(values, maxlag=5, autolag=None)
        assert_allclose(table.loc[f"signature {k}"], [test[0], test[1], test[4]["5%"]])
        test = coint(values, model.reference_, trend=trend, maxlag=5, autolag=None)
        assert_allclose(table.loc[f"residual of signature {k}"], [test[0], test[1], test[2][1]])
    assert model.report().adf.null_rejected.tolist() == [False, False, True, True]


@pytest.mark.parametrize("n_series", [2, 4])
def test_trace_statistics_equal_statsmodels(n_series):
    series = walks(n_series)
    table = fitted(series).report().johansen.statistic.unstack()
    for model, order in [("no deterministic terms", -1), ("constant outside", 0)]:
        assert_allclose(table[model], coint_johansen(series.T, order, 5).lr1, rtol=1e-6)


@pytest.mark.parametrize("model", ["constant inside", "constant outside, trend inside"])
def test_restricted_models_equal_johansens_eigenproblem(model):
    series = walks().T
    steps = np.diff(series, axis=0)
    lagged = np.hstack([steps[5 - k : -k] for k in range(1, 6)])
    ones = np.ones((len(lagged), 1))
    inside = ones if model == "constant inside" else ones.cumsum(axis=0)
    outside = lagged if model == "constant inside" else np.hstack([lagged, ones])
    bases = [
        np.linalg.qr(part - outside @ np.linalg.lstsq(outside, part)[0]).Q
        for part in (steps[5:], np.hstack([series[5:-1], inside]))
    ]
    terms = -len(ones) * np.log(1 - np.linalg.svdvals(bases[0].T @ bases[1]) ** 2)
    table = fitted(series.T).report().johansen.statistic.unstack()
    assert_allclose(table[model], [terms.sum(), terms[1]], rtol=1e-6)


def test_report_has_the_critical_values_of_the_paper():
    report = fitted(walks()).report()
    expected = [12.3206, 20.2619, 15.4948, 25.8723]
    assert_allclose(report.johansen.loc[0].critical_value, expected, atol=5e-4)
    assert report.johansen.loc[0].null_rejected.all()
    assert all(text in repr(report) for text in ["12.32", "20.26", "15.49", "25.87", "ADF"])


def test_critical_values_agree_with_the_tables_that_statsmodels_has():
    for terms, order in [("n", -1), ("co", 0)]:
        expected = [c_sjt(n, order)[1] for n in range(1, 13)]
        assert_allclose(TRACE_CRITICAL_VALUES[terms], expected, rtol=2e-4)


def test_report_on_one_signature_and_on_given_ones():
    X = walks()
    model = CointegrationResidualizer().fit(X)
    assert model.report().adf.index.tolist() == ["mean"]
    assert "two or more signatures" in repr(model.report())
    report = model.report(pd.DataFrame(X, index=["sound", "cracked"]))
    assert report.adf.index[-1] == "residual of cracked"
    assert len(report.johansen) == 8


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (walks(1).repeat(2, axis=0), "'signature 0', 'signature 1'.* are identical"),
        (walks(1) * [[1], [3]] + [[0], [2]], "identical up to a gain"),
        (np.vstack([walks(1), np.full(200, 3.0)]), "'signature 1' is constant"),
        (walks(n_bands=12), "too short.*at least 22 bands"),
        (np.sin(np.outer([0.05, 0.08], np.arange(200))), "so smooth"),
    ],
)
def test_degenerate_series_are_named(series, message):
    with pytest.raises(ValueError, match=message):
        fitted(series, method="johansen")
    with pytest.raises(ValueError, match=message):
        fitted(series).report()


def test_thirteen_signatures_are_fitted_but_not_tested():
    model = fitted(walks(13), method="johansen")
    assert model.cointegrating_vectors_.shape == (12, 13)
    with pytest.raises(ValueError, match="at most 12 series"):
        model.report()


def test_a_regression_that_cannot_work_warns():
    with pytest.warns(UserWarning, match="too short"):
        CointegrationResidualizer().fit(walks(n_bands=3))
    with pytest.warns(UserWarning, match="reference is constant"):
        CointegrationResidualizer(np.ones(200)).fit(walks())


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "johansen"}, "requires y"),
        ({"method": "johansen", "reference": "mean"}, "two or more signatures"),
        ({"trend": "t"}, "trend='t'"),
        ({"reference": "median"}, "reference='median'"),
        ({"reference": [1, 2]}, "200 bands"),
        ({"lags": -1}, "lags=-1"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        CointegrationResidualizer(**params).fit(walks())


def test_conditioning_doubles_f1_under_uneven_light(pines):
    X, classes = sh.labeled_pixels(*pines)
    y = np.isin(classes, [5, 6, 7])  # the grasses
    rng = np.random.default_rng(0)
    gain, tilt, stray = rng.uniform([0.6, -0.03, 0], [1.4, 0.03, 0.05], (len(y), 3)).T[..., None]
    lit = X * gain * (1 + tilt * np.linspace(-1, 1, 200)) + stray * float(X.mean())
    steps = [None, CointegrationResidualizer(), CointegrationResidualizer(method="johansen")]
    predicted = np.zeros((3, len(y)), bool)
    for train, test in sh.SpatialBlockKFold(block_size=15, buffer=0).split(X, y):
        for k, step in enumerate(steps):
            model = make_pipeline(step, PCA(10), SVC()).fit(X[train[::2]], y[train[::2]])
            predicted[k, test] = model.predict(lit[test])
    plain, engle_granger, johansen = (f1_score(y, row) for row in predicted)
    assert engle_granger >= 2 * plain, (plain, engle_granger, johansen)
    assert johansen >= 2 * plain
