"""The values of a file as a lazy array, and the DataArray around it."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from skhyper import _core
from skhyper._core import Array, Packing, allocate, containers, require

Chunks: TypeAlias = int | Literal["auto"] | Mapping[str, Any] | None
Index: TypeAlias = Any  # a slice with a positive step, or ascending positions


def picked(array: Array, *key: Index) -> Array:
    """Index each axis on its own, by the slices first, which copy nothing."""
    array = array[tuple(index if isinstance(index, slice) else slice(None) for index in key)]
    for axis, index in enumerate(key):
        if not isinstance(index, slice):
            array = array[(*[slice(None)] * axis, index)]
    return array


def _length(index: Index) -> int:
    return len(range(index.start, index.stop, index.step) if isinstance(index, slice) else index)


def _part(index: Index, part: slice) -> Index:
    if not isinstance(index, slice):
        return index[part]
    own = range(index.start, index.stop, index.step)[part]
    return slice(own.start, own.stop, own.step)


class FileArray(BackendArray):
    """The measured values of a file with rows, columns and bands. A subclass writes `read`.

    It holds the path and no values, so it pickles small, and any thread may read from it.

    Attributes
    ----------
    packing : Packing or None
    omitted : int or None
        An axis of length 1 that the array does not show: 2 for a map and 1 for a table.
    axes : tuple of int
        The order in which the axes are stored, slowest first; copies keep it.
    """

    packing: Packing | None = None
    omitted: int | None = None
    axes: tuple[int, ...] = (0, 1, 2)
    strip_values = 2**21  # how many one thread reads at once

    def __init__(self, path: Path, sizes: tuple[int, ...], stored: np.dtype[Any]) -> None:
        self.path, self.sizes, self.stored = path.resolve(), sizes, stored.newbyteorder("=")
        self.version = self._version()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.sizes) if axis != self.omitted)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored if self.packing is None else Packing.dtype_for(self.stored)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        """Refuse to read a file that is no longer the one that was opened."""
        if self._version() != self.version:
            raise OSError(f"{self.path} has changed since it was opened; open it again.")

    def read(self, rows: Index, cols: Index, bands: Index) -> Array:
        """Return stored numbers as ``(rows, cols, bands)``; they may be a view of the file."""
        raise NotImplementedError

    def read_into(self, out: Array, rows: Index, cols: Index, bands: Index) -> None:
        """Copy stored numbers into `out`; a subclass may know a shorter way."""
        out[...] = self.read(rows, cols, bands)

    def _window(self, *key: Index) -> Array:
        key = tuple(
            slice(*index.indices(size)) if isinstance(index, slice) else index
            for index, size in zip(key, self.sizes, strict=True)
        )
        shape, (rows, cols, bands) = [_length(index) for index in key], key
        if 0 in shape:
            return np.empty(shape, self.dtype)
        self.check()
        if self.packing is None and containers.borrowing.get():
            return np.require(self.read(*key), self.dtype, "A")
        axes = self.axes
        out = allocate(tuple(shape[axis] for axis in axes), self.dtype).transpose(np.argsort(axes))

        def fill(strip: slice) -> None:
            if self.packing is None:
                self.read_into(out[strip], _part(rows, strip), cols, bands)
            else:
                read = partial(self.read, _part(rows, strip), cols)
                self.packing.measure(read, bands, out[strip], axes)

        n_bands = self.sizes[2] if self.packing and self.packing.no_pixel else shape[2]
        n_strips = shape[0] * shape[1] * n_bands // self.strip_values
        height = math.ceil(shape[0] / max(n_strips, 1))
        if height == shape[0]:
            fill(slice(None))
        else:
            _core.run_parallel(fill, [slice(k, k + height) for k in range(0, shape[0], height)])
        return out

    def _outer(self, key: tuple[Any, ...]) -> Array:
        full = list(key)
        if self.omitted is not None:
            full.insert(self.omitted, 0)
        single = [isinstance(index, int | np.integer) for index in full]
        spans = [slice(k, k + 1 or None) if one else k for k, one in zip(full, single, strict=True)]
        return self._window(*spans)[tuple(0 if one else slice(None) for one in single)]

    def _points(self, rows: Array, cols: Array, bands: Array) -> Array:
        """Return scattered pixels, without the rectangle around them."""
        places = rows % self.sizes[0] * self.sizes[1] + cols % self.sizes[1]
        pixels, inverse = np.unique(places, return_inverse=True)
        lines, own = np.divmod(pixels, self.sizes[1])
        numbers, starts = np.unique(lines, return_index=True)
        spectra = [
            self._window(slice(line, line + 1), along, slice(None))[0]
            for line, along in zip(numbers.tolist(), np.split(own, starts[1:]), strict=True)
        ]
        return np.asarray(np.concatenate(spectra)[inverse.reshape(places.shape), bands])

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        shapes = [getattr(index, "shape", None) for index in key.tuple]
        if isinstance(key, indexing.VectorizedIndexer) and len(shapes) == 3 and all(shapes):
            if shapes[0] == shapes[1] and key.tuple[0].size > 1:
                return self._points(*key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._outer)


def lazy_dataarray(
    values: Any, dims: Any, coords: Any, attrs: Any, chunks: Chunks, first: Any = None
) -> xr.DataArray:
    """Label a backend array. A number or "auto" for `chunks` cuts the `first` dimension."""
    lazy: Any = indexing.LazilyIndexedArray(values)
    # Lets `X[0] = 1` work on a copy; xarray's own readers use it, though its API does not list it.
    lazy = getattr(indexing, "CopyOnWriteArray", lambda array: array)(lazy)
    variable = xr.Variable(dims, lazy, attrs)
    if chunks is not None:
        require("dask.array", "scale")
        if not isinstance(chunks, Mapping):
            chunks = {first or dims[0]: chunks}
        if not set(chunks) <= set(dims):
            raise ValueError(f"chunks={chunks!r} is invalid; the dimensions are {tuple(dims)}.")
        # Only the values: each coordinate would otherwise cost a task whenever it is looked at.
        variable = variable.chunk(dict.fromkeys(dims, -1) | dict(chunks))
    return xr.DataArray(variable, coords)
