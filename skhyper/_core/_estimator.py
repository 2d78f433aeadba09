"""The base of all estimators: it checks X, keeps the fitted state plain, and runs stages."""

import copy
import functools
import pickle
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from ._bands import Bands
from ._checks import warn
from ._kernel import valid_pixels
from ._labels import Labels
from ._legend import Legend
from ._origin import Origin
from ._plan import Plan
from ._selection import Pick, Use
from ._spectra import Spectra
from ._stages import Block, Chain, Stage
from ._threads import single_threaded_blas
from ._types import Array, Bools, Cube, Floats
from .containers import check_frame, is_dataframe

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# For each estimator: what its attributes were, those themselves, and what was built from them.
_CACHES: "weakref.WeakKeyDictionary[Any, tuple[Any, Any, dict[Any, Any]]]"
_CACHES = weakref.WeakKeyDictionary()
_COMPARED_BYTES = 2**15  # larger arrays are told apart by identity alone


def fitting(method: Method) -> Method:
    """Decorate `fit` or `partial_fit`: a call that fails leaves the estimator as it was.

    The method must rebind attributes and not change them in place. `fit` starts with no fitted
    attribute. BLAS runs on one thread meanwhile where the class sets ``_small_algebra``.
    """

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        if method.__name__ != "partial_fit":
            for name in before:
                if name.endswith("_") and not name.endswith("__"):
                    delattr(self, name)
        _CACHES.pop(self, None)
        try:
            with single_threaded_blas() if getattr(self, "_small_algebra", 0) else nullcontext():
                return method(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast("Method", wrapper)


class OnValidPixels(Stage):
    """Call a function of a NumPy table on the valid pixels of each block."""

    def __init__(self, function: Callable[[Floats], Any], n_outputs: int | None) -> None:
        self.function, self.n_outputs = function, n_outputs

    def __call__(self, block: Block, out: Array) -> None:
        valid = valid_pixels(block.values)
        out[~valid] = np.nan
        if n_valid := np.count_nonzero(valid):
            result = np.asarray(self.function(block.values[valid]))  # a copy, free to be changed
            if result.shape not in ((n_valid, *self.pixel_shape), (n_valid,) * (self.width == 1)):
                raise ValueError(
                    f"{self.function.__qualname__} gave the shape {result.shape} for {n_valid} "
                    f"pixels; expected {(n_valid, *self.pixel_shape)}."
                )
            out[valid] = result.reshape(n_valid, *self.pixel_shape)


class SpectralEstimator(BaseEstimator):
    """An estimator whose input has bands on its last axis and may have missing pixels.

    Its fitted state is its parameters and public attributes. Each method is described by a
    `stage` built from them, which serves the method itself, Dask and compiled pipelines.

    Attributes
    ----------
    n_features_in_ : int
        The number of bands.
    wavelengths_ : ndarray of shape (n_bands,) or None
        The band centers, if X had any.
    used_bands_ : ndarray of bool of shape (n_bands,)
        The bands that are read. A pixel is missing if one of them is.
    bands_in_ : dict
        All the labels of the band axis.
    ndim_in_ : int
        2, 3 or 4, for a table, an image or a video.
    legend_ : dict
        The names and colors of the classes of ``y``, as a map's attributes.
    """

    n_features_in_: int
    wavelengths_: Floats | None
    used_bands_: Bools
    bands_in_: dict[str, Any]
    ndim_in_: int
    legend_: dict[str, Any]

    _bandwise = False  # True where no band affects another, so that bad ones need no care
    _small_algebra = False  # True where `fit` solves small matrices between its block loops
    _is_spatial = _needs_objects = False
    _vouches_for_parts = False  # True where it declares that the estimators within are pixelwise
    _holds_spectra = False  # whether it was given spectra, which tie it to the steps before it

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_bands_in_" in state:
            raise self._old_pickle(type(self).__name__)
        super().__setstate__(state)

    @staticmethod
    def _old_pickle(name: str) -> Exception:
        return pickle.UnpicklingError(
            f"This {name} was pickled by skhyper 0.1.0, and must be converted. Open the file with "
            "skhyper.load_model(path, allow_pickle=True)."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "bands_in_" in vars(self)

    def fit_pixels(self, pixels: Floats, y: Array | None) -> None:
        """Learn from a NumPy table of the valid, labeled pixels in the good bands.

        Set attributes that end in an underscore. To learn without holding all pixels, write
        `learn` instead.
        """

    def learn(self, spectra: Spectra, y: Any) -> None:
        """Learn from the input, which is read only as far as asked; bad bands read as 0."""
        if type(self).fit_pixels is not SpectralEstimator.fit_pixels:
            labels = None if y is None else Labels.of(y, spectra, background="declared")
            self.fit_pixels(*self._labeled_table(spectra, labels))

    def _labeled_table(self, spectra: Spectra, labels: Labels | None) -> tuple[Floats, Any]:
        """Return the valid, labeled pixels in the used bands, and their labels."""
        pixels = np.arange(spectra.n_pixels) if labels is None else np.flatnonzero(labels.known)
        if not len(pixels):
            raise ValueError("No pixel has a label: all of y is NaN, masked or background.")
        table = spectra.take(pixels)
        if not (valid := valid_pixels(table)).any():
            raise spectra.no_valid_pixels()
        if not (valid.all() and self.used_bands_.all()):
            table = table[np.ix_(valid, self.used_bands_)]
        return table, None if labels is None else labels.values[pixels[valid]]

    def stage(self, method: str) -> Stage | None:
        """Build what a method does to a block, from the fitted attributes; None if it has none.

        That of a classifier's "predict" gives a score for each class, of which the highest wins.
        """
        return None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        """Return the values that `search_space` tries for each parameter.

        A ``range`` stands for integers, a list for choices, and ``(low, high)`` or ``(low, high,
        "log")`` for numbers. Later steps need `n_outputs` features; X has `n_bands`, if known.
        """
        return {}

    @property
    def _learns(self) -> bool:
        """Whether `fit` takes more from X than its bands."""
        hooks = type(self).learn, type(self).fit_pixels
        return hooks != (SpectralEstimator.learn, SpectralEstimator.fit_pixels)

    def _check_params(self) -> None:
        """Refuse bad parameters before any pixel is read, and again before a stage is built."""

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Fit to a table, image or video. Missing pixels are ignored.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Training spectra.
        y : array-like, optional
            One label for each pixel, where the method uses labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        spectra = self._start(X, y)
        self.learn(spectra, y)
        self._after_learning(spectra.using(self.used_bands_))
        return self

    def _after_learning(self, spectra: Spectra) -> None:
        if not (self._bandwise or spectra.is_dask or spectra.has_valid_pixel()):
            raise spectra.no_valid_pixels()

    def _start(
        self, X: Cube, y: Any = None, needs: Literal["table", "image", "video"] = "table"
    ) -> Spectra:
        """Check the parameters and X at the start of a fit, and record what X is."""
        self._check_params()
        check_frame(X)
        spectra = self._of_kind(Spectra.of(X), needs)
        bands = spectra.bands
        if getattr(self, "wavelengths", None) is not None:
            given = bands.with_wavelengths(cast("Any", self).wavelengths)
            if mismatch := bands.mismatch(given):
                raise ValueError(
                    f"The wavelengths of X differ from the wavelengths parameter ({mismatch}). "
                    "Leave the parameter out if the labels of X are right, and else pass X as a "
                    "plain array."
                )
            if bands.wavelengths is None:
                spectra = spectra.with_bands(bands := given)
        if not (self._bandwise or bands.good.any()):
            raise ValueError(
                f"{type(self).__name__} has no band to use: X flags all of them as bad."
            )
        self.n_features_in_, self.wavelengths_ = bands.n, bands.wavelengths
        self.used_bands_ = bands.good | self._bandwise
        self.bands_in_, self.ndim_in_ = bands.state(), len(spectra.shape) + 1
        self.legend_ = {} if y is None else Labels.legend_of(y, spectra).attrs()
        if is_dataframe(X):
            validate_data(self, X, skip_check_array=True)
        return spectra.using(self.used_bands_)

    def _of_kind(self, spectra: Spectra, needs: str) -> Spectra:
        if len(spectra.shape) < {"table": 0, "image": 2, "video": 3}[needs]:
            wanted = "a video (frames, rows, cols, bands)"
            wanted = wanted if needs == "video" else f"an image (rows, cols, bands) or {wanted}"
            raise ValueError(
                f"{type(self).__name__} needs {wanted}, but X is "
                f"{'a table' if spectra.is_table else 'an image'} of shape "
                f"{(*spectra.shape, spectra.n_bands)}."
                + " Apply it before labeled_pixels."
                * spectra.is_table
            )
        return spectra

    def _open(self, X: Cube, needs: Literal["table", "image", "video"] = "table") -> Spectra:
        """Check that the estimator is fitted and that X suits it; unused bands read as 0."""
        self._check_fitted()
        spectra = self._of_kind(Spectra.of(X), needs)
        self._check_bands(spectra.bands, X)
        return spectra.using(self.used_bands_)

    def _check_fitted(self) -> None:
        if "bands_in_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    @property
    def _bands_in(self) -> Bands:
        return Bands(**self.bands_in_)

    def _check_bands(self, bands: Bands, X: Cube = None) -> None:
        fitted = self._bands_in
        by_wavelength = "wavelength" in bands.coords and "wavelength" in fitted.coords
        if is_dataframe(X) and hasattr(self, "feature_names_in_") and not by_wavelength:
            if not np.array_equal(cast("Any", bands.names), self.feature_names_in_):
                check_frame(X)
                validate_data(self, X, skip_check_array=True, reset=False)
        bands.check_against(
            fitted, type(self).__name__, None if self._bandwise else self.used_bands_
        )

    def _cache(self) -> dict[Any, Any]:
        """Return the place for what is built from the attributes; it empties when they change."""
        values = list(vars(self).values())
        marks = [
            one.tobytes() if type(one) is np.ndarray and one.nbytes <= _COMPARED_BYTES else id(one)
            for one in values
        ]
        entry = _CACHES.get(self)
        if entry is None or entry[0] != marks:
            entry = _CACHES[self] = marks, values, {}
        return entry[2]

    def _cached(self, key: Any, build: Callable[[], T]) -> T:
        cache = self._cache()
        if key not in cache:
            self._check_params()
            cache[key] = build()
        return cast("T", cache[key])

    def _stage(self, method: str) -> Stage | None:
        """Return the `stage` of a method, blind to the bands that it does not use."""

        def build() -> Stage | None:
            stage = self.stage(method)
            return None if stage is None else self._on_used_bands(stage)

        self._check_fitted()
        return self._cached(("stage", method), build)

    def _on_used_bands(self, stage: Stage) -> Stage:
        if self._bandwise or self.used_bands_.all() or isinstance(Chain([stage]).stages[0], Pick):
            return stage
        return Chain([Use(self.used_bands_), stage])

    def _plain(self, name: str, n_outputs: int | None) -> Stage:
        """Return the stage that calls one of the hooks for plain NumPy."""
        # A copy, so that a later fit does not reach a lazy result.
        stage = OnValidPixels(getattr(copy.copy(self), name), n_outputs)
        return stage if self.used_bands_.all() else Chain([Pick(self.used_bands_), stage])

    def _has_plan(self, method: str) -> bool:
        """Tell whether a method can run as part of a plan, and need not be given all of X."""
        return type(self)._extend is not SpectralEstimator._extend or bool(self._stage(method))

    def _extend(self, plan: Plan, method: str) -> bool:
        """Add a method to a plan; return False, and leave the plan alone, if it has no stage."""
        stage = self._stage(method)
        if stage is None:
            return False
        self._check_bands(plan.bands, None if plan.stages else plan.spectra.source)
        if self.legend_:
            plan.legend = Legend.of(self.legend_)
        self._add_to(plan, method, stage)
        return True

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        """Add a method's stage to a plan, with the description of its output."""
        classes = getattr(self, "classes_", None)
        if method == "predict" and classes is not None:
            plan.add_labels(stage, classes, unknown=getattr(self, "unknown_", None))
        else:
            plan.add(stage, Bands.of_scores(stage.n_outputs or 1, classes))

    def _apply(self, X: Cube, method: str) -> Cube:
        """Run a public method."""
        self._check_fitted()
        spectra, cache = Spectra.of(X), self._cache()
        if self.legend_ and (origin := Origin.of(X)) is not None:
            if names := Legend.of(self.legend_).renumbered_in(origin.legend):
                warn(
                    f"The classes {names[:8]} have other numbers in the labels of X than in those "
                    "of the fit, so a score against them is wrong. Give all images and labels to "
                    "one labeled_pixels call, or the same classes= to each read_labels."
                )
        plan = cache.get(("plan", method))
        if plan is not None and plan.suits(spectra):
            return plan.run(spectra, method)
        if not self._extend(plan := Plan(spectra), method):
            raise NotImplementedError(f"{type(self).__name__} has no stage for its {method}.")
        result = plan.run(spectra, method)
        if plan.reusable:
            cache["plan", method] = plan.released()
        return result
