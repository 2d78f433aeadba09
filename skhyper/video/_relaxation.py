"""The smoothness of a flow, and the linear system that weighs it against the images.

What is penalized is not the slope of the flow but its departure from the slope nearby, so that
stretching and turning cost nothing. A link is the weight of that penalty between a pixel and the
next one down or across.
"""

import numpy as np

from skhyper._core import imaging, kernel
from skhyper._core.imaging import Planes, f32

KINK = 0.05  # a departure, in pixels per pixel, from which the penalty grows only linearly
TEAR = 0.2  # a slope that is more likely the edge of an object than a stretch
ROUGH = 0.15  # where the departures are smaller than this, the links are made stronger
SMOOTHEST = 0.02  # added to the departures, which limits that strength
NEARBY = (1, 2, 4)  # the steps of the blur that gives the slope nearby
JITTER = 0.05  # detail of the flow, in pixels, that is more likely noise than motion
N_SWEEPS = 20
MAX_STEP = 1.5  # the linearization holds no further
UNSEEN = 0.01  # the weight of a pixel that has nothing to match


@kernel
def _slopes(flow: Planes, seen: Planes) -> tuple[Planes, Planes]:
    """Return the flow's slopes down, then across, and a `weighted` stack of them to average."""
    _, n_rows, n_cols = flow.shape
    slopes, stack = np.zeros((4, n_rows, n_cols), f32), np.empty((5, n_rows, n_cols), f32)
    for i in range(n_rows):
        upper = min(i, n_rows - 2)
        for c in range(2):
            for j in range(n_cols):
                slopes[c, i, j] = flow[c, upper + 1, j] - flow[c, upper, j]
            for j in range(n_cols - 1):
                slopes[c + 2, i, j] = flow[c, i, j + 1] - flow[c, i, j]
            slopes[c + 2, i, -1] = slopes[c + 2, i, -2]
        for j in range(n_cols):
            a, b, e, d = slopes[0, i, j], slopes[1, i, j], slopes[2, i, j], slopes[3, i, j]
            tear = f32(1) + (a * a + b * b + e * e + d * d) * f32(TEAR**-2)
            stack[4, i, j] = (seen[i, j] + f32(UNSEEN)) / (tear * tear)
        for p in range(4):
            for j in range(n_cols):
                stack[p, i, j] = slopes[p, i, j] * stack[4, i, j]
    return slopes, stack


@kernel
def _links(slopes: Planes, nearby: Planes, stiffness: float) -> tuple[Planes, Planes]:
    """Turn slopes into departures, in place; return the links, and the squared departures."""
    _, n_rows, n_cols = slopes.shape
    links, squares = np.empty((2, n_rows, n_cols), f32), np.zeros((n_rows, n_cols), f32)
    for i in range(n_rows):
        for p in range(4):
            for j in range(n_cols):
                slopes[p, i, j] -= nearby[p, i, j] / nearby[4, i, j]
        for axis in range(2):
            for j in range(n_cols):
                square = slopes[2 * axis, i, j] ** 2 + slopes[2 * axis + 1, i, j] ** 2
                squares[i, j] += square
                links[axis, i, j] = f32(stiffness) / np.sqrt(f32(1) + square * f32(KINK**-2))
    links[0, -1] = links[1, :, -1] = 0
    return links, squares


@kernel
def _sweep(system: Planes, links: Planes, now: Planes, before: Planes, n: int, gain: float) -> None:
    """Overwrite `before` with one Jacobi step from `now`; planes are flat, with a margin of `n`."""
    u, v, u_out, v_out = now[0], now[1], before[0, n:], before[1, n:]
    u_left, u_right, u_down = u[n - 1 :], u[n + 1 :], u[2 * n :]
    v_left, v_right, v_down = v[n - 1 :], v[n + 1 :], v[2 * n :]
    up, down, left, right = links[0], links[0, n:], links[1, n - 1 :], links[1, n:]
    for j in range(system.shape[1]):
        p = up[j] * u[j] + down[j] * u_down[j] + left[j] * u_left[j] + right[j] * u_right[j]
        q = up[j] * v[j] + down[j] * v_down[j] + left[j] * v_left[j] + right[j] * v_right[j]
        p, q = p + system[3, j], q + system[4, j]
        u_out[j] += f32(gain) * (system[0, j] * p + system[1, j] * q - u_out[j])
        v_out[j] += f32(gain) * (system[1, j] * p + system[2, j] * q - v_out[j])


@kernel
def _system(tensor: Planes, links: Planes, departures: Planes, n: int) -> tuple[Planes, Planes]:
    """Return each pixel's inverse 2 x 2 matrix and right-hand side, and the links with a margin."""
    size = tensor.shape[1]
    system = np.empty((5, size), f32)
    padded, forces = np.zeros((2, size + n), f32), np.zeros((2, size + n), f32)
    up, down, left, right = padded[0], padded[0, n:], padded[1, n - 1 :], padded[1, n:]
    for j in range(size):
        down[j], right[j] = links[0, j], links[1, j]
    for j in range(size):
        yy, yx, xx = tensor[0, j], tensor[1, j], tensor[2, j]
        hold = up[j] + down[j] + left[j] + right[j] + f32(1e-3)
        inverse = f32(1) / (max(yy * xx - yx * yx, f32(0)) + hold * (yy + xx + hold))
        system[0, j], system[1, j] = (xx + hold) * inverse, -yx * inverse
        system[2, j] = (yy + hold) * inverse
    from_up, to_down = forces[0], forces[0, n:]
    from_left, to_right = forces[1, n - 1 :], forces[1, n:]
    for c in range(2):
        for j in range(size):
            to_down[j], to_right[j] = down[j] * departures[c, j], right[j] * departures[c + 2, j]
        for j in range(size):
            pull = to_down[j] - from_up[j] + to_right[j] - from_left[j]
            system[3 + c, j] = pull - tensor[3 + c, j]
    return system, padded


@kernel
def _solve(system: Planes, links: Planes, n: int, flow: Planes) -> Planes:
    """Return the flow plus the solution; Chebyshev's weights speed up the sweeps."""
    size, flow = flow.shape[1], flow.copy()
    now, before = np.zeros((2, size + 2 * n), f32), np.zeros((2, size + 2 * n), f32)
    radius, gain = (1 - 2.5 / N_SWEEPS**2) ** 2, 1.0
    for sweep in range(N_SWEEPS):
        _sweep(system, links, now, before, n, gain)
        now, before = before, now
        gain = 1 / (1 - radius * (gain / 4 if sweep else 0.5))
    for c in range(2):
        last, previous = now[c, n:], before[c, n:]
        for j in range(size):  # the mean of two sweeps cancels their checkerboard
            step = (last[j] + previous[j]) * f32(0.5)
            flow[c, j] += min(max(step, f32(-MAX_STEP)), f32(MAX_STEP))
    return flow


def relax(tensor: Planes, flow: Planes, seen: Planes, stiffness: float, adapt: bool) -> Planes:
    """Return the flow that minimizes the linearized mismatch plus the penalty.

    With `adapt`, the penalty grows where the motion has proved smooth.
    """
    departures, stack = _slopes(flow, seen)
    links, squares = _links(departures, imaging.blur(stack, *NEARBY), stiffness)
    if adapt:
        stack = np.array([squares * seen, seen + f32(UNSEEN)])
        (total, count), nearby = stack.sum(axis=(1, 2)), imaging.blur(stack, *NEARBY)
        roughness = np.sqrt((nearby[0] / nearby[1] + total / count) / 2)
        links *= 1 + (ROUGH / (roughness + SMOOTHEST)) ** 2
    *terms, flat = (x.reshape(len(x), -1) for x in (tensor, links, departures, flow))
    system, links = _system(terms[0], terms[1], terms[2], flow.shape[2])
    return _solve(system, links, flow.shape[2], flat).reshape(flow.shape)


def without_jitter(flow: Planes) -> Planes:
    """Remove the flow's fine detail where that is faint; filtering twice spares its curvature."""
    detail = flow - imaging.smooth(flow, 1, 2, 3)
    detail -= imaging.smooth(detail, 1, 2, 3)
    power = imaging.smooth((detail**2).sum(axis=0, keepdims=True), 1, 2, 3) / f32(JITTER**2)
    return np.asarray(flow - detail / (1 + power**2))
