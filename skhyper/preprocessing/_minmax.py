"""Scale each spectrum onto [0, 1]."""

import numpy as np

from skhyper._core import Array, Block, Bools, Floats, Ints, PixelTransformer, Stage, kernel

from ._snv import FLAT, good_values


@kernel
def _stretch(pixels: Floats, bits: Ints, magnitude: Ints, eps: float, out: Floats) -> int:
    # The search runs on the floats' bits, which order as integers once the magnitude of negative
    # ones is flipped. Integer minima vectorize, and those of floats that may be NaN do not.
    ends = np.empty(2, bits.dtype)
    values = ends.view(pixels.dtype)
    flip = magnitude[0]
    n_flat = 0
    for pixel in range(len(pixels)):
        low, high = flip, ~flip
        for band in range(bits.shape[1]):
            raw = bits[pixel, band]
            key = bits.dtype.type(raw ^ flip) if raw < 0 else raw
            low, high = min(low, key), max(high, key)
        ends[0] = low ^ flip if low < 0 else low
        ends[1] = high ^ flip if high < 0 else high
        lowest, span = values[0], values[1] - values[0]
        if not np.isfinite(span):
            span = pixels.dtype.type(np.nan)
        elif span <= eps * np.abs(lowest):
            span = pixels.dtype.type(np.inf)
            n_flat += 1
        for band in range(pixels.shape[1]):
            out[pixel, band] = (pixels[pixel, band] - lowest) / span
    return n_flat


class _Stretch(Stage):
    def __init__(self, good: Bools) -> None:
        self.n_outputs = len(good)
        self.good = good

    def __call__(self, block: Block, out: Array) -> None:
        bits = good_values(block, self.good).view(f"i{out.itemsize}")
        magnitude = np.array([np.iinfo(bits.dtype).max], bits.dtype)
        eps = 4 * float(np.finfo(out.dtype).eps)
        block.repaired(FLAT, _stretch(block.values, bits, magnitude, eps, out))


class MinMaxNormalizer(PixelTransformer):
    """Scale each spectrum on its own, so that its lowest band is 0 and its highest 1.

    scikit-learn's `MinMaxScaler` scales each band instead. A flat spectrum becomes 0, and is
    counted in one warning. Bands that are flagged bad set neither end.

    Examples
    --------
    >>> from skhyper import MinMaxNormalizer
    >>> MinMaxNormalizer().fit_transform([[2.0, 3.0, 6.0]]).tolist()
    [[0.0, 0.25, 1.0]]
    """

    def stage(self, method: str) -> Stage | None:
        return _Stretch(self._bands_in.good) if method == "transform" else None
