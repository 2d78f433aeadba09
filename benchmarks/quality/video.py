"""Accuracy of the motion and of the moisture trend: ``python -m benchmarks.quality.video``.

The rows on Jasper Ridge, salami and RubberWhale need the folder that SKHYPER_TEST_DATA names.
"""

import os
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter, map_coordinates
from skimage import data, io, transform

import skhyper as sh
from benchmarks.report import write_table

METHODS = ("spectral", "horn-schunck")
NOISE_LEVELS = (0.01, 0.03, 0.1)
SEEDS = (11, 12, 13)


def wood_pair(noise, seed):
    """Return the first and last frame of the drying wood, and the true flow."""
    wood = sh.datasets.make_video(2, (150, 225), 200, noise=noise, random_state=seed)
    return wood.video.values, wood.flow[0]


def deformed_pair(cube, noise, seed):
    """Bend a real cube by a random smooth flow, and add gain, offset and a patchy absorber."""
    rng = np.random.default_rng(seed)
    shape, n_bands = cube.shape[:2], cube.shape[2]
    cube = cube / cube.mean()

    def field(sigma):
        values = gaussian_filter(rng.standard_normal(shape), sigma)
        return (values - values.mean()) / values.std()

    grid = origin = np.indices(shape, dtype=float)
    flow = 1.5 * np.stack([field(25), field(25)]) + rng.uniform(-2, 2, (2, 1, 1))
    for _ in range(15):
        origin = grid - [map_coordinates(part, origin, order=1, mode="nearest") for part in flow]
    frame = np.dstack([map_coordinates(band, origin, mode="mirror") for band in cube.T.mT])
    axis = np.linspace(0, 1, n_bands)
    absorber = np.exp(-(((axis - 0.4) / 0.1) ** 2)) + 0.6 * np.exp(-(((axis - 0.8) / 0.15) ** 2))
    frame = (1.2 + 0.05 * field(30))[..., None] * frame + 0.1
    frame += (0.3 + 0.1 * field(4))[..., None] * absorber
    pair = np.stack([frame, cube]) + rng.normal(0, noise, (2, *cube.shape))
    return pair.astype(np.float32), np.moveaxis(flow, 0, -1)


def rubber_whale(folder):
    folder = folder / "middlebury-flow" / "RubberWhale"
    pair = np.stack([io.imread(folder / f"frame{k}.png")[..., :3] for k in (11, 10)])
    flow = np.fromfile(folder / "flow10.flo", "<f4", offset=12).reshape(388, 584, 2)[..., ::-1]
    return pair, np.where(np.abs(flow) < 1e9, flow, np.nan)


def motorcycle(factor):
    """Return Middlebury's stereo pair, reduced so that its 60 pixels of motion become fewer."""
    left, right, disparity = data.stereo_motorcycle()
    rows, cols = (n // factor * factor for n in disparity.shape)
    pair = np.stack([right, left])[:, :rows, :cols]
    pair = transform.downscale_local_mean(pair, (1, factor, factor, 1)) / 255
    shift = transform.downscale_local_mean(disparity[:rows, :cols], factor) / factor
    return pair, np.dstack([np.zeros_like(shift), -shift])


def flow_error(flow, truth):
    """Return the mean end-point error over the pixels that stay in view."""
    target = truth + np.moveaxis(np.indices(truth.shape[:2]), 0, -1)
    seen = ((target >= 0) & (target <= np.subtract(truth.shape[:2], 1))).all(axis=-1)
    return np.linalg.norm(flow - truth, axis=-1)[seen].mean()


class OpenCVMotion:
    """The peer for accuracy and for speed: OpenCV's DIS on a level-adjusted gray image, and remap.

    The gray image is the mean of `bands`, by default all. What depends only on the reference is
    prepared once. The medium preset runs down to full resolution, which about halves its error.
    """

    CHANNELS = 100  # remap takes at most 128 at once

    def __init__(self, reference, bands=slice(None)):
        self.weights = np.zeros(reference.shape[2], np.float32)
        self.weights[bands] = 1
        self.dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self.dis.setFinestScale(0)
        self.reference = self.adjusted(reference)
        self.grid = np.dstack(np.indices(reference.shape[:2], np.float32)[::-1])

    def adjusted(self, frame):
        gray = frame @ self.weights  # line by line: BLAS's own threads would slow OpenCV's down
        gray -= np.median(gray[::3, ::3])
        return gray / np.median(np.abs(gray[::3, ::3]))

    def flow(self, frame):
        pair = np.stack([self.reference, self.adjusted(frame)])
        low, high = np.percentile(pair[:, ::3, ::3], [0.1, 99.9]).tolist()
        reference, gray = (
            cv2.convertScaleAbs(x, alpha=255 / (high - low)) for x in pair.clip(low, high) - low
        )
        return self.dis.calc(reference, gray, None)[..., ::-1]

    def morph(self, frame):
        positions = self.grid + self.flow(frame)[..., ::-1]
        if frame.shape[2] <= self.CHANNELS:
            return cv2.remap(frame, positions, None, cv2.INTER_LINEAR)
        out = np.empty_like(frame)
        for first in range(0, frame.shape[2], self.CHANNELS):
            part = np.s_[..., first : first + self.CHANNELS]
            out[part] = cv2.remap(frame[part], positions, None, cv2.INTER_LINEAR)
        return out


def our_flow(pair, method="spectral"):
    with warnings.catch_warnings(action="ignore"):  # a gray image that drowns in noise gives NaN
        return sh.IDLEMotionCompensator(method=method).fit(pair).flow_[0]


def dis_error(pair, truth):
    """Return the error of DIS on the better of two gray images: the paper's, or the band mean."""
    steadiest = np.argsort(pair.mean(axis=(1, 2)).std(axis=0))[:3]
    peers = OpenCVMotion(pair[1], steadiest), OpenCVMotion(pair[1])
    return min(flow_error(peer.flow(pair[0]), truth) for peer in peers)


def jasper_ridge(folder):
    counts = loadmat(folder / "jasper-ridge" / "jasperRidge2_R198.mat")["Y"]
    return counts.T.reshape(100, 100, 198, order="F")


def salami(folder):
    return loadmat(folder / "salami-drying" / "multispectral_day20.mat")["immulti"][
        180:330, 140:365
    ]


def flow_errors(folder):
    def errors(scenes):
        found = [
            [*(flow_error(our_flow(pair, m), truth) for m in METHODS), dis_error(pair, truth)]
            for pair, truth in scenes
        ]
        return ["no match" if np.isnan(error) else error for error in np.mean(found, axis=0)]

    yield ["Scene", "Noise", *(f'`"{method}"`' for method in METHODS), "OpenCV's DIS"]
    makers = {"`make_video`": wood_pair}
    if folder:
        makers["Jasper Ridge"] = partial(deformed_pair, jasper_ridge(folder))
        makers["Salami"] = partial(deformed_pair, salami(folder))
    for name, make in makers.items():
        for noise in NOISE_LEVELS:
            yield [name, f"{noise:.0%}", *errors(make(noise, seed) for seed in SEEDS)]
    pairs = {"RubberWhale": rubber_whale(folder)} if folder else {}
    for name, scene in (pairs | {"Motorcycle": motorcycle(5)}).items():
        yield [name, "real", *errors([scene])]


def print_moisture():
    print("Correlation with the true moisture: trend, map of the loss from first to last frame")
    wood = sh.datasets.make_video(42, (75, 112), 100, random_state=SEEDS[0])
    seen = None
    for motion in (None, "passthrough"):
        model = sh.VideoModel(motion, sh.EMSC(constituents=wood.water)).fit(wood.video)
        water = model.concentrations_.values[..., 0]
        seen = np.isfinite(water).all(axis=0) if seen is None else seen
        trend = np.corrcoef(model.trends_.sel(band="concentration0"), wood.moisture.mean((1, 2)))
        loss = np.corrcoef(*((maps[0] - maps[-1])[seen] for maps in (water, wood.moisture)))
        print(f"motion={motion!r:<25} {trend[0, 1]:6.4f} {loss[0, 1]:6.2f}")


if __name__ == "__main__":
    data_dir = os.environ.get("SKHYPER_TEST_DATA")
    write_table("flow.csv", flow_errors(data_dir and Path(data_dir)), complete=bool(data_dir))
    print_moisture()
