"""Other devices' models: a device tries one on its own window before it gives it a seat."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import array_at, inner
from ..compiled.sorted_map import Keys, find, lean, wide
from ..ensemble.region_table import RECORDS, REGIONS, Table, list_members
from ..features.encoding import BIAS, BIAS_KEY, region_inputs
from ..models.softmax import WEIGHT, Floats

KEYS_AT, CELLS_AT, ROWS, WIDTH = range(4)


class Peers(NamedTuple):
    """Where the models are. Whoever holds this must hold them too."""

    ids: Keys  # Sorted.
    places: Keys  # [peer, 4]
    columns: NDArray[np.uint8]  # [peer, class]


@inner
def peer_model(place: Keys) -> tuple[Keys, Floats]:
    keys = array_at(place[KEYS_AT], (place[ROWS],), np.int64)
    return keys, array_at(place[CELLS_AT], (place[ROWS], place[WIDTH]), np.float32)


@lean
def replay(table: Table, bins: int, keys: Keys, cells: Floats, places: NDArray[np.int32], logits: Floats) -> None:
    """A linear model's `logits[place, column]` for the window, with each number at the middle of its region."""
    width, bias = cells.shape[1] >> 1, find(keys, len(keys), wide(BIAS_KEY))
    for place in range(table.sizes[RECORDS]):
        for column in range(width):
            logits[place, column] = BIAS * cells[bias, 2 * column + WEIGHT] if bias >= 0 else 0.0
    for region in range(table.sizes[REGIONS]):
        key, value, second_key, second_value = region_inputs(table.keys[region], bins)
        first, second = find(keys, len(keys), key), find(keys, len(keys), second_key)
        count = list_members(table, region, places) if first >= 0 or second >= 0 else 0
        for column in range(width if count else 0):
            term = value * cells[first, 2 * column + WEIGHT] if first >= 0 else 0.0
            term += second_value * cells[second, 2 * column + WEIGHT] if second >= 0 else 0.0
            for member in range(count):
                logits[places[member], column] += np.float32(term)
