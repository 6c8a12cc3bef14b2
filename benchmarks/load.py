"""The fleet that the speed benchmarks send."""

import heapq
import zlib

import numpy as np
import orjson

_SENSORS = [f"sensor_{number}" for number in range(10)]
_SHIFTS = ("early", "late", "night")
_LABEL_DELAY_RECORDS = 10_000


class Load:
    """Ten numbers and two categories. One record in twenty is a fault, by a rule that comes in four kinds."""

    def __init__(
        self, devices: int, label_share: float = 0.1, in_turn: bool = False, most_delay_records: int = 0
    ) -> None:
        """Devices report at random, or `in_turn`. Labels are all equally late, unless a most delay spreads them."""
        self._devices, self._label_share, self._in_turn = devices, label_share, in_turn
        self._spread_records = max(1, most_delay_records - _LABEL_DELAY_RECORDS)
        self._rng = np.random.default_rng(0)
        self._late: list[tuple[int, bytes, bytes]] = []
        self.faulty = bytearray()  # By id.

    def take(self, count: int) -> list[tuple[bytes, bytes]]:
        """The keys and values of the next `count` records, and of the labels that fall due among them."""
        rng, first, messages = self._rng, len(self.faulty), []
        devices, readings = rng.integers(self._devices, size=count), rng.normal(size=(count, 10)).round(3)
        if self._in_turn:
            devices = np.arange(first, first + count) % self._devices
        faults = readings[:, 0] + readings[np.arange(count), 1 + devices % 4] > 1.645 * 2**0.5
        self.faulty += faults.tobytes()
        columns = devices.tolist(), readings.tolist(), (rng.random(count) < self._label_share).tolist()
        for id_, (device, values, labelled) in enumerate(zip(*columns, strict=True), first):
            key, features = b"machine-%d" % device, dict(zip(_SENSORS, values, strict=True))
            features.update(shift=_SHIFTS[id_ % 3], line=f"line-{device % 25}")
            messages.append((key, orjson.dumps({"id": id_, "features": features})))
            if labelled:
                label = orjson.dumps({"id": id_, "label": "fault" if self.faulty[id_] else "ok"})
                delay = _LABEL_DELAY_RECORDS + zlib.crc32(label) % self._spread_records
                heapq.heappush(self._late, (id_ + delay, key, label))
            while self._late and self._late[0][0] <= id_:
                messages.append(heapq.heappop(self._late)[1:])
        return messages
