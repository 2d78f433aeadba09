"""The bases of classifiers and regressors of single pixels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import unique_labels

from ._estimator import SpectralEstimator
from ._labels import Labels
from ._legend import Legend
from ._spectra import Spectra
from ._stages import Stage
from ._types import Array, Cube, Floats
from .containers import is_dataarray, ordered_dims


class PixelClassifier(ClassifierMixin, SpectralEstimator):
    """The base of a classifier that treats each pixel on its own.

    Write `fit_pixels` and `score_pixels` in plain NumPy; ``classes_`` is set before either is
    called. For more speed, write `learn` and `stage` in their place.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.base import PixelClassifier
    >>> class NearestMean(PixelClassifier):
    ...     def fit_pixels(self, pixels, y):
    ...         self.means_ = np.array([pixels[y == k].mean(axis=0) for k in self.classes_])
    ...
    ...     def score_pixels(self, pixels):
    ...         return -np.linalg.norm(pixels[:, None] - self.means_, axis=2)
    >>> NearestMean().fit([[0.0], [9.0]], [1, 2]).predict([[[1.0], [7.0], [np.nan]]]).tolist()
    [[1, 2, 0]]
    """

    classes_: Array

    def score_pixels(self, pixels: Floats) -> ArrayLike:
        """Return a score for each class, for a NumPy table of valid pixels; the highest wins."""
        raise NotImplementedError(f"{type(self).__name__} must define score_pixels or stage.")

    def learn(self, spectra: Spectra, y: Any) -> None:
        """Learn from the input, which is read only as far as asked; bad bands read as 0."""
        labels = Labels.for_fit(y, spectra, self)
        pixels, y = self._labeled_table(spectra, labels)
        self.classes_ = np.unique(y)
        labels.warn_of_lost(np.setdiff1d(labels.classes, self.classes_))
        self.fit_pixels(pixels, y)

    def stage(self, method: str) -> Stage | None:
        """Build what a method does to a block, from the fitted attributes; None if it has none."""
        return self._plain("score_pixels", len(self.classes_)) if method == "predict" else None

    def predict(self, X: Cube) -> Cube:
        """Return the class of each pixel.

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

    def score(self, X: Cube, y: Any, sample_weight: Any = None) -> float:
        """Return the share of pixels whose class is predicted; a missing pixel counts as wrong.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        y : array-like of shape (...)
            The true classes. Unlabeled pixels are left out.
        sample_weight : array-like of shape (...), optional
            The weight of each pixel.

        Returns
        -------
        float
            The accuracy.
        """
        spectra = self._open(X)
        return self._accuracy(spectra, spectra.align(self.predict(X), "X"), y, sample_weight)

    def _accuracy(
        self, spectra: Spectra, predicted: Array, y: Any, sample_weight: Any, counted: Any = True
    ) -> float:
        labels = Labels.of(y, spectra, background=None if 0 in self.classes_.tolist() else "auto")
        counted = counted & labels.known
        if not counted.any():
            raise ValueError("y has no labeled pixel to score.")
        # This refuses text beside numbers.
        unique_labels(labels.classes.tolist(), self.classes_.tolist())
        weights = None if sample_weight is None else spectra.align(sample_weight, "sample_weight")
        true = Legend.of(self.legend_).adopt(Legend.of(y), labels.values)[1]
        right = predicted[counted] == true[counted]
        return float(np.average(right, weights=None if weights is None else weights[counted]))


class PixelRegressor(RegressorMixin, SpectralEstimator):
    """The base of a regressor of one target that treats each pixel on its own.

    Write `fit_pixels` and `predict_pixels` in plain NumPy, or for more speed `learn` and `stage`.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.base import PixelRegressor
    >>> class LeastSquares(PixelRegressor):
    ...     def fit_pixels(self, pixels, y):
    ...         self.coef_ = np.linalg.lstsq(pixels, y)[0]
    ...
    ...     def predict_pixels(self, pixels):
    ...         return pixels @ self.coef_
    >>> LeastSquares().fit([[1.0], [2.0]], [0.5, 1.0]).predict([[[4.0]]]).round(6).tolist()
    [[2.0]]
    """

    def predict_pixels(self, pixels: Floats) -> ArrayLike:
        """Return a value for each row of a NumPy table of valid pixels."""
        raise NotImplementedError(f"{type(self).__name__} must define predict_pixels or stage.")

    def _measurements(self, spectra: Spectra, y: Any) -> Floats:
        """Return the targets as float64 ``(n_pixels, n_targets)``, with NaN for unlabeled."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = y if hasattr(y, "shape") and not hasattr(y, "columns") else np.asarray(y)
        if is_dataarray(y) and y.ndim > max(len(spectra.shape), 2):
            y = y.transpose(*ordered_dims(y))
        several = y.shape[:-1] == spectra.shape
        columns = [y[..., k] for k in range(y.shape[-1])] if several else [y]
        labels = [Labels.of(column, spectra, background="declared") for column in columns]
        out = np.full((spectra.n_pixels, len(labels)), np.nan)
        for column, one in zip(out.T, labels, strict=True):
            try:
                column[one.known] = one.values[one.known]
            except ValueError as error:
                raise ValueError(
                    f"y must hold numbers, and NaN where there is none ({error}). For classes, use "
                    "a classifier such as PLSDA."
                ) from None
        if np.isinf(out).any():
            raise ValueError("Input y contains infinity; use NaN for pixels with no value.")
        return out

    def learn(self, spectra: Spectra, y: Any) -> None:
        """Learn from the input, which is read only as far as asked; bad bands read as 0."""
        if spectra.is_table and y is not None:
            y = column_or_1d(y, warn=True)
        values = self._measurements(spectra, y)[:, 0]
        self.fit_pixels(*self._labeled_table(spectra, Labels.of(values, background=None)))

    def stage(self, method: str) -> Stage | None:
        """Build what a method does to a block, from the fitted attributes; None if it has none."""
        return self._plain("predict_pixels", None) if method == "predict" else None

    def predict(self, X: Cube) -> Cube:
        """Return the predicted value of each pixel.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...) or (..., n_targets)
            NaN for a missing pixel.
        """
        return self._apply(X, "predict")

    def score(self, X: Cube, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, over the pixels that are valid and have a value.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        y : array-like of shape (...) or (..., n_targets)
            The measured values.
        sample_weight : array-like of shape (...), optional
            The weight of each pixel.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for those no better than the mean.
        """
        from sklearn.metrics import r2_score

        spectra = self._open(X)
        true, predicted = (self._measurements(spectra, one) for one in (y, self.predict(X)))
        kept = ~np.isnan(true + predicted).any(axis=1)
        weights = None if sample_weight is None else spectra.align(sample_weight, "weight")[kept]
        return float(r2_score(true[kept], predicted[kept], sample_weight=weights))
