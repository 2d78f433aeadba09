"""How skhyper compiles its inner loops, and keeps them between runs."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core import caching

from skhyper import __version__

from ._types import Bools, Floats

P = ParamSpec("P")
R = TypeVar("R")

# Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def _ingredients(function: Any) -> Iterator[bytes]:
    """Yield the source files of a kernel and of those that it calls, and their constants."""
    yield Path(inspect.getfile(function)).read_bytes()
    for name in function.__code__.co_names:
        used = function.__globals__.get(name)
        if isinstance(used, int | float | tuple):
            yield repr(used).encode()
        elif inspect.ismodule(used) and used.__name__.startswith("skhyper."):
            yield Path(inspect.getfile(used)).read_bytes()
        elif inspect.isfunction(inner := getattr(used, "__wrapped__", None)):
            yield from _ingredients(inner) if inner is not function else ()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache, which here survives damage, a full disk and a change to a called kernel."""

    def _index_key(self, *args: Any) -> Any:
        digest = hashlib.sha256(b"".join(_ingredients(self._py_func))).hexdigest()
        return super()._index_key(*args), __version__, digest

    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(Exception):  # the next run compiles again
            super().save_overload(*args)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` with numba on its first call; it runs without the GIL.

    Each combination of dtype, layout and read-only flag is compiled on its own.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    if hasattr(compiled, "_cache"):  # numba has no public way to choose the class
        with contextlib.suppress(RuntimeError):  # no folder is writable
            compiled._cache = _Cache(function)
    return cast("Callable[P, R]", compiled)


def read_only(table: Floats) -> Floats:
    """Return a contiguous, read-only view, so that one compiled version serves every table."""
    view = np.ascontiguousarray(table).view()
    view.flags.writeable = False
    return view


@kernel
def is_finite_row(pixels: Floats, row: int) -> bool:
    """Tell whether a pixel is free of NaN and infinity; for use inside kernels."""
    missing = False
    for band in range(pixels.shape[1]):
        value = pixels[row, band]
        missing |= value - value != 0  # no branch, so that the loop vectorizes
    return not missing


@kernel
def _mark_valid(pixels: Floats, out: Bools) -> None:
    for pixel in range(len(pixels)):
        out[pixel] = is_finite_row(pixels, pixel)


def valid_pixels(pixels: Floats) -> Bools:
    """Tell for each spectrum of a float array ``(..., n_bands)`` whether it is finite."""
    table = read_only(pixels).reshape(-1, pixels.shape[-1])
    out = np.empty(len(table), bool)
    _mark_valid(table, out)
    return out.reshape(pixels.shape[:-1])
