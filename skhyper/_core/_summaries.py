"""Run spatial stages that need only a summary of each image, which is gathered part by part."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ._bands import Bands
from ._blocks import fill, map_pixels
from ._selection import folded
from ._spectra import Spectra
from ._stages import Chain, Stage
from ._types import Ints
from ._windows import Spatial, bind, fill_strips, strips, window_of


def _parts(image: Spectra, stages: list[Stage], frame: int) -> Iterator[Spectra]:
    """Yield the lazy output of `stages` for one frame, in runs of lines."""
    n_rows = image.shape[-2]
    lines = range(frame * n_rows, (frame + 1) * n_rows)
    if image.is_dask:  # which `_frames` has put through the stages
        data = image.data[frame] if len(image.shape) == 3 else image.data
        yield replace(image, data=data, shape=image.shape[-2:])
    elif not any(stage.is_spatial for stage in stages):
        yield window_of(image, stages, lines)
    else:
        for core, wide in strips(image, Chain(stages), np.array(lines)):
            yield window_of(image, bind(image, stages, wide, Counter()), core)


def _frames(
    image: Spectra, stages: list[Stage], pixels: Ints | None
) -> Iterator[Iterator[Spectra]]:
    wanted = np.full(image.n_frames, pixels is None)
    if pixels is not None:
        wanted[pixels // (image.n_pixels // image.n_frames)] = True
    if image.is_dask and stages:
        chain = folded(stages)
        loop = fill_strips if chain.is_spatial else fill
        data = map_pixels(image, chain, lambda *work: loop(*work) & Counter())  # no warning twice
        image = Spectra(data, image.shape, Bands(data.shape[-1]), data.dtype)
    for frame in range(image.n_frames):
        yield _parts(image, stages, frame) if wanted[frame] else iter(())


def summarized(image: Spectra, stages: Sequence[Stage], pixels: Ints | None = None) -> list[Stage]:
    """Return `stages`, those that a summary makes pixelwise replaced; each takes a pass over X.

    With `pixels`, they hold only for the frames of those. A Dask array is read at once, since a
    graph with both passes would keep all its chunks in memory from one to the other.
    """
    done: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Spatial):
            frames = _frames(image, done, pixels)
            stage = stage.summarized(frames, image.n_pixels // image.n_frames) or stage
        done = [*done, stage]
    return done
