"""Both ends of a prediction: the class prior that it starts from, and the class that is answered."""

import math
from typing import NamedTuple

from ..compiled.arrays import Bytes, Floats
from ..compiled.jit import inline_kernel

# What predicting changes in a device: the likeliest classes of its last prediction, with probabilities in 255ths.
REMEMBERED_CLASSES = 3
RECENT_CLASS, RECENT_PROBABILITY, RECENT_FIELDS = range(3)
RECENT_BYTES = REMEMBERED_CLASSES * RECENT_FIELDS
# The balanced objective divides by a class's count and so many more, or one stray label would claim many answers.
_MIN_EXTRA, _EXTRA_PER_ROOT = 1.0, 0.25


class ClassCounts(NamedTuple):
    """The labels of each class."""

    fleet: Floats  # As the fleet learner last published them.
    partition: Floats
    used: Floats  # Scratch: whichever of those serves for the record at hand.


@inline_kernel
def find_prior(counts: ClassCounts, class_columns: Bytes, all_classes: bool, prior: Floats) -> bool:
    """Write the class prior, with Laplace smoothing, and `counts.used`. Returns whether any class is possible.

    Where the fleet has no count of a class, the partition's serves: for a device that has had that label, or for any
    if `all_classes`.
    """
    total, used = 0.0, counts.used
    for label in range(len(prior)):
        local = counts.partition[label] if class_columns[label] or all_classes else 0.0
        used[label] = counts.fleet[label] if counts.fleet[label] > 0 else local
        prior[label] = used[label] + 1 if used[label] > 0 else 0.0
        total += prior[label]
    for label in range(len(prior)):
        prior[label] /= max(total, 1.0)
    return total > 0


@inline_kernel
def recall_previous(recent: Bytes, prior: Floats, previous: Floats) -> None:
    """Write the device's previous prediction. It carries a run of one label across the records that have none."""
    rest = 1.0
    for rank in range(REMEMBERED_CLASSES):
        rest -= recent[rank, RECENT_PROBABILITY] / 255
    for label in range(len(prior)):
        previous[label] = max(rest, 0.0) * prior[label]
    for rank in range(REMEMBERED_CLASSES):
        previous[recent[rank, RECENT_CLASS]] += recent[rank, RECENT_PROBABILITY] / 255


@inline_kernel
def remember(probabilities: Floats, recent: Bytes) -> None:
    """Keep the likeliest classes of a prediction, as `recent[rank, field]`."""
    first = second = -1
    for rank in range(REMEMBERED_CLASSES):
        best, probability = 0, 0.0
        for label in range(len(probabilities)):
            if label != first and label != second and probabilities[label] > probability:
                best, probability = label, probabilities[label]
        recent[rank, RECENT_CLASS], recent[rank, RECENT_PROBABILITY] = best, int(255 * probability + 0.5)
        first, second = second, best


@inline_kernel
def choose_class(probabilities: Floats, counts: Floats, balanced: bool, thresholds: Floats) -> int:
    """The class furthest over its threshold. Failing that, the objective's choice among the classes with none."""
    total = 0.0
    for count in counts:
        total += count
    best, best_rank, best_merit, extra = -1, -1, 0.0, max(_MIN_EXTRA, _EXTRA_PER_ROOT * math.sqrt(total))
    for label in range(len(probabilities)):
        probability = probabilities[label]
        if thresholds[label] > 0:
            rank, merit = 2 * (probability >= thresholds[label]), probability / thresholds[label]
        else:
            rank, merit = 1, probability / (counts[label] + extra) if balanced else probability
        if counts[label] > 0 and (rank > best_rank or (rank == best_rank and merit > best_merit)):
            best, best_rank, best_merit = label, rank, merit
    return best
