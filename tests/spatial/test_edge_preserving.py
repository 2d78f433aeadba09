import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.io import loadmat
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from skhyper import EdgePreservingFilter


def halves(shape=(30, 30, 4), step=8.0, seed=0):
    truth = np.zeros(shape)
    truth[:, shape[1] // 2 :] = step
    return truth, truth + np.random.default_rng(seed).normal(size=shape)


def by_the_equations(image, model):
    guide = image @ model.components_.T / (model.sigma_range_ * model.noise_)
    out = image.copy()
    for radius in model.sigma_space * 3 * np.array([4, 2, 1]) / np.sqrt(63):
        for lines, guides in ((out, guide), (out.swapaxes(0, 1), guide.swapaxes(0, 1))):
            for line, values in zip(lines, guides, strict=True):
                steps = 1 + model.sigma_space * (np.diff(values, axis=0) ** 2).sum(axis=1)
                places = np.r_[0, steps.cumsum()]
                weights = np.clip(radius + 1 - abs(places - places[:, None]), 0, 1)
                line[:] = weights @ line / weights.sum(axis=1, keepdims=True)
    return out + model.detail * (image - out)


@given(
    st.tuples(st.integers(1, 19), st.integers(3, 19), st.integers(1, 18)),
    st.floats(0.1, 60),
    st.floats(0.3, 20),
    st.floats(0, 1),
)
def test_filter_follows_its_equations(shape, sigma_space, sigma_range, detail):
    _, image = halves(shape)
    model = EdgePreservingFilter(sigma_space, sigma_range, detail=detail).fit(image)
    assert_allclose(model.transform(image), by_the_equations(image, model), atol=1e-9)


def test_sigma_space_is_the_spread_in_an_even_region():
    model = EdgePreservingFilter(10, 1e6, detail=0).fit(halves((9, 9, 1))[1])
    impulse = np.zeros((1, 201, 1))
    impulse[0, 100] = 1
    response = model.transform(impulse).ravel()
    # The soft rim widens each box by half a pixel.
    assert np.sqrt(response @ (np.arange(201) - 100) ** 2) == pytest.approx(10, rel=0.06)


def test_noise_goes_and_the_edge_stays():
    truth, noisy = halves()
    error = EdgePreservingFilter().fit_transform(noisy) - truth
    assert error.std() < 0.2
    assert abs(error[:, 14:16]).max() < 0.7


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1e4, 1e6), (-1, 0)])
def test_units_do_not_matter(gain, offset):
    _, image = halves()
    scaled = EdgePreservingFilter().fit_transform(image * gain + offset)
    assert_allclose(
        (scaled - offset) / gain, EdgePreservingFilter().fit_transform(image), atol=1e-8
    )


def test_padding_does_not_pass_for_low_noise():
    _, image = halves()
    padded = np.pad(image, ((15, 15), (15, 15), (0, 0)))
    noise = [EdgePreservingFilter().fit(one).noise_ for one in (image, padded)]
    assert noise[1] == pytest.approx(noise[0], rel=0.05)


def test_images_without_noise_are_unchanged():
    truth, _ = halves()
    with pytest.warns(UserWarning, match="no noise"):
        assert_allclose(EdgePreservingFilter().fit_transform(truth), truth)
    for flat in (np.ones((4, 5, 2)), np.ones((1, 1, 3))):
        assert_allclose(EdgePreservingFilter().fit_transform(flat), flat)


def test_a_missing_or_extreme_pixel_changes_no_other():
    _, image = halves()
    image[4, 7, 0] = np.nan
    model = EdgePreservingFilter().fit(image)
    out = model.transform(image)
    assert np.isnan(out[4, 7]).all()
    assert np.isfinite(out).sum() == out.size - 4
    image[4, 7] = [1, np.inf, 5, 5]
    assert_array_equal(EdgePreservingFilter().fit_transform(image), out)
    image[4, 7] = -3e38
    assert_allclose(model.transform(image)[np.isfinite(out)], out[np.isfinite(out)], atol=1e-12)


def test_a_small_valid_part_is_enough():
    image = np.full((300, 300, 4), np.nan)
    truth, image[100:130, 50:80] = halves()
    assert np.std(EdgePreservingFilter().fit_transform(image)[100:130, 50:80] - truth) < 0.25


def test_strips_files_and_chunks_agree(pines, tmp_path, monkeypatch):
    cube = pines[0][:, :40, ::20]
    model = EdgePreservingFilter(5, 6)
    whole = model.fit_transform(cube)
    assert whole.dtype == np.float32
    xr.testing.assert_identical(whole.wavelength, cube.wavelength)
    sh.write_envi(tmp_path / "cube.hdr", cube)
    monkeypatch.setattr("skhyper._core._windows._STRIP_VALUES", 1)
    for source in (cube, sh.read_envi(tmp_path / "cube.hdr"), cube.chunk(row=9, col=25)):
        out = model.fit_transform(source)
        assert (out.chunks is None) == (source.chunks is None)
        assert_allclose(out, whole, rtol=2e-7)  # the last digit of float32


def test_frames_are_filtered_one_by_one():
    video = np.stack([halves(seed=seed)[1] for seed in range(3)])
    model = EdgePreservingFilter().fit(video)
    assert_array_equal(model.transform(video)[1], model.transform(video[1]))


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({}, np.ones((5, 3)), "needs an image.*from labeled_pixels"),
        ({}, np.full((5, 5, 3), np.nan), "no valid pixels"),
        ({}, np.ones((5, 5, 2)) * [1, np.nan], "band 1.*BandSelector"),
        ({"sigma_space": 0}, None, "sigma_space=0 is invalid"),
        ({"sigma_range": np.nan}, None, "sigma_range=nan is invalid"),
        ({"sigma_range": "high"}, None, "sigma_range='high' is invalid"),
        ({"detail": 2}, None, "detail=2 is invalid"),
    ],
)
def test_errors_name_the_cause(params, X, message):
    with pytest.raises(ValueError, match=message):
        EdgePreservingFilter(**params).fit(X)


def block_error(image, labels, model, n_train):
    X, y = sh.labeled_pixels(image, labels)
    rng = np.random.default_rng(0)
    splits = list(
        sh.SpatialBlockKFold(
            by="block",
        ).split(X, y)
    ) * (6 if n_train == 50 else 1)
    cv = [(rng.permutation(train)[:n_train], test[::8]) for train, test in splits]
    return 1 - cross_val_score(model, X.values, y, cv=cv).mean()


def test_errors_on_indian_pines_are_halved(pines):
    cube, labels = pines
    features = make_pipeline(sh.NAPCA(20), EdgePreservingFilter()).fit_transform(cube)
    svm = make_pipeline(StandardScaler(), SVC())
    assert block_error(features, labels, svm, 3000) < 0.5 * block_error(cube, labels, svm, 3000)


def test_fine_structure_survives_the_defaults(data_dir):
    folder = data_dir / "jasper-ridge"
    cube = loadmat(folder / "jasperRidge2_R198.mat")["Y"].T.reshape(100, 100, 198, order="F")
    labels = loadmat(folder / "end4.mat")["A"].argmax(axis=0).reshape(100, 100, order="F") + 1
    smooth = EdgePreservingFilter().fit_transform(cube)
    errors = [block_error(image, labels, SVC(C=100), 50) for image in (cube, smooth)]
    assert errors[1] < errors[0] + 0.02


def test_a_clean_scene_is_smoothed_less_where_its_steps_are_structure():
    noise = np.random.default_rng(0).normal(size=(80, 80, 3))
    fields = np.where(np.arange(80)[:, None] < 40, 0, 100) + np.zeros(noise.shape)
    structure = ndimage.gaussian_filter(noise, (2, 2, 0))
    assert EdgePreservingFilter().fit(fields + noise).sigma_range_ == 1
    assert EdgePreservingFilter().fit(fields + structure).sigma_range_ == 0.5
