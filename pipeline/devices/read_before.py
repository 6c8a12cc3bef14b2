"""The messages that a deployment read under an earlier partition count, and so must now skip."""

import itertools
from collections.abc import Iterable

from ...serializers.packets import Packet
from ...serializers.resumption import Reach, dump_reaches, load_reaches
from ..partitioning import partition_of
from ..stages.protocol import KeyValueStore
from .rows import READ_BEFORE_KEY


def was_read(reaches: Iterable[Reach], device: str, offset: int, item: int) -> bool:
    """Of a message in the source that these reaches are of."""
    place = [offset, max(item, 0)]
    return any(place < positions[partition_of(device, len(positions))].tolist() for _, positions in reaches)


class ReadBefore(dict[str, list[Reach]]):
    """By source. The earlier partitions had each come to another offset, so here that offset depends on the device.

    A source is dropped once a packet has passed them all, and from then on the partition's own position is enough.
    """

    def __init__(self, table: KeyValueStore) -> None:
        self._table = table
        for reach in load_reaches(table.get(READ_BEFORE_KEY)):
            self.setdefault(reach.source, []).append(reach)

    def unread(self, packet: Packet) -> Packet:
        reaches, items = self[packet.source.name], packet.items or itertools.repeat(0)
        wanted = [not was_read(reaches, *each) for each in zip(packet.devices, packet.offsets, items, strict=False)]
        if wanted and packet.offsets[-1] > max(reach.positions[:, 0].max() for reach in reaches):
            del self[packet.source.name]
            self._table.put(READ_BEFORE_KEY, dump_reaches([*itertools.chain(*self.values())]))
        columns = (column and list(itertools.compress(column, wanted)) for column in packet[3:])
        return Packet(*packet[:3], *columns)  # type: ignore[arg-type]
