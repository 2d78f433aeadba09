"""Fit a map to the user's points, and warn where the images disagree with it."""

import functools
import math
from typing import Any

import numpy as np

from skhyper._core import Array, Spectra, valid_pixels, warn
from skhyper._core.imaging import Matrix

from ._grids import EDGE, apply, pixel_size, positions, scenes, thumbnail
from ._map_refinement import SEARCH_SIDE, Match, finish, judge, refine
from ._pose_search import find_map

DOUBTFUL_ERROR = 2.0  # in pixels of the coarser image
WRONG_ERROR = 0.01  # of the fixed image's longer side; more than careful hands miss by
MAX_REFINEMENT = 0.1  # of that side; a map that moves further is no longer the user's
PLAUSIBLE_CORRELATION = 0.85  # of thumbnails; below it, points are checked on the whole images
MIN_SIDE = 32  # smaller images seldom have detail enough to check points
ADVICE = "Points are (row, col) in pixels, not (x, y), and in the same order in both images."


def checked_points(points: Any, shapes: list[tuple[int, ...]]) -> list[Matrix]:
    """Return the parameter `points` as two arrays (n, 2) that can be marks on these images."""
    given = [np.array(part, object).shape for part in points] if np.iterable(points) else []
    if len(given) != 2 or given[0] != given[1] or given[0][1:] != (2,) or given[0][0] < 3:
        raise ValueError(
            f"points has parts of the shapes {given}; give a pair (in_fixed, in_moving) of "
            "(n, 2) arrays, with the (row, col) of the same three or more marks."
        )
    parts: list[Matrix] = [np.array(part, dtype=np.float64) for part in points]
    for name, part, shape in zip(("fixed", "moving"), parts, shapes, strict=True):
        if not np.isfinite(part).all():
            raise ValueError("points holds NaN or infinity; give a (row, col) for each mark.")
        if not (-max(shape) <= part.min() and part.max() <= 2 * max(shape)):
            raise ValueError(
                f"Some points lie far outside the {name} image of shape {shape}, as if the cubes "
                f"do not overlap in space. {ADVICE}"
            )
        if np.ptp(part, axis=0).max() <= (1 if min(shape) > 2 else 0):
            raise ValueError(f"The points in the {name} image lie within one pixel. {ADVICE}")
        along, across = np.linalg.svd(part - part.mean(axis=0), compute_uv=False)
        # Points that were picked by hand on one line still stray from it by half a pixel.
        if across <= 1e-3 * along or across / np.sqrt(len(part)) < min(0.5, 0.05 * along):
            raise ValueError(
                f"The points in the {name} image are collinear, which leaves the map across their "
                "line unknown; add a point well off that line."
            )
    return parts


def fit_points(fixed: Matrix, moving: Matrix) -> tuple[Matrix, float]:
    """Return the least-squares map and the points' error in fixed pixels (NaN for three)."""
    matrix = np.eye(3)
    matrix[:2] = np.linalg.lstsq(np.c_[fixed, np.ones(len(fixed))], moving)[0].T
    along, across = np.linalg.svd(matrix[:2, :2], compute_uv=False)
    if across <= 1e-3 * along:
        raise ValueError(f"No affine map joins the points. {ADVICE}")
    misses, spare = apply(np.linalg.inv(matrix), moving) - fixed, len(fixed) - 3
    return matrix, float(np.sqrt((misses**2).sum() / spare)) if spare else np.nan


def within(points: Matrix, shape: tuple[int, ...]) -> Array:
    """Tell which points lie on an image of this shape."""
    return np.asarray(((points >= -EDGE) & (points <= np.subtract(shape, 1 - EDGE))).all(axis=-1))


def common_points(matrix: Matrix, fixed: tuple[int, ...], moving: tuple[int, ...]) -> Matrix:
    """Return fixed positions spread over the part of the scene that both images show."""
    lattices = [
        positions(np.diag([*np.subtract(n, 1) / 16, 1]), 17, 0, 17**2).T for n in (fixed, moving)
    ]
    points = np.concatenate([lattices[0], apply(np.linalg.inv(matrix), lattices[1])])
    return np.asarray(points[within(points, fixed) & within(apply(matrix, points), moving)])


def is_plausible(fixed: Spectra, moving: Spectra, matrix: Matrix) -> bool:
    """Tell from a few of the pixels whether the cubes look alike under a map."""
    (first, down), (second, up) = (thumbnail(cube, SEARCH_SIDE) for cube in (fixed, moving))
    if not (valid_pixels(first).any() and valid_pixels(second).any()):
        return False
    small = scenes(
        Spectra.of(first).with_bands(fixed.bands), Spectra.of(second).with_bands(moving.bands)
    )
    between = np.diag([1 / up, 1 / up, 1]) @ matrix @ np.diag([down, down, 1])
    return refine(*small, between, SEARCH_SIDE, steps=1).correlation >= PLAUSIBLE_CORRELATION


def register_by_points(fixed: Spectra, moving: Spectra, points: Any, improve: bool) -> Match:
    """Return the map of the points, or with `improve` the images' own map close to it."""
    in_fixed, in_moving = checked_points(points, [fixed.shape, moving.shape])
    matrix, error = fit_points(in_fixed, in_moving)
    common = common_points(matrix, fixed.shape, moving.shape)
    if not len(common):
        raise ValueError(f"By these points the cubes do not overlap in space. {ADVICE}")

    def distance(match: Match) -> float:
        misses = apply(np.linalg.inv(match.matrix) @ matrix, common) - common
        return float(np.sqrt((misses**2).sum(axis=1).mean() + match.error**2))

    # Points in a wrong order give a map of any scale, so the shapes bound the size of a pixel.
    coarser = min(pixel_size(matrix), 2 * math.sqrt(fixed.n_pixels / moving.n_pixels))
    doubtful, problem = DOUBTFUL_ERROR * max(1.0, coarser), ""
    on_images = within(in_fixed, fixed.shape).all() and within(in_moving, moving.shape).all()
    can_check = min(*fixed.shape, *moving.shape) >= MIN_SIDE
    images = functools.cache(lambda: scenes(fixed, moving))
    near = functools.cache(lambda: finish(*images(), judge(*images(), matrix)))
    if improve and (match := near()).is_credible and not match.has_rival:
        if distance(match) <= MAX_REFINEMENT * max(fixed.shape):
            return match
    if error > doubtful:
        problem = f"The points contradict each other: they are off by {error:.1f} pixels."
        if error > WRONG_ERROR * max(fixed.shape):
            raise ValueError(f"{problem} Correct them, or pass refine=True. {ADVICE}")
    needs_check = improve or not on_images or (can_check and np.isnan(error))
    # Points that are all (x, y), or in reverse order, can agree with each other perfectly.
    if needs_check or np.isnan(error) or (can_check and not is_plausible(fixed, moving, matrix)):
        match = near()
        if not match.is_sure and (elsewhere := find_map(*images())).is_sure:
            match = elsewhere
        if match.is_reliable and (error := distance(match)) > doubtful:
            problem = f"By the images' detail, the points are off by {error:.1f} pixels."
        elif needs_check and not match.is_reliable:
            problem = "The cubes show no common detail that confirms the map of the points."
            problem += " Some points lie outside the images." * (not on_images)
    if problem:
        warn(f"{problem} Their map is used as it is. {ADVICE}")
    return Match(matrix, error=error)
