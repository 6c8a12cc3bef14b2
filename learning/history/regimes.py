"""A device's operating regimes, such as idle and full load, found by sequential k-means.

Where a machine jumps between regimes, its wear hides in the small distance of each number from its regime's centre.
A record far from every centre gets one of its own, and the two nearest centres merge to make room.
"""

from typing import Any

from numpy.typing import NDArray

from ..compiled.arrays import Doubles
from ..compiled.jit import as_int64, inline_kernel
from . import derived as d
from .derived import encode
from .numbers import MAX_COUNT, SLOW_RATE, clipped, ratio, signal
from .scratch import HistoryScratch
from .state import REGIMES, Struct

_MAX_SPREADS = 10.0  # That one number may add to a distance.
_FAR_FROM_USUAL, _FAR_FROM_NEAREST_PAIR, _SETTLING_RECORDS = 1.5, 2.0, 4 * REGIMES
ESTABLISHED_SHARE, ESTABLISHED_RECORDS = 0.04, 64
_MIN_CENTRE_RATE, _DRIFT_RATE, _CLIP = 0.01, 0.15, 6.0


@inline_kernel
def _nearest(numbers: NDArray[Any], levels: Doubles, among: int, distances: Doubles) -> int:
    """The nearest to `levels` of the first few centres, or -1. Writes every centre's distance."""
    for regime in range(REGIMES):
        distances[regime] = 0.0
    for at in range(len(numbers)):
        centres, level, scale = numbers[at].centres, levels[at], 1 / (numbers[at].spread + 1e-30)
        for regime in range(REGIMES):
            distances[regime] += min(abs(level - centres[regime]) * scale, _MAX_SPREADS)
    nearest = -1
    for regime in range(among):
        if nearest < 0 or distances[regime] < distances[nearest]:
            nearest = regime
    return nearest


@inline_kernel
def _free_a_centre(head: Struct, numbers: NDArray[Any], distance: float, centre: Doubles, distances: Doubles) -> int:
    """Merge the two nearest centres if they are much nearer than `distance`. Returns the one set free, or -1."""
    freed, kept, least = -1, -1, distance / _FAR_FROM_NEAREST_PAIR
    for regime in range(1, REGIMES):
        for at in range(len(numbers)):
            centre[at] = numbers[at].centres[regime]
        other = _nearest(numbers, centre, regime, distances)
        if distances[other] < least:
            freed, kept, least = regime, other, distances[other]
    if freed >= 0:
        records = head.regime_records
        records[kept] = min(records[kept] + records[freed], MAX_COUNT)
        for at in range(len(numbers)):
            centres = numbers[at].centres
            centres[kept] += records[freed] / max(records[kept], 1) * (centres[freed] - centres[kept])
    return freed


@inline_kernel
def _nearest_established(head: Struct, nearest: int, distances: Doubles) -> int:
    """The nearest centre that has had many records, so that one which a fault has just made does not hide the fault."""
    records, min_records = head.regime_records, min(ESTABLISHED_SHARE * head.records, ESTABLISHED_RECORDS)
    for regime in range(as_int64(head.regimes)):
        if records[regime] >= min_records and (
            records[nearest] < min_records or distances[regime] < distances[nearest]
        ):
            nearest = regime
    return nearest


@inline_kernel
def follow_regimes(head: Struct, numbers: NDArray[Any], scratch: HistoryScratch) -> None:
    """Write each number's distance and drift from the centres, add to the signals, and learn the record."""
    (levels, learns, groups, signals, _, distances, errors, centre), fresh = scratch, -1
    nearest = max(_nearest(numbers, levels, as_int64(head.regimes), distances), 0)
    distance, established = distances[nearest], _nearest_established(head, nearest, distances)
    for at in range(len(numbers)):
        errors[at, 0], errors[at, 1] = (
            levels[at] - numbers[at].centres[nearest],
            levels[at] - numbers[at].centres[established],
        )
    compared = head.regimes == REGIMES
    if not compared:
        fresh = as_int64(head.regimes)
        head.regimes += 1
    elif distance > _FAR_FROM_USUAL * head.regime_distance:
        fresh = _free_a_centre(head, numbers, distance, centre, distances)
        # A young device is still meeting its regimes, and their distances are no measure of its noise.
        compared = fresh < 0 or head.records > _SETTLING_RECORDS
    if compared:
        head.regime_matches = min(head.regime_matches + 1, MAX_COUNT)
        head.regime_distance += max(SLOW_RATE, 1 / head.regime_matches) * (distance - head.regime_distance)
    regime = nearest if fresh < 0 else fresh
    head.regime_records[regime] = min(head.regime_records[regime] + 1, MAX_COUNT) if fresh < 0 else 1
    centre_rate = max(_MIN_CENTRE_RATE, 1 / head.regime_records[regime])
    for at in range(len(numbers)):
        number, novelty, error = numbers[at], compared * errors[at, 0], compared * errors[at, 1]
        count, spread = max(min(head.regime_matches, number.values), 1), number.regime_spread
        if learns[at] or fresh >= 0:
            number.centres[regime] += centre_rate * (number.last - number.centres[regime])
        if compared and learns[at]:
            number.regime_drift += _DRIFT_RATE * (clipped(error, spread, count, _CLIP) - number.regime_drift)
            number.regime_spread += max(SLOW_RATE, 1 / count) * (abs(clipped(novelty, spread, count, _CLIP)) - spread)
        novelty, drift = ratio(novelty, spread), ratio(number.regime_drift, spread)
        groups[at, 0].codes[d.REGIME_DRIFT], groups[at, 1].codes[d.NOVELTY] = encode(drift), encode(novelty)
        signals[d.NOVELTY_SIGNAL] += signal(novelty)
        signals[d.REGIME_SIGNAL] += signal(ratio(error, spread))
        signals[d.DRIFT_SIGNAL] += signal(drift)
