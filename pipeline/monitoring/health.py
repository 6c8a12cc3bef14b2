"""A worker's verdict on its input, from the sampled devices of all its partitions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ...errors import quoted
from ...learning.fleet.snapshots import SharedModels
from ..stages.protocol import Gauge
from .profiler import Fault, InputProfiler, Observation
from .reliance import Reliance

MAX_BROKEN_FEATURES = 32
# A feature is broken from this share of the devices that send it, and mended below the second.
_BROKEN_SHARE, _MENDED_SHARE = 2 / 3, 1 / 3
_MIN_DEVICES, _MIN_SURPRISE = 3, 100.0
_TOLD: dict[Fault, str] = {
    "missing": "has vanished from",
    "type": "has changed between number and text on",
    "stuck": "is stuck at one value on",
}
_log = logging.getLogger(__name__)


class InputHealth:
    def __init__(self) -> None:
        self.broken: dict[str, Fault] = {}

    def review(self, profilers: Iterable[InputProfiler], shared: SharedModels) -> None:
        """Judge every feature again, and log what has changed."""
        by_feature = defaultdict[str, list[Observation]](list)
        for profiler in profilers:
            for observation in profiler.observations():
                by_feature[observation.feature].append(observation)
        # In a deployment of one or two devices, those are the fleet.
        min_devices = min(_MIN_DEVICES, max(map(len, by_feature.values()), default=0))
        departures = {
            name: faulty
            for name, observations in by_feature.items()
            if (faulty := [each for each in observations if each.fault])
            and self._is_fleet_wide(name, faulty, len(observations), min_devices)
        }
        weight = Reliance(shared).of if departures else lambda _: 0.0
        names = sorted(filter(weight, departures), key=lambda name: (name not in self.broken, -weight(name), name))
        broken: dict[str, Fault] = {}
        for name in names[:MAX_BROKEN_FEATURES]:
            faults = Counter[Fault](each.fault for each in departures[name] if each.fault)
            broken[name] = fault = max(faults, key=lambda each: (faults[each], each == self.broken.get(name)))
            if fault != self.broken.get(name):
                told = "The feature %s %s %d of the %d sampled devices that sent it. The models rely on it, so "
                counts = len(departures[name]), len(by_feature[name])
                _log.warning(told + "answers may be wrong; check its producer", quoted(name), _TOLD[fault], *counts)
        for name in sorted(self.broken.keys() - broken.keys()):
            _log.info("The feature %s no longer counts as broken", quoted(name))
        self.broken = broken

    def _is_fleet_wide(self, name: str, faulty: list[Observation], senders: int, min_devices: int) -> bool:
        if name in self.broken:
            return len(faulty) >= _MENDED_SHARE * senders
        enough = len(faulty) >= max(_BROKEN_SHARE * senders, min_devices)
        return enough and sum(each.surprise for each in faulty) >= _MIN_SURPRISE

    def gauges(self) -> Iterator[Gauge]:
        for name, fault in self.broken.items():
            yield ("broken_feature", name, fault), 1
