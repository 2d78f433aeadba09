"""What `PLS` and `PLSDA` share: the fit, its validation, and the scores with their diagnostics."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import is_classifier

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Chain,
    Covariance,
    Cube,
    Floats,
    Labels,
    Moments,
    MomentsEstimator,
    PixelTransformer,
    Rescale,
    Spectra,
    Stage,
    TooFewPixels,
    check_choice,
    check_number,
    fitting,
    kernel,
    warn,
)

from ._components import Components, components, rounding_floor, scatter_of
from ._folds import Batch, at_most, gather, held_out_errors
from ._splits import PLAIN_FOLDS, splits_of

_MOST_WHOLE = 0.8  # the largest share of the data so far that a batch may be held out with
_CONSTANT = 1e-11  # a target whose deviation is a smaller share of its mean varies by rounding


@kernel
def _sum_squares(values: Floats, less: Floats, out: Floats) -> None:
    for pixel in range(len(values)):
        total = values.dtype.type(0)
        for k in range(values.shape[1]):
            value = values[pixel, k] - less[pixel, k] if len(less) else values[pixel, k]
            total += value * value
        out[pixel] = total


class _SquaredLength(Stage):
    """The sum of squares of each pixel, less another stage's output if one is given."""

    def __init__(self, less: Stage | None = None) -> None:
        self.less = less

    def __call__(self, block: Block, out: Array) -> None:
        less = np.empty((0, 0), block.dtype) if self.less is None else self.less.output(block)
        _sum_squares(block.values, less, out)


class BasePLS(MomentsEstimator, PixelTransformer):
    """Partial least squares on the moments of the spectra and their targets.

    While batches are added, ``moments_["tests"]`` holds the moments of each fold. `fit` keeps only
    the errors that it found, which later batches add to.
    """

    __metadata_request__fit: dict[str, Any] = {"groups": True}  # noqa: RUF012
    _small_algebra = True
    _solved: ClassVar[tuple[str, ...]] = (
        *("n_components_", "mean_", "coef_", "intercept_", "vip_", "score_variances_"),
        *("x_weights_", "x_rotations_", "x_loadings_", "y_loadings_", "cv_rmse_"),
    )

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        max_components: int = 20,
        cv: Any = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.cv = cv

    def _check_params(self) -> None:
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, ("auto",))
        else:
            check_number("n_components", self.n_components, 1, integer=True)
        check_number("max_components", self.max_components, 1, integer=True)
        if not (self.cv is None or self._has_own_folds):
            check_number("cv", self.cv, 2, integer=True)

    @property
    def _has_own_folds(self) -> bool:
        cv = self.cv
        return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))

    @property
    def _validates(self) -> bool:
        return self.n_components == "auto" or self.cv is not None

    @property
    def _most(self) -> int:
        asked = self.max_components if isinstance(self.n_components, str) else self.n_components
        return min(asked, self.n_features_in_)

    def _target(self, spectra: Spectra, y: Any, listed: Array) -> tuple[Labels | Floats, Batch]:
        """Read `y`, and bring the fitted state in line with it."""
        raise NotImplementedError

    def _joint(self, moments: Moments) -> Moments:
        """Return stored moments as those of the bands followed by the targets."""
        return moments

    def _stored(self, state: dict[str, Any], earlier: Array | None) -> Moments:
        """Return stored moments, whose classes were `earlier`, on the classes of today."""
        moments = Moments.from_state(state)
        if earlier is None:
            return moments
        return moments.regrouped(np.searchsorted(self.classes_, earlier), len(self.classes_))

    def _errors(self, total: Moments, folds: list[list[Moments]]) -> list[dict[str, Any]]:
        """Return the squared errors of each fold that has pixels to train on, and their number."""
        folds = [fold for fold in folds if sum(part.n_pixels for part in fold) < total.n_pixels]
        if not folds:
            return []
        total, folds = self._joint(total), [list(map(self._joint, fold)) for fold in folds]
        n_targets = total.means.shape[1] - self.n_features_in_
        errors = held_out_errors(total, folds, n_targets, self._most)
        if is_classifier(self):  # as one target, since later batches may bring further classes
            errors = errors.sum(axis=2, keepdims=True)
        return [
            {"squares": squares, "count": fold[0].count}
            for squares, fold in zip(errors, folds, strict=True)
        ]

    @fitting
    def fit(self, X: Cube, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit and validate the model in one pass. Missing and unlabeled pixels are ignored.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video, in memory, in a file or backed by Dask.
        y : array-like of shape (...), or (..., n_targets) for `PLS`
            The target of each pixel. One that lacks any of its targets is left out.
        sample_weight : array-like of shape (...), optional
            How many times each pixel counts, in the fit and in the validation.
        groups : array-like of shape (...), optional
            Sets of pixels that the folds keep whole, such as all scans of one sample.

        Returns
        -------
        self
            The fitted estimator.
        """
        spectra = self._start(X, y)
        Labels.check_order(y, spectra)
        weights = self._weights(spectra, sample_weight)
        if weights is not None and not weights.any():
            raise ValueError("sample_weight is zero for all pixels; give some a positive weight.")
        target, batch = self._target(spectra, y, np.empty(0))
        batch = replace(batch, weights=weights)
        if not (known := batch.known()).any():
            raise ValueError(
                "No pixel has a target: for each, y is NaN, masked or background, in one column at "
                "least, or the weight is zero. Targets of different samples need a model each."
            )
        splits = splits_of(self.cv, spectra, y, target, known, groups) if self._validates else []
        total, folds = gather(spectra, batch, known, splits)
        if not total.n_pixels:
            raise spectra.no_valid_pixels()
        if is_classifier(self) and weights is None:
            Labels.warn_of_lost(self.classes_[total.counts == 0])
        self.moments_ = total.state() | {"tests": [], "errors": self._errors(total, folds)}
        self.n_samples_seen_ = total.n_pixels
        self._finish()
        self._refine(spectra, batch, total)
        return self

    def _refine(self, spectra: Spectra, batch: Batch, total: Moments) -> None:
        """Improve the solution with the pixels themselves, which only `fit` has."""

    def _add(self, spectra: Spectra, y: Any, weights: Floats | None, listed: Array) -> None:
        if self._has_own_folds:
            raise ValueError(
                f"partial_fit holds out whole batches, and cannot follow cv={self.cv!r:.60}; give "
                "a number of folds or None, or use fit."
            )
        Labels.check_order(y, spectra)
        before, earlier = vars(self).get("moments_"), vars(self).get("classes_")
        target, batch = self._target(spectra, y, listed)
        batch = replace(batch, weights=weights)
        known, splits = batch.known(), []
        seen = None if before is None else self._stored(before, earlier)
        codes = np.zeros(len(known), np.intp) if batch.codes is None else batch.codes
        counts = np.bincount(
            codes[known], None if weights is None else weights[known], batch.n_classes
        )
        # Held out whole, a batch with most of the data or of a class would leave too little to fit.
        if (
            self._validates
            and (counts > _MOST_WHOLE * (counts + (seen.counts if seen else 0))).any()
        ):
            with suppress(ValueError):  # such as one object, which then stays whole
                splits = splits_of(self.cv, spectra, y, target, known, None)
        added, folds = gather(spectra, batch, known, [(test, test[:0]) for test, _ in splits])
        tests = [self._stored(state, earlier) for state in before["tests"]] if before else []
        if self._validates and added.n_pixels:
            tests += [fold[0] for fold in folds] or [added]
            tests = at_most(tests, self.cv or PLAIN_FOLDS, is_classifier(self))
        total = added if seen is None else seen.merge(added)
        self.moments_ = total.state() | {
            "tests": [test.state() for test in tests],
            "errors": before["errors"] if before else [],
        }
        self.n_samples_seen_ = total.n_pixels

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        name, n_bands, total = type(self).__name__, self.n_features_in_, self._joint(moments)
        if total.n_pixels < 2:
            raise TooFewPixels(f"{name} needs two valid samples or more, and has 1 sample.")
        variances = scatter_of(total).diagonal[n_bands:] / total.count
        varies = variances > (_CONSTANT * total.mean[n_bands:]) ** 2
        if not varies.any():
            raise TooFewPixels(
                f"{name} needs valid pixels of two classes or more, and has 1 class."
                if is_classifier(self)
                else f"y is constant, {total.mean[n_bands]:g} in every valid sample, so {name} has "
                "nothing to learn; give samples with different values."
            )
        model = components(total, len(varies), self._most, rounding_floor(total, len(varies)))
        if not (found := len(model.squares)):
            raise TooFewPixels(f"No band of X varies with y, so {name} finds no component.")
        if self.n_components != "auto" and found < int(self.n_components):
            warn(
                f"n_components={self.n_components} exceeds the {found} that X and y allow, so the "
                f"model has {found}. Further ones would change no prediction."
            )
        if self._validates:
            squares, counts = self._validation(moments, found)
            if self.n_components == "auto":
                found = self._choose(squares.sum(axis=0) / counts.sum(), variances * varies)
            self._keep_validation(squares, counts, found)
        self._keep(model, found, total)

    def _validation(self, moments: Moments, found: int) -> tuple[Floats, Floats]:
        """Return the squared errors ``(n_folds, found, n_targets)``, and each fold's weight."""
        folds = [one for one in self.moments_["errors"] if len(one["squares"]) >= found]
        folds += self._errors(moments, [[Moments.from_state(s)] for s in self.moments_["tests"]])
        if not folds:
            raise TooFewPixels(
                f"{type(self).__name__} cannot validate itself, as no fold has valid pixels both "
                f"to test and to train on; {moments.n_pixels} are valid in all. Give two objects, "
                "groups or batches or more, or else a number for n_components and cv=None."
            )
        squares = np.array([fold["squares"][:found] for fold in folds])
        return squares, np.array([fold["count"] for fold in folds])

    def _choose(self, errors: Floats, variances: Floats) -> int:
        """Return the number of components to keep, from the mean squared errors of each."""
        raise NotImplementedError

    def _keep_validation(self, squares: Floats, counts: Floats, n_components: int) -> None:
        """Set the attributes that follow from the errors of the folds."""
        raise NotImplementedError

    def _keep(self, model: Components, count: int, total: Moments) -> None:
        """Set the attributes of the model with `count` components."""
        weights, slopes = model.weights[:count], model.y_loadings[:count]
        signs = np.sign((Covariance.fix_signs(weights) * weights).sum(axis=1))
        self.n_components_ = count
        self.mean_, y_mean = np.split(model.mean, [self.n_features_in_])
        self.x_weights_, self.y_loadings_ = weights.T * signs, slopes.T * signs
        self.x_rotations_ = model.rotations[:count].T * signs
        self.x_loadings_ = model.x_loadings[:count].T * signs
        self.coef_ = self.y_loadings_ @ self.x_rotations_.T
        self.intercept_ = y_mean - self.coef_ @ self.mean_
        # Weights that sum to little, such as shares, are no counts of pixels.
        freedom = total.count - min(1, total.count / total.n_pixels)
        self.score_variances_ = model.squares[:count] / freedom
        explained = self.score_variances_ * (slopes**2).sum(axis=1)
        self.vip_ = np.sqrt(self.used_bands_.sum() * explained @ weights**2 / explained.sum())

    def stage(self, method: str) -> Stage | None:
        if method == "q_residuals":  # centered first, as the residual is small beside the mean
            fitted = Chain([Affine(self.x_rotations_), Affine(self.x_loadings_.T)])
            return Chain([Rescale(self.mean_, np.ones_like(self.mean_)), _SquaredLength(fitted)])
        if method == "hotelling_t2":
            standard = self.x_rotations_ / np.sqrt(self.score_variances_)
            return Chain([Affine.centered(self.mean_, standard), _SquaredLength()])
        return Affine.centered(self.mean_, self.x_rotations_) if method == "transform" else None

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(f"pls{k}" for k in range(self.n_components_))

    def hotelling_t2(self, X: Cube) -> Cube:
        """Return Hotelling's T²: how far each spectrum lies from the mean, within the model.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            The sum of the squared scores, each over its variance. Its mean over the training
            spectra is about ``n_components_``.
        """
        return self._apply(X, "hotelling_t2")

    def q_residuals(self, X: Cube) -> Cube:
        """Return Q: how much of each spectrum the components do not describe.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            The sum of the squared residuals over the bands, in the squared units of X.
        """
        return self._apply(X, "q_residuals")
