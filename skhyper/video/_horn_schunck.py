"""The optical flow of Horn and Schunck (1981), from coarse to fine."""

import numpy as np

from skhyper._core import imaging, kernel
from skhyper._core.imaging import Level, Planes, f32

from ._planes import enlarge, pull

ALPHA = 0.5
N_LEVELS = 3
N_WARPS = 3
N_ITERATIONS = 50


@kernel
def _average_neighbors(plane: Planes, line: Planes, out: Planes) -> None:
    """Weigh edge neighbors by 1/6 and corner neighbors by 1/12; the border is repeated."""
    n_rows, n_cols = plane.shape
    middle, right = line[1:], line[2:]
    for i in range(n_rows):
        above, below = max(i - 1, 0), min(i + 1, n_rows - 1)
        for j in range(n_cols):
            middle[j] = plane[above, j] + f32(2) * plane[i, j] + plane[below, j]
        line[0], line[-1] = line[1], line[-2]
        for j in range(n_cols):
            total = line[j] + f32(2) * middle[j] + right[j] - f32(4) * plane[i, j]
            out[i, j] = total * f32(1 / 12)


@kernel
def _iterate(gradient: Planes, offset: Planes, damping: Planes, flow: Planes) -> None:
    _, n_rows, n_cols = flow.shape
    mean, line = np.empty(flow.shape, f32), np.empty(n_cols + 2, f32)
    for _ in range(N_ITERATIONS):
        for axis in range(2):
            _average_neighbors(flow[axis], line, mean[axis])
        for i in range(n_rows):
            for j in range(n_cols):
                down, across = gradient[0, i, j], gradient[1, i, j]
                u, v = mean[0, i, j], mean[1, i, j]
                step = (down * u + across * v + offset[i, j]) * damping[i, j]
                flow[0, i, j], flow[1, i, j] = u - down * step, v - across * step


def horn_schunck_flow(reference: list[Level], frame: list[Level], masks: list[Planes]) -> Planes:
    """Return the flow (2, rows, cols) between two gray pyramids, matched where `masks` are 1."""
    levels = list(zip(reference, frame, masks, strict=True))[:N_LEVELS]
    flow = np.zeros((2, *levels[-1][2].shape), f32)
    for fixed, moving, mask in reversed(levels):
        if flow.shape[1:] != mask.shape:
            flow = enlarge(flow, *mask.shape)
        target, source = imaging.unweighted(fixed.stack)[0], imaging.unweighted(moving.stack)
        for _ in range(N_WARPS):
            moved, seen = pull(source, moving.valid, flow, 1)
            weight = fixed.valid * mask * seen
            # A missing pixel takes the other image's value, so that it makes no edge.
            both = np.where(fixed.valid, target + seen * (moved[0] - target) / 2, moved[0])
            gradient = np.stack(np.gradient(both)) * weight
            offset = (moved[0] - target) * weight - (gradient * flow).sum(axis=0)
            _iterate(gradient, offset, 1 / (ALPHA**2 + (gradient**2).sum(axis=0)), flow)
    return flow
