"""The bands and the legend of a model file, kept on steps that have no place for them.

A stock `fit` deletes nothing, so each note names an attribute of the fitted model that `fit` would
replace. Once that has happened the note no longer counts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skhyper._core import Bands, Cube, Legend, Spectra, SpectralEstimator

_NOTE = "_skhyper_like"


def _witness(steps: list[Any]) -> tuple[Any, str] | None:
    for step in steps:
        for name, value in sorted(vars(step).items(), key=lambda item: item[0] != "classes_"):
            if name.endswith("_") and isinstance(value, np.ndarray | list):
                return step, name
    return None


def remember(steps: list[Any], bands: Bands | None, legend: Legend) -> None:
    """Leave the bands on the first step, and the legend on the last."""
    if legend.attrs() and isinstance(steps[-1], SpectralEstimator):
        steps[-1].legend_, legend = legend.attrs(), Legend()  # it has a place for that
    notes = [] if bands is None else [("bands", bands.state(), steps)]
    notes += [("legend", legend.attrs(), steps[-1:])] if legend.attrs() else []
    for key, state, (step, *later) in notes if steps else ():
        owner, name = _witness([step, *later]) or (step, "")
        note = state, None if owner is step else owner, name, vars(owner).get(name)
        vars(step)[_NOTE] = vars(step).get(_NOTE, {}) | {key: note}


def _noted(step: Any, key: str) -> Any:
    if (note := getattr(step, "__dict__", {}).get(_NOTE, {}).get(key)) is None:
        return None
    state, owner, name, value = note
    return state if vars(step if owner is None else owner).get(name) is value else None


def bands_of(step: Any) -> Bands | None:
    """Return the bands that were left on a step."""
    return None if (state := _noted(step, "bands")) is None else Bands(**state)


def legend_of(step: Any) -> Legend | None:
    """Return the legend that was left on a step."""
    return None if (attrs := _noted(step, "legend")) is None else Legend.of(attrs)


def view_for(steps: list[Any]) -> Callable[[Cube], Spectra]:
    """Return `Spectra.of`, with a check of any remembered bands, and with their flags."""
    if not steps or (fitted := bands_of(steps[0])) is None:
        return Spectra.of

    def view(X: Cube) -> Spectra:
        spectra = Spectra.of(X)
        if mismatch := spectra.bands.mismatch(fitted):
            raise ValueError(
                f"The wavelengths of X differ from those that the model was saved with "
                f"({mismatch}). Bring X onto those of the training data with BandResampler."
            )
        spectra.bands.check_against(fitted, "the model", fitted.good)
        return spectra.with_bands(spectra.bands.flagged(fitted.good))

    return view
