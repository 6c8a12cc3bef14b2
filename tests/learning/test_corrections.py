"""Labels that are corrected or withdrawn, in a device and in the fleet learner."""

import random

import numpy as np
import pytest

from collstream.learning.device.explain import explain
from collstream.learning.device.layout import LAST_COLUMN
from collstream.learning.device.validation import is_valid_state
from collstream.learning.ensemble.region_table import NEXT, RECORDS, REGIONS
from collstream.learning.ensemble.rollback import MAX_CHECKPOINTS
from collstream.learning.ensemble.stacking import Stacker
from collstream.learning.fleet import label_log
from collstream.learning.fleet.label_log import LabelLog, Logged
from collstream.learning.fleet.learner import Example, FleetLearner, Learned, Receipt
from collstream.learning.models.fleet_linear import LINEAR
from collstream.learning.options import LearningOptions
from collstream.serializers import label_log as stored_log
from support.neighbours import Neighbours, readings

FLIP = {"ok": "fault", "fault": "ok"}


@pytest.mark.parametrize("size", [1, 7, 70])
def test_the_window_is_a_plain_list_of_the_labels_that_stand(size):
    rng, fleet, window, labels = random.Random(size), Neighbours(window=size), [], {}
    for _ in range(500):
        if rng.random() < 0.6 or not labels:
            number, label = len(fleet.sent) + 1, rng.choice("abc")
            fleet.send([("pump", {"kind": f"k{number % 11}", "tag": f"t{number}"}, label)])
            window = [*window, number][-size:]
        else:
            number, label = rng.choice(list(labels)[-90:]), rng.choice(["a", "b", "c", None])
            fleet.relabel([(number, label, labels[number])], windowed=rng.random() < 0.8 or not labels[number])
            if label is None:
                window = [other for other in window if other != number]
            elif labels[number] is None:
                window = [*window, number][-size:]
        corrected, labels[number] = labels.get(number) and number in window, label

        model, slot = fleet.partition_model, fleet.slot("pump")
        (device, table), names = model.arena.read(slot), model.classes.names
        assert is_valid_state(np.frombuffer(model.arena.block(slot), np.uint8), len(names))
        found = np.roll(table.labels[: table.sizes[RECORDS]], -table.sizes[NEXT])
        assert [names[label] for label in found] == [labels[number] for number in window]
        regions = {region.value: region.records for region in explain(model, slot).regions}
        kinds = [f"k{number % 11}" for number in window]
        assert regions == {f"t{number}": 1 for number in window} | {kind: kinds.count(kind) for kind in kinds}
        assert len(regions) == table.sizes[REGIONS]
        assert model.state.class_counts.tolist() == [list(labels.values()).count(name) for name in names]
        if corrected:
            assert names[device.classes[device.head[LAST_COLUMN]]] == labels[window[-1]]
            recent = [0.9**age for age, each in enumerate(reversed(window)) if labels[each] == label]
            assert device.label_counts[1 + device.classes[1:].tolist().index(names.index(label))] == pytest.approx(
                sum(recent), rel=1e-4
            )


def test_a_withdrawal_leaves_every_other_record_its_losses():
    fleet = Neighbours().grow_up()
    fleet.send([("pump-0", {"heat": 0.1, "odd": "one"}, "fault"), *readings(5, devices=1)])

    def losses():
        table = fleet.partition_model.arena.read(fleet.slot("pump-0"))[1]
        return np.roll(table.losses[:, : table.sizes[RECORDS]], -table.sizes[NEXT], axis=1)

    before = losses()
    fleet.relabel([(len(fleet.sent) - 5, None, "fault")])
    assert losses().tolist() == np.delete(before, -6, axis=1).tolist()


def test_a_correction_scores_the_models_on_the_new_label():
    fleet = Neighbours().grow_up()
    fleet.send([("pump-0", {"heat": 0.99, "odd": "one"}, "ok")])

    def forest_score():
        found = explain(fleet.partition_model, fleet.slot("pump-0"))
        [region] = [region for region in found.regions if region.feature == "odd"]
        return region.scores[[model.name for model in found.models].index("fleet:forest")]

    assert forest_score() < 0.3
    outcome = fleet.relabel([(len(fleet.sent), "fault", "ok")])
    assert (outcome.labels, outcome.previous) == (["fault"], ["ok"])
    assert forest_score() > 0.9


def test_a_mistyped_class_stops_being_an_answer_once_it_is_corrected():
    fleet = Neighbours().grow_up()
    fleet.send([("pump-0", {"heat": 0.9}, "fualt")])
    number = len(fleet.sent)
    fleet.share()
    assert "fualt" in fleet.predict({"heat": 0.9}, "pump-1")[1]
    fleet.relabel([(number, "fault", "fualt")])
    fleet.share()
    assert [fleet.predict({"heat": 0.9}, device)[1].keys() for device in ("pump-0", "pump-1")] == [{"ok", "fault"}] * 2


def examples_of(records, first=1):
    return [Example(device, x, y, b"", number) for number, (device, x, y) in enumerate(records, first)]


def counted(learner):
    """What the learner can subtract, by the name of the class."""
    order = [learner.classes.names.index(name) for name in ("ok", "fault")]
    tokens = learner.inputs.arrays["counts"][:, LINEAR, order]
    return learner.counts[order], learner.moments.counts[order], learner.moments.sums[:, order], tokens


def test_the_learner_takes_back_what_it_counted():
    """Categories only, since the bins of numbers move."""
    records = [(device, {"mode": x["mode"], "hot": y}, y) for device, x, y in readings(3000, devices=40)]
    good, extra = examples_of(records[:2700]), examples_of(records[2700:], 5000)
    plain, undone = FleetLearner(LearningOptions()), FleetLearner(LearningOptions())
    plain.learn(good)
    undone.learn(good[:1000])
    serials = [receipt.learned.serial for receipt in undone.learn(extra)]
    undone.learn(good[1000:])
    receipts = undone.learn([example._replace(label=None, previous=example.label) for example in extra])
    assert receipts == [Receipt(None, Learned(*each)) for each in zip(serials, (e.label for e in extra), strict=True)]
    for expected, found in zip(counted(plain), counted(undone), strict=True):
        assert found == pytest.approx(expected, rel=0.03, abs=1)  # The 600 more examples have faded it a little.


def test_nothing_is_taken_back_that_was_not_learned_or_twice():
    learner, examples = FleetLearner(LearningOptions()), examples_of(readings(300))
    learner.learn(examples)
    withdrawal = examples[5]._replace(label=None, previous=examples[5].label)
    assert learner.learn([withdrawal])[0].retracted == (5, examples[5].label)
    before = learner.counts.copy()
    assert (
        learner.learn([withdrawal, withdrawal._replace(record=999), withdrawal._replace(record=0)]) == [Receipt()] * 3
    )
    assert learner.counts.tolist() == before.tolist()


def test_a_label_and_its_correction_in_one_batch_count_as_the_last():
    learner, first = FleetLearner(LearningOptions()), Example("pump", {"heat": 1}, "a", b"", 7)
    receipts = learner.learn([first, first._replace(label="b", previous="a"), first._replace(label="c", previous="b")])
    assert receipts == [Receipt(), Receipt(), Receipt(Learned(0, "c"), weight=1)]


def test_a_device_that_was_shut_out_for_lying_can_put_its_labels_right():
    learner = FleetLearner(LearningOptions())
    learner.learn(examples_of(readings(2000, devices=20)))
    lies = examples_of([("liar", x, FLIP[y]) for _, x, y in readings(40, seed=1)], 5000)
    learned = [receipt.learned for receipt in learner.learn(lies)]
    assert any(learned) and not any(learned[20:])
    receipts = learner.learn([lie._replace(label=FLIP[lie.label], previous=lie.label) for lie in lies])
    assert [receipt.retracted for receipt in receipts] == learned
    assert all(receipt.learned for receipt in receipts)


def test_corrections_are_learned_though_they_contradict_the_fleet():
    learner, examples = FleetLearner(LearningOptions()), examples_of(readings(2000, devices=20))
    learner.learn(examples)
    mistaken = [example for example in examples if example.device == "pump-3"]
    receipts = learner.learn([each._replace(label=FLIP[each.label], previous=each.label) for each in mistaken])
    assert all(receipt.learned and receipt.retracted for receipt in receipts)


def test_the_log_finds_each_records_newest_entry_across_wraps_and_restarts(monkeypatch):
    for module in label_log, stored_log:
        monkeypatch.setattr(module, "MAX_LOGGED", 64)
    monkeypatch.setattr(stored_log, "PAGE_ENTRIES", 16)
    rng, log, plain, pages = np.random.default_rng(0), LabelLog(), [], {}
    for _ in range(60):
        records, since = rng.integers(1, 80, rng.integers(20)).tolist(), log.end
        log.append(records, labels := rng.integers(256, size=len(records)))
        plain += zip(records, labels.tolist(), strict=True)
        pages |= dict(stored_log.dump_log_pages(log, since))
        log = LabelLog()
        log.end = len(plain)
        stored_log.load_log_pages(log, pages.values())
        newest = {record: Logged(serial, label) for serial, (record, label) in list(enumerate(plain))[-64:]}
        assert log.find(range(80)) == list(map(newest.get, range(80)))
    assert len(pages) == 4


def test_the_stacker_goes_back_only_when_much_of_what_it_has_learned_is_void():
    checkpoints = Stacker().checkpoints
    for serial in range(0, 20_000, 100):
        checkpoints.note(serial, np.full(checkpoints.weights.shape[1], serial, np.float32), 100)
        assert checkpoints.retract(range(serial, serial + 100, 10)) is None
    assert len(checkpoints.counts) <= MAX_CHECKPOINTS and checkpoints.weights[0, 0] == 0
    assert 17_000 < checkpoints.retract(range(19_500, 20_000))[0] <= 19_500
