"""One frame against the reference: its motion, and the frame morphed back."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skhyper._core import Bools, Floats, Ints, imaging, kernel, run_parallel
from skhyper._core.imaging import Planes, f32, fill_pixels

from ._features import GrayFeatures, SpectralFeatures
from ._holons import MATCHED, MIN_AREA, Pair, hidden_pixels, holon_flows
from ._horn_schunck import horn_schunck_flow
from ._planes import tasks
from ._spectral_flow import spectral_flow

BLANK = "are blank or missing, so their flow and all their pixels are NaN."
UNMATCHED = (
    "share too little texture with the reference, in a holon or as a whole, so their flow and "
    "pixels are NaN there. Try a reference nearer in time, or other holons; for a sample that "
    "does not move, VideoModel takes motion='passthrough'."
)


@kernel
def is_blank(frame: Floats) -> bool:
    """Tell whether all the valid pixels of a frame, if there are any, have the same spectrum."""
    first = (-1, -1)
    for i in range(frame.shape[0]):
        for j in range(frame.shape[1]):
            missing = differs = False
            for b in range(frame.shape[2]):
                missing |= not abs(frame[i, j, b]) < np.inf
                differs |= frame[i, j, b] != frame[first[0], first[1], b]
            if not missing and first[0] < 0:
                first = (i, j)
            elif not missing and differs:
                return False
    return True


def without(frame: Floats, fill: Bools) -> Floats:
    """Return the frame with NaN for its fill, unless nothing else in it could be followed."""
    if not fill.any():
        return frame
    masked = frame.copy()
    masked[fill] = np.nan
    return frame if is_blank(masked) else masked


def good_part(frame: Floats, good: Bools) -> Floats:
    """Return the bands of a frame that are not flagged bad."""
    return frame if good.all() else frame.compress(good, axis=-1)


def intensity(frame: Floats) -> Floats:
    """Return the mean of each pixel's bands; NaN for a missing pixel."""
    n_bands = frame.shape[2]
    with np.errstate(invalid="ignore", over="ignore"):
        mean = frame.reshape(-1, n_bands) @ np.full(n_bands, 1 / n_bands, frame.dtype)
    return np.where(np.isfinite(mean), mean, np.nan).reshape(frame.shape[:2])


class Motion(NamedTuple):
    """The motion of one frame."""

    flow: Planes  # (rows, cols, 2); NaN where it is unknown
    lost: Bools  # pixels that are not to be morphed, such as those behind another holon
    problem: str = ""

    def morph(self, frame: Floats, out: Floats | None = None, good: Bools | None = None) -> Floats:
        """Return the frame on the grid of the reference, with NaN for the lost pixels."""
        positions = np.indices(self.lost.shape, float)
        positions += self.flow.transpose(2, 0, 1)
        np.copyto(positions[0], np.nan, where=self.lost)
        out = np.empty(frame.shape, frame.dtype) if out is None else out

        def warp(rows: slice) -> None:
            table = out[rows].reshape(-1, frame.shape[2])
            imaging.warp(frame, positions[:, rows].reshape(2, -1), table, good=good)

        run_parallel(warp, tasks(out))
        return out


class Tracker:
    """Finds the motion of any frame: by Horn and Schunck on `gray_bands`, or else spectrally."""

    def __init__(self, reference: Floats, good: Bools, gray_bands: Ints | None) -> None:
        self.good, self.reference = good, good_part(reference, good)
        self.gray = (
            None if gray_bands is None else np.searchsorted(np.flatnonzero(good), gray_bands)
        )
        self.solve = spectral_flow if gray_bands is None else horn_schunck_flow
        self.fill = fill_pixels(self.reference)
        self.features = self._features(without(self.reference, self.fill))

    def _features(self, image: Floats) -> Callable[[Floats], Pair]:
        return SpectralFeatures(image) if self.gray is None else GrayFeatures(image, self.gray)

    @cached_property
    def _features_with_fill(self) -> Callable[[Floats], Pair]:
        return self._features(self.reference)

    def _follow(self, pair: Pair, holons: Ints) -> Motion:
        flow, matches = holon_flows(self.solve, pair, holons)
        hidden, unmatched = hidden_pixels(pair, holons, flow), matches < MATCHED
        unmatched[0] &= len(matches) == 1  # a plain background stands still
        if unmatched.any():
            flow[:, unmatched[holons]] = np.nan
        return Motion(np.stack(list(flow), axis=-1), hidden, UNMATCHED * bool(unmatched.any()))

    def __call__(self, frame: Floats, holons: Ints) -> Motion:
        """Return the motion from the reference to the frame; `holons` are numbered from 0."""
        frame = good_part(frame, self.good)
        blank, lines = is_blank(frame), zip(frame, self.reference, strict=True)
        if blank or all(np.array_equal(a, b, equal_nan=True) for a, b in lines):
            flow = np.full((*holons.shape, 2), np.nan if blank else 0, f32)
            return Motion(flow, np.zeros(holons.shape, bool), BLANK * blank)
        fill = fill_pixels(frame)
        motion = self._follow(self.features(without(frame, fill)), holons)
        # A constant area that has moved can be the surround of plain objects, and their outline.
        if motion.problem and min(map(np.sum, (fill, self.fill, fill ^ self.fill))) >= MIN_AREA:
            return self._follow(self._features_with_fill(frame), holons)
        return motion
