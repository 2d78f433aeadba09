"""The bases of transformers, of single pixels and of whole images."""

import copy
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from ._affine import Affine
from ._bands import Bands
from ._blocks import map_pixels
from ._checks import check_number
from ._estimator import SpectralEstimator
from ._kernel import valid_pixels
from ._origin import Origin
from ._plan import Plan
from ._selection import Pick, Use
from ._spectra import Spectra
from ._stages import Chain, Stage
from ._types import Array, Cube, Floats
from ._windows import Spatial
from .containers import is_dataarray, is_pandas, label_frame

ONE_AT_A_TIME = threading.RLock()  # for code that may not be thread-safe, also on Dask's threads
_TRIED_PIXELS = 16
_FEWEST_FIT_LINES = 16  # around a table's pixels, so that a short reach still shows the noise


class _ConfiguredOutput(TransformerMixin):
    """Let a subclass choose which of its results scikit-learn turns into DataFrames.

    scikit-learn converts whatever a method named ``transform`` returns, in every class that does
    not opt out with ``auto_wrap_output_keys=None``. So the class with the real `transform` opts
    out, and sends its tables through the one here.
    """

    def transform(self, X: Cube, result: Any = None) -> Cube:
        return result

    def _configured(self, X: Cube, result: Cube) -> Cube:
        """Return a table as `set_output` asks, with its labels; an image has no such form."""
        if len(result.shape) != 2:
            return result
        if not is_dataarray(result):
            return _ConfiguredOutput.transform(self, X, result)
        out = _ConfiguredOutput.transform(self, X, data := result.data)  # polars takes no DataArray
        return result if out is data else label_frame(out, result) if is_pandas(out) else out


def _names(bands: Bands, otherwise: Array) -> Array:
    """Name bands by wavelength, so that a DataFrame from `set_output` still carries them."""
    labels = bands.wavelengths if "wavelength" in bands.coords else bands.coord("band")
    if labels is None or (labels.dtype.kind not in "OU" and "wavelength" not in bands.coords):
        return otherwise
    return np.array([x if isinstance(x, str) else f"{x:.10g}" for x in labels], dtype=object)


class PixelTransformer(_ConfiguredOutput, SpectralEstimator, auto_wrap_output_keys=None):
    """The base of a transformer that treats each pixel on its own.

    Write `transform_pixels` in plain NumPy, and `fit_pixels` if it learns. Both get tables of valid
    pixels in the good bands, from any container, file or Dask array. `transform_pixels` runs on
    several threads at once. For more speed, write `learn` and `stage` in their place.

    Examples
    --------
    >>> from skhyper.base import PixelTransformer
    >>> class UnitSum(PixelTransformer):
    ...     def transform_pixels(self, pixels):
    ...         return pixels / pixels.sum(axis=1, keepdims=True)
    >>> UnitSum().fit_transform([[[1.0, 3.0], [float("nan"), 1.0]]]).tolist()
    [[[0.25, 0.75], [nan, nan]]]
    """

    n_features_out_: int
    _same_values = False  # True where the values are only picked, so that their units still hold

    def transform_pixels(self, pixels: Floats) -> ArrayLike:
        """Return a row for each row of a NumPy table of valid pixels."""
        raise NotImplementedError(f"{type(self).__name__} must define transform_pixels or stage.")

    def output_bands(self, bands: Bands) -> Bands:
        """Describe the output for an input with these bands; the same if there are as many."""
        if self._keeps_width:
            return bands
        return Bands.named(f"{type(self).__name__.lower()}{k}" for k in range(self.n_features_out_))

    @property
    def _keeps_width(self) -> bool:
        n_used = int(self.used_bands_.sum())
        return bool(vars(self).get("n_features_out_", n_used) == n_used)

    def stage(self, method: str) -> Stage | None:
        """Build what a method does to a block, from the fitted attributes; None if it has none."""
        if method != "transform":
            return super().stage(method)
        return self._spread(self._plain("transform_pixels", self.n_features_out_))

    def _spread(self, stage: Stage) -> Stage:
        """Put an output for the good bands back among the others, if it stands for those bands."""
        used = self.used_bands_
        if stage.n_outputs == self.output_bands(self._bands_in).n:
            return stage
        return Chain([stage, Affine.spreading(np.flatnonzero(used), len(used))])

    def _after_learning(self, spectra: Spectra) -> None:
        super()._after_learning(spectra)
        if type(self).stage in (PixelTransformer.stage, SpatialTransformer.stage):
            self.n_features_out_ = self._n_outputs(spectra)

    def _n_outputs(self, spectra: Spectra) -> int:
        """Return the width of the output, from a call on a few training pixels."""
        pixels, _ = spectra.sample(_TRIED_PIXELS)
        if not len(pixels):
            raise spectra.no_valid_pixels()
        return np.reshape(
            self.transform_pixels(pixels[:, self.used_bands_]), (len(pixels), -1)
        ).shape[1]

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method != "transform":
            return super()._add_to(plan, method, stage)
        bands = self.output_bands(plan.bands)
        if bands is plan.bands and not (self._bandwise or self.used_bands_.all()):
            # A constant cannot mislead a later step that knows nothing of flags.
            stage = Chain([stage, Use(self.used_bands_).as_affine()])
            bands = bands.flagged(self.used_bands_)
        return plan.add(stage, bands, same_values=self._same_values)

    def transform(self, X: Cube) -> Cube:  # type: ignore[override]
        """Transform X. A missing pixel gives NaN.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_outputs)
            In the container of X and with its labels; lazy if X is backed by Dask.
        """
        return self._configured(X, self._apply(X, "transform"))

    def fit_transform(self, X: Cube, y: Any = None, **fit_params: Any) -> Cube:
        """Fit to X and transform it.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        y : array-like, optional
            One label for each pixel, where the method uses labels.
        **fit_params : dict
            Passed on to `fit`.

        Returns
        -------
        array-like of shape (..., n_outputs)
            As from `transform`.
        """
        return self.fit(X, y, **fit_params).transform(X)

    def _rebuild(self, scores: Cube, inverse: Stage, n_scores: int) -> Cube:
        """Return the spectra that some scores stand for, on the bands seen in `fit`."""
        spectra = Spectra.of(scores)
        if spectra.n_bands != n_scores:
            raise ValueError(
                f"X has {spectra.n_bands} scores a pixel, and the model has {n_scores} components."
            )
        return spectra.wrap(map_pixels(spectra, inverse), self._bands_in)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the output's bands.

        Parameters
        ----------
        input_features : array-like of str, optional
            Names of the input's bands; they must equal those seen in `fit`, if there were any.

        Returns
        -------
        ndarray of str
            One name for each output.
        """
        self._check_fitted()
        fitted = self._bands_in
        names = OneToOneFeatureMixin.get_feature_names_out(cast("Any", self), input_features)
        if input_features is None and not hasattr(self, "feature_names_in_"):
            names = _names(fitted, names)
        out = self.output_bands(Bands(fitted.n, fitted.coords, names))
        if out.names is not None:
            return np.asarray(out.names, dtype=object)
        return _names(out, np.array([f"x{band}" for band in range(out.n)], dtype=object))


def _without_gaps(image: Floats) -> Floats:
    """Return a copy in which each missing pixel has the values of the nearest valid one."""
    valid = valid_pixels(image)
    if valid.all() or not valid.any():
        return image.copy()
    from scipy.ndimage import distance_transform_edt

    rows, cols = distance_transform_edt(~valid, return_distances=False, return_indices=True)
    return np.asarray(image[rows, cols])


class _OnImage(Spatial):
    """Call a function of a NumPy image, which then need not know of missing pixels."""

    def __init__(
        self, function: Callable[[Floats], Any], reach: int | None, n_outputs: int
    ) -> None:
        self.function, self.reach, self.n_outputs = function, reach, n_outputs

    def apply(self, image: Floats) -> Floats:
        valid = valid_pixels(image)
        if not valid.any():
            return np.full((*valid.shape, self.width), np.nan, image.dtype)
        with ONE_AT_A_TIME:
            result = np.asarray(self.function(_without_gaps(image)))
        if result.shape[:2] != valid.shape or result.ndim > 3:
            raise ValueError(
                f"A spatial step must keep the rows and columns, but gave the shape {result.shape} "
                f"for an image of shape {image.shape}."
            )
        out = result.reshape(*valid.shape, -1).astype(image.dtype, copy=not valid.all())
        if not valid.all():
            out[~valid] = np.nan
        return out

    def bind(self, window: Spectra, first: int) -> Stage:
        return self.stored(self.apply(window.frame()), first)


class SpatialTransformer(PixelTransformer, auto_wrap_output_keys=None):
    """The base of a transformer whose output at a pixel depends on the pixels around it.

    Write `transform_image` in plain NumPy, and set `reach`. The step then takes images, video,
    files and Dask arrays in strips, and tables from `labeled_pixels`, so it can stand in a
    pipeline before a classifier.

    Attributes
    ----------
    reach : int or None
        How many pixels away a value can still change the output; None for the whole image.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import maximum_filter
    >>> from skhyper.base import SpatialTransformer
    >>> class Dilation(SpatialTransformer):
    ...     reach = 1
    ...
    ...     def transform_image(self, image):
    ...         return maximum_filter(image, size=(3, 3, 1))
    >>> Dilation().fit_transform(np.array([[[1.0], [0.0], [0.0]]])).ravel().tolist()
    [1.0, 1.0, 0.0]
    """

    reach: Any = None
    _is_spatial = _vouches_for_parts = True

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def transform_image(self, image: Floats) -> ArrayLike:
        """Return the result for a NumPy image ``(rows, cols, bands)`` of the good bands.

        Missing pixels hold the nearest valid one's values, and are missing again in the output.
        """
        raise NotImplementedError(f"{type(self).__name__} must define transform_image or stage.")

    def stage(self, method: str) -> Stage | None:
        """Build what a method does to a block, from the fitted attributes; None if it has none."""
        if method != "transform":
            return None
        stage: Stage = _OnImage(copy.copy(self).transform_image, self.reach, self.n_features_out_)
        stage.thread_safe = False
        return self._spread(
            stage if self.used_bands_.all() else Chain([Pick(self.used_bands_), stage])
        )

    _without_gaps = staticmethod(_without_gaps)

    def _images(self, spectra: Spectra) -> tuple[int, Iterator[Spectra]]:
        """Return the number of images to learn from, and each: X, or strips around a table."""
        if not spectra.is_table:
            return 1, iter([spectra])
        reach = None if self.reach is None else max(self.reach, _FEWEST_FIT_LINES)
        return Origin.needed(spectra, type(self).__name__).windows(spectra, reach)

    def _start(self, X: Cube, y: Any = None, needs: Any = "table") -> Spectra:
        spectra = super()._start(X, y, needs)
        if self.reach is not None:
            check_number("reach", self.reach, 0, integer=True)
        if spectra.is_table:
            Origin.needed(spectra, type(self).__name__).check(Spectra.of(X))
        return spectra

    def _n_outputs(self, spectra: Spectra) -> int:
        """Return the width of the output, from a call on the lines around a valid pixel."""
        image = next(self._images(spectra)[1])
        (n_rows, n_cols), pixel = image.shape[-2:], int(image.sample(_TRIED_PIXELS)[1][0])
        frame, row = divmod(pixel // n_cols, n_rows)
        reach = n_rows if self.reach is None else max(self.reach, _FEWEST_FIT_LINES)
        top, bottom = frame * n_rows + np.clip([row - reach, row + reach + 1], 0, n_rows)
        lines = image.read(top * n_cols, bottom * n_cols).reshape(-1, n_cols, image.n_bands)
        result = _OnImage(self.transform_image, None, 1).apply(lines[..., self.used_bands_])
        return int(result.shape[2])

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if plan.spectra.is_table:
            Origin.needed(plan.spectra, type(self).__name__)
        super()._add_to(plan, method, stage)
