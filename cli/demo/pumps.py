"""A generated fleet of pumps that wear out and are repaired. Each has its own normal, and labels are few and late."""

import random
from collections import deque
from typing import Any, NamedTuple

import orjson

PUMPS, LABEL_SHARE, LABEL_DELAY_SECONDS = 200, 0.2, 10
# A pump runs well for most of its life. Then it wears, ever faster, and is faulty for the last part of that.
LIFE_SECONDS, _WEAR_SECONDS, FAULT_SECONDS = (150, 250), 32, 16
_WILD_READING_SHARE, _MISHAP_SECONDS = 0.01, 15

# Each sensor's mean over the fleet, and its noise. The rest is in units of that noise.
_SENSORS = {
    "temperature": (60, 1.5),
    "current": (14, 0.4),
    "vibration": (4, 0.2),
    "flow": (120, 3),
    "pressure": (6, 0.15),
}
_SPREAD_OF_PUMPS, _FULL_WEAR = 3.0, 10.0
_MODES = {"eco": {"flow": -3, "current": -2}, "normal": {}, "boost": {"flow": 3, "current": 2}}
_FAILURES = (
    {"temperature": 1, "current": 0.5},  # A failing motor.
    {"vibration": 1, "temperature": 0.3},  # A worn bearing.
    {"flow": -1, "pressure": 0.5},  # A clog.
    {"pressure": -1},  # A leaking seal.
)


class Sent(NamedTuple):
    device: str
    value: bytes | None
    id: str = ""  # These two are of a record only.
    truth: str = ""


class Pump:
    """It follows the clock that it is given, so a later run carries on where an earlier one would have been."""

    def __init__(self, number: int) -> None:
        chance, self._number, self.name = random.Random(number), number, f"pump-{number + 1:03}"
        self._normal = {sensor: chance.gauss(0, _SPREAD_OF_PUMPS) for sensor in _SENSORS}
        self._life_seconds, self._born_seconds = chance.uniform(*LIFE_SECONDS), chance.uniform(-1000, 0)

    def read(self, now_seconds: float, chance: random.Random) -> tuple[dict[str, Any], str]:
        """Its features and its true class. After each repair it fails in another way."""
        repairs, age_seconds = divmod(now_seconds - self._born_seconds, self._life_seconds)
        left_seconds, failure = (
            self._life_seconds - age_seconds,
            _FAILURES[int(self._number + repairs) % len(_FAILURES)],
        )
        wear = _FULL_WEAR * max(1 - left_seconds / _WEAR_SECONDS, 0) ** 2
        features: dict[str, Any] = {"mode": (mode := chance.choice(list(_MODES)))}
        for sensor, (mean, noise) in _SENSORS.items():
            error = chance.gauss(0, 4 if chance.random() < _WILD_READING_SHARE else 1)
            level = self._normal[sensor] + _MODES[mode].get(sensor, 0) + wear * failure.get(sensor, 0)
            features[sensor] = round(mean + noise * (level + error), 2)
        return features, "fault" if left_seconds < FAULT_SECONDS else "ok"


class Pumps:
    def __init__(self, seed: int) -> None:
        self._random, self._seed, self._records = random.Random(seed), seed, 0
        self._pumps, self._labels = list(map(Pump, range(PUMPS))), deque[tuple[float, Sent]]()
        self._mishaps, self._next_mishap_seconds = 0, 0.0

    def messages(self, now_seconds: float, records: int) -> list[Sent]:
        """New records, the labels that are due, and now and then a mishap."""
        sent = [self._record(now_seconds) for _ in range(records)]
        while self._labels and self._labels[0][0] <= now_seconds:
            sent.append(self._labels.popleft()[1])
        if now_seconds >= self._next_mishap_seconds:
            self._next_mishap_seconds = now_seconds + _MISHAP_SECONDS
            sent.append(self._mishap())
        return sent

    def _record(self, now_seconds: float) -> Sent:
        pump, self._records = self._pumps[self._records % PUMPS], self._records + 1
        (features, truth), id_ = pump.read(now_seconds, self._random), f"{self._seed:x}-{self._records}"
        if self._random.random() < LABEL_SHARE:
            label = Sent(pump.name, orjson.dumps({"id": id_, "label": truth}))
            self._labels.append((now_seconds + LABEL_DELAY_SECONDS, label))
        return Sent(pump.name, orjson.dumps({"id": id_, "features": features}), id_, truth)

    def _mishap(self) -> Sent:
        """In turn: a message cut short, a pump that is forgotten, and a label for no record."""
        device, self._mishaps = self._random.choice(self._pumps).name, self._mishaps + 1
        values = b'{"id": "unheard-of", "label": "ok"}', b'{"features": {"temperature": 6', None
        return Sent(device, values[self._mishaps % len(values)])
