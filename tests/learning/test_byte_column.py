import numpy as np
import pytest

from collstream.learning.byte_column import ByteColumn

ITEMS = [b"ab", b"", b"\0", b"cdef", b""]


@pytest.mark.parametrize("items", [[], [b""], ITEMS])
def test_a_column_gives_back_its_items(items):
    column = ByteColumn.of(items)
    assert list(column) == [column[at] for at in range(len(column))] == items
    assert column.sizes.tolist() == list(map(len, items))


@pytest.mark.parametrize("at", range(len(ITEMS) + 1))
def test_its_parts_join_to_the_whole(at):
    column = ByteColumn.of(ITEMS)
    parts = [column.part(0, at), ByteColumn.of(), column.part(at, len(ITEMS))]
    assert list(map(list, parts)) == [ITEMS[:at], [], ITEMS[at:]]
    assert list(ByteColumn.joined(parts)) == ITEMS


@pytest.mark.parametrize("rows", [[], [1], [0, 3], [0, 2, 3], [0, 2, 3, 4]])
def test_rows_are_selected(rows):
    assert list(ByteColumn.of(ITEMS).select(np.array(rows, np.int64))) == [ITEMS[row] for row in rows]


def test_empty_rows_at_the_end_are_filled():
    column = ByteColumn.of([b"a", b"", b"", b""]).filled(np.array([1, 3]), ByteColumn.of([b"bc", b"d"]))
    assert list(column) == [b"a", b"bc", b"", b"d"]
