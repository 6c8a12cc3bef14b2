"""The few models that a partition shares: good ones, and unlike one another."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..device.layout import INPUTS_USED, Device
from ..ensemble.pool import OWN_LINEAR, RECENT
from ..ensemble.region_table import RECORDS, WORST_LOSS, Table
from ..models.local import MAX_OWN_CLASSES
from ..models.softmax import CERTAINTY, Floats
from .peers import replay
from .snapshots import PeerModel

SLOTS, MAX_PEER_INPUTS = 4, 1024
_MIN_RECORDS = 20  # So that a shared model is never the trace of a few records.
_ALIKE = 0.7
# An offer slowly loses its claim to a slot, or a device that went silent would hold it for ever.
_AGEING = 0.002


class PeerCandidate(NamedTuple):
    model: PeerModel
    loss: float  # On its own window, as a share of what its label shares lose there.


def make_offer(name: str, device: Device, table: Table, classes: list[str]) -> PeerCandidate | None:
    records, used = int(table.sizes[RECORDS]), int(device.head[INPUTS_USED])
    if device.head[INPUTS_USED] == 0 or records < min(_MIN_RECORDS, len(table.labels)):
        return None
    losses = table.losses[:, :records].sum(axis=1) / WORST_LOSS + 1
    if losses[OWN_LINEAR] >= losses[RECENT]:
        return None
    rows = np.sort(np.argsort(-device.cells[:used, 2 + CERTAINTY], kind="stable")[:MAX_PEER_INPUTS])
    cells = device.cells[rows]
    cells[:, CERTAINTY::2] = 0
    model = PeerModel(name, [classes[label] for label in device.classes[1:]], device.keys[rows], cells)
    return PeerCandidate(model, float(losses[OWN_LINEAR] / losses[RECENT]))


def choose_slot(
    offers: dict[int, PeerCandidate], offer: PeerCandidate, table: Table, bins: int, prior: dict[str, float]
) -> int | None:
    """The slot that `offer` earns, if any. Models are compared on the window of its device."""
    for slot, held in offers.items():
        offers[slot] = held._replace(loss=min(held.loss + _AGEING, 2.0))
    for slot, held in offers.items():
        if held.model.device == offer.model.device:
            return slot
    answers = _answers(offer.model, table, bins, prior)
    alike = [s for s, held in offers.items() if _similarity(answers, _answers(held.model, table, bins, prior)) > _ALIKE]
    if not alike and len(offers) < SLOTS:
        return min(set(range(SLOTS)) - set(offers))
    worst = max(alike or offers, key=lambda slot: offers[slot].loss)
    # Each change costs the devices that had seated the old model, so it must be worth something.
    return worst if offer.loss < offers[worst].loss - 0.1 else None


def _answers(model: PeerModel, table: Table, bins: int, prior: dict[str, float]) -> NDArray[np.int64]:
    records = int(table.sizes[RECORDS])
    logits: Floats = np.empty((records, MAX_OWN_CLASSES + 1), np.float32)
    replay(table, bins, model.keys, model.cells, np.empty(records, np.int32), logits)
    columns = {label: column for column, label in enumerate(model.classes, 1)}
    return (logits[:, [columns.get(label, 0) for label in prior]] + np.log(list(prior.values()))).argmax(axis=1)


def _similarity(first: NDArray[np.int64], second: NDArray[np.int64]) -> float:
    """Concept similarity (section 3.1): +1 where two models agree, and -1 where they differ."""
    return 2 * float((first == second).mean()) - 1
