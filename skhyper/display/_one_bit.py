"""Three well-structured and unlike bands, chosen by the one-bit transform."""

from typing import Any

import numpy as np

from skhyper._core import Cube, Floats, Ints, Spectra, check_number, warn

from ._bit_planes import hamming_distances, one_bit_transform
from ._mapping import Limits, WeightedBands, red_order


def relative_noise(transitions: Ints, beta: int) -> Floats:
    """Return each band's transitions over their mean within `beta` bands of it."""
    index = np.arange(len(transitions))
    low, high = np.maximum(index - beta, 0), np.minimum(index + beta + 1, len(index))
    totals = np.concatenate([[0], np.cumsum(transitions)])
    return np.asarray(transitions * (high - low) / (totals[high] - totals[low]))


def least_alike(distances: Ints) -> list[int]:
    """Return the farthest pair, and the item whose distance to the nearer of them is largest."""
    apart = distances - np.eye(len(distances), dtype=np.int64)  # never the same item twice
    first, second = np.unravel_index(apart.argmax(), apart.shape)
    return [int(first), int(second), int(np.minimum(apart[first], apart[second]).argmax())]


class OneBitBandSelector(WeightedBands):
    """Show three bands that have spatial structure and differ from each other, after Demir.

    `fit` needs an image or a video; `transform` also takes tables.

    Parameters
    ----------
    alpha : float, default=0.95
        A band is a candidate if its noise is at most `alpha` times that of the bands around it.
        Lower values leave fewer and cleaner candidates, which may be more alike.
    beta : int, default=3
        How many bands to either side count as around it.
    radius : int, default=3
        Each pixel is compared with the mean of a square of ``2 * radius + 1`` pixels a side.
    limits : str or (black, white), default="channel"
        The values that become black and white, fixed in `fit`; see `TrueColor`.

    Attributes
    ----------
    bands_ : ndarray of shape (3,)
        The bands shown as red, green and blue, from long to short wavelengths. With fewer than
        three usable bands, one is repeated.
    candidates_ : ndarray
        The bands from which they were chosen.
    transitions_ : ndarray of shape (n_bands,)
        The noise of each band: the number of neighboring pixels whose bits differ.
    components_ : ndarray of shape (3, n_bands)
        1 at `bands_` and 0 elsewhere.
    limits_ : ndarray of shape (2, 3)
        Black and white of each channel.

    Notes
    -----
    A pixel's bit is 1 where it exceeds its local mean. Of the candidates, the two with the most
    differing bits are taken, and then the one that is farthest from the nearer of those. Constant
    bands and those flagged bad are never candidates. If fewer than three bands pass, the three of
    lowest relative noise are taken with a warning.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.display import OneBitBandSelector
    >>> image = np.random.default_rng(0).random((32, 32, 6))
    >>> rows, cols = np.mgrid[:32, :32] / 3
    >>> image[..., 0], image[..., 2], image[..., 5] = np.sin([rows, cols, rows + cols])
    >>> OneBitBandSelector().fit(image).bands_.tolist()
    [5, 2, 0]
    """

    def __init__(
        self, *, alpha: float = 0.95, beta: int = 3, radius: int = 3, limits: Limits = "channel"
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.radius = radius
        self.limits = limits

    def _check_params(self) -> None:
        super()._check_params()
        check_number("alpha", self.alpha, 0, above=True)
        check_number("beta", self.beta, 1, integer=True)
        check_number("radius", self.radius, 1, 100, integer=True)

    def _start(self, X: Cube, y: Any = None, needs: Any = "image") -> Spectra:
        return super()._start(X, y, needs)

    def _weights(self, spectra: Spectra) -> Floats:
        self.transitions_, planes = one_bit_transform(spectra, int(self.radius))
        good = spectra.bands.good
        usable = np.flatnonzero(good & (self.transitions_ > 0))
        if not len(usable) and not spectra.has_valid_pixel():
            raise spectra.no_valid_pixels()
        if len(usable) > 3:
            self.candidates_ = usable[self._quiet(self.transitions_[usable])]
            chosen = self.candidates_[least_alike(hamming_distances(planes, self.candidates_))]
        else:
            self.candidates_ = usable if len(usable) else np.flatnonzero(good)
            chosen = self.candidates_[[0, len(self.candidates_) // 2, -1]]
        self.bands_ = chosen[np.argsort(-red_order(spectra.bands)[chosen], kind="stable")]
        return np.asarray(np.arange(spectra.n_bands)[:, None] == self.bands_, np.float64)

    def _quiet(self, transitions: Ints) -> Ints:
        noise = relative_noise(transitions, self.beta)
        quiet = np.flatnonzero(noise <= self.alpha)
        if len(quiet) >= 3:
            return quiet
        quietest = np.argsort(noise, kind="stable")[:3]
        warn(
            f"Only {len(quiet)} bands pass alpha={self.alpha}, so the three of lowest relative "
            f"noise are shown. Raise alpha above {noise[quietest[-1]]:.3f} for a choice of bands."
        )
        return np.sort(quietest)
