"""A shift and a divisor for each band, as in calibration and scalers."""

from typing import Any

import numpy as np
from scipy import sparse

from ._affine import Affine
from ._decode import borders
from ._kernel import kernel, read_only
from ._stages import Block, Stage
from ._types import Array, Floats, Ints

_REPEATS = 16  # of a single row, for longer loops


@kernel
def _rescale(
    pixels: Array, shifts: Floats, spans: Floats, rows: Ints, level: Any, out: Floats
) -> bool:
    n_pixels, n_bands = pixels.shape
    first, reached = 0, False
    while first < n_pixels:
        # Pixels that take consecutive rows form one long loop, however few their bands.
        stop = first + 1
        while stop < n_pixels and rows[stop] == rows[stop - 1] + 1:
            stop += 1
        source, target = pixels[first:stop].ravel(), out[first:stop].ravel()
        shift, span = shifts[rows[first] :].ravel(), spans[rows[first] :].ravel()
        for index in range((stop - first) * n_bands):
            given = out.dtype.type(source[index])
            value = (given - shift[index]) / span[index]
            target[index] = value if value - value == 0 else np.nan
            reached |= given >= level
        first = stop
    return reached


@kernel
def _cycle(start: int, stop: int, period: int) -> Ints:
    """Return ``arange(start, stop) % period``, without a division for each."""
    out = np.empty(stop - start, np.intp)
    value = start % period
    for index in range(len(out)):
        out[index] = value
        value = value + 1 if value + 1 < period else 0
    return out


class Rescale(Stage):
    """``(x - shift) / span``, band by band: NaN stays in its band, and infinity becomes NaN.

    `shifts` and `spans` have one row, or several among which a subclass chooses in `rows`.
    """

    n_outputs: int
    bandwise = True

    def __init__(self, shifts: Floats, spans: Floats) -> None:
        self.shifts = np.atleast_2d(shifts)
        self.spans = np.atleast_2d(spans)
        self.n_outputs = self.spans.shape[1]
        self._cast: dict[np.dtype[Any], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cast": {}}

    def rows(self, block: Block) -> Ints:
        """Return the row of `shifts` and `spans` that each pixel takes: by default each in turn."""
        return _cycle(block.start, block.stop, len(self.spans) if len(self.spans) > 1 else _REPEATS)

    def __call__(self, block: Block, out: Array) -> None:
        self.fill(block, out)

    def fill(self, block: Block, out: Array, level: float = np.inf) -> bool:
        """Rescale a block, and tell whether any of its values reaches `level`."""
        if out.dtype not in self._cast:
            shape = (_REPEATS, self.n_outputs) if len(self.spans) == 1 else self.spans.shape
            self._cast[out.dtype] = tuple(
                np.array(np.broadcast_to(table, shape), out.dtype, order="C")
                for table in (self.shifts, self.spans)
            )
        shifts, spans = self._cast[out.dtype]
        rows, top = self.rows(block), block.dtype.type(level)
        spectra, data = block.spectra, block.spectra.data
        is_plain = not block.is_read and spectra.packing is None and spectra.cleared is None
        if is_plain and type(data) is np.ndarray and data.dtype == np.uint16 and data.ndim == 2:
            # A camera's counts are converted on the way, which saves a fifth of the time.
            counts = read_only(data[block.start - spectra.offset : block.stop - spectra.offset])
            reached = _rescale(counts, shifts, spans, rows, top, out)
            if spectra.border_bands is not None:
                out[borders(counts, spectra.border_bands)] = np.nan
            return reached
        return _rescale(block.values, shifts, spans, rows, top, out)

    def absorb(self, after: Affine) -> list[Stage] | None:
        return None if len(self.spans) > 1 else self.as_affine().absorb(after)

    def as_affine(self) -> Affine:
        """Return the map of the first row, under which NaN takes the whole pixel."""
        gains = 1 / self.spans[0].astype(np.float64)
        return Affine(sparse.diags_array(gains).tocsr(), -self.shifts[0] * gains)
