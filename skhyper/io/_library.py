"""Spectral libraries in text: CSV, and ENVI's ASCII plot files."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Bands, Floats

from ._cube import band_coords, naming

MAX_TEXT_BYTES = 2**26
_PLOT_FILE = "envi ascii plot file"
_AXIS = re.compile(
    r"(wave[ _]?lengths?|wl|wvl|lambda|λ|(?=wave[ _]?number))[ _/,]*(in )?(.*)", re.I
)
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "-")
_LAYOUTS = (
    "Its first line must name the columns, with no title above it: either 'wavelength' and then a "
    "name for each spectrum, or 'name' and then the wavelengths."
)


def _cells(text: str, separator: str, first_line: int = 1) -> Any:
    """Return the cells as stripped text, without empty rows and columns, indexed by line."""
    import pandas as pd

    # Only this engine tells a line that ends early from one with empty cells.
    options = {"engine": "python", "keep_default_na": False, "skip_blank_lines": False}
    try:
        given = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            dtype=str,
            skipinitialspace=True,
            **options,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(f"{str(error).strip()}. {_LAYOUTS}") from None
    given.index += first_line
    table = given.fillna("").map(str.strip)
    used = (table != "").any(axis=1), (table != "").any(axis=0)
    if (short := given.loc[used].isna().any(axis=1)).any():
        raise ValueError(f"line {short.idxmax()} has too few values, as if cut short. {_LAYOUTS}")
    return table.loc[used]


def _is_axis(numbers: Floats) -> bool:
    """Tell whether numbers run one way, but for a few steps, and the first is not far off."""
    steps = np.diff(numbers)
    if not len(steps) or not numbers.min() > 0 or abs(np.sign(steps).mean()) < 0.8:
        return False
    return len(steps) == 1 or bool(abs(steps[0]) <= 20 * np.median(np.abs(steps[1:])))


def _numbers(cells: Any) -> Floats:
    """Return cells as numbers; a comma is a decimal one, in a table that has no decimal point."""
    words = cells.to_numpy().ravel().tolist()
    has_points = any("." in word for word in words)
    values = np.empty(len(words))
    for index, word in enumerate(words):
        try:
            number = word if has_points else word.replace(",", ".")
            values[index] = (
                np.nan if word.lower() in _MISSING else float(number.replace("\u2212", "-"))
            )
        except ValueError:
            line = cells.index[index // cells.shape[1]]
            raise ValueError(
                f"line {line} has {word[:40]!r} where a number belongs; write plain numbers, with "
                "no units or thousands separators."
            ) from None
    return values.reshape(cells.shape)


def _is_number(word: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", word) is not None


def _names_the_axis(word: str) -> bool:
    """Tell whether a column's name is "wavelength" or the like, with at most a unit after it."""
    named = _AXIS.fullmatch(word)
    unit = Bands.unit(named[3] if named else word)[0]
    if named:
        return unit in (None, "nm", "1/cm") or named[3].lower().startswith(("wave", "(", "["))
    return unit in ("nm", "1/cm") and word.lower() not in ("m", "å")


def _check_size_of(centers: Floats) -> None:
    """Refuse wavelengths among which "1,050" or "1.050" has been read as a number near 1."""
    steps = np.diff(centers)
    if (steps < 0).any() and (steps > 0).any() and 0 < 50 * centers.min() < centers.max():
        raise ValueError(
            f"the wavelength {centers.min():g} stands among others up to {centers.max():g}; write "
            "them in one unit, with no thousands separators."
        )


def _by_column(names: list[str], values: Floats, units: str | None) -> xr.DataArray:
    """Return spectra that stand in columns, after that of the wavelengths."""
    if np.isnan(values[:, 0]).any():
        raise ValueError("a line has no wavelength in its first column; fill it in or delete it.")
    _check_size_of(values[:, 0])
    named = _AXIS.fullmatch(names[0])
    spellings = [named[3] if named else names[0], *re.findall(r"[(\[](.*)[)\]]", names[0])]
    spellings += ["wavenumber"] if named and not named[1] else []
    stated = next((one for one in spellings if Bands.unit(one)[0] in ("nm", "1/cm")), None)
    own = {name.lower(): k for k, name in enumerate(names) if name.lower() in ("fwhm", "bbl")}
    spectra = [k for k in range(1, len(names)) if k not in own.values()]
    is_axis = named or stated or Bands.of_columns(values[:, 0]).wavelengths is not None
    fwhm, good = (values[:, own[key]] if key in own else None for key in ("fwhm", "bbl"))
    coords = band_coords(values[:, 0] if is_axis else None, stated, units, fwhm, good)
    coords["name"] = "pixel", [names[k] for k in spectra]
    return xr.DataArray(values[:, spectra].T.copy(), coords, ("pixel", "band"))


def _by_row(header: list[str], body: Any, units: str | None) -> xr.DataArray | None:
    """Return spectra that stand in rows; None if the header holds no run of wavelengths."""
    shapes = [re.sub(r"\d[\d.,]*([eE][-+]?\d+)?", "#", word) for word in header]
    shape = next((one for one, _ in Counter(shapes).most_common() if "#" in one), None)
    columns = [k for k, one in enumerate(shapes) if one == shape]
    bands = Bands.of_columns(np.array([header[k] for k in columns], object))
    if len(columns) < 2 or "wavelength" not in bands.coords:
        return None
    centers, attrs = bands.coords["wavelength"]
    for k, word in enumerate(header):
        is_suspect = columns[0] < k < columns[-1] or word[:1].isdigit() or (k and not word)
        if shapes[k] != shape and is_suspect:
            raise ValueError(f"the column {word!r} is unlike the wavelengths around it; mend it.")
    if not columns[0] and not _is_axis(centers):
        raise ValueError(f"its first column, {header[0]!r}, may be a band or labels. {_LAYOUTS}")
    _check_size_of(centers)
    coords = band_coords(centers, attrs.get("units"), units)
    for k in (k for k in range(len(header)) if k not in columns):
        words = body.iloc[:, k].tolist()
        name = "name" if not header[k] or header[k].lower() == "name" else header[k]
        is_text = name == "name" or not all(_is_number(w) or not w for w in words)
        is_text = is_text or any(re.match(r"0\d", word) for word in words)  # an id keeps its zeros
        name = "name" if is_text and not k and "name" not in map(str.lower, header) else name
        while name in (*coords, "pixel", "band"):
            name += "_"
        coords[name] = "pixel", words if is_text else _numbers(body.iloc[:, [k]])[:, 0]
    return xr.DataArray(_numbers(body.iloc[:, columns]), coords, ("pixel", "band"))


def read_library(path: Path, units: str | None) -> xr.DataArray:
    """Return the spectra of a text file as ``(pixel, band)``."""
    with naming(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise ValueError(f"it has over {MAX_TEXT_BYTES} bytes; read it with pandas.read_csv.")
        whole = path.read_text("utf-8-sig", errors="replace")
        if "\0" in whole:
            raise ValueError("it is not UTF-8 text; save it as 'CSV UTF-8'.")
        text, names = whole.lstrip("\n"), []
        if text.lstrip().lower().startswith(_PLOT_FILE):
            found = list(re.finditer(r"(?im)^\s*Column +\d+ *:(.*)$", text))
            # ENVI appends a line's style and color to its name, as in "oak~~2##255,0,0".
            names = [re.sub(r"~~\d+(##[\d,]+)?$", "", one[1].strip()) for one in found]
            if not found:
                raise ValueError("it has no line such as 'Column 1: Wavelength'.")
            text = text[found[-1].end() :].lstrip()
        first = whole.count("\n") - text.count("\n") + 1
        top = "" if names else re.sub(r'"[^"]*"', "", text.partition("\n")[0])
        separator = next((mark for mark in "\t;," if mark in top), r"\s+")
        if not names and re.match(r'("[^"]*"' + separator + r'?)+\n"', text):
            # R names its rows in a first column, for which its header has no cell.
            head, row = (len(_cells(line, separator).columns) for line in text.split("\n", 2)[:2])
            text = '""' + separator.replace(r"\s+", " ") + text if row == head + 1 else text
        cells = _cells(text, separator, first)
        header, body = (
            (names, cells) if names else (cells[:1].to_numpy().ravel().tolist(), cells[1:])
        )
        if len(header) != cells.shape[1] or len(header) < 2 or body.empty:
            fault = f"it names {len(header)} columns, and has {len(body)} lines of {cells.shape[1]}"
            raise ValueError(f"{fault}. {'' if names else _LAYOUTS}")
        if names:
            return _by_column(header, _numbers(body), units)
        named = [k for k, word in enumerate(header) if _names_the_axis(word)]
        # As the corner of a table in rows, "wavelength" stands above the names of the spectra.
        if named and (named[0] or _is_number(body.iloc[0, 0]) or not _is_number(header[-1])):
            order = [named[0], *(k for k in range(len(header)) if k != named[0])]
            if len(named) > 1:
                raise ValueError(f"it has {len(named)} columns of wavelengths; keep one.")
            return _by_column([header[k] for k in order], _numbers(body.iloc[:, order]), units)
        column = (cells if _is_number(header[0]) else body).iloc[:, :1]
        runs_down = len(column) > 2 and all(map(_is_number, column.iloc[:, 0]))
        if runs_down:
            axis = _numbers(column)[:, 0]
            runs_down = _is_axis(axis) and Bands.of_columns(axis).wavelengths is not None
        if not (runs_down and _is_number(header[0])):  # else the file has no header
            if (in_rows := _by_row(header, body, units)) is not None:
                return in_rows
            if runs_down and all(header[1:]):
                return _by_column(header, _numbers(body), units)
        raise ValueError(f"its wavelengths were not found. {_LAYOUTS}")
