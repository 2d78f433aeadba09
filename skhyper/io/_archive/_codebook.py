"""Turn spectra into the integer codes of an archive, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._core import Affine, Array, Bools, Floats, Ints, kernel, run_parallel

# The first code of a pixel. Zarr reads a lost chunk as 0, so that value is never written.
CODED, MISSING, FIRST_EXACT = 1, 2, 3


@kernel
def _quantize(scores: Floats, faint: Floats, codes: Array, energy: Floats) -> None:
    """Round scores in place, and add up the squares of the faint ones; NaN if any is too large."""
    for pixel in range(len(scores)):
        total, fits = 0.0, True
        for axis in range(scores.shape[1]):
            score = scores[pixel, axis]
            fits &= abs(score) < 2**30
            total += faint[axis] * score * score
            scores[pixel, axis] = np.rint(score)
        energy[pixel] = total if fits else np.nan
    # In tiles: the rows of `codes` lie a power of two apart, and would evict each other from cache.
    for first in range(0, len(scores), 64):
        for axis in range(scores.shape[1]):
            for pixel in range(first, min(first + 64, len(scores))):
                whole = np.int32(scores[pixel, axis])
                # Zigzag (0, -1, 1, -2, ...) leaves the high bits of small negative numbers empty.
                codes[axis + 1, pixel] = (whole << 1) ^ (whole >> 31)


@kernel
def _dequantize(codes: Array, pixels: Array, out: Floats) -> None:
    for first in range(0, len(pixels), 128):
        for axis in range(out.shape[1]):
            for row in range(first, min(first + 128, len(pixels))):
                code = np.int64(codes[axis + 1, pixels[row]])
                out[row, axis] = (code >> 1) ^ -(code & 1)


class Decoder:
    """Rebuilds spectra from their codes. A NaN in `basis` marks a score that blanks a band."""

    def __init__(self, basis: Floats) -> None:
        self.basis = basis
        blank = np.isnan(basis[1:])
        self.gap_scores, self.gap_bands = np.divmod(np.flatnonzero(blank), basis.shape[1])
        self.rebuild = Affine(np.where(blank, 0, basis[1:]), basis[0])

    def decode(self, codes: Array, pixels: Array, out: Floats) -> None:
        """Fill `out` with the modeled spectra of some columns of `codes`."""
        steps = np.empty((len(pixels), len(codes) - 1), out.dtype)
        _dequantize(codes, pixels, steps)
        self.rebuild.apply(steps, out)
        out[:, self.gap_bands] = np.where(steps[:, self.gap_scores], np.nan, out[:, self.gap_bands])


def is_fill(pixels: Floats, good: Bools | None) -> Bools:
    """Mark the pixels with one value in each of eight or more good bands, as in a border."""
    bands = np.arange(pixels.shape[1]) if good is None or good.sum() < 8 else np.flatnonzero(good)
    flat = (pixels[:, bands[0]] == pixels[:, bands[-1]]) & (len(bands) >= 8)
    even = pixels[flat] == pixels[flat, bands[0], None]
    flat[flat] = (even if len(bands) == even.shape[1] else even[:, bands]).all(axis=1)
    return np.asarray(flat)


def shortened(steps: Floats, deviations: Floats) -> Floats:
    """Drop the digits of each row that scores of these deviations cannot show, so it compresses."""
    fractions, exponents = np.frexp(steps)
    bits = 4 + np.log2(np.maximum(deviations, 1)).astype(np.int32)[:, None]
    return np.asarray(np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits))


class Encoded(NamedTuple):
    """A run of pixels as it is stored. Exact pixels are yet to be given their slots."""

    codes: Array
    exact: Floats
    misfit: Floats  # of the coded pixels


@dataclass(frozen=True, eq=False)
class Codebook:
    """The basis of one part of an archive, and the test of which pixels it may stand for.

    Attributes
    ----------
    mean : ndarray of shape (n_bands,)
        In the type of the archive.
    steps : ndarray of shape (n_scores, n_bands)
        What one step of each score adds to a spectrum.
    inverse : ndarray or sparse array of shape (n_bands, n_scores)
        The map from centered spectra to scores.
    gaps : ndarray of int
        The bands in which a coded pixel may be missing.
    limits : (float, float)
        A pixel whose misfit lies outside them is stored exactly.
    faint : ndarray of shape (n_scores,), optional
        1 for the scores whose sum of squares is the misfit, and 0 for the others.
    weights : ndarray of shape (n_bands,), optional
        If given, the misfit is the squared error under these weights.
    good : ndarray of bool of shape (n_bands,), optional
        The bands that tell a border fill, which is stored exactly.
    """

    mean: Floats
    steps: Floats
    inverse: Any
    gaps: Ints
    limits: tuple[float, float] = (0.0, np.inf)
    faint: Floats | None = None
    weights: Floats | None = None
    good: Bools | None = None

    @classmethod
    def verbatim(cls, pixels: Floats) -> "Codebook":
        """Return a codebook that no pixel fits."""
        zeros = np.zeros((1, pixels.shape[1]), pixels.dtype)
        return cls(zeros[0], zeros, zeros.T, np.empty(0, np.intp), (0.0, -1.0))

    @property
    def basis(self) -> Floats:
        """The mean, the steps, and a row for each gap."""
        blanks = np.where(self.gaps[:, None] == np.arange(len(self.mean)), np.nan, 0)
        return np.concatenate([self.mean[None], self.steps, blanks], dtype=self.mean.dtype)

    @cached_property
    def _project(self) -> Affine:
        return Affine(self.inverse)

    @cached_property
    def _rebuild(self) -> Affine:
        return Affine(self.steps)

    def encode(self, pixels: Floats) -> Encoded:
        """Encode a table of pixels, on the thread pool."""
        n_scores, size = len(self.steps), max(16, 2**18 // pixels.shape[1])
        faint = (np.zeros(n_scores) if self.faint is None else self.faint).astype(pixels.dtype)
        codes = np.empty((1 + n_scores + len(self.gaps), len(pixels)), np.uint32)

        def work(first: int) -> tuple[Floats, Floats]:
            given = pixels[first : first + size]
            own, misfit = np.empty((len(codes), len(given)), np.uint32), np.empty(len(given))
            with np.errstate(over="ignore", invalid="ignore"):  # such pixels are stored exactly
                centered = given - self.mean
                blank = ~np.isfinite(given[:, self.gaps])
                centered[:, self.gaps] = np.where(blank, 0, centered[:, self.gaps])
                scores = self._project.apply(centered)
                _quantize(scores, faint, own, misfit)
                if self.weights is not None:
                    centered -= self._rebuild.apply(scores)
                    centered *= self.weights.astype(pixels.dtype)
                    misfit += np.einsum("ij,ij->i", centered, centered)
            own[0], own[1 + n_scores :] = CODED, blank.T
            fits = (self.limits[0] <= misfit) & (misfit <= self.limits[1])
            fits &= ~is_fill(given, self.good)
            others = np.flatnonzero(~fits)
            exact = others[~np.isnan(given[others]).all(axis=1)]
            own[:, others] = 0
            own[0, others] = MISSING
            own[0, exact] = FIRST_EXACT
            codes[:, first : first + size] = own
            return given[exact], misfit[fits]

        results = run_parallel(work, range(0, len(pixels), size))
        return Encoded(codes, *map(np.concatenate, zip(*results, strict=True)))
