"""Which pixels have a class, and its name and color, in every plot and mapping."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex

import skhyper as sh
from skhyper.display import (
    ComponentRGB,
    NeuralRGB,
    display_quality,
    plot_map,
    plot_spectra,
    plot_video,
)

CODES = np.arange(24).reshape(4, 6) // 6
CUBE = sh.as_spectra(np.eye(4)[CODES] + np.random.default_rng(0).normal(1, 0.01, (4, 6, 4)))
NAMES = ["Unlabeled", "oak", "elm", "ash"]
COLORS = ["#000000", "#ff0000", "#00ff00", "#0000ff"]


def label_map(values, **attrs):
    return xr.DataArray(np.array(values)[CODES], dims=("row", "col"), attrs=attrs)


def key(ax):
    """Return the color of each name in the legend."""
    legend = ax.get_legend()
    colors = [one.get_facecolor() for one in legend.get_patches()]
    colors = colors or [line.get_color() for line in legend.get_lines()]
    return {t.get_text(): to_hex(c) for t, c in zip(legend.get_texts(), colors, strict=True)}


each_plot = pytest.mark.parametrize(
    "plot",
    [
        plot_map,
        lambda y: plot_map(y, over=CUBE),
        lambda y: plot_spectra(CUBE, y),
        lambda y: plot_video(y.expand_dims(frame=2)),
    ],
    ids=["map", "over", "spectra", "video"],
)


@each_plot
@pytest.mark.parametrize(
    ("y", "names"),
    [
        (label_map([0, 1, 2, 3]), ["1", "2", "3"]),
        (label_map([0, 1, 2, 3], class_names=NAMES), NAMES[1:]),
        (label_map([0, 1, 2, 3], class_names=["tray", *NAMES[1:]]), ["tray", *NAMES[1:]]),
        (label_map([-1, 0, 1, 2], fill=-1), ["0", "1", "2"]),
        (label_map([255, 1, 2, 3], nodata=255, class_names=NAMES), NAMES[1:]),
        (label_map([np.nan, 0, 2, 3], class_names=NAMES), NAMES[2:]),
        (label_map(["", "oak", "elm", "ash"]), ["ash", "elm", "oak"]),
        (label_map(["-", "oak", "oak", "ash"], fill="-"), ["ash", "oak"]),
        (label_map([0, 1, 2, 3], class_names=NAMES) == 2, ["False", "True"]),
    ],
)
def test_the_classes_that_are_drawn(plot, y, names):
    assert list(key(plot(y))) == names


@each_plot
@pytest.mark.parametrize(
    "y",
    [
        label_map([0, 1, 2, 3], fill=0, unknown=3),
        label_map([0, 1, 2, 3], fill=0, unknown=3, class_names=NAMES[:3], class_colors=COLORS[:3]),
        label_map(["", "oak", "willow", "unknown"], fill="", unknown="unknown"),
    ],
)
def test_unknown_has_its_own_name_and_color_and_moves_no_other(plot, y):
    shown = key(plot(y))
    assert shown.pop("Unknown") == "#ff00ff"
    assert shown == key(plot(y.where(CODES < 3, y.attrs["fill"])))


def test_unknown_is_opaque_and_keeps_its_name_beside_those_of_the_truth():
    truth = label_map([0, 1, 2, 3], class_names=NAMES, class_colors=COLORS)
    ax = plot_map(label_map([0, 1, 2, 3], fill=0, unknown=3), class_names=truth)
    assert key(ax) == {"oak": "#ff0000", "elm": "#00ff00", "Unknown": "#ff00ff"}
    assert ax.images[0].get_array()[:, 0, 3].tolist() == [0, 255, 255, 255]


@each_plot
@pytest.mark.parametrize("attrs", [{"class_names": NAMES}, {"class_colors": COLORS}])
def test_a_legend_that_does_not_cover_the_map_is_dropped(plot, attrs):
    with pytest.warns(sh.SkhyperWarning, match="not used|default colors"):
        shown = key(plot(label_map([0, 2, 4, 6], **attrs)))
    assert shown == key(plot(label_map([0, 2, 4, 6])))


def test_the_callers_names_replace_such_a_legend_and_may_be_partial():
    y = label_map([0, 2, 4, 6], class_names=NAMES)
    assert list(key(plot_map(y, class_names={4: "elm"}))) == ["2", "elm", "6"]


def test_a_predicted_class_0_is_drawn():
    X, y = sh.labeled_pixels(CUBE, CODES, background=None)
    predicted = sh.predict_map(sh.CLDA().fit(X, y), CUBE.where(np.arange(6)[:, None] > 0))
    ax = plot_map(predicted)
    assert list(key(ax)) == ["0", "1", "2", "3"]
    assert ax.images[0].get_array()[0, :2, 3].tolist() == [0, 255]


def test_the_legend_reaches_a_table_its_mappings_and_its_predictions():
    X, y = sh.labeled_pixels(CUBE, label_map([0, 1, 2, 3], class_names=NAMES, class_colors=COLORS))
    expected = dict(zip(NAMES[1:], COLORS[1:], strict=True))
    assert key(plot_spectra(X, y)) == expected
    assert key(plot_map(sh.predict_map(sh.CLDA().fit(X, y), CUBE))) == expected
    for mapping in (NeuralRGB("probabilistic", random_state=0), ComponentRGB(sh.CLDA())):
        np.testing.assert_allclose(mapping.fit(X, y).transform(CUBE)[1:, 0], np.eye(3), atol=0.1)


@pytest.mark.parametrize("mapping", [NeuralRGB(), ComponentRGB(sh.CLDA())], ids=repr)
def test_a_mapping_does_not_guess_what_0_means(mapping):
    with pytest.raises(ValueError, match="background=0"):
        mapping.fit(CUBE, CODES)


def test_quality_leaves_out_unlabeled_pixels():
    rgb = ComponentRGB().fit_transform(CUBE)
    expected = display_quality(CUBE[1:], rgb[1:], CODES[1:])["class_separability"]
    assert display_quality(CUBE, rgb, CODES)["class_separability"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="measurements"):
        display_quality(CUBE, rgb, CODES / 2)


def test_0_is_a_value_among_scores():
    counts = xr.DataArray(np.arange(100).reshape(10, 10), attrs={"_FillValue": 99})
    for X, options in [(counts, {}), (counts.where(counts > 97, 0), {"kind": "scores"})]:
        mask = plot_map(X, **options).images[0].get_array().mask
        assert np.flatnonzero(mask).tolist() == [99]


def test_a_map_is_translucent_over_the_picture_of_its_image():
    ax = plot_map(CODES, over=CUBE, alpha=0.4)
    ax.figure.canvas.draw()
    screen, (below, above) = np.asarray(ax.figure.canvas.buffer_rgba()), ax.images
    for row, share in [(0, 0.0), (2, 0.4)]:
        x, y = ax.transData.transform((3, row)).astype(int)
        mixed = share * above.get_array()[row, 3, :3] + (1 - share) * below.get_array()[row, 3, :3]
        np.testing.assert_allclose(screen[-y, x, :3], mixed, atol=3)


def test_an_image_on_another_grid_is_refused():
    coords = {"y": 100.0 - 2 * np.arange(4), "x": 2.0 * np.arange(6)}
    cube, y = CUBE.rename(row="y", col="x").assign_coords(coords), xr.DataArray(CODES, coords)
    assert plot_map(y.T, over=cube).get_xlim() == (-1, 11)
    for other in (cube[1:], cube[::-1], cube.assign_coords(x=cube.x + 2)):
        with pytest.raises(ValueError, match="grid"):
            plot_map(y, over=other)
