import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import skhyper as sh
from skhyper import ObjectClassifier

each_representation = pytest.mark.parametrize(
    "representation", ["pixels", "mean", "bootstrap_mean", "random_reflectance"]
)


class RowsAsObjects(ObjectClassifier):
    """scikit-learn's checks bring no object ids."""

    def _ids(self, spectra, groups):
        return np.arange(1, spectra.n_pixels + 1)


class Witness(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_, self.classes_ = X, y, np.unique(y)
        return self

    def predict(self, X):
        self.asked_ = np.asarray(X)
        return self.classes_[np.zeros(len(X), int)]


def table(n_objects=12, size=15, n_bands=4, noise=1.0):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(n_objects), size))
    values = ids[:, None] % 2 + noise * rng.standard_normal((len(ids), n_bands))
    X = sh.as_spectra(values, wavelengths=500 + np.arange(n_bands), objects=ids)
    return X, np.array(["elm", "oak"])[ids % 2]


@pytest.fixture(scope="module")
def leaves():
    trays, labels = sh.datasets.make_leaves(3, n_bands=50, variation=0, random_state=0)
    objects = [sh.ObjectSegmenter().fit_predict(tray) for tray in trays]
    return trays, labels, objects


def test_scikit_learn_checks():
    check_estimator(RowsAsObjects(LDA()), on_skip=None)


def test_pixels_average_their_probabilities():
    X, y = table()
    plain = LDA().fit(X, y)
    expected = pd.DataFrame(plain.predict_proba(X)).groupby(X.object.values).transform("mean")
    model = ObjectClassifier(LDA()).fit(X, y)
    assert_allclose(model.predict_proba(X), expected)
    assert model.score(X, y) == 1 > plain.score(X, y)


def test_a_classifier_without_probabilities_votes():
    X, y = table()
    votes = pd.get_dummies(RidgeClassifier().fit(X, y).predict(X))
    model = ObjectClassifier(RidgeClassifier()).fit(X, y)
    assert_allclose(model.predict_proba(X), votes.groupby(X.object.values).transform("mean"))


def test_mean_is_the_mean():
    X, y = table()
    model = ObjectClassifier(Witness(), representation="mean").fit(X, y)
    assert_allclose(model.estimator_.X_, X.groupby("object").mean())
    assert model.estimator_.y_.tolist() == ["elm", "oak"] * 6


@pytest.mark.parametrize("size", [15, 1500])
def test_bootstrap_means_have_the_standard_error_of_the_mean(size):
    X, y = table(2, size)
    X[:, 1] = X[:, 0].values
    model = ObjectClassifier(
        Witness(), representation="bootstrap_mean", n_per_object=3000, random_state=0
    ).fit(X, y)
    drawn, own = model.estimator_.X_.values[:3000], X.values[X.object == 0]
    error = own.std(axis=0) / np.sqrt(size)
    assert (np.abs(drawn.mean(axis=0) - own.mean(axis=0)) < 0.1 * error).all()
    assert_allclose(drawn.std(axis=0), error, rtol=0.06)
    assert_allclose(drawn[:, 0], drawn[:, 1])
    assert len(np.unique(drawn[:, 0])) > 2900


def test_new_objects_get_random_reflectance_too():
    X, y = table()
    model = ObjectClassifier(Witness(), representation="random_reflectance", n_per_object=50)
    own = X[X.object == 3] + 100
    model.fit(X, y).predict(own)
    asked = model.estimator_.asked_
    same = asked[:, None] == own.values
    assert len(asked) == 50
    assert same.any(axis=1).all()
    assert same.all(axis=2).any(axis=1).mean() < 0.1
    assert_array_equal(model.estimator_.X_.wavelength, X.wavelength)


@each_representation
def test_a_decision_depends_on_its_object_alone(representation):
    X, y = table(noise=4)
    model = ObjectClassifier(LDA(), representation=representation, n_per_object=20).fit(X, y)
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(axis=1)])
    own = X.object.values == 7
    alone = pickle.loads(pickle.dumps(model)).predict_proba(X.values[own], groups=["a"] * 15)
    assert_allclose(alone, probabilities[own])


@each_representation
def test_a_seed_repeats_whatever_the_thread_count(representation):
    X, y = table(60, 400, 100)
    model = ObjectClassifier(Witness(), representation=representation, random_state=0)
    with threadpool_limits(1):
        expected = model.fit(X, y).estimator_.X_
    with threadpool_limits(4):
        assert_array_equal(model.fit(X, y).estimator_.X_, expected)


@each_representation
def test_batches_change_nothing(representation, monkeypatch):
    X, y = table()
    model = ObjectClassifier(LDA(), representation=representation, n_per_object=9).fit(X, y)
    expected = model.predict_proba(X)
    monkeypatch.setattr("skhyper.classification._object_classifier._BATCH_VALUES", 100)
    assert_allclose(model.predict_proba(X), expected)


@each_representation
def test_one_pixel_objects_are_their_pixel(representation):
    X, y = table(40, 1)
    model = ObjectClassifier(LDA(), representation=representation, n_per_object=3).fit(X, y)
    assert_array_equal(model.predict(X), LDA().fit(X, y).predict(X))


@each_representation
def test_no_held_out_object_reaches_training(representation):
    X, y = table()
    X = X.copy(data=np.repeat(X.object.values[:, None] * 1.0, 4, axis=1))
    model = ObjectClassifier(Witness(), representation=representation, n_per_object=5)
    result = cross_validate(
        model, X, y, cv=sh.SpatialBlockKFold(3), return_estimator=True, return_indices=True
    )
    for fitted, test in zip(result["estimator"], result["indices"]["test"], strict=True):
        seen = set(fitted.estimator_.X_.values.round(9).ravel())
        assert seen == set(range(12)) - set(X.object.values[test])


def test_missing_pixels_get_no_class_and_no_vote():
    X, y = table()
    model = ObjectClassifier(LDA())
    lost = (np.arange(len(X)) == 0) | (X.object.values == 5)
    expected = model.fit(X[~lost], y[~lost]).predict_proba(X[~lost])
    X[lost, 2] = np.nan
    probabilities = model.fit(X, y).predict_proba(X)
    assert_allclose(probabilities[~lost], expected)
    assert np.isnan(probabilities[lost]).all()
    assert_array_equal(model.predict(X), np.where(lost, "", y))
    assert model.n_objects_ == 11
    X[:, 2] = np.nan
    with pytest.warns(UserWarning, match=r"band 2 \(502 nm\)"):
        assert (model.predict(X) == "").all()
    with pytest.raises(ValueError, match=r"band 2 \(502 nm\)"):
        model.fit(X, y)


def test_spectra_that_the_estimator_cannot_score_have_no_vote():
    X, y = table(noise=0.1)
    X = X + np.array([2, 0, 0, 0])
    inner = make_pipeline(sh.SpectralIndex((500, 501)), LDA())
    model = ObjectClassifier(inner).fit(X, y)
    X[0] = 0
    X[X.object == 5] = 0
    with pytest.warns(UserWarning, match="divides by zero"):
        assert_array_equal(model.predict(X), np.where(X.object == 5, "", y))


def test_dataframes_reach_the_estimator_with_their_columns():
    X, y = table()
    frame = pd.DataFrame(X.values, columns=list("abcd"))
    model = ObjectClassifier(LDA(), representation="mean").fit(frame, y, X.object.values)
    assert model.estimator_.feature_names_in_.tolist() == list("abcd")
    assert model.score(frame, y, groups=X.object.values) == 1


def test_bad_input():
    X, y = table()
    model = ObjectClassifier(LDA()).fit(X, y)
    with pytest.raises(ValueError, match=r"no object ids.*labeled_pixels"):
        model.predict(X.values)
    with pytest.raises(ValueError, match=r"no object ids.*Pixelwise"):
        make_pipeline(StandardScaler(), ObjectClassifier(LDA())).fit(X, y)
    with pytest.raises(ValueError, match=r"Object 0 has more than one label \(as have 5 more"):
        model.fit(X, y, groups=X.object // 2)
    with pytest.raises(ValueError, match=r"bool values.*ndimage\.label"):
        model.predict(np.ones((2, 2, 4)), groups=np.eye(2, dtype=bool))
    with pytest.raises(ValueError, match="representation='median'"):
        ObjectClassifier(LDA(), representation="median").fit(X, y)
    with pytest.raises(ValueError, match="choose a classifier"):
        ObjectClassifier(LinearRegression()).fit(X, y)
    with pytest.raises(ValueError, match="choose a classifier"):
        ObjectClassifier(KMeans(2)).fit(X, y)
    with pytest.raises(ValueError, match="Mix of label input types"):
        model.score(X, X.object % 2)
    assert model.score(X, y) == 1


def test_a_class_of_missing_pixels_is_reported():
    X, y = table()
    y[X.object == 0], X[X.object == 0] = "ash", np.nan
    with pytest.warns(UserWarning, match=r"classes \['ash'\] is missing"):
        assert ObjectClassifier(LDA()).fit(X, y).classes_.tolist() == ["elm", "oak"]


@pytest.mark.parametrize("no_data", [-1, 65535])
def test_the_no_data_value_of_an_object_map_is_background(leaves, no_data):
    (tray, *_), (labels, *_), (objects, *_) = leaves
    model = ObjectClassifier(LDA()).fit(tray, labels, objects)
    saved = objects.where(objects > 0, no_data).assign_attrs(data_ignore_value=no_data)
    expected = model.predict_objects(tray, objects)
    pd.testing.assert_frame_equal(model.predict_objects(tray, saved), expected)
    pd.testing.assert_frame_equal(model.predict_objects(tray.assign_coords(object=saved)), expected)


def test_the_estimator_gets_positions_and_objects_from_every_container(leaves):
    (tray, *_), (labels, *_), (objects, *_) = leaves
    X, y = sh.labeled_pixels(tray, labels, objects=objects)
    search = GridSearchCV(make_pipeline(sh.NAPCA(4), LDA()), {}, cv=sh.SpatialBlockKFold(2))
    index = pd.MultiIndex.from_frame(X[:, 0].to_dataframe("value")[["row", "col", "object"]])
    expected = ObjectClassifier(search).fit(X, y).estimator_
    for data in [(tray, labels, objects), (pd.DataFrame(X.values, index), y)]:
        fitted = ObjectClassifier(search).fit(*data).estimator_
        assert fitted.best_score_ == expected.best_score_
        assert_allclose(
            fitted.best_estimator_[0].components_, expected.best_estimator_[0].components_
        )


def test_images_and_tables_agree(leaves):
    trays, labels, objects = leaves
    images = [sh.as_spectra(tray, objects=ids) for tray, ids in zip(trays, objects, strict=True)]
    model = ObjectClassifier(LDA()).fit(images[0], labels[0])
    X, y = sh.labeled_pixels(trays[0], labels[0], objects=objects[0])
    assert_allclose(model.estimator_.coef_, ObjectClassifier(LDA()).fit(X, y).estimator_.coef_)

    truth = labels[1].where(objects[1] > 0, 0)
    for image in (images[1], images[1].transpose("band", ...), images[1].chunk(row=20)):
        assert_array_equal(model.predict(image), truth)
    assert_array_equal(model.predict(trays[1].values, groups=objects[1].values), truth)
    assert_array_equal(model.predict(trays[1], groups=objects[1].where(truth > 0)), truth)
    assert model.score(images[1], labels[1]) == 1
    assert model.score(images[1], labels[1].values % 3 + 1) == 0
    probabilities = model.predict_proba(images[1])
    assert probabilities.band.values.tolist() == [1, 2, 3]
    assert_array_equal(probabilities.isnull().any("band"), objects[1] == 0)

    decided = model.predict_objects(images[1])
    assert decided.index.tolist() == list(range(1, 13))
    assert_array_equal(decided.n_pixels, np.bincount(objects[1].values.ravel())[1:])
    assert_array_equal(np.append(0, decided.label)[objects[1]], truth)


def test_an_image_with_no_object(leaves):
    trays, labels, objects = leaves
    model = ObjectClassifier(LDA()).fit(trays[0], labels[0], objects[0])
    empty = sh.as_spectra(trays[1], objects=objects[1] * 0)
    assert not model.predict(empty).any()
    assert not sh.predict_map(model, empty).any()
    assert model.predict_proba(empty).isnull().all()
    assert model.predict_objects(empty).empty
    with pytest.raises(ValueError, match="no labeled object"):
        model.fit(empty, labels[1])


def test_predict_map_decides_whole_objects_through_a_search(leaves):
    trays, labels, objects = leaves
    X, y = sh.labeled_pixels(trays[:2], labels[:2], objects=objects[:2])
    assert len(np.unique(X.object)) == 24
    model = make_pipeline(sh.SavGol(5), ObjectClassifier(make_pipeline(sh.NAPCA(8), LDA())))
    grid = {"objectclassifier__representation": ["pixels", "bootstrap_mean"]}
    search = GridSearchCV(model, grid, cv=sh.SpatialBlockKFold(2), error_score="raise").fit(X, y)
    truth = labels[2].where(objects[2] > 0, 0)
    assert_array_equal(sh.predict_map(search, trays[2], objects=objects[2]), truth)

    image = sh.as_spectra(trays[2], objects=objects[2])
    scores = sh.predict_map(search, image, method="predict_proba")
    assert_allclose(scores, search.predict_proba(image), atol=1e-6)
    assert_array_equal(sh.predict_map(search, image.chunk(row=10)), truth)
    with pytest.raises(ValueError, match="object"):
        sh.predict_map(search, trays[2])


@pytest.mark.parametrize("representation", ["bootstrap_mean", "random_reflectance"])
def test_memory_does_not_grow_with_the_objects(representation, one_thread):
    X, peaks = np.random.default_rng(0).random((8000, 100), np.float32), []
    for n_objects in (800, 2000):
        ids = np.arange(len(X)) % n_objects
        model = ObjectClassifier(sh.CLDA(), representation=representation)
        tracemalloc.start()
        model.fit(X, ids % 2, ids).predict(X, ids)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]  # all their spectra would take 96 and 240 MB


@pytest.mark.filterwarnings("ignore:The classes .* occur only in the objects of one fold")
def test_objects_beat_pixels_on_indian_pines(pines):
    cube, labels = pines
    rows, cols = np.indices(labels.shape) // 5
    tiles = (rows * 29 + cols) * 17 + labels.values
    whole = (np.bincount(tiles.ravel())[tiles] >= 20) & (labels.values > 0)
    X, y = sh.labeled_pixels(cube, labels.where(whole, 0), objects=tiles * whole)
    assert len(np.unique(X.object)) == 305
    folds = sh.SpatialBlockKFold(block_size=15)
    resampling = ObjectClassifier(
        LDA(), representation="bootstrap_mean", n_per_object=30, random_state=0
    )
    plain, voted, resampled = (
        (cross_val_predict(model, X, y, cv=folds) != y).mean()
        for model in (LDA(), ObjectClassifier(LDA()), resampling)
    )
    assert resampled <= 0.67 * plain
    assert voted <= 0.8 * plain
