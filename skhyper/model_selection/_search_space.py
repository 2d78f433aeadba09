"""Optuna distributions for the parameters of skhyper's estimators."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from sklearn.pipeline import Pipeline

from skhyper._core import SpectralEstimator, require


def _distribution(values: Any) -> Any:
    """Return the Optuna distribution of an entry in a step's `search_ranges`."""
    distributions = require("optuna.distributions", "optuna")
    if isinstance(values, range):
        return distributions.IntDistribution(values[0], values[-1], step=values.step)
    if isinstance(values, tuple):
        return distributions.FloatDistribution(*values[:2], log=values[2:] == ("log",))
    return distributions.CategoricalDistribution(tuple(values))


def _own_space(step: Any, fewest: int, n_bands: int | None = None) -> dict[str, Any]:
    """Return the distributions of one step, which must give at least `fewest` features."""
    ranges = step.search_ranges(fewest, n_bands) if isinstance(step, SpectralEstimator) else {}
    return {name: _distribution(values) for name, values in ranges.items()}


def _features_needed(step: Any) -> int:
    """Return the highest ``n_components`` in a step, which the steps before it must supply."""
    parts = [step, *step.get_params().values()] if hasattr(step, "get_params") else []
    counts = [1]
    for part in parts:
        tuned = _own_space(part, 1).get("n_components")
        counts.append(tuned.high if tuned else getattr(part, "n_components", 1))
    return max(int(count) for count in counts if isinstance(count, Integral))


def _holds_spectra(step: Any) -> bool:
    """Tell whether a step was given spectra, which would not match another derivative."""
    parts = [step, *step.get_params().values()] if hasattr(step, "get_params") else []
    return any(isinstance(part, SpectralEstimator) and part._holds_spectra for part in parts)


def _walk(step: Any, prefix: str, fewest: int, n_bands: int | None) -> Iterator[tuple[str, Any]]:
    if not hasattr(step, "get_params") or isinstance(step, type):
        return
    for name, distribution in _own_space(step, fewest, n_bands).items():
        yield prefix + name, distribution
    if isinstance(step, Pipeline):
        for index, (name, inner) in enumerate(step.steps):
            later = (_features_needed(after) for _, after in step.steps[index + 1 :])
            space = _walk(inner, f"{prefix}{name}__", max([fewest, *later]), n_bands)
            fixed = any(_holds_spectra(after) for _, after in step.steps[index + 1 :])
            yield from (item for item in space if not (fixed and item[0].endswith("__deriv")))
    else:
        for name, inner in step.get_params().items():
            if "__" not in name:
                yield from _walk(inner, f"{prefix}{name}__", fewest, n_bands)


def search_space(pipeline: Any, *, n_bands: int | None = None) -> dict[str, Any]:
    """Return Optuna distributions for the skhyper steps of a pipeline, at any depth.

    Every combination is valid: windows are odd and longer than their polynomial, and a step keeps
    as many components as later steps ask for. The derivative stays as it is ahead of a step that
    was given spectra. The ``n_components`` that a step was given is the
    most that is tried, or 20 if it has none. Needs the ``optuna`` extra.

    Parameters
    ----------
    pipeline : estimator
        One skhyper estimator, or any estimator that holds some.
    n_bands : int, optional
        The bands of X. Give it for fewer than about 60, so that windows stay narrow enough.

    Returns
    -------
    dict
        Distributions under the names that ``set_params`` takes, for ``OptunaSearchCV`` or
        ``Study.ask``. Add those of other steps with ``|``.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skhyper import CLDA, NAPCA, search_space
    >>> space = search_space(make_pipeline(NAPCA(30), CLDA()))
    >>> list(space), space["napca__n_components"].high
    (['napca__n_components', 'clda__shrinkage'], 30)
    """
    if not hasattr(pipeline, "get_params") or isinstance(pipeline, type):
        raise TypeError(f"pipeline={pipeline!r} is invalid; pass an estimator instance.")
    space = dict(_walk(pipeline, "", 1, n_bands))
    if not space:
        raise ValueError(
            f"This {type(pipeline).__name__} holds no skhyper step with a parameter to tune; write "
            "its distributions with optuna.distributions."
        )
    return space
