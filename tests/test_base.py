"""Estimators written in plain NumPy on `skhyper.base` get every rule."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import skhyper as sh
from skhyper.base import PixelClassifier, PixelRegressor, PixelTransformer, SpatialTransformer


class Relative(PixelTransformer):
    def fit_pixels(self, pixels, y):
        self.mean_ = pixels.mean(axis=0)

    def transform_pixels(self, pixels):
        pixels -= self.mean_
        return pixels - pixels.mean(axis=1, keepdims=True)


class Extremes(PixelTransformer):
    def transform_pixels(self, pixels):
        return np.c_[pixels.min(axis=1), pixels.max(axis=1)]


class NearestMean(PixelClassifier):
    def fit_pixels(self, pixels, y):
        self.means_ = np.array([pixels[y == label].mean(axis=0) for label in self.classes_])

    def score_pixels(self, pixels):
        return -np.linalg.norm(pixels[:, None] - self.means_, axis=2)


class Line(PixelRegressor):
    def fit_pixels(self, pixels, y):
        self.coef_ = np.linalg.lstsq(np.c_[pixels, np.ones(len(y))], y)[0]

    def predict_pixels(self, pixels):
        return pixels @ self.coef_[:-1] + self.coef_[-1]


class Box(SpatialTransformer):
    def __init__(self, reach=1):
        self.reach = reach

    def transform_image(self, image):
        return ndimage.uniform_filter(image, 2 * self.reach + 1, axes=(0, 1))

    def search_ranges(self, n_outputs, n_bands):
        return {"reach": range(1, 5)}


RNG = np.random.default_rng(0)
LABELS = np.indices((20, 24))[1] // 4 % 3 + 1
VALUES = RNG.uniform(0.2, 0.7, (3, 9))[LABELS - 1] + RNG.normal(0, 0.05, (20, 24, 9))
USERS = [Relative(), Extremes(), NearestMean(), Line(), Box()]


def apply(fitted, X):
    return fitted.transform(X) if hasattr(fitted, "transform") else fitted.predict(X)


@parametrize_with_checks(USERS[:-1])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", USERS, ids=repr)
def test_declared_values_bad_bands_and_every_container(estimator):
    counts = (VALUES * 1e4).round().astype("i2")
    counts[3, 4] = counts[..., 5] = -9999
    X = sh.as_spectra(counts).assign_attrs(scale_factor=1e-4, _FillValue=-9999)
    X = X.assign_coords(good_band=("band", np.arange(9) != 5)).transpose("band", ...)
    clean = np.delete(np.where(counts > -9999, counts * 1e-4, np.nan), 5, axis=2)
    expected = apply(clone(estimator).fit(clean, LABELS), clean)
    assert np.sum(~(np.abs(expected.reshape(480, -1)) > 0).all(axis=1)) == 1
    for form in (X, X.chunk(row=7)):
        fitted = pickle.loads(pickle.dumps(clone(estimator).fit(form, LABELS)))
        out = apply(fitted, form).transpose("row", "col", ...)
        assert (out.chunks is None) == (form.chunks is None)
        assert_allclose(
            out[..., out.good_band.values] if "good_band" in out.coords else out,
            expected,
            atol=1e-4,
        )
    assert b"skhyper._core" not in pickle.dumps(fitted)


def test_they_make_one_model_that_is_scored_tuned_and_mapped():
    model = make_pipeline(Relative(), Box(), NearestMean())
    X, y = sh.labeled_pixels(VALUES, LABELS)
    assert sh.evaluate(model, X, y, cv=sh.SpatialBlockKFold(2, buffer=0)).accuracy > 0.9
    assert list(sh.search_space(model)) == ["box__reach"]
    assert_array_equal(sh.predict_map(model.fit(X, y), VALUES).ravel(), model.predict(X))
    assert Extremes().fit(X).get_feature_names_out().tolist() == ["extremes0", "extremes1"]


def test_stages_follow_the_fitted_attributes():
    model = sh.NAPCA(2).fit(VALUES)
    scores = model.transform(VALUES)
    model.components_[0] *= -1
    assert_allclose(model.transform(VALUES), scores * [-1, 1])
    model.mean_ = model.mean_ + 1
    assert_allclose(model.transform(VALUES + 1), scores * [-1, 1])


def test_looking_at_a_streamed_model_changes_nothing():
    model = sh.CLDA().partial_fit(VALUES[:, :4], LABELS[:, :4])
    assert not hasattr(model, "coef_")
    before = pickle.dumps(model.partial_fit(VALUES[:, 4:], LABELS[:, 4:]))
    assert_allclose(model.coef_, sh.CLDA().fit(VALUES, LABELS).coef_)
    assert pickle.dumps(model) == before
