"""The arrays in which one record's derived features are worked out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Flags
from .derived import GROUP, MAX_TRACKED_NUMBERS, SIGNALS
from .state import HARMONICS, REGIMES


class HistoryScratch(NamedTuple):
    levels: Doubles  # [number]: at first its value, and then that as a distance from its origin.
    learns: Flags  # [number]: whether that is present, and not wild.
    groups: NDArray[Any]  # [number, 2]
    signals: Doubles  # Sums of squares over the numbers.
    harmonics: Doubles
    distances: Doubles  # [regime]
    errors: Doubles  # [number, 2]: from the nearest centre, and from the nearest established one.
    centre: Doubles  # [number]


def new_scratch() -> HistoryScratch:
    (levels, centre), errors = np.zeros((2, MAX_TRACKED_NUMBERS)), np.zeros((MAX_TRACKED_NUMBERS, 2))
    learns, groups = np.zeros(MAX_TRACKED_NUMBERS, np.bool_), np.zeros((MAX_TRACKED_NUMBERS, 2), GROUP)
    return HistoryScratch(
        levels, learns, groups, np.zeros(len(SIGNALS)), np.zeros(2 * HARMONICS), np.zeros(REGIMES), errors, centre
    )
