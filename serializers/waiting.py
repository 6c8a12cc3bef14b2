"""Records and labels that wait: segments of them, and each segment's index."""

import itertools
import operator
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import CorruptError
from .frames import Format, Frame
from .packets import MOST_TIME_MS, sizes_of, split_bytes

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


_COLUMNS = operator.attrgetter(*Entry.__slots__)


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


def dump_segment(entries: Sequence[Entry]) -> bytes:
    devices, ids, bodies, *numbers, labels, memos, notes = zip(*map(_COLUMNS, entries), strict=True)
    noted = [(place, *note) for place, note in enumerate(notes) if note] if any(notes) else []
    steps = np.frombuffer(struct.pack(f"{3 * len(ids)}q", *itertools.chain(*numbers)), np.int64).reshape(3, -1).copy()
    steps[:, 1:] -= steps[:, :-1].copy()
    sizes, data = _joined(bodies + memos)
    fields = {"devices": devices, "ids": ids, "labels": labels, "notes": noted}
    return SEGMENT.pack(fields, steps=steps, sizes=sizes, data=data)


def load_segment(data: bytes) -> list[Entry]:
    frame = SEGMENT.unpack(data)
    devices, ids, labels = frame.texts("devices"), frame.field("ids", list), frame.field("labels", list)
    count, parts = len(devices), list[Any](_parts(frame))
    fits = len(ids) == len(labels) == count <= SEGMENT_ENTRIES and len(parts) == 2 * count and None not in parts
    frame.require(fits and {*map(type, ids + labels)} <= {str, type(None)}, "its parts do not match")
    numbers = frame.array("steps", np.int64, 3, count).cumsum(axis=1).tolist()
    entries = list(map(Entry, devices, ids, parts[:count], *numbers, labels, parts[count:]))
    for place, note in _read_notes(frame.field("notes", list), count).items():
        entries[place].note = note
    return entries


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
    sizes, data = _joined([key, value])
    return HELD_LABEL.pack(fields, span=np.array(held.span or (), np.int64), sizes=sizes, data=data)


def load_held_label(data: bytes) -> HeldLabel:
    frame = HELD_LABEL.unpack(data)
    span = frame.array("span", np.int64, None, least=-MOST_TIME_MS, most=MOST_TIME_MS).tolist()
    parts = _parts(frame)
    frame.require(len(span) in (0, 2) and len(parts) == 2, "its parts do not match")
    place = frame.field("topic", str), frame.field("partition", int), frame.field("offset", int)
    return HeldLabel(
        frame.field("label", str), (span[0], span[1]) if span else None, Origin(*place, parts[0], parts[1])
    )


def _joined(parts: Sequence[bytes | None]) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    sizes = np.fromiter(sizes_of(parts), np.int32, len(parts))
    return sizes, np.frombuffer(b"".join(filter(None, parts)), np.uint8)


def _parts(frame: Frame) -> list[bytes | None]:
    return split_bytes(frame.array("sizes", np.int32, None).tolist(), frame.array("data", np.uint8, None).tobytes())
