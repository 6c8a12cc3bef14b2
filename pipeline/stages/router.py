"""The router: brings all of a device's messages to one partition, however their producers spread them."""

import functools
import itertools
import operator
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...errors import RefusedError
from ...serializers.inputs.reader import Decoding, Headers, Reader, Received
from ...serializers.labels import Origin
from ...serializers.layout import Layout
from ...serializers.messages import MAX_MESSAGE_BYTES, too_large
from ...serializers.packets import MAX_TIME_MS, Heartbeat, Packet, Source, dump_packet, sizes_of
from ..partitioning import partition_of
from .dead_letters import DeadLetters
from .protocol import Counters, Output

# A source has reached the earliest of its last few timestamps, so that a wild one moves no clock.
_TRUSTED_AFTER = 8
_PACKET_BYTES, _MAX_KNOWN_KEYS = 2 << 20, 200_000
_DEVICE, _PARTITION = operator.itemgetter(0), operator.itemgetter(1)


class Router:
    """It stores nothing and may repeat itself: the devices stage skips the offsets that it has seen."""

    def __init__(self, layout: Layout, partitions: int, counters: Counters, decoding: Decoding | None = None) -> None:
        self._partitions, self._letters = partitions, DeadLetters(counters)
        self._reader = functools.cache(functools.partial(Reader, layout, decoding=decoding))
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
        headers: Callable[[], Sequence[Headers]] | None = None,
    ) -> list[Output]:
        """`headers` gives those of every message, and is called only if they matter.

        While the schema registry is away this raises UnavailableError, having routed and counted nothing.
        """
        if times_ms and not 0 <= min(times_ms) <= max(times_ms) <= MAX_TIME_MS:  # Kafka's -1 is no timestamp.
            times_ms = [time_ms if 0 <= time_ms <= MAX_TIME_MS else now_ms for time_ms in times_ms]
        last = [*self._last_times_ms.get(source.name, [0]), *(min(t, now_ms) for t in times_ms[-_TRUSTED_AFTER:])]
        last, reader = last[-_TRUSTED_AFTER:], self._reader(source.kind)
        whole = Packet(source, now_ms, min(last), list(offsets), times_ms, (), values, keys)
        if reader.leaves_alone(keys, values, headers):
            devices, groups = self._group(source, offsets, keys, values)
            whole = whole._replace(devices=devices, keys=keys if reader.parser.layout.device_field else None)
        else:
            whole, groups = self._rewrite(whole, keys, headers() if headers else [()] * len(keys))
        self._last_times_ms[source.name] = last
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
        parser = self._reader(source.kind).parser
        known = {} if parser.layout.device_field else self._known
        if len(known) > _MAX_KNOWN_KEYS:
            known.clear()
        routes: list[Any] = list(map(known.get, keys))
        if max(sizes_of(values), default=0) > MAX_MESSAGE_BYTES:
            routes = [None] * len(keys)
        for place in itertools.compress(itertools.count(), map(operator.not_, routes)):  # A known key takes no step.
            key, value = keys[place], values[place]
            try:
                if value and len(value) > MAX_MESSAGE_BYTES:
                    raise too_large(len(value))
                if key and len(key) > MAX_MESSAGE_BYTES:
                    raise too_large(len(key))
                routes[place] = (device := parser.device_of(key, value)), partition_of(device, self._partitions)
                if known is self._known:
                    known[key] = routes[place]
            except RefusedError as refusal:
                self._letters.add(Origin(source.topic, source.partition, offsets[place], key, value), refusal)
                routes[place] = "", self._partitions
        groups: list[list[int]] = [[] for _ in range(self._partitions + 1)]  # The last is of those refused.
        deque(map(list.append, map(groups.__getitem__, map(_PARTITION, routes)), itertools.count()), maxlen=0)
        return list(map(_DEVICE, routes)), groups[:-1]

    def _rewrite(
        self, whole: Packet, keys: Sequence[bytes | None], headers: Sequence[Headers]
    ) -> tuple[Packet, list[list[int]]]:
        """A packet with one value of JSON for each record or label, and for each partition their places in it."""
        source, rows, refusals = whole.source, [], []
        split, groups = self._reader(source.kind).split, [list[int]() for _ in range(self._partitions)]
        for offset, time_ms, key, value, own in zip(
            whole.offsets, whole.times_ms, keys, whole.values, headers, strict=True
        ):
            try:
                parts = split(Received(source.topic, key, value, own))
            except RefusedError as refusal:
                refusals.append((Origin(source.topic, source.partition, offset, key, value), refusal.to_keep(), own))
                continue
            for part in parts:
                groups[partition_of(part.device, self._partitions)].append(len(rows))
                rows.append((offset, time_ms, *part))
        for refusal in refusals:  # Only now is it sure that the batch will not be tried again.
            self._letters.add(*refusal)
        return Packet(*whole[:3], *zip(*rows, strict=True)) if rows else whole, groups

    def heartbeat(self, everyone: Sequence[Source], caught_up: Mapping[Source, int]) -> list[Output]:
        """Tell every partition which sources there are, and how far this router's have come."""
        reached_ms = {name: min(times_ms) for name, times_ms in self._last_times_ms.items()}
        reached_ms |= {source.name: time_ms for source, time_ms in caught_up.items()}
        counts = Counter(source.name.rpartition("/")[0] for source in everyone)
        beat = dump_packet(Heartbeat(dict(counts), reached_ms))
        return [Output("by-device", [None], [beat], partition=number) for number in range(self._partitions)]


def _packed(whole: Packet, places: list[int]) -> list[bytes]:
    """The messages at these places, in packets that their topic takes."""
    is_run = places[-1] - places[0] == len(places) - 1  # As where the input topic is partitioned like ours.
    pick = operator.itemgetter(slice(places[0], places[-1] + 1)) if is_run else operator.itemgetter(*places)
    packet = dump_packet(Packet(*whole[:3], *(column and pick(column) for column in whole[3:])))  # type: ignore[arg-type]
    if len(packet) <= _PACKET_BYTES or len(places) == 1:
        return [packet]
    half = len(places) // 2
    return _packed(whole._replace(reached_ms=0), places[:half]) + _packed(whole, places[half:])
