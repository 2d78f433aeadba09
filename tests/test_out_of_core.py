"""Files from read_envi give the results of arrays in memory, and are never held whole."""

import io
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import skhyper as sh
from skhyper._core import _spectra, _threads
from skhyper.io._mapped import MappedArray

SCALING = {"reflectance_scale_factor": 10000, "data_ignore_value": 0}
SHAPE = (60, 40, 16)


def scene(shape):
    """Return counts of three materials in stripes, with a patch of no data, and their labels."""
    n_rows, n_cols, n_bands = shape
    labels = np.tile(np.arange(n_cols) * 3 // n_cols + 1, (n_rows, 1))
    axis = np.linspace(0, 1, n_bands)
    materials = (3000 + 1000 * np.sin(np.outer([5, 8, 13], axis))).astype("u2")
    counts = materials[labels - 1] + np.random.default_rng(0).integers(0, 200, shape, dtype="u2")
    counts[7:9, 3:5] = 0
    return sh.as_spectra(counts, wavelengths=400 + 500 * axis).assign_attrs(SCALING), labels


@pytest.fixture(scope="module", params=["bil", "bip", "bsq"])
def pair(request, tmp_path_factory):
    """A lazy file, the same reflectance in memory, and the labels."""
    stored, labels = scene(SHAPE)
    path = tmp_path_factory.mktemp("scene") / "scene.hdr"
    sh.write_envi(path, stored, interleave=request.param)
    return (
        sh.read_envi(path),
        (stored.astype("f4").where(stored != 0) / 10000).drop_attrs(deep=False),
        labels,
    )


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a file, which is cut into blocks of three lines."""
    sizes, read = [], MappedArray.__getitem__

    def counted(self, key):
        values = read(self, key)
        sizes.append(values.size)
        return values

    monkeypatch.setattr(MappedArray, "__getitem__", counted)
    monkeypatch.setattr(_spectra, "LAZY_BLOCK_VALUES", 3 * SHAPE[1] * SHAPE[2])
    monkeypatch.setattr("skhyper.pipeline._pixelwise._BATCH_VALUES", 3 * SHAPE[1] * SHAPE[2])
    return sizes


ESTIMATORS = [
    sh.ReflectanceCalibrator(np.full(SHAPE[1:], 0.9), 0.01),
    sh.Absorbance(),
    sh.SavGol(5, 2, 1),
    sh.EMSC(),
    sh.SNV(),
    sh.BandSelector(keep=[(500, 800)]),
    sh.BandResampler([500, 600, 700]),
    sh.NAPCA(2),
    sh.INAPCA(2),
    sh.CLDA(),
    sh.RXDetector(),
    sh.SpectralAngleClassifier(),
    sh.Pixelwise(StandardScaler()),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_a_file_gives_the_result_of_an_array(pair, reads, estimator):
    lazy, loaded, labels = pair
    method = next(name for name in ("transform", "predict") if hasattr(estimator, name))
    expected = getattr(clone(estimator).fit(loaded, labels), method)(loaded)
    result = getattr(clone(estimator).fit(lazy, labels), method)(lazy)
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, atol=1e-4 * float(abs(expected).max()))
    assert max(reads) < lazy.size / 2


def test_a_whole_pipeline_reads_the_file_once(pair, reads):
    lazy, loaded, labels = pair
    model = make_pipeline(sh.SavGol(5), sh.EMSC(), sh.NAPCA(2), StandardScaler(), SVC())
    model.fit(*sh.labeled_pixels(loaded[:5], labels[:5]))
    classes = sh.predict_map(model, lazy)
    assert_array_equal(classes, np.where(loaded.isnull().any("band"), 0, labels))
    assert lazy.size <= sum(reads) < 1.01 * lazy.size


def test_labeled_pixels_reads_only_labeled_lines(pair, reads):
    lazy, loaded, labels = pair
    sparse = np.zeros_like(labels)
    sparse[[2, 50]] = labels[[2, 50]]
    X, _ = sh.labeled_pixels(lazy, sparse)
    assert_array_equal(X, loaded.values[sparse > 0])
    assert sum(reads) == 2 * lazy[0].size


@pytest.mark.usefixtures("one_thread")
def test_memory_does_not_grow_with_the_file(tmp_path):
    stored, labels = scene((2000, 100, 50))
    sh.write_envi(tmp_path / "x.hdr", stored)
    cube = sh.read_envi(tmp_path / "x.hdr")
    X, y = sh.labeled_pixels(cube[:5], labels[:5])
    peaks = []
    for n_lines in (20, 500, 2000):  # the first compiles
        tracemalloc.start()
        napca = sh.NAPCA(2).fit(cube[:n_lines])
        model = make_pipeline(napca, sh.CLDA().fit(napca.transform(X), y))
        classes = sh.predict_map(model, cube[:n_lines])
        peaks.append(tracemalloc.get_traced_memory()[1] - classes.nbytes)
        tracemalloc.stop()
    assert_array_equal(classes[9:], labels[9:])
    assert peaks[2] < min(1.2 * peaks[1], 0.6 * cube.nbytes)


def test_an_output_beyond_memory_is_refused_before_the_work(pair, reads, monkeypatch):
    snv = sh.SNV().fit(pair[1])
    monkeypatch.setattr("skhyper._core._memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**5))
    with pytest.raises(MemoryError, match="chunks="):
        snv.transform(pair[0])
    assert reads == []


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(pair, reads, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(_threads, "SECONDS_BEFORE_PROGRESS", 0)
    with threadpool_limits(1):
        sh.SNV().fit_transform(pair[0])
    assert ("skhyper" in stream.getvalue()) == terminal
