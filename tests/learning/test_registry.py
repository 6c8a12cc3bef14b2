"""Models are added, removed and reordered under state that already exists."""

import io

import numpy as np
import pytest

from collstream.learning.device.explain import explain
from collstream.learning.ensemble.meta_features import HEADERLESS_INPUTS, write_header
from collstream.learning.ensemble.stacking import Stacker, stacked_inputs
from collstream.learning.features.hashing import name_hash
from collstream.learning.models import registry
from collstream.learning.models.registry import MAX_USER_MODELS, ModelSpec, model_id
from collstream.learning.options import LearningOptions
from collstream.pipeline.backtest.driver import Driver
from collstream.pipeline.stages.protocol import Output
from collstream.serializers.devices import dump_partition_model, load_partition_model
from collstream.serializers.frames import Format
from collstream.serializers.learner import dump_learner, load_learner
from collstream.serializers.models import BATCH_MODELS
from support.neighbours import Neighbours, readings
from support.release import FACTS, accuracy, end_waits, message, open_deployment, probe

TOY = Format("a toy", b"toys", 1)


class Toy:
    """It knows that a record is a fault when it is hot, and numbers its classes its own way."""

    classes, nbytes = ["ok", "unheard of", "fault"], 0

    def predict(self, rows, inputs, derived):
        hot, heats = np.zeros(rows.size, np.float32), np.flatnonzero(rows.names == name_hash("heat"))
        hot[np.searchsorted(rows.starts, heats, "right") - 1] = rows.values[heats] > 0.7
        return np.column_stack((1.001 - hot, 0 * hot, 0.001 + hot))


def scores(partition_model, slot):
    return {model.name: model.score for model in explain(partition_model, slot).models}


def test_a_toy_model_joins_the_pool_of_the_released_state(monkeypatch):
    monkeypatch.setattr(registry, "MODELS", [ModelSpec("fleet:toy", "toy"), *registry.MODELS])
    monkeypatch.setitem(BATCH_MODELS, TOY, lambda data: Toy())
    driver, saved = open_deployment(), io.BytesIO()
    driver._deliver([Output("models", [b"toy"], [TOY.seal(b"")])])
    assert accuracy(probe(driver)) >= accuracy(probe(open_deployment())) - 0.02 > 0.85

    end_waits(driver)  # Those records were predicted without it.
    rows = [(f"pump-{number % 6}", x, y) for number, (_, x, y) in enumerate(readings(900))]
    flip = {"ok": "fault", "fault": "ok"}
    driver.send([message(d, 20_000, features=x, label=y if d < "pump-4" else flip[y]) for d, x, y in rows])
    driver.dump(saved)
    saved.seek(0)
    answers = probe(Driver.load(saved))
    users = {row[0] for row, answer in zip(FACTS["probes"], answers, strict=True) if answer["model"] == "fleet:toy"}
    assert users and users <= {"pump-0", "pump-1", "pump-2", "pump-3"}
    assert accuracy(answers) > 0.95


def test_the_order_of_the_registry_changes_no_answer_of_the_released_state(monkeypatch):
    before = probe(open_deployment())
    monkeypatch.setattr(registry, "MODELS", registry.MODELS[::-1])
    for old, new in zip(before, probe(open_deployment()), strict=True):
        assert new["probabilities"] == pytest.approx(old["probabilities"], abs=0.01)
        assert new["model"] == old["model"]


def test_a_removed_model_is_as_one_left_out_of_the_pool(monkeypatch):
    gone = "fleet:linear", "fleet:forest"
    with monkeypatch.context() as patch:
        patch.setattr(LearningOptions, "uses", lambda _, model: model not in gone)
        before = probe(open_deployment())
    assert before != probe(open_deployment())
    monkeypatch.setattr(registry, "MODELS", [spec for spec in registry.MODELS if spec.name not in gone])
    driver = open_deployment()
    assert probe(driver) == before
    end_waits(driver)
    assert driver._iusds._learner.stacker.input_ids == stacked_inputs(map(model_id, registry.model_names()))


def test_a_users_model_comes_and_goes_while_devices_are_open():
    fleet = Neighbours().grow_up()
    model, slot = fleet.partition_model, fleet.slot("pump-0")
    before = scores(model, slot)
    fleet.trained = fleet.trained | {"user:mine": Toy()}
    fleet.share()
    joined = scores(model, slot)
    newcomer = joined.pop("user:mine")
    assert joined == before
    assert newcomer == pytest.approx(np.mean([before[name] for name in registry.model_names()]), abs=0.005)

    for seed in range(10):
        fleet.send(readings(50, seed + 1))
        fleet.share()
    found = scores(model, slot)
    assert max(found, key=found.get) == "user:mine"
    assert fleet.learner.snapshot().stacking.for_inputs([model_id("user:mine")]) > 0
    copy = load_partition_model(dump_partition_model(model), fleet.options, 0, model.borrowing.shared)
    assert dump_partition_model(copy) == dump_partition_model(model)
    assert dump_learner(load_learner(dump_learner(fleet.learner), fleet.options)) == dump_learner(fleet.learner)

    del found["user:mine"]
    del fleet.trained["user:mine"]
    fleet.share()
    assert scores(model, slot) == found
    assert [fleet.predict({"heat": heat})[0] for heat in (0.1, 0.95)] == ["ok", "fault"]


def test_meta_features_train_the_same_weights_in_any_order_and_without_a_header():
    rng, ids = np.random.default_rng(0), [model_id(name) for name in HEADERLESS_INPUTS]
    values, labels = rng.integers(-40, -1, (50, 3, len(ids)), np.int8), rng.integers(3, size=50)
    order, stackers = rng.permutation(len(ids)), [Stacker() for _ in range(3)]
    stackers[0].learn([write_header(ids) + each.tobytes() for each in values], labels, 0)
    stackers[1].learn([write_header([ids[n] for n in order]) + each[:, order].tobytes() for each in values], labels, 0)
    stackers[2].learn([each.tobytes() for each in values], labels, 0)
    assert stackers[0].weights.tolist() == stackers[1].weights.tolist() == stackers[2].weights.tolist()
    assert stackers[0].weights.tolist() != Stacker().weights.tolist()


def test_the_stacker_keeps_only_the_latest_users_models():
    stacker = Stacker()
    for number in range(100):
        stacker.learn([write_header([model_id(f"user:{number}")]) + b"\1\2"], np.zeros(1, np.int64), number)
    assert len(stacker.input_ids) == len(Stacker().input_ids) + 2 * MAX_USER_MODELS
    assert model_id("user:99") in stacker.input_ids


def test_no_two_inputs_share_an_id():
    ids = stacked_inputs(map(model_id, registry.model_names()))
    assert len(set(ids)) == len(ids)
