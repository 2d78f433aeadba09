"""Robust optical flow from several spectral components at once, from coarse to fine.

On each level the components are mixed into the three that agree best between the two images, and
each is divided by what is left of its mismatch. Chemical change and noise both count as mismatch,
so the directions that they occupy have little effect on the motion. All pixels are compared, but
the flow is solved for at every second row and column, which is as fine as they can tell it.
"""

import numpy as np

from skhyper._core import imaging, kernel
from skhyper._core.imaging import Level, Matrix, Planes, f32

from ._planes import correlation, despeckle, enlarge, mixed, pull
from ._relaxation import relax, without_jitter

N_CHANNELS = 3
MAX_WARPS = 5  # on each level
CONVERGED = 0.02  # the root mean square step, in pixels, that ends the finest level
N_ADAPTIVE_LEVELS = 3  # coarser flows are too rough a guess to tell how smooth the motion is
STIFFNESS = 1.0  # the weight of smoothness against the mismatch
N_SAMPLES = 3000  # pixels from which a level's mixture is found
MISMATCH_FLOOR = 0.004  # what interpolation alone leaves, as a share of the variance
OUTLIER = 0.16  # the squared mismatch that halves a pixel's weight, over the expected one
CONTRAST = 0.0025  # keeps the strongest edges from overruling faint texture


def best_mixture(fixed: Planes, moved: Planes, weight: Planes) -> Planes:
    """Return, as rows, the mixtures of channels that correlate best between two stacks."""
    n = len(fixed)
    pair = np.concatenate([fixed, moved]).reshape(2 * n, -1)
    scatter = ((pair * weight.ravel()) @ pair.T).astype(float)
    first, second, cross = scatter[:n, :n], scatter[n:, n:], scatter[:n, n:] + scatter[n:, :n]
    mixture: Matrix = np.eye(n)
    if first.any() and second.any():
        gain = first.trace() / second.trace()
        for _ in range(2):  # the gain is that of the best mixture, which chemistry disturbs least
            mixture = imaging.canonical_mixtures(cross, (first + gain * second) / first.trace())
            best, before = mixture[0], gain
            gain = (abs(best @ first @ best) + 1e-30) / (abs(best @ second @ best) + 1e-30)
            if abs(gain - before) < 0.05 * before:
                break
    out = np.zeros((N_CHANNELS, n), f32)
    out[:n] = mixture[:N_CHANNELS]
    return out


@kernel
def _gains(fixed: Planes, moved: Planes, weight: Planes) -> tuple[Planes, Planes]:
    """Return the factors (channels, 2) that make the mismatch 1, and each channel's trust."""
    gains, trust = np.empty((N_CHANNELS, 2), f32), np.empty(N_CHANNELS, f32)
    for k in range(N_CHANNELS):
        r, first, second = correlation(fixed[k, ::2, ::2], moved[k, ::2, ::2], weight)
        trust[k] = max(r, 0.1)  # the gradient of a weak channel is mostly noise
        scale = trust[k] / np.sqrt(2 * (1 - r) + MISMATCH_FLOOR)
        gains[k, 0], gains[k, 1] = scale / first, scale / second
    return gains, trust


@kernel
def _motion_tensor(fixed: Planes, moved: Planes, gains: Planes) -> Planes:
    """Return the products yy, yx, xx, yt, xt and tt of derivatives, on the flow's half grid."""
    _, n_rows, n_cols = fixed.shape
    mean = np.empty((N_CHANNELS, n_rows + 4, n_cols + 4), f32)
    for k in range(N_CHANNELS):
        a, b = gains[k, 0] / f32(12), gains[k, 1] / f32(12)
        for i in range(n_rows + 4):
            row = min(max(i - 2, 0), n_rows - 1)
            for j in range(n_cols):
                mean[k, i, j + 2] = a * fixed[k, row, j] + b * moved[k, row, j]
            mean[k, i, 0] = mean[k, i, 1] = mean[k, i, 2]
            mean[k, i, -1] = mean[k, i, -2] = mean[k, i, -3]
    d = np.empty((3, N_CHANNELS, n_cols), f32)  # one line's derivatives: down, across and in time
    out = np.empty((6, (n_rows + 1) // 2, (n_cols + 1) // 2), f32)
    lines = np.zeros((3, 6, n_cols + 2), f32)  # the products in the last three lines
    x = np.empty(n_cols + 2, f32)
    for i in range(2 * out.shape[1]):
        for k in range(N_CHANNELS if i < n_rows else 0):
            m, a, b = mean[k], gains[k, 0], gains[k, 1]
            for j in range(n_cols):
                near, far = m[i + 3, j + 2] - m[i + 1, j + 2], m[i + 4, j + 2] - m[i, j + 2]
                d[0, k, j] = f32(8) * near - far
            for j in range(n_cols):
                near, far = m[i + 2, j + 3] - m[i + 2, j + 1], m[i + 2, j + 4] - m[i + 2, j]
                d[1, k, j] = f32(8) * near - far
            for j in range(n_cols):
                d[2, k, j] = b * moved[k, i, j] - a * fixed[k, i, j]
        now, before, first = i % 3, (i + 2) % 3, (i + 1) % 3
        for p, (u, v) in enumerate(((0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2))):
            for j in range(n_cols):
                total = d[u, 0, j] * d[v, 0, j] + d[u, 1, j] * d[v, 1, j]
                lines[now, p, j + 1] = total + d[u, 2, j] * d[v, 2, j]
            if i % 2:
                for j in range(n_cols + 2):
                    x[j] = lines[first, p, j] + f32(2) * lines[before, p, j] + lines[now, p, j]
                for j in range(out.shape[2]):
                    out[p, i // 2, j] = (x[2 * j] + f32(2) * x[2 * j + 1] + x[2 * j + 2]) / f32(16)
    return out


@kernel
def _weigh(tensor: Planes, expected: float, seen: Planes, inlier: Planes) -> None:
    """Scale the tensor by each pixel's weight; `inlier` gets the part that its mismatch sets."""
    n_rows, n_cols = seen.shape
    limit, weight = f32(OUTLIER * expected), np.empty(n_cols, f32)
    for i in range(n_rows):
        for j in range(n_cols):
            inlier[i, j] = limit / (limit + tensor[5, i, j])
            contrast = f32(1) + f32(CONTRAST) * (tensor[0, i, j] + tensor[2, i, j])
            weight[j] = seen[i, j] * inlier[i, j] / contrast
        for p in range(5):
            for j in range(n_cols):
                tensor[p, i, j] *= weight[j]


def _refine(fixed: Level, moving: Level, mask: Planes, flow: Planes, level: int) -> Planes:
    """Return a better flow on the half grid of one level."""
    known, step = fixed.valid * mask**2, max(1, min(mask.size // N_SAMPLES, len(mask) // 8))
    moved, seen = pull(moving.detail, moving.valid, enlarge(flow, *mask.shape), step)
    mixture = best_mixture(fixed.detail[:, ::step], moved, seen * known[::step])
    target, source = mixed(mixture, fixed.detail), mixed(mixture, moving.detail)
    inlier = np.ones_like(flow[0])
    for _ in range(MAX_WARPS):
        moved, seen = pull(source, moving.valid, enlarge(flow, *mask.shape), 1)
        seen = seen[::2, ::2] * known[::2, ::2]
        gains, trust = _gains(target, moved, seen * inlier)
        tensor = _motion_tensor(target, moved, gains)
        tensor[5:] = imaging.blur(tensor[5:], 1)  # or noise alone would make outliers
        _weigh(tensor, float(trust @ trust), seen, inlier)
        # A large mismatch is mostly noise, which averages out over pixels; a small one is mostly
        # systematic. For its size, the first calls for less smoothing.
        stiffness = STIFFNESS / min(1 + 15 * (1 - float(trust[0])), 3)
        relaxed = relax(tensor, flow, seen, stiffness, adapt=level < N_ADAPTIVE_LEVELS)
        before, flow = flow, despeckle(relaxed)
        change = (flow - before).ravel()  # in steps of two pixels
        if change @ change < (CONVERGED if level else CONVERGED / 2) ** 2 * len(change):
            break
    return flow


def spectral_flow(reference: list[Level], frame: list[Level], masks: list[Planes]) -> Planes:
    """Return the flow (2, rows, cols) between two pyramids, matched where `masks` are 1."""
    flow = np.zeros((2, *masks[-1][::2, ::2].shape), f32)
    for level, mask in reversed(list(enumerate(masks))):
        flow = _refine(reference[level], frame[level], mask, flow, level)
        flow = enlarge(flow if level else without_jitter(flow), *mask.shape)
    return flow
