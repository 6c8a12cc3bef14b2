"""Each use of a snapshot, on real Kafka. The first tests share one deployment, and follow one another."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import collstream
from collstream.cli.snapshot import restoring, saving
from collstream.cli.snapshot.schedule import take_turn
from collstream.cli.snapshot.transaction import Transaction
from collstream.errors import CollstreamError
from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.devices.rows import ACTIVITY_PREFIX
from collstream.pipeline.snapshots.snapshot import Snapshot
from collstream.pipeline.stages.learner_store import LearnerStore
from collstream.runtime.table import CLAIM_KEY
from collstream.serializers.activity import load_activity
from collstream.serializers.examples import load_examples
from collstream.serializers.snapshots import Header, write_snapshot
from collstream.topics.admin import Admin
from support.audit import Audit
from support.kafka import Site, environment, wait_for
from support.pumps import activities, ask, labelled, learned, pump_rows, write_table
from support.workers import restart, stop_cleanly

SETTINGS = {"pool": "own,fleet:linear,fleet:forest", "checkpoint_seconds": 0.2, "alarm_on": "fault"}
KINDS = "devices-state", "devices-waiting", "iusds-state", "trainer-state", "models", "open-alarms"
KILLED = """
import os, sys
from collstream.cli import main
from collstream.cli.snapshot.transaction import Transaction
Transaction.commit = lambda self: (self._producer.flush(), os._exit(9))
main.main(sys.argv[1:])
"""


def run(site, *arguments, **settings):
    done = site.run(*arguments, **settings)
    assert done.returncode == 0, done.stderr
    return done


def save(site, name):
    saving.save(site.connection, site.deployment, site.folder / name, lambda _: None)
    return site.folder / name


def opened(path):
    with path.open("rb") as file:
        return Snapshot.read(file)


def restore(site, snapshot):
    restoring.restore(site.connection, site.deployment, snapshot, lambda _: None)


def held(site):
    with ThreadPoolExecutor(len(KINDS)) as threads:
        last = {(m.topic(), m.partition(), m.key()): m.value() for read in threads.map(site.read, KINDS) for m in read}
    return {place: row for place, row in last.items() if row}


def open_alarms(site):
    return {key for key, value in {m.key(): m.value() for m in site.read("open-alarms")}.items() if value}


def readings(device, heat, count=30):
    return [(device, {"features": {"heat": heat, "load": 0.5}})] * count


@pytest.fixture(scope="module")
def plant(broker, tmp_path_factory):
    with Site(broker.address, tmp_path_factory.mktemp("plant"), **SETTINGS) as site:
        site.settings["record_topics"] = site.create_topic("readings", 3)
        site.add_worker()
        site.send(labelled(600))
        wait_for("the fleet to learn", lambda: learned(site) == 600 and ask(site, 0.1)["label"] == "ok")
        yield site


def test_a_copy_with_other_partitions_and_settings_resumes_on_the_same_topics(plant, tmp_path):
    plant.send([(f"p{n}", {"id": f"a{n}", "features": {"heat": 0.1}}) for n in range(20)], "readings")
    plant.send(readings("hot", 0.99), "readings")
    sent = len(plant.read("records")) + 50
    wait_for("a checkpoint", lambda: sum(activity.records for activity in activities(plant).values()) == sent)
    assert b"hot" in open_alarms(plant)
    run(plant, "snapshot", "save", path := plant.folder / "good")
    counts = {device: activity[:2] for device, activity in activities(plant).items()}
    plant.send([(f"p{n}", {"id": f"b{n}", "features": {"heat": 0.1}}) for n in range(20)], "readings")

    settings = SETTINGS | {"record_topics": plant.topic("readings"), "partitions": 3, "objective": "accuracy"}
    with Site(plant.settings["brokers"], tmp_path, copy_of=plant.deployment.name, **settings) as copy:
        assert "COLLSTREAM_OBJECTIVE=balanced" in run(copy, "snapshot", "restore", path, "--yes").stderr
        assert {device: activity[:2] for device, activity in activities(copy).items()} == counts
        assert b"hot" in open_alarms(copy)
        assert Admin(copy.connection).group_offsets(copy.deployment.group("router"))
        copy.add_worker()
        copy.send([(f"p{n}", {"id": f"a{n}", "label": "ok"}) for n in range(20)] + readings("hot", 0.1))
        wait_for("the labels of records that waited", lambda: learned(copy) == 620 and b"hot" not in open_alarms(copy))
        answers = lambda: [a for m in copy.read("predictions") if (a := json.loads(m.value()))["id"]]  # noqa: E731
        wait_for("the answers", lambda: len(answers()) >= 20)
        assert sorted((a["id"], a["label"]) for a in answers()) == sorted((f"b{n}", "ok") for n in range(20))


def test_a_notebook_opens_it(plant):
    fleet = collstream.Fleet.load(plant.folder / "good")
    assert [fleet.predict_one("p0", {"heat": heat, "load": 0.5}) for heat in (0.1, 0.99)] == ["ok", "fault"]
    fleet.learn_many(("p0", {"heat": 0.5, "load": n}, "odd") for n in range(30))
    assert fleet.predict_one("p0", {"heat": 0.5, "load": 9}) == "odd"


def test_a_snapshot_of_busy_workers_is_consistent(plant):
    with Audit(plant, per_second=400):
        wait_for("labels to flow", lambda: learned(plant) > 700)
        snapshots = [opened(save(plant, "busy")) for _ in range(2)]
    for snapshot in snapshots:
        devices = [load_activity(row)[0] for _, row in snapshot.rows(ACTIVITY_PREFIX)]
        joins, table = list(map(snapshot.join, snapshot.partitions)), snapshot.scratch.table
        marks = [join.marks.get(place) for join in joins for place, _ in join.records]
        on_their_way = sum(len(load_examples(value)) for _, value in table("examples").scan(b""))
        taught = LearnerStore(table("iusds"), snapshot.options.learning).learner.learned + on_their_way
        assert sum(device.records for device in devices) == len(marks)
        assert sum(device.labels for device in devices) == len(marks) - marks.count(None) == taught


def test_a_restore_that_is_refused_changes_nothing(plant, tmp_path):
    good = plant.folder / "good"
    assert "is running" in plant.run("snapshot", "restore", good, "--yes").stderr
    plant.send([(d, body | {"label": "ok" if body["label"] == "fault" else "fault"}) for d, body in labelled(1500)])
    wait_for("the bad labels", lambda: ask(plant, 0.1)["label"] == "fault")
    plant.send([("p0", {"id": "since", "features": {"heat": 0.1}}), *readings("cool", 0.1)])
    wait_for("a false alarm", lambda: b"cool" in open_alarms(plant))
    stop_cleanly(plant.workers[0])
    before = held(plant)

    (damaged := tmp_path / "damaged").write_bytes(good.read_bytes()[:-100])
    assert "Nothing was restored" in plant.run("snapshot", "restore", damaged, "--yes").stderr
    assert held(plant) == before


def test_a_worker_that_starts_meanwhile_stops_a_restore(plant, monkeypatch):
    before, begin = held(plant), Transaction.begin
    claim = lambda: plant.send([(CLAIM_KEY, b"")], "iusds-state")  # noqa: E731
    monkeypatch.setattr(Transaction, "begin", lambda self: (begin(self), claim()))
    with pytest.raises(CollstreamError, match="nothing was restored: a worker"):
        restore(plant, opened(plant.folder / "good"))
    assert held(plant) == before


def test_a_roll_back_undoes_bad_labels_and_reads_on(plant):
    answered = len(plant.read("predictions"))
    assert "nothing was restored" in plant.run("snapshot", "restore", plant.folder / "good", input="n\n").stderr
    restore(plant, opened(plant.folder / "good"))
    assert learned(plant) == 600 and b"cool" in open_alarms(plant)
    restart(plant.workers[0])
    assert [ask(plant, heat)["label"] for heat in (0.1, 0.99)] == ["ok", "fault"]
    plant.send([("p0", {"id": "since", "label": "ok"}), *readings("cool", 0.1)])
    wait_for("the label, and the alarm's end", lambda: learned(plant) == 601 and b"cool" not in open_alarms(plant))
    assert len(plant.read("predictions")) == answered + 32
    stop_cleanly(plant.workers[0])
    snapshot = opened(save(plant, "after"))
    on_their_way = sum(len(load_examples(value)) for _, value in snapshot.scratch.table("examples").scan(b""))
    assert (
        LearnerStore(snapshot.scratch.table("iusds"), snapshot.options.learning).learner.learned + on_their_way == 601
    )


def test_a_warm_start_answers_as_the_backtest_and_a_killed_restore_changes_nothing(site, tmp_path):
    history, path = write_table(tmp_path / "history.csv", pump_rows(600)), tmp_path / "history.snapshot"
    site.settings |= {"pool": SETTINGS["pool"], "checkpoint_seconds": 0.2}
    run(site, "evaluate", history, "--save", path, "--baselines=false", "--partitions=2")
    restore(site, opened(path))

    with (empty := tmp_path / "empty").open("wb") as file:
        write_snapshot(file, Header(2, {}), [])
    before, command = held(site), [sys.executable, "-P", "-c", KILLED, "snapshot", "restore", empty, "--yes"]
    assert subprocess.run(command, env=environment(**site.settings)).returncode == 9
    assert held(site) == before and len(list(opened(save(site, "after")).rows(ACTIVITY_PREFIX))) == 20

    site.add_worker()
    expected = collstream.Fleet.load(path).predict_proba_one("p0", {"heat": 0.79, "load": 0.5})
    assert ask(site, 0.79)["probabilities"] == pytest.approx(expected, abs=1e-4)
    wait_for("a checkpoint", lambda: sum(activity.records for activity in activities(site).values()) == 601)
    assert learned(site) == 600, "a history without times is no year of silence"


def test_large_rows_and_users_models_move_to_a_cluster_with_small_messages(site):
    for kind in "models", "trainer-state":
        site.create_topic(kind, cleanup_policy="compact", max_message_bytes=1_000_000)
    for size in 3_000_000, 1_500_000:
        rows = [
            ("models", b"user:big", bytes(size)),
            ("models", b"forest", bytes(size)),
            ("trainer", b"x", bytes(size)),
        ]
        restore(site, Snapshot(Header(2, {}), Scratch(rows)))
    assert sorted(opened(save(site, "large")).scratch.rows("models", "trainer")) == sorted(rows)
    counts = {key: row for (_, _, key), row in held(site).items() if key.startswith(b"\0split")}
    assert counts == {
        f"\0split-1/{site.topic(t)}/{k}".encode(): b"2" for t, k in [("models", "forest"), ("trainer-state", "x")]
    }


def test_a_save_that_a_restore_overtakes_leaves_no_file(site):
    site.settings["partitions"] = 1
    site.ensure_topics()
    overtake = lambda _: restore(site, Snapshot(Header(1, {}), Scratch()))  # noqa: E731
    with pytest.raises(CollstreamError, match="restored while it was being saved"):
        saving.save(site.connection, site.deployment, site.folder / "mixed", overtake)
    assert not list(site.folder.iterdir())


def test_a_schedule_takes_one_a_day_and_keeps_a_weeks(tmp_path):
    def fail(_):
        raise CollstreamError("Kafka is away")

    (other := tmp_path / "plant-old.snapshot").touch()
    start, day = datetime(2026, 3, 1, tzinfo=UTC).timestamp(), 86_400
    for hour in range(10 * 24):
        take_turn(tmp_path, "plant", day, 7 * day, lambda path: path.touch(), start + 3600 * hour)
    with pytest.raises(CollstreamError):
        take_turn(tmp_path, "plant", day, 7 * day, fail, start + 30 * day)
    kept = [f"plant-202603{number:02}T000000Z.snapshot" for number in range(4, 11)]
    assert sorted(path.name for path in tmp_path.iterdir()) == [*kept, other.name]
