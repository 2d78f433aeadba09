"""Turn the state of an estimator of 0.1.0 into today's, with the same outputs.

0.1.0 kept what it had learned in private objects, such as ``_stage_``. They arrive here as bare
attributes, and each function below moves their numbers to where today's class reads them.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skhyper import CLDA, SpatialBlockKFold, SpectralIndex
from skhyper._core import Bands, Covariance, Floats, Moments, Spectra, containers
from skhyper.pipeline import CompiledPipeline

State = dict[str, Any]

MARKS = ("_bands_in_", "_compiled_steps")  # attributes that only 0.1.0 had
_CONVERTERS: dict[str, Callable[[Any, State], None]] = {}


class BlockOrImageKFold(SpatialBlockKFold):
    """The default folds of 0.1.0: whole images where there is one for each fold, else blocks."""

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Any]:
        images = containers.pixel_coord(X, "image")
        by_image = images is not None and len(np.unique(images)) >= self.n_splits
        options: State = {"block_size": self.block_size, "buffer": self.buffer}
        options |= {"by": "image" if by_image else self.by, "random_state": self.random_state}
        return SpatialBlockKFold(self.n_splits, **options).split(X, y, groups)


def _converts(*names: str) -> Callable[[Callable[[Any, State], None]], None]:
    return lambda function: _CONVERTERS.update(dict.fromkeys(names, function))


def _bands(old: Any) -> Bands:
    bands = Bands(old.n, old.coords, old.names, old.dim)
    kept = {name: coord for name, coord in old.coords.items() if name != "good_band"}
    return bands if bands.good.any() else Bands(old.n, kept, old.names, old.dim)  # as 0.1.0 read it


def _moments(old: Any) -> Moments:
    scatter = Covariance(old.within) if old.within.size else None
    return Moments(old.counts.astype(float), old.means, scatter, int(old.counts.sum()), old.eps)


def _first_matrix(stage: Any) -> Floats:
    return np.asarray(stage.stages[0].matrix)


@_converts("ReflectanceCalibrator")
def _calibrator(model: Any, old: State) -> None:
    standard = model.white_reflectance
    standard = np.full(model.n_features_in_, standard) if np.ndim(standard) == 0 else standard
    model.white_reflectance_ = Spectra.given("white_reflectance", standard, model._bands_in)[0]
    model.saturation, model.saturation_, model.saturation_is_known_ = None, np.inf, True
    for name in ("white", "dark"):
        if containers.is_dataarray(given := getattr(model, name)) and given.isnull().all():
            setattr(model, name, getattr(model, f"{name}_"))  # its file is gone


@_converts("EMSC", "MSC")
def _scatter_correction(model: Any, old: State) -> None:
    if "design_" not in old:
        model.design_ = np.vstack([model.reference_, np.ones(model.n_features_in_)])
    stage, model.terms_ = old["_stage_"], ["gain"]
    is_fit = hasattr(stage, "inverse")
    model.projection_ = stage.inverse[: len(model.design_)].T if is_fit else stage.matrix
    for name in ("constituent", "interferent"):
        if (given := getattr(model, f"{name}s")) is not None:
            count = np.size(given) // model.n_features_in_
            model.terms_ += [f"{name}{k}" for k in range(count)]
    model.terms_ += [f"baseline{k}" for k in range(model.order + 1)]


@_converts("BandSelector")
def _band_selector(model: Any, old: State) -> None:
    # Not recorded; these say that the kept bands varied, and nothing of the others.
    model.extremes_ = np.where(model.support_, [[-np.inf], [np.inf]], np.nan)


@_converts("BandResampler")
def _resampler(model: Any, old: State) -> None:
    model.matrix_ = old["_stage_"].matrix
    model.used_bands_ = np.asarray(abs(model.matrix_).sum(axis=1) > 0)
    if containers.is_dataarray(model.target):  # 0.1.0 ignored its widths and flags
        model.target = model.target_


@_converts("SpectralIndex")
def _index(model: Any, old: State) -> None:
    model.weights_ = _first_matrix(old["_stage_"])
    model.used_bands_ = model.weights_.any(axis=1)


@_converts("ObjectSegmenter")
def _segmenter(model: Any, old: State) -> None:
    index = SpectralIndex(model.index, wavelengths=model.wavelengths)
    model.index_ = index.fit(model._bands_in.label(np.ones((1, model.n_features_in_))))
    model.used_bands_, model.ndim_in_ = index.used_bands_, 3


@_converts("SpliceCorrector")
def _splices(model: Any, old: State) -> None:
    _, bands, weights = old["_stage_"].runs.items
    model.shifts_ = np.zeros((len(weights), model.n_features_in_))
    model.shifts_[:, bands.astype(np.intp)] = weights


@_converts("CointegrationResidualizer")
def _residualizer(model: Any, old: State) -> None:
    if "_solved_" in old:
        model.signature_names_ = old["_names_"]
        model.design_, model.projection_ = old["_terms_"], old["_inverse_"]


@_converts("NAPCA", "INAPCA")
def _napca(model: Any, old: State) -> None:
    model.ndim_in_ = 3 if old.get("_saw_image_") else 2
    if "_differences_" in old:
        model.differences_ = old["_differences_"] and _moments(old["_differences_"]).state()
    if "_solved_" in old:
        model.noise_variances_ = np.diag(vars(model).pop("noise_covariance_")).copy()


@_converts("CLDA")
def _clda(model: Any, old: State) -> None:
    if "_solved_" in old:
        model.coef_, model.intercept_ = old["_class_scores_"].matrix.T, old["_class_scores_"].offset


@_converts("RXDetector")
def _rx(model: Any, old: State) -> None:
    if vars(model).pop("covariance_", None) is not None:
        model.whitener_ = _first_matrix(old["_distance_"])


@_converts("ACEDetector")
def _ace(model: Any, old: State) -> None:
    by_class = model.moments_["by_class"]
    model.classes_ = model.classes_ if by_class else np.array([0, 1])
    if vars(model).pop("covariance_", None) is not None:
        model.whitener_ = _first_matrix(old["_stage_"])[:, old["_stage_"].stages[1].n_axes :]
        model.background_ = model.classes_.tolist()[old["_background_"]]
        seen = np.setdiff1d(np.flatnonzero(model.moments_["counts"]), old["_background_"])
        model.target_classes_ = model.classes_[seen if by_class else [1] * len(model.target_)]


@_converts("OTFPTransformer")
def _otfp(model: Any, old: State) -> None:
    def fields(one: Any, names: str) -> State:
        return {name: getattr(one, name) for name in names.split()}

    stream = old["_moments_"]
    state = fields(stream, "length summary model median n_dropped")
    state["rule"] = fields(stream.rule, "target max_rank weights eps working_eps")
    if stream.model is not None:
        state["model"] = fields(stream.model, "count mean weights axes variances total rank level")
    if hasattr(summary := stream.summary, "center"):
        state["summary"] = fields(summary, "rows total width")
        state["summary"]["center"] = _moments(summary.center).state()
    elif summary is not None:
        state["summary"] = _moments(summary).state()
    state |= {name: [rows.items for rows in getattr(stream, name)] for name in ("waiting", "pool")}
    model.moments_ = state | {"added_misfit": stream.strain, "by_class": False}


@_converts("Pixelwise")
def _pixelwise(model: Any, old: State) -> None:
    model.n_features_out_ = old["_n_outputs_"]


@_converts("ObjectClassifier")
def _object_classifier(model: Any, old: State) -> None:
    model.representation_, _, seed = old["_recipe_"]
    model.seed_ = int(seed)


@_converts("EdgePreservingFilter")
def _filter(model: Any, old: State) -> None:
    model.ndim_in_ = 3


@_converts("TrueColor", "FixedEnvelopes", "OneBitBandSelector")
def _fixed_colors(model: Any, old: State) -> None:
    model.used_bands_ = model.components_.any(axis=0)
    model.ndim_in_ = 3 if "transitions_" in old else 2


@_converts("NeuralRGB")
def _network(model: Any, old: State) -> None:
    hidden = old["_stage_"].stages[0]
    model.hidden_weights_, model.hidden_bias_ = hidden.matrix, hidden.offset
    model.used_bands_ = model._bands_in.good


def _probes(stages: list[Any]) -> tuple[Floats, Floats]:
    """Return inputs and outputs of the last matrix in some stages, and of EMSC's division in it."""
    divides = hasattr(stages[-1], "min_gain")
    last = stages[-2] if divides else stages[-1]
    n_inputs = last.matrix.shape[0]
    inputs = np.random.default_rng(0).random((n_inputs + 50, n_inputs))
    if not divides:
        return inputs, inputs @ last.matrix + last.offset
    unit = last.matrix[:, -1] / (last.matrix[:, -1] ** 2).sum()  # raises the gain by 1
    inputs *= np.abs(unit).mean()
    inputs += np.outer(
        1 + stages[-1].min_gain - inputs @ last.matrix[:, -1] - last.offset[-1], unit
    )
    outputs = inputs @ last.matrix + last.offset
    return inputs, outputs[:, :-1] / outputs[:, -1:] + stages[-1].offset


@_converts("ComponentRGB")
def _component_colors(model: Any, old: State) -> None:
    """Find the map from scores to colors, which 0.1.0 had folded into the steps before it."""
    stages, projector = old["_stage_"].stages[:-1], model.projector_
    if projector is None:
        model.placement_ = model.components_ @ stages[0].matrix
        model.offset_ = stages[0].offset + model.mean_ @ stages[0].matrix
        model.used_bands_ = model._bands_in.good
        return
    mixes = isinstance(projector, CLDA)
    if mixes and model.space == "lab":
        model.placement_, model.offset_ = stages[-1].matrix, stages[-1].offset
        return
    inputs, colors = _probes(stages)
    steps = CompiledPipeline(projector)._steps
    for first in range(len(steps) + 1):  # the longest run of last steps that explains the colors
        scores = inputs
        with contextlib.suppress(ValueError, TypeError):  # these steps take other features
            for step in steps[first:]:
                scores = np.asarray(step.transform(scores))
            design = np.column_stack([scores if mixes else scores[:, :3], np.ones(len(scores))])
            solved = np.linalg.lstsq(design, colors, rcond=1e-10)[0]
            if np.abs(design @ solved - colors).max() <= 1e-6 * np.abs(colors).max():
                unused = scores.shape[1] + 1 - len(solved)
                model.placement_ = np.pad(solved[:-1], [(0, unused), (0, 0)])
                model.offset_ = solved[-1]
                return
    raise ValueError("the colors of its ComponentRGB cannot be recovered; fit that again")


@_converts("AffineRegistration", "SensorFusion")
def _pair(model: Any, old: State) -> None:
    model.n_cols_, model.ndim_in_ = old["_n_cols_"], 3
    if "_runs_" in old:
        (spans, bands, weights), moving = old["_runs_"].items, _bands(old["_moving_bands_"])
        spans, n_fixed = spans.astype(np.intp), model.n_features_in_
        model.source_bands_ = np.concatenate([first + np.arange(n) for first, _, n in spans])
        model.shift_weights_, model.moving_coords_ = np.zeros(n_fixed + moving.n), moving.coords
        model.shift_weights_[bands.astype(np.intp)] = weights[np.argmax(spans[:, 0] >= n_fixed)]


def _video(model: Any, old: State) -> None:
    labels, model.ndim_in_ = old["_labels_"], 4
    model.coords_ = {"frames": labels.frames, "grid": labels.grid, "attrs": labels.attrs}


@_converts("IDLEMotionCompensator")
def _motion(model: Any, old: State) -> None:
    _video(model, old)
    model.flow_ = np.stack([motion.flow for motion in old["_motions_"]])
    model.intensity_ = np.stack(old["_intensities_"])
    if "gray_bands_" in old:
        good = np.flatnonzero(model._bands_in.good)
        kept = model.gray_bands_[np.isin(model.gray_bands_, good)]
        model.gray_bands_ = kept if len(kept) else good


@_converts("VideoModel")
def _video_model(model: Any, old: State) -> None:
    _video(model, old)
    model.term_names_, model.term_weights_ = list(old["_known_"].names), old["_known_"].inverse
    width, maps, bases = max(len(batch.patterns) for batch in old["_batches_"]), [], []
    for batch in old["_batches_"]:  # earlier ones may have fewer components
        room = (0, width - len(batch.patterns))
        scores = np.pad(batch.scores, [(0, 0), (0, 0), (0, 0), room])
        maps.append(np.concatenate([batch.coefficients, scores], axis=-1))
        basis = np.pad(np.vstack([batch.mean, batch.patterns]), [room, (0, 0)])
        bases += [basis] * len(scores)
    model.maps_, model.bases_ = np.concatenate(maps), np.stack(bases)
    model.sums_ = model._sums_after(None)


def migrate(model: Any, state: State) -> bool:
    """Give a blank object its pickled state, if that is from 0.1.0; tell whether it was."""
    if type(model) is SpatialBlockKFold and "_knows_regions" not in state:
        vars(model).update(state, _knows_regions=True)
        if model.by == "auto":
            model.__class__, model.by = BlockOrImageKFold, "block"
        return True
    if isinstance(model, CompiledPipeline) and "_compiled_steps" in state:
        CompiledPipeline.__init__(model, state["model"])
        return True
    if "_bands_in_" not in state:
        return False
    # A user's subclass keeps its own private attributes.
    kept = {name: value for name, value in state.items() if name[0] != "_" or name[-1] != "_"}
    bands = _bands(state["_bands_in_"])
    # All bands count as used, since 0.1.0 let flagged ones through to the steps that read them.
    kept |= {"bands_in_": bands.state(), "used_bands_": np.ones(bands.n, bool)}
    vars(model).update(kept, ndim_in_=2, legend_={})
    if hasattr(moments := state.get("_moments_"), "counts"):
        model.moments_ = _moments(moments).state() | {"by_class": "classes_" in state}
    for kind in type(model).__mro__:
        if kind.__module__.startswith("skhyper.") and kind.__name__ in _CONVERTERS:
            _CONVERTERS[kind.__name__](model, state)
            break
    return True
