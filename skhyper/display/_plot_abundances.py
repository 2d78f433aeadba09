"""The maps of an unmixing, and its endmembers."""

from typing import Any

import numpy as np

from skhyper._core import Array, Bands, Cube, Spectra, check_number
from skhyper.pipeline import CompiledPipeline, predict_map

from ._axes import set_plain_text, show
from ._classes import PALETTE
from ._curves import BandAxis
from ._plot_components import new_axes
from ._plot_image import visible_part


def plot_abundances(
    model: Any,
    X: Cube = None,
    *,
    n_endmembers: int = 12,
    max_size: int | None = 512,
    axes: Any = None,
) -> Array:
    """Draw a map of each endmember's abundance, all on one color scale.

    Parameters
    ----------
    model : fitted Unmixer, or array-like of shape (rows, cols, n_endmembers)
        An `Unmixer` or a pipeline that ends in one, whose endmembers are drawn under their maps.
        Or the abundances that one has given.
    X : array-like of shape (rows, cols, n_bands), optional
        The image to unmix, with a model.
    n_endmembers : int, default=12
        The most maps to draw. Of more endmembers, the most abundant are shown.
    max_size : int or None, default=512
        Most rows, and most columns, to read and draw; a larger image is strided.
    axes : array-like of Axes, optional
        Where to draw: one for each map and then one for each spectrum; by default in a new figure.

    Returns
    -------
    ndarray of Axes
        One column for each endmember, with a row of maps and, for a model, a row of spectra.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from skhyper.display import plot_abundances
    >>> abundances = np.random.default_rng(0).dirichlet([1, 1, 1], (30, 40))
    >>> plot_abundances(abundances, axes=Figure().subplots(1, 3)).shape
    (1, 3)
    """
    check_number("n_endmembers", n_endmembers, 1, integer=True)
    unmixer = CompiledPipeline(model)._steps[-1] if hasattr(model, "fit") else None
    if (X is None) != (unmixer is None) or not (X is None or hasattr(unmixer, "endmembers_")):
        raise TypeError("Give plot_abundances the abundances alone, or an Unmixer and an image.")
    image, visible = visible_part(model if X is None else X, max_size, "plot_abundances")
    if unmixer is not None:
        visible = predict_map(model, visible, method="transform")
    spectra = Spectra.of(visible)
    values = spectra.read()
    names = getattr(unmixer, "endmember_names_", spectra.bands.coord("band"))
    if names is None or names.dtype.kind not in "OU":
        names = [f"endmember{k}" for k in range(spectra.n_bands)]
    shown = np.arange(spectra.n_bands)
    if len(shown) > n_endmembers:
        shown = np.argsort(-np.nansum(values, axis=0), kind="stable")[:n_endmembers]

    shape = 1 + (unmixer is not None), len(shown)
    if axes is not None and np.size(axes) != np.prod(shape):
        raise ValueError(
            f"axes holds {np.size(axes)} axes; this plot needs {shape[0]} x {shape[1]}."
        )
    grid = new_axes(*shape) if axes is None else np.reshape(axes, shape)
    maps = values[:, shown].reshape(*spectra.shape, -1)
    finite = np.append(maps[np.isfinite(maps)], 0)
    top = max(float(np.quantile(finite, 0.99)), 1.0)  # amounts without a sum of 1 may be larger
    for index, (column, k) in enumerate(zip(grid.T, shown, strict=True)):
        set_plain_text(column[0].title, str(names[k]))
        artist = show(column[0], maps[..., index], image, vmin=0, vmax=top, interpolation="nearest")
        artist.set_cmap("viridis")
        column[0].locator_params(axis="x", nbins=2)  # more map coordinates would overlap
        if unmixer is not None:
            curves = BandAxis(column[1], Bands(**unmixer.bands_in_))
            curves.line(unmixer.endmembers_[k], color=PALETTE[0], linewidth=1)
            if index:
                column[1].sharey(grid[1, 0])
    beyond = int(finite.min() < -1e-6) + 2 * int(finite.max() > top + 1e-6)
    extend = ("neither", "min", "max", "both")[beyond]
    grid[0, 0].figure.colorbar(artist, ax=grid, shrink=0.7, extend=extend, label="Abundance")
    return grid
