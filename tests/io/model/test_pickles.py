"""Models that 0.1.0 pickled, against the outputs that 0.1.0 gave."""

import bz2
import gzip
import pickle
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skhyper as sh

DATA = Path(__file__).parents[1] / "data"
FILES = {}
for name in ("pickles-0.1.0.zip", "pickles-0.1.0-options.zip"):
    with zipfile.ZipFile(DATA / name) as archive:
        FILES |= {member: archive.read(member) for member in archive.namelist()}
MODELS = [name for name in FILES if name.endswith((".pickle", ".joblib"))]

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("ignore::skhyper.SkhyperWarning"),
]


def stored(name, folder):
    (folder / name).write_bytes(FILES[name])
    return folder / name


@pytest.mark.parametrize("name", MODELS)
def test_an_old_model_gives_its_old_outputs_and_can_be_saved(name, inputs, tmp_path, path):
    expected = dict(np.load(stored(f"{Path(name).stem}.npz", tmp_path)))
    X, y = inputs[kind := str(expected.pop("input"))]
    model = sh.load_model(stored(name, tmp_path), allow_pickle=True)
    if "midstream" in name:
        model.partial_fit(X[12:], y[12:])
    sh.save_model(path, model)
    for one in (model, sh.load_model(path)):
        for method, old in expected.items():
            new = np.ravel(getattr(one, method)(X))[::37]
            if kind == "video":  # the flow is estimated anew, by another solver
                both = np.isfinite(old + new)
                assert both.mean() > 0.8
                assert_allclose(new[both], old[both], atol=0.03)
            else:
                assert_allclose(new, old, rtol=0, atol=1e-6 * np.nanmax(np.abs(old)))
    assert repr(clone(model)) == repr(model)


@pytest.mark.parametrize("name", MODELS)
def test_pickle_alone_never_opens_an_old_model(name, tmp_path):
    with pytest.raises(Exception, match=r"load_model|Can't get attribute|No module|__new__"):
        joblib.load(stored(name, tmp_path))


@pytest.mark.parametrize("name", ["job-table.pickle", "compiled.pickle", "folds.pkl"])
def test_pickle_points_to_load_model(name):
    with pytest.raises(pickle.UnpicklingError, match=r"0\.1\.0.*allow_pickle=True"):
        pickle.loads(FILES[name])


@pytest.mark.parametrize("count", [2, 3])
def test_a_search_keeps_its_folds(count, inputs, tmp_path):
    cv = clone(sh.load_model(stored("folds.pkl", tmp_path), allow_pickle=True)).cv
    table = sh.labeled_pixels(*([part] * count for part in inputs["image"]))
    folds = np.concatenate([np.concatenate(fold) for fold in cv.split(*table)])
    assert_array_equal(folds, np.load(stored("folds.npz", tmp_path))[str(count)])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_compressed_old_pickle(compress, inputs, path):
    path.write_bytes(compress(FILES["CLDA.pickle"]))
    assert sh.load_model(path, allow_pickle=True).score(*inputs["image"]) == 1


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "lzma", "xz"])
def test_a_pickle_of_today_needs_the_flag_and_stays_as_it_is(compress, inputs, path):
    X, y = inputs["table"]
    model = make_pipeline(sh.SavGol(5), sh.CLDA()).fit(X, y)
    joblib.dump([model, sh.SpatialBlockKFold()], path, compress=compress)
    with pytest.raises(ValueError, match=r"is a pickle, which can run any code.*allow_pickle=True"):
        sh.load_model(path)
    loaded, cv = sh.load_model(path, allow_pickle=True)
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert repr(cv) == repr(sh.SpatialBlockKFold())


def test_a_truncated_pickle_is_refused(path):
    path.write_bytes(FILES["CLDA.pickle"][:-900])
    with pytest.raises(ValueError, match="cannot be read"):
        sh.load_model(path, allow_pickle=True)
