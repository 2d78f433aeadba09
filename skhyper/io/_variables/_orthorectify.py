"""Put an image in sensor geometry on the map grid that its file describes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Array, Cube, Legend, Packing, Place, allocate, containers

from .._cube import naming
from ._formats import of_hdf5


def _lookup(path: Path) -> tuple[Array, Array, Any, tuple[int, ...]]:
    """Return each map pixel's line and sample (-1 for none), the place and the swath's shape."""
    with naming(path):
        variables, groups = of_hdf5(path)
        gt, swath = groups[""].get("geotransform"), variables.get("location/lat")
        if gt is None or not {"location/glt_y", "location/glt_x"} <= variables.keys():
            raise ValueError("it lacks EMIT's location/glt_x, location/glt_y or geotransform.")
    tables = [np.nan_to_num(variables[f"location/glt_{axis}"].load()) for axis in "yx"]
    lines, samples = (np.maximum(table.astype(np.intp), 0) - 1 for table in tables)
    place = Place.at(np.take(gt, [1, 2, 0, 4, 5, 3]), groups[""].get("spatial_ref"))
    swath = swath or next((one for one in variables.values() if len(one.shape) == 3), None)
    return lines, samples, place, swath.shape[:2] if swath else ()


def _positions(wanted: Array, held: Array) -> Array:
    """Return where each wanted line or sample of the file is among those `held`; -1 if nowhere."""
    table = np.full(max(wanted.max(), held.max()) + 2, -1)
    table[held] = np.arange(len(held))
    return table[wanted]


def orthorectify(X: Cube, source: str | os.PathLike[str]) -> xr.DataArray:
    """Put a result from an EMIT scene on the scene's map grid, by the file's own lookup table.

    Parameters
    ----------
    X : array-like of shape (rows, cols) or (rows, cols, bands)
        A map, scores or some bands in the sensor geometry that `open_cube` gives. A DataArray may
        be a crop of that. It is read whole.
    source : str or path-like
        The scene's netCDF file.

    Returns
    -------
    xarray.DataArray
        With its place, for `write_geotiff`. Each pixel is a copy of the nearest one of X; those
        outside X are NaN, or the fill of a label map.

    Examples
    --------
    >>> import skhyper as sh
    >>> scores = sh.NAPCA(3).fit_transform(sh.open_cube("EMIT_L2A_RFL.nc"))  # doctest: +SKIP
    >>> sh.write_geotiff("a.tif", sh.orthorectify(scores, "EMIT_L2A_RFL.nc"))  # doctest: +SKIP
    """
    lines, samples, place, swath = _lookup(Path(source).expanduser())
    if np.ndim(X) not in (2, 3):
        raise ValueError(
            f"X has the shape {np.shape(X)}; give (rows, cols) or (rows, cols, bands)."
        )
    if not containers.is_dataarray(X):
        X = xr.DataArray(X, dims=("row", "col", "band")[: np.ndim(X)])
    if (dims := Place.dims_of(X)) is None or Place.of(X):
        raise ValueError("X is a table or lies on a map already; give an image in sensor geometry.")
    X = X.transpose(*dims, ...)
    if not {"line", "sample"} <= X.coords.keys() and swath and X.shape[:2] != swath:
        raise ValueError(
            f"X has {X.shape[:2]} pixels and the scene has {swath}; crop the cube from open_cube, "
            "whose results know their lines and samples."
        )
    rows, cols = (
        _positions(wanted, X[name].values if name in X.coords else np.arange(length))
        for wanted, name, length in zip((lines, samples), ("line", "sample"), X.shape, strict=False)
    )
    values, attrs, legend = X.values, dict(X.attrs), Legend.of(X)
    declared = [] if X.dtype == bool else [legend.fill, *Packing.no_data_of(attrs)]
    fill = next((value for value in declared if value is not None), None)
    dtype = values.dtype
    if fill is None and (dtype.kind == "f" or X.ndim == 3):
        fill, dtype = np.nan, Packing.dtype_for(dtype)
    elif fill is None:
        table = Legend.table(np.unique(values), smallest=False)
        fill, dtype = table[-1], table.dtype
        attrs |= {} if dtype.kind in "OSU" else {"_FillValue": fill.item()}
    out, inside = allocate((*rows.shape, *X.shape[2:]), dtype), (rows >= 0) & (cols >= 0)
    out[~inside] = fill
    for row, own in enumerate(inside):
        out[row, own] = values[rows[row, own], cols[row, own]]
    coords = {name: one for name, one in X.coords.variables.items() if not {*dims} & {*one.dims}}
    result = xr.DataArray(out, coords, ("row", "col", *X.dims[2:]), X.name, attrs)
    if dtype.kind == "f" and "_FillValue" not in attrs:
        result.encoding["_FillValue"] = np.nan
    return place.attach(result) if place else result
