"""Labeled pixels, spatial splits, search spaces, the spatial filter and the bundled scene."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import spectral
import tensorly.datasets
from scipy.ndimage import maximum_filter
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline

import skhyper as sh
from benchmarks.harness import Case


def by_indexing(cube, labels):
    rows, cols = np.nonzero(labels)
    X = cube[rows, cols].astype(np.float32, copy=False)
    valid = np.isfinite(X).all(axis=1)
    return X[valid], labels[rows, cols][valid], rows[valid], cols[valid]


def by_groups(rows, cols, y):
    splits = []
    for _, test in StratifiedGroupKFold().split(y, y, rows // 16 * 10_000 + cols // 16):
        tested = np.zeros((rows.max() + 1, cols.max() + 1), bool)
        tested[rows[test], cols[test]] = True
        splits.append((np.flatnonzero(~maximum_filter(tested, 7)[rows, cols]), test))
    return splits


def guided_filter(image, radius=8, eps=1.0):
    """He's guided filter on OpenCV's box filter, with the first band as its guide."""

    def mean(values):
        return cv2.blur(values, (2 * radius + 1,) * 2)

    guide = np.ascontiguousarray(image[..., 0])
    guide_mean = mean(guide)
    spread = mean(guide * guide) - guide_mean**2 + eps
    out = np.empty(np.roll(image.shape, 1), image.dtype)
    for index, band in enumerate(np.ascontiguousarray(image.transpose(2, 0, 1))):
        band_mean = mean(band)
        slope = (mean(guide * band) - guide_mean * band_mean) / spread
        out[index] = mean(slope) * guide + mean(band_mean - slope * guide_mean)
    return out.transpose(1, 2, 0)


def cases():
    pines, pines_labels = sh.datasets.load_indian_pines()
    scores = sh.NAPCA(20).fit_transform(pines).values
    yield Case(
        "load_indian_pines",
        "145x145x200 uint16",
        sh.datasets.load_indian_pines,
        {"tensorly": tensorly.datasets.load_indian_pines},
    )
    model = make_pipeline(sh.SavGol(), sh.EMSC(), sh.NAPCA(20), sh.CLDA())
    yield Case("search_space", "pipeline of 4 steps", lambda: sh.search_space(model))

    for tiles in (1, 3):
        size = f"{145 * tiles}x{145 * tiles}"
        cube = np.tile(pines.values, (tiles, tiles, 1))
        labels = np.tile(pines_labels.values, (tiles, tiles))
        for image in (cube, cube.astype(np.float32)):
            yield Case(
                "labeled_pixels",
                f"image {size}x200 {image.dtype}",
                lambda: sh.labeled_pixels(image, labels),
                {"NumPy indexing": lambda: by_indexing(image, labels)},
            )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cube.hdr")
            sh.write_envi(path, cube)
            yield Case(
                "labeled_pixels",
                f"BIL file {size}x200 uint16",
                lambda: sh.labeled_pixels(sh.read_envi(path), labels),
                {
                    "SPy memmap": lambda: by_indexing(
                        spectral.open_image(path).open_memmap(), labels
                    )
                },
            )

        X, y = sh.labeled_pixels(cube[..., :1], labels)
        yield Case(
            "SpatialBlockKFold split",
            f"table of {len(y)} pixels",
            lambda: list(sh.SpatialBlockKFold().split(X, y)),
            {"StratifiedGroupKFold and SciPy": lambda: by_groups(X.row.values, X.col.values, y)},
        )

        for image in (np.tile(scores, (tiles, tiles, 1)), cube.astype(np.float32)):
            yield Case(
                "EdgePreservingFilter fit_transform",
                f"image {size}x{image.shape[-1]} float32",
                lambda: sh.EdgePreservingFilter().fit_transform(image),
                {"guided filter on OpenCV": lambda: guided_filter(image)},
                copy_of=image,
                speedup=1.5,
            )

    chunked = sh.as_spectra(np.tile(scores, (8, 3, 1))).chunk(row=580)
    fitted = sh.EdgePreservingFilter().fit(scores)
    yield Case(
        "EdgePreservingFilter transform",
        "Dask image 1160x435x20 float32",
        lambda: fitted.transform(chunked).compute(),
    )
