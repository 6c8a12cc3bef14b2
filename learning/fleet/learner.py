"""The fleet learner: it trains the online models on every device's labels, and publishes them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Doubles, Flags, Floats, Indices
from ..compiled.jit import as_int64, kernel_no_alloc
from ..compiled.sorted_map import find_rows
from ..ensemble.stacking import Stacker
from ..features.columns import encode, hash_records
from ..features.encoding import make_inputs
from ..features.hashing import Features, HashedBatch
from ..features.quantiles import NO_QUANTILES, Sparse, make_quantiles, new_samples, rank_rows, sample_rows
from ..features.vocabulary import rows_of
from ..iusds.weighted_sample import sample_weights
from ..models.fleet_linear import (
    DISCRIMINANT,
    FIRST_EXPERT,
    LINEAR,
    REGRESSIONS,
    UNIT,
    Regressions,
    count_tokens,
    forget_classes,
    grow_inputs,
    learn_regression,
    new_inputs,
    predict_regression,
    publish_weights,
)
from ..models.lda import Moments, follow_inputs, forget_moments, learn_moments, new_moments, solve
from ..models.prototypes import (
    MAX_CENTROIDS,
    Centroids,
    follow_numbers,
    learn_centroids,
    new_centroids,
    publish_centroids,
)
from ..models.softmax import CERTAINTY, MAX_DIMENSIONS, SparseExample
from ..options import LearningOptions
from .admission import AGREEMENT_NUMBERS, BUCKETS, accept_label, has_changed, rate_limit
from .classes import MAX_CLASSES, SEVERAL, Classes, device_id
from .label_log import NOT_LEARNED, LabelLog, Logged
from .served import split_served
from .snapshots import FleetSnapshot
from .training_context import NO_ROW, read_contexts

_SLICE_EXAMPLES, _MIN_RESPONSIBILITY = 256, 0.02
# Counts fade over this many labels. Those of the classes fade more slowly, for the sake of the rare ones.
_HORIZON_LABELS, _CLASS_FADING, _KEPT_AFTER_CHANGE_LABELS = 20_000, 0.4, 100
_IN_MODELS, _IN_CLASS_COUNTS = range(2)
_MIN_LABELS_OF_A_CLASS = 64


class Example(NamedTuple):
    """A labelled record, a correction or a withdrawal, as a partition sends it to the fleet."""

    device: str
    features: Features
    label: str | None  # None withdraws.
    training_context: bytes
    record: int = 0  # As in a `LabelEvent`; 0 if it is not known.
    previous: str | None = None  # The label that it replaces.


class Learned(NamedTuple):
    """A label that the fleet's models have learned."""

    serial: int
    label: str


class Receipt(NamedTuple):
    """What became of an example. The fleet's other models should do the same."""

    learned: Learned | None = None  # None for a withdrawal, a flood, a lie or an invented class.
    retracted: Learned | None = None
    weight: float = 0.0  # In the weighted sample; 0 if it is not in it.
    derived: bytes = b""  # Its derived features, if it is.


class _Examples(NamedTuple):
    inputs: Sparse
    labels: Indices  # -1 for none.
    corrects: Flags
    retracted: Indices  # The class to take back, or -1.
    remaining: Doubles  # [example, _IN_MODELS or _IN_CLASS_COUNTS]: how much of that label has not faded.
    buckets: Indices  # Of their devices.
    responsibilities: Floats  # [example, expert]
    accepted: Flags  # The result: which labels the filter for lying devices let through.


class _Models(NamedTuple):
    class_counts: Floats
    regressions: Regressions
    centroids: Centroids
    moments: Moments
    agreement: Floats


class _LearnerScratch(NamedTuple):
    rows: Indices
    probabilities: Floats
    dimensions: Indices
    dense: Floats


class FleetLearner:
    """The online models that all devices share, the quantiles of their numbers, and the stacker."""

    def __init__(self, options: LearningOptions) -> None:
        self.options, self.classes, self.log = options, Classes(options.exact_labels), LabelLog()
        self.reopened_at = 0  # The examples before this serial were all but forgotten.
        self.counts = np.zeros(0, np.float32)
        self.numbered_at = np.zeros(MAX_CLASSES, np.int64)  # Before this serial, a number was another class's.
        self.samples, self.quantiles = new_samples(), NO_QUANTILES
        self.inputs, self.centroids, self.moments = new_inputs(), new_centroids(), new_moments()
        self.stacker = Stacker()
        self.taken, self.agreement = np.zeros(BUCKETS, np.float32), np.zeros(AGREEMENT_NUMBERS, np.float32)

    @property
    def nbytes(self) -> int:
        arrays = self.taken, self.agreement, *self.quantiles, *self.centroids, *self.moments
        return self.log.nbytes + self.samples.nbytes + self.inputs.nbytes + sum(array.nbytes for array in arrays)

    @property
    def learned(self) -> int:
        """How many examples it has trained on."""
        return self.log.end

    def learn(self, examples: Sequence[Example]) -> list[Receipt]:
        """Learn some examples, in order."""
        parts = (examples[at : at + _SLICE_EXAMPLES] for at in range(0, len(examples), _SLICE_EXAMPLES))
        return [receipt for part in parts for receipt in self._learn_part(_last_words(part))]

    def _learn_part(self, examples: Sequence[Example]) -> list[Receipt]:
        senders = [device_id(example.device) for example in examples]
        labels, buckets = self._admit(senders, examples), np.array(senders) % BUCKETS
        originals = self._find_originals(examples)
        # A label that replaces one that was learned adds nothing to its device's share.
        limited = (labels >= 0) & ~np.isin(labels, self._starved_classes())
        limited[list(originals)] = False
        limited[limited] = np.logical_not(rate_limit(self.taken, buckets[limited]))
        labels[limited | np.isin(labels, self.classes.doubtful())] = -1
        places = sorted({*np.flatnonzero(labels >= 0).tolist(), *originals})
        rows, refusals = hash_records([examples[place].features for place in places])
        if refusals:  # No device has answered these, so it was not a worker that sent them.
            places = [place for row, place in enumerate(places) if row not in refusals]
            rows = encode(examples[place].features for place in places)
        receipts = [Receipt()] * len(examples)
        if not places:
            return receipts
        first, names, found = self.learned, self.classes.names, list(map(originals.get, places))
        learned, misses, derived = self._train(
            [examples[place] for place in places], rows, labels[places], buckets[places], found
        )
        weights = sample_weights(self.counts, learned, misses, range(first, self.learned)).tolist()
        for at, (place, label, original) in enumerate(zip(places, learned.tolist(), found, strict=True)):
            receipts[place] = Receipt(
                Learned(first + at, names[label]) if label != NOT_LEARNED else None,
                original and Learned(original.serial, names[original.label]),
                weights[at],
                derived[at] if weights[at] else b"",
            )
        return receipts

    def _admit(self, senders: list[int], examples: Sequence[Example]) -> Indices:
        """The class of each example, or -1. The models forget a class that gives way."""
        classes, generation = self.classes, self.classes.generation
        numbers = classes.admit_all(senders, [example.label for example in examples])
        if classes.generation != generation:
            recycled = classes.recycled_since(generation)
            self.numbered_at[recycled] = self.learned
            recycled = [number for number in recycled if number < len(self.counts)]
            self.counts[recycled] = self.centroids.counts[np.isin(self.centroids.labels, recycled)] = 0
            forget_classes(self.inputs, recycled)
            forget_moments(self.moments, recycled)
        return np.array(numbers, np.int64)

    def _starved_classes(self) -> list[int]:
        """The classes that have few labels, and only one device to get more from. Its share does not limit those."""
        counts = itertools.chain(self.counts.tolist(), itertools.repeat(0))
        return [
            number
            for number, (usage, count) in enumerate(zip(self.classes.usage, counts, strict=False))
            if usage.sender != SEVERAL and usage.proven and count < _MIN_LABELS_OF_A_CLASS
        ]

    def _find_originals(self, examples: Sequence[Example]) -> dict[int, Logged]:
        """By the place of a correction or withdrawal, the label that it replaces, if that was learned."""
        places = [place for place, example in enumerate(examples) if example.previous is not None]
        found = self.log.find([examples[place].record for place in places]) if places else []
        return {
            place: each
            for place, each in zip(places, found, strict=True)
            if each and each.label < len(self.counts) and each.serial >= self.numbered_at[each.label]
        }

    def _train(
        self, examples: list[Example], rows: HashedBatch, labels: Indices, buckets: Indices, found: list[Logged | None]
    ) -> tuple[Indices, Floats, Sequence[bytes]]:
        """Returns each example's class as learned, or NOT_LEARNED, the stacker's miss, and its derived features."""
        contexts = read_contexts([example.training_context for example in examples])
        corrects = np.array([example.previous is not None for example in examples])
        self.stacker.checkpoints.note(self.learned, self.stacker.weights, int(np.sum(~corrects)))
        derived, meta_features = zip(*map(split_served, contexts.served), strict=True)
        misses = self.stacker.learn(meta_features, np.where(labels < 0, NO_ROW, contexts.label_rows), self.learned)
        if any(found):
            self.stacker.retract([original.serial for original in found if original])
        end = self.learned + len(examples)
        inputs, regressions = self._make_room(rows, end)
        self._fade(math.exp(-len(examples) / _HORIZON_LABELS))
        retracted, remaining = np.full(len(examples), -1), np.zeros((len(examples), 2))
        for place, original in enumerate(found):
            if original:
                retracted[place], kept = original.label, math.exp((original.serial - end) / _HORIZON_LABELS)
                remaining[place, _IN_MODELS] = kept * (original.serial >= self.reopened_at)
                remaining[place, _IN_CLASS_COUNTS] = kept**_CLASS_FADING
        accepted = np.zeros(len(examples), np.bool_)
        batch = _Examples(inputs, labels, corrects, retracted, remaining, buckets, contexts.responsibilities, accepted)
        scratch = _LearnerScratch(
            np.empty(len(inputs.keys), np.int64),
            np.empty(len(self.counts), np.float32),
            np.empty(MAX_DIMENSIONS, np.int64),
            np.empty(MAX_DIMENSIONS + MAX_CENTROIDS, np.float32),
        )
        _learn_models(batch, _Models(self.counts, regressions, self.centroids, self.moments, self.agreement), scratch)
        learned = np.where(accepted, labels, NOT_LEARNED)
        self.log.append([example.record for example in examples], learned)
        if has_changed(self.agreement):
            self._reopen()
        return learned, misses, derived

    def _make_room(self, rows: HashedBatch, learned: int) -> tuple[Sparse, Regressions]:
        """Follow the features and classes that these rows bring. Returns their inputs, and the linear models."""
        classes = len(self.classes.names)
        self.counts = np.append(self.counts, np.zeros(classes - len(self.counts), np.float32))
        sample_rows(self.samples, rows, np.random.default_rng(learned))
        self.quantiles = make_quantiles(self.samples)
        inputs = make_inputs(rank_rows(rows, self.quantiles))
        regressions = grow_inputs(self.inputs, inputs, classes)
        self.centroids = follow_numbers(self.centroids, self.samples)
        self.moments = follow_inputs(self.moments, self.inputs, learned, classes)
        return inputs, regressions

    def _fade(self, kept: float, with_classes: bool = True) -> None:
        moments = self.moments
        for counts in (
            self.inputs.arrays["counts"],
            self.centroids.counts,
            moments.counts,
            moments.sums,
            moments.products,
        ):
            counts *= kept
        if with_classes:
            self.counts *= kept**_CLASS_FADING

    def _reopen(self) -> None:
        """After a change across the whole fleet, be as ready to learn as a young one."""
        self._fade(min(0.5, _KEPT_AFTER_CHANGE_LABELS / (self.moments.counts.sum() + 1)), with_classes=False)
        self.inputs.arrays["cells"][:, LINEAR, :, CERTAINTY] = 0
        self.stacker.reopen()
        self.reopened_at = self.learned

    def snapshot(self) -> FleetSnapshot:
        """The models as they are now, to publish."""
        counts, weights = self.counts.copy(), publish_weights(self.inputs, float(self.moments.counts.sum()))
        counts[[number for number in self.classes.doubtful() if number < len(counts)]] = 0
        if len(counts):
            keys, solved = solve(self.moments)
            rows = rows_of(self.inputs.keys, keys)
            weights[rows[rows >= 0], DISCRIMINANT] = np.rint(solved[rows >= 0] * UNIT)
        classes, centroids = self.classes.names[: len(counts)], publish_centroids(self.centroids)
        return FleetSnapshot(
            classes, counts, self.quantiles, self.inputs.keys, weights, centroids, self.stacker.publish()
        )


def _last_words(examples: Sequence[Example]) -> Sequence[Example]:
    """The examples, with each that a later one replaces turned into one that does nothing."""
    if all(example.previous is None for example in examples):
        return examples
    merged, places = list(examples), dict[int, int]()
    for place, example in enumerate(examples):
        if example.previous is not None and (earlier := places.get(example.record)) is not None and example.record:
            merged[place] = example._replace(previous=merged[earlier].previous)
            merged[earlier] = merged[earlier]._replace(label=None, previous=None)
        places[example.record] = place
    return merged


@kernel_no_alloc
def _learn_models(examples: _Examples, models: _Models, scratch: _LearnerScratch) -> None:
    """Train every online model on each example in turn, after taking back the label that it replaces."""
    inputs, counts, regressions = examples.inputs, models.class_counts, models.regressions
    rows, predicted, dimensions, dense = scratch
    total = 0.0
    for count in counts:
        total += count + 1
    for number in range(len(examples.labels)):
        start, end, label = inputs.starts[number], inputs.starts[number + 1], as_int64(examples.labels[number])
        keys, values, accepted = inputs.keys[start:end], inputs.values[start:end], False
        find_rows(regressions.keys, len(regressions.keys), keys, rows)
        retracted = as_int64(examples.retracted[number])
        if retracted >= 0:
            weight = examples.remaining[number, _IN_CLASS_COUNTS]
            # Less than half a label is rounding, and a class with none must stop being an answer.
            weight = weight if counts[retracted] > 1.5 * weight else counts[retracted]
            counts[retracted] -= weight
            total -= weight
            example = SparseExample(rows, values, retracted, -float(examples.remaining[number, _IN_MODELS]))
            if example.weight < 0:
                count_tokens(regressions, as_int64(LINEAR), keys, example)
                learn_centroids(models.centroids, keys, example, len(counts), dense)
                learn_moments(models.moments, keys, example, dimensions, dense)
        for model in range(REGRESSIONS if label >= 0 else 0):
            weight = 1.0 if model == LINEAR else float(examples.responsibilities[number, model - FIRST_EXPERT])
            if weight > _MIN_RESPONSIBILITY:
                predict_regression(regressions.cells, model, rows, values, counts, predicted)
                if model == LINEAR:
                    bucket, prior = examples.buckets[number], (counts[label] + 1) / total
                    accepted = accept_label(
                        models.agreement, bucket, predicted[label], prior, examples.corrects[number]
                    )
                # A device that disagrees with the rest may just have another concept, so the experts hear it.
                if accepted or model != LINEAR:
                    learn_regression(regressions, model, keys, SparseExample(rows, values, label, weight), predicted)
        examples.accepted[number] = accepted
        if accepted:
            counts[label] += 1
            total += 1
            example = SparseExample(rows, values, label, 1.0)
            learn_centroids(models.centroids, keys, example, len(counts), dense)
            learn_moments(models.moments, keys, example, dimensions, dense)
