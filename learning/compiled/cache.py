"""Where compiled kernels are kept between runs."""

import contextlib
import functools
import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import \(?([\w, ]*)", re.MULTILINE)
# Path.expanduser would raise for a user id that has no home.
_USER_CACHE = os.environ.get("XDG_CACHE_HOME") or Path("/", os.path.expanduser("~/.cache"))  # noqa: PTH111
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(_USER_CACHE, "collstream", "kernels"))
_log = logging.getLogger(__name__)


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


class _Locator(UserProvidedCacheLocator):
    def get_cache_path(self) -> str:
        return str(_CACHE / _digest(Path(self._py_file)) / self.get_suitable_cache_subpath(self._py_file))

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        return cls(py_func, py_file)


class _Files(CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)


class KernelCache(FunctionCache):
    """numba's own refuses a folder that it cannot write to. This one still reads it, as in a read-only image."""

    _impl_class = _Files

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            _warn_once(error.strerror)


@functools.cache
def _warn_once(cause: str | None) -> None:
    told = (
        "Kernels are compiled at every start, since %s cannot keep them (%s); set NUMBA_CACHE_DIR to a folder that can"
    )
    _log.warning(told, _CACHE, cause)
