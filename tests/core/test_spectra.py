import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import skhyper as sh
from skhyper._core import Spectra


@settings(max_examples=100)
@given(
    st.lists(st.integers(1, 20), min_size=2, max_size=4),
    st.sampled_from(["u2", ">i2", "f4", "f8"]),
    st.data(),
)
def test_any_run_of_pixels_is_read_from_any_layout(shape, dtype, data):
    order = data.draw(st.permutations(range(len(shape))))
    values = (np.arange(np.prod(shape)) % 999).astype(dtype).reshape(shape).transpose(order)
    table = values.reshape(-1, values.shape[-1])
    start, stop = sorted(data.draw(st.integers(0, len(table))) for _ in range(2))
    assert_array_equal(Spectra.of(values).read(start, stop), table[start:stop])
    assert_array_equal(Spectra.of(values[::-1]).read(), values[::-1].reshape(table.shape))


def test_as_spectra_labels_without_copying():
    video, objects = np.ones((2, 3, 4, 5)), np.arange(12).reshape(3, 4)
    X = sh.as_spectra(video, wavelengths=range(400, 405), objects=objects)
    assert X.dims == ("frame", "row", "col", "band")
    assert (X.object.dims, X.wavelength.units) == (("row", "col"), "nm")
    assert np.shares_memory(X, video)
    with pytest.raises(ValueError, match=r"3 wavelengths .* for 5 bands"):
        sh.as_spectra(video, wavelengths=[1, 2, 3])
    with pytest.raises(ValueError, match="objects has the shape"):
        sh.as_spectra(video, objects=objects.T)


def test_as_spectra_takes_dataframes_masks_and_foreign_dimensions():
    assert sh.as_spectra(pd.DataFrame([[1, 2]], columns=["400", "5e2"])).wavelength[1] == 500
    assert np.isnan(sh.as_spectra(np.ma.masked_equal([[1, 2]], 2))[0, 1])
    raster = xr.DataArray(np.ones((2, 3, 4)), {"wavelength": [400, 500]}, ("wavelength", "y", "x"))
    X = sh.as_spectra(raster)
    assert (X.dims, X.wavelength.dims) == (("row", "col", "band"), ("band",))


def test_a_dimension_named_wavelength_keeps_its_name_while_it_holds_wavelengths():
    values = np.random.default_rng(0).random((3, 9, 9))
    X = xr.DataArray(values, {"wavelength": [400, 500, 600]}, ("wavelength", "y", "x"))
    assert sh.BandSelector((450, 700)).fit_transform(X).sel(wavelength=600).shape == (9, 9)
    assert sh.NAPCA(2).fit_transform(X).dims == ("band", "y", "x")
    assert sh.SNV().fit_transform(X[:, 0, 0]).dims == ("wavelength",)


def test_micrometers_become_nanometers():
    X = xr.DataArray([[0.0, 1.0]], {"wavelength": ("band", [0.4, 0.5])}, ("pixel", "band"))
    assert sh.BandSelector((400, 450)).fit(X).wavelengths_.tolist() == [400, 500]
    X.wavelength.attrs["units"] = "µm"
    assert_allclose(sh.BandResampler([425]).fit_transform(X), 0.25)


@pytest.mark.parametrize("columns", [None, ["0", "1"], ["a", "b"]])
def test_default_and_text_columns_are_no_wavelengths(columns):
    assert sh.SNV().fit(pd.DataFrame([[1, 2]], columns=columns)).wavelengths_ is None


def test_nullable_and_polars_frames():
    out = sh.SNV().fit_transform(pd.DataFrame([[1, 3], [pd.NA, 2]], dtype="Int64"))
    assert_array_equal(out, [[-1, 1], [np.nan, np.nan]])
    out = sh.SNV().fit_transform(pl.DataFrame({"400": [1.0], "500": [3.0]}))
    assert out.to_dicts() == [{"400": -1, "500": 1}]


def test_attributes_of_the_stored_numbers_do_not_outlive_them():
    X = sh.as_spectra([[1, 2]]).assign_attrs(units="counts", data_ignore_value=0, sensor="FX10")
    assert sh.SNV().fit_transform(X).attrs == {"sensor": "FX10"}
    assert sh.BandSelector().fit_transform(X).attrs == {"units": "counts", "sensor": "FX10"}


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        ("scan.hdr", "open_cube"),
        (xr.Dataset({"counts": ("band", [1])}), "pick one of its variables"),
        (np.ones((1,) * 5), "expected \\(pixels, bands\\)"),
        (np.ones((2, 2), complex), "Complex"),
        (xr.DataArray(np.ones((2, 2)), dims=("row", "col")), "none of them holds bands"),
        (pd.DataFrame({"label": ["leaf"], "400": [0.1]}), "leaf"),
    ],
)
def test_input_that_holds_no_spectra_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        sh.SNV().fit(X)


@pytest.mark.parametrize("key", ["_FillValue", "data_ignore_value"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_declared_no_data_value_is_missing(key, dtype):
    clean = sh.as_spectra(np.random.default_rng(0).integers(0, 99, (9, 9, 3)).astype("f4"))
    clean[:, 0] = np.nan
    X = clean.fillna(-9999).astype(dtype).assign_attrs({key: -9999})
    for step in (sh.NAPCA(2), sh.EdgePreservingFilter()):
        expected = step.fit_transform(clean)
        for form in (X, X.chunk(row=4)):
            assert_allclose(step.fit_transform(form), expected, atol=1e-4)
    assert len(sh.labeled_pixels(X, 1)[0]) == 72


def test_headers_as_instruments_write_them():
    assert (
        sh.SNV().fit(pd.DataFrame([[1, 2]], columns=["NIR.900 nm", "902.5nm"])).wavelengths_[1]
        == 902.5
    )
    assert sh.SNV().fit(pd.DataFrame([[0, 1, 2]]).iloc[:, 1:]).wavelengths_ is None
    assert sh.SNV().fit(pd.DataFrame([[1, 2]], columns=range(400, 402))).wavelengths_[1] == 401


def test_a_label_column_among_the_wavelengths_is_refused():
    frame = pd.DataFrame(np.eye(20), columns=range(400, 420)).assign(octane=1.0)
    with pytest.raises(ValueError, match=r"but for \['octane'\]"):
        sh.SavGol().fit(frame)


def test_every_kind_of_band_label_is_compared():
    X = np.random.default_rng(0).random((9, 9, 5))
    scores = sh.NAPCA(3).fit_transform(sh.as_spectra(X))
    with pytest.raises(ValueError, match="same order"):
        sh.SNV().fit(scores).transform(scores[..., ::-1])
    by_band = xr.DataArray(X, {"band": np.arange(400.0, 405)}, ("y", "x", "band"))
    with pytest.raises(ValueError, match="BandResampler"):
        sh.SNV().fit(by_band).transform(by_band[..., ::-1])
    frame = pd.DataFrame(X[0], columns=range(400, 405))
    for kind in (sh.EMSC, sh.ReflectanceCalibrator):
        with pytest.raises(ValueError, match="differ from those of X"):
            kind(frame.mean()[::-1]).fit(frame)


def test_an_inverse_restores_the_name_of_the_band_dimension():
    values = np.random.default_rng(0).random((9, 9, 3))
    X = xr.DataArray(values, {"wavelength": [400, 500, 600]}, ("y", "x", "wavelength"))
    model = sh.NAPCA().fit(X)
    xr.testing.assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_empty_dask_chunks_are_passed_over():
    X = sh.as_spectra(np.random.default_rng(0).random((9, 9, 3)))
    assert_allclose(
        sh.NAPCA().fit_transform(X.chunk(row=(0, 4, 0, 5))), sh.NAPCA().fit_transform(X)
    )


def test_a_label_column_under_a_placeholder_number_is_named():
    frame = pd.DataFrame(np.eye(21), columns=["99", *map(str, range(955, 1055, 5))])
    for call in (sh.SNV().fit, sh.as_spectra):
        with pytest.warns(sh.SkhyperWarning, match=r"columns \['99'\]"):
            call(frame)


def test_the_names_of_envi_count_with_their_spaces():
    header = {"reflectance scale factor": "10000", "data ignore value": "32767"}
    image = sh.as_spectra(np.array([[[5000, 2500], [32767, 32767]]], "i2")).assign_attrs(header)
    out = sh.BandSelector().fit_transform(image)
    np.testing.assert_array_equal(out, [[[0.5, 0.25], [np.nan, np.nan]]])
    assert not header.keys() & out.attrs.keys()


@pytest.mark.parametrize(("fill", "key"), [(-50, "data_gain_values"), (0, "data_offset_values")])
def test_a_border_is_missing_where_each_band_has_its_own_scale(tmp_path, fill, key):
    counts = np.random.default_rng(0).integers(100, 4000, (4, 5, 9), dtype=np.int16)
    counts[0], counts[1, 0, 1:] = fill, fill
    image = sh.as_spectra(counts).assign_attrs({key: np.linspace(1, 2, 9)})
    sh.write_envi(tmp_path / "a.hdr", image)
    opened = sh.read_envi(tmp_path / "a.hdr")
    for values in (sh.SNV().fit_transform(image), opened, opened[..., 2:4]):
        assert np.isnan(values[0]).all()
        assert np.isfinite(values[1:]).all()


@pytest.mark.parametrize("kind", [sh.MatchedFilter, sh.ACEDetector, sh.MSC, sh.EMSC])
def test_a_band_that_a_given_spectrum_flags_is_not_used(kind):
    X = sh.as_spectra(np.random.default_rng(0).random((50, 9)))
    with pytest.raises(ValueError, match="flags band 4"):
        kind(X[:1].assign_coords(good_band=("band", np.arange(9) != 4))).fit(X)


def test_an_index_finds_a_border_under_scales_by_band():
    counts = np.random.default_rng(0).integers(100, 4000, (2, 5, 9), dtype=np.int16)
    counts[0] = -50
    image = sh.as_spectra(counts, wavelengths=np.linspace(500, 900, 9))
    index = sh.SpectralIndex((800, 650)).fit_transform(image.assign_attrs(scales=range(1, 10)))
    assert np.isnan(index).all(axis=(1, 2)).values.tolist() == [True, False]


def test_the_fill_of_a_mask_lies_outside_it():
    model, mask = sh.SpectralAngleClassifier().fit(np.eye(2), [1, 2]), xr.DataArray([[1, -1]])
    found = sh.predict_map(model, np.eye(2)[None], mask=mask.assign_attrs(fill=-1))
    assert found.tolist() == [[1, 0]]
