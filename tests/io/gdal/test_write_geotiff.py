import os
import signal
import subprocess
import sys
import tracemalloc
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import skhyper as sh
from skhyper.io._gdal import _write

MAP_INFO = ["UTM", 1, 1, 500000, 4000000, 30, 30, 33, "North", "WGS-84"]
VALUES = np.random.default_rng(0).random((40, 50, 4), "f4")
CUBE = sh.as_spectra(VALUES, wavelengths=[450.5, 550, 650, 800]).assign_attrs(map_info=MAP_INFO)
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tif"


def labeled(values, **attrs):
    return xr.DataArray(values, dims=("row", "col"), attrs={"map_info": MAP_INFO, **attrs})


def categories(path):
    """The class names as GDAL reads them, which QGIS shows."""
    rasterio.shutil.copy(path, vrt := path.with_suffix(".vrt"), driver="VRT")
    return [one.text for one in ElementTree.parse(vrt).iter("Category")]


def test_gdal_reads_an_image_with_all_that_it_declares(path):
    X = CUBE.where(CUBE.row > 0).assign_attrs(CUBE.attrs, sensor="a & <b>", gains=[1, 2.5])
    X = X.assign_coords(fwhm=("band", [5, 6, 7, 8]), good_band=("band", [True, False, True, True]))
    sh.write_geotiff(path, X)
    with rasterio.open(path) as file:
        assert_array_equal(file.read().transpose(1, 2, 0), X)
        assert (file.crs.to_epsg(), file.xy(0, 0)) == (32633, (500015, 3999985))
        assert (file.profile["compress"], (file.read_masks(1) == 0).sum()) == ("deflate", 50)
        assert (file.tags(1)["wavelength"], file.tags(2)["bbl"]) == ("450.5", "0")
        assert file.tags(1, "IMAGERY") == {"CENTRAL_WAVELENGTH_UM": "0.4505", "FWHM_UM": "0.005"}
    again = sh.open_cube(path)
    assert_array_equal(again, X)
    assert (again.sensor, again.gains) == ("a & <b>", [1, 2.5])
    for name in ("wavelength", "fwhm", "good_band"):
        assert_array_equal(again[name], X[name])
    assert os.listdir(path.parent) == ["out.tif"]


def test_scores_keep_their_names_and_wavenumbers_their_unit(path):
    sh.write_geotiff(path, scores := sh.NAPCA(2).fit_transform(CUBE))
    assert_array_equal(sh.open_cube(path).band, scores.band)
    sh.write_geotiff(
        path, CUBE.assign_coords(wavelength=CUBE.wavelength.assign_attrs(units="1/cm"))
    )
    assert sh.open_cube(path).wavelength.attrs == {"units": "1/cm"}


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "u4", "i8", "f2", "f8", "?"])
def test_every_type_and_four_bytes_a_pixel_are_no_picture(path, dtype):
    values = (VALUES * 3).astype("i1").astype(dtype)
    sh.write_geotiff(path, values)
    assert_array_equal(sh.open_cube(path), values)


def test_counts_keep_their_scale_and_no_data(path):
    counts = np.where(VALUES < 0.1, -9999, VALUES * 1e4).astype("i2")
    attrs = {"reflectance_scale_factor": 1e4, "data_ignore_value": -9999}
    sh.write_geotiff(path, CUBE.copy(data=counts).assign_attrs(attrs))
    with rasterio.open(path) as file:
        assert (file.dtypes[0], file.scales[0], file.nodata) == ("int16", 1e-4, -9999)
    assert_allclose(sh.open_cube(path), np.where(VALUES < 0.1, np.nan, counts / 1e4), rtol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [rasterio.Affine(1.7, 2.5, 5e5, 1, -4.3, 4e6), rasterio.Affine(2, 0, 5e5, 0, 2, 4e6)],
)
@pytest.mark.parametrize("epsg", [32633, 8857])
def test_any_grid_is_kept(path, transform, epsg):
    with rasterio.open(path, "w", "GTiff", 50, 40, 4, epsg, transform, "float32") as file:
        file.write(VALUES.transpose(2, 0, 1))
    sh.write_geotiff(path, sh.open_cube(path)[30:2:-3, 5::2])
    with rasterio.open(path) as file:
        assert_allclose(file.xy(1, 2), transform * (9.5, 27.5), rtol=1e-13)
        assert (file.crs.to_epsg(), file.read(1)[1, 2]) == (epsg, VALUES[27, 9, 0])


@pytest.mark.parametrize(
    ("labels", "stored", "names", "no_data"),
    [
        (
            labeled([["oak", "", "Äsche & <b>"]]),
            [1, 0, 2],
            ["Unclassified", "oak", "Äsche & <b>"],
            0,
        ),
        (labeled([[0, 1, -1]], fill=-1), [0, 1, 255], ["Class 0", "Class 1"], 255),
        (
            labeled([[0, 1, 2]], fill=0, unknown=2),
            [0, 1, 2],
            ["Unclassified", "Class 1", "Unknown"],
            0,
        ),
        (labeled([[1, 0, np.nan]], class_names=["a", "b"]), [1, 0, 255], ["a", "b"], 255),
        (labeled([[True, False]]), [1, 0], ["False", "True"], None),
        (labeled([[-1, 1]]), [-1, 1], [], None),
    ],
)
def test_a_class_map_as_qgis_shows_it(path, labels, stored, names, no_data):
    sh.write_geotiff(path, labels)
    with rasterio.open(path) as file:
        assert (file.read(1).tolist(), file.nodata, categories(path)) == ([stored], no_data, names)
    path.with_name("out.tif.aux.xml").unlink(missing_ok=True)
    again = sh.open_cube(path)
    assert (again.values.tolist(), again.attrs.get("class_names", [])) == ([stored], names)
    assert again.attrs.get("unknown") == labels.attrs.get("unknown")


def test_a_legend_goes_from_labels_to_the_map_file_and_back(path):
    y = labeled((VALUES[..., 0] > 0.5) + 300, class_names={300: "oak", 301: "ash"})
    y.attrs["class_colors"] = {300: "green", 301: "#102030"}
    model = sh.CLDA().fit(*sh.labeled_pixels(CUBE, y))
    sh.write_geotiff(path, sh.predict_map(model, CUBE))
    with rasterio.open(path) as file:
        assert (file.colormap(1)[301], categories(path)[301]) == ((16, 32, 48, 255), "ash")
    again = sh.open_cube(path)
    assert (again.class_colors[300:], again.class_names[300:]) == (
        ["#008000", "#102030"],
        ["oak", "ash"],
    )
    assert sh.CLDA().fit(CUBE, again).classes_.tolist() == [300, 301]


def test_a_bare_zero_stays_open(path):
    sh.write_geotiff(path, (VALUES[..., 0] * 3).astype(int))
    with pytest.raises(ValueError, match="does not say whether 0"):
        sh.CLDA().fit(CUBE, sh.open_cube(path))


def test_the_names_of_an_earlier_map_go_with_it(path):
    sh.write_geotiff(path, labeled([["oak"]]))
    sh.write_geotiff(path, labeled([[0.5]]))
    assert (os.listdir(path.parent), sh.open_cube(path).values.tolist()) == (["out.tif"], [[[0.5]]])


@pytest.mark.parametrize("source", ["file", "dask", "bands first"])
def test_an_image_is_written_in_strips(tmp_path, path, monkeypatch, source):
    values = np.tile(VALUES, (20, 3, 5))
    np.save(tmp_path / "in.npy", values)
    X = {
        "file": sh.open_cube(tmp_path / "in.npy"),
        "dask": da.from_array(values, (37, 70, 7)),
        "bands first": sh.as_spectra(values).T,
    }[source]
    monkeypatch.setattr(_write, "_STRIP_BYTES", 2**16)
    sh.write_geotiff(path, X[:20] if source != "bands first" else CUBE)  # imports
    tracemalloc.start()
    sh.write_geotiff(path, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source == "dask" or peak < values.nbytes / 5
    assert_array_equal(sh.open_cube(path), values)


@pytest.mark.parametrize(
    ("name", "X", "message"),
    [
        ("a.png", CUBE, "end it with .tif"),
        ("a.tif", CUBE[0], "is a table"),
        ("a.tif", VALUES[None], "frame"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, name, X, message):
    with pytest.raises(ValueError, match=message):
        sh.write_geotiff(tmp_path / name, X)
    assert not os.listdir(tmp_path)


KILLED_WRITE = """
import os, signal, sys
import dask.array as da, numpy as np, skhyper as sh
from skhyper.io import _content

def block(values, block_id):
    if block_id[0] == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return values

_content._DASK_BATCH_BYTES = 1
sh.write_geotiff(sys.argv[1], da.ones((1024, 50, 3), chunks=256).map_blocks(block, dtype=float))
"""


@posix
def test_a_killed_write_leaves_the_earlier_file(path):
    sh.write_geotiff(path, labeled([["oak"]]))
    assert subprocess.run([sys.executable, "-c", KILLED_WRITE, path]).returncode == -signal.SIGKILL
    assert sh.open_cube(path).values.tolist() == [[1]]
    assert path.with_name("out.tif.aux.xml").exists()
    sh.write_geotiff(path, CUBE)
    assert os.listdir(path.parent) == ["out.tif"]


@posix
@pytest.mark.parametrize("repeats", [1, 20])
def test_running_out_of_room_leaves_the_earlier_file(path, repeats):
    import resource

    sh.write_geotiff(path, CUBE[:2])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, limits[1]))
    try:
        with pytest.raises(OSError, match="could not be written whole"):
            sh.write_geotiff(path, np.tile(VALUES, (repeats, 1, 1)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_array_equal(sh.open_cube(path), CUBE[:2])
    assert os.listdir(path.parent) == ["out.tif"]
