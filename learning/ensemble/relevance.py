"""How much a feature says about the class (section 4.2.2).

The measure is information gain in bits, which is also mutual information, or chi-squared divided by the number of
records. That division keeps one threshold meaningful while a window fills.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.jit import kernel
from ..compiled.sorted_map import lean
from .region_table import RECORDS, Table, list_members

MEASURES = ("none", "gain", "chi2")
NONE, GAIN, CHI2 = range(3)


class Tallies(NamedTuple):
    """Scratch for `window_relevance`."""

    in_window: NDArray[np.int32]  # [class]
    in_region: NDArray[np.int32]  # [class], zero between calls
    elsewhere: NDArray[np.int32]  # [class]
    places: NDArray[np.int32]  # [place]


@lean
def _cell(found: float, with_value: float, in_class: float, total: float, measure: int) -> float:
    """Both measures are sums over the cells of a table of values by classes, to which an empty cell adds nothing."""
    if found <= 0:
        return 0.0
    lift = found * total / (with_value * in_class)
    return found / total * (math.log2(lift) if measure == GAIN else lift - 1)


@kernel
def relevance(counts: NDArray[np.float64], measure: int) -> float:
    """From `counts[value, class]`."""
    with_value, in_class, total, score = counts.sum(axis=1), counts.sum(axis=0), counts.sum(), 0.0
    for value in range(counts.shape[0]):
        for label in range(counts.shape[1]):
            score += _cell(counts[value, label], with_value[value], in_class[label], total, measure)
    return max(score, 0.0)


@lean
def count_classes(table: Table, tallies: Tallies) -> int:
    """Fill `in_window`, and return how much of it is used."""
    classes = 0
    for label in table.labels[: table.sizes[RECORDS]]:
        while classes <= label:
            tallies.in_window[classes] = 0
            classes += 1
        tallies.in_window[label] += 1
    return classes


@lean
def window_relevance(table: Table, first: int, end: int, measure: int, classes: int, tallies: Tallies) -> float:
    """Of the feature whose values are the regions from `first` to `end`. Lying in none of them is one more value."""
    in_window, in_region, elsewhere, places = tallies
    records = outside = float(table.sizes[RECORDS])
    score = 0.0
    for label in range(classes):
        elsewhere[label] = in_window[label]
    for region in range(first, end):
        count = list_members(table, region, places)
        outside -= count
        for place in places[:count]:
            in_region[table.labels[place]] += 1
        for place in places[:count]:
            label = int(table.labels[place])
            score += _cell(in_region[label], count, in_window[label], records, measure)
            elsewhere[label] -= in_region[label]
            in_region[label] = 0
    for label in range(classes):
        score += _cell(elsewhere[label], outside, in_window[label], records, measure)
    return score if score > 1e-12 else 0.0
