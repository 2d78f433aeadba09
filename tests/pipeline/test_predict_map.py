import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_imblearn_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
    SGDOneClassSVM,
)
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import skhyper as sh

WAVELENGTHS = [400, 500, 600, 700]
TABLE = np.random.default_rng(0).random((30, 4))
Y = (TABLE[:, 0] > 0.5).astype(int)
IMAGE = TABLE.reshape(5, 6, 4).copy()
IMAGE[0, 0, 2] = np.nan


@pytest.mark.parametrize(
    "model", [SVC(), LogisticRegression(), DecisionTreeClassifier(), sh.CLDA()]
)
@pytest.mark.parametrize(
    ("classes", "fill", "dtype"),
    [
        ([1, 2], 0, "u1"),
        ([1, 300], 0, "u2"),
        ([0, 1], -1, "i1"),
        ([0, 128], -1, "i2"),
        ([-1, 1], -2, "i1"),
        ([1.0, 2.0], 0, "u1"),
        ([False, True], -1, "i1"),
        (["leaf", "x"], "", "U4"),
    ],
)
def test_missing_pixels_get_no_class_in_the_smallest_type(model, classes, fill, dtype):
    model.fit(TABLE, np.array(classes)[Y])
    out = sh.predict_map(model, sh.as_spectra(IMAGE))
    assert (out.dims, out.dtype, out.attrs["fill"]) == (("row", "col"), dtype, fill)
    assert out.values.ravel().tolist() == [fill, *model.predict(TABLE)[1:]]


@pytest.mark.parametrize(
    ("model", "method", "fill"),
    [
        (LinearRegression(), "predict", np.nan),
        (KMeans(3, random_state=0), "predict", -1),
        (KMeans(3, random_state=0), "transform", np.nan),
        (IsolationForest(n_estimators=3, random_state=0), "predict", -2),
        (IsolationForest(n_estimators=3, random_state=0), "score_samples", np.nan),
        (KNeighborsClassifier(), "predict_proba", np.nan),
        (GridSearchCV(SVC(), {"C": [1, 10]}, cv=2), "decision_function", np.nan),
        (make_imblearn_pipeline(sh.SNV(), RandomOverSampler(), SVC()), "predict", -1),
    ],
)
def test_any_model_and_method_on_a_video(model, method, fill):
    expected = getattr(model.fit(TABLE, Y), method)(TABLE)
    for options, value in [({}, fill), ({"fill": 9}, 9)]:
        expected[0] = value
        out = sh.predict_map(model, np.array([IMAGE] * 2), method=method, **options)
        assert_allclose(out[1], expected.reshape(5, 6, *expected.shape[1:]))


def test_only_pixels_inside_the_mask_are_predicted():
    model, mask = SVC().fit(TABLE, Y + 1), np.indices((5, 6))[1] > 2
    expected = np.where(mask, sh.predict_map(model, IMAGE), 0)
    assert_array_equal(sh.predict_map(model, np.array([IMAGE] * 2), mask=mask), [expected] * 2)
    lazy = sh.predict_map(model, sh.as_spectra(IMAGE).chunk(row=2), mask=mask * 255)
    assert lazy.chunks is not None
    assert_array_equal(lazy, expected)
    assert not sh.predict_map(model, IMAGE, mask=np.zeros((5, 6))).any()
    with pytest.raises(ValueError, match="mask has the shape"):
        sh.predict_map(model, IMAGE, mask=mask.T)


def test_probabilities_are_labeled_by_class():
    model = LogisticRegression().fit(TABLE, np.array(["leaf", "soil"])[Y])
    out = sh.predict_map(model, sh.as_spectra(IMAGE), method="predict_proba")
    assert_allclose(out.sel(band="soil").values.ravel()[1:], model.predict_proba(TABLE)[1:, 1])


@pytest.mark.parametrize("model", [KNeighborsClassifier(), SVC(), sh.CLDA()])
def test_a_model_from_a_dataframe_checks_the_images_wavelengths(model):
    frame = pd.DataFrame(TABLE, columns=map(str, WAVELENGTHS))
    image = sh.as_spectra(IMAGE, wavelengths=WAVELENGTHS)
    out = sh.predict_map(model.fit(frame, Y), image)
    assert_array_equal(out.values.ravel()[1:], model.predict(frame)[1:])
    with pytest.raises(ValueError, match="BandResampler"):
        sh.predict_map(model, image[..., ::-1])


def test_steps_inside_another_estimator_get_their_labels():
    image = sh.as_spectra(IMAGE, wavelengths=WAVELENGTHS)
    with pytest.warns(sh.SkhyperWarning, match="1 labeled pixels are missing"):
        X, y = sh.labeled_pixels(image, Y.reshape(5, 6) + 1)
    member = make_pipeline(sh.ReflectanceCalibrator(TABLE[:6] + 1), KNeighborsClassifier())
    model = VotingClassifier([("knn", member)]).fit(X, y)
    assert_array_equal(sh.predict_map(model, image).values.ravel()[1:], model.predict(X))
    with pytest.raises(ValueError, match="BandResampler"):
        sh.predict_map(model, image[..., ::-1])


def test_a_users_own_model_is_called_from_one_thread():
    class Own:
        classes_ = np.array([1, 2])

        def predict(self, X):
            threads.add(threading.get_ident())
            return np.full(len(X), 2)

    threads = set()
    assert (sh.predict_map(Own(), np.ones((400, 400, 20))) == 2).all()
    assert threads == {threading.get_ident()}


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="not fitted"):
        sh.predict_map(SVC(), IMAGE)
    with pytest.raises(ValueError, match="has no predict_proba"):
        sh.predict_map(SVC().fit(TABLE, Y), IMAGE, method="predict_proba")
    with pytest.raises(ValueError, match="X has 3 features"):
        sh.predict_map(SVC().fit(TABLE, Y), IMAGE[..., 1:])
    with pytest.raises(ValueError, match="refit=True"):
        sh.predict_map(GridSearchCV(SVC(), {}, cv=2, refit=False).fit(TABLE, Y), IMAGE)


def test_a_lazy_map_is_of_the_model_as_it_was():
    model = DecisionTreeClassifier().fit(TABLE, Y)
    expected, lazy = (
        sh.predict_map(model, IMAGE),
        sh.predict_map(model, sh.as_spectra(IMAGE).chunk()),
    )
    model.fit(TABLE, 1 - Y)
    assert_array_equal(lazy, expected)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RidgeClassifier(), np.column_stack([Y, TABLE[:, 1] > 0.5])),
        (DecisionTreeClassifier(), np.column_stack([Y, np.arange(30) % 3])),
        (SGDOneClassSVM(random_state=0), None),
        (make_pipeline(SimpleImputer(), KMeans(2, random_state=0)), None),
    ],
)
def test_several_labels_and_models_that_are_particular_about_types(model, y):
    counts = (TABLE * 1000).astype("u2")
    expected = model.fit(counts, y).predict(counts)
    assert_array_equal(
        sh.predict_map(model, counts.reshape(5, 6, 4)).reshape(expected.shape), expected
    )


def test_maps_from_many_threads_leave_the_warning_filters_alone():
    before, model = warnings.filters[:], sh.Pixelwise(FunctionTransformer()).fit(TABLE)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda _: sh.predict_map(model.transformer_, IMAGE, method="transform"), range(200)
            )
        )
    assert warnings.filters == before


def test_no_data_in_an_object_map_is_background():
    ids = sh.as_spectra(np.where(np.indices((5, 6))[1] > 2, 7, 255)[..., None])[..., 0]
    model = sh.ObjectClassifier(SVC()).fit(sh.as_spectra(TABLE, objects=np.arange(30)), Y + 1)
    out = sh.predict_map(model, IMAGE, objects=ids.assign_attrs(data_ignore_value=255))
    assert_array_equal(out > 0, ids == 7)


def test_the_fill_of_scores_is_no_data_in_a_file(tmp_path):
    model = LogisticRegression().fit(TABLE, Y)
    out = sh.predict_map(model, sh.as_spectra(IMAGE), method="predict_proba", fill=-9999)
    sh.write_envi(tmp_path / "p.hdr", out)
    assert np.isnan(sh.read_envi(tmp_path / "p.hdr").values).all(axis=2).sum() == 1
