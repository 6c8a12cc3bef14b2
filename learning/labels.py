"""When two labels name the same class, and the hash by which a label's record is known."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


@functools.lru_cache(maxsize=4096)
def class_key(label: str, exact: bool = False) -> str:
    """A label without its padding, Unicode form and, unless `exact`, letter case. Equal keys are one class."""
    key = unicodedata.normalize("NFKC", label).strip()
    return key if exact else unicodedata.normalize("NFKC", key.casefold())


def scrambled(records: Sequence[int]) -> NDArray[np.uint64]:
    """Records' identities with their bits mixed, so that the top few will do as a shorter hash. 0 stays 0."""
    return np.array(records, np.uint64) * np.uint64(0x9E3779B97F4A7C15)
