"""Which axis holds the bands, what their wavelengths are, and which are bad."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import skhyper as sh

AXIS = np.linspace(420.5, 990.5, 20)
RNG = np.random.default_rng(0)
LABELS = np.indices((12, 15))[1] // 5 + 1
VALUES = RNG.uniform(0.2, 0.7, (3, 20))[LABELS - 1] + RNG.normal(0, 0.03, (12, 15, 20))


def flagged(band=None, level=None):
    X = sh.as_spectra(VALUES.copy(), wavelengths=AXIS)
    if level is not None:
        X[..., band] = level
    return X.assign_coords(good_band=("band", np.arange(20) != band))


@pytest.mark.parametrize("dim", ["bands", "Wavelengths", "wavelength_3d", "channel"])
@pytest.mark.parametrize("grid", [("latitude", "longitude"), ("downtrack", "crosstrack")])
def test_the_band_dimension_is_found_under_its_usual_names(dim, grid):
    X = xr.DataArray(np.moveaxis(VALUES, -1, 0), dims=(dim, *grid))
    assert_allclose(sh.SNV().fit_transform(X).transpose(*grid, dim), sh.SNV().fit_transform(VALUES))
    with pytest.raises(ValueError, match="none of them holds bands"):
        sh.SNV().fit(X.rename({dim: "k"}))


@pytest.mark.parametrize(
    ("coords", "attrs"),
    [
        ({"wavelengths": AXIS, "good_wavelengths": 1.0 * (AXIS < 980)}, {}),
        ({"wl": AXIS / 1000, "bbl": 1 * (AXIS < 980)}, {"wavelength_units": "Micrometers"}),
        ({"band": np.arange(1, 21)}, {"wavelength": AXIS, "bbl": "{" + "1, " * 19 + "0}"}),
        ({"band": AXIS, "good_band": AXIS < 980}, {}),
    ],
)
def test_wavelengths_and_flags_are_found_and_follow_a_selection(coords, attrs):
    coords = {name: ("band", values) for name, values in coords.items()}
    X = xr.DataArray(VALUES, coords, ("y", "x", "band"), attrs=attrs)
    for part, expected in [(X, AXIS[:19]), (X[..., ::-1][..., :7], AXIS[:-8:-1][1:])]:
        assert_allclose(sh.SNV().fit(sh.BandSelector().fit_transform(part)).wavelengths_, expected)
        assert_allclose(sh.as_spectra(part).wavelength[sh.as_spectra(part).good_band], expected)


@pytest.mark.parametrize("form", ["X{}", "{} nm", "R_{}", "{} (nm)", "nm{}", "comma", "um"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_labels_that_share_a_pattern_are_the_axis(form, frame):
    special = {"comma": lambda w: str(w).replace(".", ","), "um": lambda w: f"{w / 1000:g} µm"}
    table = dict(zip(map(special.get(form, form.format), AXIS), VALUES[0].T, strict=True))
    assert_allclose(sh.SNV().fit(frame(table)).wavelengths_, AXIS)
    with pytest.raises(ValueError, match=r"but for \['id', 'fat'\]"):
        sh.SNV().fit(frame({"id": ["a"] * 15} | table | {"fat": np.ones(15)}))


def test_other_axes_and_positions():
    def bands(columns):
        return sh.base.Spectra.of(pd.DataFrame([np.arange(len(columns))], columns=columns)).bands

    assert bands(["4000 cm-1", "3996 cm-1"]).units == "1/cm"
    assert bands(["-10", "-5", "0", "5"]).wavelengths.tolist() == [-10, -5, 0, 5]
    for counting in ([0, 1, 2, 4, 900], ["band-1", "band-2"], ["x0", "x1", "x2"], [1.0, 3.0]):
        assert bands(counting).wavelengths is None


def test_derived_features_side_by_side_are_no_stray_columns():
    X = pd.DataFrame(VALUES[0], columns=AXIS)
    union = make_union(sh.SNV(), sh.SpectralIndex(tolerance=20), sh.EMSC(output="coefficients"))
    model = make_pipeline(union, sh.SNV()).set_output(transform="pandas")
    assert model.fit_transform(X).shape == (15, 25)


@pytest.mark.parametrize("title", ["Batch 7" + "," * 19, "Batch 7"])
def test_a_title_row_above_the_header_is_named(title):
    text = f"{title}\n{pd.DataFrame(VALUES[0], columns=AXIS).to_csv(index=False)}"
    with pytest.raises(ValueError, match=r"title row.*skiprows=1"):
        sh.SavGol().fit(pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(sh.SNV(), SVC()),
        make_pipeline(sh.SavGol(5), sh.EMSC(), sh.NAPCA(4), sh.EdgePreservingFilter(), SVC()),
        make_pipeline(sh.Absorbance(), sh.Pixelwise(PCA(3)), sh.CLDA()),
        make_pipeline(sh.BandResampler([500, 690, 900]), sh.SpectralAngleClassifier()),
    ],
)
def test_what_a_bad_band_holds_changes_no_score_and_costs_no_pixel(model):
    model.fit(*sh.labeled_pixels(flagged(9, np.nan), LABELS))
    maps = [
        sh.predict_map(model, X, method="decision_function")
        for X in (flagged(9, np.nan), flagged(9, 77.0), flagged())
    ]
    assert np.isfinite(maps[0]).all()
    assert_array_equal(maps[0], maps[1])
    assert_array_equal(maps[0], maps[2])
    with pytest.raises(ValueError, match=r"needs band 3 \(510.5 nm\), which X flags as bad"):
        sh.predict_map(model, flagged(3))


def test_joined_images_keep_every_flag_and_all_bad_is_refused():
    X, y = sh.labeled_pixels([flagged(2, np.nan), VALUES, flagged(7, np.nan)], [LABELS] * 3)
    assert (np.flatnonzero(~X.good_band.values).tolist(), len(y)) == ([2, 7], 3 * LABELS.size)
    with pytest.raises(ValueError, match="flags all of them as bad"):
        sh.SNV().fit(flagged().assign_coords(good_band=("band", [False] * 20)))


def test_a_band_that_a_step_does_not_use_may_be_missing_or_flagged_later():
    for step in (sh.BandResampler([500, 600]), sh.SpectralIndex((500, 600), tolerance=20)):
        expected = step.fit_transform(flagged())
        assert_array_equal(step.transform(flagged(15, np.nan)), expected)
        assert_array_equal(step.transform(flagged(15, np.nan).drop_vars("good_band")), expected)


@pytest.mark.parametrize("named_by", ["coordinate", "rioxarray"])
def test_named_bands_in_another_order_are_refused(named_by):
    values, y = np.random.default_rng(0).random((6, 6, 4)), np.eye(6, dtype=int) + 1
    names = ("blue", "green", "red", "nir")
    image = xr.DataArray(values, {"band": list(names)}, ("y", "x", "band"))
    turned = image[..., ::-1]
    if named_by == "rioxarray":
        image = image.assign_coords(band=[1, 2, 3, 4]).assign_attrs(long_name=names)
        turned = image.copy(data=turned.values).assign_attrs(long_name=names[::-1])
    model = sh.CLDA().fit(*sh.labeled_pixels([image, image], [y, y]))
    assert_array_equal(model.predict(image), model.predict(values))
    for call in (
        lambda: model.predict(turned),
        lambda: sh.labeled_pixels([image, turned], [y, y]),
        lambda: sh.object_spectra([image, turned], [y, y]),
        lambda: sh.MatchedFilter(turned[0, :1]).fit(image),
        lambda: sh.ReflectanceCalibrator(turned).fit(image),
    ):
        with pytest.raises(ValueError, match=r"nir.*order"):
            call()


@pytest.mark.parametrize("form", ["Band {k} ({w}.5 nm)", "b{k}_{w}.5nm", "x{w}_5", "refl_{k}"])
def test_labels_with_a_number_beside_the_wavelength_or_none(form):
    centers = np.arange(900, 1000, 10)
    labels = [form.format(k=k, w=w) for k, w in enumerate(centers, 1)]
    frame = pd.DataFrame([centers / 1000], columns=labels)
    found = sh.SNV().fit(frame).wavelengths_
    assert_array_equal(found, centers + 0.5 if "{w}" in form else None)
    with pytest.raises(ValueError, match="fat"):
        sh.SNV().fit(frame.assign(fat=1.0))


@pytest.mark.parametrize(
    "grid", [("northing", "easting"), ("lines", "samples"), ("rows", "cols"), ("height", "width")]
)
def test_an_axis_of_the_image_is_never_taken_for_the_bands(grid):
    with pytest.raises(ValueError, match="band"):
        sh.SNV().fit(xr.DataArray(np.ones((3, 4, 5)), dims=("k", *grid)))
    image = xr.DataArray(np.ones((3, 4, 5)), dims=("number_of_bands", *grid))
    assert sh.as_spectra(image).shape == (4, 5, 3)


@pytest.mark.parametrize("dim", ["frame", "pixel"])
def test_concatenated_images_keep_every_flag_and_need_the_same_wavelengths(dim):
    values = np.random.default_rng(0).random((3, 4, 6) if dim == "frame" else (4, 6))
    part = sh.as_spectra(values, wavelengths=np.arange(500.0, 560, 10))
    parts = [part.assign_coords(good_band=("band", np.arange(6) != bad)) for bad in (1, 4)]
    options = {"coords": "different", "compat": "equals"}
    joined, good = xr.concat(parts, dim, **options), [0, 2, 3, 5]
    out = sh.SNV().fit_transform(joined)
    assert_allclose(out[..., good], sh.SNV().fit_transform(joined.values[..., good]))
    assert sh.BandSelector().fit_transform(out).wavelength.values.tolist() == [500, 520, 530, 550]
    shifted = part.assign_coords(wavelength=part.wavelength + 5)
    with pytest.raises(ValueError, match="BandResampler"):
        sh.SNV().fit(xr.concat([part, shifted], dim, **options))


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        make_pipeline(StandardScaler(), SVC()),
        make_pipeline(StandardScaler(), sh.CLDA()),
        make_pipeline(sh.Absorbance(), PCA(3), KNeighborsClassifier()),
        RandomForestClassifier(5, random_state=0),
    ],
)
def test_a_stock_model_needs_no_step_for_bad_bands_without_values(model):
    labels = np.indices((8, 12))[1] // 4 + 1
    rng = np.random.default_rng(0)
    values = rng.uniform(0.2, 0.8, (4, 10))[labels] + rng.normal(0, 0.01, (8, 12, 10))
    values[..., 3], values[::2, :, 6] = np.nan, np.nan
    cube = sh.as_spectra(values).assign_coords(good_band=("band", ~np.isin(range(10), [3, 6])))
    X, y = sh.labeled_pixels(cube, labels)
    model.fit(X, y)
    assert np.array_equal(sh.predict_map(model, cube), labels)
    expected = getattr(model, "predict_proba", None) or model.decision_function
    found = sh.predict_map(model, cube, method=expected.__name__).values.reshape(-1, 3)
    assert np.allclose(found, expected(X), atol=1e-6)
