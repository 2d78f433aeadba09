import base64
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

import skhyper as sh
from skhyper._core import Place

LIKE = np.random.default_rng(0).random((40, 50, 4))
ROWS, COLS = np.indices((40, 50)) + 0.5
BOX = (COLS > 2) & (COLS < 6) & (ROWS > 1) & (ROWS < 4)
CORNERS = [[2, 1], [6, 1], [6, 4], [2, 4]]


def at(*pixels):
    mask = np.zeros((40, 50), bool)
    mask[*np.transpose(pixels)] = True
    return mask


def png(mask):
    file = io.BytesIO()
    Image.fromarray(np.array(mask, np.uint8)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def shape(label="leaf", points=CORNERS, **more):
    return {"label": label, "points": points} | more


def labelme(*shapes):
    return json.dumps({"shapes": shapes, "imageHeight": 40, "imageWidth": 50}, ensure_ascii=False)


def coco(*annotations, images=("scan.png",), categories=(("leaf", 3), ("spot", 8))):
    document = {
        "images": [
            {"id": k, "file_name": name, "height": 40, "width": 50} for k, name in enumerate(images)
        ],
        "categories": [{"id": k, "name": name} for name, k in categories],
        "annotations": [{"image_id": 0, "category_id": 3} | one for one in annotations],
    }
    return json.dumps(document)


def ring(points, tag="Exterior"):
    text = " ".join(map(str, np.ravel([*points, points[0]])))
    return f"<{tag}><LinearRing>\n<Coordinates>\n{text}\n</Coordinates></LinearRing></{tag}>"


def roi(content, name="leaf"):
    region = f'<Region name="{name}" color="0,128,0">\n{content}</Region>'
    return f'<?xml version="1.0"?>\n<RegionsOfInterest version="1.1">{region}</RegionsOfInterest>'


def geometry(*shapes, system="none"):
    return f"<GeometryDef><CoordSysStr>{system}</CoordSysStr>{''.join(shapes)}</GeometryDef>"


POLYGON = f"<Polygon>{ring(CORNERS)}</Polygon>"


@pytest.fixture
def save(tmp_path):
    def write(text, name=None):
        path = tmp_path / (name or ("a.xml" if text.startswith("<") else "a.json"))
        path.write_text(text, "utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("kind", "points", "expected"),
    [
        (None, CORNERS, BOX),
        ("polygon", CORNERS, BOX),
        ("rectangle", [[6, 1], [2, 4]], BOX),
        ("oriented_rectangle", CORNERS, BOX),
        ("circle", [[20, 15], [23, 19]], np.hypot(COLS - 20, ROWS - 15) < 5),
        ("point", [[7.9, 3.2]], at((3, 7))),
        ("points", [[7.9, 3.2], [0, 0]], at((3, 7), (0, 0))),
        ("line", [[1.5, 1.5], [3.5, 3.5]], at((1, 1), (2, 2), (3, 3))),
        ("linestrip", [[1, 1], [1, 2], [3, 2]], at((1, 1), (2, 1), (2, 2), (2, 3))),
        ("mask", [[10, 5], [12, 6]], at((5, 10), (6, 12))),
    ],
)
def test_every_shape_of_labelme(save, kind, points, expected):
    own = shape(points=points, shape_type=kind, mask=png([[1, 0, 0], [0, 0, 1]]))
    np.testing.assert_array_equal(sh.read_labels(save(labelme(own)), like=LIKE), expected)


def test_labelme_s_groups_are_objects_and_its_background_cuts_holes(save):
    shapes = [shape(points=np.add(CORNERS, [10 * k, 0]).tolist()) for k in range(3)]
    shapes[0]["group_id"] = shapes[2]["group_id"] = 0
    hole = shape("_background_", [[3, 2]], shape_type="point")
    labels = sh.read_labels(save(labelme(*shapes, hole)), like=LIKE)
    assert labels.object[2, [2, 3, 12, 22]].values.tolist() == [1, 0, 2, 1]
    assert (labels.class_names, labels.n_conflicts) == (["", "leaf"], 0)


def test_files_whose_classes_differ_are_joined_by_name(save):
    spot = shape("spot", [[30, 30]], shape_type="point")
    texts = [labelme(spot), labelme(), labelme(shape(), spot), coco({"bbox": [2, 1, 4, 3]})]
    paths = [save(text, f"{k}.json") for k, text in enumerate(texts)]
    X, y = sh.labeled_pixels([LIKE] * 4, paths)
    assert sh.to_map(X, y)[0].class_names[1:3] == ["spot", "leaf"]
    assert y.tolist() == [1, *[2] * 12, 1, *[2] * 12]
    assert len(set(X.object.values)) == 4


def test_coco_s_polygons_boxes_and_both_kinds_of_runs(save):
    mask = at((0, 0))
    mask[5:30, 3:6] = mask[10:12, 4:9] = mask[:, 45:] = True
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    counts = np.diff([0, *edges, mask.size]).tolist()
    packed = "01l3h0cL0005YOb0000f\\1V6"  # as pycocotools 2.0.11 encodes the mask
    flat = np.ravel(CORNERS).tolist()
    for annotation, expected in [
        ({"segmentation": [flat]}, BOX),
        ({"segmentation": [flat, flat, [0, 0, 1, 0, 1, 1, 0, 1]]}, BOX | at((0, 0))),
        ({"segmentation": [], "bbox": [2, 1, 4, 3]}, BOX),
        ({"segmentation": {"size": [40, 50], "counts": counts}}, mask),
        ({"segmentation": {"size": [40, 50], "counts": packed}}, mask),
    ]:
        labels = sh.read_labels(save(coco(annotation)), like=LIKE)
        np.testing.assert_array_equal(labels, 3 * expected)
        np.testing.assert_array_equal(labels.object, expected)


def test_coco_s_ids_may_be_text(save):
    text = coco({"bbox": [2, 1, 4, 3], "image_id": "0", "category_id": "8"})
    np.testing.assert_array_equal(sh.read_labels(save(text), like=LIKE), 8 * BOX)


def test_coco_s_category_0_is_a_class_if_it_is_used(save):
    text = coco({"bbox": [2, 1, 4, 3], "category_id": 0}, categories=[("leaf", 0)])
    assert sh.labeled_pixels(LIKE, save(text))[1].tolist() == [0] * 12


def test_the_right_image_of_a_coco_file_is_found(save, tmp_path):
    boxes = [{"bbox": [0, 0, k + 1, 1], "image_id": k} for k in range(3)]
    path = save(coco(*boxes, images=["rgb\\Day1.PNG", "a/day2.jpg", "b/day2.jpg", "day3.png"]))
    cubes = {}
    for name in ("day1", "day2", "day3", "day4"):
        sh.write_envi(tmp_path / f"{name}.hdr", LIKE)
        cubes[name] = sh.open_cube(tmp_path / f"{name}.hdr")
    maps = sh.read_labels(path, like=[cubes["day3"], cubes["day1"]])
    assert [np.count_nonzero(labels) for labels in maps] == [0, 1]
    maps = sh.read_labels(path, like=[LIKE] * 3, image=["b/day2.jpg", 1, "day1.png"])
    assert [np.count_nonzero(labels) for labels in maps] == [3, 2, 1]
    for like, message in [
        (cubes["day2"], "2 of its 4"),
        (cubes["day4"], "none of"),
        (LIKE, "name"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*image="):
            sh.read_labels(path, like=like)


def test_an_envi_region_has_holes_points_lines_and_pixels(save):
    holed = (
        f"<Polygon>{ring(CORNERS)}{ring([[3, 2], [4, 2], [4, 3], [3, 3]], 'Interior')}</Polygon>"
    )
    points = "<Point><Coordinates>9.5 7.5 20 8</Coordinates></Point>"
    line = "<LineString><Coordinates>0.5 30.5 2.5 30.5</Coordinates></LineString>"
    listed = "<Coordinates>45 1 46 2 48 9</Coordinates>"
    pixels = f"<PixelDef><SpatialRef>none</SpatialRef>{listed}</PixelDef>"
    labels = sh.read_labels(save(roi(geometry(holed, points, line) + pixels)), like=LIKE)
    expected = 1 * (BOX & ~at((2, 3)))
    expected[7, 9], expected[8, 20], expected[30, :3] = 2, 3, 4
    expected[[1, 2, 9], [45, 46, 48]] = 5, 5, 6
    np.testing.assert_array_equal(labels.object, expected)
    assert (labels.class_names, labels.class_colors) == (["", "leaf"], ["", "#008000"])


def test_an_envi_region_on_a_map_is_reprojected(save, placed):
    pyproj = pytest.importorskip("pyproj")
    like = placed(40, 50)
    x, y, _ = Place.of(like).matrix @ np.column_stack([CORNERS, np.ones(4)]).T
    corners = np.transpose(pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(x, y))
    system = pyproj.CRS(4326).to_wkt("WKT1_ESRI")
    path = save(roi(geometry(f"<Polygon>{ring(corners)}</Polygon>", system=system)))
    np.testing.assert_array_equal(sh.read_labels(path, like=like[1:]), BOX[1:])


def test_pixel_coordinates_are_refused_on_another_grid(save, placed, tmp_path):
    sh.write_envi(tmp_path / "scan.hdr", LIKE)
    crop = sh.open_cube(tmp_path / "scan.hdr")[1:]
    for text in (roi(geometry(POLYGON)), labelme(shape()), coco({"bbox": [2, 1, 4, 3]})):
        with pytest.raises(ValueError, match=r"40 rows and 50 columns.*crop both"):
            sh.read_labels(save(text), like=crop)
    reference = "<SpatialRef>tiePoint=0,0,370000,5800000 pixelSize=10,10 dims=50,40</SpatialRef>"
    path = save(roi(f"<PixelDef>{reference}<Coordinates>7 3</Coordinates></PixelDef>"))
    np.testing.assert_array_equal(sh.read_labels(path, like=placed(40, 50)), at((3, 7)))
    with pytest.raises(ValueError, match="lies elsewhere"):
        sh.read_labels(path, like=placed(40, 50, east=50))


def test_the_real_envi_regions_are_rectangles_between_pixel_corners(data_dir):
    labels = sh.read_labels(data_dir / "containers/envi_roi.xml", like=np.empty((512, 512, 0)))
    assert labels.class_names == ["", "1_1", "1_2", "1_3", "1_4", "1_5"]
    assert labels.class_colors[1:3] == ["#ff0000", "#008000"]
    assert (labels[328:355, 323:372] == 1).all()
    areas = [49 * 27, 38 * 20, 25 * 38, 94 * 21, 52 * 26]
    assert np.bincount(labels.object.values.ravel())[1:].tolist() == areas


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["A.JSON", "A.XML"])
def test_files_as_windows_saves_them_read_the_same_without_an_extra(
    tmp_path, monkeypatch, encoding, name
):
    for module in ("rasterio", "geopandas", "shapely", "pyproj"):
        monkeypatch.setitem(sys.modules, module, None)
    text = roi(geometry(POLYGON), "maïs") if name == "A.XML" else labelme(shape("maïs")) + "\n"
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    labels = sh.read_labels(tmp_path / name, like=LIKE)
    np.testing.assert_array_equal(labels, BOX)
    assert labels.class_names == ["", "maïs"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (labelme(shape())[:-9], "truncated"),
        (roi(geometry(POLYGON))[:-9], "truncated"),
        ("[" * 10**5, "no valid JSON"),
        ('{"version": 1}', "neither LabelMe's"),
        ("<annotation/>", "not ENVI's"),
        (labelme(), "No pixel has a label"),
        (labelme({"label": "leaf"}), "lacks the entry 'points'"),
        (labelme("leaf"), "not laid out as a LabelMe file"),
        (labelme(shape(shape_type="cuboid")), "'cuboid'"),
        (labelme(shape(points=[[1, 2], [3, np.nan]])), "not pairs of numbers"),
        (labelme(shape(points=[[60, 0], [70, 0], [70, 1e300]])), "misses the image"),
        (coco({"segmentation": {"size": [40, 50], "counts": [5, 5]}}), "do not fill"),
        (coco({"bbox": [2, 1, 4, 3], "category_id": 4}), r"category ids \[4\]"),
        (coco({"bbox": [2, 1, 4, 3], "attributes": {"rotation": 30}}), "turned box"),
        (roi("<ThresholdDef/>"), "holds no shapes"),
        (roi(geometry("<Blob/>")), "unknown shape"),
        (roi("<PixelDef><Coordinates>50 0</Coordinates></PixelDef>"), "outside the image"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(save, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        sh.read_labels(path := save(text), like=LIKE)
    assert path.name in str(caught.value)


@pytest.mark.parametrize("name", ["a.json", "a.geojson", "a.xml"])
def test_a_file_over_the_limit_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(256_000_001)
    with pytest.raises(ValueError, match="may have 256,000,000"):
        sh.read_labels(tmp_path / name, like=LIKE)
    (tmp_path / name).unlink()
