"""Warnings, and checks of parameters and of optional dependencies."""

import importlib
import numbers
import sys
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from skhyper._config import SkhyperWarning

# The frames of these packages lie between the user's line and a warning.
_LIBRARIES = {"skhyper", "sklearn", "imblearn", "joblib", "xarray", "contextlib", "functools"}


def warn(message: str) -> None:
    """Give a `SkhyperWarning` that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SkhyperWarning, stacklevel=level)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise unless the parameter `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is invalid; choose one of {listed}.")


def check_number(
    name: str,
    value: Any,
    low: float = -np.inf,
    high: float = np.inf,
    *,
    integer: bool = False,
    above: bool = False,
) -> None:
    """Raise unless the parameter `name` is a finite number from `low` (or `above` it) to `high`."""
    is_number = isinstance(value, numbers.Integral if integer else numbers.Real)
    if is_number and not isinstance(value, bool) and np.isfinite(value):
        if (value > low if above else value >= low) and value <= high:
            return
    limits = [f"{'>' if above else '>='} {low:g}"] if np.isfinite(low) else []
    limits += [f"<= {high:g}"] if np.isfinite(high) else []
    kind = "an integer" if integer else "a number"
    raise ValueError(
        f"{name}={value!r} is invalid; choose {kind} {' and '.join(limits)}".strip() + "."
    )


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from skhyper's '{extra}' extra. In a clone of skhyper, run: "
            f'pip install ".[{extra}]", or else: pip install "skhyper[{extra}] @ git+<its URL>"',
            name=module,
        ) from error
