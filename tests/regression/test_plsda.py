import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score

import skhyper as sh


def blobs(n_bands=20, n_each=30, seed=0):
    """Return three classes, one after the other, of which the second lies between the others."""
    codes = np.arange(3).repeat(n_each)
    X = np.random.default_rng(seed).normal(size=(3 * n_each, n_bands))
    X[:, :4] += 3 * codes[:, None]
    return X, np.array(["dry", "moist", "wet"])[codes]


@pytest.mark.parametrize("n_bands", [20, 400])
def test_it_is_pls_on_indicators_followed_by_lda(n_bands):
    X, y = blobs(n_bands)
    X, y, new = X[10:], y[10:], blobs(n_bands, seed=1)[0]
    cv = list(StratifiedKFold(4).split(X, y))
    model = sh.PLSDA(3, cv=cv).fit(X, y)
    indicators = (y[:, None] == model.classes_).astype(float)
    stock = PLSRegression(3, scale=False, tol=1e-28, max_iter=100_000).fit(X, indicators)
    assert_allclose(model.coef_, stock.coef_, atol=1e-9)
    errors = cross_val_predict(stock, X, indicators, cv=cv) - indicators
    assert_allclose(model.cv_rmse_[-1], np.sqrt(np.mean(errors**2)))
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(stock.transform(X), y)
    assert_allclose(model.predict_proba(new), lda.predict_proba(stock.transform(new)), atol=1e-3)


def test_a_class_between_others_is_found_in_a_table_sorted_by_class():
    model = sh.PLSDA().fit(*blobs())
    X, y = blobs(seed=1)
    assert np.mean(model.predict(X)[y == "moist"] == "moist") > 0.9


def test_batches_of_one_class_each_are_validated_on_all_classes():
    X, y = blobs()
    model = sh.PLSDA(cv=5)
    for rows in np.split(np.arange(90), 9)[::-1]:
        model.partial_fit(X[rows], y[rows])
    assert all(test["counts"].all() for test in model.moments_["tests"])
    assert_allclose(
        model.predict_proba(X), sh.PLSDA(model.n_components_).fit(X, y).predict_proba(X)
    )


def test_classes_may_be_listed_early_or_arrive_after_fit():
    X, y = blobs()
    early = sh.PLSDA().partial_fit(X[:60], y[:60], classes=["wet"])
    assert not early.predict_proba(X)[:, 2].any()
    assert_allclose(early.cv_rmse_, sh.PLSDA().fit(X[:60], y[:60]).cv_rmse_)
    assert sh.PLSDA().fit(X[30:], y[30:]).partial_fit(X[:30], y[:30]).score(X, y) > 0.95


@pytest.mark.filterwarnings("ignore:The classes")
def test_an_image_is_validated_by_its_fields_and_keeps_its_legend(pines):
    cube, labels = pines
    model = sh.PLSDA().fit(cube, labels)
    assert_allclose(model.cv_rmse_, sh.PLSDA().fit(*sh.labeled_pixels(cube, labels)).cv_rmse_)
    predicted = sh.predict_map(model, cube)
    assert predicted.class_names[1:] == list(labels.class_names[1:])
    assert_array_equal(predicted, model.predict(cube))


def test_real_coffees_are_told_apart_and_random_labels_are_not():
    from chemotools.datasets import load_coffee

    X, y = (one.to_numpy() for one in load_coffee())
    assert cross_val_score(sh.PLSDA(), X, y.ravel()).mean() > 0.95
    shuffled = np.random.default_rng(0).permutation(y.ravel())
    assert cross_val_score(sh.PLSDA(), X, shuffled).mean() < 0.5


def test_one_class_or_none_is_refused():
    X, y = blobs()
    with pytest.raises(ValueError, match="1 class"):
        sh.PLSDA().fit(X[:30], y[:30])
    with pytest.raises(ValueError, match="No pixel has a target"):
        sh.PLSDA().fit(X, np.full(90, ""))
