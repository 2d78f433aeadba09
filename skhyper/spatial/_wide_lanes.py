"""Vectors of float64 that are read from and written to arrays of either float type.

They complement ``skhyper._core.lanes``: indices are flat and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from skhyper._core import lanes

_WIDE = lanes.Lanes(types.float64)
WIDTH: int = _WIDE.count


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    vector = ir.VectorType(context.get_value_type(array_type.dtype), WIDTH)
    return builder.bitcast(first, vector.as_pointer()), vector


@intrinsic  # type: ignore[untyped-decorator]
def load_wide(_: Any, array: Any, index: Any) -> Any:
    """Return `WIDTH` values from ``array.flat[index]`` on, as float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, _ = _vector_at(context, builder, array, *args)
        return builder.fpext(builder.load(address, align=1), context.get_value_type(_WIDE))

    return _WIDE(array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_wide(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a vector of float64 from ``array.flat[index]`` on, in the type of the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, vector = _vector_at(context, builder, array, *args[:2])
        builder.store(builder.fptrunc(args[2], vector), address, align=1)

    return types.void(array, types.intp, lanes), generate
