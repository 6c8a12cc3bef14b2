"""When an incident begins and ends: a CUSUM test on a device's log odds, in each direction.

A record's evidence is its log odds less the threshold's. The sum, kept from falling below 0, finds one sure record at
once and a mild rise after a few, and the record at which it last left 0 dates the change (Page's test). A second sum,
against a lower threshold and with a cap on each record's part, ends the incident. The gap between the two keeps an
alarm from flapping.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.jit import kernel_no_alloc
from ...serializers.alarms import DISMISSED, OPEN, RISING, WITHHELD

MAX_LOG_ODDS = 14.0
# An incident begins at this much evidence, or at one record with these log odds: a probability of 0.9.
_SURE = math.log(9) - 1e-5
# It ends after so many records that are well below the threshold, or more that are only a little below it.
_CALM_MARGIN, _CALM_RECORDS = 1.0, 12
_SURE_RECORDS_AFTER_DISMISSAL = 10


class Records(NamedTuple):
    """A batch, as columns."""

    slots: NDArray[np.int32]  # Of their devices' watches, or -1 for a record that moves none.
    probabilities: NDArray[np.float32]  # Of all the classes that raise alarms.
    log_odds: NDArray[np.float32]
    times_ms: NDArray[np.int64]
    offsets: NDArray[np.int64]
    affordable: NDArray[np.bool_]  # Whether the budget has room on the record's day.


def log_odds(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    with np.errstate(divide="ignore"):
        return np.log(probabilities / (1 - probabilities)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)


def evidence_needed(threshold: float) -> float:
    return min(max(_SURE - threshold, 1e-4), _SURE)


@kernel_no_alloc
def advance(watches: NDArray[np.void], records: Records, start: int, stop: int, threshold: float, needed: float) -> int:
    """Take these records, up to one that closes an open alarm or calls for a new one. Returns its row, or `stop`."""
    for row in range(start, stop):
        if records.slots[row] < 0:
            continue
        watch, time_ms, level = watches[records.slots[row]], records.times_ms[row], records.log_odds[row]
        evidence, phase = level - threshold, watch["phase"]
        watch["latest_ms"], watch["probability"] = time_ms, records.probabilities[row]
        if phase == RISING and watch["evidence"] == 0:
            watch["since_ms"] = watch["until_ms"] = time_ms
        if evidence > 0:
            watch["until_ms"] = max(watch["until_ms"], time_ms)
        if phase == RISING:
            watch["evidence"] = max(watch["evidence"] + evidence, 0.0)
            if watch["evidence"] >= needed:
                return row
            continue
        watch["evidence"] = max(watch["evidence"] + min(-evidence - _CALM_MARGIN, 1.0), 0.0)
        if watch["evidence"] >= _CALM_RECORDS:
            if phase == OPEN:
                return row
            watch["phase"], watch["evidence"] = RISING, 0.0
        elif phase == OPEN:
            watch["has_read"], watch["level"] = 1, max(watch["level"], level)
            if evidence > 0:
                watch["mark_ms"], watch["mark_offset"] = time_ms, records.offsets[row]
        elif phase == WITHHELD:
            if evidence > 0 and records.affordable[row]:
                return row
        elif phase == DISMISSED and watch["level"] < threshold + needed <= level:
            watch["sure_records"] += 1  # What was dismissed was in doubt, and this is not.
            if watch["sure_records"] >= _SURE_RECORDS_AFTER_DISMISSAL:
                return row
    return stop
