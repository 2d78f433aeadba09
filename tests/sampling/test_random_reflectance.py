import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.utils.estimator_checks import estimator_checks_generator
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare, ks_2samp
from sklearn import config_context
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import skhyper as sh
from skhyper import RandomReflectanceSampler


def table(sizes=(12, 18, 4, 6), labels=("elm", "elm", "oak", "oak"), n_bands=7):
    """Pixels in random order; the whole part of each value is its object."""
    rng = np.random.default_rng(0)
    index = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    values = index[:, None] + rng.random((len(index), n_bands))
    X = sh.as_spectra(values, wavelengths=500 + 10 * np.arange(n_bands), objects=index)
    rows, cols = np.divmod(np.arange(len(X)), 5)
    X = X.assign_coords(row=("pixel", rows), col=("pixel", cols), image=("pixel", index // 2))
    return X, np.array(labels)[index]


@pytest.fixture(scope="module")
def fields(pines):
    """Three crops of Indian Pines as objects, and many synthetic spectra of each."""
    cube, labels = pines
    chosen = np.isin(labels.values, (2, 5, 14))
    X, y = cube.values[chosen].astype(np.float32), labels.values[chosen]
    sampler = RandomReflectanceSampler(n_per_object=5000, random_state=0)
    drawn, drawn_y = sampler.fit_resample(X, y, groups=y)
    return [(X[y == label], drawn[drawn_y == label]) for label in np.unique(y)]


@pytest.mark.filterwarnings("ignore:X has no object ids")
def test_imbalanced_learn_checks():
    checks = list(estimator_checks_generator(RandomReflectanceSampler(random_state=0)))
    assert len(checks) > 10
    for estimator, check in checks:
        check(estimator)


def test_scikit_learn_checks():
    check_estimator(RandomReflectanceSampler(), on_skip=None)


def test_each_band_keeps_its_mean_spread_and_quantiles(fields):
    for real, drawn in fields:
        spread = real.std(axis=0)
        assert (np.abs(drawn.mean(axis=0) - real.mean(axis=0)) < 0.07 * spread).all()  # 5 sigma
        assert_allclose(drawn.std(axis=0), spread, rtol=0.15)  # some bands have long tails
        assert ks_2samp(real, drawn, method="asymp").statistic.max() < 0.035


def test_bands_lose_their_correlation(fields):
    for real, drawn in fields:
        apart = ~np.eye(real.shape[1], dtype=bool)
        assert (np.corrcoef(real.T)[apart] ** 2).max() > 0.95
        assert (np.corrcoef(drawn.T)[apart] ** 2).max() < 0.01


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 40), st.integers(1, 9))
def test_every_value_occurs_in_that_band_of_that_object(sizes, n_bands, n_per_object):
    X, y = table(sizes, np.arange(len(sizes)) % 2, n_bands)
    sampler = RandomReflectanceSampler(n_per_object=n_per_object, random_state=0)
    drawn, drawn_y = sampler.fit_resample(X, y)
    assert_array_equal(drawn.object, np.repeat(np.arange(len(sizes)), n_per_object))
    assert_array_equal(drawn_y, drawn.object % 2)
    for spectrum, source in zip(drawn.values, drawn.object.values, strict=True):
        assert (X.values[X.object.values == source] == spectrum).any(axis=0).all()


def test_draws_are_uniform_and_independent_across_bands_spectra_and_objects():
    X = np.tile(np.arange(3.0)[:, None], (2, 3))
    groups = [0, 0, 0, 1, 1, 1]
    sampler = RandomReflectanceSampler(n_per_object=20_000, random_state=0)
    first, second = sampler.fit_resample(X, groups, groups)[0].astype(int).reshape(2, -1, 3)
    joint = np.column_stack([first[::2], first[1::2, 0], second[::2, 0]]) @ 3 ** np.arange(5)
    assert chisquare(np.bincount(joint, minlength=3**5)).pvalue > 0.001


def twice(y):
    return {"oak": 2 * int((y == "oak").sum())}


@pytest.mark.parametrize(
    "strategy",
    ["auto", "minority", "not minority", "not majority", "all", 0.5, {"oak": 17, "elm": 31}, twice],
)
def test_strategies_give_the_class_sizes_of_imbalanced_learn(strategy):
    X, y = table()
    expected = RandomOverSampler(sampling_strategy=strategy).fit_resample(X.values, y)[1]
    out, out_y = RandomReflectanceSampler(sampling_strategy=strategy).fit_resample(X, y)
    assert Counter(out_y) == Counter(expected)
    assert_array_equal(out[: len(X)], X)
    assert_array_equal(out_y[: len(X)], y)
    assert (np.floor(out.values) == out.object.values[:, None]).all()


def test_objects_share_new_spectra_by_their_size():
    out, _ = RandomReflectanceSampler().fit_resample(*table())
    assert np.bincount(out.object).tolist() == [12, 18, 12, 18]


def test_a_strategy_balances_the_replaced_objects():
    X, y = table(labels=("elm", "elm", "elm", "oak"))
    sampler = RandomReflectanceSampler(n_per_object=5)
    assert Counter(sampler.fit_resample(X, y)[1]) == {"elm": 15, "oak": 5}
    sampler.set_params(sampling_strategy="all")
    assert Counter(sampler.fit_resample(X, y)[1]) == {"elm": 15, "oak": 15}


def test_synthetic_spectra_keep_wavelengths_and_objects_but_no_position():
    X, y = table(sizes=(12, 18, 1, 1))
    X = X.assign_coords(depth=("pixel", np.arange(len(X))), camera="FX10").assign_attrs(units="1")
    out, _ = RandomReflectanceSampler().fit_resample(X, y)
    xr.testing.assert_identical(out[: len(X)], X)
    assert all(out[name][len(X) :].isnull().all() for name in ("row", "col", "depth"))
    assert_array_equal(out.image, out.object // 2)
    out, _ = RandomReflectanceSampler(n_per_object=2).fit_resample(X, y)
    assert set(out.coords) == {"wavelength", "object", "image", "camera"}


def test_a_mixture_of_objects_belongs_to_none():
    X, y = table()
    sampler = RandomReflectanceSampler(within="class", random_state=0)
    out, _ = sampler.fit_resample(X, y)
    assert out.object[len(X) :].isnull().all()
    assert sampler.groups_ is None
    assert np.ptp(np.floor(out.values[len(X) :]), axis=1).max() == 1


def test_without_objects_it_mixes_classes_and_warns_once():
    X, y = table()
    with pytest.warns(UserWarning, match="no object ids") as caught:
        out, _ = RandomReflectanceSampler().fit_resample(X.values, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert set(np.floor(out[len(X) :]).ravel()) == {2, 3}
    with pytest.raises(ValueError, match=r"needs object ids.*labeled_pixels"):
        RandomReflectanceSampler(within="object").fit_resample(X.values, y)


def test_groups_serve_arrays_and_dataframes():
    X, y = table()
    sampler = RandomReflectanceSampler(random_state=0)
    expected, _ = sampler.fit_resample(X, y)
    names = np.array(list("abcd"))[X.object]
    frame = pd.DataFrame(X.values, np.arange(len(X))[::-1], X.wavelength.values)
    out, out_y = sampler.fit_resample(frame, pd.Series(y, frame.index, "category"), groups=names)
    assert_array_equal(out, expected)
    assert out.columns.equals(frame.columns)
    assert out.index.equals(out_y.index)
    assert out_y.dtype == "category"
    assert_array_equal(sampler.groups_, np.array(list("abcd"))[expected.object])


def test_routed_groups_reach_the_sampler():
    X, y = table()
    with config_context(enable_metadata_routing=True):
        sampler = RandomReflectanceSampler(within="object").set_fit_resample_request(groups=True)
        model = make_pipeline(sampler, LinearDiscriminantAnalysis())
        model.fit(X.values, y, groups=X.object.values)
    assert len(model[0].groups_) == 60


def test_equal_ids_in_two_images_are_two_objects():
    X, y = table()
    X = X.assign_coords(object=X.object % 2)
    out, _ = RandomReflectanceSampler(n_per_object=9).fit_resample(X, y)
    assert (np.floor(out.values) == (2 * out.image + out.object).values[:, None]).all()


def test_missing_pixels_are_neither_drawn_nor_counted():
    X, y = table()
    X[np.flatnonzero(X.object == 3)[:2], 1] = [np.nan, np.inf]
    out, out_y = RandomReflectanceSampler().fit_resample(X, y)
    assert_array_equal(out[: len(X)], X)
    assert Counter(out_y[np.isfinite(out.values).all(axis=1)]) == {"elm": 30, "oak": 30}
    X[X.object == 3, 0] = np.nan
    with pytest.warns(UserWarning, match="1 of the objects hold only missing pixels"):
        out, _ = RandomReflectanceSampler(n_per_object=2).fit_resample(X, y)
    assert out.object.values.tolist() == [0, 0, 1, 1, 2, 2]
    X[:, 4] = np.nan
    with pytest.raises(ValueError, match=r"band 4 \(540 nm\).*BandSelector"):
        RandomReflectanceSampler().fit_resample(X, y)


def test_types_and_layouts_give_the_same_spectra():
    X, y = table()
    X = (X * 1000).astype(np.uint16)
    sampler = RandomReflectanceSampler(random_state=0)
    expected, _ = sampler.fit_resample(X, y)
    assert expected.dtype == np.float32
    for other in (X.copy(data=X.values.astype(">u2")), X.T, X.chunk(pixel=7), X.astype(float)):
        xr.testing.assert_equal(sampler.fit_resample(other, y)[0], expected)


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_a_seed_repeats_whatever_the_thread_count(seed):
    X, y = table([40] * 60, np.arange(60) % 3, 100)

    def draw(number, n_threads):
        with threadpool_limits(n_threads):
            sampler = RandomReflectanceSampler(n_per_object=500, random_state=seed(number))
            return sampler.fit_resample(X, y)[0].values

    assert_array_equal(draw(1, 1), draw(1, 4))
    assert (draw(1, 1) != draw(2, 1)).mean() > 0.9


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_per_object": 0}, "n_per_object=0"),
        ({"n_per_object": 2.5}, "n_per_object=2.5"),
        ({"within": "leaf"}, "within='leaf'"),
        ({"sampling_strategy": None}, "sampling_strategy=None"),
        ({"sampling_strategy": {"ash": 50}}, "not present"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomReflectanceSampler(**parameters).fit_resample(*table())


def test_bad_input():
    X, y = table()
    sampler = RandomReflectanceSampler()
    with pytest.raises(ValueError, match=r"Object 1 has more than one label: \['elm', 'oak'\]"):
        sampler.fit_resample(X.drop_vars("image"), y, groups=X.object.clip(0, 1))
    for groups in (X.object.where(X.object > 0), pd.Series([None, *y[1:]], dtype="string")):
        with pytest.raises(ValueError, match="no object id"):
            sampler.fit_resample(X, y, groups=groups)
    with pytest.raises(ValueError, match="groups has the shape"):
        sampler.fit_resample(X, y, groups=[1, 2])
    with pytest.raises(ValueError, match=r"needs a table.*labeled_pixels"):
        sampler.fit_resample(X.values.reshape(4, 10, 7), y.reshape(4, 10))
    with pytest.raises(MemoryError, match="GB"):
        RandomReflectanceSampler(n_per_object=10**12).fit_resample(X, y)


def test_no_held_out_object_reaches_training():
    class Witness(LinearDiscriminantAnalysis):
        def fit(self, X, y):
            self.seen_ = set(np.floor(np.asarray(X)).ravel())
            return super().fit(X, y)

    X, y = table([9, 5, 3] * 4, [0, 1, 1] * 4)
    X = X.drop_vars(["row", "col", "image"])
    for n_per_object in (None, 20):
        model = make_pipeline(RandomReflectanceSampler(n_per_object=n_per_object), Witness())
        result = cross_validate(
            model, X, y, cv=sh.SpatialBlockKFold(3), return_estimator=True, return_indices=True
        )
        for fitted, test in zip(result["estimator"], result["indices"]["test"], strict=True):
            assert fitted[-1].seen_ == set(range(12)) - set(X.object.values[test])


def test_pipeline_is_cloned_searched_in_parallel_and_pickled():
    X, y = table()
    wavelengths = X.wavelength.values.copy()
    model = make_pipeline(
        sh.SavGol(5, wavelengths=wavelengths),
        RandomReflectanceSampler(within="class", random_state=0),
        LinearDiscriminantAnalysis(),
    )
    grid = {"randomreflectancesampler__n_per_object": [None, 20]}
    search = GridSearchCV(clone(model), grid, cv=2, n_jobs=2, error_score="raise").fit(X.values, y)
    assert_array_equal(search.predict(X.values), y)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X.values), y)
    assert_array_equal(search.best_estimator_[0].wavelengths, wavelengths)


@pytest.mark.filterwarnings("ignore:`optuna.terminator` module:FutureWarning")
@pytest.mark.filterwarnings("ignore:OptunaSearchCV is experimental")
def test_optuna_hands_on_the_objects():
    optuna = pytest.importorskip("optuna")
    integration = pytest.importorskip("optuna_integration")
    X, y = table([6] * 8, [0] * 4 + [1] * 4)
    model = make_pipeline(RandomReflectanceSampler(within="object"), LinearDiscriminantAnalysis())
    space = {"randomreflectancesampler__n_per_object": optuna.distributions.IntDistribution(5, 9)}
    search = integration.OptunaSearchCV(
        model, space, cv=sh.SpatialBlockKFold(2), n_trials=2, error_score="raise", random_state=0
    ).fit(X, y)
    sampler = search.best_estimator_[0]
    assert_array_equal(np.bincount(sampler.groups_), [sampler.n_per_object] * 8)


def test_a_dataframe_keeps_its_object_ids_and_gets_no_false_position():
    index = pd.MultiIndex.from_arrays([[7, 7, 7, 9], [0, 1, 2, 3]], names=["object", "row"])
    X, y = pd.DataFrame(np.eye(4), index), [0, 0, 0, 1]
    added = RandomReflectanceSampler().fit_resample(X, y)[0].index
    assert_array_equal(added.get_level_values("object"), [7, 7, 7, 9, 9, 9])
    assert_array_equal(added.get_level_values("row"), [0, 1, 2, 3, np.nan, np.nan])
    replaced = RandomReflectanceSampler(n_per_object=2).fit_resample(X, y)[0].index
    assert (replaced.name, replaced.tolist()) == ("object", [7, 7, 9, 9])
