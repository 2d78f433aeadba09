"""The experts' solver and kernels against scikit-learn and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from skhyper.classification._kernel_ridge import RIDGE, Expert, fit_expert, to_shares
from skhyper.classification._mixing import mix, sharpness


def problem(n_rows, n_features, n_classes):
    rng = np.random.default_rng(0)
    codes = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_classes, n_features))[codes] + rng.normal(size=(n_rows, n_features))
    return (X / np.sqrt(2 * n_features)).astype("f4"), np.eye(n_classes, dtype="f4")[codes]


def test_with_every_row_a_landmark_it_is_kernel_ridge():
    X, targets = problem(60, 5, 3)
    train = np.arange(60) < 40
    _, scores = fit_expert(X, targets, np.arange(60), train[:, None], 2.0, margins=False)
    kernel = 1 + 1 / (1 + 2 * cdist(X, X[train], "sqeuclidean"))
    oracle = KernelRidge(alpha=RIDGE, kernel="precomputed").fit(kernel[train], targets[train])
    assert_allclose(scores[:, 0], oracle.predict(kernel), atol=5e-3)  # the landmarks' jitter


@pytest.mark.parametrize("margins", [False, True])
@pytest.mark.parametrize("shape", [(45, 1, 2), (70, 90, 5), (333, 7, 18)])
def test_the_kernels_predict_what_the_solver_found(shape, margins):
    X, targets = problem(*shape)
    everything = np.ones((len(X), 1), bool)
    state, scores = fit_expert(X, targets, np.arange(0, len(X), 3), everything, 0.5, margins)
    state |= {"mean": np.full(X.shape[1], 3.0), "factors": np.full(X.shape[1], 0.5)}
    pixels, out = (2 * X + 3)[:, ::-1].astype("f8", order="C"), np.ones(targets.shape)
    pixels[1, 0], pixels[2, 0] = np.nan, np.inf
    Expert(state, np.arange(X.shape[1])[::-1].copy(), 2.0).add(pixels, out)
    expected = 1 + 2 * to_shares(scores[:, 0])
    expected[1:3] = np.nan
    assert_allclose(out, expected, atol=2e-3)  # float32, through an ill-conditioned whitener


def test_shares_are_the_nearest_point_of_the_simplex():
    scores = np.random.default_rng(0).normal(size=(50, 6)) * np.logspace(-2, 1, 50)[:, None]
    for row, shares in zip(scores, to_shares(scores), strict=True):
        cut = brentq(lambda cut, row=row: np.maximum(row - cut, 0).sum() - 1, -99, 99)
        assert_allclose(shares, np.maximum(row - cut, 0), atol=1e-5)


def test_spatial_experts_get_weight_only_for_a_clear_gain():
    rng = np.random.default_rng(0)
    targets = np.eye(2)[rng.integers(2, size=400)]
    noise = rng.normal(size=(3, 400, 2))
    assert mix(targets + noise * [[[0.3]], [[0.3]], [[0.05]]], targets, 2)[2] > 0.85
    assert mix(targets + noise * [[[0.03]], [[0.03]], [[0.005]]], targets, 2)[2] == 0


def test_sharpness_gives_the_rate_of_right_answers():
    targets = np.eye(2)[(np.arange(1000) < 100).astype(int)]
    assert sharpness(np.tile([1.0, 0.0], (1000, 1)), targets) == pytest.approx(np.log(9), abs=0.01)
