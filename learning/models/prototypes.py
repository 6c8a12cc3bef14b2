"""Each class as a few averages of its records' numbers, for shapes that no linear model fits."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.jit import compiled
from ..compiled.sorted_map import Keys, find, lean
from ..features.vocabulary import Vocabulary, rows_of, take_rows
from .softmax import MAX_DIMENSIONS, Floats

MAX_CENTROIDS = 256
_CENTROIDS, _MEMORY_RECORDS, _MIN_COUNT = 128, 20, 0.3
_vectorised = compiled(_nrt=False, fastmath=True)


class Centroids(NamedTuple):
    keys: Keys  # Of the numbers.
    centres: Floats  # [number, centroid]
    labels: NDArray[np.uint8]
    counts: Floats  # 0 for a free one.
    spread: Floats  # One value: the usual squared distance from a record to the nearest of its class.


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
    """Only averages of several records leave the learner."""
    kept = np.flatnonzero(centroids.counts > 1.5)
    keys, centres, labels, counts, spread = centroids
    return Centroids(keys, centres.take(kept, axis=1), labels[kept], counts[kept], spread.copy())


@_vectorised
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


@lean
def learn_centroids(
    centroids: Centroids, keys: Keys, values: Floats, label: int, classes: int, point: Floats, distances: Floats
) -> None:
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
    if nearest >= 0:
        centroids.spread[0] += (distances[nearest] - centroids.spread[0]) * (0.02 if centroids.spread[0] else 1.0)
    room = counts[least] == 0 and own < _CENTROIDS // classes
    if nearest < 0 or (room and 2 * distances[nearest] >= centroids.spread[0]):
        nearest, counts[least], centroids.labels[least] = least, 0, label
    counts[nearest] += 1
    for number in range(len(centroids.keys)):
        step = (point[number] - centroids.centres[number, nearest]) / min(counts[nearest], _MEMORY_RECORDS)
        centroids.centres[number, nearest] += step


@lean
def predict_centroids(
    centroids: Centroids,
    starts: NDArray[np.int64],
    keys: Keys,
    values: Floats,
    point: Floats,
    distances: Floats,
    answers: Floats,
) -> None:
    """Each class's share of the vote. `answers` start as zeros, and stay so for a record with no numbers."""
    sharpness = math.sqrt(len(centroids.keys)) / (centroids.spread[0] + 0.01)
    for record in range(len(starts) - 1):
        start, end = starts[record], starts[record + 1]
        if len(distances) and _measure(centroids, keys[start:end], values[start:end], point, distances):
            least = distances[0]
            for distance in distances:
                least = min(least, distance)
            for centroid in range(len(distances)):
                # Nearly exp(-x), for a few multiplications.
                closeness = max(np.float32(0), np.float32(1 - sharpness * (distances[centroid] - least) / 32))
                answers[record, centroids.labels[centroid]] += centroids.counts[centroid] * closeness**32
