"""Join runs of bands so that they meet, for two detectors or two cameras."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._kernel import is_finite_row, kernel
from ._types import Array, Floats, Ints

MAX_GAP = 1.5  # in band spacings; across more, a step cannot be told from the spectrum's own shape


def level_weights(axis: Floats, usable: Ints, at: float, width: float) -> Floats:
    """Return the weights of the bands that give a spectrum's level at one wavelength.

    It is the value of a line through the bands within `width` and the nearest one on each side,
    or through the last two where `at` lies beyond them.
    """
    distinct, first = np.unique(axis[usable], return_index=True)
    right = int(np.clip(np.searchsorted(distinct, at), 1, max(len(distinct) - 1, 1)))
    chosen = np.abs(distinct - at) <= width / 2
    chosen[right - 1 : right + 1] = True
    design = np.vander(distinct[chosen] - at, min(chosen.sum(), 2), increasing=True)
    weights = np.zeros(len(axis))
    weights[usable[first[chosen]]] = np.linalg.pinv(design)[0]
    return np.where(np.abs(weights) > 1e-12, weights, 0.0)


def meeting_point(lower: Floats, upper: Floats, at: float) -> float | None:
    """Return the wavelength at which two ranges are compared, or None if a gap parts them."""
    end, start = float(lower.max()), float(upper.min())
    if start <= end:
        return min(max(at, start), end)
    below, above = np.diff(np.unique(lower)[-2:]).sum(), np.diff(np.unique(upper)[:2]).sum()
    if 0 < MAX_GAP * max(below, above) < start - end:
        return None
    # Extrapolating the more coarsely sampled side amplifies the noise least.
    return start if below >= 0.99 * above else end


class Runs(NamedTuple):
    """Runs of bands to copy, and the sparse weights of the level that is added to each.

    The bands of two inputs are numbered in one series. Indices are unsigned, which spares the
    kernel the test for negative ones and lets it vectorize.
    """

    spans: Array  # (n_runs, 3): first input band, first output band, length
    bands: Array  # (n_terms,)
    weights: Array  # (n_runs, n_terms)

    @classmethod
    def of(cls, spans: ArrayLike, shifts: Floats) -> "Runs":
        """Describe runs whose levels have the dense weights `shifts`, one row for each."""
        bands = np.flatnonzero(shifts.any(axis=0))
        weights = np.ascontiguousarray(shifts[:, bands])
        return cls(np.array(spans, np.uintp), bands.astype(np.uintp), weights)


@kernel
def join_runs(
    first: Floats, second: Floats, spans: Array, bands: Array, weights: Array, out: Floats
) -> None:
    """Fill `out` with shifted runs of the bands of two tables; see `Runs`."""
    split = np.uintp(first.shape[1])
    for pixel in range(len(out)):
        valid = is_finite_row(first, pixel) and is_finite_row(second, pixel)
        for run in range(len(spans)):
            level = 0.0 if valid else np.nan
            for term in range(len(bands)):
                band = bands[term]
                value = first[pixel, band] if band < split else second[pixel, band - split]
                level += weights[run, term] * value
            shift = out.dtype.type(level)
            source, target, length = spans[run, 0], spans[run, 1], spans[run, 2]
            if source < split:
                for k in range(length):
                    out[pixel, target + k] = first[pixel, source + k] + shift
            else:
                for k in range(length):
                    out[pixel, target + k] = second[pixel, source - split + k] + shift
