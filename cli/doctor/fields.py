"""The fields of a topic's messages, before any layout says what they mean."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import RefusedError
from ...learning.features.hashing import MAX_NESTING, embedded_json
from ...learning.features.numbers import read_quantity
from ...serializers.times import DayOrder, day_order, read_time_ms

MAX_FIELDS = 500
_TRIED_AS_TIMES = 50
_PLAUSIBLE_MS = range(1_100_000_000_000, 2_500_000_000_000)  # The years 2004 to 2049.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Field:
    """One dotted path, with its value in each message that has it."""

    def __init__(self, path: str) -> None:
        self.path, self.values = path, dict[int, Any]()
        self.words = [word.lower() for word in _WORD.findall(path)]
        self.last_words = [word.lower() for word in _WORD.findall(path.rpartition(".")[2])]

    @functools.cached_property
    def names(self) -> set[str]:
        """Its distinct values as a device, an id or a label would have them. Empty if they could be none of those."""
        values = self.values.values()
        if all(type(value) in (str, int, bool) and len(str(value)) <= 256 for value in values):
            return {str(value) for value in values} - {""}
        return set()

    @functools.cached_property
    def time_format(self) -> str | None:
        """The `strptime` format of its times: empty if they need none, and None if it holds no times."""
        values = list(self.values.values())
        orders: list[DayOrder | None] = [day_order(value) for value in values if type(value) is str]
        order = next(filter(None, orders), None)
        tried, times_ms = values[:: 1 + len(values) // _TRIED_AS_TIMES], []
        for value in tried:
            with contextlib.suppress(RefusedError):
                times_ms.append(read_time_ms(value, "", order=order))
        if sum(time_ms in _PLAUSIBLE_MS for time_ms in times_ms) < 0.9 * len(tried):
            return None
        return _format(str(tried[0]), order == "day first") if order else ""

    @functools.cached_property
    def is_number(self) -> bool:
        values = self.values.values()
        numbers = sum(type(v) in (int, float) or (type(v) is str and bool(read_quantity(v))) for v in values)
        return 2 * numbers > len(values) and self.time_format is None


def fields_of(bodies: Sequence[dict[str, Any]]) -> dict[str, Field]:
    """The fields that hold a single value, by path. One whose name could not be pasted into a shell is left out."""
    fields: dict[str, Field] = {}
    for place, body in enumerate(bodies):
        for path, value in leaves(body):
            if type(value) is not list and path.isprintable() and (path in fields or len(fields) < MAX_FIELDS):
                (fields.get(path) or fields.setdefault(path, Field(path))).values[place] = value
    return fields


def leaves(body: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, value in body.items():
        if type(value) is str:
            value = embedded_json(value) or value
        if type(value) is not dict:
            yield from [(prefix + name, value)] * (value is not None)
        elif depth < MAX_NESTING:
            yield from leaves(value, f"{prefix}{name}.", depth + 1)


def _format(example: str, day_first: bool) -> str:
    if not (parts := re.fullmatch(r"\d+([-/])\d+\1\d{4}(?:([ T])\d+:\d+(:\d+)?( [AP]M)?)?", example)):
        return ""
    date = parts[1].join(["%d", "%m", "%Y"] if day_first else ["%m", "%d", "%Y"])
    clock = ("%I" if parts[4] else "%H") + ":%M" + ":%S" * bool(parts[3]) + " %p" * bool(parts[4])
    return date + (parts[2] + clock if parts[2] else "")
