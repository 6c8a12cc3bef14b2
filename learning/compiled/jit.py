"""The decorator of every compiled kernel."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config

F = TypeVar("F", bound=Callable[..., Any])
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import \(?([\w, ]*)", re.MULTILINE)
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or _USER_CACHE / "collstream" / "kernels")


@functools.cache
def _digest(source: Path) -> str:
    """Of a module and all of ours that it imports.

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
    """Like `kernel`, with more of numba's options."""

    def decorate(function: F) -> F:
        settings: Any = config
        before, settings.CACHE_DIR = settings.CACHE_DIR, str(_CACHE / _digest(Path(function.__code__.co_filename)))
        try:
            return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
        finally:
            settings.CACHE_DIR = before

    return decorate


def kernel(function: F) -> F:
    """Compile on first use, and cache on disk. A kernel releases the GIL and checks no bounds."""
    return compiled()(function)
