import errno
import os
import signal
import subprocess
import sys
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from spectral.io import envi as spy

import skhyper as sh
from skhyper.io import _content, read_envi, write_envi
from skhyper.io._envi import _write

INTERLEAVES = ["bil", "bip", "bsq"]
MAP_INFO = ["UTM", 1, 1, 500000, 4000000, 30, 30, 33, "North", "WGS-84", "units=Meters"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def image(dtype="uint16", shape=(4, 5, 3), **attrs):
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    X = sh.as_spectra(values, wavelengths=450.5 + 100 * np.arange(shape[2]))
    return X.assign_attrs({"map_info": MAP_INFO} | attrs)


def rasterio_open(folder):
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(folder / "out.img")


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("interleave", INTERLEAVES)
@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "i4", "u4", "f4", ">f8", "i8"])
def test_spy_and_gdal_read_what_is_written(tmp_path, interleave, dtype):
    X = image(dtype)
    write_envi(tmp_path / "x.hdr", X, interleave=interleave)
    peer = spy.open(str(tmp_path / "x.hdr"))
    assert_array_equal(peer.asarray(), X)
    assert (peer.bands.centers, peer.bands.band_unit) == ([450.5, 550.5, 650.5], "Nanometers")
    assert peer.metadata["interleave"] == interleave
    with rasterio.open(tmp_path / "x.img") as peer:
        assert_array_equal(peer.read().transpose(1, 2, 0), X)
        assert peer.dtypes[0] == X.dtype.name
        assert peer.tags(2)["wavelength"] == "550.5"
        assert peer.crs.to_epsg() == 32633
        assert peer.xy(0, 0, offset="ul") == (500000, 4000000)


def test_gdal_reads_long_lists_and_long_text(tmp_path):
    write_envi(tmp_path / "x.hdr", image(shape=(2, 2, 3000), description="word " * 5000))
    with rasterio.open(tmp_path / "x.img") as peer:
        assert peer.tags(3000)["wavelength"] == "300350.5"


@pytest.mark.parametrize("mask_and_scale", [False, True])
def test_real_pairs_survive_a_round_trip(data_dir, tmp_path, mask_and_scale):
    headers = sorted((data_dir / "envi").glob("*.hdr"))
    assert len(headers) == 18
    for index, header in enumerate(headers):
        X = read_envi(header, mask_and_scale=mask_and_scale)
        write_envi(tmp_path / header.name, X, interleave=INTERLEAVES[index % 3])
        again = read_envi(tmp_path / header.name, mask_and_scale=mask_and_scale)
        if X.attrs.get("reflectance_scale_factor") == 1:
            del X.attrs["reflectance_scale_factor"]
        if "data_gain_values" in X.coords and (X.data_gain_values == 1).all():
            X = X.drop_vars(["data_gain_values", "data_offset_values"])
        xr.testing.assert_identical(again, X)
        assert again.dtype == X.dtype


@pytest.mark.parametrize("interleave", INTERLEAVES)
@pytest.mark.parametrize("source", ["memory", "file", "dask", "dask tiles", "bands first"])
def test_every_source_is_written_in_strips(tmp_path, monkeypatch, interleave, source):
    X = image(shape=(23, 70, 3))
    write_envi(tmp_path / "in.hdr", X, interleave="bsq")
    for name, size in {"_STRIP_BYTES": 900, "_TILE_BYTES": 1, "_DASK_BATCH_BYTES": 1}.items():
        monkeypatch.setattr(_content if "DASK" in name else _write, name, size)
    given = {
        "memory": X,
        "file": read_envi(tmp_path / "in.hdr"),
        "dask": read_envi(tmp_path / "in.hdr", chunks=5),
        "dask tiles": da.from_array(X.values, (7, 9, 2)),
        "bands first": X.transpose("band", "col", "row"),
    }[source]
    write_envi(tmp_path / "out.hdr", given, interleave=interleave)
    assert_array_equal(read_envi(tmp_path / "out.hdr"), X)


def test_a_lazy_file_is_not_loaded(tmp_path, monkeypatch):
    X = image(shape=(400, 100, 100), reflectance_scale_factor=2)
    write_envi(tmp_path / "in.hdr", X)
    lazy = read_envi(tmp_path / "in.hdr")
    lazy[:2].load()  # compiles
    monkeypatch.setattr(_write, "_STRIP_BYTES", 2**16)
    tracemalloc.start()
    write_envi(tmp_path / "out.hdr", lazy, interleave="bip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < lazy.nbytes / 4
    assert_array_equal(read_envi(tmp_path / "out.hdr"), X / 2)


@pytest.mark.parametrize("mask_and_scale", [False, True])
def test_values_are_not_scaled_twice(tmp_path, mask_and_scale):
    stored = sh.as_spectra(np.array([[[5000, 12000], [-9999, -9999]]], ">i2"))
    stored.attrs = {"data_ignore_value": -9999, "reflectance_scale_factor": 10000}
    stored.attrs |= {"header_offset": 4, "byte_order": 1, "bands": 99}
    write_envi(tmp_path / "a.hdr", stored)
    write_envi(tmp_path / "b.hdr", read_envi(tmp_path / "a.hdr", mask_and_scale=mask_and_scale))
    assert_array_equal(read_envi(tmp_path / "b.hdr"), np.float32([[[0.5, 1.2], [np.nan] * 2]]))


def test_masked_values_become_nan(tmp_path):
    write_envi(tmp_path / "x.hdr", np.ma.masked_equal(np.array([[[1, 2]]], "u2"), 2))
    assert_array_equal(
        read_envi(tmp_path / "x.hdr").values, np.float32([[[1, np.nan]]]), strict=True
    )


@pytest.mark.parametrize(
    ("attrs", "centers", "expected"),
    [
        ({"units": "1/cm"}, 2000, {"units": "1/cm"}),
        ({"units": "um"}, 2, {"units": "nm"}),
        ({"units": "nm", "assumed": 1}, 2000, {"units": "nm", "assumed": 1}),
    ],
)
def test_units_are_kept(tmp_path, attrs, centers, expected):
    coords = {"wavelength": ("band", [centers], attrs), "fwhm": ("band", [centers / 4])}
    write_envi(tmp_path / "x.hdr", image(shape=(1, 1, 1)).assign_coords(coords))
    X = read_envi(tmp_path / "x.hdr")
    assert (X.wavelength.item(), X.fwhm.item(), X.wavelength.attrs) == (2000, 500, expected)


def test_one_band_is_an_image_with_its_wavelength(tmp_path):
    write_envi(tmp_path / "x.hdr", image()[..., 1].rename(row="y", col="x").T)
    X = read_envi(tmp_path / "x.hdr")
    assert_array_equal(X, image()[..., 1:2])
    assert X.wavelength.item() == 550.5


def test_scores_keep_their_names(tmp_path):
    X = xr.DataArray(np.ones((1, 1, 2)), {"band": ["pc0", "pc1"]}, ("row", "col", "band"))
    write_envi(tmp_path / "x.hdr", X)
    xr.testing.assert_identical(read_envi(tmp_path / "x.hdr"), X)


def test_label_map_with_names_and_colors(tmp_path):
    attrs = {"class_names": ["none", "oak", "ash"], "class_colors": [(0, 0, 0), (0, 128, 0)]}
    labels = xr.DataArray([[0, 1], [2, 1]], dims=("row", "col"), attrs=attrs)
    write_envi(tmp_path / "x.hdr", labels.assign_attrs(map_info=MAP_INFO))
    again = read_envi(tmp_path / "x.hdr")
    assert_array_equal(again.values, np.uint8(labels), strict=True)
    assert again.class_names == ["none", "oak", "ash"]
    assert spy.open(str(tmp_path / "x.hdr")).metadata["class names"] == again.class_names
    with rasterio.open(tmp_path / "x.img") as peer:
        assert_array_equal(peer.read(1), labels)
        assert peer.colormap(1)[1] == (0, 128, 0, 255)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([["oak", ""], ["ash", "oak"]]), [[2, 0], [1, 2]]),
        (np.array([[True, False]]), [[1, 0]]),
        (np.int8([[-1, 3]]), [[-1, 3]]),
        (np.ma.masked_equal([[7, 300]], 7), [[0, 300]]),
        (da.from_array(np.array([[1], [2]]), 1), [[1], [2]]),
        (np.array([[2**40, 1]]), [[2**40, 1]]),
        (xr.DataArray([[0.5, 1.5]], dims=("row", "col")), [[[0.5], [1.5]]]),
    ],
)
def test_other_maps(tmp_path, labels, expected):
    write_envi(tmp_path / "x.hdr", labels)
    again = read_envi(tmp_path / "x.hdr")
    assert again.values.tolist() == expected
    if labels.dtype.kind == "U":
        assert again.class_names == ["Unclassified", "ash", "oak"]


def labeled(values, **attrs):
    return xr.DataArray(values, dims=("row", "col"), attrs=attrs)


def round_trip(folder, X):
    write_envi(folder / "out.hdr", X)
    return read_envi(folder / "out.hdr")


@pytest.mark.parametrize(
    ("classes", "fill", "ignored", "names"),
    [
        ([0, 1, 2], None, -1, ["Class 0", "Class 1", "Class 2"]),
        ([0, 1, 2], 255, 255, ["Class 0", "Class 1", "Class 2"]),
        ([1, 2, 3], None, 0, ["Unclassified", "Class 1", "Class 2", "Class 3"]),
        *(
            (["ash", "elm", "oak"], fill, 0, ["Unclassified", "ash", "elm", "oak"])
            for fill in (None, "none", -1, np.nan)
        ),
    ],
)
def test_a_predicted_map_keeps_its_classes_and_its_fill(tmp_path, classes, fill, ignored, names):
    codes = np.arange(30).reshape(5, 6) % 3
    X = sh.as_spectra(codes[..., None] + np.random.default_rng(0).normal(0, 0.01, (5, 6, 3)))
    model = sh.CLDA().fit(*sh.labeled_pixels(X, np.array(classes)[codes], background=None))
    again = round_trip(tmp_path, sh.predict_map(model, X, mask=X.row + X.col > 0, fill=fill))
    assert (again.class_names, again[0, 0]) == (names, ignored)
    assert len(sh.CLDA().fit(X, again).classes_) == 3
    with rasterio_open(tmp_path) as peer:
        assert np.flatnonzero(peer.read(1, masked=True).mask).tolist() == [0]


def test_masked_pixels_do_not_join_class_0(tmp_path):
    again = round_trip(tmp_path, np.ma.masked_equal(np.uint8([[0, 1, 2]]), 2))
    assert (again.values.tolist(), again.data_ignore_value) == ([[0, 1, -1]], -1)


def test_strings_are_numbered_by_their_class_names(tmp_path):
    attrs = {
        "class_names": ["oak", "elm", "ash"],
        "class_colors": [(9, 0, 0), (0, 9, 0), (0, 0, 9)],
    }
    labels = labeled([["ash", "oak", "yew", "elm"]], **attrs)
    again = round_trip(tmp_path, labels.where(labels != "elm"))
    assert (again.values.tolist(), again.data_ignore_value) == ([[2, 0, 3, -1]], -1)
    assert again.class_names == ["oak", "elm", "ash", "yew"]
    assert again.class_colors[:3] == ["#090000", "#000900", "#000009"]


def test_colors_survive_in_a_map_of_floats(tmp_path):
    colors = ["#000000", "#008000"]
    assert round_trip(tmp_path, labeled([[np.nan, 1]], class_colors=colors)).class_colors == colors


def test_a_plain_map_of_floats_is_an_image(tmp_path):
    write_envi(tmp_path / "out.hdr", np.array([[0.5, np.nan]]))
    with rasterio_open(tmp_path) as peer:
        assert_array_equal(peer.read(1), [[0.5, np.nan]])


@pytest.mark.parametrize("chunks", [None, 2])
def test_one_band_of_counts_is_no_label_map(tmp_path, chunks):
    X = image(default_bands=[3, 2, 1]).drop_vars("wavelength")
    write_envi(tmp_path / "x.hdr", X.assign_coords(data_gain_values=("band", [2, 3, 4])))
    again = round_trip(tmp_path, read_envi(tmp_path / "x.hdr", chunks=chunks)[..., 1])
    assert_array_equal(again, 3 * X[..., 1:2])
    assert "default_bands" not in again.attrs


def test_a_threshold_is_neither_scaled_nor_masked(tmp_path):
    band = image(reflectance_scale_factor=10000, data_ignore_value=0)[..., 0]
    again = round_trip(tmp_path, (band > 9).assign_attrs(band.attrs))
    assert_array_equal(again, band > 9)
    assert "data_ignore_value" not in again.attrs


@pytest.mark.parametrize("chunks", [None, 2])
def test_stored_values_keep_their_scale_until_they_are_divided(tmp_path, chunks):
    write_envi(tmp_path / "x.hdr", image(reflectance_scale_factor=10000, data_ignore_value=0))
    raw = read_envi(tmp_path / "x.hdr", mask_and_scale=False, chunks=chunks)
    selected = sh.BandSelector(keep=[(400, 600)]).fit_transform(raw)
    assert_array_equal(round_trip(tmp_path, selected), read_envi(tmp_path / "x.hdr")[..., :2])
    with pytest.raises(ValueError, match="still declares a scale"):
        write_envi(tmp_path / "out.hdr", (raw / 10000).assign_attrs(raw.attrs))


def test_table_becomes_a_library(tmp_path):
    table = pd.DataFrame([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], ["oak", "ash"], [450, 550, 650])
    write_envi(tmp_path / "x.hdr", table)
    assert names_in(tmp_path) == ["x.hdr", "x.sli"]
    peer = spy.open(str(tmp_path / "x.hdr"))
    assert (peer.names, peer.bands.centers) == (["oak", "ash"], [450, 550, 650])
    assert_array_equal(peer.spectra, table)
    assert_array_equal(read_envi(tmp_path / "x.sli"), table)


def meaning(labels):
    """The classes that a map gives to labeled_pixels, and whether fit takes it."""
    X = np.random.default_rng(0).random((*labels.shape, 2))
    try:
        learned = sh.SpectralAngleClassifier().fit(X, labels).classes_.tolist()
    except ValueError as error:
        learned = "background" in str(error) and "open"
    return sh.labeled_pixels(X, labels)[1].tolist(), learned


@pytest.mark.parametrize(
    "labels",
    [
        np.array([[0, 1, 2, 3]]),
        np.ma.masked_equal([[0, 1, 2, 3]], 3),
        np.ma.masked_equal([[0, 1, 2, 3]], 0),
        np.array([[True, False, True]]),
        labeled([[0, 1, 2, 9]], _FillValue=9),
        labeled([[0, 1, 2, -1]], fill=-1),
        labeled([[0, 1, 2, 3]], fill=0, unknown=3),
        labeled([[0, 1, 2]], class_names=["tray", "leaf", "stem"]),
        labeled([[0, 1, 2]], class_names={1: "leaf", 2: "stem"}),
        labeled([[0, 1, 2, 255]], class_names=["Unclassified", "a", "b"], data_ignore_value=255),
        labeled([[np.nan, 0, 1, 2]], class_names=["tray", "leaf", "stem"]),
        labeled([[-1, 1, 0]], fill=0),
    ],
)
def test_a_map_means_the_same_after_each_trip_through_a_file(tmp_path, labels):
    once = round_trip(tmp_path, labels).load()
    assert meaning(once) == meaning(round_trip(tmp_path, once)) == meaning(labels)
    once.to_netcdf(tmp_path / "map.nc")
    assert meaning(xr.load_dataarray(tmp_path / "map.nc", mask_and_scale=False)) == meaning(labels)


def test_rejected_pixels_stay_apart_from_missing_ones(tmp_path):
    again = round_trip(tmp_path, labeled([["oak", "unknown", "", "yew"]], unknown="unknown"))
    assert again.values.tolist() == [[1, 3, 0, 2]]
    assert (again.class_names, again.fill, again.unknown) == (
        ["Unclassified", "oak", "yew", "Unknown"],
        0,
        3,
    )


def test_made_up_names_do_not_split_a_class(tmp_path):
    named = labeled([[1, 2]], class_names=["Unclassified", "oak", "ash"])
    bare = round_trip(tmp_path, named.values)
    for maps in [bare, named], [named, bare]:
        assert sh.labeled_pixels([np.ones((1, 2, 3))] * 2, maps)[1].tolist() == [1, 2, 1, 2]


def test_a_legend_that_does_not_cover_the_map_is_left_out(tmp_path):
    with pytest.warns(sh.SkhyperWarning, match="do not cover"):
        again = round_trip(tmp_path, labeled([[1, 2]], class_names=["none", "oak"]))
    assert again.class_names[1:] == ["Class 1", "Class 2"]


def test_kind_says_what_a_map_holds(tmp_path):
    write_envi(tmp_path / "a.hdr", np.array([[500, 900]]), kind="image")
    write_envi(tmp_path / "b.hdr", np.array([[[1.0], [np.nan]]]), kind="classes")
    assert read_envi(tmp_path / "a.hdr").values.tolist() == [[[500], [900]]]
    assert read_envi(tmp_path / "b.hdr").values.tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="whole numbers"):
        write_envi(tmp_path / "c.hdr", np.array([[0.5]]), kind="classes")


@pytest.mark.parametrize("key", ["nodata", "missing_value", "_FillValue"])
def test_a_scale_and_no_data_under_other_names_reach_gdal(tmp_path, key):
    X = image("i2", scale_factor=0.5, add_offset=3.0, fill_value=-5, **{key: -9999})
    X[0, 0], X[1, 1] = -9999, -5
    assert_array_equal(round_trip(tmp_path, X), (X * 0.5 + 3).where(X >= 0))
    with rasterio_open(tmp_path) as peer:
        assert (peer.scales[0], peer.offsets[0], peer.read(masked=True).mask.sum()) == (0.5, 3, 6)


@pytest.mark.parametrize("name", ["map.tif", "MAP.TIFF", "map.nc", "map.png"])
def test_another_format_is_not_faked(tmp_path, name):
    with pytest.raises(ValueError, match="another format"):
        write_envi(tmp_path / name, image())


def test_text_stays_text(tmp_path):
    X = image(description="21 °C}\nbands = 9\n; {", note="a\nlines = 1")
    X = X.assign_coords(band_name=("band", ["a, b", "c}", ""]))
    with pytest.warns(UserWarning, match="description, note, band names"):
        write_envi(tmp_path / "x.hdr", X)
    again = read_envi(tmp_path / "x.hdr")
    assert again.description == "21 °C)\nbands = 9\n; ("
    assert again.note == "a lines = 1"
    assert again.band_name.values.tolist() == ["a; b", "c)", ""]
    assert spy.open(str(tmp_path / "x.hdr")).shape == X.shape
    with rasterio.open(tmp_path / "x.img") as peer:
        assert (peer.height, peer.width, peer.count) == X.shape


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("texts")


TEXT = st.lists(st.sampled_from([*"{},;=#\n\r\0 ", "lines = 1"]) | st.text(max_size=3)).map("".join)


@settings(max_examples=100)
@given(TEXT, TEXT, TEXT, st.lists(TEXT, min_size=3, max_size=3))
def test_no_text_breaks_the_header(folder, description, key, value, names):
    X = image(description=description, **{"x" + key: value}, last="here")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        write_envi(folder / "x.hdr", X.assign_coords(band_name=("band", names)))
    again = read_envi(folder / "x.hdr")
    assert_array_equal(again, X)
    assert (again.last, again.band_name.size) == ("here", 3)
    assert_array_equal(again.wavelength, X.wavelength)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((2, 2, 2, 2)), {}, "frame by frame"),
        (np.ones((0, 2, 2)), {}, "empty"),
        (np.ones((2, 2, 2), complex), {}, "real numbers"),
        (np.ones((2, 2, 2)), {"interleave": "lib"}, "interleave='lib'"),
        (xr.DataArray([[1]], attrs={"class_colors": ["reddish"]}), {}, "class_colors"),
        (np.array([["oak", 1]], object), {}, "strings only"),
        (image(reflectance_scale_factor="big"), {}, "reflectance_scale_factor='big'"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, X, options, message):
    with pytest.raises(ValueError, match=message):
        write_envi(tmp_path / "x.hdr", X, **options)
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    ("paths", "files"),
    [
        (["x.raw", "x.hdr"], ["x.hdr", "x.raw"]),
        (["x.bil.hdr"], ["x.bil", "x.bil.hdr"]),
        (["x", "x.hdr", "x"], ["x", "x.hdr"]),
        (["x.v1", "x.v2"], ["x.v1", "x.v1.hdr", "x.v2", "x.v2.hdr"]),
        (["x.raw", "x.img"], ["x.hdr", "x.img", "x.img.hdr", "x.raw"]),
        (["x.hdr", "x"], ["x.hdr", "x.img"]),
    ],
)
def test_names_of_the_pair(tmp_path, paths, files):
    for index, path in enumerate(paths):
        write_envi(tmp_path / path, image(shape=(index + 1, 2, 2)))
    assert names_in(tmp_path) == files
    assert len(read_envi(tmp_path / paths[-1])) == len(paths)
    for file in files:
        read_envi(tmp_path / file)


def test_the_header_of_a_binary_with_a_rare_ending_is_not_taken(tmp_path):
    write_envi(tmp_path / "x.hdr", image())
    (tmp_path / "x.img").rename(tmp_path / "x.spe")
    write_envi(tmp_path / "x.dat", np.ones((1, 1, 1)))
    assert_array_equal(read_envi(tmp_path / "x.spe"), image())
    assert read_envi(tmp_path / "x.dat").item() == 1


def test_gdal_forgets_the_file_that_was_replaced(tmp_path):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 0, 0, -30, 0)}
    with rasterio.open(tmp_path / "out.img", "w", "ENVI", 2, 2, 1, dtype="uint8", **place) as old:
        old.nodata, old.scales = 3, [0.5]
    write_envi(tmp_path / "out.img", image())
    with rasterio_open(tmp_path) as peer:
        assert (peer.nodata, peer.scales) == (None, (1, 1, 1))


def test_swapped_arguments(tmp_path):
    with pytest.raises(TypeError, match=r"write_envi\(path, X\)"):
        write_envi(image(), tmp_path / "x.hdr")


def test_an_unrelated_file_is_not_overwritten(tmp_path):
    (tmp_path / "x.img").write_text("a disk image")
    with pytest.raises(FileExistsError, match=r"x\.img exists"):
        write_envi(tmp_path / "x.hdr", image())
    assert (tmp_path / "x.img").read_text() == "a disk image"


@posix
@pytest.mark.parametrize("chunks", [None, 2])
def test_overwriting_the_file_that_is_being_read(tmp_path, chunks):
    write_envi(tmp_path / "x.hdr", image())
    (tmp_path / "x.img").chmod(0o600)
    X = read_envi(tmp_path / "x.hdr", chunks=chunks)
    write_envi(tmp_path / "x.hdr", X[..., 1:], interleave="bsq")
    assert_array_equal(read_envi(tmp_path / "x.hdr"), image()[..., 1:])
    assert_array_equal(X, image())
    assert names_in(tmp_path) == ["x.hdr", "x.img"]
    assert (tmp_path / "x.img").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("n_renames", range(3))
def test_an_error_at_any_rename_leaves_one_whole_pair(tmp_path, monkeypatch, n_renames):
    write_envi(tmp_path / "x.hdr", image())
    replace, calls = os.replace, iter(range(99))

    def interrupted(source, target):
        if next(calls) == n_renames:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_envi(tmp_path / "x.hdr", image("f4") + 1, interleave="bsq")
    assert names_in(tmp_path) == ["x.hdr", "x.img"]
    assert_array_equal(read_envi(tmp_path / "x.hdr"), image() + (n_renames == 2))


KILLED_WRITES = """
import os, signal, sys
import numpy as np
from skhyper.io import write_envi

for step in range(4):
    if (child := os.fork()) == 0:
        replace, calls = os.replace, iter(range(1, 9))
        def die(*paths):
            if paths:
                replace(*paths)
            if not paths or next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        os.replace = die
        if step == 0:
            os.fsync = lambda file: die()
        write_envi(f"{sys.argv[1]}/{step}/x.hdr", np.ones((2, 5, 3), "f4"), interleave="bsq")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@posix
def test_a_write_killed_at_any_step_leaves_one_whole_pair(tmp_path):
    for step in range(4):
        (tmp_path / str(step)).mkdir()
        write_envi(tmp_path / str(step) / "x.hdr", image())
    run = subprocess.run([sys.executable, "-c", KILLED_WRITES, tmp_path], capture_output=True)
    assert run.stdout.split() == [b"%d" % -signal.SIGKILL] * 4, run.stderr
    for step in range(4):
        folder = tmp_path / str(step)
        for name in ("x.hdr", "x.img"):
            with warnings.catch_warnings(record=True, action="always") as caught:
                X = read_envi(folder / name)
            assert_array_equal(X, image() if step < 2 else np.ones((2, 5, 3)))
            assert len(caught) == (0 < step < 3)
        # Other programs see a whole pair, or miss a file; never a mixed pair.
        assert ({"x.hdr", "x.img"} <= set(names_in(folder))) == (step in (0, 3))
        expected = X.values
        write_envi(folder / "x.hdr", X, interleave="bip")
        assert_array_equal(read_envi(folder / "x.hdr"), expected)
        assert names_in(folder) == ["x.hdr", "x.img"]


@posix
def test_running_out_of_room_leaves_the_earlier_pair(tmp_path):
    import resource

    write_envi(tmp_path / "x.hdr", image())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            write_envi(tmp_path / "x.hdr", np.ones((100, 100, 100)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(OSError, match=r"bytes, and .* are free"):
        write_envi(tmp_path / "x.hdr", np.broadcast_to(0.0, (10**6, 10**6, 1000)))
    assert_array_equal(read_envi(tmp_path / "x.hdr"), image())
    assert names_in(tmp_path) == ["x.hdr", "x.img"]
