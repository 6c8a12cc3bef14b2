"""The backtest: the workers' own stages, passing real bytes, with no broker."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import BinaryIO, NamedTuple, Self

import orjson

from ...errors import CorruptError
from ...learning.fleet.snapshots import SharedModels
from ...serializers import snapshots
from ...serializers.alarms import Reason
from ...serializers.fleets import Ledger
from ...serializers.messages import Kind
from ...serializers.packets import MAX_TIME_MS, Source
from ...serializers.snapshots import Counts, Header, Row
from ...serializers.user_models import dump_user_model
from ..alarms.incidents import Change
from ..devices.batch import Trace, Truth
from ..devices.model_cache import ModelCache
from ..options import Options
from ..partitioning import partition_of
from ..stages.devices import DevicesStage
from ..stages.iusds import IusdsStage
from ..stages.protocol import Counters, Output, Stage
from ..stages.router import Router
from ..stages.trainer import TRAINED_MODELS, TrainerStage
from ..user_models.base import UserModel
from ..user_models.in_onnx import OnnxModel
from .storage import Scratch

_SOURCE = Source("backtest", 0, "", "own")
_CHECKPOINT_MS, _MAX_LAG_RECORDS, _MAX_UNSAVED_BYTES = 5000, 10_000, 256 << 20


class Incoming(NamedTuple):
    key: bytes | None
    value: bytes | None
    time_ms: int = 0
    kind: Kind = "own"


class Results(NamedTuple):
    """A message's offset is its number, from 0."""

    predictions: list[tuple[bytes, bytes]]  # Device and JSON, in the order of the input.
    truths: list[Truth]
    dead_letters: list[tuple[int, str]]  # Offset and reason.
    alarms: list[Change]  # In the order of the input.
    users: dict[str, dict[int, dict[str, float]]]  # The probabilities of each user's model alone, by offset.


class Driver:
    """A deployment shares models at its checkpoints, so they lag. Here a checkpoint comes every `lag_records` records.

    In a long run that grows to a hundredth of the records so far, which saves time and cannot flatter.
    """

    def __init__(
        self, options: Options | None = None, partitions: int = 8, lag_records: int = 100, rows: Iterable[Row] = ()
    ) -> None:
        self.options = options = options or Options()
        self.counters, self._lag_records, self._scratch = Counters(), lag_records, Scratch(rows)
        self._model_cache, self._trace, table = ModelCache(self.counters), Trace(), self._scratch.table
        self._models = table(snapshots.MODELS)
        for slot, model in list(self._models.scan(b"")):
            self._model_cache.receive(slot, model)
        self._router = Router(options.layout, partitions, self.counters)
        self._devices = [
            DevicesStage(
                options,
                n,
                partitions,
                table(snapshots.state_table(n)),
                table(snapshots.waiting_table(n)),
                self._model_cache,
                self.counters,
                self._trace,
            )
            for n in range(partitions)
        ]
        self._iusds = IusdsStage(
            options, table("iusds"), self.counters, chunks=any(map(options.learning.uses, TRAINED_MODELS))
        )
        self._trainer = TrainerStage(options.learning, table("trainer"), self.counters, sparing=True)
        self._offset = self._records = self._checkpoints = 0
        self._due_offset, self._now_ms = lag_records, 0
        self._predictions, self._dead_letters = list[tuple[bytes, bytes]](), list[tuple[int, str]]()
        self._alarms: list[Change] = []
        self._deliver(self._router.heartbeat([_SOURCE], {}))
        for name, stage in (snapshots.TRAINING, self._trainer), (snapshots.EXAMPLES, self._iusds):
            for _, message in table(name).scan(b""):  # In a deployment's snapshot, these were on their way.
                stage.process([message])
            self._scratch.clear(name)

    @property
    def shared_models(self) -> SharedModels:
        return self._model_cache.shared

    def add_model(self, model: UserModel) -> None:
        """As `collstream models add` does. Only an ONNX model is saved with the rest."""
        self._model_cache.use(model)
        self._models.put(model.name.encode(), dump_user_model(model.file) if isinstance(model, OnnxModel) else None)

    def remove_model(self, key: str) -> bool:
        """Returns whether it was there."""
        known = key in self._model_cache.shared.trained
        self._deliver([Output("models", [key.encode()], [None])])
        return known

    def send(self, messages: Sequence[Incoming]) -> Results:
        at = 0
        while at < len(messages):
            part = messages[at : at + self._due_offset - self._offset]
            self._route(part)
            at += len(part)
            if self._offset >= self._due_offset:
                self.checkpoint()
        return self._results()

    def _route(self, messages: Sequence[Incoming]) -> None:
        outputs, before = [], len(self._predictions)
        for kind, run in itertools.groupby(messages, operator.attrgetter("kind")):
            keys, values, times_ms, _ = zip(*run, strict=True)
            offsets, self._offset = range(self._offset, self._offset + len(keys)), self._offset + len(keys)
            times_ms = [max(0, time_ms) for time_ms in times_ms]
            self._now_ms = max(self._now_ms, *times_ms)
            outputs += self._router.route(_SOURCE._replace(kind=kind), offsets, times_ms, keys, values, self._now_ms)
        self._deliver(outputs)
        self._records += len(self._predictions) - before

    def checkpoint(self) -> None:
        """Share what has been learned so far."""
        self._checkpoints += 1
        now_ms = self._checkpoints * _CHECKPOINT_MS
        if self._now_ms:
            self._deliver(self._router.heartbeat([_SOURCE], {}))
        self._deliver([output for stage in self._devices for output in stage.publish(now_ms)])
        self._deliver(self._iusds.publish(now_ms))
        if job := self._trainer.due():
            self._trainer.finish(job())
        self._deliver(self._trainer.publish(now_ms))
        if sum(stage.unsaved_bytes() for stage in self._stages()) > _MAX_UNSAVED_BYTES or not self._checkpoints % 256:
            self._save()
        lag_records = max(self._lag_records, min(self._records // 100, _MAX_LAG_RECORDS))
        messages_per_record = min(2, (self._offset + 1) / (self._records + 1))  # Late labels are messages too.
        self._due_offset = self._offset + round(lag_records * messages_per_record)

    def latest_reasons(self, device: str) -> list[Reason]:
        """For the answer to the device's newest record."""
        return self._devices[partition_of(device, len(self._devices))].latest_reasons(device)

    def finish(self) -> Results:
        """End every wait. Nothing can be sent afterwards."""
        return self._wait_until(MAX_TIME_MS)

    def come_to(self, now_ms: int) -> Results:
        """Do what a deployment would do at once at this time, so that its first answer is the same as a saved one's.

        Waits that are over end, and the open chunk closes. No device counts as silent: it is the input that ended.
        """
        patient = replace(self.options, join=replace(self.options.join, device_expiry_days=MAX_TIME_MS))
        for stage in self._devices:
            stage.use(patient)
        results = self._wait_until(now_ms)
        self.checkpoint()
        self._checkpoints = max(self._checkpoints, now_ms // _CHECKPOINT_MS)
        return results

    def _wait_until(self, time_ms: int) -> Results:
        self._trace.reading = self._offset
        self._deliver(self._router.heartbeat([_SOURCE], {_SOURCE: time_ms}))
        return self._results()

    def _deliver(self, outputs: list[Output]) -> None:
        packets: dict[int, list[bytes]] = {}
        for topic, keys, values, headers, partition in outputs:
            present = [value for value in values if value is not None]
            if topic == "by-device":
                packets.setdefault(partition or 0, []).extend(present)
            elif topic == "predictions":
                self._predictions += zip(map(bytes, filter(None, keys)), present, strict=True)
            elif topic == "dead-letters":
                self._dead_letters += [(int(letter["offset"]), letter["reason"]) for letter in headers or ()]
            elif topic == "alarms":
                self._note_alarms([Change(orjson.loads(value), -1, -1) for value in present])
            elif topic == "models":
                for slot, model in zip(keys, values, strict=True):
                    self._model_cache.receive(slot, model)
                    self._models.put(slot or b"", model)
            elif topic == "examples":
                self._deliver(self._iusds.process(present))
            elif topic == "training":
                self._deliver(self._trainer.process(present))
        for partition, batch in packets.items():
            self._deliver(self._devices[partition].process(batch))
            while self._devices[partition].behind:
                self._deliver(self._devices[partition].process([]))
            if (alarms := self._devices[partition].alarms).has_news:
                self._note_alarms(alarms.take_changes())

    def _note_alarms(self, changes: list[Change]) -> None:
        self._alarms += [change._replace(at=self._offset) if change.at < 0 else change for change in changes]

    def _results(self) -> Results:
        trace = self._trace
        predictions = [prediction for _, prediction in sorted(zip(trace.answered, self._predictions, strict=True))]
        truths = sorted(trace.truths, key=operator.attrgetter("at"))
        results = Results(predictions, truths, sorted(self._dead_letters), _in_order(self._alarms), trace.users)
        trace.users = {}
        trace.answered, trace.truths, self._predictions, self._dead_letters, self._alarms = [], [], [], [], []
        return results

    def _stages(self) -> list[Stage]:
        return [*self._devices, self._iusds, self._trainer]

    def _save(self) -> None:
        for stage in self._stages():
            stage.save()

    def dump(self, file: BinaryIO, ledger: Ledger | None = None) -> None:
        """Take a checkpoint and write all of it, as a snapshot."""
        self.checkpoint()
        self._save()
        counts = Counts(self._lag_records, self._offset, self._records, self._due_offset, self._checkpoints)
        header = Header(len(self._devices), self.options.to_environment(), counts, ledger=ledger)
        snapshots.write_snapshot(file, header, self._scratch.rows())

    @classmethod
    def load(cls, file: BinaryIO) -> Self:
        return cls.resume(*snapshots.read_snapshot(file))

    @classmethod
    def resume(cls, header: Header, rows: Iterable[Row]) -> Self:
        """Go on with a backtest that was saved."""
        if not header.counts:
            raise CorruptError(f"{snapshots.SNAPSHOT.name} is corrupt: its counts are missing")
        options = Options.from_environment(header.settings, labels_are_final=bool(header.ledger))
        driver = cls(options, header.partitions, header.counts.lag_records, rows)
        driver._offset, driver._records, driver._due_offset, driver._checkpoints = header.counts[1:]
        return driver


def _in_order(changes: list[Change]) -> list[Change]:
    """A label that was held back for its turn has an earlier offset than the change before it."""
    latest = dict[str, int]()
    for place, change in enumerate(changes):
        device = change.message["device"]
        latest[device] = max(change.at, latest.get(device, 0))
        changes[place] = change._replace(at=latest[device])
    return sorted(changes, key=operator.attrgetter("at"))
