"""Let skops store what it cannot, such as DataArrays, Optuna's studies and dicts with any keys.

`storable` puts a `StandIn` of plain data in the place of each. skops loads a stand-in by calling
its class, which returns the real object. Files name that class and the kinds in `_BUILDERS`, so
neither may move or change its arguments.
"""

import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import scipy.sparse

_SCALARS = {type(None), bool, int, float, str, bytes, bytearray}
_LEFT_TO_SKOPS = (np.generic, np.dtype, np.ufunc, np.random.RandomState, np.random.Generator, slice)
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
_TRIAL_FIELDS = ("number", "values", "params", "user_attrs", "datetime_start", "datetime_complete")
_NOT_STORED = "_skhyper_like"  # what `load_model` leaves on a step; the file holds it apart


def _reduced(make: Any, args: Any, state: Any, items: Any, pairs: Any) -> Any:
    """Build an object from the parts that its ``__reduce__`` gave; with no `make`, a blank one."""
    if not (make is None or isinstance(make, type) or hasattr(make, "__qualname__")):
        raise TypeError(f"A {type(make).__name__} builds no object.")
    made = args[0].__new__(*args) if make is None else make(*args)
    if state is not None and hasattr(made, "__setstate__"):
        made.__setstate__(state)
    elif state is not None:
        state, slots = state if isinstance(state, tuple) else (state, {})
        if state:
            vars(made).update(state)
        for name, value in slots.items():
            object.__setattr__(made, name, value)
    if items:
        made.extend(items)
    for key, value in pairs:
        made[key] = value
    return made


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _sparse(kind: str, is_array: bool, shape: Any, *parts: Any) -> Any:
    matrix = (scipy.sparse.csr_array if is_array else scipy.sparse.csr_matrix)(parts, shape)
    matrix.check_format()
    return matrix.asformat(kind if kind in ("csc", "coo", "bsr", "dia", "dok", "lil") else "csr")


def _labeled(values: Any, dims: Any, coords: Any, name: Any, attrs: Any, encoding: Any) -> Any:
    import xarray as xr

    array = xr.DataArray(values, coords, dims, name, attrs)
    array.encoding = encoding
    return array


def _series(values: Any, index: Any, name: Any) -> Any:
    import pandas as pd

    return pd.Index(values, name=name) if index is None else pd.Series(values, index, name=name)


def _frame(columns: list[Any], labels: Any, index: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(labels, axis=1)


def _distribution(name: str, args: Any, keywords: Any) -> Any:
    from scipy import stats

    if not isinstance(family := getattr(stats, name), stats.rv_continuous | stats.rv_discrete):
        raise TypeError(f"scipy.stats.{name} is no distribution.")
    return family(*args, **keywords)


def _range_to_search(text: str) -> Any:
    from optuna.distributions import json_to_distribution

    return json_to_distribution(text)


def _study(name: str, directions: Any, trials: list[dict[str, Any]]) -> Any:
    """Return a study in memory with the trials of the saved one, and the default sampler."""
    import optuna

    storage = optuna.storages.InMemoryStorage()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces a new study
    try:
        study = optuna.create_study(storage=storage, study_name=name, directions=directions)
    finally:
        optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        rest: Any = {"value": None, "system_attrs": {}, "trial_id": trial["number"]}
        state = optuna.trial.TrialState[trial["state"]]
        study.add_trial(optuna.trial.FrozenTrial(**trial | rest | {"state": state}))
    return study


def _loss(name: str, args: Any) -> Any:
    if not name.startswith("Cy"):
        raise TypeError(f"{name} is no loss.")
    return getattr(importlib.import_module("sklearn._loss._loss"), name)(*args)


def _birch(state: dict[str, Any], leaves: list[Any]) -> Any:
    from sklearn.cluster import Birch

    for before, leaf, after in zip([None, *leaves[:-1]], leaves, [*leaves[1:], None], strict=True):
        leaf.prev_leaf_, leaf.next_leaf_ = before, after
    return _reduced(None, (Birch,), state, (), ())


_BUILDERS: dict[str, Callable[..., Any]] = {
    "reduced": _reduced,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": _objects,
    "masked": np.ma.MaskedArray,
    "sparse": _sparse,
    "DataArray": _labeled,
    "Series": _series,
    "DataFrame": _frame,
    "path": Path,
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
    "distribution": _distribution,
    "optuna distribution": _range_to_search,
    "study": _study,
    "loss": _loss,
    "Birch": _birch,
}


class StandIn:
    """Plain data in the place of an object; calling the class with them builds that object."""

    parts: tuple[Any, ...]

    def __new__(cls, kind: str, *parts: Any) -> Any:
        return _BUILDERS[kind](*parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return StandIn, self.parts


def _is(value: Any, module: str, name: str) -> bool:
    """Tell whether a value is of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _parts_of_trial(trial: Any) -> dict[str, Any]:
    parts = {name: getattr(trial, name) for name in _TRIAL_FIELDS}
    parts |= {"distributions": trial.distributions, "state": trial.state.name}
    return parts | {"intermediate_values": trial.intermediate_values}


def _library_parts(value: Any) -> tuple[Any, ...] | None:
    """Return the kind and the parts of an object of a library that needs a stand-in."""
    if scipy.sparse.issparse(value):
        rows, is_array = value.tocsr(), isinstance(value, scipy.sparse.sparray)
        return "sparse", value.format, is_array, value.shape, rows.data, rows.indices, rows.indptr
    if _is(value, "xarray", "DataArray"):  # that of a file is read, so that the model needs none
        coords = {name: (one.dims, one.values, one.attrs) for name, one in value.coords.items()}
        encoding = {k: v for k, v in value.encoding.items() if np.isscalar(v) and k != "source"}
        return "DataArray", value.values, value.dims, coords, value.name, value.attrs, encoding
    if _is(value, "pandas", "DataFrame"):
        columns = [column.to_numpy() for _, column in value.items()]
        return "DataFrame", columns, value.columns, value.index
    if _is(value, "pandas", "Series") or _is(value, "pandas", "Index"):
        return "Series", value.to_numpy(), getattr(value, "index", None), value.name
    if _is(value, "scipy.stats.distributions", "rv_frozen"):
        return "distribution", value.dist.name, value.args, value.kwds
    if _is(value, "optuna.distributions", "BaseDistribution"):
        as_text = sys.modules["optuna.distributions"].distribution_to_json
        return "optuna distribution", as_text(value)
    if _is(value, "optuna", "Study"):  # not its storage, whose address may hold a password
        trials = [_parts_of_trial(trial) for trial in value.trials if trial.state.is_finished()]
        return "study", value.study_name, [one.name.lower() for one in value.directions], trials
    if type(value) is getattr(sys.modules.get("sklearn.cluster"), "Birch", None):
        leaves = [value.dummy_leaf_] if hasattr(value, "dummy_leaf_") else [None]
        while leaves[-1] is not None:
            leaves.append(leaves[-1].next_leaf_)
        return "Birch", _state_of(value, value.__getstate__()), leaves[:-1]
    return None


def _state_of(value: Any, state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    state = {name: one for name, one in state.items() if name != _NOT_STORED}
    if type(value).__module__ == "sklearn.cluster._birch" and "next_leaf_" in state:
        state |= {"prev_leaf_": None, "next_leaf_": None}  # a loop, which `_birch` ties again
    return state


def _check_importable(value: Any) -> None:
    name = getattr(value, "__qualname__", "")
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if getattr(module, getattr(value, "__name__", ""), None) is not value:
        raise TypeError(
            f"{name or value} cannot be found by its name; define it with def or class at the "
            "top level of a module"
        )


class _Converter:
    """Converts each object once, so that what is shared stays shared."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, Any]] = {}  # with the original, so that its id stays taken

    def __call__(self, value: Any) -> Any:
        if type(value) in _SCALARS or isinstance(value, _LEFT_TO_SKOPS + _GETTERS):
            return value
        if id(value) not in self.seen:
            self.seen[id(value)] = value, self
            self.seen[id(value)] = value, self._converted(value)
        if (converted := self.seen[id(value)][1]) is self:
            raise TypeError(f"a {type(value).__name__} in it refers to itself")
        return converted

    def _stand_in(self, *parts: Any) -> StandIn:
        stand_in = object.__new__(StandIn)
        stand_in.parts = tuple(map(self, parts))
        return stand_in

    def _converted(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, set):
            return kind(map(self, value))
        if kind is dict and all(type(key) is str for key in value):
            return {key: self(item) for key, item in value.items()}
        if kind is dict:  # skops writes keys as text, from which False comes back as True
            return self._stand_in("dict", list(value), list(value.values()))
        if isinstance(value, np.ma.MaskedArray):
            return self._stand_in("masked", np.asarray(value), np.ma.getmaskarray(value))
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self._stand_in("objects", value.shape, value.ravel().tolist())
        if isinstance(value, np.ndarray) or _is(value, "dask.array", "Array"):
            return np.asarray(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, functools.partial):
            return self._stand_in("partial", value.func, value.args, value.keywords)
        if isinstance(value, PurePath):
            return self._stand_in("path", str(value))
        if _is(value, "joblib", "Memory") or isinstance(value, Iterator):
            return None  # a cache on this machine, or folds that the fit has used up
        if (parts := _library_parts(value)) is not None:
            return self._stand_in(*parts)
        if isinstance(value, type) or isinstance(reduced := self._reduce(value), str):
            _check_importable(value)
            return value
        if kind.__module__ in ("_loss", "sklearn._loss._loss"):  # releases differ in the name
            given = reduced[1] if reduced[0] is kind else reduced[1][2] or (*reduced, ())[2]
            return self._stand_in("loss", kind.__name__, given)
        if kind.__module__ == "sklearn.linear_model._sgd_fast":
            return value  # skops knows these losses
        make, args, state, items, pairs = (*reduced, None, None, None)[:5]
        is_blank = getattr(make, "__name__", "") in ("__newobj__", "newObj")  # also scikit-learn's
        make = None if is_blank else make
        parts = make, args, _state_of(value, state), list(items or ()), list(pairs or ())
        return self._stand_in("reduced", *parts)

    @staticmethod
    def _reduce(value: Any) -> Any:
        is_function = callable(value) and hasattr(value, "__qualname__")
        return value.__qualname__ if is_function else value.__reduce_ex__(2)


def storable(value: Any) -> Any:
    """Return a value as skops can store it. The value is not changed, and no array is copied."""
    return _Converter()(value)
