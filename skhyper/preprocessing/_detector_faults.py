"""Find the faults of a push-broom detector in what its lines have in common."""

from collections.abc import Iterable

import numpy as np
from scipy.ndimage import binary_opening, median_filter, uniform_filter1d

from skhyper._core import Bools, Floats

FEWEST_LINES = 16  # in fewer, the scene itself looks like stripes, and an element like a stuck one
_WIDEST_GAP = 3  # dead or striped columns side by side
_LEAST_FAULT = 0.02  # of the value; no smaller error is worth replacing an element for
_EDGE = 0.3  # a larger change of brightness between neighbors is the edge of an object
_NEARBY_BANDS = 9
_STANDARD_ERRORS = 3.5  # Student's t of eight runs at 1%
_MAD_PER_SIGMA = 0.6745


def _beyond_neighbors(values: Floats, size: int, axis: int) -> Floats:
    """Return the values less their running median, which follows slopes and edges."""
    window = np.where(np.arange(values.ndim) == axis, size, 1)
    return np.asarray(values - median_filter(values, tuple(window), mode="mirror"))


def _outliers(profile: Floats, threshold: float) -> Bools:
    """Find the elements that stand out both from their band and from their column."""
    across = _beyond_neighbors(profile, 5, 0)
    along = (_beyond_neighbors(one, 5, 1) for one in (across, profile))
    excess = np.abs([across, *along]).min(axis=0)
    # The mixed difference of four elements holds little of the scene, and twice their noise.
    padded = np.pad(profile, [(0, 1), (0, 1)], "reflect")
    noise = np.abs(np.diff(np.diff(padded, axis=0), axis=1)) / (2 * _MAD_PER_SIGMA)
    of_bands, of_columns = np.median(noise, axis=0), np.median(noise, axis=1, keepdims=True)
    sigma = of_bands * np.maximum(of_columns / (np.median(of_columns) or 1), 1)
    return np.asarray(excess > np.maximum(threshold * sigma, _LEAST_FAULT * np.abs(profile)))


def find_faults(batches: Iterable[Floats], threshold: float) -> tuple[Bools, Bools, Bools]:
    """Return the faulty elements, the dead columns, and the elements that work.

    Each batch is ``(lines, cols, bands)``. Wide gaps and bands with no values are none of these.
    """
    n_lines, total, count, present = 0, np.zeros(1), np.zeros(1), np.zeros(1)
    low = high = np.full(1, np.nan)
    for lines in batches:
        finite = np.isfinite(lines)
        total = total + lines.sum(axis=0, dtype=np.float64, where=finite)
        count, present = count + finite.sum(axis=0), present + finite.any(axis=2).sum(axis=0)
        low, high = np.fmin(low, np.fmin.reduce(lines)), np.fmax(high, np.fmax.reduce(lines))
        n_lines += len(lines)
    known = count > present[:, None] / 2
    seen, measured = present > 0, known.sum(axis=0) > np.count_nonzero(present) / 2
    faulty, dead, live = np.zeros_like(known), ~seen, np.zeros_like(known)
    if not measured.any():
        return faulty, np.zeros_like(dead), live
    box = np.ix_(seen, measured)
    profile = np.where(known, total / np.maximum(count, 1), np.nan)[box]
    profile = np.where(known[box], profile, np.nanmedian(profile, axis=0))
    still = (low == high)[box] & (n_lines >= FEWEST_LINES)
    stuck = _beyond_neighbors(still.astype(float), 2 * _WIDEST_GAP + 1, 0) > 0
    stuck &= still.mean(axis=0) < 0.1  # a dark or noise-free band stands still in many places
    faulty[box] = ~known[box] | stuck | _outliers(profile, threshold)

    brightness = profile.mean(axis=1)
    lack = -_beyond_neighbors(brightness, 2 * _WIDEST_GAP + 1, 0)
    texture = np.median(np.abs(np.diff(brightness))) if len(brightness) > 1 else 0
    dead[seen] = (lack > np.abs(brightness)) & (lack > 5 * texture)  # under half as bright
    dead[seen] |= faulty[box].mean(axis=1) > 0.5
    dead &= ~binary_opening(dead, np.ones(_WIDEST_GAP + 1))
    faulty[dead] = False
    live[box] = True
    return faulty, dead, live & ~faulty & ~dead[:, None]


def _steps(batches: Iterable[Floats]) -> Floats:
    """Sum the differences and the means of neighboring columns, and find the highest values.

    Bright pixels weigh more, as on a dark belt a stripe may be an offset. Edges weigh nothing.
    """
    sums, top = np.zeros(1), np.zeros(1)
    for lines in batches:
        lines = np.nan_to_num(lines, nan=0, posinf=0, neginf=0)
        left, right, brightness = lines[:, :-1], lines[:, 1:], lines.mean(axis=2)
        level = (brightness[:, :-1] + brightness[:, 1:]) / 2
        weights = np.where(np.abs(np.diff(brightness)) < _EDGE * level, level, 0)
        both = (left != 0) & (right != 0)
        a, b = (np.einsum("lc,lcb->cb", weights, side * both) for side in (left, right))
        sums, top = sums + np.array([b - a, (a + b) / 2]), np.maximum(top, lines.max(axis=0))
    return np.array([*np.pad(sums, [(0, 0), (1, 0), (0, 0)]), top])


def _certain_stripes(differences: Floats, levels: Floats) -> Floats:
    """Return the stripes that ``(runs, cols, bands)`` steps show, as far as the runs agree."""
    total = np.where(levels.sum(axis=0) > 0, levels.sum(axis=0), np.inf)
    steps = np.clip(differences.sum(axis=0) / total, -_EDGE, _EDGE)
    shares = ((levels / total) ** 2).sum(axis=0)  # 1 where a single run has all the weight
    scatter = (((differences - steps * levels) / total) ** 2).sum(axis=0)
    variance = (scatter + 1e-12) / np.maximum(1 - shares, 1e-12)
    variance = (variance + np.roll(variance, -1, axis=0)) / 4  # a column's two steps; each has two
    stripes = _beyond_neighbors(np.cumsum(steps, axis=0), 2 * _WIDEST_GAP + 1, 0)
    doubt = _STANDARD_ERRORS**2 * variance / np.maximum(stripes**2, 1e-30)
    return np.asarray(stripes * np.maximum(1 - doubt**2, 0))


def find_stripes(runs: Iterable[Iterable[Floats]]) -> tuple[Floats, Floats]:
    """Return the share by which each element reads too high, and the highest value that it read.

    Each run holds batches of lines from one part of the scan. The ratios of neighboring columns
    are chained across the line, and what is broader than a stripe is taken out again.
    """
    differences, levels, tops = np.stack([_steps(run) for run in runs], axis=1)
    of_columns = [one.sum(axis=2, keepdims=True) for one in (differences, levels)]
    # The scene's texture is alike in nearby bands, so stripes of single bands show without it.
    ratios = np.divide(differences, levels, out=np.zeros_like(levels), where=levels > 0)
    sharp = (ratios - uniform_filter1d(ratios, _NEARBY_BANDS, mode="mirror")) * levels
    stripes = _certain_stripes(*of_columns) + _certain_stripes(sharp, levels)
    return -np.expm1(-stripes), tops.max(axis=0)
