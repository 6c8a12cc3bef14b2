"""The pool's weights for one record.

By default they are exponential weights on each model's expected Brier loss, which is estimated from the record's
regions and from the latest labels, and shrunk to the device's and the partition's means. `selection` has the method
as published.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Floats, Keys, Places
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.sorted_map import find
from .region_table import NEXT, RECORDS, REGIONS, RegionTable, list_members, weighted_loss
from .selection import SelectionRules, published_weights

# By how many records' worth an estimate is shrunk: the device's to its partition's, and the other two to the device's.
_DEVICE_SHRINKAGE, _REGION_SHRINKAGE, _RECENT_SHRINKAGE = 30.0, 5.0, 2.0
_RECENT_DECAY, _RECENT_SHARE, _SHARPNESS = 0.9, 2 / 3, 45.0


class Weighing(NamedTuple):
    """The arrays that `weigh_pool` writes."""

    weights: Floats  # [model]
    expected_losses: Floats  # [model]
    by_place: Floats  # Scratch.
    places: Places  # Scratch.


def new_weighing(models: int, window: int) -> Weighing:
    weights, losses = np.zeros((2, models), np.float32)
    return Weighing(weights, losses, np.zeros(window, np.float32), np.zeros(window, np.int32))


@kernel_no_alloc
def brier_loss(probabilities: Floats, label: int) -> float:
    """Half the Brier score, from 0 to 1."""
    total = 1.0 - 2.0 * probabilities[label]
    for probability in probabilities:
        total += probability * probability
    return min(max(total / 2, 0.0), 1.0)


@kernel_no_alloc
def weigh_pool(
    table: RegionTable,
    regions: Keys,
    prior_weights: Floats,
    mean_losses: Floats,
    rules: SelectionRules | None,
    weighing: Weighing,
) -> None:
    """Write the weights of the table's first `len(prior_weights)` models, for a record in these regions.

    They sum to 1, and a model with no prior weight gets none. `mean_losses` are what to expect of each with no
    evidence. `rules` are those of the published method, if that is in use.
    """
    weights, losses = weighing.weights[: len(prior_weights)], weighing.expected_losses[: len(prior_weights)]
    if rules is None:
        _expect_losses(table, regions, mean_losses, losses, weighing.by_place, weighing.places)
        _exponential_weights(losses, as_int64(table.sizes[RECORDS]), prior_weights, weights)
    else:
        published_weights(table, regions, prior_weights, rules, weights)


@inline_kernel
def _expect_losses(
    table: RegionTable, regions: Keys, mean_losses: Floats, losses: Floats, by_place: Floats, places: Places
) -> None:
    """Every estimate is linear in the window's losses, so the records are weighed once for all the models."""
    records = table.sizes[RECORDS]
    total = _RECENT_SHRINKAGE + (1 - _RECENT_DECAY**records) / (1 - _RECENT_DECAY)
    place, recency = table.sizes[NEXT] - 1, 1.0
    for _ in range(records):
        place += records * (place < 0)
        by_place[place] = _RECENT_SHARE * recency / total
        recency *= _RECENT_DECAY
        place -= 1
    on_device = 1 - _RECENT_SHARE + _RECENT_SHARE * _RECENT_SHRINKAGE / total
    for key in regions:
        region = find(table.keys, as_int64(table.sizes[REGIONS]), key)
        if region >= 0:
            count = list_members(table, region, places)
            weight = (1 - _RECENT_SHARE) / (len(regions) * (count + _REGION_SHRINKAGE))
            on_device -= weight * count
            for member in range(count):
                by_place[places[member]] += np.float32(weight)
    weight = on_device / (records + _DEVICE_SHRINKAGE)
    for place in range(records):
        by_place[place] += np.float32(weight)
    for model in range(len(losses)):
        losses[model] = weighted_loss(table, model, by_place) + weight * _DEVICE_SHRINKAGE * mean_losses[model]


@inline_kernel
def _exponential_weights(losses: Floats, records: int, prior_weights: Floats, weights: Floats) -> None:
    """The more records the losses rest on, the more the best model takes."""
    best, total = 1.0, 0.0
    for model in range(len(losses)):
        if prior_weights[model] > 0:
            best = min(best, losses[model])
    sharpness = _SHARPNESS * math.sqrt((records + _DEVICE_SHRINKAGE) / (100 + _DEVICE_SHRINKAGE))
    for model in range(len(losses)):
        present = prior_weights[model] > 0
        weights[model] = prior_weights[model] * math.exp(sharpness * (best - losses[model])) if present else 0.0
        total += weights[model]
    for model in range(len(losses)):
        weights[model] /= max(total, 1e-30)
