import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import skhyper as sh
from skhyper._core import Place

rasterio = pytest.importorskip("rasterio")

LABELS = np.random.default_rng(0).integers(4, size=(20, 30), dtype=np.uint8)


def write(path, values, **options):
    """Write a GeoTIFF at the place of the `placed` image, without skhyper."""
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    options = {"crs": 32633, "transform": rasterio.Affine(10, 0, 37e4, 0, -10, 58e5)} | options
    with rasterio.open(
        path, "w", "GTiff", 30, 20, len(bands), dtype=bands.dtype, **options
    ) as file:
        file.write(bands)
    return path


@pytest.mark.parametrize("east", [-4, 0, 7, 25])
@pytest.mark.parametrize("south", [-3, 5, 16])
@pytest.mark.parametrize("step", [1, -1])
def test_a_raster_gives_the_part_that_lies_on_the_image(placed, tmp_path, east, south, step):
    like = placed(8, 10, east=east, south=south)[::step]
    labels = sh.read_labels(write(tmp_path / "a.TIF", LABELS.astype("f4") + 1), like=like)
    expected = np.pad(LABELS + 1, 9)[south + 9 : south + 17, east + 9 : east + 19]
    np.testing.assert_array_equal(labels, expected[::step])
    assert (labels.dtype, Place.of(labels)) == (np.uint8, Place.of(like))


def test_another_grid_is_refused_and_the_remedy_works(placed, tmp_path):
    pytest.importorskip("rioxarray")
    path = write(tmp_path / "a.tif", LABELS)
    finer = placed(transform=(5, 0, 370_000, 0, -5, 5_800_000))
    for like in (placed(east=0.5), finer, placed(crs="EPSG:32632")):
        with pytest.raises(ValueError, match="another grid"):
            sh.read_labels(path, like=like)
    labels = sh.read_labels(sh.open_cube(path).squeeze().rio.reproject_match(finer), like=finer)
    np.testing.assert_array_equal(labels[::2, ::2], LABELS[:10, :15])
    with pytest.raises(ValueError, match="beside the image"):
        sh.read_labels(path, like=placed(east=30))
    X, _ = sh.labeled_pixels([placed(east=30), placed()], path)
    assert set(X.image.values) == {1}


def test_no_data_is_unlabeled_and_background_still_decides_on_0(placed, tmp_path):
    path = write(tmp_path / "a.tif", LABELS, nodata=3)
    assert set(sh.labeled_pixels(placed(), path)[1]) == {1, 2}
    assert set(sh.labeled_pixels(placed(), path, background=None)[1]) == {0, 1, 2}
    labels = sh.read_labels(path, like=placed(), classes={0: "soil", 2: "rye"})
    assert set(sh.labeled_pixels(placed(), labels)[1]) == {0, 2}
    assert labels.class_names == ["soil", "", "rye"]


def test_measurements_stay_floats(placed, tmp_path):
    path = write(tmp_path / "a.tif", LABELS / 2, nodata=1.5)
    labels = sh.read_labels(path, like=placed())
    np.testing.assert_array_equal(labels, np.where(LABELS == 3, np.nan, LABELS / 2))
    assert set(sh.labeled_pixels(placed(), labels)[1]) == {0, 0.5, 1}
    with pytest.raises(ValueError, match="measurements"):
        sh.read_labels(path, like=placed(), classes={1: "rye"})


def test_legends_of_envi_and_geotiff_are_kept_and_joined(placed, named, tmp_path):
    first, second = ["Unclassified", "oat", "rye", "elm"], ["Unclassified", "rye", "oak", "oat"]
    colors = ["#000000", "#ff0000", "#00ff00", "#0000ff"]
    one = placed(values=LABELS).assign_attrs(class_colors=colors)
    sh.write_envi(tmp_path / "a.hdr", one.assign_attrs(class_names=first))
    sh.write_geotiff(tmp_path / "b.tif", one.assign_attrs(class_names=second))
    maps = sh.read_labels([tmp_path / "a.hdr", tmp_path / "b.tif"], like=[placed()] * 2)
    for labels, names in zip(maps, (first, second), strict=True):
        np.testing.assert_array_equal(named(labels), np.array(["", *names[1:]])[LABELS])
        assert labels.class_names == ["", "oat", "rye", "elm", "oak"]
        assert labels.class_colors[1:4] == colors[1:]


def test_a_raster_in_color_is_read_as_a_painted_image(placed, named, tmp_path):
    colors = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 0], [9, 9, 200]], np.uint8)
    labels = sh.read_labels(write(tmp_path / "a.tif", colors[LABELS]), like=placed(south=5))
    expected = np.array(["", "#ff0000", "#008000", "#0909c8"])[LABELS[5:]]
    np.testing.assert_array_equal(named(labels)[:15], expected)
    assert not labels[15:].any()


def test_arrays_without_a_place_must_have_the_size_of_the_image(placed, tmp_path):
    savemat(tmp_path / "a.mat", {"gt": LABELS})
    np.save(tmp_path / "a.npy", LABELS)
    for name in ("a.mat", "a.npy"):
        np.testing.assert_array_equal(sh.read_labels(tmp_path / name, like=placed()), LABELS)
    with pytest.raises(ValueError, match=r"20 rows and 30 columns.*transposed"):
        sh.read_labels(tmp_path / "a.mat", like=np.ones((30, 20, 4)))


def test_a_cube_and_a_truncated_file_are_refused(placed, tmp_path):
    with pytest.raises(ValueError, match="labels have one band"):
        sh.read_labels(placed(), like=placed())
    path = write(tmp_path / "a.tif", LABELS)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        sh.read_labels(path, like=placed())


def test_real_rasters_read_as_rasterio_reads_them(data_dir):
    for path in (data_dir / "enmap-potsdam/labels").glob("*.tif"):
        cube = sh.open_cube(data_dir / "enmap-potsdam/images" / path.name)
        with rasterio.open(path) as file:
            np.testing.assert_array_equal(sh.read_labels(path, like=cube), file.read(1))
    path = data_dir / "envi/avirisng_classification.img"
    labels = sh.read_labels(path, like=sh.open_cube(path)[2:, 3:])
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(labels, file.read(1)[2:, 3:])
    assert labels.class_names[1].startswith("Azurite")


@pytest.mark.parametrize("ending", [".pgw", ".wld", ".png.aux.xml"])
def test_a_picture_with_a_place_is_laid_on_the_image_by_it(placed, tmp_path, ending):
    values = np.random.default_rng(0).integers(1, 4, (20, 30), "u1")
    Image.fromarray(values).save(tmp_path / "a.png")
    world = "10\n0\n0\n-10\n370055\n5799995\n"
    aux = "<PAMDataset><GeoTransform>370050, 10, 0, 5800000, 0, -10</GeoTransform></PAMDataset>"
    (tmp_path / f"a{ending}").write_text(aux if ending.endswith("xml") else world)
    X, y = sh.labeled_pixels(placed(), tmp_path / "a.png")
    np.testing.assert_array_equal(y, values[:, :25].ravel())
    assert X.col.min() == 5
