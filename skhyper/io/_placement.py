"""Where the pixels of a DataArray lie on the ground, as the map information of a header."""

import math
import numbers
import re
from typing import Any

import numpy as np

from skhyper._core import Cube, warn

from ._compose import Entries

_PLACEMENT_KEYS = ("map info", "geo points", "rpc info", "x start", "y start")
_EVEN = 1e-3  # of a step

Progression = tuple[float, float]


def _progression(X: Cube, name: str, dim: Any) -> Progression | None:
    """Return the start and step of a coordinate that runs evenly along `dim`, or else None."""
    coord = X.coords[name]
    if coord.dims != (dim,) or coord.dtype.kind not in "iuf":
        return None
    positions = coord.values.astype(np.float64)
    step = (positions[-1] - positions[0]) / (len(positions) - 1) if len(positions) > 1 else 1.0
    even = (np.abs(np.diff(positions) - step) < _EVEN * abs(step)).all()
    return (float(positions[0]), float(step)) if even else None


def _moved_map_info(info: Any, rows: Progression, cols: Progression) -> list[Any] | None:
    """Return the map information of a window, tied to its upper left corner."""
    try:
        col, row, east, north, width, height = (float(item) for item in info[1:7])
        rotation = re.search(r"rotation\s*=\s*([^,]+)", ",".join(map(str, info)), re.IGNORECASE)
        angle = math.radians(float(rotation[1])) if rotation else 0.0
    except ValueError:
        return None
    # The tie point counts from 1 at the corner. Skipping pixels leaves their centers in place.
    right = (cols[0] + (1 - cols[1]) / 2 - (col - 1)) * width
    down = (rows[0] + (1 - rows[1]) / 2 - (row - 1)) * height
    east += right * math.cos(angle) + down * math.sin(angle)
    north += right * math.sin(angle) - down * math.cos(angle)
    return [info[0], 1, 1, east, north, width * cols[1], height * rows[1], *info[7:]]


def _of_window(entries: Entries, rows: Progression | None, cols: Progression | None) -> Entries:
    """Return the placement of an image that shows the given lines and samples of the original."""
    if not (rows and cols and min(rows[1], cols[1]) > 0):
        return {}
    if not (moved := _moved_map_info(entries["map info"], rows, cols)):
        return {}
    placement: Entries = {"map info": moved}
    for key, (start, step) in {"y start": rows, "x start": cols}.items():
        if step == 1 and start.is_integer() and isinstance(entries.get(key), numbers.Real):
            placement[key] = entries[key] + int(start)
    return placement


def _of_grid(X: Cube, system: str) -> Entries:
    """Return the placement that rioxarray's coordinates of the pixel centers describe."""
    if not all(name in X.coords and X.coords[name].size > 1 for name in ("y", "x")):
        return {}
    rows, cols = _progression(X, "y", "y"), _progression(X, "x", "x")
    if not (rows and cols and rows[1] < 0 < cols[1]):
        return {}
    corner = cols[0] - cols[1] / 2, rows[0] - rows[1] / 2
    name = "Geographic Lat/Lon" if system.startswith("GEOG") else "Arbitrary"
    info = [name, 1, 1, *corner, cols[1], -rows[1]]
    return {"map info": info, "coordinate system string": system}


def placed(entries: Entries, X: Cube, dims: tuple[Any, ...]) -> Entries:
    """Return `entries` with the map information that fits X, whose rows and columns are `dims`."""
    systems = [coord.attrs["crs_wkt"] for coord in X.coords.values() if "crs_wkt" in coord.attrs]
    if systems:
        placement = _of_grid(X, systems[0])
    else:
        rows, cols = (
            _progression(X, name, dim) if name in X.coords else (0.0, 1.0)
            for name, dim in zip(("line", "sample"), dims, strict=True)
        )
        if "map info" not in entries or rows == cols == (0, 1):
            return entries
        placement = _of_window(entries, rows, cols)
    stated = [key for key in _PLACEMENT_KEYS if key in entries or key == "map info"]
    if lost := [key for key in stated if key not in placement]:
        warn(
            f"The header leaves out {', '.join(lost)}, which no longer fit the selected pixels. "
            "Map information follows evenly spaced pixels that are not flipped or turned.",
        )
    return {key: value for key, value in entries.items() if key not in lost} | placement
