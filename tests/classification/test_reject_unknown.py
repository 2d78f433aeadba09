import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh

WAVELENGTHS = np.linspace(900, 1700, 60)
FOREIGN = np.s_[20:24, 30:34]


def peak(center, width=60):
    return np.exp(-(((WAVELENGTHS - center) / width) ** 2))


def belt(seed=0, foreign=None):
    """Return an image of two materials in stripes under varying light, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.indices((40, 96))[1] // 8 % 2 + 1
    values = np.array([0.6 - 0.2 * peak(1200), 0.5 - 0.2 * peak(1450)])[labels - 1]
    values = values - rng.normal(0, 0.02, (40, 96, 1)) * peak(1000, 150)
    if foreign is not None:
        values[FOREIGN] = foreign
    values = values * rng.uniform(0.4, 1.3, (40, 96, 1)) + rng.normal(0, 0.003, values.shape)
    names = {"class_names": ["Unlabeled", "nut", "shell"], "class_colors": ["k", "g", "y"]}
    cube = sh.as_spectra(values.astype(np.float32), wavelengths=WAVELENGTHS)
    return cube, cube[..., 0].copy(data=labels).reset_coords(drop=True).assign_attrs(names)


PLASTIC = 0.6 - 0.2 * peak(1200) - 0.1 * peak(1660, 25)


class Opaque(ClassifierMixin, BaseEstimator):
    """A classifier of which skhyper knows nothing."""

    def fit(self, X, y):
        self.inner_ = LogisticRegression().fit(np.asarray(X), y)
        self.classes_ = self.inner_.classes_
        return self

    def predict(self, X):
        return self.inner_.predict(np.asarray(X))


MODELS = {
    "own": sh.CLDA(),
    "folded": make_pipeline(sh.SavGol(), sh.EMSC(), sh.CLDA()),
    "stock": make_pipeline(sh.SNV(), StandardScaler(), SVC()),
    "forest": RandomForestClassifier(5, random_state=0),
    "blockwise": make_pipeline(sh.NAPCA(3), KNeighborsClassifier()),
    "opaque": make_pipeline(sh.SavGol(), Opaque()),
    "spatial": make_pipeline(sh.SavGol(), sh.NAPCA(4), sh.EdgePreservingFilter(), SVC()),
    "spatial first": make_pipeline(sh.EdgePreservingFilter(), sh.SavGol(), sh.CLDA()),
    "search": GridSearchCV(make_pipeline(sh.SNV(), sh.CLDA()), {"clda__shrinkage": [0.1]}, cv=2),
    "rejecting": sh.SpectralAngleClassifier(max_angle=0.03),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_models_own_classes_and_rejects_plastic_on_every_path(name):
    model = sh.RejectUnknown(MODELS[name]).fit(*sh.labeled_pixels(*belt()))
    scan, labels = belt(1, PLASTIC)
    scan[3, 4] = np.nan
    found, strange = model.predict(scan), (model.score_samples(scan) < model.offset_).values
    assert_array_equal(found, np.where(strange, 3, sh.predict_map(model.estimator_, scan)))
    assert (found[FOREIGN] == 3).all()
    assert found[3, 4] == 0
    assert (strange.sum() - 16) / strange.size < 0.03
    for other in (
        sh.predict_map(model, scan),
        sh.predict_map(model, scan.chunk(row=15)),
        sh.compile_pipeline(model).predict(scan),
        pickle.loads(pickle.dumps(model)).predict(scan),
    ):
        assert_array_equal(other, found)
    mask = np.indices(found.shape)[0] > 10
    assert_array_equal(sh.predict_map(model, scan, mask=mask), found * mask)
    X, _ = sh.labeled_pixels(scan, labels.where(mask, 0))
    assert_array_equal(model.predict(X), found.values[mask])


@pytest.mark.parametrize("before", [sh.SNV(), sh.NAPCA(12), StandardScaler()], ids=repr)
def test_it_may_be_the_last_step(before):
    model = make_pipeline(before, sh.RejectUnknown(SVC())).fit(*sh.labeled_pixels(*belt()))
    scan, labels = belt(1, 0.6 - 0.2 * peak(1200) - 0.2 * peak(1000, 150) - 0.2 * peak(1450))
    found = sh.predict_map(model, scan)
    assert (found[FOREIGN] == 3).all()
    assert (found == labels).mean() > 0.96
    assert_array_equal(model.predict(sh.labeled_pixels(scan, 1)[0]), found.values.ravel())


@pytest.mark.parametrize(
    "foreign",
    [np.full(60, 0.02), np.full(60, 5.0), 0.6 - 0.2 * peak(1200) + 0.15 * (np.arange(60) == 50)],
    ids=["black", "glint", "one band"],
)
def test_what_the_training_spectra_never_show_is_caught(foreign):
    model = sh.RejectUnknown(sh.CLDA()).fit(*belt())
    assert (model.predict(belt(1, foreign)[0])[FOREIGN] == 3).all()


def test_unknown_has_its_own_value_name_and_color_in_maps_and_files(tmp_path):
    model = sh.RejectUnknown(SVC()).fit(*sh.labeled_pixels(*belt()))
    found = sh.predict_map(model, belt(1, PLASTIC)[0])
    sh.write_envi(tmp_path / "map.hdr", found)
    for one in (found, sh.read_envi(tmp_path / "map.hdr")):
        assert list(one.attrs["class_names"][1:]) == ["nut", "shell", "Unknown"]
        assert one.attrs["class_colors"][3] == "#ff00ff"
        assert (one[FOREIGN] == 3).all()
    assert found.attrs["unknown"] == model.unknown_ == 3


def test_evaluate_counts_the_rejected_pixels():
    X, y = sh.labeled_pixels(*belt())
    report = sh.evaluate(sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.05), X, y)
    assert 0.03 < report.unknown < 0.07
    assert report.confusion["Unknown"].sum() == (report.predictions == 3).sum()
    assert report.accuracy == pytest.approx(1 - report.unknown)


@pytest.mark.parametrize("inside", [True, False])
def test_a_foreign_object_is_unknown_beside_an_object_classifier(inside):
    objects = np.add.outer(np.arange(40) // 4 * 48, np.arange(96) // 2) + 1
    X, y = sh.labeled_pixels(*belt(), objects=objects)
    model = sh.ObjectClassifier(sh.RejectUnknown(sh.CLDA()))
    model = (model if inside else sh.RejectUnknown(sh.ObjectClassifier(sh.CLDA()))).fit(X, y)
    scan = belt(1, PLASTIC)[0]
    assert (sh.predict_map(model, scan, objects=objects)[FOREIGN] == 3).all()
    if inside:
        table = model.predict_objects(scan, objects)
        assert table.index[table.name == "Unknown"].tolist() == np.unique(objects[FOREIGN]).tolist()


@pytest.mark.filterwarnings("ignore:.* pixels have a gain under min_gain")
@pytest.mark.parametrize(
    "estimator", [None, SVC(), sh.SNV(), MODELS["folded"], MODELS["spatial"], MODELS["search"]]
)
def test_good_product_alone_needs_no_classifier(estimator):
    cube, labels = belt()
    model = sh.RejectUnknown(estimator).fit(*sh.labeled_pixels(cube, labels.where(labels == 1, 0)))
    found = sh.predict_map(model, belt(1)[0])
    assert (found.values[labels == 2] == 2).all()
    assert (found.values[labels == 1] == 1).mean() > 0.97
    assert found.attrs["class_names"][1:] == ["nut", "Unknown"]


def test_good_product_needs_no_labels():
    found = sh.RejectUnknown().fit(belt()[0]).predict(belt(1, PLASTIC)[0])
    assert (found[FOREIGN] == 2).all()
    assert (found == 1).mean() > 0.97


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_regressor_gives_nan(n_targets):
    X, y = sh.labeled_pixels(*belt())
    y = np.squeeze(np.outer(y, [0.3, 0.7][:n_targets]))
    model = sh.RejectUnknown(make_pipeline(sh.SNV(), Ridge())).fit(X, y)
    scan = belt(1, PLASTIC)[0]
    found, own = sh.predict_map(model, scan), sh.predict_map(model.estimator_, scan)
    assert np.isnan(found[FOREIGN]).all()
    assert_allclose(found, own.where(model.score_samples(scan) >= model.offset_))
    assert model.score(X, y) > 0.95
    assert 0.003 < sh.evaluate(clone(model), X, y).unknown < 0.03


def test_a_limit_for_pixels_is_learned_on_pixels():
    (cube, labels), scan = belt(), belt(1, PLASTIC)[0]
    objects = np.add.outer(np.arange(40) // 4 * 12, np.arange(96) // 8) + 1
    means = sh.object_spectra(cube, objects)
    on_means = sh.RejectUnknown(Ridge()).fit(means, (means.object.values - 1) % 2 * 0.5)
    with pytest.raises(ValueError, match=r"means of objects.*FrozenEstimator"):
        sh.predict_map(on_means, scan)
    pixels, _ = sh.labeled_pixels(cube, labels, objects=objects)
    found = sh.RejectUnknown(FrozenEstimator(on_means.estimator_)).fit(pixels).predict(scan)
    assert np.isnan(found[FOREIGN]).all()
    assert np.isnan(found).mean() < 0.03


def test_a_new_white_reference_reaches_the_limit_too():
    (cube, labels), scan = belt(), belt(1, PLASTIC)[0]
    model = sh.RejectUnknown(make_pipeline(sh.ReflectanceCalibrator(1.0), sh.CLDA()))
    expected, lamp = model.fit(cube, labels).predict(scan), np.linspace(0.5, 2, 60) ** 3
    assert (model.predict(scan * lamp) == 3).all()
    model.estimator_[0].set_params(white=lamp).fit(scan)
    assert_array_equal(model.predict(scan * lamp), expected)


def test_bad_and_dropped_bands_change_nothing():
    (cube, labels), scan, good = belt(), belt(1, PLASTIC)[0], np.arange(60) != 7
    expected = sh.RejectUnknown(sh.CLDA()).fit(cube[..., good], labels).predict(scan[..., good])
    cube[..., 7] = scan[..., 7] = np.nan
    dropping = sh.RejectUnknown(make_pipeline(sh.BandSelector(), sh.CLDA()))
    assert_array_equal(dropping.fit(cube.fillna(0), labels).predict(scan), expected)
    cube, scan = (one.assign_coords(good_band=("band", good)) for one in (cube, scan))
    model = sh.RejectUnknown(sh.CLDA()).fit(cube, labels)
    assert_array_equal(model.predict(scan), expected)
    with pytest.raises(ValueError, match=r"band 9 .*flags as bad"):
        model.predict(scan.assign_coords(good_band=("band", np.arange(60) != 9)))


def test_spectra_without_noise_pass_in_either_precision():
    weights = np.random.default_rng(0).uniform(0.2, 1, (900, 2))
    X = weights @ [peak(1200, 300), peak(1500, 300)]
    model = sh.RejectUnknown().fit(X[:600])
    for dtype in ("f4", "f8"):
        assert (model.predict(X[600:].astype(dtype)) == 1).mean() > 0.96
    assert (model.predict(X[600:] + 0.01 * peak(950)) == 2).all()
    assert sh.RejectUnknown().fit(np.ones((200, 2))).predict([[1, 1], [1, 2]]).tolist() == [1, 2]


def test_a_left_out_sugar_is_caught_at_the_rate_asked_for(data_dir):
    train, test = (
        np.loadtxt(data_dir / "sugar-vnir-swir" / f"sugar_neoSWIR384{end}.csv", delimiter=",")[1:]
        for end in ("", "_val")
    )
    known = train[train[:, 0] != 7]
    model = sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.05).fit(known[:, 1:], known[:, 0])
    rejected = model.predict(test[:, 1:]) == model.unknown_
    assert rejected[test[:, 0] == 7].all()
    assert 0.05 / 3 < rejected[test[:, 0] != 7].mean() < 0.15


def test_held_out_fields_keep_the_rate_and_random_folds_do_not(pines):
    X, y = sh.labeled_pixels(*pines)
    train, test = (X.region % 2 == 0).values, (X.region % 2 == 1).values
    test &= np.isin(y, y[train])
    rates = [
        np.mean(model.fit(X[train], y[train]).predict(X[test]) == model.unknown_)
        for cv in (None, KFold(shuffle=True, random_state=0))
        for model in [sh.RejectUnknown(sh.CLDA(), false_alarm_rate=0.05, cv=cv)]
    ]
    assert 0.05 / 3 < rates[0] < 0.15 < rates[1]


def test_bad_input_is_named():
    X, y = sh.labeled_pixels(*belt())
    with pytest.raises(ValueError, match="2 classes and there is no classifier"):
        sh.RejectUnknown().fit(X, y)
    with pytest.raises(ValueError, match="choose a classifier or a regressor"):
        sh.RejectUnknown(KMeans()).fit(X)
    with pytest.raises(ValueError, match="false_alarm_rate=5"):
        sh.RejectUnknown(false_alarm_rate=5).fit(X)
    with pytest.raises(ValueError, match="more objects or regions"):
        sh.RejectUnknown().fit(sh.as_spectra(X.values, objects=np.ones(len(X), int)))
    with pytest.warns(sh.SkhyperWarning, match="20 spectra are too few"):
        sh.RejectUnknown().fit(X.values[:20])


@pytest.mark.parametrize("inner", [LogisticRegression(), Ridge()])
@pytest.mark.parametrize("mark", [np.nan, 255])
def test_a_stock_model_learns_no_unlabeled_row(inner, mark):
    y = np.arange(200) % 2 + 1
    X = np.random.default_rng(0).normal(y[:, None], 0.3, (200, 3))
    given = xr.DataArray(np.where(np.arange(200) < 20, mark, y), attrs={"_FillValue": 255})
    model = sh.RejectUnknown(inner).fit(X, given, sample_weight=y)
    assert_allclose(model.estimator_.coef_, inner.fit(X[20:], y[20:], sample_weight=y[20:]).coef_)


class OwnSNV(sh.SNV):
    def transform(self, X):
        return super().transform(X)


@pytest.mark.parametrize("method", ["predict", "score_samples", "predict_proba"])
def test_a_subclass_among_the_first_steps_is_called_as_it_is(method):
    rng, y = np.random.default_rng(0), np.indices((20, 20))[1] // 10 + 1
    image = sh.as_spectra(rng.normal(rng.random((3, 6))[y], 0.02))
    X, y = sh.labeled_pixels(image, y)
    image[0], image[1] = rng.random(6), np.nan
    ours, plain = (
        getattr(sh.RejectUnknown(make_pipeline(step, LogisticRegression())).fit(X, y), method)
        for step in (OwnSNV(), sh.SNV())
    )
    assert_allclose(ours(image), plain(image), rtol=1e-6)
