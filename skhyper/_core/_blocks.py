"""The block loops: map pixels and reduce blocks, in memory or through Dask."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ._memory import allocate
from ._spectra import Spectra
from ._stages import Block, Stage, warn_of_repairs
from ._threads import run_parallel
from ._types import Array

T = TypeVar("T")
Ranges = list[tuple[int, int]]
Loop = Callable[[Spectra, Stage, Array, int], Counter[str]]

_REDUCED_PIXELS = 1024  # fewer would spend more on merging a scatter matrix than on computing it


def _tasks(ranges: Ranges) -> list[Ranges]:
    """Group blocks, so that threads seldom meet on a lock or on a page of the output."""
    size = min(max(len(ranges) // 16, 1), 16)
    return [ranges[first : first + size] for first in range(0, len(ranges), size)]


def fill(spectra: Spectra, stage: Stage, out: Array, first: int) -> Counter[str]:
    """Run `stage` on as many pixels from `first` as `out` has rows; return what it repaired."""
    width = max(stage.width, stage.n_inputs or spectra.n_bands)
    span = first, first + len(out)
    ranges = spectra.ranges(min_pixels=stage.min_pixels, width=width, span=span)

    def work(task: Ranges) -> Counter[str]:
        repairs: Counter[str] = Counter()
        with np.errstate(all="ignore"):  # missing pixels are expected
            for start, stop in task:
                stage(
                    Block(spectra, start, stop, repairs=repairs), out[start - first : stop - first]
                )
        return repairs

    counts = run_parallel(work, _tasks(ranges), threads=stage.thread_safe)
    return counts[0] if len(counts) == 1 else sum(counts, Counter())


def map_chunk(spectra: Spectra, stage: Stage, span: tuple[int, int], loop: Loop) -> Array:
    """Return the flat output of `stage` for a span of the pixels that `spectra` holds."""
    out = allocate((span[1] - span[0], *stage.pixel_shape), stage.output_dtype(spectra.dtype))
    warn_of_repairs(loop(spectra, stage, out, span[0]))
    return out


def map_pixels(spectra: Spectra, stage: Stage, loop: Loop = fill) -> Any:
    """Run `stage` on every block; the result has the shape of the pixels, and is lazy for Dask."""
    stage.check(spectra)
    if spectra.is_dask:
        from ._dask import map_lazily

        return map_lazily(spectra, stage, partial(map_chunk, loop=loop))
    out = map_chunk(spectra, stage, (0, spectra.n_pixels), loop)
    return out.reshape((*spectra.shape, *stage.pixel_shape))


def merged(merge: Callable[[T, T], T], *parts: T | None) -> T | None:
    """Merge the parts that are not None, from left to right."""
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else merge(total, part)
    return total


def reduce_chunk(
    spectra: Spectra,
    function: Callable[[Block], T | None],
    merge: Callable[[T, T], T],
    y: Any,
    end: int,
    min_pixels: int = 1,
) -> T | None:
    """Reduce the blocks that `spectra` holds, up to the pixel `end`."""
    ranges = spectra.ranges(min_pixels=max(min_pixels, _REDUCED_PIXELS))
    ranges = [(start, min(stop, end)) for start, stop in ranges if start < end]
    total: T | None = None

    def work(task: Ranges) -> T | None:
        result = None
        with np.errstate(all="ignore"):
            for start, stop in task:
                labels = None if y is None else y[start - spectra.offset : stop - spectra.offset]
                result = merged(merge, result, function(Block(spectra, start, stop, labels)))
        return result

    def collect(result: T | None) -> None:
        nonlocal total
        total = merged(merge, total, result)

    run_parallel(work, _tasks(ranges), collect=collect)
    return total


def reduce_blocks(
    spectra: Spectra,
    function: Callable[[Block], T | None],
    merge: Callable[[T, T], T],
    *,
    y: Any = None,
    next_line: bool = False,
    min_pixels: int = 1,
) -> T:
    """Compute a statistic of every block and merge them, in one pass and in a fixed order.

    Parameters
    ----------
    spectra : Spectra
    function : callable
        Gives a block's statistic, or None for nothing; the result is None if all give None.
    merge : callable
        Joins the statistics of two neighboring runs of pixels.
    y : ndarray of shape (n_pixels, ...), optional
        The block's slice of it reaches `function` as ``block.y``.
    next_line : bool, default=False
        Whether `function` also reads the image line after its block, from ``block.spectra``.
    min_pixels : int, default=1
        The smallest block that is worth a call, where merging costs much.
    """
    total: Any
    loop = partial(reduce_chunk, min_pixels=min_pixels)
    if spectra.is_dask:
        from ._dask import reduce_lazily

        total = reduce_lazily(spectra, function, merge, y, next_line, loop, merged)
    else:
        total = loop(spectra, function, merge, y, spectra.offset + spectra.n_held)
    return total  # type: ignore[no-any-return]
