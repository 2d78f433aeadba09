"""Read a few wavelengths of a block as planes, straight from any interleave."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ._gather import TILED, boxes
from ._kernel import kernel
from ._memory import scratch
from ._spectra import Spectra
from ._stages import Block
from ._types import Array, Floats, Ints
from .containers import borrow
from .lanes import prefetch

_AHEAD = 32  # pixels; the processor does not foresee reads that skip most of each spectrum
_MAPPED: WeakKeyDictionary[Spectra, bool] = WeakKeyDictionary()


@kernel
def _blend(flat: Array, layout: Any, pairs: Ints, weights: Floats, out: Floats, at: int) -> None:
    n_lines, n_cols, per_line, per_col, per_band = layout
    kind, step = out.dtype.type, np.uintp(per_col)
    for line in range(n_lines):
        for left in range(
            0, n_cols, 512
        ):  # so that all planes are read while these pixels are near
            start, length = line * per_line + left * per_col, np.uintp(min(512, n_cols - left))
            target = np.uintp(at + line * n_cols + left)
            for plane in range(len(pairs)):
                one = np.uintp(start + pairs[plane, 0] * per_band)
                other = np.uintp(start + pairs[plane, 1] * per_band)
                a, b = kind(weights[plane, 0]), kind(weights[plane, 1])
                if per_col == 1:
                    for k in range(length):
                        value = a * kind(flat[one + k]) + b * kind(flat[other + k])
                        out[plane, target + k] = value if value - value == 0 else np.nan
                else:
                    for k in range(length):
                        prefetch(flat, np.intp(one + k * step) + _AHEAD * per_col)
                        value = a * kind(flat[one + k * step]) + b * kind(flat[other + k * step])
                        out[plane, target + k] = value if value - value == 0 else np.nan


def _into(out: Floats, at: int, piece: Array, pairs: Ints, weights: Floats) -> None:
    """Blend the bands of a table or some lines into the planes, from the pixel `at` on."""
    direct = (piece.dtype, out.dtype) in TILED and piece.flags.aligned and min(piece.strides) >= 0
    if np.ma.isMaskedArray(piece) or not direct:
        piece = np.ma.filled(piece[..., pairs.ravel()].astype(out.dtype), np.nan)
        pairs = np.arange(pairs.size).reshape(-1, 2)
    shape, steps = (1, *piece.shape)[-3:], [k // piece.itemsize for k in (0, *piece.strides)[-3:]]
    extent = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    flat = as_strided(piece, (extent,), (piece.itemsize,), writeable=False)
    _blend(flat, (*shape[:2], *steps), pairs, weights, out, at)


def _is_mapped(spectra: Spectra) -> bool:
    """Tell whether a lazy input lends views of a mapped file, which are read-only."""
    if spectra not in _MAPPED:
        _MAPPED[spectra] = not borrow(spectra.data[(slice(1),) * spectra.data.ndim]).flags.writeable
    return _MAPPED[spectra]


def _selection(spectra: Spectra, pairs: Ints) -> tuple[Any, Ints]:
    """Return the index of the bands to ask for, and where `pairs` then lie among them."""
    if spectra.packing is None and isinstance(spectra.data, np.ndarray):
        return slice(None), pairs
    if spectra.packing is None and _is_mapped(spectra):  # a view costs less than a copy
        return slice(low := pairs.min(), pairs.max() + 1), pairs - low
    bands, own = np.unique(pairs, return_inverse=True)
    return bands, own.reshape(pairs.shape)


def planes(block: Block, pairs: Ints, weights: Floats) -> Floats:
    """Return ``(len(pairs), n_pixels)`` means of two bands each, under weights of 0 or more."""
    spectra, start, stop = block.spectra, block.start, block.stop
    out = scratch((len(pairs), stop - start), block.dtype)
    if block.is_read:
        _into(out, 0, block.values, pairs, weights)
        return out
    data, filled = spectra.data, 0
    bands, own = _selection(spectra, pairs)
    if spectra.packing is not None:
        _into(out, 0, spectra.read(start, stop, bands), own, weights)
        return out
    for box in boxes(data.shape[:-1], start - spectra.offset, stop - spectra.offset):
        _into(out, filled, piece := borrow(data[(*box, bands)]), own, weights)
        filled += piece.size // piece.shape[-1]
    if spectra.border_bands is not None and np.fmin.reduce(out[0]) <= 0:
        doubtful = np.flatnonzero(out.max(axis=0) <= 0)  # only all their bands tell a border fill
        for some in np.array_split(doubtful, 1 + len(doubtful) * spectra.n_bands // 2**20):
            out[:, some[np.isnan(spectra.take(start + some)[:, pairs[0, 0]])]] = np.nan
    return out
