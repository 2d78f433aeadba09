import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment

import skhyper as sh
from skhyper import Unmixer


def angles(X, truth, **options):
    found = Unmixer(n_endmembers=len(truth), **options).fit(X).endmembers_
    found, truth = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in (found, truth))
    table = np.arccos(np.clip(truth @ found.T, -1, 1))
    return table[linear_sum_assignment(table)]


def noisy(X, seed=0):
    return X + np.random.default_rng(seed).normal(0, 0.003, X.shape)


@pytest.fixture
def jasper(data_dir):
    folder = data_dir / "jasper-ridge"
    return loadmat(folder / "jasperRidge2_R198.mat")["Y"].T, loadmat(folder / "end4.mat")["M"].T


@pytest.mark.parametrize("seed", range(3))
def test_real_scenes(data_dir, jasper, seed):
    moffett = loadmat(data_dir / "moffett/moffett.mat")
    assert angles(*jasper, random_state=seed).mean() < 0.05
    assert angles(moffett["Y"].T, moffett["GT"], random_state=seed).mean() < 0.05


def test_hot_elements_and_a_lone_glint_are_no_endmembers(jasper):
    X, truth = jasper[0].copy(), jasper[1]
    X[::100, 40], X[7], X[5000, 120] = 60000, 30000, 65535
    assert angles(X, truth).mean() < 0.05


def test_clean_pure_pixels_are_returned_as_they_are_the_most_abundant_first(materials):
    E = materials(4)
    shares = np.vstack([np.eye(4), np.random.default_rng(0).dirichlet([4, 3, 2, 1], 500)])
    assert_allclose(Unmixer(n_endmembers=4).fit(shares @ E).endmembers_, E, atol=1e-9)
    assert angles(E, E).max() < 1e-6


@pytest.mark.parametrize("darkest", [1, 0.5])
def test_materials_that_fill_no_pixel_are_found(materials, darkest):
    rng, E = np.random.default_rng(0), materials(4)
    shares = rng.dirichlet(np.ones(4), 4000)
    shares = shares[shares.max(axis=1) < 0.75]
    X = noisy(shares @ E * rng.uniform(darkest, 1, (len(shares), 1)))
    assert angles(X, E).max() < 0.02  # the purest pixels are off by 0.1


@pytest.mark.parametrize("seed", range(40))
def test_any_small_table_gives_abundances_or_names_the_most_it_holds(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(seed % 2, size=(rng.choice([3, 5, 60]), rng.choice([2, 3, 20])))
    count = min(len(X), X.shape[1] + 1, 4)
    assert_allclose(Unmixer(n_endmembers=count).fit_transform(X).sum(axis=1), 1)
    with pytest.raises(ValueError, match="choose at most"):
        Unmixer(n_endmembers=min(X.shape) + 2).fit(X)


def test_materials_that_differ_only_in_brightness(materials):
    E = materials(3)[[0, 1, 2, 2]] * [[1], [1], [1], [0.3]]
    X = noisy(np.random.default_rng(0).dirichlet(np.full(4, 0.2), 3000) @ E)
    found = Unmixer(n_endmembers=4).fit(X).endmembers_
    assert np.abs(found[:, None] - E).max(axis=2).min(axis=0).max() < 0.02


def test_small_targets_on_real_ground_keep_their_area(pines):
    X = pines[0].values.astype(float)
    paint = X.mean(axis=(0, 1)) * (1 + 0.5 * np.sin(np.arange(200) / 6))
    cover = np.zeros((145, 145, 1))
    cover[30:35, 30:35], cover[31:34, 31:34], cover[90, 90] = 0.4, 1, 0.5
    model = Unmixer(n_endmembers=5).fit(X := X + cover * (paint - X))
    found = model.transform(X)
    found = found[..., found[32, 32].argmax()]
    assert found[28:37, 28:37].sum() == pytest.approx(cover[28:37, 28:37].sum(), rel=0.05)
    assert found[90, 90] == pytest.approx(0.5, abs=0.03)


def test_three_pixels_in_a_large_file_are_found_in_every_container(materials, tmp_path):
    E = materials(4, n_bands=20)
    shares = np.zeros((400, 400, 4))
    shares[..., :3] = np.random.default_rng(0).dirichlet(np.full(3, 0.3), (400, 400))
    shares[123, 45:48] = 0, 0, 0, 1
    shares[:50] = np.nan
    X = sh.as_spectra(noisy(shares @ E).astype("f4"), wavelengths=np.arange(400, 600, 10))
    assert angles(X, E).max() < 0.02
    sh.write_envi(tmp_path / "scene.hdr", X)
    expected = Unmixer(n_endmembers=4).fit(X).endmembers_
    for lazy in (sh.read_envi(tmp_path / "scene.hdr"), X.chunk(row=150)):
        assert_array_equal(Unmixer(n_endmembers=4).fit(lazy).endmembers_, expected)
