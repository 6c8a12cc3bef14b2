"""Records and labels that wait: segments of them, and each segment's index."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import CorruptError
from .frames import Format
from .packets import MAX_TIME_MS, sizes_of, split_bytes

SEGMENT = Format("a segment of waiting messages", b"CSwt", 1, compressed=True)
INDEX = Format("the index of a segment", b"CSix", 1)
HELD_LABEL = Format("a waiting label", b"CShl", 1)
SEGMENT_ENTRIES = 256
_SUMMARY = struct.Struct("<5q?")

# What has been learned about an entry since it came: a label, and a number that its room gives a meaning.
Note = tuple[str, int]


@dataclass(slots=True)
class Entry:
    """A record, with its message as `body` and the answer given as `label`; or a label, with a HeldLabel as `body`."""

    device: str
    id: str | None
    body: bytes
    offset: int
    time_ms: int  # Waits run on this: Kafka's timestamp, kept between its source's clock and the present.
    event_ms: int  # Spans select on this.
    label: str | None = None
    memo: bytes | int = b""  # Until its batch is answered, the number of its event.
    note: Note | None = None


@dataclass(slots=True)
class Segment:
    """Answered entries, as columns. Few are ever read again, so one becomes an object only when it is asked for."""

    devices: list[str]
    ids: list[str | None]
    labels: list[str | None]
    numbers: NDArray[np.int64]  # [3, entry]: offsets, times and events.
    sizes: NDArray[np.int32]  # Of each body, and then of each memo.
    data: bytes
    notes: dict[int, Note]
    _ends: NDArray[np.int64] = field(init=False)

    def __post_init__(self) -> None:
        self._ends = self.sizes.cumsum(dtype=np.int64)

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        numbers = [e.offset for e in entries], [e.time_ms for e in entries], [e.event_ms for e in entries]
        parts = [e.body for e in entries] + cast(list[bytes], [e.memo for e in entries])
        return cls(
            [e.device for e in entries],
            [e.id for e in entries],
            [e.label for e in entries],
            np.array(numbers, np.int64),
            np.fromiter(map(len, parts), np.int32, len(parts)),
            b"".join(parts),
            {place: e.note for place, e in enumerate(entries) if e.note},
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, place: int) -> Entry:
        device, (offset, time_ms, event_ms) = self.devices[place], self.numbers[:, place].tolist()
        body, memo, note = self._part(place), self._part(len(self.ids) + place), self.notes.get(place)
        return Entry(device, self.ids[place], body, offset, time_ms, event_ms, self.labels[place], memo, note)

    def _part(self, number: int) -> bytes:
        end = self._ends.item(number)
        return self.data[end - self.sizes.item(number) : end]

    @property
    def times_ms(self) -> NDArray[np.int64]:
        return self.numbers[1]


class Origin(NamedTuple):
    """A message as it was received."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


class HeldLabel(NamedTuple):
    label: str
    span: tuple[int, int] | None
    origin: Origin


@dataclass(slots=True)
class Summary:
    """What is kept in memory about a segment, beside its keys."""

    earliest_ms: int
    latest_ms: int
    first_event_ms: int
    last_event_ms: int
    stored_bytes: int
    holds_forgotten: bool = False
    notes: dict[int, Note] = field(default_factory=dict)
    live: int = 0


def dump_segment(segment: Segment) -> bytes:
    notes = [(place, *note) for place, note in segment.notes.items()]
    fields = {"devices": segment.devices, "ids": segment.ids, "labels": segment.labels, "notes": notes}
    steps = segment.numbers.copy()
    steps[:, 1:] -= segment.numbers[:, :-1]
    return SEGMENT.pack(fields, steps=steps, sizes=segment.sizes, data=np.frombuffer(segment.data, np.uint8))


def load_segment(row: bytes) -> Segment:
    frame = SEGMENT.unpack(row)
    devices, ids, labels = frame.texts("devices"), frame.field("ids", list), frame.field("labels", list)
    count, data = len(devices), frame.array("data", np.uint8, None).tobytes()
    sizes = frame.array("sizes", np.int32, 2 * count, least=0)
    fits = len(ids) == len(labels) == count <= SEGMENT_ENTRIES and sizes.sum() == len(data)
    frame.require(fits and {*map(type, ids + labels)} <= {str, type(None)}, "its parts do not match")
    numbers = frame.array("steps", np.int64, 3, count).cumsum(axis=1)
    return Segment(devices, ids, labels, numbers, sizes, data, _read_notes(frame.field("notes", list), count))


def dump_index(summary: Summary, keys: NDArray[np.int64]) -> bytes:
    times_ms = summary.earliest_ms, summary.latest_ms, summary.first_event_ms, summary.last_event_ms
    head = _SUMMARY.pack(*times_ms, summary.stored_bytes, summary.holds_forgotten)
    return INDEX.seal(head + keys.tobytes() + orjson.dumps([(place, *note) for place, note in summary.notes.items()]))


def load_index(data: bytes) -> tuple[Summary, NDArray[np.int64]]:
    """Not a frame, since a restore reads hundreds of thousands."""
    payload = INDEX.open(data)
    try:
        keys = np.frombuffer(payload, np.int64, SEGMENT_ENTRIES, _SUMMARY.size)
        notes = orjson.loads(payload[_SUMMARY.size + keys.nbytes :])
    except ValueError as error:
        raise CorruptError(f"{INDEX.name} is corrupt: {error}") from None
    summary = Summary(*_SUMMARY.unpack_from(payload))
    summary.notes, summary.live = _read_notes(notes, SEGMENT_ENTRIES), int(np.count_nonzero(keys))
    return summary, keys


def _read_notes(notes: Any, count: int) -> dict[int, Note]:
    if type(notes) is not list or not all(
        type(note) is list and [*map(type, note)] == [int, str, int] and note[0] in range(count) for note in notes
    ):
        raise CorruptError("the notes on waiting messages are corrupt")
    return {place: (label, number) for place, label, number in notes}


def dump_held_label(held: HeldLabel) -> bytes:
    topic, partition, offset, key, value = held.origin
    fields = {"label": held.label, "topic": topic, "partition": partition, "offset": offset}
    sizes, data = np.array(sizes_of([key, value]), np.int32), np.frombuffer((key or b"") + (value or b""), np.uint8)
    return HELD_LABEL.pack(fields, span=np.array(held.span or (), np.int64), sizes=sizes, data=data)


def load_held_label(data: bytes) -> HeldLabel:
    frame = HELD_LABEL.unpack(data)
    span = frame.array("span", np.int64, None, least=-MAX_TIME_MS, most=MAX_TIME_MS).tolist()
    parts = split_bytes(frame.array("sizes", np.int32, 2).tolist(), frame.array("data", np.uint8, None).tobytes())
    frame.require(len(span) in (0, 2), "its parts do not match")
    place = frame.field("topic", str), frame.field("partition", int), frame.field("offset", int)
    return HeldLabel(
        frame.field("label", str), (span[0], span[1]) if span else None, Origin(*place, parts[0], parts[1])
    )
