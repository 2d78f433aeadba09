import numpy as np
import pytest
from chemotools.scatter import ExtendedMultiplicativeScatterCorrection
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skhyper as sh

AXIS = np.linspace(-1, 1, 50)
REFERENCE, KEPT, UNWANTED = np.exp(-(((AXIS - [[0.0], [0.5], [-0.6]]) / 0.1) ** 2))
DESIGN = np.array([REFERENCE, KEPT, UNWANTED, AXIS**0, AXIS, AXIS**2])


def emsc(**options):
    return sh.EMSC(REFERENCE, constituents=KEPT, interferents=[UNWANTED], **options)


@pytest.mark.parametrize(("name", "order"), [("order4", 4), ("order2_weighted", 2)])
def test_emsc_equals_matlab(data_dir, name, order):
    def read(stem):
        return np.loadtxt(data_dir / f"emsc-reference/{stem}.csv", delimiter=",", skiprows=1)

    axis, weights, *spectra = read("input").T
    step = sh.EMSC(order=order, weights=weights if order == 2 else None, wavelengths=axis)
    expected, stored = read(name).T[1:], read(f"{name}_coefficients")
    assert_allclose(step.fit_transform(spectra), expected[:2], atol=1e-10, rtol=0)
    residuals = step.set_params(output="residuals").fit_transform(spectra)
    assert_allclose(residuals, expected[2:], atol=1e-10, rtol=0)
    coefficients = step.set_params(output="coefficients").fit_transform(spectra)
    to_matlab = np.array([1, -1, 1, 2, 1])[: order + 1]  # its polynomial basis differs
    assert_allclose(coefficients[:, 1:] * to_matlab, stored[:, :-1], atol=1e-10, rtol=0)
    assert_allclose(coefficients[:, 0], stored[:, -1], atol=1e-10, rtol=0)


def test_emsc_equals_chemotools(pines):
    X = pines[0].values[0].astype(float)
    expected = ExtendedMultiplicativeScatterCorrection(order=2).fit_transform(X)
    assert_allclose(sh.EMSC().fit_transform(X), expected, rtol=1e-9)


@given(st.integers(0, 1000))
def test_mixtures_return_their_parts(seed):
    rng = np.random.default_rng(seed)
    coefficients = rng.uniform(0.2, 2, (8, 6))
    noise = rng.normal(0, 0.01, (8, 50))
    noise -= noise @ np.linalg.pinv(DESIGN) @ DESIGN
    X, gain = coefficients @ DESIGN + noise, coefficients[:, :1]
    expected = {
        "coefficients": coefficients,
        "residuals": noise,
        "scaled_residuals": noise / gain,
        "corrected": REFERENCE + (coefficients[:, 1:2] * KEPT + noise) / gain,
    }
    for output, values in expected.items():
        assert_allclose(emsc(output=output).fit_transform(X), values, atol=1e-10)


def test_weights_enter_squared_and_zero_removes_a_band():
    rng = np.random.default_rng(0)
    X, weights = rng.random((5, 50)) + REFERENCE, rng.random(50) * (np.arange(50) != 7)
    residuals = emsc(weights=weights, output="residuals").fit_transform(X)
    assert_allclose(residuals * weights**2 @ DESIGN.T, 0, atol=1e-12)
    step = emsc(weights=weights, output="coefficients").fit(X)
    assert_allclose(step.transform(X + 9 * (np.arange(50) == 7)), step.transform(X), atol=1e-12)


def test_the_mean_training_gain_is_one(pines):
    out = sh.EMSC(output="coefficients").fit_transform(pines[0].astype(float))
    assert float(out.sel(band="gain").mean()) == pytest.approx(1, abs=1e-10)


def test_msc_undoes_the_straight_line_fit():
    X = np.random.default_rng(0).normal(0, 0.05, (4, 50)) + REFERENCE
    slopes, intercepts = np.polyfit(X.mean(axis=0), X.T, 1)
    assert_allclose(sh.MSC().fit_transform(X), ((X.T - intercepts) / slopes).T, atol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_flat_and_dark_spectra_are_left_unscaled_with_one_warning(dtype):
    r = np.array([0.1, 0.5, 0.2, 0.7, 0.3, 0.6])
    with pytest.warns(UserWarning, match="^2 pixels have a gain under") as caught:
        out = sh.EMSC(r).fit_transform(np.array([2 * r + 0.1, 0 * r, 0 * r + 0.4], dtype))
    assert len(caught) == 1
    assert_allclose(out, [r, 0 * r, 0 * r], atol=1e-6)


def test_a_reference_in_other_units_is_reported():
    with pytest.warns(sh.SkhyperWarning, match="^2 pixels.*other units"):
        sh.EMSC(REFERENCE * 10000).fit_transform([REFERENCE, REFERENCE * 1.2])


def test_dependent_spectra_are_an_error_and_too_few_bands_a_warning():
    with pytest.raises(ValueError, match="constituents is a combination"):
        sh.EMSC(constituents=[KEPT, 2 * KEPT + AXIS]).fit([REFERENCE])
    with pytest.warns(UserWarning, match="only 3 bands"):
        sh.EMSC().fit([[1.0, 3.0, 2.0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": [1, 2]}, "reference has the shape"),
        ({"reference": DESIGN}, "holds 6 spectra"),
        ({"interferents": UNWANTED * np.nan}, "NaN"),
        ({"weights": -np.ones(50)}, "weights must be"),
        ({"output": "all"}, "'scaled_residuals'"),
        ({"min_gain": 0}, "> 0"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sh.EMSC(**options).fit([REFERENCE])
