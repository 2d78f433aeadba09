import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score

import skhyper as sh


def by_the_paper(X, count):
    distances = cdist(X, X)
    chosen = list(divmod(distances.argmax(), len(X)))
    gaps = distances[chosen].min(axis=0)
    while len(chosen) < count:
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, distances[chosen[-1]])
    return sorted(chosen)


@given(st.integers(3, 900), st.integers(1, 40), st.floats(0, 1), st.integers(0, 9))
def test_the_training_set_is_the_papers(n_samples, n_bands, share, seed):
    X = 1000 + np.random.default_rng(seed).normal(size=(n_samples, n_bands))
    n_test = 1 + int(share * (n_samples - 3))
    ((train, test),) = sh.KennardStone(n_test).split(X)
    assert_array_equal(train, by_the_paper(X, n_samples - n_test))
    assert_array_equal(test, np.setdiff1d(np.arange(n_samples), train))


def test_real_spectra_are_split_as_by_the_paper(pines):
    X = pines[0].values[::4, ::4].reshape(-1, 200)
    assert_array_equal(next(sh.KennardStone(0.9).split(X))[0], by_the_paper(X, 136))


@pytest.mark.parametrize("n_different", [1, 7])
def test_repeated_spectra_are_taken_last(n_different):
    kinds = np.arange(700) % n_different
    X = np.random.default_rng(0).random((n_different, 5))[kinds]
    for n_train in (7, 600):
        train, _ = next(sh.KennardStone(700 - n_train).split(X))
        assert (len(train), len(set(kinds[train]))) == (n_train, n_different)


def test_objects_and_groups_stay_whole_and_bad_bands_are_ignored():
    rng, ids = np.random.default_rng(0), np.arange(40) // 4
    values = rng.normal(size=(10, 6))[ids] + rng.normal(0, 0.3, (40, 6))
    expected = np.flatnonzero(np.isin(ids, by_the_paper(values.reshape(10, 4, 6).mean(axis=1), 7)))
    assert_array_equal(next(sh.KennardStone(0.3).split(values, groups=ids))[0], expected)
    X, _ = sh.labeled_pixels(np.dstack([values[None], np.ones((1, 40))]), 1, objects=ids[None] + 1)
    X = X.assign_coords(good_band=("band", np.arange(7) < 6))
    assert_array_equal(next(sh.KennardStone(0.3).split(X.where(X.good_band)))[0], expected)


def test_objects_of_different_images_may_share_an_id():
    images = np.random.default_rng(0).random((3, 1, 4, 5))
    means = sh.object_spectra(list(images), [np.array([[1, 2, 3, 4]])] * 3)
    assert_array_equal(next(sh.KennardStone().split(means))[0], by_the_paper(means.values, 9))


def test_it_serves_as_cv():
    X = np.random.default_rng(0).random((30, 4))
    assert cross_val_score(sh.PLS(4), X, X[:, 0], cv=sh.KennardStone()) == pytest.approx([1])


def test_bad_input_is_named():
    for size in (0, 1.5, "half", True):
        with pytest.raises(ValueError, match="test_size="):
            sh.KennardStone(size)
    with pytest.raises(ValueError, match="fewer than two of the 3"):
        next(sh.KennardStone(0.5).split(np.eye(3)))
    for X in (np.diag([1, 2, 3, np.nan]), np.ones((3, 3, 3))):
        with pytest.raises(ValueError, match="needs a table"):
            next(sh.KennardStone().split(X))


def test_a_column_of_lab_values_is_not_taken_for_a_band(data_dir):
    table = pd.read_csv(data_dir / "gasoline-nir/gasoline.csv")
    with pytest.raises(ValueError, match="octane"):
        next(sh.KennardStone().split(table))
    train, _ = next(sh.KennardStone().split(X := table.drop(columns="octane")))
    assert_array_equal(train, by_the_paper(X.to_numpy(), 45))
