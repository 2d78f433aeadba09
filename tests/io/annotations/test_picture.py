import numpy as np
import pytest
from PIL import Image, ImageDraw

import skhyper as sh

LIKE = np.random.default_rng(0).random((60, 80, 4))
NAMES = {"#ff0000": "fat", (0, 0, 255): "meat"}


def painting(colors, *, mode="RGB", ground=0, zoom=1, resample=Image.Resampling.BOX):
    """Two discs that touch; a `zoom` smooths their edges."""
    picture = Image.new(mode, (80 * zoom, 60 * zoom), ground)
    for x, color in zip((25, 52), colors, strict=False):
        ImageDraw.Draw(picture).circle((x * zoom, 30 * zoom), 18 * zoom, color)
    return picture.resize((80, 60), resample)


TRUTH = np.asarray(painting([1, 2], mode="L"))


@pytest.fixture
def read(tmp_path):
    def save_and_read(picture, name="a.png", **options):
        picture.save(tmp_path / name)
        return sh.read_labels(tmp_path / name, like=LIKE, **options)

    return save_and_read


def assert_nearly_truth(found, expected, share):
    labeled = found != expected[0]
    wrong = found[labeled] != np.array(expected, object)[TRUTH[labeled]]
    assert set(found.ravel()) == set(expected)
    assert wrong.mean() < 0.005
    assert labeled.sum() > share * np.count_nonzero(TRUTH)


@pytest.mark.parametrize("name", ["a.png", "A.PNG", "a.bmp", "a.gif"])
def test_each_color_but_black_is_a_class(read, named, name):
    labels = read(painting(["red", "blue"]), name)
    np.testing.assert_array_equal(named(labels), np.array(["", "#ff0000", "#0000ff"])[TRUTH])
    assert labels.class_colors == labels.class_names


@pytest.mark.parametrize("mode", ["L", "LA", "I;16", "P", "RGB"])
def test_gray_values_are_the_labels_even_of_single_pixels(read, mode):
    values = TRUTH.copy()
    values[0, :12] = np.arange(12)
    np.testing.assert_array_equal(read(Image.fromarray(values).convert(mode)), values)


def test_a_mask_of_one_bit_and_a_turned_picture(read, tmp_path):
    np.testing.assert_array_equal(read(Image.fromarray(TRUTH > 0)), TRUTH > 0)
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise
    Image.fromarray(np.rot90(TRUTH)).save(tmp_path / "b.png", exif=exif)
    np.testing.assert_array_equal(sh.read_labels(tmp_path / "b.png", like=LIKE), TRUTH)


def test_a_palette_gives_numbers_and_colors_and_voc_s_void_is_unlabeled(read):
    values = np.array([0, 5, 9], np.uint8)[TRUTH]
    values[0, :2] = 3, 255
    palette = np.zeros((256, 3), np.uint8)
    palette[[3, 5, 9, 255]] = (128, 0, 0), (192, 0, 0), (0, 128, 0), (224, 224, 192)
    picture = Image.fromarray(values)
    picture.putpalette(palette.tobytes())
    labels = read(picture)
    np.testing.assert_array_equal(labels, np.where(values == 255, 0, values))
    assert labels.class_colors[9] == "#008000"
    np.testing.assert_array_equal(read(picture, classes={9: "a"}), 9 * (TRUTH == 2))
    np.testing.assert_array_equal(read(picture, classes={"green": "a"}), TRUTH == 2)


def test_on_a_transparent_layer_black_is_a_class(read, named):
    labels = read(painting([(0, 0, 0, 255), (255, 0, 0, 90)], mode="RGBA", ground=(9, 9, 9, 0)))
    np.testing.assert_array_equal(named(labels), np.array(["", "#000000", "#ff0000"])[TRUTH])


def test_smoothed_edges_are_no_classes(read, named):
    picture = painting(["red", "blue"], zoom=4)
    for own in (picture, picture.quantize(64)):
        with pytest.warns(sh.SkhyperWarning, match="mix of other colors"):
            assert_nearly_truth(named(read(own)), ["", "#ff0000", "#0000ff"], 0.85)
    assert_nearly_truth(named(read(picture, classes=NAMES)), ["", "fat", "meat"], 0.85)
    with pytest.warns(sh.SkhyperWarning, match="mix of other colors"):
        labels = read(painting([255, 100], mode="L", zoom=4))
    assert_nearly_truth(labels.values.clip(0), [0, 255, 100], 0.85)


def test_thin_strokes_are_classes_unless_they_might_be_edges(read):
    for zoom in (1, 4):
        picture = painting(["red", "blue"], zoom=zoom)
        picture.putpixel((1, 1), (0, 255, 0))
        if zoom == 1:
            assert read(picture).class_names == ["", "#0000ff", "#00ff00", "#ff0000"]
    with pytest.raises(ValueError, match=r"thin strokes or smoothed edges.*classes="):
        read(picture)
    assert read(picture, classes={"lime": "spot"}).sum() == 1


@pytest.mark.parametrize("name", ["a.JPG", "again.png"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_lossy_compression_needs_the_colors_and_then_labels_the_insides(
    read, named, tmp_path, name, mode
):
    colors, names = (
        (["red", "blue"], NAMES) if mode == "RGB" else ([255, 99], {255: "fat", 99: "meat"})
    )
    painting(colors, mode=mode).save(tmp_path / "first.jpg", quality=85)
    with Image.open(tmp_path / "first.jpg") as picture:
        with pytest.raises(ValueError, match="classes="):
            read(picture, name)
        assert_nearly_truth(named(read(picture, name, classes=names)), ["", "fat", "meat"], 0.6)


def test_close_values_cannot_be_had_from_a_jpeg(read):
    with pytest.raises(ValueError, match="as a PNG"):
        read(Image.fromarray(TRUTH), "a.jpg", classes={1: "fat", 2: "meat"})


def test_pictures_with_different_colors_keep_their_classes(named, tmp_path):
    paths = [tmp_path / name for name in ("a.png", "b.png", "c.gif")]
    for path, colors in zip(paths, (["red"], ["lime", "blue"], ["blue", "red"]), strict=True):
        painting(colors).save(path)
    maps = sh.read_labels(paths, like=[LIKE] * 3)
    centers = [["#ff0000", ""], ["#00ff00", "#0000ff"], ["#0000ff", "#ff0000"]]
    assert [named(labels)[30, [25, 52]].tolist() for labels in maps] == centers
    X, y = sh.labeled_pixels([LIKE] * 3, paths)
    red, lime, blue, blue_again, red_again = y[(X.row == 30) & X.col.isin([25, 52])]
    assert len({red, lime, blue}) == 3
    assert (red, blue) == (red_again, blue_again)
    alone = [sh.read_labels(path, like=LIKE, classes=NAMES | {"lime": None}) for path in paths]
    assert [labels[30, [25, 52]].values.tolist() for labels in alone] == [[1, 0], [0, 2], [2, 1]]


def test_bad_pictures_and_choices_are_refused(read, tmp_path):
    picture = painting(["red", "lime"])
    photo = Image.fromarray((255 * LIKE[..., :3]).astype(np.uint8))
    for own, options, message in [
        (picture.resize((40, 30)), {}, "30 rows and 40 columns"),
        (painting([]), {"classes": NAMES}, "No pixel has a label"),
        (picture, {"classes": {"green": "a"}}, r"names \['green'\].*'#00ff00'"),
        (picture, {"classes": {"fat": "red"}}, "'fat', which is no color"),
        (picture, {"classes": {1: "fat"}}, "No pixel has a label"),
        (picture, {"classes": {"red": 1}}, "is invalid"),
        (picture, {"column": "crop"}, "no columns"),
        (photo, {}, "classes="),
    ]:
        with pytest.raises(ValueError, match=message):
            read(own, **options)
    path = tmp_path / "a.png"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="truncated"):
        sh.read_labels(path, like=LIKE)


def test_the_salami_annotations_read_as_their_channels_say(data_dir):
    paths = sorted(data_dir.glob("salami-drying/*.png"))
    days = [sh.open_cube(path) for path in sorted(data_dir.glob("salami-drying/*.mat"))]
    maps = sh.read_labels(paths, like=days, classes={"lime": "fat", "blue": "meat"})
    for path, labels in zip(paths, maps, strict=True):
        with Image.open(path) as picture:
            np.testing.assert_array_equal(labels, (np.asarray(picture) == 255) @ [0, 1, 2])
    with pytest.warns(sh.SkhyperWarning, match=r"1 pixels of .*day13"):
        maps = sh.read_labels(paths, like=days)
    assert maps[2].class_names == ["", "#0000ff", "#00ff00", "#ff0000"]
