"""The fleet learner: it sees every device's labels, and publishes what they have in common."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import RefusedError
from ..compiled.sorted_map import Keys, lean, wide
from ..ensemble.stacking import FIRST_COVARIANCE, FIRST_WEIGHTS, INPUTS, covariance_granted, learn_calibration
from ..features.encoding import make_inputs
from ..features.hashing import Features, HashedBatch, RowBuilder
from ..features.quantiles import NO_SCALES, Sparse, make_scales, new_samples, rank_rows, sample_rows
from ..features.vocabulary import rows_of
from ..models.fleet_linear import (
    DISCRIMINANT,
    EXPERTS,
    FIRST_EXPERT,
    LINEAR,
    STEPPED,
    UNIT,
    learn_stepped,
    make_room,
    most_tokens,
    new_inputs,
    predict_stepped,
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
from ..models.softmax import CERTAINTY, MAX_DIMENSIONS, Floats, find_rows
from ..options import LearningOptions
from .admission import BUCKETS, EDGES, believes, has_changed, within_share
from .classes import MAX_CLASSES, Classes, device_id
from .snapshots import FleetSnapshot

# A hint is each expert's share of the example in 255ths, its class's row in the memo, and the memo.
HINT_HEAD = EXPERTS + 1
MAX_HINT_BYTES = HINT_HEAD + MAX_CLASSES * INPUTS
_SLICE_EXAMPLES, _MIN_SHARE = 256, 0.02
# Counts fade over this many labels. Those of the classes fade more slowly, for the sake of the rare ones.
_HORIZON_LABELS, _CLASS_FADING, _KEPT_AFTER_CHANGE_LABELS = 20_000, 0.4, 100
_SCRATCH_WIDTH = max(MAX_CLASSES, MAX_CENTROIDS, MAX_DIMENSIONS)


class Example(NamedTuple):
    device: str
    features: Features
    label: str
    hint: bytes


class _Models(NamedTuple):
    counts: Floats
    keys: Keys
    cells: Floats
    token_counts: Floats
    centroids: Centroids
    moments: Moments
    most_counted: float


class FleetLearner:
    def __init__(self, options: LearningOptions) -> None:
        self.options, self.classes, self.learned = options, Classes(), 0
        self.counts = np.zeros(0, np.float32)
        self.samples, self.scales, self.inputs, self.centroids = new_samples(), NO_SCALES, new_inputs(), new_centroids()
        self.calibration, self.covariance = FIRST_WEIGHTS.copy(), covariance_granted(0)
        self.taken, self.edges = np.zeros(BUCKETS, np.float32), np.zeros(EDGES, np.float32)
        self.moments = new_moments()

    @property
    def nbytes(self) -> int:
        arrays = self.taken, self.edges, *self.scales, *self.centroids, *self.moments
        return self.samples.nbytes + self.inputs.nbytes + sum(array.nbytes for array in arrays)

    def learn(self, examples: Sequence[Example]) -> list[bool]:
        """Returns which are fit for other models of the whole fleet: not floods, lies or invented classes."""
        parts = (examples[at : at + _SLICE_EXAMPLES] for at in range(0, len(examples), _SLICE_EXAMPLES))
        return [fit for part in parts for fit in self._learn_part(part)]

    def _learn_part(self, examples: Sequence[Example]) -> list[bool]:
        labels = np.array([self._admit(example) for example in examples], np.int64)
        buckets = np.array([device_id(example.device) % BUCKETS for example in examples], np.int64)
        unfit = {-1, *self.classes.doubtful()}
        fit = np.array(within_share(self.taken, buckets)) & [label not in unfit for label in labels.tolist()]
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

    def _train(self, examples: list[Example], rows: HashedBatch, labels: Keys, buckets: Keys) -> NDArray[np.bool_]:
        self.covariance += covariance_granted(self.learned + len(examples)) - covariance_granted(self.learned)
        self.learned += len(examples)
        inputs = self._make_room(rows)
        self._fade(math.exp(-len(examples) / _HORIZON_LABELS))
        hints = [example.hint.ljust(HINT_HEAD, b"\0") for example in examples]
        hint_starts, hinted = np.cumsum([0, *map(len, hints)]), np.frombuffer(bytearray().join(hints), np.uint8)
        shares = hinted[hint_starts[:-1, None] + np.arange(EXPERTS)].astype(np.float32) / np.float32(255)
        cells, token_counts = (
            self.inputs.arrays["cells"].reshape(len(self.inputs.keys), -1),
            self.inputs.arrays["counts"],
        )
        models = _Models(
            self.counts, self.inputs.keys, cells, token_counts, self.centroids, self.moments, most_tokens(self.inputs)
        )
        believed, scratch = np.zeros(len(examples), np.bool_), np.empty((3, _SCRATCH_WIDTH), np.float32)
        _learn_models(
            inputs,
            labels,
            buckets,
            shares,
            models,
            self.edges,
            np.empty(len(inputs.keys) + MAX_DIMENSIONS, np.int64),
            scratch,
            believed,
        )
        _learn_answers(hint_starts, hinted.view(np.int8), self.calibration, self.covariance, scratch)
        if has_changed(self.edges):
            self._reopen()
        return believed

    def _make_room(self, rows: HashedBatch) -> Sparse:
        """Follow the features and classes that these rows bring, and return their inputs."""
        classes = len(self.classes.names)
        self.counts = np.append(self.counts, np.zeros(classes - len(self.counts), np.float32))
        sample_rows(self.samples, rows, np.random.default_rng(self.learned))
        self.scales = make_scales(self.samples)
        inputs = make_inputs(rank_rows(rows, self.scales))
        make_room(self.inputs, inputs, classes)
        self.centroids = follow_numbers(self.centroids, self.samples)
        self.moments = follow_inputs(self.moments, self.inputs, self.learned, classes)
        return inputs

    def _fade(self, kept: float, with_classes: bool = True) -> None:
        for counts in self.inputs.arrays["counts"], self.centroids.counts, *self.moments[1:]:
            counts *= kept
        if with_classes:
            self.counts *= kept**_CLASS_FADING

    def _reopen(self) -> None:
        """After a change across the whole fleet, be as ready to learn as a young one."""
        self._fade(min(0.5, _KEPT_AFTER_CHANGE_LABELS / (self.moments.counts.sum() + 1)), with_classes=False)
        self.inputs.arrays["cells"][:, LINEAR, :, CERTAINTY] = 0
        self.covariance = FIRST_COVARIANCE.copy()

    def snapshot(self) -> FleetSnapshot:
        counts, weights = self.counts.copy(), publish_weights(self.inputs, float(self.moments.counts.sum()))
        counts[[number for number in self.classes.doubtful() if number < len(counts)]] = 0
        if len(counts):
            keys, solved = solve(self.moments)
            rows = rows_of(self.inputs.keys, keys)
            weights[rows[rows >= 0], DISCRIMINANT] = np.rint(solved[rows >= 0] * UNIT)
        classes, centroids = self.classes.names[: len(counts)], publish_centroids(self.centroids)
        return FleetSnapshot(
            classes, counts, self.scales, self.inputs.keys, weights, centroids, self.calibration.copy()
        )


@lean
def _learn_models(
    inputs: Sparse,
    labels: Keys,
    buckets: Keys,
    shares: Floats,
    models: _Models,
    edges: Floats,
    rows: Keys,
    scratch: Floats,
    believed: NDArray[np.bool_],
) -> None:
    counts, known, cells, token_counts, centroids, moments, most_counted = models
    answer, total = scratch[0, : len(counts)], 0.0
    for count in counts:
        total += count + 1
    for example in range(len(labels)):
        start, end, label = inputs.starts[example], inputs.starts[example + 1], wide(labels[example])
        keys, values = inputs.keys[start:end], inputs.values[start:end]
        find_rows(known, len(known), keys, rows)
        for model in range(STEPPED):
            share = 1.0 if model == LINEAR else float(shares[example, model - FIRST_EXPERT])
            if share > _MIN_SHARE:
                predict_stepped(cells, model, rows, values, counts, answer)
                if model == LINEAR:
                    believed[example] = believes(edges, buckets[example], answer[label], (counts[label] + 1) / total)
                # A device that disagrees with the rest may just have another concept, so the experts hear it.
                if believed[example] or model != LINEAR:
                    learn_stepped(cells, token_counts, model, rows, keys, values, answer, label, share, most_counted)
        if believed[example]:
            counts[label] += 1
            total += 1
            learn_centroids(centroids, keys, values, label, len(counts), scratch[1], scratch[2, :MAX_CENTROIDS])
            learn_moments(moments, keys, values, label, rows, scratch[1])


@lean
def _learn_answers(
    starts: Keys, hints: NDArray[np.int8], weights: Floats, covariance: NDArray[np.float64], scratch: Floats
) -> None:
    for example in range(len(starts) - 1):
        start = starts[example] + HINT_HEAD
        classes, label = (starts[example + 1] - start) // INPUTS, wide(hints[start - 1]) & 255
        if label < classes <= MAX_CLASSES:
            memo = hints[start : start + classes * INPUTS]
            learn_calibration(weights, covariance, memo, label, scratch[0, :classes], scratch[1:])
