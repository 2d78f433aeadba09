import pickle
import sys

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skhyper as sh

COUNTS = np.random.default_rng(0).integers(200, 3000, (20, 6, 9), dtype="u2")
SCAN = sh.as_spectra(COUNTS, wavelengths=400 + 50 * np.arange(9))


def test_real_envi_files_open_as_with_read_envi(data_dir):
    for path in (data_dir / "envi").iterdir():
        xr.testing.assert_identical(sh.open_cube(path), sh.read_envi(path))


def test_an_archive(tmp_path):
    sh.compress(SCAN, tmp_path / "a")
    X = sh.open_cube(tmp_path / "a", chunks=10)
    assert X.chunks[0] == (10, 10)
    xr.testing.assert_identical(X.compute(), sh.open_compressed(tmp_path / "a"))


def test_a_capture_folder_is_its_reflectance(tmp_path):
    white = np.random.default_rng(1).integers(3500, 4000, (20, 6, 9), dtype="u2")
    scan = SCAN.copy()
    scan[19, 2, 3] = 4095
    for name, counts in {"a": scan, "WHITEREF_a": white, "DARKREF_a": white * 0 + 100}.items():
        sh.write_envi(tmp_path / f"{name}.raw", counts)
    expected = np.where(scan == 4095, np.nan, (scan - 100.0) / (white.mean(axis=0) - 100))
    X = pickle.loads(pickle.dumps(sh.open_cube(tmp_path)))
    assert_allclose(X[:15:2, [4, 1], 2], expected[:15:2, [4, 1], 2], rtol=1e-5)
    assert_array_equal(X.wavelength, SCAN.wavelength)
    with pytest.warns(sh.SkhyperWarning, match="At least 1 values .* saturated"):
        assert_allclose(X.values, expected, rtol=1e-5)
    assert_array_equal(sh.open_cube(tmp_path, variable="raw"), scan)


def test_paths_that_hold_no_cube(tmp_path):
    (tmp_path / "a.raw").write_bytes(bytes(99))
    sh.write_envi(tmp_path / "b.hdr", SCAN)
    for name, options, error, message in [
        ("none.tif", {}, FileNotFoundError, "none.tif"),
        ("a.raw", {}, ValueError, "needs its .hdr file"),
        ("b.hdr", {"variable": "x"}, ValueError, "holds one array"),
        ("b.hdr", {"units": "feet"}, ValueError, "units='feet'"),
    ]:
        with pytest.raises(error, match=message):
            sh.open_cube(tmp_path / name, **options)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    sh.write_geotiff(tmp_path / "a.tif", SCAN)
    h5py.File(tmp_path / "a.h5", "w").close()
    for name in [name for name in sys.modules if name.startswith(("rasterio", "h5py"))]:
        monkeypatch.setitem(sys.modules, name, None)
    for name, extra in {"a.tif": "geo", "a.h5": "hdf"}.items():
        with pytest.raises(ImportError, match=f"'{extra}' extra"):
            sh.open_cube(tmp_path / name)
    with pytest.raises(ImportError, match="'geo' extra"):
        sh.write_geotiff(tmp_path / "b.tif", SCAN)


@pytest.mark.filterwarnings("ignore:1 labeled pixels are missing")
def test_enmap_tiles_go_from_files_to_a_map_with_no_step_for_bad_bands(data_dir, tmp_path):
    tiles = sorted((data_dir / "enmap-potsdam/images").glob("*.tif"))
    cubes = [sh.open_cube(tile) for tile in tiles]
    labels = [sh.open_cube(tile.parents[1] / "labels" / tile.name) for tile in tiles]
    model = make_pipeline(sh.NAPCA(20), sh.CLDA()).fit(*sh.labeled_pixels(cubes[1:], labels[1:]))
    sh.write_geotiff(tmp_path / "map.tif", sh.predict_map(model, cubes[0]))
    found = sh.open_cube(tmp_path / "map.tif")
    assert sh.labeled_pixels(cubes[0], found)[1].size == 32 * 32
    truth = labels[0].values[..., 0]
    assert (found.values == truth)[truth > 0].mean() > 0.5
    with pytest.raises(ValueError, match="different grids"):
        sh.labeled_pixels(cubes[1], found)


@pytest.mark.parametrize("by_column", [False, True])
def test_given_wavelengths_tell_the_bands_of_a_bare_array(tmp_path, by_column):
    table, centers = np.random.default_rng(0).random((7, 3)), [850, 852, 854]
    np.save(tmp_path / "a.npy", table.T if by_column else table)
    opened = sh.open_cube(tmp_path / "a.npy", wavelengths=centers)
    assert opened.dims == ("pixel", "band")
    assert opened.wavelength.values.tolist() == centers
    np.testing.assert_array_equal(opened, table)
    with pytest.raises(ValueError, match="2 wavelengths fit no axis"):
        sh.open_cube(tmp_path / "a.npy", wavelengths=centers[:2])
    sh.write_envi(tmp_path / "a.hdr", table[None])
    with pytest.raises(ValueError, match="as_spectra"):
        sh.open_cube(tmp_path / "a.hdr", wavelengths=centers)


def test_a_column_of_lab_values_is_a_target_for_its_table(tmp_path):
    from scipy.io import savemat

    table = np.random.default_rng(0).random((30, 4))
    savemat(tmp_path / "a.mat", {"X": table, "protein": table[:, :1]})
    X = sh.open_cube(tmp_path / "a.mat", variable="X", wavelengths=[850, 852, 854, 856])
    y = sh.open_cube(tmp_path / "a.mat", variable="protein")
    np.testing.assert_array_equal(y, table[:, 0])
    np.testing.assert_allclose(sh.PLS(4).fit(X, y).predict(X), table[:, 0], atol=1e-9)


def test_given_wavelengths_keep_the_unit_that_they_declare(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((7, 3)))
    centers = xr.DataArray([4000.0, 5000.0, 8000.0], attrs={"units": "1/cm"})
    declared = sh.open_cube(tmp_path / "a.npy", wavelengths=centers)
    told = sh.open_cube(tmp_path / "a.npy", wavelengths=centers.values, units="1/cm")
    assert declared.wavelength.identical(told.wavelength)
    assert declared.wavelength.units != "nm" or declared.wavelength.values[0] == 2500
