"""Fixed weighting envelopes over the whole spectral range."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import Floats, Spectra, check_choice

from ._color import XYZ_TO_RGB, matching_functions
from ._mapping import Limits, WeightedBands, red_order


def band_widths(positions: Floats) -> Floats:
    """Return the stretch of the axis that each band stands for; a gap counts for little."""
    centers, index, repeats = np.unique(positions, return_inverse=True, return_counts=True)
    if len(centers) == 1:
        return np.ones(len(positions))
    gaps = np.diff(centers)
    gaps = np.pad(np.minimum(gaps, 2 * np.median(gaps)), 1, mode="edge")
    return np.asarray(((gaps[:-1] + gaps[1:]) / 2 / repeats)[index])


def envelope_weights(positions: Floats, envelope: str) -> Floats:
    """Return the ``(n_bands, 3)`` envelopes; their columns sum to 1."""
    span = np.ptp(positions)
    along = (positions - positions.min()) / span if span else np.full(len(positions), 0.5)
    if envelope == "gaussian":
        weights = np.exp(-(((along[:, None] - np.array([5, 3, 1]) / 6) * 6) ** 2) / 2)
    else:
        weights = matching_functions(400 + 300 * along) @ XYZ_TO_RGB.T
    weights *= band_widths(positions)[:, None]
    totals = weights.sum(axis=0)
    if (totals < 0.1 * np.abs(weights).sum(axis=0)).any():
        raise ValueError(
            f"The {len(positions)} bands of X (n_features={len(positions)}) fall mostly on the "
            "negative lobes of the color matching functions; use envelope='gaussian'."
        )
    return np.asarray(weights / totals)


class FixedEnvelopes(WeightedBands):
    """Show long, middle and short wavelengths as red, green and blue, after Jacobson and Gupta.

    The weights depend on the wavelengths alone, so colors keep their meaning between scenes.

    Parameters
    ----------
    envelope : {"gaussian", "cmf"}, default="gaussian"
        Three Gaussians, or the sRGB color matching functions stretched over the range of the bands,
        which give more saturated colors.
    limits : str or (black, white), default="auto"
        The values that become black and white, fixed in `fit`; see `TrueColor`. ``"auto"`` is
        ``"joint"`` for reflectance, so that a flat spectrum is gray, and ``"channel"`` for counts
        or radiance. With a pair, nothing depends on the training pixels.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers, for an X that carries none; by default the bands are evenly spaced.

    Attributes
    ----------
    components_ : ndarray of shape (3, n_bands)
        The envelopes of red, green and blue, each with a sum of 1; 0 for bands flagged bad.
    limits_ : ndarray of shape (2, 3)
        Black and white of each channel.

    Notes
    -----
    With ``u`` running from 0 to 1 over the bands, the Gaussians are centered on 5/6, 1/2 and 1/6
    with a standard deviation of 1/6, and the matching functions are read at ``400 + 300 u`` nm.
    Each band also weighs as much as its spacing, up to twice the median.

    Examples
    --------
    >>> from skhyper.display import FixedEnvelopes
    >>> flat_and_rising = [[0.5, 0.5, 0.5], [0.0, 0.5, 1.0]]
    >>> FixedEnvelopes(limits=(0, 1)).fit_transform(flat_and_rising).round(2).tolist()
    [[0.5, 0.5, 0.5], [0.91, 0.5, 0.09]]
    """

    def __init__(
        self,
        envelope: Literal["gaussian", "cmf"] = "gaussian",
        *,
        limits: Limits = "auto",
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.envelope = envelope
        self.limits = limits
        self.wavelengths = wavelengths

    def _weights(self, spectra: Spectra) -> Floats:
        check_choice("envelope", self.envelope, ("gaussian", "cmf"))
        good = spectra.bands.good
        weights = np.zeros((spectra.n_bands, 3))
        weights[good] = envelope_weights(red_order(spectra.bands)[good], self.envelope)
        return weights
