"""A Python caller's record, as the workers and the base models read it."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..features import CATEGORY, NUMBER, entries

Record = Mapping[Any, Any]
Label = Hashable
_MOST_SIZE = 1e100  # Squares must stay finite.


def plain(value: Any) -> Any:
    """In JSON's types. A value with no counterpart there, such as a date or pandas' NA, is missing."""
    if type(value) in (float, str, int, bool):
        return value
    if isinstance(value, Mapping):
        return {str(name): plain(inner) for name, inner in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return None if value.dtype.kind in "mM" else plain(value.tolist())
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in (value if isinstance(value, list | tuple) else sorted(value, key=str))]
    return value if isinstance(value, str | int | float) else None


class Observation(NamedTuple):
    """Each word of a text, and each tag of a list, is a feature of its own: `name:word`, present or absent."""

    numbers: dict[str, float]
    categories: dict[str, str]
    words: dict[str, None]  # Not a set, whose order, and so the rounding of sums, would change from run to run.


def observe(x: Record) -> Observation:
    seen = Observation({}, {}, {})
    for top, whole in x.items():
        if type(whole) is float and abs(whole) < _MOST_SIZE:
            seen.numbers[str(top)] = whole
            continue
        whole = plain(whole)
        for name, kind, value in entries({str(top): whole}):
            if kind == NUMBER:
                seen.numbers[name] = min(max(float(value), -_MOST_SIZE), _MOST_SIZE)
            elif kind == CATEGORY and not _is_list(whole, name.removeprefix(f"{top}.")):
                seen.categories[name] = str(value)
            else:
                seen.categories.pop(name, None)  # A whole text is too seldom seen twice to be a category.
                seen.words[f"{name}:{value}"] = None
    return seen


def _is_list(whole: Any, path: str) -> bool:
    if isinstance(whole, dict):
        name, _, rest = path.partition(".")
        return _is_list(whole.get(name), rest)
    return isinstance(whole, list)
