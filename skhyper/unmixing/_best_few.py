"""Search a large library for the few spectra that fit a pixel best.

Libraries hold many similar spectra, so the first picks of a greedy search are often wrong. This
one fits with all the spectra, prunes the fit, and then adds and exchanges while that helps.
The table is that of `_active_set`, with a row only for each spectrum in use.
"""

from typing import Any, NamedTuple

import numpy as np

from skhyper._core import Affine, Floats, Ints, kernel

from ._active_set import drop, settle

_MOST_ACTIVE = 48  # noise seldom draws more spectra than this into a fit
_DEPENDENT = 1e-10  # the share of a spectrum's square that must lie outside the active ones
_ROUNDING = 1e-15
_NONE: Any = np.intp(-1)  # numba would compile each function again for a plain -1


class _Fit(NamedTuple):
    gram: Floats  # the products of the library's spectra with each other
    shifts: Floats  # a sum of 1 adds ``shifts[i] + shifts[j]`` to those; see `_restart`
    table: Floats
    active: Ints
    slopes: Floats  # each spectrum's product with the residual, and last the residual's square
    lengths: Floats  # the square of each spectrum's part outside the active ones
    floors: Floats  # a length below its floor is rounding error; last, the least useful gain
    amounts: Floats
    trial: Floats


@kernel
def _account(table: Floats, row: int, sign: float, slopes: Floats, lengths: Floats) -> None:
    """Take the direction in `row` out of the residual, or put it back."""
    along = sign * table[row, -1]
    for k in range(len(slopes)):
        slopes[k] += along * table[row, k]
        lengths[k] += sign * table[row, k] * table[row, k]


@kernel
def _settle(fit: Any, n: int, n_rows: int) -> int:
    n = settle(fit.table, fit.active, n, fit.amounts, fit.trial)
    for row in range(n, n_rows):
        _account(fit.table, row, 1.0, fit.slopes, fit.lengths)
    return n


@kernel
def _add(fit: Any, n: int, new: int) -> None:
    table, products, shifts = fit.table, fit.gram[new], fit.shifts
    row, scale = table[n], 1 / np.sqrt(fit.lengths[new])
    for k in range(len(products)):
        row[k] = (products[k] + shifts[k] + shifts[new]) * scale
    for earlier in range(n):
        weight = table[earlier, new] * scale
        for k in range(len(products)):
            row[k] -= weight * table[earlier, k]
    row[-1], fit.active[n] = fit.slopes[new] * scale, new
    _account(table, n, -1.0, fit.slopes, fit.lengths)


@kernel
def _grow(fit: Any, n: int, most: int, barred: int) -> int:
    """Add the spectrum that helps most, until `most` are in use; the first is not `barred`."""
    slopes, lengths, floors = fit.slopes, fit.lengths, fit.floors
    for _ in range(4 * most):
        best, gain = _NONE, floors[-1]
        for k in range(len(slopes) - 1 if n < most else 0):
            if slopes[k] * abs(slopes[k]) > gain * abs(lengths[k]):
                if lengths[k] > floors[k] and k != barred:
                    best, gain = k, slopes[k] * slopes[k] / lengths[k]
        if best < 0:
            break
        _add(fit, n, best)
        n, barred = _settle(fit, n + 1, n + 1), _NONE
    return n


@kernel
def _remove(fit: Any, n: int, position: int) -> int:
    fit.amounts[fit.active[position]] = 0
    drop(fit.table, fit.active, n, position)
    return _settle(fit, n - 1, n)


@kernel
def _prune(fit: Any, n: int, most: int) -> int:
    """Remove the spectrum that is missed least, until `most` are left."""
    table, active, inverse = fit.table, fit.active, fit.trial
    while n > most:
        weakest, least = _NONE, np.inf
        for position in range(n):
            variance = 0.0  # of its amount, from its row in the inverse of the triangle
            for column in range(position, n):
                own, rest = np.uintp(active[column]), 1.0 if column == position else 0.0
                for row in range(np.uintp(position), np.uintp(column)):
                    rest -= inverse[row] * table[row, own]
                inverse[column] = rest / table[column, own]
                variance += inverse[column] ** 2
            loss = fit.amounts[active[position]] ** 2 / variance
            if loss < least or weakest < 0:
                weakest, least = position, loss
        n = _remove(fit, n, weakest)
    return n


@kernel
def _restart(fit: Any, products: Floats, square: float, sum_to_one: bool, chosen: Ints) -> int:
    """Start a pixel's fit afresh, with the `chosen` spectra.

    For a sum of 1 the spectra less the pixel get one more band, of 1, and are fitted to 1 in that
    band and 0 in the others. The amounts are then those of the constrained fit, but for a factor.
    """
    gram, shifts, slopes, lengths = fit.gram, fit.shifts, fit.slopes, fit.lengths
    for k in range(len(gram)):
        shifts[k] = (square + 1) / 2 - products[k] if sum_to_one else 0.0
        slopes[k] = 1.0 if sum_to_one else products[k]
        lengths[k] = gram[k, k] + 2 * shifts[k]
        fit.floors[k], fit.amounts[k] = _DEPENDENT * lengths[k], 0
    slopes[-1] = 1.0 if sum_to_one else square
    fit.floors[-1] = _ROUNDING * slopes[-1]
    n = _NONE + 1
    for new in chosen:
        if lengths[new] > fit.floors[new]:
            _add(fit, n, new)
            n += 1
    return _settle(fit, n, n)


@kernel
def _search(fit: Any, products: Floats, square: float, sum_to_one: bool, most: int) -> None:
    best, least = fit.active[:0].copy(), np.inf
    turn = since_gain = 0
    # Turn 0 fits with all the spectra. Then each member of the best set is exchanged in turn: for
    # the next best, for the best of several, and together with a second member.
    while since_gain < 3 * len(best) or not turn:
        n = _restart(fit, products, square, sum_to_one, best)
        barred, width = _NONE, len(fit.table)
        if n:
            barred, effort = fit.active[turn % n], since_gain // len(best)
            width = 2 * most if effort else most
            n = _remove(fit, n, turn % n)
            if effort == 2 and n > 1:
                n = _remove(fit, n, turn % n)
        n = _prune(fit, _grow(fit, n, width, barred), most)
        n = _grow(fit, n, most, _NONE)
        turn, since_gain = turn + 1, since_gain + 1
        if fit.slopes[-1] < least - 100 * fit.floors[-1]:
            best, least, since_gain = fit.active[:n].copy(), fit.slopes[-1], 0
    _restart(fit, products, square, sum_to_one, best)


@kernel
def _unmix(
    fit: Any, products: Floats, squares: Floats, sum_to_one: bool, most: int, out: Floats
) -> None:
    for pixel in range(len(products)):
        total = np.nan
        if np.isfinite(squares[pixel]):
            _search(fit, products[pixel], squares[pixel], sum_to_one, most)
            total = fit.amounts.sum() if sum_to_one else 1.0
        for k in range(out.shape[1]):
            out[pixel, k] = fit.amounts[k] / total


class BestFew:
    """The non-negative amounts of at most `most` spectra of a library."""

    def __init__(self, library: Floats, sum_to_one: bool, most: int) -> None:
        self.scale = 1 / (np.linalg.norm(library, axis=1).max() or 1)
        self.multiply = Affine(library.T * self.scale)
        self.gram = (library @ library.T) * self.scale**2
        self.sum_to_one, self.most = sum_to_one, most

    def __call__(self, pixels: Floats, out: Floats) -> None:
        """Fill `out` with the amounts in each pixel, or NaN for a missing one."""
        size, n_rows = len(self.gram) + 1, max(_MOST_ACTIVE, 2 * self.most)
        table, active = np.zeros((n_rows, size)), np.zeros(n_rows, np.intp)
        vectors = np.zeros((5, size))
        fit = _Fit(self.gram, np.zeros(size), table, active, *vectors)
        scaled = pixels.astype(np.float64) * self.scale
        squares = np.einsum("ij,ij->i", scaled, scaled)
        _unmix(fit, self.multiply.apply(scaled), squares, self.sum_to_one, self.most, out)
