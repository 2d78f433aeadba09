"""Constrained linear discriminant analysis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from skhyper._core import (
    Affine,
    Bands,
    Cube,
    Floats,
    Moments,
    MomentsEstimator,
    PixelClassifier,
    PixelTransformer,
    Spectra,
    Stage,
    TooFewPixels,
    check_number,
)

Product = Callable[[Floats], Floats]


def _whitening(moments: Moments, shrinkage: float, n_bands: int) -> tuple[Product, Product]:
    """Return the products with Z' and Z, where ``Z Z'`` inverts the shrunk class covariance."""
    within = moments.within(unbiased=False)
    trace = within.diagonal.sum()
    ridge = shrinkage * trace / n_bands
    if not within.factored and ridge > max(1e-8 * trace, (4 * within.eps) ** 2 * within.level):
        root = np.linalg.cholesky(
            (1 - shrinkage) * within.matrix + ridge * np.eye(len(within.array))
        )
        solve = partial(solve_triangular, root, lower=True, check_finite=False)
        return solve, partial(solve, trans="T")
    values, vectors = within.spectrum()
    if len(values):
        rest = ridge**-0.5 if ridge > 1e-9 * values[0] else 0.0
    else:  # one spectrum for each class, as in a library: the nearest one wins
        rest = 1e3 / (np.abs(moments.means - moments.mean).max() or 1.0)
    scales = ((1 - shrinkage) * values + ridge) ** -0.5 - rest

    def product(columns: Floats) -> Floats:
        return np.asarray((vectors * scales) @ (vectors.T @ columns) + rest * columns)

    return product, product


class CLDA(MomentsEstimator, PixelClassifier, PixelTransformer):
    """Du and Chang's constrained linear discriminant analysis: each class gets an axis of its own.

    `transform` maps the mean of class k to unit vector k, with the least spread within classes;
    the outputs sum to 1. `predict` and `predict_proba` equal those of LDA.

    Parameters
    ----------
    shrinkage : float, default=1e-4
        Share of the within-class covariance that is replaced by a multiple of the identity. Few
        training pixels want more, such as 0.01.
    priors : array-like of shape (n_classes,), optional
        Class probabilities; by default their shares of the training pixels.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    means_ : ndarray of shape (n_classes, n_bands)
        The class means.
    priors_ : ndarray of shape (n_classes,)
        The class probabilities; 0 for a class with no valid pixel.
    mean_ : ndarray of shape (n_bands,)
        The unweighted mean of the class means.
    components_ : ndarray of shape (n_classes, n_bands)
        `transform` gives ``(x - mean_) @ components_.T + 1 / n_classes``.
    coef_, intercept_ : ndarray of shape (n_classes, n_bands) and (n_classes,)
        The log probabilities are ``x @ coef_.T + intercept_``, up to a constant of each pixel.

    Notes
    -----
    The published constraint is linear, and fails on centered data such as scores. This is its
    affine form. With more classes than bands the constraint holds in the least-squares sense.
    The largest output is a poor classifier, so `predict` uses the Mahalanobis distance.

    Examples
    --------
    >>> from skhyper import CLDA
    >>> model = CLDA().fit([[0.0], [2.0], [8.0], [10.0]], ["soil", "soil", "leaf", "leaf"])
    >>> model.transform([[7.0]]).round(6).tolist(), model.predict([[7.0]]).tolist()
    ([[0.75, 0.25]], ['leaf'])
    """

    _solved = ("priors_", "means_", "mean_", "components_", "coef_", "intercept_")

    def __init__(self, *, shrinkage: float = 1e-4, priors: ArrayLike | None = None) -> None:
        self.shrinkage = shrinkage
        self.priors = priors

    def _check_params(self) -> None:
        check_number("shrinkage", self.shrinkage, 0, 1)

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        seen = moments.counts > 0
        if seen.sum() < 2:
            raise TooFewPixels("CLDA needs valid pixels of two classes or more, and has 1 class.")
        priors = np.asarray(moments.counts if self.priors is None else self.priors, np.float64)
        if (
            priors.shape != seen.shape
            or not np.all((priors >= 0) & (priors < np.inf))
            or not priors[seen].any()
        ):
            raise ValueError(f"priors must hold a probability for each of the {len(seen)} classes.")
        self.priors_ = priors * seen / priors[seen].sum()
        self.means_ = np.where(seen[:, None], moments.means, np.nan)
        self.mean_ = moments.means[seen].mean(axis=0)
        whiten, back = _whitening(moments, self.shrinkage, int(self.used_bands_.sum()))
        centers = whiten(((moments.means - self.mean_) * seen[:, None]).T)
        self.components_ = back(np.linalg.pinv(centers.T, rcond=1e-8)).T
        self.coef_ = back(centers).T
        with np.errstate(divide="ignore"):
            bias = np.log(self.priors_) - (centers**2).sum(axis=0) / 2
        self.intercept_ = bias - self.coef_ @ self.mean_

    def stage(self, method: str) -> Stage | None:
        if method == "transform":
            seen = ~np.isnan(self.means_[:, 0])
            return Affine.centered(self.mean_, self.components_.T, seen / seen.sum())
        if method == "decision_function" and len(self.classes_) == 2:
            return Affine(np.diff(self.coef_.T), np.diff(self.intercept_)).bare()
        scores = Affine(self.coef_.T, self.intercept_)
        if method == "predict_proba":
            return scores.softmax()
        return scores if method in ("predict", "decision_function") else None

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(f"clda{k}" for k in range(len(self.classes_)))

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"shrinkage": (1e-6, 1e-1, "log")}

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
