import bz2
import gzip
import lzma

import pytest

from collstream.errors import CollstreamError
from collstream.library.files import FileOptions, read_table
from collstream.library.files.records import read_records

CLEAN = """device,temp,count,on,note,label
007,21.5,1200,true,"noisy, café",ok
7,-1280.25,3,false,,fault
p3,,15000,true,fine,
"""
RECORDS = [
    (b"007", {"temp": 21.5, "count": 1200, "on": True, "note": "noisy, café"}, "ok"),
    (b"7", {"temp": -1280.25, "count": 3, "on": False}, "fault"),
    (b"p3", {"count": 15000, "on": True, "note": "fine"}, None),
]


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"noisy{mark}", "noisy,")


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "padding": separated(" , "),
    "semicolons": separated(";"),
    "decimal commas": separated(";").replace(".", ","),
    "decimal commas, unquoted text": separated(";").replace(".", ",").replace('"', ""),
    "thousands points": separated(";").replace("21.5", "21,5").replace("1280.25", "1.280,25").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("-1280.25", '"-1,280.25"').replace("1200", '"1,200"'),
    "thousands spaces": CLEAN.replace("15000", "15\u202f000"),
    "minus sign and exponent": CLEAN.replace("-", "\u2212").replace("1200", "1.2E3"),
    "capitals": CLEAN.replace("device", "Device").replace("label", "LABEL").replace("true", "TRUE"),
    "title": "Pumps of plant 4\n\n" + CLEAN,
    "title, padded by a spreadsheet": "Pumps, plant 4;;;;;\n;;;;;\n" + separated(";"),
    "export details": "Device,all\nLabel,any\n\n" + CLEAN,
    "separator hint": "sep=;\n" + separated(";"),
    "empty rows": CLEAN.replace("ok\n", "ok\n\n,,,,,\n  \n") + ",,,,,\n",
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("ok\n", "ok\n" + CLEAN.splitlines(keepends=True)[0]),
    "data frame's index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "missing as words": CLEAN.replace("p3,,", "p3,#N/A,").replace("fine,", "fine,NA"),
    "invisible differences": CLEAN.replace(", café", ",\u00a0cafe\u0301").replace("fine", "fine\0"),
    "spaces": CLEAN.replace(",", " ").replace("noisy ", "noisy,"),
    "aligned": "".join(
        f"  {'   '.join(c or 'NA' for c in line.split(';'))} \n" for line in separated(";").splitlines()
    ).replace("false   NA", 'false   ""'),
    "R's row names": "".join(f'"{i}",{line}\n' if i else f"{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "an index that was read and saved again": "".join(
        f"{i or 'Unnamed: 0'},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "Markdown": "".join(f"|{line}|\n" for line in separated("|").splitlines()).replace("l|\n", "l|\n|---|:--:|\n"),
    "units": CLEAN.replace("21.5", "21.5 °C").replace("1280.25", "1280.25°C").replace("15000", "15k"),
    "money": CLEAN.replace("21.5", "$21.50").replace("-1280.25", '"($1,280.25)"').replace("1200", '"$1,200"'),
    "euros": separated(";").replace("21.5", "21,50 €").replace("-1280.25", "1.280,25- €").replace("p3;", "p3;- €"),
    "whole device with a point": CLEAN.replace("\n7,", "\n7.0,"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="pumps.csv", **options):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, FileOptions(**options))

    return read


def records(table):
    return list(read_records(table, [table.columns[place].name for place in table.features]))


def plain(table):
    return [(record.key, record.features, record.label) for record in records(table)]


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_the_clean_one(read, form):
    assert plain(read(SAVED[form])) == RECORDS


def test_gzip_and_encodings(read):
    assert plain(read(gzip.compress(CLEAN.encode()), "PUMPS.CSV.GZ")) == RECORDS
    assert plain(read(separated("\t").encode("utf-16"), "pumps.txt", encoding="utf-16")) == RECORDS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (CLEAN + "p4,1\n", "line 5: 2 cells, but the header on line 1 names 6"),
        (CLEAN.replace("21.5", "21,5"), "line 2: 7 cells"),
        (CLEAN.replace(",ok", ',"ok'), "line 2: a quote is not closed"),
        (CLEAN.replace("count", "temp"), "line 1: 2 columns are called 'temp'"),
        (
            CLEAN.replace("21.5", '"21,5"') + "p4,1.5,1,true,,ok\n",
            "line 2: '21,5' in column 'temp' has a decimal comma",
        ),
        ("x;label\n5;a\n1,234;b\n", "line 3: '1,234' in column 'x' may have decimals or thousands; give --decimal"),
        (CLEAN + "Total,-1258.75,16203,,,\n", "line 5: this looks like a row of totals"),
        (CLEAN.replace("label\n", "label\n,°C,pcs,,,\n"), "line 2: this looks like a row of units"),
        (CLEAN.replace("label\n", "label\n,-,-,,,\n"), "line 2: this looks like a row of units"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8 text; give its --encoding"),
        (b"x,label\n" + b"1,a\n" * 9000 + b"1,\xe9\n", "line 9002: not UTF-8"),
        ("x,label\n" + "1" * (8 << 20) + ",a\n", "line 2: a line is over"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_broken_or_ambiguous_file_is_refused_when_opened(read, content, message):
    with pytest.raises(CollstreamError, match=message):
        read(content)


@pytest.mark.parametrize("content", [CLEAN.encode(), gzip.compress(CLEAN.encode())[:-12]], ids=["plain", "cut short"])
def test_bad_gzip(read, content):
    with pytest.raises(CollstreamError, match="damaged or not gzip"):
        read(content, "pumps.csv.gz")


def test_the_decimal_mark_may_show_only_at_the_end_of_a_long_file(read):
    table = read("x;label\n1.200;a\n" + "7;b\n" * 200_000 + "0,5;a\n")
    assert next(table.rows()).cells == [1200, "a"]


def test_options_settle_what_is_ambiguous(read):
    content = "x;label\n5;a\n1,234;b\n"
    assert plain(read(content, decimal="comma"))[1][1] == {"x": 1.234}
    assert plain(read(content, decimal="point"))[1][1] == {"x": 1234}
    assert plain(read(content, text=("X",)))[1][1] == {"x": ["1,234"]}  # A tag, which is a category and no number.


def test_a_column_is_numbers_unless_it_is_mostly_text(read):
    table = read("code,doors,label\nA1,2,a\n007,4,a\nB2,5more,b\n")
    assert [row.cells[:2] for row in table.rows()] == [["A1", 2], ["007", 4], ["B2", "5more"]]
    assert table.notes == ["line 4: '5more' among the numbers of 'doors' is read as a category"]


def test_numbers_among_many_of_one_word_are_still_numbers(read):
    table = read("flow,label\n" + "off,a\n" * 50 + "1.5,b\n2.5,b\n")
    assert [row.cells[0] for row in table.rows()][-3:] == ["off", 1.5, 2.5]


def test_values_that_differ_only_in_spelling_get_a_note(read):
    table = read("mode,on,label\neco,true,ok\neco.,TRUE, ok\neco,true,OK\n")
    assert table.notes == ["line 3: 'eco.' in column 'mode' is not taken for 'eco'"]


def test_labels_mean_what_they_do_in_json(read):
    cells = ["1", "1.0", "True", "0", "FALSE", "01", "1.5", "none", "NaN"]
    table = read("x,label\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert [record.label for record in records(table)] == ["1", "1", "true", "0", "false", "01", "1.5", "none", None]


def test_columns_by_name_and_pattern(read):
    content = "Report\nAsset,ID,at,debug a,debug b,heat [C],Finding\nP,r1,2024-03-01T00:00:01Z,1,2,3,worn\n"
    (record,) = records(read(content, device="asset", label="finding", time="at", ignore=("DEBUG*",)))
    assert record == (3, b"P", "r1", {"heat [C]": 3}, "worn", 1_709_251_201_000)
    assert read(content, ignore=("heat [C]", "typo")).notes == ["no column matches 'typo'"]
    with pytest.raises(CollstreamError, match="no column 'pump' among 'Asset', 'ID'"):
        read(content, device="pump")
    with pytest.raises(CollstreamError, match="name the class column with --label"):
        read(content).need_label()


def test_other_times_need_their_format(read):
    content = "at,x,label\n01/02/2024,1,a\n"
    assert records(read(content, time="at", time_format="%d/%m/%Y"))[0].time_ms == 1_706_745_600_000
    for cell, options, message in [
        ("01/02/2024", {}, "line 2: .* give its --time-format"),
        ("2024020113", {}, "line 2: .* a date as in %Y%m%d%H"),
        ("260303", {}, "line 2: .* a date as in %y%m%d"),
        ("03032026", {}, "line 2: .* a date as in %d%m%Y"),
        ("31/01/2024,1,a\n01/31/2024", {}, "line 3: .* put the day in different places"),
        ("01/02/2024", {"time_format": "%H:%M"}, "line 2: .* does not fit"),
        ("45323.5", {}, "line 2: .* spreadsheet's day number"),
    ]:
        with pytest.raises(CollstreamError, match=message):
            records(read(f"at,x,label\n{cell},1,a\n", time="at", **options))


def test_rows_keep_their_text_and_line(read):
    rows = ['1.50 ,"two\r\nlines" ,a\r\n', "2,,b"]
    table = read("Title\r\nx,note,label\r\n" + "\r\n".join(rows))
    assert table.heading == "x,note,label\r\n"
    assert [(row.line, row.text) for row in table.rows()] == [(3, rows[0]), (6, rows[1])]


def test_one_date_shows_the_order_of_its_column(read):
    table = read("at,x,label\n02/01/1970,1,a\n13/01/1970,1,a\n", time="at")
    assert [record.time_ms for record in records(table)] == [86_400_000, 12 * 86_400_000]


def test_a_count_of_seconds_is_never_a_date(read):
    table = read("at,x,label\n5,1,a\n20260303,1,a\n", time="at")
    assert [record.time_ms for record in records(table)] == [5000, 20_260_303_000]


def test_codes_versions_and_mixed_units_lose_nothing(read):
    table = read("zip;version;size;label\n00501;2.1;1.5 kg;a\n90210;2.10;3.5 lb;b\nNA;3;7;b\n")
    assert [record.features for record in records(table)] == [
        {"zip": "00501", "version": "2.1", "size": "1.5 kg"},
        {"zip": "90210", "version": "2.10", "size": "3.5 lb"},
        {"version": "3", "size": 7},
    ]
    assert [row.cells[0] for row in read("took,label\n850 ms,a\n1.2 s,b\n2 min,a\n").rows()] == [0.85, 1.2, 120]


@pytest.mark.parametrize("module", [bz2, lzma])
def test_other_compressions(read, module):
    assert plain(read(module.compress(CLEAN.encode()), "pumps.csv.bz2" if module is bz2 else "pumps.csv.xz")) == RECORDS
