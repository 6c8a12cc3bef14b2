"""Other devices' linear models, as the kernels see them."""

from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Bytes, Floats, Indices, Keys, Places
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import view
from ..compiled.sorted_map import find
from ..ensemble.region_table import RECORDS, REGIONS, RegionTable, list_members
from ..features.encoding import BIAS, region_inputs
from ..features.keys import BIAS_KEY
from ..models.softmax import WEIGHT

KEYS_ADDRESS, CELLS_ADDRESS, ROWS, WIDTH, LOCATION_FIELDS = range(5)


class Peers(NamedTuple):
    """Where the peers' models are in memory. Whoever holds this must hold the models too."""

    ids: Keys  # Sorted.
    locations: Indices  # [peer, LOCATION_FIELDS]
    class_columns: Bytes  # [peer, class]


@inline_kernel
def peer_model(location: Indices) -> tuple[Keys, Floats]:
    """The keys and cells at a location."""
    keys = view(location[KEYS_ADDRESS], 0, (location[ROWS],), np.int64)
    return keys, view(location[CELLS_ADDRESS], 0, (location[ROWS], location[WIDTH]), np.float32)


@kernel_no_alloc
def replay(table: RegionTable, bins: int, keys: Keys, cells: Floats, places: Places, logits: Floats) -> None:
    """Write a linear model's `logits[place, column]` for the records of a window.

    The window keeps only their regions, so each number is taken to be at the middle of its bin.
    """
    width, bias = cells.shape[1] // 2, find(keys, len(keys), as_int64(BIAS_KEY))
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
