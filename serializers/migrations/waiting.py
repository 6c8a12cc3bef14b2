"""The join's rows of 0.1.0: segments of 256 messages, which are regrouped into today's blocks, and its progress."""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from ...errors import CorruptError
from ..frames import Format, read_frame, write_frame
from ..labels import Label, Mark, Origin, Span
from ..packets import MAX_TIME_MS
from ..waiting import BLANK, Entry

PROGRESS_1 = Format("a partition's progress", b"CSpg", 1)
SEGMENT_1 = Format("a segment of waiting messages", b"CSwt", 1, compressed=True)
INDEX_1 = Format("the index of a segment", b"CSix", 1)
HELD_LABEL_1 = Format("a waiting label", b"CShl", 1)
_SEGMENT_ENTRIES, _SUMMARY_BYTES = 256, struct.calcsize("<5q?")
# A key is one of these, and then `t` for the tail, or `s` or `i` with a number for a segment and its index.
_RECORDS, _EARLY, _SPANS, _AHEAD = b"r", b"e", b"s", b"a"

Note = tuple[str, int]  # A record's held label and whether it enters the window, or a span's label and its records.


@dataclass
class Segment:
    """What one old segment held, in today's terms. Its records have no digests yet, and its labels no serials."""

    keys: list[bytes]  # Of its rows, which can now be deleted.
    records: list[tuple[Entry, Mark | None]] = field(default_factory=list)
    early: list[Label] = field(default_factory=list)
    ahead: list[Label] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)


def progress_from_1(payload: bytes) -> bytes:
    frame = read_frame(PROGRESS_1.name, payload)
    positions = np.pad(frame.array("positions", np.int64, None, 3), ((0, 0), (0, 2)))
    return write_frame({name: frame.texts(name) for name in ("sources", "known")}, positions=positions)


def old_segment_keys(scan: Callable[[bytes], Iterable[tuple[bytes, bytes]]]) -> list[bytes]:
    """A key for each segment that is left in a table of waiting messages, oldest first."""
    prefixes = (buffer + letter for buffer in (_RECORDS, _EARLY, _SPANS, _AHEAD) for letter in (b"i", b"t"))
    return [key for prefix in prefixes for key, _ in scan(prefix)]


def read_old_segment(key: bytes, get: Callable[[bytes], bytes | None]) -> Segment:
    buffer, is_tail = key[:1], key[1:2] == b"t"
    segment = Segment([key] if is_tail else [key, buffer + b"s" + key[2:]])
    live, notes = (range(_SEGMENT_ENTRIES), {}) if is_tail else _read_index(get(key) or b"")
    for at, (entry, note) in enumerate(_read_segment(get(segment.keys[-1]) or b"")):
        if at not in live:
            continue
        note = notes.get(at, note)
        if buffer == _RECORDS:
            segment.records.append((entry, note and Mark(note[0], 0, 0, windowed=bool(note[1]))))
        elif buffer == _SPANS:
            segment.spans.append(Span(_read_span(entry), 0, 0, max(note[1], 0) if note else 0))
        else:
            (segment.early if buffer == _EARLY else segment.ahead).append(_read_label(entry))
    return segment


def _read_index(row: bytes) -> tuple[set[int], dict[int, Note]]:
    payload = INDEX_1.open(row)
    try:
        keys = np.frombuffer(payload, np.int64, _SEGMENT_ENTRIES, _SUMMARY_BYTES)
        return set(np.flatnonzero(keys).tolist()), _read_notes(orjson.loads(payload[_SUMMARY_BYTES + keys.nbytes :]))
    except ValueError as error:
        raise CorruptError(f"{INDEX_1.name} is corrupt: {error}") from None


def _read_segment(row: bytes) -> Iterator[tuple[Entry, Note | None]]:
    frame = SEGMENT_1.unpack(row)
    devices, ids, answers = frame.texts("devices"), frame.field("ids", list), frame.field("labels", list)
    count, data = len(devices), frame.array("data", np.uint8, None).tobytes()
    sizes = frame.array("sizes", np.int32, 2 * count, least=0)  # Of each body, and then of what each was served.
    fits = len(ids) == len(answers) == count <= _SEGMENT_ENTRIES and sizes.sum() == len(data)
    frame.require(fits and {*map(type, ids + answers)} <= {str, type(None)}, "its parts do not match")
    numbers = frame.array("steps", np.int64, 3, count).cumsum(axis=1)
    frame.require(not count or np.abs(numbers.astype(float)).max() <= 2 * MAX_TIME_MS, "its times are out of range")
    ends, notes = [0, *sizes.cumsum(dtype=np.int64).tolist()], _read_notes(frame.field("notes", list))
    for at, (offset, time_ms, event_ms) in enumerate(numbers.T.tolist()):
        body, served = data[ends[at] : ends[at + 1]], data[ends[count + at] : ends[count + at + 1]]
        entry = BLANK._replace(device=devices[at], id=ids[at], predicted=answers[at], body=body, served=served)
        yield entry._replace(offset=offset, item=-1, time_ms=time_ms, event_ms=event_ms), notes.get(at)


def _read_notes(notes: Any) -> dict[int, Note]:
    if type(notes) is not list or not all(type(n) is list and [*map(type, n)] == [int, str, int] for n in notes):
        raise CorruptError("the notes on waiting messages are corrupt")
    return {at: (label, number) for at, label, number in notes}


def _read_label(entry: Entry) -> Label:
    frame = HELD_LABEL_1.unpack(entry.body)
    span = frame.array("span", np.int64, None, least=-MAX_TIME_MS, most=MAX_TIME_MS).tolist()
    frame.require(len(span) in (0, 2), "its parts do not match")
    key_bytes, value_bytes = frame.array("sizes", np.int32, 2).tolist()
    data, cut = frame.array("data", np.uint8, None).tobytes(), max(key_bytes, 0)
    key, value = None if key_bytes < 0 else data[:cut], None if value_bytes < 0 else data[cut:]
    first_ms, last_ms = span or (None, None)
    return Label(
        device=entry.device,
        id=None if span else entry.id,
        text=frame.field("label", str),
        first_ms=first_ms,
        last_ms=last_ms,
        source=1,  # Not its records', which is 0: the sources were not stored, so times must decide.
        offset=entry.offset,
        item=-1,
        time_ms=entry.time_ms,
        said_ms=None,
        until_ms=entry.time_ms,
        order_ms=entry.time_ms,
        serial=0,
        origin=Origin(frame.field("topic", str), frame.field("partition", int), frame.field("offset", int), key, value),
    )


def _read_span(entry: Entry) -> Label:
    """An open span kept only the time until which it stays open, so any label that comes now is later."""
    label = _read_label(entry)
    if label.first_ms is None:
        raise CorruptError(f"{HELD_LABEL_1.name} is corrupt: an open span has no ends")
    label.time_ms = label.order_ms = 0
    return label
