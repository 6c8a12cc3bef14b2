"""The region gate, for a device that follows one model in some regions of a feature and another model elsewhere.

The vote averages over all of a record's features, which drowns the one that matters. So a device also looks for the
feature whose regions differ most in their best model: a decision stump over the pool. If that is well above noise, the
record's region of this feature gets a vote of its own.
"""

import math

from ..compiled.arrays import Floats, Keys, Places
from ..compiled.jit import as_int64, helper_kernel
from ..compiled.sorted_map import find
from ..features.hashing import WORD
from ..features.keys import feature_of, kind_of
from .region_table import RECORDS, REGIONS, WORST_LOSS, RegionTable, list_members

FULL_STRENGTH = 100
# What a region's best model must save before it counts, in records wholly lost: at least, and for the root of
# its count. In a short window some model is always lucky.
_MIN_LUCK, _LUCK_PER_ROOT, _MIN_RECORDS = 0.5, 0.16, 60
# The share of the best single model's loss that a feature saves: by chance, and when there is no doubt.
_CHANCE_SAVING, _SURE_SAVING = 0.1, 0.25
_SHARPNESS = 3.0


@helper_kernel
def _loss_at(table: RegionTable, model: int, places: Places, count: int) -> float:
    """The sum of a model's losses at the first `count` of `places`."""
    total = 0
    for member in range(count):
        total += table.losses[model, places[member]]
    return total / WORST_LOSS


@helper_kernel
def find_gating_feature(table: RegionTable, prior_weights: Floats, places: Places) -> tuple[int, int]:
    """The gating feature, as `feature_of` gives it, and how far to trust it, from 0 to FULL_STRENGTH."""
    records, overall, overall_loss = as_int64(table.sizes[RECORDS]), as_int64(0), math.inf
    if records < _MIN_RECORDS:
        return 0, 0
    for place in range(records):
        places[place] = place
    for model in range(len(table.losses)):
        loss = _loss_at(table, model, places, records)
        if prior_weights[model] > 0 and loss < overall_loss:
            overall, overall_loss = model, loss
    best, best_saving, feature, saving = 0, 0.0, -1, 0.0
    for region in range(table.sizes[REGIONS]):
        if kind_of(table.keys[region]) >= WORD:
            break
        if feature_of(table.keys[region]) != feature:
            feature, saving = feature_of(table.keys[region]), 0.0
        count = list_members(table, region, places)
        if count > 3:
            luck = max(_MIN_LUCK, _LUCK_PER_ROOT * math.sqrt(count))
            least = to_beat = _loss_at(table, overall, places, count) - luck
            for model in range(len(table.losses) if to_beat > 0 else 0):
                if prior_weights[model] > 0:
                    least = min(least, _loss_at(table, model, places, count))
            saving += to_beat - least
        if saving > best_saving:
            best, best_saving = feature, saving
    sureness = (best_saving / (overall_loss + 2) - _CHANCE_SAVING) / (_SURE_SAVING - _CHANCE_SAVING)
    return best, int(FULL_STRENGTH * min(max(sureness, 0.0), 1.0))


@helper_kernel
def gated_weights(
    table: RegionTable, regions: Keys, feature: int, prior_weights: Floats, places: Places, weights: Floats
) -> bool:
    """Weigh the models by their losses in the record's region of `feature`. False if the window has none there."""
    count = as_int64(0)
    for key in regions:
        region = find(table.keys, as_int64(table.sizes[REGIONS]), key) if feature_of(key) == feature else -1
        if region >= 0:
            count = list_members(table, region, places)
    least, total = math.inf, 0.0
    for model in range(len(weights)):
        weights[model] = _loss_at(table, model, places, count) if prior_weights[model] > 0 else math.inf
        least = min(least, weights[model])
    if not count or least == math.inf:
        return False
    for model in range(len(weights)):
        weights[model] = math.exp(_SHARPNESS * (least - weights[model]))
        total += weights[model]
    for model in range(len(weights)):
        weights[model] /= total
    return True
