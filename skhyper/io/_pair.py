"""The two files of an ENVI pair: finding one from the other, and replacing both as one.

No file system renames two files at once. So `replacing` builds the new files in the folder
``<header>.partial``, moves the earlier ones into that folder, and then moves the new ones out, the
binary last. At no moment does a header stand beside a binary that it does not describe. While a new
file is left in the folder, the earlier pair is the valid one: `find_pair` reads it from there and
the next write moves it back.
"""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from ._binary import keep_open
from ._header import naming, parse_layout, read_fields

_SUFFIXES = (
    *(".img", ".dat", ".raw", ".bin", ".bil", ".bip", ".bsq", ".sli"),
    *(".cue", ".cube", ".envi", ".float", ".hyspex", ".rfl"),
)
_NEW = ".skhyper-new"
# GDAL would apply the earlier no-data value, scale and overviews in these to the new values.
_SIDECARS = (".aux.xml", ".ovr")


def _is_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr"


def _header_names(path: Path) -> list[Path]:
    """Return the names that the header of `path` may have, the most specific first."""
    if _is_header(path):
        return [path]
    stems = dict.fromkeys([path.name, path.stem])
    return [path.with_name(stem + suffix) for stem in stems for suffix in (".hdr", ".HDR")]


def _binaries(header: Path, exists: Callable[[str], bool] = os.path.isfile) -> list[Path]:
    """Return the files that may be the binary of `header`."""
    stem = str(header)[: -len(".hdr")]
    found = [stem] if exists(stem) else []
    for suffix in _SUFFIXES:
        # One spelling each, since both exist where the file system ignores case.
        name = next(filter(exists, [stem + suffix, stem + suffix.upper()]), None)
        if name and not exists(name + ".hdr"):
            found.append(name)
    return [Path(name) for name in found]


def _only_binary(header: Path, found: list[Path]) -> Path:
    if len(found) > 1:
        names = " and ".join(file.name for file in found)
        raise ValueError(f"{header} could describe {names}; pass the path of the one you mean.")
    if not found:
        tried = ", ".join(header.stem + suffix for suffix in _SUFFIXES)
        raise FileNotFoundError(
            f"The data file of {header} is absent; tried {header.stem}, {tried}. "
            "If it has another name, pass its path."
        )
    return found[0]


def _staging(header: Path) -> Path:
    return header.with_name(header.name + ".partial")


def _set_aside(header: Path) -> dict[str, Path]:
    """Return the earlier files that an unfinished write has moved, by their proper path."""
    folder = _staging(header)
    files = list(folder.iterdir()) if folder.is_dir() else []
    earlier = {str(header.with_name(file.name)): file for file in files if file.suffix != _NEW}
    return earlier if len(earlier) < len(files) else {}


def find_pair(path: Path) -> tuple[Path, Path]:
    """Return the header and the binary, given either."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; pass a file in it, or use read_capture.")
    names = _header_names(path)
    for header in names:
        aside = _set_aside(header)
        if str(header) in aside or header.is_file():
            break
    else:
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        tried = ", ".join(name.name for name in names)
        raise FileNotFoundError(f"The ENVI header of {path} is absent; tried {tried}.")
    if aside:
        warn(
            f"A write to {header} did not finish, so the earlier files are read from "
            f"{_staging(header)}. Move them back, or write the file again.",
        )

    def exists(name: str) -> bool:
        return name in aside or os.path.isfile(name)

    # "scan" may be short for scan.hdr and scan.img.
    named = path != header and (exists(str(path)) or header.stem != path.name)
    found = [path] if named else _binaries(header, exists)
    if not found:
        with naming(header):  # that it is no ENVI header would be the greater news
            parse_layout(read_fields(header))
    binary = _only_binary(header, found)
    return aside.get(str(header), header), aside.get(str(binary), binary)


def _names_to_write(path: Path, suffix: str) -> tuple[Path, Path]:
    """Return the header and binary to write, chosen so that no other file loses its partner."""
    if not path.exists() and (own := path.with_name(path.name + ".hdr")).exists():
        path = own if _binaries(own) else path  # "scan" is short for scan.hdr and scan.img
    if _is_header(path):
        found = _binaries(path)
        if found and path.exists():
            return path, _only_binary(path, found)
        binary = path.with_suffix("" if path.stem.lower().endswith(_SUFFIXES) else suffix)
        if found or binary.exists():
            other = found[0] if found else binary
            raise FileExistsError(
                f"{other} exists and would be taken for the binary of {path.name}; choose another "
                "name, or pass that path to replace it."
            )
        return path, binary
    names = _header_names(path)
    header = next((name for name in names if name.is_file()), path.with_suffix(".hdr"))
    shared = any(binary != path for binary in _binaries(header))
    # A header without this binary belongs to another, whatever ending that one has.
    is_own = path.exists() if header.exists() else path.name.lower().endswith(_SUFFIXES)
    if header.stem != path.name and (shared or not is_own):
        header = names[0]
    return header, path


def _clear(header: Path) -> None:
    """Undo an unfinished write, if any, and delete what a write has left behind."""
    # The header first: it displaces a new header before the earlier binary returns.
    for name, file in sorted(_set_aside(header).items(), key=lambda item: item[0] != str(header)):
        keep_open(file)
        os.replace(file, name)
    if _staging(header).is_dir():
        shutil.rmtree(_staging(header))


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path, suffix: str, size: int) -> Iterator[tuple[Path, Path]]:
    """Yield an empty header and binary that become the pair at `path` if the block succeeds."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; pass the name of a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist; create it first.")
    for name in _header_names(path):
        _clear(name)
    header, binary = pair = _names_to_write(path, suffix)
    earlier = [file for file in pair if file.exists()]
    for file in earlier:
        if not os.access(file, os.W_OK):  # a rename would not ask
            raise PermissionError(f"{file} is read-only; choose another name.")
    # Some virtual file systems report no capacity at all.
    if (disk := shutil.disk_usage(path.parent)).total and disk.free < size:
        raise OSError(errno.ENOSPC, f"{binary} needs {size} bytes, and {disk.free} are free")

    folder = _staging(header)
    folder.mkdir()
    new = {file: folder / (uuid.uuid4().hex + _NEW) for file in pair}
    try:
        for file in pair:
            new[file].touch()
            if file in earlier:
                with contextlib.suppress(PermissionError):  # FAT and some shares have no modes
                    shutil.copymode(file, new[file])
        yield new[header], new[binary]
        if not new[binary].exists():
            raise OSError(f"Another write to {header} began before this one had finished.")
        if earlier:  # only then could a power cut lose anything
            _flush(new[header])
            _flush(new[binary])
            keep_open(binary)
        for file in earlier:
            os.replace(file, folder / file.name)
        for file in pair:
            os.replace(new[file], file)
    except BaseException:
        if new[binary].exists():  # else the folder is another write's, or this one is whole
            if header not in earlier:
                header.unlink(missing_ok=True)
            _clear(header)
        raise
    for sidecar in _SIDECARS if binary in earlier else ():
        binary.with_name(binary.name + sidecar).unlink(missing_ok=True)
    _clear(header)
