"""Which classes raise alarms, and whether the fleet has had enough labels to be believed about them."""

import numpy as np
import orjson

from ...learning.labels import class_key
from ...learning.partition.model import PartitionModel
from ...serializers.alarms import dump_rule, load_rule
from ..devices.rows import ALARM_RULE_KEY
from ..options import AlarmOptions, Options
from ..stages.protocol import KeyValueStore

# Of a class before it raises alarms, and of all those that raise none.
MIN_ALARM_LABELS, MIN_FINE_LABELS = 5, 20


class AlarmClasses:
    """Tells the labels that name an incident from those that say that a device is fine."""

    def __init__(self, options: Options, rule: AlarmOptions) -> None:
        self._exact = exact = options.learning.exact_labels
        self._named = frozenset(class_key(name, exact) for name in rule.alarm_on)
        assumed = options.join.assume_label
        self._all_but = class_key(assumed, exact) if assumed and not self._named else None

    def __bool__(self) -> bool:
        return bool(self._named) or self._all_but is not None

    def __contains__(self, label: str) -> bool:
        key = self.key(label)
        return key in self._named if self._all_but is None else key != self._all_but

    def __str__(self) -> str:
        return orjson.dumps((sorted(self._named), self._all_but)).decode() if self else ""

    def key(self, label: str) -> str:
        return class_key(label, self._exact)


class Readiness:
    """The classes that have had enough labels. Counts fade, so a class that once had them is remembered."""

    def __init__(self, table: KeyValueStore) -> None:
        self._table, self._saved = table, table.get(ALARM_RULE_KEY)
        self._setting, self._ready = load_rule(self._saved) if self._saved else ("", set[str]())
        self.share = 0.0  # Of the labels, those of classes that raise alarms.

    def use(self, classes: AlarmClasses) -> bool:
        """Returns whether they differ from those before."""
        before, self._classes, self._setting = self._setting, classes, str(classes)
        self._ready = {key for key in self._ready if key in classes}
        return before != self._setting

    def update(self, model: PartitionModel) -> None:
        """Call before the model answers a batch, whose own labels come too late to vouch for its answers."""
        classes, counts = self._classes, np.maximum(model.borrowing.counts, model.state.class_counts).tolist()
        alarming = {name: count for name, count in zip(model.classes.names, counts, strict=True) if name in classes}
        if round(sum(counts) - sum(alarming.values())) >= MIN_FINE_LABELS:
            self._ready |= {classes.key(name) for name, count in alarming.items() if round(count) >= MIN_ALARM_LABELS}
        self.share = sum(alarming.values()) / max(sum(counts), 1)

    def columns(self, names: list[str]) -> list[int]:
        """The places of the classes that are ready."""
        return [column for column, name in enumerate(names) if self._classes.key(name) in self._ready]

    @property
    def waiting(self) -> bool:
        return bool(self._classes) and not self._ready

    def save(self) -> None:
        if (row := dump_rule(self._setting, self._ready) if self._setting else None) != self._saved:
            self._table.put(ALARM_RULE_KEY, row)
            self._saved = row
