"""Maps of classes and of scores."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from skhyper._core import Cube, Labels, Legend, Spectra, check_choice, check_number

from ._axes import add_legend, as_grid, axes_or_new, quantity, set_plain_text, show, strides
from ._classes import PALETTE, PerClass, colors_of, given_legend, labels_to_draw, names_of
from ._plot_image import plot_image, visible_part


def read_map(
    values: Any, grid: Spectra | None, given: Legend, background: Any, kind: str
) -> tuple[Labels, bool]:
    """Return the values of a map, and whether they are to be drawn as classes."""
    if kind != "scores":
        labels = labels_to_draw(values, grid, given, background)
        if kind == "labels" or labels.values.dtype.kind not in "iuf":
            return labels, True
        if not labels.are_classes:
            return labels, False
        named = given.names or given.colors or labels.legend.names or labels.legend.colors
        if named or labels.legend.unknown is not None or len(labels.classes) <= len(PALETTE) + 1:
            return labels, True
    scores = Labels.of(values, grid, background=None if background == "auto" else background)
    if scores.values.dtype.kind not in "biuf":
        raise ValueError(f"Scores must be numbers, not {scores.values.dtype}; use kind='labels'.")
    return scores, False


def draw_classes(
    ax: Axes, labels: Labels, image: Any, given: Legend, legend: bool, **options: Any
) -> None:
    """Draw labels of shape ``(rows, cols)`` on the axes of `image`."""
    palette = colors_of(labels.classes, labels.legend, given)
    table = np.zeros((len(palette) + 1, 4), np.uint8)  # the last row is for unlabeled pixels
    table[:-1] = np.rint(255 * np.column_stack([palette, np.ones(len(palette))]))
    picture = table.view(np.uint32)[labels.codes]  # one lookup a pixel, and not four
    show(ax, picture.view(np.uint8), image, interpolation="nearest", **options)
    if legend:
        handles = (Patch(facecolor=color, edgecolor="0.3", linewidth=0.4) for color in palette)
        add_legend(ax, handles, names_of(labels.classes, labels.legend, given))


def draw_scores(ax: Axes, scores: Labels, image: Any, title: str | None, **options: Any) -> None:
    """Draw scores on the axes of `image`, with a color bar unless `title` is None."""
    masked = np.ma.array(scores.values, mask=~scores.known)
    artist = show(ax, masked, image, interpolation="nearest", **options)
    if title is not None:
        set_plain_text(ax.figure.colorbar(artist, ax=ax).ax.yaxis.label, title)


def plot_map(
    values: ArrayLike,
    *,
    over: Cube = None,
    alpha: float = 0.5,
    class_names: PerClass = None,
    class_colors: PerClass = None,
    background: Any = "auto",
    kind: Literal["auto", "labels", "scores"] = "auto",
    legend: bool = True,
    cmap: str | Colormap = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    max_size: int | None = 2048,
    ax: Axes | None = None,
) -> Axes:
    """Draw a map of classes with a legend, or a map of scores with a color bar.

    Missing and unlabeled pixels are transparent. Those that a model has rejected are "Unknown", in
    magenta.

    Parameters
    ----------
    values : array-like or DataArray of shape (rows, cols)
        Labels (integers, booleans or strings) or scores, such as those of `predict_map`.
    over : array-like of shape (rows, cols, n_bands), optional
        An image on the same grid, which is drawn below the map as by `plot_image`.
    alpha : float, default=0.5
        The opacity of a map that lies `over` an image.
    class_names : list, dict or DataArray, optional
        A list that the labels index, a dict from labels, or a label map that has
        ``attrs["class_names"]``. By default those of `values`.
    class_colors : list, dict or DataArray, optional
        Matplotlib colors or RGB triples from 0 to 255, given like `class_names`. By default those
        of the label map, or else a palette in which each label up to 32 has its own fixed color,
        0 is light gray and -1 is black.
    background : label, "auto" or None, default="auto"
        A label to leave transparent. ``"auto"`` takes 0 in a map of classes, unless the map's
        legend or `class_names` makes it a class.
    kind : {"auto", "labels", "scores"}, default="auto"
        ``"auto"`` takes whole numbers as labels if they have names or colors, or if there are at
        most 33 different ones.
    legend : bool, default=True
        Whether to add the color bar, or the legend of up to 40 classes.
    cmap : str or Colormap, default="viridis"
        Colors of scores.
    vmin, vmax : float, optional
        Scores at the two ends of `cmap`; by default the lowest and the highest.
    max_size : int or None, default=2048
        Most rows, and most columns, to read and draw; a larger map is strided.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold the map.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skhyper.display import plot_map
    >>> names = ["Unlabeled", "Corn", "Woods"]
    >>> ax = plot_map([[0, 1], [2, 2]], class_names=names, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['Corn', 'Woods']
    """
    check_choice("kind", kind, ("auto", "labels", "scores"))
    check_number("alpha", alpha, 0, 1)
    needs = (
        "plot_map needs one value for each pixel, of shape (rows, cols), but {}. Select one frame "
        "or score, use plot_components for several scores, or predict_map to apply a model."
    )
    if (image := as_grid(values, 2, needs, bare_map=True)).shape[2:] not in ((), (1,)):
        raise ValueError(needs.format(f"X has the shape {image.shape}"))
    image = image[..., 0] if image.ndim == 3 else image
    visible, frame, grid = image[strides(image.shape, max_size)], image, None
    if over is not None:
        frame, below = visible_part(over, max_size, "over")
        if frame.shape[:2] != image.shape:
            raise ValueError(
                f"The map has the shape {image.shape} and over has {frame.shape[:2]}; give the "
                "image that the map was made from, on the same grid."
            )
        grid = Spectra.of(below)
    given = given_legend(class_names, class_colors)
    labels, are_classes = read_map(visible, grid, given, background, kind)
    values, known = (one.reshape(visible.shape) for one in (labels.values, labels.known))
    labels = labels if grid is None else Labels(values, known, labels.legend)

    ax = axes_or_new(ax, (7.6, 4.8) if legend and are_classes else None)
    if over is not None:
        plot_image(frame, max_size=max_size, ax=ax)
    opacity = None if over is None else alpha
    if are_classes:
        draw_classes(ax, labels, frame, given, legend, alpha=opacity)
    else:
        title = quantity(image, "") if legend else None
        draw_scores(ax, labels, frame, title, cmap=cmap, vmin=vmin, vmax=vmax, alpha=opacity)
    return ax
