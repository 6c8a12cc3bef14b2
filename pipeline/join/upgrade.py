"""Moves the messages that waited under an earlier release into the store, a few at a time."""

import numpy as np

from ...learning.features.columns import encode
from ...serializers.messages import load_record
from ...serializers.migrations.waiting import old_segment_keys, read_old_segment
from ...serializers.waiting import Entries
from ..stages.protocol import KeyValueStore
from .keys import content_digests, name_hashes
from .store import JoinStore


class Upgrade:
    """Each step deletes the old rows that it has moved, so it can be checkpointed and taken up again anywhere."""

    def __init__(self, store: JoinStore, table: KeyValueStore, has_time_field: bool) -> None:
        self._store, self._table, self._has_time_field = store, table, has_time_field
        self._keys = old_segment_keys(table.scan)[::-1]

    @property
    def unfinished(self) -> bool:
        return bool(self._keys)

    def step(self) -> None:
        store, segment = self._store, read_old_segment(self._keys.pop(), self._table.get)
        if segment.records:
            records = Entries.of([record for record, _ in segment.records])
            said_ms = records.numbers["event_ms"] * np.int64(self._has_time_field)
            features = encode(map(load_record, records.bodies))
            records.numbers["digest"] = content_digests(name_hashes(records.devices, records.ids), features, said_ms)
            store.keep_records(records, [mark for _, mark in segment.records])
        for label in (*segment.early, *segment.ahead, *(span.label for span in segment.spans)):
            label.serial = store.serial = store.serial + 1
        store.keep_labels(store.early, segment.early)
        store.keep_labels(store.ahead, segment.ahead)
        for span in segment.spans:
            store.open_span(span)
        store.seal()
        for key in segment.keys:
            self._table.put(key, None)
