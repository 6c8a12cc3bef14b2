"""History through the devices stage and the backtest."""

import random
from dataclasses import replace

import numpy as np
import pytest
from fleets_runs import Backtest, Row
from series_generated import DEVICES, own_levels, series_of
from series_runs import average_precision, chances, timed_labels

from collstream.learning.features.columns import encode
from collstream.learning.features.hashing import name_hash
from collstream.learning.fleet.served import split_served
from collstream.learning.fleet.training_context import read_contexts
from collstream.learning.history.baseline import find_baseline
from collstream.learning.history.explain import derived_values, usual_values
from collstream.learning.options import LearningOptions
from collstream.learning.partition.what_if import ServedRecord, UsualRecord, predict_what_if
from collstream.pipeline.backtest.storage import Scratch
from collstream.serializers.activity import load_activity
from collstream.serializers.devices import dump_learned, dump_partition_model, dump_recent
from collstream.serializers.examples import load_examples
from support.neighbours import Neighbours
from support.stages import START, Bench, label, record

READINGS = [
    record(60 * at, f"r{at}", heat=70 + at % 5, label=("ok", "worn")[at % 2] if at < 9 else None) for at in range(60)
]


def stored(bench):
    """What predicting has changed in the device: its last prediction and its history."""
    bench.stage.save()
    return (row := bench.scratch.table("state").get(b"apump")) and load_activity(row)[1]


def history(bench):
    return stored(bench)[10:]


@pytest.fixture(scope="module")
def steady():
    bench = Bench()
    bench.send(*READINGS)
    return bench


def test_it_is_checkpointed(steady):
    assert usual_values(history(steady))[name_hash("heat")].last == 74
    bench = Bench()
    for at in range(0, 60, 7):
        bench.send(*READINGS[at : at + 7])
        bench.restart()
    assert history(bench) == history(steady)


def test_records_that_are_read_again_after_a_crash_count_once(steady):
    bench = Bench()
    bench.send(*READINGS[:30])
    bench.stage.save()
    packets, committed = bench.route(READINGS[30:]), Scratch(list(bench.scratch.rows()))
    bench.deliver(packets)
    bench.scratch = committed
    bench.start()
    bench.deliver(packets + packets)
    assert history(bench) == history(steady)


def test_a_duplicate_moves_nothing(steady):
    bench = Bench()
    bench.send(*READINGS, READINGS[58])
    bench.send(READINGS[20], READINGS[41])
    assert len(bench.predictions) == 63
    assert stored(bench) == stored(steady)


def test_a_late_label_is_learned_with_the_features_that_were_served():
    bench = Bench()
    bench.send(record(0, "a", heat=70), record(60, "b", heat=73))
    bench.restart()
    bench.send(record(120, "c", heat=10), label(130, "b", "worn"))
    [output] = bench.stage.publish(START * 1000)
    [served] = read_contexts([example.training_context for example in load_examples(output.values[0])]).served
    found = {each.name: each.value for each in derived_values(split_served(served)[0], ["heat"])}
    assert (found["heat: change"], found["heat: usual level"]) == (3, 70)


def test_it_goes_with_a_tombstone():
    bench = Bench()
    bench.send(*READINGS, (4000, "pump", None))
    assert stored(bench) is None and bench.gauge("memory_bytes", "devices") == 0
    bench.send(record(5000, "new", heat=5))
    assert usual_values(history(bench))[name_hash("heat")] == (5, 5, 5, 0)


def test_turned_off_it_is_dropped():
    bench = Bench()
    bench.send(*READINGS)
    bench.options = replace(bench.options, learning=LearningOptions(history=False))
    bench.restart()
    bench.send(record(5000, "new", heat=5), label(5001, "r30", "ok"))
    assert history(bench) == b"" and len(bench.predictions) == 61


@pytest.mark.parametrize("device", DEVICES)
def test_faults_that_show_only_against_a_devices_past_are_found(device):
    series = series_of(device, seed=0)
    events = timed_labels(series, 0.5)
    found, blind = (average_precision(series, chances(series, events, 1, history=on)) for on in (True, False))
    assert found > max(75, blind + 20)


def test_no_prediction_depends_on_a_later_record():
    series = series_of(own_levels, seed=1, hours=120)
    later = [row._replace(features={"x0": 1e6}, label="fault") for row in series.rows[1000:]]
    events, other = timed_labels(series, 1), series._replace(rows=series.rows[:1000] + later[:100] + series.rows[1100:])
    assert chances(series, events, 1)[:1000] == chances(other, events, 1)[:1000]


def test_a_rule_in_a_tail_is_learned():
    rng, fleet = random.Random(0), Backtest()
    amounts = [rng.expovariate(1 / 40) for _ in range(12_000)]
    labels = ["fraud" if amount > 240 or rng.random() < 0.005 else "ok" for amount in amounts]
    fleet.teach(Row(f"card-{rng.randrange(100)}", {"amount": x}, y) for x, y in zip(amounts, labels, strict=True))
    answers = fleet.ask(Row(f"card-{at}", {"amount": x}, "") for at, x in enumerate([150, 260, 280, 400, 1e6]))
    assert [answer["probabilities"]["fraud"] > 0.5 for answer in answers] == [False, True, True, True, True]


def test_a_record_can_be_predicted_again_with_fields_put_back_and_nothing_changes():
    fleet, rows = Neighbours(), series_of(own_levels, seed=0, devices=6).rows
    for at in range(0, len(rows), 200):
        fleet.send(rows[at : at + 200])
        fleet.share()
        if at:
            fleet.train_on_sample()
    model, slot, features = fleet.partition_model, fleet.slot(rows[-1].device), rows[-1].features
    features = features | {"x3": features["x3"] + 9, "mode": "eco"}
    given, fault = fleet.predict(features, rows[-1].device)[1]["fault"], model.classes.names.index("fault")

    def state():
        return dump_partition_model(model), dump_learned(model, slot), dump_recent(model, np.array([slot], np.int32))

    before = state()
    record = ServedRecord(slot, encode([features]), fleet.sent[-1][2])
    baseline = find_baseline(split_served(record.served)[0], record.row, model.histories.block(slot))
    names = np.unique(record.row.names)
    reset = np.array([np.isin(names, [*map(name_hash, fields)]) for fields in ([], ["x3"], ["x5", "mode"])])
    same, cause, other = predict_what_if(model, record, UsualRecord(baseline, encode([{}])), names, reset)[:, fault]
    assert state() == before
    assert same == pytest.approx(given, abs=0.2)
    assert cause < 0.2 * other
