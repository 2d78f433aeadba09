"""Lay labels, masks and object maps onto the pixels of X."""

from typing import Any

import numpy as np

from ._place import Place
from ._types import Array, Cube
from .containers import GRID_AXES, is_dataarray, ordered_dims


def _same_grid(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind != "f" or theirs.dtype.kind not in "fiu" or len(ours) < 2:
        return np.array_equal(ours, theirs)
    return bool(np.abs(ours - theirs).max() <= 0.01 * np.abs(np.diff(ours)).min())


def _counts_pixels(coord: Array) -> bool:
    return coord.dtype.kind in "fiu" and coord[0] in (0, 0.5) and bool((np.diff(coord) == 1).all())


def _check_grid(values: Any, source: Any, name: str) -> None:
    """Refuse a DataArray whose place, or else whose coordinates, differ from those of `source`."""
    ours, theirs = Place.of(values), Place.of(source)
    fault = None
    if ours and theirs:
        dims: Any = Place.dims_of(source)
        fault = ours.mismatch(theirs, [source.sizes[dim] for dim in dims])
    settled = (*(Place.dims_of(values) or ()), "line", "sample", "y", "x")
    for key in sorted(values.coords.keys() & source.coords.keys(), key=str, reverse=True):
        given, own = values.coords.variables[key], source.coords.variables[key]
        on_grid = key in values.dims or key in source.dims or key in GRID_AXES
        if not (on_grid and given.ndim == 1 and given.shape == own.shape) or given is own:
            continue
        if key in settled and theirs and (not fault if ours else _counts_pixels(given.values)):
            continue
        if not _same_grid(given.values, own.values):
            fault = f"they differ in their {key!r} coordinate"
            break
    if fault:
        raise ValueError(
            f"{name} and X lie on different grids: {fault}. Crop and flip both alike, or resample "
            f"{name} with rioxarray's reproject_match. If they do match pixel by pixel, pass "
            f"{name}.values."
        )


def _by_name(values: Any, source: Any, name: str) -> Any:
    """Return a DataArray's variable on the dimensions of `source`; None if the names differ."""
    dims = ordered_dims(source)[:-1]
    of_axis = {GRID_AXES[dim]: dim for dim in dims if dim in GRID_AXES}
    own = [dim if dim in dims else of_axis.get(GRID_AXES.get(dim, -1)) for dim in values.dims]
    if values.coords or values.attrs:
        _check_grid(values, source, name)
    if None in own:
        return None
    variable = type(values.variable.to_base_variable())(own, values.values)
    return variable.set_dims({dim: source.sizes[dim] for dim in dims} | dict(variable.sizes))


def align(values: Any, source: Cube, shape: tuple[int, ...], name: str, per_frame: bool) -> Array:
    """Return one value for each pixel of `source`, whose pixels have `shape`, flat."""
    order = list(range(len(shape)))  # of the axes of `values`
    named = None
    if is_dataarray(values):
        values = values.isel(band=0) if values.sizes.get("band") == 1 else values
        if is_dataarray(source):
            named = _by_name(values, source, name)
        elif all(dim in GRID_AXES for dim in values.dims):
            named = values.transpose(*sorted(values.dims, key=GRID_AXES.__getitem__))
    if named is None and is_dataarray(source):  # a bare array lies as X does
        dims = ordered_dims(source)[:-1]
        order = [dims.index(dim) for dim in source.dims if dim in dims]
    values = values if named is None else named
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    expected = tuple(shape[axis] for axis in order)
    if per_frame and len(shape) == 3 and array.shape == expected[1:] and order[0] == 0:
        array = np.tile(array, (shape[0], 1, 1))
    if array.shape not in (expected, (np.prod(shape),)):
        raise ValueError(
            f"{name} has the shape {array.shape} and the pixels of X have {expected}: "
            "inconsistent numbers of samples. Give one value for each pixel."
        )
    flat: Array = array.reshape(expected).transpose(np.argsort(order)).reshape(-1)
    return flat
