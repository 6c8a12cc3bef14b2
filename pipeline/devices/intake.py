"""From routed packets to a batch of columns."""

import bisect
import functools
import itertools
import operator
from typing import Any

import numpy as np

from ...errors import RefusedError
from ...learning.byte_column import ByteColumn
from ...learning.features.batches import concatenate
from ...learning.features.columns import encode, hash_records, hash_rows
from ...learning.features.hashing import HashedBatch
from ...serializers.labels import Label, Origin
from ...serializers.messages import Message, Messages, Parser
from ...serializers.packets import Packet, Source
from ...serializers.progress import Position
from ...serializers.waiting import NUMBERS, Entries
from ..join.arrivals import Arrivals, ArrivingLabel
from ..join.keys import text_key
from ..join.store import JoinStore
from ..options import Layout
from ..stages.dead_letters import DeadLetters

_OPAQUE = np.dtype((np.void, NUMBERS.itemsize))  # numpy copies structs field by field, and this at once.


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
        self._devices, self._bodies, self._ids = list[str](), list[ByteColumn](), list[str | int | None]()
        self._sources, self._hashed = list[Source](), list[HashedBatch]()
        self._numbers, self._said_ms = [np.zeros(0, _OPAQUE)], [np.zeros(0, np.int64)]
        self._partial, self._labels = list[int](), list[ArrivingLabel]()

    def __len__(self) -> int:
        return len(self._devices) + len(self._labels)

    def read(self, packet: Packet, part: slice, position: Position, others_ms: int) -> None:
        """Parse some messages of a packet. `others_ms` is the time that every other source has reached."""
        messages, source = (
            self._parser(packet.source.kind).parse_many(packet.values[part]),
            text_key(packet.source.name),
        )
        is_record = self._hash(messages)
        numbers = np.zeros(len(is_record), NUMBERS)
        numbers["source"], numbers["offset"] = source, packet.offsets[part]
        numbers["item"], numbers["event_ms"] = packet.items[part] if packet.items else -1, packet.times_ms[part]
        numbers["time_ms"] = np.maximum(np.minimum(numbers["event_ms"], packet.routed_ms), position.reached_ms)
        said_ms = np.zeros(len(is_record), np.int64)
        if messages.times_ms.count(None) < len(is_record):
            has_time = np.array([time_ms is not None for time_ms in messages.times_ms])
            said_ms[has_time] = numbers["event_ms"][has_time] = [ms for ms in messages.times_ms if ms is not None]
        records = np.array(is_record, np.bool_)
        afters, times_ms = len(self._devices) + records.cumsum(), numbers["time_ms"]
        carrying = [at for at, other in messages.others.items() if is_record[at] and _is_labelled(other)]
        # For each message, when the wait of the latest record without a label ends.
        unlabelled_ms = (times_ms + self._store.wait_ms) * records
        unlabelled_ms[carrying] = 0
        unlabelled_ms = np.maximum(np.maximum.accumulate(unlabelled_ms), position.unlabelled_until_ms)
        position.unlabelled_until_ms = unlabelled_ms.item(-1)
        for at, other in messages.others.items():
            if isinstance(other, RefusedError):
                self._letters.add(origin_of(packet, part.start + at), other)
                continue
            if other.partial:
                self._partial.append(afters.item(at) - 1)
            if other.label is not None or not is_record[at]:
                label = self._label(packet, part.start + at, other, source, times_ms.item(at), position)
                among_labelled = label.time_ms >= unlabelled_ms.item(at)
                self._labels.append(ArrivingLabel(label, afters.item(at), is_record[at], among_labelled, others_ms))
        self._numbers.append(numbers.view(_OPAQUE)[records])
        self._said_ms.append(said_ms[records])
        self._devices += itertools.compress(packet.devices[part], is_record)
        self._ids += itertools.compress(messages.ids, is_record)
        self._bodies.append(ByteColumn.of(itertools.compress(messages.stored, is_record)))
        self._sources += [packet.source] * (len(self._devices) - len(self._sources))

    def _hash(self, messages: Messages) -> list[bool]:
        """Take in the records' features, and refuse those past a limit. Returns which messages are records still."""
        is_record = list(map(operator.is_not, messages.features, itertools.repeat(None)))
        features = list(itertools.compress(messages.features, is_record))
        hashed, refusals = hash_rows(messages.names, features) if messages.names else hash_records(features)
        if refusals:
            places = np.flatnonzero(is_record).tolist()
            for row, refusal in refusals.items():
                messages.others[places[row]], messages.features[places[row]] = refusal, None
            return self._hash(messages)
        self._hashed.append(hashed)
        return is_record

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
        count, numbers = len(self._devices), np.concatenate(self._numbers).view(NUMBERS)
        bodies, served = ByteColumn.joined(self._bodies), ByteColumn(b"", np.zeros(count, np.int64))
        records = Entries(self._devices, _texts(self._ids), [None] * count, bodies, served, np.arange(count), numbers)
        said_ms, hashed = np.concatenate(self._said_ms), concatenate(self._hashed or [encode([])])
        arrivals = Arrivals(records, self._ids, self._sources, hashed, said_ms, self._partial, self._labels)
        self._clear()
        return arrivals


def _is_labelled(message: Message | RefusedError) -> bool:
    return isinstance(message, Message) and message.label is not None


def _texts(ids: list[Any]) -> list[str | None]:
    return ids if {*map(type, ids)} == {str} else [id_ if id_ is None else str(id_) for id_ in ids]
