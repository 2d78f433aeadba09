"""Tidy a class map: a majority filter, and the removal of small regions."""

from typing import Any

import numpy as np
from scipy import sparse
from skimage.measure import label

from skhyper._core import Cube, Ints, Labels, check_number, containers, kernel, run_parallel

_LINES_AT_ONCE = 128
_COLUMNS_AT_ONCE = 512


@kernel
def _vote(lines: Ints, code: int, first: int, end: int, counts: Ints, offset: int) -> None:
    """Count a code in the columns `first` to `end` of some lines, into `counts` from `offset`."""
    for index in range(len(counts)):
        counts[index] = 0
    for line in range(len(lines)):
        for index in range(end - first):
            counts[np.uintp(offset + index)] += lines[line, np.uintp(first + index)] == code


@kernel
def _keep_better(own: Ints, code: int, counts: Ints, size: int, work: Ints, out: Ints) -> None:
    """Give `code` to the pixels whose window holds more of it than of any code so far."""
    for index in range(len(out)):
        work[0, index] = own[index] == code  # half a vote, so that a tie keeps a pixel's own
    for shift in range(size):
        for index in range(len(out)):
            work[0, index] += np.int32(2 * counts[np.uintp(index + shift)])
    for index in range(len(out)):
        score, best, before = work[0, index], work[1, index], out[index]
        out[index] = code if (score > best) & (own[index] >= 0) else before
        work[1, index] = max(score, best)


@kernel
def _majority(codes: Ints, n_classes: int, reach: int, top: int, bottom: int, out: Ints) -> None:
    """Give each pixel the commonest code around it; a tie keeps its own, and -1 has no part.

    A piece of a line is counted once for each class near it, in loops that vectorize.
    """
    n_cols = codes.shape[1]
    counts = np.empty(_COLUMNS_AT_ONCE + 2 * reach, np.int32)
    work = np.empty((2, _COLUMNS_AT_ONCE), np.int32)  # the votes for this code, and for the best
    near = np.zeros(n_classes + 1, np.bool_)  # the last is that of code -1
    found = np.empty(n_classes + 1, np.int32)
    for row in range(top, bottom):
        lines = codes[max(row - reach, 0) : row + reach + 1]
        for left in range(0, n_cols, _COLUMNS_AT_ONCE):
            right = min(left + _COLUMNS_AT_ONCE, n_cols)
            first, end, n_found = max(left - reach, 0), min(right + reach, n_cols), 0
            for line in range(len(lines)):
                for col in range(first, end):
                    code = lines[line, np.uintp(col)]
                    if not near[code]:
                        near[code], found[n_found] = True, code
                        n_found += 1
            own, result = codes[row, left:right], out[row, left:right]
            work[1], result[:] = 0, -1
            for code in np.sort(found[:n_found]):
                near[code] = False
                if code >= 0:
                    _vote(lines, code, first, end, counts, first - left + reach)
                    _keep_better(own, code, counts, 2 * reach + 1, work, result)


def majority(codes: Ints, n_classes: int, size: int) -> Ints:
    """Return the majority filter of an image of class indices."""
    out, n_rows = np.empty_like(codes), len(codes)

    def work(top: int) -> None:
        _majority(codes, n_classes, size // 2, top, min(top + _LINES_AT_ONCE, n_rows), out)

    run_parallel(work, range(0, n_rows, _LINES_AT_ONCE))
    return out


def without_small_regions(codes: Ints, n_classes: int, min_area: int) -> Ints:
    """Give each small region the class with which it shares the longest border; -1 if none."""
    regions = np.pad(label(codes, background=-1, connectivity=2), 1)
    codes, width = np.pad(codes, 1, constant_values=-1).ravel(), regions.shape[1]
    small = np.bincount(regions.ravel()) < min_area
    small[0] = False
    pixels = np.flatnonzero(small[regions])
    codes[pixels] = -1
    steps = np.add.outer([-width, 0, width], [-1, 0, 1]).ravel()
    while len(pixels):  # those that touch only small regions wait for these to be settled
        own, beside = regions.ravel()[pixels], codes[pixels[:, None] + steps]
        which, step = np.nonzero(beside >= 0)
        if not len(which):
            break
        shape = len(small), n_classes
        borders = sparse.csr_array((np.ones(len(which)), (own[which], beside[which, step])), shape)
        settled = np.diff(borders.indptr)[own] > 0
        codes[pixels[settled]] = borders.argmax(axis=1)[own[settled]]
        pixels = pixels[~settled]
    return codes.reshape(regions.shape)[1:-1, 1:-1]


def _frames(codes: Ints, dims: tuple[Any, ...]) -> Ints:
    """Return a view of a map as ``(frames, rows, cols)``; ``(rows, cols, 1)`` is one band."""
    if codes.ndim == 2:
        return codes[None]
    across = [k for k, dim in enumerate(dims) if not containers.GRID_AXES.get(str(dim).lower())]
    return np.moveaxis(codes, across[0] if len(across) == 1 else -(codes.shape[2] == 1), 0)


def clean_map(
    labels: Cube, *, size: int = 3, min_area: int | None = None, background: Any = "auto"
) -> Cube:
    """Remove the specks from a class map.

    Parameters
    ----------
    labels : array-like of shape (rows, cols) or (frames, rows, cols)
        Classes, as from `predict_map`. Pixels with no class stay so, and have no vote. Unknown
        counts as a class.
    size : int, default=3
        Each pixel takes the commonest class in a square of this side, and keeps its own in a tie.
        An odd number; 1 leaves the filter out.
    min_area : int, optional
        After that, a region of fewer pixels joins the class with which it shares the longest
        border, or loses its class if it touches no other.
    background : scalar, None or "auto", default="auto"
        The value of pixels with no class, as in `labeled_pixels`.

    Returns
    -------
    array-like of the shape of labels
        Of its type, with its coordinates and legend.

    Examples
    --------
    >>> from skhyper import clean_map
    >>> clean_map([[1, 1, 1], [1, 2, 1], [0, 1, 1]]).tolist()
    [[1, 1, 1], [1, 1, 1], [0, 1, 1]]
    """
    check_number("size", size, 1, 255, integer=True)
    if size % 2 == 0:
        raise ValueError(f"size={size} has no middle pixel; choose an odd number.")
    if min_area is not None:
        check_number("min_area", min_area, 1, integer=True)
    given = Labels.of(labels, background=background, name="labels")
    if given.values.ndim not in (2, 3) or not given.are_classes:
        raise ValueError(
            f"labels must be a map of classes, (rows, cols) or (frames, rows, cols), but holds "
            f"{given.values.dtype} values in the shape {given.values.shape}."
        )
    classes, codes, known = given.classes, given.codes.astype(np.int32), given.known
    if (unknown := given.legend.unknown) is not None:
        rejected = given.values == unknown
        codes[rejected], known = len(classes), known | rejected
        classes = np.append(classes, unknown)
    for frame in _frames(codes, getattr(labels, "dims", ())):
        frame[:] = majority(np.ascontiguousarray(frame), len(classes), size) if size > 1 else frame
        frame[:] = without_small_regions(frame, len(classes), min_area) if min_area else frame
    out = labels.copy() if np.ma.isMaskedArray(labels) else given.values.copy()
    if len(classes):
        np.copyto(np.ma.getdata(out), classes.astype(out.dtype).take(codes), where=codes >= 0)
    if not known.all():  # a region with no neighbor takes the value that stands for no class here
        out[known & (codes < 0)] = out[~known][:1]
    return labels.copy(data=out) if containers.is_dataarray(labels) else out
