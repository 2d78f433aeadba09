"""Regress every spectrum on the same few spectra, and take the fit away."""

from typing import Any

import numpy as np

from skhyper._core import Affine, Array, Block, Floats, Ints, Stage, kernel, lanes

_LOW_GAIN = (
    "{count} pixels have a gain under min_gain, as dark, flat or foreign spectra do. They are left "
    "unscaled, with their baseline removed. If these are most pixels, the reference may be in "
    "other units than X."
)


def polynomial_terms(axis: Floats, order: int) -> Floats:
    """Return the rows ``1, f, ..., f**order``, where f is `axis` mapped onto [-1, 1]."""
    scaled = 2 * (axis - axis.min()) / (np.ptp(axis) or 1.0) - 1
    return np.vander(scaled, order + 1, increasing=True).T


def solver(terms: Floats, weights: Floats | None = None, *, eps: float = 0.0) -> tuple[Floats, int]:
    """Return the matrix that gives a spectrum's coefficients of the rows `terms`, and its rank.

    `weights` multiply the residuals. `eps` is the rounding error of the terms; dependent terms get
    the solution of least norm.
    """
    if weights is None:
        weights = np.ones(terms.shape[1])
    weighted = terms * weights
    norms = np.linalg.norm(weighted, axis=1)  # counts stand beside polynomials of size 1
    norms[norms == 0] = 1
    left, values, right = np.linalg.svd(weighted / norms[:, None], full_matrices=False)
    keep = values > max(1e-10, 4 * eps) * values[0]
    inverse = (right[keep].T / values[keep]) @ left[:, keep].T
    return inverse * weights[:, None] / norms, int(keep.sum())


@kernel
def _factor(gain: Any, min_gain: float) -> Any:
    """Return 1 over the gain; 1 under the guard, and NaN for a missing pixel."""
    if not np.isfinite(gain):
        return np.nan
    return 1.0 if gain < min_gain else 1 / gain


@kernel
def _remove_fit(
    pixels: Floats, inverse: Floats, terms: Floats, min_gain: float, divide: bool, out: Floats
) -> int:
    n_low = 0
    for pixel in range(len(pixels)):
        a, b, c, d = lanes.dot_four(pixels, pixel, inverse, 0)
        n_low += divide and -np.inf < a < min_gain
        factor = out.dtype.type(_factor(a, min_gain if divide else np.inf))
        for band in range(out.shape[1]):
            fit = a * terms[0, band] + b * terms[1, band] + c * terms[2, band] + d * terms[3, band]
            out[pixel, band] = (pixels[pixel, band] - fit) * factor
        for k in range(4, len(terms), 4):
            a, b, c, d = lanes.dot_four(pixels, pixel, inverse, k)
            for band in range(out.shape[1]):
                fit = a * terms[k, band] + b * terms[k + 1, band]
                fit += c * terms[k + 2, band] + d * terms[k + 3, band]
                out[pixel, band] -= fit * factor
    return n_low


@kernel
def _divide(pixels: Floats, min_gain: float, offset: Floats, out: Floats) -> int:
    n_low = 0
    for pixel in range(len(pixels)):
        gain = pixels[pixel, len(offset)]
        n_low += gain < min_gain
        factor = out.dtype.type(_factor(gain, min_gain))
        for column in range(len(offset)):
            out[pixel, column] = pixels[pixel, column] * factor + offset[column]
    return n_low


class RemoveFit(Stage):
    """Subtract some terms of a least-squares fit, and optionally divide by the first coefficient.

    Parameters
    ----------
    terms : ndarray of shape (n_terms, n_bands)
    inverse : ndarray of shape (n_bands, n_terms)
        From `solver`.
    removed : ndarray of int, optional
        The terms to subtract; all by default, which leaves the residual.
    min_gain : float, optional
        If given, divide by the first term's coefficient wherever it is at least this.
    """

    n_outputs: int

    def __init__(
        self,
        terms: Floats,
        inverse: Floats,
        removed: Ints | None = None,
        min_gain: float | None = None,
    ) -> None:
        padded = -(-len(terms) // 4) * 4
        self.inverse, self.terms = np.zeros((2, padded, terms.shape[1]))
        self.inverse[: len(terms)] = inverse.T
        subtracted = np.arange(len(terms)) if removed is None else removed
        self.terms[subtracted] = terms[subtracted]
        self.min_gain = None if min_gain is None else float(min_gain)
        self.n_outputs = terms.shape[1]

    def __call__(self, block: Block, out: Array) -> None:
        inverse, terms = self.inverse.astype(out.dtype), self.terms.astype(out.dtype)
        divide = self.min_gain is not None
        n_low = _remove_fit(block.values, inverse, terms, self.min_gain or 0.0, divide, out)
        block.repaired(_LOW_GAIN, n_low)

    def absorb(self, after: Affine) -> list[Stage] | None:
        if not isinstance(after.matrix, np.ndarray):  # a banded map would become dense
            return None
        matrix = after.matrix - self.inverse.T @ (self.terms @ after.matrix)
        if self.min_gain is None:
            return [Affine(matrix, after.offset)]
        with_gain = np.column_stack([matrix, self.inverse[0]])
        return [Affine(with_gain), _Divide(self.min_gain, after.offset)]


def precise_enough(stage: Stage, terms: Floats, inverse: Floats) -> Stage:
    """Return a stage of this fit in float64 where the reference is little more than a baseline.

    The gain is then a small difference of large sums, and so is the baseline that follows from it.
    """
    return stage.in_float64() if np.abs(terms[0]) @ np.abs(inverse[:, 0]) > 100 else stage


class _Divide(Stage):
    """Divide by the gain in the last column, under the same guard, and add an offset."""

    def __init__(self, min_gain: float, offset: Floats) -> None:
        self.min_gain = min_gain
        self.offset = offset
        self.n_outputs = len(offset)

    def __call__(self, block: Block, out: Array) -> None:
        n_low = _divide(block.values, self.min_gain, self.offset.astype(out.dtype), out)
        block.repaired(_LOW_GAIN, n_low)
