"""Improve a map that is nearly right, by the correlation of two images' detail."""

from typing import NamedTuple

import numpy as np

from skhyper._core import imaging
from skhyper._core.imaging import Matrix, Planes, f32

from ._grids import Scene, cell_centers, cell_for, pixel_size, sample

SEARCH_SIDE = 40  # cells along one side of the grid on which poses are searched
JUDGING_SIDE = 80  # unrelated scenes can look alike on coarser grids
FINEST_SIDE = 320  # more cells than this squared add time but no accuracy
CONVERGED = {SEARCH_SIDE: 0.2, FINEST_SIDE: 0.01}  # the step, in cells, that ends a refinement
TILES = 4  # along each side, for the error
MIN_CELLS = 64
MIN_OVERLAP = 0.2  # of the smaller image
MIN_CORRELATION = 0.7
SURE_CORRELATION = 0.88  # different parts of one outline stay below
MAX_WEAK_SHIFT = 0.25  # in pixels of the coarser image
MIN_SIGNIFICANCE = 17.0  # of Fisher's z times the root of the number of cells
MIN_HOLD = 1.5  # the change that any motion makes in the images' sum, over that in their difference
MAX_STRETCH = 3.0  # of one refinement; beyond it the iteration has run away


class Match(NamedTuple):
    """A map, and how well the images agree under it."""

    matrix: Matrix
    correlation: float = 0.0  # of the detail in the overlap
    error: float = np.nan  # RMS of the local shifts that remain, in fixed pixels
    n_cells: float = 0.0  # the overlap's size, in cells of the coarser sampling
    by_grid: tuple[float, ...] = (0.0,)  # the correlation on each grid of `finish`
    has_rival: bool = False  # whether quite another map fits as well

    @property
    def significance(self) -> float:
        return float(np.arctanh(min(self.correlation, 0.9999)) * np.sqrt(self.n_cells))

    @property
    def is_credible(self) -> bool:
        return self.correlation >= MIN_CORRELATION and self.significance >= MIN_SIGNIFICANCE

    @property
    def is_sure(self) -> bool:
        return self.is_credible and min(self.by_grid) >= SURE_CORRELATION and not self.has_rival

    @property
    def is_reliable(self) -> bool:
        """Noise lowers the correlation as a false match does, but leaves no local shifts."""
        settled = self.error <= MAX_WEAK_SHIFT * max(1.0, pixel_size(self.matrix))
        return self.is_sure or (self.is_credible and settled and not self.has_rival)


def _alike_detail(both: Planes, split: int) -> tuple[Planes, Planes]:
    """Return the most alike mixture of each image's detail, and where its slopes are known."""
    # Both are filtered over the same pixels, so that edges and holes bias neither.
    stack = imaging.weighted(both)
    valid, usable, soft = stack[-1], np.zeros_like(stack[-1]), imaging.blur(stack, 1)
    usable[1:-1, 1:-1] = valid[1:-1, 1:-1] * valid[2:, 1:-1] * valid[:-2, 1:-1]
    usable[1:-1, 1:-1] *= valid[1:-1, 2:] * valid[1:-1, :-2]
    detail = imaging.unweighted(soft) - imaging.unweighted(imaging.blur(soft, 1, 2, 3))
    table, first = detail.reshape(len(detail), -1), np.arange(len(detail)) < split
    products, across = ((table * usable.ravel()) @ table.T).astype(float), first != first[:, None]
    mixture = imaging.canonical_mixtures(products * across, products * ~across)[0]
    return ((mixture * [first, ~first]).astype(f32) @ table).reshape(2, *usable.shape), usable


def _products(pair: Planes, usable: Planes) -> Planes:
    """Return the products yy, yx, xx, yt and xt of the derivatives of two images."""
    mean = (pair[0] + pair[1]) / 4  # both images' slopes converge in fewer steps than either alone
    y, x = np.zeros_like(pair)
    y[1:-1], x[:, 1:-1] = mean[2:] - mean[:-2], mean[:, 2:] - mean[:, :-2]
    y, x, t = y * usable, x * usable, pair[0] - pair[1]
    return np.array([y * y, y * x, x * x, y * t, x * t])


def _normal_equations(products: Planes) -> tuple[Matrix, Matrix]:
    """Return the least squares of an affine step; positions count from the center, in radii."""
    radius = max(products.shape[1:]) / 2
    y, x = ((np.arange(n, dtype=f32) - (n - 1) / 2) / radius for n in products.shape[1:])
    y, x = (np.array([np.ones_like(v), v, v * v]) for v in (y, x))
    moments = (y @ products @ x.T).astype(float)  # by the powers of y and x
    axis, down, across = np.array([[0, 0, 0, 1, 1, 1], [1, 0, 0] * 2, [0, 1, 0] * 2])
    normal = moments[axis + axis[:, None], down + down[:, None], across + across[:, None]]
    return normal, moments[3 + axis, down, across]


def _affine_step(normal: Matrix, target: Matrix, shape: tuple[int, ...]) -> Matrix | None:
    """Return the step of the map, or None for a flat image or stripes."""
    spectrum = np.linalg.eigvalsh(normal)
    if not spectrum[0] > 1e-5 * spectrum[-1]:
        return None
    step = np.linalg.solve(normal, target).reshape(2, 3)
    step[:, :2] /= max(shape) / 2
    step[:, 2] -= step[:, :2] @ np.subtract(shape, 1) / 2
    return np.vstack([step, np.zeros(3)])


def _local_shifts(products: Planes) -> float:
    """Return the RMS of the shifts that would align each tile, weighted by its detail."""
    rows, cols = (np.eye(TILES, dtype=f32)[np.arange(n) * TILES // n] for n in products.shape[1:])
    yy, yx, xx, yt, xt = (rows.T @ products @ cols).astype(float)
    total = (yy + xx).sum()
    explained = (xx * yt**2 - 2 * yx * yt * xt + yy * xt**2) / (yy * xx - yx**2 + 1e-12 * total**2)
    return float(np.sqrt(max(0.0, 2 * explained.sum() / total)))


def refine(fixed: Scene, moving: Scene, matrix: Matrix, side: int, steps: int = 20) -> Match:
    """Maximize the correlation of the images' detail by Gauss-Newton steps, on one grid."""
    size = pixel_size(matrix)
    cell = max(cell_for(fixed.shape, side), size / 2)
    resolution = max(cell, size)
    template = fixed.on_cells(cell, resolution)
    source, to_source = moving.blurred(resolution / size)
    shape, current = template.shape[1:], matrix @ cell_centers(cell)
    corners = [[0, 0, shape[0], shape[0]], [0, shape[1], 0, shape[1]], [1, 1, 1, 1]]
    least = max(MIN_CELLS, MIN_OVERLAP * min(fixed.area, moving.area * size**2) / cell**2)
    for _ in range(steps):
        both = np.concatenate([template, sample(source, to_source @ current, shape)])
        pair, usable = _alike_detail(both, len(template))
        products = _products(pair, usable)
        normal, target = _normal_equations(products)
        if (count := usable.sum()) < least or (step := _affine_step(normal, target, shape)) is None:
            return Match(matrix)
        current = current + current @ step
        refined = current @ cell_centers(1 / cell)
        stretches = np.linalg.svd(np.linalg.solve(matrix, refined)[:2, :2], compute_uv=False)
        if stretches[0] > MAX_STRETCH or stretches[1] < 1 / MAX_STRETCH:
            return Match(matrix)
        if np.abs(step @ corners).max() < CONVERGED.get(side, 0.06):
            break
    # The correlation is that of the signed roots, which a few strong edges cannot dominate.
    a, b = (np.copysign(np.sqrt(np.abs(pair)), pair) * usable).reshape(2, -1)
    correlation = float(a @ b / np.sqrt(a @ a) / np.sqrt(b @ b))
    n_cells = float(count) * (cell / resolution) ** 2
    match = Match(refined, correlation, cell * _local_shifts(products), n_cells)
    if side != JUDGING_SIDE:
        return match
    # Only noise opposes the turn of a plain disc, or a stretch along the edges of a plain corner.
    noise = _normal_equations(_products(np.array([pair[0], -pair[1]]), usable))[0]
    loosest = imaging.canonical_mixtures(noise, normal)[0]
    return match._replace(has_rival=bool(loosest @ noise @ loosest > 1 / MIN_HOLD))


def judge(fixed: Scene, moving: Scene, matrix: Matrix) -> Match:
    """Refine a map that is right to within a few cells of the search grid, on two coarse grids."""
    match = refine(fixed, moving, matrix, SEARCH_SIDE, steps=12)
    if match.correlation < 0.5:
        return match
    return refine(fixed, moving, match.matrix, JUDGING_SIDE, steps=8)


def finish(fixed: Scene, moving: Scene, match: Match) -> Match:
    """Carry a credible match on to the finest grid on which noise does not drown the detail."""
    by_grid, has_rival = [match.correlation], match.has_rival
    for side in (FINEST_SIDE // 2, FINEST_SIDE):
        is_coarse = cell_for(fixed.shape, side) > max(1.0, pixel_size(match.matrix) / 2)
        if match.is_credible and (is_coarse or side == FINEST_SIDE):
            finer = refine(fixed, moving, match.matrix, side)
            by_grid.append(finer.correlation)
            match = finer if finer.is_credible else match
    return match._replace(by_grid=tuple(by_grid), has_rival=has_rival)
