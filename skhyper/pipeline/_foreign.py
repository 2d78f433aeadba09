"""Call other people's estimators on tables of the user's own pixels."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_clusterer, is_outlier_detector

from skhyper._core import Array, Bands, Block, Bools, Floats, Stage, containers, valid_pixels

from ._walk import Traits, is_own, is_stock, parts_of, takes_gaps

_LEAST_PIXELS = 4096  # a call into scikit-learn costs as much as a few thousand pixels
_ONE_AT_A_TIME = threading.RLock()
_FILTERS_LOCK = threading.Lock()
_filters: dict[str, Any] = {"calls": 0}


@contextlib.contextmanager
def _warning_filters_kept() -> Iterator[None]:
    """Put the warning filters back once the last of several overlapping calls has ended.

    scikit-learn saves and restores them as it works, which on threads leaves the wrong ones behind.
    """
    with _FILTERS_LOCK:
        if not _filters["calls"]:
            _filters["saved"] = warnings.filters, list(warnings.filters)
        _filters["calls"] += 1
    try:
        yield
    finally:
        with _FILTERS_LOCK:
            _filters["calls"] -= 1
            if not _filters["calls"]:
                warnings.filters, content = _filters["saved"]
                warnings.filters[:] = content


def as_input(estimator: Any, pixels: Array) -> Any:
    """Return a bare table as a DataFrame, if the estimator was fitted on one."""
    columns = getattr(estimator, "feature_names_in_", None)
    if columns is None:
        return pixels
    import pandas as pd

    return pd.DataFrame(pixels, columns=columns, copy=False)


def is_dense(result: Any) -> bool:
    """Tell whether a transformer's result is a plain table of real numbers."""
    if containers.is_dataframe(result):
        result = result.to_numpy()
    is_array = type(result) is np.ndarray or containers.is_dataarray(result)
    return is_array and result.ndim == 2 and result.dtype.kind in "fiub"


def as_array(result: Any, step: Any, method: str) -> Array:
    """Return a method's result as one value or one vector for each pixel."""
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if array.dtype.kind == "c":
        raise ValueError(
            f"{type(step).__name__}.{method} gives complex numbers; return their magnitude, or "
            "their real and imaginary parts side by side."
        )
    return array


def _within(step: Any) -> Iterator[Any]:
    yield step
    for part in parts_of(step):
        yield from _within(part)


def possible_labels(step: Any) -> Array | None:
    """Return what `predict` chooses among, where the estimator tells."""
    classes = getattr(step, "classes_", None)
    if classes is not None:
        if np.ndim(classes[0]):
            return None
        other = getattr(step, "outlier_label_", None) if is_stock(step) else None
        return np.asarray(classes) if other is None else np.union1d(classes, other)
    if not is_stock(step):
        return None
    if is_outlier_detector(step):
        return np.array([-1, 1])
    for name in ("cluster_centers_", "subcluster_labels_", "weights_"):
        if (is_clusterer(step) or hasattr(step, "fit_predict")) and hasattr(step, name):
            return np.arange(len(getattr(step, name)))
    return None


def unknown_of(step: Any) -> Any:
    """Return the label that a step, or one within it, gives to the pixels that it rejects."""
    inner = (part for part in _within(step) if hasattr(part, "bands_in_"))
    return next((part.unknown_ for part in inner if hasattr(part, "unknown_")), None)


def bands_after(transformer: Any, bands: Bands, n_outputs: int) -> Bands:
    """Describe a stock transformer's output: it keeps the bands that it keeps the names of."""
    try:
        names = list(transformer.get_feature_names_out())
    except AttributeError:
        prefix = type(transformer).__name__.lower()
        return (
            bands if n_outputs == bands.n else Bands.named(f"{prefix}{k}" for k in range(n_outputs))
        )
    given = getattr(transformer, "feature_names_in_", [f"x{k}" for k in range(bands.n)])
    positions = {name: position for position, name in enumerate(given)}
    if not all(name in positions for name in names):
        return Bands.named(names)
    index = np.array([positions[name] for name in names])
    return bands if np.array_equal(index, np.arange(bands.n)) else bands.take(index)


class FillBadBands(Stage):
    """Put 0 where a band that is flagged bad has no value, as `labeled_pixels` does."""

    bandwise = True

    def __init__(self, bands: Bands) -> None:
        self.n_outputs, self.bands = bands.n, bands

    @staticmethod
    def suits(steps: list[Any]) -> bool:
        """Tell whether NaN there would pass a step that knows no flags, and then be refused."""
        first = next((k for k, step in enumerate(steps) if not is_own(step)), len(steps))
        imputes = any(hasattr(part, "missing_values") for one in steps for part in _within(one))
        return not imputes and not all(map(takes_gaps, steps[first:]))

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values
        self.bands.fill_bad(out)


class Caller:
    """Hands pixels to a step as it was fitted, and keeps from it those that it cannot take.

    Parameters
    ----------
    step : fitted estimator
    bands : Bands
        The bands that reach it.
    exact : bool
        Whether the pixels stand for integers, which scikit-learn would work on as float64.
    gaps : bool
        Whether pixels that lack some bands may go to it, if it deals with them.
    """

    def __init__(self, step: Any, bands: Bands, *, exact: bool = False, gaps: bool = True) -> None:
        self.step, self.bands, self.gaps = step, bands, gaps
        self.traits, self.config = Traits.of(step), sklearn.get_config()
        self.dtype = np.dtype(np.float64) if exact else None
        self._takes_gaps: bool | None = None
        for part in filter(is_stock, _within(step)):  # KMeans and NMF take only their fitted type
            learned = vars(part).get("cluster_centers_", vars(part).get("components_"))
            if isinstance(learned, np.ndarray) and learned.dtype.kind == "f":
                self.dtype = learned.dtype
                break

    def candidates(self, values: Floats) -> Iterator[Bools]:
        """Yield which pixels to hand over: first with the partly missing ones, then without."""
        good = self.bands.good
        valid = valid_pixels(values if good.all() else values[:, good])
        if self.gaps and not valid.all():
            some = np.asarray(np.isfinite(values[:, good]).any(axis=1))
            if (some != valid).any():
                if self._takes_gaps is None:
                    self._takes_gaps = takes_gaps(self.step)
                if self._takes_gaps:
                    yield some
        yield valid

    def on_usable(self, values: Floats, call: Any) -> tuple[Bools, Any]:
        """Return the pixels that the step takes, and ``call(those)``; None if there are none."""
        *tries, valid = self.candidates(values)
        for usable in tries:
            with contextlib.suppress(ValueError):  # NaN has reached a part that refuses it
                return usable, call(usable)
        return valid, call(valid) if valid.any() else None

    def table(self, pixels: Floats, labeled: Any = None) -> Any:
        """Return pixels, which are a copy, in the form that the step takes.

        `labeled` makes a DataArray of them, for the skhyper steps within it.
        """
        pixels = pixels.astype(self.dtype or pixels.dtype, copy=False)
        if self._takes_gaps or not self.bands.good.all():
            pixels[np.isinf(pixels)] = np.nan
        if self.traits.labeled and not hasattr(self.step, "feature_names_in_"):
            return (labeled or self.bands.label)(pixels)
        return as_input(self.step, pixels)

    def call(self, steps: list[Any], method: str, table: Any) -> Any:
        """Pass a table through `transform` of some steps and `method` of the last, as they are."""
        alone = contextlib.nullcontext() if self.traits.thread_safe else _ONE_AT_A_TIME
        with alone, _warning_filters_kept(), sklearn.config_context(**self.config):
            for step in steps[:-1]:
                table = step.transform(table)
            return getattr(steps[-1], method)(table)


class Foreign(Stage):
    """Call some steps on each block, as they are.

    Parameters
    ----------
    caller : Caller
        That of the first step.
    steps : list of estimators
    method : str
        Of the last step.
    example : ndarray
        A result, for its shape and type.
    classes : ndarray, optional
        Where the result is labels, all that can occur; the output is then the index of each.
    """

    min_pixels = _LEAST_PIXELS

    def __init__(
        self, caller: Caller, steps: list[Any], method: str, example: Array, classes: Array | None
    ) -> None:
        self.caller, self.steps, self.method, self.classes = caller, steps, method, classes
        self.thread_safe = caller.traits.thread_safe and Traits.of(*steps[1:]).thread_safe
        self.n_outputs = example.shape[1] if example.ndim == 2 else None
        if classes is not None:
            self.dtype, self.missing = np.dtype(np.intp), -1
        elif method == "predict" and example.dtype.kind != "f":
            is_text = example.dtype.kind in "OSU"
            self.dtype = np.dtype(object) if is_text else np.result_type(example, np.int8)
            self.missing = "" if is_text else -1

    @property
    def width(self) -> int:
        return max(super().width, 64)  # few bands may still be much work, which threads share

    def __call__(self, block: Block, out: Array) -> None:
        caller = self.caller

        def call(usable: Bools) -> Any:
            def labeled(pixels: Floats) -> Any:
                rows = block.start + np.flatnonzero(usable)
                places = {name: block.spectra.position(name, rows) for name in ("row", "col")}
                return caller.bands.label(pixels, **places)

            return caller.call(self.steps, self.method, caller.table(block.values[usable], labeled))

        usable, result = caller.on_usable(block.values, call)
        out[~usable] = self.missing
        if result is None:
            return
        result = as_array(result, self.steps[-1], self.method)
        if self.classes is not None:
            result = codes_of(result.reshape(-1), self.classes, self.steps[-1])
        out[usable] = result.reshape(-1, *self.pixel_shape)


def codes_of(labels: Array, classes: Array, step: Any) -> Array:
    """Return the index of each label among `classes`."""
    order = np.argsort(classes)
    codes: Array = order.take(np.searchsorted(classes, labels, sorter=order), mode="clip")
    if (strays := classes[codes] != labels).any():
        raise ValueError(
            f"{type(step).__name__} predicts {labels[strays][0]!r}, which is not in its classes_."
        )
    return codes
