"""The bilinear model of OTFP: from mergeable summaries of spectra to loadings and lack of fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skhyper._core import Affine, Array, Block, Bools, Covariance, Floats, Moments, Stage, kernel

MAX_TALL_BANDS = 2000
SPARE_COMPONENTS = 10  # a pattern that is too weak to be active may grow in these
OUTLIER_RATIO = 10.0


@kernel
def _squared_distance(pixels: Floats, fitted: Floats, weights: Floats, out: Floats) -> None:
    for pixel in range(len(pixels)):
        total = 0.0
        for band in range(pixels.shape[1]):
            error = np.float64((pixels[pixel, band] - fitted[pixel, band]) * weights[band])
            total += error * error
        out[pixel] = total


@kernel
def _unexplained(
    pixels: Floats, mean: Floats, weights: Floats, scores: Floats, out: Floats
) -> None:
    for pixel in range(len(pixels)):
        total = 0.0
        for band in range(pixels.shape[1]):
            offset = np.float64((pixels[pixel, band] - mean[band]) * weights[band])
            total += offset * offset
        for axis in range(scores.shape[1]):
            total -= np.float64(scores[pixel, axis]) ** 2
        out[pixel] = total


@dataclass(frozen=True, eq=False)
class Factor:
    """Moments whose scatter matrix is ``rows.T @ rows`` and is never formed.

    `total` is the trace of the scatter, with the part that truncation has taken from `rows`.
    """

    center: Moments
    rows: Floats
    total: float
    width: int = 0  # how many rows the last truncation kept

    @property
    def count(self) -> int:
        """The number of pixels."""
        return self.center.n_pixels

    def merge(self, other: "Factor") -> "Factor":
        """Return the factor of both sets of pixels."""
        ours, theirs = self.center, other.center
        center = ours.merge(theirs)
        shift = (theirs.mean - ours.mean) * np.sqrt(ours.count * theirs.count / center.count)
        rows = np.vstack([self.rows, other.rows, shift])
        total = self.total + other.total + float(shift @ shift)
        return Factor(center, rows, total, max(self.width, other.width))

    def state(self) -> dict[str, Any]:
        """Return plain data from which `from_state` makes this factor again."""
        return vars(self) | {"center": self.center.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Factor":
        """Return the factor that gave this `state`."""
        return cls(
            Moments.from_state(state["center"]), state["rows"], state["total"], state["width"]
        )

    def spectrum(self) -> tuple[Floats, Floats]:
        """Return the variances above rounding, and as columns how `rows` mix into their axes."""
        if not len(self.rows):  # truncation leaves nothing of equal spectra
            return np.empty(0), np.empty((0, 0))
        gram, mean = self.rows @ self.rows.T / max(self.count - 1, 1), self.center.mean
        return Covariance(gram, eps=self.center.eps, level=float(mean @ mean)).spectrum()

    def axes(self, mixes: Floats) -> Floats:
        """Return the orthonormal axes, as rows, for some columns of `spectrum`."""
        axes = mixes.T @ self.rows
        # The Gram matrix squares the condition number; a Cholesky step restores orthogonality.
        return np.asarray(np.linalg.inv(np.linalg.cholesky(axes @ axes.T)) @ axes)


Summary = Moments | Factor


@dataclass(frozen=True, eq=False)
class Subspace(Stage):
    """Principal axes of weighted spectra; as a stage, it gives each pixel's lack of fit.

    Attributes
    ----------
    mean, weights : ndarray of shape (n_bands,)
        The mean is in the units of the data.
    axes : ndarray of shape (n_axes, n_bands)
        All that are known. The first `rank` of them are the model.
    variances : ndarray of shape (n_axes,)
    total : float
        The variance of the weighted spectra, summed over the bands.
    level : float
        The lack of fit that is normal for a pixel.
    """

    count: int
    mean: Floats
    weights: Floats
    axes: Floats
    variances: Floats
    total: float
    rank: int
    level: float

    @property
    def limit(self) -> float:
        """The lack of fit of an outlier."""
        return OUTLIER_RATIO * self.level

    @cached_property
    def project(self) -> Affine:
        """The map from spectra to scores."""
        return Affine.centered(self.mean, (self.axes[: self.rank] * self.weights).T)

    @cached_property
    def rebuild(self) -> Affine:
        """The map from scores to spectra."""
        return Affine(self.axes[: self.rank] / self.weights, self.mean)

    def distance(self, pixels: Floats, fitted: Floats) -> Floats:
        """Return the weighted squared distance between the rows of two tables."""
        table = pixels.view()
        table.flags.writeable = False
        out = np.empty(len(pixels))
        _squared_distance(table, fitted, self.weights.astype(pixels.dtype), out)
        return out

    def lack_of_fit(self, pixels: Floats) -> Floats:
        """Return the squared length of each residual; NaN for a missing pixel."""
        return self.distance(pixels, self.rebuild.apply(self.project.apply(pixels)))

    def rough_lack_of_fit(self, pixels: Floats) -> Floats:
        """Return `lack_of_fit` at half the cost, as a difference that loses small values."""
        table = pixels.view()
        table.flags.writeable = False
        mean, weights = self.mean.astype(pixels.dtype), self.weights.astype(pixels.dtype)
        scores: Floats
        if len(mean) > MAX_TALL_BANDS:  # a few long rows do not repay the packing of an Affine
            with np.errstate(all="ignore"):
                scores = (pixels - mean) @ (self.axes[: self.rank] * weights).astype(mean.dtype).T
        else:
            scores = self.project.apply(pixels)
        out = np.empty(len(pixels))
        _unexplained(table, mean, weights, scores, out)
        return out

    def residuals(self, pixels: Floats) -> Floats:
        """Return the weighted residuals in float64."""
        centered, active = pixels - self.mean, self.axes[: self.rank]
        centered *= self.weights
        centered -= centered @ active.T @ active
        return centered

    def leverages(self, pixels: Floats) -> Floats:
        """Return the share that each of the model's own pixels has in its components."""
        scores = ((pixels - self.mean) * self.weights) @ self.axes[: self.rank].T
        scatter = self.variances[: self.rank] * (self.count - 1)
        return np.asarray(np.square(scores) @ (1 / np.where(scatter > 0, scatter, np.inf)))

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = self.lack_of_fit(block.values)


@dataclass(frozen=True, eq=False)
class Rule:
    """How spectra become a model: the parameters of OTFP, and the precision of the data."""

    target: float
    max_rank: int
    weights: Floats
    eps: float  # of the values
    working_eps: float  # of the type in which they are projected

    @property
    def is_wide(self) -> bool:
        """Whether there are too many bands for a scatter matrix."""
        return len(self.weights) > MAX_TALL_BANDS

    def summarize(self, pixels: Floats, keep: Bools | None = None, *, wide: bool) -> Summary:
        """Return the summary of the valid pixels that `keep` marks."""
        if (self.weights != 1).any():
            pixels = pixels * self.weights
        codes = None if keep is None else keep - 1
        moments = Moments.of_table(pixels, codes, scatter=not wide, eps=self.eps)
        if not wide:
            return moments
        rows = (pixels if keep is None else pixels[keep]) - moments.mean
        return Factor(moments, rows, float(np.vdot(rows, rows)))

    def merge(self, first: Summary | None, second: Summary) -> Summary:
        """Join two summaries of one kind; a wide one keeps only its leading components."""
        if isinstance(second, Moments):
            assert not isinstance(first, Factor)
            return second if first is None else first.merge(second)
        assert not isinstance(first, Moments)
        if first is not None and not second.count:
            return first
        both = second if first is None else first.merge(second)
        if not self.is_wide:
            return both
        variances, mixes = both.spectrum()
        rank = self._rank(variances, both.total / max(both.count - 1, 1))
        width = max(both.width, rank + SPARE_COMPONENTS)
        return replace(both, rows=mixes[:, :width].T @ both.rows, width=width)

    def _rank(self, variances: Floats, total: float) -> int:
        needed = int(np.searchsorted(np.cumsum(variances), self.target * total)) + 1
        return max(1, min(needed, len(variances), self.max_rank))

    def solve(self, summary: Summary) -> Subspace:
        """Return the model with the fewest components that reach the target."""
        if isinstance(summary, Moments):
            center, covariance = summary, summary.total()
            (variances, vectors), total = covariance.spectrum(), float(covariance.diagonal.sum())
        else:
            center, total = summary.center, summary.total / max(summary.count - 1, 1)
            variances, vectors = summary.spectrum()
        rank = self._rank(variances, total)
        axes: Floats
        if not len(variances):  # all spectra are equal, and one axis is as good as another
            variances, axes = np.zeros(1), np.eye(1, len(self.weights))
        elif isinstance(summary, Moments):
            axes = np.ascontiguousarray(vectors.T)
        else:
            variances = variances[: max(summary.width, rank + SPARE_COMPONENTS)]
            axes = summary.axes(vectors[:, : len(variances)])
        rounding = (16 * self.working_eps) ** 2 * (center.mean @ center.mean + total)
        level = max(total - variances[:rank].sum(), max(1 - self.target, 1e-12) * total, rounding)
        mean, axes = center.mean / self.weights, Covariance.fix_signs(axes)
        return Subspace(
            center.n_pixels, mean, self.weights, axes, variances, total, rank, float(level)
        )
