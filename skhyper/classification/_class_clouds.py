"""Describe each class as a cloud of spectra, and measure how far a pixel lies from the nearest."""

from dataclasses import dataclass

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

# The time of the matrix product rises in steps of 16 columns. These 14, the brightness and the gain
# of an EMSC before them stay within the first step.
_N_SCORES, _N_STRETCHES, _PADDED = 11, 3, 16
_WIDTH = 1 + _N_SCORES + _N_STRETCHES
_PIXELS_PER_CLASS = 8192
_RESIDUAL_WEIGHT = 0.2  # of known material it is mostly noise, which would drown the scores
_PRIOR_PIXELS = 5  # the pooled covariance counts in each class's own as so many pixels
_DARKEST = 0.02  # of the mean brightness; added to it, since noise takes black below 0
_ROUNDING = 1e-5  # of a spectrum's length; smaller differences may be float32's rounding errors


@kernel
def _distances(
    features: Floats, scales: Floats, whiteners: Floats, step: int, enough: float, out: Floats
) -> None:
    """Write the squared distance to the nearest class, or to any within `enough`.

    `scales` is from `_scales`, and the last row of each class's whitener is its offset.
    """
    n_classes, n_pixels = len(whiteners), len(features)
    whitened, zeros = np.zeros(_PADDED, features.dtype), np.zeros(_PADDED, features.dtype)
    nearest = 0
    for pixel in range(n_pixels):
        out[pixel] = least = features[pixel, 0] + np.inf  # NaN for a missing pixel
        label = nearest  # a pixel is most often of its neighbor's class
        for _ in range(n_classes if least == least else 0):
            for first in range(label * _PADDED**2, label * _PADDED**2 + _PADDED, step):
                odd = even = load(zeros, 0)  # two sums, so that neither waits for the other
                for feature in range(1, _WIDTH, 2):
                    at, place = first + feature * _PADDED, pixel * _WIDTH + feature
                    odd = add_scaled(odd, load(whiteners, at), features, place)
                    even = add_scaled(even, load(whiteners, at + _PADDED), features, place + 1)
                sums = load(whiteners, first + _WIDTH * _PADDED)
                sums = add_scaled(sums, load(whiteners, first), scales, pixel)
                sums = add_scaled(sums, odd, scales, n_pixels + pixel)
                store(whitened, first % _PADDED, add_scaled(sums, even, scales, n_pixels + pixel))
            distance = zeros[0]
            for column in range(_PADDED):
                distance += whitened[column] * whitened[column]
            if distance < out[pixel]:
                out[pixel], nearest = distance, label
            if distance <= enough:
                break
            label = label + 1 if label + 1 < n_classes else 0


def _scales(brightness: Floats, darkest: float) -> Floats:
    """Return the feature that stands for each brightness, and the factor of the other features."""
    if not darkest:
        return np.array([brightness, np.ones_like(brightness)])
    level = np.maximum(brightness, 0) + darkest
    return np.array([np.log(level), 1 / np.sqrt(level)])


class _Distance(Stage):
    def __init__(self, clouds: "ClassClouds", enough: float) -> None:
        n_classes, width = clouds.centers.shape
        whiteners = np.zeros((n_classes, _PADDED, _PADDED))
        whiteners[:, :width, :width] = clouds.whiteners
        whiteners[:, _WIDTH, :width] = -np.einsum("kf,kfw->kw", clouds.centers, clouds.whiteners)
        self.whiteners = {size: whiteners.astype(f"f{size}") for size in (4, 8)}
        self.darkest, self.enough = float(clouds.darkest), float(enough)

    def __call__(self, block: Block, out: Array) -> None:
        scales, step = _scales(block.values[:, 0], self.darkest), lanes.LANE_BYTES // out.itemsize
        _distances(block.values, scales, self.whiteners[out.itemsize], step, self.enough, out)


def _orthonormal(columns: Floats, *others: Floats) -> Floats:
    """Return a basis of what some columns span beyond the orthonormal `others`."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    for other in others:
        columns = columns - other @ (other.T @ columns)
    basis, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(basis[:, lengths > 1e-6])


def _filters(pixels: Floats, freedom: int) -> tuple[Floats, Floats, Floats, float]:
    """Return the filters of the brightness, scores and stretches, and their rounding error.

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
    scores = _orthonormal(axes[:, : min(_N_SCORES, freedom // 4)], along)
    n_stretches = min(_N_STRETCHES, freedom // 8 + 1)
    stretches = np.eye(n_stretches)[np.arange(n_bands) * n_stretches // n_bands]
    length = np.sqrt(((mean**2 + vectors**2 @ variances) / noise[:, 0] ** 2).sum())
    stretches = _orthonormal(stretches, along, scores)
    return brightness, scores / noise, stretches / noise, _ROUNDING * float(length or 1)


@dataclass(frozen=True)
class ClassClouds:
    """A Gaussian for each class, in a few features that one narrow matrix reads from a spectrum.

    The steps before it fold into that matrix. The features are the brightness, the strongest
    noise-adjusted scores, and the means of some stretches of the spectrum. What the scores do not
    explain of those means is the residual, which shows material that differs where the training
    spectra do not vary.

    Where the spectra have a positive brightness, its logarithm is taken, and the rest is divided by
    its square root, as photon noise is. Else black would lie close to any class that varies in it.

    Attributes
    ----------
    filters : ndarray of shape (n_bands, n_features)
    darkest : float
        What is added to the brightness; 0 where the features are used as they are.
    centers : ndarray of shape (n_classes, n_features)
    whiteners : ndarray of shape (n_classes, n_features, n_features)
    """

    filters: Floats
    darkest: float
    centers: Floats
    whiteners: Floats

    @classmethod
    def of(cls, table: Floats, labels: Ints, rows: Ints) -> "ClassClouds":
        """Learn from some valid rows of a table, and the class of each pixel."""
        members = [rows[labels[rows] == label] for label in np.unique(labels[rows])]
        members = [own[Spectra.spread(len(own), _PIXELS_PER_CLASS)] for own in members]
        pixels = table[np.concatenate(members)].astype(np.float64)
        counts, freedom = np.array([len(own) for own in members]), len(pixels) - len(members)
        with single_threaded_blas():
            brightness, scores, stretches, rounding = _filters(pixels, freedom)
            filters = np.hstack([brightness, scores, stretches])
            features = pixels @ filters
        level = features[:, 0]
        darkest = float(_DARKEST * level.mean())
        darkest = darkest if darkest > 0 and np.quantile(level, 0.001) > -darkest else 0.0
        level, factors = _scales(level, darkest)
        features = np.column_stack([level, features[:, 1:] * factors[:, None]])
        floors = np.full(filters.shape[1], rounding * np.median(factors))
        floors[0] = _ROUNDING * (1 if darkest else np.abs(level).mean() or 1)

        classes = np.split(features, np.cumsum(counts)[:-1])
        centers = np.array([own.mean(axis=0) for own in classes])
        scatters = np.array([apart.T @ apart for apart in map(np.subtract, classes, centers)])
        prior = _PRIOR_PIXELS * scatters.sum(axis=0) / max(freedom, 1)
        covariances = (scatters + prior) / (counts - 1 + _PRIOR_PIXELS)[:, None, None]
        # Whitened by Cholesky's factor, each feature gives what those before it do not explain.
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances + np.diag(floors**2))).swapaxes(
            1, 2
        )
        whiteners[..., 1 + scores.shape[1] :] *= np.sqrt(_RESIDUAL_WEIGHT)
        return cls(filters, darkest, centers, whiteners)

    def distance(self, enough: float = -1.0) -> Stage:
        """Return the stage of the squared distance to the nearest class, exact above `enough`."""
        padded = np.pad(self.filters, [(0, 0), (0, _WIDTH - self.filters.shape[1])])
        return Chain([Affine(padded), _Distance(self, enough)])
