"""A file's rows or lines, on their way to being messages."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...errors import RefusedError
from ...serializers.times import read_time_ms
from .lines import FileError, Lines
from .table import Table

ONLY_DEVICE = "device"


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
    for line, _, cells in table.rows():
        roles: list[Any] = [
            None if at is None else cells[at] for at in (table.device, table.id, table.label, table.time)
        ]
        device, id_, label, time = roles
        try:
            time_ms = None if table.time is None else read_time_ms(time or "", table.columns[table.time].name)
        except RefusedError as refusal:
            raise FileError(table.path, line, str(refusal)) from None
        key = (ONLY_DEVICE if table.device is None else device or "").encode() or None
        present = {name: cell for name, place in features if (cell := cells[place]) is not None}
        yield Record(line, key, id_, present, label, time_ms)


def read_json_lines(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, unjudged: a bad one is refused alone, as a bad message would be."""
    for line in lines:
        if text := line.strip():
            yield lines.number, text.encode(errors="surrogateescape")
