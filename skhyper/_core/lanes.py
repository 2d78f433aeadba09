"""A vector register as a value inside kernels.

The compiler vectorizes long loops by itself, but it does not keep a short row of sums in
registers across a loop, which is all that a matrix product does. LLVM maps these vectors onto
whatever the processor has. Indices are flat, into C-contiguous arrays, and are not checked.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

from ._kernel import kernel
from ._types import Array, Floats

# Numba keys its cache by the same features, so a cached kernel always agrees with this width.
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
LANE_BYTES: int = 64 if "+avx512f" in _FEATURES else 32


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Return zeros that start on a cache line, since a vector across two costs two loads."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of a vector of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count: int = LANE_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at ``array.flat[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, array, *args)
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a vector from ``array.flat[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, types.intp, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_: Any, total: Any, lanes: Any, array: Any, index: Any) -> Any:
    """Return ``total + lanes * array.flat[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = builder.load(_address(context, builder, array, *args[2:]))
        blank = ir.Constant(args[0].type, ir.Undefined)
        first = builder.insert_element(blank, scalar, ir.Constant(ir.IntType(32), 0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), total.count), None)
        spread = builder.shuffle_vector(first, blank, everywhere)
        product = builder.fmul(args[1], spread, flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, lanes, array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching ``array.flat[index]`` into cache; an index past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        address = builder.bitcast(_address(context, builder, array, *args), pointer)
        builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, types.intp), generate


@kernel
def dot_four(pixels: Floats, pixel: int, rows: Floats, first: int) -> tuple[Any, Any, Any, Any]:
    """Multiply a pixel by four of `rows`, inside a kernel; a missing one gives nothing finite."""
    a = b = c = d = pixels.dtype.type(0)
    for band in range(pixels.shape[1]):
        value = pixels[pixel, band]
        a += value * rows[first, band]
        b += value * rows[first + 1, band]
        c += value * rows[first + 2, band]
        d += value * rows[first + 3, band]
    return a, b, c, d
