"""What the plots share: their input, new axes, users' text and legends."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from skhyper._core import Cube, check_number, containers

MAX_LEGEND_ENTRIES = 40
MAX_ASPECT = 10  # a longer strip would be a hairline with square pixels
_NORTHINGS = {"lat", "latitude", "projection_y_coordinate"}


def as_grid(X: Cube, n_axes: int, needs: str, *, bare_map: bool = False) -> Any:
    """Return X, unread, with `n_axes` for (frames,) rows and columns, and then any bands.

    A DataArray may lack bands, and with `bare_map` a plain array too. `needs` is the error's text.
    """
    if isinstance(X, xr.DataArray):
        axes, bands = containers.GRID_AXES, containers.band_dims(X)[:1]
        named = {1, 2} <= {axes.get(dim) for dim in X.dims}
        if named and n_axes == 2:  # one frame or time is as good as none
            others = [dim for dim in X.dims if not (dim in bands or axes.get(dim))]
            X = X.squeeze([dim for dim in others if X.sizes[dim] == 1])
        if X.ndim > n_axes:
            X = X.transpose(*containers.ordered_dims(X))
        elif named:
            X = X.transpose(*sorted(X.dims, key=lambda dim: axes.get(dim, 0)))
        bare_map = (bare_map and n_axes == 2) or not (bands or "pixel" in X.dims)
    elif isinstance(X, xr.Dataset):
        raise ValueError(f"X is a Dataset; pick one of its variables {list(X)}, as in X[name].")
    elif not containers.is_dask(X):
        X = np.asanyarray(X)
    if 0 in X.shape:
        raise ValueError(f"X has the shape {X.shape}, so there is nothing to draw.")
    if X.ndim != n_axes + 1 and not (bare_map and X.ndim == n_axes):
        raise ValueError(needs.format(f"X has the shape {X.shape}"))
    return X


def with_bands(X: Any, n_axes: int) -> Any:
    """Give a map from `as_grid` an axis of one band, which reads it."""
    if X.ndim > n_axes:
        return X
    return X.expand_dims("band", axis=-1) if isinstance(X, xr.DataArray) else X[..., None]


def axes_or_new(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure that leaves room for a legend."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=figsize, layout="constrained")[1]


def set_plain_text(artist: Text, text: str) -> None:
    """Show `text` as it is, and never as mathematics or TeX."""
    artist.set(text=text, parse_math=False, usetex=False)


def add_legend(ax: Axes, handles: Iterable[Artist], names: Sequence[str]) -> None:
    """Put a legend to the right of the axes, unless it would be too long to read."""
    if not 0 < len(names) <= MAX_LEGEND_ENTRIES:
        return
    # The names go in afterwards, since Matplotlib drops those that start with an underscore.
    legend = ax.legend(
        list(handles),
        ["-"] * len(names),
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        ncols=1 + (len(names) - 1) // 20,
        frameon=False,
        fontsize="small",
        handlelength=1.2,
    )
    for artist, name in zip(legend.get_texts(), names, strict=True):
        set_plain_text(artist, name)


def quantity(X: object, default: str) -> str:
    """Return the name of the values of X with their unit, such as ``"Radiance (W/m2)"``."""
    attrs = getattr(X, "attrs", {})
    name = attrs.get("long_name")
    if isinstance(X, xr.DataArray) and (band := X.coords.get("band")) is not None:
        if band.size == 1 and band.dtype.kind in "OU":
            name = str(band.item())  # such as the name of an index
    if not isinstance(name, str):  # rioxarray keeps a tuple of band names there
        name = X.name if isinstance(X, xr.DataArray) and isinstance(X.name, str) else default
    return f"{name} ({attrs['units']})" if attrs.get("units") else name


def strides(shape: Sequence[int], max_size: int | None) -> tuple[slice, slice]:
    """Return the slices that leave at most `max_size` of the rows and of the columns."""
    if max_size is None:
        return slice(None), slice(None)
    check_number("max_size", max_size, 1, integer=True)
    rows, cols = (slice(None, None, -(-size // max_size)) for size in shape[:2])
    return rows, cols


def axis_span(image: object, axis: int, size: int) -> tuple[float, float, str | None]:
    """Return the first position, the spacing and the label of an evenly spaced coordinate."""
    if isinstance(image, xr.DataArray) and size > 1 and image.dims[axis] in image.coords:
        coord = image.coords[image.dims[axis]]
        if coord.dtype.kind in "iuf":
            steps = np.diff(coord.to_numpy().astype(np.float64))
            if steps[0] and np.allclose(steps, steps[0], rtol=1e-3):
                return float(coord[0]), float(steps.mean()), quantity(coord, "")
    return 0.0, 1.0, None


def show(ax: Axes, picture: NDArray[Any], image: Any, **options: Any) -> AxesImage:
    """Draw `picture`, a strided view of `image`, on axes that measure the whole of `image`."""
    edges, limits = [], []
    for index, (axis, default) in enumerate([(ax.yaxis, "Row"), (ax.xaxis, "Column")]):
        size, shown = image.shape[index], picture.shape[index]
        first, spacing, label = axis_span(image, index, size)
        start = first - spacing / 2
        edges.append((start, start + spacing * shown * -(-size // shown)))
        limits.append((start, start + spacing * size))
        set_plain_text(axis.label, label or f"{default} (pixels)")
        n_bins: Any = 5 if label else "auto"  # map coordinates are long numbers
        ticks = MaxNLocator(n_bins, steps=[1, 2, 5, 10], integer=not label, min_n_ticks=1)
        axis.set_major_locator(ticks)
    ratio = image.shape[0] / image.shape[1]
    options.setdefault("aspect", "equal" if 1 / MAX_ASPECT <= ratio <= MAX_ASPECT else "auto")
    artist = ax.imshow(picture, extent=(*edges[1], *edges[0][::-1]), origin="upper", **options)
    ax.set(xlim=limits[1], ylim=limits[0][::-1])
    if isinstance(image, xr.DataArray) and image.dims[0] in image.coords:
        rows = image[image.dims[0]]
        if {rows.name, rows.attrs.get("standard_name")} & _NORTHINGS:
            ax.set_ylim(*sorted(limits[0]))  # north is up, whichever way the rows run
    ax.grid(False)
    return artist
