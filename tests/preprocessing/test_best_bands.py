from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import skhyper as sh


def correlated(n_pixels=300, n_bands=9):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_pixels, n_bands)) @ rng.random((n_bands, n_bands)), rng


@pytest.mark.parametrize("n_targets", [1, 2])
def test_for_values_it_finds_the_best_subset_of_an_exhaustive_search(n_targets):
    X, rng = correlated()
    y = X[:, [1, 4, 6]] @ rng.normal(size=(3, n_targets)) + rng.normal(0, 0.1, (300, n_targets))
    best = max(
        map(list, combinations(range(9), 3)),
        key=lambda bands: LinearRegression().fit(X[:, bands], y).score(X[:, bands], y),
    )
    assert sh.BestBands(3).fit(X, y.squeeze()).get_support(indices=True).tolist() == best


def test_close_classes_decide_and_not_those_far_apart():
    X, y = np.random.default_rng(0).normal(size=(900, 6)), np.arange(900) % 3
    X[y == 0, :3] += 30
    X[y == 1, 5] += 2
    assert 5 in sh.BestBands(2).fit(X, y).centers_


def test_a_band_that_only_cancels_interference_is_found():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = rng.normal(size=(400, 8))
    X[:, 2] = X[:, 6] + 0.5 * y + rng.normal(0, 0.05, 400)
    assert sh.BestBands(2).fit(X, np.array(["a", "b"])[y]).centers_.tolist() == [2, 6]


def test_whole_numbers_may_be_values():
    X, _ = correlated()
    with pytest.raises(ValueError, match="target='values'"):
        sh.BestBands(1).fit(X, np.round(1e6 * X[:, 3]))
    assert sh.BestBands(1, target="values").fit(X, np.round(1e6 * X[:, 3])).centers_ == [3]


def test_filters_give_what_the_resampler_gives(pines):
    X, y = sh.labeled_pixels(*pines)
    best = sh.BestBands(5, fwhm=40).fit(X, y)
    assert np.diff(np.sort(best.centers_)).min() > 20
    out, expected = best.transform(X), sh.BandResampler(best.centers_, fwhm=40).fit_transform(X)
    assert_allclose(out, expected, rtol=1e-5)
    assert_array_equal(out.fwhm, 40)


def test_bad_constant_and_repeated_bands_are_not_chosen():
    X, _ = correlated()
    y = X[:, 0] + X[:, 1] > 0
    X[:, 4], X[:, 5], X[:, 6] = y, 7.0, X[:, 0]
    X[0, 4] = np.nan
    X = sh.as_spectra(X).assign_coords(good_band=("band", np.arange(9) != 4))
    best = sh.BestBands(4).fit(X, y)
    assert not best.support_[[4, 5]].any()
    assert not best.support_[[0, 6]].all()
    assert np.isfinite(best.transform(X)).all()
    with pytest.raises(ValueError, match="after 7, every band of X is constant"):
        sh.BestBands(8).fit(X, y)


def test_six_bands_of_sugar_match_the_sequential_selector(data_dir):
    train, test = (
        np.loadtxt(data_dir / "sugar-vnir-swir" / f"sugar_neoSWIR384{end}.csv", delimiter=",")[1:]
        for end in ("", "_val")
    )
    model = make_pipeline(sh.BestBands(6), LinearDiscriminantAnalysis())
    # SequentialFeatureSelector takes half a minute for an error of 0.098.
    assert model.fit(train[:, 1:], train[:, 0]).score(test[:, 1:], test[:, 0]) > 0.89
    shuffled = np.random.default_rng(0).permutation(train[:, 0])
    assert model.fit(train[:, 1:], shuffled).score(test[:, 1:], test[:, 0]) < 0.25
