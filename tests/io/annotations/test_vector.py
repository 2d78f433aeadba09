import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skhyper as sh
from skhyper._core import Place

gpd = pytest.importorskip("geopandas")
rasterio = pytest.importorskip("rasterio")
shapely = pytest.importorskip("shapely")
features = pytest.importorskip("rasterio.features")


def frame(geometries, **columns):
    """Shapes in the pixels of the `placed` image, as a GeoDataFrame."""
    on_map = shapely.transform(geometries, lambda xy: xy * [10, -10] + [370_000, 5_800_000])
    return gpd.GeoDataFrame(columns, geometry=list(on_map), crs=32633)


BOXES = [shapely.box(1, 1, 5, 4), shapely.box(10, 2, 14, 9), shapely.box(20, 10, 26, 15)]
FIELDS = frame(BOXES, crop=["wheat", "maïs", "wheat"], code=[0, 7, 0], protein=[0.0, 9.5, np.nan])


def painted(values, fill):
    expected = np.full((20, 30), fill, object)
    expected[1:4, 1:5], expected[2:9, 10:14], expected[10:15, 20:26] = values
    return expected


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("transform", [None, (8, 6, 370_000, 6, -8, 5_799_900)])
def test_a_polygon_has_the_pixels_that_gdal_gives_it(placed, seed, transform):
    rng, like = np.random.default_rng(seed), placed(transform=transform)
    outline = shapely.Polygon(rng.uniform(-8, 36, (9, 2)))  # which crosses itself
    shape = shapely.make_valid(outline).difference(shapely.Point(14, 9).buffer(3))
    fields = frame([shape], crop=["rye"])
    affine = rasterio.Affine(*Place.of(like).transform)
    expected = features.rasterize(fields.geometry, (20, 30), transform=affine)
    np.testing.assert_array_equal(sh.read_labels(fields, like=like), expected)


def test_neighbors_whose_border_runs_through_pixel_centers_share_no_pixel(placed):
    corners = [(0.5, 0.5), (10.5, 0.5), (10.5, 10.5), (0.5, 10.5)]
    halves = [shapely.Polygon(corners[:3]), shapely.Polygon([*corners[2:], corners[0]])]
    fields = frame([*halves, shapely.box(0.5, 10.5, 10.5, 12.5)], crop=["a", "b", "c"])
    labels = sh.read_labels(fields, like=placed())
    assert (labels.n_conflicts, np.count_nonzero(labels)) == (0, 120)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson", "a.json", "a.fgb", "a.shp.zip"])
@pytest.mark.parametrize("crs", [32633, 4326, 3035])
def test_files_in_any_system_give_names_and_objects(placed, named, tmp_path, name, crs):
    FIELDS.to_crs(crs).to_file(tmp_path / name)
    labels = sh.read_labels(tmp_path / name, like=placed(), column="crop")
    np.testing.assert_array_equal(named(labels), painted(["wheat", "maïs", "wheat"], ""))
    assert Place.of(labels) == Place.of(placed())
    if name != "a.fgb":  # which sorts its rows by place
        np.testing.assert_array_equal(labels.object, painted([1, 2, 3], 0))


def test_a_shapefile_in_capitals_reads_the_same(placed, named, tmp_path):
    FIELDS.rename(columns={"crop": "CROP"}).to_file(tmp_path / "a.shp")
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    labels = sh.read_labels(tmp_path / "A.SHP", like=placed(), column="crop")
    np.testing.assert_array_equal(named(labels), painted(["wheat", "maïs", "wheat"], ""))


def test_a_class_numbered_0_stays_a_class(placed, tmp_path):
    FIELDS.assign(code=pd.array([0, 7, None], "Int64")).to_file(tmp_path / "a.gpkg")
    labels = sh.read_labels(tmp_path / "a.gpkg", like=placed(), column="code")
    np.testing.assert_array_equal(labels, painted([0, 7, -1], -1))
    assert sh.labeled_pixels(placed(), labels)[1].tolist().count(0) == 12
    sh.write_geotiff(tmp_path / "a.tif", labels)
    assert set(sh.labeled_pixels(placed(), tmp_path / "a.tif")[1]) == {0, 7}


@pytest.mark.parametrize("values", [[0.0, 9.5, np.nan], [0.0, 9.0, np.nan]])
def test_measurements_give_floats_in_which_0_is_a_value(placed, values):
    labels = sh.read_labels(FIELDS.assign(protein=values), like=placed(), column="protein")
    np.testing.assert_array_equal(labels, painted(values, np.nan).astype(float))
    assert set(sh.labeled_pixels(placed(), labels)[1]) == set(values[:2])


def test_classes_pick_join_and_number(placed, named):
    labels = sh.read_labels(FIELDS, like=placed(), column="crop", classes=["rye", "wheat", "maïs"])
    np.testing.assert_array_equal(labels, painted([2, 3, 2], 0))
    labels = sh.read_labels(FIELDS, like=placed(), column="code", classes={7: "corn"})
    np.testing.assert_array_equal(named(labels), painted(["", "corn", ""], ""))
    assert labels.max() == 7
    with pytest.warns(sh.SkhyperWarning, match=r"names \['mais'\].*leaves out \['maïs'\]"):
        sh.read_labels(FIELDS, like=placed(), column="crop", classes=["mais", "wheat"])
    with pytest.raises(ValueError, match=r"No pixel has a label.*names \[1\]"):
        sh.read_labels(FIELDS, like=placed(), column="crop", classes={1: "first"})


def test_blanks_around_names_go_and_letter_case_is_warned_of(placed):
    fields = frame(BOXES, crop=["rye ", None, "rye"])
    np.testing.assert_array_equal(sh.read_labels(fields, like=placed()), painted([1, 0, 1], 0))
    with pytest.warns(sh.SkhyperWarning, match="letter case"):
        sh.read_labels(frame(BOXES, crop=["rye", "Rye", "oat"]), like=placed())


def test_pixels_that_two_classes_claim_are_unlabeled_and_counted(placed):
    boxes = [shapely.box(0, 0, 4, 1), shapely.box(2, 0, 6, 1), shapely.box(3, 0, 8, 1)]
    fields = frame(boxes, crop=["a", "b", "b"])
    with pytest.warns(sh.SkhyperWarning, match="2 pixels are claimed by two classes"):
        labels = sh.read_labels(fields, like=placed())
    assert labels[0, :9].values.tolist() == [1, 1, 0, 0, 2, 2, 2, 2, 0]
    assert labels.object[0, :9].values.tolist() == [1, 1, 0, 0, 3, 3, 3, 3, 0]
    assert labels.n_conflicts == 2
    stacked = sh.read_labels(fields, like=placed(), overlap="last")
    assert stacked[0, :9].values.tolist() == [1, 1, 2, 2, 2, 2, 2, 2, 0]


def test_points_lines_collections_and_empty_rows(placed):
    both = shapely.GeometryCollection(
        [shapely.MultiPoint([(3, 2), (29.9, 19.9), (30, 5)]), BOXES[1]]
    )
    line = shapely.LineString([(-1e7, 17.5), (2.5, 17.5), (4.5, 19.5)])
    fields = frame([None, both, shapely.Polygon(), line], crop=list("abcd"))
    expected = painted([0, 2, 0], 0)
    expected[[2, 19], [3, 29]], expected[17, :3], expected[[18, 19], [3, 4]] = 2, 4, 4
    np.testing.assert_array_equal(sh.read_labels(fields, like=placed()).object, expected)


def test_polygons_that_hold_no_center_are_told_of(placed):
    tiny = shapely.box(7.1, 7.1, 7.4, 7.4)
    with pytest.warns(sh.SkhyperWarning, match="1 polygons .* no pixel's center"):
        sh.read_labels(frame([tiny, BOXES[0]], crop=["a", "b"]), like=placed())
    with pytest.raises(ValueError, match="centroids"):
        sh.read_labels(frame([tiny], crop=["a"]), like=placed())


def test_crops_and_rioxarray_images_get_their_own_part(placed, tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    sh.write_geotiff(tmp_path / "a.tif", placed())
    whole = sh.read_labels(FIELDS, like=placed(), column="crop")
    crop = sh.open_cube(tmp_path / "a.tif")[15:1:-1, 3:25]
    part = sh.read_labels(FIELDS, like=crop, column="crop")
    np.testing.assert_array_equal(part, whole[15:1:-1, 3:25])
    with rioxarray.open_rasterio(tmp_path / "a.tif") as foreign:
        labels = sh.read_labels(FIELDS, like=foreign, column="crop")
        assert (labels.dims, labels.rio.crs) == (("y", "x"), foreign.rio.crs)
        assert len(sh.labeled_pixels(foreign, labels)[1]) == np.count_nonzero(whole)


def test_one_file_serves_many_tiles_and_may_miss_some(placed, tmp_path):
    path, tiles = tmp_path / "a.gpkg", [placed(20, 10, east=east) for east in (500, 0, 10, 20)]
    FIELDS[["crop", "geometry"]].to_file(path)
    maps = sh.read_labels(path, like=tiles)
    np.testing.assert_array_equal(np.hstack(maps[1:]), painted([2, 1, 2], 0))
    assert not maps[0].any()
    assert sh.read_labels(path, like=tiles[1]).class_names == maps[0].class_names
    for labels in (maps, path, str(path), [path] * 4):
        X, y = sh.labeled_pixels(tiles, labels)
        assert np.bincount(X.image).tolist() == [0, 12, 28, 30]
        assert np.bincount(y).tolist() == [0, 28, 42]
    with pytest.raises(ValueError, match=r"misses the image: its shapes span x 370010 .* x 375000"):
        sh.read_labels(path, like=tiles[0])


def test_bad_sources_are_refused_with_the_cause(placed, tmp_path):
    FIELDS.to_file(tmp_path / "a.shp")
    (tmp_path / "a.prj").unlink()
    for layer in ("north", "south"):
        FIELDS.to_file(tmp_path / "layers.gpkg", layer=layer)
    (tmp_path / "a.csv").write_text("x,y,crop\n1,2,rye\n")
    mistaken = FIELDS.set_crs(4326, allow_override=True)
    for source, like, column, message in [
        (tmp_path / "a.shp", placed(), "crop", r"a\.shp: it has no coordinate system"),
        (FIELDS, placed(crs=None), "crop", "like has none"),
        (FIELDS, np.ones((20, 30, 4)), "crop", "georeferenced"),
        (FIELDS, placed(), "kind", r"no column 'kind'.*\['crop', 'code', 'protein'\]"),
        (FIELDS, placed(), None, r"several columns.*\['crop', 'code', 'protein'\]"),
        (FIELDS[["geometry"]], placed(), None, "no column of labels"),
        (FIELDS.set_geometry([None] * 3), placed(), "crop", "valid geometry"),
        (FIELDS[:0], placed(), "crop", "No pixel has a label"),
        (mistaken, placed(), "crop", "cannot be in the system that it declares"),
        (tmp_path / "layers.gpkg", placed(), "crop", r"layers \['north', 'south'\]"),
        (tmp_path / "a.csv", placed(), "crop", "no geometry"),
        (FIELDS, sh.as_spectra(np.ones((3, 4))), "crop", "give the image"),
        ([FIELDS], [placed()] * 2, "crop", "one for each image"),
    ]:
        with pytest.raises(ValueError, match=message):
            sh.read_labels(source, like=like, column=column)
    with pytest.raises(FileNotFoundError):
        sh.read_labels(tmp_path / "absent.gpkg", like=placed())
    with pytest.raises(TypeError, match="GeoDataFrame"):
        sh.read_labels(pd.DataFrame({"crop": ["rye"]}), like=placed())


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
@pytest.mark.parametrize("cut", ["a.gpkg", "a.shp", "a.dbf", "a.shx", "a.geojson", "a.fgb"])
def test_a_truncated_file_is_refused(placed, tmp_path, cut, share):
    path = tmp_path / cut.replace("dbf", "shp").replace("shx", "shp")
    FIELDS.to_file(path)
    content = (tmp_path / cut).read_bytes()
    (tmp_path / cut).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=r"truncated|no column of labels"):
        sh.read_labels(path, like=placed(), column="crop")


def test_a_missing_extra_is_named(placed, tmp_path, monkeypatch):
    FIELDS.to_file(tmp_path / "a.gpkg")
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(ImportError, match="'geo' extra"):
        sh.read_labels(tmp_path / "a.gpkg", like=placed(), column="crop")


def test_the_real_points_lie_where_rasterio_puts_them(data_dir, named):
    path = data_dir / "enmap-potsdam/landcover_potsdam_point.gpkg"
    points, tiles = gpd.read_file(path, layer=0), sorted(path.parent.glob("images/*.tif"))
    maps = sh.read_labels(path, like=[sh.open_cube(tile) for tile in tiles], column="level_2")
    for tile, labels in zip(tiles, maps, strict=True):
        expected = np.full((32, 32), "", object)
        with rasterio.open(tile) as file:
            for point, name in zip(points.geometry, points.level_2, strict=True):
                row, col = file.index(point.x, point.y)
                if 0 <= row < 32 and 0 <= col < 32:
                    expected[row, col] = name
        np.testing.assert_array_equal(named(labels), expected)
    assert 0 < sum(labels.any() for labels in maps) < len(tiles)


def test_fields_go_from_files_to_a_score_and_a_map_and_stay_whole(placed, tmp_path):
    corners = [(x, y) for x in range(0, 48, 8) for y in range(0, 48, 8)]
    crops = np.random.default_rng(0).integers(3, size=36)
    boxes = [shapely.box(x, y, x + 8, y + 8) for x, y in corners]
    frame(boxes, crop=np.array(["oat", "rye", "wheat"])[crops]).to_file(tmp_path / "fields.gpkg")
    truth = np.kron(crops.reshape(6, 6).T, np.ones((8, 8), int))
    values = np.eye(3, 6)[truth] + np.random.default_rng(0).normal(3, 0.1, (48, 48, 6))
    sh.write_geotiff(tmp_path / "scene.tif", placed(values=values))

    cube = sh.open_cube(tmp_path / "scene.tif")
    X, y = sh.labeled_pixels(
        cube, sh.read_labels(tmp_path / "fields.gpkg", like=cube, column="crop")
    )
    for train, test in sh.SpatialBlockKFold().split(X, y):
        assert set(X.object.values[train]).isdisjoint(X.object.values[test])
    model = make_pipeline(sh.NAPCA(3), sh.EdgePreservingFilter(), SVC())
    search = GridSearchCV(model, {"svc__C": [10]}, cv=sh.SpatialBlockKFold(2))
    assert sh.evaluate(search, X, y, cv=sh.SpatialBlockKFold(2)).accuracy > 0.95
    sh.write_geotiff(tmp_path / "map.tif", sh.predict_map(search.fit(X, y), cube))
    assert sh.open_cube(tmp_path / "map.tif").class_names[1:] == ["oat", "rye", "wheat"]


@pytest.mark.parametrize("by", ["auto", "region", "block"])
@pytest.mark.parametrize("east", [30, 0])  # side by side, or the same ground on two days
def test_a_polygon_in_two_images_is_one_object_and_stays_whole(placed, by, east):
    boxes = [shapely.box(x, y, x + 11, y + 9) for y in range(0, 60, 15) for x in (2, 25, 45)]
    fields = frame(boxes, crop=["rye", "oats"] * 6)
    tiles = [placed(60), placed(60, east=east)]
    X, y = sh.labeled_pixels(tiles, [sh.read_labels(fields, like=tile) for tile in tiles])
    cols = X.col.values + east * X.image.values
    polygon = X.row.values // 15 * 3 + np.digitize(cols, [20, 40]) + 1
    np.testing.assert_array_equal(X.object, polygon)
    for train, test in sh.SpatialBlockKFold(3, by=by).split(sh.SNV().fit_transform(X), y):
        assert not np.isin(polygon[test], polygon[train]).any()
    assert sh.SpatialBlockKFold(by="image").get_n_splits(X, y) == 2


def test_tiles_that_share_no_polygon_are_held_out_whole(placed):
    boxes = [shapely.box(x, 2, x + 9, 9) for x in (2, 15, 32, 45)]
    tiles, fields = [placed(), placed(east=30)], frame(boxes, crop=["rye", "oats"] * 2)
    X, y = sh.labeled_pixels(tiles, sh.read_labels(fields, like=tiles))
    assert sh.SpatialBlockKFold().held_out(X, y)[0] == "images"
    X, _ = sh.labeled_pixels(tiles, sh.read_labels([fields[:2], fields[2:]], like=tiles))
    assert np.unique(X.object).tolist() == [1, 2, 3, 4]


def test_an_accent_typed_either_way_gives_one_class(placed):
    fields = frame(BOXES, crop=["ma\u00efs", "mai\u0308s", "rye"])
    assert sh.read_labels(fields, like=placed()).class_names == ["", "ma\u00efs", "rye"]
