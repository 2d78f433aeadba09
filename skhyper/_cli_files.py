"""The files of the command: which are meant, which may be written, and how."""

import csv
import glob
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import skhyper as sh

_OWN_FORMATS = (".tif", ".tiff", ".npy", ".mat", ".nc")
_HDF = (".h5", ".hdf5", ".he5", ".hdf")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def is_pattern(argument: str) -> bool:
    """Tell whether an argument has wildcards, and is not the name of a file as it stands."""
    return bool(re.search(r"[*?\[]", argument)) and not os.path.exists(argument)


def expand(arguments: Iterable[str]) -> list[Path]:
    """Return the paths that some arguments name; Windows' shells leave the wildcards to us."""
    paths: list[Path] = []
    for argument in map(os.path.expanduser, arguments):
        found = sorted(glob.glob(argument, recursive=True)) if is_pattern(argument) else []
        paths += map(Path, found or [argument])
    return paths


def files_of(scan: Path) -> list[Path]:
    """Return the files that make up a scan: for ENVI its header and binary, given either."""
    from skhyper.io._envi._pair import find_pair, foreign_file_of, is_envi

    try:
        if tiff := foreign_file_of(scan):
            return [scan, tiff]
        return list(find_pair(scan)) if is_envi(scan) else [scan]
    except (OSError, ValueError):  # opening it will tell the user
        return [scan]


def scans_in(arguments: Iterable[str]) -> list[Path]:
    """Return each scan once, though ``scans/*`` also names its header and GDAL's side files."""
    scans: dict[Any, Path] = {}
    paths = expand(arguments)
    names = set(map(str, paths))
    for path in paths:
        owner = re.sub(r"\.(aux\.xml|ovr|msk)$", "", str(path))
        if owner == str(path) or owner not in names:
            scans.setdefault(_identity(files_of(path)[-1]), path)
    return list(scans.values())


def stem_of(scan: Path) -> str:
    """Return the name of a scan without its endings."""
    if scan.is_dir():
        return scan.resolve().name.removesuffix(".zarr")
    first, *binary = files_of(scan)
    if binary and first.stem == binary[0].name and not binary[0].suffix[1:].isalpha():
        return first.stem  # a binary with no ending, whose name may hold dots
    return (binary[0] if binary else first).stem


def _identity(path: Path) -> Any:
    """Return what is equal for all names of one file, through links and in any case."""
    try:
        status = path.stat()
    except OSError:
        return str(path.resolve()).casefold()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


class Guard:
    """Lets a file be written only if that loses nothing, or if the user has asked to overwrite."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        inputs = list(inputs)
        self.overwrite, self.claimed = overwrite, dict[str, Any]()
        self.inputs = {_identity(file) for one in inputs for file in files_of(one)}

    def claim(self, files: Iterable[Path], owner: Any = None) -> None:
        """Raise unless these files may be written; no other `owner` may write them afterwards."""
        files = list(files)
        for file in files:
            if (earlier := self.claimed.get(str(file).casefold(), owner)) != owner:
                raise FileExistsError(
                    f"{file} is taken by {earlier}, which has the same name; give this one another "
                    "--out."
                )
            if file.exists():
                around = (file, *file.resolve().parents)  # a capture or an archive is a folder
                if not self.inputs.isdisjoint(map(_identity, around)):
                    raise FileExistsError(f"{file} is one of the inputs; choose another --out.")
        self.claimed |= {str(file).casefold(): owner for file in files}
        for file in files:
            if os.path.lexists(file) and not self.overwrite:
                raise FileExistsError(f"{file} exists; pass --overwrite to replace it.")


def map_files(scan: Path, folder: Path, is_table: bool) -> list[Path]:
    """Return the file for the result of a scan, followed by those that are replaced with it."""
    from skhyper.io._envi._pair import header_of_foreign, names_to_write

    files = files_of(scan)
    ending, stem = files[-1].suffix.lower(), stem_of(scan)
    if is_table:
        return [folder / f"{stem}.csv"]
    if ending not in _OWN_FORMATS and (len(files) == 2 or scan.is_dir() or ending in _HDF):
        return list(names_to_write(folder / f"{stem}.hdr", ".img"))
    path = folder / (stem + (ending if ending in _OWN_FORMATS else ".tif"))
    if path.suffix not in (".tif", ".tiff"):
        return [path]
    return [path, path.with_suffix(".tfw"), *filter(None, [header_of_foreign(path)])]


def write_whole(path: Path, write: Callable[[Path], Any]) -> None:
    """Let a function write a draft, which then takes the place of `path`."""
    from skhyper.io._atomic import replacing

    with replacing(path) as drafts:
        write(drafts[path])


def write_map(path: Path, result: Any) -> None:
    """Write a result in the format that the ending of `path` names."""
    import numpy as np

    from skhyper._cli_tables import numbered, rows_of_spectra

    if path.suffix in (".mat", ".nc"):
        result = numbered(result)

    def as_npy(draft: Path) -> None:
        with draft.open("wb") as file:
            np.save(file, result.values, allow_pickle=False)

    def as_mat(draft: Path) -> None:
        from scipy.io import savemat

        names = np.array(result.attrs.get("class_names", []), object)
        with draft.open("wb") as file:
            savemat(file, {"map": result.values} | ({"class_names": names} if names.size else {}))

    if path.suffix == ".hdr":
        sh.write_envi(path, result)
    elif path.suffix in (".tif", ".tiff"):
        sh.write_geotiff(path, result)
    elif path.suffix == ".csv":
        write_table(path, rows_of_spectra(result))
    elif path.suffix == ".nc":
        write_whole(path, result.rename("map").drop_encoding().to_netcdf)
    else:
        write_whole(path, as_npy if path.suffix == ".npy" else as_mat)


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_table(path: Path, table: Any) -> None:
    """Write a DataFrame as CSV, in which text stays text."""
    table = table.map(_as_text).rename(columns=_as_text)
    table.to_csv(buffer := io.StringIO(), index=False, quoting=csv.QUOTE_NONNUMERIC)
    text = buffer.getvalue()
    # Excel needs the mark to read UTF-8.
    content = text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")
    write_whole(path, lambda draft: draft.write_bytes(content))


def is_other_table(path: Path) -> bool:
    """Tell whether a file exists that does not start with the column "scan", as our tables do."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return not re.match(r'$|"?scan"?[,;]', file.read(8))


def paired(cubes: list[Path], arguments: Iterable[str]) -> Iterator[Path]:
    """Yield the label file of each cube: one for all, the one named like it, or the next."""
    labels, stems = scans_in(arguments), [stem_of(cube) for cube in cubes]

    def cube_of(label: Path) -> str | None:
        starts = [one for one in stems if re.match(re.escape(one) + r"([\W_]|$)", stem_of(label))]
        return max(starts, key=len, default=None)

    named = [[label for label in labels if cube_of(label) == stem] for stem in stems]
    ours, theirs = (
        [tuple(map(int, re.findall(r"\d+", stem_of(path)))) for path in paths]
        for paths in (cubes, labels)
    )
    if len(labels) == 1 and (len(cubes) == 1 or not any(named)):
        yield from labels * len(cubes)
    elif len(set(stems)) == len(stems) and all(len(found) == 1 for found in named):
        yield from (found[0] for found in named)
    elif len(labels) == len(cubes) and not any(map(is_pattern, arguments)):
        yield from labels
    elif len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):  # scan_01 and mask_01
        yield from (labels[theirs.index(numbers)] for numbers in ours)
    else:
        raise ValueError(
            f"It is unclear which of the {len(labels)} label files belongs to which of the "
            f"{len(cubes)} cubes. Name each after its cube, or give --labels once for each cube, "
            "in their order."
        )
