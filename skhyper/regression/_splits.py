"""Which pixels each fold of a validation tests, and which it keeps out of training."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from skhyper._core import Array, Bools, Cube, Ints, Labels, Spectra, containers
from skhyper.model_selection import SpatialBlockKFold, labeled_pixels

PLAIN_FOLDS = 10

# A fold's test pixels, and the further ones that it does not train on, such as a buffer.
Split = tuple[Ints, Ints]


def _runs(classes: Ints, groups: Array | None, n_folds: int) -> Ints:
    """Return the fold of each row, so that each class is cut into runs of rows or of groups."""
    if groups is not None:
        _, firsts, of_rows = np.unique(groups, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        return _runs(classes[firsts[order]], None, n_folds)[np.argsort(order)][of_rows]
    folds, start = np.empty(len(classes), np.intp), 0
    order = np.argsort(classes, kind="stable")
    for size in np.bincount(classes):
        lengths = size // n_folds + (np.arange(n_folds) < size % n_folds)
        # Each class starts where the last one ended, or small ones would share the first folds.
        folds[order[start : start + size]] = (start + np.arange(n_folds).repeat(lengths)) % n_folds
        start += size
    return folds


def _places(spectra: Spectra, y: Any, pixels: Ints, areas: Array) -> Cube:
    """Return a table with the coordinates of some pixels and no values; None if they have none.

    In an image, connected pixels with one value in `areas` form a region.
    """
    if spectra.is_table:
        return SpatialBlockKFold._places_of(spectra, pixels)
    objects = Labels.objects(None, spectra)
    if objects is None:
        objects = Labels.objects(containers.pixel_coord(y, "object"), spectra)
    labels = np.ma.masked_all(spectra.n_pixels, areas.dtype)
    labels[pixels] = areas[pixels]
    table, _ = labeled_pixels(
        np.broadcast_to(np.float32(1), (*spectra.shape, 1)),
        labels.reshape(spectra.shape),
        background=None,
        objects=None if objects is None else objects.reshape(spectra.shape) + 1,
    )
    return table * np.nan  # so that a splitter which wants the spectra does not take these


def _checked(pairs: Iterable[Any], pixels: Ints, known: Bools) -> list[Split]:
    """Turn training and test indices into `pixels` into splits of the `known` pixels."""
    splits = []
    for train, test in SpatialBlockKFold._checked_folds(pairs, len(pixels)):
        left_out = np.ones(len(pixels), bool)
        left_out[train] = left_out[test] = False
        if len(train) + len(test) + np.count_nonzero(left_out) != len(pixels):
            raise ValueError("A fold of cv holds some row twice; give folds of different rows.")
        test, others = pixels[np.sort(test)], pixels[left_out]
        splits.append((test[known[test]], others[known[others]]))
    return splits


def splits_of(
    cv: Any, spectra: Spectra, y: Any, target: Labels | Array, known: Bools, groups: Any
) -> list[Split]:
    """Split the `known` pixels by `cv`. `target` is `y` as classes, or as a table of values."""
    groups = None if groups is None else Labels.objects(groups, spectra, "groups")
    is_default = cv is None or isinstance(cv, Integral)
    if not is_default and not hasattr(cv, "split"):
        return _checked(cv, np.arange(spectra.n_pixels), known)
    if isinstance(target, Labels):
        areas, values = target.codes, target.values if target.known.all() else target.codes
    else:
        areas, values = target[:, 0], target[:, 0] if target.shape[1] == 1 else target
    # Measured values that happen to be whole numbers are no classes to SpatialBlockKFold.
    is_blind = isinstance(cv, SpatialBlockKFold) and not isinstance(target, Labels)
    if spectra.is_table and not is_default:
        pairs = cv.split(spectra.source, None if is_blind else values, groups)
        return _checked(pairs, np.arange(spectra.n_pixels), known)

    pixels = np.flatnonzero(known)
    places, groups = _places(spectra, y, pixels, areas), None if groups is None else groups[pixels]
    classes = target.values[pixels] if isinstance(target, Labels) else None
    if not is_default:
        pairs = cv.split(
            places, values[pixels] if classes is None and not is_blind else classes, groups
        )
        return _checked(pairs, pixels, known)
    if places is None:
        codes = np.zeros(len(pixels), np.intp) if classes is None else areas[pixels]
        folds = _runs(codes, groups, min(cv or PLAIN_FOLDS, len(pixels)))
        return [(pixels[folds == fold], pixels[:0]) for fold in range(folds.max() + 1)]
    splitter = SpatialBlockKFold() if cv is None else SpatialBlockKFold(cv)
    try:
        return _checked(splitter.split(places, classes, groups), pixels, known)
    except ValueError as error:
        raise ValueError(
            f"SpatialBlockKFold cannot split X to validate the model: {error} Give more objects "
            "or another cv, or else a number for n_components and cv=None."
        ) from None
