"""When two labels name the same class."""

import functools
import unicodedata


@functools.lru_cache(maxsize=4096)
def class_key(label: str, exact: bool = False) -> str:
    """A label without its padding, Unicode form and, unless `exact`, letter case. Equal keys are one class."""
    key = unicodedata.normalize("NFKC", label).strip()
    return key if exact else unicodedata.normalize("NFKC", key.casefold())
