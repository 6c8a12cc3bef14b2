"""All that waits in one partition's join, and the limits on it."""

import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from ...errors import RefusedError
from ...serializers.labels import JoinState, Label, Mark, Origin, Span, dump_join, dump_label, load_join, load_label
from ...serializers.waiting import BLANK, Entries
from ..options import Options
from ..stages.dead_letters import DeadLetters
from ..stages.protocol import Counters, KeyValueStore
from .buffer import JoinBuffer
from .deferred import Deferred
from .index import NEVER_MS, Places
from .keys import name_hashes, with_digests
from .labelling import LabelChange, Labelling
from .marks import Marks
from .matching import Found
from .spans import Spans

# Every key of the table starts with one of these.
_RECORDS, _EARLY, _AHEAD, _DEFERRED, _MARKS, _SPANS, _STATE = b"R", b"E", b"A", b"D", b"M", b"S", b"J"
# A label that is further ahead of another source than this is from a backlog, and waits for that source to catch up.
_AHEAD_MS = 60_000


class JoinStore:
    """Every record is kept, as it was served, until its wait ends. So a label can find it, and so can a correction."""

    def __init__(
        self, options: Options, partitions: int, table: KeyValueStore, letters: DeadLetters, counters: Counters
    ) -> None:
        join, self._table, self._letters, self._counters = options.join, table, letters, counters
        self.wait_ms, self.early_ms = round(join.wait_seconds * 1000), round(join.early_label_seconds * 1000)
        self.assumed = join.assume_label or None
        # Learned on arrival, a fault would come a whole wait before its assumed neighbours, and skew every share.
        self.holds = self.assumed is not None
        self._max_entries = math.ceil(join.most_waiting / partitions)
        self._max_bytes = join.most_waiting_gigabytes * 1e9 / partitions
        self._saved = load_join(row) if (row := table.get(_STATE)) else JoinState()
        self.serial, self.latest_event_ms, self.ids_reused, held_from = self._saved
        self.records = JoinBuffer(table, _RECORDS)
        self.early = JoinBuffer(table, _EARLY)  # Labels by id that have no record yet.
        self.ahead = JoinBuffer(table, _AHEAD)  # Labels that were read ahead of another source.
        self.spans = Spans(table, _SPANS, self.records, self.wait_ms, self.early_ms)
        self._labels_are_final, self._done = options.labels_are_final, list[int]()
        self.marks = Marks(table, _MARKS)
        self.labelling = Labelling(self.marks, options.learning.exact_labels, held_from, counters)
        self.deferred = Deferred(table, _DEFERRED, self.records, self.labelling)

    @property
    def buffers(self) -> tuple[JoinBuffer, ...]:
        return self.records, self.early, self.ahead, self.deferred.buffer

    @property
    def slack_ms(self) -> int:
        """Where ids are used again, a record that is still unread could take over a label's id."""
        return 0 if self.ids_reused else _AHEAD_MS

    @property
    def has_changes(self) -> bool:
        return bool(self.labelling.changes)

    @property
    def unsaved_bytes(self) -> int:
        return self.marks.unsaved_bytes + sum(buffer.unsaved_bytes for buffer in self.buffers)

    def keep_labels(self, buffer: JoinBuffer, labels: Sequence[Label]) -> None:
        """In `early` or in `ahead`."""
        if labels:
            time_of = operator.attrgetter("until_ms" if buffer is self.early else "time_ms")
            entries = Entries.of(
                [BLANK._replace(device=x.device, id=x.id, body=dump_label(x), time_ms=time_of(x)) for x in labels]
            )
            buffer.add(entries, name_hashes(entries.devices, entries.ids))

    def keep_records(self, records: Entries, marks: Sequence[Mark | None]) -> None:
        """Records that have waited elsewhere, with their digests and labels."""
        hashes = with_digests(name_hashes(records.devices, records.ids), records.numbers["digest"])
        for place, mark in zip(self.records.add(records, hashes).tolist(), marks, strict=True):
            if mark:
                self.marks.put(place, mark)
                if not mark.learned:
                    self.labelling.note_held(place)

    def open_span(self, span: Span) -> None:
        origin = span.label.origin
        try:
            self.refuse_unmatched(self.spans.open(span), "from and to")
        except RefusedError as refusal:
            self._refuse([origin], refusal)

    def take_changes(self) -> list[LabelChange]:
        """What is to be learned, in order. It must be learned before the next save."""
        changes, self.labelling.changes = self.labelling.changes, []
        if self._labels_are_final:
            self._done += [change.place for change in changes]
        return changes

    def forget(self, device: str) -> None:
        self.spans.forget(device)
        for buffer in self.buffers:
            buffer.forget(device)

    def seal(self) -> None:
        """Call once the records have been answered and the changes learned. This also enforces the limits."""
        if self._done:
            places, self._done = np.unique(self._done), []
            self._remove(places[self.records.index.holds(places)])
        while excess := self.excess(self.records):
            self.marks.drop_blocks(places := self.records.thin(excess))
            self._counters["waiting_dropped_total",] += len(places)
        while excess := self.excess(self.early):
            refusal = RefusedError("waiting", "too many labels wait: the limit is COLLSTREAM_MOST_WAITING")
            self._refuse(origins_of(self.early.pop_due(NEVER_MS - 1, excess)), refusal)
        while excess := self.excess(self.deferred.buffer):
            self._counters["waiting_dropped_total",] += len(self.deferred.buffer.thin(excess))
        for buffer in self.buffers:
            buffer.seal()

    def _remove(self, places: Places) -> None:
        self.records.remove(places)
        for place in places.tolist():
            self.marks.pop(place)

    def excess(self, buffer: JoinBuffer) -> int:
        """How many entries must go, with a few more so that it is not asked again at once."""
        if not buffer:
            return 0
        room = min(self._max_entries, len(buffer) * self._max_bytes / max(buffer.stored_bytes, 1))
        return math.ceil(len(buffer) - room + min(room / 256, 65_536)) if len(buffer) > room else 0

    def refuse_unmatched(self, origins: Sequence[Origin | None], field: str) -> None:
        if origins:
            self._refuse(
                origins, RefusedError("no_record", f"no waiting record of this device has the label's {field}")
            )

    def _refuse(self, origins: Iterable[Origin | None], refusal: RefusedError) -> None:
        for origin in filter(None, origins):
            self._letters.add(origin, refusal)

    def save(self) -> None:
        for part in (*self.buffers, self.spans, self.marks):
            part.save()
        state = JoinState(self.serial, self.latest_event_ms, self.ids_reused, self.labelling.held_from)
        if state != self._saved:
            self._table.put(_STATE, dump_join(state))
            self._saved = state


def origins_of(labels: Iterable[Found]) -> list[Origin | None]:
    return [load_label(entry.body).origin for _, entry in labels if entry is not BLANK]
