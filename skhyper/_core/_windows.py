"""Run spatial stages on strips of whole lines, each with a halo as wide as they reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ._bands import Bands
from ._blocks import fill
from ._memory import allocate, scratch
from ._selection import folded
from ._spectra import Spectra
from ._stages import Block, Chain, Stage
from ._threads import n_threads, run_parallel
from ._types import Array, Ints

_STRIP_VALUES = 2**21
_LARGE_STRIP_VALUES = 2**25  # of such strips, one at a time is held


class Stored(Stage):
    """Hand out values that were computed beforehand, for the pixels from `first` on."""

    reads_block = False

    def __init__(self, values: Array, first: int = 0) -> None:
        self.values, self.first = values, first
        self.n_outputs = values.shape[1] if values.ndim == 2 else None
        self.n_inputs, self.dtype = 1, values.dtype

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = self.values[block.index(self.first)]


class Spatial(Stage):
    """A stage whose output at a pixel depends on the lines around it.

    Attributes
    ----------
    reach : int or None
        How many lines away a pixel can still change the output; None for the whole image.
    """

    is_spatial = True
    scratch = staticmethod(scratch)

    def bind(self, window: Spectra, first: int) -> Stage:
        """Return the pixelwise stage that holds within some lines of an image.

        `window` shows these lines as an image of this stage's input. Its first pixel has the flat
        position `first`.
        """
        raise NotImplementedError

    def summarized(self, frames: Iterator[Iterator[Spectra]], frame_size: int) -> Stage | None:
        """Return a pixelwise stage for a whole input, where a summary of each frame is enough.

        `frames` yields this stage's input frame by frame, each in lazy parts. A stage that gives
        None reads none of them, and is run through `bind`.
        """
        return None

    @staticmethod
    def stored(image: Array, first: int) -> Stage:
        """Return the stage that looks pixels up in a result ``(lines, cols, n)`` of the window."""
        return Stored(image.reshape(-1, *image.shape[2:]), first)

    @staticmethod
    def cropped(window: Spectra, columns: slice) -> Spectra:
        """Return a run of a window's columns as a lazy image, which reads no others."""
        if columns.stop - columns.start == window.shape[-1]:
            return window
        data = _Columns(window, columns)
        return Spectra(data, data.shape[:2], window.bands, window.dtype)


class _Columns:
    """Some columns of an image, read as they are sliced."""

    ndim = 3

    def __init__(self, image: Spectra, columns: slice) -> None:
        self.image, self.left, self.dtype = image, columns.start, image.dtype
        self.shape = image.shape[-2], columns.stop - columns.start, image.n_bands

    def __getitem__(self, box: tuple[slice, slice]) -> Array:
        rows, cols = box
        out = scratch((rows.stop - rows.start, cols.stop - cols.start, self.shape[2]), self.dtype)
        for row, line in enumerate(out, rows.start):
            start = row * self.image.shape[-1] + self.left + cols.start
            line[:] = self.image.read(start, start + len(line))
        return out


class _Lines:
    """The output of some stages for a run of lines, computed as it is sliced."""

    ndim = 3

    def __init__(self, spectra: Spectra, stages: list[Stage], first: int, n_lines: int) -> None:
        self.spectra, self.first = spectra, first
        self.chain = folded(stages) if stages else None
        n_bands = (self.chain.n_outputs or 1) if self.chain else spectra.n_bands
        self.dtype = self.chain.output_dtype(spectra.dtype) if self.chain else spectra.dtype
        self.shape = n_lines, spectra.shape[-1], n_bands
        self.repairs: dict[int, Counter[str]] = {}  # by first pixel, so a second read adds none

    def __getitem__(self, box: tuple[slice, slice]) -> Array:
        rows, cols = box  # whole lines, or a part of one
        shape = rows.stop - rows.start, cols.stop - cols.start, self.shape[2]
        start, n_pixels = self.first + rows.start * self.shape[1] + cols.start, shape[0] * shape[1]
        if self.chain is None:
            return self.spectra.read(start, start + n_pixels).reshape(shape)
        out = scratch((n_pixels, shape[2]), self.dtype)
        self.repairs[start] = fill(self.spectra, self.chain, out, start)
        return out.reshape(shape)


def window_of(spectra: Spectra, stages: list[Stage], lines: range) -> Spectra:
    """Return the lazy output of pixelwise stages for some lines, as an image of its own."""
    n_cols = spectra.shape[-1]
    data = _Lines(spectra, stages, lines.start * n_cols, len(lines))
    return Spectra(data, (len(lines), n_cols), Bands(data.shape[2]), data.dtype)


def bind(
    spectra: Spectra, stages: Sequence[Stage], lines: range, repairs: Counter[str]
) -> list[Stage]:
    """Return one pixelwise stage for each of `stages`, valid in `lines` but for their halo."""
    bound: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Spatial):
            window = window_of(spectra, bound, lines)
            stage = stage.bind(window, lines.start * spectra.shape[-1])
            if not stage.reads_block:  # the stages before it will not run again
                repairs += sum(window.data.repairs.values(), Counter())
        elif stage.is_spatial:  # chains side by side
            chains = (Chain([part]).stages for part in cast("Any", stage).parts)
            parts = (bind(spectra, [*bound, *own], lines, repairs)[len(bound) :] for own in chains)
            stage = Stage.beside(*map(folded, parts))
        bound = [*bound, stage]
    return bound


def _height(spectra: Spectra, chain: Chain) -> int:
    """Return the most lines in a strip, so that neither its halo nor its memory is large."""
    if chain.reach is None:
        return spectra.shape[-2]
    line = spectra.shape[-1] * max([1, *(one.width for one in chain.stages if one.is_spatial)])
    roomy = min(16 * chain.reach, _LARGE_STRIP_VALUES // line)
    return max(roomy, 2 * chain.reach, _STRIP_VALUES // line, 1)


def strips(spectra: Spectra, chain: Chain, lines: Ints) -> Iterator[tuple[range, range]]:
    """Cover some ascending lines with strips; yield each without and with its halo.

    Lines are counted on through the frames of a video, and no halo leaves its frame.
    """
    n_rows, most = spectra.shape[-2], _height(spectra, chain)
    reach = n_rows if chain.reach is None else chain.reach
    apart = (np.diff(lines) > 2 * reach + 1) | (np.diff(lines // n_rows) > 0)
    for run in np.split(lines, np.flatnonzero(apart) + 1):
        first, end = int(run[0]), int(run[-1]) + 1
        height, top = -(-(end - first) // -(-(end - first) // most)), first // n_rows * n_rows
        for start in range(first, end, height):
            stop = min(start + height, end)
            yield (
                range(start, stop),
                range(max(start - reach, top), min(stop + reach, top + n_rows)),
            )


def at_hand(spectra: Spectra, lines: range) -> Spectra:
    """Return `spectra`; of a Dask array, these lines computed, or each block would compute them."""
    if not spectra.is_dask:
        return spectra
    frame, top = divmod(lines.start, spectra.shape[-2])
    data = spectra.data[(frame, slice(top, top + len(lines)))[3 - len(spectra.shape) :]]
    return replace(spectra, data=data.compute(), offset=lines.start * spectra.shape[-1])


def fill_strips(spectra: Spectra, chain: Any, out: Array, first: int) -> Counter[str]:
    """Do as `fill` for a chain with spatial stages; `out` holds whole lines."""
    n_cols = spectra.shape[-1]

    def work(strip: tuple[range, range]) -> Counter[str]:
        core, lines = strip
        repairs: Counter[str] = Counter()
        bound = folded(bind(spectra, chain.stages, lines, repairs))
        start, stop = core.start * n_cols, core.stop * n_cols
        return repairs + fill(spectra, bound, out[start - first : stop - first], start)

    found = list(strips(spectra, chain, np.arange(first, first + len(out), n_cols) // n_cols))
    largest = max(len(lines) for _, lines in found) * n_cols * chain.width
    # Small strips run side by side. Large ones run in turn, each on all threads.
    together = len(found) >= 2 * n_threads() and largest <= _LARGE_STRIP_VALUES
    return sum(run_parallel(work, found, threads=together and chain.thread_safe), Counter())


def around(spectra: Spectra, chain: Chain, pixels: Ints) -> Iterator[tuple[Ints, range]]:
    """Yield which of some pixels lie in each strip, and the strip's lines with their halo."""
    few = len(pixels) * spectra.n_bands <= _STRIP_VALUES
    if few and not (chain.is_spatial or spectra.is_dask):  # only the pixels are held, not the lines
        yield np.arange(len(pixels)), range(spectra.n_pixels // spectra.shape[-1])
        return
    order = np.argsort(pixels, kind="stable")
    lines = pixels[order] // spectra.shape[-1]
    for core, wide in strips(spectra, chain, lines[np.diff(lines, prepend=-1) > 0]):
        low, high = np.searchsorted(lines, (core.start, core.stop))
        if low < high:
            yield order[low:high], wide


def output_for(table: Spectra, stages: Sequence[Stage]) -> Array:
    """Return the output of pixelwise stages for a table; repairs are not reported."""
    if not stages:
        return table.read()
    chain = folded(stages)
    out = allocate((table.n_pixels, *chain.pixel_shape), chain.output_dtype(table.dtype))
    fill(table, chain, out, 0)
    return out
