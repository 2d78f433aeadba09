"""Lay labels, masks and object maps onto the pixels of X."""

from typing import Any

import numpy as np

from ._types import Array, Cube
from .containers import GRID_AXES, is_dataarray, ordered_dims


def _same_grid(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind != "f" or theirs.dtype.kind not in "fiu" or len(ours) < 2:
        return np.array_equal(ours, theirs)
    return bool(np.abs(ours - theirs).max() <= 0.01 * np.abs(np.diff(ours)).min())


def _by_name(values: Any, source: Any, name: str) -> Any:
    """Return a DataArray's variable on the dimensions of `source`; None if the names differ."""
    dims = ordered_dims(source)[:-1]
    of_axis = {GRID_AXES[dim]: dim for dim in dims if dim in GRID_AXES}
    own = [dim if dim in dims else of_axis.get(GRID_AXES.get(dim, -1)) for dim in values.dims]
    for key in values.coords.keys() & source.coords.keys():
        ours, theirs = values.coords.variables[key], source.coords.variables[key]
        on_grid = key in values.dims or key in source.dims
        comparable = on_grid and ours.ndim == 1 and ours.shape == theirs.shape
        if comparable and ours is not theirs and not _same_grid(ours.values, theirs.values):
            raise ValueError(
                f"{name} and X differ in their {key!r} coordinate; bring them onto one grid, as "
                f"with {name}.reindex_like(X, method='nearest')."
            )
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
