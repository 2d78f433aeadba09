"""Polygons, lines and points of a GeoDataFrame, or of a file that geopandas reads."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skhyper._core import Array, Legend, require

from ._classes import Classes, LabelMap, number_text
from ._grid import Grid
from ._shapes import Shapes, draw


def _column(names: list[Any], column: Any) -> Any:
    """Return the column that is meant; dBase and GeoPackage ignore the case of a name."""
    if not names:
        raise ValueError("it has no column of labels (a shapefile has them in its .dbf file).")
    if column is None and len(names) > 1:
        raise ValueError(f"it has several columns; pass read_labels one of {names} as column=.")
    alike = [name for name in names if str(name).casefold() == str(column).casefold()]
    found = names if column is None else [column] if column in names else alike
    if len(found) != 1:
        raise ValueError(f"it has no column {column!r}; choose one of {names}.")
    return found[0]


def _check_length(path: Path) -> None:
    """Refuse a shapefile that ends early, whose last shapes GDAL would take for empty ones."""
    with path.open("rb") as file:
        expected, found = 2 * int.from_bytes(file.read(28)[24:], "big"), path.stat().st_size
    if found < expected:
        raise ValueError(f"it is truncated: {expected} bytes expected, {found} found.")


def _read_file(path: Path, column: Any) -> Any:
    """Return the geometry and one column of the only layer that has a geometry."""
    geopandas, pyogrio = require("geopandas", "geo"), require("pyogrio", "geo")
    if path.suffix.lower() == ".shp":
        _check_length(path)
    try:
        layers = [str(name) for name, geometry in pyogrio.list_layers(path) if geometry]
        if not layers:
            raise ValueError(
                "it holds no geometry. Make a table of points a GeoDataFrame, and open a raster "
                "with open_cube."
            )
        if len(layers) > 1:
            raise ValueError(
                f"it has the layers {layers}; pass one, as geopandas.read_file(path, layer=...)."
            )
        info = pyogrio.read_info(path, layer=layers[0])
        types = dict(zip(info["fields"].tolist(), info["dtypes"], strict=True))
        column = _column(list(types), column)
        frame = geopandas.read_file(path, layer=layers[0], columns=[column], engine="pyogrio")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(
            f"it is truncated, incomplete or in no format that GDAL knows ({error})"
        ) from None
    if types[column].startswith(("int", "bool")):  # which come as floats if one is empty
        frame[column] = frame[column].astype("Int64")
    return frame


def _shapes(geometries: Array, crs: str) -> list[Shapes]:
    shapely = require("shapely", "geo")
    parts, owners = geometries, np.arange(len(geometries))
    kinds = shapely.GeometryType
    while (shapely.get_type_id(parts) >= kinds.MULTIPOINT).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        owners = owners[index]
    sizes = shapely.get_num_coordinates(parts).astype(np.int64)
    parts, owners, sizes = parts[sizes > 0], owners[sizes > 0], sizes[sizes > 0]
    if not len(parts):
        return []
    ends = np.cumsum(sizes)
    joined = np.ones(ends[-1], bool)
    joined[ends - 1] = False
    for part in np.flatnonzero(shapely.get_num_interior_rings(parts)):
        rings = shapely.get_num_coordinates(shapely.get_rings(parts[part]))
        joined[ends[part] - sizes[part] + np.cumsum(rings) - 1] = False
    filled = shapely.get_type_id(parts) == kinds.POLYGON
    return [Shapes(shapely.get_coordinates(parts), joined, sizes, filled, owners, crs)]


def _labels(column: "pd.Series[Any]", classes: Classes) -> tuple[Array, Legend]:
    """Return the label of each feature, followed by the fill, and their legend."""
    codes, found = pd.factorize(column, sort=False)
    found = pd.Index(found.tolist())  # which finds the numbers among objects and categories
    if found.dtype.kind == "f" and classes.names is None:
        return np.append(found, np.nan)[[*codes, -1]], Legend(fill=np.nan)
    if found.dtype.kind in "biuf":
        numbers, blank = [one * 1 for one in found.tolist()], [None] * len(found)
        table, legend = classes.number(numbers, blank, blank)
    else:
        table, legend = number_text([str(one) for one in found], classes)
    return table[np.append(codes, -1)], legend


def read_vector(source: Any, grids: list[Grid], column: Any, classes: Classes) -> list[LabelMap]:
    """Return the map of each image. An object's number is that of its row, from 1."""
    frame = _read_file(source, column) if isinstance(source, Path) else source
    column = _column(frame.select_dtypes(exclude="geometry").columns.tolist(), column)
    table, legend = _labels(frame[column], classes)
    shapes = _shapes(frame.geometry.to_numpy(), frame.crs.to_wkt() if frame.crs else "")
    if len(frame) and not shapes:
        raise ValueError("none of its rows has a valid geometry.")
    return [draw(shapes, table, legend, grid, stacked=classes.stacked) for grid in grids]
