import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import skhyper as sh
from skhyper.io import _tiled
from skhyper.io._gdal._array import GdalArray

PLACE = rasterio.Affine(2, 0, 500000, 0, -2, 4000000)
COUNTS = np.random.default_rng(0).integers(1, 999, (50, 70, 9), dtype="i2")
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
LAYOUTS = [
    {},
    TILES | {"interleave": "band"},
    {"compress": "lzw", "interleave": "band", "blockysize": 3},
    TILES | {"compress": "deflate"},
    {"endianness": "big"},
]


def by_gdal(path, values=COUNTS, edit=None, driver="GTiff", **options):
    bands = np.moveaxis(values, -1, 0)
    shape = bands.shape[::-1]
    with rasterio.open(path, "w", driver, *shape, 32633, PLACE, values.dtype, **options) as file:
        file.write(bands)
        if edit:
            edit(file)
    return path


def test_enmap_tiles_are_what_rasterio_gives(data_dir):
    paths = sorted((data_dir / "enmap-potsdam").glob("*/*.tif"))
    assert len(paths) == 36
    for path in paths:
        X = sh.open_cube(path)
        with rasterio.open(path) as file:
            stored = file.read(masked=True).filled(np.nan).transpose(1, 2, 0)
            assert_allclose(X, stored * file.scales, rtol=1e-6)
            assert (X.rio.crs, X.rio.transform()) == (file.crs, file.transform)
            tags = [file.tags(band) for band in file.indexes]
        for name, key in {"wavelength": "wavelength", "fwhm": "fwhm", "good_band": "bbl"}.items():
            if len(tags) > 1:
                assert_array_equal(X[name], [float(own[key]) for own in tags])


def test_real_files_with_wavelengths_in_a_domain(data_dir):
    envi, imagery = (
        sh.open_cube(data_dir / "containers" / f"{name}_domain.tif")
        for name in ("envi", "gdal_imagery")
    )
    assert envi.wavelength.values.tolist() == imagery.wavelength.values.tolist() == [400, 500]
    assert envi.good_band.values.tolist() == [False, True]
    assert imagery.fwhm.values.tolist() == [10, 20]
    with rasterio.open(data_dir / "containers/envi_domain.tif") as file:
        assert_array_equal(envi, file.read().transpose(1, 2, 0))


@pytest.fixture
def small_cells(monkeypatch):
    """Many cells, which go to temporary files."""
    monkeypatch.setattr(_tiled, "_CELL_BYTES", 2000)
    monkeypatch.setattr(_tiled, "_MEMORY_BYTES", 10000)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("no_data", [None, 0])
def test_any_part_of_any_layout(tmp_path, small_cells, layout, no_data):
    counts = COUNTS.copy()
    counts[20, 30] = counts[:, 5, 7] = 0
    X = sh.open_cube(by_gdal(tmp_path / "a.tif", counts, nodata=no_data, **layout))
    whole = X.copy(data=np.where(counts.any(-1, keepdims=True) | (no_data is None), counts, np.nan))
    points = xr.DataArray([33, 1, 20, 33], dims="point")
    for key in [
        *(np.s_[:], np.s_[15:34], np.s_[::-7, 3::19, ::2], np.s_[20, 30, -1], np.s_[4:4]),
        *(
            np.s_[..., 7],
            np.s_[[40, 1, 1], :, [8, 0]],
            np.s_[:, [60, 2]],
            np.s_[points, points + 10],
        ),
    ]:
        assert_array_equal(X[key].values, whole[key].values)
    assert_array_equal(X.T.values, whole.values.T)
    assert_array_equal(sh.open_cube(tmp_path / "a.tif", chunks=7), whole)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_and_pickles_read_the_same(tmp_path, small_cells, layout):
    X = sh.open_cube(by_gdal(tmp_path / "a.tif", **layout))
    with ThreadPoolExecutor(6) as pool:
        lines = list(pool.map(lambda row: X[row % 50].values, range(0, 700, 7)))
    assert_array_equal(lines, COUNTS[np.arange(0, 700, 7) % 50])
    pickled = pickle.dumps(X)
    assert len(pickled) < COUNTS.nbytes / 10
    assert_array_equal(pickle.loads(pickled), COUNTS)


def test_a_pass_by_lines_decodes_each_tile_once_in_little_memory(
    tmp_path, small_cells, monkeypatch
):
    counts = np.tile(COUNTS, (2, 20, 3))
    X = sh.open_cube(
        by_gdal(tmp_path / "a.tif", counts, **TILES | {"compress": "lzw", "blockxsize": 64})
    )
    sizes, decode = [], GdalArray.decode
    monkeypatch.setattr(
        GdalArray, "decode", lambda *args: sizes.append(args[-1].size) or decode(*args)
    )
    tracemalloc.start()
    total = sum(int(X.variable[row].values.sum()) for row in range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, sum(sizes)) == (counts.sum(), counts.size)
    assert peak < counts[:16].nbytes


def tag_bands(domain, **lists):
    def edit(file):
        for band in file.indexes:
            file.update_tags(band, ns=domain, **{k: own[band - 1] for k, own in lists.items()})

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        tag_bands(None, WAVELENGTH=[0.45, 0.55], wavelength_units=["Micrometers"] * 2),
        tag_bands("ENVI", wavelength=[450, 550]),
        tag_bands("IMAGERY", CENTRAL_WAVELENGTH_UM=[0.45, 0.55]),
        lambda file: file.update_tags(ns="ENVI", wavelength="{0.45, 0.55}", wavelength_units="um"),
        lambda file: file.update_tags(wavelength="{450, 550}"),
        lambda file: setattr(file, "descriptions", ["blue, 450 nm", "green (550 nm)"]),
    ],
)
def test_wavelengths_from_each_place(tmp_path, edit):
    X = sh.open_cube(by_gdal(tmp_path / "a.tif", COUNTS[..., :2], edit))
    assert X.wavelength.values.tolist() == [450, 550]


def test_a_copied_list_of_other_bands_is_not_used(tmp_path):
    path = by_gdal(tmp_path / "a.tif", edit=lambda file: file.update_tags(wavelength="{450, 550}"))
    assert "wavelength" not in sh.open_cube(path).coords


@pytest.mark.parametrize("name", ["a.hdr", "a.tif.hdr"])
def test_an_envi_header_beside_the_tiff(tmp_path, name):
    by_gdal(tmp_path / "a.tif", COUNTS[..., :2])
    lines = "bands = 2\nfile type = TIFF\nwavelength = {450, 550}\nbbl = {1, 0}"
    (tmp_path / name).write_text(f"ENVI\n{lines}\nreflectance scale factor = 1000")
    for X in sh.open_cube(tmp_path / "a.tif"), sh.open_cube(tmp_path / name):
        assert (X.wavelength.values.tolist(), X.good_band.values.tolist()) == ([450, 550], [1, 0])
        assert_allclose(X, COUNTS[..., :2] / 1000, rtol=1e-6)
    sh.write_geotiff(tmp_path / "a.tif", X)
    assert_allclose(sh.open_cube(tmp_path / "a.tif"), COUNTS[..., :2] / 1000, rtol=1e-6)


def test_the_header_of_a_binary_of_the_same_name_is_left_alone(tmp_path):
    sh.write_envi(
        tmp_path / "a.hdr", sh.as_spectra(COUNTS).assign_attrs(reflectance_scale_factor=9)
    )
    sh.write_geotiff(tmp_path / "a.tif", COUNTS)
    assert_array_equal(sh.open_cube(tmp_path / "a.tif"), COUNTS)
    assert_allclose(sh.open_cube(tmp_path / "a.hdr"), COUNTS / 9, rtol=1e-6)


@pytest.mark.parametrize(
    ("driver", "name"), [("GTiff", "b.tif"), ("VRT", "b.vrt"), ("HFA", "b.img")]
)
def test_what_gdal_makes_of_an_envi_file(tmp_path, driver, name):
    X = sh.as_spectra(COUNTS, wavelengths=400.25 + 50 * np.arange(9))
    sh.write_envi(tmp_path / "a.img", X.assign_attrs(scale_factor=0.5, add_offset=1, nodata=-9))
    rasterio.shutil.copy(tmp_path / "a.img", tmp_path / name, driver=driver)
    again = sh.open_cube(tmp_path / name)
    assert_array_equal(again.wavelength, X.wavelength)
    assert_array_equal(again, COUNTS * 0.5 + 1)


def test_an_esri_binary_is_no_envi_file(tmp_path):
    assert_array_equal(sh.open_cube(by_gdal(tmp_path / "a.bil", driver="EHdr")), COUNTS)


@pytest.mark.parametrize("how", ["mask", "alpha"])
def test_hidden_pixels_are_missing(tmp_path, how):
    shown = np.where(COUNTS[..., 0] > 500, 255, 0).astype("u1")
    values = np.dstack([COUNTS[..., :3].astype("u1"), *[shown] * (how == "alpha")])
    edit = (lambda file: file.write_mask(shown)) if how == "mask" else None
    X = sh.open_cube(by_gdal(tmp_path / "a.tif", values, edit))
    assert_array_equal(X, np.where(shown[..., None], values[..., :3], np.nan))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("share", [0.002, 0.5, 0.95])
def test_a_truncated_file_is_named(tmp_path, layout, share):
    path = by_gdal(tmp_path / "a.tif", **layout)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises((ValueError, OSError), match=r"a\.tif.* truncated"):
        sh.open_cube(path).load()


def test_a_changed_file_is_an_error(tmp_path):
    X = sh.open_cube(by_gdal(tmp_path / "a.tif"))
    by_gdal(tmp_path / "a.tif", COUNTS[:20])
    with pytest.raises(OSError, match="has changed"):
        X.load()


def pages(path, images, **options):
    first, *others = (Image.fromarray(image.astype("u2")) for image in images)
    first.save(path, save_all=True, append_images=others, **options)
    return path


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_the_pages_of_a_tiff_are_its_bands(tmp_path, compression):
    cube = np.dstack([COUNTS, COUNTS + 1])  # so that page 10 must follow page 9
    path = pages(tmp_path / "a.tif", np.moveaxis(cube, -1, 0), compression=compression)
    assert_array_equal(sh.open_cube(path), cube)
    assert_array_equal(sh.open_cube(path)[3:40:2, 5, [7, 2]], COUNTS[3:40:2, 5, [7, 2]])
    assert_array_equal(sh.open_cube(path, variable="3"), COUNTS[..., 2:3])


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("share", [0.15, 0.5, 0.98])
def test_a_tiff_that_has_lost_pages_is_refused(tmp_path, compression, share):
    path = pages(tmp_path / "a.tif", np.moveaxis(COUNTS, -1, 0), compression=compression)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises((ValueError, OSError), match="truncated"):
        sh.open_cube(path).load()


def test_a_preview_is_no_band_and_unlike_pages_need_a_choice(tmp_path):
    whole, small = COUNTS[..., 0], COUNTS[::4, ::4, 0]
    assert_array_equal(sh.open_cube(pages(tmp_path / "a.tif", [whole, small]))[..., 0], whole)
    with pytest.raises(ValueError, match=r"2 pages .* variable='1'"):
        sh.open_cube(pages(tmp_path / "b.tif", [small, whole]))


@pytest.mark.parametrize(
    "last",
    [
        {"wavelength": 2.2, "fwhm": 0.01, "wavelength_units": "Micrometers"},
        {"wavelength": "2.2 um", "fwhm": "0.01 um"},
        {"wavelength": "2200nm", "fwhm": 10},
    ],
)
def test_each_band_has_its_own_unit(tmp_path, last):
    def edit(file):
        file.update_tags(1, wavelength=450, fwhm=5, wavelength_units="nm")
        file.update_tags(2, **last)

    X = sh.open_cube(by_gdal(tmp_path / "a.tif", COUNTS[..., :2], edit))
    assert (X.wavelength.values.tolist(), X.fwhm.values.tolist()) == ([450, 2200], [5, 10])


def test_a_stack_of_files_with_their_own_types_and_no_data(tmp_path):
    by_gdal(tmp_path / "a.tif", COUNTS % 7)
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{k}"><NoDataValue>{k}</NoDataValue><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">a.tif</SourceFilename><SourceBand>{k}</SourceBand>'
        "</SimpleSource></VRTRasterBand>"
        for k, kind in enumerate(["Byte", "Int16"], 1)
    )
    path = tmp_path / "a.vrt"
    path.write_text(f'<VRTDataset rasterXSize="70" rasterYSize="50">{bands}</VRTDataset>')
    stored = COUNTS[..., :2] % 7
    assert_array_equal(sh.open_cube(path), np.where(stored == [1, 2], np.nan, stored))


def test_a_mask_hides_labels_that_have_a_color_table(tmp_path):
    shown, values = COUNTS[..., 1] > 500, (COUNTS[..., :1] % 2 + 1).astype("u1")

    def edit(file):
        file.write_colormap(1, {1: (255, 0, 0), 2: (0, 255, 0)})
        file.write_mask(shown)

    path, cube = by_gdal(tmp_path / "a.tif", values, edit), by_gdal(tmp_path / "b.tif")
    assert_array_equal(sh.labeled_pixels(sh.open_cube(cube), path)[1], values[shown, 0])


def test_classes_and_notes_of_a_header_beside_the_tiff_survive_a_rewrite(tmp_path):
    path = by_gdal(tmp_path / "a.tif", (COUNTS[..., :1] % 2).astype("u1"))
    path.with_suffix(".hdr").write_text(
        "ENVI\nsamples = 70\nlines = 50\nbands = 1\nfile type = TIFF\nsensor type = FX10\n"
        "class names = {Unclassified, oak}\nclass lookup = {0, 0, 0, 0, 255, 0}\n"
    )
    sh.write_geotiff(path, sh.open_cube(path).assign_attrs({"dc:title": "a=b"}))
    X = sh.open_cube(path)
    assert (X.class_names, X.class_colors[1]) == (["Unclassified", "oak"], "#00ff00")
    assert (X.sensor_type, X.dc_title) == ("FX10", "a=b")
