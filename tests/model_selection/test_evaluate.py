import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import skhyper as sh

RNG = np.random.default_rng(0)
NAMES = ["Unlabeled", "grass", "<b>$oil$</b>", "water"]
VALUES = np.add.outer(np.arange(36) // 9, np.arange(45) // 9 * 2) % 4
LABELS = xr.DataArray(VALUES, dims=("row", "col"), attrs={"class_names": NAMES})
CUBE = sh.as_spectra(RNG.random((4, 6))[VALUES] + RNG.normal(1, 0.3, (36, 45, 6)))
X, Y = sh.labeled_pixels(CUBE, LABELS)


def test_the_scores_are_scikit_learns_on_the_held_out_predictions():
    report, cv = sh.evaluate(sh.CLDA(), X, Y), sh.SpatialBlockKFold()
    expected = cross_val_predict(sh.CLDA(), X, Y, cv=cv)
    assert_array_equal(report.predictions, expected)
    assert_allclose(report.accuracy, metrics.accuracy_score(Y, expected))
    assert_allclose(report.balanced_accuracy, metrics.balanced_accuracy_score(Y, expected))
    assert_allclose(report.kappa, metrics.cohen_kappa_score(Y, expected))
    assert_array_equal(report.confusion, metrics.confusion_matrix(Y, expected))
    columns = report.per_class[["precision", "recall", "f1", "support"]]
    assert_allclose(columns.T, metrics.precision_recall_fscore_support(Y, expected))
    nearest = cross_val_predict(KNeighborsClassifier(1), np.c_[X.row, X.col], Y, cv=cv.split(X, Y))
    assert_allclose(report.position_only, np.mean(nearest == Y), atol=0.05)  # ties differ
    assert sh.evaluate(sh.CLDA(), CUBE, LABELS, n_jobs=2).accuracy == report.accuracy


def test_the_report_names_the_classes_and_the_folds_and_keeps_text_as_text():
    report = sh.evaluate(sh.CLDA(), X, Y)
    assert "5 folds of whole regions" in str(report)
    assert all(name in str(report) for name in NAMES[1:])
    assert "&lt;b&gt;" in report._repr_html_()
    ax = report.plot()
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES[1:]
    assert not any(label.get_parse_math() for label in ax.get_xticklabels())
    plt.close(ax.figure)
    assert sh.evaluate(sh.CLDA(), X, 4 - Y).per_class.index.tolist() == [1, 2, 3]


def test_a_search_on_indian_pines_warns_once(pines):
    X, y = sh.labeled_pixels(pines[0][..., ::20], pines[1])
    search = GridSearchCV(sh.CLDA(), {"shrinkage": [0.01]}, cv=sh.SpatialBlockKFold())
    with pytest.warns(sh.SkhyperWarning, match="mostly in one region") as caught:
        report = sh.evaluate(search, X, y)
    assert len(caught) == 1
    assert "Oats *" in str(report)
    assert report.position_only < report.largest_class < report.accuracy


def test_rejected_pixels_are_counted_and_wrong():
    model = sh.SpectralAngleClassifier(max_angle=0.2)
    report = sh.evaluate(model, X, Y)
    rejected = report.predictions == 4
    assert 0.1 < report.unknown == rejected.mean() == report.confusion["Unknown"].sum() / len(Y)
    assert report.accuracy == np.mean(report.predictions == Y)
    assert sh.to_map(X, report.predictions).class_names == [*NAMES, "Unknown"]


@pytest.mark.parametrize("n_targets", [1, 2])
def test_regression_scores(n_targets):
    y = np.squeeze(X.values @ RNG.random((6, n_targets)) + RNG.normal(0, 0.2, (len(Y), n_targets)))
    report = sh.evaluate(Ridge(), X.values, y)
    expected = cross_val_predict(Ridge(), X.values, y, cv=KFold())
    rmse = metrics.root_mean_squared_error(y, expected, multioutput="raw_values")
    assert_allclose(report.predictions, expected)
    assert_allclose([report.rmse, report.rpd], np.squeeze([rmse, y.std(axis=0, ddof=1) / rmse]))
    assert_allclose(report.r2, metrics.r2_score(y, expected, multioutput="raw_values"))
    assert_allclose(report.bias, (expected - y).mean(axis=0))
    assert report.position_only is None
    assert "KFold" in str(report)
    ax = report.plot(target=n_targets - 1)
    assert_allclose(ax.collections[0].get_offsets()[:, 0], y.reshape(len(y), -1)[:, -1])
    plt.close(ax.figure)


def test_whole_numbers_to_regress_on_keep_their_images_whole():
    X, y = sh.labeled_pixels([CUBE + k for k in range(6)], list(range(6)))
    assert sh.evaluate(Ridge(), X, y).held_out == "5 folds of whole images"


def test_rows_without_a_label_or_a_test_and_groups():
    y = np.where(np.arange(len(Y)) % 9, X.values[:, 0], np.nan)
    report = sh.evaluate(Ridge(), X, y, cv=ShuffleSplit(1, test_size=100, random_state=0))
    assert np.isfinite(report.predictions).sum() == 100
    report = sh.evaluate(sh.CLDA(), X.values, np.array(NAMES)[Y], groups=X.region.values, cv=3)
    assert report.held_out == "3 folds by StratifiedGroupKFold"


def test_to_map_puts_rows_back_on_their_grid_with_the_legend():
    placed = CUBE.assign_coords(north=("row", np.arange(36) * 2.0))
    X, y = sh.labeled_pixels([placed, CUBE.values[:20]], [LABELS, LABELS[:20]])
    first, second = sh.to_map(X[::-1], y[::-1])
    assert_array_equal(first, VALUES)
    assert_array_equal(second, VALUES[:20])
    assert_array_equal(first.north, placed.north)
    assert (first.class_names, first.fill) == (NAMES, 0)
    assert "class_names" not in sh.to_map(X, y == 1)[0].attrs
    spectra = sh.to_map(X, X)[0]
    assert_allclose(spectra, CUBE.where(LABELS > 0))
    assert sh.to_map(X, np.array(NAMES)[y])[1].values[0, 9] == NAMES[2]
    with pytest.raises(ValueError, match="one for each of the"):
        sh.to_map(X, y[1:])


def test_lab_values_in_another_order_are_refused_and_their_columns_name_the_rows():
    values = np.random.default_rng(0).random((20, 3))
    X = sh.as_spectra(values, objects=np.arange(1, 21))
    lab = pd.DataFrame(values[:, :2], np.arange(1, 21), ["fat", "water"])
    report = sh.evaluate(LinearRegression(), X, lab)
    assert report.rmse.max() < 1e-9
    assert [line.split()[0] for line in str(report).splitlines()[-2:]] == ["fat", "water"]
    with pytest.raises(ValueError, match="but not as its rows do"):
        sh.evaluate(LinearRegression(), X, lab[::-1])
    with pytest.raises(ValueError, match="but not as its rows do"):
        sh.CLDA().fit(X, lab.fat[::-1] > 0.5)


def test_a_target_among_the_bands_is_refused_and_no_data_is_left_out():
    X = np.random.default_rng(0).random((40, 5))
    y = X.sum(axis=1)
    frame = xr.DataArray(X, {"band": np.arange(900, 905)}, ("pixel", "band")).to_pandas()
    with pytest.raises(ValueError, match="fat"):
        sh.evaluate(Ridge(), frame.rename(columns=str).assign(fat=y), y)
    given = xr.DataArray(np.r_[-9999, y[1:]], attrs={"_FillValue": -9999})
    assert_allclose(sh.evaluate(Ridge(), X, given).rmse, sh.evaluate(Ridge(), X[1:], y[1:]).rmse)


@pytest.mark.parametrize("inner", [GroupKFold(2), 2])
def test_a_search_gets_the_groups_if_its_splitter_takes_them(inner):
    rng, groups = np.random.default_rng(0), np.arange(40) % 10
    X, y = rng.random((40, 3)), rng.random(40)
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=inner)
    params = {} if inner == 2 else {"groups": groups}
    expected = cross_val_predict(search, X, y, cv=GroupKFold(5).split(X, y, groups), params=params)
    assert_allclose(sh.evaluate(search, X, y, groups=groups).predictions, expected)


@pytest.mark.parametrize("as_masks", [False, True])
@pytest.mark.parametrize("model", [KNeighborsClassifier(1), Ridge()])
def test_given_folds_and_the_predictions_count_the_rows_without_a_label(model, as_masks):
    known, left = np.arange(len(Y)) % 7 > 0, X.col.values < 27
    cv = [(left, ~left)] if as_masks else [(np.flatnonzero(left), np.flatnonzero(~left))]
    report = sh.evaluate(model, X, np.where(known, Y, np.nan), cv=cv)
    expected = model.fit(X[left & known], Y[left & known]).predict(X[~left & known])
    assert_allclose(report.predictions[~left & known], expected)
    assert not (report.predictions[left | ~known] > 0).any()
    assert sh.to_map(X, report.predictions).shape == VALUES.shape


def test_text_labels_with_gaps_keep_their_rows():
    names = np.where(np.arange(len(Y)) % 7 > 0, np.array(NAMES, object)[Y], None)
    report = sh.evaluate(sh.CLDA(), X, names)
    assert report.accuracy == np.mean((report.predictions == names)[pd.notna(names)])
    assert set(report.predictions[::7]) == {""}


def test_few_groups_make_fewer_folds_and_images_may_have_one_each():
    report = sh.evaluate(sh.CLDA(), X.values, Y, groups=X.row.values // 12)
    assert report.held_out == "3 folds by StratifiedGroupKFold"
    report = sh.evaluate(sh.CLDA(), [CUBE, CUBE + 0.1, CUBE], [LABELS] * 3, groups=["a", "b", "a"])
    assert report.held_out == "2 folds of whole images"
    report = sh.evaluate(sh.CLDA(), X, Y, cv=ShuffleSplit(3, test_size=0.5, random_state=0))
    assert report.held_out == "3 folds by ShuffleSplit, with repeats"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cv": [(np.arange(900), np.arange(800, 1000))]}, "both trains and tests"),
        ({"cv": [(np.arange(900), [5000])]}, "rows that X does not have"),
        ({"cv": []}, "no fold"),
        ({"model": KMeans(3)}, "adjusted_rand_score"),
        ({"model": sh.CLDA}, "an estimator instance"),
        ({"y": np.c_[Y, Y]}, "2 columns of classes"),
        ({"groups": X.row.values % 2}, "tie all pixels together"),
        ({"X": X[:5], "y": Y[:5]}, "lie in one region"),
        ({"X": CUBE, "y": LABELS, "groups": VALUES}, "one value for each of the 1"),
    ],
)
def test_what_cannot_be_scored_is_named(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sh.evaluate(**{"model": sh.CLDA(), "X": X, "y": Y} | given)
