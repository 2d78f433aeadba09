"""The owner of labels: which pixels have one, whether they are classes, and object ids."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from ._bands import Bands
from ._checks import warn
from ._legend import Legend
from ._origin import Origin
from ._spectra import BLOCK_VALUES, Spectra
from ._types import Array, Bools, Ints
from ._values import Packing, working_dtype
from .containers import attrs_of, is_dataarray, pixel_coord


def _flat(y: Any, spectra: Spectra | None, name: str, per_frame: bool) -> Array:
    if spectra is None:
        return y if np.ma.isMaskedArray(y) else np.asarray(y)
    if not is_dataarray(y) and not np.ma.isMaskedArray(y):
        y = np.asarray(y)
    if y.shape == (*spectra.shape, 1) and not is_dataarray(y):
        y = y[..., 0]
    return spectra.align(y, name, per_frame=per_frame)


def _present(flat: Array, absent: list[Any]) -> Bools:
    """Tell which values are not masked, NaN, empty text or among `absent`."""
    values, known = np.ma.getdata(flat, subok=False), ~np.ma.getmaskarray(flat)
    kind = values.dtype.kind
    if kind == "O":
        import pandas as pd

        known &= ~pd.isna(values)
        values = np.where(known, values, "")  # pandas.NA cannot be compared
    elif kind == "f":
        known &= ~np.isnan(values)
    if kind in "OSUT":
        known &= values != (b"" if kind == "S" else "")
    for value in absent if kind != "b" else ():  # `labels == 3` keeps the no-data of labels
        if kind == "O" or isinstance(value, str | bytes) == (kind in "SUT"):
            with np.errstate(over="ignore", invalid="ignore"):
                # A header prints a value such as the lowest float32 with six digits.
                rounded = kind == "f" and abs(value) > 1e9
                known &= np.abs(values / value - 1) > 1e-5 if rounded else values != value
    return np.asarray(known)


def _are_small(values: Array) -> bool:
    """Tell whether labels can index a short table, which is far quicker than sorting them."""
    whole = values.dtype.kind in "iu" and np.can_cast(values.dtype, np.intp) and len(values) > 0
    return bool(whole and values.min() >= 0 and values.max() < 2**12)


def _distinct(values: Array) -> Array:
    if _are_small(values):
        return np.flatnonzero(np.bincount(values)).astype(values.dtype)
    return np.unique(values)


def _index_in(classes: Array, values: Array) -> Ints:
    if _are_small(classes):
        return np.searchsorted(classes, np.arange(int(classes[-1]) + 1)).take(values)
    return np.searchsorted(classes, values)


@dataclass(frozen=True, eq=False)
class Labels:
    """A label map or a table's target, with what it declares. Make one with `of`.

    Masked values, NaN, empty text and declared no-data are always unlabeled. In a map of whole
    numbers so is 0, unless the map's legend makes it a class.

    Attributes
    ----------
    values : ndarray
        Meaningful only where `known`.
    known : ndarray of bool
    legend : Legend
    zero_is_open : bool
        Whether this is a map of whole numbers that does not say what its 0 means.
    """

    values: Array
    known: Bools
    legend: Legend
    zero_is_open: bool = False

    @classmethod
    def of(
        cls,
        y: Any,
        spectra: Spectra | None = None,
        *,
        background: Any = "auto",
        name: str = "y",
        per_frame: bool = False,
    ) -> "Labels":
        """Read labels, flat and in the order of the pixels of `spectra`, or else in their shape.

        `background` is one more label that means unlabeled; None for none, "auto" for the rule on
        0, and "declared" for that rule only as far as the legend settles it.
        """
        attrs, flat, legend = attrs_of(y), _flat(y, spectra, name, per_frame), Legend.of(y)
        no_data = Packing.no_data_of(attrs)
        absent = [value for value in (*no_data, legend.fill, legend.unknown) if value is not None]
        if spectra is not None:
            cls.check_order(y, spectra)
        labels = cls(np.ma.getdata(flat, subok=False), _present(flat, absent), legend)
        if labels.values.dtype.kind in "fiu":
            scaling = {key: attrs[key] for key in attrs if not Packing.no_data_of({key: 0})}
            # Of one band picked from a file, its number tells which of the scales is its own.
            band = np.ravel(y.coords["band"]) if is_dataarray(y) and "band" in y.coords else ()
            one = Bands(1, {"band": (np.asarray(band), {})} if len(band) == 1 else {})
            if packing := Packing.of(scaling, one, labels.values.dtype):
                measured = labels.values.astype(working_dtype(labels.values.dtype), order="C")
                packing.apply(measured.reshape(-1, 1))
                labels = cls(measured, labels.known, Legend())
                background = None if background in ("auto", "declared") else background
        if isinstance(background, str) and background in ("auto", "declared"):
            is_map = spectra is None or not spectra.is_table
            numbered = is_map and labels.values.dtype.kind in "fiu" and labels.are_classes
            counts = legend.counts_zero(bool(no_data)) if numbered else True
            if counts is None and background == "declared":
                labels = replace(labels, zero_is_open=True)
            elif not counts:
                labels = replace(labels, known=labels.known & (labels.values != 0))
        elif background is not None and labels.values.dtype != bool:
            labels = replace(labels, known=labels.known & _present(flat, [background]))
        if legend.names and not (labels.are_classes and legend.covers(labels.classes)):
            warn(
                f"The class names of {name} do not cover its values, as after arithmetic on a "
                "label map, so its names and colors are not used."
            )
            labels = replace(labels, legend=replace(legend, names={}, colors={}))
        return labels

    @classmethod
    def for_fit(
        cls,
        y: Any,
        spectra: Spectra,
        estimator: object,
        zero: bool = False,
        among: Bools | None = None,
    ) -> "Labels":
        """Read the classes that an estimator is to learn, in all pixels or `among` some.

        `zero` says that a map's 0 is one of them.
        """
        if y is None:
            raise ValueError(
                f"{type(estimator).__name__} requires y to be passed, but the target y is None."
            )
        if spectra.is_table and np.asarray(y).ndim == 2:
            y = column_or_1d(y, warn=True)
        labels = cls.of(y, spectra, background=None if zero else "declared")
        labels = labels if among is None else replace(labels, known=labels.known & among)
        if labels.values.dtype == object:
            odd = [
                label for label in set(labels.values[labels.known]) if not isinstance(label, str)
            ]
            if odd:
                raise ValueError(
                    f"Unknown label type: y holds Python objects such as {odd[0]!r}; convert them "
                    "with y.astype(float) or y.astype(str)."
                )
        if labels.classes.dtype.kind == "f" and np.isinf(labels.classes).any():
            raise ValueError("Input y contains infinity; use NaN for pixels with no label.")
        if not labels.are_classes:
            raise ValueError("Unknown label type: continuous. y must hold class labels.")
        labels.refuse_open_zero(labels.classes)
        return labels

    def refuse_open_zero(self, classes: Array) -> None:
        """Refuse to learn 0 beside two or more classes, where the map does not say it is one."""
        if self.zero_is_open and len(classes) > 2 and 0 in classes:
            raise ValueError(
                "The label map holds 0 beside other classes, and does not say whether 0 is one. If "
                "it means unlabeled, fit on *labeled_pixels(X, y, background=0); if it is a class, "
                "on *labeled_pixels(X, y, background=None)."
            )

    @staticmethod
    def check_order(y: Any, spectra: Spectra) -> None:
        """Refuse lab values whose index lists the objects of X in another order than its rows."""
        index: Any = getattr(y, "index", None)
        if not hasattr(index, "to_numpy") or not spectra.is_table:
            return
        if (objects := spectra.coord("object")) is None:
            return
        ours, theirs = objects.tolist(), list(index)
        if theirs not in (ours, list(range(len(theirs)))) and set(theirs) == set(ours):
            raise ValueError(
                "The index of y lists the objects of X, but not as its rows do. Pass y.loc["
                "X.object.values] to match them by object, or y.to_numpy() to match by position."
            )

    @staticmethod
    def legend_of(y: Any, spectra: Spectra) -> Legend:
        """Return the names and colors of a map, or of the maps that a table was labeled from."""
        origin = Origin.of(spectra.source)
        legend = Legend.of(y)
        if origin is not None and not (legend.names or legend.colors):
            legend = origin.legend_for(spectra, y)
        return Legend(legend.names, legend.colors)

    @cached_property
    def are_classes(self) -> bool:
        """Whether the labels are classes (text or whole numbers), and not measurements."""
        if self.values.dtype.kind != "f":
            return True
        return bool(((self.values == np.round(self.values)) | ~self.known).all())

    @cached_property
    def classes(self) -> Array:
        """The distinct labels, sorted."""
        values, known = self.values.reshape(-1), self.known.reshape(-1)
        spans = [slice(k, k + BLOCK_VALUES) for k in range(0, max(len(values), 1), BLOCK_VALUES)]
        return np.unique(np.concatenate([_distinct(values[span][known[span]]) for span in spans]))

    @cached_property
    def codes(self) -> Ints:
        """Each pixel's index into `classes`; -1 where it has no label."""
        values, known = self.values.reshape(-1), self.known.reshape(-1)
        codes = np.full(len(values), -1, np.min_scalar_type(-len(self.classes) - 1))
        for start in range(0, len(values), BLOCK_VALUES):
            span = slice(start, start + BLOCK_VALUES)
            own = slice(None) if known[span].all() else known[span]
            codes[span][own] = _index_in(self.classes, values[span][own])
        return codes.reshape(self.values.shape)

    @staticmethod
    def even_sample(codes: Ints, most: int, seed: Any = 0) -> Ints:
        """Draw at most so many rows, from the classes in turn, so that rare ones stay whole."""
        if len(codes) <= most:
            return np.arange(len(codes))
        order = np.random.default_rng(seed).permutation(len(codes))
        order, counts = order[np.argsort(codes[order], kind="stable")], np.bincount(codes)
        turns = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.sort(order[np.argsort(turns, kind="stable")[:most]])

    @staticmethod
    def warn_of_lost(classes: Array) -> None:
        """Warn of classes that have labels but not one valid pixel."""
        if len(classes):
            warn(
                f"Every pixel of the classes {classes[:8].tolist()} is missing (NaN, infinite or "
                "masked in some band), so they cannot be learned. Drop the bands at fault with "
                "BandSelector."
            )

    @classmethod
    def mask(cls, mask: Any, spectra: Spectra) -> Bools:
        """Return a mask flat: true where it has a value other than 0."""
        flat = _flat(mask, spectra, "mask", per_frame=True)
        fill = [value for value in [Legend.of(mask).fill] if value is not None]
        known = _present(flat, [*Packing.no_data_of(attrs_of(mask)), *fill])
        return np.asarray(known & (np.ma.getdata(flat) != 0))

    @classmethod
    def objects(cls, ids: Any, spectra: Spectra, name: str = "objects") -> Array | None:
        """Return each pixel's object, from `ids` or the ``object`` coordinate; None if neither.

        In an image, 0 stands for no object, and so do negative, missing and no-data values. In a
        table every id is an object, and may be text.
        """
        ids = pixel_coord(spectra.source, "object") if ids is None else ids
        if ids is None:
            return None
        flat = _flat(ids, spectra, name, per_frame=True)
        fill = [value for value in [Legend.of(ids).fill] if value is not None]
        values = np.ma.getdata(flat, subok=False)
        if spectra.is_table:
            if not _present(flat, []).all():
                raise ValueError("Some pixels have no object id; give them one, or leave them out.")
            return values
        known = _present(flat, [*Packing.no_data_of(attrs_of(ids)), *fill])
        if values.dtype.kind not in "iuf" or (
            values.dtype.kind == "f" and (values[known] % 1).any()
        ):
            raise ValueError(
                f"{name} holds {values.dtype} values; give each object its own positive integer, "
                "as ObjectSegmenter and scipy.ndimage.label do, and 0 to the background."
            )
        known &= values > 0
        fits = np.max(values, where=known, initial=0) < 2**30  # a large map takes half the memory
        return np.where(known, values, 0).astype(np.int32 if fits else np.int64, copy=False)
