"""The few device models that a partition publishes for others to try: good ones, and unlike one another."""

from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Indices
from ..device.layout import INPUTS_USED, Device
from ..ensemble.pool import PoolMembers
from ..ensemble.region_table import RECORDS, WORST_LOSS, RegionTable
from ..models.local import MAX_OWN_CLASSES, USEFULNESS
from ..models.softmax import CERTAINTY
from .peers import replay
from .snapshots import PeerModel

MAX_PUBLISHED_PEERS, MAX_PEER_INPUTS = 4, 1024
_MIN_RECORDS = 20  # So that a shared model is never the trace of a few records.
_ALIKE = 0.7
# A published model slowly loses its claim, or a device that went silent would hold its number for ever.
_AGEING = 0.002


class PeerCandidate(NamedTuple):
    """A device's linear model, and how good it is."""

    model: PeerModel
    loss: float  # On its own window, as a share of what `own:recent` loses there.


def make_candidate(
    name: str, device: Device, table: RegionTable, members: PoolMembers, classes: list[str]
) -> PeerCandidate | None:
    """The most useful inputs of a device's linear model, if that model beats the device's label counts."""
    records, used = int(table.sizes[RECORDS]), int(device.head[INPUTS_USED])
    if used == 0 or records < min(_MIN_RECORDS, len(table.labels)):
        return None
    linear, recent = table.losses[[members.own_linear, members.own_recent], :records].sum(axis=1) / WORST_LOSS + 1
    if linear >= recent:
        return None
    rows = np.sort(np.argsort(-device.cells[:used, USEFULNESS], kind="stable")[:MAX_PEER_INPUTS])
    cells = device.cells[rows]
    cells[:, CERTAINTY::2] = 0
    model = PeerModel(name, [classes[label] for label in device.classes[1:]], device.keys[rows], cells)
    return PeerCandidate(model, float(linear / recent))


def choose_number(
    published: dict[int, PeerCandidate], new: PeerCandidate, table: RegionTable, bins: int, prior: dict[str, float]
) -> int | None:
    """The number under which a candidate earns publication, if any. Models are compared on its device's window."""
    for number, held in published.items():
        published[number] = held._replace(loss=min(held.loss + _AGEING, 2.0))
    for number, held in published.items():
        if held.model.device == new.model.device:
            return number
    predicted = _predict(new.model, table, bins, prior)
    agreements = {n: (predicted == _predict(held.model, table, bins, prior)).mean() for n, held in published.items()}
    # Coll-Stream's concept similarity (section 3.1) counts +1 where two models agree, and -1 where they differ.
    alike = [number for number, agreement in agreements.items() if 2 * agreement - 1 > _ALIKE]
    if not alike and len(published) < MAX_PUBLISHED_PEERS:
        return min(set(range(MAX_PUBLISHED_PEERS)) - set(published))
    worst = max(alike or published, key=lambda number: published[number].loss)
    # Each change costs the devices that had taken the old model, so it must be worth something.
    return worst if new.loss < published[worst].loss - 0.1 else None


def _predict(model: PeerModel, table: RegionTable, bins: int, prior: dict[str, float]) -> Indices:
    records = int(table.sizes[RECORDS])
    logits = np.empty((records, MAX_OWN_CLASSES + 1), np.float32)
    replay(table, bins, model.keys, model.cells, np.empty(records, np.int32), logits)
    columns = {label: column for column, label in enumerate(model.classes, 1)}
    return (logits[:, [columns.get(label, 0) for label in prior]] + np.log(list(prior.values()))).argmax(axis=1)
