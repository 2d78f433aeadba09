import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skhyper as sh
from skhyper._core import Covariance, Moments, Spectra


@given(st.integers(0, 99), st.integers(1, 59), st.integers(1, 70))
def test_merged_moments_equal_numpys(seed, cut, n_bands):
    rng = np.random.default_rng(seed)
    X, codes = rng.normal(50, 1, (60, n_bands)), rng.integers(-1, 3, 60)
    X[seed % 60, -1] = np.nan
    one, other = (Moments.of_table(X[s], codes[s], 3) for s in (slice(cut), slice(cut, None)))
    moments, used = one.merge(other), (codes >= 0) & np.isfinite(X).all(axis=1)
    assert moments.counts.tolist() == np.bincount(codes[used]).tolist()
    assert_allclose(moments.means[1], X[used & (codes == 1)].mean(axis=0))
    assert_allclose(moments.covariance, np.cov(X[used].T), atol=1e-12)


def test_float32_is_summed_in_float64():
    X = np.random.default_rng(0).normal(1e4, 1, (300_000, 3)).astype("f4")
    moments = Moments.of(Spectra.of(X))
    assert_allclose(moments.mean, X.mean(axis=0, dtype="f8"), rtol=1e-13)
    assert_allclose(moments.covariance, np.cov(X.T, dtype="f8"), atol=1e-10)


@pytest.mark.parametrize(("n_pixels", "n_bands"), [(5000, 7), (30, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: da.from_array(X, (len(X) // 4, -1))])
def test_weights_and_targets_give_numpys_covariance(n_pixels, n_bands, wrap):
    rng = np.random.default_rng(0)
    X, targets = rng.normal(5, 1, (n_pixels, n_bands)), rng.normal(size=(n_pixels, 2))
    weights, codes = rng.integers(0, 4, n_pixels), rng.integers(0, 3, n_pixels)
    X[0, 1] = targets[1, 0] = np.nan
    moments = Moments.of(Spectra.of(wrap(X)), codes, 3, weights=weights, targets=targets)
    moments = Moments.from_state(moments.state())
    expected = np.cov(np.c_[X, targets][2:].T, fweights=weights[2:])
    assert_allclose(moments.covariance, expected, atol=1e-10)
    assert moments.total().factored == (n_pixels < n_bands)
    values, vectors = moments.total().spectrum()
    assert_allclose((vectors * values) @ vectors.T, expected, atol=1e-10)


@pytest.mark.parametrize("model", [sh.CLDA(), sh.NAPCA(4, noise=np.ones(300)), sh.INAPCA(3)])
def test_few_spectra_of_many_bands_give_the_same_model_without_its_matrix(model, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(42).reshape(6, 7) % 3 + 1
    X = rng.random((4, 300))[y] + rng.normal(0, 0.3, (6, 7, 300))
    expected = model.fit(X, y).transform(X + 0.1)
    monkeypatch.setattr(Covariance, "suits_rows", staticmethod(lambda *_: False))
    assert_allclose(model.fit(X, y).transform(X + 0.1), expected, atol=1e-6)


@pytest.mark.parametrize(
    "given", [{"codes": np.array([0, 1, 0])}, {"weights": [1.0]}, {"targets": np.ones((2, 1))}]
)
def test_codes_weights_and_targets_must_fit_the_table(given):
    with pytest.raises(ValueError, match="for each of the 3 pixels"):
        Moments.of_table(np.eye(3), **given)
