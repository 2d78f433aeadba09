"""Spectra against wavelength: one by one, or as class means with their spread."""

import operator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skhyper._core import (
    Block,
    Cube,
    Floats,
    Ints,
    Labels,
    Legend,
    Spectra,
    check_number,
    kernel,
    reduce_blocks,
)
from skhyper._core.containers import as_row, check_frame, is_dataarray, is_dataframe

from ._axes import add_legend, axes_or_new, quantity, set_plain_text
from ._classes import PALETTE, PerClass, colors_of, given_legend, labels_to_draw, names_of
from ._curves import BandAxis

MAX_CLASSES = 1000


@kernel
def _add_powers(pixels: Floats, codes: Ints, sums: Floats) -> None:
    for pixel in range(len(pixels)):
        code = codes[pixel]
        if code >= 0:
            counts, totals, squares = sums[0, code], sums[1, code], sums[2, code]
            for band in range(pixels.shape[1]):
                value = np.float64(pixels[pixel, band])
                finite = value - value == 0
                value = value if finite else np.float64(0)
                counts[band] += 1.0 if finite else 0.0
                totals[band] += value
                squares[band] += value * value


def _power_sums(block: Block, n_classes: int) -> Floats:
    sums = np.zeros((3, n_classes, block.values.shape[1]))
    codes = np.zeros(len(block.values), np.intp) if block.y is None else block.y.astype(np.intp)
    _add_powers(block.values, codes, sums)
    return sums


def class_profiles(spectra: Spectra, codes: Ints | None, n_classes: int) -> tuple[Floats, Floats]:
    """Return each class's mean and standard deviation, band by band over the finite values."""
    of_block = partial(_power_sums, n_classes=n_classes)
    sums: Floats = reduce_blocks(spectra, of_block, operator.add, y=codes)
    counts, totals, squares = sums
    with np.errstate(invalid="ignore"):
        means = totals / counts
        return means, np.sqrt(np.maximum(squares / counts - means**2, 0))


def _as_table(X: Cube) -> Cube:
    """Return one spectrum, or a list of labeled ones, as a table with their wavelengths."""
    if isinstance(X, list | tuple) and X and all(is_dataarray(x) and x.ndim == 1 for x in X):
        first, *others = spectra = [Spectra.of(x) for x in X]
        for other in others:
            if mismatch := other.bands.mismatch(first.bands):
                raise ValueError(
                    f"The spectra differ in their bands ({mismatch}); draw each apart."
                )
        return first.bands.label(np.vstack([one.read() for one in spectra]))
    check_frame(X := as_row(X))
    return np.asanyarray(X)[None] if np.ndim(X) == 1 and not is_dataarray(X) else X


def _row_names(X: Cube, spectra: Spectra) -> list[str]:
    """Return the names of a table's rows, from a text coordinate or index; or an empty list."""
    candidates = [getattr(X, "index", ())] if is_dataframe(X) else []
    if is_dataarray(X):
        band_coords = spectra.bands.coords
        candidates = [c for name, c in X.coords.items() if c.ndim == 1 and name not in band_coords]
    texts = (names for names in map(np.asarray, candidates) if names.dtype.kind in "OU")
    return [str(name) for name in next(texts, ())]


def _fifths(target: Labels) -> Labels:
    """Return measured values as up to five classes of equal size."""
    from matplotlib import colormaps

    known = target.known & np.isfinite(target.values)
    edges = np.unique(np.quantile(target.values[known], np.linspace(0, 1, 6)))
    names = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)] or [f"{edges[0]:.4g}"]
    colors = colormaps["viridis"](np.arange(5) / 4.5)
    legend = Legend.of({"class_names": names, "class_colors": colors})
    return Labels(np.digitize(target.values, edges[1:-1]), known, legend)


def plot_spectra(
    X: Cube,
    y: Any = None,
    *,
    spread: float = 1.0,
    class_names: PerClass = None,
    class_colors: PerClass = None,
    background: Any = "auto",
    max_lines: int = 100,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw spectra, or the mean spectrum of each class with its spread.

    Curves break at gaps of over five times the median spacing, where the wavelengths step
    backwards, and at bands that are flagged bad. NaN is left out in its band only.

    Parameters
    ----------
    X : array-like of shape (..., n_bands)
        One spectrum, a table, an image or a video.
    y : array-like of shape (...), optional
        The class of each pixel, for up to 1000 classes. Unlabeled ones are left out. A
        continuous target is drawn in fifths.
    spread : float, default=1.0
        How many standard deviations to shade on either side of a mean; 0 for none.
    class_names, class_colors : list, dict or DataArray, optional
        As in `plot_map`; by default those of `y`, or of the maps that X was labeled from.
    background : label, "auto" or None, default="auto"
        A label to leave out, as in `plot_map`.
    max_lines : int, default=100
        Without `y`, up to this many spectra are drawn one by one, and more as their mean.
    legend : bool, default=True
        Whether to add a legend of up to 40 classes or named spectra.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold the curves.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import skhyper as sh
    >>> X = sh.as_spectra([[1, 5], [3, 7], [4, 4]], wavelengths=[670, 800])
    >>> ax = sh.display.plot_spectra(X, ["leaf", "leaf", "soil"], ax=Figure().subplots())
    >>> ax.get_xlabel(), ax.get_lines()[0].get_ydata().tolist()
    ('Wavelength (nm)', [2.0, 6.0])
    """
    check_number("spread", spread, 0)
    check_number("max_lines", max_lines, 0, integer=True)
    X = _as_table(X)
    spectra = Spectra.of(X)
    deviations = None
    colors: Any = PALETTE
    if y is not None:
        given = given_legend(class_names, class_colors)
        # A table of all the pixels of an image may come with the image's map.
        is_map = spectra.is_table and np.ndim(y) == 2 and np.shape(y)[1] > 1
        labels = labels_to_draw(y, None if is_map else spectra, given, background)
        if not labels.are_classes:
            labels, given = _fifths(labels), Legend()
        classes = labels.classes
        if not 0 < len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes)} classes besides the background; plot_spectra draws from 1 "
                f"to {MAX_CLASSES}."
            )
        names = names_of(classes, labels.legend, given)
        # Label 0 is light gray in a map, which is too faint for a line.
        colors = colors_of(classes, labels.legend, given, zero="0.4")
        codes = spectra.align(labels.codes.ravel(), "y") if is_map else labels.codes
        curves, deviations = class_profiles(spectra, codes, len(classes))
    elif spectra.n_pixels > max_lines:
        curves, deviations = class_profiles(spectra, None, 1)
        names = [f"Mean ± {spread:g} SD" if spread else "Mean"]
    else:
        curves = spectra.read()
        names = _row_names(X, spectra) if spectra.is_table else []
    if not np.isfinite(curves).any():
        raise ValueError("X has no values to draw: all are NaN, infinite or masked.")

    ax = axes_or_new(ax, (8.4, 4.4))
    axis = BandAxis(ax, spectra.bands)
    if y is None:  # a second call on the same axes goes on to the next colors
        colors = np.roll(colors, -len(ax.get_lines()))
    lines = []
    for index, curve in enumerate(curves):
        color = colors[index % len(colors)]
        lines.append(axis.line(curve, color=color, linewidth=1.2))
        if deviations is not None and spread:
            margin = spread * deviations[index]
            axis.ribbon(curve - margin, curve + margin, color=color, alpha=0.3 / len(curves) ** 0.4)
    set_plain_text(ax.yaxis.label, quantity(X, "Value"))
    if legend and names:
        add_legend(ax, lines, names)
    return ax
