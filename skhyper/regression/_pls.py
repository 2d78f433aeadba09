"""Partial least squares regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.utils import Tags

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Covariance,
    Cube,
    Floats,
    Moments,
    PixelRegressor,
    Plan,
    Spectra,
    Stage,
    check_number,
    containers,
    valid_pixels,
)

from ._base import BasePLS
from ._components import components, scatter_of
from ._folds import Batch

_NEAR_BEST = 1.02  # fewer components win where their error is within this factor of the lowest
_ROUNDING = 1e-12  # of a squared error, as a share of the target's variance
_FAINT = 1e-6  # as a share of the variance of X; moments then give under ten correct digits
_MOST_REFINED_VALUES = 2**21


def _target_names(y: Any) -> list[str] | None:
    """Return the columns of a DataFrame or the bands of a DataArray, if they are named."""
    names = getattr(y, "columns", ())
    if containers.is_dataarray(y) and "band" in y.dims:
        names = y["band"].values.tolist()
    return list(names) if len(names) and all(isinstance(one, str) for one in names) else None


class _Limit(Stage):
    """Turn predictions followed by T² into ``prediction + width * sqrt(1 + leverage)``."""

    def __init__(self, widths: Floats, n_samples: float) -> None:
        self.widths, self.n_samples, self.n_outputs = widths, n_samples, len(widths)

    def __call__(self, block: Block, out: Array) -> None:
        leverage = 1 / self.n_samples + block.values[:, -1:] / (self.n_samples - 1)
        out[:] = block.values[:, :-1] + self.widths * np.sqrt(1 + leverage)


class PLS(BasePLS, PixelRegressor):
    """Partial least squares regression [1]_ that chooses and validates its components in one pass.

    The model is that of scikit-learn's ``PLSRegression(scale=False)``. It needs only the moments of
    the spectra, so no pixel is held in memory. `transform` gives the scores.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        ``"auto"`` takes the fewest whose validation error is within 2% of the lowest. A number past
        the rank of X gives as many as there are, with a warning.
    max_components : int, default=20
        The most that ``"auto"`` tries.
    cv : int, splitter or iterable of (train, test), optional
        By default, or for a number of folds, `SpatialBlockKFold` where X is an image or has
        positions, objects or images; otherwise ten runs of rows, or of ``groups``. With fewer
        objects or rows there are fewer folds. A given `n_components` is validated only with `cv`.

    Attributes
    ----------
    n_components_ : int
        The number of components.
    coef_, intercept_ : ndarray of shape (n_targets, n_bands) and (n_targets,)
        The prediction is ``x @ coef_.T + intercept_``.
    vip_ : ndarray of shape (n_bands,)
        Each band's importance in the projection. The mean of its square is 1.
    cv_rmse_ : ndarray of shape (n_tried,) or (n_tried, n_targets)
        The root mean squared error of all held-out predictions, for 1, 2, ... components.
    cv_freedom_ : ndarray of shape (n_targets,)
        The degrees of freedom of that error, for `predict_interval`.
    mean_ : ndarray of shape (n_bands,)
        The mean spectrum.
    x_weights_, x_loadings_, x_rotations_ : ndarray of shape (n_bands, n_components)
        As in scikit-learn. The scores are ``(x - mean_) @ x_rotations_``.
    y_loadings_ : ndarray of shape (n_targets, n_components)
        The slope of each target on each score.
    score_variances_ : ndarray of shape (n_components,)
        The variance of each score.
    y_shape_ : tuple
        The shape of one pixel's prediction: ``()`` or ``(n_targets,)``.
    target_names_ : list of str or None
        The columns of y, if they are named. They name the bands of a predicted DataArray.

    Notes
    -----
    Neither bands nor targets are scaled. Several targets share their components, which follow the
    targets of large variance, so give them like units or a model each.

    Each fold costs the memory of one covariance matrix at most, or of two with a buffer.

    `partial_fit` holds out runs of whole batches, so let each hold whole objects or images. The
    first, and any with over four fifths of the data so far, is split as in `fit`, with no buffer.

    References
    ----------
    .. [1] B. S. Dayal and J. F. MacGregor, Journal of Chemometrics 11(1), 73-85, 1997.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import PLS
    >>> amounts = np.random.default_rng(0).random((30, 2))
    >>> X = amounts @ [[1.0, 2.0, 0.0, 1.0], [0.0, 1.0, 3.0, 1.0]]
    >>> model = PLS().fit(X, amounts[:, 0])
    >>> model.n_components_, model.predict([[0.5, 2.0, 3.0, 1.5]]).round(6).tolist()
    (2, [0.5])
    """

    _solved = ("cv_freedom_",)
    y_shape_: tuple[int, ...]
    target_names_: list[str] | None

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _measurements(self, spectra: Spectra, y: Any) -> Floats:
        if (names := _target_names(y)) and self.target_names_ not in (None, names):
            raise ValueError(
                f"y has the targets {names}, and the model {self.target_names_}; give the same "
                "ones in the same order."
            )
        return super()._measurements(spectra, y)

    def _target(self, spectra: Spectra, y: Any, listed: Array) -> tuple[Floats, Batch]:
        vars(self).setdefault("target_names_", _target_names(y))
        values = self._measurements(spectra, y)
        several = np.asarray(y).ndim > len(spectra.shape) if values.shape[1] == 1 else True
        shape = vars(self).setdefault("y_shape_", values.shape[1:] if several else ())
        if values.shape[1] != (n_targets := shape[0] if shape else 1):
            raise ValueError(
                f"y has {values.shape[1]} targets, and earlier batches had {n_targets}."
            )
        return values, Batch(None, 1, values)

    def _refine(self, spectra: Spectra, batch: Batch, total: Moments) -> None:
        """Solve a small table again from its rows, if some component is very faint.

        A scatter matrix squares the condition of X, and so loses twice the digits that X would.
        """
        scatter, pixels = scatter_of(total), np.flatnonzero(batch.known())
        faintest = (self.score_variances_ / (self.x_rotations_**2).sum(axis=0)).min()
        is_faint = faintest * total.count < _FAINT * scatter.diagonal[: spectra.n_bands].sum()
        if scatter.factored or not is_faint or len(pixels) * spectra.n_bands > _MOST_REFINED_VALUES:
            return
        if spectra.dtype != np.float64 or not isinstance(spectra.data, np.ndarray):
            return  # float32 has no such digits, and files and Dask arrays are read only once
        _, targets, weights = batch.at(pixels)
        rows = np.hstack([spectra.take(pixels), targets]) - total.mean
        rows = rows if weights is None else rows * np.sqrt(weights)[:, None]
        total = replace(total, scatter=Covariance(rows[valid_pixels(rows)], factored=True))
        model = components(total, targets.shape[1], self.n_components_, floor=0.0)
        self._keep(model, len(model.squares), total)

    def _choose(self, errors: Floats, variances: Floats) -> int:
        curve = (errors[:, variances > 0] / variances[variances > 0]).mean(axis=1)
        return int(np.argmax(curve <= _NEAR_BEST**2 * curve.min() + _ROUNDING)) + 1

    def _keep_validation(self, squares: Floats, counts: Floats, n_components: int) -> None:
        errors = squares.sum(axis=0) / counts.sum()
        self.cv_rmse_ = np.sqrt(errors).reshape(-1, *self.y_shape_)
        # The pixels of one object err alike, so their number overstates what is known. A mean
        # square with f degrees of freedom has the variance 2 mean² / f, which the folds show.
        mean = errors[n_components - 1]
        apart = (squares[:, n_components - 1] - counts[:, None] * mean) / counts.sum()
        variance = (apart**2).sum(axis=0) * len(counts) / max(len(counts) - 1, 1)
        shown = np.divide(2 * mean**2, variance, np.full_like(mean, np.inf), where=variance > 0)
        tested = min(counts.sum() / self.moments_["counts"].sum(), 1) * self._n_samples
        self.cv_freedom_ = np.clip(shown, 1, max(tested - 1, 1))

    @property
    def _n_samples(self) -> float:
        return float(max(self.moments_["counts"].sum(), self.n_samples_seen_))

    def stage(self, method: str) -> Stage | None:
        if method != "predict":
            return super().stage(method)
        stage = Affine(self.coef_.T, self.intercept_)
        return stage if self.y_shape_ else stage.bare()

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method == "predict" and self.y_shape_ and self.target_names_:
            plan.add(stage, Bands.of_scores(self.y_shape_[0], np.array(self.target_names_, object)))
        else:
            super()._add_to(plan, method, stage)

    def predict_interval(self, X: Cube, coverage: float = 0.95) -> tuple[Cube, Cube]:
        """Return limits that should hold the measured value, from the held-out errors.

        They are Student's t times the validation error, and widen with a spectrum's leverage. They
        hold for spectra like the training ones, and so not for single pixels if those were means.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        coverage : float, default=0.95
            The share of measured values that should lie between the limits.

        Returns
        -------
        low, high : array-like of shape (...) or (..., n_targets)
            NaN for a missing pixel.
        """
        check_number("coverage", coverage, 0, above=True)
        if coverage >= 1:
            raise ValueError(
                f"coverage={coverage} is invalid; choose a share below 1, such as 0.95."
            )
        spectra, parts = self._open(X), [self._stage("predict"), self._stage("hotelling_t2")]
        if not hasattr(self, "cv_rmse_"):
            raise ValueError(
                "Intervals need held-out errors, and this model was not validated; fit it with "
                "cv=10 or n_components='auto'."
            )
        typical = 1 + (self.n_components_ + 1) / self._n_samples  # cv_rmse_ includes that leverage
        widths = stdtrit(self.cv_freedom_, (1 + coverage) / 2) / np.sqrt(typical)
        widths *= self.cv_rmse_[self.n_components_ - 1]
        limits = []
        for sign in (-1, 1):
            plan, limit = Plan(spectra), _Limit(sign * widths, self._n_samples)
            plan.add(Stage.beside(*filter(None, parts)))
            self._add_to(plan, "predict", limit if self.y_shape_ else limit.bare())
            limits.append(plan.run(spectra, "predict"))
        return limits[0], limits[1]
