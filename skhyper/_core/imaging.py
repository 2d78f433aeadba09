"""Image operations that registration and optical flow share.

Filters take *planes*: float32 arrays of shape (channels, rows, cols), with NaN where a pixel is
missing. Their loops index slices from 0, because the test for a negative index, such as
``j - 1``, keeps the compiler from vectorizing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ._kernel import kernel
from ._kernel import read_only as read_only
from ._types import Bools, Floats
from .lanes import prefetch

Planes = NDArray[np.float32]
Matrix = Floats
f32 = np.float32

ROUNDING = 1e-6  # a position this close to a pixel center is on it
BEYOND_CACHE = 1 << 22  # values of an image from which prefetching saves a quarter of `warp`
MIN_RUN = 8  # equal spectra in a row along an image's edge that make a border
MIN_FLAT_BANDS = 4  # no measured spectrum has one value in so many bands
COARSEST = 8  # fewest rows or columns of a pyramid level


@kernel
def _blur(planes: Planes, step: int) -> Planes:
    n_channels, n_rows, n_cols = planes.shape
    out, line = np.empty(planes.shape, f32), np.zeros(n_cols + 2 * step, f32)
    middle, right = line[step:], line[2 * step :]
    for c in range(n_channels):
        for i in range(n_rows):
            above, below = max(i - step, 0), min(i + step, n_rows - 1)
            up, down = f32(i >= step), f32(i + step < n_rows)
            for j in range(n_cols):
                outer = up * planes[c, above, j] + down * planes[c, below, j]
                middle[j] = outer + f32(2) * planes[c, i, j]
            for j in range(n_cols):
                out[c, i, j] = (line[j] + f32(2) * middle[j] + right[j]) * f32(1 / 16)
    return out


def blur(planes: Planes, *steps: int) -> Planes:
    """Filter with [1, 2, 1] / 4 along both axes, once for each spacing of taps; outside is 0.

    This is close to a Gaussian whose variance is half the sum of the squared steps.
    """
    for step in steps:
        planes = _blur(planes, step)
    return planes


def weighted(planes: Planes) -> Planes:
    """Return planes with 0 for missing pixels, and a last plane that is 1 for the others.

    Filtering such a stack and dividing by its last plane averages over the valid pixels alone.
    """
    valid = np.asarray(np.isfinite(planes).all(axis=0))
    stack = np.concatenate([planes, valid[None]], dtype=f32)
    if not valid.all():
        np.copyto(stack, 0, where=~valid)
    return stack


def unweighted(stack: Planes) -> Planes:
    """Return the planes of a `weighted` stack, divided by its weights."""
    return np.asarray(stack[:-1] * (1 / np.maximum(stack[-1], f32(1e-12))))


def smooth(planes: Planes, *steps: int) -> Planes:
    """Return `blur` as a mean of the valid pixels, which fills small holes."""
    return unweighted(blur(weighted(planes), *steps))


@kernel
def _band_pass(sharp: Planes, soft: Planes, softer: Planes) -> tuple[Planes, Planes]:
    detail, valid = np.empty((len(sharp) - 1, sharp.shape[1]), f32), np.empty_like(sharp[-1])
    for j in range(len(valid)):
        valid[j] = sharp[-1, j] > 0.3
    for c in range(len(detail)):
        for j in range(len(valid)):
            fine = (sharp[c, j] + soft[c, j]) / (sharp[-1, j] + soft[-1, j] + f32(1e-12))
            detail[c, j] = valid[j] * (fine - softer[c, j] / (softer[-1, j] + f32(1e-12)))
    return detail, valid


class Level(NamedTuple):
    """One level of a pyramid."""

    stack: Planes  # the `weighted` planes
    detail: Planes  # what this level shows and the next does not; 0 where it is missing
    valid: Planes  # (rows, cols): 1 where enough of the finest pixels are there, else 0


def pyramid(planes: Planes, n_levels: int = 32) -> list[Level]:
    """Return ever smaller images; pixel (i, j) of a level lies on (2 i, 2 j) of the one before."""
    stack, levels = weighted(planes), []
    while True:
        soft, shape = blur(stack, 1), stack.shape[1:]
        softer = blur(soft, 1)
        detail, valid = _band_pass(*(x.reshape(len(x), -1) for x in (stack, soft, softer)))
        levels.append(Level(stack, detail.reshape(-1, *shape), valid.reshape(shape)))
        if len(levels) == n_levels or min(shape) < 2 * COARSEST - 1:
            return levels
        stack = np.ascontiguousarray(softer[:, ::2, ::2])


def canonical_mixtures(shared: Matrix, total: Matrix) -> Matrix:
    """Return as rows, best first, the mixtures ``w`` of highest ``w shared w / w total w``.

    With the covariance between two images as `shared`, and that within them as `total`, these are
    the mixtures of channels in which they look most alike. Each has ``w total w = 1``.
    """
    variances, axes = np.linalg.eigh(total)
    whiten = axes / np.sqrt(np.maximum(variances, 0) + 1e-6 * variances[-1] + 1e-30)
    return np.asarray((whiten @ np.linalg.eigh(whiten.T @ shared @ whiten)[1]).T[::-1])


def shift_scores(scene: Planes, template: Planes) -> Planes:
    """Return the sum of the products of two images, for every shift at which they overlap.

    Entry (i, j) puts the template's last pixel on the scene's pixel (i, j). Neither may hold NaN.
    Axes before (channels, rows, cols) are broadcast.
    """
    rows, cols = np.add(scene.shape[-2:], template.shape[-2:]) - 1
    size = [fft.next_fast_len(n, real=True) for n in (rows, cols)]
    product = fft.rfft2(scene, size) * fft.rfft2(template[..., ::-1, ::-1], size)
    return np.asarray(fft.irfft2(product.sum(axis=-3), size)[..., :rows, :cols])


def zero_bad_bands(spectra: Floats, good: Bools) -> Floats:
    """Return spectra with 0 in the bands that are not `good`, where NaN then costs no pixel."""
    if np.count_nonzero(good) < len(good):
        spectra = spectra.copy()
        spectra[..., ~good] = 0
    return spectra


@kernel
def _neighbors(position: float, size: int) -> tuple[int, int, float]:
    """Return the two indices around a position, and the weight of the second.

    On a pixel center both are that pixel: zero times a missing neighbor would still be NaN.
    """
    position = min(max(position, 0.0), size - 1.0)
    low = int(position + ROUNDING)
    return (low, low, 0.0) if position - low <= ROUNDING else (low, low + 1, position - low)


@kernel
def _warp(image: Floats, good: Bools, at: Matrix, taps: Any, margin: float, out: Floats) -> None:
    n_rows, n_cols, n_bands = image.shape
    real, n_taps = out.dtype.type, 1 if taps is None else len(taps)  # None is compiled apart
    for pixel in range(len(out)):
        row, col = at[0, pixel], at[1, pixel]
        valid = -margin <= row <= n_rows - 1 + margin and -margin <= col <= n_cols - 1 + margin
        for tap in range(n_taps if valid else 0):
            top, bottom, down = _neighbors(row if taps is None else row + taps[tap, 0], n_rows)
            left, right, across = _neighbors(col if taps is None else col + taps[tap, 1], n_cols)
            upper, lower = (1 - down) / n_taps, down / n_taps
            w00, w01 = real(upper * (1 - across)), real(upper * across)
            w10, w11 = real(lower * (1 - across)), real(lower * across)
            for b in range(0, n_bands if image.size > BEYOND_CACHE else 0, 16):
                prefetch(image, (bottom * n_cols + right + 4) * n_bands + b)
                prefetch(out, (pixel + 4) * n_bands + b)
            check = real(0)
            for b in range(n_bands):
                value = w00 * image[top, left, b] + w01 * image[top, right, b]
                value += w10 * image[bottom, left, b] + w11 * image[bottom, right, b]
                out[pixel, b] = out[pixel, b] + value if tap else value
                check += value - value
            if check != 0:
                for b in range(n_bands):
                    valid &= abs(out[pixel, b]) < np.inf or not good[b]
        if not valid:
            for b in range(n_bands):
                out[pixel, b] = np.nan


def warp(
    image: Floats,
    positions: Matrix,
    out: Floats,
    *,
    good: Bools | None = None,
    taps: Matrix | None = None,
    margin: float = ROUNDING,
) -> None:
    """Fill the table `out` with an image's spectra at `positions` (2, n), bilinearly.

    Pixel centers lie on whole numbers. A spectrum is NaN throughout where its position is NaN or
    over `margin` beyond the outermost centers, or where it draws on a pixel that is not finite in
    the `good` bands. With `taps` (n_taps, 2), it is the mean of the samples at those offsets.
    """
    good = np.ones(image.shape[2], bool) if good is None else good
    if out.shape != (positions.shape[1], image.shape[2]) or len(good) != image.shape[2]:
        raise ValueError(f"out has the shape {out.shape}, which does not fit positions and bands.")
    _warp(read_only(image), good, np.ascontiguousarray(positions), taps, margin, out)


@kernel
def _mark(pixels: Floats, border: Floats, levels: Floats) -> Bools:
    """Tell which pixels equal `border`, or hold one value throughout: one of `levels`, if any."""
    out, n_bands = np.zeros(len(pixels), np.bool_), pixels.shape[1]
    for p in range(len(pixels)):
        prefetch(pixels, (p + 32) * n_bands)
        flat = same = 0
        while flat < n_bands and pixels[p, flat] == pixels[p, 0]:
            flat += 1
        while same < n_bands and pixels[p, same] == border[same]:
            same += 1
        out[p] = same == n_bands or (
            flat == n_bands and (not len(levels) or pixels[p, 0] in levels)
        )
    return out


def fill_pixels(image: Floats) -> Bools:
    """Tell which pixels hold an undeclared fill value, whose edges would stand still or mislead.

    A fill is the spectrum of the longest constant stretch of the image's edge, or has one value in
    every band. With few bands that value must be 0, or the lowest or highest of the image.
    """
    pixels = read_only(image).reshape(-1, image.shape[2])
    edge = np.concatenate([image[0], image[:, -1], image[-1, ::-1], image[::-1, 0]])
    starts = np.flatnonzero(np.r_[True, (edge[1:] != edge[:-1]).any(axis=1), True])
    runs = np.diff(starts)
    border = edge[starts[runs.argmax()]] if runs.max() >= MIN_RUN else np.full_like(edge[0], np.nan)
    levels = []
    if image.shape[2] < MIN_FLAT_BANDS:
        levels = [0, np.fmin.reduce(pixels, axis=None), np.fmax.reduce(pixels, axis=None)]
    return _mark(pixels, border, np.array(levels, image.dtype)).reshape(image.shape[:2])
