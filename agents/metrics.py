"""A worker's tally and gauges, in Prometheus's text format."""

import itertools
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

import psutil
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from ..pipeline.stages.counting import OTHER_CLASSES
from ..pipeline.stages.protocol import Counters, Gauge
from .catalogue import CATALOGUE, PREFIX

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
MAX_CLASS_SERIES = 256
RECENT_LABELS = 2000
# Each class has a window of its own, since a rare one may have no label at all among the last few thousand.
RECENT_CLASS_LABELS = 200

Series = dict[tuple[str, ...], float]


class RecentShare:
    """The share of right answers over the fewest latest readings that hold `size` labels."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._readings: deque[tuple[float, float]] = deque([(0, 0)])

    def read(self, right: float, scored: float) -> float:
        """Take the running totals, of which `scored` is above zero. Corrections can lower them."""
        readings = self._readings
        while readings and readings[-1][1] >= scored:
            readings.pop()
        readings += [(right, scored)] if readings else [(0, 0), (right, scored)]
        while scored - readings[1][1] >= self._size:
            readings.popleft()
        return min(max((right - readings[0][0]) / (scored - readings[0][1]), 0), 1)


class Metrics(Collector):
    """What the catalogue lacks is left out: that slip is for a test to catch, and must not stop a worker."""

    def __init__(self, counters: Counters, gauges: Callable[[], Iterable[Gauge]]) -> None:
        self._counters, self._gauges = counters, gauges
        self._classes: set[str] = set()
        self._accuracy = RecentShare(RECENT_LABELS)
        self._recalls: defaultdict[str, RecentShare] = defaultdict(lambda: RecentShare(RECENT_CLASS_LABELS))

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        # A copy, because other threads count too.
        found = self._combine([*dict(self._counters).items(), *self._gauges(), *_process_gauges()])
        found |= self._scores(found["scored_total"], found["scores_withdrawn_total"])
        for name, metric in CATALOGUE.items():
            counter = name.endswith("_total")
            kind = CounterMetricFamily if counter else GaugeMetricFamily
            family = kind(PREFIX + name, metric.about, labels=list(metric.labels))
            series = _zeros(name, found[name]) | found[name] if counter else found[name]
            for labels, value in sorted(series.items()):
                family.add_metric(labels, value)
            yield family

    def _combine(self, readings: Iterable[Gauge]) -> dict[str, Series]:
        parts: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
        for (name, *values), reading in readings:
            if name in CATALOGUE and len(values) == len(labels := CATALOGUE[name].labels):
                pairs = zip(labels, values, strict=True)
                parts[name, *(self._bounded(v) if label == "class" else v for label, v in pairs)].append(reading)
        found: dict[str, Series] = {name: {} for name in CATALOGUE}
        for (name, *values), part in parts.items():
            found[name][tuple(values)] = CATALOGUE[name].combine(part)
        return found

    def _bounded(self, label: str) -> str:
        if len(self._classes) < MAX_CLASS_SERIES:
            self._classes.add(label)
        return label if label in self._classes else OTHER_CLASSES

    def _scores(self, counts: Series, withdrawn: Series) -> dict[str, Series]:
        right, scored = Counter(), Counter()
        for label, outcome in counts.keys() | withdrawn.keys():
            count = int(counts.get((label, outcome), 0) - withdrawn.get((label, outcome), 0))
            scored[label] += count
            right[label] += count * (outcome == "right")
        if not (recalls := {(c,): self._recalls[c].read(right[c], total) for c, total in (+scored).items()}):
            return {}
        return {
            "accuracy": {(): self._accuracy.read(right.total(), max(scored.total(), 1))},
            "balanced_accuracy": {(): statistics.fmean(recalls.values())},
            "recall": {**recalls},
        }


def _process_gauges() -> list[Gauge]:
    resident_bytes = psutil.Process().memory_info().rss
    return [(("memory_bytes", "process"), resident_bytes), (("cpu_seconds_total",), time.process_time())]


def _zeros(name: str, series: Series) -> Series:
    """Every combination of the label values known or seen, so that a ratio never lacks its numerator."""
    known = CATALOGUE[name].labels.values()
    values = [{*listed, *(labels[place] for labels in series)} for place, listed in enumerate(known)]
    return dict.fromkeys(itertools.product(*values), 0)
