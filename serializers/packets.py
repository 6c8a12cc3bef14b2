"""The messages of the by-device topic: many of a source's messages in one, or word of how far sources have come."""

import itertools
import typing
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .frames import Format, Frame
from .messages import Kind

PACKET = Format("a routed packet", b"CSpk", 1)
MOST_TIME_MS = 2**53
_KINDS = typing.get_args(Kind)


class Source(NamedTuple):
    """A partition of an input topic. A topic that is deleted and made again has another incarnation."""

    topic: str
    partition: int
    incarnation: str
    kind: Kind

    @property
    def name(self) -> str:
        return f"{self.topic}/{self.incarnation}/{self.partition}"


class Packet(NamedTuple):
    source: Source
    routed_ms: int
    reached_ms: int  # The source has no more messages from before this time.
    offsets: Sequence[int]
    times_ms: Sequence[int]
    devices: Sequence[str]
    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None  # None where the keys are the devices.


class Heartbeat(NamedTuple):
    partitions: dict[str, int]  # Of every input topic, by "topic/incarnation".
    reached_ms: dict[str, int]  # By a source's name.

    def sources(self) -> list[str]:
        return [f"{topic}/{number}" for topic, count in self.partitions.items() for number in range(count)]


def dump_packet(packet: Packet | Heartbeat) -> bytes:
    if isinstance(packet, Heartbeat):
        return PACKET.pack({"partitions": packet.partitions, "reached_ms": packet.reached_ms})
    fields = {"routed_ms": packet.routed_ms, "reached_ms": packet.reached_ms, "devices": packet.devices}
    sizes, data = join_bytes([*packet.values, *(packet.keys or ())])
    numbers = np.array((packet.offsets, packet.times_ms), np.int64)
    return PACKET.pack(packet.source._asdict() | fields, numbers=numbers, sizes=sizes, data=data)


def load_packet(data: bytes) -> Packet | Heartbeat:
    frame = PACKET.unpack(data)
    if "partitions" in frame.fields:
        return Heartbeat(
            _whole_numbers(frame, "partitions", 100_000), _whole_numbers(frame, "reached_ms", MOST_TIME_MS)
        )
    source = Source(*(frame.field(name, int if name == "partition" else str) for name in Source._fields))
    devices, parts = frame.texts("devices"), split_bytes(frame, "sizes", "data")
    count, times_ms = len(devices), (frame.field("routed_ms", int), frame.field("reached_ms", int))
    frame.require(source.kind in _KINDS and len(parts) in (count, 2 * count), "its parts do not match")
    frame.require(all(0 <= time_ms <= MOST_TIME_MS for time_ms in times_ms), "a time is out of range")
    offsets, stamps_ms = frame.array("numbers", np.int64, 2, count).tolist()
    return Packet(source, *times_ms, offsets, stamps_ms, devices, parts[:count], parts[count:] or None)


def _whole_numbers(frame: Frame, name: str, most: int) -> dict[str, int]:
    numbers = frame.field(name, dict)
    frame.require(all(type(n) is int and 0 <= n <= most for n in numbers.values()), f"{name} is out of range")
    return numbers


def join_bytes(parts: Sequence[bytes | None]) -> tuple[np.ndarray, np.ndarray]:
    """Their sizes, with -1 for None, and all their bytes."""
    sizes = np.array([-1 if part is None else len(part) for part in parts], np.int32)
    return sizes, np.frombuffer(b"".join(filter(None, parts)), np.uint8)


def split_bytes(frame: Frame, sizes_name: str, data_name: str) -> list[bytes | None]:
    sizes = frame.array(sizes_name, np.int32, None)
    ends = np.maximum(sizes, 0).cumsum().tolist()
    data = frame.array(data_name, np.uint8, ends[-1] if ends else 0).tobytes()
    parts: list[bytes | None] = [data[start:end] for start, end in itertools.pairwise([0, *ends])]
    for place in np.flatnonzero(sizes < 0).tolist():
        parts[place] = None
    return parts
