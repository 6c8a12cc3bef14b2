"""Why a device answers as it does."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...errors import CorruptError
from ..ensemble.region_table import RECORDS, REGIONS, WORST_LOSS, RegionTable, places_in
from ..ensemble.weighting import new_weighing, weigh_pool
from ..features.hashing import CATEGORY, NUMBER, WORD, name_hash
from ..features.keys import bin_of, kind_of, unbinned
from ..features.names import decode_feature_names, name_key
from ..features.quantiles import Quantiles
from ..fleet.borrowing import Borrowing
from ..history.explain import usual_values
from ..models.boosting.importance import Importance, importances
from ..models.boosting.model import BoostedTrees
from ..partition.model import PartitionModel
from .layout import DRIFT_LEFT, Device

MAX_IMPORTANCES = 10
_KINDS = {NUMBER: "number", CATEGORY: "category", WORD: "word"}


class ModelScore(NamedTuple):
    name: str
    weight: float  # In the vote, before a record's regions move it.
    score: float | None  # Over the window, from 0 to 1: one less its loss. None while the window is empty.


class Region(NamedTuple):
    feature: str
    kind: str  # "number", "category" or "word".
    value: str  # The category or word, or a number's range by the fleet's present quantiles.
    records: int
    scores: list[float]  # In the order of `Explanation.models`.


class TrackedNumber(NamedTuple):
    feature: str
    last: float  # This and the rest as in a `Usual`.
    recent: float
    usual: float
    spread: float


class Explanation(NamedTuple):
    device: str
    models: list[ModelScore]
    window: dict[str, int]  # Its records of each class.
    drift: bool
    regions: list[Region]  # By feature, and then by value.
    history: list[TrackedNumber]
    importances: list[Importance]  # The greatest of the fleet's trees.


def explain(partition_model: PartitionModel, slot: int) -> Explanation:
    """An open device's models and region table, in names that people can read."""
    device, table = partition_model.arena.read(slot)
    records, models = int(table.sizes[RECORDS]), _models(partition_model.borrowing, device)
    rows = list(models)
    scores = 1 - table.losses[rows, :records] / WORST_LOSS
    weights = _weights(partition_model, table, rows)
    labels = np.bincount(table.labels[:records]).tolist()
    try:
        names = decode_feature_names(partition_model.arena.feature_names.get(slot, b""))
    except (RecursionError, TypeError, ValueError) as error:
        raise CorruptError(f"a device's feature names are corrupt: {error}") from None
    regions, fleet = [], partition_model.borrowing.shared.fleet
    quantiles = (fleet or partition_model.first_quantiles).quantiles
    for key in table.keys[: table.sizes[REGIONS]].tolist():
        if (kind := kind_of(key)) in _KINDS and len(places := places_in(table, key)):
            feature, value = names.get(name_key(key), ("?", "?"))
            if kind == NUMBER:
                value = _range(quantiles, key, partition_model.options.bins)
            regions.append(Region(feature, _KINDS[kind], value, len(places), scores[:, places].mean(axis=1).tolist()))
    return Explanation(
        partition_model.arena.names[slot],
        [
            ModelScore(name, weight, float(row.mean()) if records else None)
            for name, weight, row in zip(models.values(), weights, scores, strict=True)
        ],
        {name: count for name, count in zip(partition_model.classes.names, labels, strict=False) if count},
        bool(device.head[DRIFT_LEFT]),
        sorted(regions, key=lambda region: (region.feature, region.kind, region.value * (region.kind != "number"))),
        _history(partition_model, slot, (field for field, _ in names.values())),
        importances(partition_model.borrowing.shared.trained.values())[:MAX_IMPORTANCES],
    )


def _history(partition_model: PartitionModel, slot: int, fields: Iterable[str]) -> list[TrackedNumber]:
    """Only labels bring names, so a number is left out until this device or the fleet's trees have learned its name."""
    trained = partition_model.borrowing.shared.trained.values()
    shared = (field for model in trained if isinstance(model, BoostedTrees) for field in model.fields)
    names = {name_hash(field): field for field in (*shared, *fields)}
    usual = usual_values(partition_model.histories.block(slot))
    return sorted(TrackedNumber(names[name], *usual[name]) for name in usual.keys() & names.keys())


def _models(borrowing: Borrowing, device: Device) -> dict[int, str]:
    """The name of each row of the table's losses that has a model now."""
    members = borrowing.members
    present = members.sources >= 0
    present[[members.concepts, members.blend]] = borrowing.shared.fleet is not None
    present[[members.own_linear, members.own_recent, members.own_last]] = len(device.keys) > 0
    models = {row: name for row, name in enumerate(borrowing.names) if present[row] and members.enabled[row]}
    peers = {model.id: f"peer:{model.device}" for model in borrowing.peer_models}
    return models | {row: peers[id_] for row, id_ in enumerate(device.peers.tolist(), len(present)) if id_ in peers}


def _weights(partition_model: PartitionModel, table: RegionTable, rows: list[int]) -> list[float]:
    """The weights of these rows for a record that lies in no known region."""
    prior_weights, first_peer = np.zeros(len(table.losses), np.float32), len(partition_model.borrowing.names)
    prior_weights[rows] = 1
    prior_weights[first_peer:] /= max(1, prior_weights[first_peer:].sum())
    weighing, nowhere = new_weighing(len(table.losses), len(table.labels)), np.zeros(0, np.int64)
    weigh_pool(table, nowhere, prior_weights, partition_model.mean_loss.means, partition_model.rules, weighing)
    return weighing.weights[rows].tolist()


def _range(quantiles: Quantiles, key: int, bins: int) -> str:
    """The values that a number's region stands for."""
    number, rows = bin_of(key), np.flatnonzero(quantiles.keys == unbinned(key))
    if not len(rows) or number >= bins:
        return f"bin {number + 1}"
    edges = np.interp(np.arange(bins + 1) / bins, quantiles.ranks[rows[0]], quantiles.knots[rows[0]]).tolist()
    # Enough digits to tell all the edges apart, as a clock or a large offset needs.
    digits = next((n for n in range(3, 16) if len({f"{edge:.{n - 1}g}" for edge in edges}) == len(set(edges))), 16)
    low, high = (repr(float(f"{edge:.{digits}g}")).removesuffix(".0") for edge in edges[number : number + 2])
    if bins == 1:
        return "any"
    if low == high:
        return low
    return f"up to {high}" if number == 0 else f"from {low}" if number == bins - 1 else f"{low} to {high}"
