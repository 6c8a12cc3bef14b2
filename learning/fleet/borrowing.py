"""The shared models as one partition sees them: in its own numbering of the classes."""

from collections.abc import Sequence

import numpy as np

from ..ensemble.pool import BORROWED, CENTROIDS, FOREST, UNKNOWN
from ..ensemble.stacking import FIRST_WEIGHTS
from ..features.hashing import HashedBatch
from ..features.quantiles import Sparse
from ..models.fleet_linear import POOLED
from ..models.softmax import Floats
from ..options import LearningOptions
from .classes import Classes, device_id
from .peers import Peers
from .snapshots import PeerModel, Shared

# However many partitions publish, a partition looks at this many peers.
MAX_PEERS = 64


class Borrowing:
    """Made anew when the shared models or the classes change."""

    def __init__(self, shared: Shared, classes: Classes, options: LearningOptions, partition: int) -> None:
        self.shared, self._options, fleet = shared, options, shared.fleet
        self.calibration = fleet.calibration if fleet else FIRST_WEIGHTS
        counts = dict(zip(fleet.classes, fleet.counts.tolist(), strict=True)) if fleet else {}
        for label, count in counts.items():
            if count > 0:
                classes.adopt(label)
        self.classes = len(classes.names)
        self.counts = np.array([counts.get(label, 0) for label in classes.names], np.float32)
        self._fleet_columns = _columns(fleet.classes if fleet else [], classes)
        self._forest_columns = _columns(shared.forest.classes if shared.forest else [], classes)
        self.peer_models = _choose_peers(shared, partition) if options.uses("peer") else []
        self.peers = _locate_peers(self.peer_models, classes)

    def predict(self, rows: HashedBatch, inputs: Sparse) -> Floats:
        """[record, model, class]"""
        fleet, forest, uses = self.shared.fleet, self.shared.forest, self._options.uses
        borrowed = np.full((rows.size, BORROWED, self.classes), UNKNOWN, np.float32)
        if fleet and fleet.classes:
            ours, theirs = self._fleet_columns
            borrowed[:, :POOLED, ours] = fleet.predict_pooled(inputs)[:, :, theirs]
            if uses("fleet:centroids"):
                borrowed[:, CENTROIDS, ours] = fleet.predict_centroids(inputs)[:, theirs]
        if forest and uses("fleet:forest"):
            ours, theirs = self._forest_columns
            borrowed[:, FOREST, ours] = forest.predict(rows)[:, theirs]
        return borrowed


def _columns(names: list[str], classes: Classes) -> tuple[list[int] | slice, list[int] | slice]:
    """Our numbers and a model's, for the classes that both have."""
    theirs = [column for column, name in enumerate(names) if name in classes.numbers]
    ours = [classes.numbers[names[column]] for column in theirs]
    return (slice(len(ours)), slice(len(ours))) if ours == theirs == list(range(len(ours))) else (ours, theirs)


def _choose_peers(shared: Shared, partition: int) -> list[PeerModel]:
    slots = sorted(shared.peers)
    if len(slots) > MAX_PEERS:
        slots = sorted(slots, key=lambda slot: hash((device_id(slot), partition)))[:MAX_PEERS]
    by_id = {shared.peers[slot].id: shared.peers[slot] for slot in slots}
    return [by_id[key] for key in sorted(by_id)]


def _locate_peers(models: Sequence[PeerModel], classes: Classes) -> Peers:
    """`models` are in the order of their devices' ids."""
    columns = np.zeros((len(models), len(classes.names)), np.uint8)
    for peer, model in enumerate(models):
        for column, label in enumerate(model.classes, 1):
            if (number := classes.numbers.get(label)) is not None:
                columns[peer, number] = column
    ids, places = np.array([m.id for m in models], np.int64), np.array([m.place for m in models], np.int64)
    return Peers(ids, places.reshape(len(models), 4), columns)
