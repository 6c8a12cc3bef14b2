"""The devices stage: one partition's records and labels in, their predictions out."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...errors import CorruptError, RefusedError
from ...learning.byte_column import ByteColumn
from ...learning.partition.model import PartitionModel
from ...serializers.alarms import Reason
from ...serializers.devices import dump_partition_model, load_partition_model
from ...serializers.labels import Origin
from ...serializers.messages import load_record
from ...serializers.models import dump_model
from ...serializers.packets import Heartbeat, Packet, load_packet
from ...serializers.queries import QUERY
from ..alarms.alarms import Alarms, Answered
from ..alarms.budget import Budget
from ..alarms.reasons import Reasons, Subject
from ..devices.batch import BatchRunner, Trace
from ..devices.cache import DeviceCache
from ..devices.intake import Intake, first_unread, pass_over
from ..devices.model_cache import ModelCache, peer_key
from ..devices.queries import Queries
from ..devices.read_before import ReadBefore
from ..devices.rows import PARTITION_MODEL_KEY
from ..devices.sampler import Sampler
from ..devices.sensors import Sensors
from ..join.arrivals import Arrivals
from ..join.join import Join
from ..join.labelling import LabelChange
from ..join.store import JoinStore
from ..join.timers import Timers
from ..join.upgrade import Upgrade
from ..join.watermark import Watermark
from ..monitoring.profiler import InputProfiler
from ..options import Options
from .dead_letters import DeadLetters
from .protocol import Counters, Gauge, KeyValueStore, Output

# A batch's columns stay in the processor's cache, and so do the objects of the messages that are parsed together.
_BATCH_MESSAGES, _PARSED_MESSAGES = 10_000, 512
# A call goes through few enough waiting records that predictions are not held up, and more than it brings.
_STEP_RECORDS, _STEP_RECORDS_PER_MESSAGE = 512, 2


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
        self._stored_model = row = state.get(PARTITION_MODEL_KEY)
        learning, join = options.learning, options.join
        shared = model_cache.shared
        self._model = (
            load_partition_model(row, learning, partition, shared) if row else PartitionModel(learning, partition)
        )
        self._devices = DeviceCache(self._model, state, join.cache_megabytes * 1e6)
        self._sampler = Sampler(join.fleet_labels_per_second / partitions, counters)
        self.profiler = InputProfiler(state)
        self._runner = BatchRunner(self._model, self._devices, self._sampler, self.profiler, counters, trace)
        self._watermark, self._letters, self._sensors = Watermark(state), DeadLetters(counters), Sensors(state)
        self._read_before = ReadBefore(state)
        self._store = JoinStore(options, partitions, waiting, self._letters, counters)
        self._join = Join(self._store, counters)
        self._timers = Timers(self._store, self._join, counters)
        self._upgrade = Upgrade(self._store, waiting, bool(options.layout.time_field))
        self._intake = Intake(options.layout, self._store, self._letters)
        budget = Budget(model_cache.spending, partition, partitions, state)
        self.alarms = Alarms(options, self._model, state, budget, counters)
        self._reasons = Reasons(self._model, self._store.records, counters, is_live=trace is None)
        self._queries = Queries(self._model, self._devices, state, self._store, model_cache, self.alarms)
        self._outputs: list[Output] = []
        self._published_ms = 0
        self.behind = True  # Whether the join has work left that needs no input.
        self.upgrading = self._upgrade.unfinished

    def use(self, options: Options) -> None:
        """Follow these from the next message on. They may differ from the last only in what is CHANGEABLE."""
        if options is not self._options:
            self._options = options
            self._model.decide_by(options.learning)
            self.alarms.use(options.alarms)

    def process(self, values: Sequence[bytes]) -> list[Output]:
        while self.upgrading:
            self._upgrade.step()
            self.upgrading = self._upgrade.unfinished
            if not values:
                return self._letters.drain()
        count, queries = 0, []
        self._join.verdicts = [] if self.alarms else None
        for value in values:
            if value.startswith(QUERY.tag):
                queries.append(value)
                continue
            try:
                packet = load_packet(value)
            except CorruptError as error:
                origin = Origin("by-device", self._partition, -1, None, value)
                self._letters.add(origin, RefusedError("packet", str(error)))
                continue
            if isinstance(packet, Heartbeat):
                self._watermark.hear(packet)
            else:
                self._read(packet)
                count += len(packet.offsets)
        self._run_batch()
        budget = _STEP_RECORDS + _STEP_RECORDS_PER_MESSAGE * count
        self.behind = not self._timers.advance(self._watermark.now_ms, budget)
        self._run_batch()
        if self._options.join.learn and (deferred := self._store.deferred):
            self._run_batch(deferred.take(2 * budget))  # More than one call can add.
            self.behind |= bool(deferred)
        if queries:
            self._outputs += self._queries.answer(queries)
        outputs, self._outputs = self._outputs + self._letters.drain(), []
        return outputs

    def _read(self, packet: Packet) -> None:
        if (name := packet.source.name) in self._read_before:
            packet = self._read_before.unread(packet)
        position, others_ms = self._watermark.positions[name], self._watermark.reached_by_others_ms(name)
        start, size = first_unread(packet, position), len(packet.values)
        tombstones = []
        if packet.source.kind != "labels" and not all(packet.values):
            tombstones = [place for place in range(start, size) if packet.values[place] is None]
        for end in (*tombstones, size):
            for first in range(start, end, _PARSED_MESSAGES):
                self._intake.read(packet, slice(first, min(first + _PARSED_MESSAGES, end)), position, others_ms)
                if len(self._intake) >= _BATCH_MESSAGES:
                    self._run_batch()
            if end < size:
                self._run_batch()
                self._forget(packet.devices[end], "tombstone", packet.offsets[end])
            start = end + 1
        pass_over(packet, position)
        self._watermark.reach(name, packet.reached_ms)
        if self._trace and packet.offsets:
            self._trace.reading = max(self._trace.reading, packet.offsets[-1])

    def _run_batch(self, resumed: Sequence[LabelChange] = ()) -> None:
        """Answer the records that have been read, and learn what the join has to teach, or what it had deferred."""
        join, store = self._join, self._store
        if not (self._intake or store.has_changes or join.verdicts or resumed):
            return
        arrivals = self._intake.take()
        hashes, repeats = join.identify(arrivals)
        if arrivals.partial:
            self._sensors.complete(arrivals, repeats)
        places = join.add(arrivals, hashes, repeats)
        changes, later, answered = [*resumed, *store.take_changes()], [], None
        if not resumed and (store.deferred or not self._options.join.learn):  # None may overtake what it corrects.
            changes, later = [], changes
        if arrivals.records or changes:
            self._model.use(self._model_cache.shared)
            self.alarms.prepare()
            predicted, served, likeliest, output, probabilities = self._runner.run(arrivals, repeats, changes)
            if arrivals.records and self.alarms:
                answered = Answered(arrivals, repeats, probabilities, partial(self._explain, arrivals, served))
            if repeats:
                fresh = np.delete(np.arange(len(predicted)), list(repeats))
                predicted, served = [predicted[row] for row in fresh.tolist()], served.select(fresh)
                likeliest = likeliest[fresh]
            store.records.fill(places, predicted, served, likeliest)
            self._outputs += [output] * bool(output.values)
        store.deferred.add(later)
        if join.verdicts is not None:
            self.alarms.run(answered, join.verdicts)
            join.verdicts = []
        store.seal()
        self._devices.trim()

    def _explain(self, arrivals: Arrivals, served: ByteColumn, row: int, columns: list[int]) -> list[Reason]:
        def subject() -> Subject:
            device, *later = arrivals.records.devices[row:]
            return Subject(device, self._devices[device], arrivals.features(row), served[row], later.count(device))

        return self._reasons.for_alarm(subject, columns)

    def latest_reasons(self, device: str) -> list[Reason]:
        """For the answer to the device's newest record, which must still wait."""
        for record in self._reasons.waiting(device, 1):
            if record.predicted and isinstance(record.served, bytes):
                subject = Subject(device, self._devices[device], load_record(record.body), record.served)
                return self._reasons.find(subject, [self._model.classes.find(record.predicted)])
        return []

    def _forget(self, device: str, cause: str, offset: int = -1) -> None:
        self.alarms.forget(device, offset)
        for part in (self._devices, self._sampler, self._sensors, self._store, self.profiler):
            part.forget(device)
        self._counters["devices_forgotten_total", cause] += 1

    def publish(self, now_ms: int) -> list[Output]:
        self._published_ms, join = now_ms, self._options.join
        silence_ms = 1000 * max(join.device_expiry_days * 86_400, join.wait_seconds)
        for device in self._devices.silent_since(int(self._watermark.now_ms - silence_ms)) if not self.behind else ():
            self._forget(device, "silent")
        outputs = self._sampler.publish(now_ms) + self.alarms.publish()
        if offers := self._model.peer_updates():
            slots = [peer_key(self._partition, number) for number in offers]
            outputs.append(Output("models", slots, [model and dump_model(model) for model in offers.values()]))
            self._counters["models_published_total", "peer"] += sum(model is not None for model in offers.values())
        return outputs

    def save(self) -> None:
        for part in (self._devices, self._watermark, self._sensors, self._store, self.alarms, self.profiler):
            part.save()
        if (row := dump_partition_model(self._model)) != self._stored_model:
            self._state.put(PARTITION_MODEL_KEY, row)
            self._stored_model = row

    def unsaved_bytes(self) -> int:
        return sum(part.unsaved_bytes for part in (self._devices, self._sensors, self._store, self.alarms))

    def gauges(self) -> Iterator[Gauge]:
        store = self._store
        yield from self.alarms.gauges()
        yield ("cached_devices",), len(self._devices)
        yield ("waiting_records",), len(store.records)
        yield ("waiting_labels",), len(store.early) + len(store.ahead) + len(store.spans)
        yield ("deferred_labels",), len(store.deferred)
        yield ("memory_bytes", "devices"), self._devices.nbytes
        yield ("memory_bytes", "waiting"), store.spans.nbytes + sum(buffer.nbytes for buffer in store.buffers)
        if now_ms := self._watermark.now_ms:
            yield ("clock_behind_seconds",), max(0, self._published_ms - now_ms) / 1000
