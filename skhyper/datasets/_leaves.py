"""Simulated trays of leaves with known species."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from skhyper._core import as_spectra, check_number

if TYPE_CHECKING:
    import xarray as xr

Doubles = NDArray[np.float64]

# Spread of the logarithms of the traits: chlorophyll, carotenoids, anthocyanins, and absorption
# by the rest of the tissue.
SPECIES_SPREAD = np.array([0.20, 0.25, 0.45, 0.15])
LEAF_SPREAD = np.array([0.10, 0.14, 0.25, 0.09])
PIXEL_SPREAD = np.array([0.12, 0.20, 0.35, 0.15])
VEIN = np.array([-0.35, -0.1, 0.3, 0.2])


def absorption_curves(wavelengths: Doubles) -> Doubles:
    """Return the absorption of a typical leaf by each trait, as (4, n_bands)."""

    def peak(center: float, width: float) -> Doubles:
        return np.exp(-0.5 * ((wavelengths - center) / width) ** 2)

    chlorophyll = 9 * peak(440, 35) + 9 * peak(672, 14) + 3.6 * peak(630, 45) + 0.6 * peak(700, 18)
    carotenoids = 5 * expit((505 - wavelengths) / 9)
    anthocyanins = 1.2 * peak(545, 35)
    tissue = 0.28 + 0.06 * peak(970, 35)
    return np.array([chlorophyll, carotenoids, anthocyanins, tissue])


def species_traits(n_species: int) -> Doubles:
    """Return each species' log traits, evenly spaced on a closed curve so that none coincide."""
    angles = 2 * np.pi * np.arange(n_species) / n_species
    curve = [np.cos(angles), np.sin(angles), np.cos(2 * angles + 1), np.sin(2 * angles + 1)]
    traits: Doubles = np.column_stack(curve) * SPECIES_SPREAD
    return traits


def smooth_field(size: int, rng: np.random.Generator) -> Doubles:
    """Return a square of unit variance that changes over about a fifth of its side."""
    field = gaussian_filter(rng.standard_normal((size, size)), size / 12, mode="wrap")
    return np.asarray((field - field.mean()) / field.std())


def leaf_shape(size: int, rng: np.random.Generator) -> tuple[NDArray[np.bool_], Doubles]:
    """Return the mask of a pointed leaf that stays clear of its square's edge, and its midrib."""
    rows, cols = (np.indices((size, size)) - (size - 1) / 2) / (size / 2 - 1)
    angle = rng.uniform(0, 2 * np.pi)
    length = rng.uniform(0.85, 1.0)
    along = (rows * np.cos(angle) + cols * np.sin(angle)) / length
    across = np.abs(cols * np.cos(angle) - rows * np.sin(angle)) / length
    half_width = rng.uniform(0.5, 0.65) * (1 - along**2) * (1 - 0.25 * along)
    return across < half_width, np.exp(-((across / 0.06) ** 2))


def make_leaf(
    traits: Doubles, curves: Doubles, size: int, scatter: float, rng: np.random.Generator
) -> tuple[NDArray[np.bool_], Doubles]:
    """Return the mask of one leaf and the spectra of its pixels."""
    mask, midrib = leaf_shape(size, rng)
    *mottle, slope, gloss = (smooth_field(size, rng)[mask] for _ in range(len(traits) + 2))
    local = traits + np.column_stack(mottle) * PIXEL_SPREAD + np.outer(midrib[mask], VEIN)
    ratio = np.exp(local) @ curves
    reflectance = 1 + ratio - np.sqrt(ratio**2 + 2 * ratio)  # Kubelka-Munk, for a thick layer
    gain = np.exp(scatter * (0.08 * rng.standard_normal() + 0.15 * slope))
    sheen = scatter * 0.01 * expit(2 * gloss)
    return mask, gain[:, None] * reflectance + sheen[:, None]


def make_leaves(
    n_trays: int = 4,
    *,
    n_leaves: int = 12,
    n_species: int = 3,
    leaf_size: int = 24,
    n_bands: int = 125,
    variation: float = 1.0,
    scatter: float = 1.0,
    noise: float = 0.004,
    random_state: int | np.random.Generator | None = None,
) -> tuple[list[xr.DataArray], list[xr.DataArray]]:
    """Simulate reflectance images of leaves that lie apart on gray trays.

    Species differ in their pigments. So do the leaves of one species and, to a like degree, the
    pixels of one leaf. The spectra have the shape of a green leaf's but model no real species.

    Parameters
    ----------
    n_trays : int, default=4
        Number of images.
    n_leaves : int, default=12
        Leaves on each tray. The species share them evenly, in random places.
    n_species : int, default=3
        Number of classes. The more there are, the more alike they are.
    leaf_size : int, default=24
        Side in pixels of the square that holds one leaf; at least 12.
    n_bands : int, default=125
        Number of bands, evenly spaced from 450 to 946 nm; the default gives steps of 4 nm.
    variation : float, default=1.0
        Scale of the differences between leaves of one species.
    scatter : float, default=1.0
        Scale of the gain and the sheen that a leaf's tilt and curvature cause.
    noise : float, default=0.004
        Standard deviation of the sensor noise, in reflectance.
    random_state : int, Generator or None, default=None
        Seed of everything random.

    Returns
    -------
    trays : list of DataArray of shape (rows, cols, n_bands)
        Reflectance as float32, with wavelengths.
    labels : list of DataArray of shape (rows, cols)
        The species of each pixel, from 1, and 0 for the tray. Leaves never touch, so the
        connected regions of ``labels > 0`` are the true objects.

    Examples
    --------
    >>> from skhyper.datasets import make_leaves
    >>> trays, labels = make_leaves(2, random_state=0)
    >>> len(trays), trays[0].shape, labels[0].class_names
    (2, (72, 96, 125), ['tray', 'species 1', 'species 2', 'species 3'])
    """
    import xarray as xr

    check_number("n_trays", n_trays, 1, integer=True)
    check_number("n_leaves", n_leaves, 0, integer=True)
    check_number("n_species", n_species, 1, 255, integer=True)
    check_number("leaf_size", leaf_size, 12, integer=True)
    check_number("n_bands", n_bands, 2, integer=True)
    check_number("variation", variation, 0)
    check_number("scatter", scatter, 0)
    check_number("noise", noise, 0)

    rng = np.random.default_rng(random_state)
    wavelengths = np.linspace(450.0, 946.0, n_bands)
    curves = absorption_curves(wavelengths)
    typical = species_traits(n_species)
    across = max(1, int(np.ceil(np.sqrt(n_leaves))))
    shape = (max(1, -(-n_leaves // across)) * leaf_size, across * leaf_size)
    lamp = 1 - 0.1 * np.linspace(-1, 1, shape[1]) ** 2
    gray = np.outer(lamp, np.linspace(0.14, 0.17, n_bands)).astype(np.float32)
    names = ["tray", *(f"species {k + 1}" for k in range(n_species))]

    trays, labels = [], []
    for all_species in np.arange(n_trays * n_leaves).reshape(n_trays, n_leaves) % n_species:
        cube = np.tile(gray, (shape[0], 1, 1))
        truth = np.zeros(shape, np.uint8)
        for place, species in enumerate(rng.permutation(all_species)):
            traits = typical[species] + variation * LEAF_SPREAD * rng.standard_normal(len(curves))
            mask, spectra = make_leaf(traits, curves, leaf_size, scatter, rng)
            top, left = (leaf_size * k for k in divmod(place, across))
            square = np.s_[top : top + leaf_size, left : left + leaf_size]
            cube[square][mask] = spectra
            truth[square][mask] = species + 1
        for line in cube:
            line += np.float32(noise) * rng.standard_normal(line.shape, dtype=np.float32)
        trays.append(as_spectra(cube, wavelengths=wavelengths))
        labels.append(
            xr.DataArray(truth, dims=("row", "col"), attrs={"class_names": [*names], "fill": 0})
        )
    return trays, labels
