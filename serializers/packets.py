"""The messages of the by-device topic: many of a source's messages in one, or word of how far sources have come."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import orjson

from ..errors import CorruptError
from .revised import RevisedFormat

# How a topic is read: in our own format, or by the Layout. "mixed" is a dump of record and label topics together.
Kind = Literal["own", "records", "labels", "mixed"]

PACKET = RevisedFormat("a routed packet", b"CSpk", 2)
MAX_TIME_MS, MAX_ITEMS = 2**53, 10_000
_MAX_PARTITIONS = 100_000
_Time = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)]
_Offset = _Time
_Size = Annotated[int, msgspec.Meta(ge=-1, le=PACKET.most_bytes)]
_Item = Annotated[int, msgspec.Meta(ge=-1, lt=MAX_ITEMS)]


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


class _Beat(msgspec.Struct):
    partitions: dict[str, Annotated[int, msgspec.Meta(ge=0)]]
    reached_ms: dict[str, _Time]


_Head = tuple[
    str, int, str, Kind, _Time, _Time, list[_Offset], list[_Time], list[str], list[_Size], list[_Item], list[_Size]
]
_read_head = msgspec.json.Decoder(_Beat | _Head).decode


def load_packet(data: bytes) -> Packet | Heartbeat:
    line, _, data = PACKET.open(data).partition(b"\n")
    try:
        head = _read_head(line)
    except (RecursionError, ValueError) as error:
        raise CorruptError(f"{PACKET.name} is corrupt: {error}") from None
    if isinstance(head, _Beat):
        if sum(head.partitions.values()) > _MAX_PARTITIONS:
            raise CorruptError(f"{PACKET.name} is corrupt: it names too many partitions")
        return Heartbeat(head.partitions, head.reached_ms)
    offsets, times_ms, devices, sizes, items, original_sizes = head[6:]
    count, all_sizes = len(devices), sizes + original_sizes
    if not (
        len(offsets) == len(times_ms) == count
        and len(sizes) in (count, 2 * count)
        and {len(items), len(original_sizes)} <= {0, count}
        and sum(all_sizes) + all_sizes.count(-1) <= len(data)  # An absent part takes no bytes.
    ):
        raise CorruptError(f"{PACKET.name} is corrupt: its parts do not match")
    parts = _split(all_sizes, data)
    values, keys, originals = parts[:count], parts[count : len(sizes)], parts[len(sizes) :]
    optional = keys or None, items or None, originals or None
    return Packet(Source(*head[:4]), head[4], head[5], offsets, times_ms, devices, values, *optional)


def sizes_of(parts: Sequence[Any]) -> list[int]:
    """None has the size -1."""
    try:
        return list(map(len, parts))
    except TypeError:
        return [-1 if part is None else len(part) for part in parts]


def _split(sizes: list[int], data: bytes) -> list[bytes | None]:
    end = 0
    return [None if size < 0 else data[end : (end := end + size)] for size in sizes]
