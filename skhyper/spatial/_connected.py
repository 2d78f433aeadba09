"""Threshold, erode and number the connected regions of an image, by its runs of pixels."""

import numpy as np

from skhyper._core import Array, Floats, Ints, kernel

_KEPT, _MISSING = 1, 2


@kernel
def _mark(index: Floats, threshold: float, sign: int, marks: Array) -> bool:
    """Mark the pixels beyond the threshold and the missing ones; tell whether any is missing."""
    kind, any_missing = index.dtype.type, False
    factor, limit = kind(sign), kind(sign * threshold)
    for row in range(len(index)):
        values, own = index[row], marks[row]
        for col in range(len(values)):
            value = values[col]
            own[col] = _KEPT * (factor * value > limit) + _MISSING * (value != value)
            any_missing |= value != value
    return any_missing


@kernel
def _erode(marks: Array, row: int, reach: int, column: Array, out: Array) -> None:
    """Write one row of the mask, eroded by a square; the image's border erodes nothing."""
    n_cols = marks.shape[1]
    inner = column[reach : reach + n_cols]
    inner[:] = 1
    for other in range(max(row - reach, 0), min(row + reach + 1, len(marks))):
        line = marks[other]
        for col in range(n_cols):
            inner[col] &= line[col]
    out[:n_cols] = 1
    for shift in range(2 * reach + 1):
        line = column[shift:]
        for col in range(n_cols):
            out[col] &= line[col]


@kernel
def _root(parents: Ints, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _runs(marks: Array, reach: int, runs: Ints, parents: Ints) -> int:
    """List the runs of the eroded mask as flat (start, stop), and join those that touch."""
    n_rows, n_cols = marks.shape
    column, line = np.ones(n_cols + 2 * reach, np.uint8), np.zeros(n_cols // 8 * 8 + 8, np.uint8)
    words, n, above = line.view(np.uint64), 0, 0
    for row in range(n_rows):
        _erode(marks, row, reach, column, line)
        first, state = n, 0
        for word in range(len(words)):
            if words[word] != np.uint64(state * 0x0101010101010101):  # eight pixels at a time
                for col in range(8 * word, 8 * word + 8):
                    runs[n, state] = row * n_cols + col
                    n += state & ~line[col]
                    state = line[col]
        for run in range(first, n):
            parents[run] = run
            while above < first and runs[above, 1] + n_cols < runs[run, 0]:
                above += 1
            other = above
            while other < first and runs[other, 0] + n_cols <= runs[run, 1]:
                one, two = _root(parents, run), _root(parents, other)
                parents[max(one, two)] = min(one, two)
                other += 1
        above = first
    return n


@kernel
def _paint(runs: Ints, parents: Ints, missing: Array, least: int, count: int, out: Array) -> int:
    """Give regions of `least` valid pixels or more the numbers after `count`, in reading order."""
    sizes, numbers = np.zeros(len(runs), np.intp), np.zeros(len(runs), np.int32)
    for run in range(len(runs)):
        parents[run] = parents[parents[run]]  # a parent comes before its children
        start, stop = runs[run, 0], runs[run, 1]
        sizes[parents[run]] += stop - start - missing[start:stop].sum()
    done = 0
    for run in range(len(runs)):
        if parents[run] == run and sizes[run] >= least:
            count += 1
            numbers[run] = count
        start, stop = runs[run, 0], runs[run, 1]
        out[done:start] = 0
        out[start:stop], done = numbers[parents[run]], stop
    out[done:] = 0
    return count


def number_objects(
    index: Floats, threshold: float, sign: int, reach: int, least: int, count: int, out: Array
) -> int:
    """Label the objects where ``sign * index > sign * threshold``, and return the last number.

    The mask is eroded by `reach` pixels, and regions of fewer than `least` are left out.
    """
    marks, missing = np.empty(index.shape, np.uint8), np.empty((0, 0), bool)
    if _mark(np.ascontiguousarray(index), threshold, sign, marks):
        # A dead pixel or column inside an object must not cut it.
        missing, around = marks == _MISSING, np.pad(marks == _KEPT, 1)
        between = (around[1:-1, :-2] & around[1:-1, 2:]) | (around[:-2, 1:-1] & around[2:, 1:-1])
        marks |= missing & between
    most = len(index) * (index.shape[1] // 2 + 1) + 1  # pages that no run reaches cost nothing
    runs, parents = np.empty((most, 2), np.intp), np.empty(most, np.intp)
    n = _runs(marks, min(reach, max(index.shape)), runs, parents)
    count = _paint(runs[:n], parents[:n], missing.ravel(), least, count, out.ravel())
    if missing.size:
        out[missing] = 0
    return count
