"""Span labels. One goes through its device's waiting records in bounded steps, and stays open for those to come."""

import heapq
import math
from collections.abc import Iterator

from ...errors import CorruptError, RefusedError
from ...serializers.labels import Label, Origin, Span, dump_label, dump_span, load_label, load_span
from ...serializers.waiting import Entry
from ..stages.protocol import KeyValueStore
from .buffer import NO_PLACES, JoinBuffer
from .keys import text_key

MAX_DEVICE_SPANS, MAX_SPANS = 1000, 100_000
# Of a span's records, only about so many enter the device's window, so that one long fault does not wash out the rest.
_WINDOWED_RECORDS = 20
_SPAN_BYTES = 700
_LABEL, _PROGRESS = b"l", b"p"


class Spans:
    """The open spans, by their labels' serials. Each has a row for its label and a row for its progress."""

    def __init__(self, table: KeyValueStore, prefix: bytes, records: JoinBuffer, wait_ms: int, early_ms: int) -> None:
        self._table, self._prefix, self._records = table, prefix, records
        self._wait_ms, self._early_ms = wait_ms, early_ms
        self._open: dict[int, Span] = {}
        self.by_device: dict[str, dict[int, Span]] = {}
        self._unfinished: dict[int, Span] = {}  # In order of arrival.
        self._by_end: list[tuple[int, int]] = []  # A heap of `until_ms` and serial, some of them long closed.
        self._changed: set[int] = set()
        self._places, self._every = NO_PLACES, 1  # What the first unfinished span has yet to look at.
        for key, row in table.scan(prefix + _LABEL):
            label = load_label(row)
            if key != self._key(_LABEL, label.serial):
                raise CorruptError("an open span is corrupt: it is under another's key")
            self._keep(load_span(table.get(self._key(_PROGRESS, label.serial)) or b"", label))

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[Span]:
        """With their origins."""
        return (Span(self._stored(serial), s.cursor, s.end, s.records) for serial, s in self._open.items())

    @property
    def nbytes(self) -> int:
        return len(self._open) * _SPAN_BYTES

    @property
    def busy(self) -> bool:
        return bool(self._unfinished)

    def open(self, span: Span) -> list[Origin]:
        """At a limit, an earlier span closes to make room. Returns what `close_due` would."""
        own, unmatched = self.by_device.get(span.label.device, {}), []
        if crowd := own if len(own) >= MAX_DEVICE_SPANS else self._open if len(self._open) >= MAX_SPANS else None:
            if (oldest := next(iter(crowd))) in self._unfinished:
                limits = f"{MAX_DEVICE_SPANS:,} for a device and {MAX_SPANS:,} for a partition"
                raise RefusedError(
                    "span", f"from and to: too many spans are still being applied; the limits are {limits}"
                )
            unmatched = self._close(oldest)
        self._table.put(self._key(_LABEL, span.label.serial), dump_label(span.label))
        self._changed.add(span.label.serial)
        self._keep(span)
        return unmatched

    def _keep(self, span: Span) -> None:
        label = span.label
        label.origin = None  # It may be large, and the table has it.
        self._open[label.serial] = self.by_device.setdefault(label.device, {})[label.serial] = span
        heapq.heappush(self._by_end, (label.until_ms, label.serial))
        if span.cursor < span.end:
            self._unfinished[label.serial] = span

    def _covers(self, label: Label, record: Entry) -> bool:
        assert label.first_ms is not None and label.last_ms is not None
        in_time = label.time_ms - self._wait_ms <= record.time_ms <= label.until_ms + self._early_ms
        return in_time and label.first_ms <= record.event_ms <= label.last_ms and record.device == label.device

    def meet(self, record: Entry) -> tuple[Label, bool] | None:
        """The last open span that covers a new record, and whether the record enters the window."""
        spans = [span for span in self.by_device.get(record.device, {}).values() if self._covers(span.label, record)]
        for span in spans:
            span.records += 1
            self._changed.add(span.label.serial)
        if not spans:
            return None
        span = max(spans, key=lambda span: (span.label.order_ms, span.label.serial))
        # Its length is not known yet, so its records enter the window ever more rarely.
        return span.label, int(math.log(span.records + 1, 1.5)) > int(math.log(span.records, 1.5))

    def step(self, count: int) -> tuple[list[tuple[int, Entry, Label, bool]], int]:
        """Look at up to `count` records for the first unfinished span.

        Returns those that it covers, each with its place and whether it enters the window, and the work done.
        """
        span, index = next(iter(self._unfinished.values())), self._records.index
        label = span.label
        if not len(self._places):
            places = index.between(text_key(label.device), label.first_ms or 0, label.last_ms or 0)
            self._places = places[(places >= span.cursor) & (places < span.end)]
            self._every = max(1, math.ceil(len(self._places) / _WINDOWED_RECORDS))
        places, self._places, covered = self._places[:count], self._places[count:], []
        for place, record in self._records.entries(places[index.holds(places)]):
            if self._covers(label, record):
                covered.append((place, record, label, span.records % self._every == 0))
                span.records += 1
        span.cursor = int(self._places[0]) if len(self._places) else span.end
        if span.cursor == span.end:
            del self._unfinished[label.serial]
        self._changed.add(label.serial)
        return covered, 1 + len(places)

    def close_due(self, limit_ms: int, count: int) -> tuple[list[Origin], int]:
        """Close up to `count` spans whose time is over. Returns those that covered no record, and the work done."""
        unmatched, closed = [], 0
        while closed < count and self._by_end and self._by_end[0][0] <= limit_ms and not self.busy:
            if (serial := heapq.heappop(self._by_end)[1]) in self._open:
                unmatched += self._close(serial)
                closed += 1
        return unmatched, closed

    def forget(self, device: str) -> None:
        for serial in list(self.by_device.get(device, ())):
            self._close(serial)

    def _close(self, serial: int) -> list[Origin]:
        span = self._open.pop(serial)
        origin = None if span.records else self._stored(serial).origin
        del (own := self.by_device[span.label.device])[serial]
        if not own:
            del self.by_device[span.label.device]
        if self._unfinished.pop(serial, None):
            self._places = NO_PLACES
        if len(self._by_end) > 2 * len(self._open) + 64:
            self._by_end = sorted((other.label.until_ms, number) for number, other in self._open.items())
        self._changed.discard(serial)
        for letter in (_LABEL, _PROGRESS):
            self._table.put(self._key(letter, serial), None)
        return [origin] if origin else []

    def _stored(self, serial: int) -> Label:
        return load_label(self._table.get(self._key(_LABEL, serial)) or b"")

    def save(self) -> None:
        for serial in self._changed:
            self._table.put(self._key(_PROGRESS, serial), dump_span(self._open[serial]))
        self._changed = set()

    def _key(self, letter: bytes, serial: int) -> bytes:
        return self._prefix + letter + (serial % 2**64).to_bytes(8)
