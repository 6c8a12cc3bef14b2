import contextlib
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from collstream.errors import CorruptError, NewerVersionError
from collstream.learning.device.explain import explain
from collstream.learning.fleet.learner import Example
from collstream.learning.fleet.snapshots import SharedModels
from collstream.learning.options import LearningOptions
from collstream.serializers.devices import (
    LEARNED,
    PARTITION_MODEL,
    dump_learned,
    dump_partition_model,
    load_device,
    load_partition_model,
)
from collstream.serializers.examples import EXAMPLES, EncodedExample, dump_examples, load_examples
from collstream.serializers.learner import LEARNER, dump_learner, load_learner
from collstream.serializers.models import FLEET, PEER, dump_model, load_model
from support.neighbours import Neighbours, readings

GOLDEN = Path(__file__).parents[1] / "golden"
FORMATS = {
    "device": LEARNED,
    "community": PARTITION_MODEL,
    "fleet": FLEET,
    "peer": PEER,
    "learner": LEARNER,
    "examples": EXAMPLES,
}
EXAMPLE = Example("pump-é", {"heat": 0.5, "gps": {"lat": None}}, "ok", b"\x01\x02")


def dumps():
    """Release 0.1.0 wrote the golden files from the same records."""
    fleet = Neighbours().grow_up(300)
    return {
        "device": dump_learned(fleet.partition_model, fleet.slot("pump-0")),
        "community": dump_partition_model(fleet.partition_model),
        "fleet": dump_model(fleet.learner.snapshot()),
        "peer": dump_model(fleet.peers["0"]),
        "learner": b"".join(dump_learner(fleet.learner).values()),
        "examples": dump_examples([EncodedExample.of(*EXAMPLE)])[0],
    }


def golden():
    return {name: (GOLDEN / f"{name}-1.bin").read_bytes() for name in FORMATS}


def restored(stored):
    fleet = Neighbours()
    fleet.partition_model = load_partition_model(stored["community"], fleet.options, 0)
    fleet.partition_model.use(SharedModels(load_model(stored["fleet"]), {}, {"0": load_model(stored["peer"])}))
    fleet.slots["pump-0"] = load_device(fleet.partition_model, "pump-0", stored["device"], None)
    fleet.learner = load_learner({b"000": stored["learner"]}, fleet.options)
    fleet.examples = load_examples(stored["examples"])
    return fleet


@pytest.mark.parametrize("source", [golden, dumps])
def test_stored_bytes_hold_what_was_learned(source):
    fleet = restored(source())
    assert fleet.examples == [EXAMPLE]
    assert fleet.learner.learned == 300
    assert sorted(fleet.partition_model.borrowing.shared.peers["0"].classes) == ["fault", "ok"]
    regions = explain(fleet.partition_model, fleet.slot("pump-0")).regions
    assert {region.feature for region in regions} == {"heat", "load", "mode", "note"}
    for _ in range(2):
        for device in "pump-0", "new":
            assert [fleet.predict({"heat": heat}, device)[0] for heat in (0.1, 0.95)] == ["ok", "fault"]
        fleet.share()


def test_the_learner_goes_on_the_same_from_its_rows():
    fleet = Neighbours().grow_up()
    copy = load_learner(dump_learner(fleet.learner), LearningOptions())
    fleet.send(readings(300, seed=1))
    assert copy.learn(fleet.examples) == fleet.learner.learn(fleet.examples)
    assert dump_learner(copy) == dump_learner(fleet.learner)


def test_a_learner_that_has_learned_nothing_can_be_stored_and_published():
    fleet = Neighbours()
    fleet.learner = load_learner(dump_learner(fleet.learner), fleet.options)
    fleet.share()
    assert fleet.predict({"heat": 1})[0] is None


def test_examples_are_cut_into_messages_that_kafka_takes():
    examples = [EXAMPLE._replace(features={"note": "x" * 200_000, "number": number}) for number in range(20)]
    messages = dump_examples([EncodedExample.of(*example) for example in examples])
    assert max(map(len, messages)) < 1_000_000
    assert [example for message in messages for example in load_examples(message)] == examples


@pytest.mark.parametrize("name", FORMATS)
def test_a_newer_version_is_told_apart(name):
    stored = golden()
    with pytest.raises(NewerVersionError):
        restored(stored | {name: stored[name][:4] + b"\x09" + stored[name][5:]})


@pytest.mark.parametrize("source", [golden, dumps])
@pytest.mark.parametrize("name", FORMATS)
def test_damage_under_a_good_checksum_is_refused_or_harmless(name, source):
    rng, stored, refused, records = random.Random(0), source(), 0, list(readings(20, devices=1))
    form = FORMATS[name] if source is dumps else replace(FORMATS[name], version=1)
    for _ in range(100):
        payload = bytearray(form.open(stored[name]))
        for _ in range(3):
            payload[rng.randrange(rng.choice([min(200, len(payload)), len(payload)]))] = rng.choice([0, 1, 127, 255])
        try:
            fleet = restored(stored | {name: form.seal(bytes(payload))})
        except (CorruptError, NewerVersionError):  # A partition's state holds frames of models.
            refused += 1
            continue
        assert all(np.isfinite(list(probabilities.values())).all() for _, probabilities, _ in fleet.send(records))
        with contextlib.suppress(CorruptError):
            explain(fleet.partition_model, fleet.slot("pump-0"))
        fleet.share()
    assert refused
