"""Bring given endmembers, with their names, onto the bands of a scene."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from skhyper._core import Bands, Bools, Floats, containers, warn
from skhyper.preprocessing import BandResampler


def numbered(count: int) -> list[str]:
    """Return the names of endmembers that have none of their own."""
    return [f"endmember{k}" for k in range(count)]


def _own_names(library: Any) -> list[Any]:
    if isinstance(library, Mapping):
        return list(library)
    if isinstance(library, list | tuple):
        return [name for one in library for name in _own_names(containers.as_row(one))]
    if containers.is_pandas(library) and library.index.dtype.kind not in "iuf":
        return list(library.index)
    if not containers.is_dataarray(library):
        return []
    texts = [
        name
        for name, coord in library.coords.items()
        if coord.dims == containers.ordered_dims(library)[:-1] and coord.dtype.kind in "OSUT"
    ]
    return list(np.ravel(library["name" if "name" in texts else texts[0]])) if texts else []


def _names_of(library: Any, count: int) -> list[str]:
    """Return a different name for each spectrum: its own, where the library has any."""
    given = _own_names(containers.as_row(library))
    if len(given) != count:
        return numbered(count)
    names: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for one in given:
        name = stem = (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip()
        while name in names:
            counts[stem] += 1
            name = f"{stem} ({counts[stem] + 1})"
        names[name] = None
    return list(names)


def on_bands(library: Any, bands: Bands) -> tuple[Floats, Bools, list[str]]:
    """Return the spectra as ``(n_spectra, n_bands)``, the good bands that all have, and names."""
    if isinstance(library, Real):
        raise ValueError(f"endmembers={library} is a number; give it as n_endmembers=.")
    table = BandResampler._given("endmembers", library, bands)
    if isinstance(library, Mapping) and len(table) != len(library):
        raise ValueError("Each name in endmembers must stand for one spectrum.")
    known, names = np.isfinite(table), _names_of(library, len(table))
    if len(empty := np.flatnonzero(~known[:, bands.good].any(axis=1))):
        raise ValueError(f"The endmember {names[empty[0]]!r} is NaN in every good band; drop it.")
    if not (used := known.all(axis=0) & bands.good).any() or not len(table):
        raise ValueError("No good band of X has a value in every one of the endmembers.")
    if len(lost := np.flatnonzero(bands.good & ~used)):
        warn(f"Some endmembers have no value at {bands.describe(lost)} of X, which are left out.")
    return np.where(used, table, 0), used, names
