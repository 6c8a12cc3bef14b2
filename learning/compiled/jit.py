"""The decorators of compiled kernels, and the few intrinsics that kernels call.

Import a kernel from its own module: `cache._digest` does not follow re-exports, so the cache would serve stale callees.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from .cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(**options: Any) -> Callable[[F], F]:
    """A decorator that compiles on first use and caches on disk. A kernel releases the GIL and checks no bounds."""

    def decorate(function: F) -> F:
        dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
        dispatcher._cache = KernelCache(function)
        return cast(F, dispatcher)

    return decorate


kernel = compiled()
# For kernels that allocate nothing: without reference counts, passing and slicing arrays is free.
kernel_no_alloc = compiled(_nrt=False)
# The same, and free to reorder sums, which lets a loop use vector instructions.
vector_kernel = compiled(_nrt=False, fastmath=True)
# For kernels that only other kernels call. They compile sooner without a way in from Python, and crash if given one.
helper_kernel = compiled(_nrt=False, no_cpython_wrapper=True)
# The same, for those that are small or take large structs, and so are always inlined.
inline_kernel = compiled(_nrt=False, no_cpython_wrapper=True, forceinline=True)


def kernel_or_python(function: F) -> F:
    """For a function that stays plain Python, and that is an `inline_kernel` where a kernel calls it."""
    dispatcher: Any = inline_kernel(function)
    vars(function).update(_dispatcher=dispatcher, _numba_type_=dispatcher._numba_type_)
    return function


# Widens a whole number in a kernel, or numba would compile the callee once for each width and each constant.
as_int64 = cast(Callable[[Any], int], np.int64)
lowest_bit = cast(Callable[[Any], int], trailing_zeros)


@intrinsic
def _select(_context: Any, _condition: Any, _first: Any, _second: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return numba.int64(numba.boolean, numba.int64, numba.int64), lower


# `first if condition else second`, for a condition that is a toss-up. LLVM would turn any other spelling into a branch.
select = cast(Callable[[Any, int, int], int], _select)


@intrinsic
def _prefetch(_context: Any, _address: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, word = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        to_read, kept_near, as_data = word(0), word(3), word(1)
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [pointer, to_read, kept_near, as_data])

    return numba.void(numba.int64), lower


# Asks the processor to load the cache line at an address. Any address will do: one that is not mapped is ignored.
prefetch_line = cast(Callable[[int], None], _prefetch)
