import tracemalloc

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from xarray.backends import BackendArray
from xarray.core import indexing

import skhyper as sh

CUBE = np.arange(24.0).reshape(2, 3, 4)
LABELS = np.array([[0, 1, 2], [2, 0, 1]])


def test_table_equals_boolean_indexing(pines):
    cube, labels = pines
    X, y = sh.labeled_pixels(cube, labels)
    assert (X.dims, X.dtype, type(y)) == (("pixel", "band"), np.float32, np.ndarray)
    assert_array_equal(X, cube.values[labels.values > 0])
    assert_array_equal(X, cube.values[X.row, X.col])
    assert_array_equal(y, labels.values[X.row, X.col])
    xr.testing.assert_identical(X.wavelength, cube.wavelength)
    assert X.attrs == {"image_shape": (145, 145)}
    assert X.values.flags.writeable


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.tolist(),
        LABELS[..., None],
        np.where(LABELS, LABELS, np.nan),
        np.ma.masked_equal(np.where(LABELS, LABELS, 9), 9),
        xr.DataArray(LABELS.T, dims=("x", "y")),
        xr.DataArray(LABELS[None], dims=("band", "y", "x")),
        xr.DataArray(LABELS, dims=("row", "col")),
        xr.DataArray(np.where(LABELS, LABELS, 255), attrs={"data_ignore_value": 255}),
    ],
)
def test_label_maps_as_users_hold_them(labels):
    image = xr.DataArray(CUBE.transpose(2, 0, 1), dims=("band", "y", "x"))
    X, y = sh.labeled_pixels(image, labels)
    assert_array_equal(X, CUBE[LABELS > 0])
    assert y.tolist() == [1, 2, 2, 1]


def test_backgrounds():
    def target(labels, **options):
        return sh.labeled_pixels(CUBE, labels, **options)[1].tolist()

    assert target(LABELS, background=None) == [0, 1, 2, 2, 0, 1]
    assert target(LABELS, background=2) == [0, 1, 0, 1]
    assert target(LABELS == 1) == [False, True, False, False, False, True]
    assert target(np.array(["", "a", "b"])[LABELS]) == list("abba")
    assert target(np.array([None, "a", "b"])[LABELS]) == list("abba")


def test_missing_pixels_are_left_out():
    cube = np.ma.array(CUBE.copy())
    cube[0, 1, 0], cube[1, 0, 3] = np.inf, np.ma.masked
    with pytest.warns(sh.SkhyperWarning, match="^2 labeled pixels are missing"):
        X, y = sh.labeled_pixels(cube, LABELS)
    assert (y.tolist(), X.col.values.tolist()) == ([2, 1], [2, 2])
    assert_array_equal(X, CUBE[:, 2])


def test_objects_of_different_images_stay_apart():
    objects = np.array([[1, 1, 0], [2, 2, 2]])
    images = [sh.as_spectra(CUBE, objects=objects), sh.as_spectra(CUBE[:1], objects=objects[:1])]
    X, y = sh.labeled_pixels(images, [0, 1])
    assert X.object.values.tolist() == [1, 1, 2, 2, 2, 3, 3]
    assert X.image.values.tolist() == y.tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert X.attrs["image_shape"] == (-1, 3)
    same, _ = sh.labeled_pixels([CUBE, CUBE[:1]], [0, 1], objects=[objects, objects[:1]])
    xr.testing.assert_identical(same, X)


def test_one_map_serves_every_frame():
    X, y = sh.labeled_pixels(np.stack([CUBE, -CUBE]), LABELS)
    assert (X.frame.values.tolist(), y.tolist()) == ([0] * 4 + [1] * 4, [1, 2, 2, 1] * 2)
    assert_array_equal(X[4:], -CUBE[LABELS > 0])


class Recorder(BackendArray):
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.lines = array, array.shape, array.dtype, set()

    def __getitem__(self, key):
        self.lines |= set(np.atleast_1d(np.arange(len(self.array))[key.tuple[0]]).tolist())
        return self.array[key.tuple]


def test_only_labeled_lines_of_a_file_are_read():
    file = Recorder(np.random.default_rng(0).random((40, 5, 3)))
    lazy = xr.DataArray(xr.Variable(("row", "col", "band"), indexing.LazilyIndexedArray(file)))
    labels = np.zeros((40, 5), int)
    labels[[3, 4, 6, 39], [4, 0, 2, 4]] = [1, 2, 1, 2]
    assert_array_equal(sh.labeled_pixels(lazy, labels)[0], file.array[labels > 0])
    assert file.lines == {3, 4, 6, 39}


@pytest.mark.parametrize("chunks", [None, {"row": 50}])
def test_files_give_the_table_of_memory(pines, tmp_path, chunks):
    sh.write_envi(tmp_path / "cube.hdr", pines[0])
    sh.write_envi(tmp_path / "labels.hdr", pines[1])
    files = [sh.read_envi(tmp_path / name, chunks=chunks) for name in ("cube.hdr", "labels.hdr")]
    for ours, expected in zip(sh.labeled_pixels(*files), sh.labeled_pixels(*pines), strict=True):
        assert_array_equal(ours, expected)


def on_grid(values, y):
    return xr.DataArray(values, {"y": y}, ("y", "x", "band")[: values.ndim])


@pytest.mark.parametrize(
    ("image", "labels", "objects", "message"),
    [
        (CUBE, 0 * LABELS, None, "No pixel has a label"),
        (CUBE, LABELS, 0 * LABELS, "No pixel inside an object"),
        (CUBE, LABELS.T, None, r"labels has the shape \(3, 2\)"),
        (CUBE, None, None, "labels is None"),
        (CUBE, LABELS, LABELS > 0, "its own positive integer"),
        (CUBE[0], LABELS[0], None, "got a table"),
        (CUBE * [1, np.nan, 1, 1], LABELS, None, "band 1.*BandSelector"),
        ([CUBE] * 3, [LABELS], None, "a list of 3"),
        ([CUBE] * 2, [LABELS, "oak"], None, "text for labels"),
        ([CUBE] * 2, [LABELS] * 2, [LABELS, None], "all or none"),
        ([CUBE, CUBE[..., :3]], [LABELS] * 2, None, "3 bands against 4"),
        (
            [sh.as_spectra(CUBE, wavelengths=np.arange(4) + first) for first in (500, 600)],
            [LABELS] * 2,
            None,
            "image 1.*BandResampler",
        ),
        (on_grid(CUBE, [1.0, 2.0]), on_grid(LABELS, [2.0, 1.0]), None, "'y' coordinate"),
    ],
)
def test_errors_name_the_cause(image, labels, objects, message):
    with pytest.raises(ValueError, match=message):
        sh.labeled_pixels(image, labels, objects=objects)


def test_max_pixels_keeps_rare_classes_whole_and_regions_as_they_are():
    images = list(np.random.default_rng(0).random((2, 20, 30, 3)))
    labels = np.ones((20, 30), int)
    labels[:, 15:], labels[0, :2] = 2, 3
    X, y = sh.labeled_pixels(images, [labels] * 2, max_pixels=44)
    assert np.bincount(y).tolist() == [0, 20, 20, 4]
    assert len(np.unique(X.region)) == 6
    assert np.array_equal(X, np.array(images)[X.image, X.row, X.col])
    assert np.array_equal(y, labels[X.row, X.col])


def test_a_sample_of_many_labels_keeps_their_regions_in_little_memory():
    labels = (np.add.outer(np.arange(500) // 9, np.arange(600) // 7) % 4).astype("u1") + 1
    images = [np.broadcast_to(np.float32(1), (*one.shape, 2)) for one in (labels, labels[:40])]
    whole, _ = sh.labeled_pixels(images, [labels, labels[:40]])
    tracemalloc.start()
    X, y = sh.labeled_pixels(images, [labels, labels[:40]], max_pixels=400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * len(whole)
    assert np.bincount(y).tolist() == [0, 100, 100, 100, 100]
    assert_array_equal(y, labels[X.row, X.col])
    assert_array_equal(X.region, whole.region.values[X.image * labels.size + X.row * 600 + X.col])
