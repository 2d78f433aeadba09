import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import SceneNormalizer


def scene(shape=(30, 20, 9), seed=0):
    values = np.random.default_rng(seed).uniform(1, 2, shape)
    return sh.as_spectra(values, wavelengths=np.linspace(400, 900, shape[-1]))


@pytest.mark.parametrize("chunks", [None, {"frame": 2, "row": 7}])
def test_each_frame_gets_numpys_statistics_of_its_own_values(chunks):
    X = scene((3, 30, 20, 9)) * np.array([1, 5, 1e6])[:, None, None, None] + 1e4
    X[0, 0, 0, 2] = X[1, :9] = np.nan
    mean, deviation = X.mean(["row", "col"]), X.std(["row", "col"])
    for method, expected in {"standard": (X - mean) / deviation, "mean": X / mean, None: X}.items():
        out = SceneNormalizer(method).fit_transform(X.chunk(chunks) if chunks else X)
        assert (out.chunks is None) == (chunks is None)
        assert_allclose(out, expected, atol=1e-9)


def test_a_fitted_step_keeps_nothing_of_the_last_scene():
    X = scene()
    step = SceneNormalizer().fit(X)
    assert_allclose(step.transform(X), step.transform(X * np.arange(1, 10) + 7), atol=1e-12)


def test_borders_are_left_out_and_constant_bands_stay_finite():
    X = scene()
    X[..., 3], X[..., 4], X[:5] = 0.1, 0, 0
    for method, levels in {"standard": [0, 0], "mean": [1, 0]}.items():
        out = SceneNormalizer(method).fit_transform(X)
        assert np.isnan(out[:5]).all()
        assert_allclose(out[5:], SceneNormalizer(method).fit_transform(X[5:]), atol=1e-12)
        assert_allclose(out[9, 9, 3:5], levels, atol=1e-12)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("first", [sh.SavGol(5, 2), sh.EdgePreservingFilter(2)])
def test_tables_compiled_maps_and_steps_in_turn_agree(first, lazy):
    images = [scene((60, 20, 9), seed) * (1 + seed) for seed in range(2)]
    labels = np.zeros((60, 20), int)
    labels[5:9], labels[40:44] = 1, 2
    given = [image.chunk(row=25) if lazy else image for image in images]
    X, y = sh.labeled_pixels(given, [labels, labels])
    model = make_pipeline(first, SceneNormalizer(), sh.EdgePreservingFilter(2), SceneNormalizer())
    rows = model.fit_transform(X, y)
    for number, image in enumerate(images):
        expected, own = model.transform(image).values, rows[rows.image == number]
        assert_allclose(own, expected[own.row, own.col], atol=1e-8)
        compiled = sh.predict_map(model, given[number], method="transform")
        assert_allclose(compiled, expected, atol=1e-8)
    masked = sh.predict_map(model, images[1], method="transform", mask=labels > 0)
    assert_allclose(masked.values[labels > 0], expected[labels > 0], atol=1e-8)


def test_a_search_turns_it_on_for_scenes_under_other_light():
    images, labels = sh.datasets.make_leaves(4, n_bands=20, random_state=0)
    rng = np.random.default_rng(0)
    lit = [image * rng.uniform(0.4, 1.6, 20) + rng.uniform(0, 0.1, 20) for image in images]
    X, y = sh.labeled_pixels(lit, labels)
    model = make_pipeline(SceneNormalizer(), LinearDiscriminantAnalysis())
    grid = {"scenenormalizer__method": [None, "standard"]}
    search = GridSearchCV(model, grid, cv=sh.SpatialBlockKFold(4)).fit(X, y)
    off, on = search.cv_results_["mean_test_score"]
    assert on > off + 0.1


@pytest.mark.parametrize("chunks", [None, 100])
def test_a_file_is_never_held_whole(tmp_path, one_thread, chunks):
    import dask

    X = (scene((2000, 100, 100)) * 1000).astype("u2")  # 80 MB as floats
    sh.write_envi(tmp_path / "scene.hdr", X)
    steps = SceneNormalizer("mean"), sh.SpectralIndex(), sh.EdgePreservingFilter(2)
    model = make_pipeline(*steps).fit(X[:50])
    expected = sh.predict_map(model, X, method="transform")
    file = sh.read_envi(tmp_path / "scene.hdr", chunks=chunks)
    with dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        out = sh.predict_map(model, file, method="transform").values
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 40e6
    assert_allclose(out, expected, atol=1e-4)


def test_a_plain_table_has_no_scene():
    with pytest.raises(ValueError, match="remembers its images"):
        SceneNormalizer().fit(np.ones((5, 3)))
    assert_array_equal(SceneNormalizer().fit_transform(np.full((2, 2, 3), np.nan)), np.nan)
