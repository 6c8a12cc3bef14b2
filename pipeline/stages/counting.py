"""Counters that are keyed by a class. Classes give way to others, so their names have no end."""

from .protocol import Counters

MAX_COUNTERS, OTHER_CLASSES = 4096, "(other)"


def count_class(counters: Counters, metric: str, label: str | None, detail: str, count: int = 1) -> None:
    """Add to a class's counter. A label that is no class, or that is new once the counters are full, is "(other)"."""
    if label is None or ((metric, label, detail) not in counters and len(counters) >= MAX_COUNTERS):
        label = OTHER_CLASSES
    counters[metric, label, detail] += count
