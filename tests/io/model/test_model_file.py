"""What a model file holds, and when it is refused."""

import hashlib
import io
import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from skhyper.io._model import _container, _describe, _trust

NAMES, COLORS = ["Unclassified", "=oak", "ash"], ["#000000", "#00ff00", "#0000ff"]


class Doubler(TransformerMixin, BaseEstimator):
    seen = None

    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        Doubler.seen = np.asarray(X)
        return 2 * np.asarray(X)


def halved(X):
    return X / 2


@pytest.fixture(autouse=True)
def _importable(monkeypatch, request):
    monkeypatch.setitem(sys.modules, __name__, request.module)


@pytest.fixture
def table(inputs):
    cube, labels = inputs["flagged"]
    labels = cube[..., 0].copy(data=labels).assign_attrs(class_names=NAMES, class_colors=COLORS)
    return sh.labeled_pixels(cube, labels)


def header_of(path):
    return json.loads(zipfile.ZipFile(path).read("skhyper.json"))


def rewrite(path, change=lambda name, content: content, compression=0, **header):
    """Write a file again as the manual describes the format, with a checksum that matches."""
    header = json.dumps(header_of(path) | header).encode()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = header if name == "skhyper.json" else old.read(name)
            new.writestr(name, change(name, content), compression)
        new.comment = b"skhyper sha256 " + bytes(64)
    start = buffer.getvalue()[:-64]
    path.write_bytes(start + hashlib.sha256(start).hexdigest().encode())


def test_the_file_of_format_1_opens_for_good(inputs):
    """Never write that file again: it stands for those that users hold."""
    model = sh.load_model(Path(__file__).parents[1] / "data" / "model-format1.skh")
    cube, labels = inputs["flagged"]
    result = sh.predict_map(model, cube)
    assert np.argwhere(result.values != labels).tolist() == [[2, 9], [3, 9], [4, 9], [5, 9]]
    assert (result.class_names[1:], result.class_colors[1:]) == (NAMES[1:], COLORS[1:])


def test_the_header_is_plain_json(table, path):
    sh.save_model(path, LDA().fit(*table), like=table[0])
    header = header_of(path)
    assert (header["format"], header["bad_bands"], header["units"]) == (1, [8], "nm")
    assert header["wavelengths"] == table[0].wavelength.values.tolist()
    assert header["versions"]["numpy"] == np.__version__
    assert header["class_names"]["1"] == "=oak"


@pytest.mark.parametrize(
    "model",
    [
        LDA(),
        RandomForestClassifier(3),
        make_pipeline(Normalizer(), SVC()),
        make_pipeline(StandardScaler(), sh.CLDA()),
        GridSearchCV(SVC(), {"C": [1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_like_gives_a_stock_model_its_bands_and_legend(model, table, inputs, path):
    cube = inputs["image"][0]
    sh.save_model(path, model.fit(*table), like=table[0])
    loaded = sh.load_model(path)
    sh.save_model(path, loaded)
    copies = sh.compile_pipeline(loaded), pickle.loads(pickle.dumps(loaded)), sh.load_model(path)
    for one in (loaded, *copies):
        result = sh.predict_map(one, cube)
        assert_array_equal(result.values.ravel(), model.predict(table[0]))
        assert (result.class_names[1:], result.class_colors[1:]) == (NAMES[1:], COLORS[1:])
        with pytest.raises(ValueError, match=r"wavelengths of X differ.*410 against 400"):
            sh.predict_map(one, cube.assign_coords(wavelength=cube.wavelength + 10))
        with pytest.raises(ValueError, match=r"needs band 3 .* flags as bad"):
            sh.predict_map(one, cube.assign_coords(good_band=("band", np.arange(25) != 3)))
    assert "class_names" not in sh.predict_map(model, cube).attrs


def test_a_bad_band_is_known_where_a_scan_does_not_flag_it(table, inputs, path):
    X, y = table
    model = RandomForestClassifier(3).fit(X.where(X.good_band), y)
    sh.save_model(path, model, like=X)
    flagged = inputs["flagged"][0].where(X.good_band).copy()
    flagged[0, 0, :8] = flagged[0, 0, 9:] = np.nan
    flagged[0, 0, 8] = 1  # a value in the bad band alone makes no pixel
    result = sh.predict_map(sh.load_model(path), flagged.drop_vars("good_band"))
    assert_array_equal(result, sh.predict_map(model, flagged))
    assert np.flatnonzero(result == 0).tolist() == [0]


def test_a_new_fit_forgets_the_bands_and_the_legend(table, inputs, path):
    sh.save_model(path, make_pipeline(Normalizer(), LDA()).fit(*table), like=table)
    X, y = table
    loaded = sh.load_model(path).fit(X[:, :9], 3 - y)
    assert "class_names" not in sh.predict_map(loaded, inputs["image"][0][..., :9]).attrs


def test_renumbered_classes_get_no_names(table, inputs, path):
    X, y = table
    with pytest.warns(sh.SkhyperWarning, match="not the model's classes"):
        sh.save_model(path, LDA().fit(X, y - 1), like=X)
    assert "class_names" not in sh.predict_map(sh.load_model(path), inputs["image"][0]).attrs


def test_own_code_must_be_named(table, path):
    model = make_pipeline(Doubler(), FunctionTransformer(halved), LDA()).fit(*table)
    sh.save_model(path, model, like=table)
    for trusted in [(), [Doubler], [__name__]]:
        with pytest.raises(ValueError, match=r"not trusted by default: .*halved"):
            sh.load_model(path, trusted=trusted)
    loaded = sh.load_model(path, trusted=[Doubler, f"{__name__}.halved"])
    assert isinstance(loaded, Pipeline)
    assert_array_equal(loaded.predict(table[0]), model.predict(table[0]))
    with pytest.raises(TypeError, match="list classes"):
        sh.load_model(path, trusted=True)


def test_a_header_that_hides_a_class_does_not_load_it(table, path):
    sh.save_model(path, Doubler().fit(table[0]))
    rewrite(path, types=[name for name in header_of(path)["types"] if "Doubler" not in name])
    with pytest.raises(ValueError, match=r"Untrusted.*Doubler"):
        sh.load_model(path)


@pytest.mark.parametrize(
    "name",
    [
        "numpy.load",
        "numpy.memmap",
        "pandas.read_pickle",
        "sklearn.datasets._base.load_files",
        "sklearn.pipeline.Parallel",
        "sklearn.utils.parallel.Parallel",
        "skhyper.io._envi._write.write_envi",
        "skhyper._core._spectra.Spectra",
        "skhyper.__main__.main",
        "this.s",
    ],
)
def test_only_estimators_and_data_are_trusted_by_default(name):
    assert not _trust.is_known(name)
    assert "this" not in sys.modules


def test_own_code_gets_no_made_up_spectra_and_is_then_tied_to_its_versions(table, path):
    model = make_pipeline(Doubler(), LDA()).fit(*table)
    Doubler.seen = None
    sh.save_model(path, model)
    sh.load_model(path, trusted=[Doubler])
    assert Doubler.seen is None
    rewrite(path, versions=header_of(path)["versions"] | {"sklearn": "1.0.2"})
    with pytest.raises(ValueError, match=r"no check input.*scikit-learn 1\.0\.2 \(now"):
        sh.load_model(path, trusted=[Doubler])


def test_other_versions_are_fine_where_the_results_are_the_same(table, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.0.2")
        patch.setattr(_describe, "version_of", lambda package: "1.0.2")
        model = SVC().fit(*table)
        sh.save_model(path, model)
    filters = list(warnings.filters)
    assert_array_equal(sh.load_model(path).predict(table[0]), model.predict(table[0]))
    assert warnings.filters == filters


@pytest.mark.parametrize("with_data", [False, True])
def test_a_library_that_now_computes_otherwise_is_caught(with_data, table, path, monkeypatch):
    model = make_pipeline(sh.SavGol(5), StandardScaler(), LDA()).fit(*table)
    sh.save_model(path, model, like=table[0] if with_data else None)
    scale = StandardScaler.transform
    monkeypatch.setattr(StandardScaler, "transform", lambda self, X: scale(self, X) * 1.01)
    with pytest.raises(ValueError, match=r"no longer gives its saved results; its \w+ differs"):
        sh.load_model(path)


def test_rounding_is_no_reason_to_refuse(table, path, monkeypatch):
    model = make_pipeline(sh.SavGol(5, 2, 2), StandardScaler(), SVC()).fit(*table)
    sh.save_model(path, model, like=table)
    scale = StandardScaler.transform
    rounded = 1 + 1e-7 * np.random.default_rng(0).normal(size=25)
    monkeypatch.setattr(StandardScaler, "transform", lambda self, X: scale(self, X * rounded))
    assert_allclose(sh.load_model(path)[-1].dual_coef_, model[-1].dual_coef_)


def test_a_random_model_is_saved_and_left_as_it_was(table, path):
    model = DummyClassifier(strategy="uniform", random_state=np.random.RandomState(0)).fit(*table)
    sh.save_model(path, model, like=table)
    assert_array_equal(sh.load_model(path).predict(table[0]), model.predict(table[0]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True))
def test_any_cut_or_changed_byte_is_refused(path, share):
    content = bytearray((Path(__file__).parents[1] / "data" / "model-format1.skh").read_bytes())
    path.write_bytes(content[: (at := int(share * len(content)))])
    with pytest.raises(ValueError, match="cut short"):
        sh.load_model(path, allow_pickle=True)
    content[at] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="altered"):
        sh.load_model(path)


def test_a_newer_compressed_oversized_or_foreign_file_is_refused(table, path, monkeypatch):
    sh.save_model(path, model := LDA().fit(*table))
    rewrite(path, format=2)
    with pytest.raises(ValueError, match=r"has format 2.*upgrade skhyper"):
        sh.load_model(path)
    rewrite(path, compression=zipfile.ZIP_DEFLATED, format=1)
    with pytest.raises(ValueError, match="unpack to more than its size"):
        sh.load_model(path)
    monkeypatch.setattr(_container, "MOST_BYTES", 1000)
    for call in (lambda: sh.load_model(path), lambda: sh.save_model(path, model)):
        with pytest.raises(ValueError, match="GiB at most"):
            call()
    path.write_text("ENVI\nsamples = 3\n")
    with pytest.raises(ValueError, match="not a model file"):
        sh.load_model(path)


def test_a_tree_that_points_outside_itself_is_refused(table, path):
    def change(name, content):
        if name.endswith(".npy") and (nodes := np.load(io.BytesIO(content))).dtype.names:
            nodes["left_child"][0] = len(nodes)
            np.save(buffer := io.BytesIO(), nodes)
            return buffer.getvalue()
        return content

    sh.save_model(path, RandomForestClassifier(1).fit(*table))
    rewrite(path, change)
    with pytest.raises(ValueError, match="outside its nodes"):
        sh.load_model(path)


def test_only_methods_that_predict_may_be_named(table, path):
    sh.save_model(path, StackingClassifier([("one", LDA())], cv=2).fit(*table))
    other = lambda content: content.replace(b"predict_proba", b"get_params")  # noqa: E731
    rewrite(path, lambda name, content: other(content) if name == "schema.json" else content)
    with pytest.raises(ValueError, match="names no method that predicts"):
        sh.load_model(path)


def test_a_failed_save_keeps_the_earlier_file(table, path):
    X, y = table
    sh.save_model(path, model := LDA().fit(X, y))
    before = path.read_bytes()
    for error, message, arguments, like in [
        (TypeError, "lambda.*top level", (path, FunctionTransformer(lambda X: X).fit(X)), None),
        (NotFittedError, "not fitted", (path, sh.CLDA()), None),
        (TypeError, r"call save_model\(path, model\)", (model, path), None),
        (TypeError, "give a fitted estimator", (path, X), None),
        (ValueError, "like is not data that the model takes", (path, model), X[:, :5]),
    ]:
        with pytest.raises(error, match=message):
            sh.save_model(*arguments, like=like)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_model_that_takes_only_the_means_of_objects_is_checked_too(path):
    image = np.random.default_rng(0).random((40, 5, 6))
    means = sh.object_spectra(image, np.indices((40, 5))[0] + 1)
    model = sh.RejectUnknown(sh.PLS(2), false_alarm_rate=0.1).fit(means, means.values[:, 0])
    for like in (means, None):
        sh.save_model(path, model, like=like)
        assert_array_equal(sh.load_model(path).predict(means), model.predict(means))
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(archive.open("checks.bin")) as facts:
            assert b"tolerance" in facts.read("schema.json")
