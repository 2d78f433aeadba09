"""Find the map between two images with no first guess, and tell whether another fits as well."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, product

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from skhyper._core import imaging
from skhyper._core.imaging import Matrix, Planes

from ._grids import Scene, apply, cell_centers, cell_for, pixel_size, sample
from ._map_refinement import SEARCH_SIDE, SURE_CORRELATION, Match, finish, judge

EXCELLENT = 0.97  # a correlation that ends the search
RIVAL_SCORE = 0.6  # of the best pose's score or overlap; a pose with less is no rival
ALL_ANGLES = np.arange(0, 360, 6)
N_RIVALS = 12
CLEARLY_WORSE = 1.5  # times the best pose's mismatch, which is one less the correlation
MISMATCH_FLOOR = 0.01  # what interpolation alone can leave


def edges(planes: Planes) -> Planes:
    """Return the strength of the edges, which two sensors share even where contrast inverts."""
    slopes = np.gradient(imaging.smooth(planes, 1), axis=(1, 2))
    # The root of the strength keeps one bright marker from outweighing the scene.
    strength = np.sqrt(np.sqrt(np.square(slopes).sum(axis=(0, 1)))) + 0 * planes[:1]
    return np.asarray(strength - imaging.smooth(strength, 1, 2, 3))


def rotations(degrees: ArrayLike, mirrors: tuple[int, ...] = (1, -1)) -> list[Matrix]:
    """Return the rotations by these angles, for each sign of the column axis."""
    return [
        np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [1, mirror]
        for mirror, angle in product(mirrors, np.radians(np.ravel(degrees)))
    ]


class Search:
    """Scores poses, the linear parts of maps, at every shift on a coarse grid."""

    def __init__(self, fixed: Scene, moving: Scene) -> None:
        self.fixed, self.moving, self.cell = fixed, moving, cell_for(fixed.shape, SEARCH_SIDE)
        self.template = np.nan_to_num(edges(fixed.on_cells(self.cell, self.cell)))
        self.corners = np.array(list(product(*((0, n - 1) for n in moving.shape))))
        self.sources: dict[float, Planes] = {}

    def poses(self, turns: list[Matrix], octaves: float) -> Iterator[Matrix]:
        """Yield poses around those under which both images show the same field."""
        for turn in turns:
            upright = abs(turn[0, 0]) >= abs(turn[0, 1])
            ratios = np.divide(self.moving.shape, self.fixed.shape[:: 1 if upright else -1])
            scales = [np.full(2, np.sqrt(ratios.prod()))]
            if abs(np.log(ratios[0] / ratios[1])) > 0.1:
                # Push-broom scans may differ in line rate, or in length.
                scales += [ratios, np.full(2, ratios[1])]
            for scale, step in product(scales, np.arange(-octaves, octaves + 0.01, 0.125)):
                yield 2**step * scale[:, None] * turn

    def placed(self, pose: Matrix) -> tuple[Matrix, tuple[int, ...]]:
        """Return the map from a grid of cells around the moving image, and the grid's shape."""
        matrix = np.eye(3)
        matrix[:2, :2] = pose * self.cell
        reach = self.corners @ np.linalg.inv(matrix[:2, :2]).T
        matrix[:2, 2] = matrix[:2, :2] @ reach.min(axis=0)
        return matrix, tuple(int(n) // 4 * 4 + 4 for n in np.ptp(reach, axis=0))  # few, for batches

    def canvas(self, matrix: Matrix, shape: tuple[int, ...]) -> Planes:
        """Return the moving image's edges on such a grid, scaled to the length 1."""
        grain = max(1.0, 2 ** (round(-4 * math.log2(pixel_size(matrix))) / 4))
        if min(self.moving.shape) < 4 * grain:
            return np.zeros(shape, np.float32)
        if grain not in self.sources:
            self.sources[grain] = edges(self.moving.on_cells(grain, grain))[0, ..., None]
        canvas: Planes = sample(self.sources[grain], cell_centers(1 / grain) @ matrix, shape)[0]
        canvas[np.isnan(canvas)] = 0
        return canvas / (np.linalg.norm(canvas) + np.float32(1e-12))

    def ranked(self, poses: list[Matrix], n_shifts: int = 1) -> list[tuple[float, Matrix]]:
        """Return the score and the map of each pose's best shifts, the highest first."""
        batches, found = defaultdict(list), []
        for pose in poses:
            matrix, shape = self.placed(pose)
            batches[shape].append(matrix)
        for shape, matrices in batches.items():
            for batch in np.array_split(matrices, 1 + len(matrices) * math.prod(shape) // 30_000):
                canvases = np.reshape([self.canvas(m, shape) for m in batch], (-1, 1, *shape))
                all_scores = imaging.shift_scores(canvases.astype(np.float32), self.template)
                for k, _ in product(range(len(batch)), range(n_shifts)):
                    scores, matrix = all_scores[k], batch[k].copy()
                    row, col = divmod(int(scores.argmax()), scores.shape[1])
                    shift = np.subtract((row + 1, col + 1), self.template.shape[1:])
                    matrix[:2, 2] = apply(matrix, shift)
                    found.append((float(scores[row, col]), matrix @ cell_centers(1 / self.cell)))
                    scores[max(row - 2, 0) : row + 3, max(col - 2, 0) : col + 3] = 0
        return sorted(found, key=lambda pair: -pair[0])

    def likely_symmetries(self, pose: Matrix) -> list[Matrix]:
        """Return the few turns and mirrorings after which a pose is most likely to fit again.

        The magnitude of an image's Fourier transform turns with it and ignores shifts, so these
        are the peaks of its correlation along the angle. It cannot see a half turn.
        """
        angles, radii = np.radians(np.arange(0, 180, 2)), np.arange(0.05, 0.3, 0.01)[:, None]
        at, rings = np.array([radii * np.cos(angles), radii * np.sin(angles)]), []
        for image in (self.template[0], self.canvas(*self.placed(pose))):
            size = max(96, *image.shape)
            magnitude = np.abs(fft.rfft2(image, (size, size)))
            polar = ndimage.map_coordinates(magnitude, at * size, order=1, mode="grid-wrap")
            rings.append(fft.rfft(polar - polar.mean(axis=1, keepdims=True)))
        turn, mirror = (fft.irfft((x * rings[1]).sum(axis=0)) for x in (rings[0].conj(), rings[0]))
        angle, axis = 2 * (5 + turn[5:-4].argmax()), 2 * mirror.argmax()
        if turn[angle // 2] > turn[0] / 2:  # a magnitude that repeats has several such peaks
            return rotations(ALL_ANGLES)
        return rotations([0, 180, angle, angle + 180], (1,)) + rotations([axis, axis + 180], (-1,))

    def are_apart(self, first: Matrix, second: Matrix) -> bool:
        """Tell whether two maps are different poses, and not two estimates of one."""
        corners = np.array(list(product(*((0, n) for n in self.fixed.shape))))
        misses = apply(np.linalg.solve(first, second), corners) - corners
        return bool(np.abs(misses).max() > 2.5 * self.cell)

    def rivals(self, best: Match, turns: list[Matrix]) -> Iterator[Match]:
        """Yield the credible matches that lie these turns, or a shift, away from the best."""
        ranked = self.ranked([best.matrix[:2, :2] @ turn for turn in turns], n_shifts=2)
        tried = [best.matrix]
        for score, matrix in ranked:
            if score < RIVAL_SCORE * ranked[0][0] or len(tried) > N_RIVALS:
                return
            if all(self.are_apart(matrix, other) for other in tried):
                tried.append(matrix)
                match = judge(self.fixed, self.moving, matrix)
                if match.is_credible and self.are_apart(match.matrix, best.matrix):
                    yield match

    def settle(self, best: Match) -> Match:
        """Finish the best of a match and the poses that the scene's symmetry makes of it."""
        matches = [best]
        if best.is_credible and any(self.rivals(best, self.likely_symmetries(best.matrix[:2, :2]))):
            matches += self.rivals(best, rotations(ALL_ANGLES))
        overlap = RIVAL_SCORE * max(match.n_cells for match in matches)
        matches = [match for match in matches if match.n_cells >= overlap]
        mismatch = 1 + MISMATCH_FLOOR - np.array([match.correlation for match in matches])
        close = mismatch < CLEARLY_WORSE * mismatch.min()
        starts = list(compress(matches, close))
        matches = [finish(self.fixed, self.moving, start) for start in starts]
        n_grids = min(len(match.by_grid) for match in matches)
        mismatch = 1 + MISMATCH_FLOOR - np.array([match.by_grid[:n_grids] for match in matches])
        first = int(np.log(mismatch).sum(axis=1).argmin())
        close = (mismatch / mismatch[first]).max(axis=1) < CLEARLY_WORSE
        # A map that has wandered from its own start is held by nothing either.
        others = [starts[first], *compress(matches, close)]
        apart = (self.are_apart(matches[first].matrix, other.matrix) for other in others)
        return matches[first]._replace(has_rival=matches[first].has_rival or any(apart))


def find_map(fixed: Scene, moving: Scene) -> Match:
    """Return the best match, trying the usual mountings of two cameras first."""
    best = settled = seen = Match(np.eye(3))
    is_flat = not all(scene.levels[0].stack[:-1].any() for scene in (fixed, moving))
    if is_flat or min(*fixed.shape, *moving.shape) < 8:
        return best
    search, tilts = Search(fixed, moving), np.arange(-10, 11, 5)
    rounds = [  # angles, mirrors, octaves of scale, candidates, and a correlation that is enough
        (np.zeros(1), (1,), 0.0, 1, EXCELLENT),
        (tilts, (1,), 0.125, 3, EXCELLENT),
        (np.add.outer([0, 90, 180, 270], tilts), (1, -1), 0.25, 6, SURE_CORRELATION),
        (ALL_ANGLES, (1, -1), 1.0, 12, -1.0),
    ]
    for angles, mirrors, octaves, n_candidates, enough in rounds:
        ranked = search.ranked(list(search.poses(rotations(angles, mirrors), octaves)))
        for _, matrix in ranked[:n_candidates]:
            match = judge(fixed, moving, matrix)
            if match.is_credible and match.significance > best.significance:
                best = match
            if best.correlation >= EXCELLENT:
                break
        if best.correlation >= enough and best is not seen:
            seen, settled = best, search.settle(best)
        if settled.is_sure:
            break
    return settled
