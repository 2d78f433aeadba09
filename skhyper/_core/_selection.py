"""Stages that choose what the next step sees: some of the bands, or some of the pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._affine import Affine
from ._decode import borders
from ._gather import writable
from ._kernel import kernel
from ._planes import planes
from ._spectra import clear_bands
from ._stages import Block, Chain, Stage
from ._types import Array, Bools, Floats, Ints
from .lanes import prefetch


@kernel
def _copy_runs(pixels: Floats, runs: Ints, out: Floats) -> None:
    for pixel in range(len(pixels)):
        filled = 0
        for run in range(len(runs)):
            source, target = pixels[pixel, runs[run, 0] : runs[run, 1]], out[pixel, filled:]
            for band in range(len(source)):
                value = source[band]
                target[band] = value if value - value == 0 else np.nan
            filled += len(source)


@kernel
def _weigh_run(pixels: Floats, first: int, rows: Floats, offset: Floats, out: Floats) -> None:
    n_bands, length = pixels.shape[1], rows.shape[1]
    for pixel in range(len(pixels)):
        for band in range(0, length + 16, 16):  # the processor does not foresee the skipped bands
            prefetch(pixels, (pixel + 8) * n_bands + first + band)
        a = b = c = pixels.dtype.type(0)
        for band in range(length):
            value = pixels[pixel, np.uintp(first + band)]
            a += value * rows[0, band]
            b += value * rows[1, band]
            c += value * rows[2, band]
        sums = a, b, c
        for column in range(3):
            out[pixel, column] = sums[column] + offset[column] if np.isfinite(a) else np.nan


class Pick(Stage):
    """Keep the bands that `support` marks. Where they are few, the others are not even read."""

    n_outputs: int
    bandwise = True

    def __init__(self, support: Bools) -> None:
        self.support, self.index = support, np.flatnonzero(support)
        self.runs = np.flatnonzero(np.diff(support, prepend=False, append=False)).reshape(-1, 2)
        self.n_outputs = len(self.index)
        self.n_inputs = self.n_outputs if 8 * self.n_outputs <= len(support) else None

    def __call__(self, block: Block, out: Array) -> None:
        if block.is_read or self.n_inputs is None:
            _copy_runs(block.values, self.runs, out)
        else:  # as one long row, which the kernel copies faster
            values = block.spectra.read(block.start, block.stop, self.index).reshape(1, -1)
            _copy_runs(values, np.array([[0, values.size]]), out.reshape(1, -1))

    planes = staticmethod(planes)  # for a stage that works on few bands, one at a time

    def as_affine(self) -> Affine:
        """Return the same map for pixels that are missing in all bands or in none."""
        return Affine(Affine.spreading(self.index, len(self.support)).matrix.T.tocsr())

    def absorb(self, after: Affine) -> list[Stage] | None:
        narrow = after.n_outputs == 3 and isinstance(after.matrix, np.ndarray)
        few = self.n_inputs is None and 2 * self.n_outputs <= len(self.support)
        return [_WeighRun(self.index, after)] if narrow and few and len(self.runs) == 1 else None


class _WeighRun(Stage):
    """Map one run of the bands to three values, as for true color, without a copy of the run."""

    n_outputs = 3

    def __init__(self, index: Ints, after: Affine) -> None:
        self.index, self.after = index, after

    def __call__(self, block: Block, out: Array) -> None:
        if block.is_read or isinstance(block.spectra.data, np.ndarray):
            values, first = block.values, int(self.index[0])
        else:  # the other bands stay in the file
            values, first = block.spectra.read(block.start, block.stop, self.index), 0
        rows = np.ascontiguousarray(self.after.matrix.T, values.dtype)
        _weigh_run(values, first, rows, self.after.offset.astype(values.dtype), out)


class Use(Stage):
    """Set the bands outside `support` to 0, so that they affect nothing and cost no pixel."""

    bandwise = True

    def __init__(self, support: Bools) -> None:
        self.support, self.others = support, np.flatnonzero(~support)
        self.n_outputs = len(support)

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values
        clear_bands(out, self.others)

    def as_affine(self) -> Affine:
        """Return the same map for pixels that are missing in all bands or in none."""
        spread = Affine.spreading(np.flatnonzero(self.support), len(self.support)).matrix
        return Affine((spread.T @ spread).tocsr())


class Borders(Stage):
    """Make border fills missing between two steps, as the second would when it reads an image."""

    bandwise = True

    def __init__(self, bands: Ints, n_bands: int) -> None:
        self.bands = bands
        self.n_outputs = n_bands

    def output(self, block: Block) -> Array:
        values = block.values
        if len(found := borders(values, self.bands)):
            (values := writable(values))[found] = np.nan
        return values

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = self.output(block)


class Hide(Stage):
    """Make the pixels outside a mask missing."""

    bandwise = True

    def __init__(self, inside: Bools, n_outputs: int | None) -> None:
        self.inside, self.n_outputs = inside, n_outputs

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values
        out[~self.inside[block.index()]] = np.nan


class Refill(Stage):
    """Give missing pixels the value `fill` in place of `before`."""

    def __init__(self, n_outputs: int | None, before: Any, fill: Any) -> None:
        self.n_outputs, self.before, self.missing = n_outputs, before, fill

    def __call__(self, block: Block, out: Array) -> None:
        values = block.values
        out[:] = values
        out[np.isnan(values) if values.dtype.kind == "f" else values == self.before] = self.missing


@kernel
def _best(scores: Floats, out: Ints) -> None:
    for pixel in range(len(scores)):
        best, highest = 0, scores[pixel, 0]
        for column in range(1, scores.shape[1]):
            score = scores[pixel, column]
            best = column if score > highest else best
            highest = score if score > highest else highest
        out[pixel] = -1 if np.isnan(highest) else best


class Label(Stage):
    """Look up each pixel's label by its class scores or class index; the last is the fill."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self.dtype, self.missing = table.dtype, table[-1]

    def __call__(self, block: Block, out: Array) -> None:
        codes: Any = block.values
        if codes.ndim == 2:
            _best(block.values, codes := np.empty(len(out), np.intp))
        out[:] = self.table[codes]


def folded(stages: Sequence[Stage]) -> Chain:
    """Merge each affine map with the stages before it, as far as they allow.

    The last map has the fewest outputs, so working backwards keeps the products small.
    """
    result: list[Stage] = []
    for stage in reversed(Chain(stages).stages):
        rest = result[1:] if result and isinstance(result[0], Borders) else result
        merged = stage.absorb(rest[0]) if rest and isinstance(rest[0], Affine) else None
        result = [stage, *result] if merged is None else [*merged, *rest[1:]]
    return Chain(result)
