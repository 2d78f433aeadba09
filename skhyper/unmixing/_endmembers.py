"""Find endmembers among pixels: the corners of their simplex, then moved to the pure materials.

In a real scene the most extreme pixel of a material is an outlier, so it gives way to the mean of
the nearly pure ones. Where pixels are mixtures plus noise and nothing else, the corners are right
if they are pure, and lie further out if no pixel is.
"""

import numpy as np
from scipy.linalg import qr

from skhyper._core import Bools, Floats, Ints, kernel

from ._active_set import ActiveSet
from ._simplex import enclosing_corners, shares_in

_SKETCHED_PIXELS = 512
_STARTS = 3
_FEWEST_BANDS_FOR_SPIKES = 32  # with fewer, a material may well differ in one band alone
_PURITY = 0.85  # the share of one material from which a pixel counts as pure
_LEAST_PURITY = 0.7  # the same, for a common material with an outlier as its corner
_COMMON_SHARE = 0.01  # of all pixels
_NEIGHBORS = 20  # enough to tell a standard deviation within a sixth
_SMALL_TARGET = 100  # pixels; in a larger square, those inside outnumber those on the edge
_MOST_ROUNDS = 8
_ROUNDING = 1e-12  # of a variance, relative to the mean square of the pixels


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.sqrt(np.maximum(_squares(rows), 1e-300))[:, None])


def _reduce(
    pixels: Floats, squares: Floats, k: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return orthonormal axes of the main variation and of the rarest pixels, and the scores."""
    size = 2 * k + 6
    if size + k >= min(pixels.shape):
        axes = np.linalg.svd(pixels, full_matrices=False)[2].T
        return axes, pixels @ axes
    some = pixels[rng.permutation(len(pixels))[: max(_SKETCHED_PIXELS, 8 * size)]]
    axes = np.linalg.qr(some.T @ rng.standard_normal((len(some), size)))[0]
    axes = np.linalg.qr(some.T @ (some @ axes))[0]
    scores = pixels @ axes
    rest = squares - _squares(scores)
    furthest = pixels[np.argpartition(-rest, min(8 * k, len(rest) - 1))[: 8 * k]]
    rare = qr((furthest - furthest @ axes @ axes.T).T, mode="economic", pivoting=True)[0]
    rare = np.linalg.qr(np.hstack([axes, rare[:, :k]]))[0][:, size:]
    return np.hstack([axes, rare]), np.hstack([scores, pixels @ rare])


@kernel
def _outside(vector: Floats, axes: Floats) -> Floats:
    """Return the direction of a vector's part at right angles to some orthonormal rows."""
    for axis in axes:
        vector = vector - (vector * axis).sum() * axis
    return vector / max(np.sqrt((vector * vector).sum()), 1e-300)


@kernel
def _reach(points: Floats, first: int, origin: Floats, direction: Floats, out: Floats) -> None:
    """Measure the columns of `points` from `first` on, from `origin` along a direction."""
    out[:] = -(origin * direction).sum()
    for dim in range(len(points)):
        row, weight = points[dim, first:], direction[dim]
        for point in range(len(out)):
            out[point] += weight * row[point]


@kernel
def _furthest(points: Floats, others: Ints, trusted: Bools) -> tuple[int, Ints]:
    """Find the column of `points` that is furthest from the flat through the `others`.

    Return it, and all the columns that reach half as far in its direction.
    """
    n_dims, n_points = points.shape
    origin, axes = points[:, others[0]].copy(), np.empty((len(others) - 1, n_dims))
    for k in range(len(axes)):
        edge = _outside(points[:, others[k + 1]] - origin, axes[:k])
        for dim in range(n_dims):
            axes[k, dim] = edge[dim]
    heights, reach = np.zeros(n_points), np.empty(n_points)
    for first in range(0, n_points, 1024):  # so many stay in cache
        own, along = heights[first : first + 1024], reach[first : first + 1024]
        for dim in range(n_dims):
            row, start = points[dim, first:], origin[dim]
            for point in range(len(own)):
                own[point] += (row[point] - start) ** 2
        for k in range(len(axes)):
            _reach(points, first, origin, axes[k], along)
            for point in range(len(own)):
                own[point] -= along[point] ** 2
    found = int((heights * trusted).argmax())
    _reach(points, 0, origin, _outside(points[:, found] - origin, axes), reach)
    return found, np.flatnonzero(reach > reach[found] / 2)


class _Corners:
    """N-FINDR in any number of dimensions, which passes over lone pixels and spikes."""

    def __init__(self, pixels: Floats, points: Floats) -> None:
        self.pixels, self.points = pixels, np.ascontiguousarray(points.T)
        self.trusted: Bools = np.ones(len(points), bool)
        self.n_spare = len(points) // 50  # no more than this many can be faults

    def is_spike(self, pixel: int, others: list[int]) -> bool:
        """Tell whether one band makes most of a pixel's distance from the `others`."""
        edges = self.pixels[[*others[1:], pixel]] - self.pixels[others[0]]
        away = np.linalg.qr(edges.T)[0][:, -1]
        return len(away) >= _FEWEST_BANDS_FOR_SPIKES and bool((away**2).max() > 0.5)

    def furthest(self, others: list[int]) -> int:
        """Return the trusted pixel that is furthest from the flat through `others`."""
        while True:
            found, alike = _furthest(self.points, np.array(others), self.trusted)
            if not 0 < len(alike) <= self.n_spare:
                return found
            if len(alike) > 1 and not self.is_spike(found, others):
                return found
            self.trusted[alike] = False
            self.n_spare -= len(alike)

    def largest(self, k: int, rng: np.random.Generator) -> list[int]:
        """Return the corners of the largest simplex that exchanges reach from a few starts."""
        volumes: dict[tuple[int, ...], float] = {}
        for start in rng.integers(len(self.pixels), size=_STARTS).tolist():
            corners = [self.furthest([start])]
            while len(corners) < k:
                corners.append(self.furthest(corners))
            n_unchanged = 1
            for _ in range(10 * k):
                if n_unchanged == k or tuple(sorted(corners)) in volumes:
                    break
                new = self.furthest(corners[1:])
                n_unchanged = n_unchanged + 1 if new == corners[0] else 1
                corners = [*corners[1:], new]
            edges = self.points[:, corners[1:]] - self.points[:, corners[:1]]
            volumes[tuple(sorted(corners))] = np.linalg.slogdet(edges.T @ edges)[1]
        return list(max(volumes, key=volumes.__getitem__))


def _pure_pixels(scores: Floats, corners: list[int], trusted: Bools) -> list[Ints]:
    """Return, for each corner, the pixels that differ from it as a material does from itself.

    Purity is judged at unit length, or a dark material would take in a tenth of a bright one.
    """
    shares = shares_in(scores, scores[corners])
    nearest = np.where(trusted, shares.argmax(axis=1), -1)
    nearest[corners] = range(len(corners))
    groups = [np.flatnonzero(nearest == k) for k in range(len(corners))]
    for k, group in enumerate(groups):
        # A small target is mostly edge, which looks pure at unit length if the ground is darker.
        # Unlike an outlier, its corner has others close by.
        core = group[shares[group, k] >= _PURITY]
        if len(group) < _SMALL_TARGET and len(core) > max(2, len(group) // 10):
            groups[k] = core
    shapes = [_unit(scores[group]) for group in groups]
    members, n_common = [np.array([corner]) for corner in corners], int(_COMMON_SHARE * len(scores))
    endmembers, moving = _unit(scores[corners]), list(range(len(corners)))
    for _ in range(_MOST_ROUNDS):
        solve, inverse = ActiveSet(endmembers, False), np.linalg.pinv(endmembers)
        outside = np.eye(scores.shape[1]) - inverse @ endmembers
        for k in moving.copy():
            solve(shapes[k], amounts := np.empty((len(groups[k]), len(corners))))
            with np.errstate(invalid="ignore"):
                purity = np.fmax(amounts[:, k] / (amounts @ np.ones(len(corners))), 0)
            ranked = np.sort(purity)[::-1]
            # No mixing moves a pixel out of the endmembers' span, so that shows how the material
            # varies. Three standard deviations of it would pass for this much impurity.
            near = shapes[k][purity >= ranked[: max(len(members[k]), _NEIGHBORS)][-1]] @ outside
            variance = max(np.linalg.eigvalsh(near.T @ near)[-1], 0) / len(near)
            plausible = 1 - 3 * np.sqrt(variance * (inverse[:, k] @ inverse[:, k]))
            least = max(plausible, _PURITY)
            # A common material's corner may be so far out that no other pixel looks pure.
            if len(ranked) > n_common and ranked[n_common] > max(plausible, _LEAST_PURITY):
                least = min(least, ranked[n_common])
            own = groups[k][purity >= min(least, ranked[0])]
            if abs(len(own) - len(members[k])) <= len(own) // 20:
                moving.remove(k)
            members[k], endmembers[k] = own, _unit(np.ones((1, len(own))) @ scores[own])[0]
        if not moving:
            break
    return members


def _evenly_lit(points: Floats) -> tuple[Bools, Floats]:
    """Return which points are not in deep shade, and those as under the average light."""
    light = points @ np.linalg.lstsq(points, np.ones(len(points)))[0]
    return (lit := light > 0.5), points[lit] / light[lit, None]


def find_endmembers(pixels: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Return `k` endmembers of a float64 table of valid pixels, the most abundant first."""
    squares = _squares(pixels)
    basis, scores = _reduce(pixels, squares, k, rng)
    center = scores.mean(axis=0)
    variances, axes = np.linalg.eigh((centered := scores - center).T @ centered / len(scores))
    variances, axes = variances[::-1], axes[:, ::-1]
    rank = np.count_nonzero(variances > _ROUNDING * squares.mean())
    if rank < k - 1:
        raise ValueError(
            f"n_endmembers={k}, but X (n_samples={len(pixels)}, n_features={pixels.shape[1]}) "
            f"varies as a mixture of no more than {rank + 1}; choose at most that."
        )
    if k == 1:
        return np.asarray(pixels.mean(axis=0, keepdims=True))
    points = centered @ axes
    search = _Corners(pixels, points)
    corners = search.largest(k, rng)

    # Mixing takes k - 1 directions, and shade one more. Noise is equally strong in all the others.
    noise = variances[min(2 * k + 3, len(variances) - 1)] if len(variances) > k + 3 else 0.0
    noise = max(noise, _ROUNDING * squares.mean())
    n_signals = np.count_nonzero(variances > 2 * noise)
    # Shade scales a pixel toward black, the spectrum of zeros, which then lies among the signals.
    signals, black = points[:, :n_signals], -center @ axes[:, :n_signals]
    is_shaded = n_signals == k and center @ center - black @ black < 10 * noise
    if is_shaded:
        lit, even = _evenly_lit(signals - black)
        is_shaded = len(even) >= max(k, len(pixels) / 2)  # centered data lie all around black
    is_linear = (n_signals == k - 1 or is_shaded) and n_signals < len(variances)
    if is_linear:
        # A material too rare to show in the variances shows in its corner.
        rest = squares - _squares(scores) + _squares(points[:, n_signals:])
        is_linear = rest[corners].max() <= 10 * max(np.median(rest), noise)
    if is_linear:
        if is_shaded:
            corners = _Corners(pixels[lit], even).largest(k, rng)
            found = black + enclosing_corners(even, corners, np.sqrt(noise))
        else:
            found = enclosing_corners(signals, corners, np.sqrt(noise))
        # The regression of all the pixels on the signals, which leaves out nearly all the noise.
        endmembers = (1 + found / variances[:n_signals] @ signals.T) @ pixels / len(pixels)
    elif scores.shape[1] <= k:  # no band is left in which to see a material vary
        endmembers = pixels[corners]
    else:
        members = _pure_pixels(scores, corners, search.trusted)
        endmembers = np.array([pixels[own].mean(axis=0) for own in members])
    shares = shares_in(center[None], endmembers @ basis)[0]
    return np.asarray(endmembers[np.argsort(-shares, kind="stable")])
