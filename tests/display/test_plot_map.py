import itertools

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from skimage.color import deltaE_ciede2000, rgb2lab

from skhyper.display import plot_map


def picture(ax):
    return ax.get_images()[0].get_array()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def label_map(values, **attrs):
    return xr.DataArray(np.array(values), dims=("row", "col"), attrs=attrs)


@pytest.mark.parametrize(
    "names",
    [["-", "oak", "elm"], {1: "oak", 2: "elm"}, label_map([[0]], class_names=["-", "oak", "elm"])],
)
def test_class_names_come_from_a_list_a_dict_or_a_label_map(names):
    assert legend(plot_map([[1, 2]], class_names=names)) == ["oak", "elm"]


def test_legend_and_map_have_the_same_colors():
    ax = plot_map([[7, 3, 12]])
    patches = [patch.get_facecolor() for patch in ax.get_legend().get_patches()]
    np.testing.assert_allclose(picture(ax)[0, [1, 0, 2]] / 255, patches)


def test_sixteen_classes_stay_apart():
    lab = rgb2lab(picture(plot_map([np.arange(17)], background=None))[0, :, :3] / 255)
    assert min(deltaE_ciede2000(a, b) for a, b in itertools.combinations(lab, 2)) > 20


def test_a_class_keeps_its_color_when_others_are_absent():
    np.testing.assert_array_equal(
        picture(plot_map([[5]]))[0, 0], picture(plot_map([[1, 2, 5]]))[0, 2]
    )


def test_large_named_labels_keep_their_colors_and_many_labels_do_not_share_one():
    names = {11: "water", 41: "forest", 82: "crops"}
    some, every = (plot_map([row], class_names=names) for row in ([82], [11, 41, 82]))
    np.testing.assert_array_equal(picture(some)[0, 0], picture(every)[0, 2])
    assert len(np.unique(picture(plot_map([range(1, 100)], kind="labels"))[0], axis=0)) == 99


def test_fractions_that_are_declared_labels_keep_their_names():
    assert legend(plot_map([[0.5, 1.0]], kind="labels")) == ["0.5", "1"]


def test_string_labels_take_the_colors_of_their_numbers():
    names = ["Unlabeled", "oak", "elm"]
    np.testing.assert_array_equal(
        picture(plot_map([["elm", "", "oak"]], class_names=names)),
        picture(plot_map([[2, 0, 1]], class_names=names)),
    )


@pytest.mark.parametrize(
    "values",
    [
        label_map([[-1, 0, 1]], fill=-1),
        label_map([[255, 2, 1]], data_ignore_value=255),
        label_map([[0, 1, 2]], class_names=["Unclassified", "a", "b"]),
        np.ma.array([[9, 2, 1]], mask=[[True, False, False]]),
        np.array([[np.nan, 1.0, 2.0]]),
        np.array([["", "a", "b"]]),
        np.array([[None, "a", "b"]]),
    ],
)
def test_missing_pixels_are_transparent_and_not_in_the_legend(values):
    ax = plot_map(values)
    assert picture(ax)[0, :, 3].tolist() == [0, 255, 255]
    assert len(legend(ax)) == 2


def test_zero_is_unlabeled_unless_something_makes_it_a_class():
    assert legend(plot_map([[0, 1]])) == ["1"]
    assert legend(plot_map([[False, True]])) == ["False", "True"]
    assert legend(plot_map([[0, 1]], background=None)) == ["0", "1"]
    assert legend(plot_map([[0, 1]], class_names=["tray", "leaf"])) == ["tray", "leaf"]
    assert legend(plot_map([[0, 1]], background=0)) == ["1"]


@pytest.mark.parametrize(
    "colors",
    [[(0, 0, 0), (255, 0, 0), (0, 0, 255)], {1: "red", 2: "blue"}, {1: (1, 0, 0), 2: (0, 0, 1)}],
)
def test_class_colors(colors):
    drawn = picture(plot_map(np.array([[1, 2]], ">i2"), class_colors=colors))
    np.testing.assert_array_equal(drawn[0, :, :3] / 255, [to_rgb("red"), to_rgb("blue")])


def test_a_prediction_takes_the_colors_of_the_label_map_that_names_it():
    truth = label_map([[0]], class_names=["-", "a"], class_colors=[(0, 0, 0), (10, 20, 30)])
    assert picture(plot_map([[1]], class_names=truth))[0, 0].tolist() == [10, 20, 30, 255]


def test_names_stay_text():
    names = ["$5 to $\\oops", "_private", "Пшеница", "σίτος"]
    ax = plot_map([[0, 1, 2, 3]], class_names=names)
    ax.figure.canvas.draw()
    assert legend(ax) == names


def test_scores_get_a_color_bar_with_their_unit():
    ax = plot_map(label_map([[0.5, np.nan, 2.5]], units="mg/g").rename("Chlorophyll"))
    assert picture(ax).mask.tolist() == [[False, True, False]]
    assert ax.get_images()[0].get_clim() == (0.5, 2.5)
    assert ax.figure.axes[1].get_ylabel() == "Chlorophyll (mg/g)"


def test_a_large_map_is_strided_but_keeps_its_pixel_numbers():
    ax = plot_map(np.ones((100, 70), int), max_size=10)
    assert picture(ax).shape == (10, 10, 4)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 69.5), (99.5, -0.5))


def test_axes_follow_map_coordinates():
    coords = {"y": ("y", [30.0, 20.0], {"units": "m"}), "x": ("x", [5.0, 15.0], {"units": "m"})}
    ax = plot_map(xr.DataArray([[[1, 2], [3, 4]]], coords, ("band", "y", "x")))
    assert (ax.get_xlabel(), ax.get_xlim(), ax.get_ylim()) == ("x (m)", (0, 20), (15, 35))


def test_a_map_with_no_valid_pixel_is_empty():
    assert not picture(plot_map(np.full((2, 2), np.nan))).any()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.zeros(4), {}, "rows, cols"),
        (np.zeros((4, 4, 3)), {}, "plot_components"),
        (np.zeros((0, 4)), {}, "nothing to draw"),
        ([[1, 2]], {"class_colors": ["red", "blue"]}, r"no color for the labels \[2\]"),
        ([["a"]], {"kind": "scores"}, "must be numbers"),
        ([[1]], {"kind": "map"}, "kind="),
        ([[1]], {"max_size": 0}, "max_size=0"),
    ],
)
def test_bad_input_is_named(values, options, message):
    with pytest.raises(ValueError, match=message):
        plot_map(values, **options)


def test_dimensions_are_found_by_name():
    values = np.arange(6).reshape(2, 3) / 7
    scores = xr.DataArray(values[..., None], {"band": ["ndvi"]}, ("row", "col", "band"))
    for X in (scores.transpose("row", "band", "col"), scores.T, scores[..., 0].T):
        image = plot_map(X).get_images()[0]
        np.testing.assert_array_equal(image.get_array(), values)
        assert image.colorbar.ax.get_ylabel() == "ndvi"


def test_a_no_data_value_is_compared_in_the_type_of_the_map():
    X = xr.DataArray(np.float32([[0.1, -9999.9]]), attrs={"_FillValue": np.float64(-9999.9)})
    assert plot_map(X).get_images()[0].get_array().mask.tolist() == [[False, True]]


def test_bytes_are_text():
    legend = plot_map(np.array([[b"elm", b""], [b"oak", b"elm"]])).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["elm", "oak"]
