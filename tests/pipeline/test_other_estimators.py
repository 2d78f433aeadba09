"""Estimators of which nothing is known are called whole, as they were fitted, and alone."""

import threading
import warnings

import dask.array as da
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh

RNG = np.random.default_rng(0)
LABELS = np.indices((20, 24))[1] // 8 + 1
IMAGE = RNG.random((3, 10))[LABELS - 1] + RNG.normal(0.5, 0.4, (20, 24, 10))
X, Y = IMAGE.reshape(-1, 10), LABELS.ravel()
LARGE = np.tile(IMAGE, (12, 10, 1))


class Step(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.seen_ = []
        return self


class Centered(Step):
    def transform(self, X):
        self.seen_.append((np.shape(X), threading.get_ident()))
        return X - X.mean(axis=0)


class Blurred(Step):
    def transform(self, X):
        return ndimage.gaussian_filter(np.asarray(X), [1.5] * (np.ndim(X) - 1) + [0])


class Flattened(Step):
    def transform(self, X):
        return X.reshape(-1, X.shape[-1])


class Named(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.where(X[:, 0] > 1, "bright", "dark")


def test_an_unknown_step_gets_all_pixels_in_one_call_on_this_thread():
    model = make_pipeline(sh.SNV(), Centered(), SVC()).fit(X, Y)
    shifted = LARGE + np.linspace(0, 3, len(LARGE))[:, None, None] * np.arange(10)
    model[1].seen_.clear()
    found = sh.predict_map(model, shifted[:60])
    assert model[1].seen_ == [((60 * 240, 10), threading.get_ident())]
    assert_array_equal(found.ravel(), model.predict(shifted[:60].reshape(-1, 10)))


def test_blocks_can_be_asked_for():
    model = make_pipeline(Centered(), LogisticRegression()).fit(X, Y)
    model[0].seen_.clear()
    sh.predict_map(model, LARGE, feed="blocks")
    shapes, threads = zip(*model[0].seen_, strict=True)
    assert max(shapes)[0] < LARGE.size // 10
    assert set(threads) == {threading.get_ident()}


@pytest.mark.parametrize("wrap", [np.asarray, sh.as_spectra, da.from_array])
@pytest.mark.parametrize("before", [[], [sh.SNV()]])
def test_a_step_that_was_fitted_on_images_gets_the_image(wrap, before):
    model = make_pipeline(*before, Blurred(), sh.CLDA()).fit(IMAGE, LABELS)
    assert_array_equal(sh.predict_map(model, wrap(IMAGE)), model.predict(IMAGE))
    assert_array_equal(sh.compile_pipeline(model).predict(wrap(IMAGE)), model.predict(IMAGE))


@pytest.mark.parametrize(("first", "feed"), [([sh.SNV()], "auto"), ([], "image")])
def test_a_model_may_flatten_the_image_itself(first, feed):
    model = make_pipeline(*first, Blurred(), Flattened(), SVC()).fit(IMAGE, Y)
    assert_array_equal(sh.predict_map(model, IMAGE, feed=feed).ravel(), model.predict(IMAGE))


def test_overridden_methods_are_called():
    class Negated(sh.SNV):
        def transform(self, X):
            return -super().transform(X)

    class Reversed(sh.CLDA):
        def predict(self, X):
            return 4 - super().predict(X)

    class Doubling(Pipeline):
        def predict(self, X):
            return super().predict(2 * X)

    class Shifted(StandardScaler):
        def transform(self, X):
            return super().transform(X) + 1

    for model in (
        make_pipeline(Negated(), SVC()),
        Reversed(),
        Doubling([("svc", SVC())]),
        make_pipeline(Shifted(), LogisticRegression()),
    ):
        assert_array_equal(sh.predict_map(model.fit(X, Y), IMAGE).ravel(), model.predict(X))


def test_text_labels_a_mask_and_missing_pixels_of_an_unknown_classifier():
    image = IMAGE.copy()
    image[0, 0, 3] = np.nan
    found = sh.predict_map(Named().fit(X, Y), image, mask=LABELS < 3)
    expected = np.where(LABELS < 3, Named().predict(X).reshape(20, 24), "")
    expected[0, 0] = ""
    assert_array_equal(found, expected)


def test_a_sparse_result_reaches_the_next_step_as_it_is():
    model = make_pipeline(KNeighborsTransformer(), KNeighborsClassifier(3, metric="precomputed"))
    assert_array_equal(sh.predict_map(model.fit(X, Y), IMAGE).ravel(), model.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_column_transformer((SimpleImputer(), slice(0, 10))), SVC()),
        CalibratedClassifierCV(make_pipeline(SimpleImputer(), SVC()), cv=2),
        VotingClassifier([("a", make_pipeline(SimpleImputer(), SVC()))]),
        HistGradientBoostingClassifier(max_iter=5),
        make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=0)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_that_deals_with_gaps_gets_those_pixels(model):
    table = X.copy()
    table[::3, 3] = table[Y == 1, 5] = np.nan
    assert_array_equal(sh.predict_map(model.fit(table, Y), table), model.predict(table))


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(max_iter=5),
        make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=0)),
        ExtraTreesClassifier(5, random_state=0),
        CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_that_never_saw_a_gap_does_not_get_one(model):
    table = X.copy()
    table[::3, 3] = np.nan
    expected = np.where(np.arange(len(X)) % 3, model.fit(X, Y).predict(X), 0)
    assert_array_equal(sh.predict_map(model, table), expected)


def test_a_forest_takes_nan_in_a_band_that_is_flagged_bad():
    image = sh.as_spectra(IMAGE.copy()).assign_coords(good_band=("band", np.arange(10) != 4))
    image[..., 4] = np.nan
    table, y = sh.labeled_pixels(image, LABELS)
    model = RandomForestClassifier(5, random_state=0).fit(table, y)
    assert_array_equal(sh.predict_map(model, image).values.ravel(), model.predict(table))


@pytest.mark.parametrize("scale", [1e-20, 1e22])
def test_linear_models_fold_at_any_scale(scale):
    model = make_pipeline(StandardScaler(), Ridge()).fit(X * scale, Y)
    assert_allclose(sh.predict_map(model, X * scale), model.predict(X * scale))


def test_threads_leave_the_warning_filters_and_see_the_configuration():
    model = BaggingClassifier(LogisticRegression(), 20, random_state=0).fit(X, Y)
    before = warnings.filters, list(warnings.filters)
    sh.predict_map(model, LARGE)
    sh.predict_map(model, da.from_array(LARGE, (30, -1, -1))).compute()
    assert warnings.filters is before[0]
    assert warnings.filters == before[1]
    with sklearn.config_context(transform_output="pandas"):
        named = make_column_transformer((StandardScaler(), ["x0", "x3"]))
        inner = make_pipeline(StandardScaler(), named, LogisticRegression())
        model = VotingClassifier([("a", inner)], voting="soft").fit(X, Y)
        assert_array_equal(sh.predict_map(model, LARGE)[:20, :24].ravel(), model.predict(X))


def test_an_image_with_no_valid_pixel_gives_an_empty_map():
    model = KNeighborsClassifier().fit(X, Y)
    assert not sh.predict_map(model, IMAGE * np.nan).any()
    assert sh.predict_map(model, IMAGE * np.nan, method="predict_proba").shape == (20, 24, 3)


def test_a_wrapped_forest_leaves_out_pixels_with_gaps():
    table = X.copy()
    table[::3, 3] = np.nan
    model = GridSearchCV(BaggingClassifier(RandomForestClassifier(3), 2), {}, cv=2).fit(X, Y)
    expected = np.where(np.arange(len(X)) % 3, model.predict(X), 0)
    assert_array_equal(sh.predict_map(model, table), expected)
