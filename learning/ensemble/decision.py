"""The classes that a device may answer, its memory of its last answer, and its choice."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import inner
from ..models.softmax import Floats

# What answering changes in a device: the likeliest classes of its last answer, each with its probability in 255ths.
REMEMBERED, RECENT_BYTES = 3, 6
# The balanced objective divides by a class's count and so many more, or one stray label would claim many answers.
_MIN_EXTRA, _EXTRA_PER_ROOT = 1.0, 0.25


@inner
def find_prior(
    fleet_counts: Floats, local_counts: Floats, columns: NDArray[np.uint8], shown: bool, counts: Floats, prior: Floats
) -> bool:
    """Returns whether any class is possible.

    Where the fleet has no count of a class, the partition's serves: for devices that have had that label, or for all
    if such classes are to be `shown`.
    """
    total = 0.0
    for label in range(len(prior)):
        local = local_counts[label] if columns[label] or shown else 0.0
        counts[label] = fleet_counts[label] if fleet_counts[label] > 0 else local
        prior[label] = counts[label] + 1 if counts[label] > 0 else 0.0
        total += prior[label]
    for label in range(len(prior)):
        prior[label] /= max(total, 1.0)
    return total > 0


@inner
def recall(recent: NDArray[np.uint8], prior: Floats, previous: Floats) -> None:
    """The device's previous answer. It carries a run of one label across the records that have none."""
    rest = 1.0
    for rank in range(REMEMBERED):
        rest -= recent[2 * rank + 1] / 255
    for label in range(len(prior)):
        previous[label] = max(rest, 0.0) * prior[label]
    for rank in range(REMEMBERED):
        previous[recent[2 * rank]] += recent[2 * rank + 1] / 255


@inner
def remember(answer: Floats, recent: NDArray[np.uint8]) -> None:
    for rank in range(REMEMBERED):
        best, share = 0, 0.0
        for label in range(len(answer)):
            fresh = (rank < 1 or label != recent[0]) and (rank < 2 or label != recent[2])
            if fresh and answer[label] > share:
                best, share = label, answer[label]
        recent[2 * rank], recent[2 * rank + 1] = best, int(255 * share + 0.5)


@inner
def choose(answer: Floats, counts: Floats, balanced: bool, thresholds: Floats) -> int:
    """The class furthest over its threshold. Failing that, the objective's choice among the classes with none."""
    total = 0.0
    for count in counts:
        total += count
    best, best_rank, best_merit, extra = -1, -1, 0.0, max(_MIN_EXTRA, _EXTRA_PER_ROOT * math.sqrt(total))
    for label in range(len(answer)):
        if thresholds[label] > 0:
            rank, merit = 2 * (answer[label] >= thresholds[label]), answer[label] / thresholds[label]
        else:
            rank, merit = 1, answer[label] / (counts[label] + extra) if balanced else answer[label]
        if counts[label] > 0 and (rank > best_rank or (rank == best_rank and merit > best_merit)):
            best, best_rank, best_merit = label, rank, merit
    return best
