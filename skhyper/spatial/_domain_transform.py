"""The domain transform of Gastal and Oliveira, in its normalized-convolution form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skhyper._core import Floats, Ints, Spatial, kernel, lanes, run_parallel

from ._wide_lanes import WIDTH, load_wide, store_wide

N_GUIDES = 3
N_ITERATIONS = 3
_FEW_BANDS = 32
_VALUES_PER_TASK = 2**17


def box_radii(sigma: float) -> Floats:
    """Return the radii of boxes, each half the last, whose cascade has this spread."""
    halvings = 2.0 ** np.arange(N_ITERATIONS - 1, -1, -1)
    return np.asarray(3 * sigma * halvings / np.sqrt(4.0**N_ITERATIONS - 1))


def reach(sigma: float) -> int:
    """Return how many pixels away a value can still change the output."""
    return int(np.ceil(box_radii(sigma)).sum())


@kernel
def _load(pixels: Floats, axes: Floats, out: Floats, guide: Floats, start: int, stop: int) -> None:
    """Copy pixels, padded with zeros, and project them on the axes; missing ones give NaN."""
    for pixel in range(start, stop):
        first = second = third = 0.0
        for band in range(pixels.shape[1]):
            value = pixels[pixel, band]
            out[pixel, band] = value
            first += axes[0, band] * value
            second += axes[1, band] * value
            third += axes[2, band] * value
        for band in range(pixels.shape[1], out.shape[1]):
            out[pixel, band] = 0
        if not np.isfinite(first + second + third):
            first = np.nan
            for band in range(pixels.shape[1]):
                out[pixel, band] = np.nan
        guide[pixel, 0], guide[pixel, 1], guide[pixel, 2] = first, second, third


@kernel
def _measure_boxes(steps: Floats, edge: Any, ahead: Floats, behind: Floats, spans: Floats) -> None:
    """Count how many pixels after and before each one lie in its box; the last counts in part.

    A weight falls from 1 to 0 over the unit before `edge`, so that the output is continuous in the
    input. `steps` holds the distance to each pixel from the one before, which is at least 1.
    """
    zero, one, n = steps.dtype.type(0), steps.dtype.type(1), len(steps)
    ahead[:], behind[:], spans[:] = 0, 0, 0
    for offset in range(1, n):  # all pairs so far apart at once, which vectorizes
        further, others, reached = steps[offset:], behind[offset:], False
        for k in range(n - offset):
            spans[k] += further[k]
            weight = edge - spans[k]
            weight = weight if weight > zero else zero  # also for NaN, beside a missing pixel
            weight = weight if weight < one else one
            ahead[k] += weight
            others[k] += weight
            reached |= weight == one
        if not reached:
            break


@kernel
def _split(extents: Floats, others: Floats, whole: Ints, inner: Floats, outer: Floats) -> None:
    """Split one side of each box into whole pixels, and the weights of the sums at its end."""
    for k in range(len(extents)):
        count = np.floor(extents[k])
        scale = 1 / (1 + np.float64(extents[k]) + others[k])
        whole[k], outer[k] = np.int32(count), (extents[k] - count) * scale
        inner[k] = scale - outer[k]


@kernel
def _smooth_lines(
    pixels: Floats,
    vectors: tuple[int, ...],
    steps: Floats,
    stride: int,
    spacing: int,
    radius: float,
    start: int,
    stop: int,
) -> None:
    """Replace each pixel of some rows or columns of a flattened image by the mean of its box.

    `vectors` has an item for each vector of a short spectrum, and none for a long one. The compiler
    knows its length, and so unrolls the loops over few bands.
    """
    n, edge = steps.shape[1], steps.dtype.type(radius + 1)
    width = len(vectors) * WIDTH if len(vectors) else pixels.shape[1]
    ahead, behind = np.empty(n, steps.dtype), np.empty(n, steps.dtype)
    spans, sums = np.empty(n, steps.dtype), np.zeros((n + 1) * width + 8)
    sums = sums[-np.intp(sums.ctypes.data) % 64 // 8 :]  # a vector across two cache lines stalls
    n_ahead, n_behind = np.empty(n, np.int32), np.empty(n, np.int32)
    before, weights, signs = np.empty(n, np.intp), np.empty((4, n)), np.array([1.0, -1.0])
    zero = load_wide(sums, 0)
    for line in range(start, stop):
        _measure_boxes(steps[line], edge, ahead, behind, spans)
        _split(ahead, behind, n_ahead, weights[0], weights[1])
        _split(behind, ahead, n_behind, weights[2], weights[3])
        # sums[k + 1] includes pixel k, and the row at before[k] does not. A step that no box spans
        # starts again from row 0, so that neither NaN nor the rounding of a huge value crosses it.
        for k in range(n):
            at, band = (line * spacing + k * stride) * width, 0
            last = before[k] = k * width * (behind[k] > 0)
            while band < width:
                value = load_wide(pixels, at + band)
                total = lanes.add_scaled(load_wide(sums, last + band), value, signs, 0)
                store_wide(sums, (k + 1) * width + band, total)
                band += WIDTH
        for k in range(n):
            at, band = (line * spacing + k * stride) * width, 0
            high, first = (k + 1 + n_ahead[k]) * width, k - n_behind[k]
            higher, low = high + width * (weights[1, k] > 0), before[np.uintp(first)]
            lower = before[np.uintp(first - (weights[3, k] > 0))]
            while band < width:
                upper = lanes.add_scaled(zero, load_wide(sums, high + band), weights, k)
                upper = lanes.add_scaled(upper, load_wide(sums, higher + band), weights, n + k)
                under = lanes.add_scaled(zero, load_wide(sums, low + band), weights, 2 * n + k)
                under = lanes.add_scaled(under, load_wide(sums, lower + band), weights, 3 * n + k)
                store_wide(pixels, at + band, lanes.add_scaled(upper, under, signs, 1))
                band += WIDTH


@kernel
def _measure_steps(
    guide: Floats, stretch: float, across: Floats, down: Floats, start: int, stop: int
) -> None:
    """Measure the step to each pixel from its left and upper neighbor; NaN where there is none."""
    n_cols = across.shape[1]
    for row in range(start, stop):
        for col in range(n_cols):
            pixel = row * n_cols + col
            left, above = max(pixel - 1, 0), max(pixel - n_cols, 0)
            from_left = from_above = 0.0
            for axis in range(N_GUIDES):
                from_left += (guide[pixel, axis] - guide[left, axis]) ** 2
                from_above += (guide[pixel, axis] - guide[above, axis]) ** 2
            across[row, col] = 1 + stretch * from_left if col else np.nan
            down[col, row] = 1 + stretch * from_above if row else np.nan


@kernel
def _restore(pixels: Floats, share: Any, smooth: Floats, start: int, stop: int) -> None:
    for pixel in range(start, stop):
        given, row = pixels[pixel], smooth[pixel]
        for band in range(len(given)):
            row[band] += share * (given[band] - row[band])


def _in_parts(
    function: Callable[..., None], arguments: tuple[object, ...], n: int, n_values: int
) -> None:
    """Call a kernel whose last arguments are a start and a stop, on the pool."""
    size = -(-n // min(max(n_values // _VALUES_PER_TASK, 1), 8))
    run_parallel(lambda start: function(*arguments, start, min(start + size, n)), range(0, n, size))


def domain_transform_filter(
    image: Floats, *, axes: Floats, sigma: float, stretch: float, detail: float
) -> Floats:
    """Smooth an image along paths on which neighbors lie 1 + stretch * |guide step|^2 apart.

    The guide is the projection of the image on the three rows of `axes`. The share `detail` of what
    the smoothing removed is added back.
    """
    n_rows, n_cols, n_bands = image.shape
    pixels = image.reshape(-1, n_bands)
    smooth = Spatial.scratch((len(pixels), -(-n_bands // WIDTH) * WIDTH), pixels.dtype)
    guide, size = np.empty((len(pixels), N_GUIDES)), smooth.size
    _in_parts(_load, (pixels, axes, smooth, guide), len(pixels), size)
    across, down = (np.empty(shape, pixels.dtype) for shape in [(n_rows, n_cols), (n_cols, n_rows)])
    _in_parts(_measure_steps, (guide, stretch, across, down), n_rows, guide.size)
    vectors = (0,) * (smooth.shape[1] // WIDTH) if n_bands <= _FEW_BANDS else ()
    for radius in box_radii(sigma):
        _in_parts(_smooth_lines, (smooth, vectors, across, 1, n_cols, radius), n_rows, size)
        _in_parts(_smooth_lines, (smooth, vectors, down, n_cols, 1, radius), n_cols, size)
    if detail:
        _in_parts(_restore, (pixels, pixels.dtype.type(detail), smooth), len(pixels), size)
    return smooth.reshape(n_rows, n_cols, -1)[..., :n_bands]
