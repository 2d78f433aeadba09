"""Registration, fusion, splices, cointegration and the detectors."""

import functools
import tempfile
from pathlib import Path

import cv2
import numpy as np
import spectral
from scipy import ndimage
from skimage.feature import SIFT, match_descriptors
from skimage.measure import ransac
from skimage.transform import AffineTransform

import skhyper as sh
from benchmarks.harness import Case

CHANNELS = 128  # the most that OpenCV takes at once
VNIR, SWIR = np.linspace(400, 1000, 375), np.linspace(890, 2500, 165)


def describe(X):
    return f"{'table' if X.ndim == 2 else 'image'} {'x'.join(map(str, X.shape))} {X.dtype}"


def scene(repeats):
    """Return Indian Pines and its labels, tiled."""
    cube, labels = sh.datasets.load_indian_pines()
    tiled = np.tile(cube.values.astype(np.float32), (repeats, repeats, 1))
    return tiled, np.tile(labels.values, (repeats, repeats))


def camera_pair(shape, small_shape, storage=None):
    """Return a VNIR and a SWIR cube of one random texture, and four marks in each."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(shape, dtype=np.float32)
    texture = 0.5 + ndimage.gaussian_filter(noise, min(shape) / 100)
    cos, sin = np.cos(0.03), np.sin(0.03)
    linear = np.array([[cos, -sin], [sin, cos]]) * shape[0] / small_shape[0]
    origin = np.divide(shape, 2) - linear @ np.divide(small_shape, 2)
    coarse = ndimage.affine_transform(texture, linear, origin, small_shape, order=1, mode="nearest")
    size = texture.size * len(VNIR)
    out = None if storage is None else storage[:size].reshape(*shape, -1)
    fixed = np.multiply(texture[..., None], np.float32(VNIR / 1000), out=out)
    moving = coarse[..., None] * np.float32(SWIR / 1000) + np.float32(0.02)
    marks = np.array([[0.2, 0.2], [0.2, 0.8], [0.8, 0.2], [0.8, 0.8]]) * small_shape
    pair = sh.as_spectra(fixed, wavelengths=VNIR), sh.as_spectra(moving, wavelengths=SWIR)
    return pair, (marks @ linear.T + origin, marks)


def opencv_warp(pair, matrix):
    moving, size = pair[1].values, pair[0].shape[1::-1]
    in_xy = matrix[[1, 0]][:, [1, 0, 2]]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    parts = [
        cv2.warpAffine(
            np.ascontiguousarray(moving[..., k : k + CHANNELS]), in_xy, size, flags=flags
        )
        for k in range(0, moving.shape[2], CHANNELS)
    ]
    return np.dstack(parts)


def opencv_fusion(pair, points):
    matrix = np.linalg.lstsq(np.c_[points[0], np.ones(4)], points[1])[0].T
    fixed, moving = pair[0].values, opencv_warp(pair, matrix)
    end, start = np.searchsorted(VNIR, 945), np.searchsorted(SWIR, 945)
    moving += (fixed[..., end] - moving[..., start])[..., None]
    return np.concatenate([fixed[..., :end], moving[..., start:]], axis=-1)


def shared_images(pair):
    return pair[0].values[..., VNIR >= 890].mean(axis=-1), pair[1].values[..., :12].mean(axis=-1)


def skimage_registration(pair):
    found = []
    for image in shared_images(pair):
        found.append(SIFT(upsampling=2 if image.size < 200_000 else 1))
        found[-1].detect_and_extract((image - image.min()) / np.ptp(image))
    matches = match_descriptors(found[0].descriptors, found[1].descriptors, max_ratio=0.8)
    points = tuple(sift.positions[index] for sift, index in zip(found, matches.T, strict=True))
    return ransac(points, AffineTransform, 3, 1.0, rng=0)[0]


def opencv_registration(pair):
    images = [
        cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for x in shared_images(pair)
    ]
    (first, a), (second, b) = (cv2.SIFT_create().detectAndCompute(x, None) for x in images)
    matches = cv2.BFMatcher(crossCheck=True).match(a, b)
    points = np.float32([(first[m.queryIdx].pt, second[m.trainIdx].pt) for m in matches])
    return cv2.estimateAffine2D(points[:, 0].copy(), points[:, 1].copy())[0]


def fusion_cases():
    for shape, small_shape in [((150, 100), (75, 50)), ((625, 400), (150, 96))]:
        pair, points = camera_pair(shape, small_shape)
        name = " + ".join("x".join(map(str, cube.shape)) for cube in pair)
        fusion = sh.SensorFusion(points)
        yield Case(
            "SensorFusion(points) fit_transform",
            name,
            lambda: fusion.fit_transform(pair),
            {"OpenCV + NumPy": lambda: opencv_fusion(pair, points)},
            fusion.fit_transform(pair).values,
            speedup=2,
        )
        registration = sh.AffineRegistration(points).fit(pair)
        yield Case(
            "AffineRegistration transform",
            name,
            lambda: registration.transform(pair),
            {"OpenCV": lambda: opencv_warp(pair, registration.matrix_)},
            registration.transform(pair).values,
            speedup=2,
        )
        yield Case(
            "AffineRegistration() fit",
            name,
            lambda: sh.AffineRegistration().fit(pair),
            {
                "scikit-image SIFT": lambda: skimage_registration(pair),
                "OpenCV SIFT": lambda: opencv_registration(pair),
            },
            speedup=2,
        )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{camera}.hdr" for camera in ("vnir", "swir")]
        for path, cube in zip(paths, pair, strict=True):
            sh.write_envi(path, cube)
        yield Case(
            "SensorFusion(points) fit_transform",
            f"ENVI files {name}",
            lambda: fusion.fit_transform([sh.read_envi(path) for path in paths]),
            copy_of=fusion.fit_transform(pair).values,
        )


def paper_size_cases():
    @functools.cache
    def data():
        # The fixed cube lives inside the array that is copied, which saves 6 GB.
        n_outputs = np.sum(VNIR <= 945) + np.sum(SWIR > 945)
        storage = np.ones(2500 * 1600 * n_outputs, np.float32)
        return storage, *camera_pair((2500, 1600), (600, 384), storage)

    for name, with_points in [("SensorFusion(points)", True), ("SensorFusion()", False)]:
        yield Case(
            f"{name} fit_transform",
            "2500x1600x375 + 600x384x165",
            lambda: sh.SensorFusion(data()[2] if with_points else None).fit_transform(data()[1]),
            copy_of=lambda: data()[0],
            copies=2,
            large=True,
        )


def numpy_residuals(X, design):
    return X - X @ np.linalg.pinv(design) @ design


def numpy_splice(X):
    out = X.copy()
    out[..., 101:] -= (X[..., 101] - 2 * X[..., 100] + X[..., 99])[..., None]
    return out


def pixel_cases():
    for repeats in (1, 4):
        X, labels = scene(repeats)
        name, large = describe(X), repeats > 1
        residualizer = sh.CointegrationResidualizer().fit(X)
        design = np.float32([residualizer.reference_, np.ones(200), np.linspace(-1, 1, 200)])
        labeled = sh.as_spectra(X, wavelengths=np.linspace(400, 2500, 200))
        for given, text in [(X, name), (labeled, f"DataArray {name}")]:
            yield Case(
                "CointegrationResidualizer transform",
                text,
                lambda: residualizer.transform(given),
                {"NumPy": lambda: numpy_residuals(X, design)},
                X,
                speedup=2,
                copies=2 if large else None,
            )
        yield Case(
            "CointegrationResidualizer fit_transform",
            name,
            lambda: sh.CointegrationResidualizer().fit_transform(X),
            copy_of=X,
            copies=2 if large else None,
        )
        corrector = sh.SpliceCorrector(100, unit="band").fit(X)
        yield Case(
            "SpliceCorrector transform",
            name,
            lambda: corrector.transform(X),
            {"NumPy": lambda: numpy_splice(X)},
            X,
            speedup=2,
        )
        target, speedup = X[20, 20], 3 if large else 2
        statistics = spectral.calc_stats(X)
        rx, ace = sh.RXDetector().fit(X), sh.ACEDetector(target).fit(X)
        sam = sh.SpectralAngleClassifier().fit(X, labels + 1)
        for title, ours, peer in [
            ("RXDetector fit + score", lambda: rx.fit(X).score_samples(X), lambda: spectral.rx(X)),
            ("RXDetector score", lambda: rx.score_samples(X), lambda: spectral.rx(X, statistics)),
            (
                "ACEDetector fit + score",
                lambda: ace.fit(X).decision_function(X),
                lambda: spectral.ace(X, target),
            ),
            (
                "ACEDetector score",
                lambda: ace.decision_function(X),
                lambda: spectral.ace(X, target, statistics),
            ),
            (
                "SpectralAngleClassifier angles, 17 classes",
                lambda: sam.angles(X),
                lambda: spectral.spectral_angles(X, sam.means_),
            ),
        ]:
            yield Case(title, name, ours, {"SPy": peer}, speedup=speedup)


def cases():
    yield from fusion_cases()
    yield from pixel_cases()
    signatures = np.random.default_rng(0).standard_normal((2, 500)).cumsum(axis=1)
    johansen = sh.CointegrationResidualizer(signatures).fit(signatures)
    yield Case("CointegrationResidualizer report", describe(signatures), johansen.report)
    yield Case("make_damaged_panel", "96x128", sh.datasets.make_damaged_panel)
    yield from paper_size_cases()
