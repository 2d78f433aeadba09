"""Every plot and mapping on data as files hold them; each must equal that of the clean data."""

import warnings

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import display

WAVELENGTHS = np.linspace(430, 2300, 40)
LABELS = np.arange(12 * 14).reshape(12, 14) // 56 + 1
GOOD = np.arange(40) != 2


def clean():
    """Return reflectance in steps of 1/4096, with a missing first line and a bad third band."""
    rng = np.random.default_rng(0)
    counts = rng.integers(500, 3000, (4, 40))[LABELS] + rng.integers(400, size=(12, 14, 40))
    X = sh.as_spectra((counts / 4096).astype("f4"), wavelengths=WAVELENGTHS)
    X[0] = np.nan
    return X.assign_coords(good_band=("band", GOOD))


def stored(X, fill, **attrs):
    return (X * 4096).fillna(fill).astype("i2").assign_attrs(attrs)


def renamed(X):
    coords = {"wavelengths": WAVELENGTHS / 1000, "good_wavelengths": ("wavelengths", GOOD * 1.0)}
    values = X.values.transpose(2, 1, 0)
    return xr.DataArray(values, coords, ("wavelengths", "crosstrack", "downtrack"))


def through_gdal(X, folder):
    rasterio, rioxarray = map(pytest.importorskip, ("rasterio", "rioxarray"))
    place = "EPSG:32633", rasterio.Affine(2, 0, 500000, 0, -2, 4000000)
    with rasterio.open(folder / "a.tif", "w", "GTiff", 14, 12, 40, *place, "int16", -9999) as file:
        gains = 2.0 ** (np.arange(40) % 3)
        file.write(stored(X * gains, -9999).values.transpose(2, 0, 1))
        file.scales = 1 / 4096 / gains
        file.descriptions = [f"b ({center} Nanometers)" for center in WAVELENGTHS]
    with warnings.catch_warnings(action="ignore"):  # rioxarray's, that the scales differ
        return rioxarray.open_rasterio(folder / "a.tif").assign_coords(good_band=("band", GOOD))


def through_envi(X, folder):
    sh.write_envi(folder / "a.hdr", X)
    return sh.read_envi(folder / "a.hdr")


FORMS = {
    "scale": lambda X, _: stored(X, -9999, scale_factor=1 / 4096, _FillValue=-9999),
    "no data of 0": lambda X, _: stored(X, 0, reflectance_scale_factor=4096, nodata=0),
    "border of 0": lambda X, _: X.fillna(0),
    "border of -9999": lambda X, _: X.fillna(-9999),
    "NaN in a bad band": lambda X, _: X.where(X.good_band),
    "noise in a bad band": lambda X, _: X.where(X.good_band, X * -1e4),
    "other names": lambda X, _: renamed(X),
    "dask": lambda X, _: X.fillna(0).where(X.good_band).chunk(row=5),
    "rioxarray": through_gdal,
    "envi": through_envi,
}
Y = xr.DataArray(LABELS, dims=("row", "col"))


@pytest.fixture(params=FORMS)
def given(request, tmp_path):
    return FORMS[request.param](clean(), tmp_path)


def image_of(ax):
    return np.ma.filled(ax.images[0].get_array().astype(float), np.nan)


def picture(X, *mapping):
    shown = image_of(display.plot_image(X, *mapping, ax=Figure().subplots()))
    return shown * (shown[..., 3:] > 0)


@pytest.mark.parametrize(
    "mapping",
    [
        display.TrueColor(),
        display.FixedEnvelopes(),
        display.OneBitBandSelector(alpha=2),
        display.ComponentRGB(),
        display.ComponentRGB(sh.CLDA()),
        display.ComponentRGB(LinearDiscriminantAnalysis()),
        display.ComponentRGB(make_pipeline(sh.SNV(), PCA(3))),
        display.NeuralRGB(max_iter=5, random_state=0),
    ],
    ids=repr,
)
def test_mappings(given, mapping):
    shown, expected = (picture(X, clone(mapping).fit(X, Y)) for X in (given, clean()))
    assert (shown[..., 3] == 0).sum() == 14
    assert_allclose(shown, expected, atol=1)


def test_plot_image(given):
    assert_allclose(picture(given), picture(clean()), atol=1)
    assert (picture(given)[..., 3] == 0).sum() == 14


def test_plot_spectra(given):
    lines = display.plot_spectra(given, Y, ax=Figure().subplots()).get_lines()
    mean = np.where(GOOD, np.nanmean(clean().values[LABELS == 1], axis=0), np.nan)
    assert_allclose(lines[0].get_xydata(), np.c_[WAVELENGTHS, mean], rtol=1e-5)


@pytest.mark.parametrize("model", [sh.NAPCA(1), sh.Pixelwise(PCA(1))], ids=repr)
def test_plot_components(given, model):
    drawn, expected = (
        display.plot_components(clone(model).fit(X), X, axes=Figure().subplots(2))[:, 0]
        for X in (given, clean())
    )
    assert_allclose(image_of(drawn[0]), image_of(expected[0]), atol=1e-3)
    x, y = drawn[1].get_lines()[-1].get_data()
    assert_allclose(x[np.isfinite(y)], WAVELENGTHS[GOOD])


def test_plot_video(given):
    shown, expected = (
        image_of(display.plot_video(xr.concat([X, X], "time"), ax=Figure().subplots()))
        for X in (given, clean())
    )
    assert_allclose(shown * (shown[..., 3:] > 0), expected * (expected[..., 3:] > 0), atol=1)


def test_display_quality(given):
    rgb = display.ComponentRGB().fit_transform(clean())
    expected = display.display_quality(clean(), rgb, Y)
    assert display.display_quality(given, rgb, Y) == pytest.approx(expected, rel=1e-4)


def test_a_predicted_map_lies_over_its_image(given):
    predicted = sh.predict_map(sh.CLDA().fit(clean(), Y), given)
    for max_size in (None, 5):
        below, above = display.plot_map(predicted, over=given, max_size=max_size).images
        assert below.get_extent() == above.get_extent()
        expected = display.plot_map(LABELS * (np.arange(12) > 0)[:, None], max_size=max_size)
        assert_allclose(above.get_array(), image_of(expected))


def test_one_band_of_a_geotiff_has_its_own_scale(tmp_path):
    band = through_gdal(clean(), tmp_path).isel(band=4)
    assert_allclose(image_of(display.plot_map(band)), clean()[..., 4])
    assert_allclose(picture(band), picture(clean()[..., 4]), atol=1)


def test_a_border_is_found_where_few_of_the_bands_are_visible():
    X = clean()[..., [0, 1, 3, 4, 10, 11, 20, 30]].drop_vars("good_band")
    X = X.assign_coords(wavelength=("band", [440, 490, 560, 660, 840, 940, 1600, 2200]))
    assert_allclose(picture(X.fillna(0)), picture(X))


def test_a_small_island_of_valid_pixels_is_found():
    X = np.full((400, 400, 4), np.nan)
    X[1:4, 1:4] = np.random.default_rng(0).random((3, 3, 4))
    assert (picture(X)[..., 3] > 0).sum() == 9


def test_north_is_up_where_latitude_rises_with_the_rows():
    X = xr.DataArray(np.eye(2) / 2, {"lon": [10.0, 11.0], "lat": [50.0, 51.0]}, ("lon", "lat"))
    for values in (X, X.isel(lat=[1, 0]), X.expand_dims("time")):
        ax = display.plot_map(values)
        assert (ax.get_xlim(), ax.get_ylim()) == ((9.5, 11.5), (49.5, 51.5))


def test_a_flow_with_a_declared_scale_and_no_data():
    flow = xr.DataArray(np.full((2, 4, 6), [[[30]], [[40]]], "i2"), dims=("band", "y", "x"))
    flow[:, 0] = -9999
    length = image_of(display.plot_flow(flow.assign_attrs(scale_factor=0.1, _FillValue=-9999)))
    assert_allclose(length[:, 0], [np.nan, 5, 5, 5])


def test_users_text_stays_text_in_every_plot():
    text = r"$\oops^$"
    X = clean().assign_attrs(long_name=text, units=text)
    X = X.assign_coords(col=("col", np.arange(14), {"units": text}))
    named = sh.as_spectra(X.values[..., :2]).assign_coords(band=[text, "b"])
    labels = np.array([text, "a", "b"])[LABELS - 1]
    axes = [
        display.plot_image(X),
        display.plot_spectra(X, labels),
        display.plot_spectra(named),
        display.plot_map(X[..., 0]),
        display.plot_map(labels, over=X),
        display.plot_video(X[..., 0].expand_dims(frame=[text])),
        display.plot_components(named)[0, 0],
    ]
    for ax in axes:
        ax.figure.draw_without_rendering()  # would fail to parse it as mathematics
        assert any(
            text in one.get_text() for one in ax.figure.findobj(lambda a: hasattr(a, "get_text"))
        )
