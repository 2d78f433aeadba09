"""SpectralSpatialClassifier: what it chooses, what it takes, and how it scores."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh


def scene(shape=(48, 60), seed=0, n_bands=12, noise=0.25):
    """Return fields of three classes, which single pixels are too noisy to tell apart."""
    labels = np.add.outer(np.arange(shape[0]) // 12, np.arange(shape[1]) // 12 * 2) % 3 + 1
    means = np.random.default_rng(9).uniform(0.9, 1.3, (3, n_bands))
    values = means[labels - 1] + np.random.default_rng(seed).normal(0, noise, (*shape, n_bands))
    return sh.as_spectra(values, wavelengths=np.linspace(400, 950, n_bands)), labels


def sparse(labels, step=17):
    """Return a map in which only some scattered pixels have a label."""
    return np.ma.array(labels, mask=np.arange(labels.size).reshape(labels.shape) % step > 0)


def fit(X, y):
    return sh.SpectralSpatialClassifier().fit(X, y)


CUBE, LABELS = scene()
OTHER = scene(seed=1)[0]
SOME = sparse(LABELS)


@pytest.fixture(scope="module")
def model():
    return fit(CUBE, SOME)


def test_noisy_fields_are_classified_by_their_surroundings(model):
    assert sum(model.weights_.values()) == pytest.approx(1)
    assert model.weights_["spectra"] + model.weights_["shape"] < 0.2
    assert model.expert_errors_["spectra"] > 0.15
    assert model.score(OTHER, LABELS) > 0.97
    probabilities = model.predict_proba(OTHER)
    assert_allclose(probabilities.sum("band"), 1)
    assert_array_equal(model.classes_[probabilities.values.argmax(axis=2)], model.predict(OTHER))


def test_classes_that_change_from_pixel_to_pixel_are_not_smoothed():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 4, (2, 40, 40))
    images = rng.uniform(1, 2, (3, 8))[labels - 1] + rng.normal(0, 0.1, (2, 40, 40, 8))
    model = fit(images[0], sparse(labels[0], 7))
    assert set(model.experts_) <= {"spectra", "shape"}
    assert model.features_ is None
    assert model.score(images[1].reshape(-1, 8), labels[1].ravel()) > 0.98


def test_an_image_its_table_and_a_list_give_one_model_at_every_fit(model):
    expected = model.predict_proba(OTHER)
    table, labels = sh.labeled_pixels(CUBE, SOME)
    for X, y in ((table, labels), (table.T, labels), ([CUBE], [SOME]), (CUBE.chunk(row=20), SOME)):
        assert_array_equal(fit(X, y).predict_proba(OTHER), expected)
    assert b"skhyper._core" not in pickle.dumps(model)


def test_images_of_different_sizes_and_legends_are_joined():
    small, labels = scene((24, 36), seed=2)
    maps = [
        CUBE[..., 0].copy(data=SOME.filled(0)).assign_attrs(class_names=["", "oat", "rye", "soy"]),
        small[..., 0].copy(data=4 - labels).assign_attrs(class_names=["", "soy", "rye", "oat"]),
    ]
    predicted = sh.predict_map(fit([CUBE, small], maps), OTHER)
    assert predicted.attrs["class_names"][1:] == ["oat", "rye", "soy"]
    assert np.mean(predicted.values == LABELS) > 0.97


def test_tiles_strips_files_dask_and_tables_give_the_whole_images_result(
    model, tmp_path, monkeypatch
):
    cube, labels = scene((370, 360), seed=3)
    whole = model.predict_proba(cube)
    monkeypatch.setattr("skhyper._core._windows._STRIP_VALUES", 1)
    monkeypatch.setattr("skhyper._core._windows._LARGE_STRIP_VALUES", 1)
    monkeypatch.setattr("skhyper.spatial._feature_groups._TILE_PIXELS", 1)
    sh.write_envi(tmp_path / "a.hdr", cube)
    for other in (sh.read_envi(tmp_path / "a.hdr"), cube.chunk(row=185)):
        assert_allclose(sh.predict_map(model, other, method="predict_proba"), whole, atol=1e-3)
    X, y = sh.labeled_pixels(cube, labels, max_pixels=90)
    assert_allclose(model.predict_proba(X), whole.values[X.row, X.col], atol=1e-3)
    assert fit(X, y).score(OTHER, LABELS) > 0.95


def test_a_table_with_no_image_gets_spectral_experts_or_an_error(model):
    X, y = sh.labeled_pixels(scene(noise=0.05)[0], SOME)
    for table in (X.values, pd.DataFrame(X.values), X * 1):
        plain = fit(table[::2], y[::2])
        assert list(plain.weights_) == ["spectra", "shape"]
        assert plain.score(table[1::2], y[1::2]) > 0.97
    for table in (X.values, X * 1):
        with pytest.raises(ValueError, match="uses neighbors, so it needs an image"):
            model.predict(table)


def test_no_held_out_image_reaches_a_fit():
    fits = []
    for held_out in (OTHER, 3 - OTHER):
        X, y = sh.labeled_pixels([CUBE, held_out], [SOME, SOME])
        fits.append(pickle.dumps(fit(X[X.image == 0], y[X.image == 0])))
    assert fits[0] == fits[1]


def test_it_stands_after_other_steps_and_inside_reject_unknown():
    X, y = sh.labeled_pixels(CUBE, SOME)
    steps = sh.SavGol(5), sh.Pixelwise(StandardScaler()), sh.EdgePreservingFilter(1)
    pipeline = make_pipeline(*steps, sh.SpectralSpatialClassifier()).fit(X, y)
    predicted = sh.predict_map(pipeline, OTHER).values
    assert np.mean(predicted == LABELS) > 0.9
    assert_array_equal(pipeline.predict(sh.labeled_pixels(OTHER, LABELS)[0]), predicted.ravel())

    guarded, strange = sh.RejectUnknown(sh.SpectralSpatialClassifier()).fit(X, y), OTHER.copy()
    strange[:12, :12, ::2] += 3
    predicted = guarded.predict(strange).values
    assert (predicted[:12, :12] == guarded.unknown_).all()
    assert np.mean(predicted[12:] == LABELS[12:]) > 0.9


def test_bad_bands_and_units_change_nothing():
    def spoiled(cube):
        cube = (1e4 * cube).assign_coords(good_band=("band", np.arange(12) > 0))
        return cube.where(cube.good_band)

    expected = fit(CUBE[..., 1:], SOME).predict_proba(OTHER[..., 1:])
    assert_allclose(fit(spoiled(CUBE), SOME).predict_proba(spoiled(OTHER)), expected, atol=0.01)


def test_text_labels_and_missing_pixels():
    names, cube = np.array(["", "oat", "rye", "soy"]), CUBE.copy()
    cube[20:26, 10:40, 3] = np.nan
    gaps = np.isnan(cube.values).any(axis=2)
    model = fit(cube, names[SOME.filled(0)])
    assert np.mean(model.predict(cube).values == names[LABELS * ~gaps]) > 0.97
    assert_array_equal(np.isnan(model.predict_proba(cube)).any("band"), gaps)
    assert (model.predict(cube * np.nan) == "").all()


def test_a_bare_map_with_zero_is_refused_beside_several_classes():
    for X, y in ((CUBE, LABELS - 1), ([CUBE, CUBE], [LABELS % 2, LABELS % 2 * 2])):
        with pytest.raises(ValueError, match="background=0"):
            fit(X, y)
    assert fit(CUBE, sparse(LABELS % 2)).classes_.tolist() == [0, 1]


def test_a_class_of_one_pixel_is_learned():
    cube, labels = scene(noise=0.02)[0], SOME.copy()
    cube[20:23, 20:23, ::2] += 1
    labels[21, 21] = 4
    predicted = fit(cube, labels).predict(cube).values
    assert predicted[21, 21] == 4
    assert np.mean(predicted == LABELS) > 0.98


@pytest.mark.parametrize("side", [1, 3, 12])
def test_one_patch_a_class_is_enough(side):
    labels = np.ma.masked_all_like(LABELS)
    for col in (0, 12, 24):
        labels[:side, col : col + side] = LABELS[0, col]
    model = fit(scene(noise=0.05)[0], labels)
    assert np.isnan(model.expert_errors_["spectra"]) == (side < 12)
    assert model.score(scene(seed=1, noise=0.05)[0], LABELS) > 0.9


def test_a_single_region_gives_its_class():
    assert (fit(CUBE[:12, :12], LABELS[:12, :12]).predict(OTHER) == 1).all()


@pytest.mark.parametrize(("n_bands", "noise"), [(3, 0.1), (400, 0.8)])
def test_five_labels_a_class_of_few_or_many_bands(n_bands, noise):
    cube, other = (scene(seed=seed, n_bands=n_bands, noise=noise)[0] for seed in (0, 1))
    X, y = sh.labeled_pixels(cube, LABELS, max_pixels=15)
    svm = make_pipeline(StandardScaler(), SVC(C=100)).fit(X, y)
    errors = [np.mean(sh.predict_map(one, other).values != LABELS) for one in (svm, fit(X, y))]
    assert errors[1] < errors[0] / 2


def test_a_fit_on_a_file_full_of_labels_holds_less_than_the_file(tmp_path, monkeypatch, one_thread):
    monkeypatch.setattr("skhyper.classification._spectral_spatial._MOST_PIXELS", 300)
    monkeypatch.setattr("skhyper.spatial._multiscale._MOST_PATCHES", 8)
    monkeypatch.setattr("skhyper._core._windows._LARGE_STRIP_VALUES", 1)
    cube, labels = scene((3000, 48), n_bands=100, noise=0.5)
    sh.write_envi(tmp_path / "a.hdr", cube.astype("f4"))
    fit(cube[:48].astype("f4"), labels[:48])  # compiles the kernels
    tracemalloc.start()
    model = fit(sh.read_envi(tmp_path / "a.hdr"), labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.size * 4
    assert model.score(cube[:200], labels[:200]) > 0.97


def test_a_wide_file_is_read_in_panels_that_give_the_whole_images_result(
    model, tmp_path, monkeypatch, one_thread
):
    cube, labels = scene((24, 12_000), seed=3)
    cube[5:9, 100:2000] = np.nan
    sh.write_envi(tmp_path / "a.hdr", cube.astype("f4"))
    file = sh.read_envi(tmp_path / "a.hdr")
    monkeypatch.setattr("skhyper.spatial._feature_groups._TILE_PIXELS", 1)
    whole = model.predict_proba(file).values
    monkeypatch.setattr("skhyper.spatial._feature_groups._PANEL_VALUES", 24 * 27 * 700)
    tracemalloc.start()
    predicted = model.predict(file).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.size * 4
    assert_array_equal(predicted == 0, np.isnan(whole[..., 0]))
    assert np.mean(predicted == whole.argmax(axis=2) + 1, where=predicted > 0) > 0.9999
    X, y = sh.labeled_pixels(file, labels, max_pixels=90)
    assert_allclose(model.predict_proba(X), whole[X.row, X.col], atol=1e-3)
    assert fit(X, y).score(OTHER, LABELS) > 0.95


def errors_with_ten_labels(X, y):
    rng, cv = np.random.default_rng(0), []
    for train, test in sh.SpatialBlockKFold().split(X, y):
        parts = [rng.permutation(train[y[train] == label])[:10] for label in np.unique(y)]
        cv.append((np.concatenate(parts), test))
    models = sh.SpectralSpatialClassifier(), make_pipeline(StandardScaler(), SVC(C=100))
    return [1 - sh.evaluate(one, X, y, cv=cv).accuracy for one in models]


@pytest.mark.filterwarnings("ignore:The classes")
def test_it_beats_the_svm_on_a_town_and_learns_nothing_from_random_labels(data_dir):
    cube = loadmat(data_dir / "muufl-scene/muffle_dataset_130_90.mat")["Y"]
    labels = loadmat(data_dir / "muufl-scene/muufl_gt.mat")["gt"][150:240, 29:119]
    X, y = sh.labeled_pixels(cube, labels)
    ours, theirs = errors_with_ten_labels(X, y)
    assert ours < 0.7 * theirs
    lots = np.random.default_rng(0).integers(4, size=len(y))
    assert errors_with_ten_labels(X, lots)[0] == pytest.approx(0.75, abs=0.03)
