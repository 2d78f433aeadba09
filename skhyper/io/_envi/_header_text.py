"""Coordinates and attributes as the text of an ENVI header."""

import textwrap
from typing import Any

import numpy as np

from skhyper._core import Bands, Packing, warn

from .._content import Content
from ._header import DATA_TYPES, LAYOUT_KEYS, TEXT_KEYS, Layout, normal_key
from ._metadata import SPECTRAL_KEYS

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


def band_entries(bands: Bands) -> Entries:
    """Return the coordinates of the bands under their ENVI keys."""
    entries: Entries = {}
    for name, (values, attrs) in bands.coords.items():
        key = _BAND_KEYS.get(name, normal_key(name))
        if name == "band":
            entries.setdefault("band names", values)
        elif name in _BAND_KEYS or not (key in _RESERVED_KEYS or name in Packing.KEYS):
            entries[key] = values
        if name == "band_center":
            entries["wavelength units"] = attrs.get("units", "Unknown")
    if bands.wavelengths is not None:
        # A guess stays a guess: the numbers may be wavenumbers.
        stated = bands.coords["wavelength"][1]
        assumed = stated.get("assumed") or not (stated.get("units") or bands.axis.max() >= 100)
        units = "Unknown" if assumed else _UNIT_NAMES.get(bands.units, bands.units)
        entries |= {"wavelength units": units, "wavelength": bands.wavelengths}
    elif bands.names is not None and all(isinstance(name, str) for name in bands.names):
        entries["band names"] = bands.names
    return entries | {"fwhm": bands.fwhm}


def entries_of(content: Content) -> Entries:
    """Return all that a header says but for the layout and the place; None for no entry."""
    entries = {normal_key(str(name)): value for name, value in content.attrs.items()}
    entries = {key: value for key, value in entries.items() if key and key not in _RESERVED_KEYS}
    shown = np.asarray(entries.get("default bands", 0))
    if shown.dtype.kind in "iu" and (shown > content.bands.n).any():  # bands have been dropped
        del entries["default bands"]
    entries |= band_entries(content.bands) | {"data ignore value": content.no_data}
    if packing := content.packing:
        if (packing.gains != 1).any() or packing.offsets.any():
            entries |= {"data gain values": packing.gains, "data offset values": packing.offsets}
        if packing.divisor != 1:
            entries["reflectance scale factor"] = f"{packing.divisor:.15g}"
    if content.spectra_names:
        entries["spectra names"] = content.spectra_names
    if classes := content.classes:
        entries |= classes.attrs
        if classes.names:
            table = {"class names": classes.names, "class lookup": np.array(classes.colors)}
            entries |= {"classes": len(classes.names), **table}
    return entries


def _word(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False) if len(text) > width else [text]


def _format(key: str, value: Any) -> tuple[str, bool]:
    """Return the text after the equals sign, and whether the value had to be altered."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        numbers = list(map(str, (value.ravel() + 0).tolist()))
        rows = [", ".join(numbers[first : first + 8]) for first in range(0, len(numbers), 8)]
        return "{" + ",\n ".join(rows) + "}", False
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
    formatted = {key: _format(key, value) for key, value in entries.items() if value is not None}
    if altered := [key for key, (_, changed) in formatted.items() if changed]:
        warn(
            f"ENVI cannot hold some characters in {', '.join(altered)}: braces were written as "
            "parentheses, commas within list items as semicolons, and line breaks as spaces.",
        )
    return "ENVI\n" + "".join(f"{key} = {text}\n" for key, (text, _) in formatted.items())
