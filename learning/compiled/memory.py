"""Raw memory for kernels, so that each device can grow by itself without a return to Python."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable
from numpy.typing import DTypeLike, NDArray

from .arrays import Bytes
from .jit import as_int64, inline_kernel, kernel_no_alloc, prefetch_line

_CACHE_LINE_BYTES = 64
_calloc: Any = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
free: Any = types.ExternalFunction("free", types.void(types.int64))


def view(memory: Any, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array over memory that something else owns: a buffer in Python, and an address in a kernel.

    It stands in for numba's `carray`, which kernels without reference counts cannot call.
    """
    return np.ndarray(shape, dtype, memory, offset)


@type_callable(view)
def _type_view(_context: Any) -> Any:
    return lambda memory, offset, shape, dtype: types.Array(dtype.dtype, len(shape), "C")


@lower_builtin(view, types.Integer, types.Integer, types.BaseTuple, types.Any)
def _lower_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, given = signature.return_type, signature.args
    wanted = types.intp, types.intp, types.UniTuple(types.intp, kind.ndim)
    address, offset, shape = (context.cast(builder, *each) for each in zip(arguments, given, wanted, strict=False))
    array, sizes = context.make_array(kind)(context, builder), cgutils.unpack_tuple(builder, shape)
    strides = [context.get_constant(types.intp, kind.dtype.bitwidth // 8)]
    for size in sizes[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.inttoptr(builder.add(address, offset), array.data.type)
    context.populate_array(array, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@inline_kernel
def allocate(size_bytes: int) -> int:
    """The address of so many zero bytes."""
    address = _calloc(size_bytes, 1)
    if not address:
        raise MemoryError("no memory is left for a device")
    return address


@inline_kernel
def copy(target: int, source: int, size_bytes: int) -> None:
    """Copy between two addresses."""
    written, read = view(target, 0, (size_bytes,), np.uint8), view(source, 0, (size_bytes,), np.uint8)
    for at in range(size_bytes):
        written[at] = read[at]


@inline_kernel
def prefetch(address: int, size_bytes: int) -> None:
    """Begin to load memory that will soon be read. A fleet's devices do not fit in the processor's cache."""
    for line in range(address, address + size_bytes, _CACHE_LINE_BYTES):
        prefetch_line(line)


@kernel_no_alloc
def copy_in(block: Bytes) -> int:
    """Put a block in raw memory, and return its address."""
    address = allocate(len(block))
    copy(address, as_int64(block.ctypes.data), len(block))
    return address
