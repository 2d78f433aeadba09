"""Vegetation indices and normalized differences."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Chain,
    Floats,
    Pick,
    PixelTransformer,
    Plan,
    Spectra,
    Stage,
    check_number,
    kernel,
)

TOLERANCE = 10.0
_INTERPOLATION_REACH = 20.0  # further off, a band may lie across the red edge
_BLOCK_VALUES = 2**19  # with fewer, the calls would take longer than the pixels
HIGHEST_REFLECTANCE = 2.0  # glints pass 1; percent and scaled integers lie far beyond


class Index(NamedTuple):
    """A formula of the reflectances at some wavelengths, in nm."""

    wavelengths: tuple[float, ...]
    formula: Callable[..., Any]
    scale_free: bool = True


def normalized_difference(a: Floats, b: Floats) -> Floats:
    """Return ``(a - b) / (a + b)``."""
    return (a - b) / (a + b)


# The docstring of SpectralIndex gives the sources.
INDICES = {
    "ari": Index((550, 700), lambda a, b: 1 / a - 1 / b, False),
    "brightness": Index((), np.positive),
    "carter5": Index((695, 670), np.divide),
    "cri550": Index((510, 550), lambda a, b: 1 / a - 1 / b, False),
    "evi": Index((800, 670, 480), lambda n, r, b: 2.5 * (n - r) / (n + 6 * r - 7.5 * b + 1), False),
    "gndvi": Index((800, 550), normalized_difference),
    "mcari": Index((700, 670, 550), lambda e, r, g: (e - r - 0.2 * (e - g)) * e / r, False),
    "msi": Index((1600, 817), np.divide),
    "mtci": Index((753.75, 708.75, 681.25), lambda n, e, r: (n - e) / (e - r)),
    "ndre": Index((790, 720), normalized_difference),
    "ndvi": Index((800, 670), normalized_difference),
    "ndwi": Index((860, 1240), normalized_difference),
    "pri": Index((531, 570), normalized_difference),
    "psri": Index((678, 500, 750), lambda r, b, n: (r - b) / n),
    "rep": Index((670, 700, 740, 780), lambda r, a, b, n: 700 + 40 * ((r + n) / 2 - a) / (b - a)),
    "savi": Index((800, 670), lambda n, r: 1.5 * (n - r) / (n + r + 0.5), False),
    "sipi": Index((800, 445, 680), lambda n, b, r: (n - b) / (n - r)),
    "sr": Index((800, 670), np.divide),
    "wi": Index((900, 970), np.divide),
}


def _is_numeric(name: Any) -> bool:
    return all(isinstance(part, Real) for part in np.array(name, object).flat)


def look_up(name: Any) -> tuple[str, Index]:
    """Return the label and the definition of a named index, or of one or two wavelengths."""
    if isinstance(name, str) and name.lower() in INDICES:
        return name.lower(), INDICES[name.lower()]
    given = np.asarray(name if _is_numeric(name) else None)
    if given.shape in ((), (2,)) and given.dtype.kind in "fiu" and np.isfinite(given).all():
        if not given.shape:
            return f"r_{given:g}", Index((float(given),), np.positive)
        return f"nd_{given[0]:g}_{given[1]:g}", Index(tuple(given.tolist()), normalized_difference)
    raise ValueError(
        f"The index name={name!r} is invalid; choose one wavelength or a pair of wavelengths in "
        f"nm, one of {', '.join(map(repr, INDICES))}, or a list of such."
    )


def look_up_all(names: Any) -> list[tuple[str, Index]]:
    """Do as `look_up` for one index or a list of them; two bare numbers are one index, a pair."""
    parts = np.array(names, object)
    are_numbers = parts.ndim == 1 and _is_numeric(parts)
    if (
        not parts.ndim
        or not len(parts)
        or (are_numbers and (len(parts) == 2 or type(names) is tuple))
    ):
        return [look_up(names)]
    found = [look_up(name) for name in names]
    labels = [label for label, _ in found]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"The index {twice[0]} is listed twice; list each once.")
    return found


def reading_weights(
    bands: Bands, targets: tuple[float, ...], tolerance: float, label: str
) -> Floats:
    """Return the matrix that reads spectra at each of `targets`; for none, their mean."""
    if not targets:
        return np.asarray(bands.good[:, None] / bands.good.sum())
    wavelengths, good = bands.nanometers(label), np.flatnonzero(bands.good)
    weights = np.zeros((bands.n, len(targets)))
    for column, target in enumerate(targets):
        offsets = wavelengths[good] - target
        near = np.abs(offsets).argmin()
        if abs(offsets[near]) > tolerance:
            raise ValueError(
                f"{label} needs a band within {tolerance:g} nm of {target:g} nm, but the nearest "
                f"{'' if len(good) == bands.n else 'good '}band of X is at "
                f"{wavelengths[good[near]]:g} nm. Choose an index or a pair of wavelengths that "
                "the bands cover."
            )
        across = np.where(offsets * offsets[near] < 0, np.abs(offsets), np.inf)
        far = across.argmin()
        share = 0.0  # at the end of the axis or beside a gap, the nearest band stands alone
        if across[far] <= _INTERPOLATION_REACH:
            share = offsets[near] / (offsets[near] - offsets[far])
        weights[good[far], column] = share
        weights[good[near], column] = 1 - share
    if np.linalg.matrix_rank(weights) < len(targets):
        raise ValueError(
            f"The bands of X cannot tell apart the wavelengths {targets} of {label}; choose "
            "wavelengths that lie further apart."
        )
    return weights


@cache
def _compiled(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Return a formula that takes one pass over its planes, and not one for each operation."""
    return formula if isinstance(formula, np.ufunc) else kernel(formula)


@kernel
def _store(values: Floats, column: int, out: Floats, n_columns: int) -> int:
    """Copy into a column of a flat table, with NaN for infinity; return how many are NaN."""
    count = 0
    for pixel in range(len(values)):
        value = out.dtype.type(values[pixel])
        count += value - value != 0
        out[np.uintp(pixel * n_columns + column)] = value if value - value == 0 else np.nan
    return count


class _Formulas(Stage):
    """Compute indices from their reflectances, which `weights` give where the block has bands."""

    leaves_gaps = True

    def __init__(self, names: Any, weights: Floats | None = None) -> None:
        self.names, self.n_outputs = names, len(look_up_all(names))
        if weights is not None:
            self.n_inputs = int(np.count_nonzero(weights))
            self.min_pixels = _BLOCK_VALUES // max(weights.shape[1], 2)
        else:
            weights = np.eye(sum(len(index.wavelengths) or 1 for _, index in self.indices))
        pairs = np.argsort(-weights.T, axis=1, kind="stable")[:, [0, min(1, len(weights) - 1)]]
        self.weights = np.take_along_axis(weights.T, pairs, axis=1) * [1, len(weights) > 1]
        self.pairs = np.ascontiguousarray(np.where(self.weights > 0, pairs, pairs[:, :1]))

    @cached_property
    def indices(self) -> list[tuple[str, Index]]:
        return look_up_all(self.names)

    def __getstate__(self) -> dict[str, Any]:
        return {key: one for key, one in vars(self).items() if key != "indices"}  # of lambdas

    def __call__(self, block: Block, out: Array) -> None:
        planes, first, n_undefined = Pick.planes(block, self.pairs, self.weights), 0, 0
        for column, (label, index) in enumerate(self.indices):
            values = planes[first : (first := first + (len(index.wavelengths) or 1))]
            if not index.scale_free and np.fmax.reduce(values, None) > HIGHEST_REFLECTANCE:
                block.repaired(
                    f"{label} needs reflectance from 0 to 1, and {{count}} pixels exceed "
                    f"{HIGHEST_REFLECTANCE:g}. Unless they are glints, divide X by its scale "
                    "factor or calibrate it with ReflectanceCalibrator.",
                    np.count_nonzero(values.max(axis=0) > HIGHEST_REFLECTANCE),
                )
            n_undefined += _store(
                _compiled(index.formula)(*values), column, out.reshape(-1), out.shape[1]
            )
        if n_undefined:
            missing = np.isnan(planes).any(axis=0)
            out[missing] = np.nan
            for (label, _), count in zip(self.indices, np.isnan(out).sum(axis=0), strict=True):
                message = f"{label} divides by zero in {{count}} pixels, which become NaN."
                block.repaired(message, count - np.count_nonzero(missing))


class SpectralIndex(PixelTransformer):
    """Compute vegetation indices, or the normalized difference of two wavelengths.

    Parameters
    ----------
    name : str, float, pair of float or list of them, default="ndvi"
        An index from the table below, ``"brightness"`` for the mean of the bands, one wavelength
        in nm for its reflectance, or two for ``(Ra - Rb) / (Ra + Rb)``. A list of those gives
        several indices in one pass; a list of just two numbers is a pair.
    tolerance : float, default=10.0
        How far, in nm, the nearest band may lie from a wavelength that the index needs. Raise it
        for the broad bands of a multispectral camera.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    weights_ : ndarray of shape (n_bands, n_wavelengths)
        How each wavelength is read from the bands. No other band is read, or can cost a pixel.

    Notes
    -----
    The output has a band for each index, named after it. ``R800`` is the reflectance at 800 nm,
    interpolated between the bands to either side where both lie within 20 nm, and
    otherwise that of the nearest band. Bands that ``good_band`` flags as bad are passed over. A
    division by zero gives NaN, with one warning.

    =========== ===================================================== ===========================
    Name        Formula                                               Source
    =========== ===================================================== ===========================
    ``ari``     1 / R550 - 1 / R700                                   Gitelson et al. 2001
    ``carter5`` R695 / R670                                           Carter 1994
    ``cri550``  1 / R510 - 1 / R550                                   Gitelson et al. 2002
    ``evi``     2.5 (R800 - R670) / (R800 + 6 R670 - 7.5 R480 + 1)    Huete et al. 1997
    ``gndvi``   (R800 - R550) / (R800 + R550)                         Gitelson et al. 1996
    ``mcari``   (R700 - R670 - 0.2 (R700 - R550)) R700 / R670         Daughtry et al. 2000
    ``msi``     R1600 / R817                                          Hunt and Rock 1989
    ``mtci``    (R753.75 - R708.75) / (R708.75 - R681.25)             Dash and Curran 2004
    ``ndre``    (R790 - R720) / (R790 + R720)                         Barnes et al. 2000
    ``ndvi``    (R800 - R670) / (R800 + R670)                         Rouse et al. 1974
    ``ndwi``    (R860 - R1240) / (R860 + R1240)                       Gao 1996
    ``pri``     (R531 - R570) / (R531 + R570)                         Gamon et al. 1992
    ``psri``    (R678 - R500) / R750                                  Merzlyak et al. 1999
    ``rep``     700 + 40 ((R670 + R780) / 2 - R700) / (R740 - R700)   Guyot and Baret 1988
    ``savi``    1.5 (R800 - R670) / (R800 + R670 + 0.5)               Huete 1988
    ``sipi``    (R800 - R445) / (R800 - R680)                         Penuelas et al. 1995
    ``sr``      R800 / R670                                           Jordan 1969
    ``wi``      R900 / R970                                           Penuelas et al. 1997
    =========== ===================================================== ===========================

    Formulas and sources are as listed by PlantCV (``spectral_index``) or by the R package hsdar
    (``vegindex``). Indices that were defined on broad bands take 800 nm for near infrared, 670 nm
    for red and 480 nm for blue. ``ari``, ``cri550``, ``evi``, ``mcari`` and ``savi`` need
    reflectance from 0 to 1, and warn of percent or counts. ``rep`` is the position of the red edge
    in nm, and means something only on vegetation.

    Examples
    --------
    >>> from skhyper.preprocessing import SpectralIndex
    >>> SpectralIndex("ndvi", wavelengths=[670, 800]).fit_transform([[0.25, 0.75]]).tolist()
    [[0.5]]
    """

    _learns = False

    def __init__(
        self,
        name: str | float | Sequence[Any] = "ndvi",
        *,
        tolerance: float = TOLERANCE,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.name = name
        self.tolerance = tolerance
        self.wavelengths = wavelengths

    def _check_params(self) -> None:
        check_number("tolerance", self.tolerance, 0)

    def _weights(self, bands: Bands) -> Floats:
        return np.hstack(
            [
                reading_weights(bands, index.wavelengths, self.tolerance, f"The index {label}")
                for label, index in look_up_all(self.name)
            ]
        )

    def learn(self, spectra: Spectra, y: Any) -> None:
        self.weights_ = self._weights(spectra.bands)
        self.used_bands_ = np.asarray(self.weights_.any(axis=1))

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        if not np.array_equal(self.weights_, self._weights(self._bands_in)):
            raise ValueError("The index has been changed since fit; call fit again.")
        used = self.used_bands_
        reading = (
            [Affine(self.weights_)] if used.all() else [Pick(used), Affine(self.weights_[used])]
        )
        return Chain([*reading, _Formulas(self.name)])

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        # After other steps the matrix folds into theirs. At the start, X is best read in place.
        if not plan.stages and np.count_nonzero(self.weights_, axis=0).max() <= 2:
            stage = _Formulas(self.name, self.weights_)
        super()._add_to(plan, method, stage)

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(label for label, _ in look_up_all(self.name))
