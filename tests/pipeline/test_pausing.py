"""While learning is paused nothing is learned, and nothing is lost."""

import random

import pytest

from collstream.pipeline.options import AlarmOptions, Options
from support.alarms import AlarmBench
from support.stages import Bench, label, record, span

WAIT = 100


def change(bench, **settings):
    bench.options = bench.options.changed({f"COLLSTREAM_{name.upper()}": text for name, text in settings.items()})
    bench.stage.use(bench.options)


def resume(bench, seconds=0):
    change(bench, learn="true")
    bench.idle(seconds)


def learned_rows(bench):
    bench.stage.save()
    return {key: row for key, row in bench.scratch.table("state").scan(b"") if key[:1] in b"cd"}


@pytest.mark.parametrize("assumed", ["", "ok"])
def test_labels_of_every_kind_outlast_their_records_waits_and_a_restart(assumed):
    bench = Bench(wait_seconds=WAIT, assume_label=assumed)
    bench.send(record(0, "corrected", label="ok"), record(0, "withdrawn", label="ok"))
    bench.stage.publish(0)
    before, rows = bench.learned, learned_rows(bench)
    change(bench, learn="false")
    bench.send(label(1, "corrected", "fault"), (1, "pump", {"id": "withdrawn", "withdraw": True}))
    bench.send(record(2, "carried", label="worn"), record(3, "late"), record(4, "spanned"), record(5, "silent"))
    bench.send(label(6, "late", "fault"), span(6, 4, 4, "leak"), label(6, "early", "worn"), record(7, "early"))
    bench.idle(10 * WAIT)
    assert (len(bench.predictions), bench.gauge("waiting_records")) == (7, 0)
    assert (bench.learned, learned_rows(bench), bench.stage.publish(0)) == (before, rows, [])
    bench.restart()
    resume(bench, 10 * WAIT)
    assumptions = {1: "ok", 7: "ok"} if assumed else {}
    assert bench.labels == {0: "fault", 4: "worn", 5: "fault", 6: "leak", 11: "worn"} | assumptions
    assert (bench.gauge("deferred_labels"), bench.letters) == (0, [])


def test_a_label_that_is_put_right_during_the_pause_is_never_learned():
    bench = Bench()
    bench.send(record(0, "old", label="ok"), record(1, "a"), record(2, "b"))
    change(bench, learn="false")
    bench.send(label(3, "old", "wrong"), label(3, "a", "wrong"), label(3, "b", "wrong"))
    bench.send(label(4, "old", "ok"), label(4, "a", "fault"), (4, "pump", {"id": "b", "withdraw": True}))
    resume(bench)
    assert bench.learned == [(0, "ok"), (1, "fault")]
    bench.send(label(5, "old", "worn"), label(5, "a", "worn"))
    assert (bench.labels, bench.counts()) == ({0: "worn", 1: "worn"}, {"pump": (3, 2)})


def test_a_correction_does_not_overtake_a_long_queue():
    bench = Bench(learn=False)
    bench.send(*(record(0, n, label="ok") for n in range(3000)))
    change(bench, learn="true")
    bench.send(label(1, 2999, "fault"))
    assert 0 < len(bench.learned) < 3000
    bench.catch_up()
    assert bench.learned == [*((n, "ok") for n in range(2999)), (2999, "fault")]


@pytest.mark.parametrize("seed", range(4))
def test_pausing_at_random_ends_with_the_same_labels(seed):
    rng, join = random.Random(seed), {"wait_seconds": 30, "assume_label": "ok" * (seed % 2)}
    steady, pausing = Bench(**join), Bench(**join)
    for now in range(300):
        text, recent = rng.choice(["ok", "fault", "worn"]), now - rng.randrange(20)
        others = label(now, recent, text), (now, "pump", {"id": recent, "withdraw": True}), span(now, recent, now, text)
        messages = record(now, now, label=rng.choice([None, text])), *rng.choices(others, (5, 2, 1), k=2)
        for bench in steady, pausing:
            bench.send(*messages)
        if rng.random() < 0.1:
            pausing.restart(learn=rng.random() < 0.3)
    steady.idle(1000)
    resume(pausing, 1000)
    assert (pausing.labels, pausing.counts()) == (steady.labels, steady.counts())


def test_a_forgotten_device_leaves_the_queue():
    bench = Bench(learn=False)
    bench.send(record(0, 1, "gone", "fault"), record(0, 1, "kept", "ok"), (1, "gone", None))
    bench.catch_up()
    bench.stage.save()
    assert bench.gauge("deferred_labels") == 1
    resume(bench)
    assert bench.counts() == {"kept": (1, 1)}


def test_the_queue_has_the_limit_of_waiting_records():
    bench = Bench(learn=False, most_waiting=320, wait_seconds=1)
    for now in range(0, 100, 10):
        bench.send(*(record(now, n, label="ok") for n in range(100)))
        bench.idle(now + 5)
    assert bench.gauge("deferred_labels") == 1000 - bench.counters["waiting_dropped_total",] <= 320


def test_alarms_go_on_and_follow_a_new_rule():
    bench = AlarmBench()
    change(bench, learn="false")
    assert bench.read(0.95) == [("open", 1)]
    assert bench.tell(label(2, 1, "ok")) == [("dismissed", "1")]
    assert bench.read(0.95, device="fan") == [("open", 2)]
    change(bench, alarm_on="")
    assert bench.news() == [("rule", None)]


def test_only_some_settings_can_change():
    changes = {"COLLSTREAM_WINDOW": "5", "COLLSTREAM_ALARM_ON": "worn"}
    assert Options().changed(changes) == Options(alarms=AlarmOptions(("worn",)))
