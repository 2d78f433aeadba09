"""The spectral angle mapper."""

from typing import Any

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Chain,
    Cube,
    Floats,
    Legend,
    Moments,
    MomentsEstimator,
    PixelClassifier,
    Plan,
    Spectra,
    Stage,
    TooFewPixels,
    check_number,
    kernel,
)

NEARLY_PARALLEL = 0.01  # radians; below it the arc cosine of a float32 has too few digits


@kernel
def _normalize(pixels: Floats, dots: Floats) -> int:
    """Turn dot products into cosines, and count the black pixels, which have none."""
    n_black = 0
    for pixel in range(len(pixels)):
        total = pixels.dtype.type(0)
        for band in range(pixels.shape[1]):
            total += pixels[pixel, band] * pixels[pixel, band]
        n_black += total == 0
        scale = pixels.dtype.type(1 / np.sqrt(total) if total > 0 else np.nan)
        for k in range(dots.shape[1]):
            dots[pixel, k] *= scale
    return n_black


@kernel
def _sharpen(pixels: Floats, directions: Floats, angles: Floats) -> None:
    """Recompute the smallest angles in float64."""
    for pixel in range(len(pixels)):
        for k in range(len(directions)):
            if angles[pixel, k] < NEARLY_PARALLEL:
                dot = total = 0.0
                for band in range(pixels.shape[1]):
                    value = np.float64(pixels[pixel, band])
                    dot += value * directions[k, band]
                    total += value * value
                angles[pixel, k] = np.arccos(min(dot / np.sqrt(total), 1.0))


class Cosines(Stage):
    """The cosine of the angle to each reference; a reference of zeros never wins."""

    def __init__(self, references: Floats) -> None:
        lengths = np.linalg.norm(references, axis=1)
        self.directions = references / np.where(lengths > 0, lengths, 1)[:, None]
        self.project = Affine(self.directions.T, np.where(lengths > 0, 0, -np.inf))
        self.n_outputs = len(references)

    def __call__(self, block: Block, out: Array) -> None:
        self.project(block, out)
        block.repaired(
            "{count} pixels are zero in every band and have no angle; they count as missing.",
            _normalize(block.values, out),
        )


class Angles(Cosines):
    """The angle to each reference, in radians."""

    def __call__(self, block: Block, out: Array) -> None:
        super().__call__(block, out)
        np.arccos(np.clip(out, -1, 1, out=out), out=out)
        if out.dtype == np.float32:
            _sharpen(block.values, self.directions, out)


class _Widen(Stage):
    dtype = np.dtype(np.float64)

    def __init__(self, n_bands: int) -> None:
        self.n_outputs = n_bands

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values


class SpectralAngleClassifier(MomentsEstimator, PixelClassifier):
    """Give each pixel the class whose mean spectrum makes the smallest angle with it.

    The angle ignores brightness. To match against a spectral library, fit on its spectra with
    their names as `y`.

    Parameters
    ----------
    max_angle : float, optional
        In radians. `predict` gives ``unknown_`` to a pixel that is farther from every class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    means_ : ndarray of shape (n_classes, n_bands)
        The reference spectrum of each class.

    Examples
    --------
    >>> import skhyper as sh
    >>> model = sh.SpectralAngleClassifier().fit([[1.0, 0.0], [1.0, 1.0]], ["soil", "leaf"])
    >>> model.predict([[9.0, 8.0], [0.1, 0.0]]).tolist()
    ['leaf', 'soil']
    """

    _solved = ("means_",)
    _needs_scatter = False

    def __init__(self, *, max_angle: float | None = None) -> None:
        self.max_angle = max_angle

    def _check_params(self) -> None:
        if self.max_angle is not None:
            check_number("max_angle", self.max_angle, 0, np.pi, above=True)

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        black = (moments.counts > 0) & ~moments.means.any(axis=1)
        if black.any():
            raise TooFewPixels(
                f"The mean spectrum of class {self.classes_[black].tolist()} is zero and has no "
                "direction; leave those pixels out."
            )
        self.means_ = moments.means

    @property
    def unknown_(self) -> Any:
        """With `max_angle`, the label of pixels that are like no class."""
        if self.max_angle is None:
            raise AttributeError("Without max_angle, no pixel is unknown.")
        return Legend.unknown_beside(self.classes_)

    def stage(self, method: str) -> Stage | None:
        if method == "angles":
            return Angles(self.means_)
        cosines, n_classes = Cosines(self.means_), len(self.classes_)
        stage: Stage = cosines
        if method == "decision_function" and n_classes == 2:
            stage = Chain([cosines, Affine([[-1.0], [1.0]])]).bare()
        elif method == "predict" and self.max_angle is not None:
            limit = Affine(np.zeros((self.n_features_in_, 1)), np.cos(self.max_angle))
            stage = cosines.beside(limit)
        elif method not in ("predict", "decision_function"):
            return None
        between = (cosines.directions @ cosines.directions.T)[~np.eye(n_classes, dtype=bool)]
        closest = min(np.arccos(min(between.max(initial=-1), 1)), self.max_angle or np.pi)
        if closest > NEARLY_PARALLEL:
            return stage
        # Float32 cannot tell such cosines apart, so the winner is chosen in float64 too.
        return (
            Chain([_Widen(self.n_features_in_), stage])
            if method == "predict"
            else stage.in_float64()
        )

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method == "predict":
            super()._add_to(plan, method, stage)
        else:
            plan.add(stage, Bands.named(map(str, self.classes_)))

    def angles(self, X: Cube) -> Cube:
        """Return the angle between each pixel and each class, in radians.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_classes)
            NaN for a missing pixel.
        """
        return self._apply(X, "angles")

    def decision_function(self, X: Cube) -> Cube:
        """Return the cosine of each angle; for two classes, the second's less the first's.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_classes), or (...) for two classes
            NaN for a missing pixel.
        """
        return self._apply(X, "decision_function")
