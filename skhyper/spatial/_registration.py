"""Bring one camera's cube onto the pixel grid of another."""

import math
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from skhyper._core import (
    Array,
    Block,
    Cube,
    Spectra,
    SpectralEstimator,
    Stage,
    as_spectra,
    containers,
    fitting,
    imaging,
    map_pixels,
    warn,
)
from skhyper._core.imaging import Matrix

from ._control_points import register_by_points
from ._grids import EDGE, positions, scenes
from ._map_refinement import Match
from ._pose_search import find_map

Pair = tuple[Cube, Cube]
Points = tuple[ArrayLike, ArrayLike]


def register_by_detail(fixed: Spectra, moving: Spectra) -> Match:
    """Return the one map under which the cubes show the same detail."""
    match = find_map(*scenes(fixed, moving))
    if match.is_reliable:
        if not match.is_sure:
            warn(
                f"The cubes' detail agrees only weakly (correlation {min(match.by_grid):.2f}), as "
                "in noisy scans, so the map is less precise than usual.",
            )
        return match
    cause = (
        "The cubes show no common detail: they do not overlap in space, or they are too small, "
        "plain or noisy to match."
    )
    if match.has_rival:
        cause = (
            "The cubes' outlines match in several poses, and their fine detail does not tell which "
            "is right: they show a symmetric or periodic part in an unknown pose, or two parts."
        )
    elif match.is_credible:
        cause = (
            f"The cubes' outlines match but their fine detail does not (correlation "
            f"{min(match.by_grid):.2f}): they show different parts, or one in an unknown pose."
        )
    raise ValueError(f"{cause} If they do show the same scene, give points=.")


class Resample(Stage):
    """Give each pixel of the fixed grid the spectrum that the moving cube has there."""

    n_outputs: int

    def __init__(self, moving: Spectra, matrix: Matrix) -> None:
        self.cube, self.good, self.matrix = moving.frame(), moving.bands.good, matrix
        if not (used := moving.using(self.good)).has_valid_pixel() and (
            message := used.dead_bands()
        ):
            warn(message)
        self.n_outputs, self.dtype = moving.n_bands, moving.dtype
        # A fixed pixel that covers several moving ones takes their mean.
        steps = [max(1, round(math.hypot(*step))) for step in matrix[:2, :2].T]
        inside = product(*([(k + 0.5) / n - 0.5 for k in range(n)] for n in steps))
        self.taps = np.array(list(inside)) @ matrix[:2, :2].T if max(steps) > 1 else None

    def __call__(self, block: Block, out: Array) -> None:
        at = positions(self.matrix, block.spectra.shape[1], block.start, block.stop)
        imaging.warp(self.cube, at, out, good=self.good, taps=self.taps, margin=EDGE)


class PairTransformer(TransformerMixin, SpectralEstimator):
    """What the transformers of a pair ``(fixed, moving)`` share: input checks and the map."""

    points: Points | None
    refine: bool

    def set_output(self, *, transform: str | None = None) -> Self:
        """Ignore a pipeline's setting; the output is an image, which no DataFrame can hold."""
        return self

    def _split(self, X: Pair) -> tuple[Spectra, Spectra]:
        name = type(self).__name__
        if not isinstance(X, tuple | list) or len(X) != 2:
            raise ValueError(
                f"{name} needs a pair of images, as in fit((fixed, moving)), but X is one "
                f"{type(X).__name__}."
            )
        # The result takes its container from the fixed cube, and must be able to hold labels.
        first = (
            as_spectra(X[0])
            if containers.is_dataarray(X[1]) and not containers.is_dataarray(X[0])
            else X[0]
        )
        fixed, moving = Spectra.of(first), Spectra.of(X[1])
        for role, cube in (("fixed", fixed), ("moving", moving)):
            if len(cube.shape) != 2:
                raise ValueError(
                    f"{name} needs a pair of images (rows, cols, bands), but the {role} one has "
                    f"the shape {(*cube.shape, cube.n_bands)}."
                )
        return fixed, moving

    def _register(self, fixed: Spectra, moving: Spectra) -> None:
        if not isinstance(self.refine, bool | np.bool_):
            raise ValueError(f"refine={self.refine!r} is invalid; choose True or False.")
        if self.points is None:
            match = register_by_detail(fixed, moving)
        else:
            match = register_by_points(fixed, moving, self.points, self.refine)
        for cube in (fixed, moving):
            if not (cube.is_dask or (used := cube.using(cube.bands.good)).has_valid_pixel()):
                raise used.no_valid_pixels()
        self._start(fixed.source)
        self.matrix_, self.error_ = match.matrix, match.error
        self.n_cols_ = (fixed.shape[1], moving.shape[1])

    def _open_pair(self, X: Pair) -> tuple[Spectra, Spectra]:
        self._check_fitted()
        fixed, moving = self._split(X)
        n_cols = (fixed.shape[1], moving.shape[1])
        if n_cols != self.n_cols_:
            raise ValueError(
                f"The images have {n_cols} columns, but the map was fitted on {self.n_cols_}. "
                "Keep the order (fixed, moving), or fit again."
            )
        return fixed, moving


class AffineRegistration(PairTransformer):
    """Resample one cube onto the pixel grid of another, by an affine map.

    Parameters
    ----------
    points : pair of array-like of shape (n, 2), optional
        The (row, col) of three or more marks in the fixed and in the moving image. By default the
        map is found from the images: from the bands that they share, or else from the mixtures of
        their bands that look most alike.
    refine : bool, default=False
        Whether to improve the map of the points by matching the images' detail near it. Otherwise
        it is used as it is, with a warning if the images disagree.

    Attributes
    ----------
    matrix_ : ndarray of shape (3, 3)
        Takes a fixed (row, col, 1) to the moving one. Pixel centers lie on whole numbers.
    error_ : float
        Root mean square registration error in fixed pixels. It comes from the residuals of four
        or more points that the images bear out, and otherwise from the shifts that remain between
        the images; NaN if there are three points and the images share no detail.
    n_cols_ : tuple of int
        The columns of the two images, which later pairs must have too.

    Notes
    -----
    Without points, any rotation or mirroring is found, if the two fields of view are within a
    factor of two in width and a fifth of the smaller one is common to both. A scene that
    fits several poses equally well is refused.

    Examples
    --------
    >>> import skhyper as sh
    >>> data = sh.datasets.make_damaged_panel(random_state=0)
    >>> registration = sh.AffineRegistration().fit((data.vnir, data.swir))
    >>> registration.error_ < 0.25
    True
    >>> registration.transform((data.vnir, data.swir)).shape
    (96, 128, 93)
    """

    def __init__(self, points: Points | None = None, *, refine: bool = False) -> None:
        self.points = points
        self.refine = refine

    @fitting
    def fit(self, X: Pair, y: object = None) -> Self:
        """Find the map between the images X = (fixed, moving), which may differ in every size."""
        self._register(*self._split(X))
        return self

    def transform(self, X: Pair) -> Cube:
        """Return the moving cube on the fixed grid; NaN where it does not reach.

        The cubes come from the same two cameras as at `fit`, but may have other bands. The result
        is lazy if the fixed one is backed by Dask.
        """
        fixed, moving = self._open_pair(X)
        # Only the grid of the fixed cube matters, so its values are not read.
        if fixed.is_dask:
            grid = np.zeros_like(fixed.data[..., :1], dtype=np.float32)
        else:
            grid = np.zeros((*fixed.shape, 1), np.float32)
        values = map_pixels(Spectra.of(grid), Resample(moving, self.matrix_))
        return fixed.wrap(values, moving.bands)
