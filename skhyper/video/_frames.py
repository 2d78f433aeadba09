"""Work on a video frame by frame, in memory or through Dask, and keep a result for each."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from skhyper._core import Array, Floats, Spectra, allocate, run_parallel, single_threaded_blas, warn

T = TypeVar("T")

# The arrays that end where the filled part of their memory ends, so that they can grow in place.
_growing: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def each_frame(spectra: Spectra, function: Callable[[int, Floats], T]) -> list[T]:
    """Call `function` with the number and the values of every frame, several at once."""
    with single_threaded_blas():
        return run_parallel(
            lambda k: function(k, spectra.frame(k)),
            range(spectra.n_frames),
            threads=not spectra.is_dask,  # Dask has threads of its own
        )


def appended(old: Array | None, new: Array) -> Array:
    """Return `old` followed by `new`, at an average cost that does not grow with `old`.

    Where their other axes differ in length, the shorter is padded with zeros.
    """
    if old is None:
        return new
    n, dtype = len(old) + len(new), np.result_type(old, new)
    shape = tuple(map(max, old.shape[1:], new.shape[1:]))

    def padded(part: Array) -> Array:
        widths = np.subtract(shape, part.shape[1:])
        return np.pad(part, [(0, 0), *((0, w) for w in widths)]) if widths.any() else part

    store = old.base if _growing.pop(id(old), None) is old else None
    if store is None or len(store) < n or (store.shape[1:], store.dtype) != (shape, dtype):
        store = allocate((n + n // 2, *shape), dtype)
        store[: len(old)] = padded(old)
    store[len(old) : n] = padded(new)
    out: Array = store[:n]
    _growing[id(out)] = out
    return out


def check_frames(spectra: Spectra, shape: tuple[int, ...]) -> None:
    """Raise unless the frames have the reference's `shape`."""
    if spectra.shape[-2:] != shape[:2]:
        raise ValueError(
            f"The frames of X have the shape {spectra.shape[-2:]} and the reference has "
            f"{shape[:2]}; crop or pad them (with NaN) to the same rows and columns."
        )


def warn_of_frames(problems: Sequence[str]) -> None:
    """Give one warning for each kind of problem that some frames have."""
    for problem in filter(None, dict.fromkeys(problems)):
        frames = [k for k, own in enumerate(problems) if own == problem]
        listed = ", ".join(map(str, frames[:8])) + ", ..." * (len(frames) > 8)
        message = f"{len(frames)} of {len(problems)} frames ({listed}) {problem}"
        warn(message)


def _on_chunk(
    chunk: Array, function: Callable[[int, Array], Array], template: Spectra, block_id: Any
) -> Array:
    return function(block_id[0], replace(template, data=chunk[0]).frame())[None]


def lazy_frames(spectra: Spectra, function: Callable[[int, Array], Array], n_outputs: int) -> Any:
    """Return a Dask array of what `function` makes of the number and the values of each frame."""
    import dask

    is_video = len(spectra.shape) == 3
    frames = (spectra.data if is_video else spectra.data[None]).rechunk((1, -1, -1, -1))
    lazy = frames.map_blocks(
        _on_chunk,
        dask.delayed([function], traverse=False)[0],  # one copy of the model for all tasks
        dask.delayed(
            [replace(spectra, data=None, source=None, shape=spectra.shape[-2:], _coords={})],
            traverse=False,
        )[0],
        chunks=(1, *spectra.shape[-2:], n_outputs),
        meta=np.empty((0, 0, 0, 0), spectra.dtype),
    )
    return lazy if is_video else lazy[0]
