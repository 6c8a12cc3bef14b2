"""A device's small row, which changes whenever it answers. Its learned state is a row of its own."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptError
from .revised import RevisedFormat

ACTIVITY = RevisedFormat("a device's activity", b"CSac", 2)
RECENT_LABELS = 63
COUNTERS = np.dtype([("records", "<i8"), ("labels", "<i8"), ("seen_ms", "<i8"), ("recent", "<u8")])
_COUNTERS = struct.Struct("<3qQ")


class Activity(NamedTuple):
    records: int
    labels: int
    seen_ms: int
    recent: int  # A bit for each of its last labels, set where the answer given was right.

    @property
    def recent_accuracy(self) -> float | None:
        return self.recent.bit_count() / min(self.labels, RECENT_LABELS) if self.labels else None


def dump_activities(counters: NDArray[np.void], learning: list[bytes]) -> list[bytes]:
    """`learning` is, for each device, the part of its model that answering changes."""
    data, size, seal = counters.tobytes(), COUNTERS.itemsize, ACTIVITY.seal
    return [seal(data[at : at + size] + rest) for at, rest in zip(range(0, len(data), size), learning, strict=True)]


def load_activity(data: bytes) -> tuple[Activity, bytes]:
    payload = ACTIVITY.open(data)
    if len(payload) < _COUNTERS.size:
        raise CorruptError(f"{ACTIVITY.name} is corrupt: it is too short")
    return Activity(*_COUNTERS.unpack_from(payload)), payload[_COUNTERS.size :]
