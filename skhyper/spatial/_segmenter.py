"""Find the objects on a tray by a threshold on a spectral index."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from skimage.filters import threshold_otsu
from skimage.morphology import dilation, erosion, footprint_rectangle

from skhyper._core import (
    Chain,
    Cube,
    Floats,
    Legend,
    Plan,
    Spectra,
    SpectralEstimator,
    check_choice,
    check_number,
    containers,
    fitting,
    map_pixels,
    warn,
)
from skhyper.preprocessing import SpectralIndex

from ._connected import number_objects

# The gap between the medians of Otsu's two groups, over the sum of their interquartile ranges, is
# 0.81 for normal noise and 1 for an even ramp of light.
_LEAST_SEPARATION = 1.05
UNERODED = "skhyper_uneroded"  # in a map's encoding, what `measure_objects` finds the outlines by


def _square(side: int) -> Any:
    return footprint_rectangle((side, side), decomposition="separable")


def otsu_threshold(frames: Floats, side: int) -> tuple[float, float]:
    """Return Otsu's threshold of an index, and how well it separates two groups of pixels."""
    known = ~np.isnan(frames)
    values = frames[known].astype(np.float64)
    # A ratio has wild values in dark pixels, and they would take a group for themselves. Only
    # values that fill a square, as an object must, set the range.
    high = max(erosion(frame, _square(side)).max() for frame in np.where(known, frames, -np.inf))
    low = min(dilation(frame, _square(side)).min() for frame in np.where(known, frames, np.inf))
    if values.min() == values.max():
        return float(values[0]), 0.0
    reach = (high - low) / 2
    tame = np.clip(values, low - reach, high + reach) if low < high else values
    above = tame > threshold_otsu(tame)
    lower, upper = (np.percentile(values[group], [25, 50, 75]) for group in (~above, above))
    spread = max(np.ptp(lower) + np.ptp(upper), np.finfo(np.float32).tiny)
    # Otsu's optimum lies midway between the means. Where the groups leave a gap, scikit-image
    # returns its lower edge, which the background of the next image would cross.
    threshold = (tame[~above].mean() + tame[above].mean()) / 2
    return float(threshold), float((upper[1] - lower[1]) / spread)


def check_erosion(erosion: int, min_size: int) -> None:
    """Refuse an erosion or a least size that makes no sense."""
    check_number("erosion", erosion, 0, integer=True)
    check_number("min_size", min_size, 1, integer=True)
    if erosion and erosion % 2 == 0:
        raise ValueError(f"erosion={erosion} would shift the objects; choose an odd number, or 0.")


class ObjectSegmenter(SpectralEstimator):
    """Number the objects of an image: threshold an index, erode, and label connected regions.

    The defaults are those of Dmitriev et al. [1]_ for green leaves in reflectance. For seeds,
    fruit or tablets, start from ``ObjectSegmenter("brightness", "otsu")``.

    Parameters
    ----------
    index : str, float or pair of float, default="carter5"
        What tells objects from the background: any name or pair that `SpectralIndex` takes, one
        wavelength in nm, or ``"brightness"``, the mean over the bands.
    threshold : float or "otsu", default=1.4
        Where the index is cut. Otsu's threshold is learned in `fit`, from an image that has both
        objects and background, and then holds for every image.
    keep : {"above", "below"}, default="above"
        The side of the threshold on which the objects lie.
    erosion : int, default=3
        Side of the square by which the mask is eroded: an odd number, or 0 for none. 3 takes off
        the outermost pixels, which are mixed with the background, and removes specks.
    min_size : int, default=1
        Objects with fewer pixels after the erosion become background.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    threshold_ : float
        The threshold in use.
    index_ : SpectralIndex
        The fitted index.
    n_features_in_ : int
        Number of bands.
    wavelengths_ : ndarray of shape (n_bands,) or None
        Band centers of X.

    Notes
    -----
    Pixels that touch at an edge or a corner belong together, so objects that still touch after
    the erosion are one. The image's border erodes nothing. Missing pixels are background, but a
    line of them one pixel wide does not divide or erode the object that it crosses.

    References
    ----------
    .. [1] P. A. Dmitriev, A. A. Dmitrieva and B. L. Kozlovsky, AgriEngineering 7(3), 90, 2025.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.spatial import ObjectSegmenter
    >>> image = np.array([[9, 9, 1, 1, 8], [9, 1, 1, 1, 8]])[:, :, None]
    >>> ObjectSegmenter("brightness", 5, erosion=0).fit_predict(image).tolist()
    [[1, 1, 0, 0, 2], [1, 0, 0, 0, 2]]
    """

    def __init__(
        self,
        index: str | float | tuple[float, float] = "carter5",
        threshold: float | str = 1.4,
        *,
        keep: str = "above",
        erosion: int = 3,
        min_size: int = 1,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.index = index
        self.threshold = threshold
        self.keep = keep
        self.erosion = erosion
        self.min_size = min_size
        self.wavelengths = wavelengths

    def _index_of(self, spectra: Spectra) -> Floats:
        self.index_._extend(plan := Plan(Spectra.of(spectra.source)), "transform")
        values = np.asarray(map_pixels(plan.spectra, Chain(plan.stages).quiet()))
        return values.reshape(spectra.n_frames, *spectra.shape[-2:])

    def _check_params(self) -> None:
        check_choice("keep", self.keep, ("above", "below"))
        check_erosion(self.erosion, self.min_size)

    def _fit(self, X: Cube) -> tuple[Spectra, Floats | None]:
        """Fit, and return X with its index if that had to be computed."""
        spectra = self._start(X, needs="image")
        self.index_ = SpectralIndex(self.index, wavelengths=self.wavelengths).fit(X)
        if self.index_.output_bands(spectra.bands).n > 1:
            raise ValueError(f"index={self.index!r} is a list of indices; choose one.")
        self.used_bands_ = self.index_.used_bands_
        if not isinstance(self.threshold, str):
            check_number("threshold", self.threshold)
            self.threshold_ = float(self.threshold)
            return spectra, None

        check_choice("threshold", self.threshold, ("otsu",))
        frames = self._index_of(spectra)
        if np.isnan(frames).all():
            raise spectra.no_valid_pixels()
        self.threshold_, separation = otsu_threshold(frames, max(self.erosion, 1))
        if separation < _LEAST_SEPARATION:
            warn(
                f"The index {self.index!r} does not fall into two groups, so Otsu's threshold of "
                f"{self.threshold_:.4g} may cut through noise or shading. Fit to an image with "
                "objects and background, or choose another index or a fixed threshold.",
            )
        return spectra, frames

    def _segment(self, spectra: Spectra, frames: Floats) -> Cube:
        sign = 1 if self.keep == "above" else -1
        out, n_objects = np.empty(frames.shape, np.int32), 0
        for index, frame in zip(frames, out, strict=True):
            options = self.threshold_, sign, int(self.erosion) // 2, int(self.min_size)
            n_objects = number_objects(index, *options, n_objects, frame)
        if not n_objects and not np.isnan(frames).all():
            kept = sign * frames > sign * self.threshold_
            warn(
                f"ObjectSegmenter found no object. The index {self.index!r} runs from "
                f"{np.nanmin(frames):.4g} to {np.nanmax(frames):.4g}, and {kept.sum()} pixels lie "
                f"{self.keep} the threshold of {self.threshold_:.4g} before the erosion.",
            )
        objects = spectra.wrap(out.ravel())
        if containers.is_dataarray(objects):
            objects.attrs |= Legend(fill=0).attrs()
            if self.erosion > 1:
                objects.attrs["erosion"] = int(self.erosion)
                objects.encoding[UNERODED] = frames, self.threshold_, sign
        return objects

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Check the bands, and learn the threshold if it is Otsu's.

        Parameters
        ----------
        X : array-like of shape (rows, cols, n_bands) or (frames, rows, cols, n_bands)
            An image or a video.
        y : ignored
            Present for pipelines.

        Returns
        -------
        self
            The fitted segmenter.
        """
        self._fit(X)
        return self

    def predict(self, X: Cube) -> Cube:
        """Return the object of each pixel.

        Parameters
        ----------
        X : array-like of shape (rows, cols, n_bands) or (frames, rows, cols, n_bands)
            An image, or a video whose frames are segmented one by one. A lazy X is read here,
            block by block.

        Returns
        -------
        array-like of shape (rows, cols) or (frames, rows, cols)
            0 for the background, and 1, 2, ... for the objects in reading order. The numbers run
            on from frame to frame.
        """
        self._check_params()
        spectra = self._open(X, needs="image")
        return self._segment(spectra, self._index_of(spectra))

    @fitting
    def fit_predict(self, X: Cube, y: Any = None) -> Cube:
        """Fit to X and return its objects, in one pass over the data.

        Parameters
        ----------
        X : array-like of shape (rows, cols, n_bands) or (frames, rows, cols, n_bands)
            An image or a video.
        y : ignored
            Present for pipelines.

        Returns
        -------
        array-like of shape (rows, cols) or (frames, rows, cols)
            As `predict`.
        """
        spectra, frames = self._fit(X)
        return self._segment(spectra, self._index_of(spectra) if frames is None else frames)
