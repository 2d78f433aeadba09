"""Cross-validate a model on what it has not seen, and report the result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing, check_consistent_length
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from skhyper._core import Array, Bools, Cube, Ints, Labels, Spectra, containers
from skhyper.pipeline import CompiledPipeline

from ._folds import checked_folds
from ._labeled_pixels import labeled_pixels
from ._report import ClassificationReport, RegressionReport
from ._spatial_block_kfold import IS_INNER, SpatialBlockKFold, splitter_for
from ._units import Positions, has_positions

Splits = list[tuple[Ints, Ints]]


def _parts(model: Any) -> list[Any]:
    return list(model.get_params().values()) if hasattr(model, "get_params") else []


def _fold(model: Any, X: Cube, y: Array, groups: Any, train: Ints, test: Ints) -> tuple[Array, Any]:
    """Return the predictions for one fold, and the label of those that are rejected."""
    params, cv = {}, model.cv if hasattr(model, "return_train_score") else None
    if groups is not None and get_routing_for_object(cv).consumes("split", ["groups"]):
        params["groups"] = np.asarray(groups)[train]  # a search keeps them whole too
    token = IS_INNER.set(True)
    try:
        model.fit(_safe_indexing(X, train), y[train], **params)
    finally:
        IS_INNER.reset(token)
    unknown = getattr(CompiledPipeline(model), "unknown_", None)
    return np.asarray(model.predict(_safe_indexing(X, test))), unknown


def _by_position(X: Cube, y: Array, splits: Splits) -> Array | None:
    """Return for each tested pixel the label of the nearest training pixel."""
    if not has_positions(X) or not (positions := Positions(X)).placed.all():
        return None
    apart = 2 * (positions.rows.max() + positions.cols.max() + 1)  # its own image comes first
    places = np.column_stack([positions.images * apart, positions.rows, positions.cols])
    nearest = []
    for train, test in splits:
        # In another image, only the row and column can tell anything.
        axes = slice(0 if np.isin(positions.images[test], positions.images[train]).all() else 1, 3)
        tree = KDTree(places[train, axes], balanced_tree=False, compact_nodes=False)
        nearest.append(train[tree.query(places[test, axes])[1]])
    return np.asarray(y[np.concatenate(nearest)])


def _check_model(model: Any) -> None:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"model={model!r:.60} is invalid; pass an estimator instance.")
    if hasattr(model, "__sklearn_tags__") and is_clusterer(model):
        raise ValueError(
            f"{type(model).__name__} numbers its clusters at will, so they cannot be compared with "
            "y; score them with sklearn.metrics.adjusted_rand_score."
        )


def _groups_of_rows(groups: Any, X: Cube, n_images: int) -> Array:
    if np.ndim(groups[0]) or len(groups) != n_images:
        raise ValueError(
            f"With images, groups must hold one value for each of the {n_images}. To group pixels, "
            "pass the table from labeled_pixels, and a group for each of its rows."
        )
    return np.asarray(np.asarray(groups)[X.image.values])


def _among(known: Bools, splits: Splits) -> Splits:
    """Return folds of all rows as folds of the `known` ones."""
    numbers = np.cumsum(known) - 1
    return [(numbers[a[known[a]]], numbers[b[known[b]]]) for a, b in splits if known[b].any()]


def evaluate(
    model: Any, X: Cube, y: Any, *, cv: Any = None, n_jobs: int | None = None, groups: Any = None
) -> ClassificationReport | RegressionReport:
    """Cross-validate a model on images, objects or fields that it has not seen.

    Parameters
    ----------
    model : estimator
        A classifier, regressor, pipeline or search. Each fold fits a clone of it, so a search is
        scored on pixels that had no part in its choice.
    X : array-like of shape (n_pixels, n_bands)
        A table, best from `labeled_pixels`; or images, which are passed through that.
    y : array-like of shape (n_pixels,) or (n_pixels, n_targets)
        The classes or measured values, or the images' label maps. Rows with none are left out.
    cv : int, splitter or iterable, optional
        By default, or for a number of folds, `SpatialBlockKFold` where X has positions, objects or
        images. Otherwise `groups` stay whole, or else runs of rows are held out.
    n_jobs : int, optional
        How many folds are fitted at once.
    groups : array-like of shape (n_pixels,), optional
        Sets of pixels that stay whole, such as all scans of one plant; for images, one each.

    Returns
    -------
    ClassificationReport or RegressionReport
        Print it, or call its ``plot``.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> labels = np.indices((8, 80))[1] // 10 % 2 + 1
    >>> cube = labels[..., None] + np.random.default_rng(0).normal(0, 0.1, (8, 80, 3))
    >>> report = sh.evaluate(sh.CLDA(), *sh.labeled_pixels(cube, labels))
    >>> report.accuracy, report.held_out
    (1.0, '5 folds of whole regions')
    """
    _check_model(model)
    is_list = isinstance(X, list | tuple) and len(X) > 0
    if np.ndim(X[0] if is_list else X) > 2:
        n_images, (X, y) = len(X) if is_list else 1, labeled_pixels(X, y)
        groups = None if groups is None else _groups_of_rows(list(groups), X, n_images)
    elif not any(isinstance(part, ColumnTransformer) for part in _parts(model)):
        containers.check_frame(X)  # a stock model would learn from a target among the bands
    if y is None:
        raise ValueError("y is None; give the class or the measured value of each row of X.")
    if isinstance(y, Mapping):
        raise TypeError("y is a mapping; give one value for each row of X, as labeled_pixels does.")
    check_consistent_length(X, y, groups)
    if has_positions(X):
        Labels.check_order(y, Spectra.of(X))
    targets = list(getattr(y, "columns", ()))
    labels = Labels.of(y, background=None)
    y = labels.values[:, 0] if labels.values.shape[1:] == (1,) else labels.values
    legend = Labels.legend_of(y, Spectra.of(X)) if has_positions(X) else labels.legend
    known = np.asarray(labels.known.reshape(len(y), -1).all(axis=1))
    if not known.all():
        X, y = _safe_indexing(X, np.flatnonzero(known)), y[known]
        groups = None if groups is None else np.asarray(groups)[known]
    if not len(y):
        raise ValueError("No row of X has a label: all of y is NaN, masked or empty.")
    classifies = is_classifier(model) or (not is_regressor(model) and labels.are_classes)
    if classifies and y.ndim > 1:
        raise ValueError(f"y has {y.shape[1]} columns of classes; evaluate one at a time.")
    is_given = np.iterable(cv) and not hasattr(cv, "split")
    splitter = splitter_for(cv, X, y, groups, classifies)
    is_spatial = isinstance(splitter, SpatialBlockKFold)
    # Measured values that happen to be whole numbers are no classes to the splitter.
    target = None if is_spatial and not classifies else y
    splits = checked_folds(splitter.split(X, target, groups), len(known if is_given else y))
    if not (splits := _among(known, splits) if is_given else splits):
        raise ValueError("cv holds no fold that tests a labeled row; give a splitter or a list.")
    held_out, cut = f"{len(splits)} fold{'s' * (len(splits) > 1)}", []
    if is_spatial:
        kind, cut = splitter.held_out(X, target, groups)
        held_out += " of blocks, which cut fields" if kind == "blocks" else f" of whole {kind}"
    elif not is_given:
        held_out += f" by {type(splitter).__name__}"
    folds = Parallel(n_jobs)(delayed(_fold)(clone(model), X, y, groups, *split) for split in splits)
    tested, by_position = np.concatenate([test for _, test in splits]), _by_position(X, y, splits)
    held_out += ", with repeats" * (np.bincount(tested).max() > 1).item()
    if not classifies:
        predicted = np.concatenate([one for one, _ in folds]).reshape(y[tested].shape)
        return RegressionReport(y, known, tested, predicted, by_position, held_out, targets)
    return ClassificationReport(y, known, tested, folds, by_position, held_out, legend, cut)
