"""The scatter matrix of a block, which is nearly all the time of a covariance fit.

Centering, widening to float64 and the product share one pass in cache, where BLAS would need a
float64 copy of the block and then copy that again.
"""

import numpy as np

from ._kernel import kernel
from ._memory import scratch
from ._types import Floats, Ints
from .lanes import LANE_BYTES, add_scaled, aligned_zeros, load, store

_PANEL = 8  # bands; one sum in a register for each
_DEPTH = 161  # pixels at a time: two panels fit the first cache, and odd avoids aliasing in it
_LANES = LANE_BYTES // 8


@kernel
def _add_products(panels: Floats, depth: int, out: Floats) -> None:
    """Add the products of all pairs of panels to the upper triangle of `out`."""
    n_panels, side = len(panels), len(out)
    for column in range(0, side, _LANES):
        right = column // _PANEL * _DEPTH * _PANEL + column % _PANEL
        for panel in range(min(column // _PANEL + 1, n_panels)):
            left, at = panel * _DEPTH * _PANEL, panel * _PANEL * side + column
            s0, s1 = load(out, at), load(out, at + side)
            s2, s3 = load(out, at + 2 * side), load(out, at + 3 * side)
            s4, s5 = load(out, at + 4 * side), load(out, at + 5 * side)
            s6, s7 = load(out, at + 6 * side), load(out, at + 7 * side)
            for pixel in range(depth):
                row, first = load(panels, right + pixel * _PANEL), left + pixel * _PANEL
                s0 = add_scaled(s0, row, panels, first)
                s1 = add_scaled(s1, row, panels, first + 1)
                s2 = add_scaled(s2, row, panels, first + 2)
                s3 = add_scaled(s3, row, panels, first + 3)
                s4 = add_scaled(s4, row, panels, first + 4)
                s5 = add_scaled(s5, row, panels, first + 5)
                s6 = add_scaled(s6, row, panels, first + 6)
                s7 = add_scaled(s7, row, panels, first + 7)
            store(out, at, s0)
            store(out, at + side, s1)
            store(out, at + 2 * side, s2)
            store(out, at + 3 * side, s3)
            store(out, at + 4 * side, s4)
            store(out, at + 5 * side, s5)
            store(out, at + 6 * side, s6)
            store(out, at + 7 * side, s7)


@kernel
def _scatter(
    pixels: Floats,
    targets: Floats,
    codes: Ints,
    weights: Floats,
    means: Floats,
    row: Floats,
    panels: Floats,
    out: Floats,
) -> None:
    depth, n_bands = 0, pixels.shape[1]
    for pixel in range(len(pixels)):
        code = codes[pixel]
        if code >= 0:
            root = np.sqrt(weights[pixel]) if len(weights) else 1.0
            for band in range(n_bands):
                row[band] = (pixels[pixel, band] - means[code, band]) * root
            for k in range(targets.shape[1]):
                row[n_bands + k] = (targets[pixel, k] - means[code, n_bands + k]) * root
            for panel in range(len(panels)):
                for lane in range(0, _PANEL, _LANES):
                    at = (panel * _DEPTH + depth) * _PANEL + lane
                    store(panels, at, load(row, panel * _PANEL + lane))
            depth += 1
        if depth == _DEPTH or pixel == len(pixels) - 1:
            _add_products(panels, depth, out)
            depth = 0
    for band in range(len(out)):
        for other in range(band):
            out[band, other] = out[other, band]


def scatter_about(
    pixels: Floats, targets: Floats, codes: Ints, weights: Floats, means: Floats
) -> Floats:
    """Return the scatter of pixels and targets about ``means[codes]``, without those of code -1.

    `weights` is empty where they are all 1.
    """
    n_bands = means.shape[1]
    n_panels = -(-n_bands // _PANEL)
    side = n_panels * _PANEL
    out, panels = aligned_zeros((side, side)), scratch((n_panels, _DEPTH, _PANEL), means.dtype)
    _scatter(pixels, targets, codes, weights, means, np.zeros(side), panels, out)
    return out[:n_bands, :n_bands]
