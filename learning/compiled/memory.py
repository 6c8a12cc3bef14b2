"""Raw memory for kernels, so that each device can grow by itself without a return to Python."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from .jit import compiled

calloc: Any = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
free: Any = types.ExternalFunction("free", types.void(types.int64))

# For kernels that only other kernels call. They compile sooner without a way in from Python, and crash if given one.
inner = compiled(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


def _array_at(_typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """`array_at(address, shape, dtype)`: numba's `carray`, which kernels without reference counts cannot call."""
    lengths = types.UniTuple(types.int64, len(shape))
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, sizes = context.make_array(kind)(context, builder), cgutils.unpack_tuple(builder, arguments[1])
        strides = [context.get_constant(types.intp, kind.dtype.bitwidth // 8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(array, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return kind(types.int64, lengths, dtype), generate


array_at: Any = intrinsic(_array_at)
