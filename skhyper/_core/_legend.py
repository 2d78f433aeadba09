"""The names and colors of classes, and the values that stand for no class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ._types import Array

# What annotation tools and ENVI's translations call the pixels that have no class.
_NO_CLASS = re.compile(
    r"_*(un(class|label|assign|defin|annot|known|klass)\w*|(back|hinter|achter)gr(ou|u|o)nd|fondo?"
    r"|no(t|n|ne)?[ _-]?((data|class|label|annot)\w*)?|(nicht|sin|sem|niet) \w+|void|ignore\w*|)_*"
)
_LONGEST_LIST = 2**16


def _by_label(name: str, given: Any) -> dict[Any, Any]:
    if isinstance(given, str):  # netCDF reads a list of one back as that one
        given = [given]
    if given is not None and not np.iterable(given):
        raise ValueError(f"{name}={given!r} is invalid; give a list or a dict by label.")
    pairs = (
        given.items() if isinstance(given, Mapping) else enumerate(() if given is None else given)
    )
    return {label: item for label, item in pairs if not isinstance(item, str) or item}


def _as_hex(colors: dict[Any, Any]) -> dict[Any, str]:
    """Convert colors in any form that Matplotlib takes, or as triples up to 255."""
    triples = [color for color in colors.values() if not isinstance(color, str)]
    if not triples and all(re.fullmatch("#[0-9a-f]{6}", color) for color in colors.values()):
        return colors
    from matplotlib.colors import to_hex

    try:
        top = 255 if any(np.max(color) > 1 for color in triples) else 1
        return {
            label: to_hex(color if isinstance(color, str) else tuple(np.divide(color, top)))
            for label, color in colors.items()
        }
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"class_colors must hold color names or (red, green, blue) up to 255: {error}"
        ) from None


def _listed(by_label: dict[Any, str]) -> Any:
    """Return a list that labels index, as files hold it; a dict where they cannot."""
    if not all(isinstance(label, int) and 0 <= label < _LONGEST_LIST for label in by_label):
        return by_label
    return [by_label.get(label, "") for label in range(max(by_label) + 1)]


def _smallest(values: Array) -> Array:
    if values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        widest = min(low, -high - 1) if low < 0 else high
        return values.astype(np.min_scalar_type(widest))
    return values


@dataclass(frozen=True)
class Legend:
    """What a map's values stand for. A DataArray holds it in the attributes that `attrs` gives.

    Attributes
    ----------
    names : dict
        The name of each label.
    colors : dict
        The color of each label, as ``"#rrggbb"``.
    fill : label or None
        The value of pixels that are missing or were not predicted.
    unknown : label or None
        The value of pixels that a model has rejected.
    """

    # A file's name for a 0 that may or may not be a class, beside another no-data value.
    OPEN_ZERO: ClassVar[str] = "Class 0 or unlabeled"
    UNKNOWN_NAME: ClassVar[str] = "Unknown"
    UNKNOWN_COLOR: ClassVar[str] = "#ff00ff"

    names: dict[Any, str] = field(default_factory=dict)
    colors: dict[Any, str] = field(default_factory=dict)
    fill: Any = None
    unknown: Any = None

    @classmethod
    def of(cls, source: Any) -> "Legend":
        """Return the legend in some attributes, or in those of a map."""
        attrs = source if isinstance(source, Mapping) else getattr(source, "attrs", {})
        names = _by_label("class_names", attrs.get("class_names"))
        if "class_names" not in attrs and "flag_meanings" in attrs:  # CF's legend
            flags = np.ravel(attrs.get("flag_values", ())).tolist()
            meanings = str(attrs["flag_meanings"]).split()
            names = dict(zip(flags, meanings, strict=True)) if len(flags) == len(meanings) else {}
        names = {label: str(name) for label, name in names.items()}
        colors = _as_hex(_by_label("class_colors", attrs.get("class_colors")))
        if getattr(source, "dtype", None) == np.bool_:
            # `labels == 3` keeps the attributes of labels, which no longer hold.
            return cls(names, colors) if max(len(names), len(colors)) <= 2 else cls()
        return cls(names, colors, attrs.get("fill"), attrs.get("unknown"))

    def attrs(self) -> dict[str, Any]:
        """Return the attributes of a map with this legend; rioxarray reads ``_FillValue``."""
        attrs = {
            "class_names": _listed(self.names) if self.names else None,
            "class_colors": _listed(self.colors) if self.colors else None,
            "fill": self.fill,
            "_FillValue": None if isinstance(self.fill, str | bytes | bool) else self.fill,
            "unknown": self.unknown,
        }
        return {key: value for key, value in attrs.items() if value is not None}

    def counts_zero(self, declares_no_data: bool = False) -> bool | None:
        """Tell whether 0 is a class; None where the legend does not say."""
        if self.fill is not None:
            return bool(self.fill != 0)
        name = self.names.get(0)
        if name is None:
            return False if self.names else None
        if name == self.OPEN_ZERO:
            return None
        if name == "Class 0":  # a writer's placeholder, and a class only beside another fill
            return declares_no_data or None
        return not _NO_CLASS.fullmatch(name.strip().casefold())

    def name_of(self, label: Any) -> str:
        """Return what a table calls a label: its name, "Unknown", or else the label as text."""
        whole = isinstance(label, float) and label.is_integer()
        name = self.names.get(label, str(int(label) if whole else label))
        return self.UNKNOWN_NAME if label == self.unknown else name

    def covers(self, classes: Array) -> bool:
        """Tell whether every one of some numeric classes has a name, if any has."""
        if not self.names or classes.dtype.kind in "OSU":
            return True
        return all(label in self.names for label in classes.tolist())

    def joined(self, other: "Legend") -> tuple["Legend", dict[Any, Any]]:
        """Add the classes of another legend by name; return also the new label of each of them."""
        names, colors, moved = dict(self.names), dict(self.colors), {}
        numbers = {name: label for label, name in reversed(self.names.items())}
        for label, name in other.names.items():
            # A writer's placeholder is no name, so the number is all that it has to go by.
            blanks = f"Class {label}", str(label), self.OPEN_ZERO
            if name in blanks or names.get(label) == name:
                numbers[name] = label
                names.setdefault(label, name)
            elif name not in numbers and names.get(label) in blanks:
                numbers[name], names[label] = label, name
            elif name not in numbers:
                numbers[name] = label if label and label not in names else max(names) + 1
                names[numbers[name]] = name
            moved[label] = numbers[name]
            if label in other.colors:
                colors.setdefault(moved[label], other.colors[label])
        return replace(self, names=names, colors=colors), moved

    def adopt(self, other: "Legend", values: Array) -> tuple["Legend", Array]:
        """Return the joined legend, and the labels of `other` as that numbers them."""
        if not (self.names and other.names) or values.dtype.kind not in "fiu":
            return self, values
        named = {k: name for k, name in other.names.items() if k or other.counts_zero()}
        legend, moved = self.joined(replace(other, names=named))
        out = values
        for old, new in moved.items():
            out = out if old == new else np.where(values == old, np.int64(new), out)
        return legend, out

    def checked(self, other: "Legend") -> "Legend":
        """Return the joined legend of two batches of labels, which must agree in their numbers."""
        labels = np.array(list(other.names))
        legend, adopted = self.adopt(other, labels)
        if adopted is not labels:
            names = [other.names[label] for label in labels[adopted != labels].tolist()]
            raise ValueError(
                f"The classes {names[:8]} are numbered otherwise than in the earlier labels. Give "
                "the same classes= to each read_labels, or all images and labels to one "
                "labeled_pixels call."
            )
        return legend if self.names else other

    def renumbered_in(self, other: "Legend") -> list[str]:
        """Return the names that stand for different labels in two legends."""
        theirs = {name: label for label, name in other.names.items()}
        return [
            name
            for label, name in self.names.items()
            if name in theirs and other.names.get(label) != name
        ]

    @staticmethod
    def unknown_beside(classes: Array) -> Any:
        """Return a label for rejected pixels: "unknown" beside text, else the next number."""
        if classes.dtype.kind not in "OSU":
            return max(int(classes.max()), 0) + 1
        label = "unknown"
        while label in classes.astype(str):
            label += "_"
        return label.encode() if classes.dtype.kind == "S" else label

    @staticmethod
    def table(classes: Array, fill: Any = None, *, smallest: bool = True) -> Array:
        """Return the classes followed by the label of missing pixels, so that index -1 picks it.

        By default that label is no class: 0 beside positive integers, else -1 or the next free
        integer below, and "" beside strings. Booleans become 0, 1 and -1. With ``smallest=False``
        the classes keep their type where it can hold that label.
        """
        classes = np.asarray(classes)
        if classes.dtype.kind in "OSU":
            if fill is None:
                fill = b"" if classes.dtype.kind == "S" else ""
            if not isinstance(fill, str | bytes) or (classes.dtype == object and not smallest):
                return np.array([*classes.tolist(), fill], dtype=object)
            return np.array([*classes.tolist(), fill])
        if fill is None:
            fill = 0 if classes.dtype != bool and classes.min() > 0 else -1
            while fill in classes:
                fill -= 1
        if isinstance(fill, str):
            raise ValueError(f"fill={fill!r} cannot stand beside numeric classes; choose a number.")
        if classes.dtype == bool and isinstance(fill, bool | np.bool_):
            return np.append(classes, fill)
        table = np.array([*classes.tolist(), fill])
        if table.dtype.kind == "f" and (table.astype(np.float32) == table)[:-1].all():
            whole = np.isfinite(table).all() and (table == np.round(table)).all()
            table = table.astype(np.int64 if whole else np.float32)
        table = _smallest(table)
        return table if smallest else table.astype(np.result_type(table, classes))
