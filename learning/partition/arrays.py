"""The arrays that the loop over a batch reads and writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys
from ..features.quantiles import Sparse
from ..models.softmax import Floats

ANSWER, SKIP = -1, -2  # In place of an event's label.
BYTES, DRIFTED = 0, 1


class Events(NamedTuple):
    slots: NDArray[np.int32]
    labels: NDArray[np.int32]
    windowed: NDArray[np.bool_]
    inputs: Sparse
    region_starts: Keys
    regions: Keys
    borrowed: Floats  # [event, model, class]


class Results(NamedTuple):
    probabilities: Floats
    answers: NDArray[np.int32]
    models: NDArray[np.int32]  # The one with the most weight; from FIRST_PEER on, in the order of `Peers`; or -1.
    drift: NDArray[np.bool_]
    memos: NDArray[np.int8]
    expert_shares: Floats
    unnamed: NDArray[np.bool_]  # For each of `Events.regions`.


class Partition(NamedTuple):
    """The devices' state by slot, and what they have in common. A device with no label has the address 0."""

    addresses: Keys
    ids: Keys
    recents: NDArray[np.uint8]
    counts: Floats  # Of the labels that this partition has seen.
    usual: Floats  # [2, model]: each one's mean loss here, and over how many labels.
    totals: Keys


class Policy(NamedTuple):
    window: int
    seats: int
    bins: int
    grid: bool
    balanced: bool
    has_fleet: bool
    allowed: Floats  # 1 for each model in the pool.
    thresholds: Floats
    fleet_counts: Floats
    calibration: Floats


class Scratch(NamedTuple):
    by_class: Floats  # [2, class]
    by_model: Floats  # [2, model]
    by_place: Floats
    places: NDArray[np.int32]
    replayed: Floats  # [place, column]
    rows: Keys
