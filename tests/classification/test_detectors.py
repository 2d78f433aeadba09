import dask.array as da
import numpy as np
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import skhyper as sh
from skhyper import ACEDetector, RXDetector, SpectralAngleClassifier


@pytest.fixture(scope="module")
def muufl(data_dir):
    data = loadmat(data_dir / "muufl" / "target_detection.mat")
    return data["hsi_sub"].astype(float), data["tgt_spectra"].ravel().astype(float)


def gaussian(n_pixels=400, n_bands=8):
    rng = np.random.default_rng(0)
    return 5 + rng.standard_normal((n_pixels, n_bands)) @ rng.random((n_bands, n_bands))


@pytest.mark.filterwarnings("ignore:.* pixels are zero in every band")
@pytest.mark.parametrize(
    "model",
    # The checks want outliers among three blobs, whose tails are lighter than one Gaussian's.
    [ACEDetector(), RXDetector(false_alarm_rate=0.2), SpectralAngleClassifier()],
    ids=str,
)
def test_passes_the_checks_of_scikit_learn(model):
    check_estimator(model, on_skip=None)


# Whitening magnifies the rounding of float32 by the condition number of the background.
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_scores_equal_those_of_spy(muufl, dtype, tolerance):
    cube, target = muufl
    X = cube.astype(dtype)
    rx = RXDetector().fit(X).score_samples(X)
    assert rx.dtype == dtype
    assert_allclose(-rx, spectral.rx(cube), rtol=tolerance)
    for targets in (target, np.array([target, cube[3, 4]])):
        ace = ACEDetector(targets).fit(X).decision_function(X)
        assert_allclose(ace, spectral.ace(cube, targets), atol=tolerance)
    members = np.array([target, cube[3, 4], cube[20, 20]])
    model = SpectralAngleClassifier().fit(members, [1, 2, 3])
    expected = spectral.spectral_angles(cube, members)
    assert_allclose(model.angles(X), expected, atol=max(tolerance, 1e-7))
    assert_array_equal(model.predict(X), expected.argmin(axis=-1) + 1)


@given(st.integers(0, 1000))
def test_scores_do_not_depend_on_units_or_on_redundant_bands(seed):
    X, target = gaussian(), np.arange(8.0)
    mixing = np.random.default_rng(seed).standard_normal((8, 14))
    Z = X @ mixing + 3
    rx = RXDetector().fit(Z)
    assert rx.rank_ == 8
    assert_allclose(rx.score_samples(Z), RXDetector().fit(X).score_samples(X), rtol=1e-6)
    ace = ACEDetector(target @ mixing + 3).fit(Z).decision_function(Z)
    assert_allclose(ace, ACEDetector(target).fit(X).decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "alarm"),
    [
        (RXDetector(), -1),
        (ACEDetector(np.arange(8)), 1),
        (ACEDetector(np.arange(8), signed=True), 1),
        (ACEDetector(np.eye(8)[:3]), 1),
    ],
)
def test_false_alarms_come_at_the_stated_rate(model, alarm):
    X = gaussian(40_000)
    labels = model.set_params(false_alarm_rate=0.05).fit(X).predict(X)
    assert np.mean(labels == alarm) == pytest.approx(0.05, abs=0.005)


def test_ace_learns_its_targets_from_labels():
    X = gaussian(600)
    y = np.repeat(["sound", "crack", "void"], 200)
    X[200:400, 0] += 30
    X[400:, 1] += 30
    model = ACEDetector(background="sound").fit(X, y)
    assert_allclose(model.mean_, X[:200].mean(axis=0))
    assert np.mean(model.predict(X) == y) > 0.98
    assert model.score(X, y) > 0.999


def test_named_classes_need_a_background():
    with pytest.raises(ValueError, match="with background="):
        ACEDetector().fit(gaussian(), np.tile(["healthy", "damaged"], 200))


def test_the_score_leaves_out_unlabeled_pixels():
    data = sh.datasets.make_damaged_panel(random_state=0)
    X, y = sh.labeled_pixels(data.vnir, data.labels)
    model = ACEDetector().fit(data.vnir, data.labels)
    assert model.score(data.vnir, data.labels) == pytest.approx(model.score(X, y))
    with pytest.raises(ValueError, match="no pixel of the background"):
        ACEDetector(X[y == 2].mean("pixel")).fit(X).score(X, y)


@pytest.mark.parametrize(("model", "alarm"), [(RXDetector(), -1), (ACEDetector(np.ones(60)), 1)])
def test_a_small_background_keeps_the_rate_for_new_pixels(model, alarm):
    rng = np.random.default_rng(0)
    new = rng.standard_normal((2000, 60))
    model.set_params(false_alarm_rate=0.02)
    rates = [model.fit(rng.standard_normal((120, 60))).predict(new) == alarm for _ in range(30)]
    assert np.mean(rates) == pytest.approx(0.02, abs=0.008)


def test_the_rounding_of_float32_residuals_is_not_scored():
    data = sh.datasets.make_damaged_panel(random_state=0)
    cube = sh.ReflectanceCalibrator(data.vnir_white, data.vnir_dark).fit_transform(data.vnir)
    X = sh.labeled_pixels(cube, data.labels)[0]
    single, double = (
        sh.CointegrationResidualizer().fit_transform(X.astype(dtype)) for dtype in ("f4", "f8")
    )
    model = RXDetector().fit(single)
    assert model.rank_ == 76 - 3
    assert_allclose(
        model.score_samples(single), RXDetector().fit(double).score_samples(double), 1e-3
    )


def test_the_sign_tells_toward_from_away():
    X, target = gaussian(), np.arange(8.0)
    probes = [target, 2 * X.mean(axis=0) - target]
    assert_allclose(ACEDetector(target).fit(X).decision_function(probes), [1, 1])
    assert_allclose(ACEDetector(target, signed=True).fit(X).decision_function(probes), [1, -1])


@pytest.mark.parametrize(
    ("model", "fill"), [(RXDetector(), -2), (ACEDetector(), -1), (SpectralAngleClassifier(), -1)]
)
def test_images_batches_dask_and_missing_pixels(model, fill):
    X, y = gaussian(), np.arange(400) % 2
    X[y == 1, 0] += 2
    X[7, 3] = np.nan
    expected = clone(model).fit(np.delete(X, 7, 0), np.delete(y, 7)).decision_function(X)
    assert np.flatnonzero(np.isnan(expected)).tolist() == [7]
    image = sh.as_spectra(da.from_array(X.reshape(20, 20, 8), chunks=(7, 20, 8)))
    scores = model.fit(image, y.reshape(20, 20)).decision_function(image)
    assert scores.dims == ("row", "col")
    assert scores.chunks is not None
    assert_allclose(scores.values.ravel(), expected, atol=1e-9)
    assert np.flatnonzero(model.predict(image).values == fill).tolist() == [7]
    for method in ("predict", "decision_function"):
        assert_array_equal(
            sh.predict_map(model, image, method=method), getattr(model, method)(image)
        )
    streamed = clone(model)
    for batch in np.split(np.arange(400), [1, 3, 200]):
        streamed.partial_fit(X[batch], y[batch])
    assert_allclose(streamed.decision_function(X), expected, atol=1e-9)


def test_ace_with_a_target_can_be_used_between_batches():
    X, target = gaussian(), np.arange(8.0)
    model = ACEDetector(target).partial_fit(X[:100])
    assert sh.predict_map(model, np.array([[target, X[0]]])).tolist() == [[1, 0]]
    expected = ACEDetector(target).fit(X).decision_function(X)
    assert_allclose(model.partial_fit(X[100:]).decision_function(X), expected, atol=1e-9)


def test_small_angles_keep_their_digits_in_float32():
    model = SpectralAngleClassifier().fit([[1.0, 0.0], [0.0, 1.0]], [0, 1])
    angles = model.angles(np.float32([[1, 1e-4], [5, 0]]))
    assert_allclose(angles[:, 0], [1e-4, 0], atol=1e-7)


def test_far_and_black_pixels_get_no_class():
    model = SpectralAngleClassifier(max_angle=0.2).fit([[1.0, 0.0], [0.0, 1.0]], [1, 2])
    assert model.predict([[3, 0.3], [1, 1], [0.1, 2]]).tolist() == [1, model.unknown_, 2]
    assert_allclose(model.angles([[1, 1]]), np.pi / 4)
    with pytest.warns(UserWarning, match="1 pixels are zero"):
        assert model.predict([[0, 0], [1, 0]]).tolist() == [0, 1]


def test_a_class_that_has_not_appeared_never_wins():
    model = SpectralAngleClassifier().partial_fit([[1.0, 0.0]], [2], classes=[1, 2, 3])
    assert model.predict([[-1.0, 0.1]]).tolist() == [2]


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (RXDetector(), gaussian(6), None, "more pixels than bands"),
        (RXDetector(), np.ones((20, 3)), None, "all alike"),
        (RXDetector(false_alarm_rate=0), gaussian(), None, "false_alarm_rate=0"),
        (ACEDetector(), gaussian(), None, "Without target="),
        (ACEDetector(), gaussian(), np.ones(400), "1 class"),
        (ACEDetector(background=5), gaussian(), np.arange(400) % 2, "not among the classes"),
        (ACEDetector([1, 2]), gaussian(), None, "X has 8 bands"),
        (ACEDetector(gaussian().mean(axis=0)), gaussian(), None, "equals the mean"),
        (ACEDetector(np.eye(8)[:2], signed=True), gaussian(), None, "needs one target"),
        (SpectralAngleClassifier(), [[0, 0], [1, 1]], [1, 2], r"class \[1\] is zero"),
        (SpectralAngleClassifier(max_angle=10), [[1, 0], [1, 1]], [1, 2], "max_angle=10"),
    ],
)
def test_bad_input_is_named(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
