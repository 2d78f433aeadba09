"""Join the cubes of two cameras into one with a longer spectrum."""

from typing import Literal, Self

import numpy as np

from skhyper._core import (
    Array,
    Bands,
    Block,
    Bools,
    Cube,
    Floats,
    Ints,
    Plan,
    Spectra,
    Stage,
    check_number,
    fitting,
    imaging,
    splicing,
    warn,
)

from ._grids import thumbnail
from ._registration import Pair, PairTransformer, Points, Resample

MAX_LEVEL_RATIO = 5.0  # between the cubes at the splice; more suggests other units
MAX_REFLECTANCE = 2.0  # below it, a dark part and an offset explain any ratio


def distinct_bands(axis: Floats, keep: Bools, good: Bools) -> Ints:
    """Return the bands to keep, by rising wavelength and each wavelength once, good if it can."""
    index = np.r_[np.flatnonzero(keep & good), np.flatnonzero(keep & ~good)]
    return np.asarray(index[np.unique(axis[index], return_index=True)[1]])


def spans_of(sources: Ints, split: int) -> Ints:
    """Cut the output's source bands into runs that are consecutive within one cube."""
    starts = np.flatnonzero(np.r_[True, (np.diff(sources) != 1) | (sources[1:] == split)])
    return np.stack([sources[starts], starts, np.diff(starts, append=len(sources))], axis=1)


def joined_bands(fixed: Bands, moving: Bands, sources: Ints) -> Bands:
    """Describe the output's bands, with the coordinates that still hold for all of them."""
    both = (fixed, moving)
    axes = [bands.nanometers("SensorFusion") for bands in both]
    widths = [bands.fwhm for bands in both if bands.fwhm is not None]
    flagged = any("good_band" in bands.coords for bands in both)
    return Bands.at(
        np.concatenate(axes)[sources],
        fwhm=np.concatenate(widths)[sources] if len(widths) == 2 else None,
        good=np.r_[fixed.good, moving.good][sources] if flagged else None,
    )


def expected_bands(role: str, bands: Bands, fitted: Bands, weights: Floats) -> Bands:
    """Return the fitted bands with the flags of a later cube, unless that does not suit them."""
    counts = f"{bands.n} bands against {fitted.n}" if bands.n != fitted.n else None
    if mismatch := counts or bands.mismatch(fitted):
        raise ValueError(
            f"The wavelengths of the {role} cube differ from those at fit ({mismatch}); fit "
            "again, or convert it with BandResampler."
        )
    if len(flagged := np.flatnonzero(weights * ~bands.good)):
        raise ValueError(
            f"The {role} cube flags {fitted.describe(flagged)} as bad, and the level at the splice "
            "is read there; fit again."
        )
    return fitted.flagged(bands.good)


def warn_of_units(fixed: Spectra, moving: Spectra, weights: list[Floats]) -> None:
    """Compare the cubes' levels at the splice, on pixels from all over them."""
    levels = []
    for cube, row in zip((fixed, moving), weights, strict=True):
        values = np.abs(thumbnail(cube, 16)[0][..., row != 0])
        values = values[np.isfinite(values)]
        levels.append(float(np.quantile(values, 0.9)) if len(values) else 0.0)
    if 0 < MAX_LEVEL_RATIO * min(levels) < max(levels) and max(levels) > MAX_REFLECTANCE:
        warn(
            f"At the splice the fixed cube reads about {levels[0]:.3g} and the moving one "
            f"{levels[1]:.3g}. A shift cannot join different units; calibrate both to reflectance, "
            "or pass shift=False to join them as they are.",
        )


class Fuse(Stage):
    """Resample the moving cube for a block of the fixed one, and join their spectra."""

    def __init__(self, resample: Resample, sources: Ints, weights: Floats, good: Bools) -> None:
        self.resample, self.sources, self.good = resample, sources, good
        self.n_outputs = len(sources)
        spans = spans_of(sources, len(good))
        self.runs = splicing.Runs.of(spans, (spans[:, :1] >= len(good)) * weights)
        self.bad = np.flatnonzero(~np.r_[good, resample.good][sources])

    def __call__(self, block: Block, out: Array) -> None:
        moving = np.empty((len(out), self.resample.n_outputs), self.resample.dtype)
        self.resample(block, moving)
        first = imaging.zero_bad_bands(block.values, self.good)
        splicing.join_runs(
            first, imaging.zero_bad_bands(moving, self.resample.good), *self.runs, out
        )
        if len(self.bad):  # they were joined as zeros
            out[:, self.bad] += np.hstack([block.values, moving])[:, self.sources[self.bad]]

    def output_dtype(self, dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
        return np.result_type(dtype, self.resample.dtype)


class SensorFusion(PairTransformer):
    """Register the cubes of two cameras, level their spectra and join them.

    Parameters
    ----------
    points : pair of array-like of shape (n, 2), optional
        The (row, col) of three or more marks in the fixed and in the moving image. By default the
        map is found from the images, as in `AffineRegistration`.
    splice : "auto" or float, default="auto"
        The wavelength in nm at which the second range takes over; by default the middle of the
        overlap.
    width : float, default=0.0
        The window in nm over which each cube's level at the splice is fitted, as in
        `SpliceCorrector`.
    shift : bool, default=True
        Whether each moving spectrum is shifted to meet the fixed one. Ranges with a gap between
        them are never shifted.
    refine : bool, default=False
        Whether to improve the map of the points by matching the images' detail.

    Attributes
    ----------
    matrix_ : ndarray of shape (3, 3)
        Takes a fixed (row, col, 1) to the moving one.
    error_ : float
        The registration error in fixed pixels, as in `AffineRegistration`.
    splice_ : float
        The wavelength of the splice in nm.
    shifted_ : bool
        Whether the moving spectra are shifted.
    wavelengths_out_ : ndarray of shape (n_outputs,)
        The wavelengths of the output, strictly rising.
    source_bands_, shift_weights_ : ndarray
        With the bands of both cubes numbered in one series, the fixed ones first: the source of
        each output band, and the weight of each band in the shift.
    moving_coords_, n_cols_
        The band coordinates of the moving cube, and the columns of both, which later pairs share.

    Notes
    -----
    The fixed cube keeps its grid and its values, and may hold either range; make it the sharper
    one. The moving cube is held in memory and the fixed one is read block by block, lazily if
    it is backed by Dask.

    Examples
    --------
    >>> import skhyper as sh
    >>> data = sh.datasets.make_damaged_panel(random_state=0)
    >>> fusion = sh.SensorFusion(data.points)
    >>> fusion.fit_transform((data.vnir, data.swir)).shape, fusion.splice_
    ((96, 128, 158), 945.0)
    """

    def __init__(
        self,
        points: Points | None = None,
        *,
        splice: float | Literal["auto"] = "auto",
        width: float = 0.0,
        shift: bool = True,
        refine: bool = False,
    ) -> None:
        self.points = points
        self.splice = splice
        self.width = width
        self.shift = shift
        self.refine = refine

    def _choose_splice(self, lower: Floats, upper: Floats) -> float:
        if not (lower.min() < upper.min() and lower.max() < upper.max()):
            raise ValueError(
                f"The cubes cover {lower.min():g}-{lower.max():g} nm and {upper.min():g}-"
                f"{upper.max():g} nm, so neither extends the other. Narrow one with BandSelector, "
                "or use AffineRegistration to align them only."
            )
        low, high = sorted((float(lower.max()), float(upper.min())))
        if isinstance(self.splice, str) and self.splice == "auto":
            return (low + high) / 2
        check_number("splice", self.splice, low, high)
        return float(self.splice)

    @fitting
    def fit(self, X: Pair, y: object = None) -> Self:
        """Find the map and the splice for the images X = (fixed, moving), with wavelengths."""
        check_number("width", self.width, 0)
        if not isinstance(self.shift, bool | np.bool_):
            raise ValueError(f"shift={self.shift!r} is invalid; choose True or False.")
        fixed, moving = self._split(X)
        axes = [
            fixed.bands.nanometers("SensorFusion's fixed cube"),
            moving.bands.nanometers("SensorFusion's moving cube"),
        ]
        good = [fixed.bands.good, moving.bands.good]
        low, high = (0, 1) if axes[0][good[0]].min() <= axes[1][good[1]].min() else (1, 0)
        ranges = axes[low][good[low]], axes[high][good[high]]
        self.splice_ = self._choose_splice(*ranges)
        self._register(fixed, moving)

        # Where the ranges do not overlap, the splice may lie on the upper one's first band.
        cut = self.splice_ if ranges[0].max() >= ranges[1].min() else ranges[0].max()
        below = distinct_bands(axes[low], axes[low] <= cut, good[low]) + low * fixed.n_bands
        above = distinct_bands(axes[high], axes[high] > cut, good[high]) + high * fixed.n_bands
        self.source_bands_ = np.concatenate([below, above])
        self.wavelengths_out_ = np.concatenate(axes)[self.source_bands_]
        point = splicing.meeting_point(*ranges, self.splice_) if self.shift else None
        self.shifted_, self.shift_weights_ = point is not None, np.zeros(sum(map(len, axes)))
        if point is not None:
            usable = [np.flatnonzero(flags) for flags in good]
            weights = [
                splicing.level_weights(axes[k], usable[k], point, self.width) for k in (0, 1)
            ]
            warn_of_units(fixed, moving, weights)
            self.shift_weights_ = np.r_[weights[0], -weights[1]]
        self.moving_coords_ = dict(moving.bands.coords)
        return self

    def transform(self, X: Pair) -> Cube:
        """Return the joined cube on the fixed grid; a pixel that either cube lacks is NaN."""
        fixed, moving = self._open_pair(X)
        n, weights = self.n_features_in_, self.shift_weights_
        first = expected_bands("fixed", fixed.bands, self._bands_in, weights[:n])
        fitted = Bands(len(weights) - n, self.moving_coords_)
        second = expected_bands("moving", moving.bands, fitted, weights[n:])
        resample = Resample(moving.with_bands(second), self.matrix_)
        stage = Fuse(resample, self.source_bands_, weights, first.good)
        plan = Plan(fixed)
        plan.add(stage, joined_bands(first, second, self.source_bands_))
        return plan.run(fixed, "transform")
