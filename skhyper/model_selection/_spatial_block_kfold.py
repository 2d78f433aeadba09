"""Cross-validation that keeps neighboring pixels on one side of each split."""

import copy
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator, GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import check_consistent_length

from skhyper._core import Labels, SpectralEstimator, check_choice, check_number, warn

from ._folds import Indices, balanced_folds, checked_folds, within_reach
from ._units import Positions, has_positions, join, number, places_of, spread_over

# True within `evaluate`'s folds, where a search would repeat the warning of the outer split.
IS_INNER = ContextVar("IS_INNER", default=False)


class _Units(NamedTuple):
    """What stays whole: its kind, that of each pixel, and the classes whose region was cut."""

    kind: str
    of_pixels: Indices
    cut: Indices
    positions: Positions
    names: NDArray[Any]
    classes: Indices


class SpatialBlockKFold(BaseCrossValidator):
    """K-fold cross-validation on images, objects or fields that the model has not seen.

    The pixels of one field are near copies, so a split that divides it scores a model on what it
    was trained on [1]_. This splitter holds out the largest unit that the data allow, by the
    coordinates that `labeled_pixels` puts on X:

    - whole images, where most classes occur in more than one (those that share a polygon count
      as one);
    - else whole objects, where X has them;
    - else whole regions, the connected areas of one label. One that holds over four fifths of its
      class is cut into blocks, and one warning names such classes.

    Every pixel is tested once, and each class is spread over the folds as evenly as the units
    allow. The unit does not depend on `n_splits`, so nested folds agree.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds, at least 2. With fewer images, objects or regions there are fewer.
    block_size : int, default=16
        Side of a block, in pixels. Objects and regions under a quarter of its area stay together
        with the others in their block.
    buffer : int, default=3
        Training pixels at most this many rows and columns from a test pixel are dropped.
    by : {"auto", "image", "region", "block"}, default="auto"
        What is held out; ``"region"`` takes objects where there are any. ``"block"`` cuts fields,
        and so scores only the filling in of fields that have labels elsewhere.
    random_state : int, Generator, RandomState or None, default=None
        Picks one of many balanced assignments. Every call gives the same folds, also with None,
        so that the candidates of a search are compared on equal terms.

    References
    ----------
    .. [1] D. R. Roberts et al., Ecography 40(8), 913-929, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import SpatialBlockKFold, labeled_pixels
    >>> X, y = labeled_pixels(np.ones((1, 8, 3)), [[1, 1, 2, 2, 1, 1, 2, 2]])
    >>> for train, test in SpatialBlockKFold(2, buffer=0).split(X, y):
    ...     print(sorted(y[test].tolist()), np.isin(X.region[test], X.region[train]).any())
    [1, 1, 2, 2] False
    [1, 1, 2, 2] False
    """

    __metadata_request__split: dict[str, Any] = {"groups": True}  # noqa: RUF012
    shuffle = False  # tells the halving searches that every call gives the same folds

    # For the estimators of other subpackages that validate themselves.
    _places_of = staticmethod(places_of)
    _checked_folds = staticmethod(checked_folds)

    def __init__(
        self,
        n_splits: int = 5,
        *,
        block_size: int = 16,
        buffer: int = 3,
        by: Literal["auto", "image", "region", "block"] = "auto",
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        check_number("n_splits", n_splits, 2, integer=True)
        check_number("block_size", block_size, 1, integer=True)
        check_number("buffer", buffer, 0, integer=True)
        check_choice("by", by, ("auto", "image", "region", "block"))
        self.n_splits = n_splits
        self.block_size = block_size
        self.buffer = buffer
        self.by = by
        self.random_state = random_state
        self._knows_regions = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["by"] == "auto" and "_knows_regions" not in state:  # "auto" meant other folds
            raise SpectralEstimator._old_pickle("SpatialBlockKFold")
        vars(self).update(state)

    def _units(self, X: Any, y: ArrayLike | None, groups: ArrayLike | None) -> _Units:
        positions = Positions(X)
        check_consistent_length(X, y, groups)
        names, classes = _classes(y, len(X))
        images, cut = positions.images, np.empty(0, np.intp)
        images = images if self.by == "image" else positions.with_whole_objects(images)
        shared = spread_over(images, classes) > 1 if images.any() else np.zeros(1)
        if self.by == "image" or (self.by == "auto" and shared.mean() > 0.5):
            kind, units = "images", images
        elif self.by == "block":
            kind, units = "blocks", positions.blocks(self.block_size, self.n_splits)
        else:
            kind = "regions" if positions.objects is None else "objects"
            # Pooling by block would chain the given groups together.
            units, cut = positions.areas(self.block_size, classes, pool=groups is None)
        units = units if kind == "images" else positions.with_whole_objects(units)
        n_apart = units.max() + 1
        units = units if groups is None else join(units, number(groups))
        if n_apart > 1 and not units.any():
            raise ValueError(
                f"The groups and the {kind} of X overlap so that they tie all pixels together, and "
                "none can be held out; give other groups, or cv=GroupKFold() to follow them alone."
            )
        if kind == "blocks" and units.max() + 1 < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} exceeds the {units.max() + 1} separate blocks that hold "
                "the pixels of X; choose fewer splits or a lower block_size."
            )
        if not units.any():
            remedy = {"images": "choose by='region'", "regions": "lower block_size"}
            raise ValueError(
                f"All pixels of X lie in one {kind[:-1]}, so none can be held out; label more "
                f"{kind}, or {remedy.get(kind, 'give another cv')}."
            )
        return _Units(kind, units, cut, positions, names, classes)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds: `n_splits`, or fewer if X has fewer units."""
        if X is None or self.by == "block":
            return self.n_splits
        return min(self.n_splits, int(self._units(X, y, groups).of_pixels.max()) + 1)

    def held_out(self, X: Any, y: Any = None, groups: Any = None) -> tuple[str, list[Any]]:
        """Return what is held out, such as "regions", and the classes whose region is cut."""
        units = self._units(X, y, groups)
        return units.kind, sorted(units.names[units.cut].tolist()) if len(units.names) else []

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
        units = self._units(X, y, groups)
        n_folds, positions = min(self.n_splits, int(units.of_pixels.max()) + 1), units.positions
        seed: Any = 0 if self.random_state is None else copy.deepcopy(self.random_state)
        folds = balanced_folds(units.of_pixels, units.classes, n_folds, np.random.default_rng(seed))
        if units.kind != "blocks" and not IS_INNER.get():
            _warn_of_lone_classes(units, folds)
        widest = max(positions.rows.max(), positions.cols.max())
        reach = 0 if units.kind == "images" else min(self.buffer, widest)
        order, keys, width = positions.raster(reach)
        for fold in range(n_folds):
            test = folds == fold
            train = ~test
            train[order[within_reach(keys, keys[test[order]], width, int(reach))]] = False
            if not train.any():
                raise ValueError(
                    f"buffer={self.buffer} leaves no training pixel in fold {fold}; choose a "
                    f"smaller buffer, or a block_size above {self.block_size}."
                )
            yield np.flatnonzero(train), np.flatnonzero(test)

    @staticmethod
    def _inner_splits(cv: Any, X: Any, classes: ArrayLike, groups: Any) -> list[Any]:
        """Return the folds of `evaluate` with no warning, for an estimator that tests itself."""
        if (
            cv is None and groups is None and not has_positions(X)
        ):  # a small class makes fewer folds
            cv = int(np.clip(np.unique(classes, return_counts=True)[1].min(), 2, 5))
        token = IS_INNER.set(True)
        try:
            return list(splitter_for(cv, X, classes, groups, True).split(X, classes, groups))
        finally:
            IS_INNER.reset(token)


def splitter_for(cv: Any, X: Any, y: ArrayLike, groups: Any, classifies: bool) -> Any:
    """Return the splitter that `cv` stands for; by default one that suits X."""
    if cv is None or isinstance(cv, Integral):
        n_splits = 5 if cv is None else int(cv)
        if has_positions(X):
            return SpatialBlockKFold(n_splits)
        if groups is not None:  # as with images, fewer groups make fewer folds
            n_splits = min(n_splits, max(int(number(groups).max()) + 1, 2))
            return (StratifiedGroupKFold if classifies else GroupKFold)(n_splits)
    return check_cv(cv, y, classifier=classifies)


def _classes(y: ArrayLike | None, n_pixels: int) -> tuple[NDArray[Any], Indices]:
    """Return the classes and each pixel's index into them; no names where y holds no classes."""
    values = np.asarray(y)
    if y is None or values.size != n_pixels or not Labels.of(values, background=None).are_classes:
        return np.array([]), np.zeros(n_pixels, np.intp)
    codes, names = pd.factorize(values.ravel(), use_na_sentinel=False)
    return names, codes


def _warn_of_lone_classes(units: _Units, folds: Indices) -> None:
    if not len(units.names):
        if len(units.cut):
            warn(
                "Most pixels lie in one region, which is cut into blocks, so the score is too high."
            )
        return
    alone = np.setdiff1d(np.flatnonzero(spread_over(folds, units.classes) == 1), units.cut)
    cut, alone_names = (sorted(units.names[index].tolist())[:20] for index in (units.cut, alone))
    sentences = [
        f"The classes {cut} lie mostly in one region each, which is cut into blocks, so their "
        "scores hold for that region alone." * bool(cut),
        f"The classes {alone_names} occur only in the {units.kind} of one fold, so they cannot be "
        "learned when they are tested." * bool(alone_names),
    ]
    if any(sentences):
        remedy = ", or choose by='block' for a score that holds within them only" * bool(
            alone_names
        )
        warn(f"{' '.join(filter(None, sentences))} Label more {units.kind} of them{remedy}.")
