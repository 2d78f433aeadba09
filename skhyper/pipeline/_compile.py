"""Compile a fitted pipeline, so that it reads its input once."""

import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from skhyper._core import Array, Bands, Cube, Legend, Plan, SpectralEstimator

from ._foreign import unknown_of
from ._remembered import bands_of, legend_of, remember
from ._run import extend, run
from ._walk import steps_of


def _last_step_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self._steps[-1], method))


class CompiledPipeline(BaseEstimator):
    """A fitted model whose pixelwise steps are folded; `compile_pipeline` makes one.

    It has those of `predict`, `predict_proba`, `decision_function`, `score_samples` and
    `transform` that the model has. Each takes a table, image or video.

    Parameters
    ----------
    model : estimator
        The fitted model.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._steps = steps_of(model)
        self._plans: dict[bool, dict[str, Plan]] = {True: {}, False: {}}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        raise SpectralEstimator._old_pickle("CompiledPipeline")  # today's are built from the model

    @property
    def _wrapped(self) -> Any:
        return self.model

    def __sklearn_clone__(self) -> "CompiledPipeline":
        return self  # it cannot be fitted again, so it is shared as a FrozenEstimator is

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    @property
    def classes_(self) -> Array:
        """The class labels of the last step."""
        return np.asarray(self._steps[-1].classes_)

    @property
    def unknown_(self) -> Any:
        """The label of rejected pixels, if the last step rejects any."""
        if (unknown := unknown_of(self._steps[-1])) is None:
            raise AttributeError("The model rejects no pixel.")
        return unknown

    def fit(self, X: Cube, y: Any = None) -> "CompiledPipeline":
        """Refuse: a compiled pipeline is final."""
        raise TypeError("A compiled pipeline cannot be fitted; fit the original and compile again.")

    def _remember(self, bands: Bands | None, legend: Legend) -> None:
        """Leave on the model's own steps what a model file says of its bands and classes."""
        remember(self._steps, bands, legend)

    def _remembered(self) -> tuple[Bands | None, Legend | None]:
        """Return what `_remember` has left, unless the model has been fitted again."""
        steps = self._steps or [None]
        return bands_of(steps[0]), legend_of(steps[-1])

    def _run(self, X: Cube, method: str) -> Cube:
        plans = self._plans[getattr(X, "ndim", 2) == 2]
        return run(self._steps, method, X, plans=plans)

    def _extend(self, plan: Plan, method: str, *, vouched: bool = False) -> bool:
        """Add the model to the plan of an estimator that holds it; False if it must run whole.

        `vouched` says that each of its steps treats each pixel on its own.
        """
        return not extend(plan, self._steps, method, vouched=vouched)

    @_last_step_has("predict")  # type: ignore[untyped-decorator]
    def predict(self, X: Cube) -> Cube:
        """Return the model's prediction; a missing pixel gets the fill of `predict_map`."""
        return self._run(X, "predict")

    @_last_step_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Cube) -> Cube:
        """Return the model's class probabilities."""
        return self._run(X, "predict_proba")

    @_last_step_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Cube) -> Cube:
        """Return the model's decision scores."""
        return self._run(X, "decision_function")

    @_last_step_has("score_samples")  # type: ignore[untyped-decorator]
    def score_samples(self, X: Cube) -> Cube:
        """Return the model's score of each pixel."""
        return self._run(X, "score_samples")

    @_last_step_has("transform")  # type: ignore[untyped-decorator]
    def transform(self, X: Cube) -> Cube:
        """Return the model's transform, in the container of X."""
        return self._run(X, "transform")

    def score(self, X: Cube, y: Any, **params: Any) -> float:
        """Return the model's own score."""
        return float(self.model.score(X, y, **params))


def compile_pipeline(fitted: Any) -> CompiledPipeline:
    """Fold the steps of a fitted model, so that raw counts become results in one read.

    Runs of affine steps (SavGol, resampling, calibration by band, projectors, and scikit-learn's
    scalers, PCA, PLS and linear models) become one small matrix, and so does EMSC or MSC among
    them, up to one division a pixel. An RBF `SVC` predicts through matrix products, and
    forests and boosted trees through flat arrays. Any other known step runs as it is, on each block
    while that is in cache, and a spatial step on strips of the image. `predict_map` does all this
    unasked; compile once to save its set-up at every call, as for a line camera.

    Parameters
    ----------
    fitted : estimator
        A fitted pipeline, search or single estimator. It is copied, so later changes to it do not
        reach the result.

    Returns
    -------
    CompiledPipeline
        With the model's `predict`, `predict_proba`, `decision_function`, `score_samples` and
        `transform`. Results equal the model's up to rounding.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> import skhyper as sh
    >>> X = np.random.default_rng(0).random((40, 12))
    >>> y = X[:, 5] > 0.5
    >>> model = make_pipeline(sh.SavGol(), sh.CLDA()).fit(X, y)
    >>> bool((sh.compile_pipeline(model).predict(X) == model.predict(X)).all())
    True
    """
    return CompiledPipeline(copy.deepcopy(fitted))
