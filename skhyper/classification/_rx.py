"""The Reed-Xiaoli anomaly detector."""

import numpy as np
from scipy.special import betainccinv
from sklearn.base import OutlierMixin

from skhyper._core import (
    Affine,
    Array,
    Block,
    Chain,
    Cube,
    Floats,
    Moments,
    Plan,
    Spectra,
    Stage,
    kernel,
)

from ._detector import Detector, triangular_whitener


@kernel
def _squared_norms(pixels: Floats, out: Floats) -> None:
    for pixel in range(len(pixels)):
        total = pixels.dtype.type(0)
        for band in range(pixels.shape[1]):
            total += pixels[pixel, band] * pixels[pixel, band]
        out[pixel, 0] = total


class SquaredNorm(Stage):
    """The sum of each pixel's squared values."""

    n_outputs = 1

    def __call__(self, block: Block, out: Array) -> None:
        _squared_norms(block.values, out)


class RXDetector(OutlierMixin, Detector):
    """Find pixels that are unlike the background, by their Mahalanobis distance [1]_.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The share of new pixels of a Gaussian background that `predict` flags. Real scenes have
        heavier tails, and more is flagged.

    Attributes
    ----------
    mean_ : ndarray of shape (n_bands,)
        The mean of the background.
    whitener_ : ndarray of shape (n_bands, rank)
        It turns the background's ``covariance_`` into the identity.
    rank_ : int
        The number of directions in which the background varies; only those are scored.
    offset_ : float
        The `score_samples` below which a pixel is an anomaly.

    Notes
    -----
    The RX statistic is ``(x - mean)' C^+ (x - mean)``. `score_samples` is its negative, since
    scikit-learn's outlier scores fall with abnormality.

    References
    ----------
    .. [1] I. S. Reed and X. Yu, IEEE Transactions on Acoustics, Speech, and Signal Processing
       38(10), 1760-1770, 1990.

    Examples
    --------
    >>> import skhyper as sh
    >>> detector = sh.RXDetector().fit([[-1.0], [0.0], [1.0]])
    >>> X = [[1.0], [20.0]]
    >>> detector.score_samples(X).tolist(), detector.predict(X).tolist()
    ([-1.0, -400.0], [1, -1])
    """

    _solved = ("mean_", "whitener_", "rank_", "offset_")

    def __init__(self, *, false_alarm_rate: float = 0.01) -> None:
        self.false_alarm_rate = false_alarm_rate

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        self.mean_, self.whitener_ = moments.mean, triangular_whitener(moments, "RXDetector")
        self.rank_ = self.whitener_.shape[1]
        # Hotelling's limit for a new pixel; chi-squared would take the covariance as exact.
        n = max(moments.count, moments.n_pixels)
        share = betainccinv(self.rank_ / 2, (n - self.rank_) / 2, self.false_alarm_rate)
        self.offset_ = -float((n - 1 / n) * share / max(1 - share, 1e-16))

    def stage(self, method: str) -> Stage | None:
        distance = [Affine.centered(self.mean_, self.whitener_), SquaredNorm()]
        if method == "predict":
            return Chain([*distance, Affine([[1.0, 0.0]], [self.offset_, 0.0])])
        offset = {"score_samples": 0.0, "decision_function": -self.offset_}.get(method)
        return None if offset is None else Chain([*distance, Affine([[-1.0]], offset)]).bare()

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method == "predict":
            plan.add_labels(stage, np.array([-1, 1]), named=False)
        else:
            plan.add(stage)

    def score_samples(self, X: Cube) -> Cube:
        """Return the negative RX statistic: the lower, the more abnormal.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            NaN for a missing pixel.
        """
        return self._apply(X, "score_samples")

    def decision_function(self, X: Cube) -> Cube:
        """Return ``score_samples(X) - offset_``, which is negative for anomalies.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            NaN for a missing pixel.
        """
        return self._apply(X, "decision_function")

    def predict(self, X: Cube) -> Cube:
        """Return -1 for anomalies and 1 for the background.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            -2 for a missing pixel.
        """
        return self._apply(X, "predict")
