import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import EmpiricalLine

NM = np.linspace(450, 900, 10)
GAIN, OFFSET = np.linspace(3000, 9000, 10), np.linspace(700, 100, 10)


def counts(reflectance):
    return sh.as_spectra(reflectance * GAIN + OFFSET, wavelengths=NM)


def test_it_inverts_numpys_line_through_noisy_pixels():
    rng, gray = np.random.default_rng(0), np.repeat([0.05, 0.2, 0.5], 20)
    X = (counts(gray[:, None]) + rng.normal(0, 20, (60, 10))).astype("u2")
    gain, offset = np.polyfit(gray, X.values.astype(float), 1)
    assert_allclose(EmpiricalLine().fit_transform(X, gray), (X - offset) / gain, atol=1e-6)


def test_field_spectra_of_the_panels_are_resampled():
    fine = np.arange(350, 2501)
    spectra = pd.DataFrame([0.04 + fine * 1e-5, 0.6 - fine * 1e-4], columns=fine)
    line = EmpiricalLine().fit(counts(np.array([0.04 + NM * 1e-5, 0.6 - NM * 1e-4])), spectra)
    assert_allclose([line.gain_, line.offset_], [GAIN, OFFSET])
    with pytest.raises(ValueError, match="covers no band"):
        line.fit(counts(np.array([[0.1], [0.5]])), spectra.loc[:, 1000:])


def test_each_panel_has_its_own_wavelengths_and_may_lack_bands():
    fine, coarse = np.arange(350, 2501), np.arange(870, 300, -10)
    dark = pd.Series(0.04 + fine * 1e-5, fine).mask((fine > 630) & (fine < 670))
    white = pd.Series(0.6 - coarse * 1e-4, coarse)
    X = counts(np.array([0.04 + NM * 1e-5, 0.6 - NM * 1e-4]))
    with pytest.warns(sh.SkhyperWarning, match=r"two panels in bands 4 \(650 nm\), 9 \(900 nm\)"):
        line = EmpiricalLine().fit(X, [dark, white])
    assert_allclose(line.gain_, np.where(np.isin(NM, [650, 900]), np.nan, GAIN))


def test_gray_panels_may_come_as_a_column():
    gray = [[0.1], [0.5]]
    for y in (gray, pd.DataFrame(gray, columns=["reflectance"])):
        assert_allclose(EmpiricalLine().fit(counts(np.array(gray)), y).gain_, GAIN)


def test_panels_on_a_map_calibrate_the_scene_also_in_a_pipeline():
    truth = np.random.default_rng(0).uniform(0.1, 0.6, (8, 9, 10))
    panels = np.full((8, 9), np.nan)
    panels[:2, :2], panels[5:7, 5:7] = 0, 0.5
    truth[:2, :2], truth[5:7, 5:7], truth[0, 0, 3] = 0, 0.5, np.nan
    line = EmpiricalLine().fit(X := counts(truth), panels)
    assert_allclose(line.transform(X), truth, atol=1e-12)
    model = make_pipeline(FrozenEstimator(line), sh.SpectralIndex(550)).fit(X)
    assert_allclose(sh.predict_map(model, X, method="transform")[..., 0], truth[..., 2], atol=1e-12)
    with pytest.raises(ValueError, match="NaN off the panels"):
        line.fit(X, np.nan_to_num(panels))


def test_a_band_without_light_is_flagged_and_costs_no_pixel():
    X = counts(np.array([[0.1], [0.5], [0.3]]))
    X[:, 4] = [100, 99, 100]
    with pytest.warns(sh.SkhyperWarning, match=r"band 4 \(650 nm\)"):
        out = EmpiricalLine().fit_transform(X, [0.1, 0.5, 0.3])
    assert np.isnan(out[:, 4]).all()
    assert_allclose(sh.SpectralIndex("brightness").fit_transform(out)[:, 0], [0.1, 0.5, 0.3])


def test_a_poor_line_draws_a_warning():
    with pytest.warns(sh.SkhyperWarning, match="explain only"):
        EmpiricalLine().fit(counts(np.array([[0.1], [0.5], [0.3]])), [0.1, 0.3, 0.5])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        ([0.5, 0.5], "two panels"),
        ([0.5, np.nan], "two panels"),
        ([0.5, 0.1], "same order"),
        (["dark", "white"], "holds classes"),
        ([[0.1, 0.2], [0.5, 0.5]], "X has 10 bands"),
        (np.arange(30).reshape(3, 10), "each of the 2 rows"),
    ],
)
def test_refusals(y, message):
    with pytest.raises(ValueError, match=message):
        EmpiricalLine().fit(counts(np.array([[0.1], [0.5]])), y)
