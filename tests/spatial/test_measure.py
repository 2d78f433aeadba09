import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.draw import disk, ellipse
from skimage.measure import regionprops_table

import skhyper as sh

LEGEND = {"class_names": ["", "nut", "shell", "Unknown"], "fill": 0, "unknown": 3}


def as_map(values, attrs=LEGEND):
    return xr.DataArray(values, dims=("row", "col"), attrs=attrs)


def shapes():
    truth = np.zeros((60, 70), int)
    truth[ellipse(15, 20, 11, 5, rotation=0.5)] = 1
    truth[disk((40, 50), 8)] = 2
    truth[40, 30:45] = 2  # a stem, which the erosion removes
    truth[55:, 3:9] = 3
    return truth


@pytest.mark.parametrize("route", ["segmenter", "map"])
def test_sizes_are_those_before_the_erosion(route):
    truth = shapes()
    image = (truth > 0)[..., None] * 1.0
    image[3, 60] = 1  # a speck
    segmenter = sh.ObjectSegmenter("brightness", 0.5, erosion=5).fit(image)
    objects = segmenter if route == "segmenter" else segmenter.predict(sh.as_spectra(image))
    table = sh.measure_objects(image, objects, pixel_size=(0.5, 0.2))
    names = "area", "axis_major_length", "axis_minor_length", "orientation"
    expected = pd.DataFrame(regionprops_table(truth, properties=names, spacing=(0.5, 0.2)))
    assert_allclose(table[["area", "length", "width"]], expected.iloc[:, :3])
    assert_allclose(table.orientation[1], np.degrees(expected.orientation[0]))
    assert_allclose(table.area, 0.1 * np.bincount(truth.ravel())[1:])
    assert_allclose(table[["row", "col"]], ndimage.center_of_mass(truth > 0, truth, [1, 2, 3]))
    assert table.at_edge.tolist() == [False, False, True]


def test_objects_that_touch_share_their_neck():
    image = np.zeros((12, 26, 1))
    image[2:10, 2:10] = image[2:10, 16:24] = image[5:7, 10:16] = 1
    table = sh.measure_objects(image, sh.ObjectSegmenter("brightness", 0.5).fit(image))
    assert table.area.tolist() == [70, 70]


def test_a_map_that_has_lost_its_outlines_is_refused_and_a_bare_one_is_taken_as_it_is():
    image = sh.as_spectra((shapes() > 0)[..., None] * 1.0)
    objects = sh.ObjectSegmenter("brightness", 0.5).fit_predict(image)
    with pytest.raises(ValueError, match="Pass the fitted ObjectSegmenter"):
        sh.measure_objects(image[5:], objects[5:])
    table = sh.measure_objects(image, objects.values.astype(int) * 10**9)
    assert table.index.tolist() == [10**9, 2 * 10**9, 3 * 10**9]
    assert table.area.tolist() == np.bincount(objects.values.ravel())[1:].tolist()


def test_class_shares_name_unknown_and_leave_out_missing_pixels():
    objects = np.array([[1, 1, 1, 1, 0, 2, 2, 2, 0, 5]])
    classes = np.array([[1, 1, 1, 3, 1, 3, 3, 0, 0, 0]])
    image = np.ones((1, 10, 2))
    table = sh.measure_objects(image, objects, classes=as_map(classes))
    shares = table[["share_nut", "share_shell", "share_Unknown"]]
    assert_allclose(shares, [[0.75, 0, 0.25], [0, 0, 1], [np.nan] * 3])
    assert (table.label[:2].tolist(), table.name[:2].tolist()) == ([1, 3], ["nut", "Unknown"])
    assert table.loc[5, ["label", "name"]].isna().all()
    text = as_map(np.array(["", "nut", "", "unknown"])[classes], {"fill": "", "unknown": "unknown"})
    assert sh.measure_objects(image, objects, classes=text).name[:2].tolist() == ["nut", "Unknown"]
    empty = sh.measure_objects(image, 0 * objects, classes=as_map(0 * classes))
    assert (len(empty), list(empty)) == (0, list(table))


def test_bad_input_is_named():
    image, objects = np.ones((2, 2, 3)), np.ones((2, 2), int)
    with pytest.raises(ValueError, match="pixel_size=0"):
        sh.measure_objects(image, objects, pixel_size=0)
    with pytest.raises(ValueError, match="holds measurements"):
        sh.measure_objects(image, objects, classes=objects / 2)
    with pytest.raises(ValueError, match="one image"):
        sh.measure_objects(image[None], objects)


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([0, 3, 5]))
def test_the_counter_finds_in_blocks_what_the_whole_scan_holds(seed, n_lines, erosion):
    rng = np.random.default_rng(seed)
    inside = ndimage.gaussian_filter(rng.normal(size=(60, 40)), 2) > 0.04
    classes, image = as_map(inside * rng.integers(1, 4, inside.shape)), inside[..., None] * 1.0
    options = {"erosion": erosion, "min_size": 2}
    segmenter = sh.ObjectSegmenter("brightness", 0.5, **options).fit(image)
    expected = sh.measure_objects(image, segmenter, classes=classes, pixel_size=2)
    counter = sh.ObjectCounter(pixel_size=2, **options)
    parts = [counter.update(classes[top : top + n_lines]) for top in range(0, 60, n_lines)]
    table = pd.concat([*parts, counter.finish()])
    assert table.index.tolist() == list(range(1, counter.count + 1))
    found, expected = (
        one.round(9).sort_values(["row", "col"], ignore_index=True).drop(columns="orientation")
        for one in (table, expected)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_the_counter_takes_masks_and_single_lines_and_cuts_a_rail():
    belt = np.zeros((100, 12), bool)
    belt[:, :3] = belt[10:15, 6:10] = True
    counter = sh.ObjectCounter(max_lines=30)
    table = pd.concat([*map(counter.update, belt), counter.finish()])
    assert table.area[~table.at_edge].tolist() == [20]
    assert table.area[table.at_edge].tolist() == [93, 93, 93, 21]
    assert len(counter.finish()) == 0


def test_the_counter_refuses_what_it_cannot_read():
    counter = sh.ObjectCounter()
    counter.update(np.zeros((2, 5), int))
    with pytest.raises(ValueError, match="had 5 columns"):
        counter.update(np.zeros((2, 6), int))
    with pytest.raises(ValueError, match="which is the background"):
        counter.update([[-1, 0, 1, 1, -1]])


def test_the_tables_of_empty_lines_leave_labels_whole_and_names_text():
    counter = sh.ObjectCounter()
    table = pd.concat([counter.update(line) for line in np.pad(np.full((4, 5), 2), 2)])
    assert (table["label"].dtype, table["name"].dtype) == ("Int64", "string")
    assert table[["label", "name"]].values.tolist() == [[2, "2"]]
