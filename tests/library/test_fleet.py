import pickle
import sys
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from collstream import CollstreamError, Fleet, sea, stagger
from collstream.library import fleet as fleet_module
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.serializers.fleets import Ledger, dump_ledger, load_ledger

GOLDEN = Path(__file__).parents[1] / "golden" / "fleet-ledger-v1.bin"


def examples(records, seed=0):
    return [(f"d{at % 7}", x, y) for at, (x, y) in enumerate(sea(records, seed=seed))]


def one_by_one(fleet, stream):
    answers = []
    for device, x, y in stream:
        answers.append(fleet.explain_one(device, x))
        assert fleet.predict_one(device, x) == answers[-1].label
        fleet.learn_one(device, x, y)
    return answers


def learned(fleet):
    return fleet._driver.counters["labels_total",]


def test_it_answers_as_the_workers_stages_do():
    stream, messages = examples(300), []
    for at, (device, x, y) in enumerate(stream):
        messages += [
            Incoming(device.encode(), orjson.dumps({"id": at, **part})) for part in ({"features": x}, {"label": y})
        ]
    expected = [orjson.loads(answer) for _, answer in Driver().send(messages).predictions]
    answers = one_by_one(Fleet(), stream)
    assert [answer.probabilities.get(True) for answer in answers] == [e["probabilities"].get("true") for e in expected]
    assert answers[0] == (None, {}, None, False)


def test_a_new_device_borrows_from_the_fleet():
    fleet, unseen = Fleet(objective="accuracy"), list(sea(200, seed=1))
    fleet.learn_many(examples(800))
    answers = fleet.predict_many((number, x) for number, (x, _) in enumerate(unseen))
    assert np.mean([answer.label == y for answer, (_, y) in zip(answers, unseen, strict=True)]) > 0.88


def test_a_loaded_fleet_goes_on_as_the_saved_one(tmp_path, monkeypatch):
    def only_for_numba(data, loads=pickle.loads):
        assert sys._getframe(1).f_globals["__name__"].startswith("numba."), "only the cache of kernels is a pickle"
        return loads(data)

    monkeypatch.setattr(pickle, "loads", only_for_numba)
    fleet, waiting = Fleet(partitions=2, window=30, thresholds="true=0.2"), examples(20, seed=1)
    fleet.learn_many(examples(400))
    fleet.predict_many((device, x) for device, x, _ in waiting)
    fleet.save(tmp_path / "saved")
    loaded = Fleet.load(tmp_path / "saved")
    for each in fleet, loaded:
        each.learn_many(waiting)
    assert loaded._driver.counters["records_total",] == 0
    assert one_by_one(loaded, examples(150, seed=2)) == one_by_one(fleet, examples(150, seed=2))
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    fleet, path = Fleet(), tmp_path / "saved"
    fleet.learn_many(examples(30))
    fleet.save(path)
    whole = path.read_bytes()
    for data in b"", pickle.dumps({"a": 1}), whole[:40], whole[:-3], whole[:-30] + b"?" + whole[-29:]:
        path.write_bytes(data)
        with pytest.raises(CollstreamError, match="saved fleet"):
            Fleet.load(path)


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("no space left on device")

    (path := tmp_path / "saved").write_bytes(b"earlier")
    monkeypatch.setattr(Driver, "dump", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        Fleet().save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_the_golden_ledger_opens():
    ledger = Ledger(41, [True, 7, "ok"], {2**64 - 1: 40})
    assert load_ledger(GOLDEN.read_bytes()[4:]) == load_ledger(dump_ledger(ledger)) == ledger


@pytest.mark.parametrize("labels", [(False, True), (0, 1), ("0", "true"), tuple(np.arange(2))])
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    fleet = Fleet()
    fleet.learn_many((device, x, labels[y]) for device, x, y in examples(40))
    fleet.save(tmp_path / "saved")
    found = Fleet.load(tmp_path / "saved").predict_proba_one("d0", {"f1": np.float32(1), 2: None})
    assert sorted(map(repr, found)) == sorted(repr(np.array(label).item()) for label in labels)


def test_every_label_is_learned_once_however_long_its_record_waited(monkeypatch):
    monkeypatch.setattr(fleet_module, "MAX_ASKED", 10)
    fleet, stream = Fleet(partitions=1), [("robot", x, y) for x, y in stagger(100)]
    fleet.predict_many((device, x) for device, x, _ in stream)
    assert len(fleet._asked) == 10
    fleet.learn_many(stream)
    assert learned(fleet) == 100


def test_a_forgotten_device_starts_over():
    fleet = Fleet(pool="own")
    fleet.learn_many(examples(200))
    x = {"f1": 1.0, "f2": 1.0}
    knowing = fleet.predict_proba_one("d0", x)
    fleet.forget("d0")
    fleet.learn_one("d0", x, False)
    assert learned(fleet) == 201
    assert fleet.predict_proba_one("d0", x)[True] < knowing[True] - 0.2


def test_a_refused_record_is_named_and_the_others_are_learned():
    fleet = Fleet()
    with pytest.raises(CollstreamError, match=r"1 of 3 were refused, first number 1: .*256 characters"):
        fleet.learn_many([("a", {}, 0), ("a", {"f" * 300: 1}, 0), ("a", {}, 1)])
    assert learned(fleet) == 2


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: Fleet(objective="speed"), "^objective takes"),
        (lambda: Fleet(partitions=0), "partitions"),
        (lambda: Fleet().learn_one("a", {}, None), "label"),
        (lambda: Fleet().learn_one("a", {}, 0.5), "label"),
        (lambda: Fleet().predict_one(None, {}), "device"),
        (lambda: Fleet().predict_one("", {}), "device"),
    ],
)
def test_bad_arguments_are_named(call, named):
    with pytest.raises(CollstreamError, match=named):
        call()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frame_is_its_rows(make):
    rows = [(n % 3, {"heat": Decimal(n % 10), "took": timedelta(seconds=n % 4)}, n % 10 > 6) for n in range(60)]
    columns = {"Pump": [row[0] for row in rows], "id": list(range(60)), "worn": [row[2] for row in rows]}
    columns |= {name: [row[1][name] for row in rows] for name in ("heat", "took")}
    from_rows, from_frame = Fleet(partitions=1), Fleet(partitions=1)
    from_rows.learn_many((device, {"heat": float(x["heat"]), "took": x["took"].seconds}, y) for device, x, y in rows)
    from_frame.learn_many(make(columns), device="pump", label="worn")
    answers = from_frame.predict_many(make(columns), device="pump", label="worn")
    assert answers == from_rows.predict_many(row[:2] for row in rows)
    assert {answer.label for answer in answers} == {True, False}


def test_labels_may_be_apart_from_a_frame_and_some_may_be_missing():
    fleet, frame = Fleet(partitions=1), pd.DataFrame({"device": "a", "heat": [1.0, 2, 3, 4]})
    fleet.learn_many(frame, pd.Series(["OK", None, "ok ", ""]))
    assert fleet.predict_proba_one("a", frame.drop(columns="device").iloc[0]) == {"OK": pytest.approx(1)}


@pytest.mark.parametrize(
    "call",
    [
        lambda fleet: fleet.predict_one("a", None),
        lambda fleet: fleet.predict_one("a", [1.0, 2.0]),
        lambda fleet: fleet.predict_one("a", {"note": "\ud800"}),
        lambda fleet: fleet.predict_one(None, {}),
        lambda fleet: fleet.predict_many(5),
        lambda fleet: fleet.predict_many([{"device": "a", "heat": 1}]),
        lambda fleet: fleet.predict_many(pd.DataFrame({"heat": [1]})),
        lambda fleet: fleet.learn_one("a", {}, ["ok"]),
        lambda fleet: fleet.learn_many([("a", {})]),
        lambda fleet: fleet.learn_many([("a", {})], 5),
        lambda fleet: fleet.learn_many(pd.DataFrame({"device": ["a"]})),
        lambda fleet: fleet.save(None),
        lambda _: Fleet.load(5),
        lambda _: Fleet(partitions="8"),
        lambda _: Fleet(objectve="accuracy"),
        lambda _: Fleet(select_threshold="high"),
    ],
)
def test_no_input_gets_a_bare_type_error(call):
    with pytest.raises(CollstreamError):
        call(Fleet(partitions=1))
