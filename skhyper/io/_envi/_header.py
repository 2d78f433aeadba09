"""The text of an ENVI header: its fields, their values and the layout that they describe."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_HEADER_BYTES = 32 * 2**20
DATA_TYPES = {
    **{1: "uint8", 2: "int16", 3: "int32", 4: "float32", 5: "float64", 6: "complex64"},
    **{9: "complex128", 12: "uint16", 13: "uint32", 14: "int64", 15: "uint64"},
}
# The axes of (lines, samples, bands), slowest first, as each interleave stores them.
AXES = {"bil": (0, 2, 1), "bip": (0, 1, 2), "bsq": (2, 0, 1)}
LAYOUT_KEYS = (
    *("samples", "lines", "bands", "header offset"),
    *("file type", "data type", "interleave", "byte order"),
)
# Commas in these values do not separate items.
TEXT_KEYS = ("description", "coordinate system string")
_DECISIVE_KEYS = (*LAYOUT_KEYS, "data ignore value", "reflectance scale factor")
FOREIGN_FILE = re.compile("tiff|hdf|nitf|jpeg|png|bmp|netcdf|meta file|mosaic", re.IGNORECASE)

Fields = dict[str, str]


@dataclass(frozen=True)
class Layout:
    """Where each value of a (lines, samples, bands) cube lies in a binary file."""

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    interleave: str
    offset: int = 0

    @property
    def file_size(self) -> int:
        """Size of the whole binary in bytes."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def normal_key(text: str) -> str:
    """Return a key in lower case, with single spaces between its words."""
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def read_fields(path: Path) -> Fields:
    """Return the fields of a header file, refusing an oversized one before reading it."""
    size = path.stat().st_size
    if size > MAX_HEADER_BYTES:
        raise ValueError(
            f"it has {size} bytes, over the limit of {MAX_HEADER_BYTES} for an ENVI header; "
            "check that it is not the binary under another name."
        )
    return parse_fields(path.read_text(encoding="utf-8-sig", errors="replace"))


def parse_fields(text: str) -> Fields:
    """Return the non-empty values of a header by key, lists with their braces."""
    # Not splitlines, which also breaks at form feeds and Unicode separators within a value.
    lines = iter(re.sub(r"=\s+\{", "= {", text.lstrip()).split("\n"))
    if not re.match(r"ENVI\b[^=]*$", next(lines), re.IGNORECASE):
        raise ValueError(
            "it is not an ENVI header, which is ASCII or UTF-8 text whose first line is 'ENVI'."
        )
    fields: Fields = {}
    for line in lines:
        if line.lstrip().startswith((";", "#")):
            continue
        name, equals, value = line.partition("=")
        key, value = normal_key(name), value.strip()
        if not equals and key.startswith(_DECISIVE_KEYS):
            raise ValueError(f"the line {line[:60]!r} has no '='; write it as key = value.")
        if value.startswith("{"):
            value = _close_brace(key, value, lines)
        if not key or not unbraced(value):
            continue
        if key in _DECISIVE_KEYS and fields.get(key, "nan").lower() not in (value.lower(), "nan"):
            raise ValueError(
                f"{key!r} is given twice, as {fields[key][:40]!r} and {value[:40]!r}; "
                "delete the wrong line."
            )
        fields[key] = value
    return fields


def _close_brace(key: str, first: str, lines: Iterator[str]) -> str:
    """Return the value that opens with `first`, taking further lines until its brace closes."""
    parts = [first]
    depth = first.count("{") - first.count("}")
    while depth > 0:
        line = next(lines, None)
        if line is None:
            raise ValueError(f"{key[:60]!r} has an unclosed brace; end its value with '}}'.")
        line = line.strip()
        if key in TEXT_KEYS or not line.startswith(";"):
            depth += line.count("{") - line.count("}")
            parts.append(line)
    value = "\n".join(parts)
    return value[: value.rindex("}") + 1]


def unbraced(value: str) -> str:
    """Return a value without its outer braces."""
    return value[1:-1].strip() if value.startswith("{") else value


def items(value: str) -> list[str]:
    """Return the items of a list, some of which may have been wrapped over lines."""
    return [
        item.strip().replace("\n", " ") for item in unbraced(value).removesuffix(",").split(",")
    ]


def typed(text: str) -> int | float | str:
    """Return the number that `text` spells, or the text: a serial number keeps its zeros."""
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9](?=[eE]))([eE][-+]?[0-9]+)?", text):
        return float(text)
    return text


def number(fields: Fields, key: str) -> int | float:
    """Return the one number of a field."""
    text = unbraced(fields[key])
    # A comma before exactly three digits may group thousands, so it is no decimal comma.
    value = typed(re.sub(r",(?![0-9]{3}$)", ".", text))
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(
            f"{key!r} is {text[:40]!r}; write one plain number, such as 10000 or 0.5."
        ) from None


def numbers(fields: Fields, key: str, n_bands: int, noun: str) -> NDArray[np.float64]:
    """Return a list that must hold one number for each band."""
    values = unbraced(fields[key]).removesuffix(",").split(",")
    if len(values) != n_bands:
        # Some locales write {377,8, 382,7}: only a comma beside a space separates.
        spaced = [word.strip(",;") for word in unbraced(fields[key]).split()]
        spaced = [word.replace(",", ".") for word in spaced if word]
        if len(spaced) != n_bands or any(isinstance(typed(word), str) for word in spaced):
            raise ValueError(
                f"{key!r} lists {len(values)} {noun} for {n_bands} bands; correct or delete it."
            )
        values = spaced
    try:
        result = np.array([float(value) for value in values])
    except ValueError as error:
        raise ValueError(f"{key!r} must list numbers: {str(error)[:80]}.") from None
    if key != "fwhm" and not np.isfinite(result).all():  # a width may be unknown
        raise ValueError(f"{key!r} lists NaN or infinity; correct or delete it.")
    return result


def _whole(fields: Fields, key: str, least: int) -> int:
    value = number(fields, key) if key in fields else 0
    if not (least <= value < 2**63 and value == int(value)):
        raise ValueError(
            f"{key!r} is {fields[key][:40]!r}; it must be a whole number from {least} to 2**63."
        )
    return int(value)


def parse_layout(fields: Fields) -> Layout:
    """Return the layout that the fields describe."""
    for key in ("samples", "lines", "bands", "data type", "interleave"):
        if key not in fields:
            raise ValueError(f"the key {key!r} is absent; add a line '{key} = ...'.")
    _refuse_other_storage(fields)
    lines, samples, bands = (_whole(fields, key, 1) for key in ("lines", "samples", "bands"))
    code, order = _whole(fields, "data type", 0), _whole(fields, "byte order", 0)
    interleave = unbraced(fields["interleave"]).lower()
    if code not in DATA_TYPES:
        raise ValueError(f"'data type' is {code}; ENVI's numeric types are {list(DATA_TYPES)}.")
    if order > 1:
        raise ValueError(f"'byte order' is {order}; it must be 0 (little-endian) or 1 (big).")
    if interleave not in AXES:
        raise ValueError(f"'interleave' is {interleave[:40]!r}; it must be bil, bip or bsq.")
    dtype = np.dtype(DATA_TYPES[code])
    if dtype != dtype.newbyteorder(">" if order else "<"):
        dtype = dtype.newbyteorder()
    return Layout((lines, samples, bands), dtype, interleave, _whole(fields, "header offset", 0))


def _refuse_other_storage(fields: Fields) -> None:
    """Refuse binaries that are more than a plain run of values, which would read as noise."""
    if FOREIGN_FILE.search(fields.get("file type", "")):
        raise ValueError(
            f"'file type' is {fields['file type'][:40]!r}, which is no flat binary; "
            "open the file with open_cube."
        )
    for key, remedy in [
        ("file compression", "unpack the binary with gunzip and delete that line"),
        ("major frame offsets", "save the file again without frame headers"),
        ("minor frame offsets", "save the file again without frame headers"),
    ]:
        if any(typed(item) != 0 for item in items(fields.get(key, "0"))):
            raise ValueError(f"'{key} = {fields[key][:40]}' is not supported; {remedy}.")
