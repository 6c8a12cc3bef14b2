"""The join of records and labels, which may come in either order, again, corrected, or by span."""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...serializers.labels import Label, Span, load_label
from ...serializers.waiting import Entries, Entry
from ..stages.protocol import Counters
from .arrivals import Arrivals, ArrivingLabel, Repeat, Verdict
from .index import Places
from .keys import Hashes, content_digests, name_hashes, with_digests
from .matching import Found, came_before, find_repeats, neighbours
from .store import JoinStore

_DAY_MS = 86_400_000
# A label that is delivered again is looked for on so many earlier records with its id.
_MAX_REUSES_SEARCHED = 8


class _Match(NamedTuple):
    after: int
    place: int
    record: Entry
    label: Label
    hold: bool
    carried: bool = False
    windowed: bool = True
    early: bool = False


class Join:
    """Decides what each arriving message means.

    That goes by offsets and times, not by which topic was read first, so a backlog joins as it would have live.
    """

    def __init__(self, store: JoinStore, counters: Counters) -> None:
        self._store, self._counters = store, counters
        self.verdicts: list[Verdict] | None = None  # Gathered only for a caller that sets a list here.

    def identify(self, arrivals: Arrivals) -> tuple[Hashes, dict[int, Repeat]]:
        """The records' hashes, and which of them are repeats."""
        records = arrivals.records
        names = name_hashes(records.devices, records.ids)
        records.numbers["digest"] = digests = content_digests(names, arrivals.hashed, arrivals.said_ms)
        hashes = with_digests(names, digests)
        return hashes, find_repeats(self._store.records, records, hashes, self._store.wait_ms)

    def add(self, arrivals: Arrivals, hashes: Hashes, repeats: dict[int, Repeat]) -> Places:
        """Keep the records that are new, and apply the labels. Returns those records' places."""
        store = self._store
        records, rows = arrivals.records, np.arange(len(arrivals.records))
        if repeats:
            rows = np.delete(rows, list(repeats))
            records = Entries.of([records[row] for row in rows.tolist()])
            hashes = Hashes(*(keys[rows] for keys in hashes))
        store.ids_reused = store.ids_reused or self._reuses_ids(records, hashes)
        places = store.records.add(records, hashes)
        if records:
            store.latest_event_ms = records.numbers["event_ms"].item(-1)
        matches = self._carried(arrivals.labels, rows, places, repeats)
        matches += self._awaited(records, hashes, rows, places)
        behind, ahead = list[ArrivingLabel](), list[Label]()
        for arrival in arrivals.labels:
            if arrival.carried:
                continue
            if arrival.label.time_ms > arrival.others_ms + store.slack_ms:
                ahead.append(arrival.label)
            else:
                behind.append(arrival)
        store.keep_labels(store.ahead, ahead)
        self._apply(matches + self._match(behind))
        return places

    def add_released(self, labels: Sequence[Label]) -> None:
        """Apply labels that were read ahead, now that the other sources have caught up."""
        self._apply(self._match([ArrivingLabel(label, 0) for label in labels]))

    def _reuses_ids(self, records: Entries, hashes: Hashes) -> bool:
        places = self._store.records.index.newest("ids", hashes.ids)
        suspects = ((row, self._store.records.get(places.item(row))) for row in np.flatnonzero(places >= 0).tolist())
        return any((records.devices[row], records.ids[row]) == (other.device, other.id) for row, other in suspects)

    def _carried(
        self, labels: list[ArrivingLabel], rows: Places, places: Places, repeats: dict[int, Repeat]
    ) -> list[_Match]:
        """The labels that came in their records' own messages."""
        if not (carried := [arrival for arrival in labels if arrival.carried]):
            return []
        place_of, matches = dict(zip(rows.tolist(), places.tolist(), strict=True)), []
        for row, first in repeats.items():
            place_of[row] = place_of[first.served] if isinstance(first.served, int) else first.place
        for label, after, _, among_labelled, _ in carried:
            # Where all records carry their labels, none can overtake its neighbours.
            place, hold = place_of[after - 1], self._store.holds and not among_labelled
            matches.append(_Match(after, place, self._store.records.get(place), label, hold, carried=True))
        return matches

    def _awaited(self, records: Entries, hashes: Hashes, rows: Places, places: Places) -> list[_Match]:
        """The early labels and open spans that were waiting for these new records."""
        store = self._store
        matches, spans = [], store.spans.by_device
        for at in np.flatnonzero(store.early.index.newest("ids", hashes.ids) >= 0).tolist() if store.early else ():
            record, taken = records[at], []
            for place, entry in store.early.entries(store.early.index.find("ids", hashes.ids[at])):
                if entry[:2] == record[:2] and self._in_time(record, label := load_label(entry.body)):
                    matches.append(_Match(rows.item(at) + 1, places.item(at), record, label, store.holds, early=True))
                    taken.append(place)
            store.early.remove(np.array(taken, np.int64))
        for at in itertools.compress(itertools.count(), map(spans.__contains__, records.devices)) if spans else ():
            if found := store.spans.meet(record := records[at]):
                (label, windowed), after = found, rows.item(at) + 1
                matches.append(_Match(after, places.item(at), record, label, store.holds, False, windowed, True))
        return matches

    def _match(self, arrivals: Sequence[ArrivingLabel]) -> list[_Match]:
        """Find each label's record. A span opens instead, and a label with no record waits for one."""
        store = self._store
        by_id, matches, early = [], [], []
        for arrival in arrivals:
            if arrival.label.first_ms is not None and self._means_span(arrival.label):
                self._open_span(arrival.label)
                if self.verdicts is not None:
                    self.verdicts.append(Verdict(arrival.label, arrival.after, is_span=True))
            else:
                by_id.append(arrival)
        if not by_id:
            return []
        keys = name_hashes([arrival.label.device for arrival in by_id], [arrival.label.id for arrival in by_id]).ids
        newest = store.records.index.newest("ids", keys)
        # In order of place, so that a block is opened once however many of these labels mean its records.
        records = {place: store.records.get(place) for place in sorted(newest.tolist()) if place >= 0}
        for (label, after, *_), key, place in zip(by_id, keys.tolist(), newest.tolist(), strict=True):
            if place >= 0 and (found := self._record_of(label, key, (place, records[place]))):
                served = found[1].served  # A record of this batch must be answered before it is learned.
                matches.append(
                    _Match(max(after, served + 1) if type(served) is int else after, *found, label, store.holds)
                )
            else:
                early.append(label)
                if self.verdicts is not None:
                    self.verdicts.append(Verdict(label, after))
        store.keep_labels(store.early, early)
        return matches

    def _means_span(self, label: Label) -> bool:
        """Beside an id, `from` and `to` may be anything, such as two accounts. They must be times near its own."""
        if label.id is None:
            return True
        first_ms, last_ms, near_ms = label.first_ms or 0, label.last_ms or 0, self._store.wait_ms + 31 * _DAY_MS
        moments_ms = (label.time_ms, self._store.latest_event_ms) if label.said_ms is None else (label.said_ms,)
        return any(
            now_ms - near_ms - 365 * _DAY_MS <= first_ms <= now_ms + _DAY_MS and abs(last_ms - now_ms) <= near_ms
            for now_ms in filter(None, moments_ms)
        )

    def _open_span(self, label: Label) -> None:
        store = self._store
        label.until_ms = max(label.until_ms, min(label.last_ms or 0, label.time_ms + store.wait_ms))
        store.open_span(Span(label, 0, store.records.next_place))

    def _record_of(self, label: Label, key: int, newest: Found) -> Found | None:
        """A label means the last record with its id before it or, failing that, the first one after it."""
        _, record = newest
        is_last = record.id == label.id and record.device == label.device and came_before(record, label)
        for found in (newest,) if is_last else neighbours(self._store.records, label, key):
            if found and self._in_time(found[1], label):
                return found
        return None

    def _in_time(self, record: Entry, label: Label) -> bool:
        return label.time_ms - self._store.wait_ms <= record.time_ms <= label.until_ms + self._store.early_ms

    def _apply(self, matches: list[_Match]) -> None:
        matches.sort(key=operator.itemgetter(0))
        apply, verdicts = self._store.labelling.apply, self.verdicts
        for after, place, record, label, hold, carried, windowed, early in matches:
            if label.said_ms is not None and not carried and self._is_redelivered(label, place, record):
                self._counters["labels_ignored_total", "repeated"] += 1
                continue
            changed = apply(place, record, label, hold=hold, after=after, carried=carried, windowed=windowed)
            if changed and verdicts is not None:
                verdicts.append(Verdict(label, after, record, False, early))

    def _is_redelivered(self, label: Label, place: int, record: Entry) -> bool:
        """Whether a label that is dated before its record has already been given to an earlier one with that id."""
        store = self._store
        if label.id != record.id or label.id is None or (label.said_ms or 0) >= record.event_ms:
            return False
        places = store.records.index.find("ids", name_hashes([label.device], [label.id]).ids[0])
        marks = map(store.marks.get, places[places < place][-_MAX_REUSES_SEARCHED:].tolist())
        return any(m and m.said_ms == label.said_ms and store.labelling.same(m.text, label.text) for m in marks)
