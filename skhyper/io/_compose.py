"""Coordinates and attributes as the text of an ENVI header."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from skhyper._core import Bands, warn

from ._header import DATA_TYPES, LAYOUT_KEYS, TEXT_KEYS, HeaderError, Layout, normal_key, number
from ._metadata import SCALING_KEYS, SPECTRAL_KEYS

Entries = dict[str, Any]

_TYPE_CODES = {name: code for code, name in DATA_TYPES.items()}
_UNIT_NAMES = {"nm": "Nanometers", "1/cm": "Wavenumber"}
_BAND_KEYS = {"good_band": "bbl", "band_name": "band names", "band_center": "wavelength"}
# Attributes under these names would contradict the binary or the coordinates.
_RESERVED_KEYS = (
    *LAYOUT_KEYS,
    *SPECTRAL_KEYS,
    *("classes", "file compression", "major frame offsets", "minor frame offsets"),
)
_LONGEST_LINE = 2000  # GDAL gives up at 10,000 bytes, and a character has up to four


def attribute_entries(attrs: Mapping[Any, Any]) -> Entries:
    """Return the attributes under their ENVI keys."""
    entries = {normal_key(str(name)): value for name, value in attrs.items() if value is not None}
    if "fillvalue" in entries:  # xarray's _FillValue
        entries.setdefault("data ignore value", entries.pop("fillvalue"))
    if "class colors" in entries:
        entries["class lookup"] = _class_lookup(entries.pop("class colors"))
    return {key: value for key, value in entries.items() if key and key not in _RESERVED_KEYS}


def _class_lookup(colors: Any) -> list[int]:
    given = np.asarray(colors)
    in_range = given.dtype.kind in "iu" and ((given >= 0) & (given <= 255)).all()
    if given.ndim != 2 or given.shape[1] != 3 or not in_range:
        raise ValueError("class_colors must list (red, green, blue) in whole numbers up to 255.")
    return [int(channel) for channel in given.flat]


def for_bands(entries: Entries, n_bands: int) -> Entries:
    """Return `entries` as they hold for an image of `n_bands` bands."""
    entries = dict(entries)
    shown = np.asarray(entries.get("default bands", 0))
    if shown.dtype.kind in "iu" and (shown > n_bands).any():  # bands have been dropped
        del entries["default bands"]
    # rioxarray gives both or neither, as one number or as a list. Alone, "scale factor" is a
    # vendor's key of unknown meaning.
    gain = next((key for key in ("scale factor", "scales") if key in entries), None)
    offset = next((key for key in ("add offset", "offsets") if key in entries), None)
    if gain and offset and {np.size(entries[gain]), np.size(entries[offset])} <= {1, n_bands}:
        for key, name, neutral in [
            (gain, "data gain values", 1),
            (offset, "data offset values", 0),
        ]:
            values = np.broadcast_to(entries.pop(key), n_bands)
            if (values != neutral).any():
                entries[name] = values
    return entries


def band_entries(bands: Bands) -> Entries:
    """Return the coordinates of the bands under their ENVI keys."""
    entries: Entries = {}
    for name, (values, attrs) in bands.coords.items():
        key = _BAND_KEYS.get(name, normal_key(name))
        if name == "band":
            entries.setdefault("band names", values)
        elif name in ("fwhm", *_BAND_KEYS) or key not in _RESERVED_KEYS:
            entries[key] = values
        if name == "band_center":
            entries["wavelength units"] = attrs.get("units", "Unknown")
    centers = bands.wavelengths
    if centers is not None:
        stated, attrs = bands.coords["wavelength"]
        # A guess stays a guess: the numbers may be wavenumbers.
        known = not attrs.get("assumed") and (attrs.get("units") or centers.max() >= 100)
        units = _UNIT_NAMES.get(bands.units, bands.units) if known else "Unknown"
        entries |= {"wavelength units": units, "wavelength": centers}
        if "fwhm" in entries and stated.max():  # the widths follow the centers into nm
            entries["fwhm"] = entries["fwhm"] * round(centers.max() / float(stated.max()))
    elif bands.names is not None and all(isinstance(name, str) for name in bands.names):
        entries["band names"] = bands.names
    return entries


def _word(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False) if len(text) > width else [text]


def _format(key: str, value: Any) -> tuple[str, bool]:
    """Return the text after the equals sign, and whether the value had to be altered."""
    is_list = isinstance(value, list | tuple | np.ndarray) and key not in TEXT_KEYS
    words = [_word(item) for item in (np.asarray(value, object).ravel() if is_list else [value])]
    # ENVI has no escapes, so each character with a meaning gives way to one that looks like it.
    swaps = str.maketrans("{},", "();" if is_list else "(),") | {0: " ", 26: " "}
    safe = [word.translate(swaps) for word in words]
    if key in TEXT_KEYS:
        # Indented, or a line that starts with a semicolon would be a comment.
        lines = [part for line in safe[0].splitlines() for part in _wrapped(line, _LONGEST_LINE)]
        return "{" + "\n  ".join(lines) + "}", safe != words
    safe = [" ".join(word.splitlines()).lstrip(";" * is_list) for word in safe]
    if not is_list:
        lines = _wrapped(safe[0], _LONGEST_LINE)
        return (safe[0] if len(lines) == 1 else "{" + "\n  ".join(lines) + "}"), safe != words
    lines = [""]
    for word in safe:
        word = word.lstrip("; ")
        if key != "map info" and len(lines[-1]) > 72:
            lines.append("")
        lines[-1] += "\n ".join(_wrapped(word, _LONGEST_LINE)) + ", "
    # One comma may trail the last item, so an empty last item needs a second.
    text = "\n ".join(line.rstrip() for line in lines).removesuffix(",")
    return "{" + text + ("," if safe and not safe[-1].strip("; ") else "") + "}", safe != words


def header_text(layout: Layout, file_type: str, entries: Entries) -> str:
    """Return the header of a little-endian binary."""
    lines, samples, bands = layout.shape
    code = _TYPE_CODES[layout.dtype.name]
    base = (samples, lines, bands, layout.offset, file_type, code, layout.interleave, 0)
    entries = dict(zip(LAYOUT_KEYS, base, strict=True)) | entries
    formatted = {key: _format(key, value) for key, value in entries.items()}
    if altered := [key for key, (_, changed) in formatted.items() if changed]:
        warn(
            f"ENVI cannot hold some characters in {', '.join(altered)}: braces were written as "
            "parentheses, commas within list items as semicolons, and line breaks as spaces.",
        )
    header = "ENVI\n" + "".join(f"{key} = {text}\n" for key, (text, _) in formatted.items())
    try:
        for key in set(SCALING_KEYS) & set(formatted):
            number({key: formatted[key][0]}, key)
    except HeaderError as error:
        raise ValueError(f"Among the attributes of X, {error}") from None
    return header
