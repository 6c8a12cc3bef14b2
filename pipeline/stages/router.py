"""The router: brings all of a device's messages to one partition, however their producers spread them."""

import functools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import RefusedError
from ...serializers.layout import Layout
from ...serializers.messages import MAX_MESSAGE_BYTES, Parser, too_large
from ...serializers.packets import MAX_TIME_MS, Heartbeat, Packet, Source, dump_packet, sizes_of
from ...serializers.waiting import Origin
from ..partitioning import partition_of
from .dead_letters import DeadLetters
from .protocol import Counters, Output

# A source has reached the earliest of its last few timestamps, so that a wild one moves no clock.
_TRUSTED_AFTER = 8
_PACKET_BYTES, _MAX_KNOWN_KEYS = 2 << 20, 200_000


class Router:
    """It stores nothing and may repeat itself: the devices stage skips the offsets that it has seen."""

    def __init__(self, layout: Layout, partitions: int, counters: Counters) -> None:
        self._partitions, self._letters = partitions, DeadLetters(counters)
        self._parser = functools.cache(functools.partial(Parser, layout))
        self._known: dict[bytes | None, tuple[str, int]] = {}
        self._last_times_ms: dict[str, list[int]] = {}

    def route(
        self,
        source: Source,
        offsets: Sequence[int],
        times_ms: Sequence[int],
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        now_ms: int,
    ) -> list[Output]:
        devices, groups = self._group(source, offsets, keys, values)
        if times_ms and not 0 <= min(times_ms) <= max(times_ms) <= MAX_TIME_MS:  # Kafka's -1 is no timestamp.
            times_ms = [time_ms if 0 <= time_ms <= MAX_TIME_MS else now_ms for time_ms in times_ms]
        last = [*self._last_times_ms.get(source.name, [0]), *(min(t, now_ms) for t in times_ms[-_TRUSTED_AFTER:])]
        self._last_times_ms[source.name] = last = last[-_TRUSTED_AFTER:]
        apart = keys if self._parser(source.kind).layout.device_field else None
        whole = Packet(source, now_ms, min(last), list(offsets), times_ms, devices, values, apart)
        outputs = self._letters.drain()
        for partition, group in enumerate(groups):
            if group:
                packets = _packed(whole, group)
                outputs.append(Output("by-device", [None] * len(packets), packets, partition=partition))
        return outputs

    def _group(
        self, source: Source, offsets: Sequence[int], keys: Sequence[bytes | None], values: Sequence[bytes | None]
    ) -> tuple[list[str], list[list[int]]]:
        """Each message's device, and for each partition the places of its messages."""
        parser, devices = self._parser(source.kind), [""] * len(keys)
        groups: list[list[int]] = [[] for _ in range(self._partitions)]
        known = {} if parser.layout.device_field else self._known
        if len(known) > _MAX_KNOWN_KEYS:
            known.clear()
        routes: list[Any] = list(map(known.get, keys))
        if routes and all(routes) and max(sizes_of(values)) <= MAX_MESSAGE_BYTES:
            names, partitions = zip(*routes, strict=True)
            if len(set(partitions)) == 1:  # Known keys, placed as we place them: the usual case needs no loop.
                groups[partitions[0]] = list(range(len(keys)))
                return list(names), groups
        for place, (key, value) in enumerate(zip(keys, values, strict=True)):
            try:
                if value and len(value) > MAX_MESSAGE_BYTES:
                    raise too_large(len(value))
                if (found := known.get(key)) is None:
                    if key and len(key) > MAX_MESSAGE_BYTES:
                        raise too_large(len(key))
                    found = (device := parser.device_of(key, value)), partition_of(device, self._partitions)
                    if known is self._known:
                        known[key] = found
            except RefusedError as refusal:
                self._letters.add(Origin(source.topic, source.partition, offsets[place], key, value), refusal)
            else:
                devices[place], partition = found
                groups[partition].append(place)
        return devices, groups

    def heartbeat(self, everyone: Sequence[Source], caught_up: Mapping[Source, int]) -> list[Output]:
        """Tell every partition which sources there are, and how far this router's have come."""
        reached_ms = {name: min(times_ms) for name, times_ms in self._last_times_ms.items()}
        reached_ms |= {source.name: time_ms for source, time_ms in caught_up.items()}
        counts = Counter(source.name.rpartition("/")[0] for source in everyone)
        beat = dump_packet(Heartbeat(dict(counts), reached_ms))
        return [Output("by-device", [None], [beat], partition=number) for number in range(self._partitions)]


def _packed(whole: Packet, places: list[int]) -> list[bytes]:
    """The messages at these places, in packets that their topic takes."""
    pick = operator.itemgetter(*places) if len(places) > 1 else operator.itemgetter(slice(places[0], places[0] + 1))
    packet = dump_packet(Packet(*whole[:3], *(column and pick(column) for column in whole[3:])))  # type: ignore[arg-type]
    if len(packet) <= _PACKET_BYTES or len(places) == 1:
        return [packet]
    half = len(places) // 2
    return _packed(whole._replace(reached_ms=0), places[:half]) + _packed(whole, places[half:])
