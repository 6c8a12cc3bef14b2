"""Features that vanish, change type or stick, and healthy fleets that only look as if they did."""

import random

import numpy as np
import pytest

from collstream.learning.fleet.snapshots import SharedModels
from collstream.pipeline.backtest.driver import Driver
from collstream.pipeline.backtest.warm_up import sample_messages
from collstream.pipeline.devices.rows import PROFILES_KEY
from collstream.pipeline.monitoring import health
from collstream.pipeline.monitoring.health import InputHealth
from collstream.pipeline.monitoring.reliance import Reliance
from collstream.serializers.profiles import load_profiles
from support.stages import DAY, Bench


class Plant(Bench):
    """Its models rely on every feature."""

    def __init__(self, devices=12):
        super().__init__()
        self.health, self.devices, self.rounds, self.rng = InputHealth(), devices, 0, random.Random(0)

    def run(self, rounds, record, seconds=0):
        """`record(device, round)` gives its features, or None. Returns all that was found broken meanwhile."""
        found = {}
        for first in range(self.rounds, self.rounds + rounds, 5):
            rows = [(n, record(n, step)) for step in range(first, first + 5) for n in range(self.devices)]
            if messages := [(seconds, f"pump-{n}", {"features": x}) for n, x in rows if x is not None]:
                self.send(*messages)
            self.health.review([self.stage.profiler], SharedModels())
            found |= self.health.broken
        self.rounds += rounds
        return found

    def healthy(self, *_):
        rng = self.rng
        return {"heat": rng.gauss(70, 5), "gps": {"lat": rng.random()}, "mode": rng.choice("abcd"), "make": "x"}

    def changed(self, **changes):
        return lambda *_: self.healthy() | changes


@pytest.fixture(autouse=True)
def rely_on_all(monkeypatch):
    monkeypatch.setattr(health.Reliance, "of", lambda *_: 1.0)


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({"heat": None, "Heat": 1.5}, {"heat": "missing"}),
        ({"gps": {}, "make": None}, {"gps.lat": "missing", "make": "missing"}),
        ({"heat": "n/a"}, {"heat": "type"}),
        ({"mode": 3}, {"mode": "type"}),
        ({"heat": 0}, {"heat": "stuck"}),
        ({"mode": "a"}, {"mode": "stuck"}),
    ],
)
def test_a_break_is_named_once_and_ends_when_it_is_mended(changes, broken, caplog):
    plant = Plant()
    assert plant.run(60, plant.healthy) == {}
    assert plant.run(20, plant.changed(**changes)) == broken
    assert dict(plant.health.gauges()) == {("broken_feature", *pair): 1 for pair in broken.items()}
    assert [record.args[0] for record in caplog.records] == list(map(repr, broken))
    plant.run(20, plant.healthy)
    assert plant.health.broken == {}


def test_a_lone_device_is_a_fleet_and_a_second_break_is_noticed_too():
    plant = Plant(devices=1)
    for _ in range(2):
        plant.run(100, plant.healthy)
        assert plant.health.broken == {}
        assert plant.run(40, plant.changed(heat=None)) == {"heat": "missing"}


def test_habits_outlast_a_restart_and_a_break_becomes_one_in_a_week():
    plant = Plant()
    plant.run(60, plant.healthy)
    plant.restart()
    assert plant.run(110, plant.changed(heat=None, mode="a")) == {"heat": "missing", "mode": "stuck"}
    plant.run(20, plant.changed(heat=None, mode="a"), seconds=8 * DAY)
    assert plant.health.broken == {}


def test_a_forgotten_device_leaves_no_reading():
    plant = Plant(devices=1)
    plant.run(10, plant.healthy)
    plant.stage.save()
    plant.send((0, "pump-0", None))
    plant.stage.save()
    profiles, names = load_profiles(plant.scratch.table("state").get(PROFILES_KEY))
    assert not names and not any(map(np.any, profiles))


_rng = random.Random(1)
HEALTHY = {
    "one kind stops": lambda n, t: (
        {"heat": _rng.random()} if n % 4 == 0 else {"rpm": _rng.random()} if t < 80 else None
    ),
    "all stop": lambda n, t: {"heat": _rng.random()} if t < 80 else None,
    "a few devices break": lambda n, t: {"heat": _rng.random() if n > 3 or t < 80 else [None, 1.0][n % 2]},
    "optional": lambda n, t: {"a": 1} | ({"b": _rng.random()} if _rng.random() < 0.3 else {}),
    "every tenth record": lambda n, t: {"a": 1, "battery": _rng.random() if t % 10 == 0 else None},
    "only in an incident": lambda n, t: {"a": 1, "code": t if 0 <= t - 30 - n < 10 else None},
    "a shower": lambda n, t: {"rain": _rng.random() if 30 <= t < 45 else 0},
    "slow and rounded": lambda n, t: {"hour": t // 12, "level": round(n + t / 40), "shift": "ab"[t // 30 % 2]},
    "numbers get quotes": lambda n, t: {"heat": _rng.random() if t < 80 else f"{_rng.random():.4f}"},
    "numbers lose a unit": lambda n, t: {"heat": f"{_rng.random():.4f} °C" if t < 80 else _rng.random()},
    "invented names": lambda n, t: {"heat": _rng.random(), f"order-{t // 3}": _rng.random()},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_fleet_raises_nothing(name):
    assert Plant().run(200, HEALTHY[name]) == {}


def test_only_what_the_models_rely_on_counts(monkeypatch):
    monkeypatch.undo()
    assert Reliance(SharedModels()).of("heat") == 0
    driver = Driver(partitions=1, lag_records=300)
    driver.send(sample_messages(8000))  # With few faults, trees gain a little from any noise.
    shared = driver._model_cache.shared
    assert Reliance(shared).of("heat") > 0.3 and Reliance(shared).of("note") > 0
    assert Reliance(shared).of("mode") == Reliance(shared).of("unheard of") == 0
    assert Reliance(SharedModels(shared.fleet)).of("mode") > 0
