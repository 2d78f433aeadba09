"""A `Place`, and the other keys that tie pixels to the ground, in an ENVI header."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Cube, Place, warn

_BY_PIXEL = ("geo_points", "rpc_info", "x_start", "y_start")


def place_in(attrs: Any, binary: Path | None = None) -> Place | None:
    """Return the place in a header. GDAL, if installed, names the rarer systems of a `binary`."""
    info = attrs.get("map_info")
    place = None if info is None else Place.of_map_info(info, attrs.get("coordinate_system_string"))
    if place and binary and not place.crs and "arbitrary" not in str(info).lower():
        with contextlib.suppress(ImportError, OSError):
            import rasterio

            with rasterio.open(binary, driver="ENVI") as file:
                known = file.crs and (file.crs.is_projected or file.crs.is_geographic)
                return Place(place.transform, file.crs.to_wkt() if known else None)
    return place


def pixel_numbers(attrs: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return coordinates that follow a selection, if the header has keys that count pixels."""
    if all(np.array_equal(attrs.get(key, 0), 0) or attrs[key] == 1 for key in _BY_PIXEL):
        return {}
    return {"line": ("row", np.arange(shape[0])), "sample": ("col", np.arange(shape[1]))}


def _system(crs: str | None) -> tuple[list[Any], dict[str, Any]]:
    """Return ENVI's name, zone and datum of a coordinate system, and the entry with its text."""
    if crs is None:
        return ["Arbitrary"], {}
    if "AUTHORITY[" in crs or not crs.startswith(("PROJCS", "GEOGCS")):
        with contextlib.suppress(ImportError, ValueError):  # ENVI and GDAL expect Esri's dialect
            from rasterio.crs import CRS

            crs = str(CRS.from_user_input(crs).to_wkt(version="WKT1_ESRI")) or crs
    name = re.sub("[,{}=]", " ", [*crs.split('"'), crs][1])
    words: list[Any] = ["Geographic Lat/Lon" if crs.startswith("GEOG") else name]
    if utm := re.search(r"UTM.zone.(\d+)([NS])$", name, re.IGNORECASE):
        words = ["UTM", int(utm[1]), "North" if utm[2] in "Nn" else "South"]
    datums = {"WGS_1984": "WGS-84", "North_American_1983": "North America 1983"}
    words += [word for key, word in datums.items() if re.search(rf'DATUM\["(D_)?{key}"', crs)]
    return words, {"coordinate system string": crs}


def _map_info(place: Place, own: Place | None, attrs: Any) -> dict[str, Any]:
    """Return the entries of a place, in the words of its `own` header as far as those hold."""
    a, b, x, d, e, y = place.transform
    if abs(a * d + b * e) > 1e-9 * math.hypot(a, b) * math.hypot(d, e):
        warn(
            "GDAL would misplace this turned or sheared grid in an ENVI header, so the file leaves "
            "out its map info; write_geotiff keeps it."
        )
        return {}
    words, entries = _system(place.crs)
    if own and own.crs in (None, place.crs):
        keys = ["map_info", "projection_info", "coordinate_system_string"]
        kept = {key.replace("_", " "): attrs[key] for key in keys if key in attrs}
        if isinstance(info := kept["map info"], str):
            info = kept["map info"] = [word.strip() for word in info.strip("{} ").split(",")]
        if own == place:
            return kept
        if own.crs == place.crs:
            stale = re.compile(r"rotation|units *= *(sec|min)", re.IGNORECASE)
            words, entries = [w for w in (info[0], *info[7:]) if not stale.match(str(w))], kept
    # Signed sizes, since GDAL and ENVI disagree on what a rotation of 180 degrees means.
    angle = math.atan(b / a) if a else math.pi / 2
    cos, sin = math.cos(angle), math.sin(angle)
    size = [float(f"{length:.15g}") for length in (a * cos + b * sin, d * sin - e * cos)]
    turn = [f"rotation={math.degrees(angle):.15g}"] if angle else []
    return entries | {"map info": [words[0], 1, 1, x, y, *size, *words[1:], *turn]}


def place_entries(X: Cube, place: Place | None) -> dict[str, Any]:
    """Return the entries that place the pixels of X; None for attributes that no longer hold."""
    attrs = getattr(X, "attrs", {})
    own = place_in(attrs)
    entries = _map_info(place, own, attrs) if place else {}
    counted = [key for key in _BY_PIXEL if key in attrs]
    if not counted or not Place.dims_of(X):
        return entries
    window = Place.window_of(X) if own is None else None
    if own and place:
        window = np.linalg.solve(own.matrix, place.matrix)
    if window is not None and np.allclose(window, np.eye(3), atol=1e-6):
        return entries
    entries |= dict.fromkeys(key.replace("_", " ") for key in counted)
    if window is not None and np.allclose(window[:2, :2], np.eye(2), atol=1e-6):
        for key, shift in zip(("x_start", "y_start"), window[:2, 2], strict=True):
            if isinstance(attrs.get(key), int | float):
                entries[key.replace("_", " ")] = attrs[key] + round(shift)
    with contextlib.suppress(KeyError, ValueError):  # as (col, row, lat, lon), counted from 1
        points = np.array(attrs["geo_points"], np.float64).reshape(-1, 4)
        if window is not None:
            points[:, :2] = (points[:, :2] - 1 - window[:2, 2]) @ np.linalg.inv(
                window[:2, :2]
            ).T + 1
            entries["geo points"] = points
    if lost := [key for key in ("geo points", "rpc info") if entries.get(key, 0) is None]:
        warn(f"The header leaves out {' and '.join(lost)}, which the selected pixels do not fit.")
    return entries
