import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone

import skhyper as sh
from skhyper.pipeline._trees import tree_stage

MODELS = [
    ensemble.RandomForestClassifier(4, random_state=0),  # an even number, for ties
    ensemble.RandomForestClassifier(5, max_depth=3, class_weight="balanced", random_state=0),
    ensemble.ExtraTreesClassifier(6, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=5),
    ensemble.RandomForestRegressor(4, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=5, loss="huber", random_state=0),
    ensemble.HistGradientBoostingRegressor(max_iter=5),
]


def assert_same(model, X):
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            assert tree_stage(model, method, np.ones(X.shape[1], bool)) is not None
            found, expected = sh.predict_map(model, X, method=method), getattr(model, method)(X)
            exact = method == "predict" and hasattr(model, "classes_")
            assert_allclose(found, expected, rtol=0 if exact else 1e-6, atol=0 if exact else 1e-7)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_at_and_beside_the_thresholds_go_as_in_scikit_learn(model, n_classes, dtype):
    rng = np.random.default_rng(0)
    X = (rng.integers(0, 8, (300, 6)) * 0.2).astype(dtype)
    model = clone(model).fit(X, rng.integers(n_classes, size=300))
    halves = (rng.integers(0, 16, (1003, 6)) * 0.1).astype(dtype)
    for step in (-np.inf, np.inf):
        assert_same(model, np.nextafter(halves, np.array(step, dtype)))
    assert_same(model, halves)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[4], MODELS[7]], ids=repr)
def test_nan_goes_where_the_trees_have_learned_to_send_it(model):
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 5)), rng.integers(3, size=600)
    X[y == 1, 2] = X[::3, 0] = np.nan
    assert_same(
        clone(model).fit(X, y),
        np.where(rng.random((500, 5)) < [0.3] * 4 + [0], np.nan, 0.5 * X[:500]),
    )


def test_other_options_are_left_to_the_model():
    X, y = np.random.default_rng(0).integers(0, 4, (200, 3)).astype(float), np.arange(200) % 3 + 1
    for model in (
        ensemble.HistGradientBoostingRegressor(max_iter=3, loss="poisson"),
        ensemble.HistGradientBoostingClassifier(max_iter=3, categorical_features=[0]),
        ensemble.GradientBoostingClassifier(n_estimators=3, init="zero"),
    ):
        assert_array_equal(sh.predict_map(model.fit(X, y), X), model.predict(X))
