"""The devices of one partition."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..device.arena import DeviceArena
from ..ensemble.pool import MAX_MODELS, new_pool
from ..ensemble.selection import make_rules
from ..ensemble.stacking import INPUTS
from ..features.encoding import make_inputs, make_regions
from ..features.first_quantiles import FirstScales
from ..features.hashing import Features, HashedBatch
from ..features.names import spell
from ..features.quantiles import rank_rows
from ..fleet.borrowing import Borrowing
from ..fleet.classes import Classes
from ..fleet.peer_candidates import PeerCandidate, choose_slot, make_offer
from ..fleet.snapshots import PeerModel, Shared
from ..models.fleet_linear import EXPERTS
from ..models.local import MAX_OWN_CLASSES, MAX_OWN_INPUTS
from ..options import MODELS, LearningOptions
from .arrays import ANSWER, DRIFTED, SKIP, Events, Policy, Results, Scratch
from .event_loop import run_events

# Of one record. The published method needs the words of a text; the product's own only needs a few.
MAX_REGIONS, MAX_PUBLISHED_REGIONS = 32, 255
MAX_TABLE_BYTES = 4_500_000  # So that a device fits in a row under any settings.
_LABELS_BETWEEN_OFFERS, _MAX_CANDIDATES = 25, 4


class LabelEvent(NamedTuple):
    event: int
    label: str
    memo: bytes | int  # The record's row of `Outcome.memos`, or the event in this batch that answered it.
    windowed: bool = True  # If not, it goes to the fleet but leaves the device's window and own models alone.


class Outcome(NamedTuple):
    """One row for each event. Those of lessons mean nothing."""

    classes: list[str]
    probabilities: NDArray[np.float32]  # Exactly 0 for a class that was no possible answer.
    answers: NDArray[np.int32]  # -1 before any label.
    models: list[str]
    drift: NDArray[np.bool_]
    memos: NDArray[np.uint8]
    hints: list[bytes]  # For each lesson, what the fleet learner needs beside its features and label.
    drifted: int  # Flags newly raised.


class PartitionModel:
    def __init__(self, options: LearningOptions, partition: int) -> None:
        self.options, self.partition, self.classes = options, partition, Classes()
        self.store = DeviceArena(options.window, options.peers)
        self.first_scales = FirstScales()
        self.offered: dict[int, PeerCandidate] = {}
        self.changed_offers: set[int] = set()
        self.open, self.close = self.store.open, self.store.close
        published = options.method == "published"
        region_bytes = 8 + 8 * -(-options.window // 64)
        affordable = MAX_TABLE_BYTES // (options.window * region_bytes)
        self._most_regions = min(MAX_PUBLISHED_REGIONS if published else MAX_REGIONS, affordable)
        self.rules = make_rules(options, self._most_regions + 1) if published else None
        self._deferred: set[str] = set()
        self._candidates: list[int] = []
        self._labels_since_offers = 0
        self._arrange(Shared())

    @property
    def device_bytes(self) -> int:
        return self.store.nbytes

    def use(self, shared: Shared) -> None:
        if shared is not self.borrowing.shared or self.borrowing.classes != len(self.classes.names):
            self._arrange(shared)

    def _arrange(self, shared: Shared) -> None:
        options, store = self.options, self.store
        self.borrowing = borrowing = Borrowing(shared, self.classes, options, self.partition)
        classes, thresholds = borrowing.classes, options.class_thresholds()
        if more := classes - len(store.arrays.counts):
            store.arrays = store.arrays._replace(counts=np.append(store.arrays.counts, np.zeros(more, np.float32)))
        self._names = [*MODELS, *(f"peer:{model.device}" for model in borrowing.peer_models), "fleet:prior"]
        self._policy = Policy(
            options.window,
            options.peers,
            options.bins,
            options.grid,
            options.objective == "balanced",
            bool(borrowing.counts.any()),
            np.array([options.uses(model) for model in MODELS], np.float32),
            np.array([thresholds.get(label, 0) for label in self.classes.names], np.float32),
            borrowing.counts,
            borrowing.calibration,
        )
        self._pool = new_pool(classes)
        self._scratch = Scratch(
            np.empty((2, classes), np.float32),
            np.empty((2, MAX_MODELS), np.float32),
            np.empty(options.window, np.float32),
            np.empty(options.window, np.int32),
            np.empty((options.window, MAX_OWN_CLASSES + 1), np.float32),
            np.empty(MAX_OWN_INPUTS, np.int64),
        )

    def admit(self, device: str, label: str) -> None:
        """Call for each label, in order, before its step. Raises RefusedError if it would be a class too many."""
        if self.classes.admit(device, label) < 0:
            self._deferred.add(label)

    def step(
        self,
        slots: NDArray[np.int32],
        rows: HashedBatch,
        features: Mapping[int, Features],
        lessons: Sequence[LabelEvent],
    ) -> Outcome:
        """Take the events in order; one that no lesson names is answered. How they are batched changes no answer.

        `features` are those of the lessons, by event.
        """
        self.use(self.borrowing.shared)
        options, arrays, borrowing, count = self.options, self.store.arrays, self.borrowing, len(slots)
        fleet, labelled = borrowing.shared.fleet, (lesson.event for lesson in lessons)
        ranked = rank_rows(rows, fleet.scales) if fleet else self.first_scales.rank(rows, labelled)
        inputs, regions = make_inputs(ranked), make_regions(ranked, options.bins, self._most_regions, options.grid)
        events = Events(slots, *self._label(lessons, count), inputs, *regions, borrowing.predict(rows, inputs))
        results = Results(
            np.zeros((count, borrowing.classes), np.float32),
            np.full(count, -1, np.int32),
            np.full(count, -1, np.int32),
            np.zeros(count, np.bool_),
            np.zeros((count, max(1, borrowing.classes) * INPUTS), np.int8),
            np.zeros((count, EXPERTS), np.float32),
            np.zeros(len(events.regions), np.bool_),
        )
        arrays.totals[DRIFTED] = 0
        run_events(
            events,
            arrays,
            self.store.blank,
            self._policy,
            self.rules,
            borrowing.peers,
            self._pool,
            self._scratch,
            results,
        )
        if lessons:
            self._name_regions(events, results.unnamed, features)
            self._labels_since_offers += len(lessons)
            self._candidates += [slots.item(lesson.event) for lesson in lessons[-_MAX_CANDIDATES:]]
            del self._candidates[:-_MAX_CANDIDATES]
        return Outcome(
            self.classes.names.copy(),
            results.probabilities,
            results.answers,
            list(map(self._names.__getitem__, results.models.tolist())),
            results.drift,
            results.memos.view(np.uint8),
            _hints(lessons, events.labels, results) if lessons else [],
            int(arrays.totals[DRIFTED]),
        )

    def _label(self, lessons: Sequence[LabelEvent], count: int) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        labels, windowed = np.full(count, ANSWER, np.int32), np.ones(count, np.bool_)
        for event, label, _, in_window in lessons:
            labels[event], windowed[event] = self.classes.numbers.get(label, SKIP), in_window
            if label in self._deferred:  # It may have come again since, which a smaller batch would not have known.
                self._deferred.remove(label)
                labels[event] = SKIP
        self._deferred.clear()
        return labels, windowed

    def _name_regions(self, events: Events, unnamed: NDArray[np.bool_], features: Mapping[int, Features]) -> None:
        entries = np.flatnonzero(unnamed)
        owners = np.searchsorted(events.region_starts, entries, "right") - 1
        pairs = zip(owners.tolist(), events.regions[entries].tolist(), strict=True)
        for event, group in itertools.groupby(pairs, operator.itemgetter(0)):
            self.store.add_names(events.slots.item(event), spell([region for _, region in group], features[event]))

    def forget(self, device: str) -> None:
        """Withdraw the device's published model. Its slot is closed separately."""
        for number in [number for number, offer in self.offered.items() if offer.model.device == device]:
            del self.offered[number]
            self.changed_offers.add(number)

    def offers(self) -> dict[int, PeerModel | None]:
        """The peer slots of this partition that have changed since the last call. None withdraws one."""
        if self.options.uses("peer") and self._labels_since_offers >= _LABELS_BETWEEN_OFFERS:
            for slot in dict.fromkeys(self._candidates[-(self._labels_since_offers // _LABELS_BETWEEN_OFFERS) :]):
                self._consider(slot)
            self._labels_since_offers = 0
        changed, self.changed_offers = sorted(self.changed_offers), set()
        return {number: self.offered[number].model if number in self.offered else None for number in changed}

    def _consider(self, slot: int) -> None:
        device, table = self.store.read(slot)
        if offer := make_offer(self.store.names[slot], device, table, self.classes.names):
            counts = np.where(self.borrowing.counts > 0, self.borrowing.counts, self.store.arrays.counts) + 1
            prior = dict(zip(self.classes.names, counts.tolist(), strict=False))
            if (number := choose_slot(self.offered, offer, table, self.options.bins, prior)) is not None:
                self.offered[number] = offer
                self.changed_offers.add(number)


def _hints(lessons: Sequence[LabelEvent], labels: NDArray[np.int32], results: Results) -> list[bytes]:
    events = [lesson.event for lesson in lessons]
    heads = np.column_stack((np.rint(255 * results.expert_shares[events]), labels[events] & 255)).astype(np.uint8)
    memos = [results.memos[memo].tobytes() if isinstance(memo, int) else memo for _, _, memo, _ in lessons]
    return list(map(operator.add, heads.view(f"V{EXPERTS + 1}").ravel().tolist(), memos))
