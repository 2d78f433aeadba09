import numpy as np
import pytest
import xarray as xr
from scipy.spatial import Delaunay

import skhyper as sh
from skhyper.display import NeuralRGB, plot_map

each_mode = pytest.mark.parametrize("mode", ["direct", "probabilistic"])


def clusters(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(120) % n_classes + 1
    return 1000 + 500 * rng.random((n_classes + 1, 8))[y] + rng.normal(0, 20, (120, 8)), y


@each_mode
@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_get_the_colors_that_plot_map_gives_them(mode, n_classes):
    X, y = clusters(n_classes)
    expected = plot_map([y]).get_images()[0].get_array()[0, :, :3] / 255
    assert np.abs(NeuralRGB(mode, random_state=0).fit_transform(X, y) - expected).mean() < 0.02


@each_mode
def test_the_folded_network_equals_scikit_learns(mode):
    from skhyper.display._neural_rgb import decorrelation

    X, y = clusters(2)
    mapping = NeuralRGB(mode, random_state=0).fit(X, y)
    between = (X[:-1] + X[1:]) / 2
    inputs = decorrelation(X).apply(between)
    if mode == "direct":
        expected = np.clip(mapping.network_.predict(inputs), 0, 1)
    else:
        expected = mapping.network_.predict_proba(inputs) @ mapping.colors_
    np.testing.assert_allclose(mapping.transform(between), expected, atol=1e-9)


def test_probabilistic_colors_lie_in_the_hull_of_the_palette():
    X, y = clusters(5)
    mapping = NeuralRGB("probabilistic", random_state=0).fit(X, y)
    rgb = mapping.transform(np.random.default_rng(1).normal(1200, 900, (300, 8)))
    assert (Delaunay(mapping.colors_).find_simplex(rgb, tol=1e-9) >= 0).all()


@each_mode
def test_a_seed_repeats_the_picture(mode):
    X, y = clusters(3)
    first, again, other = (NeuralRGB(mode, random_state=k).fit_transform(X, y) for k in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_label_map_brings_its_colors_and_its_background():
    X, y = clusters(3)
    attrs = {
        "class_names": ["Unclassified", "a", "b"],
        "class_colors": [(0, 0, 0), (255, 0, 0), (0, 0, 255)],
    }
    labels = xr.DataArray(y.reshape(10, 12) - 1, dims=("row", "col"), attrs=attrs)
    mapping = NeuralRGB(random_state=0).fit(sh.as_spectra(X.reshape(10, 12, 8)), labels)
    assert mapping.classes_.tolist() == [1, 2]
    assert mapping.colors_.tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("y", "message"),
    [(None, "requires y"), ([1, 1], "1 class"), (np.ma.masked_all(2, int), "labels no pixel")],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        NeuralRGB().fit(np.eye(2), y)


def test_a_class_of_missing_pixels_is_reported():
    with pytest.warns(UserWarning, match=r"classes \[3\] is missing"):
        mapping = NeuralRGB().fit([[0.0], [1.0], [np.nan]], [1, 2, 3])
    assert mapping.classes_.tolist() == [1, 2]
