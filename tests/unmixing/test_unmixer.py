import pickle
from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.optimize import nnls
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import Unmixer


def mixtures(endmembers, count=200, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(len(endmembers), 0.4), count)
    return shares @ endmembers + rng.normal(0, noise, (count, endmembers.shape[1])), shares


def rational_optimum(endmembers, pixel, sum_to_one, most=None):
    """Try every set of endmembers, in exact arithmetic."""
    exact = np.vectorize(Fraction, otypes=[object])
    E, x = exact(endmembers), exact(pixel)
    gram, products, k = E @ E.T, E @ x, len(E)
    best, least = np.zeros(k), None if sum_to_one else 0
    for size in range(1, (most or k) + 1):
        for some in map(list, combinations(range(k), size)):
            rows = [[*gram[i, some], *[1] * sum_to_one, products[i]] for i in some]
            rows = np.array(rows + [[*[Fraction(1)] * size, 0, 1]] * sum_to_one, object)
            for pivot in range(len(rows)):
                rows[pivot] /= rows[pivot, pivot]
                for row in set(range(len(rows))) - {pivot}:
                    rows[row] -= rows[row, pivot] * rows[pivot]
            a = rows[:size, -1]
            loss = a @ gram[np.ix_(some, some)] @ a - 2 * a @ products[some]
            if min(a) >= 0 and (least is None or loss < least):
                best, least = np.zeros(k), loss
                best[some] = a.astype(float)
    return best


@given(st.integers(0, 99), st.integers(1, 20), st.sampled_from(["f4", "f8"]))
def test_abundances_equal_scipys(materials, seed, count, dtype):
    E = materials(count, seed)
    X = mixtures(E, 20, 0.03, seed)[0].astype(dtype)
    free = np.array([nnls(E.T, x)[0] for x in X.astype(float)])
    heavy = np.vstack([np.full(count, 1e6), E.T])
    full = np.array([nnls(heavy, np.append(1e6, x))[0] for x in X.astype(float)])
    expected = {
        "full": full,
        "nonnegative": free,
        "scaled": free / free.sum(axis=1, keepdims=True),
        None: np.linalg.lstsq(E.T, X.T.astype(float))[0].T,
    }
    for constraint, values in expected.items():
        model = Unmixer(E, constraint=constraint).fit(X)
        assert_allclose(model.transform(X), values, atol=2e-7, rtol=2e-7)
        rest = X - (free if constraint == "scaled" else values) @ E
        assert_allclose(model.residuals(X), np.sqrt((rest**2).mean(axis=1)), rtol=1e-5)


@pytest.mark.parametrize("constraint", ["full", "nonnegative"])
@pytest.mark.parametrize("apart", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_nearly_equal_endmembers_give_the_exact_answer(materials, constraint, apart, noise):
    E = materials(4, n_bands=20)
    E[3] = E[1] + apart * (E[3] - E[1])
    X = mixtures(E, 8, noise)[0]
    found = Unmixer(E, constraint=constraint).fit_transform(X)
    assert found.min() >= 0
    assert_allclose(found, [rational_optimum(E, x, constraint == "full") for x in X], atol=1e-6)
    if constraint == "full":
        assert_allclose(found.sum(axis=1), 1, atol=1e-14)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_units_change_nothing_and_inverse_transform_mixes_again(materials, unit):
    X, shares = mixtures(E := materials(5) * unit, noise=0)
    for most in (None, 5):
        model = Unmixer(E, max_endmembers=most).fit(X)
        assert_allclose(model.transform(X), shares, atol=1e-6 if most else 1e-12)
    assert_allclose(model.inverse_transform(shares), X)


def test_a_sum_of_one_allows_shade_and_one_more_endmember_than_bands():
    E = np.array([[0, 0], [1, 0], [0, 1]])
    found = Unmixer(E).fit_transform([[0.2, 0.3], [0.8, 0.8], [0, 0]])
    assert_allclose(found, [[0.5, 0.2, 0.3], [0, 0.5, 0.5], [1, 0, 0]], atol=1e-15)


def test_scaled_abundances_ignore_shade_and_a_black_pixel_has_none(materials):
    X, shares = mixtures(E := materials(3), noise=0)
    X *= np.linspace(0, 1, len(X))[:, None]
    with pytest.warns(sh.SkhyperWarning, match="1 pixels hold none"):
        found = Unmixer(E, constraint="scaled").fit_transform(X)
    assert np.isnan(found[0]).all()
    assert_allclose(found[1:], shares[1:], atol=1e-12)


@pytest.mark.parametrize("constraint", ["full", "nonnegative"])
def test_the_best_few_are_those_of_a_full_search(materials, constraint):
    E = materials(8, n_bands=6)  # more spectra than bands
    X = mixtures(E[[1, 4]], 12, 0.002)[0]
    found = Unmixer(E, constraint=constraint, max_endmembers=2).fit_transform(X)
    assert_allclose(found, [rational_optimum(E, x, constraint == "full", 2) for x in X], atol=1e-8)


def test_a_library_may_repeat_itself_and_pixels_may_be_missing_or_black(materials):
    E = materials(3)
    X = np.vstack([E[1], np.full(60, np.nan), np.zeros(60), (E[0] + E[2]) / 2])
    model = Unmixer(E[[0, 1, 1, 2]], constraint="nonnegative", max_endmembers=3)
    expected = [[0, 1, 0, 0], [np.nan] * 4, [0] * 4, [0.5, 0, 0, 0.5]]
    assert_allclose(model.fit_transform(X), expected, atol=1e-9)


def test_three_minerals_are_picked_from_five_hundred(data_dir):
    library = loadmat(data_dir / "usgs-1995/USGS_1995_Library.mat")["datalib"][:, 3:].T
    rng = np.random.default_rng(0)
    truth = np.array([rng.choice(498, 3, replace=False) for _ in range(60)])
    X = library[truth].mean(axis=1)
    X += rng.normal(size=X.shape) * X.mean(axis=1, keepdims=True) / 200
    found = Unmixer(library, max_endmembers=3).fit_transform(X)
    assert np.count_nonzero(found, axis=1).max() == 3
    assert np.mean(np.take_along_axis(found, truth, axis=1) > 0) > 0.95


def test_a_library_file_is_resampled_by_the_sensors_widths_and_names_the_output(tmp_path):
    fine, centers = np.arange(400.0, 1001), np.arange(450.0, 951, 20)
    spectra = 0.5 + 0.3 * np.sin(fine / np.array([[9], [14], [30]]))
    header = {"wavelength": fine / 1000, "wavelength units": "um", "spectra names": ["a", "b", "a"]}
    spectral.envi.SpectralLibrary(spectra, header).save(str(tmp_path / "lab"))
    responses = np.exp(-4 * np.log(2) * ((fine[:, None] - centers) / 25) ** 2)
    seen = spectra @ responses / responses.sum(axis=0)
    X = sh.as_spectra([[0.2, 0.3, 0.5] @ seen], wavelengths=centers)
    X = X.assign_coords(fwhm=("band", np.full(len(centers), 25.0)))
    found = Unmixer(sh.read_envi(tmp_path / "lab.hdr")).fit_transform(X)
    assert found.band.values.tolist() == ["a", "b", "a (2)"]
    assert_allclose(found, [[0.2, 0.3, 0.5]], atol=1e-3)


def test_bands_that_the_library_or_the_scene_lacks_are_left_out(materials):
    E, nm = materials(3), np.linspace(400, 990, 60)
    X, shares = mixtures(E, noise=0)
    X[:, [5, 20, 59]] = np.nan
    X = sh.as_spectra(X, wavelengths=nm).assign_coords(good_band=("band", np.arange(60) != 5))
    library = pd.DataFrame(E, ["x", "y", "z"], nm)
    library.iloc[1, [20, 59]] = np.nan
    wider = library.drop(columns=nm[[16, 17, 18, 19, 20, 21, 22, 23, 59]])
    for given_, lost in [(library, "bands 20"), (wider, "bands 16"), (dict(library.T), "bands 20")]:
        with pytest.warns(sh.SkhyperWarning, match=f"no value at {lost}"):
            model = Unmixer(given_).fit(X)
        assert_allclose(found := model.transform(X), shares, atol=1e-10)
        assert found.band.values.tolist() == ["x", "y", "z"]
        assert_array_equal(model.inverse_transform(found).good_band, model.used_bands_)


@pytest.mark.parametrize("constraint", ["full", "nonnegative", None])
@pytest.mark.parametrize("factor", [1e-4, 0.01, 100])
def test_a_library_in_other_units_draws_a_warning(materials, constraint, factor):
    with pytest.warns(sh.SkhyperWarning, match="other units"):
        Unmixer(materials(3) * factor, constraint=constraint).fit(mixtures(materials(3))[0])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "n_endmembers="),
        ({"endmembers": 3}, "give it as n_endmembers"),
        ({"endmembers": "library.sli"}, "read_envi"),
        ({"endmembers": np.random.default_rng(0).random((5, 3))}, "more endmembers.*max_endm"),
        ({"endmembers": {"a": [1, 2, 3], "b": [2, 1, 1], "c": [1, 2, 3]}}, "'c' repeats 'a'"),
        ({"endmembers": [[1, 2, 3], [2, 4, 6]], "constraint": None}, "multiple or a mixture"),
        ({"endmembers": [[1, 2, 3], [0, 0, 0]], "constraint": "scaled"}, "0 in every band"),
        ({"endmembers": [[1, 2]]}, "has 3 bands"),
        ({"endmembers": {"a": [1, 2, 3], "b": [np.nan] * 3}}, "'b' is NaN in every good band"),
        ({"endmembers": [[1, 2, 3], [2, 1, -1.23e34]], "max_endmembers": 1}, "make it NaN"),
        ({"endmembers": pd.DataFrame({"id": ["a"], "500": 1, "600": 2})}, "endmembers has columns"),
        ({"endmembers": pd.DataFrame([[1, 2]], columns=[2000, 2100])}, "covers no band"),
        ({"endmembers": np.eye(3), "n_endmembers": 2}, "3 endmembers are given"),
        ({"n_endmembers": 2}, "no more than 1"),
        ({"n_endmembers": 2, "constraint": "sum"}, "constraint='sum' is invalid"),
        ({"n_endmembers": 2, "constraint": None, "max_endmembers": 1}, "needs a constraint"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        Unmixer(**parameters).fit(sh.as_spectra(np.ones((9, 3)), wavelengths=[500, 600, 700]))


def test_abundances_are_features_for_a_search(pines):
    cube, labels = pines
    X, y = sh.labeled_pixels(cube, labels.where(labels.isin([2, 6, 14]), 0))
    model = make_pipeline(Unmixer(), LinearDiscriminantAnalysis())
    search = GridSearchCV(model, {"unmixer__n_endmembers": [2, 5]}, cv=3).fit(X[::5], y[::5])
    assert search.best_score_ > 0.85
    restored = pickle.loads(pickle.dumps(search))
    assert_array_equal(sh.predict_map(restored, cube).values[X.row, X.col], search.predict(X))


def test_each_spectrum_of_a_list_keeps_its_wavelengths_scale_and_name():
    nm = np.arange(500.0, 900, 50)
    leaf, soil = (lambda at: 0.9 - at / 1000), (lambda at: at / 2000)
    X = sh.as_spectra([0.3 * leaf(nm) + 0.7 * soil(nm)], wavelengths=nm)
    counts = sh.as_spectra([np.round(1e4 * soil(nm)).astype("i2")], wavelengths=nm)
    packed = counts.assign_attrs(scale_factor=1e-4).assign_coords(name=("pixel", ["soil"]))[0]
    model = Unmixer([pd.Series(leaf(nm[::-1]), nm[::-1], name="leaf"), packed]).fit(X)
    assert_allclose(model.transform(X).sel(band=["leaf", "soil"]), [[0.3, 0.7]], atol=1e-6)


def test_nan_in_a_bare_endmember_costs_only_its_band():
    with pytest.warns(sh.SkhyperWarning, match="no value at band 2"):
        shares = Unmixer([[1, 0, np.nan], [0, 1, 1]]).fit_transform([[0.25, 0.75, 9.0]])
    assert_allclose(shares, [[0.25, 0.75]])
