"""Calibration by panels of known reflectance in the scene."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skhyper._core import (
    Bands,
    Bools,
    Cube,
    Floats,
    Ints,
    Labels,
    PixelTransformer,
    Rescale,
    Spectra,
    Stage,
    fitting,
    warn,
)

from ._band_resampler import BandResampler

_POOR_FIT = 0.8  # of R squared; panels that differ enough to calibrate with give over 0.99
_IN_A_PIPELINE = "In a pipeline, wrap the fitted EmpiricalLine in scikit-learn's FrozenEstimator."


def _reflectances(y: Any, spectra: Spectra) -> tuple[Ints, Floats]:
    """Return the pixels that lie on panels, and their reflectance in one band or in each."""
    if isinstance(y, list | tuple):
        are_spectra = any(np.size(one) > 1 for one in y)
    else:
        are_spectra = np.ndim(y) == 2 and np.shape(y)[1] > 1
    if are_spectra and spectra.is_table:
        table = BandResampler._given("y", y, spectra.bands)
        if len(table) != spectra.n_pixels:
            raise ValueError(
                f"y holds {len(table)} spectra; give one for each of the {spectra.n_pixels} rows "
                "of X."
            )
        return np.arange(len(table)), table
    if Labels.legend_of(y, spectra).names or np.asarray(y).dtype.kind in "SUT":
        raise ValueError(f"y holds classes, and not the reflectance of panels. {_IN_A_PIPELINE}")
    y = np.ma.ravel(y) if spectra.is_table and np.ndim(y) == 2 else y
    gray = np.ma.filled(np.ma.array(spectra.align(y, "y"), np.float64), np.nan)
    pixels = np.flatnonzero(np.isfinite(gray))
    return pixels, gray[pixels, None]


def _lines(reflectance: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the gain, offset and R squared of each band's counts over reflectance, or NaN."""
    known = np.isfinite(counts) & np.isfinite(reflectance)
    with np.errstate(invalid="ignore", divide="ignore"):
        x0, y0 = (np.where(known, one, 0).sum(0) / known.sum(0) for one in (reflectance, counts))
        x, y = np.where(known, reflectance - x0, 0), np.where(known, counts - y0, 0)
        xx, xy, yy = (x * x).sum(axis=0), (x * y).sum(axis=0), (y * y).sum(axis=0)
        varies = (xx > (1e-12 * x0) ** 2) & (yy > (1e-12 * y0) ** 2)
        gain = np.where(varies & (xy > 0), xy / xx, np.nan)
        return gain, y0 - gain * x0, gain * xy / yy


class EmpiricalLine(PixelTransformer):
    """Convert counts or radiance to reflectance, by two or more panels of known reflectance.

    For each band, ``counts = gain * reflectance + offset`` is fitted by least squares and then
    inverted. The offset takes up dark current and haze. Nothing is clipped, and NaN stays in its
    band. To use the fitted line in a pipeline, wrap it in scikit-learn's ``FrozenEstimator``.

    Parameters
    ----------
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    gain_, offset_ : ndarray of shape (n_bands,)
        NaN for a band that y does not cover, or whose counts do not rise with reflectance, as where
        water vapor absorbs all light. Such a band comes out as NaN and flagged bad.
    r2_ : ndarray of shape (n_bands,)
        The share of the panels' variance that the line explains.

    Examples
    --------
    >>> from skhyper import EmpiricalLine
    >>> line = EmpiricalLine().fit([[300, 150], [1100, 550]], [0.1, 0.5])
    >>> line.transform([[700, 850]]).round(6).tolist()
    [[0.3, 0.8]]
    """

    _bandwise = _learns = True

    def __init__(self, *, wavelengths: ArrayLike | None = None) -> None:
        self.wavelengths = wavelengths

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Fit the line of each band.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_bands) or (rows, cols, n_bands)
            The counts of the panels: their means, their pixels, or an image that shows them.
        y : array-like of shape (n_samples,), (n_samples, n_bands) or (rows, cols)
            The reflectance of each row: one number for a gray panel, or a spectrum, which is
            resampled if it has other wavelengths. For an image, a map with NaN off the panels.

        Returns
        -------
        self
            The fitted estimator.
        """
        spectra = self._start(X)
        if y is None:
            raise ValueError(
                "EmpiricalLine requires y to be passed, but the target y is None; give the "
                f"reflectance of the panels. {_IN_A_PIPELINE}"
            )
        pixels, reflectance = _reflectances(y, spectra)
        if not spectra.is_table and len(pixels) == spectra.n_pixels and not reflectance.all():
            raise ValueError(
                "y is a map with 0 in it, which may be a black panel or no panel. Put NaN off the "
                "panels, or pass their pixels as a table."
            )
        if not (reflectance > np.fmin.reduce(reflectance, initial=np.inf)).any():
            raise ValueError(
                f"EmpiricalLine needs two panels of different reflectance, and the n_samples="
                f"{len(pixels)} of y have one at most. For one panel use ReflectanceCalibrator."
            )
        counts = spectra.take(pixels).astype(np.float64)
        self.gain_, self.offset_, self.r2_ = _lines(reflectance, counts)
        self._report(spectra.bands, np.isfinite(reflectance).sum(axis=0) < 2)
        return self

    def _report(self, bands: Bands, unknown: Bools) -> None:
        dead = np.isnan(self.gain_)
        if dead.all():
            raise ValueError(
                "In no band do the counts rise with the reflectance; are the panels of X and y in "
                "the same order?"
            )
        for cause, where in (
            ("y gives the reflectance of fewer than two panels", unknown),
            ("The counts do not rise with the reflectance", dead & ~unknown),
        ):
            if len(lost := np.flatnonzero(where & bands.good)):
                warn(
                    f"{cause} in {bands.describe(lost)}. These come out as NaN, flagged bad; "
                    "BandSelector drops them."
                )
        if (typical := np.median(self.r2_[~dead])) < _POOR_FIT:
            warn(
                f"The lines explain only {typical:.0%} of the variance of the counts. Check that y "
                f"is each panel's reflectance, and that none is shaded. {_IN_A_PIPELINE}"
            )

    def stage(self, method: str) -> Stage | None:
        return Rescale(self.offset_, self.gain_) if method == "transform" else None

    def output_bands(self, bands: Bands) -> Bands:
        return bands.flagged(~np.isnan(self.gain_))
