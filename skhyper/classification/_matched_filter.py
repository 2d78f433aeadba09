"""The matched filter, which estimates how much of a pixel a known target fills."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from skhyper._core import Affine, Chain, Cube, Moments, Plan, Spectra, Stage

from ._detector import Detector, area_under_roc, target_distances, triangular_whitener


class MatchedFilter(Detector):
    """Estimate the share of each pixel that a target fills, against an unknown background.

    Parameters
    ----------
    target : array-like of shape (n_bands,)
        The spectrum to find, in the units of X. The background is all of the training data.
    false_alarm_rate : float, default=0.001
        The share of new pixels of a Gaussian background that `predict` flags.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of `predict`: 0 and 1.
    target_, mean_ : ndarray of shape (n_bands,)
        The target, and the mean of the background.
    coef_ : ndarray of shape (n_bands,)
        The filter, which multiplies a pixel less the mean.
    threshold_ : float
        The score above which `predict` reports the target.

    Notes
    -----
    With ``z`` and ``s`` the pixel and the target less the mean, and ``C`` the background's
    ``covariance_``, the score is ``(s' C^+ z) / (s' C^+ s)``.

    Examples
    --------
    >>> import skhyper as sh
    >>> background = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> detector = sh.MatchedFilter([5.0, 0.0]).fit(background)
    >>> detector.decision_function([[5.0, 0.0], [1.0, 3.0]]).round(6).tolist()
    [1.0, 0.2]
    """

    _solved = ("mean_", "target_", "coef_", "threshold_")
    _holds_spectra = True

    def __init__(self, target: ArrayLike, *, false_alarm_rate: float = 0.001) -> None:
        self.target = target
        self.false_alarm_rate = false_alarm_rate

    def _add(self, *batch: Any) -> None:
        super()._add(*batch)
        self.classes_ = np.array([0, 1])

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        targets = Spectra.given("target", self.target, self._bands_in)
        if len(targets) != 1:
            raise ValueError(
                f"target holds {len(targets)} spectra; make one MatchedFilter for each, or use "
                "ACEDetector or Unmixer."
            )
        self.mean_, self.target_ = moments.mean, targets[0]
        whitener = triangular_whitener(moments, "MatchedFilter")
        self._check_units(targets, moments)
        whitened = (self.target_ - self.mean_) @ whitener
        distance = target_distances(whitened)
        self.coef_ = whitener @ whitened / distance**2
        freedom = max(max(moments.count, moments.n_pixels) - 1, 1)
        left = max(freedom - whitener.shape[1] + 1, 1)
        # The error of an estimated covariance widens the scores of new pixels by about this factor.
        factor = (freedom + 1) / left
        self.threshold_ = float(-stdtrit(left, self.false_alarm_rate) * factor / distance)

    def stage(self, method: str) -> Stage | None:
        score = Affine.centered(self.mean_, self.coef_[:, None])
        if method == "predict":
            return Chain([score, Affine(np.array([[0.0, 1.0]]), [self.threshold_, 0])])
        return score.bare() if method == "decision_function" else None

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method == "predict":
            plan.add_labels(stage, self.classes_, named=False)
        else:
            plan.add(stage)

    def decision_function(self, X: Cube) -> Cube:
        """Return the score: 0 at the background's mean and 1 at the target, and not clipped.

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
        """Return 1 where the score exceeds ``threshold_``, and 0 elsewhere.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            A missing pixel gets a value that is no class, as in `predict_map`.
        """
        return self._apply(X, "predict")

    def score(self, X: Cube, y: Any) -> float:
        """Return the area under the ROC curve of the scores; a missing pixel ranks lowest.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        y : array-like of shape (...)
            0 for the background. Masked and NaN ones are left out.

        Returns
        -------
        float
            1 where every target outranks the background, and 0.5 by chance.
        """
        return area_under_roc(self, X, y, 0)
