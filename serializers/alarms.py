"""The messages of the alarms topic, and the state that alarms keep."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import CorruptError
from .frames import Format
from .packets import MAX_TIME_MS
from .predictions import dump_times

WATCH = Format("a device's evidence for an alarm", b"CSaw", 1)
ALARM = Format("a device's alarm", b"CSam", 1)
RULE = Format("a partition's alarm rule", b"CSar", 1)
SPENDING = Format("a partition's spending of the alarm budget", b"CSab", 1)
MAX_BUDGET_DAYS = 1000

# A device is RISING until its evidence is enough, and quiet if it has none. In the other phases it has an incident: one
# with an alarm, one that the budget had no room for, or one whose alarm was dismissed.
RISING, OPEN, WITHHELD, DISMISSED = range(4)
WATCH_FIELDS = np.dtype(
    [
        ("since_ms", "<i8"),  # The times of the first and the last record that gave evidence.
        ("until_ms", "<i8"),
        ("latest_ms", "<i8"),
        ("opened_ms", "<i8"),  # The time and offset of the record that opened the alarm.
        ("opened_offset", "<i8"),
        ("mark_ms", "<i8"),  # Those of the latest record that gave evidence or, once DISMISSED, of the one labelled.
        ("mark_offset", "<i8"),
        ("evidence", "<f4"),  # For an incident while RISING, and otherwise for its end.
        ("level", "<f4"),  # The highest log odds while it was OPEN.
        ("probability", "<f4"),  # Of the latest record.
        ("sure_records", "u1"),  # Since it was dismissed.
        ("late_labels", "u1"),  # Times that labels have come, since it opened, for records from before it.
        ("has_read", "u1"),  # Whether a record has come since the last of those.
        ("phase", "u1"),
    ]
)

Cause = Literal["recovered", "dismissed", "forgotten", "rule"]
Message = dict[str, Any]


class Reason(NamedTuple):
    """A feature that drove an answer."""

    feature: str  # The record's own field.
    value: Any
    text: str


class Day(NamedTuple):
    """What a partition did with the budget on one day of event time."""

    opened: int
    wanted: int  # Incidents, whether or not there was room for their alarms.
    threshold: float  # In log odds.


def time_text(time_ms: int) -> str | None:
    """As in a prediction."""
    return orjson.loads(dump_times(np.array([time_ms], np.int64))[0])


def opening(
    alarm: str,
    device: str,
    label: str,
    probability: float,
    id_: str | int | None,
    watch: np.void,
    reasons: Sequence[Reason],
) -> Message:
    return {
        "alarm": alarm,
        "state": "open",
        "device": device,
        "class": label,
        "probability": round(probability, 6),
        "id": id_,
        "time": time_text(watch["opened_ms"]),
        "since": time_text(watch["since_ms"]),
        "reasons": [reason._asdict() for reason in reasons],
    }


def closing(opened: Message, cause: Cause, id_: str | int | None, time_ms: int, watch: np.void) -> Message:
    return opened | {
        "state": "closed",
        "probability": round(float(watch["probability"]), 6),
        "id": id_,
        "time": time_text(time_ms),
        "opened": opened["time"],
        "until": time_text(watch["until_ms"]),
        "cause": cause,
    }


def reopening(dismissed: Message) -> Message:
    """The same alarm under a new id, since an id opens and closes once."""
    first, _, count = dismissed["alarm"].partition("~")
    return dismissed | {"alarm": f"{first}~{int(count or 1) + 1}", "reopens": dismissed["alarm"]}


def dump_alarm(opened: Message) -> bytes:
    return ALARM.pack(opened)


def load_alarm(data: bytes) -> Message:
    frame = ALARM.unpack(data)
    count = frame.field("alarm", str).partition("~")[2] or "1"
    frame.require(count.isascii() and count.isdigit() and len(count) < 20, "its id is wrong")
    frame.require(frame.field("class", str) and {"id", "time"} <= frame.fields.keys(), "a field is missing")
    return frame.fields


def dump_watches(watches: NDArray[np.void]) -> list[bytes]:
    return list(map(WATCH.seal, watches.view(f"V{WATCH_FIELDS.itemsize}").tolist()))


def load_watches(rows: Sequence[bytes]) -> NDArray[np.void]:
    payloads = list(map(WATCH.open, rows))
    if {*map(len, payloads)} - {WATCH_FIELDS.itemsize}:
        raise CorruptError(f"{WATCH.name} is corrupt: its size is wrong")
    watches = np.frombuffer(bytearray().join(payloads), WATCH_FIELDS)
    if not ((watches["phase"] <= DISMISSED) & (watches["evidence"] >= 0) & (watches["probability"] <= 1)).all():
        raise CorruptError(f"{WATCH.name} is corrupt: it is out of range")
    return watches


def dump_rule(classes: str, ready: set[str]) -> bytes:
    """`classes` stands for the setting, and `ready` has the keys of those that have had enough labels."""
    return RULE.pack({"classes": classes, "ready": sorted(ready)})


def load_rule(data: bytes) -> tuple[str, set[str]]:
    frame = RULE.unpack(data)
    return frame.field("classes", str), set(frame.texts("ready"))


def dump_spending(days: Mapping[int, Day]) -> bytes:
    """By the number of the day since 1970."""
    rows = np.array([*days.values()], np.float64).reshape(-1, 3)
    counts, thresholds = rows[:, :2].astype(np.uint32), rows[:, 2].astype(np.float32)
    return SPENDING.pack({}, days=np.array([*days], np.int64), counts=counts, thresholds=thresholds)


def load_spending(data: bytes) -> dict[int, Day]:
    frame = SPENDING.unpack(data)
    days = frame.array("days", np.int64, None, least=-MAX_TIME_MS, most=MAX_TIME_MS).tolist()
    frame.require(len(days) <= MAX_BUDGET_DAYS, "it has too many days")
    counts = frame.array("counts", np.uint32, len(days), 2, most=2**31).tolist()
    thresholds = frame.array("thresholds", np.float32, len(days), least=-100, most=100).tolist()
    return {
        day: Day(pair[0], pair[1], threshold) for day, pair, threshold in zip(days, counts, thresholds, strict=True)
    }
