"""Forests and boosted trees as flat arrays, which several pixels walk at once without branches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, tree

from skhyper._core import (
    Affine,
    Array,
    Block,
    Bools,
    Chain,
    Floats,
    Ints,
    Stage,
    kernel,
    valid_pixels,
)

_FORESTS = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
    *(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
)
_BOOSTED = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_BINNED = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
_PLAIN_LOSSES = ("log_loss", "squared_error", "absolute_error", "huber", "quantile")
_TILE_VALUES = 2**15  # of the pixels that pass through all trees before the next ones start


class Tree(NamedTuple):
    """The nodes of one tree; its leaves add their `values` to the scores from `column` on."""

    left: Ints  # 0 or less for a leaf
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Array
    sizes: Ints
    values: Floats
    column: int = 0


def _of_sklearn(fitted: Any, scale: float = 1.0, column: int = 0) -> Tree:
    nodes = fitted.tree_
    values = nodes.value[:, 0] if scale == 1 else scale * nodes.value[:, 0]
    splits = nodes.feature, nodes.threshold, nodes.missing_go_to_left, nodes.n_node_samples
    return Tree(nodes.children_left, nodes.children_right, *splits, values, column)


def is_plain_trees(model: Any) -> bool:
    """Tell whether a model is of a known type that holds trees and no other estimator."""
    return type(model) in _FORESTS or (type(model) in _BOOSTED and model.init is None)


def trees_of(model: Any) -> Iterator[Tree]:
    """Yield the trees of one of the known types; another estimator has none."""
    fitted = getattr(model, "estimators_", ())  # a forest also holds its unfitted pattern
    if hasattr(model, "tree_"):
        yield _of_sklearn(model)
    elif type(model) in _FORESTS:
        yield from map(_of_sklearn, fitted)
    elif type(model) in _BOOSTED:
        for stage in fitted:
            yield from (_of_sklearn(one, model.learning_rate, k) for k, one in enumerate(stage))
    elif type(model) in _BINNED:  # no public attribute holds its trees
        names = "left", "right", "feature_idx", "num_threshold", "missing_go_to_left", "count"
        for stage in getattr(model, "_predictors", ()):
            for column, one in enumerate(stage):
                fields = [one.nodes[name] for name in names]
                yield Tree(*fields, one.nodes["value"][:, None], column)  # type: ignore[call-arg]


def learned_missing(one: Tree) -> bool:
    """Tell whether a tree was grown on missing values; else NaN takes a split's larger side."""
    left, right = one.sizes[one.left], one.sizes[one.right]
    return bool((np.where(one.missing_left, left < right, left > right) & (one.left > 0)).any())


@kernel
def _flatten(one: Any, first: int, links: Ints, limits: Floats, starts: Ints, entries: Any) -> int:
    """Write a tree from the node `first` on, level by level, so that siblings are neighbors.

    A link holds the left child, the band, and whether NaN goes right. A leaf points to itself, and
    lists its values other than 0 in `entries`. Return the depth.
    """
    left, right, feature, threshold, missing_left, values, column = one
    order, depths = np.zeros(len(left), np.intp), np.zeros(len(left), np.intp)
    count, entry = 1, starts[first]
    for index in range(len(left)):
        old, node = order[index], first + index
        if left[old] > 0:
            order[count], order[count + 1] = left[old], right[old]
            depths[count : count + 2] = depths[index] + 1
            links[node, 0], links[node, 1] = first + count, feature[old]
            links[node, 2], limits[node] = not missing_left[old], threshold[old]
            count += 2
        else:
            links[node, 0], limits[node] = node, np.inf
            for k in range(values.shape[1]):
                if values[old, k] != 0:
                    entries[0][entry], entries[1][entry] = column + k, values[old, k]
                    entry += 1
        starts[node + 1] = entry
    return depths[-1]  # type: ignore[no-any-return]


@kernel
def _step(values: Floats, row: Any, node: Any, links: Ints, limits: Floats) -> Any:
    link = links[node]
    goes_right = values[row + (link >> np.uint64(32))] > limits[node]
    return np.uint64(np.uint32(link)) + np.uint64(goes_right)


@kernel
def _walk(pixels: Floats, forest: Any, links: Ints, limits: Floats, out: Floats) -> None:
    """Add the leaves of all trees to `out`. Eight walks are under way, so that none waits."""
    roots, depths, starts, columns, amounts = forest
    values, (n_pixels, n_bands) = pixels.ravel(), pixels.shape
    tile = max(_TILE_VALUES // n_bands // 8, 8) * 8
    leaves, last, width = np.empty(tile, np.uint64), (n_pixels - 1) * n_bands, out.shape[1]
    scores = out.ravel()
    for top in range(0, n_pixels, tile):
        count = min(tile, n_pixels - top)
        for index in range(len(roots)):
            for first in range(0, count, 8):
                at = (top + first) * n_bands
                r0, r1 = np.uint64(at), np.uint64(min(at + n_bands, last))
                r2, r3 = (
                    np.uint64(min(at + 2 * n_bands, last)),
                    np.uint64(min(at + 3 * n_bands, last)),
                )
                r4, r5 = (
                    np.uint64(min(at + 4 * n_bands, last)),
                    np.uint64(min(at + 5 * n_bands, last)),
                )
                r6, r7 = (
                    np.uint64(min(at + 6 * n_bands, last)),
                    np.uint64(min(at + 7 * n_bands, last)),
                )
                n0 = n1 = n2 = n3 = n4 = n5 = n6 = n7 = before = roots[index]
                for _ in range(depths[index]):
                    n0, n1 = (
                        _step(values, r0, n0, links, limits),
                        _step(values, r1, n1, links, limits),
                    )
                    n2, n3 = (
                        _step(values, r2, n2, links, limits),
                        _step(values, r3, n3, links, limits),
                    )
                    n4, n5 = (
                        _step(values, r4, n4, links, limits),
                        _step(values, r5, n5, links, limits),
                    )
                    n6, n7 = (
                        _step(values, r6, n6, links, limits),
                        _step(values, r7, n7, links, limits),
                    )
                    total = n0 + n1 + n2 + n3 + n4 + n5 + n6 + n7  # it rises until all are leaves
                    if total == before:
                        break
                    before = total
                leaves[first], leaves[first + 1], leaves[first + 2] = n0, n1, n2
                leaves[first + 3], leaves[first + 4], leaves[first + 5] = n3, n4, n5
                leaves[first + 6], leaves[first + 7] = n6, n7
            for pixel in range(count):
                leaf, row = leaves[pixel], np.uint64((top + pixel) * width)
                entry = starts[leaf]
                while entry < starts[leaf + np.uint64(1)]:
                    scores[row + np.uint64(columns[entry])] += amounts[entry]
                    entry = np.uint32(entry + 1)


class Trees(Stage):
    """The sum of some trees' leaves, in float64 and in their order, as scikit-learn adds them.

    Parameters
    ----------
    trees : list of Tree
    start : ndarray of shape (n_outputs,)
        The scores before any tree.
    divisor : float
    single : bool
        Whether the model rounds its input to float32.
    good : ndarray of bool of shape (n_bands,)
        A pixel that lacks one of these is missing, unless the trees have learned what to do then.
    """

    n_outputs: int
    dtype = np.dtype(np.float64)

    def __init__(
        self, trees: list[Tree], start: Floats, divisor: float, single: bool, good: Bools
    ) -> None:
        self.n_outputs, self.start, self.divisor = len(start), start, divisor
        self.single, self.good, self.trees = single, good, trees
        roots = np.cumsum([0, *(len(one.left) for one in trees)], dtype=np.uint64)
        n_entries = sum(
            np.minimum(one.sizes[one.left <= 0], one.values.shape[1]).sum() for one in trees
        )
        n_entries = max(int(n_entries), int(roots[-1]))
        self.links, self.limits = np.zeros((roots[-1], 3), np.uint32), np.empty(roots[-1])
        starts = np.zeros(int(roots[-1]) + 1, np.uint32)
        entries = np.empty(n_entries, np.uint32), np.empty(n_entries)
        depths = [
            _flatten((*one[:5], *one[6:]), int(root), self.links, self.limits, starts, entries)
            for one, root in zip(trees, roots, strict=False)
        ]
        self.forest = roots[:-1], np.array(depths), starts, *entries
        self._built: dict[Any, Any] = {}

    @property
    def width(self) -> int:
        return 256  # each pixel is much work, so small blocks share it best

    def _nodes(self, dtype: np.dtype[Any], gaps: bool) -> tuple[Ints, Floats]:
        """Return the links and the limits; with `gaps`, for pixels that stand twice in a row."""
        if (dtype, gaps) not in self._built:
            left, band, missing_right = self.links.T.astype(np.uint64)
            band += missing_right * np.uint64(len(self.good) * gaps)
            leaf = left == np.arange(len(left))
            wanted = np.where(leaf, np.inf, np.minimum(self.limits, np.finfo(dtype).max))
            limits = wanted.astype(dtype)
            # A value exceeds a limit just when it exceeds the limit rounded down.
            limits = np.where(limits > wanted, np.nextafter(limits, dtype.type(-np.inf)), limits)
            self._built[dtype, gaps] = left | band << np.uint64(32), limits
        return self._built[dtype, gaps]  # type: ignore[no-any-return]

    def __call__(self, block: Block, out: Array) -> None:
        values = block.values.astype(np.float32, copy=False) if self.single else block.values
        missing: Any = ~valid_pixels(values)
        if gaps := bool(missing.any()):
            known = np.isfinite(values)
            if "gaps" not in self._built:
                self._built["gaps"] = any(map(learned_missing, self.trees))
            missing = ~(
                known[:, self.good].any(1) if self._built["gaps"] else known[:, self.good].all(1)
            )
            if gaps := bool(
                not known[~missing].all()
            ):  # NaN goes left in one copy, right in the other
                values = np.hstack([np.where(known, values, end) for end in (-np.inf, np.inf)])
        values = values.view()
        values.flags.writeable = False
        out[:] = self.start
        _walk(values, self.forest, *self._nodes(values.dtype, gaps), out)
        out /= self.divisor
        out[missing] = np.nan


class _Narrow(Stage):
    """Give the float64 scores the type of the input again."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.n_outputs = stage, stage.n_outputs

    @property
    def width(self) -> int:
        return self.stage.width

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = self.stage.output(block)


def _start(model: Any) -> Floats | None:
    """Return the raw scores that boosting starts from; None for an option that is not known."""
    if not isinstance(model.loss, str) or model.loss not in _PLAIN_LOSSES:
        return None
    if type(model) in _BINNED:
        plain = model.is_categorical_ is None and hasattr(model, "_predictors")
        start = getattr(model, "_baseline_prediction", None) if plain else None
        return None if start is None else np.ravel(start)
    if model.init is not None:
        return None
    if not hasattr(model, "classes_"):
        return np.ravel(model.init_.constant_)
    logs = np.log(model.init_.class_prior_.clip(np.finfo(np.float32).eps))
    return np.asarray(np.diff(logs) if len(logs) == 2 else logs - logs.mean())


def tree_stage(model: Any, method: str, good: Bools) -> Stage | None:
    """Return a stage that equals a method of a known model of trees, or None.

    For a classifier's `predict` it gives a score for each class.
    """
    kind, classifies = type(model), hasattr(model, "classes_")
    if kind not in (*_FORESTS, *_BOOSTED, *_BINNED) or getattr(model, "n_outputs_", 1) != 1:
        return None
    is_forest = kind in _FORESTS
    start = np.zeros(getattr(model, "n_classes_", 1)) if is_forest else _start(model)
    if start is None or getattr(model, "monotonic_cst", None) is not None:
        return None
    trees = list(trees_of(model))
    if two := classifies and not is_forest and len(start) == 1:
        # The one score is the second class's lead. At 0 the two kinds of boosting differ.
        start = np.array([-np.finfo(float).tiny * (kind in _BOOSTED), *start])
        trees = [one._replace(column=1) for one in trees]
    stage: Stage = Trees(trees, start, len(trees) if is_forest else 1, kind not in _BINNED, good)
    if method == "predict" and classifies:
        return stage
    if method == "predict_proba" and not is_forest:
        stage = stage.softmax()
    elif method == "predict" or (method == "decision_function" and two):
        stage = Chain([stage, Affine(np.eye(len(start))[:, -1:])]).bare()
    return _Narrow(stage)
