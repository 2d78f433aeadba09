"""Give any estimator of tables the manners of skhyper's own."""

import copy
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Bools,
    Cube,
    Floats,
    Ints,
    Labels,
    Legend,
    Pick,
    PixelClassifier,
    PixelRegressor,
    PixelTransformer,
    Plan,
    Spectra,
    containers,
    fitting,
    valid_pixels,
)

from ._foreign import Caller, Foreign, as_array, bands_after
from ._run import extend
from ._walk import Traits, steps_of

_BATCH_VALUES = 2**22
_WHOLE_VALUES = 2**26


def _targets(spectra: Spectra, y: Any, inner: Any) -> tuple[Array | None, Bools]:
    """Return y with a row for each pixel, perhaps of several columns, and where it is known."""
    everywhere = np.ones(spectra.n_pixels, bool)
    if y is None:
        return None, everywhere
    y = y if hasattr(y, "shape") and not hasattr(y, "columns") else np.asarray(y)
    if containers.is_dataarray(y) and y.ndim > max(len(spectra.shape), 2):
        y = y.transpose(*containers.ordered_dims(y))
    classifies = hasattr(inner, "__sklearn_tags__") and is_classifier(inner)
    if y.shape[:-1] == spectra.shape and (y.shape[-1] > 1 or not classifies):
        columns = [Labels.of(y[..., k], spectra, background=None) for k in range(y.shape[-1])]
        known = np.all([one.known for one in columns], axis=0)
        return np.column_stack([one.values for one in columns]), known
    y = y[:, 0] if spectra.is_table and y.shape[1:] == (1,) else y
    labels = Labels.of(y, spectra, background="declared")
    if classifies:
        labels.refuse_open_zero(labels.classes)
    return labels.values, labels.known


def _table(spectra: Spectra, pixels: Ints, used: Bools, read_only: bool) -> tuple[Floats, Ints]:
    """Return the valid ones of some ascending pixels in the `used` bands, and their positions."""
    is_run = len(pixels) and pixels[-1] - pixels[0] + 1 == len(pixels)
    if read_only and is_run and len(pixels) * spectra.n_bands <= _WHOLE_VALUES:
        table = spectra.read(int(pixels[0]), int(pixels[-1]) + 1)
    else:
        table = spectra.take(pixels)
    valid = valid_pixels(table)
    if valid.all() and used.all():
        return table, pixels
    return table[np.ix_(valid, used)], pixels[valid]


def _inner_has(name: str) -> Any:
    return available_if(lambda self: hasattr(self.transformer, name))


class Pixelwise(PixelTransformer):
    """Apply an estimator of tables to images and video, with labels and missing pixels.

    Wavelengths stay on the output where the transformer keeps the bands, as a scaler does. It
    never sees bands that are flagged bad. `predict`, `fit_predict` and the other methods are there
    if the estimator has them.

    Parameters
    ----------
    transformer : estimator
        Any scikit-learn transformer, clusterer or other estimator that treats each row on its own.
        It is cloned.

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone.

    Notes
    -----
    `fit` hands the transformer one table of all valid pixels. A file or Dask array goes through
    its `partial_fit` in batches instead, if it has one. `transform` always works block by block.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.decomposition import PCA
    >>> from skhyper import Pixelwise
    >>> image = np.random.default_rng(0).random((4, 5, 30))
    >>> Pixelwise(PCA(3)).fit_transform(image).shape
    (4, 5, 3)
    >>> from sklearn.cluster import KMeans
    >>> Pixelwise(KMeans(3)).fit_predict(image).shape
    (4, 5)
    """

    _vouches_for_parts = True
    _accuracy: Any = PixelClassifier._accuracy
    _measurements: Any = PixelRegressor._measurements

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        if hasattr(self.transformer, "__sklearn_tags__") and not hasattr(
            self.transformer, "transform"
        ):
            inner = get_tags(self.transformer)
            tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags

    @property
    def classes_(self) -> Array:
        """The classes of a classifier."""
        return np.asarray(self.transformer_.classes_)

    @property
    def _learns(self) -> bool:
        inner = self.transformer
        return not hasattr(inner, "__sklearn_tags__") or get_tags(inner).requires_fit

    def _feed(
        self,
        inner: Any,
        method: str,
        spectra: Spectra,
        y: Any,
        pixels: Ints,
        params: dict[str, Any],
    ) -> tuple[Ints, Any]:
        """Call a method that fits on the valid ones of some pixels; return them and its result."""
        used = self.used_bands_
        table: Any
        table, pixels = _table(spectra, pixels, used, type(inner).__module__.startswith("sklearn."))
        if not len(pixels):
            return pixels, None
        if spectra.data.dtype.kind != "f":  # as scikit-learn does; in float32 its PCA loses them
            table = table.astype(np.float64, copy=False)
        bands = spectra.bands.take(used)
        if bands.names is not None and all(isinstance(name, str) for name in bands.names):
            import pandas as pd

            table = pd.DataFrame(table, columns=bands.names, copy=False)
        elif Traits.of(inner).labeled:
            places = {name: spectra.position(name, pixels) for name in ("row", "col")}
            table = bands.label(table, **places)
            table.attrs = {} if spectra.is_table else {"image_shape": spectra.shape[-2:]}
        first = copy.deepcopy(table[:2])  # before the estimator can change them
        per_pixel = {
            name: spectra.align(value, name)[pixels]
            for name, value in params.items()
            if np.shape(value) in (spectra.shape, (spectra.n_pixels,))
        }
        result = getattr(inner, method)(
            table, None if y is None else y[pixels], **params | per_pixel
        )
        if hasattr(inner, "transform"):
            shape = as_array(inner.transform(first), inner, "transform").shape
            if len(shape) != 2:
                raise ValueError(
                    f"{type(inner).__name__}.transform must give a row for each pixel."
                )
            self.n_features_out_ = shape[1]
        return pixels, result

    def get_metadata_routing(self) -> Any:
        """Route metadata such as ``sample_weight`` to the transformer's `fit`.

        Returns
        -------
        MetadataRouter
            The routing.
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="fit_transform", callee="fit")
        return MetadataRouter(owner=type(self).__name__).add(
            transformer=self.transformer, method_mapping=mapping
        )

    @fitting
    def fit(self, X: Cube, y: Any = None, **params: Any) -> Self:
        """Fit a clone of the transformer to the valid pixels.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Training spectra.
        y : array-like, optional
            One target, or one row of them, for each pixel.
        **params : dict
            For the transformer's `fit`. Those with one value for each pixel follow their pixels.

        Returns
        -------
        self
            The fitted estimator.
        """
        if params and get_config()["enable_metadata_routing"]:
            params = dict(process_routing(self, "fit", **params).transformer.fit)
        spectra = self._start(X, y)
        inner = self.transformer_ = clone(self.transformer)
        y, known = _targets(spectra, y, inner)
        streams = hasattr(inner, "partial_fit") and not isinstance(spectra.data, np.ndarray)
        streams &= not hasattr(inner, "predict") or hasattr(inner, "transform")
        pixels = np.flatnonzero(known)
        n_batches = -(-len(pixels) * spectra.n_bands // _BATCH_VALUES)
        n_batches = max(n_batches, 1) if streams or not self._learns else 1
        method, n_seen = "partial_fit" if self._learns and n_batches > 1 else "fit", 0
        for batch in np.array_split(pixels, n_batches):
            n_seen += len(self._feed(inner, method, spectra, y, batch, params)[0])
            if n_seen and not self._learns:
                break
        if not n_seen:
            raise spectra.no_valid_pixels()
        return self

    def _extend(self, plan: Plan, method: str) -> bool:
        self._check_bands(plan.bands, None if plan.stages else plan.spectra.source)
        if not hasattr(self.transformer_, method):
            raise AttributeError(f"{self.transformer!r} has no {method}.")
        if self.legend_:
            plan.legend = Legend.of(self.legend_)
        used, given = self.used_bands_, plan.bands
        if not used.all():
            plan.add(Pick(used), given.take(used))
        picked, steps = plan.bands, steps_of(self.transformer_)
        width = self.n_features_out_ if method == "transform" and len(steps) == 1 else None
        steps = copy.deepcopy(steps) if plan.spectra.is_dask else steps
        if extend(plan, steps, method, vouched=True, n_outputs=width):
            raise ValueError("Pixelwise holds a step that needs more than one pixel at a time.")
        if plan.bands is picked and not used.all():
            plan.add(Affine.spreading(np.flatnonzero(used), len(used)), given.flagged(used))
        return True

    def output_bands(self, bands: Bands) -> Bands:
        picked = bands.take(self.used_bands_)
        out = bands_after(self.transformer_, picked, self.n_features_out_)
        return bands if out is picked else out

    @_inner_has("predict")  # type: ignore[untyped-decorator]
    def predict(self, X: Cube) -> Cube:
        """Return the estimator's prediction; a missing pixel gets the fill of `predict_map`."""
        return self._apply(X, "predict")

    @_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Cube) -> Cube:
        """Return the estimator's class probabilities."""
        return self._apply(X, "predict_proba")

    @_inner_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Cube) -> Cube:
        """Return the estimator's decision scores."""
        return self._apply(X, "decision_function")

    @_inner_has("score_samples")  # type: ignore[untyped-decorator]
    def score_samples(self, X: Cube) -> Cube:
        """Return the estimator's score of each pixel."""
        return self._apply(X, "score_samples")

    @available_if(lambda self: is_classifier(self) or is_regressor(self))  # type: ignore[untyped-decorator]
    def score(self, X: Cube, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy or a regressor's R², over the labeled pixels."""
        base: Any = PixelClassifier if is_classifier(self) else PixelRegressor
        return float(base.score(self, X, y, sample_weight))

    @_inner_has("fit_predict")  # type: ignore[untyped-decorator]
    @fitting
    def fit_predict(self, X: Cube, y: Any = None) -> Cube:
        """Fit a clone of the estimator, and return the cluster or label of each pixel."""
        if hasattr(self.transformer, "predict"):
            return self.fit(X, y).predict(X)
        spectra, inner = self._start(X, y), clone(self.transformer)
        y, known = _targets(spectra, y, inner)
        pixels, labels = self._feed(inner, "fit_predict", spectra, y, np.flatnonzero(known), {})
        if labels is None:
            raise spectra.no_valid_pixels()
        self.transformer_, plan, codes = inner, Plan(spectra), np.full(spectra.n_pixels, -1)
        classes, codes[pixels] = np.unique(labels, return_inverse=True)
        plan.add_labels(plan.store(codes), classes, named=False)
        return plan.run(spectra, "predict")

    @_inner_has("partial_fit")  # type: ignore[untyped-decorator]
    @fitting
    def partial_fit(self, X: Cube, y: Any = None, **params: Any) -> Self:
        """Pass one more batch to the transformer's own `partial_fit`.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            More training spectra.
        y : array-like, optional
            One target for each pixel.
        **params : dict
            For the transformer's `partial_fit`, such as a classifier's ``classes``.

        Returns
        -------
        self
            The updated estimator.
        """
        first = not hasattr(self, "transformer_")
        spectra = self._start(X, y) if first else self._open(X)
        if not first and y is not None:
            self.legend_ = Legend.of(self.legend_).checked(Labels.legend_of(y, spectra)).attrs()
        inner = clone(self.transformer) if first else copy.deepcopy(self.transformer_)
        y, known = _targets(spectra, y, inner)
        if len(self._feed(inner, "partial_fit", spectra, y, np.flatnonzero(known), params)[0]):
            self.transformer_ = inner
        elif first:
            del self.bands_in_, self.n_features_in_
        return self

    @_inner_has("inverse_transform")  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: Cube) -> Cube:
        """Apply the transformer's own `inverse_transform` to each pixel.

        Parameters
        ----------
        X : array-like of shape (..., n_outputs)
            As from `transform`.

        Returns
        -------
        array-like of shape (..., n_bands)
            With the wavelengths seen in `fit`.
        """
        self._check_fitted()
        spectra, used = Spectra.of(X), self.used_bands_
        plan = Plan(spectra)
        if spectra.n_bands == len(used) != self.n_features_out_ == used.sum():
            plan.add(Pick(used))
        caller = Caller(self.transformer_, plan.bands, gaps=False)
        example = np.empty((0, used.sum()))
        plan.add(
            Foreign(caller, [self.transformer_], "inverse_transform", example, None), self._bands_in
        )
        if not used.all():
            plan.add(Affine.spreading(np.flatnonzero(used), len(used)), self._bands_in)
        return plan.run(spectra, "transform")
