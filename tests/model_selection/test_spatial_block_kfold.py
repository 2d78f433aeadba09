import pickle
import re

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree
from skimage.measure import label
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedGroupKFold,
    cross_val_score,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier

import skhyper as sh


def table(shape=(24, 24), n_images=1, objects=None, seed=0):
    labels = np.random.default_rng(seed).integers(0, 4, (n_images, *shape))
    objects = None if objects is None else [objects] * n_images
    return sh.labeled_pixels([np.ones((*shape, 2))] * n_images, list(labels), objects=objects)


def as_lists(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


@given(st.integers(0, 99), st.integers(0, 4), st.integers(6, 12), st.integers(1, 2))
def test_training_pixels_are_exactly_those_beyond_the_buffer(seed, buffer, block_size, n_images):
    X, y = table((30, 37), n_images, seed=seed)
    shuffled = np.random.default_rng(seed).permutation(len(y))
    X, y = X[shuffled], y[shuffled]
    places = np.column_stack([X.image * 1000, X.row, X.col])
    cv = sh.SpatialBlockKFold(
        3, block_size=block_size, buffer=buffer, by="block", random_state=seed
    )
    tested = []
    for train, test in cv.split(X, y):
        distance, _ = KDTree(places[test]).query(places, p=np.inf)
        assert_array_equal(train, np.flatnonzero(distance > buffer))
        blocks = [tuple(block) for block in places // block_size]
        assert {blocks[i] for i in train}.isdisjoint(blocks[i] for i in test)
        tested += test.tolist()
    assert sorted(tested) == list(range(len(y)))


def test_classes_are_spread_as_evenly_as_by_scikit_learn(pines):
    X, y = sh.labeled_pixels(pines[0][..., :1], pines[1])
    blocks = (X.row // 16 * 10 + X.col // 16).values

    def imbalance(splits):
        counts = np.array([np.bincount(y[test], minlength=17)[1:] for _, test in splits])
        return (counts / counts.sum(axis=0)).std(axis=0).mean()

    theirs = imbalance(StratifiedGroupKFold().split(y, y, blocks))
    assert imbalance(sh.SpatialBlockKFold(by="block").split(X, y)) < 1.05 * theirs


@pytest.mark.filterwarnings("ignore:The classes")
def test_position_and_random_labels_of_fields_score_at_chance(pines):
    X, y = sh.labeled_pixels(np.dstack(np.indices((145, 145))), pines[1])
    model, cv = KNeighborsClassifier(1), sh.SpatialBlockKFold()
    assert cross_val_score(model, X, y, cv=cv).mean() < np.bincount(y).max() / len(y)
    rng, regions = np.random.default_rng(0), X.region.values
    drawn = [rng.integers(4, size=regions.max() + 1)[regions] for _ in range(8)]
    assert np.mean([cross_val_score(model, X, labels, cv=cv) for labels in drawn]) < 0.33


@pytest.mark.parametrize("with_coordinate", [True, False])
def test_regions_stay_whole_but_for_those_that_hold_most_of_a_class(pines, with_coordinate):
    X, y = sh.labeled_pixels(pines[0][..., :1], pines[1])
    fields = label(pines[1].values, connectivity=2)[X.row, X.col]
    assert (
        len(set(zip(fields, X.region.values, strict=True)))
        == len(set(fields))
        == X.region.max() + 1
    )
    lone = [k for k in range(1, 17) if np.bincount(fields[y == k]).max() > 0.8 * (y == k).sum()]
    with pytest.warns(sh.SkhyperWarning, match=re.escape(str(lone))) as caught:
        splits = list(
            sh.SpatialBlockKFold().split(X if with_coordinate else X.drop_vars("region"), y)
        )
    assert len(caught) == 1
    for train, test in splits:
        assert set(y[test][np.isin(fields[test], fields[train])]) <= set(lone)


def test_fewer_images_give_fewer_folds_also_in_a_nested_search():
    X, y = table(n_images=3)
    cv = sh.SpatialBlockKFold()
    assert (cv.get_n_splits(), cv.get_n_splits(X, y)) == (5, 3)
    search = GridSearchCV(KNeighborsClassifier(), {}, cv=cv)
    fitted = cross_validate(search, X, y, cv=cv, return_estimator=True)["estimator"]
    assert [one.n_splits_ for one in fitted] == [2, 2, 2]


def test_images_of_one_class_each_are_not_held_out():
    objects = np.indices((8, 40))[1] // 4 + 1
    X, y = sh.labeled_pixels([np.ones((8, 40, 2))] * 2, ["oak", "elm"], objects=[objects] * 2)
    assert sh.SpatialBlockKFold().held_out(X, y) == ("objects", [])


@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(0), np.random.default_rng(0)])
def test_every_call_gives_the_same_folds(seed):
    X, y = table()
    cv = sh.SpatialBlockKFold(block_size=6, buffer=1, random_state=seed)
    first = as_lists(cv.split(X, y))
    assert first == as_lists(cv.split(X, y)) == as_lists(pickle.loads(pickle.dumps(cv)).split(X, y))
    assert first != as_lists(
        sh.SpatialBlockKFold(block_size=6, buffer=1, random_state=9).split(X, y)
    )


@pytest.mark.parametrize("block_size", [4, 100])
@pytest.mark.parametrize("positions", ["all", "none", "some"])
def test_no_object_is_divided(block_size, positions):
    X, y = table(objects=np.add.outer(np.arange(24) // 7 * 4, np.arange(24) // 7) + 1)
    if positions == "none":
        X = sh.as_spectra(X.values, objects=X.object.values - 1)
    elif positions == "some":
        X = X.assign_coords(row=X.row.where(X.col % 2 == 0))
    for train, test in sh.SpatialBlockKFold(block_size=block_size, buffer=0).split(X, y):
        assert set(X.object.values[train]).isdisjoint(X.object.values[test])
        assert len(train) + len(test) == len(y)


@pytest.mark.parametrize(
    ("n_images", "by", "whole"),
    [(5, "auto", True), (2, "auto", True), (5, "region", False), (5, "block", False)],
)
def test_whole_images_are_held_out_where_there_are_enough(n_images, by, whole):
    X, y = table(n_images=n_images)
    images = X.image.values
    splits = sh.SpatialBlockKFold(block_size=8, by=by).split(X, y)
    assert all(set(images[train]).isdisjoint(images[test]) for train, test in splits) == whole


def test_a_class_in_one_image_is_named():
    X, y = sh.labeled_pixels([np.ones((4, 4, 2))] * 5, ["oak", "oak", "elm", "elm", "ash"])
    with pytest.warns(UserWarning, match=r"\['ash'\].*by='block'"):
        list(sh.SpatialBlockKFold().split(X, y))


@pytest.mark.filterwarnings("ignore:The classes")
def test_frames_of_a_video_share_their_blocks():
    X, y = sh.labeled_pixels(np.ones((6, 12, 12, 2)), np.indices((12, 12)).sum(axis=0) % 2 + 1)
    places = (X.row * 12 + X.col).values
    for train, test in sh.SpatialBlockKFold(block_size=4, buffer=0).split(X, y):
        assert set(places[train]).isdisjoint(places[test])


@pytest.mark.parametrize("routing", [False, True])
def test_groups_stay_whole_in_a_search(routing):
    X, y = table((6, 6), n_images=6)
    plants = np.array(list("aabbcc"))[X.image.values]

    def plants_tested(model, X, y):
        return len(set(X.image.values // 2))

    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            KNeighborsClassifier(), {}, cv=sh.SpatialBlockKFold(3), scoring=plants_tested
        )
        assert search.fit(X, y, groups=plants).best_score_ == 1


def test_targets_that_are_no_classes_give_even_folds():
    X, y = table()
    for target in (None, np.linspace(0, 1, len(y)), np.ones((len(y), 2))):
        sizes = [
            len(test) for _, test in sh.SpatialBlockKFold(block_size=2, buffer=0).split(X, target)
        ]
        assert np.ptp(sizes) <= 4


def test_far_flung_pixels_need_no_raster():
    X, y = table()
    X = X.assign_coords(row=X.row * 10**6, col=X.col * 10**6)
    assert all(len(a) + len(b) == len(y) for a, b in sh.SpatialBlockKFold().split(X, y))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, np.asarray, "labeled_pixels"),
        ({"by": "block"}, lambda X: X, "n_splits=5 exceeds the 4 separate blocks"),
        ({"by": "image"}, lambda X: X, "lie in one image"),
        ({"block_size": 2, "buffer": 10**9}, lambda X: X, "leaves no training pixel"),
        ({}, lambda X: X.assign_coords(row=X.row.where(X.row > 0)), "neither a position"),
        ({}, lambda X: X[1:], "inconsistent numbers"),
        ({"n_splits": 1}, None, "n_splits=1 is invalid"),
        ({"block_size": 2.5}, None, "block_size=2.5 is invalid"),
        ({"buffer": -1}, None, "buffer=-1 is invalid"),
        ({"by": "row"}, None, "by='row' is invalid"),
    ],
)
def test_errors_name_the_cause(options, change, message):
    X, y = table()
    with pytest.raises(ValueError, match=message):
        list(sh.SpatialBlockKFold(**options).split(change(X), y))


@pytest.mark.filterwarnings("ignore:The classes")
def test_a_halving_search_takes_it(pines):
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingGridSearchCV

    X, y = sh.labeled_pixels(pines[0][..., ::10], pines[1])
    grid = {"shrinkage": [1e-4, 0.9]}
    search = HalvingGridSearchCV(sh.CLDA(), grid, cv=sh.SpatialBlockKFold(), random_state=0)
    assert search.fit(X, y).best_params_ == {"shrinkage": 1e-4}


def test_small_regions_do_not_chain_given_groups_together():
    X, y = sh.labeled_pixels(np.ones((48, 48, 2)), np.indices((48, 48))[1] // 2 % 2 + 1)
    stripes = X.col.values // 2
    folds = list(sh.SpatialBlockKFold(12, buffer=0).split(X, y, groups=stripes))
    assert [len(set(stripes[test])) for _, test in folds] == [2] * 12
