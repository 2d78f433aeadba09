"""A result lies where its input lay, and GDAL is the judge."""

import sys

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from shapely import box

import skhyper as sh

pytestmark = pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear")

VALUES = np.arange(1, 1 + 9 * 8 * 2, dtype="u2").reshape(9, 8, 2)
CORNER = Affine.translation(500000, 4000000)
NORTH_UP = CORNER * Affine.scale(2.7, -2.7)
TURNED = CORNER * Affine.rotation(30) * Affine.scale(2, -2)
GRIDS = {
    "north up": NORTH_UP,
    "south up": CORNER * Affine.scale(2, 3),
    "turned": TURNED,
    "quarter turn": CORNER * Affine.rotation(90) * Affine.scale(2, -2),
}
SELECTIONS = {
    "all": np.s_[:],
    "crop": np.s_[2:7, 3:],
    "stride": np.s_[1::2, ::2],
    "flipped rows": np.s_[::-1],
    "flipped both": np.s_[::-1, 6::-1],
    "one row": np.s_[4:5, 1:],
}


def by_gdal(path, values=VALUES, transform=NORTH_UP, crs="EPSG:32633"):
    bands = np.moveaxis(np.atleast_3d(values), -1, 0)
    driver = "ENVI" if path.suffix == ".img" else "GTiff"
    with rasterio.open(path, "w", driver, *bands.shape[::-1], crs, transform, bands.dtype) as file:
        file.write(bands)
    return path


def centers(path):
    """Where GDAL puts each value of the first band."""
    with rasterio.open(path) as file:
        rows, cols = np.indices(file.shape) + 0.5
        return np.stack(file.transform * (cols, rows), -1), file.crs


def written(folder, X):
    sh.write_envi(folder / "out.img", X)
    return centers(folder / "out.img")


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("source", ["read_envi", "rioxarray", "as_spectra"])
def test_selections_and_steps_keep_the_place(tmp_path, source, grid, selection):
    name = "in.img" if source == "read_envi" else "in.tif"
    path, key = by_gdal(tmp_path / name, transform=GRIDS[grid]), SELECTIONS[selection]
    X = sh.read_envi(path) if source == "read_envi" else rioxarray.open_rasterio(path)
    X = sh.as_spectra(X) if source == "as_spectra" else X.transpose(..., "band")
    scores = sh.SNV().fit_transform(X[key])
    expected, crs = centers(path)
    found, system = written(tmp_path, scores)
    assert_allclose(found, expected[key], rtol=0, atol=1e-6)
    assert system == crs
    if (grid, selection) != ("quarter turn", "flipped rows"):  # rioxarray takes it for north up
        scores.transpose("band", ...).rio.to_raster(tmp_path / "out.tif")
        assert_allclose(centers(tmp_path / "out.tif")[0], expected[key], rtol=0, atol=1e-6)


def test_real_headers_are_read_as_gdal_reads_them(data_dir, tmp_path):
    for name in ["airborne_4band.bil", "avirisng_reflectance.img", "aviris_one_pixel.img"]:
        X, (expected, crs) = (
            sh.read_envi(data_dir / "envi" / name),
            centers(data_dir / "envi" / name),
        )
        assert X.rio.crs == crs
        found, system = written(tmp_path, X[::-1])
        assert_allclose(found, expected[::-1], rtol=0, atol=1e-6)
        assert system == crs


@pytest.mark.parametrize(
    "info",
    [
        "UTM, 1.5, 2.5, 500000, 4000000, 2, 3, 5, South, WGS-84, units=Meters, rotation=10",
        "UTM, 1, 1, 500000, 4000000, 2, 2, 17, North, North America 1983",
        "Geographic Lat/Lon, 1, 1, -89.4, 43.3, 3e-7, 2e-7, WGS84, units=Degrees",
        "Geographic Lat/Lon, 1, 1, 36000, 180000, 1, 1, WGS-84, units=Seconds",
        "State Plane (NAD 83), 1, 1, 500000, 200000, 2, 2, 3104, units=Meters",
    ],
)
def test_map_info_without_a_coordinate_system_string(tmp_path, info):
    sh.write_envi(path := tmp_path / "in.img", VALUES)
    with open(tmp_path / "in.hdr", "a") as header:
        header.write(f"map info = {{{info}}}\n")
    expected, crs = centers(path)
    found, system = written(tmp_path, sh.read_envi(path)[2:, 1:])
    assert_allclose(found, expected[2:, 1:], rtol=1e-13)
    assert system.to_epsg() == crs.to_epsg() is not None


@pytest.mark.parametrize("epsg", [32633, 32733, 25832, 4326, 3035, 8857, 2263, 27700])
def test_a_coordinate_system_survives_envi(tmp_path, epsg):
    path = by_gdal(tmp_path / "in.tif", transform=Affine(0.25, 0, 10, 0, -0.5, 50), crs=epsg)
    assert written(tmp_path, rioxarray.open_rasterio(path))[1].to_epsg() == epsg
    assert "Arbitrary" not in (tmp_path / "out.hdr").read_text()
    assert sh.read_envi(tmp_path / "out.hdr").rio.crs.to_epsg() == epsg


def test_envi_needs_no_rasterio(tmp_path, monkeypatch):
    path, other = (
        by_gdal(tmp_path / "a.img"),
        by_gdal(tmp_path / "b.img", VALUES[..., 0], crs=32632),
    )
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith(("rasterio", "pyproj"))]:
            patch.setitem(sys.modules, name, None)
        sh.write_envi(tmp_path / "out.img", sh.read_envi(path)[2:])
        with pytest.raises(ValueError, match="coordinate systems differ"):
            sh.labeled_pixels(sh.read_envi(path), sh.read_envi(other))
    assert_allclose(centers(tmp_path / "out.img")[0], centers(path)[0][2:], rtol=1e-13)


@pytest.mark.parametrize("grid", ["north up", "turned"])
def test_rioxarray_clips_a_cube(tmp_path, grid):
    path = by_gdal(tmp_path / "in.img", transform=GRIDS[grid])
    expected = centers(path)[0]
    clipped = sh.read_envi(path).rio.clip([box(*expected[4, 5] - 0.5, *expected[4, 5] + 0.5)])
    assert (clipped.dims, clipped.values.tolist()) == (("row", "col", "band"), [[[75, 76]]])
    assert_allclose(written(tmp_path, clipped)[0], [[expected[4, 5]]], rtol=1e-13)


def test_a_reprojected_cube_does_not_keep_its_old_map_info(tmp_path):
    X = sh.read_envi(by_gdal(tmp_path / "in.img")).transpose("band", ...).rio.reproject(4326)
    found, crs = written(tmp_path, X)
    assert (crs.to_epsg(), *found[0, 0]) == pytest.approx((4326, X.x[0].item(), X.y[0].item()))


@pytest.mark.parametrize("grid", ["north up", "turned"])
def test_a_coarser_image_stays_where_it_was(tmp_path, grid):
    path = by_gdal(tmp_path / "in.img", transform=GRIDS[grid])
    found = written(tmp_path, sh.read_envi(path)[:8].coarsen(row=2, col=2).mean())[0]
    assert_allclose(found[0, 0], centers(path)[0][:2, :2].mean(axis=(0, 1)), rtol=1e-13)


def test_swapped_axes_stay_where_they_were(tmp_path):
    path = by_gdal(tmp_path / "in.img")
    found = written(tmp_path, sh.read_envi(path).rename(row="col", col="row"))[0]
    assert_allclose(found, centers(path)[0].transpose(1, 0, 2), rtol=1e-13)


@pytest.mark.parametrize(("grid", "key"), [(NORTH_UP, np.s_[[0, 1, 5]]), (TURNED, np.s_[::2])])
def test_what_a_header_cannot_place_is_not_misplaced(tmp_path, grid, key):
    X = sh.read_envi(by_gdal(tmp_path / "in.img", transform=grid))
    with pytest.warns(sh.SkhyperWarning, match="leaves out its map info"):
        sh.write_envi(tmp_path / "out.img", X[key])
    assert "map info" not in (tmp_path / "out.hdr").read_text()


def test_control_points_and_offsets_follow_a_crop(tmp_path):
    points = [1, 1, 50, 10, 8, 1, 50, 10.3, 1, 9, 49.8, 10]
    X = sh.as_spectra(VALUES).assign_attrs(geo_points=points, x_start=100, rpc_info=[1, 2])
    sh.write_envi(tmp_path / "in.img", X)
    with pytest.warns(sh.SkhyperWarning, match="leaves out rpc info"):
        sh.write_envi(tmp_path / "out.img", sh.read_envi(tmp_path / "in.img")[2:, 3:])
    with rasterio.open(tmp_path / "out.img") as file:
        assert [(one.row, one.col) for one in file.gcps[0]] == [(-2, -3), (-2, 4), (6, -3)]
    assert sh.read_envi(tmp_path / "out.img").x_start == 103


def test_a_grid_mapping_under_another_name_reaches_every_file(tmp_path):
    X = rioxarray.open_rasterio(path := by_gdal(tmp_path / "in.tif")).drop_vars("spatial_ref")
    X.encoding = {}
    X = X.rio.write_crs(32633, grid_mapping_name="utm") * 2.0
    sh.compress(X, tmp_path / "a.zarr")
    for result in (
        sh.SNV().fit_transform(X),
        sh.as_spectra(X),
        sh.open_compressed(tmp_path / "a.zarr"),
    ):
        assert result.rio.crs == written(tmp_path, result)[1] == "EPSG:32633"
        assert_allclose(written(tmp_path, result)[0], centers(path)[0], rtol=1e-13)


def test_results_go_to_netcdf_with_their_place(tmp_path):
    X = sh.read_envi(path := by_gdal(tmp_path / "in.img"))
    model = sh.SpectralAngleClassifier().fit(X, VALUES[..., 0] % 3 + 1)
    for result in X, sh.SNV().fit_transform(X), sh.predict_map(model, X):
        result.to_netcdf(tmp_path / "out.nc")
        again = xr.load_dataarray(tmp_path / "out.nc")
        assert_array_equal(again, result)
        assert again.rio.crs == "EPSG:32633"
        assert_allclose(written(tmp_path, again)[0], centers(path)[0], rtol=1e-13)


USES = {
    "labels": sh.labeled_pixels,
    "y": lambda X, y: sh.SpectralAngleClassifier().fit(X, y),
    "objects": lambda X, y: sh.labeled_pixels(X, 1, objects=y),
    "as_spectra": lambda X, y: sh.as_spectra(X, objects=y),
    "mask": lambda X, y: sh.predict_map(sh.RXDetector().fit(VALUES % 7), X, mask=y),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("grid", ["north up", "turned"])
@pytest.mark.parametrize("name", ["labels.img", "labels.tif"])
def test_a_map_on_another_grid_is_refused(tmp_path, name, grid, use):
    X, at = sh.read_envi(by_gdal(tmp_path / "in.img", transform=GRIDS[grid])), GRIDS[grid]

    def labels(values=VALUES[..., 0] % 3 + 1, transform=at, crs=32633):
        path = by_gdal(tmp_path / name, values, transform, crs)
        return (sh.read_envi if "img" in name else rioxarray.open_rasterio)(path).load().squeeze()

    for image, y in [
        (X, labels(transform=at * Affine.translation(0.5, 0))),
        (X, labels(transform=at * Affine.scale(1.1))),
        (X, labels(crs=32632)),
        (X[::-1], labels()),
        (X[:, :4], labels()[:, 4:]),
    ]:
        with pytest.raises(ValueError, match="different grids"):
            USES[use](image, y)
    cropped = labels(VALUES[2:, :, 0] % 3 + 1, at * Affine.translation(0.001, 2), 25833)
    assert USES[use](X[2:], cropped) is not None


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_map_without_a_place_fits_any_image_of_its_shape(tmp_path):
    X, y = sh.read_envi(by_gdal(tmp_path / "in.img")), VALUES[..., 0]
    painted = rioxarray.open_rasterio(by_gdal(tmp_path / "y.tif", y, None, None))
    for labels in painted, xr.DataArray(y, {"row": range(9), "col": range(8)}):
        assert_array_equal(sh.labeled_pixels(X, labels)[1], y.ravel())


def test_a_stacked_image_knows_its_neighbors(tmp_path):
    values = np.random.default_rng(0).random((9, 8, 4))
    X = sh.read_envi(by_gdal(tmp_path / "in.img", values))
    table = X.stack(pixel=("row", "col")).T
    assert_allclose(sh.NAPCA(2).fit(table).eigenvalues_, sh.NAPCA(2).fit(values).eigenvalues_)
