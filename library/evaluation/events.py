"""Tables and messages as what a deployment would have received, in its order."""

import contextlib
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...errors import RefusedError
from ...pipeline.backtest.driver import Incoming
from ...serializers.inputs.reader import Parsed, Reader, Received
from ...serializers.messages import dump_features, rewrite
from ..files.records import read_records
from ..files.table import Table

_MAX_LATENESS_MS = 3_600_000  # Messages of a real topic are a little out of order.
_LOOK_AHEAD_MESSAGES = 1000

# Gives the label of the record with this device and id, where that is to be learned with the record.
LabelOf = Callable[[str, str | int | None], str | None]


class Event(NamedTuple):
    """One record or label, in our own format."""

    message: Incoming
    source: str  # The file's name.
    line: int
    truth: str | None = None  # A table's label, which scores its record even when it is withheld.
    id: str | int | None = None  # A record's own.
    item: int = -1
    refusal: str = ""  # Why it could not be read. Its message is then empty.


class Messages(NamedTuple):
    source: str
    values: Iterable[tuple[int, bytes]]  # Each with its line.


def refused(source: str, line: int, reason: str, time_ms: int = 0) -> Event:
    return Event(Incoming(None, None, time_ms), source, line, refusal=reason)


def table_events(
    table: Table, label_rate: float, label_delay: int, assume_label: str, label_of: LabelOf | None
) -> Iterator[Event]:
    """Each row is a record. With chance `label_rate` its label follows, `label_delay` rows later."""
    chance, source = random.Random(0), str(table.path)
    due: deque[tuple[int, bytes | None, int, bytes]] = deque()
    # Without times no wait would ever end, so an empty cell takes the assumed label as if it were written there.
    unwritten = assume_label if assume_label and table.time is None else None
    for row, (line, key, id_, features, label, moment_ms) in enumerate(read_records(table, _feature_names(table))):
        truth, time_ms = (label_of and key and label_of(key.decode(), id_)) or label or unwritten, moment_ms or 0
        taught = truth if chance.random() < label_rate else None
        # A late label goes by its row's number, since the table's ids may be missing or repeat.
        body = {"id": row, "features": features} if label_delay else {"id": id_, "features": features, "label": taught}
        yield Event(Incoming(key, dump_features(body), time_ms), source, line, truth, id_)
        if label_delay and taught and key:
            due.append((row + label_delay, key, line, dump_features({"id": row, "label": taught})))
        if due and due[0][0] == row:
            _, key, line, value = due.popleft()
            yield Event(Incoming(key, value, time_ms), source, line)


def message_events(messages: Messages, reader: Reader, label_of: LabelOf | None) -> Iterator[Event]:
    for line, time_ms, parsed in timed(messages, reader):
        if isinstance(parsed, str):
            yield refused(messages.source, line, parsed, time_ms)
            continue
        device, message, item = parsed
        if label_of and message.features is not None:
            message.label = label_of(device, message.id) or message.label
        incoming = Incoming(device.encode(), rewrite(device, message), time_ms)
        yield Event(incoming, messages.source, line, None, message.id, item)


def timed(messages: Messages, reader: Reader) -> Iterator[tuple[int, int, Parsed | str]]:
    """The line and time of each record, label or reason for a refusal.

    A message arrives at the time in its time field, a span at its end, and any other with the message before.
    """
    values, time_ms = iter(messages.values), 0
    is_timed = reader.has_times
    if reader.mixed and reader.mixed.compares_features:  # A label may come before the records that it is told from.
        head = list(itertools.islice(values, _LOOK_AHEAD_MESSAGES))
        for _, value in head:
            with contextlib.suppress(RefusedError):
                reader.parse(Received(messages.source, None, value))
        reader.mixed.forget_devices()
        values = itertools.chain(head, values)
    for line, value in values:
        try:
            for parsed in reader.parse(Received(messages.source, None, value)):
                if (message := parsed.message).time_ms is not None:
                    time_ms = message.time_ms
                elif message.span and is_timed:
                    time_ms = max(time_ms, message.span[1])
                yield line, time_ms, parsed
        except RefusedError as refusal:
            yield line, time_ms, str(refusal)


def noting_disorder(events: Iterator[Event], note: Callable[[str], None]) -> Iterator[Event]:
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
