"""Header fields as the coordinates and attributes of a DataArray."""

from typing import Any

import numpy as np

from skhyper._core import Bands

from .._cube import band_coords, name_bands
from ._header import LAYOUT_KEYS, TEXT_KEYS, Fields, items, number, numbers, typed, unbraced

SCALING_KEYS = ("data ignore value", "reflectance scale factor")
SPECTRAL_KEYS = ("wavelength", "wavelength units", "fwhm", "bbl")
_PER_BAND_KEYS = (
    *("data gain values", "data offset values"),
    *("data reflectance gain values", "data reflectance offset values"),
    *("solar irradiance", "correction factors", "smoothing factors"),
)
# Under their own names these would pass for CF's or GDAL's, but vendors mean other things by them.
_VENDOR_KEYS = ("scale factor", "scales", "offsets")


def spectral_coords(fields: Fields, n_bands: int, units: str | None) -> dict[str, Any]:
    """Return the wavelengths, widths and flags of the bands as coordinates."""
    centers: Any
    centers, fwhm, good = (
        numbers(fields, key, n_bands, noun) if key in fields else None
        for key, noun in [("wavelength", "wavelengths"), ("fwhm", "widths"), ("bbl", "flags")]
    )
    stated = unbraced(fields.get("wavelength units", ""))
    if centers is None and len(names := items(fields.get("band names", ""))) == n_bands:
        if named := Bands.of_names(names):  # where GDAL leaves them
            centers, stated, units = named.wavelengths, "nm", None
    return band_coords(centers, stated, units, fwhm, good)


def typed_value(key: str, text: str) -> Any:
    """Return the number, text or list that a field holds."""
    if key in TEXT_KEYS:
        return unbraced(text)
    if not text.startswith("{") and not key.endswith(" names"):
        return typed(text)
    words = items(text)
    values = words if key.endswith(" names") else [typed(word) for word in words]
    return words if any(isinstance(value, str) for value in values) else values


def described(
    fields: Fields, sizes: dict[str, int], units: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the coordinates and the attributes of an array with the given dimensions."""
    n_bands = sizes.get("band")
    coords = spectral_coords(fields, n_bands, units) if n_bands else {}
    attrs: dict[str, Any] = {}
    for key, text in fields.items():
        if key in (*LAYOUT_KEYS, *SPECTRAL_KEYS, "classes"):
            continue
        name = key.replace(" ", "_")
        value: Any = number(fields, key) if key in SCALING_KEYS else typed_value(key, text)
        length = len(value) if isinstance(value, list) else -1
        if key == "band names" and length == n_bands:
            name_bands(coords, value)
        elif key == "spectra names" and length == sizes.get("pixel"):
            coords["name"] = ("pixel", value)
        elif key == "class lookup" and length % 3 == 0 and isinstance(value[0], int | float):
            rgb = np.clip(np.reshape(value, (-1, 3)), 0, 255).astype(np.uint8)
            attrs["class_colors"] = ["#" + color.tobytes().hex() for color in rgb]
        elif key in _PER_BAND_KEYS and length == n_bands:
            coords[name] = ("band", value)
        elif value == value:  # NaN is missing without being declared
            attrs["vendor_" * (key in _VENDOR_KEYS and "add offset" not in fields) + name] = value
    return coords, attrs
