"""Put the steps of any fitted model into a plan: folded, block by block, or whole."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from skhyper._core import (
    Array,
    Bands,
    Bools,
    Cube,
    Ints,
    Labels,
    Legend,
    Plan,
    Rescale,
    Spectra,
    SpectralEstimator,
    containers,
)

from ._foreign import (
    Caller,
    FillBadBands,
    Foreign,
    as_array,
    bands_after,
    codes_of,
    is_dense,
    possible_labels,
    unknown_of,
)
from ._remembered import legend_of, view_for
from ._stock import stock_stage
from ._walk import Traits, is_own, is_stock

_BATCH_VALUES = 2**24
_EXACT_VALUES = 2**27


@dataclass(frozen=True)
class Options:
    """What `predict_map` was asked for."""

    as_map: bool = False
    mask: Any = None
    fill: Any = None
    objects: Any = None
    feed: str = "auto"


def _check_input(step: Any, bands: Bands) -> None:
    """Refuse bands that a stock step was not fitted on; the kernels rely on it."""
    if isinstance(step, SpectralEstimator):
        return step._check_bands(bands)
    if hasattr(step, "feature_names_in_"):
        fitted = Bands.of_columns(np.asarray(step.feature_names_in_))
    else:
        fitted = Bands(getattr(step, "n_features_in_", bands.n))
    return bands.check_against(fitted, type(step).__name__)


def _add_result(plan: Plan, stage: Any, steps: list[Any], method: str, classes: Any = None) -> None:
    """Add the stage of some foreign steps, with the description of its output."""
    step = steps[-1]
    if classes is not None:
        named = hasattr(step, "__sklearn_tags__") and is_classifier(step)
        plan.legend = legend_of(step) or plan.legend
        plan.add_labels(stage, classes, named=named, unknown=unknown_of(step))
    elif method != "transform" or stage.n_outputs is None:
        plan.add(stage, Bands.of_scores(stage.n_outputs or 1, getattr(step, "classes_", None)))
    else:
        bands = plan.bands if len(steps) == 1 else Bands(stage.n_outputs + 1)
        plan.add(stage, bands_after(step, bands, stage.n_outputs))


def _with_unknown(classes: Array, step: Any) -> Array:
    unknown = unknown_of(step)
    return classes if unknown is None else np.append(classes, unknown)


def _declared(step: Any, method: str, n_bands: int) -> Array:
    """Return an empty result of the shape that a step declares, for an input with no pixel."""
    if method == "transform":
        names = getattr(step, "get_feature_names_out", lambda: range(n_bands))()
        return np.empty((0, len(names)))
    n_classes = len(getattr(step, "classes_", ()))
    several = n_classes > {"predict_proba": 0, "decision_function": 2}.get(method, np.inf)
    return np.empty((0, n_classes) if several else 0)


def _add_blockwise(
    plan: Plan, steps: list[Any], method: str, vouched: bool, n_outputs: int | None
) -> int:
    """Add the first step, and those that must take its result as it is; return their number."""
    step, exact = steps[0], not plan.stages and plan.spectra.data.dtype.kind != "f"
    caller = Caller(step, plan.bands, exact=exact, gaps=not vouched)
    count, result = 1, None if n_outputs is None else np.empty((0, n_outputs))
    pixels, positions = plan.sample() if result is None else (result, np.empty(0, np.intp))
    if len(pixels):  # only a call tells the shape of the result
        places = {name: plan.spectra.position(name, positions) for name in ("row", "col")}
        result = caller.table(np.array(pixels), lambda table: plan.bands.label(table, **places))
        for count, step in enumerate(steps, 1):
            if count > 1 and not (vouched or Traits.of(step).rowwise):
                return 0
            result = caller.call([step], method if count == len(steps) else "transform", result)
            if is_dense(result):
                break
    call = method if count == len(steps) else "transform"
    if result is None:
        result, plan.reusable = _declared(step, call, plan.bands.n), False
    example = as_array(result, step, call)
    if example.ndim > 2:
        raise ValueError(
            f"{type(step).__name__}.{call} gives {example.ndim} dimensions; a map needs one value "
            "or one vector for each pixel."
        )
    classes = possible_labels(step) if call == "predict" and example.ndim == 1 else None
    known = None if classes is None else _with_unknown(classes, step)
    stage = Foreign(caller, steps[:count], call, example, known)
    stage.bandwise = caller.gaps and call == "transform"  # NaN may stay in its band
    _add_result(plan, stage, steps[:count], call, classes)
    return count


def extend(
    plan: Plan, steps: list[Any], method: str, *, vouched: bool = False, n_outputs: Any = None
) -> list[Any]:
    """Add `transform` of the steps, and `method` of the last, as far as they run on blocks.

    Return the steps that are left. `vouched` says that all treat each row on its own, and that
    they take no partly missing pixel. `n_outputs` is the width of a single step, if it is known.
    """
    on_images = all(map(is_own, steps)) and not vouched  # stock steps pass only tables
    while steps:
        step, count = steps[0], 1
        call = method if len(steps) == 1 else "transform"
        if is_own(step):
            count = int(step._extend(plan, call))
        else:
            _check_input(step, plan.bands)
            classes = possible_labels(step) if call == "predict" else None
            if stage := stock_stage(step, call, classes is not None, plan.bands.good):
                whole = vouched and isinstance(stage, Rescale)
                _add_result(plan, stage.as_affine() if whole else stage, [step], call, classes)  # type: ignore[attr-defined]
            else:
                traits = Traits.of(step)
                by_block = (vouched or traits.rowwise) and not (traits.spatial or traits.by_object)
                count = by_block and _add_blockwise(plan, steps, method, vouched, n_outputs)
        if not count:
            break
        if (steps := steps[count:]) and on_images:
            plan.next_step()
        elif steps and not is_own(step) and is_own(steps[0]) and steps[0]._bands_in.good.all():
            # The step before stripped the flags in the fit, so this one reads every band.
            coords = {name: one for name, one in plan.bands.coords.items() if name != "good_band"}
            plan.bands = plan.bands if plan.bands.good.all() else replace(plan.bands, coords=coords)
    return steps


def _call_on_table(
    plan: Plan, caller: Caller, steps: list[Any], method: str, pixels: Ints, ids: Any
) -> tuple[Ints, Array | None]:
    """Return those of some pixels that the steps take as one table, and their result."""
    labeled = plan.table(pixels, **{} if ids is None else {"object": ids[pixels]})

    def call(usable: Bools) -> Array:
        part = labeled if usable.all() else labeled[usable]
        values = part.values if part.values.flags.writeable else part.values.copy()
        result = caller.table(values, lambda table: part.copy(deep=False, data=table))
        for count, step in enumerate(steps, 1):
            result = caller.call([step], method if count == len(steps) else "transform", result)
            if count < len(steps) and is_dense(result) and is_stock(steps[count]):
                return np.asarray(run(steps[count:], method, result))
        return as_array(result, steps[-1], method)

    usable, result = caller.on_usable(labeled.values, call)
    if result is not None and (result.ndim not in (1, 2) or len(result) != usable.sum()):
        raise ValueError(
            f"The model gave a result of shape {result.shape} for a table of {usable.sum()} "
            "pixels. If it was fitted on images, pass feed='image' to predict_map."
        )
    return pixels[usable], result


def _add_whole(plan: Plan, steps: list[Any], method: str, ids: Array | None) -> None:
    """Call the steps on a table of all pixels, and let the plan hand out the result."""
    spectra, traits = plan.spectra, Traits.of(*steps)
    pixels = np.arange(spectra.n_pixels) if plan.inside is None else np.flatnonzero(plan.inside)
    n_values = len(pixels) * plan.bands.n
    exact = not plan.stages and spectra.data.dtype.kind != "f" and n_values < _EXACT_VALUES
    caller = Caller(steps[0], plan.bands, exact=exact and not traits.labeled)
    # Known wrappers around spatial steps need only the lines around their rows.
    n_batches = n_values // _BATCH_VALUES + 1 if traits.rowwise and not traits.by_object else 1
    try:
        found = [
            _call_on_table(plan, caller, steps, method, batch, ids)
            for batch in np.array_split(pixels, n_batches)
            if len(batch)
        ]
    except MemoryError as error:
        error.add_note(
            f"Nothing is known of {type(steps[0]).__name__}, so it is given all pixels at once. If "
            "it treats each pixel on its own, pass feed='blocks' to predict_map."
        )
        raise
    found = [(rows, result) for rows, result in found if result is not None]
    if not found:
        found = [(pixels[:0], _declared(steps[-1], method, plan.bands.n))]
    _store(plan, steps, method, *map(np.concatenate, zip(*found, strict=True)))


def _store(plan: Plan, steps: list[Any], method: str, pixels: Ints, result: Array) -> None:
    """Let the plan hand out the results of some pixels; the others are missing."""
    step, spectra = steps[-1], plan.spectra
    classes = possible_labels(step) if method == "predict" and result.ndim == 1 else None
    if classes is None and method == "predict" and result.ndim == 1 and result.dtype.kind != "f":
        classes = np.unique(result)
    if classes is None:
        out = np.full((spectra.n_pixels, *result.shape[1:]), np.nan, spectra.dtype)
        out[pixels] = result
    else:
        result = result if len(result) else classes[:0]
        if Traits.of(step).labeled:  # its skhyper steps have a label of their own for missing
            kept = np.isin(result, _with_unknown(classes, step))
            pixels, result = pixels[kept], result[kept]
        else:
            classes = np.union1d(classes, np.unique(result))
        out = np.full(spectra.n_pixels, -1, np.intp)
        out[pixels] = codes_of(result, _with_unknown(classes, step), step)
    for one in steps:
        plan.legend = Legend.of(one.legend_) if getattr(one, "legend_", None) else plan.legend
    _add_result(plan, plan.store(out), steps, method, classes)


def _takes_images(steps: list[Any], index: int, method: str, feed: str) -> bool:
    """Tell whether a step must be called on X as a whole image."""
    step = steps[index]
    if is_own(step):
        call = method if index == len(steps) - 1 else "transform"
        return not step._needs_objects and not step._has_plan(call)
    if feed != "auto" or Traits.of(step).rowwise:
        return feed == "image" and not Traits.of(step).rowwise
    if hasattr(step, "__sklearn_tags__") and not get_tags(step).input_tags.two_d_array:
        return True
    # The nearest skhyper step knows what it was fitted on.
    around = [step, *steps[:index][::-1], *steps[index:]]
    return next((one.ndim_in_ > 2 for one in around if isinstance(one, SpectralEstimator)), False)


def _through_image(steps: list[Any], index: int, method: str, X: Cube, options: Options) -> Cube:
    """Run a model whose step at `index` is called on the whole image."""
    step, rest = steps[index], steps[index + 1 :]
    image = run(steps[:index], "transform", X) if index else X
    if is_own(step):
        if rest:
            return run(rest, method, step.transform(image), options)
        if options.as_map:
            raise ValueError(
                f"{type(step).__name__} works on whole images; call its own {method} instead."
            )
        return getattr(step, method)(image)
    spectra = Spectra.of(image)
    if not isinstance(step, SpectralEstimator):  # measured values, in memory
        image = spectra.wrap(np.array(spectra.read()), same_values=True)
    result = Caller(step, spectra.bands).call([step], "transform" if rest else method, image)
    if rest and np.shape(result)[:-1] == spectra.shape and not containers.is_dataarray(result):
        same = np.shape(result)[-1] == spectra.n_bands
        result = spectra.wrap(np.asarray(result), None if same else Bands(np.shape(result)[-1]))
    if rest and np.ndim(result) == len(spectra.shape) + 1:
        return run(rest, method, result, options)
    result = np.asarray(run(rest, method, result) if rest else result)
    if result.shape[: len(spectra.shape)] == spectra.shape:
        result = result.reshape(spectra.n_pixels, *result.shape[len(spectra.shape) :])
    plan = Plan(spectra, _inside(spectra, options, None))
    pixels = np.arange(spectra.n_pixels) if plan.inside is None else np.flatnonzero(plan.inside)
    pixels = pixels[spectra.using(spectra.bands.good).valid()[pixels]]
    _store(plan, steps, method, pixels, result[pixels])
    return plan.run(spectra, method, as_map=options.as_map, fill=options.fill)


def _inside(spectra: Spectra, options: Options, ids: Array | None) -> Bools | None:
    """Return the pixels to predict: those in the mask, and in an image those of an object."""
    inside = None if options.mask is None else Labels.mask(options.mask, spectra)
    if ids is None and options.objects is not None:
        ids = Labels.objects(options.objects, spectra)
    if ids is None or spectra.is_table:
        return inside
    return np.asarray(ids != 0 if inside is None else inside & (ids != 0))


def run(
    steps: list[Any],
    method: str,
    X: Cube,
    options: Options = Options(),
    plans: dict[str, Plan] | None = None,
) -> Cube:
    """Return `method` of the last step, after `transform` of the others; `plans` is a cache."""
    view = view_for(steps)
    if plans and method in plans and plans[method].suits(spectra := view(X)):
        return plans[method].run(spectra, method)
    for index in range(len(steps)):
        if _takes_images(steps, index, method, options.feed):
            if is_own(steps[index]) or np.ndim(X) > 2:
                if view != Spectra.of and not isinstance(X, tuple):
                    view(X)  # for its check of the bands
                return _through_image(steps, index, method, X, options)
    spectra, ids = view(X), None
    if spectra.is_dask:  # a later fit must not reach a lazy result
        steps = copy.deepcopy(steps)
    if any(Traits.of(step).by_object for step in steps):
        if (ids := Labels.objects(options.objects, spectra)) is None:
            raise ValueError(
                "The model decides for whole objects, and X has no object ids; pass objects=, such "
                "as the result of ObjectSegmenter().fit_predict(X)."
            )
    plan = Plan(spectra, _inside(spectra, options, ids))
    if not plan.bands.good.all() and FillBadBands.suits(steps):
        plan.add(FillBadBands(plan.bands), plan.bands, same_values=True)
    rest = extend(plan, steps, method)
    if rest and options.feed == "blocks":
        rest = extend(plan, rest, method, vouched=True)
    if rest:
        _add_whole(plan, rest, method, ids)
    result = plan.run(spectra, method, as_map=options.as_map, fill=options.fill)
    if plans is not None and plan.reusable:
        plans[method] = plan.released()
    return result
