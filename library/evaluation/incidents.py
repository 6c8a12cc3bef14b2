"""Alarms scored against incidents: the stretches in which a device's true labels are of a class that raises alarms."""

import dataclasses
import itertools
import operator
import statistics
from collections import deque
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from .ledger import Ledger

# An incident ends after so many records that are labelled as fine. An alarm may open as many records before it.
GAP_RECORDS = 10
MAX_EXAMPLES = 1000
_MONTH_MS = 30 * 86_400_000


class Point(NamedTuple):
    """One of a device's records."""

    place: int  # Among them.
    number: int  # Among all the messages.
    time_ms: int


class Example(NamedTuple):
    device: str
    number: int  # Of the record at which the incident or the false alarm began.


@dataclasses.dataclass
class _Alarm:
    opened: Point
    is_true: bool = False
    has_labels: bool = False


@dataclasses.dataclass
class _Incident:
    first: Point
    last: Point
    alarms: list[_Alarm]  # Those that catch it.
    pending: list[_Alarm]  # Those since its last record, which catch it only if it goes on.
    fine: int = 0


@dataclasses.dataclass
class IncidentScores:
    caught: int = 0
    missed: int = 0
    alarms: int = 0
    false_alarms: int = 0
    unjudged_alarms: int = 0  # None of their records has a label.
    device_months: float = 0.0
    fine_records: int = 0
    fine_records_in_alarm: int = 0
    # For each incident that was caught, from its first alarm to its start and to its end: records, and seconds.
    before_start: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    before_end: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    examples: dict[str, list[Example]] = dataclasses.field(default_factory=dict)  # Caught, missed and false.

    def figures(self) -> dict[str, Any]:
        """In JSON's types. What needs the records' times is None without them."""
        found: dict[str, Any] = {
            "incidents": self.caught + self.missed,
            **{name: getattr(self, name) for name in ("caught", "missed", "alarms", "false_alarms", "unjudged_alarms")},
            "false_alarms_per_device_month": self.false_alarms / self.device_months if self.device_months else None,
            "fine_share_in_alarm": self.fine_records_in_alarm / self.fine_records if self.fine_records else None,
        }
        for name, leads in ("before_start", self.before_start), ("before_end", self.before_end):
            records, seconds = map(statistics.median, zip(*leads, strict=True)) if leads else (None, None)
            found |= {
                f"median_records_{name}": records,
                f"median_seconds_{name}": seconds if self.device_months else None,
            }
        return found


def score_incidents(ledger: Ledger, classes: Container[str]) -> IncidentScores:
    scores = IncidentScores()
    for device, rows in itertools.groupby(ledger.histories(), operator.itemgetter(0)):
        _score_device(device, rows, ledger.alarm_stretches(device), classes, scores)
    return scores


def _score_device(
    device: str,
    rows: Iterable[tuple[str, int, int, str | None]],
    stretches: list[tuple[int, float]],
    classes: Container[str],
    scores: IncidentScores,
) -> None:
    coming, alarms, closes_at = deque(stretches), list[_Alarm](), -1.0
    incident, first_ms, last_ms = None, 0, 0
    for place, (_, number, time_ms, truth) in enumerate(rows):
        point, first_ms, last_ms = Point(place, number, time_ms), first_ms or time_ms, max(last_ms, time_ms)
        while coming and coming[0][0] <= number:
            closes_at = coming.popleft()[1]
            alarms.append(_Alarm(point))
            if incident:
                incident.pending.append(alarms[-1])
        is_open = number <= closes_at
        if truth is None:
            continue
        if is_open:
            alarms[-1].has_labels = True
        if truth not in classes:
            scores.fine_records += 1
            scores.fine_records_in_alarm += is_open
            if incident:
                incident.fine += 1
                if incident.fine >= GAP_RECORDS:
                    incident = _count(device, incident, scores)
        elif incident:
            incident.alarms += incident.pending
            incident.last, incident.pending, incident.fine = point, [], 0
        else:
            recent = [alarm for alarm in alarms[-GAP_RECORDS - 1 :] if alarm.opened.place >= place - GAP_RECORDS]
            incident = _Incident(point, point, recent or alarms[-1:] * is_open, [])
    if incident:
        _count(device, incident, scores)
    scores.alarms += len(alarms)
    scores.device_months += max(last_ms - first_ms, 0) / _MONTH_MS
    for alarm in alarms:
        if alarm.has_labels and not alarm.is_true:
            scores.false_alarms += 1
            _keep(scores, "false", Example(device, alarm.opened.number))
        scores.unjudged_alarms += not (alarm.has_labels or alarm.is_true)


def _count(device: str, incident: _Incident, scores: IncidentScores) -> None:
    _keep(scores, "caught" if incident.alarms else "missed", Example(device, incident.first.number))
    scores.caught += bool(incident.alarms)
    scores.missed += not incident.alarms
    for alarm in incident.alarms:
        alarm.is_true = True
    if incident.alarms:
        opened = incident.alarms[0].opened
        for leads, end in (scores.before_start, incident.first), (scores.before_end, incident.last):
            leads.append((end.place - opened.place, (end.time_ms - opened.time_ms) / 1000))


def _keep(scores: IncidentScores, kind: str, example: Example) -> None:
    if len(kept := scores.examples.setdefault(kind, [])) < MAX_EXAMPLES:
        kept.append(example)
