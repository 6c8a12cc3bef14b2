"""Correlation-based feature selection (Hall, 1999), which tells strong features from weak ones."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.jit import kernel
from .attributes import BINS

MAX_STRONG = 32


def strong_features(bins: NDArray[np.uint8], labels: NDArray[np.int32]) -> list[int]:
    """Add the best of `bins`, which is [features, rows], for as long as the set's merit rises."""
    entropies = _joint_entropies(bins, np.zeros_like(labels))
    relevances = symmetric_uncertainties(bins, entropies, labels)
    strong, overlaps = list[int](), np.zeros(len(bins))
    merit, relevance, overlap = 0.0, 0.0, 0.0
    while len(strong) < min(len(bins), MAX_STRONG):
        # Rounding makes ties of merits that differ only by the order of a sum, and a tie goes to the first.
        merits = ((relevance + relevances) / np.sqrt(len(strong) + 1 + 2 * (overlap + overlaps))).round(9)
        merits[strong] = 0
        best = int(merits.argmax())
        if merits[best] <= merit:
            break
        strong.append(best)
        merit, relevance, overlap = merits[best], relevance + relevances[best], overlap + overlaps[best]
        overlaps += symmetric_uncertainties(bins, entropies, bins[best].astype(np.int32))
    return strong


def symmetric_uncertainties(
    bins: NDArray[np.uint8], entropies: NDArray[np.float64], other: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Of each feature with `other`: 0 where they are independent, 1 where each tells the other."""
    apart = entropies + _joint_entropies(np.zeros((1, len(other)), np.uint8), other)
    return 2 * (apart - _joint_entropies(bins, other)) / apart.clip(1e-9)


def _joint_entropies(bins: NDArray[np.uint8], other: NDArray[np.int32]) -> NDArray[np.float64]:
    entropies = np.zeros(len(bins))
    _add_entropies(bins, other, np.zeros(BINS * (int(other.max()) + 1), np.int64), entropies)
    return entropies


@kernel
def _add_entropies(
    bins: NDArray[np.uint8], other: NDArray[np.int32], counts: NDArray[np.int64], entropies: NDArray[np.float64]
) -> None:
    for feature in range(len(bins)):
        for row in range(len(other)):
            counts[other[row] * BINS + bins[feature, row]] += 1
        for cell in range(len(counts)):
            if counts[cell]:
                share = counts[cell] / len(other)
                entropies[feature] -= share * math.log(share)
                counts[cell] = 0
