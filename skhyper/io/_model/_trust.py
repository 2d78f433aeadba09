"""Which classes and functions a model file may name, and what is checked of their contents."""

import importlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ._stand_ins import StandIn

# Names in these modules are looked up, and trusted if they turn out to be of the kinds below.
_MODULES = re.compile(
    r"(?!.*\.(_?test|conftest|_mock|externals|__|_cli|_build))"
    r"(skhyper|sklearn|imblearn|chemotools)(\.\w+)+"
    r"|optuna_integration\.sklearn(\.sklearn)?"
)
_BASES = {
    "sklearn.base.BaseEstimator",
    "sklearn.model_selection._split.BaseCrossValidator",
    "sklearn.model_selection._split.BaseShuffleSplit",
    "sklearn.model_selection._split._RepeatedSplits",
    "sklearn.gaussian_process.kernels.Kernel",
    "sklearn._loss.link.BaseLink",
    "sklearn._loss.loss.BaseLoss",
    "sklearn.metrics._dist_metrics.DistanceMetric",
    "sklearn.metrics._scorer._BaseScorer",
    "sklearn.neural_network._stochastic_optimizers.BaseOptimizer",
}
_FUNCTIONS = re.compile(
    r"sklearn\.metrics\.(\w+\.)*[a-z]\w*(_score|_error|_loss|_deviance|_corrcoef|_kernel"
    r"|_distances|_similarity|_likelihood_ratio)"
    r"|sklearn\.feature_selection\.\w+\.(chi2|([fr]|mutual_info)_(classif|regression))"
)
_EXACT = {
    "builtins": "complex dict frozenset object range",
    "collections": "OrderedDict defaultdict deque",
    "datetime": "date datetime timedelta timezone",
    "numpy": "average dtype gradient max mean median min nan_to_num nanmean nanmedian std sum var",
    "numpy.linalg": "pinv",
    "scipy.interpolate._bsplines": "BSpline _BSpline",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "sklearn._loss.link": "Interval",
    "sklearn.calibration": "_CalibratedClassifier",
    "sklearn.cluster._birch": "_CFNode _CFSubcluster",
    "sklearn.cluster._bisect_k_means": "_BisectingTree",
    "sklearn.cluster._kmeans": "_kmeans_single_elkan _kmeans_single_lloyd",
    "sklearn.compose._column_transformer": "make_column_selector _RemainderColsList",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.impute._iterative": "_ImputerTriplet",
    "sklearn.metrics._scorer": "_MultimetricScorer _PassthroughScorer",
    "sklearn.model_selection._search_successive_halving": "_SubsampleMetaSplitter",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "chemotools.utils._whittaker_solvers": "BandedSolver SparseSolver",
    "ikpls.numpy": "PLS",  # within chemotools' PLSRegression
    "ikpls._impl.r_y_mapping": "_R_Y_Mapping",
    StandIn.__module__: "StandIn",
}
# Attributes that name a method, which scikit-learn then looks up and calls.
_NAME_METHODS = ("response_method", "_response_method", "stack_method", "stack_method_")
_METHODS = {None, "auto", "drop", "predict", "predict_proba", "predict_log_proba"}
_METHODS |= {"decision_function", "score_samples"}


def name_of(value: Any) -> str:
    """Return the name by which a file knows a class or function."""
    return value if isinstance(value, str) else f"{value.__module__}.{value.__name__}"


def names_of(trusted: Any) -> set[str]:
    """Return the names of what a user has passed as ``trusted``."""
    given = trusted if isinstance(trusted, Iterable) and not isinstance(trusted, str) else [trusted]
    try:
        return set(map(name_of, given))
    except AttributeError:
        raise TypeError(
            f"trusted={trusted!r} is invalid; list classes, functions or their full names."
        ) from None


def is_known(name: str) -> bool:
    """Tell whether a class or function is trusted unasked. No other package is imported to tell."""
    module, _, own = name.rpartition(".")
    if own in _EXACT.get(module, "").split():
        return True
    if not _MODULES.fullmatch(module):
        return False
    found = getattr(importlib.import_module(module), own)
    if getattr(found, "__module__", None) != module:  # something that the module has imported
        return False
    if isinstance(found, type):
        return not _BASES.isdisjoint(map(name_of, found.__mro__))
    return bool(_FUNCTIONS.fullmatch(name))


def objects_in(value: Any) -> Iterator[Any]:
    """Yield each object with attributes within a value, once."""
    waiting, seen = [value], set()
    while waiting:
        if id(one := waiting.pop()) in seen or (callable(one) and hasattr(one, "__qualname__")):
            continue
        seen.add(id(one))
        if isinstance(one, list | tuple | dict):
            waiting += one.values() if isinstance(one, dict) else one
        elif isinstance(one, np.ndarray):
            waiting += np.asarray(one).ravel().tolist() if one.dtype == object else []
        elif isinstance(getattr(one, "__dict__", None), dict):
            yield one
            waiting += vars(one).values()


def _check_nodes(inner: Any, left: Any, right: Any, bands: Any, n_bands: int) -> None:
    own = np.flatnonzero(inner)
    children = np.stack([left[own], right[own]]).astype(np.int64)
    fits = (children > own) & (children < len(inner)) & (bands[own] >= 0) & (bands[own] < n_bands)
    if not (len(inner) and fits.all()):
        raise ValueError("a tree points outside its nodes or bands")


def check_contents(one: Any) -> None:
    """Refuse contents that scikit-learn would follow blindly: nodes of trees, names of methods."""
    state, package = vars(one), type(one).__module__.partition(".")[0]
    if package not in ("sklearn", "imblearn"):
        return
    for name in _NAME_METHODS:
        if not _METHODS.issuperset(np.ravel(np.array(state.get(name), object)).tolist()):
            raise ValueError(f"{type(one).__name__}.{name} names no method that predicts")
    if hasattr(tree := state.get("tree_"), "children_left"):
        left, right = tree.children_left, tree.children_right
        _check_nodes(left != -1, left, right, tree.feature, state["n_features_in_"])
    for predictors in state.get("_predictors", ()):
        for nodes in (predictor.nodes for predictor in predictors):
            inner, n_bands = nodes["is_leaf"] == 0, state["n_features_in_"]
            _check_nodes(inner, nodes["left"], nodes["right"], nodes["feature_idx"], n_bands)
