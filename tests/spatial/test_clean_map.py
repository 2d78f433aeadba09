import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage
from skimage.measure import label

from skhyper import clean_map


@given(st.integers(0, 99), st.sampled_from([3, 5, 21]))
def test_each_pixel_takes_a_commonest_class_and_keeps_its_own_in_a_tie(seed, size):
    labels = np.random.default_rng(seed).integers(0, 4, (9, 14) if seed % 4 else (4, 1100))
    square = np.ones((size, size))
    votes = np.array(
        [ndimage.convolve(1.0 * (labels == k), square, mode="constant") for k in range(4)]
    )
    votes[0] = 0
    out = clean_map(labels, size=size)
    chosen, own = (np.take_along_axis(votes, one[None], 0)[0] for one in (out, labels))
    assert_array_equal(out == 0, labels == 0)
    assert_array_equal(chosen[labels > 0], votes.max(axis=0)[labels > 0])
    assert_array_equal(out[own == chosen], labels[own == chosen])


@given(st.integers(0, 99))
def test_no_small_region_is_left_and_large_ones_stay(seed):
    labels = np.random.default_rng(seed).choice([1, 2, 3], (20, 20), p=[0.6, 0.3, 0.1])
    out, regions = clean_map(labels, size=1, min_area=6), label(labels, connectivity=2)
    large = np.bincount(regions.ravel())[regions] >= 6
    assert np.bincount(label(out, connectivity=2).ravel())[1:].min() >= 6
    assert_array_equal(out[large], labels[large])


def test_the_legend_says_which_pixels_have_no_class():
    values = np.zeros((5, 9), "i1")
    values[2, 2], values[:, 5:], values[2, 7], values[0, 0] = 1, -1, 1, 2
    labels = xr.DataArray(values, dims=("row", "col"), attrs={"fill": -1, "unknown": 2})
    out = clean_map(labels, min_area=2)
    assert (out.attrs, out.dtype) == (labels.attrs, "i1")
    assert_array_equal(out, np.where(np.arange(9) < 5, 0, -1) * np.ones((5, 1)))


def test_text_and_frames():
    frame = [["a", "a", "a"], ["a", "bb", ""]]
    assert clean_map([frame, frame]).tolist() == [[["a", "a", "a"], ["a", "a", ""]]] * 2


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [([[1]], {"size": 4}, "odd"), ([[0.5]], {}, "map of classes"), ([1], {}, "shape")],
)
def test_errors_name_the_cause(labels, options, message):
    with pytest.raises(ValueError, match=message):
        clean_map(labels, **options)


@pytest.mark.parametrize("dims", [None, ("row", "col", "band"), ("y", "x", "frame")])
def test_a_map_of_one_band_is_cleaned_along_its_rows_and_columns(dims):
    labels = np.random.default_rng(0).integers(1, 4, (9, 11))
    given = labels[..., None] if dims is None else xr.DataArray(labels[..., None], dims=dims)
    assert_array_equal(clean_map(given, min_area=4)[..., 0], clean_map(labels, min_area=4))


def test_a_video_with_unnamed_dimensions_is_cleaned_frame_by_frame():
    video = np.random.default_rng(0).integers(1, 4, (3, 9, 11))
    assert_array_equal(clean_map(xr.DataArray(video)), [clean_map(frame) for frame in video])
