"""The fleet learner: it sees every device's labels, and publishes what they have in common."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from .calibration import FIRST_VARIANCE, FIRST_WEIGHTS, INPUTS, learn_calibration
from .centroids import (
    MOST_CENTROIDS,
    MOST_DIMENSIONS,
    Centroids,
    follow_numbers,
    learn_centroids,
    new_centroids,
    publish_centroids,
)
from .classes import MOST_CLASSES, Classes, device_id
from .features import Features, RowBuilder, Rows
from .inputs import make_inputs
from .keyed import Keys, lean
from .linear import Floats
from .options import LearningOptions
from .pooled import EXPERTS, learn_experts, learn_pooled, make_room, new_inputs, predict_linear, publish_weights
from .ranks import NO_SCALES, Sparse, make_scales, new_samples, rank_rows, sample_rows
from .shared import FleetSnapshot
from .trust import BUCKETS, believes, within_share

# A hint is each expert's share of the example in 255ths, its class's row in the memo, and the memo.
HINT_HEAD = EXPERTS + 1
MOST_HINT_BYTES = HINT_HEAD + MOST_CLASSES * INPUTS
_SLICE_EXAMPLES, _COUNTS_HORIZON = 256, 50_000


class Example(NamedTuple):
    device: str
    features: Features
    label: str
    hint: bytes


class FleetLearner:
    def __init__(self, options: LearningOptions) -> None:
        self.options, self.classes, self.learned = options, Classes(), 0
        self.counts = np.zeros(0, np.float32)
        self.samples, self.scales, self.inputs, self.centroids = new_samples(), NO_SCALES, new_inputs(), new_centroids()
        self.calibration, self.covariance = FIRST_WEIGHTS.copy(), FIRST_VARIANCE * np.eye(INPUTS)
        self.taken, self.edges = np.zeros(BUCKETS, np.float32), np.zeros(BUCKETS + 1, np.float32)

    @property
    def nbytes(self) -> int:
        arrays = self.taken, self.edges, *self.scales, *self.centroids
        return self.samples.nbytes + self.inputs.nbytes + sum(array.nbytes for array in arrays)

    def learn(self, examples: Sequence[Example]) -> list[bool]:
        """Returns which are fit for other models of the whole fleet: not floods, lies or invented classes."""
        parts = (examples[at : at + _SLICE_EXAMPLES] for at in range(0, len(examples), _SLICE_EXAMPLES))
        return [fit for part in parts for fit in self._learn_part(part)]

    def _learn_part(self, examples: Sequence[Example]) -> list[bool]:
        labels = np.array([self._admit(example) for example in examples], np.int64)
        buckets = np.array([device_id(example.device) % BUCKETS for example in examples], np.int64)
        fit = np.array(within_share(self.taken, buckets)) & (labels >= 0) & ~np.isin(labels, self.classes.doubtful())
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

    def _train(self, examples: list[Example], rows: Rows, labels: Keys, buckets: Keys) -> NDArray[np.bool_]:
        classes = len(self.classes.names)
        sample_rows(self.samples, rows, np.random.default_rng(self.learned))
        self.learned += len(examples)
        self.scales = make_scales(self.samples)
        self.centroids = follow_numbers(self.centroids, self.samples)
        inputs = make_inputs(rank_rows(rows, self.scales))
        make_room(self.inputs, inputs, classes)
        fading = np.float32(math.exp(-len(examples) / _COUNTS_HORIZON))
        self.counts = np.append(self.counts * fading, np.zeros(classes - len(self.counts), np.float32))
        hints = [example.hint.ljust(HINT_HEAD, b"\0") for example in examples]
        hint_starts, hinted = np.cumsum([0, *map(len, hints)]), np.frombuffer(bytearray().join(hints), np.uint8)
        shares = hinted[hint_starts[:-1, None] + np.arange(EXPERTS)] / np.float32(255)
        believed, arrays = np.zeros(len(examples), np.bool_), self.inputs.arrays
        cells = arrays["cells"].reshape(len(self.inputs.keys), -1)
        scratch = np.empty((3, max(MOST_CLASSES, MOST_CENTROIDS, MOST_DIMENSIONS)), np.float32)
        models = self.inputs.keys, cells, arrays["counts"], self.centroids, self.counts, self.edges
        _learn_models(inputs, labels, buckets, shares, *models, np.empty_like(inputs.keys), scratch, believed)
        _learn_answers(hint_starts, hinted.view(np.int8), self.calibration, self.covariance, scratch)
        return believed

    def snapshot(self) -> FleetSnapshot:
        counts = self.counts.copy()
        counts[[number for number in self.classes.doubtful() if number < len(counts)]] = 0
        return FleetSnapshot(
            self.classes.names[: len(counts)],
            counts,
            self.scales,
            self.inputs.keys,
            publish_weights(self.inputs),
            publish_centroids(self.centroids),
            self.calibration.copy(),
        )


@lean
def _learn_models(
    inputs: Sparse,
    labels: Keys,
    buckets: Keys,
    shares: Floats,
    known: Keys,
    cells: Floats,
    token_counts: Floats,
    centroids: Centroids,
    counts: Floats,
    edges: Floats,
    rows: Keys,
    scratch: Floats,
    believed: NDArray[np.bool_],
) -> None:
    probabilities, total = scratch[0, : len(counts)], 0.0
    for count in counts:
        total += count + 1
    for example in range(len(labels)):
        start, end, label = inputs.starts[example], inputs.starts[example + 1], labels[example]
        keys, values = inputs.keys[start:end], inputs.values[start:end]
        predict_linear(known, cells, keys, values, rows, probabilities)
        believed[example] = believes(edges, buckets[example], probabilities[label], (counts[label] + 1) / total)
        if believed[example]:
            counts[label] += 1
            total += 1
            learn_pooled(cells, token_counts, rows, keys, values, probabilities, label)
            learn_centroids(centroids, keys, values, label, len(counts), scratch[1], scratch[2, :MOST_CENTROIDS])
        # A device that disagrees with the rest may just have another concept.
        learn_experts(cells, rows, values, shares[example], probabilities, label)


@lean
def _learn_answers(
    starts: Keys, hints: NDArray[np.int8], weights: Floats, covariance: NDArray[np.float64], scratch: Floats
) -> None:
    for example in range(len(starts) - 1):
        start = starts[example] + HINT_HEAD
        classes, label = (starts[example + 1] - start) // INPUTS, hints[start - 1] & 255
        if label < classes <= MOST_CLASSES:
            memo = hints[start : start + classes * INPUTS]
            learn_calibration(weights, covariance, memo, label, scratch[0, :classes], scratch[1:])
