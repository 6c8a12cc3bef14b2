"""The shared models as one partition sees them: in its own numbering of the classes."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..compiled.arrays import Floats
from ..ensemble.deference import MAX_LEAD, Deference, first_lead, shares_of
from ..ensemble.pool import UNKNOWN, PoolMembers
from ..ensemble.stacking import Levels, stacked_inputs, trust_in_history, untrained
from ..features.hashing import Features, HashedBatch
from ..features.quantiles import Sparse
from ..history.derived import DerivedBatch
from ..models.fleet_linear import LINEAR_COUNT, LINEAR_MODELS
from ..models.registry import ANOMALY_MODEL, BOOSTED_MODELS, USER_PREFIX, model_id, pool_models
from ..options import LearningOptions
from .classes import Classes, device_id
from .peers import LOCATION_FIELDS, Peers
from .snapshots import BatchModel, PeerModel, RecordModel, SharedModels

# However many partitions publish, a partition looks at this many peers.
MAX_PEERS = 64
_UNLABELLED_COUNT = 1e-3  # Of a class that only a user's model knows, so that it is a possible answer.
_Columns = list[int] | slice


class Borrowing:
    """A partition's view of the shared models. It is made anew when they or the classes change."""

    def __init__(self, shared: SharedModels, classes: Classes, options: LearningOptions, partition: int) -> None:
        self.shared, fleet, specs = shared, shared.fleet, pool_models(shared.trained)
        counts = dict(zip(fleet.classes, fleet.counts.tolist(), strict=True)) if fleet else {}
        self.classes = len(classes.names)
        self.counts = np.array([counts.get(label, 0) for label in classes.names], np.float32)
        self._fleet_columns = _columns(fleet.classes if fleet else [], classes)

        self.names = names = [spec.name for spec in specs]
        self.model_ids = tuple(map(model_id, names))
        self.input_ids = stacked_inputs(self.model_ids)

        sources = {name: row for row, name in enumerate(LINEAR_MODELS)} if fleet else {}
        self._batch_models: list[tuple[BatchModel | RecordModel, _Columns, _Columns]] = []
        for spec in specs:
            if options.uses(spec.name) and (model := shared.batch_model(spec)) is not None:
                sources[spec.name] = LINEAR_COUNT + len(self._batch_models)
                self._batch_models.append((model, *_columns(model.classes, classes)))
        weights = (fleet.stacking if fleet else untrained(self.input_ids)).by_level(self.input_ids)
        second_level, trust = (*BOOSTED_MODELS, ANOMALY_MODEL), trust_in_history(self.counts)
        trusts = np.zeros((len(second_level), self.classes), np.float32)
        for at, name in enumerate(second_level):
            if name in sources:
                trusts[at, self._batch_models[sources[name] - LINEAR_COUNT][1]] = trust
        self.stacking = Levels(weights, np.array(list(map(names.index, second_level))), trusts)
        users = [name for name in sources if name.startswith(USER_PREFIX)]
        leads = dict(zip(fleet.stacking.user_ids, fleet.stacking.leads.tolist(), strict=True)) if fleet else {}
        unproven = first_lead(self.counts.sum()) if fleet else MAX_LEAD
        leads = np.array([leads.get(model_id(name), unproven) for name in users], np.float32)
        self.deference = Deference(list(map(names.index, users)), [sources[name] for name in users], shares_of(leads))
        self.prior_counts = self.counts.copy()
        for source in self.deference.sources:
            known = self._batch_models[source - LINEAR_COUNT][1]
            self.prior_counts[known] = self.prior_counts[known].clip(_UNLABELLED_COUNT)
        self.peer_models = _choose_peers(shared, partition) if options.uses("peer") else []
        self.members = PoolMembers(
            enabled=np.array([options.uses(name) for name in names], np.float32),
            sources=np.array([sources.get(name, -1) for name in names], np.int64),
            peers=_locate_peers(self.peer_models, classes),
            concepts=names.index("fleet:concepts"),
            blend=names.index("fleet:blend"),
            own_linear=names.index("own:linear"),
            own_recent=names.index("own:recent"),
            own_last=names.index("own:last"),
        )

    def predict(
        self, rows: HashedBatch, inputs: Sparse, derived: DerivedBatch, records: Mapping[int, Features]
    ) -> Floats:
        """The shared models' predictions, as [record, source, class]. The fleet's linear models come first."""
        predicted = np.full((rows.size, LINEAR_COUNT + len(self._batch_models), self.classes), UNKNOWN, np.float32)
        if (fleet := self.shared.fleet) and fleet.classes:
            ours, theirs = self._fleet_columns
            predicted[:, :LINEAR_COUNT, ours] = fleet.predict_linear(inputs)[:, :, theirs]
        for source, (model, ours, theirs) in enumerate(self._batch_models, LINEAR_COUNT):
            if isinstance(model, RecordModel):
                predicted[:, source, ours] = model.predict_records(rows, records)[:, theirs]
            elif model.classes:
                predicted[:, source, ours] = model.predict(rows, inputs, derived)[:, theirs]
        return predicted


def _columns(names: list[str], classes: Classes) -> tuple[_Columns, _Columns]:
    """Our numbers and a model's, for the classes that both have."""
    numbers = list(map(classes.number_of, names))
    theirs = [column for column, number in enumerate(numbers) if number >= 0]
    ours = [numbers[column] for column in theirs]
    return (slice(len(ours)), slice(len(ours))) if ours == theirs == list(range(len(ours))) else (ours, theirs)


def _choose_peers(shared: SharedModels, partition: int) -> list[PeerModel]:
    """The peers that this partition looks at, in the order of their ids."""
    keys = sorted(shared.peers)
    if len(keys) > MAX_PEERS:
        keys = sorted(keys, key=lambda key: hash((device_id(key), partition)))[:MAX_PEERS]
    by_id = {shared.peers[key].id: shared.peers[key] for key in keys}
    return [by_id[id_] for id_ in sorted(by_id)]


def _locate_peers(models: Sequence[PeerModel], classes: Classes) -> Peers:
    columns = np.zeros((len(models), len(classes.names)), np.uint8)
    for peer, model in enumerate(models):
        for column, label in enumerate(model.classes, 1):
            if (number := classes.number_of(label)) >= 0:
                columns[peer, number] = column
    ids, locations = np.array([m.id for m in models], np.int64), np.array([m.location for m in models], np.int64)
    return Peers(ids, locations.reshape(len(models), LOCATION_FIELDS), columns)
