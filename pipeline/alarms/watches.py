"""The devices that show any sign of an incident. A quiet device has no row and takes no memory."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...serializers.alarms import (
    RISING,
    WATCH_FIELDS,
    Message,
    dump_alarm,
    dump_watches,
    load_alarm,
    load_watches,
)
from ..devices.rows import ALARM_PREFIX, WATCH_PREFIX
from ..stages.protocol import KeyValueStore

_OVERHEAD_BYTES, _ROW_BYTES = 200, 100


class Watches(dict[str, int]):
    """Maps a device to its slot in `array`. The message that opened its alarm stays in the table."""

    def __init__(self, table: KeyValueStore) -> None:
        self._table, self._names, parts, rows = table, list[str](), [load_watches([])], table.scan(WATCH_PREFIX)
        while page := list(itertools.islice(rows, 4096)):
            self._names += [key.removeprefix(WATCH_PREFIX).decode(errors="replace") for key, _ in page]
            parts.append(load_watches([row for _, row in page]))
        super().__init__(zip(self._names, itertools.count()))
        self.array: NDArray[np.void] = np.concatenate(parts)
        self.changed = np.zeros(len(self), np.bool_)
        self._stored, self._has_alarm = ~self.changed, self.array["phase"] != RISING
        self._free: list[int] = []

    @property
    def nbytes(self) -> int:
        return self.array.nbytes + len(self) * _OVERHEAD_BYTES

    @property
    def unsaved_bytes(self) -> int:
        return int(np.count_nonzero(self.changed)) * _ROW_BYTES if self else 0

    def add(self, devices: set[str]) -> None:
        for device in devices.difference(self):
            if not self._free:
                self._grow()
            self[device] = slot = self._free.pop()
            self._names[slot] = device

    def _grow(self) -> None:
        size, more = len(self._names), max(64, len(self._names) // 2)
        self._names += [""] * more
        self._free += range(size, size + more)
        self.array = np.append(self.array, np.zeros(more, WATCH_FIELDS))
        self.changed, self._stored, self._has_alarm = (
            np.pad(flags, (0, more)) for flags in (self.changed, self._stored, self._has_alarm)
        )

    def slots(self, devices: Sequence[str]) -> NDArray[np.int32]:
        """-1 for those that are not watched."""
        return np.fromiter(map(self.get, devices, itertools.repeat(-1)), np.int32, len(devices))

    def edit(self, device: str) -> np.void:
        """A view of its watch, good until the next `add`."""
        self.changed[slot := self[device]] = True
        return self.array[slot]

    def alarm(self, device: str) -> Message:
        """Of a device that is OPEN or DISMISSED."""
        return load_alarm(self._table.get(ALARM_PREFIX + device.encode()) or b"")

    def keep_alarm(self, device: str, opened: Message) -> None:
        self._table.put(ALARM_PREFIX + device.encode(), dump_alarm(opened))
        self._has_alarm[self[device]] = True

    def save(self) -> None:
        """This is also when the devices that have gone quiet are dropped."""
        slots, put, names = np.flatnonzero(self.changed), self._table.put, self._names
        self.changed[slots], watches = False, self.array[slots]
        rising = watches["phase"] == RISING
        quiet = rising & (watches["evidence"] == 0)
        for slot in slots[rising & self._has_alarm[slots]].tolist():
            put(ALARM_PREFIX + names[slot].encode(), None)
        for slot, row in zip(slots[~quiet].tolist(), dump_watches(watches[~quiet]), strict=True):
            put(WATCH_PREFIX + names[slot].encode(), row)
        for slot in slots[quiet].tolist():
            if self._stored[slot]:
                put(WATCH_PREFIX + names[slot].encode(), None)
            del self[names[slot]]
            names[slot] = ""
            self._free.append(slot)
        self._has_alarm[slots[rising]], self._stored[slots] = False, ~quiet
