"""Set the distance beyond which a pixel is unknown, and hold predictions against it."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from skhyper._core import Array, Block, Cube, Floats, Ints, Spectra, Stage, kernel, map_pixels, warn
from skhyper.model_selection import SpatialBlockKFold

from ._class_clouds import ClassClouds

_RATE_TOLERANCE = 3
_LEAST_LIMIT = 0.01  # for spectra that are all alike, which rounding alone sets apart


class Negative(Stage):
    """Turn distances into scores that fall with strangeness."""

    def __call__(self, block: Block, out: Array) -> None:
        np.negative(block.values, out=out)


class RejectValues(Stage):
    """Of predicted values followed by a distance, keep the values where it is within the limit."""

    def __init__(self, limit: float, n_outputs: int | None) -> None:
        self.limit, self.n_outputs = limit, n_outputs

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values[:, :-1].reshape(out.shape)
        out[~(block.values[:, -1] <= self.limit)] = np.nan


@kernel
def _reject_labels(values: Floats, limit: float, unknown: int, out: Ints) -> None:
    for pixel in range(len(values)):
        code, distance = values[pixel, 0] if values.shape[1] > 1 else 0, values[pixel, -1]
        is_valid = code >= 0 and distance >= 0
        out[pixel] = (unknown if distance > limit else int(code)) if is_valid else -1


class RejectLabels(Stage):
    """Of a class index (0 if there is none) and a distance, give the index, `unknown` or -1."""

    dtype, missing = np.dtype(np.intp), -1

    def __init__(self, limit: float, unknown: int) -> None:
        self.limit, self.unknown = limit, unknown

    def __call__(self, block: Block, out: Array) -> None:
        _reject_labels(block.values.reshape(len(out), -1), self.limit, self.unknown, out)


def _splits(cv: Any, X: Cube, codes: Ints, groups: Any) -> list[tuple[Ints, Ints]]:
    """Return the training and test rows of each fold, among those that have a class."""
    known = np.flatnonzero(codes >= 0)
    rows = np.arange(len(codes)) if np.iterable(cv) else known
    if len(rows) < len(codes):
        X, groups = _safe_indexing(X, rows), None if groups is None else np.asarray(groups)[rows]
    try:
        splits = SpatialBlockKFold._inner_splits(cv, X, codes[rows], groups)
    except ValueError as error:
        raise ValueError(
            f"RejectUnknown cannot hold out pixels to set its limit (n_samples={len(known)}); give "
            f"more objects or regions, or another cv. The splitter says: {error}"
        ) from None
    return [(np.intersect1d(rows[a], known), np.intersect1d(rows[b], known)) for a, b in splits]


def held_out_limit(
    X: Cube, pixels: Floats, codes: Ints, rate: float, cv: Any, groups: Any
) -> float:
    """Return the distance that known material exceeds at this rate, where it was not learned.

    `pixels` are the rows of X as they are judged, and `codes` their classes, or -1.
    """
    found = [np.empty(0)]
    for train, test in _splits(cv, X, codes, groups):
        test = test[np.isin(codes[test], codes[train])]  # a class that is not learned is strange
        if len(test):
            stage = ClassClouds.of(pixels, codes, train).distance()
            found.append(map_pixels(Spectra.of(pixels[test]), stage))
    distances = np.concatenate(found)
    if not len(distances):
        raise ValueError(
            "RejectUnknown sets its limit on held-out pixels, and no class occurs both in a test "
            "set and its training set. Give more objects or regions of each class, or another cv."
        )
    if (len(distances) + 1) * rate * _RATE_TOLERANCE < 1:
        warn(
            f"{len(distances)} spectra are too few to show false_alarm_rate={rate:g}; expect a "
            f"rate of about {1 / (len(distances) + 1):.2g}. Give more, or choose a higher rate."
        )
    return max(float(np.quantile(distances, 1 - rate, method="weibull")), _LEAST_LIMIT)
