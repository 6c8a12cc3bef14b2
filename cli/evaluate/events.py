"""A file as the messages that a deployment would have received, in their order."""

import contextlib
import heapq
import random
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from ...errors import RefusedError
from ...pipeline.backtest.driver import Incoming
from ...serializers.layout import getter
from ...serializers.messages import Kind, read_object
from ...serializers.times import read_time_ms
from ..display import note
from ..files.lines import Lines
from ..files.messages import read_json_lines, read_records
from ..files.table import Table

_MAX_LATENESS_MS = 3_600_000  # Messages of a real topic are a little out of order.


class Event(NamedTuple):
    message: Incoming
    source: str  # The file's name.
    line: int
    truth: str | None = None  # A table's label, which scores its record even when it is withheld.
    id: str | None = None  # A table's own id.


def table_events(table: Table, label_rate: float, label_delay: int, assume_label: str) -> Iterator[Event]:
    """Each row is a record. With chance `label_rate` its label follows, `label_delay` rows later."""
    chance, source = random.Random(0), str(table.path)
    due: deque[tuple[int, bytes | None, int, bytes]] = deque()
    # Without times no wait would ever end, so an empty cell takes the assumed label as if it were written there.
    unwritten = assume_label if assume_label and table.time is None else None
    for row, (line, key, id_, features, label, moment_ms) in enumerate(read_records(table, _feature_names(table))):
        truth, time_ms = label or unwritten, moment_ms or 0
        taught = truth if chance.random() < label_rate else None
        # A late label goes by its row's number, since the table's ids may be missing or repeat.
        body = {"id": row, "features": features} if label_delay else {"id": id_, "features": features, "label": taught}
        yield Event(Incoming(key, orjson.dumps(body), time_ms), source, line, truth, id_)
        if label_delay and taught and key:
            due.append((row + label_delay, key, line, orjson.dumps({"id": row, "label": taught})))
        if due and due[0][0] == row:
            _, key, line, value = due.popleft()
            yield Event(Incoming(key, value, time_ms), source, line)


def json_events(lines: Lines, kind: Kind, time_field: str) -> Iterator[Event]:
    """A message arrives at the time in its time field, a span at its end, and any other with the message before."""
    time_of, source, time_ms = getter(time_field), str(lines.path), 0
    for line, value in read_json_lines(lines):
        if time_field:
            with contextlib.suppress(RefusedError):  # The stages will refuse it too, and say why.
                if (time := time_of(body := read_object(value))) is not None:
                    time_ms = read_time_ms(time, time_field)
                elif body.get("to") is not None:
                    time_ms = max(time_ms, read_time_ms(body["to"], "to", end_of_day=True))
        yield Event(Incoming(None, value, time_ms, kind), source, line)


def merged(records: Iterator[Event], labels: Iterator[Event]) -> Iterator[Event]:
    return heapq.merge(records, labels, key=lambda event: event.message.time_ms)


def noting_disorder(events: Iterator[Event]) -> Iterator[Event]:
    """A file sorted by device would let one device learn from another's future."""
    latest_ms = 0
    for event in events:
        yield event
        if 0 < event.message.time_ms < latest_ms - _MAX_LATENESS_MS:
            note(f"{event.source}, line {event.line}: the time goes back, so scores may flatter; sort the file by time")
            break
        latest_ms = max(latest_ms, event.message.time_ms)
    yield from events


def _feature_names(table: Table) -> list[str]:
    """Features are known by a hash of their names, so the header's letter case would nudge the results."""
    names = [table.columns[place].name for place in table.features]
    folded = [name.casefold() for name in names]
    return folded if len(set(folded)) == len(names) else names
