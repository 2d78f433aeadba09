"""Keep some bands and drop the others."""

from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Array,
    Bands,
    Block,
    Bools,
    Cube,
    Floats,
    Pick,
    PixelTransformer,
    Spectra,
    Stage,
    fitting,
    reduce_blocks,
)

from ._spectral_index import TOLERANCE


def _extremes(block: Block) -> Floats:
    """Return the lowest value of each band and the negative of the highest; NaN for none."""
    finite = np.where(np.isfinite(block.values), block.values, np.nan)
    return np.array([np.fmin.reduce(finite), -np.fmax.reduce(finite)])


def _chosen(name: str, choice: ArrayLike, bands: Bands) -> Bools:
    given = np.asarray(choice)
    if given.dtype == bool:
        if given.shape != (bands.n,):
            raise ValueError(f"{name} has {given.size} flags for {bands.n} bands.")
        return given
    if given.size and (given.dtype.kind not in "fiu" or given.ndim > 2 or given.shape[-1:] != (2,)):
        raise ValueError(
            f"{name}={choice!r} is invalid; give a range in nm such as (450, 900), a list of "
            "ranges, or one boolean for each band."
        )
    ranges = np.sort(given.reshape(-1, 2), axis=1)
    wavelengths = bands.nanometers("BandSelector")
    inside = (wavelengths >= ranges[:, :1]) & (wavelengths <= ranges[:, 1:])
    return np.asarray(inside.any(axis=0))


def _nearest(at: ArrayLike, bands: Bands, among: Bools) -> Bools:
    """Flag the band that lies nearest to each of some wavelengths."""
    given = np.atleast_1d(at)
    if given.dtype.kind not in "fiu" or given.ndim > 1 or not given.size:
        raise ValueError(f"at={at!r} is invalid; list wavelengths in nm, such as [550, 670].")
    distances = np.where(among, np.abs(bands.nanometers("BandSelector") - given[:, None]), np.inf)
    nearest = distances.argmin(axis=1)
    for row in np.flatnonzero(~(distances.min(axis=1) <= TOLERANCE)):
        raise ValueError(
            f"X has no usable band within {TOLERANCE:g} nm of at={given[row]:g}; the nearest is "
            f"{bands.describe([int(nearest[row])])}. Choose that, or use BandResampler."
        )
    if len(twice := np.flatnonzero(np.bincount(nearest) > 1)):
        raise ValueError(
            f"Several wavelengths of at fall on {bands.describe(twice.tolist())}; list one of them."
        )
    return np.isin(np.arange(bands.n), nearest)


class BandSelector(PixelTransformer):
    """Select bands by wavelength, and drop those that carry nothing.

    It works band by band, so NaN in a dropped band costs no pixel.

    Parameters
    ----------
    keep : pair, list of pairs or array-like of bool, optional
        The ranges to keep, in nm and with both ends, or one flag for each band; by default all.
    drop : pair, list of pairs or array-like of bool, optional
        The ranges or bands to drop from those.
    at : array-like of float, optional
        Of the bands that are left, keep only the nearest to each of these wavelengths, which must
        lie within 10 nm. They stay in the order of X.
    drop_bad : bool, default=True
        Also drop bands that are flagged bad (the ``good_band`` coordinate, from an ENVI ``bbl``),
        constant, or missing in every training pixel.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X without labels.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_bands,)
        True for the bands that are kept.
    extremes_ : ndarray of shape (2, n_bands)
        With `drop_bad`, the lowest and highest values in as many pixels as it took to decide.

    Examples
    --------
    >>> import skhyper as sh
    >>> X = sh.as_spectra([[1, 2, 7, 4], [5, 6, 7, 8]], wavelengths=[400, 500, 600, 700])
    >>> sh.BandSelector(keep=(450, 900)).fit_transform(X).wavelength.values.tolist()
    [500.0, 700.0]
    """

    _bandwise = True
    _same_values = True

    def __init__(
        self,
        keep: ArrayLike | None = None,
        drop: ArrayLike | None = None,
        *,
        at: ArrayLike | None = None,
        drop_bad: bool = True,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.keep = keep
        self.drop = drop
        self.at = at
        self.drop_bad = drop_bad
        self.wavelengths = wavelengths

    @property
    def _learns(self) -> bool:
        return bool(self.drop_bad)

    def _wanted(self, bands: Bands) -> Bools:
        support = np.ones(bands.n, bool)
        if self.keep is not None:
            support &= _chosen("keep", self.keep, bands)
        if self.drop is not None:
            support &= ~_chosen("drop", self.drop, bands)
        if not support.any():
            ends = bands.describe([int(bands.axis.argmin()), int(bands.axis.argmax())])
            raise ValueError(
                f"keep={self.keep!r} and drop={self.drop!r} leave no band; X ends at {ends}."
            )
        support = support & bands.good if self.drop_bad else support
        return support if self.at is None else _nearest(self.at, bands, support)

    def _add(self, spectra: Spectra) -> None:
        """Choose the bands, from these pixels and those before."""
        self.support_ = wanted = self._wanted(self._bands_in)
        if not self.drop_bad:
            return
        seen = vars(self).get("extremes_", np.full((2, spectra.n_bands), np.nan)) * [[1], [-1]]
        if not spectra.is_dask:  # the first pixels nearly always settle it
            seen = np.fmin(seen, _extremes(Block(spectra, 0, min(spectra.n_pixels, 32))))
        if not (seen[0] < -seen[1])[wanted].all():
            seen = np.fmin(seen, reduce_blocks(spectra, _extremes, cast("Any", np.fmin)))
        low, high = self.extremes_ = seen * [[1], [-1]]
        # In a single spectrum, or copies of one, being constant says nothing against a band.
        self.support_ = wanted & (low < high if (low < high).any() else ~np.isnan(low))

    def _check_support(self) -> None:
        if self.drop_bad and np.isnan(self.extremes_).all():
            raise ValueError("X has no valid pixels: every value is NaN, infinite or masked.")
        if self.at is not None and (lost := self._wanted(self._bands_in) & ~self.support_).any():
            raise ValueError(
                f"at= asks for {self._bands_in.describe(np.flatnonzero(lost).tolist())}, where X "
                "is constant or missing; choose other wavelengths, or pass drop_bad=False."
            )
        if not self.support_.any():
            raise ValueError(
                "Every chosen band is flagged bad, constant or missing; choose others, or pass "
                "drop_bad=False."
            )

    def learn(self, spectra: Spectra, y: Any) -> None:
        self._add(spectra)
        self._check_support()

    @fitting
    def partial_fit(self, X: Cube, y: Any = None) -> Self:
        """Add a batch, in which bands that were constant or missing so far may vary.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            More training spectra.
        y : None
            Ignored.

        Returns
        -------
        self
            The updated selector.
        """
        self._add(self._open(X) if "support_" in vars(self) else self._start(X, y))
        return self

    def stage(self, method: str) -> Stage | None:
        self._check_support()
        return Pick(self.support_) if method == "transform" else None

    def output_bands(self, bands: Bands) -> Bands:
        return bands.take(self.support_)

    def get_support(self, indices: bool = False) -> Array:
        """Return which bands are kept, as scikit-learn's selectors do.

        Parameters
        ----------
        indices : bool, default=False
            Whether to return positions instead of flags.

        Returns
        -------
        ndarray
            One flag for each band, or the positions of the kept ones.
        """
        self._check_fitted()
        return np.flatnonzero(self.support_) if indices else self.support_.copy()
