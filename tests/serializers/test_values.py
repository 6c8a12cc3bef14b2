import collections
import dataclasses
import enum
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from collstream.errors import RefusedError
from collstream.serializers.values import plain

Mode = enum.Enum("Mode", {"ECO": "eco"})
Level = enum.IntEnum("Level", {"HIGH": 3})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("21.50"), 21.5),
        (Decimal("12345678901234567890"), 12345678901234567890),
        (Decimal("1e999999"), float("inf")),
        (Decimal("sNaN"), None),
        (Fraction(1, 4), 0.25),
        (timedelta(minutes=2), 120.0),
        (pd.Timedelta("1.5s"), 1.5),
        (np.timedelta64(3, "m"), 180.0),
        (np.float32(0.5), 0.5),
        (np.longdouble(0.5), 0.5),
        (np.bool_(True), True),
        (np.str_("eco"), "eco"),
        (np.array([[1, 2]]), [[1, 2]]),
        (pa.scalar(1.5), 1.5),
        (pa.scalar(Decimal("1.5")), 1.5),
        (pa.scalar({"a": [1]}), {"a": [1]}),
        (pa.array([1, None]), [1, None]),
        (pd.Series({"a": 1.0}), {"a": 1.0}),
        (Mode.ECO, "eco"),
        (Level.HIGH, 3),
        (b"eco", "eco"),
        (b"\xff", "ff"),
        (time(1, 0, 30), 3630.0),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (range(2), [0, 1]),
        (collections.deque([1]), [1]),
        (collections.namedtuple("Fix", "lat")(1), {"lat": 1}),
        (dataclasses.make_dataclass("Fix", ["lat"])(Decimal(1)), {"lat": 1}),
        *((missing, None) for missing in (pd.NA, pd.NaT, date(2026, 3, 3), np.datetime64(5, "ns"), 1j, object(), int)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_in_jsons_types(value, expected):
    assert (plain(value), type(plain(value))) == (expected, type(expected))


def test_dates_are_text_where_they_are_wanted():
    values = [datetime(2026, 3, 3, 8), np.datetime64("2026-03-03T08", "ns"), pd.Timestamp("2026-03-03 08:00"), pd.NaT]
    assert plain(values, dates=True) == ["2026-03-03T08:00:00"] * 3 + [None]


def test_a_value_that_holds_itself_is_refused():
    (loop := []).append(loop)
    with pytest.raises(RefusedError, match="nested"):
        plain(loop)
