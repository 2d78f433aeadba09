"""From what a file calls its classes to numbers and a legend."""

import numbers
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skhyper._core import Array, Legend, warn


@dataclass(frozen=True, eq=False)
class LabelMap:
    """The labels of one image.

    Attributes
    ----------
    source : str
        The same for all maps whose objects are the same shapes on the ground; else empty.
    no_data : number or None
        The value of missing pixels in a map that does not say whether 0 is a class.
    n_conflicts, n_too_small, n_mixed : int
        The pixels that two classes claim, the polygons that hold no pixel center, and the pixels
        whose color is a mix of others.
    miss : str
        Why the file labels no pixel of the image, if it was meant to.
    """

    values: Array
    legend: Legend = field(default_factory=Legend)
    objects: Array | None = None
    source: str = ""
    no_data: Any = None
    n_conflicts: int = 0
    n_too_small: int = 0
    n_mixed: int = 0
    miss: str = ""

    @property
    def is_blank(self) -> bool:
        """Whether no pixel has a label."""
        fill = self.no_data if self.legend.fill is None else self.legend.fill
        if fill is None:
            return False
        return all((row == fill if fill == fill else np.isnan(row)).all() for row in self.values)


def lookup(labels: Sequence[int | None]) -> tuple[Array, int]:
    """Return a table of the labels and one more entry, with a fill there and in place of None."""
    used = sorted({label for label in labels if label is not None})
    table = Legend.table(np.array(used or [1]))
    fill = int(table[-1])
    return np.array([*(fill if k is None else k for k in labels), fill], table.dtype), fill


def as_color(key: Any) -> str:
    """Return a color in any form that Matplotlib takes, or a triple up to 255, as "#rrggbb"."""
    try:
        if isinstance(key, tuple) and all(isinstance(part, numbers.Integral) for part in key):
            key = "#" + bytes(key[:3]).hex()
        return Legend.of({"class_colors": [key]}).colors[0]
    except (KeyError, ValueError):
        raise ValueError(
            f"classes holds {key!r}, which is no color; write '#00ff00', 'lime' or (0, 255, 0)."
        ) from None


class Classes:
    """The user's choice of classes, which picks, names and numbers what the files hold.

    Attributes
    ----------
    names : dict or None
        The name for each value, name or color in a file; None for one that stays unlabeled.
    stacked : bool
        Whether a shape covers earlier ones of other classes.
    """

    def __init__(self, given: Any, *, stacked: bool) -> None:
        self.stacked = stacked
        self.names: dict[Any, str | None] | None = None
        self._numbers: dict[str, int] = {}
        self._found: set[Any] = set()
        self._unnamed: dict[Any, None] = {}
        if given is None:
            return
        if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
            given = {key: str(key) for key in given}
        names = list(given.values()) if isinstance(given, Mapping) else []
        if not any(names) or not all(name is None or isinstance(name, str) for name in names):
            raise ValueError(
                f"classes={given!r} is invalid; give a dict from the file's values, names or colors"
                " to class names, such as {'#00ff00': 'fat'}, or a list of the classes to keep."
            )
        self.names = {key: name or None for key, name in given.items()}
        named = {key: name for key, name in self.names.items() if name}
        are_numbers = all(isinstance(key, numbers.Integral) for key in named)
        for key, name in named.items():
            self._numbers.setdefault(name, int(key) if are_numbers else len(self._numbers) + 1)

    def number(
        self,
        labels: Sequence[Any],
        names: Sequence[str | None],
        colors: Sequence[str | None],
        *,
        by: Sequence[str] = ("name", "label"),
        is_class: Sequence[bool] | None = None,
    ) -> tuple[Array, Legend]:
        """Return the `lookup` table and the legend of what a file holds.

        Each entry has a label, and may have a name and a color. `by` says which of them the file
        declares, so that the user can pick by them, and `is_class` which entries count by default.
        """
        is_class = [True] * len(labels) if is_class is None else is_class
        if self.names is None:
            labels = [label if own else None for label, own in zip(labels, is_class, strict=True)]
            named = {k: name for k, name in zip(labels, names, strict=True) if k is not None}
        else:
            keys = {
                as_color(key) if "color" in by and isinstance(key, str | tuple) else key: key
                for key in self.names
            }
            picked = []
            for label, name, own in zip(labels, names, is_class, strict=True):
                declared = (name, label) if "label" in by else (name,)
                key = next((keys[one] for one in declared if one in keys), None)
                self._found.add(key)
                if key is None and own and (name or label) is not None:
                    self._unnamed[name or label] = None
                picked.append(self._numbers.get(self.names.get(key) or ""))
            labels, named = picked, {k: name for name, k in self._numbers.items()}
        table, fill = lookup([*named, *labels])
        shown = {k: one for k, one in zip(labels, colors, strict=True) if one and k is not None}
        return table[len(named) :], Legend(
            {k: name for k, name in named.items() if name}, shown, fill
        )

    def unmatched(self) -> str:
        """Say which of the user's keys are in no file, if the files hold others: a likely typo."""
        absent = [
            key for key, name in (self.names or {}).items() if name and key not in self._found
        ]
        if not (absent and self._unnamed):
            return ""
        return (
            f"classes names {absent[:8]}, which the labels lack, and leaves out "
            f"{list(self._unnamed)[:8]}, which they hold. Correct it, or map those to None."
        )


def number_text(
    names: Sequence[str], classes: Classes, colors: Mapping[str, str] | None = None
) -> tuple[Array, Legend]:
    """Return the `lookup` table of some names, which are numbered in alphabetical order."""
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    known = sorted(set(names) - {""})
    if classes.names is None and len({name.casefold() for name in known}) < len(known):
        warn(
            "Some class names differ only in letter case, and are kept apart. To join them, pass "
            "classes={'wheat': 'wheat', 'Wheat': 'wheat', ...}."
        )
    shown = [(colors or {}).get(name) for name in known]
    table, legend = classes.number(range(1, len(known) + 1), known, shown, by=["name"])
    position = {name: k for k, name in enumerate(known)}
    return table[[*(position.get(name, -1) for name in names), -1]], legend


def with_one_legend(maps: list[LabelMap]) -> list[LabelMap]:
    """Renumber maps whose classes have names, so that a name has the same label in all of them."""
    legends = [one.legend for one in maps]
    named = [own for own in legends if own.names and own.fill is not None]
    if not named or not all(one.legend in named or one.is_blank for one in maps):
        return maps
    joined = named[0]
    moves = []
    for own in legends:
        joined, moved = joined.joined(own) if own in named else (joined, {})
        moves.append(moved)
    joined = replace(joined, fill=lookup(list(joined.names))[1])
    renumbered = []
    for one, moved in zip(maps, moves, strict=True):
        values = one.values
        if one.legend.fill != joined.fill or any(old != new for old, new in moved.items()):
            old = sorted([*moved, one.legend.fill])
            table = lookup([*map(moved.get, old), *joined.names])[0]
            values = table[np.searchsorted(old, values) if moved else np.zeros(values.shape, int)]
        renumbered.append(replace(one, values=values, legend=joined, no_data=None))
    return renumbered
