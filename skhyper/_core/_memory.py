"""Memory for results, which is checked first, and for blocks, which is reused."""

import contextlib
import math
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._types import Array

_ALWAYS_FITS = 2**28
_REUSED_BYTES = range(2**16, 2**24)
_MOST_BUFFERS = 6
_CGROUPS = Path("/sys/fs/cgroup")
# Versions 2 and 1: the folder, the limit, the use, and the file cache within that use.
_CGROUP_FILES = [
    ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
]
_local = threading.local()


def _own_cgroups() -> set[Path]:
    """Return the control groups of this process with their parents, whose limits hold too."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.rpartition(":")[2].lstrip("/"))
            groups |= {group, *group.parents}
    return groups


def available_memory() -> int:
    """Return the free bytes of the machine, or of the container or batch job if it has fewer."""
    import psutil

    free = [int(psutil.virtual_memory().available)]
    for group in _own_cgroups():
        for controller, limit, use, cache in _CGROUP_FILES:
            folder = _CGROUPS / controller / group
            with contextlib.suppress(OSError, ValueError):  # no such group, or a limit of "max"
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(left + sum(int(stats.get(name, 0)) for name in cache))
    return min(free)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an empty array, or refuse one that the memory cannot hold."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if n_bytes > _ALWAYS_FITS and n_bytes > (available := available_memory()):
        raise MemoryError(
            f"The output of shape {shape} needs {n_bytes / 1e9:.1f} GB and only "
            f"{available / 1e9:.1f} GB are free. Open the data with chunks=, as in "
            "open_cube(path, chunks='auto'), for a lazy result."
        )
    return np.empty(shape, dtype)


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an empty array for a block, in memory that this thread has used before.

    The system hands out fresh pages more slowly than most steps work on them. A buffer is reused
    only once every view of it is gone.
    """
    n_bytes = math.prod(shape) * dtype.itemsize
    if int(n_bytes) not in _REUSED_BYTES or dtype.hasobject:  # a range would search a NumPy integer
        return allocate(shape, dtype)
    slots: list[tuple[Array, weakref.ref[Array]]] = vars(_local).setdefault("slots", [])
    index = next((k for k, (_, user) in enumerate(slots) if user() is None), len(slots))
    if index == _MOST_BUFFERS:
        return np.empty(shape, dtype)
    if index < len(slots) and len(slots[index][0]) >= n_bytes:
        memory = slots[index][0]
    else:
        memory = np.empty(n_bytes + 64, np.uint8)
        memory = memory[-memory.__array_interface__["data"][0] % 64 :]  # on a cache line
    flat = np.frombuffer(memory.data, dtype, n_bytes // dtype.itemsize)  # the base of all views
    slots[index : index + 1] = [(memory, weakref.ref(flat))]
    return flat.reshape(shape)
