"""A cluster of two worker processes on the loopback interface gives the results of a local run."""

import os
from functools import partial

import dask
import joblib
import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skhyper as sh

# A worker loads the kernels once, so the whole module shares one cluster.
pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A scaled BSQ file of three materials in stripes, with a patch of no data."""
    axis = np.linspace(0, 1, 16)
    materials = (3000 + 300 * np.sin(np.outer([5, 8, 13], axis)) + 2000 * np.cos(7 * axis)).astype(
        "u2"
    )
    noise = np.random.default_rng(0).integers(0, 900, (*LABELS.shape, 16), dtype="u2")
    counts = materials[LABELS - 1] + noise
    counts[7:9, 3:5] = 0
    stored = sh.as_spectra(counts, wavelengths=400 + 500 * axis)
    stored.attrs = {"reflectance_scale_factor": 10000, "data_ignore_value": 0}
    path = tmp_path_factory.mktemp("scene") / "scene.hdr"
    sh.write_envi(path, stored, interleave="bsq")
    return path


LABELS = np.tile(np.repeat([1, 2, 3], 12), (96, 1))
MODEL = make_pipeline(sh.SavGol(5), sh.EMSC(order=1), sh.NAPCA(2), sh.CLDA())


def assert_local_result(model, classes, path):
    cube = sh.read_envi(path)
    local = clone(MODEL).fit(cube, LABELS)
    assert model[2].n_samples_seen_ == local[2].n_samples_seen_ == LABELS.size - 4
    # Blocks of float32 are summed in another order.
    assert_allclose(model[2].eigenvalues_, local[2].eigenvalues_, rtol=1e-4)
    assert_allclose(model[2].components_, local[2].components_, rtol=1e-3, atol=1e-3)
    xr.testing.assert_identical(classes, sh.predict_map(local, cube))


def refuse(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


def test_results_are_lazy(path):
    cube = sh.read_envi(path, chunks=8)
    model = clone(MODEL).fit(sh.read_envi(path), LABELS)
    with dask.config.set(scheduler=refuse):
        results = [
            sh.SNV().fit_transform(cube),
            model[:-1].transform(cube),
            model.predict_proba(cube),
            sh.predict_map(model, cube, mask=LABELS > 1),
        ]
    assert [result.chunks[0] for result in results] == [cube.chunks[0]] * 4


@pytest.mark.parametrize("estimator", [sh.NAPCA(2), sh.CLDA(), sh.EMSC()], ids=repr)
def test_a_fit_reads_each_chunk_once(path, estimator):
    cube, seen = sh.read_envi(path, chunks=8), []

    def note(chunk, block_id):
        seen.append(block_id[0])
        return chunk

    with dask.config.set(scheduler="threads"):
        clone(estimator).fit(cube.copy(data=cube.data.map_blocks(note, meta=cube.data)), LABELS)
    assert sorted(seen) == list(range(12))


def test_two_workers_give_the_local_model_and_map(client, path, tmp_path):
    cube = sh.read_envi(path, chunks=8)
    model = clone(MODEL).fit(cube, LABELS)
    classes = sh.predict_map(model, cube)
    assert_local_result(model, classes.compute(), path)
    sh.write_envi(tmp_path / "map.hdr", classes)
    assert_array_equal(sh.read_envi(tmp_path / "map.hdr"), classes)
    scores = model[:-1].transform(cube)
    sh.write_envi(tmp_path / "scores.hdr", scores)
    assert_array_equal(sh.read_envi(tmp_path / "scores.hdr"), scores)


def test_a_spatial_filter_has_no_seams(client, path):
    cube = sh.read_envi(path)
    smooth = sh.EdgePreservingFilter().fit(cube)
    lazy = smooth.transform(sh.read_envi(path, chunks=48))
    assert lazy.chunks is not None
    assert_allclose(lazy, smooth.transform(cube), atol=1e-4)


@pytest.mark.filterwarnings("ignore:The classes .* lie mostly in one region")
def test_a_search_runs_on_the_workers(client, path):
    with pytest.warns(sh.SkhyperWarning, match="4 labeled pixels are missing"):
        X, y = sh.labeled_pixels(sh.read_envi(path, chunks=8), LABELS)
    scoring = {"accuracy": "accuracy", "process": lambda *_: os.getpid()}
    cv = sh.SpatialBlockKFold(2)
    search = GridSearchCV(
        MODEL, {"napca__n_components": [1, 2]}, cv=cv, scoring=scoring, refit=False
    )
    local = clone(search).fit(X, y).cv_results_
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        remote = search.fit(X, y).cv_results_
    assert_allclose(remote["mean_test_accuracy"], local["mean_test_accuracy"])
    assert set(remote["split0_test_process"]) <= set(client.run(os.getpid).values())


def test_a_worker_killed_midway_changes_nothing(client, path, tmp_path):
    cube, test_process = sh.read_envi(path, chunks=8), os.getpid()

    def die_once(marker, chunk, block_id):
        if block_id[0] == 6 and not marker.exists() and os.getpid() != test_process:
            marker.touch()
            psutil.Process().kill()  # the worker that runs this task, with all that it holds
        return chunk

    def fatal(name):
        return cube.copy(
            data=cube.data.map_blocks(partial(die_once, tmp_path / name), meta=cube.data)
        )

    model = clone(MODEL)
    model[-2:].fit(model[:2].fit(cube).transform(fatal("fit")), LABELS)
    client.wait_for_workers(2)
    assert_local_result(model, sh.predict_map(model, fatal("map")).compute(), path)
    assert sorted(marker.name for marker in tmp_path.iterdir()) == ["fit", "map"]
    client.wait_for_workers(2)
