"""Deal units of pixels out to folds, find the pixels beside a fold, and check a user's folds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skhyper._core import Ints, kernel

Indices = NDArray[np.intp]


@kernel
def deal(
    order: Indices, starts: Indices, classes: Indices, shares: NDArray[np.float64], n_folds: int
) -> Indices:
    """Give each unit, a row of a CSR matrix of class shares, to the fold that lacks it most."""
    load = np.zeros((n_folds, classes.max() + 1))
    folds = np.zeros(len(order), np.intp)
    for unit in order:
        least = np.inf
        for fold in range(n_folds):
            cost = 0.0  # the growth of the sum of squared loads, up to a constant
            for k in range(starts[unit], starts[unit + 1]):
                cost += load[fold, classes[k]] * shares[k]
            if cost < least:
                least, folds[unit] = cost, fold
        for k in range(starts[unit], starts[unit + 1]):
            load[folds[unit], classes[k]] += shares[k]
    return folds


def balanced_folds(
    units: Indices, classes: Indices, n_folds: int, rng: np.random.Generator
) -> Indices:
    """Return the fold of each pixel, such that units stay whole and classes spread evenly."""
    shares = sparse.csr_array((1 / np.bincount(classes)[classes], (units, classes)))
    # All pixels count as one more class, which evens out the folds' sizes and leaves none empty.
    sizes = np.bincount(units)[:, None] / len(units)
    shares = sparse.hstack([shares, sparse.csr_array(sizes)], format="csr")
    # Units that hold much of a class go first, while the small ones can still make up for them.
    weight = np.sqrt(shares.power(2).sum(axis=1)) * rng.uniform(0.5, 1.5, len(sizes))
    starts, columns = shares.indptr.astype(np.intp), shares.indices.astype(np.intp)
    folds: Indices = deal(np.argsort(-weight), starts, columns, shares.data, n_folds)
    return folds[units]


@kernel
def within_reach(keys: Indices, targets: Indices, width: int, reach: int) -> NDArray[np.bool_]:
    """Flag the sorted positions, row * width + col, that are at most reach from a sorted target."""
    near = np.zeros(len(keys), np.bool_)
    for step in range(-reach, reach + 1):
        j = 0
        for i in range(len(keys)):
            center = keys[i] + step * width
            while j < len(targets) and targets[j] < center - reach:
                j += 1
            if j < len(targets) and targets[j] <= center + reach:
                near[i] = True
    return near


def checked_folds(pairs: Iterable[Any], n_rows: int) -> list[tuple[Ints, Ints]]:
    """Return pairs of training and test indices, or masks, as indices from 0."""
    rows, folds = np.arange(n_rows), []
    for pair in pairs:
        try:
            train, test = (rows[np.asarray(one)] if len(one) else rows[:0] for one in pair)
        except IndexError as error:
            raise ValueError(
                f"cv names rows that X does not have ({error}); make the folds from this very X, "
                "or give a splitter."
            ) from None
        tested = np.zeros(n_rows, bool)
        tested[test] = True
        if tested[train].any():
            raise ValueError(
                "A fold of cv both trains and tests on some rows, so they are not held out; give "
                "folds whose two parts have no row in common."
            )
        folds.append((train, test))
    return folds
