"""Move planes along a flow, and filter the flow. Both have the shape (channels, rows, cols)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skhyper._core import Array, imaging, kernel
from skhyper._core.imaging import Level, Planes, f32

VALUES_PER_TASK = 1 << 19


def tasks(array: Array) -> list[slice]:
    """Cut the first axis of an array into parts that are each worth a turn of a thread."""
    step = max(1, VALUES_PER_TASK * len(array) // array.size)
    return [slice(first, first + step) for first in range(0, len(array), step)]


def mixed(mixture: Planes, planes: Planes) -> Planes:
    """Return the sums of some planes that the rows of `mixture` weigh."""
    return (mixture @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


@kernel
def enlarge(flow: Planes, n_rows: int, n_cols: int) -> Planes:
    """Return a flow on the next finer level of the pyramid, in that level's pixels."""
    out, line = np.empty((2, n_rows, n_cols), f32), np.empty(flow.shape[2] + 1, f32)
    for c in range(2):
        for i in range(n_rows):
            for j in range(flow.shape[2]):
                line[j] = flow[c, i // 2, j] + flow[c, min((i + 1) // 2, flow.shape[1] - 1), j]
            line[-1] = line[-2]
            for j in range(n_cols):
                out[c, i, j] = f32(0.5) * (line[j // 2] + line[(j + 1) // 2])
    return out


@intrinsic  # type: ignore[untyped-decorator]
def _patch_sum(_: Any, array: Any, start: Any, step: Any, down: Any, across: Any) -> Any:
    """Return the weighted sum of the 4 x 4 values from ``array.flat[start]`` on, unchecked.

    Each row is one vector. numba does not vectorize so short a loop, and takes three times as long.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row, fast = ir.VectorType(ir.FloatType(), 4), ["reassoc", "contract", "nsz"]

        def vector(values: list[Any]) -> Any:
            packed = row(None)
            for lane, value in enumerate(values):
                packed = builder.insert_element(packed, value, cgutils.int32_t(lane))
            return packed

        data, at, total = context.make_array(array)(context, builder, args[0]).data, args[1], row(0)
        for weight in cgutils.unpack_tuple(builder, args[3]):
            four = builder.load(builder.bitcast(builder.gep(data, [at]), row.as_pointer()), align=4)
            term = builder.fmul(four, vector([weight] * 4), flags=fast)
            total, at = builder.fadd(total, term, flags=fast), builder.add(at, args[2])
        total = builder.fmul(total, vector(cgutils.unpack_tuple(builder, args[4])))
        kind = ir.FunctionType(row.element, [row.element, row])
        add = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fadd.v4f32")
        return builder.call(add, [row.element(0), total], fastmath=fast)

    return types.float32(array, types.intp, types.intp, down, across), generate


@kernel
def _cubic(position: np.float32, size: int) -> tuple[np.int32, Any, Any, Any, Any]:
    """Return the first of four pixels around a position, and Keys' weights (a = -0.75) of them.

    The four stay within `size`, and the outermost pixel takes the weight of those beyond it.
    """
    low = min(np.floor(position), f32(size - 2))
    t, s = position - low, f32(1) - (position - low)
    a, b = f32(-0.75) * t * s * s, (f32(1.25) * t - f32(2.25)) * t * t + f32(1)
    d = f32(-0.75) * s * t * t
    c, first = f32(1) - a - b - d, np.int32(low - f32(1))
    if low < 1:
        return np.int32(0), a + b, c, d, f32(0)
    if low > size - 3:
        return np.int32(size - 4), f32(0), a, b, c + d
    return first, a, b, c, d


@kernel
def pull(planes: Planes, valid: Planes, flow: Planes, step: int) -> tuple[Planes, Planes]:
    """Sample planes bicubically along a flow; also return `valid` there, or 0 out of view.

    Only every `step`-th row is sampled. Bilinear sampling would blur by an amount that depends on
    the flow, and so bias it.
    """
    n_channels, n_rows, n_cols = planes.shape
    if min(n_rows, n_cols) < 4:
        raise ValueError("Bicubic sampling needs four rows and columns.")
    seen = np.empty(valid[::step].shape, f32)
    out = np.empty((n_channels, *seen.shape), f32)
    w, at = np.empty((2, 5, n_cols), f32), np.empty((2, 2, n_cols), np.uint32)
    for i in range(len(seen)):
        for a, (size, first, slope) in enumerate(((n_rows, i * step, 0), (n_cols, 0, 1))):
            for j in range(n_cols):
                wanted = f32(first) + f32(slope) * f32(np.int32(j)) + flow[a, i * step, j]
                x = min(wanted, f32(size - 1)) if wanted > 0 else f32(0)
                at[a, 0, j], w[a, 0, j], w[a, 1, j], w[a, 2, j], w[a, 3, j] = _cubic(x, size)
                at[a, 1, j], w[a, 4, j] = np.int32(x + f32(0.5)), abs(x - wanted)
        for j in range(n_cols):
            inside = max(f32(1) - w[0, 4, j] - w[1, 4, j], f32(0))
            seen[i, j] = inside * valid[at[0, 1, j], at[1, 1, j]]
            down = w[0, 0, j], w[0, 1, j], w[0, 2, j], w[0, 3, j]
            across = w[1, 0, j], w[1, 1, j], w[1, 2, j], w[1, 3, j]
            start = np.intp(at[0, 0, j]) * n_cols + np.intp(at[1, 0, j])
            for c in range(n_channels):
                out[c, i, j] = _patch_sum(planes, start + c * valid.size, n_cols, down, across)
    return out, seen


@kernel
def correlation(first: Planes, second: Planes, weight: Planes) -> tuple[float, float, float]:
    """Return the weighted correlation of two flat planes around 0, and their root mean squares."""
    aa = bb = ab = total = f32(0)
    for i in range(weight.shape[0]):
        for j in range(weight.shape[1]):
            a, b, w = first[i, j], second[i, j], weight[i, j]
            aa, bb, ab, total = aa + w * a * a, bb + w * b * b, ab + w * a * b, total + w
    if min(aa, bb) <= 1e-10 * total:
        return 0.0, np.inf, np.inf
    spreads = np.sqrt(float(aa) / total), np.sqrt(float(bb) / total)
    return min(ab / total / (spreads[0] * spreads[1]), 1.0), spreads[0], spreads[1]


def agreement(fixed: Level, moving: Level, flow: Planes, mask: Planes, enough: float) -> float:
    """Return the highest correlation of detail that a flow achieves in the first three planes."""
    moved, seen = pull(imaging.blur(moving.detail[:3], 1), moving.valid, flow, 2)
    pairs = list(zip(imaging.blur(fixed.detail[:3], 1)[:, ::2].copy(), moved, strict=True))
    weight = seen * fixed.valid[::2] * mask[::2]
    best = max(correlation(a, b, weight)[0] for a, b in pairs)
    if best >= enough:
        return best
    # A few spikes can hide the match of the values, but not that of their signs.
    signs = ([x / (np.abs(x) + f32(0.01)) for x in pair] for pair in pairs)
    return max(best, *(correlation(a, b, weight)[0] for a, b in signs))


@kernel
def _median_of_five(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@kernel
def despeckle(planes: Planes) -> Planes:
    """Return the median of five values down each column, then of five along each row."""
    n_channels, n_rows, n_cols = planes.shape
    out, x = np.empty_like(planes), np.empty(n_cols + 4, f32)
    for c in range(n_channels):
        p = planes[c]
        for i in range(n_rows):
            a, b, d, e = (
                max(i - 2, 0),
                max(i - 1, 0),
                min(i + 1, n_rows - 1),
                min(i + 2, n_rows - 1),
            )
            for j in range(n_cols):
                x[j + 2] = _median_of_five(p[a, j], p[b, j], p[i, j], p[d, j], p[e, j])
            x[0] = x[1] = x[2]
            x[-1] = x[-2] = x[-3]
            for j in range(n_cols):
                out[c, i, j] = _median_of_five(x[j], x[j + 1], x[j + 2], x[j + 3], x[j + 4])
    return out
