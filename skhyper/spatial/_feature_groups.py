"""The groups of `MultiscaleFeatures`, computed tile by tile from a few scores of each pixel."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Block,
    Chain,
    Floats,
    Spatial,
    Spectra,
    Stage,
    allocate,
    imaging,
    kernel,
    map_pixels,
    valid_pixels,
)

from ._domain_transform import N_GUIDES, domain_transform_filter, reach

GROUPS = ("spectra", "shape", "near", "wide", "small", "large", "flat", "texture", "profile")
PIXELWISE = GROUPS[:2]

_BLURS = {"near": 1, "wide": 3, "texture": 2}
# sigma_space, sigma_range and the image whose edges count.
_FILTERS = {
    "small": (5, 2, "scores"),
    "large": (20, 4, "scores"),
    "flat": (20, 2, "near"),
}
_REGION_SIGMA = 10  # half that of the features, since the two reaches add up
_PROFILE_RADII = (1, 3, 6)
_TEXTURE_SCORES, _PROFILE_SCORES = 5, 3
_TILE_PIXELS = 2**18
_PANEL_VALUES = 2**26  # read at once; more than a tile, as a compressed file decodes whole lines


@kernel
def _root_shares(pixels: Floats, out: Floats) -> None:
    for pixel in range(len(pixels)):
        total = pixels.dtype.type(0)
        for band in range(pixels.shape[1]):
            total += abs(pixels[pixel, band])
        scale = pixels.dtype.type(1 / total if total != 0 else 0)
        for band in range(pixels.shape[1]):
            out[pixel, band] = pixels[pixel, band] * scale
    flat = out.reshape(-1)
    for k in range(len(flat)):
        flat[k] = np.copysign(np.sqrt(abs(flat[k])), flat[k])


class Shape(Stage):
    """The signed root of each band's share of its spectrum.

    The share is free of shade and lamp drift, and the root evens out photon noise.
    """

    def __init__(self, n_bands: int) -> None:
        self.n_outputs = n_bands

    def __call__(self, block: Block, out: Array) -> None:
        _root_shares(block.values, out)


def _blur_steps(sigma: float) -> list[int]:
    """Return the steps of `imaging.blur` that come closest to a Gaussian."""
    steps, left = [0], round(2 * sigma**2)
    while left:
        steps.append(min(2 * steps[-1] or 1, math.isqrt(left)))
        left -= steps[-1] ** 2
    return steps[1:]


def blur(image: Floats, sigma: float) -> Floats:
    """Return the Gaussian mean of the pixels that exist; missing ones stay missing."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    out = imaging.smooth(planes, *_blur_steps(sigma)).transpose(1, 2, 0).astype(image.dtype, "C")
    out[~valid_pixels(image)] = np.nan
    return out


def _erode(image: Floats, start: int, radius: int) -> Floats:
    """Widen the least values of squares from one radius to another; NaN is passed over."""
    while start < radius:
        step = min(start + 1, radius - start)
        for _ in range(2):
            least = image.copy(order="K")
            np.fmin(image[step:], image[:-step], out=least[step:])
            np.fmin(least[:-step], image[step:], out=least[:-step])
            image = least.swapaxes(0, 1)
        start += step
    return image


def profile(image: Floats, radii: Sequence[int]) -> Floats:
    """Return the negated opening and the closing by a square of each radius, side by side."""
    least = np.concatenate([image, -image], axis=-1)
    gaps, parts = 0 * least, []
    for start, radius in pairwise([0, *radii]):
        least = _erode(least, start, radius)
        parts.append(_erode(gaps - least, 0, radius) + gaps)
    return np.concatenate(parts, axis=-1)


def group_width(name: str, n_scores: int) -> int:
    """Return the number of features in a group."""
    if name == "profile":
        return 2 * len(_PROFILE_RADII) * min(n_scores, _PROFILE_SCORES)
    return min(n_scores, _TEXTURE_SCORES) if name == "texture" else n_scores


def group_reach(name: str, scale: float) -> int:
    """Return how many pixels away a value can still change a group."""
    if name in _FILTERS:
        sigma, _, guide = _FILTERS[name]
        return reach(sigma * scale) + group_reach(guide, scale)
    if name in _BLURS:
        before = group_reach("near", scale) if name == "texture" else 0
        return before + sum(_blur_steps(_BLURS[name] * scale))
    return 2 * int(np.ceil(_PROFILE_RADII[-1] * scale)) if name == "profile" else 0


def _runs(columns: slice, most: int, reach: int, n_cols: int) -> Iterator[tuple[slice, slice]]:
    """Cut some of an image's columns into even runs; yield each without and with its halo."""
    length = columns.stop - columns.start
    n_runs = -(-length // max(most, 4 * reach, 1))
    for start, stop in pairwise(columns.start + k * length // n_runs for k in range(n_runs + 1)):
        yield slice(start, stop), slice(max(start - reach, 0), min(stop + reach, n_cols))


def _within(inner: slice, outer: slice) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)


class Groups(Spatial):
    """Give some groups side by side.

    Parameters
    ----------
    names : sequence of str
    projections : dict
        The matrix and offset that give the "scores", and the groups "spectra" and "shape".
    steps : dict
        The typical distance between neighbors in the leading "scores", and in "near".
    scale : float
        The factor on all sizes.
    factors : ndarray, optional
        One for each output.
    """

    n_outputs: int
    reach: int

    def __init__(
        self,
        names: Sequence[str],
        projections: dict[str, Any],
        steps: dict[str, float],
        scale: float,
        factors: Floats | None = None,
    ) -> None:
        self.steps, self.scale, self.factors = steps, scale, factors
        n_bands, self.n_scores = projections["scores"][0].shape
        edges = [0, *accumulate(group_width(name, self.n_scores) for name in names)]
        self.columns = {name: slice(*at) for name, at in zip(names, pairwise(edges), strict=True)}
        self.n_outputs, self.reach = edges[-1], max(group_reach(name, scale) for name in names)
        self.within_reach = reach(_REGION_SIGMA * scale)
        self.sources = ["scores", *(name for name in PIXELWISE if name in names)]
        self.projections = [
            Chain([*[Shape(n_bands)] * (name == "shape"), Affine(*projections[name])])
            for name in self.sources
        ]

    def read(self, window: Spectra, dtype: Any = None, *others: Stage) -> Floats:
        """Return the image that `compute` takes, and after its bands those of other stages."""
        stage = Stage.beside(*self.projections, *others)
        stage.dtype = dtype
        return np.asarray(map_pixels(window, stage))

    def _filter(self, image: Floats, size: float, sigma_range: float, guide: str) -> Floats:
        """Smooth an image up to the edges in its first bands."""
        sigma, edge = size * self.scale, sigma_range * self.steps[guide]
        axes = np.eye(N_GUIDES, image.shape[2]) / (edge or 1)
        axes[self.n_scores :] = 0
        image = np.ascontiguousarray(image).view()
        image.flags.writeable = False  # as the filter's other callers have it, to compile it once
        return domain_transform_filter(
            image, axes=axes, sigma=sigma, stretch=sigma if edge else np.inf, detail=0.0
        )

    def within_regions(self, values: Floats, features: Floats, sigma_range: float) -> Floats:
        """Average an image's values within the regions that show in its features' "near"."""
        guide = features[..., self.columns["near"]][..., :N_GUIDES]
        smooth = self._filter(np.dstack([guide, values]), _REGION_SIGMA, sigma_range, "near")
        return smooth[..., guide.shape[2] :]

    def compute(self, image: Floats) -> Floats:
        """Return the groups of an image from `read`."""
        size, scale = self.n_scores, self.scale
        given = {name: image[..., k * size : (k + 1) * size] for k, name in enumerate(self.sources)}
        scores = given["scores"] = np.ascontiguousarray(given["scores"])
        if self.columns.keys() & {"near", "flat", "texture"}:
            given["near"] = blur(scores, _BLURS["near"] * scale)
        out = np.empty((*image.shape[:2], self.n_outputs), image.dtype)
        for name, columns in self.columns.items():
            if name in given:
                out[..., columns] = given[name]
            elif name in _FILTERS:
                out[..., columns] = self._filter(given[_FILTERS[name][2]], *_FILTERS[name])
            elif name == "wide":
                out[..., columns] = blur(scores, _BLURS[name] * scale)
            elif name == "texture":
                fine = scores[..., :_TEXTURE_SCORES] - given["near"][..., :_TEXTURE_SCORES]
                out[..., columns] = np.log(blur(fine**2, _BLURS[name] * scale) + 1e-4)
            else:
                radii = [int(np.ceil(radius * scale)) for radius in _PROFILE_RADII]
                out[..., columns] = profile(scores[..., :_PROFILE_SCORES], radii)
        if self.factors is not None:
            out *= self.factors.astype(out.dtype)
        return out

    def tiles(
        self, window: Spectra, reach: int, dtype: Any = None, *others: Stage
    ) -> Iterator[tuple[slice, Floats, slice]]:
        """Yield runs of a window's columns, each as `read` gives it with a halo, and where in that.

        A wide window is read in panels of several tiles, so that memory does not grow with it.
        """
        n_rows, n_cols = window.shape
        n_values = len(self.sources) * self.n_scores + sum(one.n_outputs or 1 for one in others)
        most = _PANEL_VALUES // (n_rows * n_values)
        for panel, held in _runs(slice(0, n_cols), most, reach, n_cols):
            image = self.read(self.cropped(window, held), dtype, *others)
            for columns, wide in _runs(panel, _TILE_PIXELS // n_rows, reach, n_cols):
                # A view would keep this panel in memory while the next is read.
                tile = np.ascontiguousarray(image[:, _within(wide, held)])
                yield columns, tile, _within(columns, wide)
            del image

    def by_tiles(
        self,
        function: Callable[[Floats], Array],
        window: Spectra,
        reach: int,
        dtype: Any = None,
        *others: Stage,
    ) -> Array:
        """Return a function of a window's `tiles`, joined into an image."""
        for columns, tile, core in self.tiles(window, reach, dtype, *others):
            result = function(tile)[:, core]
            if result.shape[:2] == window.shape:
                return result
            if not columns.start:
                out = allocate((*window.shape, *result.shape[2:]), result.dtype)
            out[:, columns] = result
            del tile, result
        return out

    def bind(self, window: Spectra, first: int) -> Stage:
        return self.stored(self.by_tiles(self.compute, window, self.reach), first)

    def for_rows(self) -> Stage:
        """Return this stage in float32 for a table of a few rows, which alone are kept."""
        return _ForRows(self)


class _ForRows(Spatial):
    dtype = np.dtype(np.float32)
    min_pixels = 2**31  # one block, or each would compute the tiles again

    def __init__(self, groups: Groups, window: Any = None, first: int = 0) -> None:
        self.groups, self.window, self.first = groups, window, first
        self.n_outputs, self.reach = groups.n_outputs, groups.reach
        self.is_spatial = self.reads_block = window is None

    def bind(self, window: Spectra, first: int) -> Stage:
        return _ForRows(self.groups, window, first)

    def __call__(self, block: Block, out: Array) -> None:
        rows, cols = np.divmod(np.r_[block.index(self.first)], self.window.shape[1])
        for columns, tile, core in self.groups.tiles(self.window, self.groups.reach, self.dtype):
            if (inside := (cols >= columns.start) & (cols < columns.stop)).any():
                at = rows[inside], cols[inside] - columns.start + core.start
                out[inside] = self.groups.compute(tile)[at]
