"""A generated fleet of pumps. Faults are rare, labels are few and late, and each pump changes how it fails."""

import random
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

PUMPS, LABEL_SHARE, LABEL_DELAY_SECONDS, DRIFT_SECONDS = 200, 0.2, 3, 240
_WRONG_READING_SHARE = 0.03  # Sensors are noisy, and now and then far out, so no model can be perfect.
_MISHAP_SECONDS = 15
_CLOG_EVERY, _CLOG_SECONDS = 50, 40  # A sudden drift: in turn, one pump in 50 fails at any low flow.

# The ways to fail. Readings are in standard deviations, and each rule holds for about 8 in 100.
_FAILURES: tuple[Callable[[dict[str, float], str], bool], ...] = (
    lambda z, mode: z["temperature"] + 0.5 * z["current"] > 1.55,  # Overheating.
    lambda z, mode: z["vibration"] > 1.4,  # A worn bearing.
    lambda z, mode: z["flow"] - z["pressure"] > 2,  # Cavitation.
    lambda z, mode: mode == "boost" and z["pressure"] > 0.7,  # A leaking seal.
)
_UNITS = {"temperature": (60, 8), "current": (14, 2), "vibration": (4, 0.9), "flow": (120, 15), "pressure": (6, 0.7)}


class Sent(NamedTuple):
    device: str
    value: bytes | None
    id: str = ""  # These two are of a record only.
    truth: str = ""


class Pumps:
    """Drift follows the clock that it is given, so a later run carries on where an earlier one would have been."""

    def __init__(self, seed: int) -> None:
        self._random, self._seed, self._records = random.Random(seed), seed, 0
        self._labels: deque[tuple[float, Sent]] = deque()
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
        chance, pump = self._random, self._random.randrange(PUMPS)
        z, mode = {name: chance.gauss() for name in _UNITS}, chance.choice(("eco", "normal", "boost"))
        clogged = (pump - int(now_seconds / _CLOG_SECONDS)) % _CLOG_EVERY == 0 and z["flow"] < 0
        truth = "fault" if clogged or _FAILURES[failure_of(pump, now_seconds)](z, mode) else "ok"
        features: dict[str, Any] = {"mode": mode}
        for name, (mean, spread) in _UNITS.items():
            error = chance.gauss(0, 1 if chance.random() < _WRONG_READING_SHARE else 0.1)
            features[name] = round(mean + spread * (z[name] + error), 2)
        self._records += 1
        device, id_ = _name(pump), f"{self._seed:x}-{self._records}"
        if chance.random() < LABEL_SHARE:
            label = Sent(device, orjson.dumps({"id": id_, "label": truth}))
            self._labels.append((now_seconds + LABEL_DELAY_SECONDS, label))
        return Sent(device, orjson.dumps({"id": id_, "features": features}), id_, truth)

    def _mishap(self) -> Sent:
        """In turn: a message cut short, a pump replaced by a new one, and a label for no record."""
        device, self._mishaps = _name(self._random.randrange(PUMPS)), self._mishaps + 1
        values = b'{"id": "unheard-of", "label": "ok"}', b'{"features": {"temperature": 6', None
        return Sent(device, values[self._mishaps % len(values)])


def failure_of(pump: int, now_seconds: float) -> int:
    """Pumps take turns to move on to another way of failing."""
    return (pump + int(now_seconds / DRIFT_SECONDS + pump / PUMPS)) % len(_FAILURES)


def _name(pump: int) -> str:
    return f"pump-{pump + 1:03}"
