"""A batch is the event: Faust spends over 100 µs on each, so one stands for a run of a partition's messages."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from faust.types import TP

_MESSAGE_OVERHEAD_BYTES = 100


@dataclass(eq=False)
class Input:
    """One partition that an agent is reading."""

    tp: TP
    topic_id: str
    cursor: int  # The next offset to handle.
    safe: int = -1  # What comes before this offset would survive a crash.
    held: bool = False  # The agent wants no more for now.
    end: int = 0
    caught_up_ms: int | None = None  # All that the partition held at this time has been handled.
    _ends: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=60))

    def note_end(self, end: int, asked_ms: int) -> None:
        self.end = end
        self._ends.append((end, asked_ms))
        self.advance(self.cursor)

    def advance(self, cursor: int) -> None:
        self.cursor = cursor
        while self._ends and self._ends[0][0] <= cursor:
            self.caught_up_ms = self._ends.popleft()[1]


class Batch(NamedTuple):
    """The committed messages from an input's cursor up to `end`. There may be none: markers take up offsets too."""

    input: Input
    end: int
    offsets: list[int]
    times_ms: list[int]
    keys: list[bytes | None]
    values: list[bytes | None]


def take_batch(input: Input, fetched: Any, most_bytes: int) -> tuple[Batch, bool]:
    """Decode part of aiokafka's `PartitionRecords`, and tell whether that was the last of them."""
    fetched._consumer_record = _as_decoded  # Its own builds an object of eleven fields for each message.
    offsets, times_ms, keys, values, last = [], [], [], [], True
    for record in fetched._records_iterator:
        offsets.append(record.offset)
        times_ms.append(record.timestamp)
        keys.append(record.key)
        values.append(value := record.value)
        most_bytes -= len(value or b"") + _MESSAGE_OVERHEAD_BYTES
        if most_bytes < 0:
            last = False
            break
    return Batch(input, fetched.next_fetch_offset, offsets, times_ms, keys, values), last


def _as_decoded(_: TP, record: Any) -> Any:
    return record
