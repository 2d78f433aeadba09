"""The moments of each fold, gathered in one pass, and the validation that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skhyper._core import Block, Bools, Floats, Ints, Moments, Spectra, reduce_blocks

from ._components import components, in_own_span, rounding_floor, scatter_of, squared_errors
from ._splits import Split

_PIXELS_A_FOLD = 1024  # in one block; fewer would spend more on merging than on measuring
_MOST_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Batch:
    """What is known of some pixels: their classes or targets, and their weights.

    `sets` are ascending positions of pixels. Slicing it slices all of these.
    """

    codes: Ints | None
    n_classes: int
    targets: Floats | None
    weights: Floats | None = None
    sets: Sequence[Ints] = ()

    def __getitem__(self, span: slice) -> "Batch":
        codes, targets, weights = self.at(span)
        sets = [
            one[slice(*one.searchsorted([span.start, span.stop]))] - span.start for one in self.sets
        ]
        return Batch(codes, self.n_classes, targets, weights, sets)

    def known(self) -> Bools:
        """Tell which pixels have a class or all their targets, and some weight."""
        codes, targets, weights = self.at(slice(None))
        known: Bools = codes >= 0 if targets is None else ~np.isnan(targets).any(axis=1)
        return known if weights is None else known & (weights > 0)

    def at(self, rows: Any) -> list[Any]:
        """Return the codes, targets and weights of some rows."""
        columns = self.codes, self.targets, self.weights
        return [None if one is None else one[rows] for one in columns]


def _of_block(block: Block) -> dict[int, Moments]:
    batch, found = block.y, {}
    for index, rows in enumerate(batch.sets):
        if len(rows):
            rows = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            codes, targets, weights = batch.at(rows)
            options = {"weights": weights, "targets": targets, "eps": block.spectra.eps}
            found[index] = Moments.of_table(block.values[rows], codes, batch.n_classes, **options)
    return found


def _merged(one: dict[int, Moments], other: dict[int, Moments]) -> dict[int, Moments]:
    return one | {k: one[k].merge(part) if k in one else part for k, part in other.items()}


def gather(
    spectra: Spectra, batch: Batch, known: Bools, splits: list[Split]
) -> tuple[Moments, list[list[Moments]]]:
    """Return the moments of all `known` pixels, and those that each fold leaves out of training.

    A fold's test pixels come first. A fold that tests no valid pixel is dropped.
    """
    untested = known.copy()
    for test, _ in splits:
        untested[test] = False
    # Where no pixel is tested twice, the folds add up to the whole, and none is measured twice.
    n_known, n_tested = np.count_nonzero(known), sum(len(test) for test, _ in splits)
    add_up = n_tested + np.count_nonzero(untested) == n_known
    sets = [one for split in splits for one in split]
    sets.append(np.flatnonzero(untested if add_up else known))
    size = min(_PIXELS_A_FOLD * len(splits), _MOST_BLOCK_VALUES // spectra.n_bands)
    found = reduce_blocks(spectra, _of_block, _merged, y=replace(batch, sets=sets), min_pixels=size)
    parts = [part if (part := found.get(k)) and part.n_pixels else None for k in range(len(sets))]
    pairs = zip(parts[:-1:2], parts[1::2], strict=True)
    folds = [[test, *filter(None, [others])] for test, others in pairs if test]
    whole = [*(fold[0] for fold in folds if add_up), *filter(None, parts[-1:])]
    if not whole:
        codes, targets, _ = batch.at(slice(0))
        nothing = np.empty((0, spectra.n_bands), spectra.dtype)
        return Moments.of_table(nothing, codes, batch.n_classes, targets=targets), []
    return whole[0].merge(*whole[1:]), folds


def at_most(tests: list[Moments], n_folds: int, by_class: bool) -> list[Moments]:
    """Join the folds of a stream until `n_folds` are left.

    Folds of measured values are runs of batches, since a batch is most like its neighbors. Folds
    of classes are mixed instead, so that each class lies in several.
    """
    tests = list(tests)
    while len(tests) > n_folds:
        counts = np.array([test.counts for test in tests])
        if by_class:
            shares = counts / np.maximum(counts.sum(axis=0), np.finfo(float).tiny)
            into, last = int(np.argmin(shares[:n_folds] @ shares[-1])), len(tests) - 1
        else:
            into = int(np.argmin(counts[:-1] + counts[1:]))
            last = into + 1
        tests[into] = tests[into].merge(tests.pop(last))
    return tests


def held_out_errors(
    total: Moments, folds: list[list[Moments]], n_targets: int, most: int
) -> Floats:
    """Return each fold's sum of squared errors, as ``(n_folds, most, n_targets)``."""
    parts = [total, *(part for fold in folds for part in fold)]
    floor, scatters = rounding_floor(total, n_targets), list(map(scatter_of, parts))
    n_rows = sum(len(scatter.array) + 1 for scatter in scatters)
    if all(scatter.factored for scatter in scatters) and 2 * n_rows < total.means.shape[1]:
        total, *rest = in_own_span(parts, n_targets, total.mean)
        folds = [[rest.pop(0) for _ in fold] for fold in folds]
    fit = partial(components, total, n_targets, most, floor)
    return np.array([squared_errors(fit(fold), fold[0], most) for fold in folds])
