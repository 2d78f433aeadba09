"""The position, depth, width and area of an absorption feature."""

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Array,
    Bands,
    Block,
    Floats,
    Ints,
    Stage,
    check_number,
    is_finite_row,
    kernel,
)

from ._continuum import DARK, OnWindow, divide_by_hull

_LOWEST_SHARE = 0.15  # of the depth; the logarithm of less would be mostly noise
_MOST_GAIN = 1.15  # a feature 2.4 bands wide is at most this much deeper than its deepest band
# How far the fits reach from the minimum, in half widths. More would add little precision.
_REACHES = (0.0, 0.75, 1.5)
_GOOD_FIT = 1.7  # the largest residual that noise explains, in its standard deviations
# What `_noise` finds for noise of 1: third differences of it have the variance 20, and clipping
# leaves their mean magnitude at about 0.64 standard deviations.
_LEVEL_OF_UNIT_NOISE = 0.64 * 20**0.5


@kernel
def _flank(
    axis: Floats, ratios: Floats, deepest: int, step: int, flat: float
) -> tuple[float, float]:
    """Walk out to the hull; return where the feature last has half its depth, and the area."""
    half, crossing, area, band = (1 + ratios[deepest]) / 2, axis[deepest], 0.0, deepest
    while 0 <= band + step < len(axis) and ratios[band] < flat:
        here, there, width = ratios[band], ratios[band + step], axis[band + step] - axis[band]
        area += abs(width) * (2.0 - here - there) / 2
        if here < half <= there:
            crossing = axis[band] + width * (half - here) / (there - here)
        band += step
    return crossing, area


@kernel
def _noise(ratios: Floats) -> float:
    """Return the noise's standard deviation, from third differences with the large ones cut."""
    level = np.inf
    for _ in range(3):
        total = 0.0
        for k in range(len(ratios) - 3):
            third = ratios[k + 3] - ratios[k] - 3.0 * (ratios[k + 2] - ratios[k + 1])
            total += min(abs(third), 1.5 * level)
        level = total / max(len(ratios) - 3, 1)
    return level / _LEVEL_OF_UNIT_NOISE


@kernel
def _gaussian(
    axis: Floats,
    ratios: Floats,
    deepest: int,
    center: float,
    half: float,
    reach: float,
    spacing: float,
) -> tuple[float, float, float, float]:
    """Fit the bands within `reach` of `center`, and at least the deepest and its neighbors.

    Return the position, its standard deviation under noise of 1, the depth, and the misfit.
    """
    first = last = deepest
    low = min(center - reach, axis[deepest] - spacing / 2)
    high = max(center + reach, axis[deepest] + spacing / 2)
    while first > 0 and axis[first] > low:
        first -= 1
    while last < len(axis) - 1 and axis[last] < high:
        last += 1
    depth = 1.0 - ratios[deepest]
    s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = squares = count = 0.0
    for band in range(first, last + 1):
        x, share = (axis[band] - center) / spacing, max((1.0 - ratios[band]) / depth, _LOWEST_SHARE)
        # Bands fade out at the reach, so that both flanks weigh the same wherever the bands fall.
        least = 1.0 if abs(band - deepest) <= 1 else 1e-3
        fade = min(max(0.5 + reach / spacing - abs(x), least), 1.0)
        weight, log = share * share * fade, np.log(share)
        squares, count, log = squares + weight * log * log, count + fade, weight * log
        s0, s1, s2 = s0 + weight, s1 + weight * x, s2 + weight * x * x
        s3, s4 = s3 + weight * x * x * x, s4 + weight * x * x * x * x
        t0, t1, t2 = t0 + log, t1 + log * x, t2 + log * x * x
    # The normal equations of a parabola through the logarithms, with the constant eliminated.
    a, b, c = s2 - s1 * s1 / s0, s3 - s1 * s2 / s0, s4 - s2 * s2 / s0
    u, v, determinant = t1 - s1 * t0 / s0, t2 - s2 * t0 / s0, a * c - b * b
    slope, curve = (c * u - b * v) / determinant, (a * v - b * u) / determinant
    x = -slope / (2 * curve)
    position = center + x * spacing
    if not (last - first > 1 and curve < 0 and axis[first] <= position <= axis[last]):
        return axis[deepest], np.inf, depth, 0.0
    top = (t0 - slope * s1 - curve * s2) / s0 + slope * x / 2
    variance = (c - 4 * x * b + 4 * x * x * a) / determinant
    # Noise makes the minimum look sharper than it is, so the feature's width caps the curvature.
    sharpness = min(-curve, np.log(2) * (spacing / half) ** 2)
    spread = np.sqrt(variance) * spacing / (2 * sharpness * depth)
    misfit = depth * np.sqrt(
        abs(squares - t0 * t0 / s0 - slope * u - curve * v) / max(count - 3, 1)
    )
    return position, spread, min(depth * min(np.exp(top), _MOST_GAIN), max(depth, 1.0)), misfit


@kernel
def _minimum(
    axis: Floats, ratios: Floats, deepest: int, left: float, right: float, spacing: float
) -> tuple[float, float]:
    """Return position and depth from the widest fit that is good, or agrees with narrower ones.

    A wide fit averages the noise, but is pulled aside by a skewed feature or a doublet.
    """
    noise, low, high = _noise(ratios), -np.inf, np.inf
    position, depth = axis[deepest], 1.0 - ratios[deepest]
    for half_widths in _REACHES:
        half = min(position - left, right - position)
        found, spread, top, misfit = _gaussian(
            axis, ratios, deepest, position, half, half_widths * half, spacing
        )
        if spread < np.inf and (misfit < _GOOD_FIT * noise or low <= found <= high):
            position, depth, leeway = found, top, 3 * noise * spread
            low, high = max(low, found - leeway), min(high, found + leeway)
    return position, depth


@kernel
def _measure(
    pixels: Floats, axis: Floats, order: Ints, spacing: float, flat: float, fill: float, out: Floats
) -> tuple[int, int]:
    values, ratios = np.empty(len(axis), out.dtype), np.empty(len(axis), out.dtype)
    corners, n_dark, n_flat = np.empty(len(axis) + 1, np.intp), 0, 0
    for pixel in range(len(pixels)):
        if not is_finite_row(pixels, pixel):
            out[pixel] = np.nan
            continue
        for band in range(len(axis)):
            values[band] = pixels[pixel, np.uintp(order[band])]
        n_dark += divide_by_hull(axis, values, corners, ratios)
        deepest, lowest = 0, flat
        for band in range(len(axis)):
            deepest = band if ratios[band] < lowest else deepest
            lowest = min(lowest, ratios[band])
        if lowest == flat:
            out[pixel] = 0
            out[pixel, 0], n_flat = fill, n_flat + 1
            continue
        left, left_area = _flank(axis, ratios, deepest, -1, flat)
        right, right_area = _flank(axis, ratios, deepest, 1, flat)
        out[pixel, 0], out[pixel, 1] = _minimum(axis, ratios, deepest, left, right, spacing)
        out[pixel, 2], out[pixel, 3] = right - left, left_area + right_area
    return n_dark, n_flat


class _Measure(Stage):
    n_outputs = 4
    leaves_gaps = True

    def __init__(self, axis: Floats, fill: float | None) -> None:
        self.order = np.argsort(axis, kind="stable")
        self.axis, self.spacing = axis[self.order], float(np.median(np.diff(np.unique(axis))))
        self.fill = np.nan if fill is None else float(fill)

    def __call__(self, block: Block, out: Array) -> None:
        flat = 1 - 8 * float(np.finfo(out.dtype).eps)  # a straight line, but for rounding
        n_dark, n_flat = _measure(
            block.values, self.axis, self.order, self.spacing, flat, self.fill, out
        )
        block.repaired(DARK, n_dark)
        block.repaired(
            "{count} pixels have no absorption feature, so their position is NaN. Widen the "
            "window, or give them a number with fill=.",
            n_flat * np.isnan(self.fill),
        )


class AbsorptionFeature(OnWindow):
    """Measure the deepest absorption feature in a range of wavelengths.

    The continuum is removed as by `ContinuumRemoval`. The output has the bands ``position`` (nm),
    ``depth`` (a share of the continuum), ``width`` (nm, at half the depth) and ``area`` (nm,
    between the feature's two ends on the hull).

    Parameters
    ----------
    window : pair of float
        The range ``(low, high)`` in nm, or in the units of another axis. It should reach the
        shoulders on both sides of the feature. No other band is read.
    fill : float, optional
        The position of a pixel with no absorption at all, whose depth, width and area are 0. By
        default NaN, with one warning.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Notes
    -----
    Position and depth are those of a Gaussian through the three deepest bands, or through more as
    long as the position moves no further than the noise explains. So a broad feature is averaged
    over many bands, and the weaker half of a doublet does not pull the position. Noise alone has a
    depth of a few times its own size; trust a position only where the depth is well above that.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import AbsorptionFeature
    >>> nm = np.arange(2100, 2301, 10)
    >>> spectrum = 0.6 * (1 - 0.3 * np.exp(-(((nm - 2204) / 20) ** 2) / 2))
    >>> feature = AbsorptionFeature((2100, 2300), wavelengths=nm)
    >>> feature.fit_transform([spectrum]).round(1).tolist()
    [[2204.0, 0.3, 47.8, 15.0]]
    """

    _fewest_bands = 3

    def __init__(
        self,
        window: tuple[float, float],
        *,
        fill: float | None = None,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.window = window
        self.fill = fill
        self.wavelengths = wavelengths

    def _check_params(self) -> None:
        if self.window is None:
            raise ValueError("window=None is invalid; give the feature's range (low, high) in nm.")
        super()._check_params()
        if self.fill is not None:
            check_number("fill", self.fill)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        return self._picked(_Measure(self._bands_in.axis[self.used_bands_], self.fill))

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(["position", "depth", "width", "area"])
