"""Open files from pickle and joblib, with stand-ins for the classes that only 0.1.0 had."""

import bz2
import contextlib
import functools
import gzip
import importlib
import inspect
import io
import lzma
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from xarray.core.indexing import as_indexable

from .._envi._read import read_envi
from . import _migration
from ._describe import add_new_parameters
from ._trust import objects_in

_MOST_REREAD_BYTES = 2**28
_PLAIN = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"ccopy")
_COMPRESSED: dict[tuple[bytes, ...], Callable[[bytes], bytes]] = {
    (b"x\x01", b"x\x5e", b"x\x9c", b"x\xda"): zlib.decompress,
    (b"\x1f\x8b",): gzip.decompress,
    (b"BZh",): bz2.decompress,
    (b"\xfd7zXZ", b"\x5d\x00\x00"): lzma.decompress,
    (b"\x04\x22\x4d\x18",): lambda packed: importlib.import_module("lz4.frame").decompress(packed),
}


def is_pickle(path: Path) -> bool:
    """Tell whether a file starts as those of pickle and joblib do, compressed or not."""
    with path.open("rb") as file:
        start = file.read(8)
    return any(start.startswith(marks) for marks in (_PLAIN, *_COMPRESSED))


class _Old:
    """An object of a private class of 0.1.0: its attributes, or the items of a named tuple."""

    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> "_Old":
        made = super().__new__(cls)
        made.items = items
        return made


def _values_of_envi(path: Path, layout: Any, decoding: Any, flat: bool, version: Any) -> Any:
    """Return a parameter that 0.1.0 kept as a path: the file's values, or NaN if it changed."""
    values = np.broadcast_to(np.float32("nan"), layout.shape[:2] if flat else layout.shape)
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        if (status.st_size, status.st_mtime_ns) == version and version[0] < _MOST_REREAD_BYTES:
            values = read_envi(path).values.reshape(values.shape)
    return as_indexable(values)


def _values_of_archive(folder: Path, stored: Any, order: Any, n_parts: int) -> Any:
    return as_indexable(np.broadcast_to(np.float32("nan"), stored).transpose(order))


_FILE_ARRAYS = {"BinaryArray": _values_of_envi, "ArchiveArray": _values_of_archive}


@functools.cache
def _stand_in(name: str) -> type:
    return type(name, (_Old,), {})


class _Reader(NumpyUnpickler):  # type: ignore[misc]
    """joblib's reader, which reads plain pickles too; it converts each estimator of 0.1.0."""

    dispatch: ClassVar[dict[int, Any]] = dict(NumpyUnpickler.dispatch)

    def __init__(self, path: Path, content: bytes) -> None:
        asks = "ensure_native_byte_order" in inspect.signature(NumpyUnpickler).parameters
        super().__init__(str(path), io.BytesIO(content), *[True] * asks)  # from joblib 1.5 on
        self.is_old = any(mark.encode() in content for mark in _migration.MARKS)

    def find_class(self, module: str, name: str) -> Any:
        if self.is_old and module.startswith("skhyper."):
            if name in _FILE_ARRAYS:
                return _FILE_ARRAYS[name]
            public = importlib.import_module("skhyper")  # by name, wherever a class now lives
            return getattr(public, name, None) or _stand_in(name)
        return super().find_class(module, name)

    def load_build(self) -> None:
        target, state = self.stack[-2:]
        if not (isinstance(state, dict) and _migration.migrate(target, state)):
            return super().load_build()  # type: ignore[no-any-return]
        self.stack.pop()
        return None

    dispatch[pickle.BUILD[0]] = load_build


def load(path: Path) -> Any:
    """Return what a pickle holds, as this version of skhyper would hold it."""
    content = path.read_bytes()
    try:
        for marks, decompress in _COMPRESSED.items():
            content = decompress(content) if content.startswith(marks) else content
        loaded = _Reader(path, content).load()
    except (MemoryError, Warning):
        raise
    except Exception as error:
        raise ValueError(
            f"The pickle {path} cannot be read: {type(error).__name__}: {error}"
        ) from error
    for one in objects_in(loaded):
        if type(one).__module__.startswith("skhyper."):
            add_new_parameters(one)
    return loaded
