"""How close OTFP comes to batch PCA, and how small its archives are.

Run with ``python -m benchmarks.quality.streaming``. With ``SKHYPER_TEST_DATA`` set, more real
scenes are included.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.io import loadmat, netcdf_file
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score

import skhyper as sh


def scenes():
    yield "Indian Pines", np.asarray(sh.datasets.load_indian_pines()[0], np.uint16)
    if "SKHYPER_TEST_DATA" in os.environ:
        folder = Path(os.environ["SKHYPER_TEST_DATA"])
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
    print("Squared error of all pixels, outliers too, over that of batch PCA at the same rank")
    for name, image in scenes():
        X = image.reshape(-1, image.shape[-1]).astype(np.float32)
        scatter = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64)) * (len(X) - 1)
        orders = [
            np.arange(len(X)),
            np.arange(len(X))[::-1],
            np.random.default_rng(0).permutation(len(X)),
            np.argsort(X.sum(axis=1)),
        ]
        for target in (0.95, 0.99, 0.999):
            models = [streamed(X[order], target) for order in orders]
            ratios = [
                model.lack_of_fit(X).sum(dtype=np.float64) / scatter[: -model.n_components_].sum()
                for model in models
            ]
            print(
                f"  {name:<13} target {target:<6} worst of 4 orders {max(ratios):.4f}  "
                f"components {sorted({model.n_components_ for model in models})}  "
                f"outliers up to {max(model.n_outliers_ for model in models)}"
            )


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


TARGETS = (None, 0.9999, 0.999, 0.99)


def archive(source, target=None):
    """Return what comes back from an archive, and the size of the archive."""
    with tempfile.TemporaryDirectory() as folder:
        sh.compress(source, folder, model=target and sh.OTFPTransformer(target))
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        return sh.open_compressed(folder).values, size


def report(name, X, score):
    archives = (archive(X, target) for target in TARGETS)
    cells = (f"{X.nbytes / size:6.1f}x {score(values):.3f}" for values, size in archives)
    print(f"  {name:<38} {score(X):.3f}", *cells)


def archives():
    print(f"Score of the original; size and score of archives at {TARGETS}")
    image, labels = next(scenes())[1], sh.datasets.load_indian_pines()[1].values
    fields = sum(ndimage.label(labels == k)[0] + 1000 * k * (labels == k) for k in range(1, 17))
    rows, cols = np.nonzero(labels)
    for unit, groups in ("blocks", rows // 16 * 16 + cols // 16), ("fields", fields[rows, cols]):
        folds = list(GroupKFold(5).split(rows, groups=groups))
        report(
            f"Indian Pines, CLDA on unseen {unit}",
            image,
            lambda X, cv=folds: cross_val_score(
                sh.CLDA(), X[rows, cols], labels[rows, cols], cv=cv
            ).mean(),
        )
    for lines in (10, 1):
        size = archive([image[start : start + lines] for start in range(0, 145, lines)])[1]
        print(f"  Indian Pines in strips of {lines:<18} {image.nbytes / size:6.1f}x")
    for name, scene in list(scenes())[1:]:
        report(
            f"{name}, error in counts",
            scene,
            lambda X, scene=scene: np.sqrt(np.square(X - scene.astype(float)).mean()),
        )
    if "SKHYPER_TEST_DATA" not in os.environ:
        return
    folder = Path(os.environ["SKHYPER_TEST_DATA"])
    muufl = loadmat(folder / "muufl/target_detection.mat")
    ace, truth = sh.ACEDetector(muufl["tgt_spectra"].ravel()), muufl["gtImg_sub"].ravel()
    report(
        "MUUFL, AUC of ACE",
        muufl["hsi_sub"],
        lambda X: roc_auc_score(truth, ace.fit(X).decision_function(X).ravel()),
    )
    for test in sorted(folder.glob("sugar-vnir-swir/*_val*.csv")):
        train = test.with_name(test.name.replace("_val", ""))
        first, second = (np.loadtxt(file, delimiter=",")[1:] for file in (train, test))
        table, n = np.vstack([first, second]), len(first)
        report(
            f"Sugar, {table.shape[1] - 1} bands, CLDA on the test set",
            table[:, 1:].astype(np.float32),
            lambda X, n=n, y=table[:, 0]: sh.CLDA().fit(X[:n], y[:n]).score(X[n:], y[n:]),
        )


if __name__ == "__main__":
    against_batch_pca()
    spikes_and_patterns()
    archives()
