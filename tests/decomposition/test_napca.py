import numpy as np
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import skhyper as sh


def mixed(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) @ rng.normal(size=(shape[-1],) * 2)


def test_eigenvalues_equal_spy_given_the_same_noise(pines):
    cube = pines[0].values.astype(float)
    noise = spectral.noise_from_diffs(cube)
    expected = spectral.mnf(spectral.calc_stats(cube), noise).napc.eigenvalues
    assert_allclose(sh.NAPCA(noise=noise.cov).fit(cube).eigenvalues_, expected, rtol=1e-6)


def test_spatial_noise_on_indian_pines(pines):
    model = sh.NAPCA().fit(pines[0])
    assert_allclose(model.eigenvalues_[:5], [30.18, 12.40, 10.46, 9.12, 7.74], atol=0.005)
    W, covariance = model.components_, np.cov(pines[0].values.reshape(-1, 200).T)
    assert_allclose(W @ model.noise_covariance_ @ W.T, np.eye(200), atol=1e-7)
    assert_allclose(W @ covariance @ W.T, np.diag(model.eigenvalues_), atol=1e-7)
    assert_allclose(W @ model.patterns_.T, np.eye(200), atol=1e-7)
    assert (W[np.arange(200), np.abs(W).argmax(axis=1)] > 0).all()


def test_pairs_skip_missing_pixels_and_frame_borders():
    video = mixed((2, 6, 7, 3))
    video[1, 2, 3, 0] = np.nan
    steps = np.vstack([np.diff(video, axis=axis).reshape(-1, 3) for axis in (1, 2)])
    steps = steps[np.isfinite(steps).all(axis=1)]
    for X in (
        video,
        sh.as_spectra(video).chunk(frame=1, row=2),
        sh.as_spectra(video).chunk(frame=1),
    ):
        assert_allclose(sh.NAPCA().fit(X).noise_covariance_, steps.T @ steps / len(steps) / 2)


@pytest.mark.parametrize("shape", [(20, 21, 5), (300, 220, 5)])
def test_a_shuffled_table_finds_its_neighbors(shape):
    image = mixed(shape)
    table = sh.labeled_pixels(image, np.ones(shape[:2]), background=None)[0]
    model = sh.NAPCA().fit(table[np.random.default_rng(0).permutation(len(table))])
    assert model.noise_method_ == "spatial"
    assert_allclose(model.noise_covariance_, sh.NAPCA().fit(image).noise_covariance_)


def test_pixels_of_different_images_are_no_neighbors():
    images = [mixed((9, 9, 3)), mixed((9, 9, 3)) + 100]
    checkers = np.indices((9, 9)).sum(axis=0) % 2
    table = sh.labeled_pixels(images, [checkers, 2 * (1 - checkers)])[0]
    assert sh.NAPCA().fit(table).noise_method_ == "regression"
    with pytest.raises(ValueError, match="pairs of neighboring pixels and X has 0"):
        sh.NAPCA(noise="spatial").fit(table)


def test_a_large_image_that_is_mostly_masked_still_has_spatial_noise():
    image = np.full((300, 300, 4), np.nan)
    image[1:5] = mixed((4, 300, 4))
    assert_allclose(sh.NAPCA().fit(image).eigenvalues_, sh.NAPCA().fit(image[1:5]).eigenvalues_)


def test_regression_noise_is_each_bands_residual_variance():
    X = mixed((60, 5))
    others = np.column_stack([np.ones(60), X[:, 1:]])
    expected = np.linalg.lstsq(others, X[:, 0])[1][0] / (60 - 5)
    assert sh.NAPCA().fit(X).noise_covariance_[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("X", "cause"), [(mixed((5, 8)), "too few"), (PCA().fit_transform(mixed((50, 4))), "uncorr")]
)
def test_without_a_noise_estimate_it_is_pca_and_says_so(X, cause):
    with pytest.warns(UserWarning, match=cause):
        model = sh.NAPCA(3).fit(X * 1e7)
    assert_allclose(model.components_, PCA(3).fit(X).components_, atol=1e-8)


def test_rescaling_bands_keeps_the_eigenvalues():
    image = mixed((20, 20, 4))
    scaled = sh.NAPCA().fit(image * [1, 20, 0.3, 5])
    assert_allclose(scaled.eigenvalues_, sh.NAPCA().fit(image).eigenvalues_)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("step", "rank"), [(sh.EMSC(), 196), (sh.SNV(), 199), (sh.EMSC(output="residuals"), 196)]
)
def test_singular_input_has_its_rank_and_is_rebuilt(pines, step, rank, dtype):
    corrected = step.fit_transform(pines[0][:60].astype(dtype))
    model = sh.NAPCA().fit(corrected)
    assert model.rank_ == rank
    rebuilt = model.inverse_transform(model.transform(corrected))
    assert_allclose(rebuilt, corrected, atol=1e-4 * float(corrected.max()))
    assert rebuilt.wavelength.equals(corrected.wavelength)


def test_constant_and_repeated_bands_lower_the_rank():
    cube = np.random.default_rng(0).random((8, 8, 5))
    cube[..., 2], cube[..., 4] = 0.3, cube[..., 3]
    scores = sh.NAPCA(2).fit_transform(cube)
    assert scores.shape == (8, 8, 2)
    assert np.isfinite(scores).all()
    with pytest.raises(ValueError, match="rank of X, 3"):
        sh.NAPCA(5).fit(cube)


def test_a_missing_pixel_passes_through_a_pipeline():
    cube = np.random.default_rng(0).random((6, 9, 7)) + np.array([0, 9, 0, 9, 9, 0, 5])
    cube[1, 4, 0] = np.nan
    model = make_pipeline(sh.SavGol(5), sh.EMSC(), sh.NAPCA(2))
    out = model.fit_transform(cube)
    assert np.isnan(out[1, 4]).all()
    assert np.isfinite(out).all(axis=2).sum() == 53
    cube[1, 4, 1:] = 99
    assert_allclose(model.fit_transform(cube), out, rtol=0)


def test_small_and_empty_batches_are_all_counted():
    X = mixed((41, 6))
    model = sh.NAPCA(3).partial_fit(X[:1]).partial_fit(X[1:3])
    with pytest.raises(NotFittedError, match="n_samples=3"):
        model.transform(X)
    for batch in (X[:4] * np.nan, X[3:40], X[40:]):
        model.partial_fit(batch)
    assert model.n_samples_seen_ == 41
    assert_allclose(model.mean_, X.mean(axis=0), atol=1e-10)


@given(st.lists(st.integers(1, 79), unique=True, max_size=6))
def test_partial_fit_over_any_split_equals_fit(cuts):
    X = mixed((80, 5)) + 1e4
    model = sh.NAPCA(3)
    for batch in np.split(X, sorted(cuts)):
        if model.partial_fit(batch).n_samples_seen_ > 20:
            model.transform(batch)  # a solution in between must not stick
    assert_allclose(model.transform(X), sh.NAPCA(3).fit_transform(X), atol=1e-7)


def test_pixels_of_different_frames_are_no_neighbors():
    checkers = np.indices((2, 9, 9)).sum(axis=0) % 2
    table = sh.labeled_pixels(mixed((2, 9, 9, 3)), checkers * np.array([1, 2])[:, None, None])[0]
    assert sh.NAPCA().fit(table).noise_method_ == "regression"


def test_few_labeled_pixels_take_the_noise_from_their_image():
    rng, deviations = np.random.default_rng(0), np.linspace(0.1, 1, 30)
    image = 20 + rng.normal(size=(60, 60, 30)) * deviations
    labels = np.zeros((60, 60), int)
    labels[5::12, 5::12] = 1
    X, _ = sh.labeled_pixels(image, labels)
    napca = sh.NAPCA(3).fit(X)
    assert napca.noise_method_ == "spatial"
    assert_allclose(np.sqrt(napca.noise_variances_), deviations, rtol=0.06)
    X.values[:] *= 2
    with pytest.warns(sh.SkhyperWarning, match="25 pixels are too few"):
        assert sh.NAPCA(3).fit(X).noise_method_ == "identity"
