"""Figures of merit for a picture of a hyperspectral image."""

from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import entropy
from skimage.color import rgb2lab

from skhyper._core import Cube, Floats, Labels, Spectra, check_number, valid_pixels

from ._classes import sample_classes
from ._color import as_colors

_ROWS_AT_ONCE = 128


def distance_statistics(spectra: Floats, colors: Floats) -> tuple[float, float]:
    """Return the correlation of the pairwise distances of two tables, and the second's mean.

    SciPy's `pdist` and scikit-learn's `euclidean_distances` take from 1.2 to 6 times as long.
    """
    factors = []
    for points in (spectra, colors):
        # One product gives |a|^2 - 2 a.b + |b|^2; a shift to the first point keeps it accurate.
        shifted = points.astype(np.float64) - points[0]
        norms, ones = (shifted**2).sum(axis=1), np.ones(len(points))
        factors.append([np.c_[shifted, norms, ones], np.c_[-2 * shifted, ones, norms]])
    sums, products = np.zeros(2), np.zeros((2, 2))
    for first in range(0, len(spectra), _ROWS_AT_ONCE):
        stop = min(first + _ROWS_AT_ONCE, len(spectra))
        block = np.empty((2, stop - first, stop))
        for (left, right), out in zip(factors, block, strict=True):
            np.matmul(left[first:stop], right[:stop].T, out=out)
        block[:, :, first:] *= np.tri(stop - first, k=-1)  # each pair once
        distances = np.sqrt(np.abs(block, out=block), out=block).reshape(2, -1)
        sums += distances.sum(axis=1)
        products += [[a @ b for b in distances] for a in distances]
    n_pairs = max(len(spectra) * (len(spectra) - 1) // 2, 1)
    scatter = products - np.outer(sums, sums) / n_pairs
    varies = (scatter.diagonal() > 1e-12 * products.diagonal()).all()
    correlation = scatter[0, 1] / np.sqrt(scatter.diagonal().prod()) if varies else np.nan
    return float(correlation), float(sums[1] / n_pairs)


def display_quality(
    image: Cube, rgb: Cube, labels: Any = None, *, n_pixels: int = 2000, random_state: Any = 0
) -> dict[str, float]:
    """Measure how well a picture shows the spectra of an image.

    Parameters
    ----------
    image : array-like of shape (..., n_bands)
        The spectra. Missing pixels, and bands that are flagged bad, are left out.
    rgb : array-like of shape (..., 3)
        Their sRGB colors, in [0, 1] or as uint8.
    labels : array-like of shape (...), optional
        The class of each pixel. Unlabeled pixels are left out.
    n_pixels : int, default=2000
        How many pixels to draw for the pairwise distances; time grows with its square.
    random_state : int, Generator or None, default=0
        Seeds that draw.

    Returns
    -------
    dict
        ``distance_correlation``
            Pearson's correlation between the Euclidean distances of pairs of spectra and the CIELAB
            distances of their colors; NaN if either is constant.
        ``separability``
            The mean CIELAB distance between two pixels.
        ``entropy``
            Bits in the 256 levels of a channel, from 0 to 8, averaged over the channels.
        ``class_separability``
            The mean CIELAB distance between the mean colors of two classes; only with `labels`.

    Notes
    -----
    Noise scores high on separability and on entropy, so read both beside the correlation.

    Examples
    --------
    >>> from skhyper.display import display_quality
    >>> spectra, black_and_white = [[0.1, 0.2], [0.7, 0.9]], [[0, 0, 0], [1, 1, 1]]
    >>> quality = display_quality(spectra, black_and_white)
    >>> round(quality["separability"]), quality["entropy"]
    (100, 1.0)
    """
    check_number("n_pixels", n_pixels, 2, integer=True)
    spectra, picture = Spectra.of(image), Spectra.of(rgb)
    if picture.n_bands != 3 or picture.shape != spectra.shape:
        raise ValueError(
            f"rgb has the shape {(*picture.shape, picture.n_bands)}; expected "
            f"{(*spectra.shape, 3)}, one color for each pixel of the image."
        )
    if (colors := as_colors(picture)) is None:
        raise ValueError("rgb has values outside [0, 1]; give floats in that range, or uint8.")
    shown = np.flatnonzero(valid_pixels(colors))
    if not len(shown):
        raise ValueError("rgb has no valid pixels: each has NaN or a mask.")
    rng = np.random.default_rng(random_state)
    drawn = np.sort(rng.choice(shown, min(n_pixels, len(shown)), replace=False))
    pixels = spectra.take(drawn)[:, spectra.bands.good]
    if not (valid := valid_pixels(pixels)).any():
        raise spectra.using(spectra.bands.good).no_valid_pixels()
    lab = rgb2lab(colors[drawn[valid]].astype(np.float64))
    correlation, separability = distance_statistics(pixels[valid], lab)
    levels = np.rint(255 * colors[shown]).astype(np.uint8)
    quality = {
        "distance_correlation": correlation,
        "separability": separability,
        "entropy": float(np.mean([entropy(np.bincount(level), base=2) for level in levels.T])),
    }
    if labels is not None:
        if not (y := Labels.of(labels, spectra, name="labels")).are_classes:
            raise ValueError("labels holds measurements; give the class of each pixel.")
        members, codes, _ = sample_classes(Spectra.of(colors), y)
        sums = np.array([np.bincount(codes, axis) for axis in rgb2lab(members).T]).T
        apart = pdist(sums / np.bincount(codes)[:, None])
        quality["class_separability"] = float(apart.mean()) if len(apart) else np.nan
    return quality
