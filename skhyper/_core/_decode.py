"""The kernels behind `Packing`; opening a file that needs none of them does not import numba."""

import math
from typing import Any

import numpy as np

from ._kernel import kernel, read_only
from ._types import Array, Floats, Ints


@kernel
def _even_pixels(values: Floats, bands: Ints, low: float, high: float) -> Ints:
    """Return the pixels that hold one value, from `low` to `high`, in all of `bands`."""
    found, count = np.empty(len(values), np.intp), 0
    for pixel in range(len(values)):
        level = values[pixel, bands[0]]
        if low <= level <= high:
            k = 1
            while k < len(bands) and values[pixel, bands[k]] == level:
                k += 1
            found[count] = pixel
            count += k == len(bands)
    return found[:count]


def even_pixels(values: Floats, bands: Ints, low: float, high: float) -> Ints:
    """Return the rows of a table that hold one value, from `low` to `high`, in all of `bands`."""
    return _even_pixels(read_only(values), bands, low, high)


def borders(values: Floats, bands: Ints) -> Ints:
    """Return the pixels of an image with one and the same value of 0 or less in all `bands`."""
    return even_pixels(values, bands, -math.inf, 0.0)


@kernel
def _measured(value: Any, gain: Any, offset: Any, rule: Any) -> Any:
    low, high, divisor, missing = rule
    return missing if (value >= low) & (value <= high) else (value * gain + offset) / divisor


@kernel
def unpack_table(values: Floats, gains: Floats, offsets: Floats, rule: Any) -> None:
    """Scale a table in place; `rule` holds the range of no-data, the divisor and NaN."""
    for pixel in range(len(values)):
        for band in range(values.shape[1]):
            values[pixel, band] = _measured(values[pixel, band], gains[band], offsets[band], rule)


@kernel
def unpack_cube(
    stored: Array, band_axis: int, gains: Floats, offsets: Floats, rule: Any, out: Floats
) -> None:
    """Convert and scale a cube in one pass, in its own order; each ``out[i]`` is contiguous."""
    kind = out.dtype.type
    for i in range(len(stored)):
        # No copy of a contiguous plane, but the compiler then knows that it can vectorize.
        plane, target = np.ascontiguousarray(stored[i]), np.ascontiguousarray(out[i])
        for j in range(plane.shape[0]):
            if band_axis == 2:
                for k in range(plane.shape[1]):
                    target[j, k] = _measured(kind(plane[j, k]), gains[k], offsets[k], rule)
            else:
                gain, offset = gains[j if band_axis else i], offsets[j if band_axis else i]
                for k in range(plane.shape[1]):
                    target[j, k] = _measured(kind(plane[j, k]), gain, offset, rule)
