"""Files that a library decodes, a rectangle at a time.

The block loops read a few lines at a time, and a compressed tile spans hundreds. So decoded cells
are kept until the loops have passed them: in memory, or where a few rows of them are too large
for that, in temporary files.
"""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from skhyper._core import Array

from ._lazy import FileArray, Index, picked

_CELL_BYTES = 2**22
_MEMORY_BYTES = 2**26  # for the cells of one file, and again for those that are being decoded
_FEWEST_KEPT = 3  # files whose cells are kept, as for a fusion of them


@dataclass
class _Cell:
    lock: threading.Lock = field(default_factory=threading.Lock)
    values: Array | None = None


class Workspace:
    """What the reads of one array share within a process."""

    def __init__(self, cell_bytes: int, n_bytes: int) -> None:
        self.pid, self.lock = os.getpid(), threading.Lock()
        self.n_bytes = min(n_bytes, _MEMORY_BYTES) + 2**20
        self.decoders = threading.Semaphore(max(_MEMORY_BYTES // cell_bytes, 1))
        self.cells: OrderedDict[Any, _Cell] = OrderedDict()
        self.spare: list[mmap.mmap] = []
        self.handles: list[Any] = []  # open files that no thread is using


_workspaces: "weakref.WeakKeyDictionary[TiledArray, Workspace]" = weakref.WeakKeyDictionary()


def _on_disk(size: int, spare: list[mmap.mmap]) -> Array:
    """Return bytes in a temporary file, which joins `spare` once every view of them is gone."""
    try:
        pages = spare.pop()
    except IndexError:
        with tempfile.TemporaryFile() as file:
            for first in range(0, size, 2**20):  # a full disk is an error here, and later a crash
                file.write(bytes(min(2**20, size - first)))
            file.flush()
            pages = mmap.mmap(file.fileno(), size)
    flat = np.frombuffer(pages, np.uint8)
    weakref.finalize(flat, spare.append, pages)
    return flat


def _pieces(index: Index, length: int) -> Iterator[tuple[int, slice, Index]]:
    """Yield each cell that an index touches, its part of the result, and its own index."""
    is_slice = isinstance(index, slice)
    positions = np.arange(index.start, index.stop, index.step) if is_slice else index
    cells, starts = np.unique(positions // length, return_index=True)
    for cell, start, stop in zip(cells.tolist(), starts, [*starts[1:], None], strict=True):
        own = positions[start:stop] - cell * length
        own = slice(int(own[0]), int(own[-1]) + 1, index.step) if is_slice else own
        yield cell, slice(start, stop), own


def _around(index: Index, offset: int) -> tuple[slice, Index]:
    """Return the run of the file that holds an index of a cell, and the index within that run."""
    if isinstance(index, slice):
        return slice(index.start + offset, index.stop + offset), slice(None, None, index.step)
    return slice(int(index[0]) + offset, int(index[-1]) + offset + 1), index - index[0]


class TiledArray(FileArray):
    """A subclass writes `decode`.

    Attributes
    ----------
    block : tuple of int, or None
        The rows and columns that the file decodes as one; None if any part reads as cheaply.
    by_band : bool
        Whether some bands are cheaper to decode than all.
    """

    block: tuple[int, int] | None = None
    by_band = True
    strip_values = 2**23

    def decode(self, rows: slice, cols: slice, bands: Index, out: Array) -> None:
        """Fill `out`, which is laid out in the order `axes`, with a rectangle of the file."""
        raise NotImplementedError

    def _cell_shape(self) -> tuple[int, int]:
        (n_rows, n_cols, n_bands), (height, width) = self.sizes, self.block or (1, self.sizes[1])
        pixels = _CELL_BYTES * (1 if self.block else 4) // (n_bands * self.stored.itemsize)
        width = min(width * max(pixels // (height * width), 1), n_cols)
        return min(height * max(pixels // (height * width), 1), n_rows), width

    def workspace(self) -> Workspace:
        """Return this array's workspace, and drop those of arrays that were opened long before."""
        found = _workspaces.get(self)
        if found is not None and found.pid != os.getpid():
            _workspaces.pop(self, None)
        elif found is not None:
            return found
        size = self.sizes[2] * self.stored.itemsize
        new = Workspace(math.prod(self._cell_shape()) * size, math.prod(self.sizes[:2]) * size)
        found, total = _workspaces.setdefault(self, new), 0
        for age, reference in enumerate(reversed(_workspaces.keyrefs())):
            if (array := reference()) is not None:
                total += _workspaces.get(array, new).n_bytes
                if age >= _FEWEST_KEPT and total > 2 * _MEMORY_BYTES:
                    _workspaces.pop(array, None)
        return found

    def _empty(self, shape: tuple[int, ...], memory: Array | None = None) -> Array:
        stored = [shape[axis] for axis in self.axes]
        if memory is None:
            return np.empty(stored, self.stored).transpose(np.argsort(self.axes))
        flat = memory.view(self.stored)[: math.prod(shape)]
        return flat.reshape(stored).transpose(np.argsort(self.axes))

    def _decode_into(self, out: Array, rows: slice, cols: slice, bands: Index) -> Array:
        try:
            self.decode(rows, cols, bands, out)
        except (OSError, ValueError) as error:
            cause = error.__cause__ or error
            raise OSError(f"{self.path} is truncated or damaged: {cause}") from error
        return out

    def _decoded(self, rows: slice, cols: slice, bands: Index, memory: Any = None) -> Array:
        n_bands = len(np.arange(self.sizes[2])[bands])
        out = self._empty((rows.stop - rows.start, cols.stop - cols.start, n_bands), memory)
        return self._decode_into(out, rows, cols, bands)

    def read_into(self, out: Array, rows: Index, cols: Index, bands: Index) -> None:
        if self.block is None and all(getattr(run, "step", 0) == 1 for run in (rows, cols, bands)):
            self._decode_into(out, rows, cols, bands)
        else:
            super().read_into(out, rows, cols, bands)

    def _cell(self, row: int, col: int, bands: Index, *, wait: bool) -> Array | None:
        """Return a decoded cell; None if another thread is at it and `wait` is False."""
        space, (height, width) = self.workspace(), self._cell_shape()
        n_rows, n_cols, n_bands = self.sizes
        # Enough rows of cells for the runs of lines that the threads work on at one time.
        threads = os.cpu_count() or 1
        deep = 2 + min(threads, threads * 2**24 // (height * n_cols * n_bands))
        capacity = min(deep, -(-n_rows // height)) * -(-n_cols // width)
        key = row, col, np.arange(n_bands)[bands].tobytes()
        with space.lock:
            cell = space.cells.setdefault(key, _Cell())
            space.cells.move_to_end(key)
            if len(space.cells) > capacity:
                space.cells.popitem(last=False)
        if not cell.lock.acquire(wait):
            return None
        try:
            if cell.values is None:
                size = height * width * n_bands * self.stored.itemsize
                spills = capacity > 1 and capacity * size > _MEMORY_BYTES
                rows = slice(row * height, min((row + 1) * height, n_rows))
                cols = slice(col * width, min((col + 1) * width, n_cols))
                with space.decoders:
                    memory = _on_disk(size, space.spare) if spills else None
                    cell.values = self._decoded(rows, cols, bands, memory)
            return cell.values
        finally:
            cell.lock.release()

    def read(self, rows: Index, cols: Index, bands: Index) -> Array:
        height, width = self._cell_shape()
        n_bands = len(np.arange(self.sizes[2])[bands])
        todo = list(product(_pieces(rows, height), _pieces(cols, width)))
        shape = [len(np.arange(n)[k]) for n, k in zip(self.sizes, (rows, cols), strict=False)]
        out = None if len(todo) == 1 else self._empty((*shape, n_bands))
        # Most bands cost as much as all, which then serve every selection.
        few = self.by_band and 4 * n_bands <= self.sizes[2]
        decoded, kept = (bands, slice(None)) if few else (slice(None), bands)
        n_fresh = len(todo)
        for turn, ((row, down, own_rows), (col, across, own_cols)) in enumerate(todo):
            values: Array | None
            if self.block is None:
                run_down, own_rows = _around(own_rows, row * height)
                run_across, own_cols = _around(own_cols, col * width)
                values = self._decoded(run_down, run_across, decoded)
            elif (values := self._cell(row, col, decoded, wait=turn >= n_fresh)) is None:
                todo.append(todo[turn])  # decode the other cells in the meantime
                continue
            values = picked(values, own_rows, own_cols, kept)
            if out is None:
                values.flags.writeable = False
                return values
            out[down, across] = values
        assert out is not None
        return out
