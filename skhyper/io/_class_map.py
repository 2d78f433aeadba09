"""A label map as the integers and the table of classes that a file holds."""

import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np

from skhyper._core import Array, Bools, Labels, Legend, Packing, containers, warn

_MOST_CLASSES = 2**16 - 1
_NO_CLASS = "Unclassified"
_GOLDEN_RATIO = 0.618034  # steps of hue that keep neighboring classes apart


@dataclass(frozen=True)
class ClassMap:
    """The integers, and a name and an RGB color for each from 0; none if they cannot be listed."""

    values: Array
    names: list[str]
    colors: list[tuple[int, ...]]
    no_data: int | None
    attrs: dict[str, int]  # `fill` and `unknown`, which neither format has a place for


def _numbered(labels: Labels) -> tuple[Array, Legend]:
    """Return a map of text as integers from 1, or in the order of its ``class_names``."""
    legend, values = labels.legend, labels.values
    if not all(isinstance(label, str | bytes) for label in set(values[labels.known].tolist())):
        raise ValueError("X holds objects; a label map needs integers only or strings only.")
    found = [one.decode() if isinstance(one, bytes) else one for one in labels.classes.tolist()]
    listed = {label: name for label, name in legend.names.items() if not isinstance(label, str)}
    names = listed or {0: _NO_CLASS}
    fill = next((code for code, name in names.items() if name in (legend.fill, _NO_CLASS)), -1)
    texts = {
        *found,
        *(label for label in (*legend.names, *legend.colors) if isinstance(label, str)),
    }
    new = [*sorted(texts - {legend.unknown}), *([legend.unknown] if legend.unknown else [])]
    names |= enumerate((text for text in new if text not in names.values()), max(names) + 1)
    codes = {name: code for code, name in reversed(names.items())}
    numbers = np.array([*(codes[text] for text in found), fill], np.int32)[labels.codes]
    if legend.unknown:
        numbers[values == legend.unknown] = codes[legend.unknown]
    colors = {codes.get(label, label): color for label, color in legend.colors.items()}
    names = {code: legend.name_of(name) for code, name in names.items()}
    return numbers, Legend(names, colors, fill, codes.get(legend.unknown))


def _color(label: int, given: str | None) -> tuple[int, ...]:
    if given:
        return tuple(bytes.fromhex(given[1:7]))
    hue = label * _GOLDEN_RATIO % 1
    rgb = colorsys.hsv_to_rgb(hue, 0.85 - 0.2 * (label % 3), 0.95 - 0.25 * (label % 2))
    return tuple(round(255 * channel) for channel in rgb)


def _integers(y: Any) -> tuple[Array, Bools, Legend, list[float]]:
    """Return the numbers of a map, which of them are missing, its legend and its no-data values."""
    labels = Labels.of(y, background="declared")
    values, legend = labels.values, labels.legend
    if values.dtype == bool:
        legend = Legend(legend.names or {0: "False", 1: "True"}, legend.colors)
        return values.view(np.uint8), ~labels.known, legend, []
    if values.dtype.kind in "OSUT":
        values, legend = _numbered(labels)
        return values, values == legend.fill, legend, []
    if not labels.are_classes or (values.dtype.kind == "f" and np.isinf(labels.classes).any()):
        raise ValueError("X holds other values than whole numbers or text; write kind='image'.")
    missing = ~labels.known & (values != 0)  # 0 and the unknown stay what they are
    if legend.unknown is not None:
        missing &= values != legend.unknown
    return values, missing | np.ma.getmask(y), legend, Packing.no_data_of(containers.attrs_of(y))


def class_map(y: Any, *, unsigned: bool = False) -> ClassMap:
    """Return what a file stores of a map. With `unsigned`, a negative fill becomes the highest."""
    values, missing, legend, no_data = _integers(y)
    declared = [value for value in (legend.fill, *no_data) if value is not None]
    fill = next((int(value) for value in declared if abs(value) < 2**31 and value % 1 == 0), None)
    present = values[~missing] if missing.any() else values
    low, high = (int(present.min()), int(present.max())) if present.size else (0, 0)
    if fill is None and missing.any():
        fill = int(Legend.table(np.unique(present) if present.size else np.ones(1, int))[-1])
    high = int(
        max([high, legend.unknown or 0, *(label for label in legend.names if label != fill)])
    )
    is_listed = low >= 0 and high < _MOST_CLASSES
    if unsigned and is_listed and fill is not None and not 0 <= fill <= _MOST_CLASSES:
        fill = 255 if high < 255 else _MOST_CLASSES
    # Few programs read 64-bit integers, and a TIFF has colors only for the first two types.
    types = ["u1", "u2" if unsigned else "i2", "i2", "i4", "i8", "u8"]
    if values.dtype in ("u2", "i2") and not unsigned:
        types.insert(0, values.dtype.str)
    ends = [low, high, fill or 0]
    fitting = (t for t in types if np.iinfo(t).min <= min(ends) <= max(ends) <= np.iinfo(t).max)
    with np.errstate(invalid="ignore"):
        values = values.astype(next(fitting))
    values[missing] = fill or 0
    own = {"fill": None if legend.fill is None else fill, "unknown": legend.unknown}
    attrs = {key: int(value) for key, value in own.items() if value is not None}
    if not is_listed:
        if legend.names or legend.colors:
            warn(
                f"A file names the classes from 0 to {_MOST_CLASSES - 1} only, so X's are unnamed."
            )
        return ClassMap(values, [], [], fill, attrs)
    # Readers take the name of 0 for whether it is a class, so it must say what the map said.
    zero = "Class 0" if fill is None or legend.fill is not None else Legend.OPEN_ZERO
    zero = _NO_CLASS if fill == 0 or legend.counts_zero() is False else zero
    names = {0: zero, legend.unknown: Legend.UNKNOWN_NAME} | legend.names
    colors = {0: "#000000" if zero == _NO_CLASS else "", legend.unknown: Legend.UNKNOWN_COLOR}
    colors |= legend.colors
    every = range(high + 1)
    listed = [names.get(label, f"Class {label}") for label in every]
    return ClassMap(values, listed, [_color(k, colors.get(k)) for k in every], fill, attrs)
