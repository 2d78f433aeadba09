import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skhyper as sh


@pytest.fixture
def X():
    values = np.random.default_rng(0).random((400, 6))
    return sh.as_spectra(values, wavelengths=[400, 500, 600, 700, 800, 900])


def test_ranges_include_their_ends(X):
    out = sh.BandSelector(keep=[(400, 500), (900, 700)], drop=(750, 850)).fit_transform(X)
    assert out.wavelength.values.tolist() == [400, 500, 700, 900]
    assert_array_equal(out, X[:, [0, 1, 3, 5]])


def test_bad_constant_and_missing_bands_go_by_default(X):
    X[:, 1], X[:, 2], X[:-1, 3] = 7, np.nan, 7  # band 3 varies in the last pixel alone
    X = X.assign_coords(good_band=("band", [True] * 5 + [False]))
    selector = sh.BandSelector().fit(X)
    assert selector.get_support(indices=True).tolist() == [0, 3, 4]
    assert np.isfinite(selector.transform(X)).all()
    assert sh.BandSelector(drop_bad=False).fit(X).support_.all()


def test_one_spectrum_keeps_its_bands(X):
    assert sh.BandSelector().fit_transform(X[:1]).shape == (1, 6)


def test_flags_serve_without_wavelengths(X):
    flags = np.arange(6) % 2 == 0
    assert_array_equal(sh.BandSelector(flags).fit_transform(X.values), X.values[:, flags])


def test_impossible_choices_are_explained(X):
    with pytest.raises(ValueError, match=r"leave no band.*400 nm.*900 nm"):
        sh.BandSelector((0.4, 0.9)).fit(X)
    with pytest.raises(ValueError, match="a range in nm"):
        sh.BandSelector([1, 2, 3]).fit(X)
    with pytest.raises(ValueError, match="needs wavelengths"):
        sh.BandSelector((400, 500)).fit(X.values)
    X.wavelength.attrs["units"] = "cm-1"
    with pytest.raises(ValueError, match="wavenumbers"):
        sh.BandSelector((400, 500)).fit(X)


def test_at_keeps_the_nearest_usable_band_of_each_wavelength():
    X = sh.as_spectra([[1, 2, 3, 7], [4, 5, 6, 7]], wavelengths=[500, 508, 600, 700])
    assert sh.BandSelector(at=[603, 502]).fit_transform(X).values.tolist() == [[1, 3], [4, 6]]
    flagged = X.assign_coords(good_band=("band", [False, True, True, True]))
    assert sh.BandSelector(at=502).fit_transform(flagged).wavelength.values.tolist() == [508]
    for at, message in [
        ([550], "no usable band within 10 nm of at=550"),
        ([599, 601], r"Several wavelengths of at fall on band 2 \(600 nm\)"),
        ([500, 700], r"asks for band 3 \(700 nm\), where X is constant"),
        ("red", "list wavelengths in nm"),
    ]:
        with pytest.raises(ValueError, match=message):
            sh.BandSelector(at=at).fit(X)
