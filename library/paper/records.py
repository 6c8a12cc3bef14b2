"""A Python caller's record, as the workers and the base models read it."""

import functools
import sys
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from ...errors import RefusedError
from ...learning.features.hashing import CATEGORY, NUMBER, entries
from ...serializers.values import fields_of, plain

Record = Mapping[Any, Any]
Label = Hashable
_MAX_SIZE = 1e100  # Squares must stay finite.


def as_record(x: Any) -> Record:
    """A data frame's row, a named tuple and a dataclass are records too."""
    if isinstance(x, Mapping):
        return x
    if (fields := fields_of(x)) is not None:
        return dict(fields)
    if isinstance(record := plain(x), dict):
        return record
    raise RefusedError("features", f"a record is a dict of features, not {type(x).__name__}")


def as_label(y: Any) -> Label:
    """Any value that can be hashed and is not missing. That of an Arrow scalar is taken out of it."""
    y = y.as_py() if hasattr(y, "as_py") else y
    try:
        hash(y)
    except TypeError:
        raise RefusedError("label", f"a label is a single value, not {type(y).__name__}") from None
    if y is None or type(y).__name__ == "NAType" or y != y or (isinstance(y, str) and not y.strip()):
        raise RefusedError("label", "the label is missing")
    return y


class Observation(NamedTuple):
    """Each word of a text, and each tag of a list, is a feature of its own: `name:word`, present or absent."""

    numbers: dict[str, float]
    categories: dict[str, str]
    words: dict[str, None]  # Not a set, whose order, and so the rounding of sums, would change from run to run.


def observe(x: Record) -> Observation:
    seen = Observation({}, {}, {})
    for name, value in (x if type(x) is dict else as_record(x)).items():
        if type(value) is float and abs(value) < _MAX_SIZE:
            seen.numbers[str(name)] = value
        else:
            part = _read_text(str(name), value) if type(value) is str else _read(str(name), plain(value))
            seen.numbers.update(part.numbers)
            seen.categories.update(part.categories)
            seen.words.update(part.words)
    return seen


def _read(top: str, whole: Any) -> Observation:
    seen = Observation({}, {}, {})
    for name, kind, value in entries({top: whole}):
        if kind == NUMBER:
            seen.numbers[name] = min(max(float(value), -_MAX_SIZE), _MAX_SIZE)
        elif kind == CATEGORY and not _is_list(whole, name.removeprefix(f"{top}.")):
            seen.categories[name] = str(value)
        else:
            seen.categories.pop(name, None)  # A whole text is too seldom seen twice to be a category.
            seen.words[sys.intern(f"{name}:{value}")] = None
    return seen


# Every model of a pool reads the same text.
_read_text = functools.lru_cache(maxsize=4096)(_read)


def _is_list(whole: Any, path: str) -> bool:
    if isinstance(whole, dict):
        name, _, rest = path.partition(".")
        return _is_list(whole.get(name), rest)
    return isinstance(whole, list)
