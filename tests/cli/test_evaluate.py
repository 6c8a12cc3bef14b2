import json
import os
import re
import subprocess

import psutil
import pytest

from collstream.cli.main import main
from support.kafka import COLLSTREAM, wait_for
from support.pumps import HEADER, pump_rows, write_table

ROWS = list(pump_rows(1500))
START_SECONDS = 1_700_000_000


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("COLLSTREAM_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "pumps.csv", ROWS)


@pytest.fixture
def evaluate(capsys, tmp_path):
    def evaluate(path, flags="", baselines=False):
        """The figures, with the predictions and what went to standard error."""
        flags = f"{flags} --json --predictions out.jsonl --baselines {baselines}"
        assert main(["evaluate", str(path), *flags.split()]) == 0
        out, errors = capsys.readouterr()
        predictions = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
        return json.loads(out) | {"predictions": predictions, "errors": errors}

    return evaluate


def write_lines(path, messages):
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in messages))
    return path


def answers(result):
    return [(each["device"], each["label"], each["probabilities"]) for each in result["predictions"]]


def test_it_is_scored_beside_baselines_that_are_real_runs(evaluate, table):
    result = evaluate(table, baselines=True)
    scores = result["scores"]
    assert (result["records"], result["devices"], result["labels"], result["refused"]) == (1500, 20, 1500, 0)
    right = sum(each["label"] == row[-1] for each, row in zip(result["predictions"], ROWS, strict=True))
    assert scores["collstream"]["accuracy"] == right / len(ROWS) > 0.85
    assert scores["collstream"]["balanced_accuracy"] > scores["each device alone"]["balanced_accuracy"] > 0.6
    assert scores["majority class"]["balanced_accuracy"] == pytest.approx(0.5, abs=0.02)
    assert scores["each device alone"] == evaluate(table, "--pool own --partitions 1")["scores"]["collstream"]
    assert scores["one pooled model"] == evaluate(table, "--pool fleet:linear --partitions 1")["scores"]["collstream"]
    assert scores["without history"] == evaluate(table, "--history false --partitions 1")["scores"]["collstream"]
    assert scores["retrained LightGBM"]["balanced_accuracy"] > 0.8


def test_a_table_and_its_messages_give_the_same_answers(evaluate, table, tmp_path):
    messages = []
    for number, (device, heat, load, _) in enumerate(ROWS):
        messages.append({"device": device, "id": number, "features": {"heat": heat, "load": load}})
        if number >= 50:
            messages.append({"device": ROWS[number - 50][0], "id": number - 50, "label": ROWS[number - 50][-1]})
    from_table, from_lines = evaluate(table, "--label-delay 50"), evaluate(write_lines(tmp_path / "a.jsonl", messages))
    assert answers(from_table) == answers(from_lines)
    assert [each["id"] for each in from_lines["predictions"]] == list(range(1500))
    assert (from_table["labels"], sum(from_table["classes"].values())) == (1450, 1500)
    assert sum(from_lines["classes"].values()) == 1450
    assert [each["label"] for each in from_table["predictions"][:51]] == [None] * 51


def test_a_spreadsheets_export_gives_the_clean_files_answers(evaluate, table, tmp_path):
    text = table.read_text().replace(",", ";").replace(".", ",").replace(";".join(HEADER), ";".join(HEADER).upper())
    (saved := tmp_path / "SAVED.CSV").write_text(f"\ufeffPumps;;;\n;;;\n{text};;;\n", newline="\r\n")
    assert evaluate(saved) == evaluate(table)


def test_withheld_labels_score_but_do_not_teach(evaluate, table):
    result = evaluate(table, "--label-rate 0.1")
    assert 110 < result["labels"] < 190
    assert sum(result["classes"].values()) == 1500
    assert evaluate(table, "--label-rate 0")["scores"]["collstream"]["accuracy"] == 0


def test_repeated_ids_do_not_cross_delayed_labels(evaluate, table, tmp_path):
    with_ids = write_table(tmp_path / "ids.csv", [("same", *row) for row in ROWS], ("id", *HEADER))
    result = evaluate(with_ids, "--label-delay 50")
    assert answers(result) == answers(evaluate(table, "--label-delay 50"))
    assert {each["id"] for each in result["predictions"]} == {"same"}


def test_the_threshold_table_foretells_what_that_threshold_does(evaluate, table):
    foretold = next(row for row in evaluate(table)["thresholds"]["fault"] if row["threshold"] == 0.3)
    ours = evaluate(table, "--thresholds fault=0.3")["scores"]["collstream"]
    assert (ours["precision"]["fault"], ours["recall"]["fault"]) == pytest.approx(
        (foretold["precision"], foretold["recall"]), abs=0.01
    )


def test_dumps_of_a_plants_own_topics_with_only_its_faults_labelled(evaluate, tmp_path):
    readings, findings = [], []
    for number, (device, heat, _, label) in enumerate(ROWS):
        at, asset = START_SECONDS + 60 * number, {"tag": device}
        readings.append({"asset": asset, "seq": number, "at": at, "heat": heat})
        if label == "fault":
            which = {"seq": number, "at": at + 90} if number % 2 else {"from": at - 1, "to": at + 1}
            findings.append({"asset": asset, "finding": "worn", **which})
    flags = "--device-field asset.tag --id-field seq --label-field finding --features-field . --time-field at"
    flags += " --assume-label ok --wait-seconds 1800"
    write_lines(tmp_path / "findings.jsonl", findings)
    result = evaluate(write_lines(tmp_path / "readings.jsonl", readings), f"{flags} --labels findings.jsonl")
    assert (result["refused"], result["classes"]) == (0, {"ok": 1500 - len(findings), "worn": len(findings)})
    assert result["scores"]["collstream"]["balanced_accuracy"] > 0.8
    mixed = sorted(readings + findings, key=lambda message: message.get("at") or message["to"])
    assert evaluate(write_lines(tmp_path / "mixed.jsonl", mixed), flags)["classes"] == result["classes"]


@pytest.mark.parametrize("flags", ["--time at --wait-seconds 600", "--ignore at"])
def test_a_table_with_only_its_faults_labelled(evaluate, tmp_path, flags):
    rows = [(START_SECONDS + 60 * number, *row) for number, row in enumerate(pump_rows(1500, classes=("", "fault")))]
    path = write_table(tmp_path / "faults.csv", rows, ("at", *HEADER))
    assert "every label is 'fault'" in evaluate(path, flags)["errors"]
    result = evaluate(path, f"{flags} --assume-label ok")
    assert (result["labels"], sum(result["classes"].values())) == (1500, 1500)
    assert result["scores"]["collstream"]["balanced_accuracy"] > 0.8


def test_a_table_sorted_by_device_is_pointed_out(evaluate, tmp_path):
    rows = [(device, f"2024-01-0{day}", day, "ok") for device in "ab" for day in (1, 2, 3)]
    result = evaluate(write_table(tmp_path / "a.csv", rows, ("device", "day", "heat", "label")), "--time day")
    assert (result["records"], result["errors"].count("the time goes back")) == (6, 1)
    assert "line 5: the time goes back" in result["errors"]


def test_the_published_method_runs_by_flags(evaluate, table):
    result = evaluate(table, "--method published --voters 3 --relevance gain --bins 5")
    assert result["scores"]["collstream"]["accuracy"] > 0.75
    assert answers(result) != answers(evaluate(table))


def test_refused_messages_are_shown_by_line_and_stop_nothing(evaluate, tmp_path):
    good = {"device": "a", "features": {"heat": 1}, "label": "ok"}
    lines = [good, "", {"device": "a", "id": "never", "label": "ok"}, "{oops", {"features": {}}, good]
    result = evaluate(write_lines(tmp_path / "a.jsonl", lines))
    assert (result["records"], result["refused"]) == (2, 3)
    assert re.search(r"(?s)line 3: .*line 4: the message is not JSON.*line 5: device is missing", result["errors"])


def test_names_stay_text_on_a_terminal(capsys, tmp_path):
    path = write_table(tmp_path / "a.csv", pump_rows(200, classes=("[bold]ok[/x]", "\x1b[2Jfault:smile:")))
    assert main(["evaluate", str(path)]) == 0
    out = capsys.readouterr().out
    assert "\x1b" not in out
    for expected in ("[bold]ok[/x]", "\\x1b[2Jfault:smile:", "one pooled model", "answers per thousand"):
        assert expected in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.csv", "no such file"),
        ("pumps.csv --label state", "no column 'state'"),
        ("pumps.csv --predictions ./pumps.csv", "the same file is named twice"),
        ("pumps.csv --report no/report.html", "a folder that exists"),
        ("pumps.csv --ignore heat,load", "no column is left to be a feature"),
        ("pumps.csv --label-rate 2", "must be from 0 to 1"),
        ("pumps.csv --labels empty.jsonl", "it holds no label"),
        ("pumps.csv --labels spans.csv", "needs --time"),
        ("pumps.csv --labels pumps.csv", "no column 'from'"),
        ("array.json", "neither a message on each line nor one JSON document"),
        ("empty.jsonl", "there is no record"),
        ("empty.jsonl --label-rate 0.5", "for a labelled table"),
        ("empty.jsonl --device pump", "--device is for tables"),
    ],
)
def test_errors_take_one_line(capsys, table, tmp_path, arguments, cause):
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "array.json").write_text('[{"device": "a", "features": {}},]')
    (tmp_path / "spans.csv").write_text("device,label,from,to\na,worn,1,2\n")
    before = table.read_bytes()
    assert main(["evaluate", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert table.read_bytes() == before


def test_the_death_of_either_process_ends_the_other(tmp_path):
    path = write_table(tmp_path / "long.csv", pump_rows(50_000))
    for victim in ("baselines", "command"):
        (out := tmp_path / "out.jsonl").unlink(missing_ok=True)
        command = subprocess.Popen(
            [*COLLSTREAM, "evaluate", path, "--predictions", out], stderr=subprocess.PIPE, text=True
        )
        try:
            wait_for("the first predictions", lambda out=out: out.exists() and out.stat().st_size, 600)
            (baselines,) = [
                child for child in psutil.Process(command.pid).children() if "spawn_main" in " ".join(child.cmdline())
            ]
            (baselines if victim == "baselines" else command).kill()
            _, errors = command.communicate(timeout=120)  # Both hold the pipe open for as long as they live.
        finally:
            command.kill()
        assert ("the baselines' process ended" in errors) == (victim == "baselines")
        assert "Traceback" not in errors
