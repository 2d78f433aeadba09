import numpy as np
import pytest
import spectral
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import AbsorptionFeature, ContinuumRemoval

NM = np.arange(2050.0, 2351, 10)


def dips(centers, sigma=20, depth=0.25, nm=NM):
    shape = np.exp(-(((nm - np.reshape(centers, (-1, 1))) / sigma) ** 2) / 2)
    return sh.as_spectra((0.5 + 3e-4 * (nm - 2200)) * (1 - depth * shape), wavelengths=nm)


def test_it_equals_spy_on_the_unsorted_bands_of_indian_pines(pines):
    cube = pines[0][:4].astype(float)
    for window in (None, (500, 1500)):
        out = ContinuumRemoval(window).fit_transform(cube)
        part = (
            cube if window is None else cube.where(cube.wavelength.isin(out.wavelength), drop=True)
        )
        assert_array_equal(out.wavelength, part.wavelength)
        part, out = part.sortby("wavelength"), out.sortby("wavelength")
        assert_allclose(out, spectral.remove_continuum(part.values, part.wavelength.values))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)), min_size=1, max_size=14))
def test_it_divides_by_the_highest_chord_whatever_the_order_ties_and_repeats(points):
    x, y = np.array([*points, (3, 2), (6, 2)], float).T
    hull = [
        max(
            np.interp(at, [a, b], [u, v])
            for a, u in zip(x, y, strict=True)
            for b, v in zip(x, y, strict=True)
            if a <= at <= b and (a < b or u == v)
        )
        for at in x
    ]
    assert_allclose(ContinuumRemoval(wavelengths=400 + x).fit_transform([y])[0], y / hull)


def test_bad_bands_and_bands_outside_the_window_cost_nothing():
    X = dips([2200, 2190])
    good = np.arange(len(NM)) != 10
    spoiled = X.where(good & (NM > 2060)).assign_coords(good_band=("band", good))
    out = ContinuumRemoval((2100, 2300)).fit_transform(spoiled)
    assert_allclose(out[:, out.good_band], ContinuumRemoval((2100, 2300)).fit_transform(X[:, good]))
    assert not out[:, ~out.good_band].any()
    feature = AbsorptionFeature((2100, 2300))
    assert_allclose(feature.fit_transform(spoiled), feature.fit_transform(X[:, good]))


def test_flat_and_dark_spectra_have_no_absorption():
    assert_array_equal(ContinuumRemoval().fit_transform([[0.3] * 4, [0] * 4]), 1)
    with pytest.warns(sh.SkhyperWarning, match="continuum of 1 pixels"):
        assert_array_equal(ContinuumRemoval().fit_transform([[-1, -3, -1]]), 1)
    X = dips([2200, 2200], depth=np.array([[0], [0.2]])).astype("f4")
    with pytest.warns(sh.SkhyperWarning, match="1 pixels have no absorption"):
        assert_array_equal(AbsorptionFeature((2100, 2300)).fit_transform(X)[0], [np.nan, 0, 0, 0])
    assert AbsorptionFeature((2100, 2300), fill=2100).fit_transform(X)[0, 0] == 2100


@pytest.mark.filterwarnings("ignore:.*no absorption")
def test_a_missing_position_leaves_the_depth_in_a_compiled_pipeline():
    X = dips([2200, 2200], depth=np.array([[0], [0.2]]))
    depth = sh.BandSelector([False, True, False, False], drop_bad=False)
    model = make_pipeline(AbsorptionFeature((2100, 2300)), depth).fit(X)
    assert_allclose(sh.compile_pipeline(model).transform(X), [[0], [0.2]], atol=1e-3)


def test_a_gaussian_is_measured_whatever_the_order_gaps_and_overlap():
    nm = np.concatenate([NM[NM < 2210], NM[NM > 2190] + 0.5, [2150]])
    nm = nm[(nm < 2165) | (nm > 2175)][::-1]
    centers = np.linspace(2190, 2210, 9)
    out = AbsorptionFeature((2050, 2350)).fit_transform(dips(centers, nm=nm))
    assert out.band.values.tolist() == ["position", "depth", "width", "area"]
    assert_allclose(out[:, 0], centers, atol=0.01)
    assert_allclose(out[:, 1:] / [0.25, 47.1, 12.53], 1, atol=0.05)  # a flank crosses the gap


@pytest.mark.parametrize("sigma", [8, 15, 25])
def test_positions_are_within_a_tenth_of_a_band_under_noise(sigma):
    rng = np.random.default_rng(0)
    X = dips(centers := rng.uniform(2180, 2220, 500), sigma) + rng.normal(0, 0.5 / 200, (500, 31))
    errors = AbsorptionFeature((2050, 2350)).fit_transform(X)[:, 0] - centers
    assert np.quantile(np.abs(errors), 0.95) < 1


def test_the_doublet_does_not_pull_kaolinite(data_dir):
    file = loadmat(data_dir / "cuprite-minerals/groundTruth_Cuprite_nEnd12.mat")
    X = sh.as_spectra(file["M"].T[4:6], wavelengths=file["waveLength"])
    assert_allclose(AbsorptionFeature((2100, 2300)).fit_transform(X)[:, 0], 2205, atol=4)


@pytest.mark.parametrize("step", [ContinuumRemoval, AbsorptionFeature])
@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((2.1, 2.3), "check its units"),
        ((2300, 2100), "lower first"),
        (2200, "invalid"),
        ("ab", "invalid"),
    ],
)
def test_refusals(step, window, message):
    with pytest.raises(ValueError, match=message):
        step(window).fit(dips(2200))
    with pytest.raises(ValueError, match="needs wavelengths"):
        step((2100, 2300)).fit(dips(2200).values)
