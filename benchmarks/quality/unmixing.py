"""The accuracy of endmembers, library picks and feature positions, as in docs/unmixing.md.

Run ``SKHYPER_TEST_DATA=<folder> python -m benchmarks.quality.unmixing``; it takes half a minute.
"""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment, nnls

import skhyper as sh
from benchmarks.cases.unmixing import pysptools_nfindr
from benchmarks.report import write_table


def matched(found, truth):
    """Return the angle of each true endmember to its match, and which that is."""
    found, truth = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in (found, truth))
    angles = np.arccos(np.clip(truth @ found.T, -1, 1))
    rows, columns = linear_sum_assignment(angles)
    return angles[rows, columns], columns


def noisy(X, ratio, rng):
    return X + rng.normal(size=X.shape) * np.sqrt((X**2).mean(axis=-1, keepdims=True)) / ratio


def finders():
    found = {"Unmixer": lambda X, k: sh.Unmixer(n_endmembers=k).fit(X).endmembers_}
    nfindr = pysptools_nfindr()
    return found | ({"N-FINDR (pysptools)": lambda X, k: nfindr(X, k)[0]} if nfindr else {})


def real_scenes(folder):
    """N-FINDR starts at random, so the median of nine runs counts."""
    jasper = loadmat(folder / "jasper-ridge/jasperRidge2_R198.mat")["Y"].T / 5000
    moffett = loadmat(folder / "moffett/moffett.mat")
    scenes = {
        "Jasper Ridge": (jasper, loadmat(folder / "jasper-ridge/end4.mat")["M"].T),
        "Moffett Field": (moffett["Y"].T, moffett["GT"]),
    }
    muufl = loadmat(folder / "muufl-scene/muffle_dataset_130_90.mat")
    scenes["MUUFL Gulfport"] = muufl["Y"].reshape(-1, 64), muufl["M"].T
    for scene, (X, truth) in scenes.items():
        runs = [
            [matched(find(X, len(truth)), truth)[0].mean() for find in finders().values()]
            for _ in range(9)
        ]
        yield [scene, *np.median(runs, axis=0)]


def simulated_scenes(library):
    """Five random minerals at a signal-to-noise ratio of 100; the mean of ten scenes."""
    results = {}
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth = library[rng.choice(len(library), 5, replace=False)]
        mixed = rng.dirichlet(np.ones(5), 5000)
        rare = np.column_stack([rng.dirichlet(np.full(4, 0.3), 5000), np.zeros(5000)])
        rare[:3] = np.eye(5)[4]
        scenes = {
            "Simulated, no pixel over 80% pure": mixed[mixed.max(1) < 0.8],
            "Simulated, one material in 3 pixels of 5,000": rare,
        }
        for scene, shares in scenes.items():
            X = noisy(shares @ truth, 100, rng)
            angles = [matched(find(X, 5), truth)[0].mean() for find in finders().values()]
            results.setdefault(scene, []).append(angles)
    for scene, angles in results.items():
        yield [scene, *np.mean(angles, axis=0)]


def small_targets(folder, library):
    """Blurred squares of 0.7 to 4 pixels on a side, of three minerals, on Jasper Ridge."""
    file = loadmat(folder / "jasper-ridge/jasperRidge2_R198.mat")
    ground, library = (
        file["Y"].T.reshape(100, 100, 198) / 5000,
        library[:, file["SlectBands"][:, 0] - 1],
    )
    errors = {}
    for seed in range(10):
        rng, cover = np.random.default_rng(seed), np.zeros((1000, 1000, 3))
        for k, step in np.ndindex(3, 4):
            row, col = np.array([100 + 300 * k, 100 + 200 * step]) + rng.integers(60, size=2)
            side = (40, 28, 14, 7)[step]
            cover[row : row + side, col : col + side, k] = 1
        cover = ndimage.gaussian_filter(cover, (4, 4, 0)).reshape(100, 10, 100, 10, 3).mean((1, 3))
        targets = library[rng.choice(len(library), 3, replace=False)]
        X = (cover @ targets + (1 - cover.sum(axis=2, keepdims=True)) * ground).reshape(-1, 198)
        near = cover.reshape(-1, 3) > 1e-3
        for name, find in finders().items():
            found = find(X, 7)
            shares = sh.Unmixer(found).fit_transform(X)[:, matched(found, targets)[1]]
            areas = (shares * near).sum(axis=0) / cover.sum(axis=(0, 1))
            errors.setdefault(name, []).extend(np.abs(areas - 1))
    for name, values in errors.items():
        within = np.mean(np.less(values, 0.2))
        print(
            f"Target areas, {name}: median error {np.median(values):.0%}; {within:.0%} within 20%"
        )


def library_picks(library, count=300):
    """Each mineral fills a tenth of the pixel or more."""
    yield ["Minerals", "Signal to noise", "Picked", "Pixels with all picked", "Picked by `nnls`"]
    for k in (3, 4, 5):
        for ratio in (1000, 200, 50):
            rng = np.random.default_rng(0)
            truth = np.array([rng.choice(len(library), k, replace=False) for _ in range(count)])
            shares = 0.1 + (1 - 0.1 * k) * rng.dirichlet(np.ones(k), count)
            X = noisy(np.einsum("nk,nkb->nb", shares, library[truth]), ratio, rng)
            found = sh.Unmixer(library, max_endmembers=k).fit_transform(X)
            hits = np.take_along_axis(found, truth, axis=1) > 0
            plain = [np.argsort(-nnls(library.T, x, maxiter=10**4)[0])[:k] for x in X]
            plain = np.mean([np.isin(*pair) for pair in zip(truth, plain, strict=True)])
            yield [k, ratio, *(f"{x:.0%}" for x in (hits.mean(), hits.all(1).mean(), plain))]


def feature_positions(folder):
    """Gaussian features on a slope, in bands of 10 nm, at a signal-to-noise ratio of 200."""
    rng, nm = np.random.default_rng(0), np.arange(2050, 2351, 10)
    feature = sh.AbsorptionFeature((2050, 2350), wavelengths=nm)
    for depth in (0.1, 0.2, 0.4):
        for sigma, skew in [(10, 1), (20, 1), (30, 1), (20, 1.5)]:
            offsets = nm - (centers := rng.uniform(2180, 2220, 2000))[:, None]
            dips = depth * np.exp(-((offsets / np.where(offsets < 0, skew, 1) / sigma) ** 2) / 2)
            X = noisy((0.5 + 3e-4 * (nm - 2200)) * (1 - dips), 200, rng)
            error = np.abs(feature.fit_transform(X)[:, 0] - centers).mean() / 10
            print(f"Depth {depth}, sigma {sigma} nm, skew {skew}: off by {error:.3f} bands")
    file = loadmat(folder / "cuprite-minerals/groundTruth_Cuprite_nEnd12.mat")
    kaolinites = sh.as_spectra(file["M"].T[4:6], wavelengths=file["waveLength"])
    print("Kaolinite:", sh.AbsorptionFeature((2100, 2300)).fit_transform(kaolinites).values[:, 0])


if __name__ == "__main__":
    if not (folder := os.environ.get("SKHYPER_TEST_DATA")):
        raise SystemExit("Set SKHYPER_TEST_DATA to the folder of measurements.")
    data = Path(folder)
    usgs = loadmat(data / "usgs-1995/USGS_1995_Library.mat")["datalib"][:, 3:].T
    lines = [["Mean angle to the reference, in radians", *finders()]]
    lines += [*real_scenes(data), *simulated_scenes(usgs)]
    write_table("endmembers.csv", lines, complete=len(finders()) > 1)  # with pysptools
    small_targets(data, usgs)
    write_table("library_picks.csv", library_picks(usgs))
    feature_positions(data)
