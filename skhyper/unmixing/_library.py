"""Bring given endmembers, with their names, onto the bands of a scene."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from skhyper._core import Bands, Bools, Floats, Spectra, containers, warn
from skhyper.preprocessing import BandResampler


def names_of(library: Any, count: int) -> list[str]:
    """Return a different name for each spectrum: its own, where the library has any."""
    given: Any = None
    if isinstance(library, Mapping):
        given = list(library)
    elif containers.is_pandas(library) and library.index.dtype.kind not in "iuf":
        given = library.index
    elif containers.is_dataarray(library):
        texts = [
            name
            for name, coord in library.coords.items()
            if coord.dims == containers.ordered_dims(library)[:-1] and coord.dtype.kind in "OSUT"
        ]
        given = np.ravel(library["name" if "name" in texts else texts[0]]) if texts else None
    if given is None:
        return [f"endmember{k}" for k in range(count)]
    names: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for one in given:
        name = stem = (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip()
        while name in names:
            counts[stem] += 1
            name = f"{stem} ({counts[stem] + 1})"
        names[name] = None
    return list(names)


def _resampled(values: Floats, own: Bands, bands: Bands) -> tuple[Floats, Bools]:
    """Return spectra at the centers and widths of `bands`, and which of those they cover."""
    if own.units != bands.units:
        raise ValueError(f"endmembers is in {own.units} and X in {bands.units}; convert one.")
    axis, centers = np.unique(own.axis[own.good]), bands.axis
    covered = np.zeros(bands.n, bool)
    if len(axis) > 1:
        low, high = axis[0] - (axis[1] - axis[0]) / 2, axis[-1] + (axis[-1] - axis[-2]) / 2
        covered = bands.good & (centers >= low) & (centers <= high) & ~Bands.in_gap(axis, centers)
    if not covered.any():
        raise ValueError(
            f"endmembers, from {own.axis.min():g} to {own.axis.max():g} {own.units}, covers no "
            f"band of X, from {centers.min():g} to {centers.max():g}; check the units of both."
        )
    target = bands.flagged(covered).label(np.zeros((1, bands.n)))
    return BandResampler(target).fit_transform(own.label(values)).values, covered


def _on_bands(library: Any, bands: Bands) -> tuple[Floats, Bools]:
    if isinstance(library, Mapping) and library:
        tables, covered = zip(*(_on_bands(one, bands) for one in library.values()), strict=True)
        if any(len(table) != 1 for table in tables):
            raise ValueError("Each name in endmembers must stand for one spectrum.")
        return np.vstack(tables), np.all(covered, axis=0)
    library = containers.as_row(library)
    if not (containers.is_dataarray(library) or containers.is_dataframe(library)):
        try:
            library = np.ma.array(library, np.float64)
        except (TypeError, ValueError):
            raise ValueError(
                "endmembers must be a table of spectra with equally many bands, or a dict of "
                "spectra by name. Open a file with read_envi, and give a number as n_endmembers=."
            ) from None
        if not library.ndim:
            raise ValueError(f"endmembers={library} is a number; give it as n_endmembers=.")
        return Spectra.given("endmembers", library, bands), bands.good
    containers.check_frame(library)
    spectra = Spectra.of(library)
    if not spectra.is_table:
        raise ValueError(f"endmembers has the shape {library.shape}; give a table of spectra.")
    values = spectra.take(np.arange(spectra.n_pixels)).astype(np.float64)
    own = spectra.bands.flagged(np.asarray(np.isfinite(values).all(axis=0)))
    if own.mismatch(bands):
        return _resampled(values, own, bands)
    return Spectra.given("endmembers", np.where(own.good, values, 0), bands), own.good


def on_bands(library: Any, bands: Bands) -> tuple[Floats, Bools]:
    """Return the spectra as ``(n_spectra, n_bands)``, and the good bands that all of them have."""
    table, covered = _on_bands(library, bands)
    if not (used := covered & bands.good).any() or not len(table):
        raise ValueError("No good band of X has a value in every one of the endmembers.")
    if len(lost := np.flatnonzero(bands.good & ~covered)):
        warn(f"Some endmembers have no value at {bands.describe(lost)} of X, which are left out.")
    return np.where(used, table, 0), used
