"""Which pixels have a label, and which: one answer for fits, tables and maps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skhyper as sh

RNG = np.random.default_rng(0)
VALUES = np.indices((10, 16))[1] // 4
CUBE = sh.as_spectra(RNG.uniform(0.2, 0.7, (4, 6))[VALUES] + RNG.normal(0, 0.01, (10, 16, 6)))
NAMES = ["Unclassified", "grass", "soil", "water"]


def labeled(values=VALUES, **attrs):
    return xr.DataArray(values, dims=("row", "col"), attrs=attrs)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (labeled(class_names=NAMES), [1, 2, 3]),
        (labeled(class_names=["Nicht klassifiziert", *NAMES[1:]]), [1, 2, 3]),
        (labeled(class_names=["_background_", *NAMES[1:]]), [1, 2, 3]),
        (labeled(class_names={1: "a", 2: "b", 3: "c"}), [1, 2, 3]),
        (labeled(class_names=["Tray", *NAMES[1:]]), [0, 1, 2, 3]),
        (labeled(VALUES - 1, fill=-1), [0, 1, 2]),
        (labeled(VALUES + 1, missing_value=4), [1, 2, 3]),
        (labeled(_FillValue=0), [1, 2, 3]),
        (labeled(VALUES + 1, fill=0, unknown=4), [1, 2, 3]),
        (np.where(VALUES, VALUES, np.nan), [1, 2, 3]),
        (np.ma.masked_equal(VALUES, 0), [1, 2, 3]),
        (np.array(["", "a", "b", "c"])[VALUES], ["a", "b", "c"]),
        (np.array([None, "a", pd.NA, "c"], object)[VALUES], ["a", "c"]),
        (labeled(class_names=NAMES, _FillValue=0) == 2, [False, True]),
    ],
)
def test_fit_and_labeled_pixels_agree(labels, classes):
    assert np.unique(sh.labeled_pixels(CUBE, labels)[1]).tolist() == classes
    for model in (sh.CLDA(), sh.SpectralAngleClassifier(), sh.Pixelwise(SVC())):
        assert model.fit(CUBE, labels).classes_.tolist() == classes


def test_a_bare_zero_is_unlabeled_in_a_map_a_value_in_a_table_and_refused_by_fit():
    assert set(sh.labeled_pixels(CUBE, VALUES)[1]) == {1, 2, 3}
    assert set(sh.labeled_pixels(CUBE, VALUES / 2)[1]) == {0, 0.5, 1, 1.5}
    assert set(sh.labeled_pixels([CUBE] * 2, [VALUES / 2, 0.0 * VALUES])[0].image.values) == {0, 1}
    assert len(sh.CLDA().fit(*sh.labeled_pixels(CUBE, VALUES, background=None)).classes_) == 4
    assert sh.CLDA().fit(CUBE, VALUES.clip(0, 1)).classes_.tolist() == [0, 1]
    for model in (sh.CLDA(), sh.INAPCA(), sh.ACEDetector(), sh.Pixelwise(SVC())):
        with pytest.raises(ValueError, match="background=None"):
            model.fit(CUBE, VALUES)
    streamed = sh.CLDA().partial_fit(CUBE[:, :8], VALUES[:, :8])
    with pytest.raises(ValueError, match="background=None"):
        streamed.partial_fit(CUBE[:, 8:], VALUES[:, 8:])
    assert len(sh.CLDA().partial_fit(CUBE, VALUES, classes=range(4)).classes_) == 4


def test_a_packed_map_of_measurements_is_unpacked():
    cover = labeled(np.array([0, 50, 100, -1], "i2")[VALUES], scale_factor=0.01, _FillValue=-1)
    assert np.unique(sh.labeled_pixels(CUBE, cover)[1]).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("model", [sh.CLDA(), make_pipeline(sh.SNV(), sh.NAPCA(3), SVC())])
def test_the_legend_travels_to_the_map_unless_the_labels_were_renumbered(model):
    colors = [(0, 0, 0), (0, 128, 0), "peru", "#0000ff"]
    X, y = sh.labeled_pixels(CUBE, labeled(class_names=NAMES, class_colors=colors))
    found = sh.predict_map(model.fit(X[::2], y[::2]), CUBE)
    assert found.class_names == NAMES
    assert found.class_colors == ["#000000", "#008000", "#cd853f", "#0000ff"]
    for other in (y - 1, y == 2, 4 - y):
        assert "class_names" not in sh.predict_map(model.fit(X, other), CUBE).attrs


def test_clusters_get_no_class_names_and_keep_their_zero():
    model = make_pipeline(sh.SNV(), KMeans(3, random_state=0))
    found = sh.predict_map(model.fit(*sh.labeled_pixels(CUBE, labeled(class_names=NAMES))), CUBE)
    assert "class_names" not in found.attrs
    assert set(sh.labeled_pixels(CUBE, found)[1]) == {0, 1, 2}


def test_maps_are_joined_by_name():
    other = labeled(np.array([0, 2, 1, 3])[VALUES], class_names=["None", "soil", "grass", "ice"])
    X, y = sh.labeled_pixels([CUBE, CUBE], [labeled(class_names=NAMES), other])
    names = np.array(sh.to_map(X, y)[0].class_names)
    assert names[y[X.image == 1]][:12:4].tolist() == ["grass", "soil", "ice"]
    assert names[y[X.image == 0]][:12:4].tolist() == NAMES[1:]
    with pytest.raises(ValueError, match="some have no class names"):
        sh.labeled_pixels([CUBE] * 3, [labeled(class_names=NAMES), other, VALUES])


def test_a_legend_that_does_not_cover_its_map_is_dropped():
    with pytest.warns(sh.SkhyperWarning, match="do not cover"):
        model = sh.CLDA().fit(CUBE, labeled(VALUES + 1, class_names=NAMES))
    assert "class_names" not in model.predict(CUBE).attrs


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_mapping_labels_objects(kind):
    X, y = sh.labeled_pixels(CUBE, kind({3: 0.0, 1: 2.5, 2: np.nan}), objects=VALUES)
    assert_array_equal(y, np.where(X.object == 1, 2.5, 0))
    assert set(X.object.values) == {1, 3}
    with pytest.warns(sh.SkhyperWarning, match=r"lacks, such as \[9\]"):
        assert set(sh.labeled_pixels(CUBE, kind({1: "a", 9: "b"}), objects=VALUES)[1]) == {"a"}


def test_rejected_pixels_are_unknown_and_not_missing():
    model = sh.SpectralAngleClassifier(max_angle=0.05).fit(CUBE, labeled(class_names=NAMES))
    found = model.predict(CUBE.where(CUBE.row > 0))
    assert found.values[:2, 0].tolist() == [0, 4]
    assert (found.fill, found.unknown, found.class_names[4]) == (0, 4, "Unknown")
    voter = sh.ObjectClassifier(model).fit(*sh.labeled_pixels(CUBE, VALUES, objects=VALUES))
    objects = np.where(np.arange(16) < 5, 1, VALUES + 1) * np.ones((10, 1), int)
    assert voter.predict_objects(CUBE, objects)["label"].tolist() == [4, 1, 2, 3]
    assert sh.predict_map(voter, CUBE, objects=objects).values[0, 4] == 4


def test_a_table_whose_classes_are_numbered_otherwise_is_not_scored_silently():
    model = make_pipeline(sh.SNV(), SVC()).fit(*sh.labeled_pixels(CUBE, labeled(class_names=NAMES)))
    more = labeled(class_names=[*NAMES, "ice"])
    assert model.score(*sh.labeled_pixels(CUBE, more)) == 1
    other = labeled(np.array([0, 2, 1, 3])[VALUES], class_names=["None", "soil", "grass", "water"])
    with pytest.warns(sh.SkhyperWarning, match=r"\['grass', 'soil'\] have other numbers"):
        model.score(*sh.labeled_pixels(CUBE, other))


def test_a_class_that_is_named_by_its_number_joins_the_class_of_that_number():
    legends = ["", "grass", "soil"], ["", "1", "2", "Unknown"]  # as RejectUnknown's map has it
    maps = [xr.DataArray([[1, 2]], attrs={"class_names": names}) for names in legends]
    for order in (maps, maps[::-1]):
        assert sh.labeled_pixels([np.ones((1, 2, 3))] * 2, order)[1].tolist() == [1, 2, 1, 2]


def test_the_legend_of_cf_makes_zero_a_class():
    flags = {"flag_values": np.arange(3, dtype="u1"), "flag_meanings": "water grass soil"}
    image = sh.as_spectra(np.eye(3)[None] + 0.1)
    X, y = sh.labeled_pixels(image, xr.DataArray([[0, 1, 2]], attrs=flags))
    found = sh.SpectralAngleClassifier().fit(X, y).predict(image)
    assert found.values.tolist() == [[0, 1, 2]]
    assert found.class_names == ["water", "grass", "soil"]


def test_batches_and_scores_go_by_the_names_of_the_classes():
    y = np.indices((9, 9))[1] // 3 + 1
    image = sh.as_spectra(np.random.default_rng(0).normal(np.eye(4)[y], 0.05))
    first = xr.DataArray(y % 3, attrs={"class_names": ["Unclassified", "grass", "soil"]})
    second = xr.DataArray(4 - y, attrs={"class_names": ["Background", "water", "soil", "grass"]})
    maps = [(image, first), (image, second)]
    tables = [sh.labeled_pixels(*pair) for pair in maps]
    for model in (sh.fit_stream(sh.CLDA(), maps), sh.fit_stream(sh.CLDA(), tables)):
        found = model.predict(image)
        assert_array_equal(found, y)
        assert found.class_names[1:] == ["grass", "soil", "water"]
        assert model.score(image, second) == 1
    for call in (
        lambda: sh.fit_stream(SVC(), tables),
        lambda: sh.fit_stream(SGDClassifier(), tables),
        lambda: sh.Pixelwise(SGDClassifier()).fit(*maps[0]).partial_fit(*maps[1]),
    ):
        with pytest.raises(ValueError, match="numbered otherwise"):
            call()


def test_a_regressor_leaves_out_the_zero_that_a_legend_calls_unclassified():
    direct = sh.PLS(2).fit(CUBE, labeled(class_names=NAMES))
    through_table = sh.PLS(2).fit(*sh.labeled_pixels(CUBE, labeled(class_names=NAMES)))
    assert np.allclose(direct.coef_, through_table.coef_)
