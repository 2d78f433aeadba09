"""Two scores of a projector against each other."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skhyper._core import Array, Bands, Cube, Ints, Labels, Plan, Spectra, check_number
from skhyper.pipeline import CompiledPipeline, predict_map

from ._axes import add_legend, axes_or_new, quantity, set_plain_text
from ._classes import PALETTE, PerClass, colors_of, given_legend, labels_to_draw, names_of

_MOST_CLASSES = 40  # whole numbers of more values than a legend holds are drawn as measurements


def _drawn(n_pixels: int, labels: Labels | None, by_class: bool, most: int) -> Ints:
    """Return the ascending positions of up to `most` pixels; only large classes are thinned."""
    if labels is None:
        return Spectra.spread(n_pixels, most)
    masks = (labels.codes == k for k in range(len(labels.classes))) if by_class else [labels.known]
    members = [np.flatnonzero(mask) for mask in masks]
    share, kept = most, []
    for rank, one in enumerate(sorted(members, key=len)):
        kept.append(one[Spectra.spread(len(one), max(share // (len(members) - rank), 1))])
        share -= len(kept[-1])
    return np.sort(np.concatenate(kept))


def _scores(model: Any, spectra: Spectra, pixels: Ints) -> tuple[Array, Bands]:
    """Return the scores of some pixels, and their names; of a file, only those are read."""
    if model is not None:
        if not hasattr(compiled := CompiledPipeline(model), "transform"):
            raise ValueError(
                f"{type(model).__name__} has no transform; give a projector, or the steps of a "
                "pipeline up to one, as in model[:-1]."
            )
        if compiled._extend(plan := Plan(spectra), "transform"):
            return plan.at(pixels), plan.bands
        spectra = Spectra.of(predict_map(model, spectra.source, method="transform"))
    return spectra.take(pixels), spectra.bands


def plot_scores(
    model: Any,
    X: Cube,
    y: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    class_names: PerClass = None,
    class_colors: PerClass = None,
    background: Any = "auto",
    max_points: int = 10_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw each spectrum as a point at two of its scores, colored by class or by measured value.

    Parameters
    ----------
    model : fitted transformer or None
        A projector such as `PLS`, `NAPCA` or scikit-learn's ``PCA``, or a pipeline that ends in
        one. With None, X holds the scores.
    X : array-like of shape (..., n_bands)
        A table, image or video. Missing pixels are left out.
    y : array-like of shape (...), optional
        The class or value of each pixel. Unlabeled ones are left out. Whole numbers count as
        classes if there are at most 40 different ones.
    components : pair of int, default=(0, 1)
        The positions of the scores on the two axes.
    class_names, class_colors : list, dict or DataArray, optional
        As in `plot_map`; by default those of `y`, or of the maps that X was labeled from.
    background : label, "auto" or None, default="auto"
        A label to leave out, as in `plot_map`.
    max_points : int, default=10000
        More pixels are thinned evenly, those of the largest classes first.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold the points.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import skhyper as sh
    >>> X, y = [[0, 1, 0], [1, 0, 0], [2, 2, 1], [4, 1, 3]], [0.5, 1.0, 2.5, 3.0]
    >>> ax = sh.display.plot_scores(sh.PLS(2).fit(X, y), X, y, ax=Figure().subplots())
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('pls0', 'pls1')
    """
    check_number("max_points", max_points, 1, integer=True)
    if np.shape(components) != (2,):
        raise ValueError(f"components={components!r} is invalid; give two positions, as (0, 1).")
    spectra, given = Spectra.of(X), given_legend(class_names, class_colors)
    labels = None if y is None else labels_to_draw(y, spectra, given, background)
    if labels is not None and not labels.known.any():
        raise ValueError("y labels no pixel: all of it is masked or background.")
    by_class = labels is not None and labels.are_classes
    if labels is not None and by_class and labels.values.dtype.kind in "fiu":
        by_class = bool(labels.legend.names or given.names) or len(labels.classes) <= _MOST_CLASSES
    pixels = _drawn(spectra.n_pixels, labels, by_class, max_points)
    scores, bands = _scores(model, spectra, pixels)
    if bands.n < 2:
        raise ValueError("There is only one score to draw; fit the model with n_components=2.")
    for position in components:
        check_number("components", position, 0, bands.n - 1, integer=True)
    points = scores[:, list(components)]
    if not len(kept := np.flatnonzero(np.isfinite(points).all(axis=1))):
        raise spectra.no_valid_pixels()
    kept = np.random.default_rng(0).permutation(kept)  # or the last class would hide the others
    (across, up), pixels = points[kept].T, pixels[kept]

    ax = axes_or_new(ax, (6.8, 4.8))
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.8", linewidth=0.8, zorder=0)
    style: dict[str, Any] = {"s": np.clip(8000 / len(pixels), 3, 30), "linewidths": 0}
    if labels is None:
        ax.scatter(across, up, color=PALETTE[0], **style)
    elif by_class:
        colors = colors_of(labels.classes, labels.legend, given, zero="0.4")
        ax.scatter(across, up, c=colors[labels.codes[pixels]], **style)
        handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors]
        add_legend(ax, handles, names_of(labels.classes, labels.legend, given))
    else:
        artist = ax.scatter(across, up, c=labels.values[pixels], cmap="viridis", **style)
        name = getattr(y, "name", None)
        bar = ax.figure.colorbar(artist, ax=ax)
        set_plain_text(bar.ax.yaxis.label, quantity(y, name if isinstance(name, str) else "y"))
    ax.locator_params(nbins=6)  # scores have long tick labels
    names = bands.coord("band")
    for axis, position in zip((ax.xaxis, ax.yaxis), components, strict=True):
        named = names is not None and names.dtype.kind in "OU"
        text = names[position] if names is not None and named else f"Component {position + 1}"
        set_plain_text(axis.label, str(text))
    return ax
