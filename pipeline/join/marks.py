"""The labels of waiting records, stored apart from the records so that a label rewrites only a small row."""

import numpy as np

from ...serializers.labels import BlockMarks, Mark
from ...serializers.waiting import BLOCK_ENTRIES
from ..stages.protocol import KeyValueStore
from .index import Places

_OPEN_BLOCK_BYTES = 1000


class Marks:
    """A write-back cache over one row for each block of records that has a label."""

    def __init__(self, table: KeyValueStore, prefix: bytes) -> None:
        self._table, self._prefix = table, prefix
        self._open: dict[int, BlockMarks] = {}
        self._changed: set[int] = set()

    @property
    def unsaved_bytes(self) -> int:
        return len(self._open) * _OPEN_BLOCK_BYTES

    def _of(self, number: int) -> BlockMarks:
        if (marks := self._open.get(number)) is None:
            marks = self._open[number] = BlockMarks(self._table.get(self._prefix + number.to_bytes(7)))
        return marks

    def get(self, place: int) -> Mark | None:
        return self._of(place // BLOCK_ENTRIES).get(place % BLOCK_ENTRIES)

    def put(self, place: int, mark: Mark | None) -> None:
        """The mark may still be changed until the next save."""
        number, within = divmod(place, BLOCK_ENTRIES)
        self._of(number).put(within, mark)
        self._changed.add(number)

    def pop(self, place: int) -> Mark | None:
        if mark := self.get(place):
            self.put(place, None)
        return mark

    def drop_blocks(self, places: Places) -> int:
        """Drop all the marks in the blocks of these places, and return how many they were."""
        dropped = 0
        for number in np.unique(places // BLOCK_ENTRIES).tolist():
            if count := len(self._of(number)):
                dropped += count
                self._table.put(self._prefix + number.to_bytes(7), None)
            elif number in self._changed:
                continue  # Its row, emptied since the last save, has yet to be deleted.
            del self._open[number]
            self._changed.discard(number)
        return dropped

    def save(self) -> None:
        for number in self._changed:
            self._table.put(self._prefix + number.to_bytes(7), self._open[number].dump())
        self._open, self._changed = {}, set()
