"""Partial least squares discriminant analysis."""

from typing import Any

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Cube,
    Floats,
    Labels,
    Moments,
    PixelClassifier,
    Spectra,
    Stage,
)

from ._base import BasePLS
from ._components import Components, with_indicators
from ._folds import Batch

_RIDGE = 1e-6  # as a share of each score's variance, for classes that the scores part perfectly


class PLSDA(BasePLS, PixelClassifier):
    """PLS discriminant analysis: `PLS` on one target of 0 or 1 for each class.

    The class is that of linear discriminant analysis on the scores, which `transform` gives. Taking
    the highest fitted target instead would lose the classes that lie between others.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        ``"auto"`` takes the number with the lowest ``cv_rmse_``.
    max_components : int, default=20
        The most that ``"auto"`` tries.
    cv : int, splitter or iterable of (train, test), optional
        As in `PLS`. The default folds spread each class evenly.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_components_ : int
        The number of components.
    coef_, intercept_ : ndarray of shape (n_classes, n_bands) and (n_classes,)
        The fitted targets are ``x @ coef_.T + intercept_``.
    class_coef_, class_intercept_ : ndarray of shape (n_classes, n_bands) and (n_classes,)
        In the same way, the log probabilities up to a constant of each pixel.
    cv_rmse_ : ndarray of shape (n_tried,)
        The root mean squared error of the held-out targets, for 1, 2, ... components.
    vip_, mean_, x_weights_, x_loadings_, x_rotations_, y_loadings_, score_variances_ : ndarray
        As in `PLS`.

    Notes
    -----
    `partial_fit` holds out whole batches, but splits one with over four fifths of a class so far.
    With few spectra of many bands, the probabilities are too sure.

    Examples
    --------
    >>> from skhyper import PLSDA
    >>> X = [[0.0, 1.0], [1.0, 1.0], [4.0, 1.0], [5.0, 1.0], [8.0, 1.0], [9.0, 1.0]]
    >>> model = PLSDA().fit(X, ["dry", "dry", "moist", "moist", "wet", "wet"])
    >>> model.n_components_, model.predict([[4.2, 1.0]]).tolist()
    (1, ['moist'])
    """

    _solved = ("class_coef_", "class_intercept_")

    def _target(self, spectra: Spectra, y: Any, listed: Array) -> tuple[Labels, Batch]:
        labels = self._labels(spectra, y, listed)
        self.classes_ = self._all_classes(labels, listed)
        positions = np.append(np.searchsorted(self.classes_, labels.classes), -1)
        codes = positions.astype(np.min_scalar_type(-len(self.classes_) - 1))[labels.codes]
        return labels, Batch(codes, max(len(self.classes_), 1), None)

    def _joint(self, moments: Moments) -> Moments:
        return with_indicators(moments)

    def _choose(self, errors: Floats, variances: Floats) -> int:
        # No line fits targets of 0 and 1, so this curve is flat, and small gains in it matter.
        return int(np.argmin(errors[:, 0])) + 1

    def _keep_validation(self, squares: Floats, counts: Floats, n_components: int) -> None:
        n_classes = np.count_nonzero(self.moments_["counts"])
        self.cv_rmse_ = np.sqrt(squares.sum(axis=0)[:, 0] / (counts.sum() * n_classes))

    def _keep(self, model: Components, count: int, total: Moments) -> None:
        super()._keep(model, count, total)
        shares = self.moments_["counts"] / total.count
        standard = self.x_rotations_ / np.sqrt(model.squares[:count] / total.count)
        centers = ((self.moments_["means"] - self.mean_) * (shares > 0)[:, None]) @ standard
        # These scores have the covariance I, and what lies not between the classes lies within.
        within = (1 + _RIDGE) * np.eye(count) - (centers.T * shares) @ centers
        slopes = np.linalg.solve(within, centers.T).T
        self.class_coef_ = slopes @ standard.T
        with np.errstate(divide="ignore"):
            bias = np.log(shares) - (slopes * centers).sum(axis=1) / 2
        self.class_intercept_ = bias - self.class_coef_ @ self.mean_

    def stage(self, method: str) -> Stage | None:
        if method == "decision_function" and len(self.classes_) == 2:
            return Affine(np.diff(self.class_coef_.T), np.diff(self.class_intercept_)).bare()
        scores = Affine(self.class_coef_.T, self.class_intercept_)
        if method == "predict_proba":
            return scores.softmax()
        return scores if method in ("predict", "decision_function") else super().stage(method)

    def predict_proba(self, X: Cube) -> Cube:
        """Return the probability of each class; NaN for a missing pixel.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_classes)
            In the order of ``classes_``.
        """
        return self._apply(X, "predict_proba")

    def decision_function(self, X: Cube) -> Cube:
        """Return the log probability of each class, up to a constant of each pixel.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_classes) or (...)
            For two classes, the log odds of the second.
        """
        return self._apply(X, "decision_function")
