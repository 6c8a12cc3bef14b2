"""The fleet that the speed benchmarks send."""

from collections import deque

import numpy as np
import orjson

_SENSORS = [f"sensor_{number}" for number in range(10)]
_SHIFTS = ("early", "late", "night")
_LABEL_DELAY_RECORDS = 10_000


class Load:
    """Ten numbers and two categories. One record in twenty is a fault, by a rule that comes in four kinds."""

    def __init__(self, devices: int, label_share: float = 0.1, in_turn: bool = False) -> None:
        """Devices report at random, or `in_turn`."""
        self._devices, self._label_share, self._in_turn = devices, label_share, in_turn
        self._rng = np.random.default_rng(0)
        self._late: deque[tuple[int, bytes, bytes]] = deque()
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
                self._late.append((id_ + _LABEL_DELAY_RECORDS, key, label))
            if self._late and self._late[0][0] <= id_:
                messages.append(self._late.popleft()[1:])
        return messages
