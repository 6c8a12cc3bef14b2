"""A waiting room: many messages on disk, of which most are never looked at again."""

import bisect
import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...errors import CorruptError
from ...serializers.waiting import SEGMENT_ENTRIES as SIZE
from ...serializers.waiting import Entry, Note, Segment, Summary, dump_index, dump_segment, load_index, load_segment
from ..stages.protocol import KeyValueStore
from .index import Index, key_of, keys_of

_SEGMENT_BYTES, _OPEN_SEGMENTS, _SCRUBS_PER_SAVE, _SUMMARY_BYTES = 256 << 10, 12, 32, 400


class JoinBuffer:
    """The newest entries are in a tail in memory. The rest are in compressed segments, written once and deleted whole.

    An entry is named by its place, which holds until the next `seal`. The rows, after the room's prefix, are `t` for
    the tail, and `s` and `i` with a number for a segment and its index.
    """

    def __init__(self, table: KeyValueStore, prefix: bytes) -> None:
        self._table, self._prefix = table, prefix
        self._segments: dict[int, Summary] = {}
        self._opened: OrderedDict[int, Segment] = OrderedDict()
        self._changed: set[int] = set()
        self._index = self._restore()
        self._oldest, self._next = min(self._segments, default=0), max(self._segments, default=-1) + 1
        self._by_time = sorted((summary.earliest_ms, number) for number, summary in self._segments.items())
        self._to_scrub = {number for number, summary in self._segments.items() if summary.holds_forgotten}
        self.count = sum(summary.live for summary in self._segments.values())
        self.stored_bytes = sum(summary.stored_bytes for summary in self._segments.values())
        self._tail: list[Entry | None] = []
        self._newest_in_tail: dict[tuple[str, str | None], int] = {}
        self._older_in_tail: list[int] = []  # For each entry, the one before it with its device and id, or -1.
        self._tail_bytes = 0
        if row := table.get(prefix + b"t"):
            for entry in load_segment(row):
                self.add(entry)
        self._tail_changed = False

    def _restore(self) -> Index:
        keys, first = bytearray(), 0
        for name, row in self._table.scan(self._prefix + b"i"):
            number = int.from_bytes(name[-8:])
            first = first if keys else number
            self._segments[number], found = load_index(row)
            keys += bytes((number - first) * found.nbytes - len(keys)) + found.tobytes()
        return Index(first * SIZE, np.frombuffer(keys, np.int64))

    @property
    def places(self) -> int:
        """How many the index spans, gone ones included."""
        return (self._next - self._oldest) * SIZE

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + len(self._segments) * _SUMMARY_BYTES + self._tail_bytes

    @property
    def unsaved_bytes(self) -> int:
        return len(self._changed) * SIZE * 8

    def add(self, entry: Entry) -> None:
        name, tail = (entry.device, entry.id), self._tail
        self._older_in_tail.append(self._newest_in_tail.get(name, -1))
        self._newest_in_tail[name] = len(tail)
        tail.append(entry)
        self._tail_bytes += len(entry.body)
        self._tail_changed = True
        self.count += 1

    def find(self, device: str, id_: str) -> Iterator[tuple[int, Entry]]:
        """Newest first."""
        place = self._newest_in_tail.get((device, id_), -1)
        while place >= 0:
            if entry := self._tail[place]:
                yield self._next * SIZE + place, entry
            place = self._older_in_tail[place]
        for place in self._index.find(key_of(device, id_)) if self._segments else ():
            if (entry := self._entry(place)).id == id_ and entry.device == device:
                yield place, entry

    def between(self, device: str, first_ms: int, last_ms: int) -> Iterator[tuple[int, Entry]]:
        """The device's entries whose event is in this span, oldest first."""
        for place in self._index.places_of(device):
            summary = self._segments[place // SIZE]
            if summary.first_event_ms <= last_ms and first_ms <= summary.last_event_ms:
                entry = self._entry(place)
                if entry.device == device and first_ms <= entry.event_ms <= last_ms:
                    yield place, entry
        for place, entry in self._in_tail():
            if entry.device == device and first_ms <= entry.event_ms <= last_ms:
                yield place, entry

    def remove(self, place: int) -> None:
        number, within = divmod(place, SIZE)
        self.count -= 1
        if number >= self._next:
            self._tail[place - self._next * SIZE], self._tail_changed = None, True
            return
        summary = self._segments[number]
        self._index.keys(place, 1)[0] = 0
        summary.live -= 1
        summary.notes.pop(within, None)
        self._changed.add(number)
        if not summary.live:
            self._delete(number)

    def annotate(self, place: int, entry: Entry, note: Note) -> None:
        number, within = divmod(place, SIZE)
        entry.note = note
        if number >= self._next:
            self._tail_changed = True
        else:
            self._segments[number].notes[within] = note
            self._changed.add(number)

    def forget(self, device: str) -> None:
        """Its entries go at once. Their bytes leave the segments over the next saves."""
        for place in self._index.places_of(device):
            self._segments[place // SIZE].holds_forgotten = True
            self._to_scrub.add(place // SIZE)
            self.remove(place)
        for place, entry in self._in_tail():
            if entry.device == device:
                self.remove(place)

    def due(self, limit_ms: int) -> Iterator[tuple[int, Entry]]:
        """The entries from `limit_ms` or before, about oldest first. The caller removes each, and may stop early."""
        while (number := self._earliest_segment(limit_ms)) is not None:
            places = self._live_in(number)
            times_ms = self._open(number).times_ms[places - number * SIZE]
            yield from self._entries(places[times_ms <= limit_ms])
            if summary := self._segments.get(number):
                summary.earliest_ms = int(times_ms[times_ms > limit_ms].min())
                heapq.heapreplace(self._by_time, (summary.earliest_ms, number))
        yield from ((place, entry) for place, entry in self._in_tail() if entry.time_ms <= limit_ms)

    def discard_due(self, limit_ms: int) -> None:
        """Like removing all that is `due`, but it reads no segment: one stays until its latest entry is due."""
        while (number := self._earliest_segment(limit_ms)) is not None:
            if (latest_ms := self._segments[number].latest_ms) <= limit_ms:
                self._delete(number)
            else:
                heapq.heapreplace(self._by_time, (latest_ms, number))
        if (first := next(self._in_tail(), None)) and first[1].time_ms <= limit_ms:
            for place, entry in self._in_tail():
                if entry.time_ms <= limit_ms:
                    self.remove(place)

    def oldest(self) -> Iterator[tuple[int, Entry]]:
        """All entries, in order of arrival."""
        for number in range(self._oldest, self._next):
            if number in self._segments:
                yield from self._entries(self._live_in(number))
        yield from self._in_tail()

    def seal(self) -> None:
        """Move what fills whole segments out of the tail."""
        if len(self._tail) < SIZE and self._tail_bytes < _SEGMENT_BYTES:
            return
        entries = list(filter(None, self._tail))
        ends, start = [0, *itertools.accumulate([len(entry.body) for entry in entries])], 0
        while (end := min(start + SIZE, bisect.bisect_left(ends, ends[start] + _SEGMENT_BYTES))) <= len(entries):
            self._write_segment(Segment.of(entries[start:end]))
            start = end
        self._tail, self._newest_in_tail, self._older_in_tail, self._tail_bytes = [], {}, [], 0
        self.count -= len(entries) - start
        for entry in entries[start:]:
            self.add(entry)

    def save(self) -> None:
        self.seal()
        for number in sorted(self._to_scrub)[:_SCRUBS_PER_SAVE]:
            self._scrub(number)
        for number in self._changed:
            index = dump_index(self._segments[number], self._index.keys(number * SIZE, SIZE))
            self._table.put(self._row(b"i", number), index)
        if self._tail_changed:
            entries = [entry for entry in self._tail if entry]
            self._table.put(self._prefix + b"t", dump_segment(Segment.of(entries)) if entries else None)
        self._changed, self._tail_changed = set(), False

    def _row(self, letter: bytes, number: int) -> bytes:
        return self._prefix + letter + number.to_bytes(8)

    def _write_segment(self, segment: Segment) -> None:
        number, row = self._next, dump_segment(segment)
        least, most = segment.numbers.min(axis=1).tolist(), segment.numbers.max(axis=1).tolist()
        summary = Summary(least[1], most[1], least[2], most[2], len(row), live=len(segment))
        self._table.put(self._row(b"s", number), row)
        keys = np.zeros(SIZE, np.int64)
        keys[: len(segment)] = keys_of(segment.devices, segment.ids)
        self._index.append(keys, self._oldest * SIZE)
        self._segments[number], self._next = summary, number + 1
        self._changed.add(number)
        self.stored_bytes += len(row)
        heapq.heappush(self._by_time, (summary.earliest_ms, number))
        self._keep_open(number, segment)

    def _scrub(self, number: int) -> None:
        live, blank = self._index.keys(number * SIZE, SIZE).tolist(), Entry("", None, b"", 0, 0, 0)
        scrubbed = Segment.of([entry if key else blank for entry, key in zip(self._open(number), live, strict=False)])
        self._keep_open(number, scrubbed)
        self._table.put(self._row(b"s", number), dump_segment(scrubbed))
        self._segments[number].holds_forgotten = False
        self._to_scrub.remove(number)
        self._changed.add(number)

    def _delete(self, number: int) -> None:
        summary = self._segments.pop(number)
        self.count -= summary.live
        self.stored_bytes -= summary.stored_bytes
        self._index.keys(number * SIZE, SIZE)[:] = 0
        self._opened.pop(number, None)
        self._changed.discard(number)
        self._to_scrub.discard(number)
        for letter in (b"s", b"i"):
            self._table.put(self._row(letter, number), None)
        while self._oldest < self._next and self._oldest not in self._segments:
            self._oldest += 1

    def _earliest_segment(self, limit_ms: int) -> int | None:
        while self._by_time and self._by_time[0][1] not in self._segments:
            heapq.heappop(self._by_time)
        return self._by_time[0][1] if self._by_time and self._by_time[0][0] <= limit_ms else None

    def _in_tail(self) -> Iterator[tuple[int, Entry]]:
        return ((place, entry) for place, entry in enumerate(self._tail, self._next * SIZE) if entry)

    def _live_in(self, number: int) -> NDArray[np.int64]:
        return number * SIZE + np.flatnonzero(self._index.keys(number * SIZE, SIZE))

    def _entries(self, places: NDArray[np.int64]) -> Iterator[tuple[int, Entry]]:
        """Less those that the caller removes meanwhile."""
        return ((place, self._entry(place)) for place in places.tolist() if self._is_live(place))

    def _is_live(self, place: int) -> bool:
        return place // SIZE in self._segments and bool(self._index.keys(place, 1)[0])

    def _entry(self, place: int) -> Entry:
        number, within = divmod(place, SIZE)
        entry = self._open(number)[within]
        entry.note = self._segments[number].notes.get(within, entry.note)
        return entry

    def _open(self, number: int) -> Segment:
        if (segment := self._opened.get(number)) is not None:
            self._opened.move_to_end(number)
            return segment
        segment = load_segment(self._table.get(self._row(b"s", number)) or b"")
        if self._index.keys(number * SIZE, SIZE)[len(segment) :].any():
            raise CorruptError("a segment of waiting messages is shorter than its index")
        self._keep_open(number, segment)
        return segment

    def _keep_open(self, number: int, segment: Segment) -> None:
        self._opened[number] = segment
        if len(self._opened) > _OPEN_SEGMENTS:
            self._opened.popitem(last=False)
