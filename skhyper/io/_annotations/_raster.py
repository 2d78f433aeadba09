"""Label rasters on the grid of the image, which may cover more or less than it does."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Array, Labels, Legend, Place

from ._classes import Classes, LabelMap, lookup
from ._colors import color_codes, from_colors
from ._grid import Grid

_LARGEST_CLASS = 2**53


def _overlap(own: Grid, grid: Grid) -> tuple[list[slice], list[slice]]:
    """Return the rows and columns that the two share: those of the raster, then the image's."""
    if own.place is None or grid.place is None:
        grid.check_size(*own.shape)
        return [slice(None)] * 2, [slice(None)] * 2
    moved = np.linalg.solve(own.place.matrix, grid.place.matrix)
    whole = np.diag(np.where(moved.diagonal() < 0, -1, 1))
    whole[:2, 2] = moved[:2, 2].round()
    nearest = replace(own.place, transform=tuple((own.place.matrix @ whole)[:2].ravel()))
    if nearest.mismatch(grid.place, grid.shape):
        raise ValueError(
            "it lies on another grid than like: the size, the corners or the coordinate system of "
            "the pixels differ. Pass it resampled, as with rioxarray's "
            "open_cube(path).squeeze().rio.reproject_match(like)."
        )
    theirs, ours = [], []
    for axis, size, own_size in zip((1, 0), grid.shape, own.shape, strict=True):
        edge, step = int(whole[axis, 2]), int(whole[axis, axis])
        first, last = np.clip(sorted([edge, edge + step * size]), 0, own_size).tolist()
        if first == last:
            return [slice(0, 0)] * 2, [slice(0, 0)] * 2
        theirs.append(slice(first, last))
        if step > 0:
            ours.append(slice(first - edge, last - edge))
        else:  # counted from the end, since -1 cannot mean "before the first"
            ours.append(slice(edge - first - 1 - size, edge - last - 1 - size, -1))
    return theirs, ours


def _padded(values: Array, where: list[slice], grid: Grid) -> Array:
    out = np.zeros((*grid.shape, *values.shape[2:]), values.dtype)
    out[*where] = values
    return out


def from_numbers(labels: Labels, classes: Classes) -> LabelMap:
    """Return measurements as floats, and whole numbers as the classes of those numbers."""
    legend = labels.legend
    if labels.values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {labels.values.dtype} values, and not real numbers.")
    if not labels.are_classes or (np.abs(labels.classes, dtype=float) >= _LARGEST_CLASS).any():
        if classes.names is not None:
            raise ValueError("it holds measurements, so leave out classes=.")
        return LabelMap(np.where(labels.known, labels.values, np.nan), Legend(fill=np.nan))
    found: list[Any] = [int(label) for label in labels.classes.tolist()]
    if labels.zero_is_open and classes.names is None:  # which is for labeled_pixels to settle
        table, fill = lookup(found)
        no_data = None if labels.known.all() else fill
        return LabelMap(table[labels.codes], replace(legend, unknown=None), no_data=no_data)
    unlabeled = {legend.fill, legend.unknown, *([] if legend.counts_zero() else [0])}
    every = found + sorted(legend.names.keys() - unlabeled - set(found))
    names, colors = ([own.get(k) for k in every] for own in (legend.names, legend.colors))
    is_class = [label != 0 or not labels.zero_is_open for label in every]
    table, legend = classes.number(every, names, colors, is_class=is_class)
    return LabelMap(table[labels.codes], legend)


def _read(raster: xr.DataArray, grid: Grid, classes: Classes) -> LabelMap:
    own = Grid.of(raster)
    theirs, ours = _overlap(own, grid)
    part = raster.isel(dict(zip(own.dims, theirs, strict=True))).transpose(*own.dims, ...)
    if part.ndim > 2:
        is_rgb = part.shape[2:] in ((3,), (4,)) and "wavelength" not in part.coords
        if not is_rgb or ((part < 0) | (part > 255) | (part % 1 > 0)).any():
            raise ValueError(
                f"it has the shape {raster.shape}; labels have one band, or 8-bit red, green and "
                "blue. To pick a band, pass open_cube(path).isel(band=...)."
            )
        values = part.values
        rgba = np.full((*values.shape[:2], 4), 255, np.uint8)
        rgba[..., : values.shape[2]] = np.nan_to_num(values)
        rgba[np.isnan(values).any(axis=2)] = 0
        result = from_colors(color_codes(_padded(rgba, ours, grid)), classes)
    else:
        labels = Labels.of(part, background="declared", name="the raster")
        values, known = (_padded(one, ours, grid) for one in (labels.values, labels.known))
        result = from_numbers(replace(labels, values=values, known=known), classes)
    return result if part.size else replace(result, miss="it lies beside the image")


def read_raster(raster: xr.DataArray, grids: list[Grid], classes: Classes) -> list[LabelMap]:
    """Return the map of each image; only the part of the raster that lies on it is read."""
    if not (dims := Place.dims_of(raster)):
        raise ValueError(f"it has the dimensions {raster.dims}, and no rows and columns.")
    raster = raster.squeeze([dim for dim, n in raster.sizes.items() if n == 1 and dim not in dims])
    return [_read(raster, grid, classes) for grid in grids]
