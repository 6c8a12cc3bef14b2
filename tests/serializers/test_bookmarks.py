from pathlib import Path

import pytest

from collstream.errors import CorruptError
from collstream.serializers.bookmarks import CURSOR, Cursor, Stamp, load_cursor, load_stamp

GOLDEN = Path(__file__).parents[1] / "golden"
TOPIC_ID = "Zm9vYmFyYmF6cXV4MTIzNA"


def test_golden_bookmarks_open():
    assert load_cursor((GOLDEN / "cursor-1.bin").read_bytes()) == Cursor(TOPIC_ID, 90211)
    assert load_stamp((GOLDEN / "stamp-1.bin").read_bytes()) == Stamp("4L6g3nShT", TOPIC_ID, 17, 1_790_000_000_000)


@pytest.mark.parametrize("offset", [-1, 2**63, "7", None])
def test_a_cursor_needs_a_real_offset(offset):
    with pytest.raises(CorruptError, match="offset"):
        load_cursor(CURSOR.pack({"topic_id": TOPIC_ID, "offset": offset}))
