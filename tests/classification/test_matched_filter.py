import numpy as np
import pytest
import spectral
from numpy.testing import assert_allclose
from scipy.io import loadmat
from sklearn.metrics import roc_auc_score

from skhyper import ACEDetector, MatchedFilter, SkhyperWarning, as_spectra


def test_it_equals_spy_on_muufl(data_dir):
    file = loadmat(data_dir / "muufl/target_detection.mat")
    cube, target, truth = file["hsi_sub"], file["tgt_spectra"], file["gtImg_sub"]
    expected = spectral.matched_filter(cube.astype(float), target.ravel().astype(float))
    for X, tolerance in [(cube.astype(float), 1e-9), (cube, 1e-4)]:
        detector = MatchedFilter(target).fit(X)
        assert_allclose(detector.decision_function(X), expected, atol=tolerance)
    assert detector.score(cube, truth) == pytest.approx(
        roc_auc_score(truth.ravel(), expected.ravel()), abs=1e-3
    )


def test_the_score_is_the_share_of_the_target_also_after_batches():
    X, target = np.random.default_rng(0).normal(5, 1, (300, 6)), np.arange(6.0)
    detector = MatchedFilter(target)
    for batch in np.split(X, [1, 100]):
        detector.partial_fit(batch)
    shares = np.array([[0], [0.25], [1]])
    mixed = shares * target + (1 - shares) * X.mean(axis=0)
    assert_allclose(detector.decision_function(mixed), shares.ravel(), atol=1e-12)
    assert detector.predict(mixed[[0, 2]]).tolist() == [0, 1]


@pytest.mark.parametrize("n_pixels", [40, 1000])
def test_the_false_alarm_rate_holds_for_new_pixels(n_pixels):
    rng, detector = np.random.default_rng(0), MatchedFilter(np.full(20, 3), false_alarm_rate=0.02)
    rates = [
        detector.fit(rng.normal(size=(n_pixels, 20))).predict(rng.normal(size=(1000, 20))).mean()
        for _ in range(60)
    ]
    assert np.mean(rates) == pytest.approx(0.02, rel=0.3)


def test_refusals():
    X = np.random.default_rng(0).normal(size=(50, 3))
    for target, message in [
        (X[:2], "2 spectra"),
        (X.mean(axis=0), "equals the mean"),
        ([1], "3 b"),
    ]:
        with pytest.raises(ValueError, match=message):
            MatchedFilter(target).fit(X)


@pytest.mark.parametrize(("of_target", "of_scene"), [(100, 1), (1, 100), (1, 10_000)])
@pytest.mark.parametrize("detector", [MatchedFilter, ACEDetector])
def test_a_target_in_other_units_draws_a_warning(data_dir, detector, of_target, of_scene):
    file = loadmat(data_dir / "muufl/target_detection.mat")
    with pytest.warns(SkhyperWarning, match="other units"):
        detector(file["tgt_spectra"] * of_target).fit(file["hsi_sub"] * of_scene)


@pytest.mark.parametrize("detector", [MatchedFilter, ACEDetector])
def test_the_wavelengths_of_targets_in_a_list_are_checked(detector):
    cube = as_spectra(np.random.default_rng(0).random((9, 9, 4)), wavelengths=[400, 500, 600, 700])
    assert np.array_equal(np.ravel(detector([cube[3, 3]]).fit(cube).target_), cube[3, 3])
    with pytest.raises(ValueError, match="wavelengths of target differ"):
        detector([cube[3, 3][::-1]]).fit(cube)
