"""Affine maps between pixel grids, and the few planes by which two cubes are compared.

A map is a 3 x 3 matrix that takes (row, col, 1) of the fixed image to the moving one.
"""

import math

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Floats,
    Ints,
    Spectra,
    Stage,
    imaging,
    kernel,
    map_pixels,
)
from skhyper._core.imaging import Matrix, Planes, f32

N_CHANNELS = 5  # of cubes without common bands; enough for a mixture that both sensors see
MAX_FILL = 0.8  # constant areas that cover more of an image are a plain part and its surround
EDGE = 0.5  # a pixel covers this much beyond its center


def apply(matrix: Matrix, points: Array) -> Matrix:
    """Map points of shape (..., 2)."""
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


@kernel
def positions(matrix: Matrix, n_cols: int, start: int, stop: int) -> Matrix:
    """Return the rows and columns (2, n) to which a map takes a row-major run of a grid."""
    out, (row, col) = np.empty((2, stop - start)), divmod(start, n_cols)
    for pixel in range(stop - start):
        for k in range(2):
            out[k, pixel] = matrix[k, 0] * row + matrix[k, 1] * col + matrix[k, 2]
        row, col = (row, col + 1) if col + 1 < n_cols else (row + 1, 0)
    return out


def pixel_size(matrix: Matrix) -> float:
    """Return the side of a moving pixel, in fixed pixels."""
    return float(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]) ** -0.5)


def cell_centers(cell: float) -> Matrix:
    """Return the map from a grid of square cells to the pixels that they tile; 1 / cell inverts."""
    return np.array([[cell, 0, (cell - 1) / 2], [0, cell, (cell - 1) / 2], [0, 0, 1]])


def cell_for(shape: tuple[int, ...], side: int) -> float:
    """Return the cell size that gives about side x side cells, and keeps a strip wide enough."""
    return max(1.0, min(math.sqrt(math.prod(shape)) / side, min(shape) / (0.5 * side)))


def sample(image: Floats, matrix: Matrix, shape: tuple[int, ...]) -> Planes:
    """Return as planes an image (rows, cols, channels) where a map takes a grid of this shape."""
    out = np.empty((math.prod(shape), image.shape[2]), f32)
    imaging.warp(image, positions(matrix, shape[1], 0, len(out)), out)
    return np.ascontiguousarray(out.T).reshape(-1, *shape)


class Scene:
    """What a cube shows, in a few planes that can be sampled at any resolution."""

    def __init__(self, planes: Planes) -> None:
        self.shape, self.area = planes.shape[1:], np.count_nonzero(np.isfinite(planes[0]))
        self.levels = imaging.pyramid(planes)

    def blurred(self, resolution: float) -> tuple[Floats, Matrix]:
        """Return the image without detail under this many pixels, and the map onto its pixels."""
        depth = min(int(math.log2(max(1.0, resolution))), len(self.levels) - 1)
        stack, _, valid = self.levels[depth]
        # Between two levels, part of the blur that leads to the next gives the same variance.
        if (share := min(((resolution / 2**depth) ** 2 - 1) / 3, 1.0)) > 0.1:
            stack = stack + f32(share) * (imaging.blur(stack, 1, 1) - stack)
        planes = np.where(valid, imaging.unweighted(stack), f32(np.nan))
        return np.ascontiguousarray(planes.transpose(1, 2, 0)), np.diag([0.5**depth] * 2 + [1])

    def on_cells(self, cell: float, resolution: float) -> Planes:
        """Return the `blurred` planes on a grid of cells."""
        image, to_level = self.blurred(resolution)
        shape = tuple(max(1, int(n / cell)) for n in self.shape)
        return sample(image, to_level @ cell_centers(cell), shape)


def channel_groups(fixed: Bands, moving: Bands) -> list[list[Ints]]:
    """Return for each cube the groups of good bands whose means are compared."""
    usable = [np.flatnonzero(bands.good) for bands in (fixed, moving)]
    first, second = fixed.wavelengths, moving.wavelengths
    if first is not None and second is not None and fixed.units == moving.units:
        axes = [first[usable[0]], second[usable[1]]]
        low, high = max(axis.min() for axis in axes), min(axis.max() for axis in axes)
        shared = [k[(low <= axis) & (axis <= high)] for k, axis in zip(usable, axes, strict=True)]
        if all(len(index) for index in shared):
            return [[index] for index in shared]
    return [np.array_split(index, min(N_CHANNELS, len(index))) for index in usable]


class _GroupMeans(Stage):
    def __init__(self, groups: list[Ints], bands: Bands) -> None:
        weights = np.zeros((bands.n, len(groups)))
        for column, group in enumerate(groups):
            weights[group, column] = 1 / len(group)
        self.n_outputs, self.good, self.means = len(groups), bands.good, Affine(weights)

    def __call__(self, block: Block, out: Array) -> None:
        self.means.apply(imaging.zero_bad_bands(block.values, self.good), out)


def _mask_fill(image: Floats) -> None:
    """Make an undeclared fill missing, unless it is a plain area that fades into the scene."""
    fill, plane = imaging.fill_pixels(image), image[..., 0]
    if 2 < np.count_nonzero(fill) < MAX_FILL * fill.size:  # two are the lowest and highest pixel
        jumps = np.concatenate([np.diff(plane, axis=k)[np.diff(fill, axis=k)] for k in (0, 1)])
        rest = plane[~fill & np.isfinite(plane)]
        if len(rest) and np.mean(np.abs(jumps) > 0.1 * rest.std(dtype=float)) > 0.5:
            image[fill] = np.nan


def _scene(spectra: Spectra, groups: list[Ints]) -> Scene:
    """Return the standardized mean image of each group of bands."""
    image = np.asarray(map_pixels(spectra, _GroupMeans(groups, spectra.bands)))
    _mask_fill(image)
    pixels = image.reshape(-1, len(groups))
    valid = np.flatnonzero(np.isfinite(pixels[:, 0]))
    if not len(valid):
        raise spectra.no_valid_pixels()
    some = pixels[valid[:: 1 + len(valid) // 50_000]].astype(np.float64)
    mean, spread = some.mean(axis=0), some.std(axis=0)
    image -= mean.astype(image.dtype)
    image /= np.where(spread > 1e-6 * np.abs(mean), spread, np.inf).astype(image.dtype)
    return Scene(image.transpose(2, 0, 1).astype(f32, order="C"))


def scenes(fixed: Spectra, moving: Spectra) -> tuple[Scene, Scene]:
    """Return the planes by which two cubes are compared."""
    first, second = channel_groups(fixed.bands, moving.bands)
    return _scene(fixed, first), _scene(moving, second)


def thumbnail(cube: Spectra, side: int) -> tuple[Floats, int]:
    """Return about side x side evenly spaced pixels of a cube, and their spacing."""
    step = max(1, min(math.isqrt(cube.n_pixels) // side, min(cube.shape) // (side // 2)))
    rows, cols = (np.arange(0, n, step) for n in cube.shape)
    pixels = cube.take(np.add.outer(rows * cube.shape[1], cols).ravel())
    return imaging.zero_bad_bands(pixels, cube.bands.good).reshape(len(rows), len(cols), -1), step
