"""The score images and the loadings of a projector."""

from typing import Any

import numpy as np

from skhyper._core import Array, Bands, Cube, Floats, Spectra, check_number
from skhyper.pipeline import CompiledPipeline, predict_map

from ._axes import set_plain_text, show
from ._classes import PALETTE
from ._curves import BandAxis
from ._mapping import SAMPLE_SIZE, fit_limits
from ._plot_image import visible_part

_COLUMNS = 4


def _loadings(model: Any) -> tuple[Floats | None, Bands | None]:
    """Return the components of the last step of `model` as rows, and the bands that it knows."""
    step = CompiledPipeline(model)._steps[-1]
    bands = Bands(**step.bands_in_) if hasattr(step, "bands_in_") else None
    if hasattr(step, "components_"):
        return np.asarray(step.components_), bands
    if (columns := getattr(step, "x_loadings_", getattr(step, "scalings_", None))) is not None:
        return np.asarray(columns).T, bands  # of PLS or LDA
    if (inner := getattr(step, "transformer_", getattr(step, "projector_", None))) is None:
        return None, bands
    loadings, own = _loadings(inner)
    if own is None and bands and loadings is not None and loadings.shape[1] == bands.good.sum():
        own = bands.take(bands.good)  # Pixelwise hides the bad bands from its transformer
    return loadings, own or bands


def new_axes(n_kinds: int, n_components: int) -> Array:
    """Return ``(n_kinds, n_components)`` axes in rows of four, each loading under its image."""
    import matplotlib.pyplot as plt

    n_cols = min(n_components, 3 if n_components in (5, 6, 9) else _COLUMNS)
    n_rows = -(-n_components // n_cols)
    heights = [2.7, 1.7][:n_kinds] * n_rows
    figure = plt.figure(figsize=(3.4 * n_cols, sum(heights) + 0.2), layout="constrained")
    grid = figure.add_gridspec(len(heights), n_cols, height_ratios=heights)
    axes = np.empty((n_kinds, n_components), object)
    for kind, index in np.ndindex(axes.shape):
        axes[kind, index] = figure.add_subplot(
            grid[index // n_cols * n_kinds + kind, index % n_cols]
        )
    return axes


def _draw_scores(ax: Any, scores: Floats, image: Any) -> None:
    sample = scores.flat[Spectra.spread(scores.size, SAMPLE_SIZE)]
    sample = sample[np.isfinite(sample)]
    low, high = fit_limits(sample[:, None], "channel")[:, 0] if len(sample) else (None, None)
    artist = show(ax, scores, image, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
    ax.figure.colorbar(artist, cax=ax.inset_axes((1.03, 0, 0.05, 1)), extend="both")


def plot_components(
    model: Any,
    X: Cube = None,
    *,
    n_components: int = 4,
    max_size: int | None = 512,
    axes: Any = None,
) -> Array:
    """Draw the leading components of a projector, as score images and as loadings.

    Parameters
    ----------
    model : fitted transformer, or array-like of shape (rows, cols, n_scores)
        A projector such as `NAPCA` or scikit-learn's ``PCA``, or a pipeline that ends in one. Or
        the scores that one has given, of which only the images are drawn.
    X : array-like of shape (rows, cols, n_bands), optional
        An image to project. Without one only the loadings are drawn; a table lends its wavelengths.
    n_components : int, default=4
        The most components to draw.
    max_size : int or None, default=512
        Most rows, and most columns, to read and draw; a larger image is strided.
    axes : array-like of Axes, optional
        Where to draw: one for each image and then one for each loading; by default in a new figure.

    Returns
    -------
    ndarray of Axes
        One column for each component, with a row of images, a row of loadings, or both.

    Notes
    -----
    The colors of each image span its 2nd to its 98th percentile.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from sklearn.decomposition import PCA
    >>> from skhyper.display import plot_components
    >>> cube = np.random.default_rng(0).random((30, 40, 8))
    >>> pca = PCA(2).fit(cube.reshape(-1, 8))
    >>> plot_components(pca, cube, axes=Figure().subplots(2, 2)).shape
    (2, 2)
    """
    check_number("n_components", n_components, 1, integer=True)
    is_model = hasattr(model, "fit")
    if not is_model and X is not None:
        raise TypeError("With X, the first argument must be a fitted transformer.")
    loadings, bands = _loadings(model) if is_model else (None, None)
    image = scores = names = None
    if is_model and X is not None and Spectra.of(X).is_table:
        bands, X = bands or Spectra.of(X).bands, None
    if X is not None or not is_model:
        image, visible = visible_part(X if is_model else model, max_size, "plot_components")
        if is_model:
            bands = bands or Spectra.of(visible).bands
            result = predict_map(model, visible, method="transform")
            visible = visible_part(result, None, "plot_components")[1]
        spectra = Spectra.of(visible)
        leading = spectra.read(bands=np.arange(min(n_components, spectra.n_bands)))
        scores, names = leading.reshape(*spectra.shape, -1), spectra.bands.coord("band")
    elif loadings is None:
        raise ValueError(f"{type(model).__name__} has no components_ to draw; give an image as X.")

    counts = [] if scores is None else [scores.shape[2]]
    counts += [] if loadings is None else [len(loadings)]
    shape = (len(counts), min(n_components, *counts))
    if axes is not None and np.size(axes) != np.prod(shape):
        raise ValueError(
            f"axes holds {np.size(axes)} axes; this plot needs {shape[0]} x {shape[1]}."
        )
    grid = new_axes(*shape) if axes is None else np.reshape(axes, shape)
    for index, column in enumerate(grid.T):
        named = names is not None and names.dtype.kind in "OU"
        title = names[index] if names is not None and named else f"Component {index + 1}"
        set_plain_text(column[0].title, str(title))
        if scores is not None:
            _draw_scores(column[0], scores[..., index], image)
        if loadings is not None:
            known = bands if bands and bands.n == loadings.shape[1] else Bands(loadings.shape[1])
            column[-1].axhline(0, color="0.8", linewidth=0.8)
            BandAxis(column[-1], known).line(loadings[index], color=PALETTE[0], linewidth=1)
            column[-1].set_ylabel("Loading")
    return grid
