"""Tell the classes of a painted image from the colors that smoothing and compression make up.

Those are thin, in that they fill no square of 3 by 3 pixels, and they are mixes of other colors.
"""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from skhyper._core import Array, Bools, Ints

from ._classes import Classes, LabelMap, as_color

CLEAR = 1 << 24  # the code of a transparent pixel; that of any other is 0xRRGGBB
_NOISE = 24  # how far compression may move a channel
_MOST_THIN = 32  # more thin colors than this were not painted one by one
_FEWEST_STEPS = 3  # of a smoothed edge
_NAME_THEM = "name the colors or gray values of the classes, as in classes={'#00ff00': 'fat'}"


def _distinct(values: Array) -> tuple[Array, Array]:
    """Return each pixel's index into the sorted values, and those."""
    flat = values.ravel()
    found = np.sort(pd.unique(flat[np.append(True, flat[1:] != flat[:-1])]))
    return np.searchsorted(found, values).astype(np.min_scalar_type(len(found))), found


def _is_even(index: Array) -> Bools:
    """Tell which pixels equal all their neighbors."""
    padded = np.pad(index, 1, "edge")
    across = (padded[:, :-2] == padded[:, 1:-1]) & (padded[:, 2:] == padded[:, 1:-1])
    down = (padded[:-2, 1:-1] == index) & (padded[2:, 1:-1] == index)
    return np.asarray(across[:-2] & across[1:-1] & across[2:] & down)


def _occurs(index: Array, where: Bools, n: int) -> Bools:
    found = np.zeros(n, bool)
    found[index[where]] = True
    return found


def _channels(codes: Array) -> Ints:
    return np.asarray(codes.astype(np.int64)[:, None] >> [16, 8, 0] & 255)


def _is_noisy(index: Array, colors: Ints, thin: Bools) -> bool:
    """Tell whether an image went through compression: many colors, and mostly small steps."""
    if np.count_nonzero(thin) <= _MOST_THIN:
        return False
    differ = index[:, 1:] != index[:, :-1]
    steps = np.abs(colors[index[:, 1:][differ]] - colors[index[:, :-1][differ]]).max(axis=1)
    return bool(2 * np.count_nonzero(steps <= _NOISE // 2) > len(steps))


def _is_mix(color: Ints, others: Ints) -> bool:
    """Tell whether a color is a weighted mean of others, but for rounding."""
    from scipy.optimize import nnls

    weighted = np.vstack([others.T, np.full(len(others), 1e4)])  # holds the weights' sum at 1
    return bool(len(others) and nnls(weighted, [*color, 1e4])[1] < 2)


def _mixes(colors: Ints, thin: Bools, solid: Bools, is_indexed: bool) -> Bools:
    """Tell which colors are no classes; refuse an image that leaves that open."""
    count = np.count_nonzero(thin)
    if count >= (_FEWEST_STEPS if is_indexed else 1):
        if all(_is_mix(color, colors[solid]) for color in colors[thin]):
            return thin
    others = (np.delete(colors, k, 0) for k in np.flatnonzero(thin))
    if count <= _MOST_THIN and (is_indexed or not any(map(_is_mix, colors[thin], others))):
        return np.zeros_like(thin)
    raise ValueError(
        f"{count} of its colors fill no area, and may be thin strokes or smoothed edges; "
        f"{_NAME_THEM}."
    )


def from_lossy(codes: Array, classes: Classes) -> LabelMap:
    """Return the pixels that, like all their neighbors, lie near one of the named colors."""
    from scipy.spatial import KDTree

    if classes.names is None:
        raise ValueError(f"it went through lossy compression, which makes up colors; {_NAME_THEM}.")
    keys = {"#000000": None} | {
        as_color((key,) * 3 if isinstance(key, numbers.Integral) else key): key
        for key in classes.names
    }
    named = _channels(np.array([int(color[1:], 16) for color in keys]))
    tree = KDTree(named)
    if tree.query_pairs(2 * _NOISE, p=np.inf):
        raise ValueError(
            "it went through lossy compression, which mixes up classes whose colors are as alike "
            "as those named; export it from the annotation tool as a PNG."
        )
    index, found = _distinct(codes)
    distance, nearest = tree.query(_channels(found), p=np.inf)
    index = np.where((distance <= _NOISE) & (found != CLEAR), nearest, -1)[index]
    labels: list[Any] = [
        key if isinstance(key, numbers.Integral) else None for key in keys.values()
    ]
    table, legend = classes.number(labels, list(keys), list(keys), by=("color", "label"))
    return LabelMap(table[np.where(_is_even(index), index, -1)], legend)


def from_colors(
    codes: Array, classes: Classes, *, blank: int = 0, indices: dict[int, int] | None = None
) -> LabelMap:
    """Return a class for each color but `blank`. `indices` are their places in a palette."""
    index, found = _distinct(codes)
    colors, shown = _channels(found), found != CLEAR
    solid = shown & (_occurs(index, _is_even(index), len(found)) | (found == blank))
    thin = shown & ~solid
    if _is_noisy(index, colors, thin):
        return from_lossy(codes, classes)
    mixes = thin if classes.names else _mixes(colors, thin, solid, indices is not None)
    is_class = shown & ~mixes & (found != blank)
    names = [None if code == CLEAR else f"#{code:06x}" for code in found.tolist()]
    labels = np.cumsum(is_class).tolist() if indices is None else list(map(indices.get, found))
    by = ("color",) if indices is None else ("color", "label")
    table, legend = classes.number(labels, names, names, by=by, is_class=is_class.tolist())
    n_mixed = int(np.count_nonzero(mixes[index])) if mixes.any() and not classes.names else 0
    return LabelMap(table[index], legend, n_mixed=n_mixed)


def color_codes(rgba: Array) -> Array:
    """Return the code of each pixel. A stroke ends where it has half of its opacity."""
    codes = np.ascontiguousarray(rgba).view(">u4")[..., 0] >> 8
    alpha = rgba[..., 3]
    if alpha.min() < 255:
        index, found = _distinct(codes)
        highest = np.zeros(len(found), np.uint8)
        np.maximum.at(highest, index.ravel(), alpha.ravel())
        codes[alpha <= highest[index] // 2] = CLEAR
    return np.asarray(codes)


def gray_edges(gray: Array) -> Bools | None:
    """Return the pixels of smoothed edges in a gray image; None if it went through compression.

    Any gray lies between others, so here an edge's values are those that only occur on slopes.
    """
    from scipy import ndimage

    index, found = _distinct(gray)
    solid = _occurs(index, _is_even(index), len(found))
    edges = np.zeros(gray.shape, bool)
    if np.count_nonzero(~solid) < _FEWEST_STEPS or found[-1] < 2 * _MOST_THIN:
        return edges
    if _is_noisy(index, found.astype(np.int64)[:, None], ~solid):
        return None
    is_extreme = (gray == ndimage.minimum_filter(gray, 3)) | (
        gray == ndimage.maximum_filter(gray, 3)
    )
    if 2 * np.count_nonzero(_occurs(index, is_extreme, len(found))) > len(found):
        return edges
    return np.asarray(~solid[index])
