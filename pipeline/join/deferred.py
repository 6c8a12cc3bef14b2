"""The labels that are ready to be learned while learning is paused."""

import itertools
from collections.abc import Sequence

import numpy as np

from ...serializers.labels import DeferredLabel, dump_deferred, load_deferred
from ...serializers.waiting import Entries, Entry
from ..stages.protocol import KeyValueStore
from .buffer import JoinBuffer
from .keys import name_hashes, record_identity
from .labelling import LabelChange, Labelling


class Deferred:
    """A queue on disk. Each label has its own copy of its record, so it outlasts that record's wait.

    A correction takes the place of the label that it corrects, so a wrong label that is put right during the pause is
    never learned.
    """

    def __init__(self, table: KeyValueStore, prefix: bytes, records: JoinBuffer, labelling: Labelling) -> None:
        self.buffer, self._records, self._labelling = JoinBuffer(table, prefix), records, labelling

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, changes: Sequence[LabelChange]) -> None:
        """Call once their records have been answered."""
        pending = []
        for change in changes:
            if isinstance(change.record.served, int):
                change = change._replace(record=self._records.get(change.place))
            if change.previous:
                self.append(pending)
                pending = self._instead_of_queued(change)
            else:
                pending.append(change)
        self.append(pending)

    def append(self, changes: Sequence[LabelChange]) -> None:
        if changes:
            entries = Entries.of(list(map(_as_entry, changes)))
            keys = np.array([_key(change.record) for change in changes], np.uint32)
            self.buffer.add(entries, name_hashes(entries.devices, entries.ids)._replace(digests=keys))

    def _instead_of_queued(self, change: LabelChange) -> list[LabelChange]:
        """What is left to learn of a correction, once the label that it corrects has left the queue."""
        for place, entry in reversed(self.buffer.entries(self.buffer.index.find("digests", _key(change.record)))):
            if record_identity(entry) == record_identity(change.record):
                self.buffer.remove(np.array([place]))
                learned = as_change(entry).previous
                if not self._labelling.same(change.mark.text, learned and learned.text):
                    return [change._replace(previous=learned)]
                change.mark.learned = learned.learned if learned else 0
                return []
        return [change]

    def take(self, count: int) -> list[LabelChange]:
        """The oldest. They must be learned before the next save."""
        taken = list(itertools.islice(self.buffer, count))
        self.buffer.remove(np.array([place for place, _ in taken], np.int64))
        changes = [as_change(entry) for _, entry in taken]
        waiting = self._records.index.holds(np.array([change.place for change in changes], np.int64)).tolist()
        return [
            self._with_live_mark(change) if waits else change for change, waits in zip(changes, waiting, strict=True)
        ]

    def _with_live_mark(self, change: LabelChange) -> LabelChange:
        """Whoever learns a label writes its number into the mark, for a later correction."""
        marks, place = self._labelling.marks, change.place
        is_own = record_identity(self._records.get(place)) == record_identity(change.record)
        if is_own and (mark := marks.get(place)) and mark.learned and mark.text == change.mark.text:
            marks.put(place, mark)
            return change._replace(mark=mark)
        return change


def _as_entry(change: LabelChange) -> Entry:
    label = DeferredLabel(change.place, change.mark, change.previous, change.record.body)
    return change.record._replace(body=dump_deferred(label))


def as_change(entry: Entry) -> LabelChange:
    place, mark, previous, body = load_deferred(entry.body)
    return LabelChange(place, entry._replace(body=body), mark, previous)


def _key(record: Entry) -> int:
    return record_identity(record) % 2**32 or 1
