"""What holds for every mapping to RGB."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import skhyper as sh
from skhyper._core import Labels, Spectra
from skhyper.display import ComponentRGB, FixedEnvelopes, NeuralRGB, OneBitBandSelector, TrueColor
from skhyper.display._classes import sample_classes
from skhyper.display._mapping import sample_pixels

ANY_BANDS = [
    FixedEnvelopes(),
    OneBitBandSelector(alpha=2),
    ComponentRGB(),
    ComponentRGB(space="rgb"),
    NeuralRGB(max_iter=10, random_state=0),
]
each_mapping = pytest.mark.parametrize("mapping", [TrueColor(), *ANY_BANDS], ids=repr)
Y = np.arange(120).reshape(10, 12) % 3 + 1


def image(n_bands=8, seed=0):
    values = np.random.default_rng(seed).random((10, 12, n_bands))
    return sh.as_spectra(values, wavelengths=np.linspace(430, 780, n_bands))


@pytest.mark.parametrize(
    "mapping", [FixedEnvelopes(), ComponentRGB(), NeuralRGB(max_iter=10)], ids=repr
)
def test_scikit_learns_checks(mapping):
    check_estimator(mapping, on_skip=None)


@each_mapping
def test_a_spectrum_has_one_color_in_every_image_and_frame(mapping):
    mapping = clone(mapping).fit(image(), Y)
    video = np.stack([image().values, image(seed=1).values * 9])
    video[1, 3, 4] = video[0, 0, 0]
    rgb = mapping.transform(video)
    np.testing.assert_allclose(rgb[1, 3, 4], rgb[0, 0, 0])
    np.testing.assert_allclose(mapping.transform(video[0, 0, :1])[0], rgb[0, 0, 0])
    assert 0 <= rgb.min() < rgb.max() <= 1


@each_mapping
def test_a_missing_pixel_is_nan_and_changes_no_other(mapping):
    X = image()
    X[1, 4, 7] = np.nan
    rgb = clone(mapping).fit_transform(X, Y)
    assert rgb.band.values.tolist() == ["red", "green", "blue"]
    assert np.isnan(rgb[1, 4]).all()
    assert np.isnan(rgb).sum() == 3
    X[1, 4, 2] = 1e6
    np.testing.assert_array_equal(clone(mapping).fit_transform(X, Y), rgb)


@each_mapping
def test_bands_flagged_bad_change_nothing(mapping):
    X = image().assign_coords(good_band=("band", np.arange(8) != 1))
    expected = clone(mapping).fit_transform(X, Y)
    X[..., 1] *= -1e4
    np.testing.assert_allclose(clone(mapping).fit_transform(X, Y), expected, atol=1e-6)


@each_mapping
def test_dask_gives_the_same_colors_lazily(mapping):
    rgb = clone(mapping).fit_transform(image().chunk(row=4), Y)
    assert isinstance(rgb.data, da.Array)
    np.testing.assert_allclose(rgb, clone(mapping).fit_transform(image(), Y), atol=1e-9)


@each_mapping
@pytest.mark.parametrize("kind", ["counts", "negative", "constant bands", "descending"])
def test_awkward_input_gives_a_picture_with_contrast(mapping, kind):
    X = {
        "counts": (image() * 60000 + 500).astype(">u2"),
        "negative": image() - 0.3,
        "constant bands": image().where(np.arange(8) % 3 > 0, 0.3),
        "descending": image()[..., ::-1],
    }[kind]
    rgb = clone(mapping).fit_transform(X, Y).values
    assert 0 <= rgb.min() < rgb.max() <= 1
    assert rgb.std(axis=(0, 1)).max() > 0.05


@pytest.mark.parametrize("mapping", ANY_BANDS, ids=repr)
@pytest.mark.parametrize("n_bands", [1, 2])
def test_one_or_two_bands_are_enough(mapping, n_bands):
    assert clone(mapping).fit_transform(image(n_bands), Y % 2).values.std() > 0.05


@each_mapping
def test_a_constant_image_has_one_color(mapping):
    rgb = clone(mapping).fit_transform(image() * 0 + 700.1, Y).values
    assert np.ptp(rgb, axis=(0, 1)).max() == 0


def test_a_few_valid_pixels_among_many_are_all_found():
    X = np.full((400, 400, 2), np.nan)
    X[200, 100:107] = 1
    assert len(sample_pixels(Spectra.of(X))) == 7


def test_only_large_classes_are_thinned():
    y = np.ones(100_000, int)
    y[[5, 99_999]] = 7
    _, codes, classes = sample_classes(Spectra.of(np.zeros((len(y), 1))), Labels.of(y))
    assert (classes.tolist(), np.bincount(codes).tolist()) == ([1, 7], [32768, 2])
