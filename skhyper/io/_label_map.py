"""A label map as the integers and header entries of an ENVI classification."""

import colorsys
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from skhyper._core import Array, Legend

from ._compose import Entries

_MOST_CLASSES = 2**16
_NO_CLASS = "Unclassified"
_GOLDEN_RATIO = 0.618034  # steps of hue that keep neighboring classes apart


def _given_names(entries: Entries) -> list[str]:
    names = entries.get("class names", [])
    if isinstance(names, str | Mapping):
        raise ValueError(f"class_names={names!r} is invalid; give a list indexed by label.")
    return [str(name) for name in names]


def _numbered(labels: Array, given: list[str], fill: Any) -> tuple[Array, list[str], int]:
    """Return a map of strings as integers, with their names and the integer for no class."""
    values, missing = np.ma.getdata(labels), np.ma.getmaskarray(labels)
    if values.dtype == object:  # only NaN differs from itself
        blanks = np.array([None, fill], object)
        missing = missing | np.isin(values, blanks) | np.not_equal(values, values)
        if not all(isinstance(label, str) for label in set(values[~missing])):
            raise ValueError("X holds objects; a label map needs integers only or strings only.")
        values = np.where(missing, "", values).astype(str)
    elif missing.any():
        values = np.ma.filled(labels, "")
    unique, codes = np.unique(values, return_inverse=True)
    found = [name.decode() if isinstance(name, bytes) else name for name in unique.tolist()]
    names = given or [_NO_CLASS]
    index = {name: code for code, name in enumerate(names)}
    blank = index.get(fill, index.get(_NO_CLASS, -1))
    index |= {"": blank, fill: blank}
    new = [name for name in found if name not in index]
    index |= {name: code for code, name in enumerate(new, len(names))}
    table = np.array([index[name] for name in found], np.int64)
    return table[codes].reshape(labels.shape), names + new, blank


def _narrowed(labels: Array) -> Array:
    """Return 64-bit integers, which few programs read, in a smaller type if one holds them."""
    if labels.dtype.itemsize == 8:
        low, high = int(labels.min()), int(labels.max())
        for dtype in ("u1", "i2", "i4"):
            if np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max:
                return labels.astype(dtype)
    return labels


def _color(label: int) -> list[int]:
    rgb = colorsys.hsv_to_rgb(
        label * _GOLDEN_RATIO % 1, 0.85 - 0.2 * (label % 3), 0.95 - 0.25 * (label % 2)
    )
    return [round(255 * channel) for channel in rgb]


def classification(labels: Array, entries: Entries) -> tuple[Array, Entries]:
    """Return the integers to store, and `entries` with a name and a color for each class.

    Numbers too high to be classes, such as the identifiers of objects, get no ``classes`` entry.
    """
    entries, names = dict(entries), _given_names(entries)
    fill = entries.pop("fill", entries.get("data ignore value"))
    if labels.dtype == bool:  # a comparison hands on the attributes of the values that it compared
        entries.pop("reflectance scale factor", None)
        entries.pop("data ignore value", None)
        fill = None
    if labels.dtype.kind in "USOT":
        labels, names, fill = _numbered(labels, names, fill)
    elif np.ma.is_masked(labels):
        if not isinstance(fill, numbers.Integral):
            classes = np.unique(np.ma.compressed(labels))
            fill = Legend.table(classes)[-1] if len(classes) else 0
        labels = np.ma.filled(labels.astype(np.int64), fill)
    labels = _narrowed(np.ma.getdata(labels))
    if isinstance(fill, numbers.Real):
        entries["data ignore value"] = fill
    highest = int(labels.max())
    if highest == fill:
        highest = int(labels.max(where=labels != fill, initial=0))
    if highest >= _MOST_CLASSES:
        return labels, entries

    # Readers leave out a class named "Unclassified", so label 0 is called that only if it is one.
    colors = list(entries.get("class lookup", [0, 0, 0] if names or fill == 0 else []))
    names = names or [_NO_CLASS if fill == 0 else "Class 0"]
    n_classes = max(highest + 1, len(names))
    names += [f"Class {label}" for label in range(len(names), n_classes)]
    for label in range(len(colors) // 3, n_classes):
        colors += _color(label)
    lookup = colors[: 3 * n_classes]
    return labels, entries | {"classes": n_classes, "class names": names, "class lookup": lookup}
