"""The messages of the by-device topic: many of a source's messages in one, or word of how far sources have come."""

import typing
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from ..errors import CorruptError
from .revised import RevisedFormat

# How a topic is read: in our own format, or by the Layout. "mixed" is a dump of record and label topics together.
Kind = Literal["own", "records", "labels", "mixed"]

PACKET = RevisedFormat("a routed packet", b"CSpk", 2)
MAX_TIME_MS, MAX_ITEMS = 2**53, 10_000
_KINDS, _MAX_PARTITIONS = typing.get_args(Kind), 100_000
_HEAD_TYPES = [str, int, str, str, int, int, list, list, list, list, list, list]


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
    # Where one message holds several, they share its offset, and each has its place in it. Others have -1.
    items: Sequence[int] | None = None
    originals: Sequence[bytes | None] | None = None  # For dead letters: as received, where `values` were rewritten.


class Heartbeat(NamedTuple):
    partitions: dict[str, int]  # Of every input topic, by "topic/incarnation".
    reached_ms: dict[str, int]  # By a source's name.

    def sources(self) -> list[str]:
        return [f"{topic}/{number}" for topic, count in self.partitions.items() for number in range(count)]


def dump_packet(packet: Packet | Heartbeat) -> bytes:
    """A line of JSON, then the messages' bytes. Not a frame: on a quiet topic most packets hold one message."""
    if isinstance(packet, Heartbeat):
        return PACKET.seal(orjson.dumps(packet._asdict()))
    parts, originals = [*packet.values, *(packet.keys or ())], packet.originals or ()
    columns = packet.offsets, packet.times_ms, packet.devices, sizes_of(parts), packet.items or (), sizes_of(originals)
    head = orjson.dumps((*packet.source, packet.routed_ms, packet.reached_ms, *columns))
    return PACKET.seal(b"".join([head, b"\n", *filter(None, parts), *filter(None, originals)]))


def load_packet(data: bytes) -> Packet | Heartbeat:
    line, _, data = PACKET.open(data).partition(b"\n")
    try:
        head = orjson.loads(line)
    except ValueError as error:
        raise CorruptError(f"{PACKET.name} is corrupt: {error}") from None
    match head:
        case {"partitions": dict(partitions), "reached_ms": dict(reached_ms)} if (
            _within([*partitions.values()], 0, _MAX_PARTITIONS)
            and sum(partitions.values()) <= _MAX_PARTITIONS
            and _within([*reached_ms.values()], 0, MAX_TIME_MS)
        ):
            return Heartbeat(partitions, reached_ms)
        case list() if [*map(type, head)] == _HEAD_TYPES:
            source, (offsets, times_ms, devices, sizes, items, original_sizes) = Source(*head[:4]), head[6:]
            count = len(devices)
            if (
                source.kind in _KINDS
                and len(offsets) == len(times_ms) == count
                and len(sizes) in (count, 2 * count)
                and {*map(type, devices)} <= {str}
                and _within([*head[4:6], *offsets, *times_ms], 0, MAX_TIME_MS)
                and {len(items), len(original_sizes)} <= {0, count}
                and _within(items, -1, MAX_ITEMS - 1)
                and _within(sizes + original_sizes, -1, len(data))
            ):
                parts = split_bytes(sizes + original_sizes, data)
                values, keys, originals = parts[:count], parts[count : len(sizes)], parts[len(sizes) :]
                optional = keys or None, items or None, originals or None
                return Packet(source, head[4], head[5], offsets, times_ms, devices, values, *optional)
    raise CorruptError(f"{PACKET.name} is corrupt: its parts do not match")


def _within(numbers: list[Any], least: int, most: int) -> bool:
    return not numbers or ({*map(type, numbers)} == {int} and least <= min(numbers) and max(numbers) <= most)


def sizes_of(parts: Sequence[Any]) -> list[int]:
    """None has the size -1."""
    try:
        return list(map(len, parts))
    except TypeError:
        return [-1 if part is None else len(part) for part in parts]


def split_bytes(sizes: list[int], data: bytes) -> list[bytes | None]:
    end = 0
    return [None if size < 0 else data[end : (end := end + size)] for size in sizes]
