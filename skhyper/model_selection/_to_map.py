"""From a value for each row of a labeled table back to maps."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import Array, Bands, Cube, Labels, Legend, Origin, Plan, Spectra, containers


def grid_of(image: Cube) -> dict[str, Any] | None:
    """Return what a map of an image needs to lie where it does; None for a bare array."""
    if not containers.is_dataarray(image):
        return None
    *dims, band = containers.ordered_dims(image)
    coords = image.coords.variables
    return {
        "dims": (*dims, "band"),
        "coords": {
            name: one for name, one in coords.items() if band not in one.dims and name != "object"
        },
        "attrs": containers.attrs_after(image, same_values=False, same_bands=False),
        "encoding": {key: image.encoding[key] for key in ["grid_mapping"] if key in image.encoding},
    }


def _blank(shape: tuple[int, ...], grid: dict[str, Any] | None) -> Spectra:
    import xarray as xr

    grid = dict(grid or {"dims": containers.DIMS[len(shape) + 1]})
    encoding = grid.pop("encoding", {})
    image = xr.DataArray(np.broadcast_to(np.float64(1), (*shape, 1)), **grid)
    image.encoding = encoding
    return Spectra.of(image)


def _blanks(table: Spectra, origin: Origin | None, images: Array) -> list[Spectra]:
    if origin is not None and origin.grids:
        return [
            _blank(one.shape, grid) for one, grid in zip(origin.images, origin.grids, strict=True)
        ]
    shape = tuple(table.attrs.get("image_shape", (-1,)))
    if -1 in shape or table.coord("frame") is not None:
        raise ValueError(
            "X does not remember the shape of its images, which arithmetic drops; pass the table "
            "as labeled_pixels gave it."
        )
    return [_blank(shape, None)] * (int(images.max()) + 1)


def _check_once(pixels: Array, values: Array, n_pixels: int) -> None:
    """Refuse different values for one pixel, of which a map would show only the last."""
    last = np.empty(n_pixels, np.intp)
    last[pixels] = rows = np.arange(len(pixels))
    hidden = np.flatnonzero(last[pixels] != rows)
    ours, theirs = values[hidden], values[last[pixels[hidden]]]
    if ((ours != theirs) & ((ours == ours) | (theirs == theirs))).any():
        raise ValueError(
            "Some rows of X lie at the same pixel and have different values, as when the tables "
            "of several images are joined. Make one table with labeled_pixels(images, maps)."
        )


def to_map(X: Cube, values: ArrayLike) -> Cube:
    """Put a value for each row of a labeled table back on its images.

    Parameters
    ----------
    X : DataArray of shape (n_pixels, n_bands)
        A table from `labeled_pixels`, or some of its rows.
    values : array-like of shape (n_pixels,) or (n_pixels, n_values)
        Labels, such as a report's ``predictions``, or numbers.

    Returns
    -------
    DataArray, or a list with one for each image
        On the image's grid. Other pixels are NaN, or have the fill of `predict_map`. Labels get
        their names and colors.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> X, y = sh.labeled_pixels(np.ones((2, 2, 5)), [[0, 3], [7, 0]])
    >>> sh.to_map(X, y / 2).values.tolist()
    [[nan, 1.5], [3.5, nan]]
    """
    table, origin = Spectra.of(X), Origin.of(X)
    rows, cols = (table.coord(name) if table.is_table else None for name in ("row", "col"))
    if rows is None or cols is None or rows.dtype.kind not in "iu" or cols.dtype.kind not in "iu":
        raise ValueError(
            "X must be a table whose pixels all have a row and col, from labeled_pixels."
        )
    if np.ndim(values) not in (1, 2) or np.shape(values)[0] != len(rows):
        raise ValueError(
            f"values has the shape {np.shape(values)}; give one for each of the {len(rows)} "
            "rows of X."
        )
    images, frames = (
        0 * rows if (one := table.coord(name)) is None else one for name in ("image", "frame")
    )
    given = Labels.of(values, background=None)
    # Rejected pixels are drawn, as they are for bare values.
    given = replace(given, known=given.known | (given.values == given.legend.unknown))
    known = np.unique(origin.labels) if origin and origin.labels is not None else np.empty(0)
    own = Labels.of(known, background=None).are_classes and len(known)
    unknown = Legend.unknown_beside(known) if own else None
    as_labeled = (
        own
        and given.values.dtype != bool
        and set(given.classes.tolist()) <= {*known.tolist(), unknown}
    )
    are_labels = given.values.ndim == 1 and (given.values.dtype.kind != "f" or as_labeled)
    maps = []
    for index, blank in enumerate(_blanks(table, origin, images)):
        inside, plan = images == index, Plan(blank)
        shape = blank.n_frames, *blank.shape[-2:]
        pixels = np.ravel_multi_index((frames[inside], rows[inside], cols[inside]), shape)
        _check_once(pixels, given.values[inside], blank.n_pixels)
        if are_labels:
            classes = known if as_labeled else given.classes
            rejects = as_labeled and unknown in given.classes.tolist()
            order = {label: code for code, label in enumerate([*classes.tolist(), unknown])}
            lookup = np.array([*(order[label] for label in given.classes.tolist()), -1])
            out = np.full(blank.n_pixels, -1)
            out[pixels] = lookup[given.codes[inside]]
            plan.legend = (
                Legend(origin.legend.names, origin.legend.colors)
                if origin and as_labeled
                else Legend()
            )
            plan.add_labels(plan.store(out), classes, unknown=unknown if rejects else None)
        else:
            dtype = np.result_type(given.values, np.float32)
            out = np.full((blank.n_pixels, *given.values.shape[1:]), np.nan, dtype)
            out[pixels] = np.where(given.known, given.values, np.nan)[inside]
            labeled = containers.is_dataarray(values) and out.ndim == 2
            plan.add(
                plan.store(out), containers.unpack(values)[1] if labeled else Bands(out.shape[-1])
            )
        maps.append(plan.run(blank, "predict"))
    return maps[0] if len(maps) == 1 else maps
