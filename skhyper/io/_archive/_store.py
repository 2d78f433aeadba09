"""The files of a compressed archive, as docs/archives.md lays them out.

The root's ``zarr.json`` holds the record: which folder has the data, and how much of it is whole.
Everything else is written first and the record is swapped in last, so that no failure can leave
a record that points at unfinished work.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._core import Array, require

VERSION = 1
KEY = "skhyper_archive"
FOLDER = re.compile(r"data-[0-9a-f]{12}")
MAX_RECORD_BYTES = 2**16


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


def write_group(path: Path, attributes: Mapping[str, Any]) -> None:
    """Make a folder a Zarr group, in one atomic step."""
    draft = path / "zarr.partial"
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    draft.write_text(json.dumps(group, indent=1), encoding="utf-8")
    draft.replace(path / "zarr.json")


def open_array(folder: Path, name: str) -> Any:
    """Open one array of an archive for reading."""
    return require("zarr", "scale").open_array(folder / name, mode="r", zarr_format=3)


def _is_remnant(name: str) -> bool:
    return name == "zarr.partial" or bool(FOLDER.fullmatch(name))


class Store:
    """A new data folder at `path`, which takes the place of an earlier one at its first commit.

    As a context manager it removes what a failure leaves unfinished.
    """

    def __init__(self, path: Path, *, replace: bool) -> None:
        self.zarr = require("zarr", "scale")
        self.path = path
        self.folder = path / f"data-{secrets.token_hex(6)}"
        self.arrays: dict[str, Any] = {}
        self.is_new = not path.exists()
        self.earlier = self._earlier_folder()
        if self.earlier and not replace:
            raise FileExistsError(
                f"{path} holds an archive, which the first block of a stream would replace; "
                "choose another path or remove it."
            )

    def _earlier_folder(self) -> str | None:
        if self.is_new:
            return None
        # Zarr may still be writing a chunk while a failed write is cleared away.
        if self.path.is_dir() and all(map(_is_remnant, os.listdir(self.path))):
            return None
        try:
            return read_record(self.path).get("folder")
        except ValueError as error:
            raise FileExistsError(f"{error} It is left as it is; choose another path.") from None

    def __enter__(self) -> "Store":
        self.path.mkdir(exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        # The record on disk decides: an interrupt can fall just before or just after a commit.
        current = read_record(self.path)["folder"] if (self.path / "zarr.json").exists() else None
        self._remove_folders(keep=current)
        (self.path / "zarr.partial").unlink(missing_ok=True)
        if current is None:
            (self.path / "zarr.json").unlink(missing_ok=True)
            if self.is_new and not os.listdir(self.path):
                self.path.rmdir()

    def _remove_folders(self, keep: str | None) -> None:
        for name in os.listdir(self.path):
            if FOLDER.fullmatch(name) and name != keep:
                shutil.rmtree(self.path / name, ignore_errors=True)

    def begin(self, description: Mapping[str, Any]) -> None:
        """Create the data folder, after clearing away what killed writes have left."""
        if not self.earlier:
            write_group(self.path, {KEY: {"version": VERSION, "folder": None}})
        self._remove_folders(keep=self.earlier)
        self.folder.mkdir()
        write_group(self.folder, description)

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
                codecs.BloscCodec(cname="zstd", clevel=1, shuffle=shuffle),
                codecs.Crc32cCodec(),
            ],
            zarr_format=3,
            # Zarr reads an absent chunk as the fill value; with all written, absent means lost.
            config={"write_empty_chunks": True},
        )

    def commit(self, shape: tuple[int, ...], parts: int) -> None:
        """Make all that has been written so far the content of the archive."""
        if self.earlier:  # which goes next, so its successor must be on the disk itself
            for name in self.folder.rglob("*"):
                if name.is_file():
                    with name.open("rb+") as file:
                        os.fsync(file.fileno())
        record = {"version": VERSION, "folder": self.folder.name, "shape": shape, "parts": parts}
        write_group(self.path, {KEY: record})
