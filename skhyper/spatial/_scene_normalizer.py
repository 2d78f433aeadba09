"""Take the light out of a scene by the scene's own statistics."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from skhyper._core import (
    Array,
    Block,
    Floats,
    Ints,
    Rescale,
    Spatial,
    SpatialTransformer,
    Spectra,
    Stage,
    check_choice,
    kernel,
    reduce_blocks,
)


@kernel
def _add_up(pixels: Floats, origins: Floats, sums: Floats) -> None:
    for pixel in range(len(pixels)):
        for band in range(pixels.shape[1]):
            value = pixels[pixel, band]
            known = value - value == 0
            distance = value - origins[band] if known else 0.0
            sums[0, band] += 1.0 if known else 0.0
            sums[1, band] += distance
            sums[2, band] += distance * distance
            sums[3, band] += abs(value) if known else 0.0


def _summary(block: Block) -> Floats:
    """Return each band's count, mean, sum of squares about it, and sum of magnitudes."""
    values = block.values
    origins = values[0].astype(np.float64)  # sums about a value of the band do not cancel
    if not np.isfinite(origins).all():
        origins = np.nan_to_num(np.fmax.reduce(values), posinf=0, neginf=0).astype(np.float64)
    _add_up(values, origins, sums := np.zeros((4, values.shape[1])))
    shift = sums[1] / np.maximum(sums[0], 1)
    sums[2] -= shift * sums[1]
    sums[1] = origins + shift
    return sums


def _merged(one: Array, other: Array) -> Array:
    total, shift = one + other, other[1] - one[1]
    share = other[0] / np.maximum(total[0], 1)
    total[1] = one[1] + share * shift
    total[2] += one[0] * share * shift**2
    return total


class _ByFrame(Rescale):
    def __init__(self, shifts: Floats, spans: Floats, frame_size: int) -> None:
        super().__init__(shifts, spans)
        self.frame_size = frame_size

    def rows(self, block: Block) -> Ints:
        pixels = block.index()
        pixels = np.arange(block.start, block.stop) if isinstance(pixels, slice) else pixels
        return pixels // self.frame_size


class _Normalize(Spatial):
    reach, bandwise = None, True
    n_outputs: int

    def __init__(self, method: str | None, n_bands: int) -> None:
        self.method, self.n_outputs = method, n_bands

    def _scale(self, parts: Iterator[Spectra]) -> tuple[Array, Array]:
        """Return what to subtract from each band of a frame, and what to divide it by."""
        summaries = (reduce_blocks(part, _summary, _merged) for part in parts if self.method)
        count, mean, squares, total = reduce(_merged, summaries, np.zeros((4, self.n_outputs)))
        size = total / np.maximum(count, 1)
        if self.method != "standard":
            return np.zeros(self.n_outputs), np.where(size > 0, size, 1)
        deviation = np.sqrt(np.maximum(squares, 0) / np.maximum(count, 1))
        return mean, np.where(deviation > 0, deviation, 1)

    def summarized(self, frames: Iterator[Iterator[Spectra]], frame_size: int) -> Stage:
        shifts, spans = np.array([self._scale(parts) for parts in frames]).transpose(1, 0, 2)
        return Rescale(shifts, spans) if len(spans) == 1 else _ByFrame(shifts, spans, frame_size)


class SceneNormalizer(SpatialTransformer):
    """Scale each band by the statistics of the very scene that is transformed.

    Other light multiplies each band by a gain, and haze adds an offset. This takes them out where
    no panel is in view, so that a model carries over to another day. It assumes that the scenes
    hold the same materials in about the same shares; where they do not, it does harm.

    Each image, and each frame of a video, is a scene. A table from `labeled_pixels` gets the
    statistics of its whole images. They take one pass in blocks, which for a Dask array is made
    at once; the result is lazy. Missing values are left out, and NaN stays in its band.

    Parameters
    ----------
    method : {"standard", "mean"} or None, default="standard"
        "standard" gives each band a mean of 0 and a standard deviation of 1, and so removes gain
        and offset. "mean" divides by the mean magnitude (internal average relative reflectance),
        which removes the gain and keeps ratios meaningful. None changes nothing, for a search.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import SceneNormalizer
    >>> noon = np.array([[[1.0, 10.0], [3.0, 30.0]]])
    >>> SceneNormalizer("mean").fit(noon).transform(noon * [0.5, 0.1]).tolist()
    [[[0.5, 0.5], [1.5, 1.5]]]
    """

    _bandwise = True
    _learns = False

    def __init__(self, method: str | None = "standard") -> None:
        self.method = method

    def _check_params(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, ("standard", "mean"))

    def stage(self, method: str) -> Stage | None:
        return _Normalize(self.method, self.n_features_in_) if method == "transform" else None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"method": [None, "mean", "standard"]}
