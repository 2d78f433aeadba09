"""Arrows that show the motion of one frame."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from skhyper._core import Cube, Spectra, check_number

from ._axes import as_grid, axes_or_new, axis_span, show, strides

N_ARROWS = 18  # along the longer side


def plot_flow(
    flow: Cube,
    *,
    step: int | None = None,
    vmax: float | None = None,
    cmap: str | Colormap = "YlGnBu",
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a flow as arrows over a map of its length; missing pixels are transparent.

    Parameters
    ----------
    flow : array-like of shape (rows, cols, 2)
        ``(d_row, d_col)`` in pixels, as `IDLEMotionCompensator.flow` gives it for one frame.
    step : int, optional
        The pixels from one arrow to the next; by default 18 arrows span the longer side.
    vmax : float, optional
        The motion that gets the last color and an arrow of `step` pixels; by default nearly the
        largest. Give the same to plots that are to be compared.
    cmap : str or Colormap, default="YlGnBu"
        Colors of the length.
    legend : bool, default=True
        Whether to add the color bar.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold the arrows.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skhyper.datasets import make_video
    >>> from skhyper.display import plot_flow
    >>> flow = make_video(2, random_state=0).flow[0]
    >>> plot_flow(flow, step=16, ax=Figure().subplots()).collections[0].N
    24
    """
    needs = "plot_flow needs a flow of shape (rows, cols, 2), but {}. Select one frame."
    if (field := as_grid(flow, 2, needs)).shape[2:] != (2,):
        raise ValueError(needs.format(f"X has the shape {field.shape}"))
    shape = field.shape[:2]
    step = -(-max(shape) // N_ARROWS) if step is None else step
    check_number("step", step, 1, integer=True)
    visible = Spectra.of(field[strides(shape, 1024)]).frame()
    length = np.ma.masked_invalid(np.hypot(visible[..., 0], visible[..., 1]))
    if vmax is None:
        moving = length.filled(0)[length.filled(0) > 0]
        vmax = float(np.percentile(moving, 99.9)) if moving.size else 1.0
    check_number("vmax", vmax, 0, above=True)

    ax = axes_or_new(ax)
    artist = show(ax, length, field, cmap=cmap, vmin=0, vmax=vmax, interpolation="nearest")
    sites = tuple(slice(min(step, size) // 2, None, step) for size in shape)
    arrows = np.ma.masked_invalid(Spectra.of(field[sites]).frame())
    (top, down, _), (left, across, _) = (axis_span(field, axis, shape[axis]) for axis in (0, 1))
    ax.quiver(
        left + across * np.arange(shape[1])[sites[1]],
        top + down * np.arange(shape[0])[sites[0]],
        across * arrows[..., 1],
        down * arrows[..., 0],
        angles="xy",
        scale_units="xy",
        scale=vmax / step,
        color="black",
        edgecolor="white",
        linewidth=0.4,
        width=0.007,
    )
    if legend:
        ax.figure.colorbar(artist, ax=ax, label="Motion (pixels)")
    return ax
