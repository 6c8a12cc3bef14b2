import csv
import gzip
from collections import Counter

import pandas as pd
import pytest

from collstream.cli.main import main
from support.labelled import plant

CELLS = [[str(n), f"{f['heat']:.4f}", f["mode"], label] for n, (f, label) in enumerate(plant(0, 400))]
FAULTS = sum(label == "fault" for *_, label in CELLS)
HEADER, LINES = "id,heat,mode,label\n", [",".join(cells) + "\n" for cells in CELLS]
ARFF = "% a plant\n@relation r\n@attribute id numeric\n@attribute heat real\n@attribute mode {a,b,'c, d'}\n"
ARFF += "@attribute state {ok,fault}\n@data\n"


@pytest.fixture
def balance(tmp_path):
    def run(text, *flags, name="in.csv", output="out.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        assert main(["balance", str(tmp_path / name), "--output", str(tmp_path / output), *flags]) == 0
        return (tmp_path / output).read_bytes()

    return run


@pytest.fixture
def kept(balance):
    return [int(line.split(b",")[0]) for line in balance(HEADER + "".join(LINES)).splitlines()[1:]]


def test_it_balances_and_reports_each_step(balance, capsys):
    rows = list(csv.DictReader(balance(HEADER + "".join(LINES) + "400,1,a,\n", "--ratio", "2").decode().splitlines()))
    assert Counter(row["label"] for row in rows) == {"fault": FAULTS, "ok": 2 * FAULTS}
    out = capsys.readouterr().out
    report = {line.split()[0]: line.split()[1:] for line in out.splitlines()}
    assert report["class"] == ["before", "noise", "outliers", "weak_ranges", "random", "after"]
    before, *removed, after = map(int, report["ok"])
    assert (before, before - sum(removed), after) == (400 - FAULTS, 2 * FAULTS, 2 * FAULTS)
    assert removed[0] > 0
    assert "that have no label: 1" in out


@pytest.mark.parametrize(
    ("start", "write"),
    [
        ("", lambda line: line),
        ("\ufeff", lambda line: line.replace("\n", "\r\n")),
        ("", lambda line: line.replace(",", ";").replace(".", ",")),
        ("", lambda line: line.replace(",", "\t")),
        ("", lambda line: line.replace(",a,", ',"a\nà",').replace(",", ", ")),
    ],
)
def test_the_same_rows_are_kept_as_written_and_in_order(balance, kept, start, write):
    assert kept == sorted(kept)
    expected = start + write(HEADER) + "".join(write(LINES[place]) for place in kept)
    assert balance(start + "".join(map(write, [HEADER, *LINES]))) == expected.encode()


def test_the_encoding_is_kept_and_the_output_may_be_gzipped(balance, kept):
    text = (HEADER + "".join(LINES)).replace(",b,", ",é,")
    output = balance(text, "--encoding", "cp1252", encoding="cp1252", output="out.csv.gz")
    expected = (HEADER + "".join(LINES[place] for place in kept)).replace(",b,", ",é,")
    assert gzip.decompress(output) == expected.encode("cp1252")


def test_an_arff_gives_an_arff_or_a_csv(balance, kept):
    lines = [line.replace(",c,", ",'c, d',") for line in LINES]
    output = balance(ARFF + "".join(lines), name="in.arff", output="out.arff")
    assert output.decode() == ARFF + "".join(lines[place] for place in kept)
    header, *rows = csv.reader(balance(ARFF + "".join(lines), name="in.arff").decode().splitlines())
    assert header == ["id", "heat", "mode", "state"]
    expected = [(place, float(CELLS[place][1]), CELLS[place][2].replace("c", "c, d")) for place in kept]
    assert [(int(number), float(heat), mode) for number, heat, mode, _ in rows] == expected


def test_another_seed_gives_another_sample(balance):
    assert balance(HEADER + "".join(LINES), "--seed", "1") != balance(HEADER + "".join(LINES))


def test_a_class_name_cannot_drive_the_terminal(balance, capsys):
    balance(HEADER + "".join(LINES).replace("fault", "\x1b[2Jfault"))
    assert "\\x1b[2Jfault" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "output", "cause"),
    [
        (HEADER + "1,2,a,ok\n2,3,b,ok\n", "out.csv", "two classes or more"),
        (HEADER, "out.csv", "two classes or more"),
        ("heat,state\n1,ok\n2,fault\n", "out.csv", "--label"),
        (HEADER + "".join(LINES) + "1,2\n", "out.csv", "line 402"),
        (HEADER + "".join(LINES), "in.csv", "would replace the input"),
        (HEADER + "".join(LINES), "no/out.csv", "folder does not exist"),
        (HEADER + "".join(LINES), "out.arff", "only an ARFF"),
    ],
    ids=range(7),
)
def test_a_refusal_names_its_cause_and_touches_no_file(tmp_path, capsys, text, output, cause):
    files = {"in.csv": text, "out.csv": "earlier"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert main(["balance", str(tmp_path / "in.csv"), "--output", str(tmp_path / output)]) == 1
    assert cause in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("source", "output"), [("a.parquet", "b.parquet"), ("a.parquet", "b.csv"), ("a.xlsx", "b.csv")]
)
def test_typed_tables_and_spellings_of_a_class(tmp_path, source, output):
    labels = ["fault" if n < 30 else ["ok", "OK", " ok"][n % 3] for n in range(300)]
    frame = pd.DataFrame({"serial": range(300), "heat": [n / 8 for n in range(300)], "label": labels})
    (frame.to_parquet if source.endswith("parquet") else frame.to_excel)(tmp_path / source, index=False)
    assert main(["balance", str(tmp_path / source), "-o", str(tmp_path / output)]) == 0
    kept = (pd.read_parquet if output.endswith("parquet") else pd.read_csv)(tmp_path / output)
    assert (len(kept), sum(kept["label"] == "fault")) == (66, 30)
    assert kept.to_numpy().tolist() == frame.loc[kept["serial"]].to_numpy().tolist()
