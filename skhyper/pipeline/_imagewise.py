"""Make any function or transformer of images a spatial step."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import get_tags

from skhyper._core import Floats, SpatialTransformer, Spectra


class Imagewise(SpatialTransformer):
    """Make a function or transformer of images a spatial step, which a pipeline can tune.

    It gets NumPy images ``(rows, cols, bands)`` of the good bands, from one thread at a time, and
    must return an array with the same rows and columns. Missing pixels hold the values of the
    nearest valid one, and are missing again in the output.

    Parameters
    ----------
    transformer : callable or estimator
        An estimator is cloned and fitted, without labels, on the images that hold the training
        pixels. Several go through its ``partial_fit``, or else are stacked along their rows. To
        tune a function's arguments, wrap it in scikit-learn's ``FunctionTransformer``.
    reach : int, optional
        How many pixels away a value can still change the output. With it, files and Dask arrays are
        worked on in strips, and only near the labeled pixels. By default each image is held whole.

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone of an estimator.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import median_filter
    >>> import skhyper as sh
    >>> image = np.array([[1.0, 1.0, 9.0, 1.0]])[..., None]
    >>> X, y = sh.labeled_pixels(image, [[0, 1, 2, 0]])
    >>> step = sh.Imagewise(lambda image: median_filter(image, (3, 3, 1)), reach=1)
    >>> step.fit_transform(X).values.tolist()
    [[1.0], [1.0]]
    """

    def __init__(self, transformer: Any, *, reach: int | None = None) -> None:
        self.transformer = transformer
        self.reach = reach

    def _check_params(self) -> None:
        if not (hasattr(self.transformer, "transform") or callable(self.transformer)):
            raise ValueError(
                f"transformer={self.transformer!r} is invalid; give a function or a transformer."
            )

    @property
    def _learns(self) -> bool:
        inner = self.transformer
        if not hasattr(inner, "transform"):
            return False
        return not hasattr(inner, "__sklearn_tags__") or get_tags(inner).requires_fit

    def learn(self, spectra: Spectra, y: Any) -> None:
        if not hasattr(self.transformer, "transform"):
            return
        self.transformer_ = inner = clone(self.transformer, safe=False)
        frames = (
            self._without_gaps(image.frame(index)[..., self.used_bands_])
            for image in self._images(spectra)[1]
            for index in range(image.n_frames)
        )
        images = (frame for frame in frames if np.isfinite(frame[0, 0]).all())
        first = next(images, None)
        if first is None:
            raise spectra.no_valid_pixels()
        if not self._learns or (second := next(images, None)) is None:
            inner.fit(first)
        elif hasattr(inner, "partial_fit"):
            inner.partial_fit(first)
            inner.partial_fit(second)
            for image in images:
                inner.partial_fit(image)
        else:
            parts = [first, second, *images]
            width = max(part.shape[1] for part in parts)
            margins = ([(0, 0), (0, width - part.shape[1]), (0, 0)] for part in parts)
            inner.fit(
                np.vstack([np.pad(*pair, "symmetric") for pair in zip(parts, margins, strict=True)])
            )

    def transform_image(self, image: Floats) -> ArrayLike:
        function = self.transformer_.transform if "transformer_" in vars(self) else self.transformer
        return np.asarray(function(image))
