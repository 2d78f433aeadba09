"""Pixels grouped by object, and tables of spectra that stand for objects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from . import _draw, containers
from ._kernel import valid_pixels
from ._origin import Origin
from ._spectra import Spectra
from ._threads import run_parallel
from ._types import Array, Bools, Cube, Floats, Ints

_CHECKED_VALUES = 2**21
POSITIONS = ("row", "col", "x", "y")


def _numbered(ids: Array, name: str) -> Ints:
    """Return the rank of each id among the distinct ones."""
    import pandas as pd

    if np.ma.is_masked(ids) or pd.isna(ids).any():
        raise ValueError(f"Some pixels have no {name} id; give them one, or leave them out.")
    ranks: Ints = pd.factorize(np.asarray(ids), sort=True)[0]
    return ranks


@dataclass(frozen=True, eq=False)
class Objects:
    """The valid pixels of an input, grouped by object. No object is empty.

    Attributes
    ----------
    pixels : ndarray of shape (n, n_bands)
        A table that holds them, perhaps among others.
    origins : ndarray of shape (n,)
        The flat position in the input of each row of `pixels`.
    members : ndarray of shape (n_members,)
        The objects' rows in `pixels`, object after object.
    bounds : ndarray of shape (n_objects + 1,)
        Where each object starts in `members`, and where the last one ends.
    """

    pixels: Floats
    origins: Ints
    members: Ints
    bounds: Ints

    HOW_TO_GIVE: ClassVar = (
        "Label X with labeled_pixels(..., objects=...) or as_spectra(X, objects=...). groups= "
        "serves too, but a search or pipeline hands it on only under metadata routing. Stock "
        "transformers and wrappers such as SMOTE, Bagging and RFECV strip the ids: wrap a "
        "transformer in Pixelwise, and put the others inside ObjectClassifier."
    )
    random_keys = staticmethod(_draw.random_keys)
    batches = staticmethod(_draw.batches)
    means = _draw.means
    bootstrap_means = _draw.bootstrap_means
    random_reflectance = _draw.random_reflectance

    @staticmethod
    def number(spectra: Spectra, ids: Array) -> Ints:
        """Return a number for each pixel's object, and -1 for the background of an image.

        Pixels of different images are never one object, even where their ids agree.
        """
        numbers = _numbered(ids, "object")
        images = spectra.coord("image")
        if images is not None:
            numbers = _numbered(
                numbers + _numbered(images, "image") * (numbers.max() + 1), "object"
            )
        return numbers if spectra.is_table else np.where(ids == 0, -1, numbers)

    @classmethod
    def of(cls, spectra: Spectra, numbers: Ints) -> "Objects":
        """Group the pixels by `numbers`, leaving out missing pixels and negative numbers."""
        if numbers.min() >= 0:
            origins, pixels = np.arange(len(numbers)), spectra.read()
        else:
            origins = np.flatnonzero(numbers >= 0)
            pixels = spectra.take(origins) if len(origins) else spectra.read(0, 0)
            numbers = numbers[origins]
        parts = np.array_split(pixels, pixels.size // _CHECKED_VALUES + 1)
        valid = np.concatenate(run_parallel(valid_pixels, parts))
        members = np.argsort(numbers, kind="stable")
        if not valid.all():
            members, numbers = members[valid[members]], numbers[valid]
        sizes = np.bincount(numbers)
        return cls(pixels, origins, members, np.append(0, np.cumsum(sizes[sizes > 0])))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, span: slice) -> "Objects":
        bounds = self.bounds[span.start : span.stop + 1]
        members = self.members[bounds[0] : bounds[-1]]
        return replace(self, members=members, bounds=bounds - bounds[0])

    def only(self, chosen: Bools) -> "Objects":
        """Return the objects that `chosen` flags."""
        members = self.members[np.repeat(chosen, self.sizes)]
        return replace(self, members=members, bounds=np.append(0, np.cumsum(self.sizes[chosen])))

    @cached_property
    def positions(self) -> Ints:
        """The flat position in the input of each member."""
        return self.origins[self.members]

    @property
    def sizes(self) -> Ints:
        """The number of pixels in each object."""
        return np.diff(self.bounds)

    @property
    def firsts(self) -> Ints:
        """The flat position in the input of each object's first pixel."""
        return self.origins[self.members[self.bounds[:-1]]]

    def strays(self, values: Array) -> Ints:
        """Return the members whose entry in `values` differs from their object's first."""
        return np.flatnonzero(values[self.positions] != np.repeat(values[self.firsts], self.sizes))

    def table(self, spectra: Spectra, values: Floats, sources: Ints, synthetic: Bools) -> Cube:
        """Return `values` as a table of the input's kind, labeled as the pixels in `sources`.

        A `synthetic` row has only the labels that hold for its whole object. Others, and positions,
        are NaN there, and are dropped if no row has them.
        """
        return _as_table(spectra, self, values, sources, synthetic)

    def check_one_label(self, ids: Array, classes: Array, codes: Ints) -> None:
        """Raise if some object has pixels of two classes."""
        strays = self.strays(codes)
        if len(strays):
            mixed = np.unique(np.searchsorted(self.bounds, strays, side="right") - 1)
            own = self[mixed[0] : mixed[0] + 1].positions
            others = f" (as have {len(mixed) - 1} more objects)" * (len(mixed) > 1)
            raise ValueError(
                f"Object {ids[own[0]]} has more than one label{others}: "
                f"{classes[np.unique(codes[own])].tolist()}. Give each object one label, and "
                "objects that touch or come from different images ids of their own."
            )


def _pixel_labels(spectra: Spectra) -> dict[Any, dict[Any, Any]]:
    """Return the name and the attributes of each label that the input has for its pixels."""
    X = spectra.source
    if not containers.is_dataarray(X):
        levels = X.index.names if hasattr(X, "iloc") else ()
        return {name: {} for name in levels if name is not None}
    *leading, band = containers.ordered_dims(X)
    given: dict[Any, dict[Any, Any]] = {} if spectra.coord("object") is None else {"object": {}}
    return given | {
        name: coord.attrs
        for name, coord in X.coords.variables.items()
        if coord.dims and band not in coord.dims and (name not in leading or name in POSITIONS)
    }


def _row_labels(
    spectra: Spectra, objects: Objects, sources: Ints, synthetic: Bools
) -> dict[Any, Any]:
    """Return the labels of a new table's rows, as xarray variables."""
    import xarray as xr

    all_real = not synthetic.any()
    labels = {}
    for name, attrs in _pixel_labels(spectra).items():
        values = spectra.coord(name)
        assert values is not None
        known = xr.Variable("pixel", values[sources], attrs)
        if all_real or (name not in POSITIONS and not len(objects.strays(values))):
            labels[name] = known
        elif not synthetic.all():
            labels[name] = known.where(xr.Variable("pixel", ~synthetic))
    return labels


def _as_table(
    spectra: Spectra, objects: Objects, values: Floats, sources: Ints, synthetic: Bools
) -> Cube:
    X = spectra.source
    if containers.is_dataarray(X):
        coords = {name: coord for name, coord in X.coords.variables.items() if not coord.dims}
        coords |= {name: ("band", *coord) for name, coord in spectra.bands.coords.items()}
        coords |= _row_labels(spectra, objects, sources, synthetic)
        if len(spectra.shape) == 2:  # what `labeled_pixels` would give
            for name in () if synthetic.any() else ("row", "col"):
                coords[name] = ("pixel", spectra.position(name, sources))
        attrs = containers.attrs_after(X, same_values=True, same_bands=True)
        attrs |= {} if spectra.is_table else {"image_shape": spectra.shape[-2:]}
        table = type(X)(values, coords, ("pixel", "band"), X.name, attrs)
        origin = Origin((spectra,)) if len(spectra.shape) == 2 else Origin.of(X)
        return table if origin is None else origin.attach(table)
    if spectra.bands.names is None:
        return values
    if not hasattr(X, "iloc"):  # polars
        return type(X)(values, schema=X.columns, orient="row")
    frame = type(X)(values, columns=X.columns, copy=False)
    frame.attrs = containers.attrs_after(X, same_values=True, same_bands=True)
    if levels := _row_labels(spectra, objects, sources, synthetic):
        import pandas as pd

        index = pd.MultiIndex.from_arrays([it.values for it in levels.values()], names=list(levels))
        frame.index = index if len(levels) > 1 else index.get_level_values(0)
    return frame
