"""The product's own scoring of a pool: a soft vote by each model's loss in a record's regions, and lately."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean, wide
from .region_table import NEXT, RECORDS, REGIONS, Table, list_members, weighted_loss

Floats = NDArray[np.float32]

# How many records' worth a score leans on the one above it: a device on its partition, the others on the device.
_DEVICE_LEAN, _REGION_LEAN, _FAST_LEAN = 30.0, 5.0, 2.0
_FAST_DECAY, _FAST_SHARE, _SHARPNESS = 0.9, 2 / 3, 45.0


@lean
def brier_loss(probabilities: Floats, label: int) -> float:
    """Half the Brier score, from 0 to 1."""
    total = 1.0 - 2.0 * probabilities[label]
    for share in probabilities:
        total += share * share
    return min(max(total / 2, 0.0), 1.0)


@lean
def score_models(
    table: Table, keys: Keys, usual: Floats, scores: Floats, weights: Floats, places: NDArray[np.int32]
) -> None:
    """Write each model's expected loss on a record in the regions `keys` to `scores`.

    `usual` is the loss to expect of each with no evidence. `weights` and `places` are scratch, as long as the window.
    Every score is linear in the window's losses, so the records are weighed once for all the models.
    """
    records = table.sizes[RECORDS]
    place, recency, total = table.sizes[NEXT] - 1, 1.0, _FAST_LEAN + (1 - _FAST_DECAY**records) / (1 - _FAST_DECAY)
    for _ in range(records):
        place += records * (place < 0)
        weights[place] = _FAST_SHARE * recency / total
        recency *= _FAST_DECAY
        place -= 1
    on_device = 1 - _FAST_SHARE + _FAST_SHARE * _FAST_LEAN / total
    for key in keys:
        region = find(table.keys, wide(table.sizes[REGIONS]), key)
        if region >= 0:
            count = list_members(table, region, places)
            share = (1 - _FAST_SHARE) / (len(keys) * (count + _REGION_LEAN))
            on_device -= share * count
            for member in range(count):
                weights[places[member]] += np.float32(share)
    share = on_device / (records + _DEVICE_LEAN)
    for place in range(records):
        weights[place] += np.float32(share)
    for model in range(len(scores)):
        scores[model] = weighted_loss(table, model, weights) + share * _DEVICE_LEAN * usual[model]


@lean
def weigh_models(scores: Floats, records: int, shares: Floats, weights: Floats) -> None:
    """Turn scores into `weights` that sum to 1. `shares` are the weights before any evidence; 0 leaves a model out."""
    best, total = 1.0, 0.0
    for model in range(len(scores)):
        if shares[model] > 0:
            best = min(best, scores[model])
    sharpness = _SHARPNESS * math.sqrt((records + _DEVICE_LEAN) / (100 + _DEVICE_LEAN))
    for model in range(len(scores)):
        weights[model] = shares[model] * math.exp(sharpness * (best - scores[model])) if shares[model] > 0 else 0.0
        total += weights[model]
    for model in range(len(scores)):
        weights[model] /= max(total, 1e-30)
