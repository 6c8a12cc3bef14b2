"""The life of a device's alarm: what opens it, what closes it, and what a label does to it."""

from typing import NamedTuple

import numpy as np

from ...serializers.alarms import DISMISSED, OPEN, RISING, Cause, Message, closing, reopening
from ..join.arrivals import Verdict
from ..stages.counting import count_class
from ..stages.protocol import Counters
from .classes import AlarmClasses
from .watches import Watches

_LAST_OFFSET, _TRAILING_LABELS = 2**63 - 1, 2
Moment = tuple[int, int]  # A record's time and offset, by which a device's records are ordered.


class Change(NamedTuple):
    """A message for the alarms topic. A backtest places it by its offsets."""

    message: Message
    record: int  # The offset of the record that it names, or -1.
    at: int  # That of the message that brought it about, or -1.


class Incidents:
    def __init__(self, watches: Watches, counters: Counters) -> None:
        self._watches, self._counters = watches, counters
        self.changes: list[Change] = []

    def open(self, device: str, message: Message, at: int) -> None:
        watch = self._watches.edit(device)
        watch["phase"], watch["evidence"], watch["late_labels"], watch["has_read"] = OPEN, 0, 0, 1
        watch["mark_ms"], watch["mark_offset"] = _opened(watch)
        self._watches.keep_alarm(device, message)
        self.changes.append(Change(message, int(watch["opened_offset"]), at))
        cause = "reopened" if "reopens" in message else "evidence"
        count_class(self._counters, "alarms_opened_total", message["class"], cause)

    def close(self, device: str, cause: Cause, id_: str | int | None, moment: Moment, at: int) -> None:
        """The device is then quiet."""
        watch = self._watches.edit(device)
        if watch["phase"] == OPEN:
            message = closing(self._watches.alarm(device), cause, id_, moment[0], watch)
            self.changes.append(Change(message, moment[1], at))
            self._counters["alarms_closed_total", cause] += 1
        watch["phase"], watch["evidence"] = RISING, 0

    def end(self, device: str, cause: Cause, at: int = -1) -> None:
        """Close for a cause that is no record."""
        self.close(device, cause, None, (int(self._watches.edit(device)["latest_ms"]), -1), at)

    def hear(self, verdict: Verdict, classes: AlarmClasses) -> None:
        label = verdict.label
        watch = self._watches.edit(label.device)
        if watch["phase"] not in (OPEN, DISMISSED) or not (stretch := self._stretch(verdict, watch)):
            return
        (first, last), is_fine = stretch, label.text is not None and label.text not in classes
        if watch["phase"] == OPEN:
            if is_fine:
                self._hear_fine(verdict, first, last, watch)
        elif not is_fine and first <= _mark(watch) <= last:  # The label that dismissed it is taken back.
            self.open(label.device, reopening(self._watches.alarm(label.device)), label.offset)
        elif not is_fine and label.text is not None and first > _mark(watch):
            watch["phase"], watch["evidence"] = RISING, 0  # What came later was real, and may raise its own alarm.

    def _hear_fine(self, verdict: Verdict, first: Moment, last: Moment, watch: np.void) -> None:
        """An early warning opens on records that really are fine.

        So where labels trail the records as a matter of routine, they would close it just before the failure. Such a
        label counts only if no later record has given evidence.
        """
        trailing = watch["late_labels"] >= _TRAILING_LABELS
        if last < _opened(watch):
            if watch["has_read"] and not trailing:
                watch["late_labels"], watch["has_read"] = watch["late_labels"] + 1, 0
        elif verdict.is_span or not trailing or last >= _mark(watch):
            self._dismiss(verdict, max(first, _opened(watch)), last, watch)

    def _stretch(self, verdict: Verdict, watch: np.void) -> tuple[Moment, Moment] | None:
        """The first and last moment that a label speaks of."""
        label, record = verdict.label, verdict.record
        if record:
            return (record.event_ms, record.offset), (record.event_ms, record.offset)
        if verdict.is_span:
            assert label.first_ms is not None and label.last_ms is not None
            has_begun = label.first_ms <= max(label.time_ms, watch["latest_ms"], watch["opened_ms"])
            return ((label.first_ms, -1), (label.last_ms, _LAST_OFFSET)) if has_begun else None
        # An alarm may outlast the wait of the record that opened it.
        opener = self._watches.alarm(label.device)["id"]
        return (_opened(watch), _opened(watch)) if opener is not None and str(opener) == label.id else None

    def _dismiss(self, verdict: Verdict, first: Moment, last: Moment, watch: np.void) -> None:
        label, record = verdict.label, verdict.record
        if verdict.is_span:
            id_, last = None, (min(last[0], max(int(watch["latest_ms"]), first[0])), -1)
        else:
            id_ = record.id if record else label.id
        calm = float(watch["evidence"])
        self.close(label.device, "dismissed", id_, last, label.offset)
        watch["phase"], watch["evidence"], watch["sure_records"] = DISMISSED, calm, 0
        watch["mark_ms"], watch["mark_offset"] = first


def _opened(watch: np.void) -> Moment:
    return int(watch["opened_ms"]), int(watch["opened_offset"])


def _mark(watch: np.void) -> Moment:
    return int(watch["mark_ms"]), int(watch["mark_offset"])
