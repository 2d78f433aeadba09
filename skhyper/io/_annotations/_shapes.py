"""Polygons, lines and points, and the pixels that they label.

Pixel coordinates are ``(x, y)``, with (0, 0) at the outer corner of the first pixel. A polygon has
the pixels whose centers it holds. rasterio's `rasterize` follows the same rule, but cannot tell
where two classes overlap, and needs an extra that annotation files otherwise do without.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from skhyper._core import Array, Bools, Floats, Ints, Legend, kernel, require

from ._classes import LabelMap
from ._grid import Grid

# What an object does to its pixels, where that is not to give them a class.
SKIP, ERASE = -1, -2
_CONFLICT = -1


@kernel
def _claim(pixels: Array, owner: int, codes: Ints) -> int:
    """Give pixels to an object, unless one of another class has them; return their number."""
    code, taken = codes[owner], 0
    for k in range(len(pixels)):
        taken |= pixels[k]
    if not taken and code != ERASE:
        for k in range(len(pixels)):  # numba fills a slice more slowly
            pixels[k] = owner + 1
        return len(pixels)
    for k in range(len(pixels)):
        other = pixels[k]
        if code == ERASE:
            pixels[k] = 0
        elif other == 0 or (other > 0 and codes[other - 1] == code):
            pixels[k] = owner + 1
        else:
            pixels[k] = _CONFLICT
    return len(pixels)


@kernel
def _clipped(value: float, size: int) -> int:
    return int(min(max(value, 0.0), size))


@kernel
def _crossings(points: Floats, joined: Bools, height: int, width: int) -> Ints:
    """Return where edges cross the rows of pixel centers, as sorted ``row * (width + 1) + col``."""
    rows = np.empty(len(points), np.int64)
    count = 0
    for k in range(len(points)):
        rows[k] = _clipped(np.ceil(points[k, 1] - 0.5), height)
        if k and joined[k - 1]:
            count += abs(rows[k] - rows[k - 1])
    found, count = np.empty(count, np.int64), 0
    for k in range(len(points) - 1):
        if joined[k]:
            # Always downward, so that two polygons round their shared edge alike.
            top, low = (k, k + 1) if rows[k] < rows[k + 1] else (k + 1, k)
            run, fall = points[low, 0] - points[top, 0], points[low, 1] - points[top, 1]
            for row in range(rows[top], rows[low]):
                x = (row + 0.5 - points[top, 1]) * run / fall + points[top, 0]
                found[count] = row * (width + 1) + _clipped(np.floor(x + 0.5), width)
                count += 1
    found.sort()
    return found


@kernel
def _stroke(first: Floats, last: Floats, objects: Array, owner: int, codes: Ints) -> int:
    """Claim one pixel in each row or column, whichever are more, from one point to another."""
    along = 0 if abs(last[0] - first[0]) >= abs(last[1] - first[1]) else 1
    low, high = min(first[along], last[along]), max(first[along], last[along])
    slope = (last[1 - along] - first[1 - along]) / (last[along] - first[along]) if high > low else 0
    length, count = objects.shape[1 - along], 0
    for step in range(_clipped(np.floor(low), length), _clipped(np.floor(high) + 1, length)):
        across = first[1 - along] + slope * (min(max(step + 0.5, low), high) - first[along])
        if 0 <= across < objects.shape[along]:
            row, col = (step, int(across)) if along else (int(across), step)
            count += _claim(objects[row, col : col + 1], owner, codes)
    return count


@kernel
def _paint(
    points: Floats,
    joined: Bools,
    starts: Ints,
    filled: Bools,
    owners: Ints,
    codes: Ints,
    objects: Array,
    counts: Ints,
) -> None:
    """Draw parts into `objects`, and add the pixels of each object to its count."""
    height, width = objects.shape
    for part, owner in enumerate(owners):
        start, stop = starts[part], starts[part + 1]
        if filled[part]:
            found = _crossings(points[start:stop], joined[start:stop], height, width)
            for k in range(0, len(found) - 1, 2):
                row, col = divmod(found[k], width + 1)
                span = objects[row, col : col + found[k + 1] - found[k]]
                counts[owner] += _claim(span, owner, codes)
        else:
            for k in range(start, stop):
                end = k + 1 if joined[k] else k
                counts[owner] += _stroke(points[k], points[end], objects, owner, codes)


@kernel
def _label(objects: Array, table: Array, labels: Array) -> int:
    """Give each pixel the label of its object; clear the conflicts, and return their number."""
    n_conflicts = 0
    for k in range(len(objects)):
        n_conflicts += objects[k] == _CONFLICT
        objects[k] = max(objects[k], 0)
    for k in range(len(objects)):
        labels[k] = table[np.uint32(objects[k])]  # unsigned, which spares a test for each pixel
    return n_conflicts


@dataclass(frozen=True, eq=False)
class Shapes:
    """Parts of objects: polygons with their holes, or sets of lines and points.

    Attributes
    ----------
    points : ndarray of shape (n_points, 2)
    joined : ndarray of shape (n_points,)
        Whether an edge leads on to the next point. A ring ends with its first point.
    sizes, filled, owners : ndarray of shape (n_parts,)
        How many points a part has, whether it is a polygon, and the index of its object.
    crs : str or None
        The coordinate system as text; empty for map coordinates in none, and None for pixels.
    """

    points: Floats
    joined: Bools
    sizes: Ints
    filled: Bools
    owners: Ints
    crs: str | None = None
    _projected: dict[str, "Shapes"] = field(default_factory=dict, init=False)

    @cached_property
    def _starts(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest ``(x, y)`` of each part."""
        starts = self._starts[:-1]
        return np.minimum.reduceat(self.points, starts), np.maximum.reduceat(self.points, starts)

    @cached_property
    def digest(self) -> str:
        """What tells these shapes from any others, also when they are read again."""
        return hashlib.sha256(self.points.tobytes() + self.owners.tobytes()).hexdigest()[:16]

    def _in_system(self, crs: str | None) -> "Shapes":
        if self.crs is None or self.crs == (crs or ""):
            return self
        if not crs:
            raise ValueError(
                "it has a coordinate system, but like has none; give the image its own, as with "
                "rioxarray's like.rio.write_crs(...)."
            )
        if not self.crs:
            raise ValueError(
                "it has no coordinate system (a shapefile has that in its .prj file); pass "
                "geopandas.read_file(path).set_crs(...) with the one that it is in."
            )
        if crs not in self._projected:  # once for all tiles
            pyproj = require("pyproj", "geo")
            try:
                mover = pyproj.Transformer.from_crs(self.crs, crs, always_xy=True)
            except pyproj.exceptions.ProjError as error:
                raise ValueError(
                    f"its coordinates cannot be brought into the system of like ({error})."
                ) from None
            points = np.column_stack(mover.transform(*self.points.T.copy()))
            self._projected[crs] = replace(self, points=points)
        return self._projected[crs]

    def paint(self, grid: Grid, codes: Ints, objects: Array, counts: Ints) -> tuple[Ints, str]:
        """Draw the parts; return the objects with one inside the image, and where all lie."""
        if self.crs is not None and grid.place is None:
            raise ValueError(
                "it holds map coordinates, but like has no even grid on a map; give a "
                "georeferenced image."
            )
        place = None if self.crs is None else grid.place
        matrix = place.matrix if place else np.eye(3)
        shapes, (rows, cols) = self._in_system(place.crs if place else None), grid.shape
        corners = matrix[:2] @ [[0, cols, 0, cols], [0, 0, rows, rows], [1, 1, 1, 1]]
        (low, high), first, last = shapes.bounds, corners.min(axis=1), corners.max(axis=1)
        # A point that a projection cannot reach is infinite.
        reached = np.isfinite(low).all(axis=1) & np.isfinite(high).all(axis=1)
        near = reached & (low <= last).all(axis=1) & (high >= first).all(axis=1)
        parts = np.flatnonzero(near & (codes[self.owners] != SKIP))
        starts = np.concatenate([[0], np.cumsum(self.sizes[parts])])
        taken = np.repeat(self._starts[parts] - starts[:-1], self.sizes[parts])
        taken += np.arange(len(taken))
        x, y = (shapes.points[taken, axis] - matrix[axis, 2] for axis in (0, 1))
        points = np.column_stack([a * x + b * y for a, b in np.linalg.inv(matrix[:2, :2])])
        points = points.round(7)  # or a point on a pixel's border would fall to either side
        owners = self.owners[parts]
        _paint(
            points, self.joined[taken], starts, self.filled[parts], owners, codes, objects, counts
        )
        inside = np.logical_and.reduceat(
            ((points >= 0) & (points <= (cols, rows))).all(1), starts[:-1]
        )
        if len(parts):
            return owners[inside], ""
        span = (low[reached].min(axis=0), high[reached].max(axis=0)) if reached.any() else None
        where = f"span {_box(*span)}" if span else "cannot be in the system that it declares"
        return owners, f": its shapes {where}, and the image spans {_box(first, last)}"


def _box(low: Floats, high: Floats) -> str:
    return f"x {low[0]:.8g} to {high[0]:.8g}, y {low[1]:.8g} to {high[1]:.8g}"


def pairs(coordinates: Any) -> Floats:
    """Return coordinates, flat or in pairs, as ``(n, 2)``."""
    points = np.asarray(coordinates, np.float64)
    if points.size % 2 or points.shape[1:] not in ((), (2,)) or not np.isfinite(points).all():
        raise ValueError(f"a shape's coordinates are not pairs of numbers: {coordinates!s:.60}")
    return points.reshape(-1, 2)


class Sketch:
    """Collects `Shapes` part by part."""

    def __init__(self, crs: str | None = None) -> None:
        self._crs = crs
        self._parts: list[tuple[Floats, Bools, bool, int]] = []

    def polygon(self, rings: Iterable[Floats], owner: int) -> None:
        """Add an outline and its holes."""
        closed = [np.concatenate([ring, ring[:1]]) for ring in rings if len(ring)]
        if closed:
            joined = np.ones(sum(map(len, closed)), bool)
            joined[np.cumsum([len(ring) for ring in closed]) - 1] = False
            self._parts.append((np.concatenate(closed), joined, True, owner))

    def lines(self, points: Floats, each: int, owner: int) -> None:
        """Add lines that have `each` points; with 1, they are single points."""
        if len(points):
            self._parts.append((points, np.arange(1, len(points) + 1) % each > 0, False, owner))

    def shapes(self) -> list[Shapes]:
        """Return what was added; nothing for an empty sketch."""
        if not self._parts:
            return []
        points, joined, filled, owners = zip(*self._parts, strict=True)
        sizes = np.array([len(own) for own in points])
        flat = np.concatenate(points), np.concatenate(joined)
        return [Shapes(*flat, sizes, np.array(filled), np.array(owners), self._crs)]


def draw(
    groups: Sequence[Shapes],
    table: Array,
    legend: Legend,
    grid: Grid,
    *,
    stacked: bool,
    erasers: Sequence[int] = (),
) -> LabelMap:
    """Return the map of some objects. `table` holds the label of each, and then the fill.

    If they are `stacked`, later ones cover earlier ones, as those of one class always do.
    """
    codes = np.unique(table, return_inverse=True)[1]
    codes = np.where(codes == codes[-1], SKIP, 0 if stacked else codes)
    codes[[k for k in erasers if codes[k] == SKIP]] = ERASE
    objects = np.zeros(grid.shape, np.int16 if len(table) < 2**15 else np.int32)
    counts = np.zeros(len(table), np.int64)
    inside, where = np.zeros(len(table), bool), ""
    for shapes in groups:
        owners, where = shapes.paint(grid, codes, objects, counts)
        inside[owners] = True
    labels = np.empty(grid.shape, table.dtype)
    n_conflicts = _label(objects.ravel(), np.roll(table, 1), labels.ravel())
    n_too_small = int(np.count_nonzero(inside & (counts == 0)))
    miss = ""
    if groups and (codes >= 0).any() and not counts.any():
        miss = f"it misses the image{where}"
        if n_too_small:
            miss = "its polygons hold no pixel's center; pass their centroids as points"
    on_ground = all(shapes.crs is not None for shapes in groups)
    return LabelMap(
        labels,
        legend,
        objects,
        source="".join(shapes.digest for shapes in groups) if on_ground else "",
        n_conflicts=n_conflicts,
        n_too_small=n_too_small,
        miss=miss,
    )
