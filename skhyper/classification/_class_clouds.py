"""Describe each class as a cloud of spectra, and measure how far a pixel lies from the nearest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Block,
    Chain,
    Covariance,
    Floats,
    Ints,
    Moments,
    Spectra,
    Stage,
    kernel,
    lanes,
    single_threaded_blas,
)
from skhyper._core.lanes import add_scaled, load, store

# With the brightness, and the gain of an EMSC that is folded in, they fill two vectors of 16.
_N_SCORES, _N_STRETCHES, _PADDED = 14, 15, 16
_PIXELS_PER_CLASS = 8192
_RESIDUAL_WEIGHT = 0.2  # of known material it is mostly noise, which would drown the scores
_PRIOR_PIXELS = 5  # the pooled covariance counts in each class's own as so many pixels
_DARKEST = 0.02  # of the mean brightness; added to it, since noise takes black below 0
_ROUNDING = 1e-5  # of a spectrum's length: no smaller difference counts, as float32 may make it


@kernel
def _distances(
    projected: Floats,
    darkest: float,
    whiteners: Floats,
    offsets: Floats,
    residual_mean: Floats,
    step: int,
    enough: float,
    out: Floats,
) -> None:
    """Write the squared distance to the nearest class, or to any within `enough`."""
    real = projected.dtype.type
    n_classes, n_scores = whiteners.shape[:2]
    scores, whitened = np.zeros(_PADDED, projected.dtype), np.empty(_PADDED, projected.dtype)
    nearest = 0
    for pixel in range(len(projected)):
        level, factor = projected[pixel, 0], real(1)
        if np.isnan(level):
            out[pixel] = np.nan
            continue
        if darkest > 0:
            level = max(level, real(0)) + real(darkest)
            level, factor = np.log(level), real(1) / np.sqrt(level)
        for score in range(n_scores):
            scores[score] = projected[pixel, score] * factor
        scores[0], residual = level, real(0)
        for stretch in range(len(residual_mean)):
            value = projected[pixel, np.uintp(n_scores + stretch)] * factor - residual_mean[stretch]
            residual += value * value
        least, label = real(np.inf), nearest  # a pixel is most often of its neighbor's class
        for _ in range(n_classes):
            for column in range(0, _PADDED, step):
                sums = load(offsets, label * _PADDED + column)
                for score in range(n_scores):
                    row = load(whiteners, (label * n_scores + score) * _PADDED + column)
                    sums = add_scaled(sums, row, scores, score)
                store(whitened, column, sums)
            distance = residual
            for column in range(len(whitened)):
                distance += whitened[column] * whitened[column]
            if distance < least:
                least, nearest = distance, label
            if least <= enough:
                break
            label = label + 1 if label + 1 < n_classes else 0
        out[pixel] = least


class _Distance(Stage):
    def __init__(self, clouds: "ClassClouds", enough: float) -> None:
        n_classes, n_scores = clouds.centers.shape
        whiteners = np.zeros((n_classes, n_scores, _PADDED))
        whiteners[..., :n_scores] = clouds.whiteners
        arrays = (
            whiteners,
            -np.einsum("ks,ksp->kp", clouds.centers, whiteners),
            clouds.residual_mean,
        )
        self.arrays = {size: [one.astype(f"f{size}") for one in arrays] for size in (4, 8)}
        self.darkest, self.enough = float(clouds.darkest), float(enough)

    def __call__(self, block: Block, out: Array) -> None:
        size = out.dtype.itemsize
        whiteners, offsets, mean = self.arrays[size]
        step = lanes.LANE_BYTES // size
        _distances(block.values, self.darkest, whiteners, offsets, mean, step, self.enough, out)


def _orthonormal(columns: Floats, *others: Floats) -> Floats:
    """Return a basis of what some columns span beyond the orthonormal `others`."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    for other in others:
        columns = columns - other @ (other.T @ columns)
    basis, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(basis[:, lengths > 1e-6])


def _filters(pixels: Floats, n_scores: int) -> tuple[Floats, Floats, Floats, float]:
    """Return the filters of the brightness, scores and stretches, and the scores' rounding error.

    The last two have the same noise each, and give 0 for the mean spectrum at any brightness.
    """
    moments, n_bands = Moments.of_table(pixels), pixels.shape[1]
    mean, (variances, vectors) = moments.mean, moments.total().spectrum(to_invert=True)
    noise = np.sqrt(Covariance.unexplained(variances, vectors))
    usual = np.median(noise[noise > 0]) if noise.any() else np.abs(mean).max() or 1.0
    noise = np.maximum(np.where(noise > 0, noise, usual), usual / 10)[:, None]
    brightness = _orthonormal(mean[:, None] if mean.any() else np.ones((n_bands, 1)))
    brightness *= np.sign(mean @ brightness) or 1
    along = _orthonormal(brightness / noise)
    axes = np.linalg.svd(vectors * np.sqrt(variances) / noise, full_matrices=False)[0]
    scores = _orthonormal(axes[:, :n_scores], along)
    stretches = np.eye(_N_STRETCHES)[np.arange(n_bands) * _N_STRETCHES // n_bands]
    length = np.sqrt(((mean**2 + vectors**2 @ variances) / noise[:, 0] ** 2).sum())
    stretches = _orthonormal(stretches, along, scores)
    return brightness, scores / noise, stretches / noise, _ROUNDING * float(length or 1)


def _whitener(covariance: Floats) -> Floats:
    return np.linalg.inv(np.linalg.cholesky(covariance)).swapaxes(-1, -2)


@dataclass(frozen=True)
class ClassClouds:
    """A Gaussian for each class in a few scores, and one for all in the residual outside them.

    The scores are the brightness and the strongest noise-adjusted components. The residual is what
    they leave unexplained of the means of 15 stretches of the spectrum. So all is read through one
    narrow matrix, into which the steps before it fold.

    Where the spectra have a positive brightness, its logarithm is taken, and the rest is divided by
    its square root, as photon noise is. Else black would lie close to any class that varies in it.

    Attributes
    ----------
    filters : ndarray of shape (n_bands, n_scores + n_stretches)
    darkest : float
        What is added to the brightness; 0 where the scores are used as they are.
    centers : ndarray of shape (n_classes, n_scores)
    whiteners : ndarray of shape (n_classes, n_scores, n_scores)
    residual_mean : ndarray of shape (n_stretches,)
    """

    filters: Floats
    darkest: float
    centers: Floats
    whiteners: Floats
    residual_mean: Floats

    @classmethod
    def of(cls, pixels: Floats, labels: Ints, rows: Ints) -> "ClassClouds":
        """Learn from some valid rows of a table, and the class of each pixel."""
        members = (rows[labels[rows] == label] for label in np.unique(labels[rows]))
        rows = np.concatenate([own[Spectra.spread(len(own), _PIXELS_PER_CLASS)] for own in members])
        with single_threaded_blas():
            return cls._of_table(pixels[rows].astype(np.float64), labels[rows])

    @classmethod
    def _of_table(cls, pixels: Floats, labels: Ints) -> "ClassClouds":
        _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        freedom = len(pixels) - len(counts)
        brightness, scores, stretches, rounding = _filters(pixels, min(_N_SCORES, freedom // 4))
        filters = np.hstack([brightness, scores])
        values, rest = pixels @ filters, pixels @ stretches
        floors = np.full(values.shape[1], rounding)
        floors[0] = _ROUNDING * (np.abs(values[:, 0]).mean() or 1)
        level, darkest = values[:, 0].copy(), _DARKEST * values[:, 0].mean()
        if darkest > 0 and np.quantile(level, 0.001) > -darkest:
            level = np.maximum(level, 0) + darkest
            values, rest = (one / np.sqrt(level[:, None]) for one in (values, rest))
            floors[:], floors[0] = rounding / np.sqrt(level.mean()), _ROUNDING
            rounding, level = rounding / np.sqrt(level.mean()), np.log(level)
        else:
            darkest = 0.0

        def centered(table: Floats) -> Any:
            return table - table.mean(axis=0)

        # The floors keep a score that does not vary from explaining anything.
        design = np.vstack([centered(values), np.diag(floors)])
        targets = np.vstack([centered(rest), np.zeros((len(floors), rest.shape[1]))])
        slopes = np.linalg.lstsq(design, targets)[0]
        residuals = rest - values @ slopes
        spread = centered(residuals).T @ centered(residuals) / max(len(pixels) - len(floors), 1)
        ridge = np.trace(spread) / max(len(spread), 1) * _PRIOR_PIXELS / len(pixels) + rounding**2
        whitener = _whitener(spread + ridge * np.eye(len(spread))) * np.sqrt(_RESIDUAL_WEIGHT)

        values[:, 0] = level
        members = np.split(values[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1])
        scatters = np.array([centered(own).T @ centered(own) for own in members])
        prior = _PRIOR_PIXELS * scatters.sum(axis=0) / max(freedom, 1)
        covariances = (scatters + prior) / (counts - 1 + _PRIOR_PIXELS)[:, None, None]
        return cls(
            np.hstack([filters, (stretches - filters @ slopes) @ whitener]),
            float(darkest),
            np.array([own.mean(axis=0) for own in members]),
            _whitener(covariances + np.diag(floors**2)),
            residuals.mean(axis=0) @ whitener,
        )

    def distance(self, enough: float = -1.0) -> Stage:
        """Return the stage of the squared distance to the nearest class, exact above `enough`."""
        return Chain([Affine(self.filters), _Distance(self, enough)])
