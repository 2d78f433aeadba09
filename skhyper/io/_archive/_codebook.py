"""Turn spectra into the integer codes of an archive, and choose how finely."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core import Affine, Array, Floats, Spectra, kernel, run_parallel, valid_pixels
from ...decomposition._subspace import Subspace

# The first code of a pixel. Zarr reads a lost chunk as 0, so that value is never written.
CODED, MISSING, FIRST_EXACT = 1, 2, 3

# Shares of the allowed error. What they leave is slack, so that a codebook lasts in a stream.
_TRUNCATION, _ROUNDING = 0.92, 0.05


@kernel
def _quantize(scores: Floats, step: float, rank: int, codes: Array, spare: Floats) -> None:
    """Round scores to steps in place, and add up their squares past the first `rank`."""
    for pixel in range(len(scores)):
        total = 0.0
        for axis in range(scores.shape[1]):
            score = np.float64(scores[pixel, axis])
            steps = np.rint(score / step)
            if not abs(steps) < 2**31:
                steps, total = 0.0, np.inf
            if axis >= rank:
                total += score * score
            scores[pixel, axis] = steps
            whole = np.int64(steps)
            # Zigzag (0, -1, 1, -2, ...) leaves the high bits of small negative numbers empty.
            codes[axis + 1, pixel] = (whole << 1) ^ (whole >> 63)
        spare[pixel] = total


@kernel
def _dequantize(codes: Array, pixels: Array, out: Floats) -> None:
    # In tiles: the rows of `codes` lie a power of two apart, and would evict each other from cache.
    for first in range(0, len(pixels), 128):
        for axis in range(out.shape[1]):
            for row in range(first, min(first + 128, len(pixels))):
                code = np.int64(codes[axis + 1, pixels[row]])
                out[row, axis] = (code >> 1) ^ -(code & 1)


def decoder(basis: Floats) -> Affine:
    """Return the map from whole steps to spectra."""
    return Affine(basis[1:], basis[0])


def decode(codes: Array, pixels: Array, rebuild: Affine, out: Floats) -> None:
    """Fill `out` with the modeled spectra of some columns of `codes`."""
    steps = np.empty((len(pixels), len(codes) - 1), out.dtype)
    _dequantize(codes, pixels, steps)
    rebuild.apply(steps, out)


class Encoded(NamedTuple):
    """A run of pixels as it is stored. Exact pixels are yet to be given their slots."""

    codes: Array
    exact: Floats
    n_outliers: int  # the other exact pixels miss some of their bands
    error: float


@dataclass(frozen=True, eq=False)
class Codebook:
    """A model with some of its spare components, and the step to which scores are rounded."""

    model: Subspace
    rank: int
    dtype: np.dtype[np.floating]

    @classmethod
    def of(cls, model: Subspace, max_rank: int, dtype: np.dtype[np.floating]) -> "Codebook":
        """Take enough components to leave room for the rounding within the allowed error."""
        left_out = model.total - np.cumsum(model.variances)
        needed = int(np.count_nonzero(left_out > _TRUNCATION * model.level)) + 1
        return cls(model, max(model.rank, min(needed, len(model.axes), max_rank)), dtype)

    @classmethod
    def verbatim(cls, n_bands: int, dtype: np.dtype[np.floating]) -> "Codebook":
        """Return a codebook that no pixel fits, for the time before there is a model."""
        zeros, ones = np.zeros(n_bands), np.ones(n_bands)
        return cls(Subspace(0, zeros, ones, zeros[None], zeros[:1], 0.0, 1, -1.0), 1, dtype)

    @property
    def step(self) -> float:
        """The step of the scores; rounding adds a twelfth of its square for each of them."""
        return float(np.sqrt(12 * _ROUNDING * max(self.model.level, 0) / self.rank)) or 1.0

    @property
    def basis(self) -> Floats:
        """The mean, and then what one step along each component adds to it."""
        model = self.model
        fractions, exponents = np.frexp(self.step * model.axes[: self.rank] / model.weights)
        # Digits far below the allowed error would only keep the basis from compressing.
        bits = 7 + (
            int(np.log2(model.total / model.level) / 2) if model.total > model.level > 0 else 0
        )
        steps = np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits)
        return np.vstack([model.mean, steps]).astype(self.dtype)

    @property
    def chunk(self) -> int:
        """The number of pixels in a chunk of codes."""
        return max(1, min(2**14, 2**22 // len(self.model.mean), 2**20 // self.rank))

    def encode(self, spectra: Spectra, start: int, stop: int) -> Encoded:
        """Encode a run of pixels, on the thread pool."""
        model, step = self.model, self.step
        project, rebuild = replace(model, rank=self.rank).project, decoder(self.basis)
        size = max(1, (2**18 if isinstance(spectra.data, np.ndarray) else 2**20) // spectra.n_bands)
        codes = np.empty((1 + self.rank, stop - start), np.uint32)

        def work(first: int) -> tuple[Floats, int, float]:
            pixels = spectra.read(first, min(first + size, stop))
            scores, spare = project.apply(pixels), np.empty(len(pixels))
            own = np.empty((len(codes), len(pixels)), np.uint32)
            _quantize(scores, step, model.rank, own, spare)
            errors = model.distance(pixels, rebuild.apply(scores))
            fits = errors + spare <= model.limit
            others = np.flatnonzero(~fits)
            exact = others[~np.isnan(pixels[others]).all(axis=1)]
            own[0] = CODED
            own[:, others] = 0
            own[0, others] = MISSING
            own[0, exact] = FIRST_EXACT
            codes[:, first - start : first - start + size] = own
            return pixels[exact], int(valid_pixels(pixels[exact]).sum()), errors[fits].sum()

        exact, outliers, errors = zip(*run_parallel(work, range(start, stop, size)), strict=True)
        return Encoded(codes, np.concatenate(exact, dtype=self.dtype), sum(outliers), sum(errors))
