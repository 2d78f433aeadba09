"""Copy a run of pixels out of any layout and type, into a contiguous table of floats."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ._kernel import kernel, read_only
from ._memory import scratch
from ._tiles import SIDE, transpose
from ._types import Array, Floats, Ints
from .containers import borrow

# The types that cameras and files have, each with the type that it is read as.
TILED = {
    (np.dtype(stored), np.dtype(read))
    for stored, read in [("u1", "f4"), ("u2", "f4"), ("i2", "f4"), ("f4", "f4"), ("f8", "f8")]
}


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[Any, ...]]:
    """Yield the indices of the rectangles that hold the pixels from `start` to `stop`."""
    n_rows, n_cols = (1, *shape)[-2:]
    while start < stop:
        line, col = divmod(start, n_cols)
        frame, row = divmod(line, n_rows)
        height = 1 if col else max(1, min((stop - start) // n_cols, n_rows - row))
        width = min(n_cols - col, stop - start)
        yield (frame, slice(row, row + height), slice(col, col + width))[-len(shape) :]
        start += height * width


def convert(source: Array, out: Floats) -> None:
    """Copy an array with bands last into a table of floats; masked values become NaN."""
    values = np.ma.getdata(source, subok=False)
    if values.itemsize < abs(values.strides[-2]) < abs(values.strides[-1]):
        values = values.copy(order="K")  # every nth column of a BIL or BSQ file, for `transpose`
    by_band = values.strides[-2] == values.itemsize and min(values.shape[-2:]) >= SIDE
    if by_band and (values.dtype, out.dtype) in TILED:
        lines = values.reshape((1, *values.shape)[-3:])
        lines.flags.writeable = False
        transpose(lines, out.reshape(lines.shape))
    else:
        np.copyto(out.reshape(values.shape), values, casting="unsafe")
    if np.ma.is_masked(source):
        out[np.ma.getmaskarray(source).reshape(out.shape)] = np.nan


@kernel
def _copy_bands(pixels: Array, bands: Ints, out: Floats) -> None:
    for pixel in range(len(pixels)):
        for column in range(len(bands)):
            out[pixel, column] = pixels[pixel, np.uintp(bands[column])]


def gather(
    data: Any, start: int, stop: int, dtype: np.dtype[Any], bands: Ints | None = None
) -> Floats:
    """Return pixels `start` to `stop` of `data`: a read-only view if it can be, else a copy.

    `data` has bands last, and is an array or anything that gives one when it is sliced. With
    `bands`, no others are touched.
    """
    shape = stop - start, data.shape[-1] if bands is None else len(bands)
    is_table = type(data) is np.ndarray and data.ndim == 2 and data.flags.c_contiguous
    if bands is not None and is_table and (data.dtype, dtype) in TILED and data.flags.aligned:
        _copy_bands(read_only(data[start:stop]), bands, table := scratch(shape, dtype))
        return table
    out, filled = None, 0
    for box in boxes(data.shape[:-1], start, stop):
        piece = borrow(data[box] if bands is None else data[box][..., bands])
        n_pixels = piece.size // shape[1]
        as_needed = piece.dtype == dtype and piece.flags.c_contiguous and piece.flags.aligned
        if n_pixels == shape[0] and as_needed and not np.ma.is_masked(piece):
            return read_only(np.asarray(piece).reshape(shape))
        out = scratch(shape, dtype) if out is None else out
        convert(piece, out[filled : filled + n_pixels])
        filled += n_pixels
    return np.empty(shape, dtype) if out is None else out


def writable(values: Floats) -> Floats:
    """Return the result of `gather` in a form that may be changed."""
    if values.flags.writeable:
        return values
    out = scratch(values.shape, values.dtype)
    out[:] = values
    return out
