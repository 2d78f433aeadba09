"""Several frames of a video side by side, in the same colors."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from numpy.typing import ArrayLike

from skhyper._core import Array, Cube, Ints, Labels, Legend, Spectra, check_number

from ._axes import as_grid, axes_or_new, quantity, set_plain_text, strides, with_bands
from ._plot_image import own_colors, plot_image
from ._plot_map import draw_classes, draw_scores, read_map

N_FRAMES = 6
MAX_FRAMES = 100


def _chosen(frames: ArrayLike | None, n_frames: int) -> Ints:
    if frames is None:
        return np.unique(np.linspace(0, n_frames - 1, N_FRAMES).round().astype(int))
    chosen = np.ravel(frames)
    listed = chosen.dtype.kind in "iu" and 0 < len(chosen) <= MAX_FRAMES
    if not listed or chosen.min() < -n_frames or chosen.max() >= n_frames:
        raise ValueError(
            f"frames={frames!r} is invalid; give 1 to {MAX_FRAMES} indices below {n_frames}."
        )
    return np.asarray(chosen % n_frames)


def _title(video: Any, frame: int) -> str:
    if isinstance(video, xr.DataArray) and video.dims[0] in video.coords:
        name = str(video.dims[0])
        label = video[name].to_index()[frame]
        return f"{name.capitalize()} {label:{'.7g' if video[name].dtype.kind == 'f' else ''}}"
    return f"Frame {frame}"


def plot_video(
    X: Cube,
    mapping: Any = None,
    *,
    frames: ArrayLike | None = None,
    n_cols: int | None = None,
    cmap: str | Colormap = "viridis",
    max_size: int | None = 256,
    ax: Axes | None = None,
) -> Axes:
    """Draw frames of a video side by side; a value has the same color in all of them.

    Parameters
    ----------
    X : array-like of shape (n_frames, rows, cols, n_bands) or (n_frames, rows, cols)
        A video, or one map for each frame. Only the frames shown are read, and missing pixels are
        transparent.
    mapping : transformer, optional
        A mapping to RGB, as in `plot_image`. Unless it is fitted, it learns from all the frames
        shown together.
    frames : array-like of int, optional
        The frames to show, at most 100; by default six that are evenly spaced.
    n_cols : int, optional
        Frames in each row; by default about as many as there are rows.
    cmap : str or Colormap, default="viridis"
        Colors of scores and of a single band. Classes are drawn as by `plot_map`.
    max_size : int or None, default=256
        Most rows, and most columns, to read of each frame; a larger frame is strided.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold all the frames, as one image.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skhyper.datasets import make_video
    >>> from skhyper.display import plot_video
    >>> video = make_video(3, random_state=0).video
    >>> [text.get_text() for text in plot_video(video, ax=Figure().subplots()).texts]
    ['Frame 0', 'Frame 1', 'Frame 2']
    """
    needs = (
        "plot_video needs a video (frames, rows, cols, bands) or maps (frames, rows, cols), but "
        "{}. Use plot_image for one frame."
    )
    video = as_grid(X, 3, needs, bare_map=True)
    chosen = _chosen(frames, len(video))
    if n_cols is None:
        n_cols = len(chosen) if len(chosen) <= 3 else int(np.ceil(np.sqrt(len(chosen))))
    check_number("n_cols", n_cols, 1, integer=True)
    n_cols = min(n_cols, len(chosen))
    visible = video[(slice(None), *strides(video.shape[1:3], max_size))][chosen]
    height, width = visible.shape[1:3]
    # Each frame has a strip above it for its title and a gap to its right.
    strip, gap = 1 + max(height, width * n_cols // 3) // 6, 1 + width // 30
    shape = -(-len(chosen) // n_cols) * (strip + height), n_cols * (width + gap) - gap
    corners = [
        (strip + k // n_cols * (strip + height), k % n_cols * (width + gap))
        for k in range(len(chosen))
    ]

    def sheet(tiles: Array, fill: Any) -> Array:
        out = np.full((*shape, *tiles.shape[3:]), fill, tiles.dtype)
        for (top, left), tile in zip(corners, tiles, strict=True):
            out[top : top + height, left : left + width] = tile
        return out

    ax = axes_or_new(ax, (8, float(np.clip(8 * shape[0] / shape[1], 2, 10))))
    if visible.shape[3:] in ((), (1,)) and mapping is None:
        maps = visible if visible.ndim == 3 else visible[..., 0]
        labels, are_classes = read_map(maps, None, Legend(), "auto", "auto")
        labels = Labels(sheet(labels.values, 0), sheet(labels.known, False), labels.legend)
        if are_classes:
            draw_classes(ax, labels, labels.values, Legend(), legend=True)
        else:
            draw_scores(ax, labels, labels.values, quantity(maps, ""), cmap=cmap)
    else:
        spectra = Spectra.of(with_bands(visible, 3))
        colors = own_colors(spectra) if mapping is None else None
        values = (spectra.read() if colors is None else colors).reshape(*spectra.shape, -1)
        coords = {name: ("band", *coord) for name, coord in spectra.bands.coords.items()}
        image = xr.DataArray(sheet(values, np.nan), coords, ("row", "col", "band"))
        image.attrs["units"] = spectra.attrs.get("units")
        plot_image(image, mapping, max_size=None, ax=ax)
    for (top, left), frame in zip(corners, chosen, strict=True):
        label = ax.text(
            left + (width - 1) / 2, top - 0.5, "", ha="center", va="bottom", size="small"
        )
        set_plain_text(label, _title(video, frame))
    ax.set_axis_off()
    return ax
