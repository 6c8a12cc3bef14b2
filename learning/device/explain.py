"""Why a device answers as it does."""

from typing import NamedTuple

import numpy as np

from ...errors import CorruptError
from ..ensemble.pool import OWN_LINEAR
from ..ensemble.region_table import RECORDS, REGIONS, WORST_LOSS, Table, places_in
from ..ensemble.selection import make_rules, published_weights
from ..ensemble.weighting import score_models, weigh_models
from ..features import names as glossary
from ..features.hashing import CATEGORY, NUMBER, WORD
from ..features.quantiles import SLOPE, Quantiles
from ..fleet.classes import device_id
from ..options import MODELS
from ..partition.model import PartitionModel
from .layout import DRIFT_LEFT, FIRST_PEER, Device

_KINDS = {NUMBER: "number", CATEGORY: "category", WORD: "word"}


class ModelScore(NamedTuple):
    name: str
    weight: float  # In the vote, before a record's regions move it.
    score: float | None  # Over the window, from 0 to 1: one less its loss. None while the window is empty.


class Region(NamedTuple):
    feature: str
    kind: str  # "number", "category" or "word".
    value: str  # The category or word, or a number's range by the fleet's present scale.
    records: int
    scores: list[float]  # In the order of `Explanation.models`.


class Explanation(NamedTuple):
    device: str
    models: list[ModelScore]
    window: dict[str, int]  # Its records of each class.
    drift: bool
    regions: list[Region]  # By feature, and then by value.


def explain(partition_model: PartitionModel, slot: int) -> Explanation:
    device, table = partition_model.store.read(slot)
    records, models = int(table.sizes[RECORDS]), _models(partition_model, device)
    columns = list(models)
    scores = 1 - table.losses[columns, :records] / WORST_LOSS
    weights = _weights(partition_model, table, columns)
    labels = np.bincount(table.labels[:records]).tolist()
    try:
        names = glossary.read(partition_model.store.glossaries.get(slot, b""))
    except (RecursionError, TypeError, ValueError) as error:
        raise CorruptError(f"a device's feature names are corrupt: {error}") from None
    regions, fleet = [], partition_model.borrowing.shared.fleet
    for key in table.keys[: table.sizes[REGIONS]].tolist():
        if (kind := key >> 60) in _KINDS and len(places := places_in(table, key)):
            feature, value = names.get(glossary.name_key(key), ("?", "?"))
            if kind == NUMBER:
                value = _range(
                    fleet.scales if fleet else partition_model.first_scales.scales, key, partition_model.options.bins
                )
            regions.append(Region(feature, _KINDS[kind], value, len(places), scores[:, places].mean(axis=1).tolist()))
    return Explanation(
        partition_model.store.names[slot],
        [
            ModelScore(name, weight, float(row.mean()) if records else None)
            for name, weight, row in zip(models.values(), weights, scores, strict=True)
        ],
        {name: count for name, count in zip(partition_model.classes.names, labels, strict=False) if count},
        bool(device.head[DRIFT_LEFT]),
        sorted(regions, key=lambda region: (region.feature, region.kind, region.value * (region.kind != "number"))),
    )


def _models(partition_model: PartitionModel, device: Device) -> dict[int, str]:
    """The name of each column of the table that has a model now."""
    shared, models = partition_model.borrowing.shared, {}
    for column, name in enumerate(MODELS):
        source = len(device.keys) if column >= OWN_LINEAR else shared.forest if "forest" in name else shared.fleet
        if name == "fleet:centroids" and shared.fleet:
            source = shared.fleet.centroids.centres.size
        if source and partition_model.options.uses(name):
            models[column] = name
    peers = {device_id(model.device): model.device for model in partition_model.borrowing.peer_models}
    return models | {
        FIRST_PEER + seat: f"peer:{peers[peer]}" for seat, peer in enumerate(device.peers.tolist()) if peer in peers
    }


def _weights(partition_model: PartitionModel, table: Table, columns: list[int]) -> list[float]:
    shares, scores, weights = np.zeros((3, len(table.losses)), np.float32)
    shares[columns] = 1
    shares[FIRST_PEER:] /= max(1, shares[FIRST_PEER:].sum())
    nowhere, window = np.zeros(0, np.int64), len(table.labels)
    if partition_model.rules:
        rules = make_rules(partition_model.options, 1)._replace(by_place=np.zeros(window, np.float32))
        published_weights(table, nowhere, shares, rules, weights)
    else:
        usual = partition_model.store.arrays.usual[0]
        score_models(table, nowhere, usual, scores, np.empty(window, np.float32), np.empty(window, np.int32))
        weigh_models(scores, int(table.sizes[RECORDS]), shares, weights)
    return weights[columns].tolist()


def _range(scales: Quantiles, key: int, bins: int) -> str:
    number, rows = key & SLOPE, np.flatnonzero(scales.keys == key | SLOPE)
    if not len(rows) or number >= bins:
        return f"bin {number + 1}"
    edges = np.interp(np.arange(bins + 1) / bins, scales.ranks[rows[0]], scales.knots[rows[0]]).tolist()
    # Enough digits to tell all the edges apart, as a clock or a large offset needs.
    digits = next((n for n in range(3, 16) if len({f"{edge:.{n - 1}g}" for edge in edges}) == len(set(edges))), 16)
    low, high = (f"{float(f'{edge:.{digits}g}'):.16g}" for edge in edges[number : number + 2])
    if bins == 1:
        return "any"
    if low == high:
        return low
    return f"up to {high}" if number == 0 else f"from {low}" if number == bins - 1 else f"{low} to {high}"
