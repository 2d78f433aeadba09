"""Motion compensation and the video chain, beside the same steps from other libraries."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from chemotools.scatter import ExtendedMultiplicativeScatterCorrection
from matplotlib.figure import Figure
from sklearn.decomposition import PCA, IncrementalPCA

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.quality.video import OpenCVMotion

PEER = "OpenCV DIS + remap"
SIZES = [((150, 225), 200, 1.5), ((48, 64), 30, None), ((388, 584), 3, 1)]  # and the target


def peer_chain(video, water):
    """Morph, correct and learn each frame, and score it at once, which spares a second pass."""
    reference = np.array(video[-1])
    pixels = reference.reshape(-1, len(water))
    emsc = ExtendedMultiplicativeScatterCorrection(interferences=water[None]).fit(pixels)
    motion, pca, scores = OpenCVMotion(reference), IncrementalPCA(4), []
    for frame in video:
        pixels = motion.morph(frame).reshape(-1, len(water))
        residuals = emsc.transform(pixels[pixels[:, 0] != 0]) - emsc.reference_
        scores.append(pca.partial_fit(residuals).transform(residuals))
    return scores


def video_model(water):
    return sh.VideoModel(
        None, sh.EMSC(constituents=water), sh.OTFPTransformer(1.0, max_components=4)
    )


def frame_cases():
    for shape, n_bands, target in SIZES:
        pair = sh.datasets.make_video(2, shape, n_bands, shrinkage=0.04, random_state=0).video
        frame, peer = pair.values[0], OpenCVMotion(pair.values[1])
        size = f"{shape[0]}x{shape[1]}x{n_bands}"
        variants = [("spectral", "image", frame), ("horn-schunck", "image", frame)]
        variants += [("spectral", "DataArray", pair[0])] * (n_bands == 200)
        for method, kind, X in variants:
            idle = sh.IDLEMotionCompensator(method=method).fit(pair)
            yield Case(
                f"IDLEMotionCompensator {method} transform",
                f"{kind} {size} float32",
                lambda: idle.transform(X),
                {PEER: lambda: peer.morph(frame)},
                speedup=target if method == "spectral" else None,
            )


def small_video_cases():
    wood = sh.datasets.make_video(random_state=0)
    video, size = wood.video, "video 20x64x96x60 float32"
    yield Case("make_video", size, lambda: sh.datasets.make_video(random_state=0))
    yield Case(
        "IDLEMotionCompensator fit_transform",
        size,
        lambda: sh.IDLEMotionCompensator().fit_transform(video),
        {PEER: lambda: np.stack(list(map(OpenCVMotion(video.values[-1]).morph, video.values)))},
    )
    yield Case(
        "IDLEMotionCompensator holons='auto' fit",
        size,
        lambda: sh.IDLEMotionCompensator(holons="auto").fit(video),
    )
    yield Case(
        "VideoModel fit",
        size,
        lambda: video_model(wood.water).fit(video),
        {"OpenCV + chemotools + IPCA": lambda: peer_chain(video.values, wood.water)},
        speedup=2,
    )
    model = video_model(wood.water).fit(video)
    table = model.motion_.flow_.reshape(len(video), -1)
    yield Case(
        "IDLEMotionCompensator motion_model",
        size,
        model.motion_.motion_model,
        {"PCA": lambda: PCA(2).fit_transform(table)},
    )
    yield Case("VideoModel trends_", size, lambda: model.trends_)
    yield Case("VideoModel reconstruct", size, lambda: model.reconstruct(3))
    yield Case("plot_video", size, lambda: sh.display.plot_video(video, ax=Figure().subplots()))
    yield Case(
        "plot_flow",
        "flow 64x96",
        lambda: sh.display.plot_flow(wood.flow[0], ax=Figure().subplots()),
    )


def cases():
    yield from frame_cases()
    yield from small_video_cases()
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def on_disk():
            wood = sh.datasets.make_video(42, (150, 225), 200, random_state=0)
            np.save(Path(folder) / "video.npy", wood.video.values)
            return np.load(Path(folder) / "video.npy", mmap_mode="r"), wood.water

        yield Case(
            "VideoModel fit",
            "memmap 42x150x225x200 float32",
            lambda: video_model(on_disk()[1]).fit(on_disk()[0]),
            {"OpenCV + chemotools + IPCA": lambda: peer_chain(*on_disk())},
            speedup=10,
            large=True,
        )
        on_disk.cache_clear()
