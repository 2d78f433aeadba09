"""What `to_map` makes of declared no-data, and of rows that share a pixel."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import skhyper as sh

X, Y = sh.labeled_pixels(np.ones((1, 3, 2)), [[1, 2, 2]])


def test_declared_no_data_is_not_drawn_and_unknown_is():
    values = xr.DataArray([1, 255, 3], attrs={"_FillValue": 255, "unknown": 3})
    found = sh.to_map(X, values)
    assert found.values.tolist() == [[1, found.attrs["fill"], found.attrs["unknown"]]]


def test_a_pixel_may_be_repeated_but_not_with_another_value():
    twice = xr.concat([X, X], "pixel")
    assert_array_equal(sh.to_map(twice, [0.5, np.nan, 2] * 2), [[0.5, np.nan, 2]])
    with pytest.raises(ValueError, match="same pixel"):
        sh.to_map(twice, np.r_[Y, Y[::-1]])
