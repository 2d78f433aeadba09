"""The files of a compressed archive, as docs/archives.md lays them out.

The root's ``zarr.json`` holds the record: which folder has the data, and how much of it is whole.
Everything else is written first and the record is swapped in last, so that no failure can leave
a record that points at unfinished work.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._core import Array, require

VERSION = 1
KEY = "skhyper_archive"
FOLDER = re.compile(r"data-[0-9a-f]{12}")
MAX_RECORD_BYTES = 2**16
_DRAFT, _LOCK = "zarr.partial", "write.lock"


def read_record(path: Path) -> dict[str, Any]:
    """Return the record of an archive whose version this release knows."""
    if not path.exists():
        raise FileNotFoundError(f"There is no archive at {path}.")
    try:
        with (path / "zarr.json").open("rb") as file:
            record = dict(json.loads(file.read(MAX_RECORD_BYTES))["attributes"][KEY])
        version = int(record["version"])
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not an archive from skhyper.compress, or its zarr.json is damaged."
        ) from error
    if version > VERSION:
        raise ValueError(
            f"{path} has archive format version {version}, and this release of skhyper reads "
            f"up to version {VERSION}; upgrade skhyper."
        )
    return record


def open_array(folder: Path, name: str) -> Any:
    """Open one array of an archive for reading."""
    return require("zarr", "scale").open_array(folder / name, mode="r", zarr_format=3)


def _sync(path: Path) -> None:
    """Force a file, or the list of a folder's files, onto the disk."""
    is_folder = path.is_dir()
    if not (is_folder and sys.platform == "win32"):  # which cannot open a folder
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_if_possible(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):  # a folder that is not empty, or an open file on Windows
        remove()


class Store:
    """A new data folder at `path`, which takes the place of an earlier one at its first commit.

    As a context manager it keeps other writers out, and removes what a failure leaves unfinished.
    """

    def __init__(self, path: Path, *, replace: bool) -> None:
        self.zarr = require("zarr", "scale")
        self.path, self.replace = path, replace
        self.folder = path / f"data-{secrets.token_hex(6)}"
        self.arrays: dict[str, Any] = {}

    def _current_folder(self) -> str | None:
        """Return the data folder that the record names; refuse a path that is no archive."""
        # Zarr may still be writing a chunk while a failed write is cleared away.
        if self.path.is_dir() and all(
            name in (_DRAFT, _LOCK) or FOLDER.fullmatch(name) for name in os.listdir(self.path)
        ):
            return None
        try:
            return read_record(self.path).get("folder")
        except ValueError as error:
            raise FileExistsError(f"{error} It is left as it is; choose another path.") from None

    def __enter__(self) -> "Store":
        filelock = require("filelock", "scale")
        with contextlib.ExitStack() as undo:
            if self.path.exists():
                self._current_folder()  # so that no lock file is put among other people's files
            else:
                self.path.mkdir(exist_ok=True)
                undo.callback(_remove_if_possible, self.path.rmdir)
            try:  # The system's own lock, which ends with the process that holds it.
                undo.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
            except filelock.Timeout:
                raise BlockingIOError(
                    f"{self.path} is being written by another call of compress; wait for that to "
                    "end, or choose another path."
                ) from None
            # Removed while it is held, or it might be the next writer's by then.
            undo.callback(_remove_if_possible, (self.path / _LOCK).unlink)
            self.earlier = self._current_folder()
            if self.earlier and not self.replace:
                raise FileExistsError(
                    f"{self.path} holds an archive, which the first block of a stream would "
                    "replace; choose another path or remove it."
                )
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._undo:
            # The record on disk decides: an interrupt can fall just before or just after a commit.
            current = self._current_folder()
            self._remove_folders(keep=current)
            (self.path / _DRAFT).unlink(missing_ok=True)
            if current is None:
                (self.path / "zarr.json").unlink(missing_ok=True)

    def _remove_folders(self, keep: str | None) -> None:
        for name in os.listdir(self.path):
            if FOLDER.fullmatch(name) and name != keep:
                if keep:  # until the record's new name is on the disk, the old one can come back
                    _sync(self.path)
                shutil.rmtree(self.path / name, ignore_errors=True)

    def _write_record(self, **record: Any) -> None:
        # Zarr would swap the file in as well, but with no chance to force it onto the disk first.
        attributes = {KEY: {"version": VERSION, **record}}
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        draft = self.path / _DRAFT
        draft.write_text(json.dumps(group, indent=1), encoding="utf-8")
        if self.earlier:  # which goes next, so its successor must be on the disk itself
            for path in [*self.folder.rglob("*"), self.folder, draft, self.path]:
                _sync(path)
        draft.replace(self.path / "zarr.json")

    def begin(self, description: Mapping[str, Any]) -> None:
        """Create the data folder, after clearing away what killed writes have left."""
        if not self.earlier:
            self._write_record(folder=None)
        self._remove_folders(keep=self.earlier)
        self.zarr.create_group(self.folder, attributes=description, zarr_format=3)

    def append(self, name: str, values: Array, length: int, *, axis: int = 0) -> None:
        """Add values along an axis of an array; a new one gets chunks of `length` on that axis."""
        if name in self.arrays:
            self.arrays[name].append(values, axis=axis)
            return
        chunks = [max(size, 1) for size in values.shape]
        if chunks:
            chunks[axis] = length
        codecs = self.zarr.codecs
        shuffle = "shuffle" if name == "exact" else "bitshuffle"
        self.arrays[name] = self.zarr.create_array(
            self.folder / name,
            data=values,
            chunks=tuple(chunks),
            fill_value=np.nan if values.dtype.kind == "f" else None,
            compressors=[
                codecs.BloscCodec(cname="zstd", clevel=1, shuffle=shuffle, blocksize=2**18),
                codecs.Crc32cCodec(),
            ],
            zarr_format=3,
            # Zarr reads an absent chunk as the fill value; with all written, absent means lost.
            config={"write_empty_chunks": True},
        )

    def commit(self, shape: tuple[int, ...], parts: int) -> None:
        """Make all that has been written so far the content of the archive."""
        self._write_record(folder=self.folder.name, shape=shape, parts=parts)
