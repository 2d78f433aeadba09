"""What the mappings to RGB share: their output, their bands and their contrast limits."""

from typing import Any, Literal, TypeAlias

import numpy as np

from skhyper._core import (
    Affine,
    Bands,
    Bools,
    Chain,
    Floats,
    Pick,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
)

from ._color import Encode

Limits: TypeAlias = Literal["auto", "channel", "exposure", "joint"] | tuple[Any, Any]

SAMPLE_SIZE = 2**12  # leaves the 2nd percentile uncertain by a fifth of a percent
PERCENTILES = (2, 98)
RGB = ["red", "green", "blue"]
_RULES = ("auto", "channel", "exposure", "joint")


def sample_pixels(spectra: Spectra) -> Floats:
    """Return the valid pixels that a mapping learns its contrast from."""
    pixels, _ = spectra.sample(SAMPLE_SIZE)
    if not len(pixels):
        raise spectra.no_valid_pixels()
    return pixels


def red_order(bands: Bands) -> Floats:
    """Return a position for each band that rises toward long wavelengths."""
    return -bands.axis if bands.units == "1/cm" else bands.axis


def full_reflectance(spectra: Spectra, values: Floats) -> float | None:
    """Return the value of a white surface: 100 for stated percent, 1 for `values` up to about 1."""
    if str(spectra.attrs.get("units")).strip().lower() in ("%", "percent"):
        return 100.0
    low, high = np.percentile(values, PERCENTILES)
    return 1.0 if low > -0.5 and high <= 2 else None


def fit_limits(channels: Floats, rule: str) -> Floats:
    """Return the values that become black and white in each channel, as ``(2, 3)``."""
    if rule == "exposure":
        brightest = np.percentile(channels.max(axis=1), 99)
        return np.array([[0.0] * 3, [brightest if brightest > 0 else 1.0] * 3])
    limits = np.percentile(channels.astype(np.float64), PERCENTILES, axis=0)
    # A small object on an even background lies wholly outside the percentiles.
    extremes = np.array([channels.min(axis=0), channels.max(axis=0)])
    limits = np.where(_is_flat(limits), extremes, limits)
    if rule == "joint":
        limits[0], limits[1] = limits[0].min(), limits[1].max()
    return limits


def _is_flat(limits: Floats) -> Bools:
    return np.asarray(limits[1] - limits[0] <= 1e-6 * np.abs(limits).max(axis=0))


def stretch(limits: Floats) -> Affine:
    """Return the map from `limits` to [0, 1]; a constant channel becomes 0.5."""
    gains = np.divide(1, limits[1] - limits[0], out=np.zeros(3), where=~_is_flat(limits))
    return Affine.centered(limits.mean(axis=0), np.diag(gains), 0.5)


class RGBMapping(PixelTransformer):
    """A transformer from spectra to sRGB colors in [0, 1]."""

    _small_algebra = True

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(RGB)


class WeightedBands(RGBMapping):
    """A mapping whose channels are weighted sums of bands, stretched between fitted limits."""

    limits: Limits
    _encoding: Literal["srgb", "linear"] = "srgb"

    def _check_params(self) -> None:
        _checked_limits(self.limits)

    def _weights(self, spectra: Spectra) -> Floats:
        """Return the weight of each band in each channel, as ``(n_bands, 3)``."""
        raise NotImplementedError

    def _limits(self, rule: str, spectra: Spectra, pixels: Floats, channels: Floats) -> Floats:
        """Return black and white by a named rule, from some pixels and their weighted sums."""
        if rule == "auto":
            rule = "joint" if full_reflectance(spectra, channels) else "channel"
        return fit_limits(channels, rule)

    def learn(self, spectra: Spectra, y: Any) -> None:
        self.components_ = self._weights(spectra).T
        self.used_bands_ = np.asarray(self.components_.any(axis=0))
        limits = _checked_limits(self.limits)
        if isinstance(limits, str):
            pixels = sample_pixels(spectra.using(self.used_bands_))
            limits = self._limits(limits, spectra, pixels, Affine(self.components_.T).apply(pixels))
        self.limits_ = limits

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        used, scaling = self.used_bands_, stretch(self.limits_)
        mix = Affine(self.components_.T[used] @ scaling.matrix, scaling.offset)
        return Chain([*([] if used.all() else [Pick(used)]), mix, Encode(self._encoding)])


def _checked_limits(limits: Any) -> str | Floats:
    if isinstance(limits, str):
        check_choice("limits", limits, _RULES)
        return limits
    ends = list(limits) if np.iterable(limits) else []
    if len(ends) == 2 and all(np.size(end) in (1, 3) for end in ends):
        pair = np.array([np.zeros(3) + np.ravel(end) for end in ends])
        if np.isfinite(pair).all() and (pair[0] < pair[1]).all():
            return pair
    raise ValueError(
        f"limits={limits!r} is invalid; give (black, white) with black below white, each one "
        "number or three, or one of " + ", ".join(map(repr, _RULES)) + "."
    )
