"""From a device's pool to its answer."""

import numpy as np
from numpy.typing import NDArray

from .calibration import PREVIOUS, VOTE, Memo, calibrate, write_input, write_prior
from .device import FIRST_PEER
from .linear import Floats
from .memory import inner
from .pool import LAST

# What answering changes in a device: the likeliest classes of its last answer, each with its probability in 255ths.
REMEMBERED, RECENT_BYTES = 3, 6
_RARE_COUNT = 5.0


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
def calibrated_answer(
    answers: Floats,
    shares: Floats,
    prior: Floats,
    recent: NDArray[np.uint8],
    weights: Floats,
    memo: Memo,
    answer: Floats,
) -> None:
    """`answer` comes in as the vote."""
    write_prior(memo, prior)
    write_input(memo, np.int64(VOTE), answer, prior)
    for model in range(FIRST_PEER):
        if shares[model] > 0:
            write_input(memo, model, answers[model], prior)
    if shares[LAST] > 0:
        _recall(recent, prior, answer)
        write_input(memo, np.int64(PREVIOUS), answer, prior)
    calibrate(weights, memo, answer)


@inner
def _recall(recent: NDArray[np.uint8], prior: Floats, previous: Floats) -> None:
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
    best, best_rank, best_merit = -1, -1, 0.0
    for label in range(len(answer)):
        if thresholds[label] > 0:
            rank, merit = 2 * (answer[label] >= thresholds[label]), answer[label] / thresholds[label]
        else:
            rank, merit = 1, answer[label] / (counts[label] + _RARE_COUNT) if balanced else answer[label]
        if counts[label] > 0 and (rank > best_rank or (rank == best_rank and merit > best_merit)):
            best, best_rank, best_merit = label, rank, merit
    return best
