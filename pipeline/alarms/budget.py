"""A budget of alarms a day for the whole fleet. Days are those of the records' own times, in UTC.

Two things keep to it. The threshold is set so that a little fewer incidents are expected than the budget allows, which
spends it on the likeliest. And a count of each day's alarms stops them at the limit. Both need the whole fleet's
figures, so each partition shares its own on the models topic, in the transaction that sends its alarms.
"""

import heapq
import math
import re
import weakref
from collections.abc import Mapping

from ...errors import CorruptError
from ...serializers.alarms import MAX_BUDGET_DAYS, Day, dump_spending, load_spending
from ..devices.rows import ALARM_BUDGET_KEY
from ..stages.protocol import KeyValueStore, Output
from .rule import MAX_LOG_ODDS

DAY_MS = 86_400_000
BUDGET_PREFIX = "budget/"
# The threshold comes from so many earlier days, each of which weighs this much of the next.
_RECENT_DAYS, _KEPT_PER_DAY = 28, 0.85
_NOTHING = Day(0, 0, 0.0)


class FleetSpending:
    """What a worker knows of every partition's spending. That of its own partitions is always up to date."""

    def __init__(self) -> None:
        self.published: Mapping[int, Mapping[int, Day]] = {}  # Replaced whole, by the thread that reads the topic.
        self.own: weakref.WeakValueDictionary[int, Budget] = weakref.WeakValueDictionary()

    def receive(self, key: str, value: bytes | None) -> None:
        if not (found := re.fullmatch(BUDGET_PREFIX + "([0-9]{1,4})", key)):
            raise CorruptError("its key names no partition")
        self.published = {**self.published, int(found[1]): load_spending(value) if value else {}}


class Budget:
    """One partition's part."""

    def __init__(self, fleet: FleetSpending, partition: int, partitions: int, table: KeyValueStore) -> None:
        self._fleet, self._partition, self._partitions, self._table = fleet, partition, partitions, table
        self.days = load_spending(row) if (row := table.get(ALARM_BUDGET_KEY)) else {}
        self._unpublished = self._unsaved = False
        fleet.own[partition] = self

    def _ledgers(self) -> list[Mapping[int, Day]]:
        ledgers = {**self._fleet.published, **{partition: own.days for partition, own in self._fleet.own.items()}}
        return [days for partition, days in ledgers.items() if days and partition < self._partitions]

    def has_room(self, day: int, per_day: int) -> bool:
        """Until the other workers can know of its alarms, a worker takes only its share of what is left."""
        published, own = self._fleet.published, dict(self._fleet.own)
        spent = sum(days.get(day, _NOTHING).opened for days in self._ledgers())
        unknown = sum(
            max(budget.days.get(day, _NOTHING).opened - published.get(partition, {}).get(day, _NOTHING).opened, 0)
            for partition, budget in own.items()
        )
        return unknown < (per_day - spent + unknown) * len(own) / self._partitions

    def threshold(self, day: int, per_day: int, first: float, least: float) -> float:
        """In log odds. It is `first` until a day has passed, and never below `least`.

        It supposes that incidents grow rarer as the odds that are asked of them grow. Where that is not so, it still
        settles at the right threshold, only more slowly.
        """
        if day in self.days:
            return self.days[day].threshold
        ledgers, wanted, exposure, days_weight = self._ledgers(), 0.0, 0.0, 0.0
        reached = [max(days) for days in ledgers]
        recent = heapq.nlargest(_RECENT_DAYS, filter(day.__gt__, set[int]().union(*ledgers)))
        # A large budget shows its rate in one day, and a small one needs weeks.
        kept, target = _KEPT_PER_DAY ** math.sqrt(per_day), per_day - math.sqrt(per_day) / 2
        for age, earlier in enumerate(recent):
            entries = [days[earlier] for days in ledgers if earlier in days]
            weight = kept**age
            # In a backlog, some partitions have yet to come to that day.
            heard = weight * sum(latest >= earlier for latest in reached) / len(ledgers)
            wanted += weight * sum(entry.wanted for entry in entries)
            exposure += heard * sum(math.exp(-entry.threshold) for entry in entries) / len(entries)
            days_weight += heard
        if not recent:
            return first
        # Half an incident more on each side keeps a day with none from saying too much.
        ratio = (wanted + 0.5) / (target * days_weight + 0.5)
        return min(max(math.log(ratio * days_weight / exposure), least), MAX_LOG_ODDS - 1)

    def begin(self, day: int, threshold: float) -> None:
        """Note a day on which there were records."""
        if day not in self.days:
            if len(self.days) >= MAX_BUDGET_DAYS:
                del self.days[max(self.days, key=lambda other: abs(other - day))]
            self._set(day, Day(0, 0, threshold))

    def spend(self, day: int, opened: int, wanted: int) -> None:
        before = self.days[day]
        self._set(day, Day(before.opened + opened, before.wanted + wanted, before.threshold))

    def _set(self, day: int, entry: Day) -> None:
        self.days[day], self._unpublished, self._unsaved = entry, True, True

    def publish(self) -> list[Output]:
        if not self._unpublished:
            return []
        self._unpublished = False
        return [Output("models", [f"{BUDGET_PREFIX}{self._partition}".encode()], [dump_spending(self.days)])]

    def save(self) -> None:
        if self._unsaved:
            self._table.put(ALARM_BUDGET_KEY, dump_spending(self.days))
            self._unsaved = False
