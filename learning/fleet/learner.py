"""The fleet learner: it trains the online models on every device's labels, and publishes them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import RefusedError
from ..compiled.arrays import Flags, Floats, Indices
from ..compiled.jit import as_int64, kernel_no_alloc
from ..ensemble.stacking import Stacker
from ..features.encoding import make_inputs
from ..features.hashing import Features, HashedBatch, RowBuilder
from ..features.quantiles import NO_QUANTILES, Sparse, make_quantiles, new_samples, rank_rows, sample_rows
from ..features.vocabulary import rows_of
from ..models.fleet_linear import (
    DISCRIMINANT,
    FIRST_EXPERT,
    LINEAR,
    REGRESSIONS,
    UNIT,
    Regressions,
    grow_inputs,
    learn_regression,
    new_inputs,
    predict_regression,
    publish_weights,
)
from ..models.lda import Moments, follow_inputs, learn_moments, new_moments, solve
from ..models.prototypes import (
    MAX_CENTROIDS,
    Centroids,
    follow_numbers,
    learn_centroids,
    new_centroids,
    publish_centroids,
)
from ..models.softmax import CERTAINTY, MAX_DIMENSIONS, SparseExample, find_rows
from ..options import LearningOptions
from .admission import AGREEMENT_NUMBERS, BUCKETS, accept_label, has_changed, rate_limit
from .classes import Classes, device_id
from .snapshots import FleetSnapshot
from .training_context import read_contexts

_SLICE_EXAMPLES, _MIN_RESPONSIBILITY = 256, 0.02
# Counts fade over this many labels. Those of the classes fade more slowly, for the sake of the rare ones.
_HORIZON_LABELS, _CLASS_FADING, _KEPT_AFTER_CHANGE_LABELS = 20_000, 0.4, 100


class Example(NamedTuple):
    """A labelled record, as a partition sends it to the fleet."""

    device: str
    features: Features
    label: str
    training_context: bytes


class _Examples(NamedTuple):
    inputs: Sparse
    labels: Indices
    buckets: Indices  # Of their devices.
    responsibilities: Floats  # [example, expert]
    accepted: Flags  # The result: which ones the filter for lying devices let through.


class _Models(NamedTuple):
    class_counts: Floats
    regressions: Regressions
    centroids: Centroids
    moments: Moments
    agreement: Floats


class _LearnerScratch(NamedTuple):
    rows: Indices
    probabilities: Floats
    dense: Floats


class FleetLearner:
    """The online models that all devices share, the quantiles of their numbers, and the stacker."""

    def __init__(self, options: LearningOptions) -> None:
        self.options, self.classes, self.learned = options, Classes(), 0
        self.counts = np.zeros(0, np.float32)
        self.samples, self.quantiles = new_samples(), NO_QUANTILES
        self.inputs, self.centroids, self.moments = new_inputs(), new_centroids(), new_moments()
        self.stacker = Stacker()
        self.taken, self.agreement = np.zeros(BUCKETS, np.float32), np.zeros(AGREEMENT_NUMBERS, np.float32)

    @property
    def nbytes(self) -> int:
        arrays = self.taken, self.agreement, *self.quantiles, *self.centroids, *self.moments
        return self.samples.nbytes + self.inputs.nbytes + sum(array.nbytes for array in arrays)

    def learn(self, examples: Sequence[Example]) -> list[bool]:
        """Learn in order. Returns which are fit for the fleet's other models: not floods, lies or invented classes."""
        parts = (examples[at : at + _SLICE_EXAMPLES] for at in range(0, len(examples), _SLICE_EXAMPLES))
        return [fit for part in parts for fit in self._learn_part(part)]

    def _learn_part(self, examples: Sequence[Example]) -> list[bool]:
        labels = np.array([self._admit(example) for example in examples], np.int64)
        buckets = np.array([device_id(example.device) % BUCKETS for example in examples], np.int64)
        unfit = {-1, *self.classes.doubtful()}
        fit = np.array(rate_limit(self.taken, buckets)) & [label not in unfit for label in labels.tolist()]
        rows = RowBuilder()
        for place in np.flatnonzero(fit).tolist():
            try:
                rows.add(examples[place].features)
            except RefusedError:  # No device has answered this, so it was not a worker that sent it.
                fit[place] = False
        if fit.any():
            fit[fit] = self._train(list(itertools.compress(examples, fit)), rows.build(), labels[fit], buckets[fit])
        return fit.tolist()

    def _admit(self, example: Example) -> int:
        try:
            return self.classes.admit(example.device, example.label)
        except RefusedError:
            return -1

    def _train(self, examples: list[Example], rows: HashedBatch, labels: Indices, buckets: Indices) -> Flags:
        contexts = read_contexts([example.training_context for example in examples])
        self.stacker.learn(contexts.meta_features, contexts.label_rows, self.learned)
        self.learned += len(examples)
        inputs, regressions = self._make_room(rows)
        self._fade(math.exp(-len(examples) / _HORIZON_LABELS))
        batch = _Examples(inputs, labels, buckets, contexts.responsibilities, np.zeros(len(examples), np.bool_))
        scratch = _LearnerScratch(
            np.empty(len(inputs.keys) + MAX_DIMENSIONS, np.int64),
            np.empty(len(self.counts), np.float32),
            np.empty(MAX_DIMENSIONS + MAX_CENTROIDS, np.float32),
        )
        _learn_models(batch, _Models(self.counts, regressions, self.centroids, self.moments, self.agreement), scratch)
        if has_changed(self.agreement):
            self._reopen()
        return batch.accepted

    def _make_room(self, rows: HashedBatch) -> tuple[Sparse, Regressions]:
        """Follow the features and classes that these rows bring. Returns their inputs, and the linear models."""
        classes = len(self.classes.names)
        self.counts = np.append(self.counts, np.zeros(classes - len(self.counts), np.float32))
        sample_rows(self.samples, rows, np.random.default_rng(self.learned))
        self.quantiles = make_quantiles(self.samples)
        inputs = make_inputs(rank_rows(rows, self.quantiles))
        regressions = grow_inputs(self.inputs, inputs, classes)
        self.centroids = follow_numbers(self.centroids, self.samples)
        self.moments = follow_inputs(self.moments, self.inputs, self.learned, classes)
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


@kernel_no_alloc
def _learn_models(examples: _Examples, models: _Models, scratch: _LearnerScratch) -> None:
    """Train every online model on each example in turn."""
    inputs, counts, regressions, (rows, predicted, dense) = (
        examples.inputs,
        models.class_counts,
        models.regressions,
        scratch,
    )
    total = 0.0
    for count in counts:
        total += count + 1
    for number in range(len(examples.labels)):
        start, end, label = inputs.starts[number], inputs.starts[number + 1], as_int64(examples.labels[number])
        keys, values, accepted = inputs.keys[start:end], inputs.values[start:end], False
        find_rows(regressions.keys, len(regressions.keys), keys, rows)
        for model in range(REGRESSIONS):
            weight = 1.0 if model == LINEAR else float(examples.responsibilities[number, model - FIRST_EXPERT])
            if weight > _MIN_RESPONSIBILITY:
                predict_regression(regressions.cells, model, rows, values, counts, predicted)
                if model == LINEAR:
                    prior = (counts[label] + 1) / total
                    accepted = accept_label(models.agreement, examples.buckets[number], predicted[label], prior)
                # A device that disagrees with the rest may just have another concept, so the experts hear it.
                if accepted or model != LINEAR:
                    learn_regression(regressions, model, keys, SparseExample(rows, values, label, weight), predicted)
        examples.accepted[number] = accepted
        if accepted:
            counts[label] += 1
            total += 1
            learn_centroids(models.centroids, keys, values, label, len(counts), dense)
            learn_moments(models.moments, keys, values, label, rows, dense)
