"""Reasons name the true cause, and putting it back to usual lowers the probability."""

import copy
import random
import re

import orjson
import pytest

from collstream import Fleet
from collstream.pipeline.alarms import reasons
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.options import AlarmOptions, Options
from collstream.pipeline.time_budget import TimeBudget

SENSORS, FAULT = [f"x{at}" for at in range(6)], 9


class Plant:
    """Each device has its own level for each sensor in each regime. A fault raises one sensor."""

    def __init__(self, regimes):
        self.rng = rng = random.Random(0)
        self.levels = {
            f"d{number}": [{sensor: rng.uniform(20, 200) for sensor in SENSORS} for _ in range(regimes)]
            for number in range(6)
        }

    def read(self, device, struck=None):
        """A record, and the levels that it would have had."""
        levels = self.rng.choice(self.levels[device])
        return {x: round(self.rng.gauss(level + FAULT * (x == struck)), 2) for x, level in levels.items()}, levels

    def history(self, steps=350):
        for step in range(steps):
            for device in self.levels:
                struck = self.rng.choice(SENSORS) if step > 30 and self.rng.random() < 0.05 else None
                yield device, self.read(device, struck)[0], struck


@pytest.fixture(scope="module")
def heat():
    """It is worn when it is hot or when its note says so, whatever the device."""
    rng, fleet, examples = random.Random(0), Fleet(partitions=1), []
    for _ in range(1200):
        hot, grinds = rng.random() < 0.1, rng.random() < 0.1
        x = {"motor": {"heat": rng.gauss(95 if hot else 70, 2)}, "flow": rng.gauss(120, 9), "mode": rng.choice("ab")}
        x["note"] = "it grinds" if grinds else rng.choice(["all is well", "it was washed"])
        kind = "always hot" if hot and rng.random() < 0.5 else "pump"
        examples.append((f"{kind} {rng.randrange(8)}", x, "worn" if hot or grinds else "ok"))
    fleet.learn_many(examples)
    return fleet


def motor(heat, **others):
    return {"motor": {"heat": heat}, "flow": 121, "mode": "a", "note": "all is well"} | others


def usual_in(reason):
    return float(re.search(r"; (\S+) is usual", reason.text)[1])


@pytest.mark.parametrize("regimes", [1, 3])
def test_they_name_the_sensor_that_was_struck_and_putting_it_back_lowers_the_probability(regimes):
    plant, fleet, explained = Plant(regimes), Fleet(partitions=1), 0
    fleet.learn_many((device, x, "fault" if struck else "ok") for device, x, struck in plant.history())
    for device in [*plant.levels] * 3:
        fleet.predict_many((device, plant.read(device)[0]) for _ in range(10))
        x, levels = plant.read(device, struck := plant.rng.choice(SENSORS))
        answer = fleet.explain_one(device, x)
        if answer.label == "fault":
            first, explained = answer.reasons[0], explained + 1
            assert (first.feature, first.value) == (struck, x[struck]) and len(answer.reasons) <= 3
            assert usual_in(first) == pytest.approx(levels[struck], abs=2)
            fleet.predict_many((device, plant.read(device)[0]) for _ in range(10))
            mended = x | {reason.feature: usual_in(reason) for reason in answer.reasons}
            assert fleet.predict_proba_one(device, mended)["fault"] < answer.probabilities["fault"] / 2
    assert explained >= 15


def test_an_alarm_has_them_and_nothing_else_pays_for_them(monkeypatch):
    calls, find = [], reasons.find_causes
    monkeypatch.setattr(reasons, "find_causes", lambda *arguments: calls.append(1) or find(*arguments))
    history = list(Plant(1).history())
    bodies = ({"id": n, "features": x, "label": "fault" if hit else "ok"} for n, (_, x, hit) in enumerate(history))
    messages = [Incoming(row[0].encode(), orjson.dumps(body)) for row, body in zip(history, bodies, strict=True)]
    results = Driver(Options(alarms=AlarmOptions(("fault",))), 1).send(messages)
    opened = [change.message for change in results.alarms if change.message["state"] == "open"]
    true = [(alarm["reasons"][0]["feature"], struck) for alarm in opened if (struck := history[alarm["id"]][2])]
    assert len(true) > 20 and all(named == struck for named, struck in true)
    assert len(calls) == len(opened)
    assert Driver(Options(), 1).send(messages).predictions == results.predictions and len(calls) == len(opened)


def test_a_device_with_no_history_or_a_bad_one_is_held_against_the_fleet(heat):
    for _ in range(20):
        heat.predict_one("another", motor(70))  # Or it would be the same question again.
        answer = heat.explain_one("born hot", motor(96))
        reason = answer.reasons[0]
        assert answer.label == "worn"
        assert reason[:2] == ("motor.heat", 96)
        assert re.fullmatch(r"motor\.heat is 96; 70(\.\d)? is usual for the fleet", reason.text)


def test_text_is_held_against_the_devices_own_and_is_cut_short(heat):
    heat.predict_many(("talker", motor(70 + n % 3)) for n in range(10))
    [reason] = heat.explain_one("talker", motor(71, note="it grinds")).reasons
    assert reason == ("note", "it grinds", 'note is "it grinds"; "all is well" is usual for this device')
    assert heat.explain_one("silent", motor(71, note="it grinds")).reasons[0].text == 'note is "it grinds"'
    answer = heat.explain_one("talker", motor(71, note="it grinds" + "!" * 5000))
    assert all(len(reason.text) < 300 for reason in answer.reasons)


def test_usual_texts_that_together_pass_the_limit_on_words_stop_nothing(heat):
    long = " ".join(f"w{n}" for n in range(4000))
    fields = "abc"
    heat.predict_many(("wordy", motor(70, **{f: long for f in fields if f != gap})) for gap in fields * 2)
    assert heat.explain_one("wordy", motor(96, a="x", b="y", c="z")).reasons[0].feature == "motor.heat"


def test_one_cause_is_found_among_thousands_of_fields(heat):
    assert heat.explain_one("d2", motor(96, **{f"w{n}": n for n in range(3000)})).reasons[0].feature == "motor.heat"


@pytest.mark.parametrize("value", [1.7e308, -1.7e308, 5e-324, 0, 2**62, "96 C", ["a", "b"], None])
def test_any_value_can_be_explained(heat, value):
    for x in motor(value), motor(96), motor(value), {"flow": value}:
        for reason in heat.explain_one(f"odd {value}", x).reasons:
            assert not re.search("nan|inf", reason.text)


def test_an_explanation_still_unpacks_and_copies_as_a_prediction(heat):
    label, _, _, drift = answer = heat.explain_one("d3", motor(96))
    assert (label, drift) == ("worn", False) and "reasons=[Reason(" in repr(copy.deepcopy(answer))
    assert Fleet().explain_one("d", motor(96)).reasons == []


def taught_worker():
    """The stages as a worker runs them, taught that hot is worn."""
    rng, driver = random.Random(0), Driver(Options(alarms=AlarmOptions(("worn",))), 1, lag_records=2000)
    for _ in range(6):
        for worn in (rng.random() < 0.15 for _ in range(100)):
            driver.send([reading("teacher", rng.gauss(95 if worn else 70, 2), label="worn" if worn else "ok")])
        driver.checkpoint()
    [stage] = driver._devices
    stage._reasons._is_live = True
    return rng, driver


def reading(device, heat, **fields):
    return Incoming(device.encode(), orjson.dumps({"features": {"heat": heat}} | fields))


def test_in_a_backlog_usual_is_what_it_was_then(monkeypatch):
    monkeypatch.setattr(reasons, "budget", TimeBudget(0, 1e6))
    rng, driver = taught_worker()
    backlog = [reading("pump", rng.gauss(70 if at < 100 else 95, 1)) for at in range(1400)]
    change, *_ = driver.send(backlog).alarms
    assert usual_in(reasons.Reason(**change.message["reasons"][0])) == pytest.approx(70, abs=2)


def test_a_storm_opens_every_alarm_and_explains_those_that_it_has_time_for(monkeypatch):
    rng, driver = taught_worker()
    driver.send([reading(f"pump-{n}", rng.gauss(70, 2)) for _ in range(20) for n in range(50)])
    monkeypatch.setattr(reasons, "budget", budget := TimeBudget(0, 10))
    monkeypatch.setattr(budget, "spend", lambda _: TimeBudget.spend(budget, 1))
    alarms = driver.send([reading(f"pump-{n}", 97) for _ in range(3) for n in range(50)]).alarms
    assert [bool(change.message["reasons"]) for change in alarms] == [True] * 10 + [False] * 40
    assert driver.counters["alarms_unexplained_total",] == 40
