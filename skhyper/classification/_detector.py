"""What ACE and RX share: a Gaussian background, and decisions from a threshold."""

from typing import Any

import numpy as np
from scipy.linalg import qr

from skhyper._core import Floats, Moments, MomentsEstimator, TooFewPixels, check_number


def triangular_whitener(moments: Moments, name: str) -> Floats:
    """Return W of shape (n_bands, rank) with W' C W = I, and zeros above its diagonal.

    Any rotation of a whitener is one too, and the triangular one halves the work on each pixel.
    """
    within = moments.within()
    whitener = within.whitener()
    n_bands, rank = int(np.count_nonzero(within.diagonal)) or len(whitener), whitener.shape[1]
    n_pixels = max(moments.n_pixels, moments.count)
    if rank < n_bands and n_pixels - np.count_nonzero(moments.counts) <= rank:
        raise TooFewPixels(
            f"{name} needs more pixels than bands to learn the background, but has n_samples="
            f"{moments.n_pixels} for {n_bands} bands. Add pixels, or reduce the bands with NAPCA."
        )
    if not rank:
        raise TooFewPixels(f"{name} cannot learn a background from pixels that are all alike.")
    return np.asarray(qr(whitener.T, mode="r")[0].T)


class Detector(MomentsEstimator):
    """A model of the background, with a threshold that follows from a false alarm rate."""

    false_alarm_rate: float

    def _check_params(self) -> None:
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 1, above=True)

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"false_alarm_rate": (1e-6, 1e-1, "log")}

    @property
    def covariance_(self) -> Floats:
        """The covariance of the background; with classes, that within them."""
        self._check_fitted()
        return np.asarray(self._moments.within().matrix)
