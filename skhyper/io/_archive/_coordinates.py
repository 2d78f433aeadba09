"""The dimensions, coordinates and attributes of an archive, as arrays and JSON."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Array, Cube, Packing, as_spectra, containers, warn

from ._store import Store, open_array

_OUTER_DIM = {2: "row", 3: "frame"}


def as_dataarray(X: Cube) -> xr.DataArray:
    """Return X as a DataArray, without reading it. A DataFrame's labels become coordinates."""
    if containers.is_dataarray(X):
        stacks = [dim for dim in X.dims if dim in X.xindexes and X.xindexes.is_multi(dim)]
        return X.reset_index(stacks) if stacks else X  # type: ignore[no-any-return]
    out = as_spectra(X)
    if hasattr(X, "columns") and "wavelength" not in out.coords:
        out = out.assign_coords(band=np.asarray(X.columns))
    if hasattr(X, "columns") and hasattr(X, "index"):
        levels = X.index.to_frame(name="pixel") if X.index.nlevels == 1 else X.index.to_frame()
        out = out.assign_coords({name: ("pixel", np.asarray(levels[name])) for name in levels})
    return out


def stacked(block: Cube) -> xr.DataArray:
    """Return a line as an image of one row, or an image as a video of one frame."""
    X = as_dataarray(block)
    if X.ndim not in _OUTER_DIM:
        raise ValueError(
            f"stack=True takes lines (cols, bands) or frames (rows, cols, bands), but a block has "
            f"the shape {X.shape}."
        )
    dim = _OUTER_DIM[X.ndim]
    if dim == "row" and "pixel" in X.dims:
        X = X.swap_dims(pixel="col")
    # Scalars, such as the time of a frame, become coordinates along the new dimension.
    scalars = {name: coord.variable for name, coord in X.coords.items() if not coord.ndim}
    out = X.drop_vars(list(scalars)).expand_dims(dim)
    return out.assign_coords({name: coord.set_dims(dim) for name, coord in scalars.items()})


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    raise TypeError


def _json_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    out = {}
    for name, value in attrs.items():
        try:
            out[str(name)] = json.loads(json.dumps(value, default=_plain))
        except (TypeError, ValueError):
            message = f"The attribute {name!r} has no form in JSON and is stored as text."
            warn(message)
            out[str(name)] = str(value)
    return out


def _storable(name: object, values: Array) -> Array:
    kind = values.dtype.kind
    if kind in "biufMm":
        return values.astype(values.dtype.newbyteorder("="))
    if kind in "UT" or (kind == "O" and all(isinstance(item, str) for item in values.flat)):
        return values.astype(np.dtypes.StringDType())
    raise ValueError(
        f"The coordinate {name!r} holds {values.dtype} values, and an archive holds only numbers, "
        f"times and text; convert it, or drop it with X.drop_vars({name!r})."
    )


class Coordinates:
    """The labels of the first block, which later blocks extend along its first dimension."""

    def __init__(self, X: xr.DataArray) -> None:
        self.dims = containers.ordered_dims(X)
        self.shape = tuple(X.sizes[dim] for dim in self.dims)
        self.coords = self._coords(X)
        self.units = X.attrs.get("units")
        # Measured values are stored, so what described the stored numbers no longer holds.
        attrs = {key: value for key, value in X.attrs.items() if key not in Packing.KEYS}
        self.description = {
            "name": None if X.name is None else str(X.name),
            "dims": [str(dim) for dim in self.dims],
            "order": [self.dims.index(dim) for dim in X.dims],
            "attrs": _json_attrs(attrs),
            "coords": [
                {"name": str(name), "dims": dims, "attrs": _json_attrs(X.coords[name].attrs)}
                for name, (dims, _) in self.coords.items()
            ],
        }

    def _coords(self, X: xr.DataArray) -> dict[Any, tuple[tuple[Any, ...], Array]]:
        coords = {}
        for name, coord in X.coords.variables.items():
            if name in Packing.KEYS:
                continue
            dims = tuple(dim for dim in self.dims if dim in coord.dims)
            coords[name] = dims, _storable(name, coord.transpose(*dims).values)
        return coords

    def check(self, X: xr.DataArray) -> None:
        """Refuse a block that does not continue the first one."""
        dims = containers.ordered_dims(X)
        shape = tuple(X.sizes[dim] for dim in dims)
        if (dims, shape[1:]) != (self.dims, self.shape[1:]):
            raise ValueError(
                f"A block has the sizes {dict(X.sizes)} and the first had "
                f"{dict(zip(self.dims, self.shape, strict=True))}; blocks may differ only along "
                "their first dimension."
            )
        if not np.array_equal(np.asarray(X.attrs.get("units")), np.asarray(self.units)):
            raise ValueError(
                f"A block has units={X.attrs.get('units')!r} and the first had {self.units!r}; "
                "bring the blocks to the same units."
            )
        coords = self._coords(X)
        for name in {**self.coords, **coords}:
            if name not in coords or name not in self.coords:
                fault = "is not in every block"
            elif (given := coords[name])[0] != (first := self.coords[name])[0]:
                fault = "changes its dimensions"
            elif self.dims[0] in first[0]:
                if _holds(first[1].dtype, given[1]):
                    continue
                fault = f"changes from {first[1].dtype} to {given[1].dtype}"
            elif np.array_equal(first[1], given[1], equal_nan=first[1].dtype.kind in "fMm"):
                continue
            else:
                fault = "differs from that of the first block"
            raise ValueError(
                f"The coordinate {name!r} {fault}; make the blocks agree or drop it. With "
                "stack=True each block may have a scalar coordinate of its own."
            )

    def write(self, X: xr.DataArray, store: Store) -> None:
        """Store the coordinates of a block."""
        coords = self._coords(X)
        for index, name in enumerate(self.coords):
            dims, values = coords[name]
            grows = self.dims[0] in dims
            if grows or f"coord-{index}" not in store.arrays:
                length = max(1, 2**14 // math.prod(values.shape[1:]))
                length = length if grows else max(values.shape[:1], default=1)
                store.append(f"coord-{index}", values.astype(self.coords[name][1].dtype), length)


def _holds(dtype: np.dtype[Any], values: Array) -> bool:
    if values.dtype == dtype:
        return True
    return bool(
        np.can_cast(values.dtype, dtype, "same_kind") and (values.astype(dtype) == values).all()
    )


def read_coords(
    folder: Path, description: Mapping[str, Any], sizes: Mapping[str, int]
) -> dict[str, xr.Variable]:
    """Return the coordinates of an archive, cut to the part of it that is whole."""
    coords = {}
    for index, coord in enumerate(description["coords"]):
        array = open_array(folder, f"coord-{index}")
        shape = [sizes[dim] for dim in coord["dims"]]
        needed = math.prod(
            -(-size // chunk) for size, chunk in zip(shape, array.chunks, strict=True)
        )
        if sum(file.is_file() for file in (folder / f"coord-{index}").rglob("*")) <= needed:
            raise ValueError(f"the coordinate {coord['name']!r} lacks chunks")
        values = np.asarray(array[tuple(slice(size) for size in shape)])
        if values.dtype.kind == "T":
            values = np.array(values.tolist(), dtype=str)
        coords[coord["name"]] = xr.Variable(coord["dims"], values, coord["attrs"])
    return coords
