"""Fit a pipeline on blocks that never meet in memory."""

import copy
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skhyper._core import (
    Cube,
    Labels,
    Legend,
    MomentsEstimator,
    Spectra,
    SpectralEstimator,
    check_number,
    containers,
    warn,
)

from ._walk import chain_of

Model = TypeVar("Model")
Batch: TypeAlias = tuple[Cube, Any]
Kind: TypeAlias = Literal["given", "fixed", "incremental", "whole"]


def _kind(step: Any) -> Kind:
    """Tell how a step learns: not at all, from the bands alone, block by block or all at once."""
    if isinstance(step, FrozenEstimator) or hasattr(step, "fit_resample"):
        return "given"
    if isinstance(step, SpectralEstimator):
        learns = step._learns
    else:
        learns = not hasattr(step, "__sklearn_tags__") or get_tags(step).requires_fit
    return "fixed" if not learns else "incremental" if hasattr(step, "partial_fit") else "whole"


def _through(steps: list[Any], batch: Batch) -> Batch:
    X, y = batch
    for step in steps:
        X, y = step.fit_resample(X, y) if hasattr(step, "fit_resample") else (step.transform(X), y)
    return X, y


def _n_pixels(X: Cube) -> int:
    if containers.is_dataarray(X):
        return math.prod(X.sizes[dim] for dim in containers.ordered_dims(X)[:-1])
    return math.prod(np.shape(X)[:-1])


def _concatenated(parts: list[Any]) -> Any:
    first = parts[0]
    if first is None or len(parts) == 1:
        return first
    if containers.is_dataarray(first):
        options = {"coords": "different", "compat": "equals", "join": "override"}
        return sys.modules["xarray"].concat(parts, first.dims[0], **options)
    if containers.is_dataframe(first):
        return sys.modules[type(first).__module__.partition(".")[0]].concat(parts)
    masked = any(np.ma.isMaskedArray(part) for part in parts)
    return np.ma.concatenate(parts) if masked else np.concatenate(parts)


def _numbered_alike(step: Any, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Refuse labels whose legends disagree, unless the step joins them by name or needs none."""
    legend = Legend()
    needs = hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required
    for X, y in batches:
        if needs and y is not None and not isinstance(step, MomentsEstimator):
            legend = legend.checked(Labels.legend_of(y, Spectra.of(X)))
        yield X, y


def _joined(name: str, batches: list[Batch]) -> Batch:
    """Return the blocks as one; images of different widths become a table."""
    Xs, ys = (list(parts) for parts in zip(*batches, strict=True))
    if len(batches) > 1 and (containers.is_dataarray(Xs[0]) or np.ndim(Xs[0]) > 2):
        blocks = [Spectra.of(X) for X in Xs]
        for block in blocks:
            block.bands.check_against(blocks[0].bands, name)
        if ys[0] is not None and not blocks[0].is_table:
            pairs = zip(ys, blocks, strict=True)
            labels = [Labels.of(y, block, background="declared") for y, block in pairs]
            ys = [
                one.values if one.known.all() else np.ma.array(one.values, mask=~one.known)
                for one in labels
            ]
        if len({block.shape[1:] for block in blocks}) > 1:
            Xs = [block.bands.label(block.read()) for block in blocks]
        else:  # each block may declare a no-data value of its own
            Xs = [block.wrap(block.read()) for block in blocks]
            Xs = [
                X.transpose(*containers.ordered_dims(X)) if containers.is_dataarray(X) else X
                for X in Xs
            ]
    return _concatenated(Xs), _concatenated(ys)


class _Source:
    """The blocks as ``(X, y)`` pairs: copies of the first few, and passes over all of them."""

    def __init__(self, blocks: Any, warm_up: int) -> None:
        if containers.is_dataframe(blocks) or len(getattr(blocks, "shape", ())) == 2:
            raise ValueError("blocks is one table; pass a list or generator of blocks, or use fit.")
        if containers.is_dataarray(
            blocks
        ):  # which yields along its first dimension, be it the bands
            blocks = blocks.transpose(containers.ordered_dims(blocks)[0], ...)
        is_factory = callable(blocks) and not isinstance(blocks, Iterable)
        self.open = blocks if is_factory else lambda: blocks
        self.can_repeat = is_factory or (
            isinstance(blocks, Sized) and not isinstance(blocks, Iterator)
        )
        self.length: int | None = None
        self.head: list[Batch] = []
        self.n_pixels = 0
        rest = self._read()
        for batch in rest:
            self.head.append(copy.deepcopy(batch))  # a camera may fill one buffer again and again
            self.n_pixels += _n_pixels(batch[0])
            if self.n_pixels >= warm_up:
                break
        if not self.head:
            raise ValueError("blocks yields no pixels; a generator can be read only once.")
        following = list(islice(rest, 1))
        self.is_longer = bool(following)
        self.rest: Iterator[Batch] | None = chain(following, rest)

    def _read(self) -> Iterator[Batch]:
        length = 0
        for block in self.open():
            X, y = block if isinstance(block, tuple) and len(block) == 2 else (block, None)
            if size := _n_pixels(X):
                length += size
                yield X, y
        if self.length not in (None, length):
            raise ValueError(
                f"blocks gave {self.length} pixels at first and {length} when read again; if they "
                "can be read only once, pass iter(blocks)."
            )
        self.length = length

    def all(self) -> Iterator[Batch]:
        """Return one pass over all the blocks."""
        rest, self.rest = self.rest, None
        if not self.is_longer:
            return iter(self.head)
        return self._read() if rest is None else chain(self.head, rest)


def _classes(step: Any, source: _Source, given: ArrayLike | None) -> Any:
    """Return the classes that `partial_fit` must be told, or None."""
    if given is not None or not is_classifier(step) or isinstance(step, MomentsEstimator):
        return given
    if source.head[0][1] is None:
        raise ValueError(f"{type(step).__name__} needs labels; give each block as (X, y).")
    batches = source.all() if source.can_repeat else source.head
    return np.unique(np.concatenate([np.unique(np.ma.compressed(y)) for _, y in batches]))


def _fit_in_turn(step: Any, batches: Iterable[Batch], classes: Any) -> None:
    for X, y in batches:
        if classes is None or not is_classifier(step):
            step.partial_fit(X, y)
            continue
        unknown = np.setdiff1d(np.ma.compressed(y), classes)
        if len(unknown):  # some classifiers would pass over them without a word
            raise ValueError(
                f"A block has the labels {unknown.tolist()}, which are not among the classes "
                f"{np.asarray(classes).tolist()}; list all of them in classes=."
            )
        step.partial_fit(X, y, classes=classes)


def _fit_to_first_usable(step: Any, sample: list[Batch]) -> None:
    opened = ((batch, Spectra.of(batch[0])) for batch in sample)
    usable = (batch for batch, X in opened if X.using(X.bands.good).has_valid_pixel())
    step.fit(*next(usable, sample[0]))


def _set_state(step: Any, state: dict[str, Any]) -> None:
    vars(step).clear()
    vars(step).update(state)


def fit_stream(
    pipeline: Model,
    blocks: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    warm_up: int = 20_000,
    classes: ArrayLike | None = None,
) -> Model:
    """Fit a pipeline block by block, so that every block meets the same upstream steps.

    Blocks that can be read again get one pass for each step that learns incrementally. Of blocks
    that can be read once, the last such step sees all; the steps before it are fitted on the
    warm-up and then frozen.

    A step that learns and has no `partial_fit`, such as `PCA` or `SVC`, is always fitted on the
    warm-up alone, with a warning.

    Parameters
    ----------
    pipeline : Pipeline or estimator
        It is fitted in place and from scratch, but for steps in a `FrozenEstimator`. A sampler
        resamples each block.
    blocks : iterable or callable
        Tables, images or ``(X, y)`` tuples. A list, another collection with a length, or a
        function that returns the blocks afresh can be read again; anything else is read once.
    warm_up : int, default=20000
        The first blocks are kept in memory until they hold this many pixels.
    classes : array-like, optional
        All labels, for a classifier that needs them in advance. By default they are those of all
        blocks if these can be read again, and else those of the warm-up.

    Returns
    -------
    Pipeline or estimator
        `pipeline`, fitted. An error leaves it as it was, except that a stream which is read once
        and fails after the warm-up leaves what `partial_fit` has learned so far.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> import skhyper as sh
    >>> rng = np.random.default_rng(0)
    >>> blocks = (rng.random((500, 8)) for _ in range(10))
    >>> model = sh.fit_stream(make_pipeline(sh.SNV(), sh.OTFPTransformer()), blocks)
    >>> model[-1].n_samples_seen_, model[-1].n_components_
    (5000, 7)
    """
    check_number("warm_up", warm_up, 1, integer=True)
    steps = list(chain_of(pipeline))
    kinds = [_kind(step) for step in steps]
    source = _Source(blocks, warm_up)
    whole = [
        type(step).__name__ for step, kind in zip(steps, kinds, strict=True) if kind == "whole"
    ]
    if whole and source.is_longer:
        warn(
            f"Only the first {source.n_pixels} pixels are used to fit {', '.join(whole)}, for want "
            "of partial_fit. Raise warm_up, use an incremental step, or fit the step beforehand "
            "and wrap it in FrozenEstimator.",
        )
    last = max((index for index, kind in enumerate(kinds) if kind == "incremental"), default=-1)
    before = [dict(vars(step)) for step in steps]
    keeps_progress = False

    def all_batches(index: int) -> Iterator[Batch]:
        nonlocal keeps_progress
        for count, batch in enumerate(source.all(), 1):
            yield _through(steps[:index], batch)
            if count == len(source.head):
                keeps_progress = not source.can_repeat
        keeps_progress = False

    sample = source.head
    try:
        for step, kind in zip(steps, kinds, strict=True):
            if kind != "given":
                _set_state(step, vars(clone(step)))
        for index, (step, kind) in enumerate(zip(steps, kinds, strict=True)):
            if index:
                sample = [_through([steps[index - 1]], batch) for batch in sample]
            if kind == "fixed":
                _fit_to_first_usable(step, sample)
            elif kind == "whole":
                step.fit(*_joined(type(step).__name__, list(_numbered_alike(step, sample))))
            elif kind == "incremental":
                sees_all = source.is_longer and (source.can_repeat or index == last)
                batches = all_batches(index) if sees_all else sample
                _fit_in_turn(step, _numbered_alike(step, batches), _classes(step, source, classes))
                if isinstance(step, MomentsEstimator):
                    if not step.n_samples_seen_:
                        raise Spectra.of(sample[0][0]).no_valid_pixels()
                    step._finish()
    except BaseException:
        if not keeps_progress:
            for step, state in zip(steps, before, strict=True):
                _set_state(step, state)
        raise
    return pipeline
