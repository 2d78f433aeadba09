"""Bring spectra onto the bands of another sensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skhyper._core import (
    Affine,
    Bands,
    Bools,
    Chain,
    Floats,
    Ints,
    Pick,
    PixelTransformer,
    Plan,
    Spectra,
    Stage,
    containers,
    warn,
)

_SIGMAS = 3.5  # of a Gaussian response, to either side
_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
_NO_MEASUREMENT = 1e30  # the USGS libraries write -1.23e34 for a deleted value


def _ends(axis: Floats) -> tuple[float, float]:
    """Return the range that the bands on an ascending axis cover."""
    return axis[0] - (axis[1] - axis[0]) / 2, axis[-1] + (axis[-1] - axis[-2]) / 2


def _interval(axis: Floats, points: Floats) -> Ints:
    return np.clip(np.searchsorted(axis, points) - 1, 0, len(axis) - 2)


def _responses(axis: Floats, target: Floats, fwhm: Floats) -> tuple[Floats, Floats]:
    """Return points across each Gaussian response, and weights that skip what is not measured."""
    sigma = fwhm / _FWHM_PER_SIGMA
    per_side = np.clip(4 * _SIGMAS * sigma.max() / np.median(np.diff(axis)), 16, 4 * len(axis) + 16)
    grid = np.linspace(-_SIGMAS, _SIGMAS, 2 * int(per_side) + 1)
    points = target[:, None] + sigma[:, None] * grid
    measured = (points >= axis[0]) & (points <= axis[-1]) & ~Bands.in_gap(axis, points)
    measured[:, len(grid) // 2] |= ~measured.any(axis=1)
    weights = np.exp(-(grid**2) / 2) * measured
    return points, weights / weights.sum(axis=1, keepdims=True)


def resampling_matrix(source: Floats, target: Floats, fwhm: Floats | None) -> Any:
    """Return the sparse ``(n_source, n_target)`` matrix that spectra are multiplied by."""
    axis, position, repeats = np.unique(source, return_inverse=True, return_counts=True)
    if len(axis) < 2:
        raise ValueError("Resampling needs two different wavelengths, and X has 1 feature(s).")
    low, high = _ends(axis)
    outside = target[(target < low) | (target > high)]
    if len(outside):
        raise ValueError(
            f"{len(outside)} target wavelengths (such as {outside[0]:g}) lie outside the bands of "
            f"X, {axis[0]:g} to {axis[-1]:g}. Check their units, or keep only those inside."
        )
    if n_bridged := np.count_nonzero(Bands.in_gap(axis, target)):
        warn(
            f"{n_bridged} target wavelengths lie in a gap between the bands of X, where nothing "
            "was measured; they are interpolated.",
        )
    at_centers = target[:, None], np.ones((len(target), 1))
    points, weights = at_centers if fwhm is None else _responses(axis, target, fwhm)
    left = _interval(axis, points)
    share = (points - axis[left]) / (axis[left + 1] - axis[left])
    columns = np.tile(np.repeat(np.arange(len(target)), points.shape[1]), 2)
    values = np.ravel([weights * (1 - share), weights * share])
    interpolate = sparse.csr_array(
        (values, (np.ravel([left, left + 1]), columns)), shape=(len(axis), len(target))
    )
    average = sparse.csr_array((1 / repeats[position], (np.arange(len(source)), position)))
    return average @ interpolate


def bands_read_by(matrix: Any) -> Bools:
    """Flag the bands to which a resampling matrix gives any weight."""
    return np.asarray(abs(matrix).sum(axis=1) > 0)


def resampling_stage(matrix: Any) -> Stage:
    """Return the product with a matrix, in which NaN in a band of no weight costs no pixel."""
    used = bands_read_by(matrix)
    return Affine(matrix) if used.all() else Chain([Pick(used), Affine(matrix[used])])


def _read(name: str, given: Any) -> tuple[Floats, Bands | None]:
    """Return the values of given spectra, with NaN in bad bands, and their bands if labeled."""
    given = containers.as_row(given)
    if containers.is_dataarray(given) or containers.is_dataframe(given):
        try:
            containers.check_frame(given)
        except ValueError as error:
            raise ValueError(
                f"{name} has columns that are no bands; drop them, or make them the index."
            ) from error
        if not (spectra := Spectra.of(given)).is_table:
            raise ValueError(f"{name} has the shape {given.shape}; give a table of spectra.")
        values = spectra.take(np.arange(spectra.n_pixels)).astype(np.float64)
        return np.where(spectra.bands.good, values, np.nan), spectra.bands
    try:
        return np.ma.filled(np.ma.array(given, np.float64), np.nan), None
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a table of spectra with equally many bands. Open a library's file "
            "with read_envi."
        ) from None


def _resampled(name: str, values: Floats, own: Bands, bands: Bands) -> Floats:
    """Return spectra on `bands`, with NaN outside the range that they share and in its gaps."""
    if own.units != bands.units:
        raise ValueError(f"{name} is in {own.units} and X in {bands.units}; convert one.")
    known = np.isfinite(values)
    has_values = np.asarray(known.any(axis=1))
    own = own.flagged(np.asarray(known[has_values].all(axis=0)))
    axis, centers, covered = np.unique(own.axis[own.good]), bands.axis, np.zeros(bands.n, bool)
    if len(axis) > 1:
        low, high = _ends(axis)
        covered = bands.good & (centers >= low) & (centers <= high) & ~Bands.in_gap(axis, centers)
    if not covered.any():
        raise ValueError(
            f"{name}, from {own.axis.min():g} to {own.axis.max():g} {own.units}, covers no band "
            f"of X, from {centers.min():g} to {centers.max():g}; check its units and its NaN."
        )
    target = bands.flagged(covered).label(np.zeros((1, bands.n)))
    table = BandResampler(target).fit_transform(own.label(np.where(known, values, 0))).values
    return np.where(covered & has_values[:, None], table, np.nan)


class BandResampler(PixelTransformer):
    """Resample spectra onto other wavelengths.

    The bands of X may come in any order and may repeat. A target outside their range is an error,
    and targets inside a gap are counted in one warning. Bands that are flagged bad are not used.
    Once fitted, it takes any sensor whose X is labeled with its wavelengths.

    Parameters
    ----------
    target : array-like of shape (n_target,) or DataArray
        The new band centers in the units of X (nm), or labeled data whose wavelengths to take.
    fwhm : float or array-like of shape (n_target,), optional
        Full width at half maximum of the new bands, which then average the spectrum under a
        Gaussian response. By default it is the ``fwhm`` of a labeled `target`. Without one the
        spectrum is interpolated linearly, which suits bands of a similar width.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers of an X without labels.

    Attributes
    ----------
    target_ : ndarray of shape (n_target,)
        The new band centers.
    matrix_ : sparse array of shape (n_bands, n_target)
        What spectra are multiplied by.

    Examples
    --------
    >>> from skhyper import BandResampler
    >>> resampler = BandResampler([450, 575], wavelengths=[400, 500, 600])
    >>> resampler.fit_transform([[0.0, 1.0, 3.0]]).tolist()
    [[0.5, 2.5]]
    """

    _learns = False

    def __init__(
        self,
        target: Any,
        *,
        fwhm: ArrayLike | None = None,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.target = target
        self.fwhm = fwhm
        self.wavelengths = wavelengths

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if containers.is_dataarray(self.target) and self.target.ndim > 1:
            bands = containers.unpack(self.target)[1]  # a stored model needs none of its pixels
            state["target"] = bands.label(np.zeros((1, bands.n), np.float32))
        return state

    @staticmethod
    def _given(name: str, given: Any, bands: Bands) -> Floats:
        """Return a table, list or dict of spectra on `bands`, with NaN where one has no value.

        Those with other wavelengths are resampled to the centers and widths of `bands`.
        """
        parts = list(given.values()) if isinstance(given, Mapping) else given
        if isinstance(parts, list | tuple) and any(map(np.ndim, parts)):
            return np.vstack([BandResampler._given(name, one, bands) for one in parts])
        values, own = _read(name, given)
        known = np.isfinite(values)
        if len(marks := values[known & (np.abs(values) > _NO_MEASUREMENT)]):
            raise ValueError(f"{name} holds {marks[0]:g}; if that means no data, make it NaN.")
        if own is not None and own.mismatch(bands):
            return _resampled(name, values, own, bands)
        table = Spectra.given(name, np.where(known, values, 0), bands)
        return np.where(known.reshape(table.shape), table, np.nan)

    def _target(self, units: str) -> Bands:
        labeled = containers.is_dataarray(self.target) or containers.is_dataframe(self.target)
        bands = containers.unpack(self.target)[1] if labeled else None
        if bands is None or bands.wavelengths is None:
            if np.ndim(self.target) != 1 or not len(self.target):
                raise ValueError(
                    f"target has the shape {np.shape(self.target)}; list the new wavelengths."
                )
            bands = Bands.at(self.target, units=None if units == "nm" else units)
        if bands.units != units:
            raise ValueError(f"target is in {bands.units} and X in {units}; convert one.")
        fwhm = bands.fwhm if self.fwhm is None else np.asarray(self.fwhm, np.float64)
        if fwhm is not None:
            if fwhm.shape not in ((), (bands.n,)) or not np.all((fwhm > 0) & (fwhm < np.inf)):
                raise ValueError(
                    f"fwhm must be one positive width, or one for each of the {bands.n} targets."
                )
            fwhm = np.full(bands.n, fwhm)
        return Bands.at(bands.axis, units=units, fwhm=fwhm).flagged(bands.good)

    def _matrix(self, source: Bands) -> Any:
        """Return the sparse map from the good bands of `source` to the good ones of the target."""
        centers = source.wavelengths
        centers = source.nanometers("BandResampler") if centers is None else centers
        target = self._target(source.units)
        rows, columns = (
            sparse.eye_array(one.n, format="csr")[:, one.good] for one in (source, target)
        )
        if self.fwhm is None and np.array_equal(centers, target.axis):
            if (source.good | ~target.good).all():
                return columns @ columns.T
        widths = None if target.fwhm is None else target.fwhm[target.good]
        matrix = resampling_matrix(centers[source.good], target.axis[target.good], widths)
        return sparse.csr_array(rows @ matrix @ columns.T)

    def learn(self, spectra: Spectra, y: Any) -> None:
        self.matrix_ = self._matrix(spectra.bands)
        self.target_ = self._target(spectra.bands.units).axis
        self.used_bands_ = bands_read_by(self.matrix_)

    def stage(self, method: str) -> Stage | None:
        return resampling_stage(self.matrix_) if method == "transform" else None

    def output_bands(self, bands: Bands) -> Bands:
        return self._target(self._bands_in.units)

    def _extend(self, plan: Plan, method: str) -> bool:
        if method != "transform" or not plan.bands.mismatch(self._bands_in):
            return super()._extend(plan, method)
        plan.add(resampling_stage(self._matrix(plan.bands)), self.output_bands(plan.bands))
        return True
