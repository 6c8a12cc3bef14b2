import random
from collections import Counter

import pytest

from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.options import AlarmOptions, Options
from collstream.serializers.messages import dump_features
from support.alarms import AlarmBench, still_open
from support.stages import DAY, START, label, record, span

CALM = [0.01] * 12
MIDNIGHT = -START % DAY


def withdrawal(message):
    seconds, device, body = message
    return seconds, device, {name: value for name, value in body.items() if name != "label"} | {"withdraw": True}


def test_an_incident_has_one_alarm_that_says_when_it_began_and_ended():
    bench = AlarmBench()
    assert bench.read(0.1, 0.7, 0.1, 0.7, 0.7) == []
    assert bench.read(0.7) == [("open", 6)]
    assert bench.read(*[0.9, 0.2, 0.05, 0.4, 0.6] * 10) == []
    assert bench.read(*CALM, *CALM) == [("recovered", 68)]
    opened, closed = bench.alarms
    assert opened == {
        "alarm": opened["alarm"],
        "state": "open",
        "device": "pump",
        "class": "fault",
        "probability": 0.7,
        "id": 6,
        "time": "2023-11-14T22:13:26Z",
        "since": "2023-11-14T22:13:24Z",
        "reasons": [],
    }
    ending = {"time": "2023-11-14T22:14:28Z", "opened": opened["time"], "until": "2023-11-14T22:14:16Z"}
    assert closed == opened | ending | {"state": "closed", "probability": 0.01, "id": 68, "cause": "recovered"}
    assert opened["alarm"].startswith("0-205-") and bench.rows() == []


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.85])
def test_one_sure_record_opens_an_alarm_at_once(threshold):
    assert AlarmBench(AlarmOptions((" FAULT",), threshold)).read(0.01, 0.9, 0.01) == [("open", 2)]


def test_a_repeated_record_moves_nothing():
    bench = AlarmBench()
    (mild,), (sure,), (calm,) = (bench.readings(p) for p in (0.7, 0.99, 0.01))
    assert bench.tell(*[mild] * 10) == bench.tell(mild) == []
    assert bench.tell(sure, *[calm] * 30) == [("open", 2)]


def test_quiet_devices_have_no_rows_and_nothing_is_kept_while_alarms_are_off():
    bench = AlarmBench()
    assert bench.read(0.4, 0.6, 0.1) == bench.rows() == []
    assert bench.read(0.6) == [] and bench.rows() == [b"wpump"]
    off = AlarmBench(AlarmOptions())
    assert off.read(0.99) == off.rows() == [] and off.stage._join.verdicts is None


@pytest.mark.parametrize("budget", [0, 100])
def test_neither_batches_nor_restarts_change_the_alarms(budget):
    rng, histories = random.Random(1), []
    levels, messages = dict.fromkeys("abcde", 0.01), []
    for now in range(1500):
        device = rng.choice("abcde")
        if rng.random() < 0.06:
            levels[device] = rng.choice([0.01, 0.01, 0.01, 0.6, 0.97])
        messages.append(record(now, now, device, p=levels[device]))
        if rng.random() < 0.1:
            _, device, body = rng.choice([m for m in messages[-20:] if "features" in m[2]])
            said = rng.choice([label(now, body["id"], "ok", device), span(now, now - 30, now, "ok", device)])
            messages += [said, withdrawal(said)][: 1 + (rng.random() < 0.3)]
    for size in (3, 40, 2000):
        bench = AlarmBench(AlarmOptions(("fault",), alarms_per_day=budget))
        for start in range(0, len(messages), size):
            bench.tell(*messages[start : start + size])
            if rng.random() < 0.2:
                bench.restart()
        histories.append(sorted(bench.alarms, key=lambda alarm: alarm["device"]))
    assert histories[0] == histories[1] == histories[2]
    assert {alarm.get("cause") for alarm in histories[0]} == {None, "recovered", "dismissed"}
    assert any("reopens" in alarm for alarm in histories[0])


def test_forgetting_a_device_closes_its_alarm():
    bench = AlarmBench(device_expiry_days=20)
    bench.read(0.99)
    bench.read(0.99, device="fan")
    assert bench.tell((5, "pump", None)) == [("forgotten", None)]
    bench.idle(21 * DAY)
    assert bench.news() == [("forgotten", None)] and bench.rows() == []


@pytest.mark.parametrize("join", [{}, {"assume_label": "OK"}], ids=["learned", "held"])
@pytest.mark.parametrize("said", [label(9, 2, "Ok"), label(9, 3, "ok"), span(9, 2, 3, "ok")], ids=str)
def test_a_label_of_fine_dismisses_an_alarm_on_arrival_until_it_is_withdrawn(join, said):
    bench = AlarmBench(None if not join else AlarmOptions(), **join)
    assert bench.read(0.01, 0.99, 0.99) == [("open", 2)]
    assert bench.tell(label(5, 1, "ok"), span(5, -100, 1, "ok"), label(5, 2, "fault"), span(5, 99, 200, "ok")) == []
    assert [cause for cause, _ in bench.tell(said)] == ["dismissed"]
    assert bench.read(*[0.99] * 30) == []
    assert bench.tell(withdrawal(label(40, 1, "ok"))) == []
    bench.restart()
    assert bench.tell(withdrawal((40, *said[1:]))) == [("open", 2)]
    first, _, again = bench.alarms
    assert again == first | {"alarm": first["alarm"] + "~2", "reopens": first["alarm"]}


def test_the_assumed_label_closes_nothing_and_an_alarm_outlasts_its_records():
    bench = AlarmBench(AlarmOptions(), assume_label="ok", wait_seconds=100)
    bench.read(0.99)
    bench.read(0.99, device="fan")
    bench.idle(1000)
    assert bench.news() == [] and bench.gauge("waiting_records") == 0 and bench.gauge("open_alarms") == 2
    assert bench.tell(label(1000, 1, "ok"), span(1000, 2, 2, "ok", "fan")) == [("dismissed", "1"), ("dismissed", None)]


def test_a_dismissed_device_raises_a_new_alarm_for_a_new_incident():
    bench = AlarmBench()
    bench.read(0.99)
    bench.tell(label(1, 1, "ok"))
    assert bench.read(*CALM) == bench.tell(withdrawal(label(20, 1, "ok"))) == bench.rows() == []
    assert bench.read(0.99) == [("open", 14)]
    bench.tell(label(20, 14, "ok"))
    assert bench.read(0.99) == bench.tell(label(20, 15, "fault")) == []
    assert bench.read(0.99) == [("open", 16)]


def test_what_was_dismissed_in_doubt_opens_again_once_it_is_sure():
    bench = AlarmBench()
    bench.read(0.7, 0.7, 0.7)
    bench.tell(label(3, 3, "ok"))
    assert bench.read(*[0.8] * 30, *[0.99] * 9) == []
    assert bench.read(0.99) == [("open", 43)]


@pytest.mark.parametrize("said", [span(20, 5, 6, "ok"), label(20, 14, "ok")], ids=str)
def test_labels_that_trail_every_record_do_not_close_an_early_warning(said):
    bench = AlarmBench()
    assert bench.read(0.01, 0.01, 0.01, 0.01, 0.99) == [("open", 5)]
    for id_ in range(1, 10):
        assert bench.tell(label(bench.now, id_, "ok"), *bench.readings(0.99)) == []
    assert [cause for cause, _ in bench.tell(said)] == ["dismissed"]


def test_the_record_that_opened_an_alarm_dismisses_it_however_many_have_come_since():
    bench = AlarmBench()
    assert bench.read(0.01, 0.01, 0.01, *[0.99] * 50) == [("open", 4)]
    assert bench.tell(*(label(60, id_, "ok") for id_ in range(1, 5))) == [("dismissed", "4")]


def test_records_in_a_span_that_is_already_fine_raise_nothing():
    bench = AlarmBench()
    bench.tell(span(0, 0, 5, "ok"))
    assert bench.read(*[0.99] * 6) == [("open", 6)]


def test_the_rule_can_be_changed_while_running_or_between_runs():
    bench = AlarmBench()
    assert bench.read(0.3, 0.3, 0.3) == []
    bench.stage.alarms.use(AlarmOptions(("fault", "leak"), 0.1))
    assert bench.read(0.3, 0.3) == [("open", 5)]
    bench.stage.alarms.use(AlarmOptions(("leak",)))
    assert bench.news() == [("rule", None)]
    bench.stage.alarms.use(bench.rule)
    assert bench.read(0.99) == [("open", 6)]
    bench.rule = AlarmOptions()
    bench.restart()
    assert bench.news() == [("rule", None)] and bench.rows() == []


def test_a_young_fleet_raises_no_alarm():
    bench = AlarmBench(taught=False)
    bench.send(*(record(0, f"f{n}", "teacher", "fault") for n in range(30)))
    assert bench.read(0.99) == [] and bench.gauge("alarms_waiting_for_labels") == 1
    bench.send(*bench.readings(0.99), *(record(2, f"o{n}", "teacher", "ok") for n in range(20)))
    assert bench.news() == []
    assert bench.read(0.99) == [("open", 3)] and bench.gauge("alarms_waiting_for_labels") == 0


def test_real_answers_raise_alarms_for_the_faulty_devices_from_the_first_label_on():
    rng, messages, faulty = random.Random(0), [], set()
    for step in range(60):
        for device in range(100):
            if broken := device % 10 == 0 and 0 <= step - device / 2 < 10:
                faulty.add(str(device))
            body = {"features": {"heat": rng.gauss(60 + 30 * broken, 3)}}
            if rng.random() < (0.5 if broken else 0.1):
                body["label"] = "fault" if broken else "ok"
            messages.append(Incoming(b"%d" % device, dump_features(body), (START + 60 * step) * 1000))
    alarms = [change.message for change in Driver(Options(alarms=AlarmOptions(("fault",)))).send(messages).alarms]
    opened = Counter(alarm["device"] for alarm in alarms if alarm["state"] == "open")
    assert opened.keys() <= faulty and len(opened) >= 8 and max(opened.values()) == 1
    assert still_open(alarms).keys() <= {"80", "90"}


def workers(count, partitions, per_day):
    caches, rule = [ModelCache(Counter()) for _ in range(count)], AlarmOptions(("fault",), alarms_per_day=per_day)
    return [AlarmBench(rule, n, partitions, caches[n % count]) for n in range(partitions)]


def share(benches):
    for bench in benches:
        bench.news()
        for key, value in bench.shared.items():
            for other in benches if key.startswith(b"budget/") else ():
                other.cache.receive(key, value)


def opened_by_day(benches):
    return Counter(alarm["time"][:10] for bench in benches for alarm in bench.alarms if alarm["state"] == "open")


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_storm_on_every_worker_keeps_to_the_budget_through_restarts(count):
    benches = workers(count, 4, 8)
    for day in range(2):
        for step in range(3):
            for bench in benches:
                bench.send(*(record(MIDNIGHT + day * DAY + step, None, f"d{n}", p=0.99999) for n in range(30)))
            share(benches)
            benches[step].restart()
    assert list(opened_by_day(benches).values()) == [8, 8]
    assert sum(bench.gauge("withheld_alarms") for bench in benches) == 120 - 16


def test_one_partition_may_spend_the_whole_budget():
    benches = workers(4, 4, 8)
    for step in range(8):
        benches[0].send(*(record(step, None, f"d{n}", p=0.99) for n in range(30)))
        share(benches)
    assert opened_by_day(benches).total() == 8


@pytest.mark.parametrize("highest", [0.45, 0.9999])
def test_a_budget_finds_the_probability_that_spends_it_on_the_likeliest(highest):
    rng, benches, peaks = random.Random(0), workers(2, 2, 10), []
    for day in range(30):
        for bench in benches:
            # Fifty incidents a day in each partition, of all strengths, each followed by calm.
            odds = [highest / (1 - highest) * (0.02 / highest * (1 - highest)) ** rng.random() for _ in range(50)]
            peaks += [each / (1 + each) for each in odds]
            moment = MIDNIGHT + day * DAY
            bench.send(*(record(moment, None, f"d{n}", p=p) for n, p in enumerate(peaks[-50:]) for _ in range(8)))
            bench.send(*(record(moment + 1, None, f"d{n}", p=p) for n in range(50) for p in CALM))
        share(benches)
    daily = opened_by_day(benches)
    late = [a for bench in benches for a in bench.alarms if a["state"] == "open" and a["time"] > "2023-11-25"]
    assert max(daily.values()) <= 10 and len(late) >= 0.7 * 10 * 20
    assert sum(alarm["probability"] > sorted(peaks)[-len(peaks) // 5] for alarm in late) >= 0.9 * len(late)
