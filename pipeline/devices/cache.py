"""A partition's devices: those in memory, and the way to and from the table."""

import itertools
import weakref

import numpy as np
from numpy.typing import NDArray

from ...learning.partition.model import PartitionModel
from ...serializers.activity import COUNTERS, RECENT_LABELS, Activity, dump_activities, load_activity
from ...serializers.devices import dump_learned, dump_recent, load_device
from ..stages.protocol import KeyValueStore
from .rows import ACTIVITY_PREFIX, LEARNED_PREFIX

_OVERHEAD_BYTES, _ACTIVITY_ROW_BYTES, _SWEPT_PER_CHECKPOINT = 250, 100, 200
_WRITTEN_TOGETHER = 128  # So many devices' rows stay in the processor's cache while they are built.
_ANSWERED, _LEARNED = 1, 2
_RECENT_MASK = (1 << RECENT_LABELS) - 1
# The partitions of one process share its cache equally.
_caches: "weakref.WeakValueDictionary[int, DeviceCache]" = weakref.WeakValueDictionary()


class DeviceCache(dict[str, int]):
    """Maps a device to its slot in the community, and loads it on first use."""

    def __init__(self, partition_model: PartitionModel, table: KeyValueStore, cache_bytes: float) -> None:
        self._partition_model, self._table, self._cache_bytes = partition_model, table, cache_bytes
        self._names: list[str] = []
        self._counters: NDArray[np.void] = np.zeros(0, COUNTERS)
        self._changes = np.zeros(0, np.uint8)
        self._used_in = np.zeros(0, np.int64)
        self._batches, self._learned_row_bytes, self._swept_to = 0, 4096.0, b""
        _caches[id(self)] = self

    def __missing__(self, device: str) -> int:
        name = device.encode()
        if row := self._table.get(ACTIVITY_PREFIX + name):
            activity, recent = load_activity(row)
            learned = self._table.get(LEARNED_PREFIX + name)
            slot = load_device(self._partition_model, device, learned, recent)
        else:
            activity, slot = (0, 0, 0, 0), self._partition_model.open(device)
        if slot >= len(self._names):
            self._grow(max(64, slot * 3 // 2))
        self[device], self._names[slot], self._counters[slot] = slot, device, tuple(activity)
        return slot

    def activity(self, device: str) -> Activity | None:
        """As it is now, or None if there is no such device. Asking loads nothing."""
        if device in self:
            return Activity(*self._counters.item(self[device]))
        row = self._table.get(ACTIVITY_PREFIX + device.encode())
        return load_activity(row)[0] if row else None

    def _grow(self, size: int) -> None:
        more = size - len(self._names)
        self._names += [""] * more
        self._counters = np.append(self._counters, np.zeros(more, COUNTERS))
        self._changes, self._used_in = np.pad(self._changes, (0, more)), np.pad(self._used_in, (0, more))

    @property
    def nbytes(self) -> int:
        return self._partition_model.device_bytes + len(self) * _OVERHEAD_BYTES

    @property
    def unsaved_bytes(self) -> int:
        learned = np.count_nonzero(self._changes >= _LEARNED) * self._learned_row_bytes
        activity_bytes = _ACTIVITY_ROW_BYTES + self._partition_model.histories.nbytes / max(len(self), 1)
        return int(np.count_nonzero(self._changes) * activity_bytes + learned)

    def count_records(self, slots: NDArray[np.int32], times_ms: NDArray[np.int64]) -> None:
        np.add.at(self._counters["records"], slots, 1)
        np.maximum.at(self._counters["seen_ms"], slots, times_ms)
        self._touch(slots, _ANSWERED)

    def count_label(self, slot: int, right: bool) -> int:
        """Count a record's first label. Returns its number among the device's labels."""
        records, labels, seen_ms, recent = self._counters.item(slot)
        self._counters[slot] = records, labels + 1, seen_ms, (recent << 1 | right) & _RECENT_MASK
        return labels + 1

    def change_label(self, slot: int, number: int, was_right: bool, right: bool | None) -> int:
        """Count a correction or, where `right` is None, a withdrawal. Returns the label's number, or then 0."""
        records, labels, seen_ms, recent = self._counters.item(slot)
        # Only the share of recent answers that were right is shown, so any bit like the label's own will do.
        alike = (recent if was_right else ~recent) & (1 << min(labels, RECENT_LABELS)) - 1
        if labels - number < RECENT_LABELS and (bit := alike & -alike):
            if right is None:
                recent = recent & bit - 1 | recent >> 1 & -bit | recent & 1 << RECENT_LABELS - 1
            elif right != was_right:
                recent ^= bit
        labels = max(labels - (right is None), 0)
        self._counters[slot] = records, labels, seen_ms, recent & (1 << min(labels, RECENT_LABELS)) - 1
        return 0 if right is None else number

    def note_learning(self, slots: NDArray[np.int32]) -> None:
        self._touch(slots, _LEARNED)

    def _touch(self, slots: NDArray[np.int32], change: int) -> None:
        self._batches += 1
        self._changes[slots] |= change
        self._used_in[slots] = self._batches

    def forget(self, device: str) -> None:
        self._partition_model.forget(device)
        if device in self:
            self._close(self[device])
        for prefix in (ACTIVITY_PREFIX, LEARNED_PREFIX):
            self._table.put(prefix + device.encode(), None)

    def silent_since(self, limit_ms: int) -> list[str]:
        """Some of the devices with no record after that time. Each call looks through the next few stored."""
        rows = list(itertools.islice(self._table.scan(ACTIVITY_PREFIX, self._swept_to), _SWEPT_PER_CHECKPOINT))
        self._swept_to = rows[-1][0] if len(rows) == _SWEPT_PER_CHECKPOINT else b""
        # A scan sees committed rows only, so the live state has the last word.
        suspects = [key for key, row in rows if load_activity(row)[0].seen_ms < limit_ms and self._table.get(key)]
        slots = [self[key.removeprefix(ACTIVITY_PREFIX).decode()] for key in suspects]
        return [self._names[slot] for slot in slots if self._counters["seen_ms"][slot] < limit_ms]

    def trim(self) -> None:
        """Keep within the cache, by closing the devices that were used longest ago."""
        while self and self.nbytes > self._cache_bytes / len(_caches):
            slots = np.fromiter(self.values(), np.int32, len(self))
            count = len(slots) // 32
            stale = slots[np.argpartition(self._used_in[slots], count)[: count + 1]]
            self._write(stale[self._changes[stale] > 0])
            for slot in stale.tolist():
                self._close(slot)

    def save(self) -> None:
        self._write(np.flatnonzero(self._changes).astype(np.int32))

    def _write(self, slots: NDArray[np.int32]) -> None:
        put, names = self._table.put, self._names
        for start in range(0, len(slots), _WRITTEN_TOGETHER):
            some = slots[start : start + _WRITTEN_TOGETHER]
            rows = dump_activities(self._counters[some], dump_recent(self._partition_model, some))
            for slot, row in zip(some.tolist(), rows, strict=True):
                put(ACTIVITY_PREFIX + names[slot].encode(), row)
        for slot in slots[self._changes[slots] >= _LEARNED].tolist():
            put(LEARNED_PREFIX + names[slot].encode(), row := dump_learned(self._partition_model, slot))
            self._learned_row_bytes += (len(row) - self._learned_row_bytes) / 16
        self._changes[slots] = 0

    def _close(self, slot: int) -> None:
        self._partition_model.close(slot)
        del self[self._names[slot]]
        self._names[slot], self._changes[slot] = "", 0
