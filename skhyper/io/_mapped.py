"""A plain run of values in a file, read through a memory map."""

import contextlib
import math
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array

from ._lazy import FileArray, Index, picked

# Pages stay resident while their map lives, and Dask stops a worker that seems to hold too many.
_BYTES_PER_MAP = 2**28
_SMALLEST_KEPT_MAP = 2**23

_readers: "weakref.WeakSet[MappedArray]" = weakref.WeakSet()
# The map read last outlives its results, though not its array: mapping the pages of every band
# anew for each strip would triple the time to read a BSQ file.
_latest: "weakref.WeakKeyDictionary[MappedArray, Array]" = weakref.WeakKeyDictionary()


def keep_open(path: Path) -> None:
    """Let the arrays of this process outlive the file at `path`, which is about to be replaced."""
    _latest.clear()
    if os.name != "nt" and path.exists():  # Windows cannot replace an open file
        for reader in [reader for reader in _readers if reader.path == path.resolve()]:
            with contextlib.suppress(OSError):  # it has changed already
                reader.check()
                reader.held = reader.mapped()


class MappedArray(FileArray):
    """The file is mapped for each read, so that any number of arrays can exist at once."""

    held: Array | None = None
    strip_values = 2**23
    _served = 0

    def __init__(
        self, path: Path, sizes: Any, dtype: np.dtype[Any], axes: tuple[int, ...], offset: int
    ) -> None:
        super().__init__(path, sizes, dtype)
        self.on_disk, self.axes, self.offset = dtype, axes, offset
        _readers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("held", "_served")}

    def check(self) -> None:
        if self.held is None:
            super().check()

    def mapped(self) -> Array:
        """Return all the values as ``(rows, cols, bands)``."""
        cube = _latest.get(self) if self._served < _BYTES_PER_MAP else None
        if cube is None and (cube := self.held) is None:
            with open(self.path, "rb", buffering=0) as file:
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            # frombuffer, unlike the ndarray constructor, keeps the map open under the array.
            flat = np.frombuffer(pages, self.on_disk, math.prod(self.sizes), self.offset)
            cube = flat.reshape([self.sizes[k] for k in self.axes]).transpose(np.argsort(self.axes))
            if cube.nbytes >= _SMALLEST_KEPT_MAP:
                _latest.clear()
                _latest[self], self._served = cube, 0
        return cube

    def read(self, rows: Index, cols: Index, bands: Index) -> Array:
        values = picked(self.mapped(), rows, cols, bands)
        self._served += values.nbytes
        return values
