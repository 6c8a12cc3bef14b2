"""Restoring, with the workers' stages and no broker."""

import importlib.metadata
import io
import random
from collections import Counter

import orjson
import pytest

from collstream import Fleet
from collstream.errors import CorruptError, NewerVersionError
from collstream.pipeline.backtest.driver import Driver
from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.devices import rows
from collstream.pipeline.devices.batch import Trace
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.options import AlarmOptions, JoinOptions, Options
from collstream.pipeline.snapshots.announcing import announcements
from collstream.pipeline.snapshots.restoring import restored
from collstream.pipeline.snapshots.snapshot import Snapshot
from collstream.pipeline.stages.devices import DevicesStage
from collstream.pipeline.stages.iusds import IusdsStage
from collstream.pipeline.stages.protocol import Output
from collstream.pipeline.stages.router import Router
from collstream.serializers.activity import load_activity
from collstream.serializers.devices import with_history_of
from collstream.serializers.snapshots import Header, read_snapshot, waiting_table, write_snapshot
from collstream.serializers.user_models import OnnxFile, dump_user_model
from support.alarms import still_open
from support.exports import hot_is_fault
from support.release import FOLDER, accuracy, open_deployment, probe
from support.stages import RECORDS, START, label, record, span

DEVICES = [f"p{number}" for number in range(12)]


class Plant:
    """A deployment in memory. Its `log` is the input topic, and its times are seconds after START."""

    def __init__(self, partitions, log=None, alarm_on=(), **join):
        self.options = Options(join=JoinOptions(**join), alarms=AlarmOptions(alarm_on))
        self.log, self.alarms, self.open = [] if log is None else log, [], {}
        self.start(Snapshot(Header(partitions, self.options.to_environment(), cluster_id="c"), Scratch()))

    def start(self, held):
        self.held, self.trace, self.answers, counters = held, Trace(), [], Counter()
        self.cache, count, table = ModelCache(counters), held.header.partitions, held.scratch.table
        for key, model in table("models").scan(b""):
            self.cache.receive(key, model)
        self.stages = [
            DevicesStage(
                self.options, n, count, held.state(n), table(waiting_table(n)), self.cache, counters, self.trace
            )
            for n in held.partitions
        ]
        self.iusds = IusdsStage(self.options, table("iusds"), counters, chunks=False)
        self.router = Router(self.options.layout, count, counters)
        self.deliver(self.router.heartbeat([RECORDS], {}))

    def send(self, *messages, stalled=()):
        self.log += messages
        self.read(len(self.log) - len(messages), stalled)

    def read(self, start=0, stalled=()):
        """The partitions that are stalled do not get these."""
        seconds, devices, bodies = zip(*self.log[start:], strict=True)
        times_ms, keys = [1000 * (START + each) for each in seconds], list(map(str.encode, devices))
        columns = range(start, len(self.log)), times_ms, keys, list(map(orjson.dumps, bodies))
        self.deliver(out for out in self.router.route(RECORDS, *columns, max(times_ms)) if out.partition not in stalled)

    def idle(self, seconds):
        self.deliver(self.router.heartbeat([RECORDS], {RECORDS: 1000 * (START + seconds)}))

    def deliver(self, outputs):
        for topic, keys, values, _, partition in outputs:
            if topic == "by-device":
                self.deliver(self.stages[partition].process(values))
                while self.stages[partition].behind:
                    self.deliver(self.stages[partition].process([]))
            elif topic == "examples":
                self.iusds.process(values)
            elif topic in ("predictions", "alarms"):
                (self.answers if topic == "predictions" else self.alarms).extend(map(orjson.loads, values))
            elif topic == "open-alarms":
                self.open = {
                    key: value for key, value in (self.open | dict(zip(keys, values, strict=True))).items() if value
                }
            else:
                assert topic == "models"
                for key, value in zip(keys, values, strict=True):
                    self.cache.receive(key, value)
                    self.held.scratch.table("models").put(key, value)

    def save(self):
        for stage in (*self.stages, self.iusds):
            self.deliver(stage.publish(1))
            stage.save()
        write_snapshot(file := io.BytesIO(), self.held.header, self.held.scratch.rows())
        return file.getvalue()

    def restore(self, data):
        self.save()
        new = restored(Snapshot.read(io.BytesIO(data)), self.held, 0)
        self.deliver(announcements(new, self.open))
        self.start(new)
        return self

    @property
    def learned(self):
        """Since it last started: by the id of the record."""
        assert len({truth.offset for truth in self.trace.truths}) == len(self.trace.truths)
        return {self.log[truth.offset][2]["id"]: truth.label for truth in self.trace.truths}

    def counts(self):
        self.save()
        return {device: load_activity(row)[0][:2] for device, row in self.held.rows(rows.ACTIVITY_PREFIX)}

    def probe(self):
        self.send(*(record(50, None, device, heat=heat) for device in DEVICES for heat in (0.1, 0.5, 0.9)))
        return {(m[1], m[2]["features"]["heat"]): a for a in self.answers[-36:] for m in [self.log[a["offset"]]]}


def lessons(count, flipped=False):
    """Each device has the three classes in an order of its own, so the fleet's models alone cannot answer."""
    rng = random.Random(count)
    for number in range(count):
        place, heat = rng.randrange(len(DEVICES)), rng.random()
        yield record(0, None, DEVICES[place], "abc"[(place + int(3 * heat) + flipped) % 3], heat=heat, n=number)


def test_every_kind_of_row_has_a_place_in_a_restore():
    known = {"ACTIVITY_PREFIX", "LEARNED_PREFIX", "PARTITION_MODEL_KEY", "PROGRESS_KEY", "READ_BEFORE_KEY"}
    known |= {"ALARM_RULE_KEY", "ALARM_BUDGET_KEY", "PROFILES_KEY"}
    assert {
        name for name, key in vars(rows).items() if type(key) is bytes and key not in rows.PORTABLE_PREFIXES
    } == known


def test_another_partition_count_gives_the_same_answers():
    old = Plant(3)
    for _ in range(4):
        old.send(*lessons(300 + len(old.log) % 7))
        saved = old.save()
    assert len({tuple(stage._model.classes.names) for stage in old.stages}) > 1
    new = Plant(5, [*old.log]).restore(saved)
    assert new.counts() == old.counts()
    expected, found = old.probe(), new.probe()
    assert [found[key]["label"] for key in expected] == [answer["label"] for answer in expected.values()]
    assert all(found[k]["probabilities"] == pytest.approx(a["probabilities"], abs=0.05) for k, a in expected.items())


@pytest.mark.parametrize("counts", [(3,), (5,), (5, 2), (1,)])
def test_reading_resumes_where_each_partition_had_come_to(counts):
    old = Plant(3)
    old.send(*(record(n, n, DEVICES[n % 12]) for n in range(100)))
    old.send(*(record(n, n, DEVICES[n % 12]) for n in range(100, 200)), stalled=[1])
    answered, new = [answer["id"] for answer in old.answers], old
    for count in counts:
        new = Plant(count, old.log).restore(new.save())
    new.read()
    new.send(*(label(200, n, "ok", DEVICES[n % 12]) for n in range(200)))
    new.read()
    assert len(answered) < 200 and sorted(answered + [answer["id"] for answer in new.answers]) == [*range(200)]
    assert new.learned == dict.fromkeys(range(200), "ok")
    reading = [stage for stage in new.stages if dict(stage.gauges())["cached_devices",]]
    assert not any(stage._read_before for stage in reading)


def test_labels_that_wait_move_with_their_devices():
    old = Plant(3, assume_label="ok", wait_seconds=100)
    old.send(*(record(0, f"{kind}-{d}", d) for d in DEVICES for kind in ("held", "plain")))
    old.send(*(m for d in DEVICES for m in (label(1, f"held-{d}", "a", d), label(1, f"early-{d}", "b", d))))
    old.send(*(span(1, 10, 20, "c", device) for device in DEVICES))
    new = Plant(2, old.log, assume_label="ok", wait_seconds=100).restore(old.save())
    new.send(*(record(seconds, f"{kind}-{d}", d) for seconds, kind in [(2, "early"), (15, "span")] for d in DEVICES))
    new.idle(1000)
    wanted = {"held": "a", "plain": "ok", "early": "b", "span": "c"}
    assert new.learned == {f"{kind}-{device}": text for kind, text in wanted.items() for device in DEVICES}


def test_labels_kept_during_a_pause_move_too():
    old = Plant(3, learn=False)
    old.send(*(record(0, n, device, "ab"[n % 2]) for n, device in enumerate(DEVICES)))
    new = Plant(2, old.log).restore(old.save())
    assert new.learned == {n: "ab"[n % 2] for n in range(12)}


@pytest.mark.parametrize("saved_with", [2, 3])
def test_a_roll_back_drops_the_labels_since_and_keeps_the_records(saved_with):
    settings = {"assume_label": "ok", "wait_seconds": 100}
    first = Plant(saved_with, **settings)
    first.send(record(0, "held"), record(0, "changed"), record(0, "spoiled"), label(1, "held", "a"))
    first.send(label(1, "changed", "a"), label(1, "early", "b"), span(1, 10, 20, "c"))
    plant = Plant(2, first.log, **settings).restore(saved := first.save())
    plant.send(record(2, "early"), record(3, "new", "newcomer"), record(3, "relabelled"), record(15, "span"))
    plant.send(*(label(16, id_, "bad") for id_ in ("changed", "spoiled", "relabelled", "late")), span(16, 0, 40, "bad"))
    plant.send(label(16, "new", "bad", "newcomer"))
    plant.restore(saved).read()
    assert not plant.answers
    plant.send(record(30, "late"), label(30, "relabelled", "d"))
    plant.idle(1000)
    assert plant.learned == {"held": "a", "changed": "a", "early": "b", "span": "c", "relabelled": "d"} | dict.fromkeys(
        ("spoiled", "new", "late"), "ok"
    )
    assert plant.counts() == {"pump": (7, 7), "newcomer": (1, 1)}


def test_a_roll_back_is_as_if_the_records_had_come_without_their_labels():
    plant = Plant(2)
    plant.send(*lessons(600))
    twin = Plant(2, [*plant.log]).restore(saved := plant.save())
    plant.send(*lessons(601, flipped=True))
    twin.send(*((*message[:2], message[2] | {"label": None}) for message in plant.log[600:]))
    spoiled, sound = plant.probe(), twin.probe()
    assert sum(spoiled[key]["label"] != answer["label"] for key, answer in sound.items()) > 18
    plant.restore(saved)
    assert plant.counts() == twin.counts()
    histories = [
        {device: with_history_of(b"", load_activity(row)[1]) for device, row in each.held.rows(rows.ACTIVITY_PREFIX)}
        for each in (plant, twin)
    ]
    assert histories[0] == histories[1]
    assert dict(plant.held.rows(rows.LEARNED_PREFIX)) == dict(twin.held.rows(rows.LEARNED_PREFIX))
    expected, found = twin.probe(), plant.probe()
    assert all(found[k]["probabilities"] == pytest.approx(a["probabilities"], abs=0.05) for k, a in expected.items())


def alarming(partitions, log=None):
    return Plant(partitions, log, alarm_on=("fault",))


def heat(plant, level, *devices):
    plant.send(*(record(len(plant.log) + n, None, device, heat=level) for device in devices for n in range(30)))
    saved = plant.save()
    assert still_open(plant.alarms) == {key.decode(): orjson.loads(value) for key, value in plant.open.items()}
    return saved


def test_alarms_stay_true():
    plant, rng = alarming(2), random.Random(0)
    heats = [rng.random() for _ in range(600)]
    plant.send(*(record(0, None, "teacher", "fault" if x > 0.8 else "ok", heat=x) for x in heats))
    heat(plant, 0.1, "teacher")
    saved = heat(plant, 0.99, "a", "b")
    heat(plant, 0.1, "a")
    heat(plant, 0.99, "c")
    told = len(plant.alarms)
    assert (set(plant.restore(saved).open), len(plant.alarms)) == ({b"b", b"c"}, told)
    heat(plant, 0.1, "b", "c")
    assert not plant.open

    moved = alarming(3, plant.log)
    moved.alarms, moved.open = (
        [plant.alarms[told - 1]],
        {b"c": orjson.dumps(plant.alarms[told - 1])},
    )  # Its state is lost.
    assert set(moved.restore(saved).open) == {b"a", b"b"}
    heat(moved, 0.1, "a", "b")
    assert not moved.open


def test_a_users_model_moves_and_opens_in_a_notebook(tmp_path):
    old, onnx = Plant(3), hot_is_fault(tmp_path / "m.onnx").read_bytes()
    model = dump_user_model(OnnxFile(onnx, ["heat", "load"], ["ok", "fault"]))
    old.deliver([Output("models", [b"user:mine"], [model])])
    old.send(record(0, heat=0.1, load=0.5))
    (new := Plant(2, old.log).restore(old.save())).send(record(1, heat=0.95, load=0.5))
    assert [(answer["label"], answer["model"]) for answer in new.answers] == [("fault", "user:mine")]
    (tmp_path / "snapshot").write_bytes(new.save())
    assert Fleet.load(tmp_path / "snapshot").predict_one("pump", {"heat": 0.95, "load": 0.5}) == "fault"


def test_what_the_first_release_stored_moves_to_another_count():
    with (FOLDER / "deployment.bin").open("rb") as file:
        old = Snapshot.read(file)
    old.header = old.header._replace(counts=None)
    waiting = sum(len(old.join(partition).records) for partition in old.partitions)
    new = restored(old, Snapshot(Header(5, {}, cluster_id="c"), Scratch()), 0)
    assert sum(len(new.join(partition).records) for partition in new.partitions) == waiting > 0
    moved = probe(Driver(new.options, 5, rows=new.scratch.rows()))
    assert accuracy(moved) == pytest.approx(accuracy(probe(open_deployment())), abs=0.02)


def test_a_later_releases_snapshot_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.metadata, "version", lambda _: "99.1.0")
        write_snapshot(file := io.BytesIO(), Header(1, {}), [])
    with pytest.raises(NewerVersionError, match=r"release 99\.1"):
        Snapshot.read(io.BytesIO(file.getvalue()))


def test_any_damage_is_noticed():
    written = [(table, b"key", bytes(100)) for table in "abc"]
    write_snapshot(file := io.BytesIO(), Header(1, {}), written)
    whole, frames = file.getvalue(), []
    while (at := sum(map(len, frames))) < len(whole):
        frames.append(whole[at : at + 4 + int.from_bytes(whole[at : at + 4], "little")])
    assert list(read_snapshot(io.BytesIO(whole))[1]) == written
    damaged = [whole[:size] for size in range(len(whole))] + [whole + b"\0"]
    damaged += [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    damaged += [b"".join(frames[n] for n in order) for order in [(0, 1, 3, 4), (0, 2, 1, 3, 4), (0, 1, 1, 2, 3, 4)]]
    for data in damaged:
        with pytest.raises((CorruptError, NewerVersionError)):
            Snapshot.read(io.BytesIO(data))
