"""The sets of pixels that a split keeps whole: images, objects, regions or blocks."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skhyper._core import Bands, Cube, Ints, Spectra, containers

from ._folds import Indices
from ._regions import regions

_COORDS = ("row", "col", "image", "object", "region", "scene")
_DOMINANT_SHARE = 0.8
_FEWEST = 5  # small units are not pooled if that would leave fewer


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


def has_positions(X: Any) -> bool:
    """Tell whether a table says where its pixels lie, or to which object or image they belong."""
    found = _coords(X)
    return bool({"row", "col"} <= found.keys() or found.keys() & {"image", "object"})


def places_of(table: Spectra, rows: Ints) -> Cube:
    """Return a table with the coordinates of some rows and no values; None without positions."""
    coords = {name: one[rows] for name in _COORDS if (one := table.coord(name)) is not None}
    places = Bands(1).label(np.full((len(rows), 1), np.nan), **coords)
    return places if has_positions(places) else None


def _coords(X: Any) -> dict[str, NDArray[Any]]:
    return {
        name: np.asarray(coord)
        for name in _COORDS
        if (coord := containers.pixel_coord(X, name)) is not None
        and X.ndim == 2
        and coord.shape == (len(X),)
    }


def _counts(units: Indices, classes: Indices) -> Any:
    """Return how many pixels of each class each unit holds, as a sparse matrix."""
    counts = sparse.coo_array((np.ones(len(units)), (units, classes)))
    counts.sum_duplicates()
    return counts


def spread_over(units: Indices, classes: Indices) -> Indices:
    """Return for each class the number of units in which it occurs."""
    return np.bincount(_counts(units, classes).col)


class Positions:
    """Where the pixels of a table lie. Synthetic ones have NaN for a position."""

    def __init__(self, X: Any) -> None:
        coords = _coords(X)
        if not has_positions(X):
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
        self._regions = coords.get("region")
        self._scenes = number(coords["scene"]) if "scene" in coords else None

    def with_whole_objects(self, units: Indices) -> Indices:
        """Merge the units that share an object, which may lie in several images of a scene."""
        if self._scenes is None or self.objects is None:
            return units
        return join(units, number_pairs(self._scenes, self.objects))

    def blocks(self, size: int, at_least: int) -> Indices:
        """Return the block of each pixel. An object goes whole to the block of its center."""
        if self.objects is None:
            self._require_places()
            return self._cells(self.rows // size, self.cols // size)
        objects = number_pairs(self.images, self.objects)
        blocks = self._cells(
            *(self._centers(objects, axis) // size for axis in (self.rows, self.cols))
        )
        return objects if not self.placed.all() or blocks.max() + 1 < at_least else blocks

    def areas(self, size: int, classes: Indices, pool: bool) -> tuple[Indices, Indices]:
        """Return the object or region of each pixel, and the classes that had to be cut.

        With `pool`, small ones go together with the block of their center. A region that holds most
        of a class is cut into blocks, or that class could not be learned when it is tested.
        """
        cut, lone = np.zeros(len(classes), bool), np.empty(0, np.intp)
        if self.objects is not None:
            areas = number_pairs(self.images, self.objects)
        else:
            self._require_places()
            areas = self._connected(classes)
            counts = _counts(areas, classes)
            dominant = counts.data > _DOMINANT_SHARE * np.bincount(classes)[counts.col]
            cut, lone = np.isin(areas, counts.row[dominant]), np.unique(counts.col[dominant])
        if not self.placed.all():
            return areas, lone
        places = (
            np.where(cut, axis, self._centers(areas, axis)) for axis in (self.rows, self.cols)
        )
        blocks = areas.max() + 1 + self._cells(*(place // size for place in places))
        small = 4 * np.bincount(areas)[areas] < size**2
        if pool and (units := number(np.where(cut | small, blocks, areas))).max() >= _FEWEST - 1:
            return units, lone
        return number(np.where(cut, blocks, areas)), lone

    def _require_places(self) -> None:
        if lost := np.count_nonzero(~self.placed):
            raise ValueError(
                f"{lost} pixels of X have neither a position nor an object. If they are synthetic, "
                "put the sampler inside an imbalanced-learn Pipeline, so that it runs after the "
                "split."
            )

    def _connected(self, classes: Indices) -> Indices:
        if self._regions is not None:
            return number_pairs(self.images, number(self._regions))
        order, keys, width = self.raster(1)
        places, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        found = np.empty(len(order), np.intp)
        shape = int(places[-1]) // width + 1, width
        found[order] = regions(places, shape, classes[order][first])[inverse]
        return found

    @staticmethod
    def _centers(units: Indices, axis: Indices) -> Indices:
        return (np.bincount(units, axis) // np.bincount(units)).astype(np.intp)[units]

    def _cells(self, rows: Indices, cols: Indices) -> Indices:
        return number_pairs(self.images * (rows.max() + 1) + rows, cols)

    def raster(self, margin: int) -> tuple[Indices, Indices, int]:
        """Return the placed pixels in raster order, their positions, and the raster's width."""
        height, width = self.rows.max() + 1 + margin, self.cols.max() + 1 + margin
        keys = (self.images * height + self.rows) * width + self.cols
        order = np.flatnonzero(self.placed)
        order = order[np.argsort(keys[order], kind="stable")]
        return order, keys[order], int(width)
