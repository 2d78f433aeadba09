import pickle
import re

import numpy as np
import pandas as pd
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import skhyper as sh
from skhyper import SpectralIndex
from skhyper._core import Bands
from skhyper.preprocessing._spectral_index import INDICES

DOCUMENTED = dict(re.findall(r"^\s*``(\w+)`` +(.+?)  +\w", SpectralIndex.__doc__, re.MULTILINE))


class AtAnyBands(SpectralIndex):
    """scikit-learn's checks bring any number of bands, and no wavelengths."""

    def _start(self, X, y=None):
        spectra = super()._start(X, y)
        if spectra.n_bands == 1:
            raise ValueError("n_features=1")
        self.bands_in_ = Bands.at(np.linspace(670, 800, spectra.n_bands)).state()
        return spectra.with_bands(self._bands_in)


def test_scikit_learn_checks():
    check_estimator(AtAnyBands(), on_skip=None)


@pytest.mark.parametrize("name", sorted(set(INDICES) - {"brightness"}))
def test_each_index_is_its_documented_formula(name):
    wavelengths = np.arange(400, 1700, 3.7)
    X = np.random.default_rng(0).uniform(0.05, 0.9, (5, len(wavelengths)))
    formula = re.sub(r"([\d)]) ([(R])", r"\1 * \2", DOCUMENTED[name])
    formula = re.sub(r"R([\d.]+)", r"np.interp(\1, wavelengths, x)", formula)
    expected = [eval(formula, {"np": np, "wavelengths": wavelengths, "x": x}) for x in X]
    model = pickle.loads(pickle.dumps(SpectralIndex(name, wavelengths=wavelengths).fit(X)))
    assert_allclose(model.transform(X)[:, 0], expected)
    assert model.get_feature_names_out().tolist() == [name]


def test_a_pair_is_the_ndvi_of_spy_on_indian_pines(pines):
    cube, _ = pines
    out = SpectralIndex(cube.wavelength.values[[45, 27]]).fit_transform(cube)
    assert out.dims == ("row", "col", "band")
    assert_allclose(out[..., 0], spectral.ndvi(cube.values.astype(float), 27, 45), atol=1e-6)


@given(st.permutations(range(8)))
def test_the_order_of_the_bands_does_not_matter(order):
    wavelengths = np.array([660, 668, 675, 683, 690, 699, 705, 712])[list(order)]
    frame = pd.DataFrame([wavelengths / 1000], columns=wavelengths)
    assert_allclose(SpectralIndex("Carter5").fit_transform(frame)["carter5"], 695 / 670)


def test_counts_do_not_wrap():
    out = SpectralIndex(wavelengths=[670, 800]).fit_transform(np.array([[60000, 20000]], "u2"))
    assert out.dtype == np.float32
    assert out.tolist() == [[-0.5]]


def test_it_reads_no_bad_band_and_bridges_no_gap():
    X = sh.as_spectra([[0.1, 9.0, 0.3, 0.6, 9.0]], wavelengths=[665, 670, 675, 795, 900])
    X = X.assign_coords(good_band=("band", [True, False, True, True, True]))
    assert_allclose(SpectralIndex("sr").fit_transform(X), [[3]])


@pytest.mark.parametrize(
    ("name", "wavelengths", "message"),
    [
        ("ndvi", [550, 670, 750], "within 10 nm of 800 nm.*750 nm"),
        ("ndvi", [600, 740, 800], "within 10 nm of 670 nm"),
        ("ndvi", [1, 2, 3], "only numbers up to 3"),
        ("ndvi", None, "needs wavelengths"),
        ((668, 672), [550, 670, 750], "cannot tell apart"),
        ("nvdi", [550, 670, 800], "name='nvdi' is invalid.*'ndvi'"),
        ((1, 2, 3), [550, 670, 800], "pair of wavelengths"),
    ],
)
def test_refusals(name, wavelengths, message):
    with pytest.raises(ValueError, match=message):
        SpectralIndex(name, wavelengths=wavelengths).fit(np.ones((2, 3)))


def test_tolerance_admits_broad_bands():
    model = SpectralIndex(tolerance=50, wavelengths=[475, 560, 668, 717, 842])
    assert_allclose(model.fit_transform([[0.05, 0.1, 0.1, 0.1, 0.4]]), [[0.6]])


def test_an_index_that_depends_on_the_scale_warns_of_percent():
    with pytest.warns(UserWarning, match="savi needs reflectance from 0 to 1, and 1 pixels"):
        SpectralIndex("savi", wavelengths=[670, 800]).fit_transform([[5, 50]])


def test_missing_pixels_and_divisions_by_zero_give_nan():
    X = [[0, 0.5, 1], [0, 0, 1], [0.2, np.nan, 1], [0.2, 0.4, np.nan]]
    with pytest.warns(UserWarning, match="sr divides by zero in 2 pixels"):
        out = SpectralIndex("sr", wavelengths=[670, 800, 900]).fit_transform(X)
    assert_array_equal(out[:, 0], [np.nan, np.nan, np.nan, 2])


def test_brightness_and_one_wavelength():
    X = sh.as_spectra([[0.1, 0.3, 0.8]], wavelengths=[500, 510, 520])
    assert_allclose(SpectralIndex("brightness").fit_transform(X), [[0.4]])
    assert_allclose(SpectralIndex(505).fit_transform(X), [[0.2]])


@pytest.mark.parametrize("declared", [{}, {"_FillValue": 0, "scale_factor": 1e-4}])
def test_reading_two_bands_still_tells_a_dark_band_from_a_missing_pixel(declared):
    counts = np.random.default_rng(0).integers(1, 4000, (3, 4, 61)).astype("u2")
    counts[0, 0], counts[0, 1, 27], counts[0, 2, 1:] = 0, 0, 0
    X = sh.as_spectra(counts, wavelengths=np.linspace(400, 1000, 61)).assign_attrs(declared)
    out = SpectralIndex(670).fit_transform(X).values[0, :3, 0]
    assert_array_equal(out, [np.nan, 0, 0])


@pytest.mark.parametrize("more", [[], ["brightness"]])
def test_a_list_gives_each_index_under_its_name(pines, more):
    cube, names = pines[0][:9], ["ndvi", (750, 705), 550, "rep", *more]
    out = SpectralIndex(names).fit_transform(cube)
    assert out.band.values.tolist() == ["ndvi", "nd_750_705", "r_550", "rep", *more]
    for column, name in enumerate(names):
        assert_allclose(out[..., column], SpectralIndex(name).fit_transform(cube)[..., 0], 1e-3)
    with pytest.raises(ValueError, match="ndvi is listed twice"):
        SpectralIndex(["ndvi", "NDVI"]).fit(cube)


def test_a_division_by_zero_spoils_only_its_own_index():
    model = SpectralIndex(["sr", "ndvi", 900], wavelengths=[670, 800, 900])
    with pytest.warns(UserWarning, match="sr divides by zero in 1 pixels"):
        out = model.fit_transform([[0, 0.5, 1], [0.2, 0.4, np.inf]])
    assert_array_equal(out, [[np.nan, 1, 1], [np.nan] * 3])


def test_the_red_edge_position_is_the_middle_of_the_rise():
    nm = np.arange(600, 851, 5)
    X = 0.05 + 0.45 / (1 + np.exp(-(nm - np.array([[715], [720], [725]])) / 15))
    assert_allclose(
        SpectralIndex("rep", wavelengths=nm).fit_transform(X).T, [[715, 720, 725]], atol=3
    )


@pytest.mark.parametrize("dtype", ["f4", "u2", ">i2", "i4"])
@pytest.mark.parametrize("interleave", ["bip", "bil", "bsq"])
def test_every_layout_and_container_gives_the_same_index(tmp_path, interleave, dtype):
    values = np.random.default_rng(0).integers(1, 4000, (5, 530, 20)).astype(dtype)
    values[1, 3], values[2, 4, 6:] = 0, 0  # a border fill, and a pixel that is only dark
    nm = np.linspace(600, 850, 20)
    expected = np.apply_along_axis(lambda x: np.interp([800, 670], nm, x), 2, values)
    expected[1, 3] = np.nan
    axes = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}[interleave]
    stored = np.ascontiguousarray(values.transpose(axes)).transpose(np.argsort(axes))
    path = str(tmp_path / "scene.hdr")
    spectral.envi.save_image(path, values, interleave=interleave, metadata={"wavelength": nm})
    model = SpectralIndex([800, 670, 700], wavelengths=nm).fit(stored)
    file, masked = sh.read_envi(path), np.ma.array(stored, mask=False)
    for X in (stored, file, file.chunk(row=2), masked, stored[::-1].copy()[::-1]):
        assert_allclose(np.asarray(model.transform(X))[..., :2], expected, 1e-5)
