"""Where records meet their labels, in either order."""

import itertools
import math
from collections.abc import Iterator

from ...errors import RefusedError
from ...serializers.progress import Position
from ...serializers.waiting import SEGMENT_ENTRIES, Entry, HeldLabel, dump_held_label, load_held_label
from ..devices.batch import Batch
from ..options import JoinOptions
from ..stages.dead_letters import DeadLetters
from ..stages.protocol import Counters, KeyValueStore
from .buffer import JoinBuffer

MAX_SPAN_RECORDS, MAX_OPEN_SPANS = 200_000, 1000
# Of a span's records, only so many enter the device's window.
_WINDOWED_PER_SPAN = 20
# A label this far ahead of another source is from a backlog, and is held until that source catches up.
_AHEAD_MS = 60_000
_SPAN_ID = "span"


class Join:
    """Which record a label means is decided by their times, not by which was read first.

    So a backlog joins as it would have live. For the same reason a record is replaced lazily: an earlier one with
    the same id stays in the room, but only a label from before the later one can still reach it.
    """

    def __init__(
        self,
        options: JoinOptions,
        partitions: int,
        table: KeyValueStore,
        batch: Batch,
        letters: DeadLetters,
        counters: Counters,
    ) -> None:
        self._batch, self._letters, self._counters = batch, letters, counters
        self._wait_ms, self._early_ms = round(options.wait_seconds * 1000), round(options.early_label_seconds * 1000)
        self._assumed = options.assume_label or None
        self._most = math.ceil(options.most_waiting / partitions)
        self._most_bytes = options.most_waiting_gigabytes * 1e9 / partitions
        self.rooms = [JoinBuffer(table, prefix) for prefix in (b"r", b"e", b"s", b"a")]
        self.records, self._early, self._spans, self._ahead = self.rooms

    def add_record(self, record: Entry, label: str | None, source: Position) -> None:
        # Where all of a source's records carry labels, as in a history, none can overtake its neighbours.
        holds = self._assumed is not None and (label is None or record.time_ms < source.unlabelled_until_ms)
        windowed = True
        if label is None:
            source.unlabelled_until_ms = record.time_ms + self._wait_ms
            if self._early.count:
                label = self._take_early_label(record)
            if label is None and self._spans.count:
                label, windowed = self._label_from_open_span(record)
            if label is None:
                self.records.add(record)
                return
        self._remove_replaced(self._waiting_as(record))
        if holds:
            record.note = label, int(windowed)
            self.records.add(record)
        else:
            self._batch.teach(record, label, windowed)

    def add_label(self, device: str, id_: str | None, held: HeldLabel, time_ms: int, others_ms: int) -> None:
        """`others_ms` is the time that every other source has reached. May raise RefusedError."""
        label = Entry(device, _SPAN_ID if held.span else id_, b"", held.origin.offset, time_ms, time_ms)
        if time_ms > others_ms + _AHEAD_MS:
            label.body = dump_held_label(held)
            self._ahead.add(label)
        else:
            self._meet(label, held)

    def _meet(self, label: Entry, held: HeldLabel) -> None:
        if held.span:
            self._open_span(label, held, *held.span)
        elif not self._label_by_id(label, held.label):
            label.body = label.body or dump_held_label(held)
            self._early.add(label)

    def _label_by_id(self, label: Entry, text: str) -> bool:
        """It means the last record before it or, failing that, the first one after it."""
        waiting, before, after = self._waiting_as(label), None, None
        for found in waiting:
            if found[1].time_ms <= label.time_ms:
                before = found
                break
            after = found
        for place, record in filter(None, (before, after)):
            if record.note is None and self._in_time(record, label):
                self._batch.admit(label.device, text)
                self._remove_replaced(waiting)
                self._settle(place, record, text, True)
                return True
        return False

    def _take_early_label(self, record: Entry) -> str | None:
        labels = list(self._early.find(record.device, record.id)) if record.id is not None else []
        for place, label in reversed(labels):
            if self._in_time(record, label):
                self._early.remove(place)
                if self._admits(record.device, held := load_held_label(label.body)):
                    return held.label
        return None

    def _open_span(self, span: Entry, held: HeldLabel, first_ms: int, last_ms: int) -> None:
        """Label the records in it. It then stays open, like an early label, for those still to come."""
        if len(list(self._spans.find(span.device, _SPAN_ID))) >= MAX_OPEN_SPANS:
            raise RefusedError("span", f"from and to: the device already has {MAX_OPEN_SPANS:,} spans open")
        inside = list(itertools.islice(self.records.between(span.device, first_ms, last_ms), MAX_SPAN_RECORDS + 1))
        if len(inside) > MAX_SPAN_RECORDS:
            raise RefusedError("span", f"from and to span more than {MAX_SPAN_RECORDS:,} records")
        inside = [
            (place, record)
            for place, record in inside
            if record.note is None
            and span.time_ms <= record.time_ms + self._wait_ms
            and not self._replaced(place, record)
        ]
        if inside:
            self._batch.admit(span.device, held.label)
        every = math.ceil(len(inside) / _WINDOWED_PER_SPAN)
        for number, (place, record) in enumerate(inside):
            self._remove_replaced(other for other in self._waiting_as(record) if other[0] < place)
            self._settle(place, record, held.label, number % every == every // 2)
        until_ms = min(max(span.time_ms, last_ms), span.time_ms + self._wait_ms)
        body, note = dump_held_label(held), (held.label, len(inside))
        self._spans.add(Entry(span.device, _SPAN_ID, body, span.offset, until_ms, first_ms, None, b"", note))

    def _label_from_open_span(self, record: Entry) -> tuple[str | None, bool]:
        for place, span in self._spans.find(record.device, _SPAN_ID):
            if span.event_ms <= record.event_ms and record.time_ms <= span.time_ms + self._early_ms and span.note:
                held, count = load_held_label(span.body), span.note[1]
                if held.span and record.event_ms <= held.span[1]:
                    if not self._admits(record.device, held):
                        self._spans.remove(place)
                        break
                    self._spans.annotate(place, span, (held.label, count + 1))
                    # Its length is not known yet, so its records enter the window ever more rarely.
                    return held.label, int(math.log(count + 2, 1.5)) > int(math.log(count + 1, 1.5))
        return None, True

    def _settle(self, place: int, record: Entry, label: str, windowed: bool) -> None:
        if self._assumed is None:
            self.records.remove(place)
            self._batch.teach(record, label, windowed)
        else:  # Learned now, a fault would come a whole wait before its neighbours, and skew every share.
            self.records.annotate(place, record, (label, int(windowed)))

    def _in_time(self, record: Entry, label: Entry) -> bool:
        return -self._early_ms <= label.time_ms - record.time_ms <= self._wait_ms

    def _waiting_as(self, entry: Entry) -> Iterator[tuple[int, Entry]]:
        return self.records.find(entry.device, entry.id) if entry.id is not None and self.records.count else iter(())

    def _replaced(self, place: int, record: Entry) -> bool:
        later = itertools.takewhile(lambda found: found[0] > place, self._waiting_as(record))
        return any(other.time_ms <= record.time_ms + self._wait_ms for _, other in later)

    def _remove_replaced(self, earlier: Iterator[tuple[int, Entry]]) -> None:
        for place, record in list(earlier):
            if record.note is None:
                self.records.remove(place)

    def _admits(self, device: str, held: HeldLabel) -> bool:
        try:
            self._batch.admit(device, held.label)
        except RefusedError as refusal:
            self._letters.add(held.origin, refusal)
            return False
        return True

    def forget(self, device: str) -> None:
        for room in self.rooms:
            room.forget(device)

    def advance(self, now_ms: int, budget: int) -> bool:
        """End the waits that are over by now, at most `budget` of them. Return whether that was all."""
        ended = sum(1 for _ in itertools.islice(self._end_waits(now_ms), budget))
        return ended < budget

    def _end_waits(self, now_ms: int) -> Iterator[None]:
        """Held labels go first, or their records might expire without them."""
        for place, label in self._ahead.due(now_ms + _AHEAD_MS):
            self._ahead.remove(place)
            held = load_held_label(label.body)
            try:
                self._meet(label, held)
            except RefusedError as refusal:
                self._letters.add(held.origin, refusal)
            yield
        for room in (self._early, self._spans):
            for place, label in room.due(now_ms - self._early_ms - 1):
                room.remove(place)
                if not (label.note and label.note[1]):
                    field = "id" if room is self._early else "from and to"
                    refusal = RefusedError("no_record", f"no waiting record of this device has the label's {field}")
                    self._letters.add(load_held_label(label.body).origin, refusal)
                yield
        limit_ms, before = now_ms - self._wait_ms - 1, self.records.count
        if self._assumed is None:
            self.records.discard_due(limit_ms)
            self._counters["records_expired_total",] += before - self.records.count
            return
        for place, record in self.records.due(limit_ms):
            if record.note or not self._replaced(place, record):
                self._learn_at_last(record, *(record.note or (self._assumed, 1)))
            self.records.remove(place)
            yield

    def _learn_at_last(self, record: Entry, label: str, windowed: int) -> None:
        try:
            self._batch.admit(record.device, label)
        except RefusedError as refusal:  # The classes filled up while it waited. Its message is long gone.
            self._counters["dead_letters_total", refusal.code] += 1
        else:
            self._batch.teach(record, label, bool(windowed))

    def seal(self) -> None:
        """Call once the batch has run. Past a limit, the oldest stop waiting."""
        for room in self.rooms:
            for place, entry in room.oldest() if self._overflows(room) else ():
                room.remove(place)
                if room is self.records:
                    self._counters["waiting_dropped_total",] += 1
                else:
                    refusal = RefusedError("waiting", "too many labels wait: the limit is COLLSTREAM_MOST_WAITING")
                    self._letters.add(load_held_label(entry.body).origin, refusal)
                if not self._overflows(room):
                    break
            room.seal()

    def _overflows(self, room: JoinBuffer) -> bool:
        most_places = 2 * self._most + 64 * SEGMENT_ENTRIES
        return room.count > self._most or room.stored_bytes > self._most_bytes or room.places > most_places
