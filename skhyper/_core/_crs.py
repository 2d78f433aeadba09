"""Coordinate systems as text. Only the rarer ones need rasterio."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._types import Floats

_WGS84 = (
    'GEOGCS["GCS_WGS_1984",DATUM["D_WGS_1984",SPHEROID["WGS_1984",6378137.0,298.257223563]],'
    'PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]]'
)
_UTM = (
    'PROJCS["WGS_1984_UTM_Zone_{zone}{half}",{datum},PROJECTION["Transverse_Mercator"],'
    'PARAMETER["False_Easting",500000.0],PARAMETER["False_Northing",{northing:.1f}],'
    'PARAMETER["Central_Meridian",{meridian:.1f}],PARAMETER["Scale_Factor",0.9996],'
    'PARAMETER["Latitude_Of_Origin",0.0],UNIT["Meter",1.0]]'
)


def named_by(words: Sequence[str]) -> str | None:
    """Return the system that ENVI's name, zone and datum give, if it is one of WGS 84's two."""
    text = ",".join(words).lower().replace(" ", "")
    if re.match(r"geographiclat/lon($|,wgs-?84|,units=)", text):
        return _WGS84
    utm = re.match(r"utm,(\d+),(n|s)\w*,wgs-?84(?!.*units=(?!meters))", text)
    if not utm:
        return None
    zone, half = int(utm[1]), utm[2].upper()
    northing, meridian = 1e7 * (half == "S"), 6 * zone - 183
    return _UTM.format(zone=zone, half=half, datum=_WGS84, northing=northing, meridian=meridian)


@functools.lru_cache(maxsize=16)
def as_wkt(text: str) -> str:
    """Return a system such as "EPSG:32633" as well-known text, if rasterio can tell that."""
    if not re.match(r"\s*\w+\s*\[", text):
        with contextlib.suppress(ImportError, ValueError):
            from rasterio.crs import CRS

            return str(CRS.from_user_input(text).to_wkt())
    return text


def declared_by(attrs: Mapping[Any, Any]) -> str | None:
    """Return the system in the attributes of a grid mapping."""
    text = attrs.get("spatial_ref") or attrs.get("crs_wkt")
    if not text and "grid_mapping_name" in attrs:
        with contextlib.suppress(ImportError, KeyError, RuntimeError):
            from pyproj import CRS

            text = CRS.from_cf(dict(attrs)).to_wkt()
    # GDAL makes up a local system for ENVI's "Arbitrary".
    return None if not text or str(text).startswith('LOCAL_CS["Arbitrary"') else as_wkt(str(text))


def moved(points: Floats, source: str, target: str) -> Floats:
    """Return points ``(2, n)`` in another system; unchanged where that cannot be worked out."""
    try:
        from rasterio.warp import transform
    except ImportError:
        zones = [re.search(r"UTM.zone.(\d+[NS])", text, re.IGNORECASE) for text in (source, target)]
        differ = zones[0] and zones[1] and zones[0][1] != zones[1][1]
        return points + np.inf if differ else points
    try:
        return np.array(transform(source, target, *points))
    except Exception as error:  # rasterio does not export the classes of GDAL's errors
        unreadable = isinstance(error, ValueError) or "LOCAL_CS" in source + target
        return points if unreadable else points + np.inf
