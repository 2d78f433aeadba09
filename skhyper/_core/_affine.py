"""Affine maps of spectra: projections, filters, resampling and linear models."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ._decode import borders
from ._kernel import is_finite_row, kernel, read_only
from ._stages import Block, Stage
from ._types import Array, Floats, Ints
from .lanes import LANE_BYTES, add_scaled, aligned_zeros, dot_four, load, prefetch, store

_NARROW = 4
_GROUP = 8  # pixels at a time: enough independent sums to hide latency, few enough for registers


@kernel
def _multiply(pixels: Floats, weights: Floats, spans: Ints, offset: Floats, out: Floats) -> None:
    n_pixels, n_bands = pixels.shape
    lanes, padded = weights.shape[1], len(offset)
    sums = np.empty((_GROUP, padded), pixels.dtype)
    last = (n_pixels - 1) * n_bands
    for first in range(0, n_pixels, _GROUP):
        p0 = first * n_bands
        p1 = min(p0 + n_bands, last)
        p2 = min(p1 + n_bands, last)
        p3 = min(p2 + n_bands, last)
        p4 = min(p3 + n_bands, last)
        p5 = min(p4 + n_bands, last)
        p6 = min(p5 + n_bands, last)
        p7 = min(p6 + n_bands, last)
        ahead = p0 + _GROUP * n_bands  # the processor does not foresee reads across the rows
        position = 0
        for strip in range(len(spans)):
            column = strip * lanes
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load(offset, column)
            for band in range(spans[strip, 0], spans[strip, 1]):
                row = load(weights, position)
                position += lanes
                prefetch(pixels, ahead + band * _GROUP)
                s0 = add_scaled(s0, row, pixels, p0 + band)
                s1 = add_scaled(s1, row, pixels, p1 + band)
                s2 = add_scaled(s2, row, pixels, p2 + band)
                s3 = add_scaled(s3, row, pixels, p3 + band)
                s4 = add_scaled(s4, row, pixels, p4 + band)
                s5 = add_scaled(s5, row, pixels, p5 + band)
                s6 = add_scaled(s6, row, pixels, p6 + band)
                s7 = add_scaled(s7, row, pixels, p7 + band)
            store(sums, column, s0)
            store(sums, column + padded, s1)
            store(sums, column + 2 * padded, s2)
            store(sums, column + 3 * padded, s3)
            store(sums, column + 4 * padded, s4)
            store(sums, column + 5 * padded, s5)
            store(sums, column + 6 * padded, s6)
            store(sums, column + 7 * padded, s7)
        for member in range(min(_GROUP, n_pixels - first)):
            pixel = first + member
            finite = is_finite_row(pixels, pixel)
            for column in range(out.shape[1]):
                out[pixel, column] = sums[member, column] if finite else np.nan


@kernel
def _multiply_narrow(pixels: Floats, rows: Floats, offset: Floats, out: Floats) -> None:
    """Vectorize along the bands, as a few outputs would leave most lanes of `_multiply` empty."""
    for pixel in range(len(pixels)):
        sums = dot_four(pixels, pixel, rows, 0)
        for column in range(len(offset)):
            out[pixel, column] = sums[column] + offset[column] if np.isfinite(sums[0]) else np.nan


def _pack_narrow(matrix: Any, offset: Floats, dtype: np.dtype[Any]) -> tuple[Floats, Floats]:
    rows = np.zeros((_NARROW, matrix.shape[0]), dtype)
    rows[: len(offset)] = matrix.toarray().T if sparse.issparse(matrix) else matrix.T
    return rows, offset.astype(dtype)


def _entries(matrix: Any) -> tuple[Ints, Ints, Floats]:
    if not sparse.issparse(matrix):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    entries = matrix.tocoo()
    return entries.row.astype(np.intp), entries.col, entries.data


def _pack(matrix: Any, offset: Floats, dtype: np.dtype[Any]) -> tuple[Floats, Ints, Floats]:
    """Cut `matrix` into strips one vector wide, each without the zero rows at its ends."""
    lanes = LANE_BYTES // dtype.itemsize
    n_bands, n_outputs = matrix.shape
    n_strips = -(-n_outputs // lanes)
    rows, columns, values = _entries(matrix)
    strip, lane = np.divmod(columns, lanes)
    spans = np.zeros((n_strips, 2), np.intp)
    spans[strip, 0] = n_bands
    np.minimum.at(spans[:, 0], strip, rows)
    np.maximum.at(spans[:, 1], strip, rows + 1)
    ends = np.cumsum(spans[:, 1] - spans[:, 0])
    weights = aligned_zeros((ends[-1], lanes), dtype)
    weights[(ends - spans[:, 1])[strip] + rows, lane] = values
    padded = np.zeros(n_strips * lanes, dtype)
    padded[:n_outputs] = offset
    return weights, spans, padded


class Affine(Stage):
    """The stage ``x @ matrix + offset``; a missing pixel gives NaN in every output.

    Neighboring ones are folded into one matrix when a pipeline is compiled.

    Parameters
    ----------
    matrix : ndarray or SciPy sparse array of shape (n_bands, n_outputs)
        A banded matrix costs only its band.
    offset : float or ndarray of shape (n_outputs,)
    """

    n_outputs: int

    def __init__(self, matrix: Any, offset: ArrayLike = 0.0) -> None:
        self.matrix: Any = matrix if sparse.issparse(matrix) else np.asarray(matrix, np.float64)
        self.n_outputs = self.matrix.shape[1]
        self.offset = np.zeros(self.n_outputs) + np.asarray(offset, np.float64)
        self._packed: dict[np.dtype[Any], Any] = {}

    @classmethod
    def centered(cls, mean: Floats, matrix: Floats, offset: ArrayLike = 0.0) -> "Affine":
        """Return the map ``(x - mean) @ matrix + offset``."""
        return cls(matrix, np.asarray(offset) - np.asarray(mean, np.float64) @ matrix)

    @classmethod
    def spreading(cls, index: Ints, n_bands: int) -> "Affine":
        """Return the map that puts its inputs at `index` among `n_bands`, and 0 in the others."""
        return cls(sparse.eye_array(n_bands, format="csr")[index])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packed": {}}

    def apply(self, pixels: Floats, out: Floats | None = None) -> Floats:
        """Map a contiguous table of floats, on this thread."""
        if pixels.shape[1] != self.matrix.shape[0]:  # the kernel checks no index
            raise ValueError(f"Expected {self.matrix.shape[0]} bands, got {pixels.shape[1]}.")
        narrow = self.n_outputs <= _NARROW and pixels.shape[1] >= 32
        if pixels.dtype not in self._packed:
            pack = _pack_narrow if narrow else _pack
            self._packed[pixels.dtype] = pack(self.matrix, self.offset, pixels.dtype)
        if out is None:
            out = np.empty((len(pixels), self.n_outputs), pixels.dtype)
        multiply: Any = _multiply_narrow if narrow else _multiply
        multiply(read_only(pixels), *self._packed[pixels.dtype], out)
        return out

    def __call__(self, block: Block, out: Array) -> None:
        spectra = block.spectra
        plain = not block.is_read and spectra.packing is None and spectra.cleared is None
        at_hand = plain and type(spectra.data) is np.ndarray and spectra.data.flags.aligned
        at_hand = at_hand and spectra.data.dtype == spectra.dtype
        if not at_hand or spectra.border_bands is None or spectra.data.ndim != 2:
            self.apply(block.values, out)
            return
        # Looking for border fills costs less once the product has brought the block into cache.
        values = spectra.data[block.start - spectra.offset : block.stop - spectra.offset]
        self.apply(values, out)
        if len(found := borders(values, spectra.border_bands)):
            out[found] = np.nan

    def absorb(self, after: "Affine") -> list[Stage] | None:
        if sparse.issparse(self.matrix) or sparse.issparse(after.matrix):
            cheaper = True
        else:
            cheaper = len(self.matrix) * after.n_outputs <= self.matrix.size + after.matrix.size
        if not cheaper:
            return None
        return [Affine(self.matrix @ after.matrix, self.offset @ after.matrix + after.offset)]
