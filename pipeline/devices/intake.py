"""From routed packets to a batch of columns."""

import bisect
import functools
from collections.abc import Sequence

import numpy as np

from ...errors import RefusedError
from ...learning.features.hashing import Features, RowBuilder
from ...serializers.labels import Label, Origin
from ...serializers.messages import Message, Parser
from ...serializers.packets import Packet, Source
from ...serializers.progress import Position
from ...serializers.waiting import NUMBERS, Entries
from ..join.arrivals import Arrivals, ArrivingLabel
from ..join.keys import text_key
from ..join.store import JoinStore
from ..options import Layout
from ..stages.dead_letters import DeadLetters


def first_unread(packet: Packet, position: Position) -> int:
    """The router may repeat itself. This is the place in a packet of its first message that is new."""
    place = bisect.bisect_left(packet.offsets, position.next_offset)
    while packet.items and place < len(packet.offsets) and packet.offsets[place] == position.next_offset:
        if max(packet.items[place], 0) >= position.next_item:
            break
        place += 1
    return place


def pass_over(packet: Packet, position: Position) -> None:
    """Note that all of a packet has been read. The items of its last message may go on in the next."""
    if packet.offsets:
        offset, item = packet.offsets[-1], packet.items[-1] if packet.items else -1
        after = (offset + 1, 0) if item < 0 else (offset, item + 1)
        position.next_offset, position.next_item = max((position.next_offset, position.next_item), after)


def origin_of(packet: Packet, place: int) -> Origin:
    key = packet.keys[place] if packet.keys else packet.devices[place].encode()
    value = (packet.originals[place] if packet.originals else None) or packet.values[place]
    return Origin(packet.source.topic, packet.source.partition, packet.offsets[place], key, value)


class Intake:
    """Gathers parsed messages until they are taken as one batch. A message that is refused leaves no trace in it."""

    def __init__(self, layout: Layout, store: JoinStore, letters: DeadLetters) -> None:
        self._parser, self._store, self._letters = functools.cache(functools.partial(Parser, layout)), store, letters
        self._clear()

    def _clear(self) -> None:
        self._devices, self._bodies, self._ids = list[str](), list[bytes](), list[str | int | None]()
        self._sources, self._features, self._hashed = list[Source](), list[Features](), RowBuilder()
        self._numbers, self._said_ms = [np.zeros(0, NUMBERS)], [np.zeros(0, np.int64)]
        self._partial, self._labels = list[int](), list[ArrivingLabel]()

    def __len__(self) -> int:
        return len(self._devices) + len(self._labels)

    def read(self, packet: Packet, places: range, position: Position, others_ms: int) -> None:
        """Parse some messages of a packet. `others_ms` is the time that every other source has reached."""
        parse, source = self._parser(packet.source.kind).parse, text_key(packet.source.name)
        stamps_ms = np.array(packet.times_ms[places.start : places.stop], np.int64)
        times_ms = stamps_ms.clip(position.reached_ms, max(position.reached_ms, packet.routed_ms))
        kept, records = list[int](), list[Message]()
        for place, time_ms in zip(places, times_ms.tolist(), strict=True):
            try:
                if (message := parse(packet.values[place])).features is not None:
                    self._hashed.add(message.features)
            except RefusedError as refusal:
                self._letters.add(origin_of(packet, place), refusal)
                continue
            if carried := message.features is not None:
                kept.append(place - places.start)
                records.append(message)
                if message.label is None:
                    position.unlabelled_until_ms = time_ms + self._store.wait_ms
                    continue
            label = self._label(packet, place, message, source, time_ms, position)
            after, among_labelled = len(self._devices) + len(records), time_ms >= position.unlabelled_until_ms
            self._labels.append(ArrivingLabel(label, after, carried, among_labelled, others_ms))
        numbers, rows = np.zeros(len(kept), NUMBERS), np.array(kept, np.int64)
        numbers["source"], numbers["time_ms"] = source, times_ms[rows]
        numbers["offset"] = np.array(packet.offsets[places.start : places.stop])[rows]
        numbers["item"] = np.array(packet.items[places.start : places.stop])[rows] if packet.items else -1
        said_ms = np.array([record.time_ms or 0 for record in records], np.int64)
        numbers["event_ms"] = np.where([record.time_ms is None for record in records], stamps_ms[rows], said_ms)
        self._numbers.append(numbers)
        self._said_ms.append(said_ms)
        self._partial += [row for row, record in enumerate(records, len(self._devices)) if record.partial]
        self._devices += [packet.devices[places.start + at] for at in kept]
        self._ids += [record.id for record in records]
        self._bodies += [record.stored for record in records]
        self._features += [record.features or {} for record in records]
        self._sources += [packet.source] * len(records)

    def _label(self, packet: Packet, place: int, message: Message, source: int, time_ms: int, at: Position) -> Label:
        store = self._store
        store.serial, at.label_ms = store.serial + 1, max(at.label_ms, time_ms)
        # Live, a label from a slow clock counts as of the present. In a backlog that moment is unknown, so it waits
        # for as long as it has lain there.
        until_ms = min(max(time_ms, packet.routed_ms), time_ms + store.wait_ms)
        first_ms, last_ms = message.span or (None, None)
        return Label(
            packet.devices[place],
            None if message.id is None else str(message.id),
            message.label,
            first_ms,
            last_ms,
            source,
            packet.offsets[place],
            packet.items[place] if packet.items else -1,
            time_ms,
            message.time_ms,
            until_ms,
            at.label_ms,
            store.serial,
            origin_of(packet, place) if message.features is None else None,
        )

    def take(self) -> Arrivals:
        count, numbers = (
            len(self._devices),
            np.frombuffer(bytearray().join(part.data for part in self._numbers), NUMBERS),
        )
        records = Entries(self._devices, _texts(self._ids), [None] * count, self._bodies, [*range(count)], numbers)
        said_ms, hashed = np.concatenate(self._said_ms), self._hashed.build()
        arrivals = Arrivals(
            records, self._ids, self._sources, self._features, hashed, said_ms, self._partial, self._labels
        )
        self._clear()
        return arrivals


def _texts(ids: Sequence[str | int | None]) -> list[str | None]:
    return [None if id_ is None else str(id_) for id_ in ids] if None in ids else list(map(str, ids))
