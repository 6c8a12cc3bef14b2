"""The devices stage: one partition's records in, their predictions out."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence

from ...errors import CorruptError, RefusedError
from ...learning.partition.model import PartitionModel
from ...serializers.devices import dump_partition_model, load_partition_model
from ...serializers.messages import Parser
from ...serializers.models import dump_model
from ...serializers.packets import Heartbeat, Packet, load_packet
from ...serializers.waiting import HeldLabel, Origin
from ..devices.batch import Batch, Trace
from ..devices.cache import DeviceCache
from ..devices.model_cache import ModelCache, peer_key
from ..devices.rows import PARTITION_MODEL_KEY
from ..devices.sampler import Sampler
from ..join.join import Join
from ..join.watermark import Watermark
from ..options import Options
from .dead_letters import DeadLetters
from .protocol import Counters, Gauge, KeyValueStore, Output

# A batch stays in the processor's cache, and a call ends few enough waits that predictions are not held up.
_BATCH_EVENTS, _WAITS_ENDED_PER_CALL = 2048, 2048


class DevicesStage:
    def __init__(
        self,
        options: Options,
        partition: int,
        partitions: int,
        state: KeyValueStore,
        waiting: KeyValueStore,
        model_cache: ModelCache,
        counters: Counters,
        trace: Trace | None = None,
    ) -> None:
        self._options, self._partition, self._state = options, partition, state
        self._model_cache, self._counters, self._trace = model_cache, counters, trace
        self._stored_partition_model = row = state.get(PARTITION_MODEL_KEY)
        learning, join = options.learning, options.join
        self._partition_model = (
            load_partition_model(row, learning, partition, model_cache.shared)
            if row
            else PartitionModel(learning, partition)
        )
        self._device_cache = DeviceCache(self._partition_model, state, join.cache_megabytes * 1e6)
        self._sampler = Sampler(join.fleet_labels_per_second / partitions, counters)
        self._batch = Batch(self._partition_model, self._device_cache, model_cache, self._sampler, counters, trace)
        self._clock, self._letters = Watermark(state), DeadLetters(counters)
        self._join = Join(join, partitions, waiting, self._batch, self._letters, counters)
        self._parser = functools.cache(functools.partial(Parser, options.layout))
        self._outputs: list[Output] = []
        self._published_ms = 0
        self.behind = False  # Whether some waits that are over have yet to be ended.

    def process(self, values: Sequence[bytes]) -> list[Output]:
        self._partition_model.use(self._model_cache.shared)
        count = 0
        for value in values:
            try:
                packet = load_packet(value)
            except CorruptError as error:
                self._letters.add(
                    Origin("by-device", self._partition, -1, None, value), RefusedError("packet", str(error))
                )
                continue
            if isinstance(packet, Heartbeat):
                self._clock.hear(packet)
            else:
                self._read(packet)
                count += len(packet.offsets)
        self.behind = not self._join.advance(self._clock.advance(), _WAITS_ENDED_PER_CALL + 2 * count)
        self._run_batch()
        outputs, self._outputs = self._outputs + self._letters.drain(), []
        return outputs

    def _read(self, packet: Packet) -> None:
        source, name = packet.source, packet.source.name
        position, others_ms = self._clock.positions[name], self._clock.reached_by_others_ms(name)
        earliest_ms, latest_ms = position.reached_ms, max(position.reached_ms, packet.routed_ms)
        parse, ask, add_record, trace = (
            self._parser(source.kind).parse,
            self._batch.ask,
            self._join.add_record,
            self._trace,
        )
        messages = enumerate(zip(packet.offsets, packet.times_ms, packet.devices, packet.values, strict=True))
        seen = bisect.bisect_left(packet.offsets, position.next_offset)
        for place, (offset, stamp_ms, device, value) in itertools.islice(messages, seen, None):
            time_ms = earliest_ms if stamp_ms < earliest_ms else latest_ms if stamp_ms > latest_ms else stamp_ms
            if trace:
                trace.reading = offset
            try:
                if value is None and source.kind != "labels":
                    self._run_batch()
                    self._forget(device, "tombstone")
                elif (message := parse(value)).features is not None:
                    event_ms = stamp_ms if message.time_ms is None else message.time_ms
                    add_record(ask(device, message, source, offset, time_ms, event_ms), message.label, position)
                elif message.label is None:
                    raise RefusedError("label", "a label cannot be withdrawn")
                else:
                    held = HeldLabel(message.label, message.span, _origin(packet, place))
                    self._join.add_label(device, str(message.id), held, time_ms, others_ms)
            except RefusedError as refusal:
                self._letters.add(_origin(packet, place), refusal)
            if not place & 63 and len(self._batch) >= _BATCH_EVENTS:
                self._run_batch()
        if packet.offsets:
            position.next_offset = max(position.next_offset, packet.offsets[-1] + 1)
        self._clock.reach(name, packet.reached_ms)

    def _run_batch(self) -> None:
        self._outputs += self._batch.run()
        self._join.seal()

    def _forget(self, device: str, cause: str) -> None:
        self._device_cache.forget(device)
        self._sampler.forget(device)
        self._join.forget(device)
        self._counters["devices_forgotten_total", cause] += 1

    def publish(self, now_ms: int) -> list[Output]:
        self._published_ms, join = now_ms, self._options.join
        silence_ms = 1000 * max(join.device_expiry_days * 86_400, join.wait_seconds)
        for device in self._device_cache.silent_since(int(self._clock.now_ms - silence_ms)) if not self.behind else ():
            self._forget(device, "silent")
        outputs = self._sampler.publish(now_ms)
        if offers := self._partition_model.peer_updates():
            slots = [peer_key(self._partition, number) for number in offers]
            outputs.append(Output("models", slots, [model and dump_model(model) for model in offers.values()]))
            self._counters["models_published_total", "peer"] += sum(model is not None for model in offers.values())
        return outputs

    def save(self) -> None:
        self._device_cache.save()
        self._clock.save()
        for room in self._join.rooms:
            room.save()
        if (row := dump_partition_model(self._partition_model)) != self._stored_partition_model:
            self._state.put(PARTITION_MODEL_KEY, row)
            self._stored_partition_model = row

    def unsaved_bytes(self) -> int:
        return self._device_cache.unsaved_bytes + sum(room.unsaved_bytes for room in self._join.rooms)

    def gauges(self) -> Iterator[Gauge]:
        join = self._join
        yield ("cached_devices",), len(self._device_cache)
        yield ("waiting_records",), join.records.count
        yield ("waiting_labels",), sum(room.count for room in join.rooms) - join.records.count
        yield ("memory_bytes", "devices"), self._device_cache.nbytes
        yield ("memory_bytes", "waiting"), sum(room.nbytes for room in join.rooms)
        if self._clock.now_ms:
            yield ("clock_behind_seconds",), max(0, self._published_ms - self._clock.now_ms) / 1000


def _origin(packet: Packet, place: int) -> Origin:
    key = packet.keys[place] if packet.keys else packet.devices[place].encode()
    return Origin(packet.source.topic, packet.source.partition, packet.offsets[place], key, packet.values[place])
