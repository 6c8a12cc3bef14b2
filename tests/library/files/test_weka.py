import pytest

from collstream.errors import CollstreamError
from collstream.library.files import Column, read_table

HEADING = """% Made up.
@RELATION pumps
@attribute\tdevice numeric
@attribute 'wear level' integer [1,10]
@ATTRIBUTE seen DATE "yyyy-MM-dd"
@attribute 'its real mode' { 0, 1, 'very fast'}
@attribute state {ok, 'worn out'}
@data
"""
LONG_LIST = ",".join(f"'v {number}'" for number in range(200))


def read(tmp_path, content):
    (path := tmp_path / "pumps.ARFF").write_bytes(content.replace("\n", "\r\n").encode())
    return read_table(path)


def test_dense_and_sparse_rows(tmp_path):
    table = read(tmp_path, HEADING + "7,2.5,2024-01-02,1,'worn out'\n% A remark.\n\n8,?,?,'very fast',?\n{0 9, 2 x}\n")
    assert (table.device, table.label, table.features) == (0, 4, [1, 2, 3])
    assert table.columns[1] == Column("wear level", numeric=True)
    assert table.columns[4].categories == ("ok", "worn out")
    assert table.heading == HEADING.replace("\n", "\r\n")
    rows = list(table.rows())
    assert [row.cells for row in rows] == [
        ["7", 2.5, "2024-01-02", "1", "worn out"],
        ["8", None, None, "very fast", None],
        ["9", 0, "x", "0", "ok"],
    ]
    assert rows[1][:2] == (12, "8,?,?,'very fast',?\r\n")
    assert list(table.rows()) == rows


def test_a_long_list_of_values_with_a_remark_after_it(tmp_path):
    table = read(tmp_path, HEADING.replace("'very fast'}", LONG_LIST + "} % speeds"))
    assert len(table.columns[3].categories) == 202


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADING + "7,1,x,1\n", "line 9: the row does not have one value for each attribute"),
        (HEADING + "7,1,x,2,ok\n", "line 9: a value is not among those"),
        (HEADING + "7,high,x,1,ok\n", "line 9: a numeric attribute holds text"),
        (HEADING.replace("numeric", "relational"), "line 3: an attribute's type"),
        (HEADING.replace("'very fast'}", LONG_LIST + ", very fast}"), "line 6: an attribute's type"),
        (HEADING.replace("'very fast'}", LONG_LIST), "line 6: an attribute's type"),
        ("x,label\n1,a\n", "not valid ARFF"),
        ("", "not valid ARFF"),
    ],
    ids=range(8),
)
def test_a_broken_file_names_its_line(tmp_path, content, message):
    with pytest.raises(CollstreamError, match=message):
        list(read(tmp_path, content).rows())
