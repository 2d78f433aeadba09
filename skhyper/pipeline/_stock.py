"""Fast stages for the scikit-learn estimators that are affine maps, RBF machines or trees."""

from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC, LinearSVR, NuSVC

from skhyper._core import Affine, Bools, Chain, Floats, Rescale, Stage

from ._foreign import as_input
from ._svm import RBFVotes
from ._trees import tree_stage

# Exact types: a subclass may compute anything.
_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_LINEAR = (
    PCA,
    IncrementalPCA,
    TruncatedSVD,
    PLSRegression,
    LinearDiscriminantAnalysis,
    LinearSVC,
    LinearSVR,
)
_STEP = 2.0**200  # of the probes: so large that no offset rounds the slope away
_MOST_PROBED_BANDS = 4096


def _evaluate(estimator: Any, method: str, points: Floats) -> Floats:
    table = as_input(estimator, points.copy())
    with np.errstate(all="ignore"):
        return np.asarray(getattr(estimator, method)(table), np.float64)


def _scaler(estimator: Any) -> Stage | None:
    if getattr(estimator, "clip", False):
        return None
    points = np.outer([0, _STEP], np.ones(estimator.n_features_in_))
    at_zero, at_step = _evaluate(estimator, "transform", points)
    spans = _STEP / (at_step - at_zero)
    return Rescale(-at_zero * spans, spans)


def _affine(estimator: Any, method: str) -> Stage | None:
    """Read a method's map off its own results, so that it holds for every option and version."""
    n_bands = estimator.n_features_in_
    if n_bands > _MOST_PROBED_BANDS:
        return None
    results = _evaluate(estimator, method, np.vstack([np.zeros(n_bands), _STEP * np.eye(n_bands)]))
    table = results.reshape(n_bands + 1, -1)
    if not np.isfinite(table).all():
        return None
    matrix, offset = (table[1:] - table[0]) / _STEP, table[0]
    return Affine(matrix, offset) if results.ndim == 2 else Affine(matrix, offset).bare()


def _class_scores(estimator: Any) -> Stage | None:
    scores = _affine(estimator, "decision_function")
    if isinstance(scores, Chain):  # two classes: the one score is the second's lead over the first
        second: Any = scores.stages[0]
        scores = Affine(second.matrix * [0, 1], second.offset * [0, 1])
    return scores if scores is not None and scores.n_outputs == len(estimator.classes_) else None


def _probabilities(estimator: Any) -> Stage | None:
    # Older versions of LogisticRegression may normalize one-against-the-rest sigmoids instead.
    plain = getattr(estimator, "multi_class", "auto") in ("auto", "deprecated")
    scores = _class_scores(estimator)
    if scores is None or not plain or getattr(estimator, "solver", "") == "liblinear":
        return None
    return scores.softmax()


def stock_stage(estimator: Any, method: str, labels: bool, good: Bools) -> Stage | None:
    """Return a stage that equals ``estimator.method``, or None where there is no fast one.

    For a `predict` that gives `labels`, the stage gives a score for each class. `good` marks the
    bands that are not flagged bad.
    """
    kind = type(estimator)
    if kind in _SCALERS and method == "transform":
        return _scaler(estimator)
    if stage := tree_stage(estimator, method, good):
        return stage
    if kind in (SVC, NuSVC) and labels:
        return RBFVotes(estimator) if RBFVotes.suits(estimator) else None
    module = kind.__module__  # the generalized linear models have a link function
    is_linear_model = module.startswith("sklearn.linear_model.") and "_glm" not in module
    if not (kind in _LINEAR or (is_linear_model and hasattr(estimator, "coef_"))):
        return None
    if labels:
        # RidgeClassifier also takes several labels a pixel, and then has no single winner.
        binarizer = getattr(estimator, "_label_binarizer", None)
        single = hasattr(estimator, "classes_") and "label" not in getattr(binarizer, "y_type_", "")
        return _class_scores(estimator) if single else None
    if method == "predict_proba" and kind in (LinearDiscriminantAnalysis, LogisticRegression):
        return _probabilities(estimator)
    regresses = method == "predict" and not hasattr(estimator, "decision_function")
    if regresses or method in ("transform", "decision_function"):
        return _affine(estimator, method)
    return None
