"""Holons, the objects that move on their own: their flows, what they hide, and how to find them."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from skhyper._core import Bools, Floats, Ints, imaging, run_parallel, valid_pixels
from skhyper._core.imaging import Level, Planes, f32

from ._planes import agreement, pull

Solver = Callable[[list[Level], list[Level], list[Planes]], Planes]
Pair = tuple[Planes, Planes]

MATCHED = 0.4  # an `agreement` that the flow between unrelated images does not reach
MIN_REACH = 32  # a holon is sought this far from its place, or as far as it is long
MIN_AREA = 25
MAX_HOLONS = 2000
APART = 0.75  # neighbors that slip by this many pixels are separate holons


def window(planes: Planes, corner: Ints, shape: Ints) -> Planes:
    """Return a part of some planes; what lies outside them is missing."""
    out = np.full((len(planes), *shape), np.nan, f32)
    low = np.maximum(corner, 0)
    high = np.maximum(np.minimum(corner + shape, planes.shape[1:]), low)
    (top, left), (bottom, right) = low - corner, high - corner
    out[:, top:bottom, left:right] = planes[:, low[0] : high[0], low[1] : high[1]]
    return out


def _detail(planes: Planes) -> Planes:
    return imaging.blur(imaging.pyramid(planes[:3], 1)[0].detail, 1)


def find_shift(template: Planes, mask: Planes, frame: Planes, corner: Ints) -> Ints:
    """Return the whole-pixel shift that correlates best; of like matches, the nearest."""
    reach = np.minimum(max(MIN_REACH, *mask.shape), np.array(frame.shape[1:]) - 1)
    low = np.maximum(corner - reach, -(np.array(mask.shape) // 2))
    high = np.minimum(corner + reach, frame.shape[1:] - np.array(mask.shape) // 2)
    scene, template = _detail(window(frame, low, high - low + mask.shape)), _detail(template) * mask
    inside = np.s_[mask.shape[0] - 1 : scene.shape[1], mask.shape[1] - 1 : scene.shape[2]]
    energy = imaging.shift_scores((scene**2).sum(axis=0)[None], mask[None])[inside]
    own, score = (template**2).sum(), imaging.shift_scores(scene, template)[inside]
    score /= np.sqrt(own * np.maximum(energy, 0.01 * own) + 1e-20)
    shifts = np.moveaxis(np.indices(score.shape), 0, -1) + low - corner
    best = np.argmax(score - 0.2 * np.linalg.norm(shifts, axis=-1) / reach.max())
    return np.asarray(shifts.reshape(-1, 2)[best] * (score.flat[best] > MATCHED))


def _footprint(flow: Planes, pixels: Bools) -> tuple[Ints, Bools]:
    """Return the flat positions (4, n) around the targets of those pixels that stay in view.

    Covering all four leaves no holes in a holon that swells.
    """
    target = flow + np.indices(pixels.shape)
    pixels = pixels & ((target >= 0) & (target <= np.reshape(pixels.shape, (2, 1, 1)) - 1)).all(0)
    rows, cols = (np.array([np.floor(part[pixels]), np.ceil(part[pixels])], int) for part in target)
    return (rows[:, None] * pixels.shape[1] + cols).reshape(4, -1), pixels


def without_specks(holons: Ints) -> Ints:
    """Give each holon that is too small to follow to the nearest other, and number them from 0."""
    small = (np.bincount(holons.ravel()) < MIN_AREA)[holons]
    if small.all():
        return np.zeros_like(holons)
    if small.any():
        holons = holons[*ndimage.distance_transform_edt(small, return_indices=True)[1]]
    return np.unique(holons, return_inverse=True)[1].reshape(holons.shape)


def _flow(solve: Solver, template: Planes, scene: Planes, mask: Planes) -> tuple[Planes, float]:
    """Return the flow between two images of one size, and its `agreement`."""
    images, is_large = (template, scene), template.size > 100_000
    fixed, moving = (
        run_parallel(imaging.pyramid, images) if is_large else map(imaging.pyramid, images)
    )
    masks = [np.ones_like(level.valid) for level in fixed]
    if not mask.all():
        masks = [imaging.unweighted(level.stack)[0] for level in imaging.pyramid(mask[None])]
    flow = solve(fixed, moving, masks)
    return flow, agreement(fixed[0], moving[0], flow, mask, MATCHED)


def _follow(
    solve: Solver, template: Planes, mask: Planes, frame: Planes, corner: Ints
) -> tuple[Planes, float]:
    """Return the flow of the part of the reference at `corner`, and its `agreement`."""
    shift = find_shift(template, mask, frame, corner)
    flow, match = _flow(solve, template, window(frame, corner + shift, np.array(mask.shape)), mask)
    return flow + shift[:, None, None].astype(f32), match


def holon_flows(solve: Solver, pair: Pair, holons: Ints) -> tuple[Planes, Floats]:
    """Return the flow of holons numbered from 0, each on its own, and the `agreement` of each."""
    reference, frame = pair
    if not holons.any():
        mask, corner = np.ones(holons.shape, f32), np.zeros(2, int)
        flow, match = _flow(solve, reference, frame, mask)
        if match < MATCHED:  # the frame may have moved further than the pyramid reaches
            tried = (flow, match), _follow(solve, reference, mask, frame, corner)
            flow, match = max(tried, key=lambda result: result[1])
        return flow, np.array([match])
    flow, matches = np.zeros((2, *holons.shape), f32), np.zeros(holons.max() + 1)
    for holon, (rows, cols) in reversed(list(enumerate(ndimage.find_objects(holons + 1)))):
        margin = 4 + max(rows.stop - rows.start, cols.stop - cols.start) // 8
        box = tuple(slice(max(s.start - margin, 0), s.stop + margin) for s in (rows, cols))
        inside = holons[box] == holon
        corner, template = np.array([s.start for s in box]), reference[:, *box]
        mask = inside.astype(f32)
        if not holon:  # the outlines of objects move with them, not with what is behind
            template = np.where(ndimage.minimum_filter(inside, 5), template, np.nan)
            mask, frame = ndimage.minimum_filter(mask, 9), frame.copy()
            frame.reshape(len(frame), -1)[:, _footprint(flow, holons > 0)[0]] = np.nan
        found, matches[holon] = _follow(solve, template, mask, frame, corner)
        if holon or matches[0] >= MATCHED:  # a plain background stands still
            np.copyto(flow[:, *box], found, where=inside)
    return flow, matches


def hidden_pixels(pair: Pair, holons: Ints, flow: Planes) -> Bools:
    """Tell which pixels land where a holon in front of their own has landed."""
    if not holons.any():
        return np.zeros(holons.shape, bool)
    n = holons.max() + 1
    target = flow + np.indices(holons.shape)
    nearest = np.ravel_multi_index(np.rint(target).astype(int), holons.shape, mode="wrap")
    cells, inside = _footprint(flow, np.ones(holons.shape, bool))

    def covered(rank: Ints) -> Bools:
        front = np.full(holons.size, -1)
        for cell in cells:
            np.maximum.at(front, cell, rank[holons[inside]])
        return np.asarray(inside & (front[nearest] > rank[holons]))

    # Where two overlap, the one that still looks like itself is in front.
    contested = covered(np.arange(n)) | covered(np.arange(n)[::-1])
    stack = imaging.weighted(pair[1])
    change = np.nan_to_num(pull(stack[:-1], stack[-1], flow, 1)[0] - pair[0], posinf=0, neginf=0)
    owners, counts = holons.ravel(), np.bincount(holons.ravel())
    for plane in change:
        plane -= (np.bincount(owners, plane.ravel()) / counts)[holons]
    mismatch = np.bincount(owners, (contested * (change**2).sum(axis=0)).ravel())
    depth = mismatch / np.maximum(np.bincount(owners, contested.ravel()), 1)
    return covered(np.argsort(np.argsort(-depth)))


def _large_regions(mask: Bools, min_area: int = MIN_AREA) -> Ints:
    """Label the connected regions that are large enough; of too many, the largest."""
    labels = ndimage.label(mask)[0]
    areas = np.bincount(labels.ravel())
    large = (areas >= min_area) & (np.argsort(np.argsort(-areas)) < MAX_HOLONS // 2)
    return np.asarray(ndimage.label(large[labels] & mask)[0])


def _objects(reference: Floats) -> Ints:
    """Label the regions whose spectra lie far from those along the border; the rest is 0."""
    valid = valid_pixels(reference)
    border = reference[valid & ~ndimage.binary_erosion(ndimage.binary_fill_holes(valid))]
    background = np.median(border, axis=0)
    usual = np.quantile(np.linalg.norm(border - background, axis=-1), 0.8)
    unusual = np.array([np.linalg.norm(line - background, axis=-1) for line in reference])
    return _large_regions(ndimage.binary_fill_holes(unusual > 2.5 * usual))


def _filled(seeds: Ints, relief: Floats) -> Ints:
    """Grow the regions from 1 on over the zeros, and number them from 0, the largest first."""
    from skimage.segmentation import watershed

    grown = watershed(relief, seeds)
    return np.asarray(np.argsort(np.argsort(-np.bincount(grown.ravel()), kind="stable"))[grown])


def _moving_alike(holons: Ints, flows: Planes) -> Ints:
    """Return a group for each holon; neighbors that slip in none of the flows share one."""
    n = holons.max() + 1
    pairs, slips = [], []
    for a, b in ((np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:])):
        edge = holons[a] != holons[b]
        pairs.append(
            (np.minimum(holons[a], holons[b]) * n + np.maximum(holons[a], holons[b]))[edge]
        )
        slips.append(np.linalg.norm(flows[..., *a] - flows[..., *b], axis=1).max(axis=0)[edge])
    pair = np.concatenate(pairs)
    votes = np.bincount(pair, np.where(np.concatenate(slips) < APART, 1, -1), n * n)
    return np.asarray(connected_components(votes.reshape(n, n) > 0, directed=False)[1])


def find_holons(solve: Solver, reference: Floats, pairs: Sequence[Pair]) -> Ints:
    """Propose regions by their spectra and by tears in the flow; keep those that move apart."""
    objects = _objects(reference)
    whole = np.zeros(objects.shape, int)
    if not pairs:
        return _filled(objects + 1, whole.astype(f32))
    torn, plain = np.zeros(objects.shape, bool), (objects == 0) & valid_pixels(reference)
    for pair in pairs:
        flow = holon_flows(solve, pair, whole)[0]
        jump = ndimage.morphological_gradient(flow, size=(1, 5, 5)).max(axis=0)
        torn |= jump > APART + 2 * np.median(jump)
    regions = _large_regions(plain & ~torn, max(MIN_AREA, torn.size // 1000))
    seeds = np.where(objects, objects + regions.max(), regions)
    if seeds.max() <= 1:
        return whole
    image = np.nan_to_num(pairs[0][0][:3])
    relief = ndimage.morphological_gradient(image, size=(1, 3, 3)).sum(axis=0)
    # The outline of an object is known better than a flood could find it.
    holons = _filled(seeds, np.where(objects, np.finfo(f32).max, relief))
    flows, matches = zip(*(holon_flows(solve, pair, holons) for pair in pairs), strict=True)
    groups = _moving_alike(holons, np.stack(flows)) + 1
    groups[1:] *= np.max(matches, axis=0)[1:] >= MATCHED
    return _filled(groups[holons], relief)
