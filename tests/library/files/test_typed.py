"""Workbooks, Parquet and data frames."""

import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from collstream.errors import CollstreamError
from collstream.library.files import FileOptions, read_table
from collstream.library.files.frames import FrameTable
from collstream.library.files.records import read_records

ROWS = [
    ["device", "at", "heat", "took", "on", "mode", "label"],
    [7, datetime(2024, 3, 1), 1.234, timedelta(minutes=2), True, "eco", 1],
    [8, datetime(2024, 3, 1, 0, 0, 1), None, timedelta(seconds=1), False, None, 0],
]
RECORDS = [
    (b"7", {"heat": 1.234, "took": 120, "on": True, "mode": "eco"}, "1", 1_709_251_200_000),
    (b"8", {"took": 1, "on": False}, "0", 1_709_251_201_000),
]
TIMED = FileOptions(time="at")
COLUMNS = {name: list(cells) for name, *cells in zip(*ROWS, strict=True)}


def records(table):
    names = [table.columns[place].name for place in table.features]
    return [(record.key, *record[3:]) for record in read_records(table, names)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path := path / "pumps.XLSX")
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"data": [["Pumps of plant 4"], [], *ROWS]},
        {"data": [[], *([None, *row] for row in ROWS)]},
        {"notes": [["Exported on", date(2024, 3, 2)]], "empty": [], "data": ROWS},
        {"summary": [["label", "count"], [1, 1]], "data": ROWS, "faults": [["device", "label", "from", "to"]]},
    ],
    ids=["plain", "title", "offset", "notes first", "other tables"],
)
def test_a_workbook(tmp_path, sheets):
    assert records(read_table(workbook(tmp_path, **sheets), TIMED)) == RECORDS


def test_an_opendocument_spreadsheet(tmp_path):
    pd.DataFrame(COLUMNS).assign(took=[120, 1]).to_excel(path := tmp_path / "a.ods", index=False)
    assert records(read_table(path, TIMED)) == RECORDS


def test_sheets_that_are_alike_need_choosing(tmp_path):
    path = workbook(tmp_path, March=ROWS, April=ROWS[:2])
    with pytest.raises(CollstreamError, match="'March', 'April' are alike; choose one with --sheet"):
        read_table(path)
    assert records(read_table(path, FileOptions(time="at", sheet="april"))) == RECORDS[:1]
    with pytest.raises(CollstreamError, match="no sheet 'May' among 'March', 'April'"):
        read_table(path, FileOptions(sheet="May"))


def test_numbers_stored_as_text_errors_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in [["device", "heat", "label"], ["p1", 1.234, "a"], [None, "1.234,5", "b"], ["p2", "#DIV/0!", True]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(path := tmp_path / "a.xlsx")
    assert [row.cells for row in read_table(path).rows()] == [
        ["p1", 1.234, "a"],
        ["p1", 1234.5, "b"],
        ["p2", None, "true"],
    ]


def test_a_stray_cell_in_the_far_corner_is_refused_quickly(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "label"
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(CollstreamError, match="limit"):
        read_table(path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.parquet"])
@pytest.mark.parametrize("content", [b"", b"device,label\na,b\n"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(CollstreamError, match="that can be read"):
        read_table(path)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, lambda c: pd.DataFrame(c).set_index("device")])
def test_a_data_frame(make):
    assert records(FrameTable(make(COLUMNS), "data", TIMED)) == RECORDS


def test_parquet_from_pandas_with_its_index(tmp_path):
    pd.DataFrame(COLUMNS, index=[9, 4]).astype({"at": "M8[ns]"}).to_parquet(path := tmp_path / "a.parquet", index=True)
    assert records(read_table(path, TIMED)) == RECORDS


def test_parquets_own_types(tmp_path):
    columns = {
        "id": [2**60 + 1],
        "cost": [Decimal("1.50")],
        "gps": [{"lat": 1.5}],
        "fft": [[0.5, None]],
        "extra": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "zip": ["90210"],
        "quoted": ["21.5"],
        "grade": pa.array(["3"]).dictionary_encode(),
        "label": [False],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    (record,) = read_records(table := read_table(path), [table.columns[place].name for place in table.features])
    assert (record.id, record.label) == (str(2**60 + 1), "false")
    assert list(record.features.values()) == [1.5, {"lat": 1.5}, [0.5, None], {"k": 1}, "90210", 21.5, ["3"]]


def test_a_formats_library_loads_only_when_it_is_met():
    script = "import sys, collstream.cli.evaluate, collstream.cli.doctor, collstream.agents.roles; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", script], check=True, capture_output=True, text=True).stdout
    heavy = {
        "pyarrow",
        "python_calamine",
        "fastavro",
        "google.protobuf",
        "confluent_kafka.schema_registry",
        "clevercsv",
    }
    assert not heavy & set(loaded.split())
