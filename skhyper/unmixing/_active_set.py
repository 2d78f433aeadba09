"""Non-negative least squares for a few endmembers, by the active-set method.

The kernels work on a table with a column for each endmember and a last one for the pixel.
``active[:n]`` lists the endmembers in use, whose columns form an upper triangle in that order.
Only rotations change the table, so nearly equal endmembers lose no more digits than they must.
"""

import numpy as np

from skhyper._core import Floats, Ints, kernel, lanes

# The weight of the row that asks for a sum of 1, beside spectra of length 1. Rotations against so
# heavy a row eliminate one abundance exactly.
_SUM_WEIGHT = 1e20
_ROUNDING = 1e-29  # a squared residual this small, relative to the pixel's, is rounding error


@kernel
def _rotate(table: Floats, row: int, column: int) -> None:
    """Rotate `row` and the next, so that the next has 0 in `column`."""
    top, bottom, at = np.uintp(row), np.uintp(row + 1), np.uintp(column)
    cos, sin = table[top, at], table[bottom, at]
    if sin != 0:
        scale = 1 / np.sqrt(cos * cos + sin * sin)
        cos, sin = cos * scale, sin * scale
        for k in range(np.uintp(table.shape[1])):
            upper, lower = table[top, k], table[bottom, k]
            table[top, k], table[bottom, k] = cos * upper + sin * lower, cos * lower - sin * upper
        table[bottom, at] = 0


@kernel
def drop(table: Floats, active: Ints, n: int, position: int) -> None:
    """Move the endmember at `position` behind the other active ones."""
    for row in range(position, n - 1):
        active[row], active[row + 1] = active[row + 1], active[row]
        _rotate(table, row, active[row])


@kernel
def back_substitute(table: Floats, active: Ints, n: int, out: Floats) -> bool:
    """Fit the active endmembers without constraint; tell whether all their amounts are positive."""
    positive, last = True, np.uintp(table.shape[1] - 1)
    for step in range(n):
        row = np.uintp(n - 1 - step)
        own = np.uintp(active[row])
        rest, scale = table[row, last], 1 / table[row, own]
        for later in range(step):
            column = np.uintp(active[np.uintp(n - 1 - later)])
            rest -= table[row, column] * out[column]
        out[own] = rest * scale
        positive &= out[own] > 0
    return positive


@kernel
def settle(table: Floats, active: Ints, n: int, amounts: Floats, trial: Floats) -> int:
    """Move `amounts` to the best fit, dropping each that reaches 0; return how many are left."""
    while not back_substitute(table, active, n, trial):
        share, first = 2.0, n - 1
        for position in range(n):
            now, then = amounts[active[position]], trial[active[position]]
            if not then > 0:
                reach = now / (now - then) if now > 0 else 0.0
                if reach < share:
                    share, first = reach, position
        for position in range(n):
            own = active[position]
            amounts[own] += share * (trial[own] - amounts[own])
        amounts[active[first]] = 0
        drop(table, active, n, first)
        n -= 1
    for position in range(n):
        amounts[active[position]] = trial[active[position]]
    return n


@kernel
def _solve(table: Floats, active: Ints, tolerance: float, amounts: Floats, trial: Floats) -> None:
    """Run Lawson and Hanson's method, from the endmembers that a free fit leaves positive."""
    n = size = len(table)
    while not back_substitute(table, active, n, amounts):
        for position in range(n - 1, -1, -1):
            if not amounts[active[position]] > 0:
                amounts[active[position]] = 0
                drop(table, active, n, position)
                n -= 1
    for _ in range(10 * size):  # each round lowers the residual; the limit guards against rounding
        best, gain = -1, tolerance
        for position in range(n, size):
            slope = length = 0.0
            column = np.uintp(active[position])
            for row in range(np.uintp(n), np.uintp(size)):
                slope += table[row, column] * table[row, np.uintp(size)]
                length += table[row, column] * table[row, column]
            if slope > 0 and slope * slope > gain * length:
                best, gain = position, slope * slope / length
        if best < 0:
            break
        active[n], active[best] = active[best], active[n]
        for below in range(size - 2, n - 1, -1):
            _rotate(table, below, active[n])
        n = settle(table, active, n + 1, amounts, trial)


@kernel
def _unmix(pixels: Floats, axes: Floats, offsets: Floats, triangle: Floats, out: Floats) -> None:
    size = len(triangle)
    table, active = np.empty((size, size + 1)), np.empty(size, np.intp)
    amounts, trial, scores = np.empty(size), np.empty(size), np.empty(len(axes))
    n_heavy = int(offsets[0] == _SUM_WEIGHT)
    for pixel in range(len(pixels)):
        for k in range(0, len(axes), 4):
            scores[k], scores[k + 1], scores[k + 2], scores[k + 3] = lanes.dot_four(
                pixels, pixel, axes, k
            )
        length = float(n_heavy)
        for row in range(size):
            active[row] = row
            for column in range(size):
                table[row, column] = triangle[row, column]
            table[row, size] = score = scores[row] + offsets[row]
            length += score * score if row >= n_heavy else 0.0
        valid = np.isfinite(length + scores[0])
        if valid:
            _solve(table, active, _ROUNDING * length, amounts, trial)
        for column in range(size):
            out[pixel, column] = amounts[column] if valid else np.nan


class ActiveSet:
    """The exact non-negative amounts of independent endmembers, with or without a sum of 1."""

    def __init__(self, endmembers: Floats, sum_to_one: bool) -> None:
        size, first = len(endmembers), int(sum_to_one)
        scale = 1 / (np.linalg.norm(endmembers, axis=1).max() or 1)
        origin = endmembers[0] * first
        axes, triangle = np.linalg.qr((endmembers[first:] - origin).T * scale)
        self.axes = np.zeros((-(-size // 4) * 4, endmembers.shape[1]))
        self.axes[first:size] = axes.T * scale
        self.offsets = -self.axes[:size] @ origin
        self.triangle = np.zeros((size, size))
        self.triangle[first:, first:] = triangle
        self.offsets[:first] = self.triangle[:first] = _SUM_WEIGHT

    def __call__(self, pixels: Floats, out: Floats) -> None:
        """Fill `out` with the amounts in each pixel, or NaN for a missing one."""
        _unmix(pixels, self.axes, self.offsets, self.triangle, out)
