"""The devices of one partition: the way in to predicting and learning."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..byte_column import ByteColumn
from ..compiled.arrays import Flags, Floats, Indices
from ..device.arena import DeviceArena
from ..device.corrections import DROPPED
from ..device.limits import MAX_PEER_SLOTS
from ..device.refit import FIRST_LOSS, Template, map_classes, remap_losses
from ..device.update import PeerTrial, RunningMean
from ..ensemble.decision import ClassCounts
from ..ensemble.deference import choose_again, defer
from ..ensemble.meta_features import read_meta_features, write_header
from ..ensemble.pool import new_pool
from ..ensemble.region_table import member_words
from ..ensemble.selection import make_rules
from ..ensemble.weighting import new_weighing
from ..features.encoding import make_inputs, make_regions
from ..features.first_quantiles import FirstQuantiles
from ..features.hashing import Features, HashedBatch
from ..features.names import encode_feature_names
from ..features.quantiles import rank_rows
from ..fleet.borrowing import Borrowing
from ..fleet.classes import MAX_CLASSES, Classes
from ..fleet.peer_candidates import PeerCandidate, choose_number, make_candidate
from ..fleet.served import join_served, split_served
from ..fleet.snapshots import PeerModel, SharedModels
from ..fleet.training_context import NO_ROW, TrainingContexts, write_contexts
from ..history.derived import DerivedBatch
from ..history.store import HistoryStore
from ..labels import class_key, scrambled
from ..models.experts import EXPERTS
from ..models.local import MAX_OWN_CLASSES, MAX_OWN_INPUTS
from ..models.registry import USER_PREFIX, find_models
from ..options import LearningOptions
from .arrays import NO_CLASS, PREDICT, REPEAT, EventResults, Events, LoopState
from .event_loop import run_events

# Of one record. The published method needs the words of a text; the default one only needs a few.
MAX_REGIONS, MAX_PUBLISHED_REGIONS = 32, 255
MAX_TABLE_BYTES = 4_500_000  # So that a device fits in a row under any settings.
EXTRA_LOSS_ROWS = MAX_PEER_SLOTS + EXPERTS  # In the mean losses, after the models' rows.
_LABELS_BETWEEN_CANDIDATES, _MAX_CANDIDATES = 25, 4


class LabelEvent(NamedTuple):
    """A label, a correction or a withdrawal, for the record that is one of a batch's events."""

    event: int
    record: int  # A hash of 63 bits, not 0, that identifies the record across the deployment.
    label: str | None  # None withdraws.
    previous: str | None  # The label already learned for this record.
    served: bytes | int  # The record's item of `Outcome.served`, or the event in this batch that predicted it.
    windowed: bool = True  # If not, it goes to the fleet but adds nothing to the device's window and own models.


class Outcome(NamedTuple):
    """The result of a step. Arrays have a row for each event, and those of label events mean nothing."""

    classes: list[str]
    probabilities: Floats  # Exactly 0 for a class that was no possible answer.
    answers: NDArray[np.int32]  # -1 before any label.
    models: list[str]
    drift: Flags
    served: ByteColumn  # To keep with the record, for its label. A label event's is empty.
    drifted: int  # Flags newly raised.
    # These have an item for each label event. Classes are spelled as in answers.
    labels: list[str | None]  # None if it was withdrawn, or not admitted as a class.
    previous: list[str | None]  # None if there was none, or that is not a class.
    training_contexts: list[bytes]  # What the fleet learner needs beside its features and label.
    users: dict[str, Floats]  # What each user's model said alone, as [event, class]. A class that it lacks is below 0.


class PartitionState(NamedTuple):
    """What the devices of a partition have in common, as it is stored."""

    classes: Classes
    class_counts: Floats
    model_ids: tuple[int, ...]  # Of the first rows of `mean_loss`.
    mean_loss: RunningMean
    published_peers: dict[int, PeerCandidate]
    changed_peers: set[int]


class PartitionModel:
    """Predicts and learns for the open devices of one partition."""

    def __init__(
        self,
        options: LearningOptions,
        partition: int,
        state: PartitionState | None = None,
        shared: SharedModels | None = None,
    ) -> None:
        self.options, self.partition = options, partition
        if state is None:
            mean_loss = RunningMean(np.full(EXTRA_LOSS_ROWS, FIRST_LOSS, "f4"), np.zeros(EXTRA_LOSS_ROWS, "f4"))
            state = PartitionState(Classes(options.exact_labels), np.zeros(0, np.float32), (), mean_loss, {}, set())
        self.classes, self._class_counts, self._model_ids, self.mean_loss, self._published, self._changed = state
        self.arena = DeviceArena(self._template(), self.classes)
        self.open, self.histories = self.arena.open, HistoryStore()
        self.first_quantiles = FirstQuantiles()
        published = options.method == "published"
        affordable = MAX_TABLE_BYTES // (options.window * (8 + 8 * member_words(options.window)))
        self._max_regions = min(MAX_PUBLISHED_REGIONS if published else MAX_REGIONS, affordable)
        self.rules = make_rules(options, self._max_regions + 1) if published else None
        self._candidates: list[int] = []
        self._labels_since_candidates = 0
        self._arrange(shared or SharedModels(), new_fleet=True)

    @property
    def state(self) -> PartitionState:
        return PartitionState(
            self.classes, self._class_counts, self._model_ids, self.mean_loss, self._published, self._changed
        )

    @property
    def device_bytes(self) -> int:
        return self.arena.nbytes + self.histories.nbytes

    def close(self, slot: int) -> None:
        self.arena.close(slot)
        self.histories.close(slot)

    def use(self, shared: SharedModels) -> None:
        """Borrow from these models from now on."""
        classes, before = self.classes, self.borrowing
        same_classes = before.classes == len(classes.names) and self.arena.template.generation == classes.generation
        if shared is not before.shared or not same_classes:
            self._arrange(shared, new_fleet=shared.fleet is not before.shared.fleet)

    def decide_by(self, options: LearningOptions) -> None:
        """Take options that differ only in the objective and the thresholds."""
        self.options = options
        self._arrange(self.borrowing.shared, new_fleet=False)

    def _arrange(self, shared: SharedModels, new_fleet: bool) -> None:
        """Size the event loop's arrays for the present models and classes."""
        options, window, exact = self.options, self.options.window, self.options.exact_labels
        if shared.fleet:
            # An old snapshot must not push out the class that has just taken the place of one of its own.
            self.classes.adopt(shared.fleet.offered_classes, make_room=new_fleet)
        for name in (n for key, each in shared.trained.items() if key.startswith(USER_PREFIX) for n in each.classes):
            if self.classes.find(name) < 0:
                self.classes.adopt([name], make_room=False)
        self.borrowing = borrowing = Borrowing(shared, self.classes, options, self.partition)
        self._follow_classes(borrowing.counts)
        classes = borrowing.classes
        thresholds = {class_key(name, exact): threshold for name, threshold in options.class_thresholds().items()}
        if borrowing.model_ids != self._model_ids:
            self._change_models(borrowing.model_ids)
        self.arena.use(self._template())
        self._names = [*borrowing.names, *(f"peer:{model.device}" for model in borrowing.peer_models), "fleet:prior"]
        self._header = write_header(borrowing.input_ids, self.classes.generation)
        self._pool = new_pool(borrowing.members, options.peers, classes)
        weighing = new_weighing(len(self._pool.prior_weights), window)
        logits = np.empty((window, MAX_OWN_CLASSES + 1), np.float32)
        self._loop = LoopState(
            grid=options.grid,
            balanced=options.objective == "balanced",
            has_fleet=bool(borrowing.counts.any()),
            thresholds=np.array([thresholds.get(class_key(name, exact), 0) for name in self.classes.names], np.float32),
            stacking=borrowing.stacking,
            class_counts=ClassCounts(borrowing.prior_counts, self._class_counts, np.empty(classes, np.float32)),
            mean_loss=self.mean_loss,
            weighing=weighing,
            trial=PeerTrial(options.bins, self.rules is not None, weighing.places, logits),
            rows=np.empty(MAX_OWN_INPUTS, np.int64),
        )

    def _follow_classes(self, fleet_counts: Floats) -> None:
        classes = self.classes
        if more := len(classes.names) - len(self._class_counts):
            self._class_counts = np.pad(self._class_counts, (0, more))
        self._class_counts[classes.recycled_since(self.arena.template.generation)] = 0
        classes.prefer((fleet_counts if fleet_counts.any() else self._class_counts).tolist())
        # A class may be common in the fleet, though no device here has had it as a label for long.
        classes.protected = {n for n in np.argsort(-fleet_counts)[: MAX_CLASSES // 2].tolist() if fleet_counts[n]}

    def _change_models(self, model_ids: tuple[int, ...]) -> None:
        (means, counts), stored_ids = self.mean_loss, list(self._model_ids)
        counts = remap_losses(counts, stored_ids, model_ids)
        counts[np.flatnonzero(np.array(find_models(stored_ids, model_ids)) < 0)] = 0
        self._model_ids, self.mean_loss = model_ids, RunningMean(remap_losses(means, stored_ids, model_ids), counts)

    def _template(self) -> Template:
        return Template(self.options.window, self.options.peers, self._model_ids, self.classes.generation)

    def step(
        self,
        slots: NDArray[np.int32],
        rows: HashedBatch,
        features: Mapping[int, Features],
        labels: Sequence[LabelEvent],
        times_ms: Indices | None = None,
        repeats: Mapping[int, bytes | int] = {},
        computing: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Outcome:
        """Take the events in order; one that no label names is predicted. How they are batched changes no prediction.

        The exception is a class that gives way to another, which does so at the start of the batch.
        `labels` are in the order of their events, and `features` are those of their records, by event. A user's model
        may ask for any event's. A time of 0 is none. `repeats` has, by event, how a record was served before, as in a
        `LabelEvent`. Such an event is predicted with the derived features that it had then, and changes nothing.
        `computing` surrounds the part that is nearly all kernels, and that changes nothing which partitions share.
        """
        numbers, previous = self._admit(slots, labels)
        self.use(self.borrowing.shared)
        self.arena.refit(slots)
        options, borrowing, count = self.options, self.borrowing, len(slots)
        fleet, labelled = borrowing.shared.fleet, np.array([label.event for label in labels], np.int64)
        kinds, replaced = np.full(count, PREDICT, np.int32), np.full(count, NO_CLASS, np.int32)
        tags, (windowed, is_record) = np.zeros(count, np.int32), np.ones((2, count), np.bool_)
        if repeats:
            kinds[list(repeats)] = REPEAT
        if labels:
            kinds[labelled], replaced[labelled], is_record[labelled] = numbers, previous, False
            tags[labelled] = _tags([label.record for label in labels])
            windowed[labelled] = [label.windowed for label in labels]
        served_before = {**repeats, **{label.event: label.served for label in labels}}
        results = EventResults(
            probabilities=np.zeros((count, borrowing.classes), np.float32),
            answers=np.full(count, -1, np.int32),
            models=np.full(count, -1, np.int32),
            drift=np.zeros(count, np.bool_),
            meta_features=np.zeros((count, borrowing.classes, len(borrowing.input_ids)), np.int8),
            responsibilities=np.zeros((count, EXPERTS), np.float32),
            unnamed=np.zeros(2 * len(rows.values) + count, np.bool_),  # As many as there can be regions.
        )
        with computing():
            ranked = rank_rows(rows, fleet.quantiles) if fleet else self.first_quantiles.rank(rows, labelled.tolist())
            inputs, regions = make_inputs(ranked), make_regions(ranked, options.bins, self._max_regions, options.grid)
            derived = self._derive(slots, rows, times_ms, served_before)
            shared = borrowing.predict(rows, inputs, derived, features)
            events = Events(
                slots,
                labels=kinds,
                previous=replaced,
                tags=tags,
                windowed=windowed,
                inputs=inputs,
                regions=regions,
                shared=shared,
            )
            run_events(events, self.arena.arrays, self._pool, self._loop, self.rules, results)
            served = join_served(derived, self._header, results.meta_features, is_record)
        users, contexts = self._defer_to_users(events.shared, results) if borrowing.deference.models else {}, []
        if labels:
            self._name_regions(events, results.unnamed, features)
            self._labels_since_candidates += len(labels)
            self._candidates = [*self._candidates, *slots[labelled[-_MAX_CANDIDATES:]].tolist()][-_MAX_CANDIDATES:]
            waited = [served[each.served] if isinstance(each.served, int) else each.served for each in labels]
            label_rows = np.array(list(map(self._label_row, numbers, waited)))
            contexts = write_contexts(TrainingContexts(results.responsibilities[labelled], label_rows, waited))
        names = self.classes.names.copy()
        return Outcome(
            names,
            results.probabilities,
            results.answers,
            list(map(self._names.__getitem__, results.models.tolist())),
            results.drift,
            served,
            int(np.count_nonzero(results.drift[labelled])),
            [names[number] if number >= 0 else None for number in numbers],
            [names[number] if number >= 0 else None for number in previous],
            contexts,
            users,
        )

    def _defer_to_users(self, shared: Floats, results: EventResults) -> dict[str, Floats]:
        """Give the users' models their share of the final answers. Returns what each said alone."""
        deference, loop = self.borrowing.deference, self._loop
        if self.rules is None and defer(deference, shared, results.probabilities, results.models):
            fleet, partition, used = loop.class_counts
            counts = np.where(fleet > 0, fleet, partition)
            choose_again(results.probabilities, counts, loop.balanced, loop.thresholds, used, results.answers)
        return {self._names[model]: shared[:, source] for model, source in zip(*deference[:2], strict=True)}

    def _derive(
        self, slots: NDArray[np.int32], rows: HashedBatch, times_ms: Indices | None, served: Mapping[int, bytes | int]
    ) -> DerivedBatch:
        """Every event's derived features: as they were `served`, or else from the history that the event moves."""
        if not self.options.history:
            return DerivedBatch(np.full(len(slots), -1), np.zeros(len(slots), np.int64), np.zeros(0, np.uint8))
        is_new = np.ones(len(slots), np.bool_)
        is_new[list(served)] = False
        derived = self.histories.step(
            slots, rows, np.zeros(len(slots), np.int64) if times_ms is None else times_ms, is_new
        )
        if stored := {event: split_served(each)[0] for event, each in served.items() if not isinstance(each, int)}:
            derived = derived.replaced(list(stored), list(stored.values()))
        for event, earlier in served.items():
            if isinstance(earlier, int):
                derived.starts[event], derived.ends[event] = derived.starts[earlier], derived.ends[earlier]
        return derived

    def _admit(self, slots: NDArray[np.int32], labels: Sequence[LabelEvent]) -> tuple[list[int], list[int]]:
        """The class of each label, which may be a new one, and of the label that it replaces."""
        if not labels:
            return [], []
        classes, generation = self.classes, self.classes.generation
        senders = self.arena.arrays.ids[slots[[each.event for each in labels]]].tolist()
        numbers = classes.admit_all(senders, [each.label for each in labels])
        replaced = [-1 if each.previous is None else classes.find(each.previous) for each in labels]
        void = {-1, *(classes.recycled_since(generation) if classes.generation != generation else ())}
        return [NO_CLASS if n < 0 else n for n in numbers], [NO_CLASS if n in void else n for n in replaced]

    def _label_row(self, number: int, served: bytes) -> int:
        """The row of a class in a record's meta-features, unless its number was another class's then."""
        if number < 0:
            return NO_ROW
        since = self.classes.usage[number].generation
        return NO_ROW if since and since > read_meta_features(split_served(served)[1]).generation else number

    def renumber_served(self, served: bytes, source: Classes) -> bytes:
        """The served bytes of a record that moves here from a partition with the classes `source`."""
        derived, meta_features = split_served(served)
        input_ids, generation, old = read_meta_features(meta_features)
        numbers = map_classes(source, generation, self.classes)[: len(old)]
        values, kept = np.zeros((len(self.classes.names), len(input_ids)), np.int8), np.flatnonzero(numbers != DROPPED)
        values[numbers[kept]] = old[kept]
        header = write_header(input_ids, self.classes.generation)
        return join_served(DerivedBatch.of([derived]), header, values[None])[0]

    def _name_regions(self, events: Events, unnamed: Flags, features: Mapping[int, Features]) -> None:
        entries = np.flatnonzero(unnamed)
        owners = np.searchsorted(events.regions.starts, entries, "right") - 1
        pairs = zip(owners.tolist(), events.regions.keys[entries].tolist(), strict=True)
        for event, group in itertools.groupby(pairs, operator.itemgetter(0)):
            lines = encode_feature_names([region for _, region in group], features[event])
            self.arena.add_feature_names(events.slots.item(event), lines)

    def forget(self, device: str) -> None:
        """Withdraw the device's published model. Its slot is closed separately."""
        for number in [number for number, peer in self._published.items() if peer.model.device == device]:
            del self._published[number]
            self._changed.add(number)

    def peer_updates(self) -> dict[int, PeerModel | None]:
        """This partition's published peers that have changed since the last call, by number. None withdraws one."""
        if self.options.uses("peer") and (due := self._labels_since_candidates // _LABELS_BETWEEN_CANDIDATES):
            for slot in dict.fromkeys(self._candidates[-due:]):
                self._consider(slot)
            self._labels_since_candidates = 0
        changed, self._changed = sorted(self._changed), set()
        return {number: self._published[number].model if number in self._published else None for number in changed}

    def _consider(self, slot: int) -> None:
        (device, table), borrowing = self.arena.read(slot), self.borrowing
        if candidate := make_candidate(self.arena.names[slot], device, table, borrowing.members, self.classes.names):
            counts = np.where(borrowing.counts > 0, borrowing.counts, self._class_counts) + 1
            prior = dict(zip(self.classes.names, counts.tolist(), strict=False))
            if (number := choose_number(self._published, candidate, table, self.options.bins, prior)) is not None:
                self._published[number] = candidate
                self._changed.add(number)


def _tags(records: Sequence[int]) -> NDArray[np.int32]:
    """The hashes that a window keeps of records. None is 0."""
    return (scrambled(records) >> np.uint64(33)).clip(1).astype(np.int32)
