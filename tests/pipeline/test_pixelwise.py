import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
from chemotools.scatter import RobustNormalVariate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

import skhyper as sh


@pytest.fixture
def image():
    values = np.random.default_rng(0).random((6, 7, 8))
    return sh.as_spectra(values, wavelengths=np.arange(400, 800, 50))


@pytest.mark.parametrize(
    ("transformer", "keeps_bands"),
    [
        (PCA(3, whiten=True), False),
        (PCA(), False),
        (StandardScaler(copy=False), True),
        (Normalizer(copy=False), True),
        (RobustNormalVariate(), True),
    ],
)
def test_the_result_is_the_transformers_own_on_the_valid_pixels(image, transformer, keeps_bands):
    image[0, 0, 3] = np.nan
    before = image.copy()
    out = sh.Pixelwise(transformer).fit_transform(image)
    assert image.identical(before)
    expected = transformer.fit_transform(before.values.reshape(-1, 8)[1:])
    assert_allclose(out.values.reshape(42, -1)[1:], expected, atol=1e-10)
    assert np.isnan(out[0, 0]).all()
    assert ("wavelength" in out.coords) == keeps_bands


def test_a_selector_keeps_the_wavelengths_that_it_selects(image):
    out = sh.Pixelwise(SelectKBest(k=1)).fit_transform(image, image[..., 2] > 0.5)
    assert out.wavelength.values.tolist() == [500]


def test_several_targets_follow_their_pixels(image):
    targets = image.values[..., :2] * 2
    expected = PLSRegression(2).fit(image.values.reshape(-1, 8), targets.reshape(-1, 2))
    model = sh.Pixelwise(PLSRegression(2)).fit(image, targets)
    assert_allclose(model.transformer_.coef_, expected.coef_)


def test_the_inverse_restores_the_wavelengths(image):
    model = sh.Pixelwise(PCA()).fit(image)
    rebuilt = model.inverse_transform(model.transform(image))
    assert_allclose(rebuilt, image)
    assert_array_equal(rebuilt.wavelength, image.wavelength)


def test_partial_fit_exists_where_the_transformer_has_it(image):
    assert not hasattr(sh.Pixelwise(PCA()), "partial_fit")
    model = sh.Pixelwise(StandardScaler())
    for batch in (image[:1] * np.nan, image[:2], image[2:]):
        model.partial_fit(batch)
    assert_allclose(model.transform(image), sh.Pixelwise(StandardScaler()).fit_transform(image))


def test_complex_output_is_refused_and_not_cut_to_its_real_part(image):
    with pytest.raises(ValueError, match="complex"):
        sh.Pixelwise(FunctionTransformer(np.fft.rfft)).fit(image)


def test_steps_inside_get_the_labels(image):
    out = sh.Pixelwise(make_union(sh.SavGol(deriv=1), sh.SNV())).fit_transform(image)
    assert_allclose(out[..., :8], sh.SavGol(deriv=1).fit_transform(image))
    frame = pd.DataFrame(image.values[0, :, :2], columns=["a", "b"])
    picked = sh.Pixelwise(make_column_transformer(("passthrough", ["b"]))).fit_transform(frame)
    assert_allclose(picked, frame[["b"]])


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weights_follow_their_pixels(image, routing):
    image[0, 0] = np.nan
    weights = np.arange(42.0)
    with sklearn.config_context(enable_metadata_routing=routing):
        scaler = (
            StandardScaler().set_fit_request(sample_weight=True) if routing else StandardScaler()
        )
        model = make_pipeline(sh.Pixelwise(scaler), sh.SNV())
        model.fit(image, **{"sample_weight" if routing else "pixelwise__sample_weight": weights})
    expected = np.average(image.values.reshape(42, 8)[1:], axis=0, weights=weights[1:])
    assert_allclose(model[0].transformer_.mean_, expected)


@pytest.mark.parametrize(("inner", "n_targets"), [(LogisticRegression(), 1), (Ridge(), 2)])
def test_a_map_with_bands_follows_the_rules_on_labels(inner, n_targets):
    rng = np.random.default_rng(0)
    values, y = rng.random((6, 8, 3)), rng.integers(1, 4, (6, 8, n_targets))
    y[0] = 255
    image = sh.as_spectra(values).assign_coords(col=np.arange(8.0))
    labels = image[..., :n_targets].copy(data=y).assign_attrs(_FillValue=255)
    table, target = values[1:].reshape(-1, 3), y[1:].reshape(-1, n_targets).squeeze()
    inner.fit(table, target)
    for given in (labels, labels.transpose("band", ...), np.ma.masked_equal(y, 255)):
        model = sh.Pixelwise(inner).fit(image, given)
        assert_allclose(model.transformer_.coef_, inner.coef_)
        assert_allclose(model.score(image, given), inner.score(table, target))
    with pytest.raises(ValueError, match="grids"):
        sh.Pixelwise(inner).fit(image, labels.assign_coords(col=labels.col + 4))
    with pytest.raises(AttributeError, match="has no transform"):
        model.transform(image)


def test_a_classifier_learns_in_batches():
    X, y = xr.DataArray(np.eye(3)), [1, 2, 3]
    inner = SGDClassifier(random_state=0)
    model = sh.Pixelwise(inner).partial_fit(X, y, classes=y)
    assert_allclose(model.transformer_.coef_, inner.partial_fit(X, y, classes=y).coef_)


def test_counts_on_a_large_offset_give_the_components_of_the_estimator_itself():
    rng = np.random.default_rng(0)
    counts = (1e4 + rng.random((2000, 2)) @ rng.uniform(0, 30, (2, 20))).astype(np.uint16)
    scores = sh.Pixelwise(PCA(2)).fit_transform(counts)
    assert scores.dtype == np.float32
    assert_allclose(scores, PCA(2).fit_transform(counts), atol=0.02)
