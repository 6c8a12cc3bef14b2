"""The decorators of compiled kernels, and the few intrinsics that kernels call.

Import a kernel from its own module: `cache._digest` does not follow re-exports, so the cache would serve stale callees.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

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
