"""Imports LightGBM, whose wheels need an OpenMP runtime and bring none."""

import ctypes
import functools
import importlib.metadata
import logging
import os
import sys
from types import ModuleType

_OPENMP = "libgomp.so.1"
_log = logging.getLogger(__name__)


@functools.cache
def load_lightgbm() -> ModuleType | None:
    """The module, or None, with one warning, if it cannot be loaded."""
    try:
        if sys.platform == "linux":
            try:
                ctypes.CDLL(_OPENMP)
            except OSError:
                load_bundled_openmp()
        import lightgbm
    except (ImportError, OSError) as error:
        _log.warning(
            "No boosted trees will be trained, which costs accuracy, since LightGBM cannot be loaded: %s. It needs "
            "OpenMP: `brew install libomp` on macOS, `apt-get install libgomp1` on Debian.",
            str(error).partition("\n")[0],
        )
        return None
    return lightgbm


def load_bundled_openmp() -> None:
    """Load the libgomp of scikit-learn's wheel in place of the system's.

    The dynamic linker goes by the name inside the file, which the wheel has changed. A copy in memory gets it back.
    """
    for file in importlib.metadata.files("scikit-learn") or ():
        if file.name.startswith("libgomp"):
            library = file.read_binary().replace(file.name.encode(), _OPENMP.encode().ljust(len(file.name), b"\0"))
            # It stays open, or the next library to get this descriptor would be taken for the same one.
            descriptor = os.memfd_create(_OPENMP)
            os.write(descriptor, library)
            ctypes.CDLL(f"/proc/self/fd/{descriptor}")
            return
