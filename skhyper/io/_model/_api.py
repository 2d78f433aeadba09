"""Save a fitted model to one file, and load it again."""

import contextlib
import copy
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skops.io

from skhyper._core import Bands, Legend, Spectra
from skhyper.pipeline import CompiledPipeline

from .._atomic import replacing, writable_path
from . import _checks, _container, _describe
from ._examples import examples
from ._stand_ins import storable
from ._trust import check_contents, is_known, names_of, objects_in

_QUIET = threading.RLock()  # overlapping calls would leave the wrong warning filters behind


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide what check inputs provoke, and scikit-learn's doubts, which the checks settle."""
    with _QUIET, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _bands_for(
    steps: list[Any], like: list[Spectra], remembered: Bands | None
) -> tuple[Bands | None, bool]:
    """Return the bands of a model's input, and whether they say more than its first step knows."""
    fitted = _describe.fitted_bands(steps[0]) if steps else None
    if not like:
        return remembered or fitted, remembered is not None
    if fitted is not None:
        try:
            like[0].bands.check_against(fitted, type(steps[0]).__name__)
        except ValueError as error:
            raise ValueError(f"like is not data that the model takes: {error}") from None
    if fitted is not None and hasattr(steps[0], "bands_in_") and fitted.wavelengths is not None:
        return fitted, False
    return like[0].bands, len(like) == 1


def _archive(content: Any) -> tuple[bytes, list[str]]:
    """Return a skops archive, and the classes and functions that it names."""
    try:
        archive: bytes = skops.io.dumps(storable(content))
    except Exception as error:
        raise TypeError(f"The model cannot be saved: {error}.".replace("..", ".")) from error
    _container.check_size(len(archive), "The model")
    return archive, skops.io.get_untrusted_types(data=archive)


def _with_facts(model: Any, facts: dict[str, Any]) -> Any:
    """Tell a model the bands and the legend that its own steps do not hold, and return it."""
    bands = facts["bands"] and Bands(**facts["bands"])
    CompiledPipeline(model)._remember(bands, Legend.of(facts["legend"]))
    return model


def _record(model: Any, like: list[Spectra], bands: Bands) -> dict[str, Any]:
    checks, failure = _checks.record(model, examples(CompiledPipeline(model)._steps, like, bands))
    if failure is not None and like:
        raise ValueError(
            f"like is not data that the model takes: {type(failure).__name__}: {failure}"
        ) from failure
    return checks


def save_model(path: str | os.PathLike[str], model: Any, *, like: Any = None) -> None:
    """Save a fitted model to one file, which runs no code of its own when it is opened.

    The file also holds a small input and the model's outputs for it, which `load_model` verifies.
    It is read back before it replaces an earlier file, so a failed save loses nothing.

    Parameters
    ----------
    path : str or path-like
        The file, by custom ``*.skh``.
    model : estimator
        Any fitted estimator, pipeline, search or compiled pipeline. Your own classes and functions
        are stored by name, so a lambda cannot be.
    like : array-like or (X, y), optional
        Data that the model takes, such as its training table. They tell a model of stock steps its
        wavelengths, bad bands and legend, and 32 of their spectra (of a video, one frame) are
        stored as the check input. Without them that input is made up from the fitted attributes,
        and a model with your own code gets none.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import skhyper as sh
    >>> model = sh.SpectralAngleClassifier().fit([[1.0, 0.1], [0.1, 1.0]], ["sugar", "salt"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sh.save_model(path := pathlib.Path(folder, "model.skh"), model)
    ...     sh.load_model(path).predict([[2.0, 0.3]]).tolist()
    ['sugar']
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; call save_model(path, model).")
    path = writable_path(path, "save_model")
    if isinstance(model, type) or not any(hasattr(model, m) for m in ("fit", *_checks.METHODS)):
        raise TypeError(f"model is a {type(model).__name__}; give a fitted estimator.")
    walked = CompiledPipeline(model)
    steps, (given, y) = walked._steps, _describe.split(like)
    bands, legend = walked._remembered()
    bands, bands_are_new = _bands_for(steps, given, bands)
    if (learned := _describe.own_legend(steps)).attrs():
        legend = None
    elif given and steps:
        legend = _describe.legend_in(given[0], y, steps[-1]) or legend
    facts = {
        "bands": bands.state() if bands and bands_are_new else None,
        "legend": legend.attrs() if legend else {},
    }
    with _quietly():
        archive, types = _archive(model)
        # Nothing is known of what a user's code does with spectra that it was not made for.
        if steps and bands and (given or all(map(is_known, types))):
            facts["checks"] = _record(_with_facts(copy.deepcopy(model), facts), given, bands)
        packed_facts, more_types = _archive(facts)
        header = _describe.header(model, sorted({*types, *more_types}), bands, legend or learned)
        content = _container.pack(archive, packed_facts, header)
        del archive
        try:
            _opened(content, set(header["types"]), "The new file")
        except ValueError as error:
            raise ValueError(f"The model does not survive being saved. {error}") from error
    with replacing(path, size=len(content)) as drafts:
        drafts[path].write_bytes(content)


def _changed(header: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Return the version of then and of now for each library that has changed since the save."""
    both = {
        package: (then, _describe.version_of(package))
        for package, then in header["versions"].items()
        if package in _describe.PACKAGES
    }
    return {package: pair for package, pair in both.items() if pair[0] != pair[1]}


def _refusal(name: Any, reason: str, header: dict[str, Any]) -> ValueError:
    changes = [
        f"{_describe.PACKAGES[package]} {then} (now {now})"
        for package, (then, now) in _changed(header).items()
    ]
    remedy = f" It was saved with {', '.join(changes)}; install those, or fit the model again."
    return ValueError(f"{name} is refused: {reason.rstrip('.')}.{remedy * bool(changes)}")


def _opened(content: bytes, trusted: set[str], name: Any) -> Any:
    """Return the model in the content of a file, if it is to be trusted and passes its checks."""
    header, packed_facts = _container.unpack(content, name)
    try:
        unknown = [one for one in header["types"] if one not in trusted and not is_known(one)]
        if not unknown:
            model = skops.io.loads(content, trusted=header["types"])
            facts = skops.io.loads(packed_facts, trusted=header["types"])
            for one in objects_in(model):
                check_contents(one)
                _describe.add_new_parameters(one)
            difference = _checks.verify(_with_facts(model, facts), facts.get("checks", {}))
    except MemoryError:
        raise
    except Exception as error:
        reason = f"it cannot be built here ({type(error).__name__}: {error})"
        raise _refusal(name, reason, header) from error
    if unknown:
        raise ValueError(
            f"{name} needs code that is not trusted by default: {', '.join(unknown)}. If you know "
            f"that code, pass trusted={unknown} to load_model, or --trust NAME to the command."
        )
    if difference:
        raise _refusal(name, f"the model no longer gives its saved results; {difference}", header)
    if not facts.get("checks") and any(hasattr(model, method) for method in _checks.METHODS):
        for package, versions in _changed(header).items():
            then, now = (version.split(".")[:2] for version in versions)
            if package in _describe.OF_ESTIMATORS and then != now:
                reason = "it holds no check input (like= gives one) to show that its results stay"
                raise _refusal(name, reason, header)
    return model


def load_model(
    path: str | os.PathLike[str], *, trusted: Iterable[Any] = (), allow_pickle: bool = False
) -> Any:
    """Load a model that `save_model` wrote, and verify that it still gives the same results.

    Parameters
    ----------
    path : str or path-like
        The file.
    trusted : list of classes, functions or their full names
        Your own code in the model, which must be importable. The estimators of skhyper,
        scikit-learn, imbalanced-learn and chemotools, and Optuna's search, need no mention.
    allow_pickle : bool, default=False
        Whether to open a file from pickle or joblib, such as a model of skhyper 0.1.0, which is
        converted. A pickle can run any code, and is not verified.

    Returns
    -------
    estimator
        Of the class that was saved.

    Raises
    ------
    ValueError
        With the reason, if the file is damaged, altered, over 4 GiB or of a newer format, names
        code that is not trusted, or gives other results with the installed libraries.
    """
    path, names = Path(path).expanduser(), names_of(trusted)
    if not _container.is_model_file(path):
        from . import _pickles

        if not _pickles.is_pickle(path):
            raise _container.no_model_file(path)
        if allow_pickle is not True:
            raise ValueError(
                f"{path} is a pickle, which can run any code when it is opened. If you trust its "
                "source, pass allow_pickle=True to load_model, or --allow-pickle to the command. "
                "save_model then stores it safely."
            )
        return _pickles.load(path)
    with _quietly():
        return _opened(_container.read(path), names, path)
