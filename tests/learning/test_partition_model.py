import random

import psutil
import pytest

from collstream.errors import CollstreamError
from collstream.learning.device.explain import explain
from collstream.learning.fleet.peer_candidates import MAX_PUBLISHED_PEERS
from collstream.learning.history.state import HEAD_BYTES, NUMBER_BYTES
from collstream.learning.options import LearningOptions
from collstream.learning.partition.model import PartitionModel
from collstream.pipeline.stages.protocol import MAX_ROW_BYTES
from collstream.serializers.devices import dump_learned, dump_partition_model, load_device, load_partition_model
from collstream.serializers.models import dump_model
from support.neighbours import Neighbours, readings


@pytest.mark.parametrize("grown", [False, True])
@pytest.mark.parametrize("settings", [{}, {"grid": True}, {"method": "published", "relevance": "gain", "voters": 3}])
def test_batch_size_never_changes_an_answer(grown, settings):
    records = list(readings(400, seed=3, devices=6, labelled=0.7))
    # New classes in the middle, some of them only at their second sight.
    records[100:100] = [("pump-1", {"heat": 0.5}, f"kind {number % 12}") for number in range(20)]
    runs = []
    for size in 1, 7, 1000:
        fleet = Neighbours(**settings).grow_up() if grown else Neighbours(**settings)
        runs.append([answer for at in range(0, len(records), size) for answer in fleet.send(records[at : at + size])])
    assert runs[0] == runs[1] == runs[2]


def test_a_history_fed_before_any_snapshot_still_teaches_numbers():
    fleet = Neighbours()
    fleet.send(readings(200, devices=1))
    assert [fleet.predict({"heat": heat})[0] for heat in (0.1, 0.95)] == ["ok", "fault"]


def twelve_features(rng):
    return {f"x{place}": rng.gauss() for place in range(10)} | {"mode": rng.choice("abc"), "site": rng.choice("xyz")}


def test_a_full_window_of_12_features_fits_16_kb_and_a_device_with_no_label_only_its_history():
    rng, fleet = random.Random(0), Neighbours()
    for _ in range(10):
        fleet.send([("busy", twelve_features(rng), rng.choice(["ok", "fault"])) for _ in range(100)])
        fleet.share()
    assert (
        len(dump_learned(fleet.partition_model, fleet.slot("busy"))) < fleet.partition_model.device_bytes + 100 < 16_000
    )
    before = fleet.partition_model.device_bytes
    fleet.predict(twelve_features(rng), "quiet")
    assert fleet.partition_model.device_bytes - before < 64 + HEAD_BYTES + 12 * NUMBER_BYTES < 1800
    assert len(dump_learned(fleet.partition_model, fleet.slot("quiet"))) < 32


@pytest.mark.parametrize(
    ("settings", "most_bytes"), [({}, 600_000), ({"method": "published", "window": 300}, MAX_ROW_BYTES)]
)
def test_a_device_and_the_fleet_stay_bounded_under_endless_new_words(settings, most_bytes):
    fleet = Neighbours(**settings)
    for part in range(4):
        texts = (" ".join(f"w{part}x{number}x{word}" for word in range(300)) for number in range(80))
        fleet.send([("writer", {"text": text}, "ab"[number % 2]) for number, text in enumerate(texts)])
        fleet.share()
    assert len(dump_learned(fleet.partition_model, fleet.slot("writer"))) < most_bytes
    assert len(dump_model(fleet.learner.snapshot())) < MAX_ROW_BYTES


def test_memory_stays_flat_as_devices_pass_through():
    fleet, sizes = Neighbours().grow_up(), []
    empty = fleet.partition_model.device_bytes
    records = list(readings(2000))
    for part in range(25):
        fleet.send([(f"{part}-{number}", features, label) for number, (_, features, label) in enumerate(records)])
        for number in range(len(records)):
            fleet.partition_model.close(fleet.slots.pop(f"{part}-{number}"))
        fleet.examples.clear()
        fleet.sent.clear()
        sizes.append(psutil.Process().memory_info().rss)
    assert fleet.partition_model.device_bytes == empty
    assert sizes[-1] - sizes[4] < 20e6  # Kept, these 40,000 devices would take over 100 MB.


def test_a_device_keeps_its_own_model_when_the_window_is_changed():
    old, new = Neighbours(pool=("own",)).grow_up(), Neighbours(pool=("own",), window=20, peers=2)
    new.partition_model = load_partition_model(dump_partition_model(old.partition_model), new.options, 0)
    new.partition_model.use(old.partition_model.borrowing.shared)
    new.slots["pump-0"] = slot = load_device(
        new.partition_model, "pump-0", dump_learned(old.partition_model, old.slot("pump-0")), None
    )
    assert [new.predict({"heat": heat})[0] for heat in (0.1, 0.95)] == ["ok", "fault"]
    new.send(readings(50, devices=1))
    assert sum(explain(new.partition_model, slot).window.values()) == 20


@pytest.mark.parametrize("threshold", [0.02, 0.9])
def test_a_threshold_decides_its_class(threshold):
    answers = Neighbours(thresholds=(f"fault={threshold}",)).grow_up().send(readings(300, labelled=0))
    assert all((label == "fault") == (probabilities["fault"] >= threshold) for label, probabilities, _ in answers)
    assert {label for label, *_ in answers} == {"ok", "fault"}


def test_the_objectives_differ_where_the_features_tell_little():
    def faults(objective):
        fleet, rng = Neighbours(objective=objective), random.Random(0)
        for _ in range(20):
            heats = [rng.random() for _ in range(50)]
            fleet.send([("pump", {"heat": x}, "fault" if rng.random() < x / 5 else "ok") for x in heats])
            fleet.share()
        return [label for label, *_ in fleet.send([("pump", {"heat": x / 100}, None) for x in range(100)])].count(
            "fault"
        )

    assert faults("accuracy") < 5 < 25 < faults("balanced") < 75


@pytest.mark.parametrize(
    "settings",
    [
        {"thresholds": ("fault",)},
        {"thresholds": ("fault=2",)},
        {"thresholds": ("=0.2",)},
        {"pool": ()},
        {"pool": ("peer",)},
        {"voters": 3},
    ],
)
def test_a_setting_that_cannot_work_is_named(settings):
    with pytest.raises(CollstreamError, match=f"COLLSTREAM_{next(iter(settings)).upper()}"):
        LearningOptions(**settings)


def test_a_partition_offers_unlike_models_and_withdraws_a_forgotten_one():
    fleet, rng = Neighbours(), random.Random(0)
    for _ in range(60):
        batch = [(rng.randrange(12), rng.random(), rng.random()) for _ in range(50)]
        fleet.send([(str(d), {"x": x, "y": y}, str((x, y)[d % 2] > 0.5)) for d, x, y in batch])
        fleet.share()
    devices = [model.device for model in fleet.peers.values()]
    assert {int(device) % 2 for device in devices} == {0, 1}
    assert len(devices) <= MAX_PUBLISHED_PEERS
    fleet.partition_model.forget(devices[0])
    assert list(fleet.partition_model.peer_updates().values()) == [None]


def test_a_device_takes_the_peer_that_is_right_and_not_the_one_that_is_wrong():
    fleet = Neighbours()
    for seed in range(30):
        # The newcomer starts once the others have been published.
        records = [(d, x, y) for d, x, y in readings(50, seed, devices=3) if d != "pump-0" or seed > 25]
        fleet.send([(d, x, {"ok": "fault", "fault": "ok"}[y] if d == "pump-2" else y) for d, x, y in records])
        fleet.share()
    assert {"pump-1", "pump-2"} <= {model.device for model in fleet.peers.values()}
    models = {model.name for model in explain(fleet.partition_model, fleet.slot("pump-0")).models}
    assert {name for name in models if name.startswith("peer:")} == {"peer:pump-1"}


def test_a_peer_teaches_a_device_sooner_than_its_own_labels_do():
    def accuracy(pool):
        rng, fleet = random.Random(0), Neighbours(pool=pool, objective="accuracy")

        def records(device, count):
            for x in (twelve_features(rng) for _ in range(count)):
                yield device, x, str(sum(x[f"x{place}"] for place in range(10)) > 0)

        for _ in range(10):
            fleet.send(records("old", 50))
            fleet.share()
        fleet.send([record for number in range(10) for record in records(f"new-{number}", 16)])
        probes = [record for number in range(10) for record in records(f"new-{number}", 50)]
        answers = fleet.send([(device, x, None) for device, x, _ in probes])
        by_peer = sum(model == "peer:old" for *_, model in answers) / len(probes)
        return sum(answer[0] == probe[2] for answer, probe in zip(answers, probes, strict=True)) / len(probes), by_peer

    (with_peers, by_peer), (alone, _) = accuracy(("own:linear", "peer")), accuracy(("own:linear",))
    assert with_peers > alone + 0.08
    assert by_peer > 0.5


def test_explain_names_regions_as_the_records_did():
    fleet = Neighbours().grow_up()
    found = explain(fleet.partition_model, fleet.slot("pump-0"))
    assert sum(found.window.values()) == 100
    assert sum(model.weight for model in found.models) == pytest.approx(1, abs=1e-4)
    heat = [region for region in found.regions if region.feature == "heat"]
    assert sum(region.records for region in heat) == 100
    assert heat[0].value.startswith("up to 0.1") and heat[-1].value.startswith("from 0.")
    named = {(region.feature, region.kind, region.value) for region in found.regions}
    assert {("mode", "category", "a"), ("note", "word", "noisy")} <= named
    partition_model = PartitionModel(LearningOptions(), 0)
    assert explain(partition_model, partition_model.open("new")).regions == []
