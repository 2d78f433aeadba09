"""The base of estimators that learn from mergeable moments."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from ._estimator import SpectralEstimator, fitting
from ._labels import Labels
from ._legend import Legend
from ._moments import Moments
from ._spectra import Spectra
from ._stages import Stage
from ._threads import single_threaded_blas
from ._types import Array, Cube, Floats, Ints


class TooFewPixels(NotFittedError):
    """The pixels seen so far cannot carry the model; later batches may."""


class _FromMoments:
    """A fitted attribute that `fit` stores, and that after `partial_fit` follows from the moments.

    Solving after every small batch would cost far more than adding it.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        if not estimator._is_streaming or self.name not in estimator._solution():
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return estimator._solution()[self.name]


class MomentsEstimator(SpectralEstimator):
    """An estimator that learns from `Moments`, and so has `partial_fit` and a one-pass Dask fit.

    A subclass writes `_solve`, and lists the attributes that it sets in `_solved`. This class comes
    first among the bases.

    Attributes
    ----------
    moments_ : dict
        All that is known of the training pixels.
    n_samples_seen_ : int
        The number of valid pixels.
    """

    _solved: ClassVar[tuple[str, ...]] = ()
    _needs_scatter = _learns = True
    moments_: dict[str, Any]
    classes_: Array
    n_samples_seen_: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).get("_solved", ()):
            setattr(cls, name, _FromMoments(name))

    def _uses_labels(self, y: Any) -> bool:
        """Tell whether the moments are kept by class, in the order of ``classes_``."""
        return isinstance(self, ClassifierMixin)

    def _labels(self, spectra: Spectra, y: Any, listed: Array) -> Labels:
        """Read the classes of one batch; `listed` are those that the user named beforehand."""
        return Labels.for_fit(y, spectra, self, zero=0 in listed.tolist())

    def _all_classes(self, labels: Labels, listed: Array) -> Array:
        """Return the classes of the earlier batches, of this one, and those that are `listed`."""
        parts = vars(self).get("classes_", ()), labels.classes, listed
        known = [classes for classes in parts if len(classes)]
        classes: Array = np.unique(np.concatenate(known)) if known else labels.classes
        labels.refuse_open_zero(classes)
        return classes

    def _measure(
        self, spectra: Spectra, codes: Ints | None, n_classes: int, weights: Floats | None
    ) -> Moments:
        """Return the moments of one batch."""
        return Moments.of(spectra, codes, n_classes, weights=weights, scatter=self._needs_scatter)

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        """Set the fitted attributes. Raise `TooFewPixels` if more data could help.

        `spectra` are all the pixels, where `fit` has them for a method of several passes.
        """
        raise NotImplementedError

    @property
    def _moments(self) -> Any:
        return Moments.from_state(self.moments_)

    def _weights(self, spectra: Spectra, sample_weight: Any) -> Floats | None:
        if sample_weight is None:
            return None
        if np.isscalar(sample_weight):
            sample_weight = np.full(spectra.n_pixels, sample_weight)
        weights = np.ma.filled(spectra.align(sample_weight, "sample_weight"), 0).astype(np.float64)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("sample_weight must hold a finite weight of 0 or more for each pixel.")
        return weights

    def _add(self, spectra: Spectra, y: Any, weights: Floats | None, listed: Array) -> None:
        """Merge a batch into ``moments_``."""
        before: Moments | None = self._moments if "moments_" in vars(self) else None
        if self._uses_labels(y) if before is None else self.moments_["by_class"]:
            labels = self._labels(spectra, y, listed)
            if before is not None and getattr(self, "legend_", None):
                own = Labels.legend_of(y, spectra)
                legend, values = Legend.of(self.legend_).adopt(own, labels.values)
                self.legend_, labels = legend.attrs(), replace(labels, values=values)
            present = labels.classes
            moments = self._measure(spectra, labels.codes, max(len(present), 1), weights)
            earlier = vars(self).get("classes_", present[:0])
            classes = self._all_classes(labels, listed)
            moments = moments.regrouped(np.searchsorted(classes, present), len(classes))
            if before is not None:
                before = before.regrouped(np.searchsorted(classes, earlier), len(classes))
            self.classes_, by_class = classes, True
        else:
            moments, by_class = self._measure(spectra, None, 1, weights), False
        moments = moments if before is None else before.merge(moments)
        self.moments_ = moments.state() | {"by_class": by_class}
        self.n_samples_seen_ = moments.n_pixels

    @fitting
    def fit(self, X: Cube, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to a table, image or video, in one pass. Missing pixels are ignored.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Training spectra.
        y : array-like, optional
            One label for each pixel, where the method uses labels. Masked and NaN ones are left
            out. A map that holds 0 beside several classes must say what it means, by its legend.
        sample_weight : array-like, optional
            How many times each pixel counts.

        Returns
        -------
        self
            The fitted estimator.
        """
        spectra = self._start(X, y)
        weights = self._weights(spectra, sample_weight)
        if weights is not None and not weights.any():
            raise ValueError("sample_weight is zero for all pixels; give some a positive weight.")
        self._add(spectra, y, weights, np.empty(0))
        if self.moments_["by_class"] and not len(self.classes_):
            raise ValueError("No pixel has a label: all of y is NaN, masked or background.")
        if not self.n_samples_seen_:
            raise spectra.no_valid_pixels()
        if self.moments_["by_class"] and weights is None:
            Labels.warn_of_lost(self.classes_[self.moments_["counts"] == 0])
        self._finish(spectra)
        return self

    def _finish(self, spectra: Spectra | None = None) -> None:
        """Solve the model and store the result, after the last batch."""
        try:
            vars(self).update(self._solve_a_copy(spectra))
        except TooFewPixels as error:
            raise ValueError(str(error)) from None

    @fitting
    def partial_fit(
        self, X: Cube, y: Any = None, classes: ArrayLike | None = None, sample_weight: Any = None
    ) -> Self:
        """Add a batch of any size. The fitted attributes then follow from all batches so far.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            More training spectra.
        y : array-like, optional
            One label for each pixel, where the method uses labels.
        classes : array-like, optional
            Classes to list before they have appeared. New ones may appear in any batch.
        sample_weight : array-like, optional
            How many times each pixel counts.

        Returns
        -------
        self
            The updated estimator.
        """
        self._check_params()
        spectra = self._open(X) if "moments_" in vars(self) else self._start(X, y)
        listed = np.asarray(() if classes is None else classes)
        self._add(spectra, y, self._weights(spectra, sample_weight), listed)
        for name in self._all_solved():
            vars(self).pop(name, None)
        return self

    @classmethod
    def _all_solved(cls) -> Iterable[str]:
        return (name for base in cls.__mro__ for name in vars(base).get("_solved", ()))

    @property
    def _is_streaming(self) -> bool:
        return "moments_" in vars(self) and vars(self).keys().isdisjoint(self._all_solved())

    def _solve_a_copy(self, spectra: Spectra | None) -> dict[str, Any]:
        if not self.n_samples_seen_:
            raise TooFewPixels(f"{type(self).__name__} has seen no valid pixels yet.")
        solved = copy.copy(self)
        # Only large eigenproblems gain from BLAS's threads.
        with single_threaded_blas() if self.n_features_in_ < 512 else nullcontext():
            solved._solve(self._moments, spectra)
        before = vars(self)
        return {
            name: one for name, one in vars(solved).items() if before.get(name, self) is not one
        }

    def _stage(self, method: str) -> Stage | None:
        if self._is_streaming:
            self._solution()  # so that too few pixels are reported as such
        return super()._stage(method)

    def _solution(self) -> dict[str, Any]:
        return self._cached("solution", lambda: self._solve_a_copy(None))
