import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import skhyper as sh

RNG = np.random.default_rng(0)
CUBE = sh.as_spectra(RNG.random((9, 9, 3)))
LABELS = xr.DataArray(RNG.integers(1, 4, (9, 9)), dims=("row", "col"))
GRID = {"y": -np.arange(9.0), "x": np.arange(9.0)}
RASTER = xr.DataArray(CUBE.values, GRID, ("y", "x", "band")).transpose("band", ...)
RASTER_LABELS = xr.DataArray(LABELS.values, GRID, ("y", "x"))


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (CUBE.T, LABELS),
        (CUBE, LABELS.T),
        (CUBE.T, LABELS.values.T),
        (CUBE.T, LABELS.values.T.ravel()),
        (CUBE.values, LABELS.T),
        (RASTER, LABELS.T),
        (sh.as_spectra(RASTER), RASTER_LABELS.T),
    ],
)
def test_labels_follow_dimension_names_and_a_bare_array_lies_as_x_does(X, y):
    assert_allclose(sh.CLDA().fit(X, y).means_, sh.CLDA().fit(CUBE.values, LABELS.values).means_)


def test_rows_and_columns_are_found_by_name():
    calibrator = sh.ReflectanceCalibrator(RNG.random((9, 3)) + 1).fit(CUBE)
    assert calibrator.transform(CUBE.T).identical(calibrator.transform(CUBE).T)
    assert sh.labeled_pixels(CUBE.T, LABELS)[0].identical(sh.labeled_pixels(CUBE, LABELS)[0])
    assert_array_equal(sh.as_spectra(CUBE, objects=LABELS.T).object, LABELS)


@pytest.mark.parametrize("X", [RASTER, sh.as_spectra(RASTER)])
def test_a_map_on_another_grid_is_refused(X):
    model, flipped = sh.CLDA().fit(X, RASTER_LABELS), RASTER_LABELS.sortby("y")
    for call in (model.fit, sh.labeled_pixels, lambda X, y: sh.predict_map(model, X, mask=y)):
        with pytest.raises(ValueError, match=r"different grids.*in their 'y' coordinate"):
            call(X, flipped)


def test_what_a_map_names_as_unlabeled_is_no_class(pines):
    model, expected = sh.CLDA().fit(*pines), sh.CLDA().fit(*sh.labeled_pixels(*pines))
    assert_allclose(model.means_, expected.means_)
    assert model.score(*pines) == pytest.approx(expected.score(*sh.labeled_pixels(*pines)))


def test_a_class_whose_pixels_are_all_missing_is_reported():
    with pytest.warns(UserWarning, match=r"classes \[3\] is missing"):
        sh.labeled_pixels(CUBE.where(LABELS != 3), LABELS)


def test_a_bare_map_with_zero_beside_several_classes_is_refused(pines):
    with pytest.raises(ValueError, match=r"background=0.*background=None"):
        sh.CLDA().fit(pines[0], pines[1].values)


def test_a_boolean_map_has_no_background_whatever_it_was_made_from(pines):
    is_corn = (pines[1] == 3).assign_attrs(pines[1].attrs)
    assert sh.CLDA().fit(pines[0], is_corn).classes_.tolist() == [False, True]


def test_no_data_in_an_object_map_is_no_object():
    objects = xr.DataArray([[1, 255], [2, 255]], dims=("row", "col"), attrs={"_FillValue": 255})
    image = np.ones((2, 2, 3))
    for X, given in [(image, objects), (sh.as_spectra(image, objects=objects), None)]:
        assert sh.labeled_pixels(X, 1, objects=given)[0].object.values.tolist() == [1, 2]
