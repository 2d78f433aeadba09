"""Sums of a video's maps over the pixels that all its frames show, kept up as frames arrive."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from skhyper._core import Bools, Floats, valid_pixels

PIXELS_AT_ONCE = 1 << 14
Columns = Callable[[Floats], Floats]


class Sums(TypedDict):
    """For each frame, the number of pixels and then the sum of each column."""

    area: Bools  # the same pixels in every frame, or lost ones would show up as a trend
    in_area: Floats
    in_frame: Floats  # over all the valid pixels, for a frame that shows none of the area


def sum_over(maps: Floats, area: Bools, columns: Columns) -> Floats:
    """Return for each frame the count of valid pixels in an area, and the sums of `columns`."""
    pixels, parts = np.flatnonzero(area), []
    step = max(1, PIXELS_AT_ONCE // max(len(pixels), 1))
    for first in range(0, len(maps), step):
        picked = maps[first : first + step].reshape(-1, area.size, maps.shape[-1]).take(pixels, 1)
        valid = valid_pixels(picked)
        picked[~valid] = 0
        sums = valid[:, None].astype(float) @ columns(picked).astype(float)
        parts.append(np.column_stack([valid.sum(axis=1), sums[:, 0]]))
    return np.concatenate(parts)


def _mostly_there(counts: Floats) -> Bools:
    """Tell which frames set the area; one broken frame must not shrink it for all the others."""
    return counts >= (np.median(counts[counts > 0]) / 2 if counts.any() else 1)


def updated(sums: Sums | None, maps: Floats, columns: Columns) -> Sums:
    """Return the sums of all `maps`, given those of the first frames.

    Of the earlier frames only the pixels that now leave the area are read, so each at most once.
    """
    area, n = np.ones(maps.shape[1:3], bool), 0 if sums is None else len(sums["in_frame"])
    in_frame = sum_over(maps[n:], area, columns)
    if sums is not None:
        if in_frame.shape[1] != sums["in_frame"].shape[1]:  # the model has gained a component
            return updated(None, maps, columns)
        in_frame = np.concatenate([sums["in_frame"], in_frame])
        area = sums["area"]
    counted = _mostly_there(in_frame[:, 0])
    if (counted[:n] != _mostly_there(in_frame[:n, 0])).any():
        return updated(None, maps, columns)
    for k in n + np.flatnonzero(counted[n:]):
        area = area & valid_pixels(maps[k])
    in_area = sum_over(maps[n:], area, columns)
    if sums is not None:
        leaving = sum_over(maps[:n], sums["area"] & ~area, columns)
        in_area = np.concatenate([sums["in_area"] - leaving, in_area])
    return Sums(area=area, in_area=in_area, in_frame=in_frame)


def means(sums: Sums) -> Floats:
    """Return the mean of each column in each frame; NaN for a frame with no valid pixel."""
    chosen = np.where(sums["in_area"][:, :1] > 0, sums["in_area"], sums["in_frame"])
    return np.asarray(chosen[:, 1:] / np.where(chosen[:, :1] > 0, chosen[:, :1], np.nan))
