"""Each device's latest value of each sensor, for topics that carry one sensor in a message."""

import itertools
from typing import Any

from ...errors import RefusedError
from ...learning.byte_column import ByteColumn
from ...learning.features.columns import encode
from ...serializers.messages import dump_record, load_record
from ...serializers.sensors import dump_sensors, load_sensors
from ..join.arrivals import Arrivals, Repeat
from ..stages.protocol import KeyValueStore
from .rows import SENSORS_PREFIX

# Past either, the sensors that have been silent longest are dropped.
MAX_SENSORS, MAX_SENSORS_BYTES = 1024, 256 << 10


class Sensors:
    """A write-back cache over one row for each such device."""

    def __init__(self, table: KeyValueStore) -> None:
        self._table = table
        self._changed: dict[str, bytes] = {}  # As a waiting record's JSON.
        self.unsaved_bytes = 0

    def complete(self, arrivals: Arrivals, repeats: dict[int, Repeat]) -> None:
        """Turn each partial record into its device's latest values. A repeat becomes what it was the first time."""
        records, bodies = arrivals.records, list(arrivals.records.bodies)
        features = list(map(load_record, bodies))
        for row in arrivals.partial:
            if first := repeats.get(row):
                body = bodies[first.served] if isinstance(first.served, int) else first.body
                bodies[row], features[row] = body, load_record(body)
            else:
                bodies[row], features[row] = self._update(records.devices[row], features[row])
        records.bodies, arrivals.hashed = ByteColumn.of(bodies), encode(features)

    def _update(self, device: str, news: Any) -> tuple[bytes, dict[str, Any]]:
        before = self._changed.get(device, b"")
        if not before and (row := self._table.get(SENSORS_PREFIX + device.encode())):
            latest = load_record(load_sensors(row))
        else:
            latest = load_record(before) if before else {}
        # They are kept in the order in which they last reported. A number in place of a number changes no size.
        kinds = {type(latest.pop(name, None)) for name in news} | {*map(type, news.values())}
        latest |= news
        while not kinds <= {int, float} and len(latest) > len(news) and not _fits(latest):
            latest = dict(itertools.islice(latest.items(), 1 + (len(latest) - len(news)) // 16, None))
        self._changed[device] = body = dump_record(latest)
        self.unsaved_bytes += len(body) - len(before)
        return body, latest

    def forget(self, device: str) -> None:
        key = SENSORS_PREFIX + device.encode()
        if self._changed.pop(device, None) or self._table.get(key):
            self._table.put(key, None)

    def save(self) -> None:
        for device, body in self._changed.items():
            self._table.put(SENSORS_PREFIX + device.encode(), dump_sensors(body))
        self._changed, self.unsaved_bytes = {}, 0


def _fits(latest: dict[str, Any]) -> bool:
    """Whether the values make a record, since together they may be past a limit that each is within."""
    if len(latest) > MAX_SENSORS or len(dump_record(latest)) > MAX_SENSORS_BYTES:
        return False
    try:
        encode([latest])
    except RefusedError:
        return False
    return True
