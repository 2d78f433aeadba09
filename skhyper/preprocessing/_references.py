"""Decide how a white or dark reference lies on an image, and average it accordingly."""

from dataclasses import replace
from typing import Any

import numpy as np

from skhyper._core import Floats, Spectra, containers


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


def _mean(reference: Spectra, grid: tuple[int, int]) -> Floats:
    """Average the finite values over everything but `grid`, a block at a time."""
    size = grid[0] * grid[1]
    if reference.n_pixels == size:
        return reference.read().astype(np.float64).reshape(*grid, -1)
    total, count = np.zeros((2, size, reference.n_bands))
    step = size * max(1, 2**20 // (size * reference.n_bands))
    for start in range(0, reference.n_pixels, step):
        values = reference.read(start, start + step).reshape(-1, *total.shape)
        finite = np.isfinite(values)
        whole = finite.all()
        total += (values if whole else np.where(finite, values, 0)).sum(axis=0, dtype=np.float64)
        count += len(values) if whole else finite.sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean: Floats = (total / count).reshape(*grid, -1)
    return mean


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


def reduced_reference(name: str, value: Any, spectra: Spectra, per: str) -> Floats:
    """Return a reference as ``(rows or 1, cols or 1, n_bands)``, for the pixels `spectra`."""
    if value is None:
        raise ValueError(f"{name} is None; give the counts of the reference.")
    value = containers.as_row(value)
    if np.ndim(value) == 0:
        value = np.full(spectra.n_bands, value)
    if np.ndim(value) == 1 and not containers.is_dataarray(value):
        value = np.ma.atleast_2d(value)
    reference = replace(Spectra.of(value), border_bands=None)  # a dark frame may well be all 0
    if reference.n_bands != spectra.n_bands:
        raise ValueError(
            f"{name} has {reference.n_bands} bands on its last axis and X has {spectra.n_bands}."
        )
    if mismatch := reference.bands.mismatch(spectra.bands):
        raise ValueError(f"The wavelengths of {name} differ from those of X ({mismatch}).")
    n_lines, n_cols = (1, 1, *reference.shape)[-2:]
    image_cols = image_grid(spectra)[1]
    picked_pixels = reference.is_table and reference.coord("col") is not None
    if per == "band" or picked_pixels or (n_cols == 1 and image_cols != 1):
        return _mean(reference, (1, 1))
    if image_cols not in (None, n_cols):
        width = "images of several widths" if image_cols == -1 else image_cols
        raise ValueError(
            f"{name} has {n_cols} columns and X has {width}. Crop both alike, or use "
            "per='band' to average the reference into one spectrum."
        )
    return _mean(reference, (n_lines if _keeps_rows(name, n_lines, spectra, per) else 1, n_cols))
