"""What each feature looks like, and whether it is a feature at all."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import quoted
from ...learning.features.hashing import MAX_FEATURES, NUMBER, WORD, entries
from .sample import Record

_MIN_EVIDENCE, _MIN_OF_A_CLASS = 30, 5
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")

Column = dict[int, str | float]  # A feature's value in each record that has it.


class Feature(NamedTuple):
    """One row of the table of features that `doctor` prints."""

    name: str
    kind: str
    present: float
    values: str
    looks_like: str  # Empty for an ordinary feature.
    usable: bool  # False for one that surely teaches nothing.


def survey(records: Sequence[Record], labels: Sequence[str | None]) -> list[Feature]:
    """Describe each feature: first those that look like an id, a clock or the label, and then the commonest."""
    columns: dict[str, Column] = {}
    texts = set()
    for place, record in enumerate(records):
        for name, kind, value in entries(record.features):
            if name in columns or len(columns) < MAX_FEATURES:
                if kind == WORD:
                    texts.add(name)
                elif kind == NUMBER:
                    columns.setdefault(name, {})[place] = value
                else:  # A string that is a number too counts as that.
                    columns.setdefault(name, {}).setdefault(place, value)
    features, classes = [], Counter(label for label in labels if label is not None)
    for name, column in columns.items():
        kind, values = _describe(column, name in texts)
        suspicion = _suspicion(column, name in texts, records, labels, classes)
        usable = _is_usable(column, suspicion, len(records))
        features.append(Feature(name, kind, len(column) / len(records), values, suspicion, usable))
    return sorted(features, key=lambda feature: (not feature.looks_like, -feature.present, feature.name))


def _describe(column: Column, text: bool) -> tuple[str, str]:
    numbers = [value for value in column.values() if isinstance(value, float)]
    words = Counter(value for value in column.values() if isinstance(value, str))
    kinds, values = [], []
    if numbers:
        kinds.append("number")
        values.append(f"{min(numbers):.6g} to {max(numbers):.6g}")
    if words:
        kinds.append("text" if text else "category")
        values.append(f"{len(words):,} distinct, such as {quoted(words.most_common(1)[0][0])}")
    return " or ".join(kinds), "; ".join(values)


def _suspicion(
    column: Column, text: bool, records: Sequence[Record], labels: Sequence[str | None], classes: Counter[str]
) -> str:
    values = list(column.values())
    if _gives_label_away(column, labels, classes):
        return "a copy of the label"
    if len(values) < _MIN_EVIDENCE:
        return ""
    if all(map(_is_time, values)) or _only_rises(column, records):
        return "a clock or a counter"
    whole = all(isinstance(value, str) or value % 1 == 0 for value in values)
    if whole and not text and len(set(values)) >= 0.99 * len(values):
        return "an id"
    pairs = {(records[place].device, value) for place, value in column.items()}
    devices = {device for device, _ in pairs}
    if whole and _MIN_OF_A_CLASS <= len(devices) == len(pairs) == len(set(values)) <= len(values) / 2:
        return "the device's id"
    return ""


def _is_usable(column: Column, suspicion: str, records: int) -> bool:
    """Whether a feature could teach anything.

    A number that never repeats may be an amount, and one that only rises may be wear.
    """
    values = set(column.values())
    if suspicion == "an id":
        return not any(isinstance(value, str) for value in values)
    if suspicion == "a clock or a counter":
        return not all(_is_time(value) or (isinstance(value, float) and value % 1 == 0) for value in values)
    return suspicion != "the device's id" and not (len(values) == 1 and len(column) == records >= _MIN_EVIDENCE)


def _is_time(value: str | float) -> bool:
    """Whether it is ISO 8601, or an epoch from 2017 to 2049 in seconds, milli-, micro- or nanoseconds."""
    if isinstance(value, str):
        return bool(_DATE_AND_TIME.match(value))
    return any(1.5e9 < value / unit < 2.5e9 for unit in (1, 1e3, 1e6, 1e9))


def _only_rises(column: Column, records: Sequence[Record]) -> bool:
    runs = defaultdict(list)  # Order is known only within a partition.
    for place, value in column.items():
        if isinstance(value, float):
            runs[records[place].device, records[place].partition].append(value)
    rises = [after > before for run in runs.values() for before, after in itertools.pairwise(run) if after != before]
    return len(rises) >= _MIN_EVIDENCE and sum(rises) >= 0.97 * len(rises)


def _gives_label_away(column: Column, labels: Sequence[str | None], classes: Counter[str]) -> bool:
    """Whether its value, or merely its presence, tells nearly every label of every common class."""
    common = [label for label, count in classes.items() if count >= _MIN_OF_A_CLASS]
    if len(common) < 2 or classes.total() < _MIN_EVIDENCE:
        return False
    seen = [(value, label) for place, value in column.items() if (label := labels[place]) is not None]
    few = len({value for value, _ in seen}) <= 2 * len(classes)
    cells: defaultdict[object, Counter[str]] = defaultdict(Counter)
    for value, label in seen:
        cells[value if few else "present"][label] += 1
    cells[None] = classes - Counter(label for _, label in seen)
    told = Counter[str]()
    for cell in cells.values():
        told.update(dict(cell.most_common(1)))
    return all(told[label] >= 0.98 * classes[label] for label in common)
