"""The same data, as other tools write it, through the library's `evaluate`."""

import json
from datetime import datetime, timedelta
from decimal import Decimal

import pandas as pd
import pytest

import collstream
from collstream import CollstreamError
from support.pumps import HEADER, pump_rows

START = datetime(2026, 3, 1)
FRAME = pd.DataFrame(pump_rows(400), columns=HEADER).assign(id=range(400))
FRAME["day"] = [START + timedelta(days=number // 20) for number in FRAME.groupby("device").cumcount() * 20]
FRAME = FRAME.sort_values("day", kind="stable")
ROWS = list(FRAME.itertuples(index=False))
CLASSES = FRAME["label"].value_counts().to_dict()
RECORDS, FAULTS = FRAME.drop(columns="label"), FRAME[FRAME["label"] == "fault"]


def evaluate(*data, **settings):
    return collstream.evaluate(*data, baselines=False, partitions=1, **settings)


def message(row, **changes):
    return {"device": row.device, "features": {"heat": row.heat, "load": row.load}, "label": row.label} | changes


@pytest.fixture(scope="module")
def clean():
    result = evaluate(map(message, ROWS))
    assert result["classes"] == CLASSES
    assert result["scores"]["collstream"]["balanced_accuracy"] > 0.7
    return result


def test_a_frame_tuples_and_a_json_array_give_what_messages_do(clean, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(list(map(message, ROWS)), indent=1))
    triples = [(row.device, {"heat": Decimal(str(row.heat)), "load": row.load}, row.label) for row in ROWS]
    assert evaluate(FRAME, ignore="day") == evaluate(triples) == evaluate(path) == clean


def test_the_baselines_run_in_this_process():
    assert "each device alone" in collstream.evaluate(FRAME[:50], ignore=["day"])["scores"]


def test_features_as_json_in_a_string(clean):
    assert evaluate(message(row, features=json.dumps(message(row)["features"])) for row in ROWS) == clean


@pytest.mark.parametrize("spell", [str, "{:.1%}".format, "${:,.3f}".format, lambda x: f"{x} °C".replace(".", ",")])
def test_numbers_as_text(clean, spell):
    result = evaluate(message(row, features={"heat": spell(row.heat), "load": spell(row.load)}) for row in ROWS)
    ours, theirs = (each["scores"]["collstream"]["balanced_accuracy"] for each in (result, clean))
    assert ours > theirs - 0.04


def test_spellings_of_a_label_are_scored_as_one_class():
    spelled = [message(row, label=[row.label, row.label.upper(), f" {row.label}"][n % 3]) for n, row in enumerate(ROWS)]
    result = evaluate(spelled, thresholds={"Fault": 0.3})
    assert {name.lower(): count for name, count in result["classes"].items()} == CLASSES
    assert result["notes"] == []
    assert len(evaluate(spelled, exact_labels=True)["classes"]) == 4


def test_a_label_in_a_flat_dump_may_carry_anything_and_come_first():
    dump = []
    for row in ROWS:
        record = {"device": row.device, "id": row.id, "heat": row.heat, "load": row.load}
        label = {"device": row.device, "id": row.id, "label": row.label, "by": {"crew": "a"}, "heat": None}
        dump += [record, label] if row.id % 7 else [label, record]
    result = evaluate(dump, features_field=".")
    assert (result["records"], result["classes"], result["refused"]) == (400, CLASSES, 0)


def test_tickets_in_a_dump_follow_their_own_paths():
    dump = []
    for row in ROWS:
        dump.append({"device": row.device, "id": row.id, "heat": row.heat})
        dump.append({"ticket": {"asset": row.device, "reading": row.id}, "id": "T-1", "label": row.label})
    result = evaluate(dump, features_field=".", label_device_field="ticket.asset", label_id_field="ticket.reading")
    assert (result["records"], result["classes"], result["refused"]) == (400, CLASSES, 0)


def test_each_prediction_names_its_message_and_its_place_there(clean, tmp_path):
    batches = [{"rows": list(map(message, ROWS[at : at + 50]))} for at in range(0, 400, 50)]
    result = evaluate([{"rows": [message(ROWS[0]), 7]}, *batches], each_field="rows", predictions=tmp_path / "out")
    assert (result["scores"], result["refused"]) == (clean["scores"], 1)
    places = [(each["offset"], each["item"]) for each in map(json.loads, (tmp_path / "out").read_text().splitlines())]
    assert places == [(1 + number // 50, number % 50) for number in range(400)]


def test_a_transform(clean):
    def from_line(line):
        device, heat, load, label = line.split()
        return {"device": device, "features": {"heat": float(heat), "load": float(load)}, "label": label}

    assert evaluate([" ".join(map(str, row[:4])) for row in ROWS], transform=from_line) == clean


@pytest.mark.parametrize("columns", [["device", "id", "label"], ["label", "id"]])
def test_a_table_of_labels_by_id_is_a_column_of_labels(clean, columns):
    labels = pd.concat([FRAME[columns].sort_values("label"), FRAME[columns][:1].assign(id=999)])
    result = evaluate(RECORDS, labels, ignore="day")
    assert (result["scores"], result["refused"]) == (clean["scores"], 1)
    assert "line 401: no record of that device has the id '999'" in result["notes"][1]


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (FAULTS[["device", "label"]].assign(**{"from": FAULTS["day"], "to": FAULTS["day"]}), {}),
        (FAULTS[["device", "label", "day"]], {}),
        (FAULTS[["id", "label"]].assign(time=FAULTS["day"] + timedelta(hours=30)), {}),
        (
            pd.DataFrame({"Asset": FAULTS["device"], "finding": "fault", "cost": "1,234"}).assign(
                opened=FAULTS["day"].dt.strftime("%d/%m/%Y"), closed=FAULTS["day"].dt.strftime("%d/%m/%Y")
            ),
            {"label": "finding", "label_device_field": "asset", "from_field": "opened", "to_field": "closed"},
        ),
    ],
    ids=["spans", "days", "ids and times", "own names"],
)
@pytest.mark.parametrize("name", ["faults.csv", "faults.xlsx"])
def test_a_table_of_faults_in_any_order(tmp_path, labels, settings, name):
    labels = labels.sample(frac=1, random_state=0)
    (labels.to_csv if name.endswith("csv") else labels.to_excel)(tmp_path / name, index=False)
    result = evaluate(RECORDS, tmp_path / name, time="day", assume_label="ok", wait_seconds=200_000, **settings)
    assert (result["classes"], result["notes"]) == (CLASSES, [])


def test_records_and_labels_in_two_sheets_of_one_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "plant.xlsx") as book:
        FRAME[["device", "id", "label"]].to_excel(book, sheet_name="findings", index=False)
        RECORDS.to_excel(book, sheet_name="readings", index=False)
    assert evaluate(path, path, time="day")["classes"] == CLASSES


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (None, {}, "data must be a path"),
        ({"heat": [1]}, {}, "data must be a path"),
        ([1, 2], {}, "not a JSON object"),
        (FRAME, {"labels": 5}, "labels must be a path"),
        (FRAME, {"labels": FRAME[["device", "label"]]}, "name them with from_field="),
        (FRAME, {"labels": FRAME[["id", "label"]][:0]}, "it holds no label"),
        (FRAME, {"lable": "x"}, "there is no setting 'lable'"),
        (FRAME, {"label_rate": "half"}, "label_rate must be a number"),
        (FRAME, {"thresholds": 0.2}, "thresholds must be a list"),
        (FRAME, {"predictions": 1}, "an output is a path"),
        (FRAME, {"transform": 1}, "a transform is a function"),
        (FRAME, {"encoding": "klingon"}, "not a text encoding"),
        (RECORDS, {}, "name the class column with label="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_a_message(data, settings, cause):
    with pytest.raises(CollstreamError, match=cause):
        evaluate(data, **settings)
