"""How close OTFP comes to batch PCA, and how small its archives are.

Run with ``python -m benchmarks.quality.streaming``. Without SKHYPER_TEST_DATA it prints the rows
of Indian Pines and writes nothing.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat, netcdf_file
from sklearn.metrics import roc_auc_score

import skhyper as sh
from benchmarks.report import write_table

DATA = os.environ.get("SKHYPER_TEST_DATA")


def scenes():
    yield "Indian Pines", np.asarray(sh.datasets.load_indian_pines()[0], np.uint16)
    if DATA:
        folder = Path(DATA)
        jasper = loadmat(folder / "jasper-ridge/jasperRidge2_R198.mat")["Y"]
        yield "Jasper Ridge", jasper.T.reshape(100, 100, 198, order="F")
        yield "Salami", loadmat(folder / "salami-drying/multispectral_day01.mat")["immulti"]
        capture = netcdf_file(folder / "specim-fx10/capture.nc", mmap=False)
        yield "Specim FX10", capture.variables["capture"].data


def streamed(X, target=0.99, size=1450):
    model = sh.OTFPTransformer(target)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


def against_batch_pca():
    """Squared error of all pixels, outliers too, over that of batch PCA at the same rank."""
    targets = (0.95, 0.99, 0.999)
    yield ["Scene", *(f"Target {target}" for target in targets)]
    for name, image in scenes():
        X = image.reshape(-1, image.shape[-1]).astype(np.float32)
        scatter = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64)) * (len(X) - 1)
        orders = [
            np.arange(len(X)),
            np.arange(len(X))[::-1],
            np.random.default_rng(0).permutation(len(X)),
            np.argsort(X.sum(axis=1)),
        ]
        worst = []
        for target in targets:
            models = [streamed(X[order], target) for order in orders]
            ratios = [
                model.lack_of_fit(X).sum(dtype=np.float64) / scatter[: -model.n_components_].sum()
                for model in models
            ]
            worst.append(max(ratios))
        yield [name, *worst]


def spikes_and_patterns():
    X = np.array(sh.datasets.load_indian_pines()[0], np.float32).reshape(-1, 200)
    for height in (10_000, 5_000):
        found = 0
        for seed in range(10):
            rng = np.random.default_rng(seed)
            rows, spiked = rng.choice(len(X), 50, replace=False), X.copy()
            spiked[rows, rng.integers(200, size=50)] += height
            found += np.isin(rows, streamed(spiked).outlier_indices_).sum()
        print(f"Spikes of {height}: {found} of 500 reported")
    pattern = np.sin(0.9 * np.arange(200))
    pattern /= np.linalg.norm(pattern)
    X[20500:20600] += 5000 * pattern
    model = streamed(X)
    overlap = np.linalg.norm(model.components_ @ pattern)
    print(f"Late pattern: {model.n_components_} components, overlap {overlap:.4f}")


TARGETS = (None, 0.999, 0.99)


def archive(source, target=None):
    """Return what comes back from an archive, and the size of the archive."""
    with tempfile.TemporaryDirectory() as folder:
        sh.compress(source, folder, model=target and sh.OTFPTransformer(target))
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        return sh.open_compressed(folder).values, size


def archive_rows(name, X, measure, score):
    values, sizes = zip(*(archive(X, target) for target in TARGETS), strict=True)
    yield [name, "times smaller", 1, *(f"{X.nbytes / size:.1f}" for size in sizes)]
    yield ["", measure, *map(score, (X, *values))]


def archives():
    yield ["Data", "", "Original", "Default", *(f"OTFP {target}" for target in TARGETS[1:])]
    image, labels = next(scenes())[1], sh.datasets.load_indian_pines()[1]
    yield from archive_rows(
        "Indian Pines",
        image,
        "CLDA's accuracy on unseen fields",
        lambda X: sh.evaluate(sh.CLDA(), X, labels).accuracy,
    )
    if not DATA:
        return
    muufl = loadmat(Path(DATA, "muufl/target_detection.mat"))
    ace, truth = sh.ACEDetector(muufl["tgt_spectra"].ravel()), muufl["gtImg_sub"].ravel()
    yield from archive_rows(
        "MUUFL",
        muufl["hsi_sub"],
        "ACE's area under the ROC curve",
        lambda X: roc_auc_score(truth, ace.fit(X).decision_function(X).ravel()),
    )
    files = (Path(DATA, f"sugar-vnir-swir/sugar_neoSWIR384{end}.csv") for end in ("", "_val"))
    first, second = (np.loadtxt(file, delimiter=",")[1:] for file in files)
    table, n = np.vstack([first, second]), len(first)
    yield from archive_rows(
        "Sugars, SWIR",
        table[:, 1:].astype(np.float32),
        "CLDA's accuracy on the test set",
        lambda X: sh.CLDA().fit(X[:n], table[:n, 0]).score(X[n:], table[n:, 0]),
    )
    for name, scene in list(scenes())[1:]:
        yield from archive_rows(
            name,
            scene,
            "RMS error in counts",
            lambda X, scene=scene: f"{np.sqrt(np.square(X - scene.astype(float)).mean()):.2f}",
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The classes", sh.SkhyperWarning)  # that lie in one region
    write_table("otfp.csv", against_batch_pca(), digits=4, complete=bool(DATA))
    write_table("archives.csv", archives(), complete=bool(DATA))
    spikes_and_patterns()
