"""What a device remembers of one number, and the features of its newest value.

Each of three forecasts has its own mean absolute error, by which a value's distance from it is divided: the long mean,
the daily cycle and an AR(1) model. Errors are clipped before they are learned, as in Huber's estimator, so a fault
stays unusual for long.
"""

import math
from typing import NamedTuple

from ..compiled.arrays import Doubles
from ..compiled.jit import inline_kernel
from . import derived as d
from .derived import coarsen, encode, octaves
from .state import HARMONICS, MAX_DISTANCE, REGIMES, Struct

FAST_RATE, RECENT_RATE, _STEP_RATE, SLOW_RATE = 0.4, 2 / 17, 2 / 9, 1 / 350
MAX_COUNT = 60_000
# In spreads. The sizes of changes are hardly clipped, or those of a number that is mostly 0 would fade to nothing.
_CLIP, _WIDE_CLIP, _UNCLIPPED_VALUES, _TINY = 3.0, 1000.0, 4, 1e-30
_MAX_SIGNAL, _STUCK = 50.0, 20.0  # A sensor counts as stuck once its changes are this many times smaller.
# A value this many spreads away is not learned. So many of those in a row, or of changes that much finer than the
# spread, show that the scale is wrong: a unit has changed, or the first values were wild.
_WILD_SPREADS, _MAX_STRAYS = 1e5, 64
_YOUNG_VALUES, _YOUNG_FINENESS, _YOUNG_MAX_STRAYS = 32, 100.0, 8
_MAX_ORIGIN_SPREADS = 64


class Clock(NamedTuple):
    """A record's time, as the daily cycle needs it. All are 0 without a clock."""

    harmonics: Doubles  # The cosine and sine of each.
    rate: float  # How much of the cycle's memory has passed since the device's last record.


@inline_kernel
def ratio(distance: float, spread: float) -> float:
    return min(max(distance / (spread + _TINY), -1e6), 1e6)


@inline_kernel
def clipped(error: float, spread: float, count: int, clip: float) -> float:
    return min(max(error, -clip * spread), clip * spread) if spread > _TINY and count > _UNCLIPPED_VALUES else error


@inline_kernel
def signal(score: float) -> float:
    """What one number adds to the sum of squares of a signal."""
    return octaves(min(abs(score), _MAX_SIGNAL)) ** 2


@inline_kernel
def _restart(number: Struct, value: float) -> None:
    number.origin, number.values, number.strays = value, 0, 0
    number.last = number.fast = number.recent = number.usual = number.daily_mean = number.change = 0.0
    number.spread = number.cycle_spread = number.regime_spread = number.noise = number.recent_step = 0.0
    number.persistence = number.regime_drift = number.step = 0.0
    for at in range(REGIMES):
        number.centres[at] = 0.0
    for at in range(2 * HARMONICS):
        number.cycle[at] = 0.0


@inline_kernel
def _move_origin(number: Struct) -> None:
    origin = number.origin + number.usual
    shift, number.origin = origin - number.origin, origin
    number.last -= shift
    number.fast -= shift
    number.recent -= shift
    number.usual -= shift
    number.daily_mean -= shift
    for at in range(REGIMES):
        number.centres[at] = min(max(number.centres[at] - shift, -MAX_DISTANCE), MAX_DISTANCE)


@inline_kernel
def admit(number: Struct, value: float) -> bool:
    """Whether to learn a value. It starts the number afresh if that is new, or if its scale has proved wrong."""
    if abs(number.usual) > _MAX_ORIGIN_SPREADS * number.spread:
        _move_origin(number)
    young, level = number.values <= _YOUNG_VALUES, value - number.origin
    fineness = _YOUNG_FINENESS if young else _WILD_SPREADS
    wild = abs(level) > MAX_DISTANCE or _TINY < _WILD_SPREADS * max(number.spread, number.step) < abs(
        level - number.usual
    )
    change = abs(level - number.last)
    moved = change > 1e-6 * abs(level)  # A finer change is lost in rounding, but is no larger than the value itself.
    if wild or 0 < fineness * (change if moved else abs(value)) < number.spread:
        number.strays = min(number.strays + 1, _MAX_STRAYS)
    elif moved:
        number.strays = 0
    if not number.values or number.strays >= (_YOUNG_MAX_STRAYS if young else _MAX_STRAYS):
        _restart(number, value)
        return True
    return not wild


class _Reading(NamedTuple):
    """A value against what its number had learned, and the short means with that value in them."""

    level: float
    change: float
    fast: float
    recent: float
    recent_step: float
    error: float
    cycle_error: float
    surprise: float  # The error of the AR(1) model.


@inline_kernel
def read(number: Struct, level: float, learns: bool, clock: Clock) -> _Reading:
    """A missing value comes as the last one, and moves nothing."""
    moved, least_rate = learns or level != number.last, 1 / (number.values + 1)
    change, error, cycle_error = (
        level - number.last if moved else number.change,
        level - number.usual,
        level - number.daily_mean,
    )
    for at in range(2 * HARMONICS):
        cycle_error -= number.cycle[at] * clock.harmonics[at]
    return _Reading(
        level,
        change,
        number.fast + moved * max(FAST_RATE, least_rate) * (level - number.fast),
        number.recent + moved * max(RECENT_RATE, least_rate) * (level - number.recent),
        number.recent_step + moved * max(_STEP_RATE, least_rate) * (abs(change) - number.recent_step),
        error,
        cycle_error,
        moved * (error - number.persistence * (number.last - number.usual)),
    )


@inline_kernel
def describe(number: Struct, reading: _Reading, first: Struct, second: Struct, signals: Doubles) -> None:
    """Write a value's two groups of features, all but those of its regime, and add to the record's signals."""
    spread, usual, over_recent = number.spread, number.origin + number.usual, reading.level - number.recent
    from_usual, trend = ratio(reading.error, spread), ratio(reading.recent - number.usual, spread)
    from_cycle, surprise = ratio(reading.cycle_error, number.cycle_spread), ratio(reading.surprise, number.noise)
    restlessness = ratio(reading.recent_step, number.step)
    first.level, first.coarse = _as_single(number.origin + reading.fast), coarsen(reading.change)
    first.codes[d.FROM_USUAL] = encode(from_usual)
    first.codes[d.FROM_RECENT] = encode(ratio(over_recent, spread))
    first.codes[d.OVER_USUAL] = encode(d.SHARE_SCALE * ratio(reading.error, abs(usual)))
    first.codes[d.TREND] = encode(trend)
    first.codes[d.FROM_CYCLE] = encode(from_cycle)
    second.level, second.coarse = _as_single(usual), coarsen(number.noise)
    second.codes[d.PREVIOUS_CHANGE] = encode(ratio(number.change, number.noise))
    second.codes[d.OVER_RECENT] = encode(d.SHARE_SCALE * ratio(over_recent, abs(number.origin + number.recent)))
    second.codes[d.SHORT_TREND] = encode(ratio(reading.fast - reading.recent, spread))
    second.codes[d.RESTLESSNESS] = encode(restlessness)
    second.codes[d.SURPRISE] = encode(surprise)
    signals[d.USUAL_SIGNAL] += signal(from_usual)
    signals[d.TREND_SIGNAL] += signal(trend)
    signals[d.CYCLE_SIGNAL] += signal(from_cycle)
    signals[d.SURPRISE_SIGNAL] += signal(surprise)
    if number.step > _TINY:  # By its logarithm, a stuck sensor is as unusual as a restless one.
        signals[d.RESTLESS_SIGNAL] += signal(math.log(2) * (octaves(_STUCK * restlessness) - math.log2(_STUCK)))


@inline_kernel
def learn(number: Struct, reading: _Reading, clock: Clock) -> None:
    count, spread, earlier_error = min(number.values + 1, MAX_COUNT), number.spread, number.last - number.usual
    mean_rate, error_rate = max(SLOW_RATE, 1 / count), max(SLOW_RATE, 1 / max(count - 1, 1))
    number.values, number.last, number.change = count, reading.level, reading.change
    number.fast, number.recent, number.recent_step = reading.fast, reading.recent, reading.recent_step

    error = clipped(reading.error, spread, count, _CLIP)
    number.usual += mean_rate * error
    number.spread += error_rate * (abs(error) - spread)
    number.step += error_rate * (abs(clipped(reading.change, number.step, count, _WIDE_CLIP)) - number.step)
    number.noise += error_rate * (abs(clipped(reading.surprise, number.noise, count, _WIDE_CLIP)) - number.noise)

    # Normalised least mean squares, with a bounded step.
    gradient = reading.surprise * earlier_error / (1.5 * spread * spread + 0.1 * earlier_error * earlier_error + 1e-200)
    persistence = number.persistence + min(2 * error_rate, 0.1) * min(max(gradient, -4.0), 4.0)
    number.persistence = min(max(persistence, -1.0), 1.0)

    error = clipped(reading.cycle_error, number.cycle_spread, count, _CLIP)
    number.cycle_spread += error_rate * (abs(error) - number.cycle_spread)
    number.daily_mean += max(clock.rate or SLOW_RATE, 1 / count) * error
    for at in range(2 * HARMONICS):
        number.cycle[at] += 2 * clock.rate * error * clock.harmonics[at]


@inline_kernel
def _as_single(value: float) -> float:
    return min(max(value, -d.MAX_LEVEL), d.MAX_LEVEL)
