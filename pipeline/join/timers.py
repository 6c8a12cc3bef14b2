"""The join's work that needs no new message: spans, labels that were held back, scrubbing, and the ends of waits."""

import math
import operator

import numpy as np

from ...serializers.labels import Mark, load_label
from ...serializers.waiting import BLANK, BLOCK_ENTRIES
from ..stages.protocol import Counters
from .index import NEVER_MS
from .join import Join
from .store import JoinStore, origins_of


class Timers:
    """Each kind of work is a method that takes the watermark and a budget, and returns how much it did."""

    def __init__(self, store: JoinStore, join: Join, counters: Counters) -> None:
        self._store, self._join, self._counters = store, join, counters

    def advance(self, now_ms: int, budget: int) -> bool:
        """Do what is due by the watermark, on about `budget` entries at most. Returns whether that was all.

        Labels come before the ends of waits, or records would expire without them.
        """
        for step in (self._release_ahead, self._apply_spans, self._release_held, self._scrub, self._end_waits):
            while work := step(now_ms, budget):
                if (budget := budget - work) <= 0:
                    return False
        return True

    def _release_ahead(self, now_ms: int, count: int) -> int:
        store = self._store
        due = store.ahead.pop_due(NEVER_MS - 1 if store.excess(store.ahead) else now_ms + store.slack_ms, count)
        labels = [load_label(entry.body) for _, entry in due if entry is not BLANK]
        self._join.add_released(sorted(labels, key=operator.attrgetter("serial")))
        return len(due)

    def _apply_spans(self, _now_ms: int, count: int) -> int:
        store = self._store
        covered, work = store.spans.step(count) if store.spans.busy else ((), 0)
        for place, record, label, windowed in covered:
            store.labelling.apply(place, record, label, hold=store.holds, windowed=windowed)
        return work

    def _release_held(self, _now_ms: int, count: int) -> int:
        """Learn the labels that were held under other settings."""
        store = self._store
        labelling, index = store.labelling, store.records.index
        if store.holds or labelling.held_from < 0:
            return 0
        start = int(np.searchsorted(index.blocks.numbers, labelling.held_from))
        positions = np.arange(start, min(start + 1 + count // BLOCK_ENTRIES, len(index.blocks.numbers)))
        labelling.held_from = index.blocks.numbers.item(positions[-1]) + 1 if len(positions) else -1
        for place in index.places_in(positions).tolist():
            mark = store.marks.get(place)
            if (
                mark
                and mark.text is not None
                and not mark.learned
                and (record := store.records.get(place)) is not BLANK
            ):
                labelling.learn(place, record, mark)
                store.marks.put(place, mark)
        return len(positions) * BLOCK_ENTRIES

    def _scrub(self, _now_ms: int, count: int) -> int:
        store = self._store
        places, work = store.records.scrub(count)
        for place in places.tolist():
            store.marks.pop(place)
        return work or sum(buffer.scrub(count)[1] for buffer in store.buffers if buffer is not store.records)

    def _end_waits(self, now_ms: int, count: int) -> int:
        store = self._store
        limit_ms = now_ms - store.early_ms - 1
        if due := store.early.pop_due(limit_ms, count):
            store.refuse_unmatched(origins_of(due), "id")
            return len(due)
        unmatched, closed = store.spans.close_due(limit_ms, count)
        store.refuse_unmatched(unmatched, "from and to")
        return closed or self._expire(now_ms - store.wait_ms - 1, count)

    def _expire(self, limit_ms: int, count: int) -> int:
        store = self._store
        if store.assumed is None:
            if len(places := store.records.drop_due(limit_ms, BLOCK_ENTRIES * count)):
                self._counters["records_expired_total",] += len(places) - store.marks.drop_blocks(places)
            return math.ceil(len(places) / BLOCK_ENTRIES)
        due = store.records.pop_due(limit_ms, count)
        for place, record in due:
            mark = store.marks.pop(place)
            if record is not BLANK and not (mark and mark.learned):
                held = mark and mark.text is not None
                store.labelling.learn(place, record, mark if mark and held else Mark(store.assumed, 0, 0))
        return len(due)
