import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, signal

from skhyper._core import imaging


def planes(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def warped(image, positions, **options):
    out = np.empty((positions[0].size, image.shape[2]))
    imaging.warp(image, np.reshape(positions, (2, -1)).astype(float), out, **options)
    return out.reshape(*positions.shape[1:], -1)


def test_blur_equals_a_convolution():
    image, taps = planes(2, 9, 13), np.array([1, 0, 2, 0, 1]) / 4
    expected = ndimage.convolve(image, np.outer(taps, taps)[None], mode="constant")
    assert_allclose(imaging.blur(image, 2), expected, atol=1e-6)


def test_holes_and_edges_bias_neither_a_mean_nor_a_pyramid():
    image = np.full((2, 40, 33), 3, np.float32)
    image[0, 5:7, 8], image[1, :, 20] = np.nan, np.inf
    assert_allclose(imaging.smooth(image, 1, 2), 3, rtol=1e-5)
    levels = imaging.pyramid(image)
    assert [level.valid.shape for level in levels] == [(40, 33), (20, 17), (10, 9)]
    assert levels[1].valid.all()
    for level in levels:
        assert_allclose(level.detail, 0, atol=1e-5)


def test_a_level_lies_on_every_second_pixel():
    ramp = np.indices((40, 40), np.float32)
    coarse = imaging.unweighted(imaging.pyramid(ramp)[1].stack)
    assert_allclose(coarse[:, 1:-1, 1:-1], ramp[:, 2:-2:2, 2:-2:2], atol=1e-4)


def test_canonical_mixtures_solve_the_generalized_eigenproblem():
    a, b = planes(2, 4, 50).astype(float)
    shared, total = a @ b.T + b @ a.T, a @ a.T + b @ b.T
    expected = linalg.eigh(shared, total)[1].T[::-1]
    assert_allclose(np.abs(imaging.canonical_mixtures(shared, total)), np.abs(expected), atol=1e-4)


def test_shift_scores_equal_a_direct_correlation():
    scenes, template = planes(3, 2, 11, 8), planes(2, 4, 5)
    expected = sum(map(signal.correlate2d, scenes[1], template))
    assert_allclose(imaging.shift_scores(scenes, template)[1], expected, atol=1e-5)


def test_warp_matches_map_coordinates():
    image = planes(9, 11, 40).astype(float)
    positions = np.random.default_rng(0).uniform(-1, 11, (2, 30, 20))
    for band in (0, 17, 39):
        expected = ndimage.map_coordinates(image[..., band], positions, order=1, cval=np.nan)
        assert_allclose(warped(image, positions)[..., band], expected, atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_missing_pixel_reaches_only_the_pixels_that_draw_on_it(bad):
    image, grid = planes(4, 5, 3).astype(float), np.indices((4, 5))
    image[2, 2, 1] = bad
    assert_array_equal(
        warped(image, grid, good=np.array([True, False, True]))[2, 2, 0], image[2, 2, 0]
    )
    expected = image.copy()
    expected[2, 2] = np.nan
    assert_array_equal(warped(image, grid - 1e-9), expected)
    shifted = warped(image, grid[..., :4] + [[[0]], [[0.5]]])
    assert np.argwhere(np.isnan(shifted).all(axis=2)).tolist() == [[2, 1], [2, 2]]
    assert np.isnan(shifted).sum() == 6


def test_the_margin_extends_the_view_with_the_edge():
    image = np.arange(4.0).reshape(2, 2, 1)
    positions = np.array([[-0.4, 1, 1.6, np.nan], [0, 1.4, 0, 0]])
    assert np.isnan(warped(image, positions)).all()
    assert_array_equal(warped(image, positions, margin=0.5).ravel(), [0, 3, np.nan, np.nan])


def test_warp_refuses_an_output_that_it_cannot_fill():
    with pytest.raises(ValueError, match="shape"):
        imaging.warp(np.zeros((2, 2, 3)), np.zeros((2, 4)), np.empty((4, 4)))
