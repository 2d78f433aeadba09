"""What a model file says of its model: the bands, the legend and the libraries' versions."""

import functools
import importlib
import inspect
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator

from skhyper._core import Bands, Labels, Legend, Origin, Spectra, warn

# By the names under which they are imported and installed.
PACKAGES = {name: name for name in ("skhyper", "numpy", "scipy", "skops", "chemotools")}
PACKAGES |= {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
OF_ESTIMATORS = ("skhyper", "sklearn", "imblearn", "chemotools")


def split(like: Any) -> tuple[list[Spectra], Any]:
    """Return the one or two inputs in ``like``, and its labels if it is ``(X, y)``."""
    if like is None:
        return [], None
    if not (isinstance(like, tuple) and len(like) == 2):
        return [Spectra.of(like)], None
    if np.ndim(like[0]) == np.ndim(like[1]) > 2:
        return [Spectra.of(one) for one in like], None
    return [Spectra.of(like[0])], like[1]


def fitted_bands(step: Any) -> Bands | None:
    """Return the bands that a step's own attributes say it takes."""
    if "bands_in_" in getattr(step, "__dict__", {}):
        return Bands(**step.bands_in_)
    if (names := getattr(step, "feature_names_in_", None)) is not None:
        return Bands.of_columns(np.asarray(names))
    n_bands = getattr(step, "n_features_in_", None)
    return Bands(int(n_bands)) if isinstance(n_bands, int | np.integer) else None


def own_legend(steps: list[Any]) -> Legend:
    """Return the legend that the skhyper steps of a model have learned."""
    legends = [step.legend_ for step in steps if getattr(step, "legend_", None)]
    return Legend.of(legends[-1] if legends else {})


def legend_in(like: Spectra, y: Any, last: Any) -> Legend | None:
    """Return the legend of some data, if the model's classes are the ones that it names."""
    classes, origin = getattr(last, "classes_", None), Origin.of(like.source)
    if y is None and origin is not None and origin.labels is not None:
        if (regions := like.coord("region")) is not None:
            y = origin.labels.take(regions, mode="clip")
    if y is None or not isinstance(classes, np.ndarray):
        return None
    if not (legend := Labels.legend_of(y, like)).attrs():
        return None
    ours, theirs = set(classes.tolist()), set(Labels.of(y, like).classes.tolist())
    if theirs <= ours and (0 in ours) == (0 in theirs) and legend.covers(classes):
        return legend
    warn(
        "The labels of like are not the model's classes, so their names and colors are left out. "
        "Pass the rows and labels that it was fitted on, as like=(X, y)."
    )
    return None


def add_new_parameters(one: Any) -> None:
    """Give an estimator the defaults of the parameters that its class lacked when it was saved."""
    if isinstance(one, BaseEstimator) and type(one).__module__.startswith(OF_ESTIMATORS):
        for name, parameter in _parameters(cast("Any", type(one))).items():
            if parameter.default is not parameter.empty and not hasattr(one, name):
                setattr(one, name, parameter.default)


@functools.cache
def _parameters(kind: Any) -> Any:
    return inspect.signature(kind).parameters


def version_of(package: str) -> str:
    """Return the version of a package in use."""
    try:
        return str(getattr(importlib.import_module(package), "__version__", ""))
    except ModuleNotFoundError:
        return "missing"


def header(model: Any, types: list[str], bands: Bands | None, legend: Legend) -> dict[str, Any]:
    """Return what a file says of its model in plain JSON."""
    used = {"skhyper", "numpy", "scipy", "skops", "sklearn"}
    used |= {name.partition(".")[0] for name in types}
    versions = {package: version_of(package) for package in PACKAGES if package in used}
    described: dict[str, Any] = {
        "versions": versions,
        "model": type(model).__name__,
        "types": types,
    }
    if bands is not None:
        wavelengths = None if bands.wavelengths is None else bands.wavelengths.tolist()
        described |= {"n_bands": bands.n, "wavelengths": wavelengths, "units": bands.units}
        described["bad_bands"] = np.flatnonzero(~bands.good).tolist()
    for key, items in ("class_names", legend.names), ("class_colors", legend.colors):
        described[key] = {str(label): item for label, item in items.items()}
    return described
