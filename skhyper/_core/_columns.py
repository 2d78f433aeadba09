"""Read the band axis from text: the column labels of a table, or the names of bands."""

import functools
import re
from collections import Counter
from typing import Any

import numpy as np

from ._checks import warn
from ._types import Floats
from ._units import WAVENUMBERS, are_positions, parse_unit

# A minus belongs to the number only at the start; in "band-3" it is a dash.
_LABEL = re.compile(r"(|\D+?)((?:^-)?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)(\D*|\s*[(\[]?\D+1[)\]]?)")
_IN_NAME = re.compile(r"(\d+(?:\.\d+)?)[ _]?(nm|nanometers?|[uµμ]m|micrometers?)\b", re.IGNORECASE)
_COUNTING = re.compile(
    r"(|x|v|b|band|ch|channel|r|refl\w*|abs\w*|spec\w*|spc|nir|w|wl|wave\w*)[ _.-]?", re.IGNORECASE
)
# Programs that allow no dot in a name write 900.5 as x900_5.
_UNDERSCORE = re.compile(r"^([xX_]\d{3,})_(\d+)$")
_UNNAMED = re.compile(r"Unnamed: \d+|_duplicated_\d+|")  # pandas' and polars' for an empty cell


def _pattern(prefix: str, suffix: str) -> tuple[str, str | None]:
    """Return the text around a number, and its unit; beside a unit the other text is no matter."""
    for text in (suffix, prefix):
        if "__" not in prefix and parse_unit(text)[0] in ("nm", WAVENUMBERS):
            return "", text.strip(" _()[]")
    return prefix + suffix, None


def _plain(label: Any) -> str:
    """Return a label with one number: "900 nm" for "Band 3 (900 nm)", and "x900.5" for "x900_5"."""
    text = _UNDERSCORE.sub(r"\1.\2", str(label).strip())
    named = None if _LABEL.fullmatch(text) else _IN_NAME.findall(text)
    return " ".join(named[0]) if named and len(named) == 1 and "__" not in text else text


@functools.lru_cache(maxsize=16)
def _parse(labels: tuple[Any, ...]) -> tuple[Floats | None, str | None, list[Any]]:
    """Return the numbers of the commonest pattern, their unit, and the labels that differ."""
    found = [_LABEL.fullmatch(_plain(label)) for label in labels]
    patterns = [_pattern(match[1], match[3]) if match else None for match in found]
    commonest = Counter(filter(None, patterns)).most_common(1)
    (prefix, unit), count = commonest[0] if commonest else (("", None), 0)
    shares = [pattern == (prefix, unit) for pattern in patterns]
    if 2 * count <= len(labels):
        return None, None, []
    texts = [match[2] for match, own in zip(found, shares, strict=True) if match and own]
    numbers = np.array([float(text.replace(",", ".")) for text in texts])
    others = [label for label, own in zip(labels, shares, strict=True) if not own]
    is_axis = unit is not None or not are_positions(numbers)
    # Derived features, such as "gain" beside "baseline0", or a FeatureUnion's, are no strays.
    if "__" in prefix or not (is_axis or (_COUNTING.fullmatch(prefix) and count >= 9)):
        return numbers if is_axis and not others else None, unit, []
    numbers.flags.writeable = False
    return numbers if is_axis and not others else None, unit, others


def axis_of_columns(labels: Any) -> tuple[Floats | None, str | None]:
    """Return the band centers and their unit, where all labels share a pattern around a number."""
    if labels.dtype.kind not in "fiu":
        return _parse(tuple(labels.tolist()))[:2]
    numbers = labels.astype(np.float64)
    is_axis = len(numbers) and np.isfinite(numbers).all() and not are_positions(numbers)
    return numbers if is_axis else None, None


def check_columns(labels: Any, index: Any = None) -> None:
    """Refuse a table with a target or id column among its bands, or with a title for a header."""
    names = labels.tolist()
    unnamed = len(names) > 2 and all(_UNNAMED.fullmatch(str(name)) for name in names[-2:])
    # Where the title has no separators, pandas takes all columns but the last for the index.
    in_index = len(names) == 1 and getattr(index, "nlevels", 1) > 2 and not any(index.names)
    if in_index or (unnamed and _UNNAMED.fullmatch(str(names[len(names) // 2]))):
        raise ValueError(
            f"The columns of X have no names but for {names[0]!r}, so a title row seems to stand "
            "above the header of its file. Read the file again with skiprows=1, or as many as "
            "stand above the wavelengths."
        )
    others = [] if labels.dtype.kind in "fiu" else _parse(tuple(names))[2]
    if others:
        raise ValueError(
            f"The columns of X are bands but for {others[:8]}, which would be treated as bands "
            "too. Drop them with X.drop(columns=...), or pass X.to_numpy() to use them."
        )
    axis = axis_of_columns(labels)[0]
    steps = np.abs(np.diff(axis)) if axis is not None and len(axis) >= 10 else np.zeros(1)
    if far := [names[end] for end in (0, -1) if steps[end] > 50 * np.median(steps) > 0]:
        warn(
            f"The columns {far} of X lie far from all other bands. If they hold a target or an id "
            "under a placeholder number, drop them with X.drop(columns=...)."
        )


def axis_of_names(names: Any) -> tuple[Floats, str] | None:
    """Return the centers and unit in names such as "b1 (450 Nanometers)", if all have one."""
    found = [_IN_NAME.findall(str(name))[-1:] for name in names]
    if not found or not all(found) or len({parse_unit(one[0][1]) for one in found}) > 1:
        return None
    return np.array([float(one[0][0]) for one in found]), found[0][0][1]
