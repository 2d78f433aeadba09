"""Record what a model gives for a small input, and verify later that it still does."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from skhyper._core import Array
from skhyper.pipeline import predict_map

from ._examples import Example
from ._trust import objects_in

METHODS = ("predict", "transform", "predict_proba", "decision_function", "score_samples")
_MOST_VALUES = 1024
# Another processor rounds differently. So an output may differ by ten times as much as it does
# when the input is nudged by this share, far above rounding and far below a sensor's noise.
_NUDGE = 1e-5
_RELATIVE = 1e-4


def _input_for(model: Any, given: list[Example], as_map: bool, nudge: float) -> Any:
    if len(given) == 2:
        return tuple(example.build(nudge) for example in given)
    X, names = given[0].build(nudge), getattr(model, "feature_names_in_", None)
    if X.ndim == 3:
        rows, cols = np.indices(X.shape[:2])
        return X.assign_coords(object=(("row", "col"), 1 + rows // 6 * X.shape[1] + cols // 6))
    if as_map:
        return X
    if names is not None:
        import pandas as pd

        return pd.DataFrame(X.values, columns=names)
    return X if any("bands_in_" in vars(one) for one in objects_in(model)) else X.values


def _output(model: Any, given: list[Example], method: str, as_map: bool, nudge: float = 0) -> Array:
    """Return some of the values of a method, called by `predict_map` or as it is."""
    X = _input_for(model, given, as_map, nudge)
    result = predict_map(model, X, method=method) if as_map else getattr(model, method)(X)
    if isinstance(result, list):  # one array for each target
        result = np.concatenate([np.ravel(part) for part in result])
    values = np.ravel(result.toarray() if hasattr(result, "toarray") else result)
    if len(values) > _MOST_VALUES:
        values = values[np.arange(_MOST_VALUES) * (len(values) - 1) // (_MOST_VALUES - 1)]
    return values.astype(np.float64 if values.dtype.kind in "fiub" else str)


def _distance(ours: Array, theirs: Array) -> Array:
    """Return how far values are apart; infinitely, for other text or beside a missing value."""
    if "U" in (ours.dtype.kind, theirs.dtype.kind):
        return np.where(ours.astype(str) == theirs.astype(str), 0, np.inf)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))


def _recorded(model: Any, given: list[Example], method: str, as_map: bool) -> dict[str, Any] | None:
    """Return a method's output and how far it may stray; None if it is random or all missing."""
    values, again = (_output(model, given, method, as_map) for _ in range(2))
    nudged = [values]
    with contextlib.suppress(ValueError):  # as from an encoder, which takes only exact values
        nudged = [_output(model, given, method, as_map, nudge) for nudge in (_NUDGE, -_NUDGE)]
    tolerance = 10 * np.max([_distance(values, other) for other in nudged], axis=0)
    rounding = np.zeros(len(values))
    if values.dtype.kind == "f":
        if not (finite := np.isfinite(values)).any():
            return None
        sizes = np.abs(np.where(finite, values, 0))
        if (sizes != np.round(sizes)).any():  # not labels
            rounding = _RELATIVE * (sizes + np.median(sizes[finite])) + 1e-9 * sizes.max()
    if (_distance(values, again) > rounding).any():
        return None
    return {"method": method, "as_map": as_map, "values": values, "tolerance": tolerance + rounding}


def record(model: Any, candidates: Iterable[list[Example]]) -> tuple[dict[str, Any], Any]:
    """Return the checks on the first input that the model takes, and else the first error."""
    failure = None
    for given in candidates:
        outputs, took = list[dict[str, Any]](), False
        for method in (name for name in METHODS if hasattr(model, name)):
            # Both ways for the main method: maps come from skhyper's code, tables from the model's.
            for as_map in (False, True):
                if as_map and outputs and outputs[-1]["method"] == method != outputs[0]["method"]:
                    continue
                try:
                    output, took = _recorded(model, given, method, as_map), True
                except Exception as error:  # it needs another kind of input, or lacks this method
                    failure = failure or error
                else:
                    outputs += [output] if output else []
        if outputs:
            return {"inputs": [vars(example) for example in given], "outputs": outputs}, None
        if took:
            return {}, None
    return {}, failure


def verify(model: Any, checks: dict[str, Any]) -> str | None:
    """Say how a model now differs from its recorded outputs, if it does."""
    given = [Example(**parts) for parts in checks.get("inputs", ())]
    for output in checks.get("outputs", ()):
        method, expected = output["method"], output["values"]
        if method not in METHODS:
            return f"{method} is no method that can be checked"
        try:
            values = _output(model, given, method, output["as_map"])
        except Exception as error:
            return f"its {method} fails with {type(error).__name__}: {error}"
        if values.shape != expected.shape:
            return f"its {method} gives {len(values)} check values in place of {len(expected)}"
        if (wrong := _distance(values, expected) > output["tolerance"]).any():
            return (
                f"its {method} differs in {wrong.sum()} of {len(wrong)} check values, such as "
                f"{values[wrong][0]} in place of {expected[wrong][0]}"
            )
    return None
