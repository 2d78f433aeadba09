"""How finely each band must be rounded, from a sample of pairs of neighboring pixels."""

from typing import NamedTuple

import numpy as np

from ..._core import Bools, Floats

MIN_PAIRS = 256
_GROUP = 128  # the most bands that are regressed on each other
_MIN_NOISE_DIMENSIONS = 8
_IN_DOUBT = 2**-10  # the step, as a share of what may be noise or may be signal
_FLAGGED = 2**-4  # the step of a bad band, as a share of its spread


class Rounding(NamedTuple):
    """What a sample says about each band."""

    center: Floats
    noise: Floats  # an upper limit to its deviation, or the precision of the values
    steps: Floats
    alone: Bools  # whether the band is stored by itself, since the others say little about it


def _middle(rows: Floats) -> Floats:
    return np.sort(rows, axis=1)[:, rows.shape[1] // 2]  # several times faster than np.median


def _deviation(rows: Floats) -> Floats:
    """Return the standard deviation about 0 of each row, in a way that outliers do not move."""
    return _middle(np.abs(rows, order="C")) / 0.6745


def _regress(changes: Floats, distant: Floats, precision: Floats) -> tuple[Floats, float]:
    """Return the noise of each band, a row, from its regression on the others; and its step.

    `changes` are the differences between neighbors, and `distant` those between unrelated pixels.
    The step is in units of the noise.
    """
    n_bands, sizes = len(changes), np.ones(changes.shape[1])
    for _ in range(4):
        scatter = changes @ changes.T
        scatter[np.diag_indices(n_bands)] += 1e-13 * scatter.diagonal() + precision**2
        scale = np.sqrt(scatter.diagonal())
        inverse = np.linalg.inv(scatter / np.outer(scale, scale))
        diagonal = inverse.diagonal()
        to_residuals = inverse * np.outer(scale / diagonal, 1 / scale)
        residuals = to_residuals @ changes
        deviations = np.maximum(_deviation(residuals), precision / 4)
        residuals /= deviations[:, None]
        freedom = 1 - n_bands / changes.shape[1]
        levels = np.maximum(np.sqrt(np.square(residuals).mean(axis=0)), 1e-3)
        quiet, quietest = np.sort([levels, levels * sizes])[:, len(levels) // 50]
        # A spike spoils the fit for all pixels, and noisy pixels spoil it for dark, quiet ones.
        calm = np.abs(residuals).max(axis=0) < 6
        is_even = quiet > 0.3 or n_bands < _MIN_NOISE_DIMENSIONS
        if (is_even and calm.all()) or calm.sum() < 2 * n_bands:
            break
        levels = np.clip(levels[calm], 1 if is_even else quiet, 1)
        changes, sizes = changes[:, calm] / levels, sizes[calm] * levels
    # Residuals are noise if most directions hold nothing else; their share is 1 / overlap.
    overlap = np.maximum(freedom * (inverse**2 @ (1 / diagonal)) / diagonal, 1)
    noise = deviations / np.sqrt(freedom * overlap)
    if np.median(overlap) >= min(1.7, n_bands / _MIN_NOISE_DIMENSIONS):
        return noise, _IN_DOUBT
    # Neighbors often share some of their noise, which their difference does not show.
    shared = freedom * np.median(_deviation(to_residuals @ distant[:, :128]) / deviations)
    return noise * min(1.5 * quietest, 1), float(np.clip(shared, 1, 1.5))


def choose_rounding(pairs: Floats, good: Bools, gaps: Bools, *, whole: bool) -> Rounding:
    """Take for noise what neither the next pixel nor the other bands predict.

    `pairs` has the shape ``(n, 2, n_bands)``, and is finite. `whole` tells that the data are
    integers.
    """
    first, second = np.ascontiguousarray(pairs.transpose(1, 2, 0), np.float64)
    center = _middle(first)
    distant = (first - np.roll(second, len(pairs) // 2, axis=1)) / np.sqrt(2)
    spread = _deviation(distant)
    changes = (second - first) / np.sqrt(2)
    changes = changes[:, changes[good & ~gaps].any(axis=0)]  # resampling repeats pixels
    size = np.maximum(spread, np.abs(center) * np.finfo(pairs.dtype).eps * 2**23)
    size = np.where(size > 0, size, np.abs(first).max(axis=1))
    precision = np.full(len(size), 0.5) if whole else np.maximum(2**-20 * size, 1e-37)

    noise, shares = spread.copy(), np.full(len(spread), _IN_DOUBT)
    bands = np.flatnonzero(good & ~gaps & (spread > 0))
    if len(bands) and changes.shape[1] >= MIN_PAIRS // 2:
        # In two groups at least: SNV and EMSC make each band an exact function of all others.
        n_groups = max(-(-len(bands) // min(_GROUP, changes.shape[1] // 4)), 1 + (len(bands) >= 64))
        for group in np.array_split(bands, n_groups):
            found = _regress(changes[group], distant[group], precision[group] / 16)
            noise[group], shares[group] = found
    alone = ~good | gaps | (noise >= 0.6 * spread)
    steps = noise * np.where(good, np.where(alone, _IN_DOUBT, shares), _FLAGGED)
    if whole:  # whole steps from a whole center lose nothing
        steps[alone] = np.maximum(np.floor(steps[alone]), 1)
    return Rounding(center, np.maximum(noise, precision), np.maximum(steps, precision), alone)
