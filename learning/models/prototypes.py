"""`fleet:centroids`: a prototype classifier, for shapes that no linear model fits.

Each class is a few centroids of its records' numbers, kept by online k-means. They vote by a Gaussian kernel.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Bytes, Floats, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc, vector_kernel
from ..compiled.memory import view
from ..compiled.sorted_map import find
from ..features.hashing import HashedBatch
from ..features.quantiles import Sparse
from ..features.vocabulary import Vocabulary, rows_of, take_rows
from .softmax import MAX_DIMENSIONS, SparseExample

MAX_CENTROIDS = 256
_CENTROIDS, _MEMORY_RECORDS, _MIN_COUNT = 128, 20, 0.3


class Centroids(NamedTuple):
    """The centroids of all the classes."""

    keys: Keys  # Of the numbers.
    centres: Floats  # [number, centroid]
    labels: Bytes
    counts: Floats  # 0 for a free one.
    spread: Floats  # One value: the usual squared distance from a record to the nearest of its class.


class Prototypes(NamedTuple):
    """Published centroids, as a model of the pool."""

    classes: list[str]
    centroids: Centroids

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.centroids)

    def predict(self, rows: HashedBatch, inputs: Sparse, _derived: object = None, /) -> Floats:
        """[record, class], in proportion to the probabilities."""
        votes = np.zeros((rows.size, len(self.classes)), np.float32)
        point, distances = (np.empty(size, np.float32) for size in self.centroids.centres.shape)
        _vote(self.centroids, inputs, point, distances, votes)
        return votes


def new_centroids() -> Centroids:
    centres, counts = np.zeros((0, MAX_CENTROIDS), np.float32), np.zeros(MAX_CENTROIDS, np.float32)
    return Centroids(np.zeros(0, np.int64), centres, np.zeros(MAX_CENTROIDS, np.uint8), counts, np.zeros(1, np.float32))


def follow_numbers(centroids: Centroids, samples: Vocabulary) -> Centroids:
    """Take as dimensions the numbers that records commonly have, and free the centroids that have faded."""
    commonest = np.sort(np.argsort(-samples.uses, kind="stable")[:MAX_DIMENSIONS])
    keys = samples.keys[commonest[samples.uses[commonest] >= samples.uses.max(initial=0) / 20]]
    centroids.counts[centroids.counts < _MIN_COUNT] = 0
    if np.array_equal(keys, centroids.keys):
        return centroids
    return centroids._replace(keys=keys, centres=take_rows(centroids.centres, rows_of(centroids.keys, keys)))


def publish_centroids(centroids: Centroids) -> Centroids:
    """The centroids that may leave the learner: those that average several records."""
    kept = np.flatnonzero(centroids.counts > 1.5)
    keys, centres, labels, counts, spread = centroids
    return Centroids(keys, centres.take(kept, axis=1), labels[kept], counts[kept], spread.copy())


@vector_kernel
def _measure(centroids: Centroids, keys: Keys, values: Floats, point: Floats, distances: Floats) -> int:
    """Write a record's `point` and its squared `distances`. Returns how many of the numbers it has."""
    present, centres = 0, centroids.centres
    for number in range(len(centres)):
        entry = find(keys, len(keys), centroids.keys[number])
        point[number] = values[entry] if entry >= 0 else 0.0
        present += entry >= 0
    for centroid in range(len(distances)):
        distances[centroid] = 0.0
    for number in range(len(centres) if present else 0):
        value, line = point[number], centres[number]
        for centroid in range(len(distances)):
            distances[centroid] += (line[centroid] - value) * (line[centroid] - value)
    return present


@helper_kernel
def learn_centroids(centroids: Centroids, keys: Keys, example: SparseExample, classes: int, scratch: Floats) -> None:
    """Move the nearest centroid of the record's class towards it, or start another if that is far away.

    A negative weight only lowers the nearest one's count, which frees it once all of its records are taken back.
    """
    _, values, label, weight = example
    point, distances = scratch[:MAX_DIMENSIONS], scratch[MAX_DIMENSIONS : MAX_DIMENSIONS + MAX_CENTROIDS]
    if not _measure(centroids, keys, values, point, distances):
        return
    counts, nearest, least, own = centroids.counts, -1, 0, 0
    for centroid in range(len(counts)):
        if counts[centroid] < counts[least]:
            least = centroid
        if counts[centroid] > 0 and centroids.labels[centroid] == label:
            own += 1
            if nearest < 0 or distances[centroid] < distances[nearest]:
                nearest = centroid
    if weight < 0:
        if nearest >= 0:
            counts[nearest] = max(counts[nearest] + weight, 0.0)
        return
    if nearest >= 0:
        centroids.spread[0] += (distances[nearest] - centroids.spread[0]) * (0.02 if centroids.spread[0] else 1.0)
    room = counts[least] == 0 and own < _CENTROIDS // classes
    if nearest < 0 or (room and 2 * distances[nearest] >= centroids.spread[0]):
        nearest, counts[least], centroids.labels[least] = least, 0, label
    counts[nearest] += 1
    for number in range(len(centroids.keys)):
        step = (point[number] - centroids.centres[number, nearest]) / min(counts[nearest], _MEMORY_RECORDS)
        centroids.centres[number, nearest] += step


@vector_kernel
def _weigh(distances: Floats, counts: Floats, sharpness: np.float32) -> None:
    """Turn each centroid's squared distance into its vote."""
    # Floats that are not negative are in the order of their bits, and only whole numbers' minimum is vectorised.
    bits, least_bits = view(as_int64(distances.ctypes.data), 0, distances.shape, np.int32), np.int32(2**31 - 1)
    for centroid in range(len(bits)):
        least_bits = min(least_bits, bits[centroid])
    least, step = np.int32(least_bits).view(np.float32), sharpness / np.float32(32)
    for centroid in range(len(distances)):
        # To the 32nd, this is nearly exp(-x). Under a tenth that would be denormal, and slow.
        closeness = max(np.float32(0.1), np.float32(1) - step * (distances[centroid] - least))
        for _ in range(5):
            closeness *= closeness
        distances[centroid] = counts[centroid] * closeness


@vector_kernel
def _add_by_class(weights: Floats, labels: Bytes, votes: Floats) -> None:
    for label in range(len(votes)):
        total = np.float32(0)
        for centroid in range(len(weights)):
            total += weights[centroid] * np.float32(labels[centroid] == label)
        votes[label] = total


@kernel_no_alloc
def _vote(centroids: Centroids, inputs: Sparse, point: Floats, distances: Floats, votes: Floats) -> None:
    """Add up each class's `votes`. They start as zeros, and stay so for a record with no numbers."""
    starts, keys, values = inputs
    sharpness = math.sqrt(len(centroids.keys)) / (centroids.spread[0] + 0.01)
    for record in range(len(starts) - 1):
        start, end = starts[record], starts[record + 1]
        if len(distances) and _measure(centroids, keys[start:end], values[start:end], point, distances):
            _weigh(distances, centroids.counts, np.float32(sharpness))
            _add_by_class(distances, centroids.labels, votes[record])
