"""The two files of an ENVI pair: finding one from the other, and naming new ones."""

import errno
import os
from pathlib import Path

from skhyper._core import warn

from .._atomic import settle, stranded
from .._cube import naming
from ._header import FOREIGN_FILE, parse_layout, read_fields

_SUFFIXES = (
    *(".img", ".dat", ".raw", ".bin", ".bil", ".bip", ".bsq", ".sli"),
    *(".cue", ".cube", ".envi", ".float", ".hyspex", ".rfl"),
)
_OTHER_FORMATS = (
    *(".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".vrt", ".gpkg", ".nc", ".h5"),
    *(".hdf", ".hdf5", ".he5", ".mat", ".npy", ".npz", ".zarr", ".csv", ".txt", ".xlsx"),
)


def _is_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr"


def header_names(path: Path) -> list[Path]:
    """Return the names that the header of `path` may have, the most specific first."""
    if _is_header(path):
        return [path]
    stems = dict.fromkeys([path.name, path.stem])
    return [path.with_name(stem + suffix) for stem in stems for suffix in (".hdr", ".HDR")]


def _binaries(header: Path) -> list[Path]:
    """Return the files that may be the binary of `header`."""
    stem, exists = str(header)[: -len(".hdr")], os.path.isfile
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


def _is_envi_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(256).lstrip().upper().startswith("ENVI")


def is_envi(path: Path) -> bool:
    """Tell whether a path is for `find_pair`; Esri's binaries have a .hdr of another kind."""
    if path.suffix.lower() in _OTHER_FORMATS:
        return False
    return _is_header(path) or any(
        _is_envi_header(name) or stranded(name) for name in header_names(path)
    )


def header_of_foreign(path: Path) -> Path | None:
    """Return the header that describes a TIFF or the like, and no flat binary of the same name."""
    for header in filter(_is_envi_header, header_names(path)):
        if header.stem == path.name or FOREIGN_FILE.search(
            read_fields(header).get("file type", "")
        ):
            return header
        if not _binaries(header):
            return header
    return None


def foreign_file_of(header: Path) -> Path | None:
    """Return the TIFF that a header describes, if it does."""
    endings = (".tif", ".tiff", ".TIF", ".TIFF")
    names = [header.with_suffix(ending) for ending in ("", *endings)] if _is_header(header) else []
    tiffs = [name for name in names if name.suffix in endings and name.is_file()]
    return next((tiff for tiff in tiffs if header_of_foreign(tiff) == header), None)


def find_pair(path: Path) -> tuple[Path, Path]:
    """Return the header and the binary, given either."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; pass a file in it, or use read_capture.")
    names = header_names(path)
    for header in names:
        text = header if header.is_file() else stranded(header).get(header)
        if text:
            break
    else:
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        tried = ", ".join(name.name for name in names)
        raise FileNotFoundError(f"The ENVI header of {path} is absent; tried {tried}.")
    if text != header:
        warn(f"A write to {header} did not finish, so {text} is read. Write the file again.")
    # "scan" may be short for scan.hdr and scan.img.
    named = path != header and (path.is_file() or header.stem != path.name)
    found = [path] if named else _binaries(header)
    if not found:
        with naming(header):  # that it is no ENVI header would be the greater news
            parse_layout(read_fields(text))
    return text, _only_binary(header, found)


def names_to_write(path: Path, suffix: str) -> tuple[Path, Path]:
    """Return the header and binary to write, chosen so that no other file loses its partner."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"{path.name} would be a flat ENVI binary under the name of another format; end the "
            "name with .hdr or .img, or call write_geotiff for a TIFF."
        )
    for name in header_names(path):
        settle(name)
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
    names = header_names(path)
    header = next((name for name in names if name.is_file()), path.with_suffix(".hdr"))
    shared = any(binary != path for binary in _binaries(header))
    # A header without this binary belongs to another, whatever ending that one has.
    is_own = path.exists() if header.exists() else path.name.lower().endswith(_SUFFIXES)
    if header.stem != path.name and (shared or not is_own):
        header = names[0]
    return header, path
