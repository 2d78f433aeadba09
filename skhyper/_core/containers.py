"""Take arrays, DataFrames and DataArrays apart, and put results back into their kind."""

import os
import re
import sys
from contextvars import ContextVar
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ._bands import BAND_DIMS, NAMES, SAME_WAVELENGTH, Bands, Coords
from ._columns import check_columns
from ._types import Array, Cube
from ._values import Packing

if TYPE_CHECKING:
    import xarray as xr

DIMS = {2: ("pixel", "band"), 3: ("row", "col", "band"), 4: ("frame", "row", "col", "band")}

GRID_AXES: dict[Any, int] = {
    "frame": 0,
    **dict.fromkeys(("row", "y", "lat", "latitude", "line", "downtrack", "number_of_lines"), 1),
    **dict.fromkeys(("col", "x", "lon", "longitude", "sample", "crosstrack", "pixels_per_line"), 2),
    **dict.fromkeys(("rows", "lines", "northing", "height"), 1),
    **dict.fromkeys(("cols", "column", "columns", "samples", "easting", "width"), 2),
}
# These describe the input's values, and would be false of anything computed from them.
VALUE_ATTRS = frozenset(
    (
        *("class_colors", "class_names", "fill", "unknown", "long_name", "units", "valid_range"),
        *("default_bands", "default_stretch", "z_plot_range", "valid_min", "valid_max"),
        *("flag_values", "flag_meanings"),
    )
)
# These have an entry for each band, as rioxarray leaves them, and would be false of other bands.
_BAND_ATTRS = re.compile(
    "|".join([*chain(*NAMES.values()), r"Band_\d+", "band_names", "long_name", "wavelength_units"])
)

# Whether a lazy array may answer with a view of its file, and not with a copy.
borrowing = ContextVar("borrowing", default=False)


def borrow(piece: Any) -> Array:
    """Return the values of a piece of any array, for a moment's use: they may be a file's own."""
    if isinstance(piece, np.ndarray):
        return piece
    token = borrowing.set(not is_dask(piece))
    try:
        values: Array = np.asanyarray(piece)
        return values
    finally:
        borrowing.reset(token)


def _is_instance(X: object, module: str, name: str) -> bool:
    # A library that nobody has imported cannot have made X, and importing it takes time.
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def is_dataarray(X: object) -> bool:
    """Tell whether X is an `xarray.DataArray`."""
    return _is_instance(X, "xarray", "DataArray")


def is_pandas(X: object) -> bool:
    """Tell whether X is a pandas DataFrame."""
    return _is_instance(X, "pandas", "DataFrame")


def as_row(value: Any) -> Any:
    """Return a pandas Series as a DataFrame of one row, so that its index labels the bands."""
    return value.to_frame().T if _is_instance(value, "pandas", "Series") else value


def is_dataframe(X: object) -> bool:
    """Tell whether X is a DataFrame of pandas or polars."""
    return is_pandas(X) or _is_instance(X, "polars", "DataFrame")


def is_dask(X: object) -> bool:
    """Tell whether X is a bare Dask array."""
    return _is_instance(X, "dask.array", "Array")


def band_dims(X: "xr.DataArray") -> list[Any]:
    """Return the dimensions that their name or a coordinate marks as bands, the likeliest first."""
    named = {str(dim).lower(): dim for dim in X.dims}
    return (
        [named[name] for name in BAND_DIMS if name in named]
        or [
            coord.dims[0]
            for name, coord in X.coords.variables.items()
            if str(name).lower() in NAMES["wavelength"] and coord.ndim == 1
        ]
        or [dim for name, dim in named.items() if name.endswith(("_band", "_bands"))]
    )


def ordered_dims(X: "xr.DataArray") -> tuple[Any, ...]:
    """Return the dimensions of X in the order frame, row (or y), col (or x), bands."""
    if X.dims == DIMS.get(X.ndim):
        return X.dims
    found = band_dims(X)
    if not found and (not X.dims or str(X.dims[-1]).lower() in ("pixel", *GRID_AXES)):
        raise ValueError(
            f"X has the dimensions {X.dims} and none of them holds bands; name that one 'band', or "
            "add it with X.expand_dims('band')."
        )
    band = found[0] if found else X.dims[-1]
    leading = [dim for dim in X.dims if dim != band]
    if {GRID_AXES.get(dim) for dim in leading} >= {1, 2}:  # any other name stands for frames
        return (*sorted(leading, key=lambda dim: GRID_AXES.get(dim, 0)), band)
    return (*sorted(leading, key=lambda dim: dim != "frame"), band)


def _numeric(X: Any) -> Any:
    if getattr(getattr(X, "dtype", None), "kind", "O") in "fiub" and isinstance(X, np.ndarray):
        return np.asarray(X) if isinstance(X, np.matrix) else X
    if isinstance(X, list | tuple) and any(is_dataarray(item) and item.ndim > 2 for item in X):
        raise ValueError(
            "X is a list of images; pass one at a time, join them with xarray.concat(images, "
            "'frame'), or make one table of them with labeled_pixels."
        )
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X is the path {str(X)!r}; open it first, as with open_cube(path).")
    if _is_instance(X, "xarray", "Dataset"):
        raise ValueError(f"X is a Dataset; pick one of its variables {list(X)}, as in X[name].")
    from sklearn.utils import check_array  # slower to import than most files are to open

    array = check_array(
        X, ensure_all_finite=False, ensure_2d=False, allow_nd=True, ensure_min_samples=0
    )
    return array if array.dtype.kind in "fiub" else array.astype(np.float64)


def attrs_of(X: Cube) -> dict[Any, Any]:
    """Return the attributes of a DataArray or pandas DataFrame; other input has none."""
    return dict(X.attrs) if is_dataarray(X) or is_pandas(X) else {}


def pixel_coord(X: Cube, name: str) -> Any:
    """Return a coordinate of a DataArray or a level of a DataFrame's index, or None."""
    if is_pandas(X):
        return X.index.get_level_values(name) if name in X.index.names else None
    coord = X.coords[name] if is_dataarray(X) and name in X.coords else None
    if coord is not None and name in ("row", "col") and "axis" in coord.attrs:
        from ._place import Place  # which imports this module

        return Place.pixel_numbers(coord)
    return coord


def column_of(table: Cube, name: str) -> Array | None:
    """Return a plain coordinate along the rows of a DataArray table, without building another."""
    coord = table.coords.variables.get(name) if is_dataarray(table) else None
    plain = coord is not None and not coord.attrs and coord.dims == ordered_dims(table)[:1]
    return coord.values if plain else None  # type: ignore[union-attr]


def label_frame(frame: Any, table: "xr.DataArray") -> Any:
    """Give a DataFrame of a table's values its pixel coordinates, as the index, and its units."""
    pandas = sys.modules["pandas"]
    levels = {
        name: coord.values
        for name, coord in table.coords.variables.items()
        if coord.dims == table.dims[:1]
    }
    if levels:
        index = pandas.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
        frame.index = index if len(levels) > 1 else index.get_level_values(0)
    frame.attrs = {key: table.attrs[key] for key in ["image_shape"] if key in table.attrs}
    if "wavelength" in table.coords and (units := unpack(table)[1].units) != "nm":
        frame.attrs["wavelength_units"] = units
    return frame


def check_frame(X: Cube) -> None:
    """Refuse a DataFrame whose columns are not all bands."""
    if is_dataframe(X):
        check_columns(np.asarray(X.columns), getattr(X, "index", None))


def _band_coords(X: "xr.DataArray", band: Any) -> Coords:
    """Return the coordinates on the band axis, also those that differ between joined images."""
    coords: dict[Any, Any] = {}
    for name, coord in X.coords.variables.items():
        if coord.dims == (band,):
            coords[name] = coord.values, dict(coord.attrs)
        elif band in coord.dims:
            word, others = str(name).lower(), [dim for dim in coord.dims if dim != band]
            # Centers that vary across the image are a detector's smile, and no joined axes.
            is_axis = word in NAMES["wavelength"] and not any(map(GRID_AXES.get, others))
            if is_axis or word in NAMES["good_band"]:
                rows = coord.transpose(*others, band).values.reshape(-1, X.sizes[band])
                if is_axis and not np.allclose(rows, rows[0], SAME_WAVELENGTH, 0):
                    raise ValueError(
                        f"The wavelengths of X differ along {others[0]!r}; bring the parts onto "
                        "the same ones with BandResampler before you join them."
                    )
                values = rows[0] if is_axis else np.nan_to_num(rows).all(axis=0)
                coords[name] = values, dict(coord.attrs)
    return coords


def unpack(X: Cube) -> tuple[Any, Bands]:
    """Return the values of X with bands last, without reading lazy ones, and its bands."""
    if is_dataarray(X):
        dims = ordered_dims(X)
        variable = X.variable if dims == X.dims else X.variable.transpose(*dims)
        coords = _band_coords(X, dims[-1])
        if variable.chunks is not None:
            data = variable.data
        else:  # xarray has no public way to ask whether `.data` would read a whole file
            data = _numeric(variable.data) if getattr(variable, "_in_memory", False) else variable
        return data, Bands.of_coords(variable.shape[-1], coords, X.attrs, dims[-1])
    if is_dataframe(X):
        values = X.to_numpy()
        if values.dtype.kind not in "fiub":  # a column of text is best refused by its name
            check_frame(X)
        data = values if values.dtype.kind in "fiub" else _numeric(X)
        return data, Bands.of_columns(np.asarray(X.columns), attrs_of(X).get("wavelength_units"))
    data = X if is_dask(X) else _numeric(X)
    if data.ndim < 2:
        raise ValueError(
            f"Expected 2D array or more, got {data.ndim}D array instead: X must be (pixels, "
            "bands), (rows, cols, bands) or (frames, rows, cols, bands). Reshape your data with "
            "X.reshape(1, -1) if it is one spectrum, or a Series with X.to_frame().T."
        )
    return data, Bands(data.shape[-1])


def attrs_after(X: Cube, same_values: bool, same_bands: bool) -> dict[Any, Any]:
    """Return the attributes that still hold for a result."""
    return {
        key: item
        for key, item in X.attrs.items()
        if key not in Packing.KEYS
        and (same_values or not (key in VALUE_ATTRS or str(key).startswith("STATISTICS_")))
        and (same_bands or not _BAND_ATTRS.fullmatch(str(key)))
    }


def _pack_dataarray(
    X: "xr.DataArray", values: Any, bands: Bands | None, same_values: bool
) -> "xr.DataArray":
    import xarray as xr

    *leading, band = dims = ordered_dims(X)
    attrs = attrs_after(X, same_values, same_bands=bands is None and values.ndim == X.ndim)
    if bands is None and values.ndim == X.ndim:
        out = X.copy(deep=False, data=values.transpose([dims.index(dim) for dim in X.dims]))
        out.attrs = attrs
    else:
        coords: dict[Any, Any] = {
            name: coord for name, coord in X.coords.variables.items() if band not in coord.dims
        }
        if bands is None:
            out = xr.DataArray(values, coords, leading, X.name, attrs)
        else:
            new = bands.dim or (band if "wavelength" in bands.coords else "band")
            coords |= {name: (new, *coord) for name, coord in bands.coords.items()}
            out = xr.DataArray(values, coords, (*leading, new), X.name, attrs)
        out.name = X.name  # None would become the key of a Dask array
        if dims != X.dims:
            order = [dim if dim != band else out.dims[-1] for dim in X.dims]
            out = out.transpose(*(order if bands else (dim for dim in X.dims if dim != band)))
    if not Packing.KEYS.isdisjoint(out.coords):
        out = out.drop_vars(Packing.KEYS, errors="ignore")
    out.encoding = {key: X.encoding[key] for key in ["grid_mapping"] if key in X.encoding}
    if values.dtype.kind == "f":  # where xarray keeps it for masked data, and rioxarray looks
        out.encoding["_FillValue"] = np.nan
    return out


def _pack_dataframe(X: Any, values: Array, bands: Bands | None) -> Any:
    if values.ndim == 1:  # scikit-learn's predictions are arrays
        return values
    columns = X.columns
    if bands is not None:
        columns = bands.wavelengths if bands.names is None else list(bands.names)
    if is_pandas(X):
        frame = sys.modules["pandas"].DataFrame(values, X.index, columns, copy=False)
        frame.attrs = attrs_after(X, False, bands is None or "wavelength" in bands.coords)
        return frame
    schema = None if columns is None else [str(column) for column in columns]
    return sys.modules["polars"].DataFrame(values, schema=schema, orient="row")


def pack(X: Cube, values: Any, bands: Bands | None, *, same_values: bool) -> Cube:
    """Return `values`, which have the leading shape of X, in the container of X."""
    if is_dataarray(X):
        return _pack_dataarray(X, values, bands, same_values)
    return _pack_dataframe(X, values, bands) if is_dataframe(X) else values
