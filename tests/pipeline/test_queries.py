import random
import time
from collections import Counter

import numpy as np
import orjson
import pytest

from collstream.pipeline.devices import queries
from collstream.pipeline.devices.inspection import details, explain_device, summary
from collstream.pipeline.devices.label_queue import rank
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.options import AlarmOptions
from collstream.serializers.queries import MAX_POINTS, QUERY, Query, dump_query
from collstream.serializers.waiting import pack_likeliest, unpack_likeliest
from support.stages import START, Bench, label, record


@pytest.fixture(autouse=True)
def budget(monkeypatch):
    monkeypatch.setattr(queries, "budget", budget := queries.TimeBudget(0.1, 1))
    monkeypatch.setattr(budget, "spend", lambda seconds: None)
    return budget


def query(kind, text="", numbers=(), names=(), seconds=600):
    return dump_query(Query("q", round(1000 * (time.time() + seconds)), kind, text, numbers, names))


def ask(bench, *arguments):
    bench.process([query(*arguments)])
    return bench.replies.pop().answer


def taught(count=60, **join):
    bench = Bench(**join)
    for n in range(count):
        features = {"heat": n % 10, "mode": "ab"[n % 2], "note": f"line {n}", "site": "north"}
        bench.send(record(n, n, label=("fault" if n % 10 > 7 else "ok") if n % 3 else None, **features))
    return bench


def test_a_device_is_what_inspect_reads_from_the_table_whether_or_not_it_is_in_memory():
    bench = taught()
    live, facts = ask(bench, "device", "pump"), summary("pump", bench.activity("pump"))
    rows = dict(bench.scratch.table("state").scan(b""))
    stored = details(explain_device("pump", 0, rows, ModelCache(bench.counters).shared, bench.options.learning))
    bench.restart()
    assert ask(bench, "device", "pump") == orjson.loads(orjson.dumps(facts | stored))
    assert live["records"] == 60 and live["models"] == stored["models"] and live["window"] == stored["window"]


def test_asking_changes_no_row_and_makes_no_device():
    bench = taught()
    bench.stage.save()
    before = list(bench.scratch.rows())
    assert ask(bench, "device", "nobody") is ask(bench, "recent", "nobody", (9,)) is None
    assert ask(bench, "device", "pump") and ask(bench, "recent", "pump", (9,)) and ask(bench, "search", "")
    bench.stage.save()
    assert list(bench.scratch.rows()) == before and bench.gauge("cached_devices") == 1


def test_recent_records_have_the_probabilities_that_were_answered_and_their_present_labels():
    bench = taught()
    bench.send(label(61, 59, "worn"), record(62, device="fan"))
    bench.restart()
    found = ask(bench, "recent", "pump", (20,), ("mode",))
    assert found["times_ms"] == [1000 * (START + n) for n in range(40, 60)]
    assert found["labels"][-3:] == [None, "fault", "worn"]
    assert found["answers"] == [prediction["label"] for prediction in bench.predictions[40:60]]
    assert {series["class"] for series in found["probabilities"]} == {"ok", "fault"}
    for series in found["probabilities"]:
        answered = [prediction["probabilities"][series["class"]] for prediction in bench.predictions[40:60]]
        assert series["values"] == pytest.approx(answered, abs=2e-4)
    charts = [(series["feature"], series["kind"], series["values"][-1]) for series in found["features"]]
    assert charts == [("mode", "category", "b"), ("heat", "number", 9), ("site", "category", "north")]


def test_a_long_history_is_thinned_and_a_forgotten_device_has_none():
    bench = Bench()
    bench.send(*(record(n, n) for n in range(1000)))
    times_ms = ask(bench, "recent", "pump", (10**9,))["times_ms"]
    assert (len(times_ms), times_ms[0], times_ms[-1]) == (MAX_POINTS, 1000 * START, 1000 * (START + 999))
    bench.send((1000, "pump", None))
    assert ask(bench, "recent", "pump", (100,)) is None and ask(bench, "search", "pu") == []


def test_the_three_likeliest_of_many_classes_are_kept():
    probabilities = np.zeros((2, 250), np.float32)
    probabilities[0, [249, 0, 7, 9]] = 0.6, 0.25, 0.1, 0.05
    first, second = map(unpack_likeliest, pack_likeliest(probabilities).tolist())
    assert first == pytest.approx({249: 0.6, 0: 0.25, 7: 0.1}, abs=2e-4) and second == {}


def test_a_search_goes_by_the_start_of_an_id_and_is_bounded():
    bench = Bench()
    bench.send(*(record(0, device=name) for name in ["P-1", "fan", *(f"p-{n:03}" for n in range(100))]))
    assert [row["device"] for row in ask(bench, "search", "fan")] == ["fan"]  # Before any checkpoint.
    bench.stage.save()
    assert [row["device"] for row in ask(bench, "search", "p-")] == ["P-1", *(f"p-{n:03}" for n in range(19))]


def test_a_stretch_ends_at_its_last_waiting_record_and_the_settings_are_told():
    bench, start_ms = taught(assume_label="fine", wait_seconds=500), 1000 * START
    found = ask(bench, "stretch", "pump", (start_ms + 5000, 2**53))
    assert (found["last_ms"], found["usual"], found["wait_seconds"]) == (start_ms + 59_000, "fine", 500)
    assert ask(bench, "stretch", "pump", (start_ms, start_ms + 9999))["last_ms"] == start_ms + 9000
    assert ask(bench, "stretch", "pump", (0, start_ms - 1))["last_ms"] is None


@pytest.mark.parametrize(("alarm_on", "usual"), [("fault", "ok"), ("OK", "fault"), ("ok,fault", None)])
def test_the_usual_label_is_the_commonest_that_raises_no_alarm(alarm_on, usual):
    bench = taught()
    bench.stage.alarms.use(AlarmOptions(alarm_on=tuple(alarm_on.split(","))))
    status = ask(bench, "status")
    assert (status["classes"], status["usual"], status["raises_alarms"]) == (["ok", "fault"], usual, True)


def test_a_record_is_drawn_for_labelling_in_proportion_to_the_doubt_about_it():
    draw, shares = random.Random(0).random, {"torn": (0.5, 0.5), "leaning": (0.75, 0.25), "sure": (0.95, 0.05)}
    drawn = Counter(min(shares, key=lambda name: rank(shares[name], draw())) for _ in range(16_000))
    assert drawn == pytest.approx({"torn": 10_000, "leaning": 5000, "sure": 1000}, rel=0.1)


@pytest.mark.parametrize("id_of", [lambda n: n, lambda n: None, lambda n: n % 2], ids=["own", "none", "reused"])
def test_a_queued_records_label_reaches_it_alone_and_takes_it_off_the_queue(id_of):
    bench = Bench()
    for n, seconds in enumerate([0, 1, 2, 3, 3]):
        bench.send(record(seconds, id_of(n), label=None if n else "ok", number=n))
    queued = {each["features"][0]["value"]: each["address"] for each in ask(bench, "queue")["records"]}
    assert set(queued) == ({1, 2, 3, 4} if id_of(4) == 4 else {1, 2})  # Nothing else tells the last two apart.
    bench.send((9, queued[1].pop("device"), queued[1] | {"label": "fault"}))
    bench.catch_up()
    assert bench.labels == {0: "ok", 1: "fault"}
    assert len(ask(bench, "queue")["records"]) == len(queued) - 1 and ask(Bench(), "queue")["records"] == []


def test_stale_and_damaged_queries_get_no_reply_and_a_spent_budget_gets_no_work(budget):
    bench = taught(3)
    bench.process([query("device", "pump", seconds=-1), QUERY.seal(b"junk"), QUERY.tag + b"\xff" * 20])
    assert bench.replies == bench.letters == []
    budget.seconds = -1e6
    bench.process([query("device", "pump"), query("status")])
    assert [(reply.busy, reply.answer is None) for reply in bench.replies] == [(True, True), (False, False)]
