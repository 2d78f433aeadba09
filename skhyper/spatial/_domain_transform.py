"""The domain transform of Gastal and Oliveira (2011), in its normalized-convolution form."""

from collections.abc import Callable

import numpy as np

from skhyper._core import Floats, Ints, kernel, lanes, run_parallel

from ._wide_lanes import WIDTH, load_wide, store_wide

N_GUIDES = 3
N_ITERATIONS = 3
_LINES = 8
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
def _find_windows(places: Floats, radius: float, lows: Ints, highs: Ints) -> None:
    """Find for each place the first within the radius and the first beyond; infinity ends a line.

    The merge has no branch, which the processor would guess wrong half of the time, and takes its
    lines in turn, so that none waits for its own last comparison.
    """
    centers, edges = np.zeros(_LINES, np.uintp), np.zeros(_LINES, np.uintp)
    for _ in range(2 * places.shape[1] - 2):
        for line in range(_LINES):
            center, edge = centers[line], edges[line]
            inside = places[line, edge] <= places[line, center] + radius
            lows[line, edge], highs[line, center] = center, edge
            centers[line], edges[line] = center + np.uintp(not inside), edge + np.uintp(inside)


@kernel
def _smooth_line(
    pixels: Floats,
    origin: int,
    stride: int,
    places: Floats,
    lows: Ints,
    highs: Ints,
    radius: float,
    sums: Floats,
) -> None:
    """Replace each pixel of one row or column by the mean of those within the radius of it.

    A weight falls from 1 to 0 over the unit beyond the radius, so that the output is continuous in
    the input. Steps are at least a unit long, hence one pixel on either side counts in part.
    """
    n, width = len(places) - 1, pixels.shape[1]
    # sums[k + 1] includes pixel k and sums[before[k]] does not. A step that no box spans restarts
    # the sums from row 0, so that neither NaN nor the rounding of an extreme value crosses it.
    before, weights = np.empty(n, np.intp), np.ones(4)
    for k in range(n):
        last = before[k] = k * (places[k] - places[np.uintp(max(k - 1, 0))] < radius + 1.5)
        for band in range(0, width, WIDTH):
            value = load_wide(pixels, (origin + k * stride) * width + band)
            total = lanes.add_scaled(load_wide(sums, last * width + band), value, weights, 0)
            store_wide(sums, (k + 1) * width + band, total)
    zero = load_wide(sums, 0)
    for k in range(n):
        low, high = np.intp(lows[k]), np.intp(highs[k])
        left = max(radius + 1 - (places[k] - places[np.uintp(low - (low > 0))]), 0.0) * (low > 0)
        right = max(radius + 1 - (places[highs[k]] - places[k]), 0.0)
        scale = 1 / (high - low + left + right)
        weights[0], weights[1] = (1 - right) * scale, right * scale
        weights[2], weights[3] = (left - 1) * scale, -left * scale
        rows = high, high + (right > 0), before[lows[k]], before[np.uintp(low - (left > 0))]
        for band in range(0, width, WIDTH):
            mean = zero
            for term in range(4):
                mean = lanes.add_scaled(
                    mean, load_wide(sums, rows[term] * width + band), weights, term
                )
            store_wide(pixels, (origin + k * stride) * width + band, mean)


@kernel
def _smooth_lines(
    pixels: Floats, steps: Floats, stride: int, spacing: int, radius: float, start: int, stop: int
) -> None:
    """Filter some rows or columns of a flattened image in place."""
    n = steps.shape[1]
    places, sums = np.zeros((_LINES, n + 1)), np.zeros((n + 1, pixels.shape[1]))
    places[:, n] = np.inf
    lows, highs = np.empty((_LINES, n + 1), np.uintp), np.empty((_LINES, n + 1), np.uintp)
    for first in range(start, stop, _LINES):
        n_lines = min(_LINES, stop - first)
        for line in range(n_lines):
            place = 0.0
            for k in range(n):
                step = steps[first + line, k]
                place += step if step < radius + 2 else radius + 2
                places[line, k] = place
        _find_windows(places, radius, lows, highs)
        for line in range(n_lines):
            origin = (first + line) * spacing
            _smooth_line(
                pixels, origin, stride, places[line], lows[line], highs[line], radius, sums
            )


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
def _restore(pixels: Floats, share: float, smooth: Floats, start: int, stop: int) -> None:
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
    smooth = np.empty((len(pixels), -(-n_bands // WIDTH) * WIDTH), pixels.dtype)
    guide, size = np.empty((len(pixels), N_GUIDES)), smooth.size
    _in_parts(_load, (pixels, axes, smooth, guide), len(pixels), size)
    across, down = np.empty((n_rows, n_cols)), np.empty((n_cols, n_rows))
    _in_parts(_measure_steps, (guide, stretch, across, down), n_rows, guide.size)
    for radius in box_radii(sigma):
        _in_parts(_smooth_lines, (smooth, across, 1, n_cols, radius), n_rows, size)
        _in_parts(_smooth_lines, (smooth, down, n_cols, 1, radius), n_cols, size)
    _in_parts(_restore, (pixels, detail, smooth), len(pixels), size)
    return smooth.reshape(n_rows, n_cols, -1)[..., :n_bands]
