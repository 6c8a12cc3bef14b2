"""Patchwork: a device that follows one model in some regions of a feature, and another model elsewhere.

The vote averages over all of a record's features, which drowns the one that matters. So a device also looks for the
feature whose regions differ most in their best model. If it is well above noise, those regions get a vote of their own.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean, wide
from ..features.hashing import WORD
from ..models.softmax import Floats
from .region_table import RECORDS, REGIONS, WORST_LOSS, Table, list_members

FULL_FOCUS = 100
# What a region's best model must save before it counts, in records wholly lost: at least, and for the root of
# its count. In a short window some model is always lucky.
_MIN_LUCK, _LUCK_PER_ROOT, _MIN_RECORDS = 0.5, 0.16, 60
# The share of the best single model's loss that a feature saves: by chance, and when there is no doubt.
_CHANCE_SAVING, _SURE_SAVING = 0.1, 0.25
_SHARPNESS = 3.0


@lean
def _loss_at(table: Table, model: int, places: NDArray[np.int32], count: int) -> float:
    total = 0
    for member in range(count):
        total += table.losses[model, places[member]]
    return total / WORST_LOSS


@lean
def find_focus(table: Table, shares: Floats, places: NDArray[np.int32]) -> tuple[int, int]:
    """The feature, as the upper half of its keys, and how much to focus on it, from 0 to FULL_FOCUS."""
    records, overall, overall_loss = wide(table.sizes[RECORDS]), 0, math.inf
    if records < _MIN_RECORDS:
        return 0, 0
    for place in range(records):
        places[place] = place
    for model in range(len(table.losses)):
        loss = _loss_at(table, model, places, records)
        if shares[model] > 0 and loss < overall_loss:
            overall, overall_loss = model, loss
    best, best_saving, feature, saving = 0, 0.0, -1, 0.0
    for region in range(table.sizes[REGIONS]):
        if table.keys[region] >> 60 >= WORD:
            break
        if table.keys[region] >> 32 != feature:
            feature, saving = table.keys[region] >> 32, 0.0
        count = list_members(table, region, places)
        if count > 3:
            least = usual = _loss_at(table, overall, places, count) - max(_MIN_LUCK, _LUCK_PER_ROOT * math.sqrt(count))
            for model in range(len(table.losses) if usual > 0 else 0):
                if shares[model] > 0:
                    least = min(least, _loss_at(table, model, places, count))
            saving += usual - least
        if saving > best_saving:
            best, best_saving = feature, saving
    sureness = (best_saving / (overall_loss + 2) - _CHANCE_SAVING) / (_SURE_SAVING - _CHANCE_SAVING)
    return best, int(FULL_FOCUS * min(max(sureness, 0.0), 1.0))


@lean
def weigh_in_focus(
    table: Table, regions: Keys, feature: int, shares: Floats, places: NDArray[np.int32], weights: Floats
) -> bool:
    """Weigh the models by their losses in the record's region of `feature`. False if the window has none there."""
    count = 0
    for key in regions:
        region = find(table.keys, wide(table.sizes[REGIONS]), key) if key >> 32 == feature else -1
        if region >= 0:
            count = list_members(table, region, places)
    least, total = math.inf, 0.0
    for model in range(len(weights)):
        weights[model] = _loss_at(table, model, places, count) if shares[model] > 0 else math.inf
        least = min(least, weights[model])
    if not count or least == math.inf:
        return False
    for model in range(len(weights)):
        weights[model] = math.exp(_SHARPNESS * (least - weights[model]))
        total += weights[model]
    for model in range(len(weights)):
        weights[model] /= total
    return True
