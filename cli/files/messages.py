"""A file's rows or lines, on their way to being messages."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ...errors import RefusedError, quoted
from ...serializers.times import read_time_ms
from .lines import FileError, Lines
from .table import Table

ONLY_DEVICE = "device"
MAX_REFUSALS_SHOWN = 10
_JSON_DOCUMENT = re.compile(r"\s*([\[{]\s*$|\[\s*\{)")
_SPREADSHEET_DAYS = range(36_526, 51_136)  # The years 2000 to 2039.


class Record(NamedTuple):
    line: int
    key: bytes | None
    id: str | None
    features: dict[str, Any]
    label: str | None
    time_ms: int | None


def read_records(table: Table, names: Sequence[str]) -> Iterator[Record]:
    """`names` has one for each of the table's features."""
    features = list(zip(names, table.features, strict=True))
    time_ms = None
    for line, _, cells in table.rows():
        roles: list[Any] = [
            None if at is None else cells[at] for at in (table.device, table.id, table.label, table.time)
        ]
        device, id_, label, time = roles
        time_ms = None if table.time is None else _time_ms(table, line, time or "", first=time_ms is None)
        key = (ONLY_DEVICE if table.device is None else device or "").encode() or None
        present = {name: cell for name, place in features if (cell := cells[place]) is not None}
        yield Record(line, key, id_, present, label, time_ms)


def _time_ms(table: Table, line: int, cell: str, first: bool) -> int:
    try:
        time_ms = read_time_ms(
            datetime.strptime(cell, table.time_format).isoformat() if table.time_format else cell, "the time"
        )
    except RefusedError as refusal:
        raise FileError(table.path, line, f"{refusal}; give its --time-format") from None
    except (ValueError, re.error):
        raise FileError(table.path, line, f"the time {quoted(cell)} does not fit --time-format") from None
    if first and not table.time_format and time_ms // 1000 in _SPREADSHEET_DAYS:
        raise FileError(
            table.path, line, f"the time {quoted(cell)} may be a spreadsheet's day number; save it as a date"
        )
    return time_ms


def read_json_lines(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, unjudged: a bad one is refused alone, as a bad message would be."""
    for line in lines:
        if lines.number == 1 and _JSON_DOCUMENT.match(line):
            raise lines.error("this is one JSON document, not a message on each line; `jq -c '.[]'` converts an array")
        if text := line.strip():
            yield lines.number, text.encode(errors="surrogateescape")
