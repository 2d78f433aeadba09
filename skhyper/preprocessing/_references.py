"""Decide how a white or dark reference lies on an image, and average it accordingly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skhyper._core import Bools, Floats, Spectra, containers, kernel

_CLIPPED_SHARE = 0.1  # fewer saturated repeats are spikes, which the mean leaves out
_NOISE_LINES = 4


@kernel
def _add_up(
    values: Floats, ceiling: float, total: Floats, count: Floats, clipped: Floats, peaks: Floats
) -> None:
    for place in range(values.shape[1]):
        for repeat in range(len(values)):
            for band in range(values.shape[2]):
                value = np.float64(values[repeat, place, band])
                usable = (value < ceiling) & (value > -np.inf)
                total[place, band] += value if usable else 0.0
                count[place, band] += 1.0 if usable else 0.0
                clipped[place, band] += 1.0 if value >= ceiling else 0.0
                peaks[band] = value if usable & (value > peaks[band]) else peaks[band]


def image_grid(spectra: Spectra) -> tuple[int | None, int | None]:
    """Return the rows and columns of the image that the pixels are from, as far as known.

    -1 stands for several images that differ in it.
    """
    if not spectra.is_table:
        return spectra.shape[-2], spectra.shape[-1]
    if spectra.coord("col") is not None:
        n_rows, n_cols = spectra.attrs.get("image_shape", (None, None))
        return n_rows, n_cols
    is_line = containers.is_dataarray(spectra.source) and "col" in spectra.source.dims
    return None, spectra.n_pixels if is_line else None


@dataclass(frozen=True)
class Reference:
    """The counts of a white or dark reference, and the ``(rows, cols)`` that their mean keeps."""

    counts: Spectra
    grid: tuple[int, int]

    def _runs(self) -> Iterator[Floats]:
        """Yield the counts a block at a time, as ``(repeats, places, bands)``."""
        size, n_bands = self.grid[0] * self.grid[1], self.counts.n_bands
        step = size * max(1, 2**19 // (size * n_bands))
        for start in range(0, self.counts.n_pixels, step):
            yield self.counts.read(start, start + step).reshape(-1, size, n_bands)

    def average(self, ceiling: float = np.inf) -> tuple[Floats, Bools, float]:
        """Return the mean under `ceiling`, where too many counts reach it, and the peak."""
        total, count, clipped = np.zeros((3, self.grid[0] * self.grid[1], self.counts.n_bands))
        peaks = np.full(total.shape[1], -np.inf)
        for values in self._runs():
            _add_up(values, ceiling, total, count, clipped, peaks)
        with np.errstate(invalid="ignore"):
            mean = (total / count).reshape(*self.grid, -1)
        saturated = (clipped > _CLIPPED_SHARE * (count + clipped)).reshape(mean.shape)
        return mean, saturated, float(peaks[self.counts.bands.good].max(initial=-np.inf))

    @property
    def has_repeats(self) -> bool:
        """Whether each element was recorded more than once."""
        shape = (1, *self.counts.shape)
        return self.grid[0] == 1 and (shape[-2] > 1 or self.grid[1] < shape[-1])

    def noise(self) -> Floats:
        """Return each band's standard deviation, from successive lines or else from columns."""
        n_cols = self.counts.shape[-1]
        lines = self.counts.read(0, _NOISE_LINES * n_cols).reshape(-1, n_cols, self.counts.n_bands)
        axis = 0 if len(lines) > 1 and self.grid[0] == 1 else 1
        with np.errstate(invalid="ignore"):
            steps = np.abs(np.diff(lines[:, :: 1 if axis else -(-n_cols // 64)], axis=axis))
        finite = np.isfinite(steps)
        mean = steps.sum(axis=(0, 1), where=finite) / np.maximum(finite.sum(axis=(0, 1)), 1)
        return np.asarray(mean * np.sqrt(np.pi) / 2)


def _keeps_rows(name: str, n_lines: int, spectra: Spectra, per: str) -> bool:
    """Tell whether a reference of several lines applies pixel by pixel."""
    n_rows = image_grid(spectra)[0]
    if per == "pixel" and name == "white" and n_rows not in (None, n_lines):
        raise ValueError(
            f"per='pixel' needs a white reference with the {n_rows} rows of X, and it has "
            f"{n_lines}."
        )
    if per == "column" or n_lines == 1 or n_rows is not None:
        return per != "column" and n_lines == n_rows
    rows = spectra.coord("row")
    if rows is None or np.nanmax(rows) >= n_lines:
        return per == "pixel" and name == "white"
    if per == "auto":
        raise ValueError(
            f"X is a table that does not give the shape of its image, so the {n_lines} lines of "
            f"{name} may be its rows or repeats; choose per='pixel' or per='column'."
        )
    return True


def reference_for(name: str, value: Any, spectra: Spectra, per: str) -> Reference:
    """Check a reference against the pixels `spectra`, and lay it on them."""
    if value is None:
        raise ValueError(f"{name} is None; give the counts of the reference.")
    value = containers.as_row(value)
    if np.ndim(value) == 0:
        value = np.full(spectra.n_bands, value)
    if np.ndim(value) == 1 and not containers.is_dataarray(value):
        value = np.ma.atleast_2d(value)
    reference = replace(Spectra.of(value), border_bands=None)  # a dark frame may well be all 0
    if not reference.is_dask and reference.n_pixels * reference.n_bands <= 2**26:  # read it once
        reference = replace(reference, data=containers.borrow(reference.data))
    if reference.n_bands != spectra.n_bands:
        raise ValueError(
            f"{name} has {reference.n_bands} bands on its last axis and X has {spectra.n_bands}."
        )
    if mismatch := reference.bands.mismatch(spectra.bands):
        raise ValueError(f"The wavelengths of {name} differ from those of X ({mismatch}).")
    reference = reference.with_bands(reference.bands.flagged(spectra.bands.good))
    n_lines, n_cols = (1, 1, *reference.shape)[-2:]
    image_cols = image_grid(spectra)[1]
    picked_pixels = reference.is_table and reference.coord("col") is not None
    if per == "band" or picked_pixels or (n_cols == 1 and image_cols != 1):
        return Reference(reference, (1, 1))
    if image_cols not in (None, n_cols):
        width = "images of several widths" if image_cols == -1 else image_cols
        raise ValueError(
            f"{name} has {n_cols} columns and X has {width}. Crop both alike, or use "
            "per='band' to average the reference into one spectrum."
        )
    if per == "auto" and reference.attrs.get("pushbroom"):
        per = "column"
    return Reference(
        reference, (n_lines if _keeps_rows(name, n_lines, spectra, per) else 1, n_cols)
    )
