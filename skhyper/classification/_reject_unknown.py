"""Answer "unknown" for material that a model has not learned."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import ClassifierTags, RegressorTags, Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if

from skhyper._core import (
    Array,
    Chain,
    Cube,
    Ints,
    Labels,
    Legend,
    Pick,
    PixelClassifier,
    PixelRegressor,
    PixelTransformer,
    Plan,
    Spectra,
    SpectralEstimator,
    Stage,
    check_number,
    fitting,
)
from skhyper.model_selection import labeled_pixels
from skhyper.pipeline import CompiledPipeline, predict_map

from ._class_clouds import ClassClouds
from ._unknown_limit import Negative, RejectLabels, RejectValues, held_out_limit


def _takes_spectra(step: Any) -> bool:
    return isinstance(step, PixelTransformer) and not hasattr(step, "predict")


def _gives_spectra(step: Any) -> bool:
    """Tell whether a fitted step is a skhyper transformer that names no new features."""
    if not _takes_spectra(step):
        return False
    given, made = (one.coord("band") for one in (step._bands_in, step.output_bands(step._bands_in)))
    return made is None or made.dtype != object or set(made) <= set(() if given is None else given)


def _unfitted_steps(model: Any) -> Iterator[Any]:
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _unfitted_steps(step)
    elif hasattr(model, "refit") and hasattr(model, "estimator"):  # a search
        yield from _unfitted_steps(model.estimator)
    elif not (model is None or isinstance(model, str) or hasattr(model, "fit_resample")):
        yield model


def _fitted_preprocessing(model: Any, X: Cube, y: Any) -> Any:
    """Fit only the first steps of a model that give spectra; return their pipeline, or None."""
    steps = []
    for step in _unfitted_steps(model):
        inner = step.estimator if isinstance(step, FrozenEstimator) else step
        if not _takes_spectra(inner):
            break
        step.fit(X, y)
        if not _gives_spectra(inner):
            break
        steps.append(step)
        X = step.transform(X)
    return make_pipeline(*steps) if steps else None


def _compiled(steps: list[Any]) -> CompiledPipeline:
    return CompiledPipeline(make_pipeline(*steps))


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(vars(self).get("estimator_", self.estimator), method))


class RejectUnknown(MetaEstimatorMixin, SpectralEstimator):
    """Predict with any model, but answer "unknown" for spectra unlike all that it has learned.

    A classifier gives every pixel a class, often with a probability of 1. This one measures each
    pixel's Mahalanobis distance to the nearest class, and rejects it beyond a limit that is set on
    held-out images, objects or regions.

    Parameters
    ----------
    estimator : classifier, regressor, pipeline or search, optional
        It is cloned; wrap a fitted one in ``FrozenEstimator`` to keep it. Spectra are judged after
        the skhyper steps at its start that give spectra, such as calibration, masking or SNV. With
        one class, as for "good product only", only those steps are fitted, and none is needed.
    false_alarm_rate : float, default=0.01
        The share of the known material's pixels that may be rejected.
    cv : int, splitter or iterable, optional
        How pixels are held out to set the limit; as in `evaluate`.

    Attributes
    ----------
    estimator_ : estimator or None
        The fitted clone.
    classes_ : ndarray of shape (n_classes,)
        The known classes; ``[1]`` if `fit` had no ``y``.
    unknown_ : label
        What a rejected pixel gets: the number after the highest class, ``"unknown"`` beside text,
        and NaN from a regressor. Maps name it "Unknown" and draw it in magenta.
    offset_ : float
        The `score_samples` below which a pixel is rejected.
    clouds_ : dict
        The description of the classes.

    Notes
    -----
    Each class is a Gaussian in the brightness and 11 noise-adjusted components. As in SIMCA, a
    residual outside them adds to the distance, for material that differs where the training
    spectra do not vary; it is taken of the mean of each third of the spectrum.

    Single pixels vary far more than the means of objects. So for a model that was fitted on
    `object_spectra`, learn the limit on pixels: ``RejectUnknown(FrozenEstimator(model)).fit(X)``.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> X = np.random.default_rng(0).normal([[[0.2, 0.6]], [[0.6, 0.2]]], 0.01, (2, 200, 2))
    >>> model = sh.RejectUnknown(sh.CLDA()).fit(X.reshape(-1, 2), np.repeat(["nut", "shell"], 200))
    >>> model.predict([[0.2, 0.6], [0.6, 0.2], [0.9, 0.9]]).tolist()
    ['nut', 'shell', 'unknown']
    """

    _bandwise = True  # the steps within know which bands they need
    _accuracy: Any = PixelClassifier._accuracy
    _measurements: Any = PixelRegressor._measurements

    def __init__(
        self, estimator: Any = None, *, false_alarm_rate: float = 0.01, cv: Any = None
    ) -> None:
        self.estimator = estimator
        self.false_alarm_rate = false_alarm_rate
        self.cv = cv

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        if self._regresses:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        if hasattr(self.estimator, "predict") and hasattr(self.estimator, "__sklearn_tags__"):
            tags.target_tags = get_tags(self.estimator).target_tags
        return tags

    @property
    def _regresses(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__") and is_regressor(self.estimator)

    def _check_params(self) -> None:
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5, above=True)
        model = self.estimator
        if hasattr(model, "predict"):
            fits = hasattr(model, "__sklearn_tags__") and (self._regresses or is_classifier(model))
        else:
            fits = model is None or hasattr(model, "transform")
        if not fits:
            raise ValueError(f"estimator={model!r} is invalid; choose a classifier or a regressor.")

    def _parts(self) -> tuple[list[Any], list[Any]]:
        """Return the fitted steps whose output is judged, and those that predict from it."""
        steps = [] if self.estimator_ is None else CompiledPipeline(self.estimator_)._steps
        count = next((k for k, step in enumerate(steps) if not _gives_spectra(step)), len(steps))
        return steps[:count], steps[count:] if hasattr(self.estimator_, "predict") else []

    def _as_table(self, X: Cube, y: Any, spectra: Spectra) -> tuple[Cube, Any]:
        if spectra.is_table:
            return X, y
        if y is None:
            return labeled_pixels(X, 1)[0], None
        zero_counts = self._regresses or Labels.for_fit(y, spectra, self).zero_is_open
        return labeled_pixels(X, y, background=None if zero_counts else "auto")

    def _fit_estimator(self, X: Cube, y: Any, params: dict[str, Any]) -> Ints:
        """Fit the model as far as the labels allow; return each row's class, or -1 for none."""
        spectra, model = Spectra.of(X), None if self.estimator is None else clone(self.estimator)
        is_fitted, predicts = (
            model is self.estimator and model is not None,
            hasattr(model, "predict"),
        )
        codes: Ints = np.zeros(spectra.n_pixels, np.intp)
        classes = np.array([1])
        if self._regresses and (y is not None or not is_fitted):
            codes[np.isnan(self._measurements(spectra, y)).all(axis=1)] = -1
        elif y is not None or (predicts and not is_fitted):
            labels = Labels.for_fit(y, spectra, self)
            codes, classes = labels.codes, labels.classes
        if codes.max() < 0:
            raise ValueError("No pixel has a label: all of y is NaN, masked or background.")
        if len(classes) > 1 and not predicts:
            raise ValueError(
                f"y holds {len(classes)} classes and there is no classifier; give one, as in "
                "RejectUnknown(CLDA()), or fit on the pixels of one class from labeled_pixels."
            )
        if is_fitted:
            self.estimator_ = model
        elif self._regresses or len(classes) > 1:
            if len(rows := np.flatnonzero(codes >= 0)) < len(codes):  # a stock model learns any y
                X, y = _safe_indexing(X, rows), np.asarray(y)[rows]
                params = {
                    name: np.asarray(value)[rows] if np.shape(value) == codes.shape else value
                    for name, value in params.items()
                }
            self.estimator_ = model.fit(X, y, **params)  # type: ignore[union-attr]
        else:
            self.estimator_ = _fitted_preprocessing(model, X, y)
        if self._regresses:
            self.unknown_ = np.nan
        else:
            self.classes_ = np.asarray(getattr(self.estimator_, "classes_", classes))
            self.unknown_ = Legend.unknown_beside(self.classes_)
        return codes

    def _learn_limit(self, X: Cube, codes: Ints, groups: Any) -> None:
        before = self._parts()[0]
        judged = Spectra.of(_compiled(before).transform(X) if before else X)
        good = self.judged_bands_ = judged.bands.good
        codes = np.where(judged.using(good).valid(), codes, -1)
        if codes.max() < 0:
            raise judged.using(good).no_valid_pixels()
        pixels = judged.read() if good.all() else judged.read()[:, good]
        self.offset_ = -held_out_limit(X, pixels, codes, self.false_alarm_rate, self.cv, groups)
        self.clouds_ = vars(ClassClouds.of(pixels, codes, np.flatnonzero(codes >= 0)))

    @fitting
    def fit(self, X: Cube, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit a clone of the estimator, and learn what its material looks like.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Spectra of known material only; best a table from `labeled_pixels`.
        y : array-like, optional
            The class or value of each pixel. A frozen estimator, or none, needs no `y`.
        groups : array-like of shape (n_pixels,), optional
            Sets of a table's rows that are held out together, such as all scans of one batch.
        **params : dict
            For the estimator's `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        spectra = self._start(X, y)
        self.of_means_ = spectra.is_table and spectra.coord("n_pixels") is not None
        X, y = self._as_table(X, y, spectra)
        self._learn_limit(X, self._fit_estimator(X, y, params), groups)
        return self

    def _distance(self, enough: float = -1.0) -> Stage:
        stage = ClassClouds(**self.clouds_).distance(enough)
        return stage if self.judged_bands_.all() else Chain([Pick(self.judged_bands_), stage])

    def stage(self, method: str) -> Stage | None:
        """Build the distance that "predict" holds against the limit, or "score_samples"."""
        if method == "predict":
            return self._distance(-self.offset_)
        return Chain([self._distance(), Negative()]) if method == "score_samples" else None

    def _check_input(self, plan: Plan) -> None:
        spectra = plan.spectra
        self._check_bands(plan.bands, None if plan.stages else spectra.source)
        if self.of_means_ and (not spectra.is_table or spectra.coord("col") is not None):
            raise ValueError(
                "RejectUnknown has learned its limit on the means of objects, so it would reject "
                "single pixels, which vary more. Learn it on pixels: "
                "RejectUnknown(FrozenEstimator(model.estimator_)).fit(pixels)."
            )

    def _add_before(self, plan: Plan) -> bool:
        before = self._parts()[0]
        return not before or _compiled(before)._extend(plan, "transform")

    def _extend(self, plan: Plan, method: str) -> bool:
        self._check_input(plan)
        model, stage = plan.branch(), self._stage(method)  # a failure must leave the plan alone
        if stage is None:
            done = CompiledPipeline(self.estimator_)._extend(model, method)
        else:
            done = self._add_before(model) and self._add_judged(model, method, stage, None)
        if done:
            plan.follow(model)
        return done

    def _add_judged(self, plan: Plan, method: str, stage: Any, predicted: Array | None) -> bool:
        """Add the distance and the prediction to a plan that gives the judged spectra."""
        after = self._parts()[1]
        if len(lost := np.flatnonzero(self.judged_bands_ & ~plan.bands.good)):
            raise ValueError(
                f"RejectUnknown needs {plan.bands.describe(lost.tolist())}, which X flags as bad. "
                "Fit it again on data with those bands flagged too."
            )
        judge = plan.branch() if after and method == "predict" else plan
        judge.add(stage)
        if method == "score_samples":
            return True
        if predicted is not None:
            plan.add(plan.store(predicted))
        elif after and not _compiled(after)._extend(plan, method):
            return False
        classes = getattr(self, "classes_", None) if plan.classes is None else plan.classes
        n_outputs, bands = plan.stages[-1].n_outputs, plan.bands
        if after:
            plan.join(judge)
        if self.legend_:
            plan.legend = Legend.of(self.legend_)
        if classes is None:
            plan.add(RejectValues(-self.offset_, n_outputs), bands)
        else:
            reject = RejectLabels(-self.offset_, len(classes))
            plan.add_labels(reject, classes, unknown=self.unknown_)
        return True

    def _apply(self, X: Cube, method: str) -> Cube:
        self._check_fitted()
        # No plan is kept, since a step within may be fitted again, as with a new white reference.
        if self._extend(plan := Plan(spectra := Spectra.of(X)), method):
            return plan.run(spectra, method)
        if (stage := self._stage(method)) is None:  # the model needs all of X at once
            return getattr(CompiledPipeline(self.estimator_), method)(X)
        (before, after), predicted = self._parts(), None
        if after and method == "predict":
            predicted = np.asarray(predict_map(self.estimator_, X))
            predicted = predicted.reshape(spectra.n_pixels, *predicted.shape[len(spectra.shape) :])
            if not self._regresses:
                import pandas as pd

                predicted = pd.Index([*self.classes_, self.unknown_]).get_indexer(predicted)
        if not self._add_before(plan):
            plan = Plan(spectra := Spectra.of(_compiled(before).transform(X)))
        self._add_judged(plan, method, stage, predicted)
        return plan.run(spectra, method)

    def predict(self, X: Cube) -> Cube:
        """Return the estimator's prediction, or ``unknown_`` where a pixel is rejected.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...) or (..., n_targets)
            A missing pixel gets the fill of `predict_map`, and not ``unknown_``.
        """
        return self._apply(X, "predict")

    def score_samples(self, X: Cube) -> Cube:
        """Return the negative squared distance to the nearest class: the lower, the stranger.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            Below ``offset_`` where a pixel is rejected, and NaN where it is missing.
        """
        return self._apply(X, "score_samples")

    @_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Cube) -> Cube:
        """Return the estimator's probabilities of the known classes, for rejected pixels too."""
        return self._apply(X, "predict_proba")

    @_inner_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Cube) -> Cube:
        """Return the estimator's scores of the known classes, for rejected pixels too."""
        return self._apply(X, "decision_function")

    def score(self, X: Cube, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, with rejected pixels as wrong, or R² over those that are kept."""
        base: Any = PixelRegressor if self._regresses else PixelClassifier
        return float(base.score(self, X, y, sample_weight))
