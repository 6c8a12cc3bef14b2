"""The weighted sample, and the models that are fitted to it."""

import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from collstream import Fleet
from collstream.errors import CorruptError
from collstream.learning.features.columns import encode
from collstream.learning.history.derived import DerivedBatch
from collstream.learning.history.store import HistoryStore
from collstream.learning.iusds.chunker import Chunk, ChunkRow
from collstream.learning.iusds.weighted_sample import MAX_MODELLED_CLASSES, sample_weights, training_set
from collstream.learning.models.anomaly import train_anomaly
from collstream.learning.models.autocorrelation import are_independent
from collstream.learning.models.boosting import library, training
from collstream.learning.models.boosting.columns import MAX_OWN_NUMBERS, Columns
from collstream.learning.models.boosting.importance import by_field, importances
from collstream.learning.models.boosting.model import LEAF_THRESHOLD
from collstream.serializers.boosting import BOOSTED, dump_anomaly, dump_boosted, load_anomaly, load_boosted
from collstream.serializers.chunks import dump_chunk, load_chunk
from support.histories import each_record


def derive(records):
    """As one device's records."""
    count = len(records)
    zeros, is_new = np.zeros(count, np.int64), np.ones(count, np.bool_)
    return each_record(HistoryStore().step(zeros.astype(np.int32), encode(records), zeros, is_new))


def data_of(records, labels, derived=None, history=True):
    rows = zip(labels, records, derived or derive(records), strict=True)
    rows = [ChunkRow(serial, label, features, 0, 1.0, own) for serial, (label, features, own) in enumerate(rows)]
    return training_set([load_chunk(dump_chunk(Chunk(0, rows, Counter(labels), {})))[1]], history)


def trained(data):
    models = training.train_boosted(library.load_lightgbm(), data, 0)
    return {key: load_boosted(dump_boosted(model)) for key, model in models.items()}


def jumps(count=1500, classes=2):
    """The label tells how far `heat` has just moved."""
    rng, heat, records, labels = random.Random(0), 0.0, [], []
    for _ in range(count):
        heat += (change := rng.random()) - 0.5
        records.append({"pump": {"heat": heat}, "mode": rng.choice("abc"), "note": "all is well"})
        records[-1] |= {"load": rng.choice([rng.gauss(), 1e308, None])}
        labels.append(f"c{int(change * classes)}")
    return records, labels


def test_the_sample_keeps_rare_and_mistaken_labels_and_its_weights_add_up():
    rng = np.random.default_rng(0)
    labels, misses = (rng.random(100_000) < 0.01).astype(np.int64), rng.choice([0.001, 0.5], 100_000, p=[0.99, 0.01])
    weights = sample_weights(np.array([49_500, 500], np.float32), labels, misses, range(100_000))
    assert (weights[labels == 1] == 1).all() and (weights[misses == 0.5] == 1).all()
    assert np.count_nonzero(weights) < 5000
    assert weights[labels == 0].sum() == pytest.approx(99_000, rel=0.06)
    assert (sample_weights(np.array([200, 2], np.float32), labels, misses, range(100_000)) == 1).all()


@pytest.mark.parametrize("classes", [2, 5])
def test_the_flat_arrays_predict_what_lightgbm_does(classes, monkeypatch):
    flattened, boosters = training._flattened, []
    monkeypatch.setattr(training, "_flattened", lambda *given: boosters.append(given[:2]) or flattened(*given))
    data = data_of(*jumps(classes=classes))
    derived = DerivedBatch.of(data.derived)
    for model, (booster, keys) in zip(trained(data).values(), boosters, strict=True):
        expected = booster.predict(Columns(keys).gather(data.rows, derived)[:, :-1])
        expected = expected if classes > 2 else np.column_stack((1 - expected, expected))
        assert model.predict(data.rows, None, derived) == pytest.approx(expected, abs=1e-5)
        assert (expected.argmax(axis=1) == data.labels).mean() > 0.9


def test_importances_name_derived_features_and_their_fields():
    found = importances(trained(data_of(*jumps())).values())
    assert found[0][:2] == ("pump.heat: change", "pump.heat")
    assert sum(each.share for each in found) == pytest.approx(1)
    assert by_field(found)[0].feature == "pump.heat" and by_field(found)[0].share > 0.9


def test_trees_that_need_a_history_say_nothing_without_one():
    records, labels = jumps()
    derived = derive(records)
    batch = DerivedBatch.of([derived[0], b"", derived[2][:-1]])
    with_history, without = (trained(data_of(records, labels, history=on))["boost"] for on in (True, False))
    assert with_history.predict(encode(records[:3]), None, batch).sum(axis=1) == pytest.approx([1, 0, 0])
    assert without.predict(encode(records[:3]), None, batch).sum(axis=1) == pytest.approx([1, 1, 1])


def test_rows_from_before_history_are_used_only_while_they_are_most():
    records, labels = jumps(100)
    derived = derive(records)
    few, most = (data_of(records, labels, [b""] * old + derived[old:]) for old in (60, 40))
    assert (len(few.labels), any(few.derived), len(most.labels), all(most.derived)) == (100, False, 60, True)


def test_text_alone_or_one_class_gets_no_trees():
    texts = [{"note": f"the fan number {number} is noisy"} for number in range(50)]
    assert trained(data := data_of(texts, ["a", "b"] * 25)) == {}
    assert train_anomaly(data) is None
    assert data_of(texts, ["a"] * 50) is None


def test_wide_records_and_many_classes_are_cut_down_to_what_tells():
    rng = random.Random(0)
    records = [{f"x{at}": rng.random() for at in range(400)} for _ in range(600)]
    data = data_of(records, [f"c{int(record['x399'] ** 2 * 40)}" for record in records])
    assert len(data.classes) == MAX_MODELLED_CLASSES
    models = trained(data)
    assert importances(models.values())[0].feature == "x399"
    assert len(set(models["extra"].fields) - {""}) <= MAX_OWN_NUMBERS


def test_the_anomaly_model_finds_a_fault_on_a_sensor_that_never_had_one():
    rng = random.Random(0)
    labels = ["fault" if number % 100 > 94 else "ok" for number in range(2000)]
    records = [
        {name: rng.gauss(8 * (label == "fault" and name == "ab"[number >= 1500])) for name in "abcd"}
        for number, label in enumerate(labels)
    ]
    derived = derive(records)
    model = load_anomaly(dump_anomaly(train_anomaly(data_of(records[:1500], labels[:1500], derived[:1500]))))
    odds = model.predict(None, None, DerivedBatch.of(derived[1500:]))
    faults, is_fault = odds[:, model.classes.index("fault")] / odds.sum(axis=1), np.array(labels[1500:]) == "fault"
    assert np.median(faults[is_fault]) > 0.5 > 0.02 > np.median(faults[~is_fault])


@pytest.mark.parametrize(
    ("name", "value"),
    [("lefts", 60_000), ("columns", 5000), ("roots", 60_000), ("classes", 2), ("values", np.nan), ("keys", 1 << 60)],
)
def test_a_model_that_points_outside_itself_is_refused(name, value):
    frame = BOOSTED.unpack(dump_boosted(trained(data_of(*jumps(200)))["boost"]))
    arrays = {key: array.copy() for key, array in frame.arrays.items()}
    arrays[name][-1] = value
    with pytest.raises(CorruptError, match=name):
        load_boosted(BOOSTED.pack(frame.fields, **arrays))


def test_a_last_node_that_is_no_leaf_is_refused():
    frame = BOOSTED.unpack(dump_boosted(trained(data_of(*jumps(200)))["boost"]))
    thresholds = np.minimum(frame.arrays["thresholds"], LEAF_THRESHOLD / 2)
    with pytest.raises(CorruptError, match="right child"):
        load_boosted(BOOSTED.pack(frame.fields, **frame.arrays | {"thresholds": thresholds}))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux wheels are mended")
def test_lightgbm_trains_on_the_bundled_openmp():
    program = """
from collstream.learning.models.boosting.library import load_bundled_openmp
load_bundled_openmp()
import lightgbm, numpy
lightgbm.train({"verbose": -1}, lightgbm.Dataset(numpy.eye(50), numpy.arange(50)), 2)
print(open("/proc/self/maps").read())
"""
    maps = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    loaded = {line.split()[5] for line in maps.splitlines() if "libgomp" in line and "scikit_learn" not in line}
    assert loaded == {"/memfd:libgomp.so.1"}


def test_without_lightgbm_there_is_one_clear_warning(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert library.load_lightgbm.__wrapped__() is None
    assert "No boosted trees" in caplog.text and "libgomp1" in caplog.text


@pytest.mark.parametrize(
    ("heat", "independent"),
    [
        (lambda rng, number: rng.gauss(70, 2), True),
        (lambda rng, number: rng.choice([0.1, 0.3]), True),
        (lambda rng, number: rng.gauss(70 + number // 50 % 2 * 3, 2), False),
        (lambda rng, number: rng.gauss(0, 1 + number // 50 % 2 * 3), False),
    ],
    ids=["noise", "two values", "a level that lasts", "a spread that lasts"],
)
def test_readings_are_independent_only_if_neither_level_nor_spread_lasts(heat, independent):
    rng = random.Random(0)
    records = [{"heat": heat(rng, number), "load": rng.random(), "size": 3} for number in range(1000)]
    labels = rng.choices(["ok", "worn"], k=1000)
    assert are_independent(data_of(records, labels)) == independent
    assert not are_independent(data_of(records[:100], labels[:100]))


def test_history_does_not_hide_a_device_that_is_faulty_from_its_first_record():
    rng, fleet = random.Random(0), Fleet(partitions=1)
    for number in range(1500):
        label, heat = ("worn", 95) if rng.random() < 0.15 else ("ok", 70)
        fleet.learn_one(number % 6, {"heat": rng.gauss(heat, 5), "load": rng.random()}, label)
    answers = [fleet.predict_proba_one("new", {"heat": rng.gauss(100, 1), "load": 0.5}) for _ in range(20)]
    assert min(answer["worn"] for answer in answers) > 0.9
