"""The colors that an observer would see."""

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import Floats, Spectra

from ._color import XYZ_TO_RGB, matching_functions
from ._mapping import Limits, WeightedBands, fit_limits, full_reflectance

_PRIMARIES = {"blue": (420, 500), "green": (500, 590), "red": (600, 700)}


def unseen_primaries(wavelengths: Floats) -> list[str]:
    """Describe the parts of the visible range in which no band lies."""
    return [
        f"{name} ({low} to {high} nm)"
        for name, (low, high) in _PRIMARIES.items()
        if not ((wavelengths >= low) & (wavelengths < high)).any()
    ]


def true_color_weights(wavelengths: Floats) -> Floats:
    """Return the ``(n_bands, 3)`` matrix from reflectance to linear sRGB; its columns sum to 1."""
    grid = np.arange(380.0, 781)
    daylight = grid**-5 / np.expm1(1.4388e7 / (6504 * grid))
    response = daylight[:, None] * matching_functions(grid) @ XYZ_TO_RGB.T
    centers, index, repeats = np.unique(wavelengths, return_inverse=True, return_counts=True)
    # Interpolating linearly shares the response at each nanometer between the two nearest bands.
    position = np.interp(grid, centers, np.arange(len(centers)))
    weights = np.maximum(1 - np.abs(position - np.arange(len(centers))[:, None]), 0) @ response
    return np.asarray(weights[index] / repeats[index, None] / response.sum(axis=0))


def with_headroom(channels: Floats, rule: str) -> Floats:
    """Return the limits of a rule, widened for the sRGB curve, which is steep at black."""
    if rule == "exposure":
        return fit_limits(channels, rule)
    low, high = fit_limits(channels, rule)
    darkest = np.percentile(channels, 0.1, axis=None if rule == "joint" else 0)
    black = np.maximum(darkest, low - 0.2 * (high - low)) - 0.02 * (high - low)
    return np.array([np.clip(black, np.minimum(low, 0), low), high + 0.3 * (high - low)])


def natural_limits(channels: Floats, may_be_counts: bool) -> Floats:
    """Return limits that keep the hues of values on any scale, but not a lamp's tint or haze."""
    level, rule, lamp = channels.max(axis=1, keepdims=True), "exposure", np.ones(3)
    if may_be_counts and (lit := level[:, 0] > max(np.percentile(level, 99) / 4, 0)).any():
        # The tint that all lit pixels share is the lamp's, unless it is too deep for that.
        if (tint := np.percentile(channels[lit] / level[lit], 98, axis=0)).min() > 1 / 3:
            rule, lamp = "joint", tint
    plain, each = (with_headroom(channels / lamp, one) for one in (rule, "channel"))
    # Haze makes the shadows bluer than the highlights, and leaves those about white.
    dark, bright = np.maximum(fit_limits(channels / lamp, "channel"), 0.01 * abs(plain[1]) + 1e-30)
    hazy = np.interp(dark[2] / dark[0] / max(bright[2] / bright[0], 1), [1.1, 1.3], [0, 1])
    hazy *= np.interp(bright.min() / bright.max(), [0.6, 0.8], [0, 1])
    if rule == "joint":  # counts with no shadows are mostly dark level and haze
        hazy = max(hazy, np.interp(min(dark / bright), [0.4, 0.6], [0, 1]))
    return np.asarray((plain + hazy * (each - plain)) * lamp)


class TrueColor(WeightedBands):
    """Show reflectance spectra in the sRGB colors that they have in daylight.

    Parameters
    ----------
    limits : {"auto", "channel", "exposure", "joint"} or (black, white), default="auto"
        The linear values that become black and white, fixed in `fit`. ``"auto"`` is ``(0, 1)`` for
        reflectance; see the notes for other values. ``"exposure"`` keeps black at 0 and makes the
        brightest 1% white, which keeps the hues. ``"channel"`` takes each channel's 2nd and 98th
        percentile, here with some headroom, which removes any tint; ``"joint"`` takes the widest
        of those for all three.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    components_ : ndarray of shape (3, n_bands)
        The weight of each band in linear red, green and blue; 0 for bands that are flagged bad.
    limits_ : ndarray of shape (2, 3)
        Black and white of each channel.

    Notes
    -----
    The spectrum is interpolated linearly between its bands, held constant beyond them, and
    integrated from 380 to 780 nm against the CIE 1931 observer (Wyman's analytic fit) under a
    black body at 6504 K, which stands in for D65. Colors outside the sRGB gamut are clipped.

    Values up to 2, and those whose ``units`` are percent, are drawn as reflectance. Others get
    ``"exposure"``, with two corrections. Haze, which makes the shadows blue, is stretched away.
    And since whole numbers may be raw counts, they lose their dark level and a pale tint that all
    lit pixels share.

    Examples
    --------
    >>> from skhyper.display import TrueColor
    >>> gray_card = [[0.18, 0.18, 0.18, 0.18]]
    >>> TrueColor(wavelengths=[450, 550, 650, 750]).fit_transform(gray_card).round(3).tolist()
    [[0.461, 0.461, 0.461]]
    """

    _encoding = "linear"

    def __init__(self, *, limits: Limits = "auto", wavelengths: ArrayLike | None = None) -> None:
        self.limits = limits
        self.wavelengths = wavelengths

    def _limits(self, rule: str, spectra: Spectra, pixels: Floats, channels: Floats) -> Floats:
        if rule != "auto":
            return with_headroom(channels, rule)
        if white := full_reflectance(spectra, channels):
            return np.array([[0.0] * 3, [white] * 3])
        return natural_limits(channels, bool((pixels == np.rint(pixels)).all()))

    def _weights(self, spectra: Spectra) -> Floats:
        good = spectra.bands.good
        wavelengths = spectra.bands.nanometers("TrueColor")[good]
        if unseen := unseen_primaries(wavelengths):
            raise ValueError(
                f"X has no true color: its good bands, from {wavelengths.min():g} to "
                f"{wavelengths.max():g} nm, include none in the {' or the '.join(unseen)}. Use "
                "FixedEnvelopes or ComponentRGB."
            )
        weights = np.zeros((spectra.n_bands, 3))
        weights[good] = true_color_weights(wavelengths)
        return weights
