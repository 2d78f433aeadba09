import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

import skhyper as sh
from skhyper.io import _tiled

CUBE = np.random.default_rng(0).integers(1, 999, (30, 20, 7), dtype="i2")
WAVELENGTHS = 400 + 50.0 * np.arange(7)


def test_real_neon_file(data_dir):
    X = sh.open_cube(path := data_dir / "containers/neon_crop.h5")
    with h5py.File(path) as file:
        group = file["SJER/Reflectance"]
        assert_array_equal(X, group["Reflectance_Data"][()] / 10000)
        assert_array_equal(X.wavelength, group["Metadata/Spectral_Data/Wavelength"])
    assert (X.rio.crs, X.rio.transform()[:6]) == ("EPSG:32611", (1, 0, 257000, 0, -1, 4112000))


def test_real_emit_and_specim_files(data_dir):
    X = sh.open_cube(path := data_dir / "containers/emit_crop.nc")
    assert_array_equal(X, xr.load_dataset(path).reflectance)
    assert (X.dims, X.rio.crs) == (
        ("row", "col", "band"),
        None,
    )  # its geotransform is not the swath's
    X = sh.open_cube(path := data_dir / "specim-fx10/white.nc")
    assert_array_equal(X, (peer := xr.load_dataset(path)).white)
    assert_array_equal(X.wavelength, peer.wavelength)


def test_real_matlab_files(data_dir):
    X = sh.open_cube(path := data_dir / "muufl/target_detection.mat")
    assert_array_equal(X, (peer := loadmat(path))["hsi_sub"])
    assert_array_equal(X.wavelength, peer["wavelengths"].ravel())
    X = sh.open_cube(path := data_dir / "jasper-ridge/jasperRidge2_R198.mat")
    assert_array_equal(X, loadmat(path)["Y"].T.reshape(100, 100, 198, order="F"))
    X = sh.open_cube(path := data_dir / "muufl-scene/muufl_gt.mat")
    assert_array_equal(X.values, loadmat(path)["gt"], strict=True)
    library = sh.open_cube(data_dir / "cuprite-minerals/groundTruth_Cuprite_nEnd12.mat")
    assert (library.sizes, library.wavelength[-1]) == ({"pixel": 12, "band": 224}, 2540)
    with pytest.raises(ValueError, match=r"several cubes.*'MPN' \(90, 90, 5\), 'Y' \(90, 90, 64\)"):
        sh.open_cube(data_dir / "muufl-scene/muffle_dataset_130_90.mat")


def matlab_73(path, **options):
    """HDF5 behind a text header of 512 bytes, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("cube", data=CUBE.T, **options).attrs["MATLAB_class"] = b"int16"
        file.create_dataset("wl", data=WAVELENGTHS[:, None]).attrs["MATLAB_class"] = b"double"
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def hdf5(path, order=(0, 1, 2), **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/cube", data=CUBE.transpose(order).astype(">i2"), **options)
        file["scan/Wavelength"], file["other/wavelength"] = WAVELENGTHS / 1000, WAVELENGTHS + 1


def netcdf(path, dims=("wavelength", "y", "x"), more=(), **options):
    X = xr.DataArray(CUBE, {"wavelength": WAVELENGTHS}, ("y", "x", "wavelength"), name="cube")
    X.transpose(*dims).expand_dims(more).to_netcdf(path, **options)


WRITERS = {
    "v5.mat": lambda path: savemat(path, {"cube": CUBE, "wavelengths": WAVELENGTHS, "note": "a"}),
    "zipped.mat": lambda path: savemat(path, {"c": CUBE, "WL": WAVELENGTHS}, do_compression=True),
    "v73.mat": matlab_73,
    "v73_zipped.mat": lambda path: matlab_73(path, chunks=(1, 4, 30), compression="gzip"),
    "plain.h5": hdf5,
    "bands_first.h5": lambda path: hdf5(path, (2, 0, 1), chunks=(2, 8, 8), compression="gzip"),
    "by_line.hdf5": lambda path: hdf5(path, (0, 2, 1), chunks=(4, 7, 20)),
    "four.nc": netcdf,
    "turned.nc": lambda path: netcdf(path, ("x", "wavelength", "y"), engine="h5netcdf"),
    "time.nc": lambda path: netcdf(path, more=("time",), encoding={"cube": {"zlib": True}}),
    "classic.nc": lambda path: netcdf(path, engine="scipy"),
    "c.npy": lambda path: np.save(path, CUBE),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(CUBE)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_the_same_cube(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_tiled, "_CELL_BYTES", 500)
    WRITERS[name](path := tmp_path / name)
    X = sh.open_cube(path)
    assert X.dims == ("row", "col", "band")
    assert name.endswith("npy") or X.wavelength.values.tolist() == WAVELENGTHS.tolist()
    for key in (
        np.s_[:],
        np.s_[7:25:4, ::-3],
        np.s_[..., 5],
        np.s_[3, [9, 2], :],
        np.s_[..., [6, 1]],
    ):
        assert_array_equal(X[key].values, CUBE[key], strict=True)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda row: X[row].values, range(30))), CUBE)
    pickled = pickle.dumps(X)
    assert len(pickled) < CUBE.nbytes / 2
    assert_array_equal(pickle.loads(pickled), CUBE)
    assert_allclose(sh.NAPCA(2).fit(sh.open_cube(path, chunks=9)).mean_, CUBE.mean(axis=(0, 1)))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_truncated_file_is_named(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises((ValueError, OSError), match=f"{name}.* truncated"):
        sh.open_cube(path).load()


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_cf_packing_and_grid_mapping_as_xarray_reads_them(tmp_path, engine):
    grid = {"y": 4e6 - 2 * np.arange(30), "x": 5e5 + 2 * np.arange(20), "band": list("abcdefg")}
    X = xr.DataArray(np.where(CUBE < 50, np.nan, CUBE / 8), grid, name="rho")
    X = X.rio.write_crs(32633, grid_mapping_name="crs")
    X.encoding |= {"dtype": "i2", "scale_factor": 0.125, "add_offset": 3.0, "_FillValue": -9999}
    X.to_dataset().assign(other=X * 2).to_netcdf(path := tmp_path / "a.nc", engine=engine)
    again = sh.open_cube(path, variable="rho")
    assert_array_equal(again, xr.load_dataset(path).rho)
    assert (again.rio.crs, again.rio.transform()) == (X.rio.crs, X.rio.transform())
    assert again.band.values.tolist() == list("abcdefg")
    with pytest.raises(ValueError, match=r"several cubes.*'rho' \(30, 20, 7\)"):
        sh.open_cube(path)
    with pytest.raises(ValueError, match=r"variable='Rho' names no.*'rho'"):
        sh.open_cube(path, variable="Rho")


def test_results_come_back_from_netcdf(tmp_path):
    X = sh.as_spectra(CUBE, wavelengths=WAVELENGTHS).assign_coords(
        good_band=("band", WAVELENGTHS < 700)
    )
    X.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_equal(sh.open_cube(tmp_path / "a.nc"), X)
    labels = xr.DataArray(CUBE[..., 0] % 2, dims=("row", "col"), attrs={"class_names": ["a", "b"]})
    labels.to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_identical(sh.open_cube(tmp_path / "b.nc"), labels)


def test_dimensions_without_bands_are_refused(tmp_path):
    xr.DataArray(CUBE, dims=("time", "lat", "lon")).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(ValueError, match="none of the dimensions"):
        sh.open_cube(tmp_path / "a.nc")


def test_a_whole_neon_file_has_bad_band_windows_and_other_images(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("SITE/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [490, 560]
        group["Reflectance_Data"] = np.where(CUBE < 50, -9999, CUBE).astype("i2")
        group["Reflectance_Data"].attrs.update(Scale_Factor=1e4, Data_Ignore_Value=-9999.0)
        group["Metadata/Spectral_Data/Wavelength"] = WAVELENGTHS
        group["Metadata/Spectral_Data/FWHM"] = np.full(7, 5.0)
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = CUBE[..., :3]
    X = sh.open_cube(tmp_path / "a.h5")
    assert_allclose(X, np.where(CUBE < 50, np.nan, CUBE / 1e4), rtol=1e-6)
    assert (np.flatnonzero(~X.good_band.values).tolist(), X.fwhm[0]) == ([2, 3], 5)


@pytest.fixture
def emit(tmp_path):
    """A scene in EMIT's layout, and its lookup table, which counts from 1 and has 0 for none."""
    rows, cols = np.indices((40, 35))
    table = np.stack([rows - cols // 4, cols - rows // 4])
    table *= ((table > 0) & (table <= np.reshape([30, 20], (2, 1, 1)))).all(axis=0)
    with netCDF4.Dataset(path := tmp_path / "EMIT_L2A_RFL.nc", "w") as file:
        for name, size in zip(
            ("downtrack", "crosstrack", "bands", "ortho_y", "ortho_x"),
            (30, 20, 7, 40, 35),
            strict=True,
        ):
            file.createDimension(name, size)
        file.geotransform = [-116.5, 0.0005, 0, 32.5, 0, -0.0005]
        file.spatial_ref = rasterio.CRS.from_epsg(4326).to_wkt()
        dims = ("downtrack", "crosstrack", "bands")
        file.createVariable("reflectance", "f4", dims, fill_value=-9999)[:] = CUBE
        for name, values in {
            "wavelengths": WAVELENGTHS,
            "fwhm": 8,
            "good_wavelengths": WAVELENGTHS != 500,
        }.items():
            file.createVariable(f"sensor_band_parameters/{name}", "f4", "bands")[:] = values
        for name, values in zip(("glt_y", "glt_x"), table, strict=True):
            file.createVariable(f"location/{name}", "i4", ("ortho_y", "ortho_x"), fill_value=0)[
                :
            ] = values
    return path, table


def test_an_emit_scene_and_its_results_on_the_map(emit, tmp_path):
    path, (lines, samples) = emit
    X = sh.open_cube(path)
    assert (X.wavelength[1], X.fwhm[0], X.good_band.values.tolist().index(False)) == (450, 8, 2)
    expected = np.where(lines[..., None], CUBE[lines - 1, samples - 1], np.nan)
    sh.write_geotiff(tmp_path / "a.tif", sh.orthorectify(X, path))
    with rasterio.open(tmp_path / "a.tif") as file:
        assert_array_equal(file.read().transpose(1, 2, 0), expected)
        assert (file.crs.to_epsg(), file.xy(0, 0, offset="ul")) == (4326, (-116.5, 32.5))
    model = sh.CLDA().fit(X, np.where(CUBE[..., 0] > 500, "oak", "ash"))
    whole, crop = (sh.orthorectify(sh.predict_map(model, one), path) for one in (X, X[10:, :8]))
    assert_array_equal(whole, np.where(lines, model.predict(X).values[lines - 1, samples - 1], ""))
    assert_array_equal(crop, np.where((lines > 10) & (samples <= 8), whole, ""))
    assert sh.orthorectify(CUBE[..., 0] > 500, path).values[lines == 0].max() == -1


def test_what_cannot_be_orthorectified(emit, tmp_path):
    with pytest.raises(ValueError, match=r"\(10, 20\) pixels and the scene has \(30, 20\)"):
        sh.orthorectify(CUBE[:10], emit[0])
    hdf5(tmp_path / "a.h5")
    with pytest.raises(ValueError, match="lacks EMIT's location"):
        sh.orthorectify(CUBE, tmp_path / "a.h5")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("packed", [False, True])
def test_unwritten_unsigned_and_packed_values_as_netcdf_reads_them(tmp_path, form, packed):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=form) as file:
        for name, length in zip(("y", "x", "wavelength"), CUBE.shape, strict=True):
            file.createDimension(name, length)
            axis = file.createVariable(name, "i2", name)
            axis.setncatts({"scale_factor": 0.5, "add_offset": 400.0})
            axis[:] = 400 + 50 * np.arange(length)
        cube = file.createVariable("cube", "i2" if packed else "f4", ("y", "x", "wavelength"))
        if packed:
            cube[:] = -CUBE
            cube._Unsigned = "true"
        else:
            cube[1:] = CUBE[1:]
    X = sh.open_cube(path)
    with netCDF4.Dataset(path) as file:
        assert_array_equal(X, file["cube"][:].astype("f4").filled(np.nan))
        for ours, theirs in {"row": "y", "col": "x", "wavelength": "wavelength"}.items():
            assert_array_equal(X[ours], file[theirs][:])


def test_widths_and_map_axes_have_their_own_units_and_a_mask_is_no_cube(tmp_path):
    coords = {
        "y": ("y", 4000 - np.arange(30.0), {"units": "km"}),
        "x": ("x", 500 + np.arange(20.0), {"units": "km"}),
        "wavelength": ("band", WAVELENGTHS, {"units": "nm"}),
        "fwhm": ("band", np.full(7, 0.005), {"units": "um"}),
    }
    arrays = {"cube": (("y", "x", "band"), CUBE), "mask": (("time", "y", "x"), CUBE[None, ..., 0])}
    xr.Dataset(arrays, coords).rio.write_crs(32633).to_netcdf(tmp_path / "a.nc")
    X = sh.open_cube(tmp_path / "a.nc")
    assert_allclose(X.fwhm, 5)
    assert_allclose(X.rio.transform()[:6], (1000, 0, 499_500, 0, -1000, 4_000_500))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((7, 7, 20)), "wl": WAVELENGTHS}, "fit two axes"),
        ({"a": np.ones((2, 3, 4, 7))}, r"\(2, 3, 4, 7\), so open it with xarray"),
        ({"a": {"cube": CUBE}, "n": 3}, "structures and cells are not read"),
    ],
)
def test_arrays_that_are_not_plainly_a_cube_are_refused(tmp_path, arrays, message):
    savemat(tmp_path / "a.mat", arrays)
    with pytest.raises(ValueError, match=message):
        sh.open_cube(tmp_path / "a.mat")
