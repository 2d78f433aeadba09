"""The classes of a plot or mapping, with their names and colors."""

from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb
from dataclasses import replace
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from skhyper._core import Array, Floats, Ints, Labels, Legend, Spectra, valid_pixels, warn

PerClass: TypeAlias = Mapping[Any, Any] | Sequence[Any] | NDArray[Any] | xr.DataArray | None

# After the first six, each color is the one farthest in CIEDE2000 from all before it and from
# white, light gray and black, among those of lightness 24 to 90 and chroma 22 to 78.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc3311", "#aa4499", "#66ccee", "#695a0f", "#b4f05a"),
    *("#ff8796", "#004b3c", "#a596f0", "#2d2d87", "#691e2d", "#00ffd2", "#879600", "#1e6900"),
    *("#ffd2ff", "#ff69e1", "#b48769", "#692d00", "#e10f5a", "#e1d296", "#696996", "#ffc3a5"),
    *("#008796", "#96c3a5", "#b487a5", "#5aa5ff", "#a55a00", "#00d269", "#ff693c", "#875a4b"),
)
_LABELED_PIXELS, _FEWEST_PER_CLASS = 2**16, 256


def given_legend(class_names: PerClass, class_colors: PerClass) -> Legend:
    """Return the legend in a caller's arguments; a label map given for names lends its colors."""
    if class_colors is None and isinstance(class_names, xr.DataArray):
        class_colors = class_names
    given = {"class_names": class_names, "class_colors": class_colors}
    for key, value in given.items():
        if isinstance(value, str):
            raise TypeError(f"{key}={value!r} is one string; give a list or a dict by label.")
        given[key] = value.attrs.get(key) if isinstance(value, xr.DataArray) else value
    return Legend.of(given)


def labels_to_draw(y: Any, spectra: Spectra | None, given: Legend, background: Any) -> Labels:
    """Read labels under the caller's names, with the pixels that a model rejected as a class."""
    if given.names and isinstance(y, xr.DataArray):
        y = y.assign_attrs(class_names=None)
    if background == "auto" and 0 in given.names and Legend.of(y).fill is None:
        background = None if given.counts_zero() else 0
    labels = Labels.of(y, spectra, background=background, name="labels")
    legend = labels.legend
    if spectra is not None and spectra.is_table and not (legend.names or legend.colors):
        legend = replace(Labels.legend_of(y, spectra), unknown=legend.unknown)
    if legend.unknown is None or legend.unknown == background:
        return replace(labels, legend=legend)
    return Labels(labels.values, labels.known | (labels.values == legend.unknown), legend)


def names_of(classes: Array, own: Legend, given: Legend) -> list[str]:
    """Return the text that stands for each class."""
    names = (given.names or own.names) | {own.unknown: own.names.get(own.unknown, own.UNKNOWN_NAME)}
    plain = np.char.decode(classes, errors="replace") if classes.dtype.kind == "S" else classes
    texts = (f"{one:.12g}" if isinstance(one, float) else str(one) for one in plain.tolist())
    return [names.get(label, text) for label, text in zip(classes.tolist(), texts, strict=True)]


def default_colors(keys: list[Any], named: list[Any], zero: str) -> list[Any]:
    """Return unlike colors; a small integer or a `named` label has the same one in every plot."""
    if all(key in range(-1, len(PALETTE) + 1) for key in keys):
        return [{0: zero, -1: "black"}.get(key) or PALETTE[int(key) - 1] for key in keys]
    order = named if set(keys) <= set(named) else keys
    more = (hsv_to_rgb(0.618 * k % 1, 0.7, 0.9 - k % 3 / 5) for k in count())
    colors = dict(zip(order, chain(PALETTE, more), strict=False))
    return [colors[key] for key in keys]


def colors_of(classes: Array, own: Legend, given: Legend, zero: str = "#d9d9d9") -> Floats:
    """Return the sRGB color in [0, 1] of each class, as an array of shape (n_classes, 3)."""
    from matplotlib.colors import to_rgba_array

    labels = [label for label in classes.tolist() if label != own.unknown]
    # Labels that are the class names themselves take the colors of their numbers.
    numbers = {name: number for number, name in (given.names or own.names).items()}
    keys = [numbers[label] for label in labels] if set(labels) <= set(numbers) else labels
    default = default_colors(keys, list(numbers.values()), zero)
    colors = given.colors or own.colors
    pairs = list(zip(labels, keys, strict=True))
    if colors and (lacking := [a for a, b in pairs if not {a, b} & {0, -1, *colors}][:5]):
        message = f"class_colors has no color for the labels {lacking}"
        if given.colors:
            raise ValueError(f"{message}; give a dict by label, or a list that they index from 0.")
        warn(f"{message}, so the default colors are used.")
        colors = {}
    chosen = {own.unknown: own.colors.get(own.unknown, own.UNKNOWN_COLOR)}
    for (label, key), fallback in zip(pairs, default, strict=True):
        chosen[label] = colors.get(label) or colors.get(key) or fallback
    return to_rgba_array([chosen[label] for label in classes.tolist()])[:, :3]


def sample_classes(spectra: Spectra, labels: Labels) -> tuple[Floats, Ints, Array]:
    """Return valid labeled pixels, their codes and the classes; only large classes are thinned."""
    if not len(labels.classes):
        raise ValueError("y labels no pixel: all of it is masked or background.")
    order = np.argsort(labels.codes, kind="stable")
    members = np.split(order, np.searchsorted(labels.codes[order], range(len(labels.classes))))[1:]
    most = max(_LABELED_PIXELS // len(members), _FEWEST_PER_CLASS)
    positions = np.sort(np.concatenate([one[Spectra.spread(len(one), most)] for one in members]))
    pixels = spectra.take(positions)
    if not (valid := valid_pixels(pixels)).any():
        raise spectra.no_valid_pixels()
    present, codes = np.unique(labels.codes[positions][valid], return_inverse=True)
    labels.warn_of_lost(np.delete(labels.classes, present))
    return pixels[valid], codes, labels.classes[present]
