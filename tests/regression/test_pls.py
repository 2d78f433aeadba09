import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import skhyper as sh


def mixtures(n_samples=90, n_bands=30, n_targets=None, seed=0):
    """Return spectra of eight constituents on an offset, and the amounts of the first."""
    rng = np.random.default_rng(seed)
    amounts = rng.normal(size=(n_samples, 8))
    pure = np.random.default_rng(9).random((8, n_bands)) * 0.6 ** np.arange(8)[:, None]
    X = 5 + amounts @ pure + rng.normal(0, 0.02, (n_samples, n_bands))
    y = 10 + amounts[:, 2:] + rng.normal(0, 0.1, (n_samples, 6))
    return X, y[:, 0] if n_targets is None else y[:, :n_targets]


def stock(n_components):
    return PLSRegression(n_components, scale=False, tol=1e-28, max_iter=10_000)


def looped(X, y, splits, n_components):
    """Return the validation curve of a plain loop."""
    X, errors = np.asarray(X, np.float64), []
    for train, test in splits:
        model = stock(n_components).fit(X[train], y[train])
        parts = model.transform(X[test])[:, :, None] * model.y_loadings_.T
        predicted = parts.cumsum(axis=1) + y[train].mean(axis=0)
        assert_allclose(predicted[:, -1].ravel(), model.predict(X[test]).ravel())
        errors.append(predicted - y[test].reshape(len(test), 1, -1))
    return np.sqrt((np.concatenate(errors) ** 2).mean(axis=0)).reshape(-1, *y.shape[1:])


def assert_same(ours, theirs, tolerance=1e-8):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def tray(n_objects=12, seed=0):
    """Return an image of square objects in a row, their ids, and a map of one value for each."""
    X, y = mixtures(n_objects, seed=seed)
    ids = np.tile(np.arange(10 * n_objects) // 10, (10, 1))
    noise = np.random.default_rng(seed).normal(0, 0.02, (*ids.shape, 30))
    return sh.as_spectra(X[ids] + noise), ids + 1, y[ids]


@pytest.fixture(scope="module")
def real(data_dir):
    wheat = loadmat(data_dir / "wheat-kernels/NITSingleSeed.MAT")
    corn = loadmat(data_dir / "corn/corn.mat")
    gasoline = pd.read_csv(data_dir / "gasoline-nir/gasoline.csv")
    return {
        "wheat": (wheat["Calibration_X"], wheat["Calibration_Y"][:, 0]),
        "wheat test": (wheat["Validation_X"], wheat["Validation_Y"][:, 0]),
        "corn": (corn["m5spec"]["data"][0, 0], corn["propvals"]["data"][0, 0]),
        "gasoline": (gasoline.iloc[:, 1:].to_numpy(), gasoline.octane.to_numpy()),
    }


@pytest.mark.parametrize("shape", [(90, 30), (40, 600), (300, 200), (150, 200)])
@pytest.mark.parametrize("n_targets", [None, 1, 3])
def test_the_model_and_its_curve_equal_scikit_learns(shape, n_targets):
    X, y = mixtures(*shape, n_targets)
    ours, theirs = sh.PLS(9, cv=7).fit(X, y), stock(9).fit(X, y)
    for name in ("coef_", "x_weights_", "x_loadings_", "x_rotations_", "y_loadings_"):
        assert_same(getattr(ours, name), getattr(theirs, name))
    assert_same(ours.transform(X), theirs.transform(X))
    assert_same(ours.predict(X), theirs.predict(X))
    assert ours.predict(X).shape == y.shape
    assert_allclose(ours.cv_rmse_, looped(X, y, KFold(7).split(X), 9), rtol=1e-8)


@pytest.mark.parametrize("name", ["wheat", "corn", "gasoline"])
@pytest.mark.parametrize("n_components", [3, 11, 20])
def test_real_spectra_give_scikit_learns_coefficients(real, name, n_components):
    X, y = real[name]
    assert_same(sh.PLS(n_components).fit(X, y).coef_, stock(n_components).fit(X, y).coef_)


@pytest.mark.parametrize("n_bands", [30, 400])
@pytest.mark.parametrize(
    "cv",
    [
        KFold(4, shuffle=True, random_state=0),
        LeaveOneOut(),
        ShuffleSplit(6, test_size=0.3, train_size=0.5, random_state=0),
        TimeSeriesSplit(3, gap=2),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_gives_a_plain_loops_curve(cv, n_bands):
    X, y = mixtures(40, n_bands)
    for folds in (cv, list(cv.split(X))):
        assert_allclose(sh.PLS(5, cv=folds).fit(X, y).cv_rmse_, looped(X, y, cv.split(X), 5), 1e-8)


def test_buffered_folds_give_a_plain_loops_curve(pines):
    X, _ = sh.labeled_pixels(*pines)
    X, y = X[:, :150:3], np.log(X.values[:, 170].astype(float))
    splits = list(sh.SpatialBlockKFold().split(X))
    assert all(len(train) + len(test) < len(y) for train, test in splits)
    assert_allclose(sh.PLS(max_components=8).fit(X, y).cv_rmse_, looped(X, y, splits, 8), 1e-8)


def test_a_long_float32_table_gives_a_float64_loops_curve():
    X, y = mixtures(100_000, 16)
    X, cv = (X + 100).astype(np.float32), KFold(3, shuffle=True, random_state=0)
    assert_allclose(sh.PLS(10, cv=cv).fit(X, y).cv_rmse_, looped(X, y, cv.split(X), 10), 1e-8)


def test_auto_keeps_the_fewest_components_near_the_lowest_error():
    X, y = mixtures()
    model = sh.PLS().fit(X, y)
    near = np.flatnonzero(model.cv_rmse_ <= 1.02 * model.cv_rmse_.min())
    assert model.n_components_ == near[0] + 1 < len(model.cv_rmse_) == 20
    assert_same(model.coef_, stock(model.n_components_).fit(X, y).coef_)


def test_objects_stay_whole_so_random_values_cannot_be_predicted():
    image, ids, _ = tray(20)
    values = np.random.default_rng(1).normal(size=21)[ids]
    X, y = sh.labeled_pixels(image, values, objects=ids)
    table = sh.PLS().fit(X, y)
    assert table.cv_rmse_.min() > 0.9 * y.std()
    assert sh.PLS(cv=KFold(shuffle=True, random_state=0)).fit(X, y).cv_rmse_.min() < 0.5 * y.std()
    for other in (image, image.assign_coords(object=(("row", "col"), ids))):
        assert_allclose(sh.PLS().fit(other, values).cv_rmse_, table.cv_rmse_)
    assert sh.PLS().fit(X.values, y, groups=X.object.values).cv_rmse_.min() > 0.9 * y.std()


def test_images_stay_whole():
    images, _, values = zip(*(tray(6, seed) for seed in range(3)), strict=True)
    X, y = sh.labeled_pixels(list(images), list(values))
    splits = GroupKFold(3).split(X, y, X.image.values)
    assert_allclose(sh.PLS(max_components=4).fit(X, y).cv_rmse_, looped(X, y, splits, 4))


def test_groups_reach_a_given_splitter():
    X, y = mixtures()
    groups = np.array(list("abcde") * 18)
    expected = looped(X, y, GroupKFold(5).split(X, y, groups), 4)
    for cv in (GroupKFold(5), 10):
        assert_allclose(sh.PLS(4, cv=cv).fit(X, y, groups=groups).cv_rmse_, expected)


def test_weights_count_as_repeats_and_their_scale_changes_no_prediction():
    X, y = mixtures()
    weights, groups = np.arange(90) % 4, np.arange(90) // 10
    repeated = sh.PLS().fit(
        *(one.repeat(weights, 0) for one in (X, y)), None, groups.repeat(weights)
    )
    weighted = sh.PLS().fit(X, y, weights, groups)
    assert_allclose(weighted.cv_rmse_, repeated.cv_rmse_)
    assert_allclose(weighted.predict_interval(X), repeated.predict_interval(X))
    shares = sh.PLS().fit(X, y, weights / weights.sum(), groups)
    assert_allclose(shares.predict(X), weighted.predict(X))
    assert_allclose(shares.hotelling_t2(X), weighted.hotelling_t2(X), rtol=0.02)


def test_files_and_dask_are_read_once_and_give_the_same_model(tmp_path):
    image, _, values = tray()
    expected, reads = sh.PLS().fit(image, values), []

    def counted(chunk):
        reads.append(chunk.size)
        return chunk

    chunked = image.chunk(row=3)
    lazy = chunked.copy(data=chunked.data.map_blocks(counted, meta=np.empty((0, 0, 0))))
    sh.write_envi(tmp_path / "tray.hdr", image)
    for source in (lazy, sh.read_envi(tmp_path / "tray.hdr")):
        model = sh.PLS().fit(source, values)
        assert_allclose(model.cv_rmse_, expected.cv_rmse_)
        assert_same(model.coef_, expected.coef_)
    assert sum(reads) == image.size
    low, _ = expected.predict_interval(chunked)
    assert low.chunks is not None
    assert_allclose(low, expected.predict_interval(image)[0])


def test_a_fit_holds_no_copy_of_the_pixels_and_keeps_no_folds(one_thread):
    X, y = mixtures(100_000, 100)
    sh.PLS().fit(X[:500], y[:500])
    tracemalloc.start()
    model = sh.PLS().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 5
    assert len(pickle.dumps(model)) < 2 * 8 * 100**2


def test_a_compiled_pipeline_maps_as_its_steps_do():
    image, _, values = tray()
    both = np.stack([values, -values], axis=-1)
    for y in (values, both):
        model = make_pipeline(sh.SavGol(5), sh.SNV(), sh.PLS(4)).fit(image, y)
        assert_allclose(sh.compile_pipeline(model).predict(image), model.predict(image))
        assert_allclose(sh.predict_map(model, image), model.predict(image))
        assert model.predict(image).shape == y.shape


@given(st.lists(st.integers(1, 89), max_size=15, unique=True), st.sampled_from([30, 300]))
def test_batches_give_the_model_of_one_fit(cuts, n_bands):
    X, y = mixtures(90, n_bands, 2)
    model = sh.PLS(5, cv=4)
    for rows in np.split(np.arange(90), sorted(cuts)):
        model.partial_fit(X[rows], y[rows])
    assert_same(model.coef_, sh.PLS(5).fit(X, y).coef_)
    assert 2 <= len(model.moments_["tests"]) <= 4
    assert sum(test["n_pixels"] for test in model.moments_["tests"]) == 90


def test_a_stream_is_validated_on_runs_of_whole_batches():
    X, y = mixtures(80)
    batches = [(X[k : k + 5], y[k : k + 5]) for k in range(0, 80, 5)]
    model = sh.fit_stream(sh.PLS(max_components=6, cv=4), batches)
    edges = np.cumsum([test["n_pixels"] for test in model.moments_["tests"]])
    assert not (edges % 5).any()
    splits = GroupKFold(4).split(X, y, np.digitize(np.arange(80), edges))
    assert_allclose(model.cv_rmse_, looped(X, y, splits, 6))
    expected = sh.PLS().fit(X, y).cv_rmse_
    assert_allclose(sh.PLS().partial_fit(X, y).cv_rmse_, expected)
    late = sh.PLS().partial_fit(X[:1], y[:1]).partial_fit(X[1:], y[1:])
    assert_allclose(late.cv_rmse_, expected, rtol=0.15)


def test_a_batch_after_fit_is_one_more_fold():
    X, y = mixtures()
    model = sh.PLS(5, cv=3).fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])
    splits = [*KFold(3).split(X[:60]), (np.arange(60), np.arange(60, 90))]
    assert_allclose(model.cv_rmse_, looped(X, y, splits, 5))
    assert_same(model.coef_, stock(5).fit(X, y).coef_)


def test_a_stream_of_objects_waits_for_the_second():
    image, ids, values = tray()
    X, y = sh.labeled_pixels(image, values, objects=ids)
    model = sh.PLS().partial_fit(X[X.object == 1], y[X.object == 1])
    with pytest.raises(NotFittedError, match="constant"):
        model.predict(X)
    for one in range(2, 13):
        model.partial_fit(X[X.object == one], y[X.object == one])
    assert all(test["n_pixels"] % 100 == 0 for test in model.moments_["tests"])
    assert model.score(X, y) > 0.8


def test_vip_t2_and_q_equal_chemotools():
    from chemotools.feature_selection import VIPSelector
    from chemotools.outliers import HotellingT2

    X, y = mixtures()
    new = mixtures(seed=1)[0]
    ours, theirs = sh.PLS(4).fit(X, y), stock(4).fit(X, y)
    assert_allclose(ours.vip_, VIPSelector(theirs).fit(X, y).feature_scores_)
    variances = theirs.x_scores_.var(axis=0, ddof=1)
    assert_allclose(ours.hotelling_t2(new), (theirs.transform(new) ** 2 / variances).sum(axis=1))
    assert_allclose(ours.hotelling_t2(X), HotellingT2(theirs).fit(X).predict_residuals(X), 0.02)
    left = new - theirs.inverse_transform(theirs.transform(new))
    assert_allclose(ours.q_residuals(new), (left**2).sum(axis=1))
    assert_allclose(ours.q_residuals(new.astype("f4")), (left**2).sum(axis=1), 1e-4)


def test_diagnostics_are_maps_that_skip_bad_bands_and_missing_pixels():
    image, _, values = tray()
    good = np.arange(30) != 4
    flagged = image.assign_coords(good_band=("band", good)).where(xr.DataArray(good, dims="band"))
    model, plain = sh.PLS().fit(flagged, values), sh.PLS().fit(image[..., good], values)
    assert_allclose(model.vip_, np.insert(plain.vip_, 4, 0))
    flagged[0, 0, 0] = image[0, 0, 0] = np.nan
    for name in ("hotelling_t2", "q_residuals", "predict_interval"):
        assert_allclose(getattr(model, name)(flagged), getattr(plain, name)(image[..., good]))
    for result in (model.q_residuals(flagged), *model.predict_interval(flagged)):
        assert result.dims == ("row", "col")
        assert np.argwhere(np.isnan(result.values)).tolist() == [[0, 0]]


@pytest.mark.parametrize("coverage", [0.5, 0.95])
def test_intervals_cover_their_share_and_widen_away_from_the_data(coverage):
    model = sh.PLS().fit(*mixtures(600, n_targets=2))
    X, y = mixtures(4000, n_targets=2, seed=1)
    low, high = model.predict_interval(X, coverage)
    assert_allclose(((low < y) & (y < high)).mean(axis=0), coverage, atol=0.04)
    far = np.subtract(*model.predict_interval(model.mean_ + 30 * (X - model.mean_), coverage))
    assert np.median(far / (low - high)) > 2


def test_many_pixels_of_few_objects_do_not_narrow_the_intervals():
    X, y = mixtures(8)
    few = sh.PLS(2, cv=4).fit(X, y)
    many = sh.PLS(2, cv=4).fit(X.repeat(100, 0), y.repeat(100), groups=np.arange(800) // 100)
    assert_allclose(many.cv_rmse_, few.cv_rmse_)
    assert many.cv_freedom_[0] < 30
    assert sh.PLS(cv=[(range(85), range(85, 90))]).fit(*mixtures()).cv_freedom_ == pytest.approx(4)


def test_whole_numbers_are_no_classes_and_targets_may_be_a_stack_of_maps():
    image, _, values = tray()
    X, y = sh.labeled_pixels(image, np.rint(values * 3))
    assert_allclose(
        sh.PLS(cv=sh.SpatialBlockKFold()).fit(X, y).cv_rmse_, sh.PLS().fit(X, y).cv_rmse_
    )
    stack = xr.DataArray([values, -values], dims=("band", "row", "col"))
    assert sh.PLS().fit(image, stack).score(image, stack) > 0.8


@pytest.mark.parametrize("name", ["gasoline", "corn"])
@pytest.mark.parametrize("outer", [KFold(10), KFold(10, shuffle=True, random_state=0)], ids=str)
def test_intervals_cover_real_held_out_samples(real, name, outer):
    X, targets = real[name]
    inside = []
    for y in targets.reshape(len(X), -1).T:
        for train, test in outer.split(X):
            low, high = sh.PLS().fit(X[train], y[train]).predict_interval(X[test])
            inside += list((low <= y[test]) & (y[test] <= high))
    assert 0.9 <= np.mean(inside) <= 0.99


def test_wheat_protein_is_predicted_two_months_later(real):
    model = make_pipeline(sh.SavGol(11, 2, deriv=1), sh.SNV(), sh.PLS()).fit(*real["wheat"])
    X, y = real["wheat test"]
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.42


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 3])
def test_a_constant_target_is_refused_alone_and_predicted_beside_others(value):
    X, y = mixtures()
    with pytest.raises(ValueError, match="y is constant"):
        sh.PLS().fit(X, np.full(90, value))
    both, alone = sh.PLS().fit(X, np.column_stack([y, np.full(90, value)])), sh.PLS().fit(X, y)
    assert both.n_components_ == alone.n_components_
    assert_allclose(both.predict(X), np.column_stack([alone.predict(X), np.full(90, value)]))
    assert np.isfinite(both.predict_interval(X)).all()


def test_samples_with_a_missing_target_or_band_are_left_out():
    X, y = mixtures(n_targets=2)
    kept = np.arange(90) % 9 > 0
    expected = sh.PLS().fit(X[kept], y[kept])
    gaps = np.column_stack([y[:, 0], np.where(kept, y[:, 1], np.nan)])
    frame = pd.DataFrame(gaps).astype("Float64")
    for target in (gaps, np.ma.array(y, mask=np.isnan(gaps)), frame):
        assert_allclose(sh.PLS().fit(X, target).cv_rmse_, expected.cv_rmse_)
    assert_allclose(sh.PLS().fit(np.where(kept[:, None], X, np.nan), y).cv_rmse_, expected.cv_rmse_)
    assert_allclose(sh.PLS(cv=KFold(10)).fit(X, gaps).cv_rmse_, expected.cv_rmse_)
    with pytest.raises(ValueError, match="No pixel has a target"):
        sh.PLS().fit(X, y * [1, np.nan])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n_samples", "n_bands", "rank"), [(50, 30, 3), (6, 300, 5), (50, 4, 4)])
def test_components_past_the_rank_give_least_squares(n_samples, n_bands, rank, dtype):
    rng = np.random.default_rng(0)
    amounts, y = rng.normal(size=(n_samples, rank)), rng.normal(size=n_samples)
    X = (3 + amounts @ rng.random((rank, n_bands))).astype(dtype)
    with pytest.warns(sh.SkhyperWarning, match=f"exceeds the {rank} "):
        model = sh.PLS(12, cv=3).fit(X, y)
    design = np.column_stack([amounts, np.ones(n_samples)])
    assert model.n_components_ == rank
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-3)
    assert len(sh.PLS().fit(X, y).cv_rmse_) == rank


def test_fewer_objects_or_rows_than_folds_give_fewer_folds():
    image, ids, values = tray(3)
    X, y = sh.labeled_pixels(image, values, objects=ids)
    splits = list(sh.SpatialBlockKFold(3).split(X))
    assert_allclose(sh.PLS(2, cv=10).fit(X, y).cv_rmse_, looped(X, y, splits, 2))
    with pytest.raises(ValueError, match="more objects"):
        sh.PLS().fit(X.assign_coords(object=X.object * 0), y)
    X, y = mixtures(6)
    assert_allclose(sh.PLS(2, cv=10).fit(X, y).cv_rmse_, looped(X, y, LeaveOneOut().split(X), 2))
    with pytest.raises(ValueError, match="cannot validate itself"):
        sh.PLS().fit(X, y, groups=np.zeros(6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components=0"),
        ({"n_components": "best"}, "n_components='best'"),
        ({"n_components": 0.9}, "n_components=0.9"),
        ({"max_components": 0}, "max_components=0"),
        ({"cv": 1}, "cv=1"),
        ({"cv": "loo"}, "cv='loo'"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both trains and tests"),
        ({"cv": [([0, 1, 1], [2, 3])]}, "some row twice"),
        ({"cv": [([0, 1, 2], [90])]}, "rows that X does not have"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sh.PLS(**options).fit(*mixtures())


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    X, y = mixtures()
    model = sh.PLS(3).fit(X, y)
    expected = model.predict(X)
    for call, message in [
        (lambda: model.predict_interval(X), "not validated"),
        (lambda: model.predict_interval(X, 95), "coverage=95"),
        (lambda: model.fit(X * 0 + 0.1, y), "No band of X varies"),
        (lambda: model.fit(X, np.where(y > 10, "high", "low")), "PLSDA"),
        (lambda: model.partial_fit(X, np.column_stack([y, y])), "2 targets"),
        (lambda: sh.PLS(cv=KFold()).partial_fit(X, y), "whole batches"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(model.predict(X), expected)


def test_named_targets_name_the_maps_and_must_keep_their_order(tmp_path):
    X, y = mixtures(n_targets=2)
    lab, image = pd.DataFrame(y, columns=["oil", "protein"]), sh.as_spectra(X.reshape(9, 10, -1))
    sh.save_model(tmp_path / "model.skh", sh.PLS(4, cv=5).fit(X, lab))
    model, expected = sh.load_model(tmp_path / "model.skh"), stock(4).fit(X, y).predict(X)
    maps = sh.predict_map(model, image)
    assert_allclose(maps.sel(band="protein").values.ravel(), expected[:, 1], atol=1e-6)
    assert model.predict_interval(image)[0].band.values.tolist() == ["oil", "protein"]
    assert model.score(image, maps) == pytest.approx(1)
    for method in (model.score, model.partial_fit):
        with pytest.raises(ValueError, match="same order"):
            method(X, lab[["protein", "oil"]])
    assert model.fit(X, y).target_names_ is None


def test_lab_values_by_object_are_not_matched_by_position():
    X, y = mixtures()
    means = sh.as_spectra(X, objects=np.arange(1, 91))
    lab = pd.Series(y, range(1, 91)).sample(frac=1, random_state=0)
    for method in (sh.PLS(4).fit, sh.PLS(4).partial_fit):
        with pytest.raises(ValueError, match="match them by object"):
            method(means, lab)
    model = sh.PLS(4).fit(means, lab.loc[means.object.values])
    assert_allclose(model.coef_, stock(4).fit(X, y).coef_, atol=1e-8)
