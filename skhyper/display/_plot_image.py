"""A picture of a hyperspectral image, from one call."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from skhyper._core import Array, Cube, Floats, Spectra, valid_pixels

from ._axes import as_grid, axes_or_new, show, strides, with_bands
from ._color import as_colors
from ._component_rgb import ComponentRGB
from ._envelopes import FixedEnvelopes
from ._mapping import RGB, SAMPLE_SIZE, sample_pixels
from ._true_color import TrueColor, unseen_primaries

_GRID = 80  # lines and columns that are read to choose and fit the default mapping
_COMPUTED_BYTES = 2**29


def visible_part(X: Cube, max_size: int | None, caller: str) -> tuple[Any, Any]:
    """Return X as an image, and the pixels of it to draw as ``(rows, cols, bands)``."""
    remedy = "Select one frame, or use plot_spectra for a table and plot_map for one band."
    image = as_grid(X, 2, f"{caller} needs an image (rows, cols, bands), but {{}}. {remedy}")
    visible = image[strides(image.shape, max_size)]
    if getattr(visible, "chunks", None) is not None and visible.nbytes <= _COMPUTED_BYTES:
        visible = visible.compute()  # once, and not again for each fit and transform
    return image, with_bands(visible, 2)


def own_colors(spectra: Spectra) -> Floats | None:
    """Return X as colors if it holds red, green and blue, by their names or else their values."""
    names = spectra.bands.coord("band")
    if names is not None and names.dtype.kind in "OU":
        return as_colors(spectra) if list(names) == RGB else None
    colors = as_colors(spectra) if spectra.bands.wavelengths is None else None
    return colors if colors is not None and valid_pixels(colors).any() else None


def _mapped(mapping: Any, image: Any) -> Floats:
    """Return the colors that `mapping` gives, as a table; an unfitted one is cloned and fitted."""
    remedy = "such as TrueColor(); for a projector use ComponentRGB(projector)."
    if isinstance(mapping, type) or not hasattr(mapping, "transform"):
        raise TypeError(f"mapping is a {type(mapping).__name__}; give a mapping to RGB, {remedy}")
    try:
        check_is_fitted(mapping)
    except NotFittedError:
        result = Spectra.of(clone(mapping).fit_transform(image))
    else:
        result = Spectra.of(mapping.transform(image))
    if (colors := as_colors(result)) is None:
        raise ValueError(
            f"mapping gives {result.n_bands} values a pixel that are not 3 colors from 0 to 1; "
            f"give a mapping to RGB, {remedy}"
        )
    return colors


def _default_mapping(image: Any) -> Any:
    """Fit true color where the bands allow, gray for one band, and components otherwise."""
    grid = Spectra.of(image[strides(image.shape, _GRID)])
    pixels, bands = grid.read(), grid.bands
    # A band with few values would make the other bands' pixels missing too.
    counts = np.isfinite(pixels).sum(axis=0)
    usable = bands.good & (counts >= counts[bands.good].max(initial=0) / 2)
    if counts[usable].min(initial=SAMPLE_SIZE) < min(SAMPLE_SIZE // 8, grid.n_pixels):
        pixels = sample_pixels(Spectra.of(image).using(usable))  # the grid holds too few
    table = bands.flagged(usable).label(pixels).assign_attrs(units=grid.attrs.get("units"))
    if bands.wavelengths is None or bands.units != "nm" or unseen_primaries(bands.axis[usable]):
        return (FixedEnvelopes(limits="joint") if usable.sum() == 1 else ComponentRGB()).fit(table)
    mapping = TrueColor().fit(table)
    # Most scenes reflect little light, and would be dark with white at a reflectance of 1.
    is_absolute = np.isin(mapping.limits_, [0, 1, 100]).all()
    return TrueColor(limits="exposure").fit(table) if is_absolute else mapping


def _rgba(colors: Floats) -> Array:
    picture = np.empty((len(colors), 4), np.uint8)
    with np.errstate(invalid="ignore"):  # NaN is hidden by the alpha channel
        picture[:, :3] = np.clip(colors, 0, 1) * 255 + 0.5
    picture[:, 3] = np.isfinite(colors @ np.ones(3, colors.dtype)) * np.uint8(255)
    return picture


def plot_image(
    X: Cube, mapping: Any = None, *, max_size: int | None = 1024, ax: Axes | None = None
) -> Axes:
    """Draw a hyperspectral image in color, with missing pixels transparent.

    Parameters
    ----------
    X : array-like of shape (rows, cols, n_bands)
        An image in memory, in a file or backed by Dask. The output of a mapping is drawn as it is:
        bands named red, green and blue, or three without names or wavelengths that are uint8 or
        lie in [0, 1].
    mapping : transformer, optional
        A mapping to RGB. A fitted one is used as it is, so that several images share their colors;
        of another, a clone is fitted to the pixels shown. By default `TrueColor` where X has blue,
        green and red wavelengths, gray for one band, and `ComponentRGB` otherwise. The default
        leaves out bands that are flagged bad or mostly missing.
    max_size : int or None, default=1024
        Most rows, and most columns, to read and draw; a larger image is strided. Slice X to see a
        part of it in full detail.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        The axes that hold the image. They count the pixels of X, also when it is strided.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from skhyper.display import plot_image
    >>> cube = np.random.default_rng(0).random((30, 40, 8))
    >>> plot_image(cube, ax=Figure().subplots()).get_xlim()[1].item()
    39.5
    """
    image, visible = visible_part(X, max_size, "plot_image")
    colors = own_colors(Spectra.of(visible)) if mapping is None else _mapped(mapping, visible)
    if colors is None:
        colors = Spectra.of(_default_mapping(visible).transform(visible)).read()
    ax = axes_or_new(ax)
    show(ax, _rgba(colors).reshape(*visible.shape[:2], 4), image)
    return ax
