"""The default archive keeps everything above the noise."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat
from scipy.signal import savgol_filter
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score

import skhyper as sh

FORMS = {
    "table": lambda X: X,
    "image": lambda X: X.reshape(-1, 50, X.shape[-1]),
    "video": lambda X: X.reshape(2, -1, 50, X.shape[-1]),
    "dask": lambda X: sh.as_spectra(X).chunk(pixel=700, band=7),
    "stream": lambda X: np.array_split(X, 6),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture
def archived(tmp_path_factory):
    def round_trip(source, like):
        """Return the values in the shape of `like`, and how many times smaller they were stored."""
        path = tmp_path_factory.mktemp("archive")
        assert sh.compress(source, path) is None
        size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        return sh.open_compressed(path).values.reshape(like.shape), like.nbytes / size

    return round_trip


def mixtures(n_pixels=3000, n_bands=40, n_materials=3, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_pixels, n_materials)) @ rng.random((n_materials, n_bands))
    return (X + noise * rng.normal(size=X.shape)).astype(np.float32)


def errors(restored, X):
    """The root mean square error of each band."""
    return np.sqrt(np.nanmean(np.square(restored - X, dtype=float), axis=0))


def test_indian_pines_is_five_times_smaller_and_classified_as_well(pines, archived):
    cube, labels = pines[0].values.astype(np.uint16), pines[1].values
    restored, ratio = archived(cube, cube)
    rows, cols = np.nonzero(labels)
    folds = list(GroupKFold(5).split(rows, groups=rows // 16 * 16 + cols // 16))
    before, after = (
        cross_val_score(sh.CLDA(), image[rows, cols], labels[rows, cols], cv=folds).mean()
        for image in (cube, restored)
    )
    assert ratio >= 5
    assert after > before - 0.01


def test_the_targets_of_muufl_are_found_as_well(data_dir, archived):
    scene = loadmat(data_dir / "muufl/target_detection.mat")
    cube, truth = scene["hsi_sub"], scene["gtImg_sub"].ravel()
    detector = sh.ACEDetector(scene["tgt_spectra"].ravel())
    before, after = (
        roc_auc_score(truth, detector.fit(image).decision_function(image).ravel())
        for image in (cube, archived(cube, cube)[0])
    )
    assert after > before - 0.03


@every_form
def test_each_band_is_rounded_to_its_own_noise(archived, form):
    noise = np.geomspace(1e-4, 3e-2, 40)
    X = mixtures(noise=noise)
    restored, ratio = archived(form(X), X)
    assert (errors(restored, X) < 0.45 * noise).all()
    assert ratio > 5


@pytest.mark.parametrize(
    ("n_pixels", "n_bands", "n_materials"),
    [
        (1, 40, 3),
        (30, 40, 3),
        (70, 200, 30),
        (300, 200, 10),
        (3000, 1, 1),
        (3000, 3, 2),
        (3000, 3, 5),
        (3000, 20, 30),
        (3000, 200, 100),
        (600, 2100, 5),
        (100, 5000, 5),
    ],
)
def test_few_pixels_and_any_number_of_bands(archived, n_pixels, n_bands, n_materials):
    X = mixtures(n_pixels, n_bands, n_materials, noise=0.002)
    restored, ratio = archived(X, X)
    assert errors(restored, X).max() < 0.001
    assert ratio > 1 or n_pixels <= 100


@every_form
@pytest.mark.parametrize(
    "late",
    [{"n_materials": 12}, {"noise": 2e-4}, {"n_materials": 8, "noise": 2e-4}, {"noise": 0.05}],
    ids=str,
)
def test_later_pixels_may_hold_other_materials_and_noise(archived, form, late):
    X = np.vstack([mixtures(), mixtures(seed=1, **late)])
    restored, ratio = archived(form(X), X)
    assert errors(restored[:3000], X[:3000]).max() < 0.008
    assert errors(restored[3000:], X[3000:]).max() < 0.8 * late.get("noise", 0.01)
    assert ratio > 2.5


@pytest.mark.parametrize("length", [1, 10, 100])
def test_small_blocks_follow_a_fall_in_the_noise(archived, length):
    n_pixels = 300 if length < 100 else 1000
    X = np.vstack([mixtures(n_pixels), mixtures(n_pixels, noise=1e-4)])
    restored, _ = archived(np.split(X, len(X) // length), X)
    assert errors(restored[n_pixels:], X[n_pixels:]).max() < (1e-4 if length > 1 else 2e-4)


def test_a_stream_that_starts_dark_is_small_later(archived):
    X = np.vstack([mixtures(500, n_materials=0), mixtures(20_000)])
    restored, ratio = archived(np.split(X, 41), X)
    assert errors(restored, X).max() < 0.005
    assert ratio > 7


@pytest.mark.parametrize("every", [3, 500])
def test_dark_pixels_keep_their_lower_noise(archived, every):
    X, quiet = mixtures(6000), mixtures(6000, noise=5e-4)
    dark = np.arange(6000) // (1 if every > 3 else 100) % every == 0
    X[dark] = quiet[dark]
    assert errors(archived(X, X)[0][dark], X[dark]).max() < 5e-4


@every_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_noise_free_data_keep_a_very_faint_pattern(archived, form, dtype):
    rng = np.random.default_rng(0)
    X = (rng.random((3000, 3)) * [1, 1, 1e-4] @ rng.random((3, 40))).astype(dtype)
    restored, ratio = archived(form(X), X)
    assert errors(restored, X).max() < 1e-6
    assert ratio > 5


@pytest.mark.parametrize(
    "process",
    [
        lambda X: savgol_filter(X, 11, 2),
        lambda X: np.array([np.interp(np.arange(0, 79, 0.4), np.arange(80), x) for x in X]),
        lambda X: np.repeat(X, 2, axis=1),
        lambda X: np.repeat(X, 3, axis=0),
        lambda X: X - X.mean(axis=1, keepdims=True),
    ],
    ids=["smoothed", "interpolated", "bands twice", "pixels thrice", "centered"],
)
def test_processed_data_keep_what_is_above_their_noise(archived, process):
    X, clean = (process(mixtures(n_bands=80, noise=noise)).astype("f4") for noise in (0.01, 0))
    restored, ratio = archived(X, X)
    assert (errors(restored, X) < 0.5 * errors(clean, X)).all()
    assert ratio > 1.8


@every_form
def test_uncorrelated_bands_are_not_taken_for_noise(archived, form):
    X = np.random.default_rng(0).normal(size=(3000, 30)).astype(np.float32)
    assert errors(archived(form(X), X)[0], X).max() < 1e-3
    counts = (1000 + 100 * X).astype(np.uint16)
    assert_array_equal(archived(form(counts), counts)[0], counts)


@pytest.mark.parametrize(
    "signal",
    [
        lambda rng: 5 * rng.random(3000),
        lambda rng: 0.3 * np.sin(np.arange(3000) / 200),
        lambda rng: 0.5 * (rng.random(3000) < 0.05),
        lambda rng: 1e4 * (rng.random(3000) < 0.01),
    ],
    ids=["strong", "smooth", "rare", "spikes"],
)
def test_a_signal_in_one_band_is_not_taken_for_noise(archived, signal):
    X = mixtures()
    X[:, 7] += signal(np.random.default_rng(1))
    restored, ratio = archived(X, X)
    assert errors(restored, X).max() < 0.005
    assert ratio > 5


@every_form
def test_constant_bands_and_borders_are_exact(archived, form):
    X = mixtures()
    X[:, 0], X[:, 5], X[:2500, 9], X[100:400] = 0, 0.7, 0, 0
    restored, ratio = archived(form(X), X)
    assert_array_equal(restored[:, [0, 5]], X[:, [0, 5]])
    assert_array_equal(restored[100:400], 0)
    assert errors(restored, X).max() < 0.005
    assert ratio > 4


@pytest.mark.parametrize("value", [0, 3, np.nan])
def test_data_of_one_value_come_back(archived, value):
    for X in (np.full((200, 10), value, "f4"), np.full((200, 3), value, "f4")):
        assert_array_equal(archived(X, X)[0], X)


@pytest.mark.parametrize("flagged", [True, False])
@pytest.mark.parametrize("n_blocks", [1, 6])
def test_bad_bands_cost_no_pixel_and_little_room(archived, flagged, n_blocks):
    rng, X = np.random.default_rng(1), mixtures()
    X[:, 2] = X[1500:, 3] = X[rng.random(3000) < 0.4, 4] = X[77] = np.nan
    X[:, 5] += 1e6 * rng.normal(size=3000)
    good = ~np.isin(np.arange(40), [2, 3, 4, 5])
    table = sh.as_spectra(X).assign_coords(good_band=("band", good | (not flagged)))
    blocks = [table[rows] for rows in np.split(np.arange(3000), n_blocks)]
    restored, ratio = archived(blocks, X)
    assert_array_equal(np.isnan(restored), np.isnan(X))
    assert errors(restored[:, good], X[:, good]).max() < 0.005
    assert errors(restored[:, 3:5], X[:, 3:5]).max() < 0.01
    assert ratio > 5


def test_some_bands_of_an_archive_with_gaps_are_read(tmp_path):
    X = mixtures()
    X[:, 2] = X[::2, 4] = np.nan
    sh.compress(X, tmp_path)
    archive = sh.open_compressed(tmp_path)
    for bands in (2, [4, 1, 4], slice(3, 9)):
        assert_array_equal(archive[:, bands].isnull(), np.isnan(X[:, bands]))


@pytest.mark.parametrize("model", [None, sh.OTFPTransformer()])
@pytest.mark.parametrize("in_bad_band", [0.3, np.nan])
def test_a_border_stays_a_border_beside_a_bad_band(tmp_path, in_bad_band, model):
    rng = np.random.default_rng(0)
    values = rng.random((40, 40, 3)) @ rng.random((3, 20)) + rng.normal(0, 0.01, (40, 40, 20))
    values[:15], values[..., 0] = 0, in_bad_band
    image = sh.as_spectra(values).assign_coords(good_band=("band", np.arange(20) > 0))
    sh.compress(image, tmp_path / "a.zarr", model=model)
    assert len(sh.labeled_pixels(sh.open_compressed(tmp_path / "a.zarr"), 1)[1]) == 25 * 40
