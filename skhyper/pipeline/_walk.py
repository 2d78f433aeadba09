"""The one way to walk a model: which steps its data pass through, and what is known of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skhyper._core import SpectralEstimator

from ._trees import is_plain_trees, learned_missing, trees_of

METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "transform")

# Their estimators treat each row on its own and change nothing as they predict ...
_KNOWN_PACKAGES = {"sklearn", "imblearn", "chemotools", "optuna_integration"}
# ... but for those in these modules, which iterate over all rows together or draw random numbers.
_JOINT_MODULES = (
    "sklearn.decomposition._nmf",
    "sklearn.dummy",
    "sklearn.impute._iterative",
    "sklearn.neural_network._rbm",
)
_NO_PARTS = {"classes_", "cv_results_", "param_distributions", "param_grid"}
_USED_IN_FIT = {"cv", "refit", "score_func", "scoring"}


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def is_stock(step: Any) -> bool:
    """Tell whether a step's exact type is one of scikit-learn's or its known companions'."""
    return _package(type(step)) in _KNOWN_PACKAGES


def is_own(step: Any) -> bool:
    """Tell whether a step is built on skhyper's bases, and leaves its methods to them."""
    return isinstance(step, SpectralEstimator) and all(
        name not in vars(step) and _package(getattr(step, name, is_own)) == "skhyper"
        for name in METHODS
    )


def is_pipeline(model: Any) -> bool:
    """Tell whether a model is scikit-learn's or imbalanced-learn's own Pipeline."""
    return isinstance(model, Pipeline) and is_stock(model)


def chain_of(model: Any) -> Iterator[Any]:
    """Yield the steps of nested pipelines, fitted or not, samplers included."""
    if is_pipeline(model):
        for _, step in model.steps:
            yield from chain_of(step)
    elif model is not None and not isinstance(model, str):
        yield model


def _unwrapped(model: Any) -> Iterator[Any]:
    for step in chain_of(model):
        if type(step) is FrozenEstimator:
            yield from _unwrapped(step.estimator)
        elif is_stock(step) and hasattr(step, "best_estimator_"):
            yield from _unwrapped(step.best_estimator_)
        elif is_stock(step) and hasattr(step, "best_params_"):
            raise ValueError("The search holds no fitted model; run it with refit=True.")
        elif _package(type(step)) == "skhyper" and hasattr(step, "_wrapped"):
            yield from _unwrapped(step._wrapped)
        elif not hasattr(step, "fit_resample"):
            yield step


def steps_of(model: Any) -> list[Any]:
    """Return the estimators that a fitted model's data pass through, out of all wrappers."""
    steps = list(_unwrapped(model))
    for step in steps:
        if isinstance(step, SpectralEstimator):
            step._check_fitted()
        elif _package(type(step)) == "sklearn":
            check_is_fitted(step)
    return steps


def _estimators_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict) or (
        isinstance(value, np.ndarray) and value.dtype == object
    ):
        items = value.values() if isinstance(value, dict) else value
        for item in value.ravel() if isinstance(value, np.ndarray) else items:
            yield from _estimators_in(item)
    elif hasattr(type(value), "fit") or hasattr(type(value), "predict_proba"):
        yield value


def parts_of(step: Any) -> list[Any]:
    """Return the estimators directly within a step: its parameters, and their fitted clones."""
    if is_plain_trees(step):  # asking each of a thousand trees takes longer than a small map
        return []
    state = getattr(step, "__dict__", {})
    names = (name for name in state if name[0] != "_" and name not in _NO_PARTS)
    return [part for name in names for part in _estimators_in(state[name]) if part is not step]


def _runs_unknown_code(step: Any) -> bool:
    """Tell whether a stock estimator was given a function, of which nothing is known."""
    for name, value in vars(step).items():
        is_parameter = not name.startswith("_") and not name.endswith("_")
        if is_parameter and name not in _USED_IN_FIT and callable(value):
            known = _package(value) in (*_KNOWN_PACKAGES, "numpy") and name != "func"
            if not (known or isinstance(value, np.ufunc | type)):
                return True
    return False


def takes_gaps(step: Any) -> bool:
    """Tell whether a step, or one within it, deals with pixels that lack some of their bands."""
    if isinstance(step, SpectralEstimator):
        return getattr(step, "_same_values", False)  # it may drop those bands
    parts = parts_of(step)
    if not parts and hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan:
        return not (is_stock(step) and hasattr(step, "predict")) or any(
            map(learned_missing, trees_of(step))
        )
    return any(map(takes_gaps, parts))


@dataclass(frozen=True)
class Traits:
    """What is known of a step with all those within it.

    Attributes
    ----------
    rowwise : bool
        It treats each row of a table on its own, so that it may be called block by block.
    thread_safe : bool
    labeled : bool
        It holds skhyper steps, which read the labels of X.
    spatial, by_object : bool
        It holds a step that needs the image around each row, or all the pixels of each object.
    """

    rowwise: bool
    thread_safe: bool
    labeled: bool
    spatial: bool
    by_object: bool

    @classmethod
    def of(cls, *steps: Any) -> "Traits":
        """Describe some steps together."""
        each = [cls._of_one(step) for step in steps]
        return cls(
            all(one.rowwise for one in each),
            all(one.thread_safe for one in each),
            *(
                any(getattr(one, name) for one in each)
                for name in ("labeled", "spatial", "by_object")
            ),
        )

    @classmethod
    def _of_one(cls, step: Any) -> "Traits":
        inner, ours = cls.of(*parts_of(step)), isinstance(step, SpectralEstimator)
        known = is_own(step) or (
            is_stock(step)
            and type(step).__module__ not in _JOINT_MODULES
            and not _runs_unknown_code(step)
        )
        return cls(
            known and (inner.rowwise or (ours and step._vouches_for_parts)),
            known and inner.thread_safe,
            ours or inner.labeled,
            (ours and step._is_spatial) or inner.spatial,
            (ours and step._needs_objects) or inner.by_object,
        )
