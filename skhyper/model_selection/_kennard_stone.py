"""A split whose training spectra cover the data evenly."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from skhyper._core import (
    Floats,
    Ints,
    Labels,
    Moments,
    Spectra,
    check_number,
    containers,
    kernel,
    single_threaded_blas,
)

from ._units import number, number_pairs

_BATCH = 64  # points whose distances to the others are one matrix product
_LEADING = 16  # axes of large variance, along which most points are already too far apart
_SAMPLED = 500  # points from which those are found


def _farthest_pair(points: Floats) -> Ints:
    """Return the two farthest apart of some centered points."""
    norms = np.einsum("ij,ij->i", points, points)
    order = np.argsort(-norms, kind="stable")
    points, norms = points[order], norms[order]
    lengths, best, pair = np.sqrt(norms), 0.0, [0, 1]
    for start in range(0, len(points), _BATCH):
        # No two points lie farther apart than the sum of their lengths.
        stop = np.count_nonzero(lengths + lengths[start] >= np.sqrt(best))
        if stop <= start:
            break
        some, others = slice(start, start + _BATCH), slice(start, stop)
        squares = norms[some, None] + norms[others] - 2 * (points[some] @ points[others].T)
        one, other = divmod(int(squares.argmax()), squares.shape[1])
        if squares[one, other] > best and one != other:
            best, pair = squares[one, other], [start + one, start + other]
    return order[pair]


@kernel
def _spread_out(points: Floats, leading: Floats, chosen: Ints) -> None:
    """Fill `chosen`, after its first two, with the point farthest from all before it.

    `leading` has a column of scores for each point, and is used up.
    """
    n_left = len(points)
    left, gaps, bounds = np.arange(n_left), np.full(n_left, np.inf), np.empty(n_left)
    at = 0
    for count in range(len(chosen)):
        if count < 2:
            at = (left == chosen[count]).argmax()
        chosen[count] = new = left[at]
        n_left -= 1  # the last point takes the place of the chosen one
        left[at], gaps[at], bounds[:n_left] = left[n_left], gaps[n_left], 0.0
        for scores in leading:
            own, scores[at] = scores[at], scores[n_left]
            for k in range(n_left):
                bounds[k] += (scores[k] - own) ** 2
        widest = -1.0
        for k in range(n_left):
            if bounds[k] < gaps[k]:
                point, square = left[k], 0.0
                for band in range(points.shape[1]):
                    square += (points[point, band] - points[new, band]) ** 2
                gaps[k] = min(gaps[k], square)
            if gaps[k] > widest:
                widest, at = gaps[k], k


def kennard_stone(points: Floats, count: int) -> Ints:
    """Return the first `count` points, at least two, in the order of Kennard and Stone."""
    points = np.subtract(points, points.mean(axis=0, dtype=np.float64), order="C")
    sample = points[Spectra.spread(len(points), _SAMPLED)]
    # Any orthonormal axes give a lower bound, so a rough subspace will do.
    axes = np.linalg.qr(sample.T @ (sample @ sample[:: len(sample) // _LEADING + 1].T))[0]
    chosen = np.empty(count, np.intp)
    chosen[:2] = _farthest_pair(points)
    _spread_out(points, axes.T @ points.T, chosen)
    return chosen


class KennardStone(BaseCrossValidator):
    """One split, whose training spectra are spread evenly over all [1]_.

    Training starts with the two spectra farthest apart, and then takes the one farthest from all
    that it has. The test spectra thus lie between training ones, and a score on them is higher than
    one on new samples. Use it to choose which samples to send to the lab.

    Parameters
    ----------
    test_size : float or int, default=0.25
        The share of the samples to test, rounded up, or their number.

    Notes
    -----
    Distances are Euclidean, so preprocess X first. ``groups``, or else the objects or regions of X,
    stay whole and count as one sample each, with their mean spectrum. The time grows with the
    square of the number of samples.

    References
    ----------
    .. [1] R. W. Kennard and L. A. Stone, Technometrics 11(1), 137-148, 1969.

    Examples
    --------
    >>> from skhyper import KennardStone
    >>> train, test = next(KennardStone(2).split([[0.0], [1.0], [4.0], [9.0], [10.0]]))
    >>> train.tolist(), test.tolist()
    ([0, 2, 4], [1, 3])
    """

    __metadata_request__split: dict[str, Any] = {"groups": True}  # noqa: RUF012
    shuffle = False  # tells the halving searches that every call gives the same split

    def __init__(self, test_size: float = 0.25) -> None:
        is_count = isinstance(test_size, Integral)
        check_number("test_size", test_size, 0, np.inf if is_count else 1, above=True)
        self.test_size = test_size

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return 1."""
        return 1

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the ascending training and test indices.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_bands)
            A table with no missing spectrum. Bands that are flagged bad are ignored.
        y : ignored
        groups : array-like of shape (n_samples,), optional
            Sets of rows that stay whole, such as all scans of one sample.
        """
        containers.check_frame(X)
        spectra = Spectra.of(X)
        spectra = spectra.using(spectra.bands.good)
        if len(spectra.shape) != 1 or not spectra.valid().all():
            raise ValueError(
                "KennardStone needs a table in which no spectrum is missing (NaN, infinite or "
                "masked); drop such rows or bands, or take an image through labeled_pixels."
            )
        ids = Labels.objects(groups, spectra, "groups")
        ids = spectra.coord("region") if ids is None else ids
        if ids is None:
            units, points = np.arange(spectra.n_pixels), spectra.read()
        else:
            units = number(ids)
            if groups is None and (images := spectra.coord("image")) is not None:
                units = number_pairs(number(images), units)  # each image may count from 1
            points = Moments.of(spectra, units, int(units.max()) + 1, scatter=False).means
        n_test = self.test_size
        if not isinstance(n_test, Integral):
            n_test = math.ceil(round(n_test * len(points), 9))
        if len(points) - n_test < 2:
            raise ValueError(
                f"test_size={self.test_size} leaves fewer than two of the {len(points)} separate "
                "samples of X to train on; choose a smaller one."
            )
        with single_threaded_blas():
            trains = np.isin(units, kennard_stone(points, len(points) - int(n_test)))
        yield np.flatnonzero(trains), np.flatnonzero(~trains)
