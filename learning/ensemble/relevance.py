"""Feature relevance: how much a feature says about the class (Coll-Stream's section 4.2.2).

The measure is information gain in bits, which is also mutual information, or chi-squared divided by the number of
records. That division keeps one threshold meaningful while a window fills.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Places
from ..compiled.jit import helper_kernel
from .region_table import RECORDS, RegionTable, list_members

MEASURES = ("none", "gain", "chi2")
NONE, GAIN, CHI2 = range(3)


class RelevanceScratch(NamedTuple):
    """Scratch for `window_relevance`."""

    in_window: NDArray[np.int32]  # [class]
    in_region: NDArray[np.int32]  # [class], zero between calls
    elsewhere: NDArray[np.int32]  # [class]
    places: Places


@helper_kernel
def cell_relevance(found: float, with_value: float, in_class: float, total: float, measure: int) -> float:
    """One cell's term. Both measures are sums over a contingency table of values by classes."""
    if found <= 0:
        return 0.0
    lift = found * total / (with_value * in_class)
    return found / total * (math.log2(lift) if measure == GAIN else lift - 1)


@helper_kernel
def count_classes(table: RegionTable, scratch: RelevanceScratch) -> int:
    """Fill `in_window`, and return how much of it is used."""
    classes = 0
    for label in table.labels[: table.sizes[RECORDS]]:
        while classes <= label:
            scratch.in_window[classes] = 0
            classes += 1
        scratch.in_window[label] += 1
    return classes


@helper_kernel
def window_relevance(
    table: RegionTable, first: int, end: int, measure: int, classes: int, scratch: RelevanceScratch
) -> float:
    """The relevance of the feature whose values are the regions from `first` to `end`, or none of them."""
    in_window, in_region, elsewhere, places = scratch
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
            score += cell_relevance(in_region[label], count, in_window[label], records, measure)
            elsewhere[label] -= in_region[label]
            in_region[label] = 0
    for label in range(classes):
        score += cell_relevance(elsewhere[label], outside, in_window[label], records, measure)
    return score if score > 1e-12 else 0.0
