"""Savitzky-Golay smoothing and derivatives, on the true wavelength axis."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skhyper._core import (
    Affine,
    Bands,
    Floats,
    Ints,
    PixelTransformer,
    Spectra,
    Stage,
    check_number,
    warn,
)


def _segment_weights(
    axis: Floats, window_length: int, polyorder: int, deriv: int
) -> tuple[Ints, Floats]:
    """Return each band's window in an unbroken stretch of the axis, and its weights."""
    width = min(window_length, len(axis))
    degree = min(polyorder, width - 1)
    first = np.clip(np.arange(len(axis)) - window_length // 2, 0, len(axis) - width)
    windows = first[:, None] + np.arange(width)
    if deriv > degree:
        return windows, np.zeros(windows.shape)
    distances = axis[windows] - axis[:, None]
    scale = np.abs(distances).max(axis=1, keepdims=True) if width > 1 else np.ones((1, 1))
    q, r = np.linalg.qr(np.polynomial.polynomial.polyvander(distances / scale, degree))
    # The polynomial is centered on the band, so one coefficient is the derivative there.
    row = np.linalg.inv(r)[:, deriv]
    return windows, np.einsum("bwk,bk->bw", q, row) * math.factorial(deriv) / scale**deriv


@functools.lru_cache(maxsize=64)  # a search fits the same few filters again and again
def _filter(
    axis_bytes: bytes, good_bytes: bytes, window_length: int, polyorder: int, deriv: int
) -> tuple[Affine, int]:
    """Return the filter of an axis, and how many bands have too few neighbors for `deriv`."""
    axis, good = np.frombuffer(axis_bytes), np.frombuffer(good_bytes, bool)
    sources, targets, weights = [], [], []
    n_short = 0
    for bands in np.split(
        np.arange(len(axis)), np.flatnonzero(Bands.breaks(axis) | np.diff(good)) + 1
    ):
        windows, values = _segment_weights(axis[bands], window_length, polyorder, deriv)
        sources.append(bands[windows].ravel())
        targets.append(np.repeat(bands, windows.shape[1]))
        weights.append(values.ravel())
        n_short += int(good[bands].sum()) * (len(bands) <= deriv)
    index = (np.concatenate(sources), np.concatenate(targets))
    matrix = sparse.csr_array((np.concatenate(weights), index), shape=(len(axis),) * 2)
    return Affine(matrix), n_short


class SavGol(PixelTransformer):
    """Smooth or differentiate spectra by local polynomials [1]_.

    Parameters
    ----------
    window_length : int, default=7
        Bands in each fit; odd. Wider windows smooth more.
    polyorder : int, default=2
        Degree of the polynomial, less than `window_length`. Higher ones keep narrow peaks.
    deriv : int, default=0
        Order of the derivative, at most `polyorder`. It is per unit of the wavelengths (nm), or
        per band where there are none.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers, for an X without labels.

    Notes
    -----
    Without wavelengths this equals ``scipy.signal.savgol_filter(mode="interp")``. With them, each
    polynomial is fitted on the true axis, and no window crosses a gap (five times the usual step)
    or a step against the direction of the axis. A stretch shorter than the window is fitted whole.
    Bands that are flagged bad never enter the window of a good one.

    References
    ----------
    .. [1] A. Savitzky and M. J. E. Golay, Analytical Chemistry 36(8), 1627-1639, 1964.

    Examples
    --------
    >>> from skhyper import SavGol
    >>> slope = SavGol(3, 1, deriv=1, wavelengths=[400, 410, 430, 440])
    >>> slope.fit_transform([[0.0, 1.0, 3.0, 4.0]]).round(6).tolist()
    [[0.1, 0.1, 0.1, 0.1]]
    """

    _learns = False

    def __init__(
        self,
        window_length: int = 7,
        polyorder: int = 2,
        deriv: int = 0,
        *,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.window_length = window_length
        self.polyorder = polyorder
        self.deriv = deriv
        self.wavelengths = wavelengths

    def _check_params(self) -> None:
        check_number("window_length", self.window_length, 1, integer=True)
        check_number("polyorder", self.polyorder, 0, integer=True)
        check_number("deriv", self.deriv, 0, integer=True)
        if self.window_length % 2 == 0:
            raise ValueError(
                f"window_length={self.window_length} has no middle band; choose an odd number."
            )
        if self.polyorder >= self.window_length:
            raise ValueError(
                f"polyorder={self.polyorder} must be less than window_length={self.window_length}."
            )
        if self.deriv > self.polyorder:
            raise ValueError(
                f"deriv={self.deriv} of a polynomial of polyorder={self.polyorder} is always 0; "
                "raise polyorder."
            )

    def _filter(self) -> tuple[Affine, int]:
        axis, good = self._bands_in.axis.tobytes(), self._bands_in.good.tobytes()
        return _filter(axis, good, self.window_length, self.polyorder, self.deriv)

    def learn(self, spectra: Spectra, y: Any) -> None:
        if self.window_length > spectra.n_bands:
            warn(
                f"window_length={self.window_length} exceeds the {spectra.n_bands} bands of X, so "
                "each spectrum becomes one polynomial.",
            )
        if n_short := self._filter()[1]:
            warn(
                f"{n_short} bands have too few neighbors on the axis for a derivative of order "
                f"{self.deriv}; theirs is 0. Sort the bands, or drop lone ones with BandSelector.",
            )

    def stage(self, method: str) -> Stage | None:
        return self._filter()[0] if method == "transform" else None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        # Over about half the bands, a window leaves the later steps too low a rank.
        widest = 25 if n_bands is None else min(25, max(5, (n_bands - n_outputs) // 2 | 1))
        return {
            "window_length": range(5, widest + 1, 2),
            "polyorder": range(2, 4),
            "deriv": range(3),
        }
