"""Header fields as the coordinates and attributes of a DataArray."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._header import LAYOUT_KEYS, TEXT_KEYS, Fields, items, number, numbers, typed, unbraced

# Pattern of a unit's name, and nanometers in one of it. U+FFFD is a Latin-1 micro sign.
_LENGTHS = {
    r"nm|nanomet(er|re)s?": 1.0,
    r"[uµμ\ufffd]m|microns?|micromet(er|re)s?": 1e3,
    r"mm|millimet(er|re)s?": 1e6,
    r"cm|centimet(er|re)s?": 1e7,
    r"m|met(er|re)s?": 1e9,
    r"angstroms?": 0.1,
}
_WAVENUMBER = r"wavenumbers?|1/cm|cm\^?-1|cm⁻¹"
_UNSTATED = r"|unknown|<?unspecified>?|none|n/a"
SCALING_KEYS = ("data ignore value", "reflectance scale factor")
SPECTRAL_KEYS = ("wavelength", "wavelength units", "fwhm", "bbl")
PER_BAND_KEYS = (
    "data gain values",
    "data offset values",
    "data reflectance gain values",
    "data reflectance offset values",
    "solar irradiance",
)
# Lists whose length equals the number of bands by chance only.
_WHOLE_IMAGE_KEYS = (
    "band names",
    "class lookup",
    "class names",
    "default bands",
    "geo points",
    "map info",
    "projection info",
    "rpc info",
    "spectra names",
)


def _spells(pattern: str, unit: str) -> bool:
    return re.fullmatch(pattern, unit.lower().replace(" ", "").strip("'\"")) is not None


def _nanometers_in(unit: str) -> float | None:
    return next((nm for pattern, nm in _LENGTHS.items() if _spells(pattern, unit)), None)


def check_units(units: object) -> None:
    """Refuse a value of ``units=`` that names neither a length nor wavenumbers."""
    if not (isinstance(units, str) and (_nanometers_in(units) or _spells(_WAVENUMBER, units))):
        raise ValueError(f"units={units!r} is unknown; choose 'nm', 'um' or '1/cm'.")


def _interpret(
    centers: NDArray[np.float64], unit: str, trusted: bool
) -> tuple[float, dict[str, Any]]:
    """Return the factor that converts band centers, and the attributes of the result."""
    if _spells(_WAVENUMBER, unit):
        return 1.0, {"units": "1/cm"}
    likely = 1e3 if centers.max() < 100 else 1.0
    if _spells(_UNSTATED, unit):
        return likely, {"units": "nm", "assumed": 1}
    factor = _nanometers_in(unit)
    if factor is None:
        return 1.0, {"units": unit}
    too_long = factor == 1e3 and np.median(centers) > 300
    too_short = factor == 1.0 and centers.min() > 0.2 and centers.max() < 20 and (centers % 1).any()
    if not trusted and (too_long or too_short):
        warn(
            f"The header gives wavelengths from {centers.min():g} to {centers.max():g} in "
            f"{unit!r}; they are taken as {'nanometers' if too_long else 'micrometers'}. "
            "Pass units= to settle it.",
        )
        return likely, {"units": "nm", "assumed": 1}
    return factor, {"units": "nm"}


def _axis_in_band_names(fields: Fields, n_bands: int) -> Fields:
    """Return the wavelengths that GDAL leaves in band names such as "376.44 Nanometers"."""
    words = [name.partition(" ") for name in items(fields.get("band names", ""))]
    unit = words[0][2]
    if len(words) != n_bands or _nanometers_in(unit) not in (1.0, 1e3):
        return {}
    if any(isinstance(typed(center), str) or other != unit for center, _, other in words):
        return {}
    return {"wavelength": ",".join(center for center, _, _ in words), "wavelength units": unit}


def band_coords(fields: Fields, n_bands: int, units: str | None) -> dict[str, Any]:
    """Return the wavelengths, widths and flags of the bands as coordinates."""
    if "wavelength" not in fields:
        fields = fields | _axis_in_band_names(fields, n_bands)
    coords: dict[str, Any] = {}
    factor, attrs = 1.0, dict[str, Any]()

    def converted(values: NDArray[np.float64]) -> NDArray[np.float64]:
        # Through decimal digits, so that 0.454 um is 454 nm and not 454.00000000000006.
        exact = [float(f"{value * factor:.15g}") for value in values.tolist()]
        return values if factor == 1 else np.array(exact)

    unit = units or unbraced(fields.get("wavelength units", ""))
    if "wavelength" in fields:
        centers = numbers(fields, "wavelength", n_bands, "wavelengths")
        factor, attrs = _interpret(centers, unit, trusted=units is not None)
        name = "wavelength" if attrs["units"] in ("nm", "1/cm") else "band_center"
        coords[name] = ("band", converted(centers), attrs)
    if "fwhm" in fields:
        coords["fwhm"] = ("band", converted(numbers(fields, "fwhm", n_bands, "widths")), attrs)
    if "bbl" in fields:
        coords["good_band"] = ("band", numbers(fields, "bbl", n_bands, "flags") != 0)
    return coords


def _value(key: str, text: str) -> Any:
    if key in TEXT_KEYS:
        return unbraced(text)
    if not text.startswith("{") and not key.endswith(" names"):
        return typed(text)
    words = items(text)
    if key.endswith(" names"):
        return words
    values = [typed(word) for word in words]
    return words if any(isinstance(value, str) for value in values) else values


def labels(
    fields: Fields, sizes: dict[str, int], units: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the coordinates and the attributes of an array with the given dimensions."""
    n_bands = sizes.get("band")
    coords = band_coords(fields, n_bands, units) if n_bands else {}
    attrs: dict[str, Any] = {}
    for key, text in fields.items():
        if key in (*LAYOUT_KEYS, *SPECTRAL_KEYS, "classes"):
            continue
        name = key.replace(" ", "_")
        value: Any = number(fields, key) if key in SCALING_KEYS else _value(key, text)
        length = len(value) if isinstance(value, list) else -1
        if key == "band names" and length == n_bands:
            is_index = "wavelength" not in coords and len(set(value)) == length
            coords["band" if is_index else "band_name"] = ("band", value)
        elif key == "spectra names" and length == sizes.get("pixel"):
            coords["name"] = ("pixel", value)
        elif key == "class lookup" and length % 3 == 0:
            attrs["class_colors"] = list(zip(value[::3], value[1::3], value[2::3], strict=True))
        elif length == n_bands and _is_per_band(key, length) and name not in (*sizes, *coords):
            coords[name] = ("band", value)
        else:
            attrs[name] = value
    if "map_info" in attrs and "row" in sizes:
        # These follow the pixels through slicing, so that write_envi can place a crop.
        coords["line"] = ("row", np.arange(sizes["row"]))
        coords["sample"] = ("col", np.arange(sizes["col"]))
    return coords, attrs


def _is_per_band(key: str, n_bands: int) -> bool:
    # Vendors write many pairs, such as binning = {2, 1}.
    return key in PER_BAND_KEYS or (n_bands > 2 and key not in _WHOLE_IMAGE_KEYS)
