"""The fleet that the speed benchmarks send."""

import heapq
import zlib

import numpy as np
import orjson

SENSORS = [f"sensor_{number}" for number in range(10)]
_SHIFTS = ("early", "late", "night")
_MIN_DELAY_RECORDS, _MAX_DELAY_RECORDS = 10_000, 150_000

Messages = list[tuple[bytes, bytes]]  # Keys and values.


class Load:
    """Ten numbers and two categories. One record in twenty is a fault, by a rule that comes in four kinds."""

    def __init__(
        self,
        devices: int,
        label_share: float = 0.1,
        in_turn: bool = False,
        most_delay_records: int = _MAX_DELAY_RECORDS,
    ) -> None:
        """Devices report at random, or `in_turn`. Labels come in no order, unless the most delay is 0."""
        self._devices, self._label_share, self._in_turn = devices, label_share, in_turn
        self._spread_records = max(1, most_delay_records - _MIN_DELAY_RECORDS)
        self._rng = np.random.default_rng(0)
        self._late: list[tuple[int, bytes, bytes]] = []
        self._first_devices: list[int] = []  # Of the records that were taken first.
        self.faulty = bytearray()  # By id.

    def take(self, count: int) -> Messages:
        """The next `count` records, and the labels that fall due among them."""
        rng, first, messages = self._rng, len(self.faulty), []
        devices, readings = rng.integers(self._devices, size=count), rng.normal(size=(count, 10)).round(3)
        if self._in_turn:
            devices = np.arange(first, first + count) % self._devices
        faults = readings[:, 0] + readings[np.arange(count), 1 + devices % 4] > 1.645 * 2**0.5
        self.faulty += faults.tobytes()
        self._first_devices = self._first_devices or devices.tolist()
        columns = devices.tolist(), readings.tolist(), (rng.random(count) < self._label_share).tolist()
        for id_, (device, values, labelled) in enumerate(zip(*columns, strict=True), first):
            key, features = b"machine-%d" % device, dict(zip(SENSORS, values, strict=True))
            features.update(shift=_SHIFTS[id_ % 3], line=f"line-{device % 25}")
            messages.append((key, b'{"id":%d,"features":%b}' % (id_, orjson.dumps(features))))
            if labelled:
                label = self._label(id_)
                delay = _MIN_DELAY_RECORDS + zlib.crc32(label) % self._spread_records
                heapq.heappush(self._late, (id_ + delay, key, label))
            while self._late and self._late[0][0] <= id_:
                messages.append(heapq.heappop(self._late)[1:])
        return messages

    def extra_labels(self, count: int) -> Messages:
        """Labels for any of the records that were taken first."""
        ids = self._rng.integers(len(self._first_devices), size=count).tolist()
        return [(b"machine-%d" % self._first_devices[id_], self._label(id_)) for id_ in ids]

    def _label(self, id_: int) -> bytes:
        return b'{"id":%d,"label":"%b"}' % (id_, b"fault" if self.faulty[id_] else b"ok")
