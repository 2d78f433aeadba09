"""Cross-validation that keeps neighboring pixels on one side of each split."""

import copy
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from skhyper._core import check_choice, check_number, containers, kernel, warn

Indices = NDArray[np.intp]


def number(values: ArrayLike) -> Indices:
    """Return 0, 1, 2, ... for the distinct values, in ascending order of value."""
    codes: Indices = pd.factorize(np.asarray(values), sort=True, use_na_sentinel=False)[0]
    return codes


def number_pairs(first: Indices, second: Indices) -> Indices:
    """Return 0, 1, 2, ... for the distinct pairs of two non-negative numbers."""
    return number(first * (second.max() + 1) + second)


def join(units: Indices, groups: Indices) -> Indices:
    """Merge the units that share a group."""
    n_units = units.max() + 1
    size = n_units + groups.max() + 1
    links = sparse.coo_array((np.ones(len(units), bool), (units, n_units + groups)), (size, size))
    return number(connected_components(links, directed=False)[1][units])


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


class Layout:
    """Where the pixels of a table lie. Synthetic ones have NaN for a position."""

    def __init__(self, X: Any) -> None:
        coords = {
            name: np.asarray(coord)
            for name in ("row", "col", "image", "object")
            if (coord := containers.pixel_coord(X, name)) is not None
            and X.ndim == 2
            and coord.shape == (len(X),)
        }
        if not ({"row", "col"} <= coords.keys() or coords.keys() & {"image", "object"}):
            raise ValueError(
                "SpatialBlockKFold needs a table whose pixels have `row` and `col` coordinates, "
                f"but X is a {type(X).__name__} of shape {np.shape(X)} without them. Make it with "
                "labeled_pixels(image, labels), and put scalers and other stock transformers "
                "inside the model, as they drop coordinates. Where an estimator such as LassoCV or "
                "RFECV drops them itself, give it the folds: cv=list(splitter.split(X, y))."
            )
        if not len(X):
            raise ValueError("X has no pixels to split.")
        zeros = np.zeros(len(X), np.intp)
        rows, cols = coords.get("row", zeros - 1), coords.get("col", zeros - 1)
        self.placed = (rows >= 0) & (cols >= 0)
        self.rows = np.where(self.placed, rows, 0).astype(np.intp)
        self.cols = np.where(self.placed, cols, 0).astype(np.intp)
        self.images = number(coords["image"]) if "image" in coords else zeros
        self.objects = number(coords["object"]) if "object" in coords else None

    def blocks(self, size: int, at_least: int) -> Indices:
        """Return the block of each pixel. An object goes whole to the block of its center."""
        lost = np.count_nonzero(~self.placed)
        if self.objects is None:
            if lost:
                raise ValueError(
                    f"{lost} pixels of X have neither a position nor an object. If they are "
                    "synthetic, put the sampler inside an imbalanced-learn Pipeline, so that it "
                    "runs after the split."
                )
            return self._cells(self.rows // size, self.cols // size)
        objects = number_pairs(self.images, self.objects)
        rows, cols = (
            (np.bincount(objects, axis) // (np.bincount(objects) * size)).astype(np.intp)[objects]
            for axis in (self.rows, self.cols)
        )
        blocks = self._cells(rows, cols)
        return objects if lost or blocks.max() + 1 < at_least else blocks

    def _cells(self, rows: Indices, cols: Indices) -> Indices:
        return number_pairs(self.images * (rows.max() + 1) + rows, cols)

    def raster(self, margin: int) -> tuple[Indices, Indices, int]:
        """Return the placed pixels in raster order, their positions, and the raster's width."""
        height, width = self.rows.max() + 1 + margin, self.cols.max() + 1 + margin
        keys = (self.images * height + self.rows) * width + self.cols
        order = np.flatnonzero(self.placed)
        order = order[np.argsort(keys[order], kind="stable")]
        return order, keys[order], int(width)


class SpatialBlockKFold(BaseCrossValidator):
    """K-fold cross-validation over blocks of an image, whole objects or whole images.

    Neighboring pixels are near copies, so a random split scores a model on what it was trained on.
    This splitter holds out square blocks [1]_ and drops the training pixels around them. It reads
    the ``row``, ``col``, ``image`` and ``object`` coordinates that `labeled_pixels` puts on ``X``.
    Every pixel is tested once, and each class is spread over the folds as evenly as whole blocks
    allow.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds, at least 2.
    block_size : int, default=16
        Side of a block, in pixels. An object goes whole to the block that holds its center; where
        that leaves too few blocks, or pixels have no position, each object is a block of its own.
    buffer : int, default=3
        Training pixels at most this many rows and columns from a test pixel are dropped.
    by : {"auto", "block", "image"}, default="auto"
        What is held out. ``"auto"`` takes whole images if there are at least ``n_splits``.
    random_state : int, Generator, RandomState or None, default=None
        Picks one of many balanced assignments. Every call gives the same folds, also with None,
        so that the candidates of a search are compared on equal terms.

    Notes
    -----
    A score from blocks of one image holds for the rest of that image. Only held-out images speak
    for new ones. A class that lies within one block cannot be learned in the fold that tests it.

    References
    ----------
    .. [1] D. R. Roberts et al., Ecography 40(8), 913-929, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import SpatialBlockKFold, labeled_pixels
    >>> X, y = labeled_pixels(np.ones((1, 8, 3)), [[1, 2, 1, 2, 1, 2, 1, 2]])
    >>> for train, test in SpatialBlockKFold(2, block_size=4, buffer=1).split(X, y):
    ...     print(train, test)
    [5 6 7] [0 1 2 3]
    [0 1 2] [4 5 6 7]
    """

    __metadata_request__split: dict[str, Any] = {"groups": True}  # noqa: RUF012
    shuffle = False  # tells the halving searches that every call gives the same folds

    def __init__(
        self,
        n_splits: int = 5,
        *,
        block_size: int = 16,
        buffer: int = 3,
        by: Literal["auto", "block", "image"] = "auto",
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        check_number("n_splits", n_splits, 2, integer=True)
        check_number("block_size", block_size, 1, integer=True)
        check_number("buffer", buffer, 0, integer=True)
        check_choice("by", by, ("auto", "block", "image"))
        self.n_splits = n_splits
        self.block_size = block_size
        self.buffer = buffer
        self.by = by
        self.random_state = random_state

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training and test indices of each fold.

        Parameters
        ----------
        X : DataArray of shape (n_pixels, n_bands)
            A table from `labeled_pixels`, or some of its rows.
        y : array-like of shape (n_pixels,), optional
            Classes to balance. Continuous and multi-output targets are not balanced.
        groups : array-like of shape (n_pixels,), optional
            Further sets of pixels that stay whole, such as all scans of one plant.
        """
        layout = Layout(X)
        check_consistent_length(X, y, groups)
        names, classes = _classes(y, len(X))
        by_image = self.by == "image" or (
            self.by == "auto" and layout.images.max() + 1 >= self.n_splits
        )
        units = layout.images if by_image else layout.blocks(self.block_size, self.n_splits)
        if groups is not None:
            units = join(units, number(groups))
        if units.max() + 1 < self.n_splits:
            kind, remedy = (
                ("images", "by='block'") if by_image else ("blocks", "a lower block_size")
            )
            raise ValueError(
                f"n_splits={self.n_splits} exceeds the {units.max() + 1} separate {kind} that hold "
                f"the pixels of X; choose fewer splits or {remedy}."
            )
        seed: Any = 0 if self.random_state is None else copy.deepcopy(self.random_state)
        folds = balanced_folds(units, classes, self.n_splits, np.random.default_rng(seed))
        if by_image:
            _warn_of_unlearnable(names, classes, folds)
        reach = 0 if by_image else min(self.buffer, max(layout.rows.max(), layout.cols.max()))
        order, keys, width = layout.raster(reach)
        for fold in range(self.n_splits):
            test = folds == fold
            train = ~test
            train[order[within_reach(keys, keys[test[order]], width, int(reach))]] = False
            if not train.any():
                raise ValueError(
                    f"buffer={self.buffer} leaves no training pixel in fold {fold}; choose a "
                    f"smaller buffer, or a block_size above {self.block_size}."
                )
            yield np.flatnonzero(train), np.flatnonzero(test)


def _classes(y: ArrayLike | None, n_pixels: int) -> tuple[NDArray[Any], Indices]:
    """Return the classes and each pixel's index into them; no names where y holds no classes."""
    values = np.asarray(y)
    if y is None or values.size != n_pixels or (values.dtype.kind == "f" and (values % 1).any()):
        return np.array([]), np.zeros(n_pixels, np.intp)
    codes, names = pd.factorize(values.ravel(), use_na_sentinel=False)
    return names, codes


def _warn_of_unlearnable(names: NDArray[Any], classes: Indices, folds: Indices) -> None:
    spread = np.count_nonzero(sparse.csr_array((folds + 1, (classes, folds))).toarray(), axis=1)
    if len(names) and (alone := names[spread == 1].tolist()):
        warn(
            f"{len(alone)} classes, such as {alone[:5]}, occur only in the images of one fold, so "
            "they cannot be learned when they are tested. Add images of them, or choose "
            "by='block' for a score that holds within these images only.",
        )
