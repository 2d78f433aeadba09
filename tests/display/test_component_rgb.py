import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper.display import ComponentRGB, display_quality


def clusters(n_classes=4):
    rng = np.random.default_rng(0)
    y = np.arange(200) % n_classes + 1
    return rng.random((n_classes + 1, 9))[y] + rng.normal(0, 0.02, (200, 9)), y


def test_the_example_of_the_slides():
    y = [-9.9, -8.6, -6.2, -5, -1.3, 0.2, 1.7, 5.2, 6.4, 6.9, 10.6]
    X = np.column_stack([np.arange(-5.0, 6), y])
    mapping = ComponentRGB(space="rgb").fit(X)
    scores = (X - mapping.mean_) @ mapping.components_.T
    np.testing.assert_allclose(mapping.mean_, 0, atol=1e-12)
    np.testing.assert_allclose(mapping.components_[0], [0.435093, 0.900385], atol=1e-6)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), [57.706508, 0.093492, 0], atol=1e-6)
    np.testing.assert_allclose(scores[[0, -1], 0], [-11.0893, 11.7196], atol=1e-4)
    low, high = np.percentile(scores[:, 0], [2, 98])
    rgb = mapping.transform(X)
    np.testing.assert_allclose(rgb[:, 0], np.clip((scores[:, 0] - low) / (high - low), 0, 1))
    assert (rgb[:, 2] == 0.5).all()


def test_the_default_keeps_distances_on_indian_pines_and_is_vivid(pines):
    rgb = ComponentRGB().fit_transform(pines[0])
    quality = display_quality(pines[0], rgb)
    lab = rgb2lab(rgb.values)
    assert quality["distance_correlation"] >= 0.98
    assert quality["separability"] > 35
    assert np.hypot(lab[..., 1], lab[..., 2]).mean() > 20


def test_the_default_keeps_distances_on_other_scenes(data_dir):
    from scipy.io import loadmat

    jasper = loadmat(data_dir / "jasper-ridge" / "jasperRidge2_R198.mat")["Y"].T
    muufl = loadmat(data_dir / "muufl" / "target_detection.mat")["hsi_sub"]
    for X in (jasper, muufl):
        assert display_quality(X, ComponentRGB().fit_transform(X))["distance_correlation"] > 0.98


def test_colors_near_the_center_are_as_far_apart_as_their_spectra():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) @ rng.random((3, 9))
    near = X[:20] / 10
    ratios = pdist(rgb2lab(ComponentRGB().fit(X).transform(near))) / pdist(near)
    np.testing.assert_allclose(ratios, ratios[0], rtol=2e-3)


@pytest.mark.parametrize("space", ["lab", "rgb", "rgb-joint"])
def test_the_default_projector_is_pca(space):
    X, _ = clusters()
    np.testing.assert_allclose(
        ComponentRGB(space=space).fit_transform(X),
        ComponentRGB(PCA(), space=space).fit_transform(X),
        atol=1e-8,
    )


def test_units_change_no_color():
    X, _ = clusters()
    expected = ComponentRGB().fit_transform(X)
    np.testing.assert_allclose(ComponentRGB().fit_transform(X * 1e-9 + 1e-8), expected, atol=1e-8)


@pytest.mark.parametrize(
    "projector",
    [
        sh.NAPCA(),
        sh.INAPCA(),
        sh.CLDA(),
        LinearDiscriminantAnalysis(),
        KernelPCA(3, kernel="rbf"),
        make_pipeline(sh.BandSelector(keep=[(400, 1000)]), sh.SNV(), PCA(5)),
    ],
    ids=lambda projector: type(projector).__name__,
)
def test_projectors_keep_classes_apart(projector):
    X, y = clusters()
    X = sh.as_spectra(X, wavelengths=np.linspace(400, 1200, 9))
    mapping = ComponentRGB(projector).fit(X, y)
    assert mapping.projector_ is not projector
    assert display_quality(X, mapping.transform(X), y)["class_separability"] > 30


@pytest.mark.parametrize("space", ["lab", "rgb"])
def test_clda_shows_each_class_mean_in_its_color(space):
    X, y = clusters(3)
    mapping = ComponentRGB(sh.CLDA(), space=space, class_colors={1: "red", 2: "lime", 3: "blue"})
    means = [X[y == label].mean(axis=0) for label in (1, 2, 3)]
    np.testing.assert_allclose(mapping.fit(X, y).transform(means), np.eye(3), atol=5e-3)


@pytest.mark.parametrize("projector", [sh.CLDA(), LinearDiscriminantAnalysis()])
def test_unlabeled_pixels_are_no_class(pines, projector):
    cube, labels = pines
    mapping = ComponentRGB(projector).fit(cube[..., ::20], labels)
    assert mapping.projector_.classes_.tolist() == list(range(1, 17))


def test_a_small_object_on_an_even_background_shows():
    image = np.zeros((30, 30, 5))
    image[:2, :2] = 1
    lab = rgb2lab(ComponentRGB().fit_transform(image))
    assert np.linalg.norm(lab[0, 0] - lab[9, 9]) > 40


def test_hot_pixels_do_not_dull_the_rest():
    X, _ = clusters()
    hot = np.tile(X, (20, 1))
    hot[[7, 70, 700, 1700], [0, 3, 5, 8]] = 65535
    quality = display_quality(X, ComponentRGB().fit(hot).transform(X))
    assert quality["distance_correlation"] > 0.98


def test_a_users_own_projector_runs_on_blocks():
    class Leading(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            return self

        def transform(self, X):
            return X[:, :3]

    X = clusters()[0].reshape(10, 20, 9)
    rgb = ComponentRGB(Leading(), space="rgb").fit_transform(X)
    assert abs(np.corrcoef(rgb[..., 1].ravel(), X[..., 1].ravel())[0, 1]) > 0.99


@pytest.mark.parametrize("projector", [None, PCA(3), sh.CLDA()], ids=repr)
def test_a_pickle_holds_plain_data_and_gives_the_same_colors(projector):
    X, y = clusters()
    stored = pickle.dumps(mapping := ComponentRGB(projector).fit(X, y))
    assert b"skhyper._core" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).transform(X), mapping.transform(X))


def test_a_spatial_projector_is_refused():
    with pytest.raises(TypeError, match="single pixels"):
        ComponentRGB(sh.EdgePreservingFilter()).fit(np.ones((4, 4, 4)))
