"""What the detectors share: a Gaussian background, and decisions from a threshold."""

from typing import Any

import numpy as np
from scipy.linalg import qr

from skhyper._core import (
    Cube,
    Floats,
    Labels,
    Moments,
    MomentsEstimator,
    TooFewPixels,
    check_number,
    warn,
)

_MOST_CONTRAST = 30  # in brightness; percent and scaled integers differ from reflectance by more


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


def target_distances(whitened: Floats) -> Floats:
    """Return how many standard deviations each column, a target, lies from the background."""
    lengths = np.linalg.norm(whitened, axis=0)
    if lengths.min() < 1e-4:
        raise TooFewPixels(
            "A target equals the mean of the background in every direction in which that "
            "varies, so nothing points toward it; choose another target."
        )
    return np.asarray(lengths)


def area_under_roc(detector: Any, X: Cube, y: Any, background: Any) -> float:
    """Return how well a detector's scores rank targets first; a missing pixel ranks lowest."""
    from sklearn.metrics import roc_auc_score

    spectra = detector._open(X)
    scores = spectra.align(detector.decision_function(X), "X")
    scores = np.nan_to_num(scores, nan=2 * np.fmin.reduce(scores, initial=0) - 1)
    # Where the background is 0, that cannot mean "unlabeled".
    labels = Labels.of(y, spectra, background=None if background == 0 else "auto")
    given = labels.known
    is_target = labels.values[given] != background
    if is_target.all():
        raise ValueError(
            f"y has no pixel of the background, whose label is {background!r}; to score a "
            "given target, pass y == its_label."
        )
    return float(roc_auc_score(is_target, scores[given]))


class Detector(MomentsEstimator):
    """A model of the background, with a threshold that follows from a false alarm rate."""

    false_alarm_rate: float

    def _check_params(self) -> None:
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 1, above=True)

    def _check_units(self, targets: Floats, moments: Moments) -> None:
        square = moments.mean @ moments.mean + moments.within().diagonal.sum()
        for ratio in np.sqrt((targets[:, self.used_bands_] ** 2).sum(axis=1) / square):
            if ratio and not 1 / _MOST_CONTRAST < ratio < _MOST_CONTRAST:
                warn(
                    f"The target is {ratio:.3g} times as bright as a typical pixel, so it may be "
                    "in other units than X. Bring both to one unit, such as reflectance."
                )
                return

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"false_alarm_rate": (1e-6, 1e-1, "log")}

    @property
    def covariance_(self) -> Floats:
        """The covariance of the background; with classes, that within them."""
        self._check_fitted()
        return np.asarray(self._moments.within().matrix)
