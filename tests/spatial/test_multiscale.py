"""MultiscaleFeatures against SciPy and scikit-learn, and in front of stock classifiers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh
from skhyper.spatial._feature_groups import GROUPS, blur, profile


def scene(shape=(48, 60), seed=0):
    labels = np.add.outer(np.arange(shape[0]) // 12, np.arange(shape[1]) // 12) % 3 + 1
    means = np.random.default_rng(9).uniform(0.9, 1.3, (3, 12))
    values = means[labels - 1] + np.random.default_rng(seed).normal(0, 0.25, (*shape, 12))
    return sh.as_spectra(values, wavelengths=np.linspace(400, 950, 12)), labels


CUBE, LABELS = scene()


def group(features, name):
    return features.values[
        ..., [band.rstrip("0123456789") == name for band in features.band.values]
    ]


@pytest.mark.parametrize("shape", [(20, 17), (2, 9), (1, 1)])
def test_profiles_are_scipys_openings_and_closings(shape):
    image = np.random.default_rng(0).normal(size=(*shape, 2))
    expected = []
    for side in (3, 7, 13):
        options = {"size": (side, side, 1), "mode": "nearest"}
        expected += [
            -ndimage.grey_opening(image, **options),
            ndimage.grey_closing(image, **options),
        ]
    assert_array_equal(profile(image, (1, 3, 6)), np.dstack(expected))


def test_a_blur_passes_over_missing_pixels_and_edges():
    image = np.full((9, 9, 2), 5.0)
    image[3:5, 4] = np.nan
    assert_allclose(blur(image, 2), image, rtol=1e-6)


@pytest.mark.parametrize("sigma", [1, 2, 3, 7.5])
def test_a_blur_is_close_to_a_gaussian(sigma):
    image = np.zeros((99, 99, 1))
    image[:, 50:] = 1
    assert_allclose(blur(image, sigma), ndimage.gaussian_filter1d(image, sigma, 1), atol=0.03)


def test_groups_match_the_steps_that_they_are_made_of():
    cube = CUBE[:32, :32]  # one patch, so that the sample is the image
    features = sh.MultiscaleFeatures(3).fit_transform(cube)
    scores, pixels = sh.NAPCA(3).fit_transform(cube.values), cube.values.reshape(-1, 12)
    scores /= np.sqrt(scores.std(axis=(0, 1), ddof=1))
    roots = np.sign(pixels) * np.sqrt(np.abs(pixels) / np.abs(pixels).sum(axis=1, keepdims=True))
    components = make_pipeline(StandardScaler(), PCA(3))
    expected = {
        "spectra": components.fit_transform(pixels),
        "shape": components.fit_transform(roots),
        "wide": blur(scores, 3),
        "small": sh.EdgePreservingFilter(5, 2, detail=0).fit_transform(scores),
        "flat": sh.EdgePreservingFilter(20, 2, detail=0).fit_transform(blur(scores, 1)),
    }
    for name, theirs in expected.items():
        ours, theirs = np.abs(group(features, name)).ravel(), np.abs(theirs).ravel()
        assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-4)


def test_the_spatial_groups_have_their_share_of_the_variance():
    features = sh.MultiscaleFeatures(spatial_weight=0.7).fit_transform(CUBE[:32, :32])
    variances = [group(features, name).var(axis=(0, 1)).sum() for name in GROUPS]
    assert_allclose(variances, [0.15] * 2 + [0.1] * 7)


@pytest.mark.parametrize("scale", [0.2, 0.5])
def test_tiles_strips_files_dask_and_tables_give_the_whole_images_result(
    scale, tmp_path, monkeypatch
):
    cube, labels = scene((130, 150))
    cube[40:44, 70:90] = np.nan
    step = sh.MultiscaleFeatures(4, scale=scale).fit(cube)
    whole = step.transform(cube)
    assert_array_equal(np.isnan(whole).any("band"), np.isnan(cube).any("band"))
    assert_array_equal(np.isnan(whole).all("band"), np.isnan(cube).any("band"))
    monkeypatch.setattr("skhyper._core._windows._STRIP_VALUES", 1)
    monkeypatch.setattr("skhyper._core._windows._LARGE_STRIP_VALUES", 1)
    monkeypatch.setattr("skhyper.spatial._feature_groups._TILE_PIXELS", 1)
    monkeypatch.setattr("skhyper.spatial._feature_groups._PANEL_VALUES", 1)
    sh.write_envi(tmp_path / "a.hdr", cube)
    for other in (sh.read_envi(tmp_path / "a.hdr"), cube.chunk(row=40)):
        assert_allclose(step.transform(other), whole, atol=1e-5)
    X, _ = sh.labeled_pixels(cube, labels, max_pixels=300)
    assert_allclose(step.transform(X), whole.values[X.row, X.col], atol=1e-5)


def test_units_and_bad_bands_change_nothing():
    expected = sh.MultiscaleFeatures(4).fit_transform(CUBE[..., 1:])
    cube = (1e4 * CUBE).assign_coords(good_band=("band", np.arange(12) > 0))
    cube[..., 0] = np.nan
    assert_allclose(sh.MultiscaleFeatures(4).fit_transform(cube), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 30, 1), (30, 30, 2), (1, 70, 4), (70, 1, 4), (2, 9, 9, 4)])
def test_any_shape_gives_named_finite_features(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    step = sh.MultiscaleFeatures().fit(image)
    features = step.transform(image)
    assert features.shape == (*shape[:-1], len(set(step.get_feature_names_out())))
    assert features.dtype == np.float32
    assert np.isfinite(features).all()


@pytest.mark.parametrize(
    "classifier",
    [SVC(), LinearDiscriminantAnalysis(), RandomForestClassifier(20, random_state=0)],
    ids=["svm", "lda", "forest"],
)
def test_a_stock_classifier_makes_far_fewer_errors_on_another_image(classifier):
    X, y = sh.labeled_pixels(CUBE, LABELS, max_pixels=600)
    other, errors = scene(seed=1)[0], []
    for model in (classifier, make_pipeline(sh.MultiscaleFeatures(), classifier)):
        errors.append(np.mean(sh.predict_map(model.fit(X, y), other).values != LABELS))
    assert errors[1] < errors[0] / 4


def test_the_search_space_holds_valid_values():
    for name, values in sh.MultiscaleFeatures().search_ranges(1, 12).items():
        for value in (values[0], values[-1 if isinstance(values, range) else 1]):
            assert np.isfinite(sh.MultiscaleFeatures(**{name: value}).fit_transform(CUBE)).all()


@pytest.mark.parametrize(
    "given", [{"groups": "near"}, {"groups": []}, {"groups": ["far"]}, {"spatial_weight": 2}]
)
def test_bad_parameters_are_named(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        sh.MultiscaleFeatures(**given).fit(CUBE)


def test_images_with_nothing_to_learn_are_refused():
    with pytest.raises(ValueError, match="same spectrum"):
        sh.MultiscaleFeatures().fit(np.ones((9, 9, 3)))
    with pytest.raises(ValueError, match="no valid pixels"):
        sh.MultiscaleFeatures().fit(CUBE * np.nan)
