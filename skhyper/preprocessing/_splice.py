"""Remove the steps where the ranges of two detectors meet."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Affine,
    Array,
    Block,
    Floats,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
    splicing,
    warn,
)


class ShiftSegments(Stage):
    """Add to each segment of a spectrum a weighted sum of its bands."""

    def __init__(self, edges: list[int], shifts: Floats) -> None:
        self.n_outputs = edges[-1]
        self.runs = splicing.Runs.of(np.c_[edges[:-1], edges[:-1], np.diff(edges)], shifts)

    def __call__(self, block: Block, out: Array) -> None:
        splicing.join_runs(block.values, np.empty((len(out), 0), out.dtype), *self.runs, out)

    def absorb(self, after: Affine) -> list[Stage] | None:
        spans, bands, weights = self.runs
        matrix = np.eye(after.matrix.shape[0])
        for (start, _, length), row in zip(spans, weights, strict=True):
            matrix[bands, start : start + length] += row[:, None]
        return [Affine(matrix @ after.matrix, after.offset)]


def find_edge(axis: Floats, at: float) -> int:
    """Return the first band of the detector that takes over at `at`, on a rising axis."""
    # Ranges that were joined whole step back where the second begins.
    steps = np.diff(axis)
    beyond = np.maximum(axis[1:] - at, at - axis[:-1])
    overlaps = np.flatnonzero(
        (steps <= 0) & (beyond <= splicing.MAX_GAP * np.median(np.abs(steps)))
    )
    return int(overlaps[0] + 1 if len(overlaps) else np.argmax(axis > at))


class SpliceCorrector(PixelTransformer):
    """Shift the segments of each spectrum so that they meet where one detector takes over.

    Parameters
    ----------
    at : float or sequence of float
        The splices. A band at exactly this wavelength belongs to the lower segment. Where two
        ranges were joined with their overlap, give any wavelength within it or next to it.
    anchor : int, default=0
        The segment that stays as it is, counted from the shortest wavelengths.
    width : float, default=0.0
        Each side's level is that of a line through its bands in a window this wide around the
        splice. At 0 two bands fix the line; a wider window lets less of their noise through.
    unit : {"nm", "band"}, default="nm"
        The unit of `at` and `width`. ``"band"`` counts from 0 and needs no wavelengths.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for input that carries none.

    Attributes
    ----------
    edges_ : ndarray of shape (n_splices,)
        The index of the first band after each splice.
    shifts_ : ndarray of shape (n_splices + 1, n_bands)
        ``shifts_ @ x`` is what is added to each segment.

    Notes
    -----
    With even spacing and the first segment ending at band n, the second is lowered by
    ``x[n + 1] - (2 x[n] - x[n - 1])``. Segments that overlap are compared at `at` itself.
    Segments more than 1.5 band spacings apart are not shifted, with a warning.

    Examples
    --------
    >>> import skhyper as sh
    >>> corrector = sh.SpliceCorrector(1000, wavelengths=[980, 990, 1000, 1010, 1020])
    >>> corrector.fit_transform([[1.0, 2.0, 3.0, 9.0, 10.0]]).round(6).tolist()
    [[1.0, 2.0, 3.0, 4.0, 5.0]]
    """

    _learns = False

    def __init__(
        self,
        at: float | ArrayLike,
        *,
        anchor: int = 0,
        width: float = 0.0,
        unit: str = "nm",
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.at = at
        self.anchor = anchor
        self.width = width
        self.unit = unit
        self.wavelengths = wavelengths

    def _splices(self, axis: Floats) -> list[float]:
        splices = np.ravel(self.at).tolist()
        for at in splices or [self.at]:
            check_number("at", at)
            if not axis.min() <= at < axis.max():
                raise ValueError(
                    f"at={at:g} leaves no bands on one side: X runs from {axis.min():g} to "
                    f"{axis.max():g} {self.unit} (n_features = {len(axis)})."
                )
        check_number("anchor", self.anchor, 0, len(splices), integer=True)
        return sorted(splices)

    def _check_params(self) -> None:
        check_choice("unit", self.unit, ("nm", "band"))
        check_number("width", self.width, 0)

    def learn(self, spectra: Spectra, y: Any) -> None:
        n_bands = spectra.n_bands
        axis: Floats = np.arange(float(n_bands))
        if self.unit == "nm":
            axis = spectra.bands.nanometers("SpliceCorrector")
        splices = self._splices(axis)
        falling = np.median(np.diff(axis)) < 0
        order = np.arange(n_bands)[:: -1 if falling else 1]
        edges = [0, *(find_edge(axis[order], at) for at in splices), n_bands]
        if min(np.diff(edges)) < 1:
            raise ValueError(f"at={self.at!r} leaves a segment without bands; name each once.")
        parts = np.split(order, edges[1:-1])
        if (np.diff([np.median(axis[part]) for part in parts]) <= 0).any():
            raise ValueError(
                "The detectors' ranges are out of order. Join them so that the wavelengths all "
                "rise or all fall, but for where the ranges overlap."
            )
        good = spectra.bands.good
        segments = [part[good[part]] if good[part].any() else part for part in parts]
        shifts = np.zeros((len(segments), n_bands))
        for k, at in enumerate(splices):
            lower, upper = segments[k : k + 2]
            point = splicing.meeting_point(axis[lower], axis[upper], at)
            if point is None:
                warn(
                    f"The usable bands leave a gap from {axis[lower].max():g} to "
                    f"{axis[upper].min():g} {self.unit}, so the splice at {at:g} is not shifted.",
                )
                continue
            shifts[k + 1 :] += splicing.level_weights(axis, lower, point, self.width)
            shifts[k + 1 :] -= splicing.level_weights(axis, upper, point, self.width)
        shifts = shifts - shifts[self.anchor]
        if falling:
            edges, shifts = [n_bands - edge for edge in edges[::-1]], shifts[::-1]
        self.edges_, self.shifts_ = np.array(edges[1:-1]), shifts

    def stage(self, method: str) -> Stage | None:
        edges = [0, *self.edges_.tolist(), self.n_features_in_]
        return ShiftSegments(edges, self.shifts_) if method == "transform" else None
