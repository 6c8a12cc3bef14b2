"""Generated fleets in which no record shows its fault by itself, since every device has its own normal."""

import math
import random
from collections.abc import Callable

from fleets_runs import Row
from series_runs import Series

START_SECONDS, HOUR_SECONDS = 1_700_006_400, 3600
Sensors = Callable[[int, bool], dict[str, float]]  # From a device's hour, and whether it has a fault.


def series_of(device: Callable[[random.Random], Sensors], seed: int, devices: int = 12, hours: int = 400) -> Series:
    """A record an hour from each device, labelled a day later. A fault lasts 6 hours, and 5% of the hours have one."""
    rng, rows, seconds = random.Random(seed), [], []
    sensors, fault_until = [device(rng) for _ in range(devices)], [0] * devices
    for hour in range(hours):
        for number in range(devices):
            if hour > 24 and rng.random() < 0.009:
                fault_until[number] = hour + 6
            faulty = hour < fault_until[number]
            rows.append(Row(f"pump-{number}", sensors[number](hour, faulty), "fault" if faulty else "ok"))
            seconds.append(START_SECONDS + hour * HOUR_SECONDS)
    return Series(rows, seconds, 24 * HOUR_SECONDS)


def own_levels(rng: random.Random) -> Sensors:
    """A fault raises any one of eight sensors."""
    levels, struck = [rng.uniform(20, 100) for _ in range(8)], [0]

    def read(_hour: int, faulty: bool) -> dict[str, float]:
        struck[0] = struck[0] if faulty else rng.randrange(8)
        return {f"x{at}": rng.gauss(level + 8 * (faulty and at == struck[0])) for at, level in enumerate(levels)}

    return read


def own_days(rng: random.Random) -> Sensors:
    """A fault is a load that would be normal at another hour."""
    level, phase = rng.uniform(20, 100), rng.random()

    def read(hour: int, faulty: bool) -> dict[str, float]:
        return {"load": rng.gauss(level + 10 * math.sin(math.tau * (hour / 24 + phase + faulty / 2)))}

    return read


def own_regimes(rng: random.Random) -> Sensors:
    """A fault is a shift that is small beside the jumps among four regimes."""
    regimes = [[rng.uniform(0, 200) for _ in range(6)] for _ in range(4)]

    def read(_hour: int, faulty: bool) -> dict[str, float]:
        return {f"x{at}": rng.gauss(level + 2.5 * faulty) for at, level in enumerate(rng.choice(regimes))}

    return read


DEVICES = (own_levels, own_days, own_regimes)
