"""The decorators of compiled kernels, and the few intrinsics that kernels call.

Import a kernel from its own module: `_digest` does not follow re-exports, so the cache would serve stale callees.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import config
from numba.cpython.unsafe.numbers import trailing_zeros

F = TypeVar("F", bound=Callable[..., Any])
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import \(?([\w, ]*)", re.MULTILINE)
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or _USER_CACHE / "collstream" / "kernels")
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _digest(source: Path) -> str:
    """A hash of a module and of all of ours that it imports, which names its cache.

    numba watches only a kernel's own file, so after an upgrade it would keep running the old code of its callees.
    """
    text = source.read_text(encoding="utf-8")
    digest = hashlib.sha256(text.encode())
    for dots, module, names in _RELATIVE_IMPORT.findall(text):
        base = source.parents[len(dots) - 1].joinpath(*module.split("."))
        for path in [base / name.strip() for name in names.split(",")] if base.is_dir() else [base]:
            if path.with_suffix(".py").is_file():
                digest.update(_digest(path.with_suffix(".py")).encode())
    return digest.hexdigest()[:16]


def compiled(**options: Any) -> Callable[[F], F]:
    """A decorator that compiles on first use and caches on disk. A kernel releases the GIL and checks no bounds."""

    def decorate(function: F) -> F:
        settings: Any = config
        before, settings.CACHE_DIR = settings.CACHE_DIR, str(_CACHE / _digest(Path(function.__code__.co_filename)))
        try:
            return cast(F, numba.njit(**_OPTIONS, **options)(function))
        finally:
            settings.CACHE_DIR = before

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
