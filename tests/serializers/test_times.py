import pytest

from collstream.errors import RefusedError
from collstream.serializers.times import day_order, read_time_ms

MOMENT_MS, DAY_MS = 1_701_011_200_000, 1_700_956_800_000  # 26 November 2023, at 15:06:40 UTC and at its start.
MOMENTS = [
    *(kind(MOMENT_MS * 10**power // 1000) for kind in (int, str, float) for power in (0, 3, 6, 9)),
    "1.7010112E9",
    20231126150640,
    "20231126150640000",
    "20231126T150640Z",
    "2023-11-26T15:06:40Z",
    "2023-11-26t15:06:40z",
    "2023-11-26 16:06:40+01:00",
    "2023-11-26T15:06:40.000000123Z",
    "2023-11-26 15:06:40,000",
    "2023-11-26 15:06:40 UTC",
    "2023-11-26 16:06:40 +0100 CET",
    "2023-11-26 10:06:40 EST",
    "2023-11-26T16:06:40+01:00[Europe/Paris]",
    "2023-11-26 10:06:40 America/New_York",
    "2023/11/26 15:06:40",
    "2023.11.26 15:06:40",
    "26.11.2023 15:06:40",
    "26/11/2023 15:06:40",
    "11/26/2023 3:06:40 PM",
    "26 Nov 2023 15:06:40",
    "26-NOV-2023 15:06:40",
    "November 26, 2023 3:06:40 pm",
    "Sun, 26 Nov 2023 15:06:40 GMT",
    "Sun Nov 26 15:06:40 2023",
    "Sun Nov 26 2023 16:06:40 GMT+0100 (Central European Standard Time)",
    "26/Nov/2023:16:06:40 +0100",
    "2023年11月26日 15:06:40",
    "/Date(1701011200000)/",
    {"$date": {"$numberLong": "1701011200000"}},
    {"seconds": "1701011200", "nanos": 5},
    {"epochSecond": 1701011200, "nano": 0},
    [2023, 11, 26, 15, 6, 40],
]
DAYS = [20231126, "20231126", 20231126.0, "2023-11-26", "2023/11/26", "26.11.2023", "26 Nov 2023", [2023, 11, 26]]


@pytest.mark.parametrize("written", MOMENTS, ids=str)
def test_a_moment(written):
    assert read_time_ms(written, "at") == read_time_ms(written, "at", end_of_day=True) == MOMENT_MS


@pytest.mark.parametrize("written", DAYS, ids=str)
def test_a_day_starts_at_midnight_and_ends_with_its_last_millisecond(written):
    assert (read_time_ms(written, "at"), read_time_ms(written, "at", end_of_day=True)) == (DAY_MS, DAY_MS + 86_399_999)


def test_digits_that_are_no_date_are_an_epoch():
    assert [read_time_ms(value, "at") for value in (0, 1.5, 20231399)] == [0, 1500, 20_231_399_000]
    assert read_time_ms(202311261506, "at") == MOMENT_MS - 40_000


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("01/02/2024", "the day or the month first"),
        ("01-02-2024 10:00", "the day or the month first"),
        ("03022026", "the month or the year first"),
        ("26/11/23", "a year of two digits"),
        ("2023-11-26 15:06:40 CST", "zone CST"),
        (638_366_080_000_000_000, ".NET ticks"),
        *((value, "not a time") for value in ("Tuesday", "15:06", "Nov 26", "2023-11", "", "31/31/2024", "x" * 999)),
        *((value, "not a time") for value in (True, None, {}, [1], float("nan"), float("inf"), 10**400, ["a"] * 3)),
        ([2026, 3, 3, 0, 0, 0, 10**30], "not a time"),
        ("1 Mar 2026 08:" + "9" * 40, "not a time"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_could_be_two_times_or_none_is_refused(written, cause):
    with pytest.raises(RefusedError, match=cause):
        read_time_ms(written, "at")


def test_a_format_or_other_dates_settle_the_order():
    first_of_february_ms = 1_706_745_600_000
    assert read_time_ms("01/02/2024", "at", time_format="%d/%m/%Y") == first_of_february_ms
    assert read_time_ms("02/01/2024", "at", order=day_order("1/31/2024")) == first_of_february_ms
    assert read_time_ms("01.02.2024", "at") == first_of_february_ms
    assert read_time_ms("2024-02-01", "at", time_format="%d/%m/%Y") == first_of_february_ms
