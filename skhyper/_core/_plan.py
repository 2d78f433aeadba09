"""The one way to run a fitted model: its steps add their stages to a plan, which reads X once."""

import copy
import math
import operator
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import takewhile
from numbers import Real
from typing import Any

import numpy as np

from ._bands import Bands
from ._blocks import Loop, fill, map_pixels
from ._checks import warn
from ._legend import Legend
from ._origin import Origin
from ._selection import Borders, Hide, Label, Pick, Refill, Use, folded
from ._spectra import Spectra
from ._stages import Chain, Stage
from ._summaries import summarized
from ._types import Array, Bools, Cube, Floats, Ints
from ._values import border_bands
from ._windows import Stored, around, at_hand, bind, fill_strips, output_for
from .containers import is_dataarray

_SAMPLE_SIZE = 16


def _inspected(spectra: Spectra, stage: Stage, out: Array, first: int, loop: Loop) -> Counter[str]:
    """Run a loop, and warn where one band that is missing everywhere has cost every pixel."""
    repairs = loop(spectra, stage, out, first)

    def all_missing(rows: Array) -> bool:
        return bool((np.isnan(rows) if out.dtype.kind == "f" else rows == stage.missing).all())

    # Many images start with a missing border, so a few rows from all over are asked first.
    suspect = not stage.bandwise and spectra.n_held > 1 and all_missing(out[:1])
    if suspect and all_missing(out[:: len(out) // 256 | 1]) and all_missing(out):
        if message := spectra.using(spectra.bands.good).dead_bands():
            warn(message)
    return repairs


def _same(one: Bands, other: Bands) -> bool:
    if one.n != other.n or one.coords.keys() != other.coords.keys() or one.dim != other.dim:
        return False
    pairs: list[Any] = [
        (one.names, other.names),
        *((one.coord(k), other.coord(k)) for k in one.coords),
    ]
    units = [bands.coords.get("wavelength", (0, {}))[1].get("units") for bands in (one, other)]
    return units[0] == units[1] and all(a is b or np.array_equal(a, b) for a, b in pairs)


class Plan:
    """The stages of some steps, and what is known of their output.

    Parameters
    ----------
    spectra : Spectra
        The input. A plan that `suits` another input may run on that too.
    inside : ndarray of bool, optional
        The pixels to compute, flat.

    Attributes
    ----------
    bands : Bands or None
        Those of the output so far; None for one bare value a pixel.
    classes : ndarray or None
        Where the output is labels, those among which the last stage chooses.
    legend : Legend
        The names and colors that the steps have learned.
    reusable : bool
        False where the stages hold something of this very input.
    """

    def __init__(self, spectra: Spectra, inside: Bools | None = None) -> None:
        self.spectra, self.inside = spectra, inside
        self.stages: list[Stage] = []
        self.bands: Any = spectra.bands
        self.classes: Array | None = None
        self.legend = Legend()
        self.unknown: Any = None
        self.reusable = self.same_values = True
        self._mixed = False  # whether a pixel is now missing in all its bands or in none
        self._given = spectra.bands, spectra.is_table
        self._chain: Chain | None = None

    def suits(self, spectra: Spectra) -> bool:
        """Tell whether the steps would make this same plan for another input."""
        bands, is_table = self._given
        return self.reusable and is_table == spectra.is_table and _same(bands, spectra.bands)

    def next_step(self) -> None:
        """Do what a skhyper step does as it reads the image that the one before it gave."""
        if self.stages and not self.spectra.is_table and self.bands is not None:
            if (index := border_bands(self.bands.good)) is not None:
                self.stages.append(Borders(index, self.bands.n))

    def add(self, stage: Stage, bands: Bands | None = None, *, same_values: bool = False) -> None:
        """Add a step's stage, whose output has `bands`; by default they are just numbered."""
        parts = list(Chain([stage]).stages)
        if self._mixed and isinstance(parts[0], Pick | Use):
            parts[0] = parts[0].as_affine()
        self.stages += parts
        self._mixed = not stage.bandwise or (self._mixed and same_values)
        self._mixed &= not parts[-1].leaves_gaps
        if stage.is_spatial and not self.spectra.is_table:
            before, self.stages = self.stages, summarized(self.spectra, self.stages)
            self.reusable &= before == self.stages
        self.same_values &= same_values
        self.bands = None if stage.n_outputs is None else bands or Bands(stage.n_outputs)

    def add_labels(
        self, stage: Stage, classes: Array, *, named: bool = True, unknown: Any = None
    ) -> None:
        """Add a last stage that gives a score for each class, or each pixel's index into them.

        `unknown` follows the classes as one more. `named` says that they are those of ``y``.
        """
        self.add(stage)
        self.classes, self.unknown = np.asarray(classes), unknown
        if not (named and self.legend.covers(self.classes)):
            self.legend = Legend()

    def branch(self) -> "Plan":
        """Return a copy, to which stages can be added without changing this plan."""
        other = copy.copy(self)
        other.stages = list(self.stages)
        return other

    def follow(self, branch: "Plan") -> None:
        """Become one of this plan's branches."""
        vars(self).update(vars(branch))

    def join(self, other: "Plan") -> None:
        """Put the output of another branch after this one's, in which labels become indices.

        Both are folded, and what they then still have in common runs once.
        """

        def shared(ours: list[Stage], theirs: list[Stage]) -> int:
            return sum(takewhile(bool, map(operator.is_, ours, theirs)))

        if self.classes is not None:
            self.stages.append(Label(np.append(np.arange(len(self.classes) + 1), -1)))
        count = shared(self.stages, other.stages)
        first = folded(self.stages[:count]).stages if count else []
        ours, theirs = (folded([*first, *one.stages[count:]]).stages for one in (self, other))
        count = shared(ours, theirs)
        second = Chain(theirs[count:])  # it would count the repairs of folded steps again
        both = Chain(ours[count:]).beside(second if second.is_spatial else second.quiet())
        self.stages, self.bands, self.classes = [*ours[:count], both], None, None
        self.reusable &= other.reusable

    def store(self, values: Array) -> Stage:
        """Return a stage for results, flat, that stand in for all the stages so far."""
        self.stages, self.reusable, self.inside = [], False, None
        return Stored(values)

    def at(self, pixels: Ints) -> Array:
        """Return the output so far for some pixels; only what they need is read."""
        spectra, stages = self.spectra, self.stages
        if not any(stage.is_spatial for stage in stages):
            return output_for(spectra.subset(pixels), stages)
        chain = Chain(stages)
        if spectra.is_table:
            return self._values(spectra, chain)[pixels]  # type: ignore[no-any-return]
        out = np.empty((len(pixels), *chain.pixel_shape), chain.output_dtype(spectra.dtype))
        for which, lines in around(spectra, chain, pixels):
            image = at_hand(spectra, lines)
            out[which] = output_for(
                image.subset(pixels[which]), bind(image, stages, lines, Counter())
            )
        return out

    def sample(self) -> tuple[Floats, Ints]:
        """Return a few of the input's own pixels as they leave the stages so far, and where from.

        They are valid ones, so there are none where the input has none.
        """
        spectra = self.spectra
        for start, stop in spectra.ranges():
            some = np.isfinite(spectra.read(start, stop)).sum(axis=1)
            some *= True if self.inside is None else self.inside[start:stop]
            pixels = start + np.flatnonzero(some == max(some.max(), 1))
            if len(pixels):
                pixels = pixels[:: math.ceil(len(pixels) / _SAMPLE_SIZE)]
                values = self.at(pixels)
                if (valid := np.isfinite(values[:, self.bands.good]).all(axis=1)).any():
                    return values[valid], pixels[valid]
        return np.empty((0, self.bands.n)), np.empty(0, np.intp)

    def table(self, pixels: Ints, **coords: Array | None) -> Cube:
        """Return the output so far for some pixels, as `labeled_pixels` would give it."""
        spectra = self.spectra
        places = {name: spectra.position(name, pixels) for name in ("row", "col", "frame")}
        for name in ("image", "object", "region", "scene") if spectra.is_table else ():
            places[name] = None if (coord := spectra.coord(name)) is None else coord[pixels]
        table = self.bands.label(self.at(pixels), **places | coords)
        shape = spectra.attrs.get("image_shape") if spectra.is_table else spectra.shape[-2:]
        table.attrs = {} if shape is None else {"image_shape": shape}
        origin = Origin.of(spectra.source) if spectra.is_table else Origin((spectra,))
        return table if origin is None else origin.attach(table, self.stages)

    def _finished(self, fill: Any, smallest: bool) -> Chain:
        stages = list(self.stages)
        if self.inside is not None:  # after the spatial stages, which need the pixels around it
            at = max((k + 1 for k, stage in enumerate(stages) if stage.is_spatial), default=0)
            n_values = stages[at - 1].n_outputs if at else self.spectra.n_bands
            stages.insert(at, Hide(self.inside, n_values))
        if self.classes is not None:
            classes = (
                self.classes if self.unknown is None else np.append(self.classes, self.unknown)
            )
            stages.append(Label(Legend.table(classes, fill, smallest=smallest)))
        elif fill is not None:
            stages.append(Refill(stages[-1].n_outputs, stages[-1].missing, fill))
        return folded(stages)

    @staticmethod
    def _values(spectra: Spectra, chain: Chain) -> Any:
        if chain.is_spatial and spectra.is_table:
            return Origin.needed(spectra, "A spatial step").rows(spectra, chain)
        loop = fill_strips if chain.is_spatial else fill
        return map_pixels(spectra, chain, partial(_inspected, loop=loop))

    def run(self, spectra: Spectra, method: str, *, as_map: bool = False, fill: Any = None) -> Cube:
        """Return the result as the steps' own `method` gives it, or else `as_map`.

        A table's predictions and scores are plain arrays, as scorers expect, unless `as_map`.
        """
        as_map = as_map or not spectra.is_table
        chain = self._chain = self._chain or self._finished(fill, smallest=as_map)
        values = self._values(spectra, chain)
        if self.classes is not None and not as_map:
            narrow = self.unknown is None and not spectra.is_dask
            if narrow and values.dtype != self.classes.dtype and (values != chain.missing).all():
                return values.astype(self.classes.dtype)
        if method != "transform" and not as_map:
            return values
        bands = None if self.classes is not None else self.bands
        bands = spectra.bands if bands is self._given[0] else bands
        out = spectra.wrap(values, bands, same_values=self.same_values)
        if not is_dataarray(out):
            return out
        if self.classes is not None:
            out.attrs |= self._legend(chain.missing).attrs()
        elif out.dtype.kind in "iu" or (isinstance(fill, Real) and fill not in (0, 1)):
            # 0 and 1 are real probabilities too, so they mark nothing.
            if np.isfinite(chain.missing):
                out.attrs |= dict.fromkeys(("data_ignore_value", "_FillValue"), chain.missing)
                out.encoding.pop("_FillValue", None)
        elif spectra.is_table and method == "transform" and (origin := Origin.of(spectra.source)):
            origin.attach(out, chain.stages)
        return out

    def _legend(self, fill: Any) -> Legend:
        legend = replace(self.legend, fill=fill.item() if isinstance(fill, np.generic) else fill)
        if self.unknown is None:
            return legend
        assert self.classes is not None
        names, colors = legend.names, legend.colors
        if self.classes.dtype.kind not in "OSU":
            names = names or {int(label): str(int(label)) for label in self.classes}
            names = {label: name for label, name in names.items() if label < self.unknown}
            names |= {self.unknown: Legend.UNKNOWN_NAME}
            colors = colors and colors | {self.unknown: Legend.UNKNOWN_COLOR}
        return replace(legend, names=names, colors=colors, unknown=self.unknown)

    def released(self) -> "Plan":
        """Let go of the input, so that a plan that is kept for the next call holds no pixels."""
        del self.spectra
        return self
