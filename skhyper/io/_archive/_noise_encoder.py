"""The default: keep all principal components, and round them to steps of the noise."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._core import Bools, Floats, Ints
from ._codebook import Codebook, Encoded, is_fill, shortened
from ._noise import MIN_PAIRS, Rounding, choose_rounding

_MAX_BANDS = 4096  # the basis is stored as a square
_NOISE_PAIRS, _BASIS_PAIRS = 512, 2048


def _principal_axes(rows: Floats) -> tuple[Floats, Floats]:
    """Return the ascending variances about 0 and their axes, none of which rests on a spike."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    longest = 10 * np.quantile(lengths, 0.9) + 1
    rows = rows * (longest / np.maximum(lengths, longest))  # or a fill value takes all the digits
    scatter = rows.T @ rows
    values, axes = np.linalg.eigh(scatter)
    strong = values > 10 * len(rows)
    spikes = rows[
        np.square(rows @ axes[:, strong]) @ (1 / values[strong])
        > 0.2 + 2 * strong.sum() / len(rows)
    ]
    if len(spikes):
        values, axes = np.linalg.eigh(scatter - spikes.T @ spikes)
    return np.abs(values) / len(rows), axes


def _fit(
    sample: Floats, rounding: Rounding, gaps: Ints, good: Bools, n_pixels: int
) -> tuple[Codebook, float]:
    """Return a codebook of the principal components of groups of bands, and its bits a pixel."""
    dtype, mean = sample.dtype, rounding.center.astype(sample.dtype)
    lone, joined = np.flatnonzero(rounding.alone), np.flatnonzero(~rounding.alone)
    # Wide groups save bits in each pixel and narrow ones in the basis.
    width = min(256, 2 * math.isqrt(n_pixels), len(sample) // 4)
    groups = np.array_split(joined, -(-len(joined) // width)) if len(joined) else []
    steps, faint = np.zeros((len(mean), len(mean)), dtype), np.zeros(len(mean))
    steps[lone, lone] = rounding.steps[lone]
    inverses = [sparse.diags_array(1 / steps[lone, lone].astype(np.float64))]
    for group in groups:
        scaled = (sample[:, group] - rounding.center[group]) / rounding.steps[group]
        variances, axes = _principal_axes(scaled)
        block = shortened(axes.T * rounding.steps[group], np.sqrt(variances)).astype(dtype)
        steps[np.ix_(group, group)] = block
        inverses.append(np.linalg.inv(block.astype(np.float64)))
        faint[group[: len(group) // 2]] = 1
    order = np.argsort(np.concatenate([lone, joined]))
    inverse = sparse.block_diag(inverses, format="csr")[order][:, order]
    codebook = Codebook(mean, steps, inverse, gaps, faint=faint, good=good)

    # Spikes are stored exactly, and so are stray pixels whose noise is less than the rounding.
    encoded = codebook.encode(sample[:1024])
    low, usual = np.quantile(np.r_[encoded.misfit, 0], [0.02, 0.9])
    least = faint.sum() / 16 if low > faint.sum() / 16 >= 0.5 else 0
    limits = (least, 1000 * max(usual, faint.sum()))
    return replace(codebook, limits=limits), _bits(encoded, good) / encoded.codes.shape[1]


def _bits(encoded: Encoded, good: Bools) -> float:
    """Estimate the bits that a run takes, from some hundred of its pixels."""
    n_pixels = encoded.codes.shape[1]
    some = encoded.codes[1:, :: max(1, n_pixels // 256)].astype(np.float32)
    is_costly = np.isfinite(encoded.exact).all(axis=1) & ~is_fill(encoded.exact, good)
    exact = 8 * encoded.exact[is_costly].nbytes
    return float(np.log2(1 + some).sum() * n_pixels / some.shape[1] + exact)


class NoiseEncoder:
    """Encodes one run of pixels after another, with a new codebook when the data call for one.

    Any spectrum can be coded, since no component is dropped. So a new material costs only bits,
    until the waste would have paid for a new basis. Less noise calls for finer steps at once.
    """

    def __init__(self, good: Bools, n_expected: int, *, whole: bool) -> None:
        self.good, self.n_expected, self.whole = good, n_expected, whole
        self.random = np.random.default_rng(0)
        self.last = np.empty((0, len(good)), np.float32)  # to pair with the next run's first pixel
        self.pairs = np.empty((0, 2, len(good)), np.float32)  # the latest come first
        self.codebook: Codebook | None = None
        self.steps = np.full(len(good), np.inf)
        self.n_seen, self.bits, self.waste = 0, 0.0, 0.0

    def _sample(self, pixels: Floats) -> tuple[Bools, int]:
        """Add to the pairs. Return the bands that are often missing, and how many pairs are new."""
        finite = np.isfinite(pixels)
        usable, gaps = ~is_fill(pixels, self.good), np.zeros(len(self.good), bool)
        if not finite.all():
            usable &= finite.any(axis=1)
            n_missing = np.count_nonzero(~finite[usable], axis=0)
            gaps = n_missing > np.where(self.good, usable.sum() / 4, 0)
            usable &= (finite | gaps).all(axis=1)
        rows = np.flatnonzero(usable)
        self.n_seen += len(rows)
        starts = self.random.permutation(max(len(rows) - 1, 0))[:_BASIS_PAIRS]
        new = [pixels[np.c_[rows[starts], rows[starts + 1]]]]
        if len(rows):
            if len(self.last):
                new.append(np.stack([self.last, pixels[rows[:1]]], axis=1))
            self.last = pixels[rows[-1:]]
        self.pairs = np.concatenate([*new, self.pairs[: _BASIS_PAIRS - len(starts)]])
        return gaps, len(rows)

    def _latest(self, count: int, gaps: Bools) -> Floats:
        """Return the latest pairs that are whole outside the gaps, and fill those from the rest."""
        pairs = self.pairs[:count]
        if (finite := np.isfinite(pairs)).all():
            return pairs
        pairs = pairs[(finite | gaps).all(axis=(1, 2))]
        for band in np.flatnonzero(gaps):
            values = pairs[..., band]
            known = np.isfinite(values)
            values[~known] = np.resize(values[known], np.count_nonzero(~known))
        return pairs

    def encode(self, pixels: Floats) -> tuple[Codebook, Encoded]:
        """Encode the next run."""
        old = self.codebook = self.codebook or Codebook.verbatim(pixels)
        if len(self.good) > _MAX_BANDS:
            return old, old.encode(pixels)
        gaps, n_new = self._sample(pixels)
        pairs = self._latest(_NOISE_PAIRS, gaps)
        n_pixels = max(self.n_seen, self.n_expected)
        if not n_new or len(pairs) < MIN_PAIRS or n_pixels < len(self.good) / 8:
            return old, old.encode(pixels)
        # Integers may come with a scale, or be followed by floats.
        self.whole &= bool((pairs == np.rint(pairs)).all())
        rounding = choose_rounding(pairs, self.good, gaps, whole=self.whole)
        if (self.steps > 3 * rounding.noise).any():  # the error nears the noise
            rounding = rounding._replace(steps=np.minimum(rounding.steps, self.steps))
        elif np.isin(np.flatnonzero(gaps), old.gaps).all():
            encoded = old.encode(pixels)
            needless = np.log2(rounding.steps / self.steps).sum()  # bits below today's noise
            excess = _bits(encoded, self.good) + n_new * (max(needless, 0) - 1.1 * self.bits)
            self.waste = max(self.waste + excess, 0)
            if self.waste < 20 * np.count_nonzero(old.steps) + 2**15:
                return old, encoded
        sample = self._latest(len(self.pairs), gaps).reshape(-1, len(gaps))
        self.codebook, self.bits = _fit(sample, rounding, np.flatnonzero(gaps), self.good, n_pixels)
        self.steps, self.waste = rounding.steps, 0.0
        return self.codebook, self.codebook.encode(pixels)
