"""Make the background missing."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Array,
    Bands,
    Block,
    Cube,
    Floats,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
    kernel,
    map_pixels,
    warn,
)

from ._spectral_index import SpectralIndex

_SAMPLE_SIZE = 4096


@kernel
def _keep(pixels: Floats, index: Floats, sign: int, limit: Any, out: Floats) -> None:
    for pixel in range(len(pixels)):
        factor = pixels.dtype.type(1 if sign * index[pixel, 0] > limit else np.nan)
        for band in range(pixels.shape[1]):
            value = pixels[pixel, band] * factor
            out[pixel, band] = value if value - value == 0 else out.dtype.type(np.nan)


class _Mask(Stage):
    bandwise = True

    def __init__(self, index: Stage, sign: int, threshold: float, n_bands: int) -> None:
        self.index, self.sign, self.limit, self.n_outputs = index, sign, sign * threshold, n_bands

    def __call__(self, block: Block, out: Array) -> None:
        _keep(block.values, self.index.output(block), self.sign, out.dtype.type(self.limit), out)


class PixelMasker(PixelTransformer):
    """Make the background missing, by a threshold on a spectral index.

    As a step of a pipeline, the mask is saved and applied with the model. skhyper's later steps
    learn nothing from the background, and maps hold their fill there.

    Parameters
    ----------
    index : str, float or pair of float
        Any one index that `SpectralIndex` takes, such as ``"brightness"``, ``"ndvi"`` or a
        wavelength in nm. Where it is missing or undefined, the pixel is background.
    threshold : float
        Where the index is cut. ``ObjectSegmenter(index, "otsu").fit(image).threshold_`` finds one.
    keep : {"above", "below"}, default="above"
        The side of the threshold that is kept.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    index_ : SpectralIndex
        The fitted index.

    Notes
    -----
    Most of scikit-learn's estimators refuse missing pixels in `fit`. If some training pixels are
    background, wrap such a later step in `Pixelwise`.

    Examples
    --------
    >>> from skhyper import PixelMasker
    >>> PixelMasker("brightness", 0.2).fit_transform([[0.1, 0.1], [0.5, 0.7]]).tolist()
    [[nan, nan], [0.5, 0.7]]
    """

    _bandwise = _same_values = True
    _learns = False

    def __init__(
        self,
        index: str | float | tuple[float, float],
        threshold: float,
        *,
        keep: str = "above",
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.index = index
        self.threshold = threshold
        self.keep = keep
        self.wavelengths = wavelengths

    def _check_params(self) -> None:
        check_number("threshold", self.threshold)
        check_choice("keep", self.keep, ("above", "below"))

    def learn(self, spectra: Spectra, y: Any) -> None:
        self.index_ = SpectralIndex(self.index, wavelengths=self.wavelengths).fit(spectra.source)
        if self.index_.output_bands(spectra.bands).n > 1:
            raise ValueError(f"index={self.index!r} is a list of indices; choose one.")
        if spectra.is_dask:
            return
        mask, some = self._mask(), spectra.take(spectra.spread(spectra.n_pixels, _SAMPLE_SIZE))
        index = map_pixels(Spectra.of(some), mask.index)
        if np.isfinite(index).any() and not (mask.sign * index > mask.limit).any():
            warn(
                f"PixelMasker keeps none of the {len(some)} pixels that it tried. The index "
                f"{self.index!r} runs from {np.nanmin(index):.4g} to {np.nanmax(index):.4g}, and "
                f"must lie {self.keep} {self.threshold:g}."
            )

    def _mask(self) -> _Mask:
        if not np.array_equal(self.index, self.index_.name):
            raise ValueError("The index has been changed since fit; call fit again.")
        index: Any = self.index_._stage("transform")
        sign = 1 if self.keep == "above" else -1
        return _Mask(index.quiet(), sign, self.threshold, self.n_features_in_)

    def stage(self, method: str) -> Stage | None:
        return self._mask() if method == "transform" else None

    def _check_bands(self, bands: Bands, X: Cube = None) -> None:
        super()._check_bands(bands, X)
        bands.check_against(self._bands_in, "PixelMasker", self.index_.used_bands_)
