"""Times as users write them."""

import contextlib
import functools
import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Literal
from zoneinfo import ZoneInfo

from ..errors import RefusedError, quoted

MAX_TIME_CHARACTERS, MAX_TIME_FROM_EPOCH_MS = 100, 3 * 10**14  # That is past the year 9999.
DayOrder = Literal["day first", "month first"]

_DAY_MS = 86_400_000
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d\d?)?")
_CLOCK = re.compile(r"\d:\d|\dT\d|\d ?[ap]\.?m\b|\d{8} \d", re.IGNORECASE)
_DIGIT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_SHORT_DATE = re.compile(r"(?<![\d:])(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})(?!\d)")
_MICROSOFT = re.compile(r"/Date\((-?\d+)([-+]\d{4})?\)/")
_ZONE_NAME = re.compile(r" ?\[?\b([A-Z][a-z]+(/[A-Z][\w-]+)+)\]?$")
# What dateutil misreads or refuses, and what to put in its place.
_MENDS = [
    (re.compile(r"(?<=[-+]\d{4}) ([A-Z]{3,5}|\(.*\))$"), ""),  # A name after the offset, from Go or JavaScript.
    (re.compile(r"(GMT|UTC) ?(?=[-+]\d)"), ""),  # It would take GMT+1 for an hour behind.
    (re.compile(r"(?<=/\d{4}):(?=\d\d:)"), " "),  # A web server's log.
    (re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]"), r"\1-\2-\3 "),
]
# Abbreviations with one meaning. CST, IST and BST have several.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"KST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
# The whole seconds and the nanoseconds of an instant, as Protobuf, Java, Firestore and ROS name them.
_INSTANT_FIELDS = {"seconds": "nanos", "epochSecond": "nano", "_seconds": "_nanoseconds", "sec": "nanosec"}


class _UnclearError(Exception):
    """The value is a time, but could be more than one."""


def read_time_ms(
    value: Any, field: str, *, end_of_day: bool = False, time_format: str = "", order: DayOrder | None = None
) -> int:
    """A time in any usual spelling, in UTC unless it says otherwise. One that could be two times is refused.

    Args:
        field: What a refusal calls the value.
        end_of_day: A date without a time of day means its last millisecond.
        time_format: A `strptime` format to try first, or %s for epoch seconds.
        order: What other values have shown of dates such as 01/02/2026.
    """
    try:
        time_ms, whole_day = _formatted(value, time_format) if time_format else _read(value, order)
        if abs(time_ms) > MAX_TIME_FROM_EPOCH_MS or type(time_ms) is not int:
            raise ValueError
    except _UnclearError as unclear:
        raise RefusedError("time", f"{field} {quoted(str(value))} {unclear}") from None
    except (ValueError, ArithmeticError, TypeError, KeyError, OSError):
        advice = "does not fit --time-format" if time_format else "is not a time that is known; give its --time-format"
        raise RefusedError("time", f"{field} {quoted(str(value))} {advice}") from None
    return time_ms + (_DAY_MS - 1 if end_of_day and whole_day else 0)


def day_order(text: str) -> DayOrder | None:
    """What a date such as 31/01/2026 proves of the others that were written with it."""
    if date := _SHORT_DATE.search(text[:MAX_TIME_CHARACTERS]):
        first, second = int(date[1]), int(date[3])
        if len(date[4]) == 4 and (first > 12) != (second > 12):
            return "day first" if first > 12 else "month first"
    return None


def _formatted(value: Any, time_format: str) -> tuple[int, bool]:
    with contextlib.suppress(ValueError, re.error):
        if time_format == "%s" and abs(seconds := float(value)) < 1e11:
            return round(seconds * 1000), False
        moment = datetime.strptime(str(value).strip()[:MAX_TIME_CHARACTERS], time_format)
        return _to_ms(moment), not re.search("%[HIXc]", time_format)
    try:  # Records and labels come from different systems, and one format may not fit both.
        return _read(value, None)
    except _UnclearError:
        raise ValueError from None


def _read(value: Any, order: DayOrder | None) -> tuple[int, bool]:
    """The time, and whether it was written as a whole day."""
    if type(value) is str:
        if len(text := value.strip()) > MAX_TIME_CHARACTERS:
            raise ValueError
        if not _NUMBER.fullmatch(text):
            try:
                return _to_ms(datetime.fromisoformat(text)), len(text) <= len("2026-03-03")
            except ValueError:
                return _spelled(text, order)
        if text.isdigit() and text[0] == "0" and len(text) in (6, 8):  # No epoch starts so.
            raise _UnclearError("may have the day, the month or the year first; give its --time-format")
        value = int(text) if text.isdigit() else float(text)
    if type(value) in (int, float):
        return _number(value)
    if type(value) is list and 3 <= len(value) <= 7:  # Jackson's: year, month, day and so on to nanoseconds.
        return _to_ms(datetime(*value[:6])) + sum(value[6:]) // 10**6, len(value) == 3
    if type(value) is dict:
        return _wrapped(value, order)
    raise ValueError


def _number(value: float) -> tuple[int, bool]:
    """Epochs are told apart by their size: 10^11 is the year 5138 in one unit, and 1973 in the next."""
    size = abs(value)
    if 1e9 <= size < 1e10 or 1e12 <= size < 1e13:
        return round(value if size >= 1e11 else value * 1000), False
    if value % 1 == 0 and (digits := str(int(value)))[:2] in ("19", "20") and len(digits) in _DIGIT_FORMATS:
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(digits, _DIGIT_FORMATS[len(digits)])
            if moment.strftime(_DIGIT_FORMATS[len(digits)]).startswith(digits):  # strptime takes one digit for two.
                return _to_ms(moment), len(digits) == 8
    if 1e17 <= size < 7e17:
        raise _UnclearError("may be nanoseconds, .NET ticks or a Windows file time; send ISO 8601")
    if size < 1e11:
        return round(value * 1000), False
    if size < 1e14:
        return round(value), False
    if size < 1e20:
        return int(value // (10**3 if size < 1e17 else 10**6)), False
    raise ValueError


def _wrapped(value: dict[str, Any], order: DayOrder | None) -> tuple[int, bool]:
    for seconds, nanoseconds in _INSTANT_FIELDS.items():
        if seconds in value:
            return _number(int(value[seconds]))[0] + min(abs(int(value.get(nanoseconds, 0))), 10**9) // 10**6, False
    (inner,) = value.values()  # MongoDB's {"$date": ...}, or an Avro union's {"long": ...}.
    return _read(inner, order)


@functools.lru_cache(maxsize=4096)
def _spelled(text: str, order: DayOrder | None) -> tuple[int, bool]:
    from dateutil import parser  # Slow to import, and few need it.

    if microsoft := _MICROSOFT.fullmatch(text):
        return _number(int(microsoft[1]))
    text, zone = unicodedata.normalize("NFKC", text), UTC
    if named := _ZONE_NAME.search(text):
        text, zone = text[: named.start()], ZoneInfo(named[1])
    for pattern, replacement in _MENDS:
        text = pattern.sub(replacement, text)
    day_first = _is_day_first(text, order)
    # What the text leaves out is taken from the default, so two defaults show whether it names a day.
    moment, again = (
        parser.parse(text, default=datetime(year, month, month), dayfirst=day_first, tzinfos=_zone)
        for year, month in ((2000, 1), (2004, 3))
    )
    if moment != again:
        raise ValueError
    return _to_ms(moment, zone), not _CLOCK.search(text)


def _is_day_first(text: str, order: DayOrder | None) -> bool:
    if not (date := _SHORT_DATE.search(text)):
        return False
    if len(date[4]) == 2:
        raise _UnclearError("has a year of two digits, which may come first or last; give its --time-format")
    if proved := day_order(text):
        return proved == "day first"
    if order or date[2] == "." or int(date[1]) == int(date[3]):  # No country puts the month first with points.
        return order != "month first"
    raise _UnclearError("may have the day or the month first; give its --time-format, such as %d/%m/%Y")


def _zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name and name not in _ZONE_HOURS:
        raise _UnclearError(f"has the zone {name}, which is unknown or has several meanings; write its offset")
    return timezone(timedelta(hours=_ZONE_HOURS[name])) if name else None


def _to_ms(moment: datetime, zone: tzinfo = UTC) -> int:
    return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)
