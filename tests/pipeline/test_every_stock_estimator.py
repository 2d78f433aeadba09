"""`predict_map` and `compile_pipeline` against the own methods of every scikit-learn estimator."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier, VotingRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators, get_tags

import skhyper as sh

pytestmark = pytest.mark.filterwarnings("ignore")  # of convergence, on these few pixels

METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "transform")
RNG = np.random.default_rng(0)
Y = np.arange(90) % 3 + 1
X = RNG.random((90, 8)) + 0.5 * Y[:, None] * np.sin(np.arange(8)) ** 2 + 0.1
IMAGE = X[RNG.permutation(90)].reshape(9, 10, 8) * RNG.uniform(0.98, 1, (9, 10, 8))
TARGET = X @ RNG.random(8)
QUICK = {"n_estimators": 3, "max_iter": 15, "random_state": 0, "cv": 2, "max_subpopulation": 20}
OWN = {
    "GaussianRandomProjection": {"n_components": 3},
    "SparseRandomProjection": {"n_components": 3},
    "OrthogonalMatchingPursuit": {"n_nonzero_coefs": 2},
    "OrthogonalMatchingPursuitCV": {"max_iter": 4},
    "RANSACRegressor": {"min_samples": 20},
    "CCA": {"n_components": 1},
    "PLSCanonical": {"n_components": 1},
    "PLSSVD": {"n_components": 1},
    "CategoricalNB": {"min_categories": 9},
    "OneHotEncoder": {"handle_unknown": "ignore"},
    "OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": -1},
    "IterativeImputer": {"estimator": Ridge(), "max_iter": 1},
    "MissingIndicator": {"features": "all"},
    "FeatureUnion": {"transformer_list": [("a", StandardScaler())]},
    "ColumnTransformer": {"transformers": [("a", StandardScaler(), [0, 3])]},
    "SparseCoder": {"dictionary": X[:4] / np.linalg.norm(X[:4], axis=1, keepdims=True)},
    "VotingClassifier": {"estimators": [("a", LogisticRegression())], "voting": "soft"},
    "StackingClassifier": {
        "estimators": [("a", LogisticRegression())],
        "final_estimator": LogisticRegression(),
    },
    "VotingRegressor": {"estimators": [("a", Ridge())]},
    "StackingRegressor": {"estimators": [("a", Ridge())], "final_estimator": Ridge()},
    "SequentialFeatureSelector": {"n_features_to_select": 1},
    "RadiusNeighborsClassifier": {"radius": 0.02, "outlier_label": -7},
}
SEVERAL_TARGETS = ("MultiTask", "MultiOutput", "Chain")
BINARY = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def build(kind):
    names = kind._get_param_names()
    params = {name: value for name, value in QUICK.items() if name in names}
    inner = "estimator" if "estimator" in names else "base_estimator"  # the chains of version 1.6
    if inner in names and "estimators" not in names and "Bagging" not in kind.__name__:
        if "AdaBoost" not in kind.__name__:
            params[inner] = Ridge() if "Regress" in kind.__name__ else LogisticRegression()
    return kind(**params | OWN.get(kind.__name__, {}))


def takes_tables(estimator):
    tags = get_tags(estimator)
    square = tags.input_tags.pairwise
    usable = any(hasattr(estimator, name) for name in METHODS)
    return usable and tags.input_tags.two_d_array and not square


with warnings.catch_warnings(action="ignore"):  # some are deprecated
    KINDS = all_estimators(["classifier", "regressor", "transformer", "cluster"])
    ESTIMATORS = [estimator for _, kind in KINDS if takes_tables(estimator := build(kind))]


def target_for(estimator):
    name = type(estimator).__name__
    regresses = get_tags(estimator).estimator_type == "regressor"
    if any(word in name for word in SEVERAL_TARGETS):
        return np.c_[TARGET, X[:, 0]] if regresses else np.c_[Y == 1, Y == 2].astype(int)
    return TARGET if regresses else Y % 2 if name in BINARY else Y


def wrapped(estimator, y):
    """Yield the estimator, fitted, bare and in the usual wrappers."""
    fitted = clone(estimator).fit(X, y)
    yield fitted
    yield make_pipeline(sh.SavGol(3, 1), clone(estimator)).fit(X, y)
    yield make_pipeline(FrozenEstimator(fitted)).fit(X, y)
    if hasattr(estimator, "predict"):
        yield GridSearchCV(estimator, {}, cv=2, scoring=lambda *_: 0).fit(X, y)
    if y.ndim > 1:
        return
    if is_classifier(estimator):
        yield BaggingClassifier(estimator, 2, bootstrap=False, random_state=0).fit(X, y)
        soft = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if soft and type(estimator).__name__ != "SelfTrainingClassifier":
            yield CalibratedClassifierCV(FrozenEstimator(fitted), cv=2).fit(X, y)
    elif y is TARGET:
        yield VotingRegressor([("a", estimator)]).fit(X, y)
        yield TransformedTargetRegressor(estimator, func=np.sqrt, inverse_func=np.square).fit(X, y)
    elif hasattr(estimator, "transform") and type(estimator).__name__ != "PLSSVD":  # gives y too
        yield make_pipeline(clone(estimator), Ridge()).fit(X, y)
        yield make_union(clone(estimator), sh.SNV()).fit(X, y)
        yield ColumnTransformer([("a", estimator, slice(0, 8))]).fit(X, y)


def dense(result):
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda one: type(one).__name__)
def test_maps_and_compiled_models_give_what_the_model_gives(estimator, monkeypatch):
    # Small blocks, which show a step that does not treat each row on its own.
    monkeypatch.setattr("skhyper._core._spectra.BLOCK_VALUES", 2048)
    monkeypatch.setattr("skhyper.pipeline._foreign.Foreign.min_pixels", 1)
    table = IMAGE.reshape(90, 8)
    for model in wrapped(estimator, target_for(estimator)):
        compiled = sh.compile_pipeline(model)
        for method in filter(lambda name: hasattr(model, name), METHODS):
            expected = getattr(model, method)(table)
            if isinstance(expected, list):  # one array for each of several targets
                with pytest.raises(ValueError, match="dimensions"):
                    sh.predict_map(model, IMAGE, method=method)
                continue
            expected = dense(expected)
            for found in (
                sh.predict_map(model, IMAGE, method=method),
                getattr(compiled, method)(table),
            ):
                found = np.reshape(found, expected.shape)
                if expected.dtype.kind == "f":
                    assert_allclose(found, expected, rtol=1e-6, atol=1e-7, err_msg=repr(model))
                else:
                    assert_array_equal(found, expected, err_msg=repr(model))


def test_the_list_is_not_short():
    assert len(ESTIMATORS) > 150
