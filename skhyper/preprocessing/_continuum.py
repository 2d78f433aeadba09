"""The continuum of a spectrum: its upper convex hull."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Array,
    Bands,
    Block,
    Bools,
    Chain,
    Floats,
    Ints,
    Pick,
    PixelTransformer,
    Spectra,
    Stage,
    is_finite_row,
    kernel,
)

DARK = "The continuum of {count} pixels is not above 0 in some bands, which show no absorption."
_SIEVES = 3


@kernel
def _bulge(axis: Floats, values: Floats, left: Any, band: Any, right: Any) -> Any:
    """Return a number with the sign of a band's height over the line between two others."""
    rise = (values[band] - values[left]) * (axis[right] - axis[left])
    return rise - (values[right] - values[left]) * (axis[band] - axis[left])


@kernel
def _hull(axis: Floats, values: Floats, corners: Ints) -> int:
    """List the bands of the upper hull in `corners`, and return their number."""
    # The monotone chain at the end is slow, as it branches on each band. So first list the bands
    # that can be corners at all: those higher than all to their left, or than all to their right.
    n_bands, one = np.uintp(len(values)), np.uintp(1)
    n_left, highest = one, values[0]
    corners[0] = 0
    for band in range(one, n_bands):
        value, corners[n_left] = values[band], band
        n_left += np.uintp(value > highest)
        highest = value if value > highest else highest
    slot, highest = n_bands, values.dtype.type(-np.inf)
    for step in range(one, n_bands - np.uintp(corners[n_left - one])):
        value, corners[slot] = values[n_bands - step], n_bands - step
        slot -= np.uintp(value > highest)
        highest = value if value > highest else highest
    for k in range(n_bands - slot):
        corners[n_left + k] = corners[slot + one + k]
    n_listed = n_left + n_bands - slot
    for _ in range(_SIEVES):  # drop those under the line between their listed neighbors
        n, before = one, np.uintp(0)
        for k in range(one, n_listed - one):
            last, corners[n] = np.uintp(corners[k]), corners[k]
            n += np.uintp(_bulge(axis, values, before, last, np.uintp(corners[k + one])) >= 0)
            before = last
        corners[n], n_listed = corners[n_listed - one], min(n + one, n_listed)
    n = one
    for k in range(one, n_listed):
        new = np.uintp(corners[k])
        while n > one:
            last, before = np.uintp(corners[n - one]), np.uintp(corners[n - one - one])
            if _bulge(axis, values, before, last, new) > 0:
                break
            n -= one
        corners[n] = new
        n += one
    return int(n)


@kernel
def divide_by_hull(axis: Floats, values: Floats, corners: Ints, out: Floats) -> bool:
    """Divide a spectrum on an ascending `axis` by its hull; tell whether that was too low anywhere.

    `corners` is scratch space, with one entry more than there are bands.
    """
    start = np.uintp(0)
    for k in range(1, _hull(axis, values, corners)):
        left, right = np.uintp(corners[k - 1]), np.uintp(corners[k])
        if axis[right] > axis[left]:  # spectrometers that overlap may repeat a wavelength
            origin, level = axis[left], np.float64(values[left])
            slope = (values[right] - level) / (axis[right] - origin)
            for band in range(start, right):
                out[band] = level + slope * (axis[band] - origin)
            out[right], start = values[right], right
    out[start:] = out[start]
    too_low = False
    for band in range(len(out)):
        value, hull = values[band], out[band]
        too_low |= (hull <= 0) & (value < hull)
        out[band] = value / hull if (hull > 0) & (value < hull) else 1
    return too_low


@kernel
def _remove(pixels: Floats, axis: Floats, runs: Ints, out: Floats) -> int:
    values, ratios = np.empty(len(axis), out.dtype), np.empty(len(axis), out.dtype)
    corners, n_dark = np.empty(len(axis) + 1, np.intp), 0
    for pixel in range(len(pixels)):
        if not is_finite_row(pixels, pixel):
            out[pixel] = np.nan
            continue
        for run in range(len(runs)):
            rank, source = np.uintp(runs[run, 0]), np.uintp(runs[run, 1])
            for k in range(np.uintp(runs[run, 3])):
                values[rank + k] = pixels[pixel, source + k]
        n_dark += divide_by_hull(axis, values, corners, ratios)
        if out.shape[1] > len(axis):
            out[pixel] = 0
        for run in range(len(runs)):
            rank, target = np.uintp(runs[run, 0]), np.uintp(runs[run, 2])
            for k in range(np.uintp(runs[run, 3])):
                out[pixel, target + k] = ratios[rank + k]
    return n_dark


class _Remove(Stage):
    def __init__(self, axis: Floats, good: Bools) -> None:
        """Take the good bands of `axis`, and give all, with 0 for the others."""
        self.n_outputs, order = len(axis), np.argsort(axis[good], kind="stable")
        self.axis, targets = axis[good][order], np.flatnonzero(good)[order]
        starts = np.flatnonzero(np.diff(targets, prepend=-2) != 1)
        lengths = np.diff(starts, append=len(order))
        self.runs = np.column_stack([starts, order[starts], targets[starts], lengths])

    def __call__(self, block: Block, out: Array) -> None:
        block.repaired(DARK, _remove(block.values, self.axis, self.runs, out))


class OnWindow(PixelTransformer):
    """The base of steps that work on the good bands within a range of wavelengths."""

    window: Any
    _learns = False
    _fewest_bands = 2

    def _check_params(self) -> None:
        if self.window is not None:
            ends = np.array(self.window, object)
            is_pair = ends.shape == (2,) and np.array(ends.tolist()).dtype.kind in "fiu"
            if not (is_pair and ends[0] < ends[1]):
                raise ValueError(
                    f"window={self.window!r} is invalid; give (low, high) in nm, the lower first."
                )

    def _inside(self, bands: Bands) -> Bools:
        if self.window is None:
            return np.ones(bands.n, bool)
        axis = bands.nanometers(type(self).__name__) if bands.units == "nm" else bands.axis
        return np.asarray((axis >= self.window[0]) & (axis <= self.window[1]))

    def learn(self, spectra: Spectra, y: Any) -> None:
        bands = spectra.bands
        self.used_bands_ = self._inside(bands) & bands.good
        if (count := len(np.unique(bands.axis[self.used_bands_]))) < self._fewest_bands:
            raise ValueError(
                f"{type(self).__name__} needs good bands at {self._fewest_bands} wavelengths or "
                f"more, and X has {count} feature(s) in window={self.window!r}. Its bands run from "
                f"{bands.axis.min():g} to {bands.axis.max():g}; widen it or check its units."
            )

    def _picked(self, stage: Stage) -> Stage:
        """Return a stage for the used bands, behind the one that picks them."""
        bands, used = self._bands_in, self.used_bands_
        if not np.array_equal(used, self._inside(bands) & bands.good):
            raise ValueError("The window has been changed since fit; call fit again.")
        return stage if used.all() else Chain([Pick(used), stage])


class ContinuumRemoval(OnWindow):
    """Divide each spectrum by its upper convex hull, which leaves its absorption features.

    The result is 1 on the hull and ``1 - depth`` in a feature, whatever the brightness. The bands
    may be in any order and keep it. The hull spans gaps and bad bands, which come out as 0.

    Parameters
    ----------
    window : pair of float, optional
        The range ``(low, high)`` in nm, or in the units of another axis. Only its bands are read
        and returned. By default all.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none. Without any, bands count as evenly spaced.

    Notes
    -----
    X is reflectance or transmittance, in which features point down. Where the hull is not above 0
    the result is 1, and one warning counts such pixels.

    Examples
    --------
    >>> from skhyper import ContinuumRemoval
    >>> ContinuumRemoval().fit_transform([[2.0, 1.5, 4.0, 3.0]]).tolist()
    [[1.0, 0.5, 1.0, 1.0]]
    """

    def __init__(
        self, window: tuple[float, float] | None = None, *, wavelengths: ArrayLike | None = None
    ) -> None:
        self.window = window
        self.wavelengths = wavelengths

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        inside = self._inside(bands := self._bands_in)
        return self._picked(_Remove(bands.axis[inside], self.used_bands_[inside]))

    def output_bands(self, bands: Bands) -> Bands:
        fitted = self._bands_in
        inside = self._inside(fitted)
        return bands if inside.all() else bands.take(inside).flagged(fitted.good[inside])
