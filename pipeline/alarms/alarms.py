"""One partition's alarms: batches of probabilities and labels in, messages for the next checkpoint out."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ...learning.partition.model import PartitionModel
from ...serializers.alarms import DISMISSED, OPEN, WITHHELD, Reason, opening
from ..join.arrivals import Arrivals, Verdict
from ..options import AlarmOptions, Options
from ..stages.protocol import Counters, Gauge, KeyValueStore, Output
from .budget import DAY_MS, Budget
from .classes import AlarmClasses, Readiness
from .incidents import Change, Incidents
from .rule import Records, advance, evidence_needed, log_odds
from .watches import Watches

_MESSAGE_BYTES = 1500  # An alarm goes to two topics.
# However much of a budget is left, a record is no evidence unless its odds are e times those of the fleet's labels.
_MIN_LIFT = 1.0


class Answered(NamedTuple):
    """A batch of records and their answers."""

    arrivals: Arrivals
    repeats: Collection[int]
    probabilities: NDArray[np.float32]  # [record, class]
    reasons: Callable[[int, list[int]], Sequence[Reason]]  # For a record's row and the columns of some classes.


class Alarms:
    """It is false while no class raises alarms, and then needs no calls."""

    def __init__(
        self, options: Options, model: PartitionModel, table: KeyValueStore, budget: Budget, counters: Counters
    ) -> None:
        self._options, self._model, self._budget, self._counters = options, model, budget, counters
        self._watches, self._readiness = Watches(table), Readiness(table)
        self._incidents = Incidents(self._watches, counters)
        self.use(options.alarms)

    def __bool__(self) -> bool:
        return bool(self._classes)

    @property
    def classes(self) -> AlarmClasses:
        return self._classes

    @property
    def waiting_for_labels(self) -> bool:
        return self._readiness.waiting

    def use(self, rule: AlarmOptions) -> None:
        """Follow this rule from the next record on. The alarms of a class that raises none any more are closed."""
        self._rule, self._classes, watches = rule, AlarmClasses(self._options, rule), self._watches
        self._threshold = _logit(rule.alarm_probability)  # In log odds.
        if self._readiness.use(self._classes):
            for device, slot in watches.items():
                has_alarm = watches.array[slot]["phase"] in (OPEN, DISMISSED)
                if not (has_alarm and watches.alarm(device)["class"] in self._classes):
                    self._incidents.end(device, "rule")

    def prepare(self) -> None:
        """Call before the model answers a batch."""
        if self:
            self._readiness.update(self._model)

    def run(self, answered: Answered | None, verdicts: Sequence[Verdict]) -> None:
        """Take a batch's records and labels, in the order in which they came."""
        records, row = answered and self._columns(answered, verdicts), 0
        heard = [verdict for verdict in verdicts if verdict.label.device in self._watches] if self._watches else []
        for verdict in sorted(heard, key=lambda verdict: (verdict.after, verdict.label.serial)):
            if answered and records:
                row = self._advance(answered, records, row, verdict.after)
            self._incidents.hear(verdict, self._classes)
        if answered and records:
            self._advance(answered, records, row, len(records.slots))

    def _columns(self, answered: Answered, verdicts: Sequence[Verdict]) -> Records | None:
        """None if no record of the batch can move anything."""
        if not (columns := self._readiness.columns(self._model.classes.names)) and not self._watches:
            return None
        devices, numbers = answered.arrivals.records.devices, answered.arrivals.records.numbers
        probabilities = np.minimum(answered.probabilities[:, columns].sum(axis=1), 1)
        levels, times_ms = log_odds(probabilities), numbers["event_ms"].copy()
        for verdict in verdicts:  # Nobody is called for a record that was labelled as fine before it came.
            if verdict.is_early and verdict.label.text is not None and verdict.label.text not in self._classes:
                levels[verdict.after - 1] = -math.inf
        affordable = self._set_threshold(times_ms)
        rising = levels > self._threshold
        rising[repeats := list(answered.repeats)] = False
        self._watches.add(set(map(devices.__getitem__, np.flatnonzero(rising).tolist())))
        if not self._watches:
            return None
        slots = self._watches.slots(devices)
        slots[repeats] = -1
        self._watches.changed[slots[slots >= 0]] = True
        return Records(slots, probabilities, levels, times_ms, numbers["offset"].copy(), affordable)

    def _set_threshold(self, times_ms: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Returns for which records the budget has room."""
        rule, budget = self._rule, self._budget
        if not rule.alarms_per_day:
            return np.ones(len(times_ms), np.bool_)
        distinct, places = np.unique(times_ms // DAY_MS, return_inverse=True)
        days, least = distinct.tolist(), _logit(self._readiness.share) + _MIN_LIFT
        today, first = days[places[len(places) // 2]], _logit(rule.alarm_probability)
        self._threshold = budget.threshold(today, rule.alarms_per_day, first, least)
        for day in days:
            budget.begin(day, self._threshold)
        if not (self._watches.array["phase"] == WITHHELD).any():
            return np.ones(len(times_ms), np.bool_)
        return np.array([budget.has_room(day, rule.alarms_per_day) for day in days])[places]

    def _advance(self, answered: Answered, records: Records, start: int, stop: int) -> int:
        watches, threshold, arrivals = self._watches, self._threshold, answered.arrivals
        needed, stop = evidence_needed(threshold), max(start, min(stop, len(records.slots)))
        while (row := advance(watches.array, records, start, stop, threshold, needed)) < stop:
            device, offset = arrivals.records.devices[row], records.offsets.item(row)
            watch = watches.edit(device)
            if watch["phase"] == OPEN:
                moment = records.times_ms.item(row), offset
                self._incidents.close(device, "recovered", arrivals.ids[row], moment, offset)
            elif self._spend(records, row, is_new=watch["phase"] != WITHHELD):
                self._open(answered, records, row)
            elif watch["phase"] != WITHHELD:
                watch["phase"], watch["evidence"] = WITHHELD, 0
                self._counters["alarms_withheld_total",] += 1
            start = row + 1
        return stop

    def _spend(self, records: Records, row: int, is_new: bool) -> bool:
        """Whether the budget has room for this record's alarm."""
        if not (per_day := self._rule.alarms_per_day):
            return True
        day, has_room = records.times_ms.item(row) // DAY_MS, records.affordable.item(row)
        if has_room and not (has_room := self._budget.has_room(day, per_day)):
            records.affordable[records.times_ms // DAY_MS == day] = False
        self._budget.begin(day, self._threshold)
        self._budget.spend(day, has_room, is_new)
        return has_room

    def _open(self, answered: Answered, records: Records, row: int) -> None:
        arrivals, columns = answered.arrivals, self._readiness.columns(self._model.classes.names)
        record, shares = arrivals.records[row], answered.probabilities[row].tolist()
        watch = self._watches.edit(record.device)
        watch["opened_ms"], watch["opened_offset"] = record.event_ms, record.offset
        watch["since_ms"] = min(watch["since_ms"], record.event_ms)
        watch["level"] = records.log_odds[row]
        item = f".{record.item}" if record.item >= 0 else ""
        alarm = f"{arrivals.sources[row].partition}-{record.offset}{item}-{record.source:08x}"
        column = max(columns, key=shares.__getitem__)
        label, reasons = self._model.classes.names[column], answered.reasons(row, columns)
        message = opening(alarm, record.device, label, shares[column], arrivals.ids[row], watch, reasons)
        self._incidents.open(record.device, message, record.offset)

    def forget(self, device: str, at: int = -1) -> None:
        if device in self._watches:
            self._incidents.end(device, "forgotten", at)

    @property
    def has_news(self) -> bool:
        return bool(self._incidents.changes)

    def take_changes(self) -> list[Change]:
        changes, self._incidents.changes = self._incidents.changes, []
        return changes

    def publish(self) -> list[Output]:
        outputs = self._budget.publish()
        if messages := [change.message for change in self.take_changes()]:
            keys, values = [message["device"].encode() for message in messages], list(map(orjson.dumps, messages))
            still_open = (value if m["state"] == "open" else None for m, value in zip(messages, values, strict=True))
            latest = dict(zip(keys, still_open, strict=True))
            outputs += [Output("alarms", keys, values), Output("open-alarms", [*latest], [*latest.values()])]
        return outputs

    def save(self) -> None:
        for part in (self._watches, self._readiness, self._budget):
            part.save()

    @property
    def unsaved_bytes(self) -> int:
        return self._watches.unsaved_bytes + len(self._incidents.changes) * _MESSAGE_BYTES

    def gauges(self) -> Iterator[Gauge]:
        phases = np.bincount(self._watches.array["phase"], minlength=WITHHELD + 1).tolist()
        yield ("open_alarms",), phases[OPEN]
        yield ("withheld_alarms",), phases[WITHHELD]
        if self:
            yield ("alarms_waiting_for_labels",), int(self._readiness.waiting)
            yield ("memory_bytes", "alarms"), self._watches.nbytes
            yield ("alarm_probability",), 1 / (1 + math.exp(-self._threshold))


def _logit(probability: float) -> float:
    return log_odds(np.array([probability], np.float32)).item()
