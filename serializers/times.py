"""Times as users write them."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any

from ..errors import RefusedError, quoted

_DAY_MS = 86_400_000
_NUMBER, _DATE = re.compile(r"-?\d+(\.\d+)?"), re.compile(r"\d{4}-\d\d-\d\d")


def read_time_ms(value: Any, field: str, *, end_of_day: bool = False) -> int:
    """ISO 8601, in UTC unless it has an offset, or epoch seconds or milliseconds.

    The two epochs are told apart at 10^11, which is the year 5138 in seconds and 1973 in milliseconds.
    """
    if type(value) is str and _NUMBER.fullmatch(value := value.strip()):
        value = float(value)
    if type(value) in (int, float) and abs(value) < 1e14:
        return round(value if abs(value) >= 1e11 else value * 1000)
    if type(value) is str:
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(value)
            rest_of_day_ms = _DAY_MS - 1 if end_of_day and _DATE.fullmatch(value) else 0
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000) + rest_of_day_ms
    raise RefusedError("time", f"{field} must be ISO 8601, or epoch seconds or milliseconds, not {quoted(str(value))}")
