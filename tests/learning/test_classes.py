"""Which labels become classes, how they are spelled, and what happens when one gives way."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from fleets_runs import Backtest, Row, accuracy, given, recalls

from collstream.learning.device.explain import explain
from collstream.learning.ensemble.meta_features import read_meta_features
from collstream.learning.fleet.classes import (
    MAX_CANDIDATES,
    MAX_CLASSES,
    MAX_UNPROVEN_OF_A_DEVICE,
    SEVERAL,
    Classes,
    Usage,
)
from collstream.learning.fleet.learner import Example, FleetLearner
from collstream.learning.fleet.served import split_served
from collstream.learning.fleet.training_context import NO_ROW, read_contexts
from collstream.learning.options import LearningOptions
from collstream.pipeline.stages.counting import MAX_COUNTERS, count_class
from collstream.serializers.devices import (
    dump_learned,
    dump_partition_model,
    dump_recent,
    load_device,
    load_partition_model,
)
from collstream.serializers.learner import dump_learner, load_learner
from support.neighbours import Neighbours, readings

TILL = 99


def ordinary():
    classes = Classes()
    for device in range(1, 11):
        classes.admit_all([device] * 2, ["ok", "fault"])
    return classes


@pytest.mark.parametrize("repeats", [1, 2, 10])
def test_order_numbers_leave_room_for_others_and_are_kept_from_them(repeats):
    classes = ordinary()
    for number in range(3000):
        classes.admit_all([TILL, TILL, 1], [f"order {number // repeats}", "ok", "fault"])
    assert len(classes.names) == 2 + MAX_UNPROVEN_OF_A_DEVICE
    assert classes.doubtful() == list(range(2, len(classes.names)))
    assert len(classes.candidates) < MAX_CANDIDATES
    assert classes.admit(TILL, "ok") == 0
    assert classes.admit(1, "leak") == len(classes.names) - 1
    assert classes.admit(TILL, "jam") == -1 < classes.admit(2, "jam")


def test_order_numbers_from_every_device_still_let_a_real_class_in():
    classes = ordinary()
    for number in range(5000):
        classes.admit(1 + number % 50, f"order {number}")
    assert len(classes.names) < 40 and len(classes.doubtful()) == len(classes.names) - 2
    assert len(classes.candidates) == MAX_CANDIDATES
    assert classes.admit(1, "leak") == -1 < classes.admit(2, "leak")


@pytest.mark.parametrize("devices", [1, 3, 50])
@pytest.mark.parametrize("in_runs", [False, True])
def test_classes_that_keep_coming_are_all_real(devices, in_runs):
    classes, rng = ordinary(), random.Random(0)
    labels = [f"kind {number}" for number in range(200) for _ in range(20)]
    for label in labels if in_runs else rng.sample(labels, len(labels)):
        classes.admit(TILL + rng.randrange(devices), label)
    assert (len(classes.names), classes.doubtful()) == (202, [])


def test_a_lone_device_may_have_many_classes_of_a_few_labels():
    classes = Classes()
    classes.admit_all([1] * 200, [f"face {number // 5}" for number in range(200)])
    assert (len(classes.names), classes.doubtful()) == (40, [])


def test_the_stalest_class_gives_way_and_comes_back_with_its_next_label():
    classes = ordinary()
    for number in range(MAX_CLASSES - 2):
        classes.admit_all([1, 2, 3], [f"kind {number}", f"kind {number}", "ok"])
    assert classes.admit(1, "leak") == 1
    assert (classes.find("fault"), classes.recycled_since(0), classes.recycled_since(1)) == (-1, [1], [])
    assert classes.admit(1, "fault") == 2


def test_a_device_that_fills_the_register_displaces_only_its_own_classes():
    classes = ordinary()
    classes.admit_all([TILL] * 12_000, [f"ticket {number // 30}" for number in range(12_000)])
    assert classes.names[:2] == ["ok", "fault"] and classes.generation == 400 - 248


def test_spellings_are_one_class_under_the_first():
    spellings = [" Worn ", "WORN", "worn", "Ｗorn"]  # noqa: RUF001
    loose, exact = Classes(), Classes(exact=True)
    assert (loose.admit_all([1] * 4, spellings), loose.names) == ([0] * 4, ["Worn"])
    assert (exact.admit_all([1] * 4, spellings), exact.names) == ([0, 1, 2, 0], ["Worn", "WORN", "worn"])


def test_partitions_converge_on_the_fleets_spelling_and_thresholds_match_any():
    rng, fleet = random.Random(0), Backtest(partitions=4, lag_records=100, thresholds=("FAULT =0.01",))
    rows = [Row(d, x, rng.choice([y, y.upper(), f"{y.title()} "])) for d, x, y in readings(1000, devices=20)]
    first = fleet.teach(rows[:300])
    assert len({answer["label"] for answer in first}) > 3
    answers = fleet.teach(rows[300:])
    [names] = {frozenset(answer["probabilities"]) for answer in answers}
    [fault] = [name for name in names if name.lower() == "fault"]
    assert {name.lower() for name in names} == {"ok", "fault"}
    assert all((answer["label"] == fault) == (answer["probabilities"][fault] >= 0.01) for answer in answers)


def test_stored_classes_that_collide_stay_and_new_labels_go_to_the_commoner():
    old, new = Neighbours(exact_labels=True), Neighbours()
    old.send([("pump-0", {}, label) for label in ["OK", "ok", "ok", "ok", "fault"]])
    old.share()
    new.partition_model = load_partition_model(dump_partition_model(old.partition_model), new.options, 0)
    new.learner = load_learner(dump_learner(old.learner), new.options)
    for _ in range(2):
        new.send([("pump-1", {}, "OK"), ("pump-1", {}, "Ok")])
        new.share()
    assert new.learner.classes.names == new.partition_model.classes.names == ["OK", "ok", "fault"]
    assert new.partition_model.state.class_counts.tolist() == new.learner.counts.round().tolist() == [1, 7, 1]


def test_when_one_of_two_colliding_classes_gives_way_the_other_takes_its_labels():
    names = ["OK", "ok", *map(str, range(MAX_CLASSES - 2))]
    classes = Classes(False, {name: Usage(SEVERAL, last_used=age) for age, name in enumerate(names)})
    assert classes.admit_all([1, 1], ["leak", "ok"]) == [0, 1]


def crowd_out(fleet, keep):
    """Fill the classes from other devices, until one has given way. The last label is "leak"."""
    for number in range(MAX_CLASSES - len(fleet.partition_model.classes.names)):
        fleet.send([(f"other-{each}", {}, f"kind {number}") for each in range(2)])
    fleet.send([("other-0", {}, label) for label in keep] + [(f"other-{each}", {}, "leak") for each in range(2)])


@pytest.mark.parametrize("stored", [False, True])
def test_a_recycled_number_is_not_misread_by_a_device(stored):
    fleet = Neighbours()
    fleet.send([("pump-0", {"heat": 1}, label) for label in ["ok", "fault"] * 10 + ["fault"] * 10])
    model, slot = fleet.partition_model, fleet.slot("pump-0")
    rows = dump_learned(model, slot), dump_recent(model, np.array([slot]))[0]
    crowd_out(fleet, keep=["ok"])
    assert model.classes.names[:2] == ["ok", "leak"]
    if stored:
        fleet.partition_model = model = load_partition_model(dump_partition_model(model), fleet.options, 0)
        fleet.slots = {"pump-0": (slot := load_device(model, "pump-0", *rows))}
    assert 1 not in model.arena.arrays.recents[slot, :, 0]
    assert model.state.class_counts[1] == 2
    label, probabilities, _ = fleet.predict({"heat": 1})
    assert label == "ok" and probabilities["leak"] < 0.01
    assert explain(model, slot).window == {"ok": 10}
    assert load_device(model, "copy", dump_learned(model, slot), None) != slot


def test_a_recycled_number_is_not_misread_in_waiting_meta_features():
    fleet = Neighbours()
    fleet.send([("pump-0", {}, "ok"), ("pump-0", {}, "fault"), ("pump-0", {}, None), ("pump-0", {}, None)])
    crowd_out(fleet, keep=["ok"])
    fleet.predict({})
    outcome = fleet.relabel([(3, "leak", None), (4, "ok", None), (len(fleet.sent), "leak", None), (2, "ok", "fault")])
    assert read_contexts(outcome.training_contexts).label_rows.tolist() == [NO_ROW, 0, 1, 0]
    assert outcome.previous == [None] * 4


def test_a_recycled_number_is_not_misread_by_the_fleet_learner():
    learner = FleetLearner(LearningOptions())
    examples = [Example(*row, b"", number) for number, row in enumerate(readings(300), 1)]
    learner.learn(examples)
    fault = next(example for example in examples if example.label == "fault")
    kinds = [f"kind {number}" for number in range(MAX_CLASSES - 2)]
    learner.learn(
        [Example(f"{label}/{n}", {"heat": 0.1}, label, b"") for label in [*kinds, "ok", "leak"] for n in range(3)]
    )
    leak = learner.classes.find("leak")
    assert learner.classes.recycled_since(0) == [leak]
    assert learner.counts[leak] <= 3 and learner.moments.counts[leak] <= 3
    assert learner.inputs.arrays["counts"][:, 0, leak].max() <= 3
    assert learner.centroids.counts[learner.centroids.labels == leak].sum() <= 3
    assert learner.learn([fault._replace(label=None, previous="leak")])[0].retracted is None


def test_a_device_and_its_waiting_records_move_to_a_partition_with_other_numbers():
    old, new = Neighbours().grow_up(), Neighbours()
    new.send([("other", {}, label) for label in ["jam", *old.partition_model.classes.names[::-1]]])
    source, target, slot = old.partition_model, new.partition_model, old.slot("pump-0")
    target.use(replace(source.borrowing.shared))
    rows = dump_learned(source, slot), dump_recent(source, np.array([slot]))[0]
    new.slots["pump-0"] = load_device(target, "pump-0", *rows, source=source.classes)
    assert explain(target, new.slot("pump-0")).window == explain(source, slot).window
    assert new.predict({"heat": 0.72})[1] == pytest.approx(old.predict({"heat": 0.72})[1], abs=0.02)
    served = old.sent[-1][2]
    moved = read_meta_features(split_served(target.renumber_served(served, source.classes))[1]).values
    assert moved[:0:-1].tolist() == read_meta_features(split_served(served)[1]).values.tolist() and not moved[0].any()


@pytest.mark.parametrize("count", [12, 77])
def test_a_busy_device_keeps_its_own_classes_among_quiet_ones(count):
    rng = random.Random(count)
    centres = [[rng.gauss(0, 1) for _ in range(12)] for _ in range(count)]
    plan = [(f"quiet-{n}", n % 3) for n in range(40)] + [("busy", rng.randrange(count)) for _ in range(60 * count)]
    rows = [Row(d, {f"x{n}": rng.gauss(c, 0.4) for n, c in enumerate(centres[kind])}, str(kind)) for d, kind in plan]
    answers = Backtest(partitions=4).teach(rows)
    assert len(answers) == len(rows)
    assert accuracy(rows[-500:], given(answers)[-500:]) > 95


def test_a_real_class_is_found_after_junk_has_filled_the_register():
    rng, fleet = random.Random(1), Backtest(lag_records=500)

    def rows(count, label=None, leaks=0.0):
        for _ in range(count):
            heat, wet = rng.random(), rng.random() < leaks
            truth = "leak" if wet else "worn" if heat > 0.8 else "ok"
            yield Row(f"p{rng.randrange(100)}", {"heat": heat, "damp": rng.random() + wet}, label() if label else truth)

    fleet.teach([*rows(1000), *rows(1500, lambda: f"crew {rng.randrange(280)}"), *rows(2000), *rows(1500, leaks=0.1)])
    found = recalls(probes := list(rows(1000, leaks=0.1)), given(fleet.ask(probes)))
    assert len(fleet.driver._iusds._learner.classes.names) == MAX_CLASSES
    assert min(found.values()) > 90


def test_counters_by_class_are_bounded():
    counters = Counter()
    for number in range(3 * MAX_COUNTERS):
        count_class(counters, "scored_total", str(number), "right")
    count_class(counters, "scored_total", "0", "right")
    assert len(counters) == MAX_COUNTERS + 1
    assert (counters["scored_total", "0", "right"], counters.total()) == (2, 3 * MAX_COUNTERS + 1)


def test_an_answer_still_counts_as_right_after_its_class_is_respelled():
    classes = Classes()
    classes.admit(1, "WORN")
    classes.adopt(["ok", "worn"])
    assert (classes.names, classes.spelling("WORN"), classes.spelling("gone")) == (["worn", "ok"], "worn", "gone")
