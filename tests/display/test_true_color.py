import warnings

import numpy as np
import pytest
import xarray as xr
from scipy.io import netcdf_file
from skimage.color import rgb2lab

import skhyper as sh
from skhyper._core import Spectra, map_pixels
from skhyper.display import TrueColor
from skhyper.display._color import Encode, matching_functions

WAVELENGTHS = np.arange(400.0, 1000, 10)


@pytest.fixture(scope="module")
def colour():
    with warnings.catch_warnings(action="ignore"), np.printoptions():  # its import changes both
        return pytest.importorskip("colour")


@pytest.mark.parametrize("step", [5, 10])
def test_color_checker_matches_colour_science(colour, step):
    patches = list(colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values())
    wavelengths = np.arange(380, 781, step)
    with warnings.catch_warnings(action="ignore"):  # it reports each alignment of an axis
        xyz = [colour.sd_to_XYZ(sd, illuminant=colour.SDS_ILLUMINANTS["D65"]) for sd in patches]
        spectra = [sd[wavelengths] for sd in patches]
    expected = np.clip(colour.XYZ_to_sRGB(np.divide(xyz, 100)), 0, 1)  # cyan is outside sRGB
    rgb = TrueColor(wavelengths=wavelengths).fit_transform(spectra)
    assert len(rgb) == 24
    assert np.linalg.norm(rgb2lab(rgb) - rgb2lab(expected), axis=1).max() < 2


def test_matching_functions_follow_the_cie_table(data_dir):
    table = np.loadtxt(data_dir / "cie" / "cie_1931_2deg.csv", delimiter=",", skiprows=1)
    assert np.abs(matching_functions(table[:, 0]) - table[:, 1:]).max() < 0.0235


def test_the_curve_is_that_of_the_standard():
    linear = np.geomspace(1e-5, 1, 999)
    expected = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    rgb = TrueColor(wavelengths=[450, 550, 650]).fit_transform(np.outer(linear, [1, 1, 1]))
    np.testing.assert_allclose(rgb[:, 0], expected, rtol=1e-12)


def test_lab_to_srgb_inverts_scikit_image():
    rgb = np.random.default_rng(0).random((500, 3)) ** 2
    out = map_pixels(Spectra.of(rgb2lab(rgb)), Encode("lab"))
    np.testing.assert_allclose(out, rgb, atol=4e-3)  # the standard's matrix has four decimals


@pytest.mark.parametrize("wavelengths", [WAVELENGTHS, [485, 560, 660], [450, 550, 550, 650, 640]])
def test_flat_reflectance_is_white_gray_or_black(wavelengths):
    flat = np.outer([1.0, 0.18, 0.002, -0.05], np.ones(len(wavelengths)))
    rgb = TrueColor(wavelengths=wavelengths).fit_transform(flat)
    np.testing.assert_allclose(rgb, np.outer([1, 0.4614, 0.02584, 0], [1, 1, 1]), atol=1e-4)


def test_order_and_units_of_the_wavelengths_change_nothing():
    X = np.random.default_rng(0).random((4, 5, len(WAVELENGTHS)))
    expected = TrueColor(wavelengths=WAVELENGTHS).fit_transform(X)
    descending = TrueColor(wavelengths=WAVELENGTHS[::-1]).fit_transform(X[..., ::-1])
    micrometers = xr.DataArray(WAVELENGTHS / 1000, attrs={"units": "um"})
    np.testing.assert_allclose(descending, expected)
    np.testing.assert_allclose(
        TrueColor().fit_transform(sh.as_spectra(X, wavelengths=micrometers)), expected
    )


def test_raw_counts_lose_the_color_of_the_lamp():
    silicon = np.interp(WAVELENGTHS, [700, 1000], [1, 0.05])
    grays = np.linspace(0.02, 1, 50)[:, None] * (WAVELENGTHS - 350) * 5 * silicon + 100
    rgb = TrueColor(wavelengths=WAVELENGTHS).fit_transform(grays.astype(np.uint16))
    tinted = TrueColor(limits="exposure", wavelengths=WAVELENGTHS).fit_transform(grays)
    assert np.ptp(rgb, axis=1).mean() < 0.04 < 0.15 < np.ptp(tinted, axis=1).mean()
    assert rgb.min() < 0.25
    assert 0.85 < rgb.max() < 1


def test_given_limits_undo_a_scale_factor():
    X = np.random.default_rng(0).random((9, len(WAVELENGTHS)))
    scaled = TrueColor(limits=(0, 1e4), wavelengths=WAVELENGTHS).fit_transform(X * 1e4)
    np.testing.assert_allclose(scaled, TrueColor(wavelengths=WAVELENGTHS).fit_transform(X))


@pytest.mark.parametrize("scale", [100, 10000])
def test_scaled_reflectance_keeps_its_hues(scale):
    (tray,), _ = sh.datasets.make_leaves(1, n_bands=40, random_state=0)
    expected = TrueColor(limits="exposure").fit_transform(tray)
    np.testing.assert_allclose(TrueColor().fit_transform(tray * scale), expected, atol=1e-4)
    visible = tray[..., :20]
    stated = (visible * 1e3 * scale).astype(int).assign_attrs(reflectance_scale_factor=1e3 * scale)
    np.testing.assert_allclose(
        TrueColor().fit_transform(stated), TrueColor().fit_transform(visible), atol=1e-4
    )


@pytest.mark.parametrize("spectrum", [[3, 4, 12, 4, 40], [6, 10, 19, 35, 40], [30, 40, 8, 5, 50]])
@pytest.mark.parametrize(("scale", "dtype"), [(1, "f4"), (100, "f4"), (100, "i2")])
def test_a_sample_of_one_hue_keeps_it_on_any_scale(spectrum, scale, dtype):
    percent = np.interp(WAVELENGTHS, [400, 480, 550, 670, 750], spectrum)
    X = percent * np.random.default_rng(0).normal(1, 0.1, (200, 1))
    expected = TrueColor(limits="exposure", wavelengths=WAVELENGTHS).fit_transform(X)
    rgb = TrueColor(wavelengths=WAVELENGTHS).fit_transform((X * scale).astype(dtype))
    np.testing.assert_allclose(rgb, expected, atol=0.01)


def test_stated_percent_is_absolute():
    X = sh.as_spectra(np.full((2, len(WAVELENGTHS)), 18.0), wavelengths=WAVELENGTHS)
    np.testing.assert_allclose(
        TrueColor().fit_transform(X.assign_attrs(units="%")), 0.461, atol=1e-3
    )


def test_real_radiance_loses_its_haze(data_dir):
    X = sh.read_envi(data_dir / "envi" / "avirisng_radiance.hdr")
    hazy, clear = (rgb2lab(TrueColor(limits=k).fit_transform(X)) for k in ("exposure", "auto"))
    assert hazy[..., 2].mean() < -8  # blue
    assert 0 < clear[..., 2].mean() < 10
    assert clear[..., 0].min() < 20


def test_real_counts_of_a_white_crust_are_gray(data_dir):
    with netcdf_file(data_dir / "specim-fx10" / "capture.nc", mmap=False) as file:
        counts, wavelengths = (file.variables[name].data for name in ("capture", "wavelength"))
    lab = rgb2lab(TrueColor(wavelengths=wavelengths).fit_transform(counts))
    assert np.hypot(*lab.mean(axis=(0, 1))[1:]) < 5


def test_only_the_visible_bands_count():
    X = np.random.default_rng(0).random((9, len(WAVELENGTHS)))
    expected = TrueColor(wavelengths=WAVELENGTHS).fit_transform(X)
    X[:, WAVELENGTHS > 800] = np.nan
    np.testing.assert_array_equal(TrueColor(wavelengths=WAVELENGTHS).fit_transform(X), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_short_visible_run_equals_the_whole_product_in_memory_and_in_a_file(tmp_path, dtype):
    values = np.random.default_rng(0).random((5, 6, 90)).astype(dtype)
    values[0, 0], values[1, 1, 20], values[2, 2, 80] = 0, np.inf, np.nan
    X = sh.as_spectra(values, wavelengths=np.linspace(200, 2400, 90))
    mapping = TrueColor().fit(X)
    linear = np.nan_to_num(values, posinf=0) @ mapping.components_.T
    expected = map_pixels(Spectra.of(linear), Encode("linear"))
    expected[[0, 1], [0, 1]] = np.nan
    sh.write_envi(tmp_path / "a.hdr", X)
    for image in (X, X.chunk(row=2), sh.read_envi(tmp_path / "a.hdr")):
        np.testing.assert_allclose(mapping.transform(image), expected, atol=1e-5)


def test_vegetation_is_green(pines):
    cube, labels = pines
    red, green, blue = TrueColor().fit_transform(cube).values[labels == 14].mean(axis=0)
    assert green > max(red, blue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelengths": [900, 1200, 1500]}, "no true color.*FixedEnvelopes"),
        ({"wavelengths": [450, 550, 800]}, r"none in the red \(600"),
        ({}, "needs wavelengths"),
        ({"limits": (1, 0)}, "black below white"),
        ({"limits": 3}, "black below white"),
        ({"limits": "max"}, "limits='max'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        TrueColor(**options).fit(np.ones((2, 3)))
