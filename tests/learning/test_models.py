"""One contract for every model, each as the only one in the pool, and for the whole pool by both methods."""

import numpy as np
import pytest

from collstream.learning.models.registry import model_names
from collstream.learning.options import LearningOptions
from collstream.serializers.devices import (
    dump_learned,
    dump_partition_model,
    dump_recent,
    load_device,
    load_partition_model,
)
from support.neighbours import Neighbours, readings

MODELS = model_names()
POOLS = {model: {"pool": (model,)} for model in MODELS}
POOLS |= {"peer": {"pool": ("own:linear", "peer")}, "all": {}, "published": {"method": "published"}}
BLIND = ("own:recent", "own:last")
ODD_RECORDS = [
    {},
    {"heat": 1e308, "load": -1e308},
    {"heat": 5e-324, "load": float("nan")},
    {"heat": "n/a", "mode": 3},
    {"new": 1.5, "tags": ["a", "b"], "note": "风扇 很吵"},
    {f"wide{number}": number for number in range(3000)},
]


class PeersAlone(LearningOptions):
    def __post_init__(self):
        pass

    def uses(self, model):
        return model == "peer"


@pytest.fixture(params=POOLS)
def pool(request):
    return request.param


@pytest.fixture
def fleet(pool):
    fleet = Neighbours(**POOLS[pool]).grow_up()
    if pool == "peer":  # The settings need `own:linear` for peers to exist. Now that they do, they answer alone.
        fleet.options = fleet.partition_model.options = PeersAlone(**POOLS[pool])
        fleet.share()
    return fleet


def accuracy(fleet):
    records = list(readings(300, seed=1))
    answers = fleet.send([(device, features, None) for device, features, _ in records])
    return sum(answer[0] == label for answer, (*_, label) in zip(answers, records, strict=True)) / len(records)


def test_it_says_nothing_before_a_label_and_that_label_after(pool):
    fleet = Neighbours(**POOLS[pool])
    assert fleet.send([("pump-0", {"heat": 1}, "ok")])[0][:2] == (None, {})
    assert fleet.predict({"heat": 2}, "another")[:2] == ("ok", {"ok": 1.0})


def test_it_learns(pool, fleet):
    if pool in BLIND:
        runs = [("runs", {}, ("ok", "fault")[number // 25 % 2]) for number in range(500)]
        for at in range(0, 500, 50):
            answers = fleet.send(runs[at : at + 50])
            fleet.share()
        assert [answers[number][0] for number in (20, 45)] == ["ok", "fault"]
    elif pool == "fleet:anomaly":
        assert (
            fleet.predict({"heat": 9, "load": 9})[1]["fault"]
            > fleet.predict({"heat": 0.5, "load": 0.5}, "pump-1")[1]["fault"]
        )
    else:
        assert accuracy(fleet) > 0.85
    if pool in MODELS:
        assert fleet.predict({"heat": 0.9})[2] == pool
    if pool == "peer":
        assert any(model.startswith("peer:") for *_, model in fleet.send(readings(20, labelled=0)))


def test_odd_records_get_valid_probabilities_and_do_no_lasting_harm(fleet):
    before = accuracy(fleet)
    for _ in range(2):
        for label, probabilities, _ in fleet.send([("odd", features, "ok") for features in ODD_RECORDS]):
            assert label in probabilities
            assert min(probabilities.values()) > 0
            assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
        fleet.share()
    assert accuracy(fleet) > before - 0.1


def test_a_class_that_it_has_never_seen_is_possible_at_once(pool, fleet):
    fleet.send([("pump-0", {"heat": 0.5}, "leak")])
    probabilities = fleet.predict({"heat": 0.5})[1]
    assert 0 < probabilities["leak"] < 1
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)


def test_answering_changes_nothing_that_was_learned(fleet):
    def state():
        return dump_partition_model(fleet.partition_model), [
            dump_learned(fleet.partition_model, slot) for slot in fleet.slots.values()
        ]

    before = state()
    fleet.send(readings(50, labelled=0))
    assert state() == before


def test_it_goes_on_the_same_from_its_bytes(pool, fleet):
    copy, old = Neighbours(**POOLS[pool]), fleet.partition_model
    copy.partition_model = load_partition_model(dump_partition_model(old), fleet.options, 0)
    copy.partition_model.use(old.borrowing.shared)
    for device, slot in fleet.slots.items():
        [recent] = dump_recent(old, np.array([slot], np.int32))
        copy.slots[device] = load_device(copy.partition_model, device, dump_learned(old, slot), recent)
    records = list(readings(200, seed=2, labelled=0.5))
    assert copy.send(records) == fleet.send(records)
