"""A device's history, and the features that its records gain from it."""

import math
import random
import sys

import numpy as np
import pytest

from collstream.learning.features.columns import encode
from collstream.learning.features.hashing import name_hash
from collstream.learning.history import derived as d
from collstream.learning.history.baseline import as_usual, find_baseline
from collstream.learning.history.explain import derived_values, usual_values
from collstream.learning.history.state import HEAD_BYTES, MAX_HISTORY_BYTES, NUMBER_BYTES, is_valid_history
from collstream.learning.history.store import HistoryStore
from support.histories import each_record

START_MS, HOUR_MS = 1_700_006_400_000, 3_600_000


class Device:
    def __init__(self, step_ms=HOUR_MS):
        self.store, self.step_ms, self.records = HistoryStore(), step_ms, 0

    def send(self, records, times_ms=None):
        """Returns each record's derived bytes."""
        records = list(records)
        count, self.records = len(records), self.records + len(records)
        if times_ms is None:
            times_ms = (START_MS + self.step_ms * np.arange(self.records - count, self.records)) * bool(self.step_ms)
        slots, is_new = np.zeros(count, np.int32), np.ones(count, np.bool_)
        return each_record(self.store.step(slots, encode(records), np.array(times_ms, np.int64), is_new))

    def read(self, features, names=()):
        return {each.name: each.value for each in derived_values(self.send([features])[0], [*features, *names])}

    def usual(self, name="heat"):
        return usual_values(self.store.block(0))[name_hash(name)]


def steady(count, level=70.0, noise=1.0, seed=0):
    rng = random.Random(seed)
    return [{"heat": rng.gauss(level, noise)} for _ in range(count)]


def test_a_value_is_compared_with_the_past_and_not_with_itself():
    device = Device()
    device.send([*steady(500), {"heat": 70}])
    found = device.read({"heat": 78})
    assert found["heat: change"] == 8
    assert found["heat: usual level"] == pytest.approx(70, abs=0.2)
    assert found["heat: distance from usual"] == pytest.approx(8 / math.sqrt(2 / math.pi), rel=0.15)
    assert found["heat: share over usual"] == pytest.approx(8 / 70, rel=0.1)
    assert found["all numbers: distance from usual, now"] == pytest.approx(math.log2(11), abs=0.25)


def test_a_slow_rise_is_a_trend():
    device = Device()
    device.send(steady(500))
    assert abs(device.read({"heat": 70})["heat: trend"]) < 1
    device.send({"heat": each["heat"] + at / 10} for at, each in enumerate(steady(40, seed=1)))
    assert device.read({"heat": 74})["heat: trend"] > 2.5


def test_a_value_can_be_usual_for_the_device_and_not_for_the_hour():
    rng, device = random.Random(0), Device()
    device.send({"load": rng.gauss(50 + 20 * math.cos(math.tau * hour / 24))} for hour in range(24 * 20))
    found = device.read({"load": 50})
    assert abs(found["load: distance from usual"]) < 0.5
    assert found["load: distance from usual for the hour"] < -8


def test_a_small_shift_shows_within_a_regime():
    rng, device = random.Random(0), Device()
    regimes = [(10, 500), (300, 20), (200, 900), (700, 700), (900, 100)]

    def records(count, shift):
        return [{"a": rng.gauss(a + shift), "b": rng.gauss(b)} for a, b in rng.choices(regimes, k=count)]

    device.send(records(300, 0) + records(15, 3))
    found = device.read(*records(1, 3))
    assert found["a: drift within its regime"] > 2 > 1 > abs(found["b: drift within its regime"])
    assert abs(found["a: trend"]) < 1


def test_a_stuck_sensor_is_unusual():
    device, name = Device(), "all numbers: restlessness, now"
    device.send(steady(300))
    before = device.read({"heat": 70})[name]
    device.send([{"heat": 70}] * 30)
    assert device.read({"heat": 70})[name] > before + 1


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e15, 0), (1, 1e11), (-3, 40)])
def test_units_and_offsets_change_no_signal(factor, offset):
    records = steady(400)
    plain, scaled = (
        d.DerivedBatch.of(Device().send(each)).signals()[0]
        for each in (records, [{"heat": factor * record["heat"] + offset} for record in records])
    )
    assert abs(plain - scaled).mean() < 0.2


@pytest.mark.parametrize("wild", [sys.float_info.max, -sys.float_info.max, 1e25, -9999, 65535])
@pytest.mark.parametrize("place", [0, 1, 3, 200])
@pytest.mark.parametrize("count", [1, 20])
def test_it_gets_over_wild_values(wild, place, count):
    device = Device()
    device.send([*steady(place), *[{"heat": wild}] * count, *steady(200, seed=1)])
    assert device.usual().usual == pytest.approx(70, abs=1)
    assert device.usual().recent == pytest.approx(70, abs=1)
    assert device.read({"heat": 80})["heat: distance from usual"] > 6


def test_a_wild_value_is_itself_as_unusual_as_can_be():
    device = Device()
    device.send(steady(100))
    assert device.read({"heat": 1e300})["heat: distance from usual"] > 1000
    assert abs(device.read({"heat": 70})["heat: change"]) < 5


@pytest.mark.parametrize("factor", [1e7, 1e-7])
def test_it_starts_afresh_when_a_unit_changes(factor):
    device = Device()
    device.send(steady(500) + steady(200, 70 * factor, factor))
    assert device.usual()[2:] == pytest.approx((70 * factor, 0.8 * factor), rel=0.2)


def test_a_counter_keeps_its_precision():
    device = Device()
    device.send({"count": 1e12 + 1001.0 * at} for at in range(50_000))
    assert device.read({"count": 1e12 + 1001.0 * 50_000})["count: change"] == pytest.approx(1001, rel=0.01)


def test_a_missing_number_is_held():
    device = Device()
    device.send({"heat": 70 + at % 2, "load": 1} for at in range(50))
    before = device.usual()
    device.send([{"load": 1}, {"heat": "n/a", "load": 1}, {}])
    assert device.read({"load": 1}, ["heat"])["heat: recent level"] == pytest.approx(70.5, abs=0.3)
    assert device.usual() == before


def test_time_is_told_where_there_is_a_clock():
    def told(times_ms):
        last = Device().send([{"heat": 1}] * len(times_ms), times_ms)[-1][d.COUNT_BYTES :]
        return last[d.GAP], last[d.HOUR], last[d.AGE]

    assert told([0, 0]) == (0, 0, 1)
    assert told([START_MS + 6 * HOUR_MS]) == (0, 1 + 6 * 4, 0)
    gaps = [told([START_MS, START_MS + gap_ms])[0] for gap_ms in (-5000, 0, 100, 60_000, HOUR_MS, 10**11)]
    assert gaps == sorted(gaps) and len(set(gaps)) == 5


def test_only_so_many_numbers_are_tracked_and_one_that_has_gone_gives_way():
    device = Device()
    [derived] = device.send([{f"x{at}": at for at in range(4000)}])
    assert len(derived) == d.MAX_SERVED_BYTES < 600
    assert device.store.nbytes == len(device.store.block(0)) == MAX_HISTORY_BYTES < 4500
    device.send(steady(250))
    assert name_hash("heat") not in usual_values(device.store.block(0))
    device.send(steady(100))
    assert device.usual().usual == pytest.approx(70, abs=0.5)
    device.store.close(0)
    assert (device.store.nbytes, device.store.block(0)) == (0, b"")


def test_text_and_categories_cost_a_few_bytes():
    device = Device()
    assert len(*device.send([{"note": "the fan is noisy", "mode": "eco"}])) == 5
    assert device.store.nbytes == HEAD_BYTES


@pytest.mark.parametrize("seed", range(4))
def test_whatever_comes_it_goes_on_the_same_from_its_bytes_and_in_any_batches(seed):
    rng = random.Random(seed)
    values = [0, 1, -1, 5e-324, 1e-31, 3e29, -9e29, 1e38, sys.float_info.max, -sys.float_info.max, None, "off"]
    records, times_ms = [], []
    while len(records) < 3000:
        some, names = rng.sample(values, rng.randint(1, 3)), rng.sample(range(40), rng.choice([1, 3, 40]))
        for _ in range(rng.choice([1, 10, 100])):
            records.append({f"x{name}": rng.choice([*some, rng.gauss()]) for name in names})
            times_ms.append(rng.choice([0, 1, 2**62, START_MS + len(records) * HOUR_MS]))
    whole, parts, found = Device(), Device(), []
    for at in range(0, len(records), 7):
        found += parts.send(records[at : at + 7], times_ms[at : at + 7])
        block = parts.store.block(0)
        assert is_valid_history(block)
        parts.store.close(0)
        parts.store.restore(0, block)
    assert found == whole.send(records, times_ms)
    assert all(map(d.is_whole, found))


def test_damaged_histories_are_not_valid():
    device = Device()
    device.send(steady(20))
    block, nan = device.store.block(0), np.float32("nan").tobytes()
    assert is_valid_history(block) and len(block) == HEAD_BYTES + NUMBER_BYTES
    too_many_regimes = block[: HEAD_BYTES - 4] + b"\x09\x00" + block[HEAD_BYTES - 2 :]
    for damaged in b"", block[:-1], block + block[HEAD_BYTES:], block[:-4] + nan, too_many_regimes:
        assert not is_valid_history(damaged)


def test_putting_a_number_back_to_usual_calms_its_features_and_the_signals():
    rng, device = random.Random(0), Device()
    device.send({"heat": rng.gauss(70), "load": rng.gauss(5)} for _ in range(300))
    [derived] = device.send([{"heat": 90, "load": 5.5}])
    shares = find_baseline(derived, encode([{"heat": 90, "load": 5.5}]), device.store.block(0)).shares
    variants = as_usual(derived, {name_hash("heat"): 70, name_hash("load"): 5}, shares, np.eye(3, 2, -1, dtype=bool))
    before, heat, load = ({each.name: each.value for each in derived_values(v, ["heat", "load"])} for v in variants)
    assert variants[0] == derived
    assert (heat["heat: recent level"], heat["heat: change"], heat["heat: distance from usual"]) == (70, 0, 0)
    assert heat["heat: restlessness"] == 1
    assert heat["load: change"] == before["load: change"]
    signal = "all numbers: distance from usual, now"
    assert heat[signal] < 0.3 * before[signal] < 0.9 * before[signal] < load[signal]
