"""The reasons for an answer: the fields that drove it, each with its value and a sentence."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...errors import RefusedError
from ...learning.features.columns import encode, hash_records
from ...learning.features.hashing import WORD, Features, as_category, entries, name_hash
from ...learning.fleet.served import split_served
from ...learning.history.baseline import FAR_SPREADS, MIN_RECORDS, Baseline, find_baseline
from ...learning.history.explain import derived_values
from ...learning.history.numbers import RECENT_RATE
from ...learning.partition.attribution import Cause, find_causes
from ...learning.partition.model import PartitionModel
from ...learning.partition.what_if import ServedRecord, UsualRecord
from ...serializers.alarms import Reason
from ...serializers.messages import load_record
from ...serializers.waiting import Entry
from ..join.buffer import JoinBuffer
from ..join.keys import text_key
from ..stages.protocol import Counters
from ..time_budget import TimeBudget

MAX_TIME_SHARE, MAX_BURST_SECONDS = 0.25, 3.0
MAX_VALUE_CHARACTERS, MAX_TAGS, MAX_EARLIER_RECORDS = 200, 5, 24
_NOTABLE_SPREADS = 1.0  # A mean this far from usual is worth a word.
_STUCK, _RESTLESS = 0.1, 3.0  # The size of recent changes, over the usual size.

Text = tuple[str, ...]  # A category, free text, or several tags.
budget = TimeBudget(MAX_TIME_SHARE, MAX_BURST_SECONDS)


class Subject(NamedTuple):
    """A record that has been answered, of an open device."""

    device: str
    slot: int
    features: Features
    served: bytes
    later: int = 0  # How many of the device's waiting records came after it.


class Reasons:
    def __init__(self, model: PartitionModel, records: JoinBuffer, counters: Counters, is_live: bool) -> None:
        """Only a live worker has a budget: a backtest holds nothing up, and must not depend on the machine's speed."""
        self._model, self._records, self._counters, self._is_live = model, records, counters, is_live

    def find(self, subject: Subject, columns: Sequence[int]) -> list[Reason]:
        """Why it was given the probability of these classes."""
        record = ServedRecord(subject.slot, encode([subject.features]), subject.served)
        derived, fields = split_served(subject.served)[0], _fields(subject.features)
        baseline = find_baseline(derived, record.row, self._model.histories.block(subject.slot))
        texts = self._usual_texts(subject, [name for name, values in fields.items() if _text(values)])
        # Texts from several records may together pass a limit, and are then left out.
        usual = UsualRecord(baseline, hash_records([{name: _as_sent(text) for name, (text, _) in texts.items()}])[0])
        names, reasons = {name_hash(name): name for name in fields}, list[Reason]()
        for cause in find_causes(self._model, record, usual, columns):
            if (field := names.get(cause.name)) is None:
                continue
            if isinstance(value := fields[field][0], float):
                reasons.append(_of_number(cause, field, value, derived, baseline))
            else:
                text, is_usual = texts.get(field, ((), False))
                reasons.append(_of_text(field, _text(fields[field]), text if is_usual and not cause.of_fleet else ()))
        return reasons

    def for_alarm(self, subject: Callable[[], Subject], columns: Sequence[int]) -> list[Reason]:
        """In a storm, an alarm without reasons is better than a worker that falls behind."""
        if self._is_live and not budget.has_room():
            self._counters["alarms_unexplained_total",] += 1
            return []
        began, reasons = time.thread_time(), self.find(subject(), columns)
        budget.spend((time.thread_time() - began) * self._is_live)
        return reasons

    def waiting(self, device: str, count: int, skipped: int = 0) -> list[Entry]:
        """Some of a device's waiting records, newest first."""
        places = self._records.index.last("devices", text_key(device), skipped + count)[skipped:]
        return [record for record in map(self._records.get, places.tolist()) if record.device == device]

    def _usual_texts(self, subject: Subject, names: Sequence[str]) -> dict[str, tuple[Text, bool]]:
        """Each field's commonest text in the device's earlier records, and whether most of them have it."""
        records = self.waiting(subject.device, MAX_EARLIER_RECORDS, subject.later + 1) if names else []
        earlier, found = [_fields(load_record(record.body)) for record in records], {}
        for name in names if len(earlier) >= MIN_RECORDS else ():
            [(text, count)] = Counter(_text(fields.get(name, ())) for fields in earlier).most_common(1)
            found[name] = text, 2 * count > len(earlier)
        return found


def _fields(features: Features) -> dict[str, list[str | float]]:
    """By its dotted name, each field's number, text or tags."""
    found: dict[str, list[str | float]] = {}
    with contextlib.suppress(RefusedError):  # It was taken with its strings as plain text.
        for name, kind, value in entries(features):
            if kind != WORD:
                found.setdefault(name, []).append(value)
    return found


def _text(values: Sequence[str | float]) -> Text:
    return tuple(value for value in values if isinstance(value, str))


def _as_sent(text: Text) -> str | list[str]:
    return as_category(text[0]) if len(text) == 1 else list(text)


def _of_text(field: str, text: Text, usual: Text) -> Reason:
    shown, usual_shown = ([tag[:MAX_VALUE_CHARACTERS] for tag in each[:MAX_TAGS]] for each in (text, usual))
    ending = f'; "{", ".join(usual_shown)}" is usual for this device' if usual else ""
    return Reason(field, shown if len(shown) > 1 else shown[0], f'{field} is "{", ".join(shown)}"{ending}')


def _of_number(cause: Cause, field: str, value: float, derived: bytes, baseline: Baseline) -> Reason:
    sent = int(value) if value.is_integer() and abs(value) < 2**53 else value
    if cause.level is None:
        return Reason(field, sent, f"{field} is {sent}")
    digits = _digits(value, cause.level)
    if cause.of_fleet:
        course, whose = "", "the fleet"
    elif cause.name in baseline.in_regime:
        course, whose = "", "this device when it runs like this"
    else:
        course, whose = _course(field, derived, baseline.restlessness[cause.name], digits), "this device"
    shown, usual = _rounded(value, digits), _rounded(cause.level, digits)
    if shown == usual and not course:
        return Reason(field, sent, f"{field} is {shown}, as usual; what counts is how it has lately moved")
    return Reason(field, sent, f"{field} is {shown}{course}; {usual} is usual for {whose}")


def _course(field: str, derived: bytes, restlessness: float, digits: int) -> str:
    """What the device's history adds to a number's value."""
    found = {each.name.removeprefix(f"{field}: "): each.value for each in derived_values(derived, [field])}
    distance, trend, for_hour = found["distance from usual"], found["trend"], found["distance from usual for the hour"]
    if abs(distance) >= FAR_SPREADS:
        sign, earlier_trend = math.copysign(1, distance), (trend - RECENT_RATE * distance) / (1 - RECENT_RATE)
        goes_on = min(sign * earlier_trend, sign * found["distance from recent"]) >= _NOTABLE_SPREADS
        return "" if not goes_on else " and rising" if sign > 0 else " and falling"
    if restlessness <= _STUCK:
        return ", and has all but stopped changing"
    if abs(for_hour) >= max(FAR_SPREADS, 2 * abs(distance)):
        return f", which is {'high' if for_hour > 0 else 'low'} for the hour"
    if abs(trend) >= _NOTABLE_SPREADS:
        return f", and has lately been about {_rounded(found['recent level'], digits)}"
    return ", and has been unsteady" if restlessness >= _RESTLESS else ""


def _digits(value: float, usual: float) -> int:
    """Three significant digits, or as many as show two of the difference."""
    gap = abs(value / 2 - usual / 2)
    if not gap or not usual:
        return 3
    return min(max(3, math.floor(math.log10(abs(usual))) - math.floor(math.log10(gap) + math.log10(2)) + 2), 14)


def _rounded(value: float, digits: int) -> str:
    whole_digits = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, whole_digits) if whole_digits < 16 else digits}g}"
