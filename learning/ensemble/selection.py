"""Dynamic classifier selection as Coll-Stream publishes it: algorithm 4.2, and the variations of section 4.2."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..compiled.arrays import Doubles, Floats, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc
from ..compiled.sorted_map import find
from ..features.hashing import WORD
from ..features.keys import feature_of, kind_of
from .region_table import RECORDS, REGIONS, RegionTable, list_members, weighted_loss
from .relevance import MEASURES, NONE, RelevanceScratch, count_classes, window_relevance

if TYPE_CHECKING:  # A change to the settings must not recompile the kernels.
    from ..options import LearningOptions

MAX_LABELS = 256  # A table's labels are bytes.
# The whole window's part in a score: too small to overturn the regions, but it decides their ties and their silence.
_TIE_BREAK = 1e-4


class SelectionRules(NamedTuple):
    """The settings of the published method, with scratch for one thread."""

    voters: int
    measure: int
    select_features: int
    select_threshold: float
    by_key: Doubles
    by_place: Floats
    scratch: RelevanceScratch


def make_rules(options: "LearningOptions", max_regions: int) -> SelectionRules:
    """The rules for records in up to `max_regions` regions."""
    by_class = [np.zeros(MAX_LABELS, np.int32) for _ in range(3)]
    return SelectionRules(
        options.voters,
        MEASURES.index(options.relevance),
        min(options.select_features, max_regions) or max_regions,
        float(options.select_threshold),
        np.zeros(max_regions),
        np.zeros(options.window, np.float32),
        RelevanceScratch(*by_class, places=np.zeros(options.window, np.int32)),
    )


@helper_kernel
def likeliest(probabilities: Floats) -> int:
    """The first index with the largest value."""
    best = 0
    for label in range(len(probabilities)):
        if probabilities[label] > probabilities[best]:
            best = label
    return best


@kernel_no_alloc
def zero_one_loss(probabilities: Floats, label: int) -> float:
    """0 if the likeliest class is the label, and 1 if not. The paper counts right answers, however sure they were."""
    return 0.0 if probabilities[label] > 0 and likeliest(probabilities) == label else 1.0


@helper_kernel
def published_weights(
    table: RegionTable, keys: Keys, prior_weights: Floats, rules: SelectionRules, weights: Floats
) -> None:
    """Weigh the best `rules.voters` models by their mean accuracy in the regions `keys`, and the rest by 0.

    A model whose prior weight is 0 is left out. Among equals the earlier wins.
    """
    _weigh_records(table, keys, rules)
    for model in range(len(weights)):
        # Negative until chosen. A model that was always wrong can still be the only one there is.
        weights[model] = (
            -max(1 - weighted_loss(table, model, rules.by_place), 1e-6) if prior_weights[model] > 0 else 0.0
        )
    total = 0.0
    for _ in range(rules.voters):
        best = -1
        for model in range(len(weights)):
            if weights[model] < (0.0 if best < 0 else weights[best]):
                best = model
        if best >= 0:
            weights[best] = -weights[best]
            total += weights[best]
    for model in range(len(weights)):
        weights[model] = weights[model] / total if weights[model] > 0 else 0.0


@kernel_no_alloc
def published_vote(probabilities: Floats, weights: Floats, rules: SelectionRules, vote: Floats) -> None:
    """Write the best model's own probabilities, or with several voters each class's share of their vote."""
    for label in range(len(vote)):
        vote[label] = 0.0
    for model in range(len(weights)):
        if weights[model] > 0 and rules.voters > 1:
            vote[likeliest(probabilities[model, : len(vote)])] += weights[model]
        elif weights[model] > 0:
            for label in range(len(vote)):
                vote[label] = probabilities[model, label]


@helper_kernel
def _weigh_records(table: RegionTable, keys: Keys, rules: SelectionRules) -> None:
    """Write `rules.by_place`: a mean over regions of means over their records is one weighted mean over the window."""
    records, places = table.sizes[RECORDS], rules.scratch.places
    total = _weigh_regions(table, keys, rules)
    on_regions = 1 - _TIE_BREAK if total > 0 else 0.0
    for place in range(records):
        rules.by_place[place] = (1 - on_regions) / records
    for at in range(len(keys)):
        if rules.by_key[at] > 0:
            count = list_members(table, find(table.keys, as_int64(table.sizes[REGIONS]), keys[at]), places)
            for place in places[:count]:
                rules.by_place[place] += on_regions * rules.by_key[at] / (total * count)


@helper_kernel
def _weigh_regions(table: RegionTable, keys: Keys, rules: SelectionRules) -> float:
    """Write `rules.by_key` and return its sum. A region that is empty, or whose feature is not selected, gets 0."""
    by_key, kept = rules.by_key[: len(keys)], 0
    classes = count_classes(table, rules.scratch) if rules.measure != NONE else 0
    for at in range(len(keys)):
        region = find(table.keys, as_int64(table.sizes[REGIONS]), keys[at])
        weight = 1.0 if region >= 0 else 0.0
        if region >= 0 and rules.measure != NONE:
            first, end = _regions_of_feature(table, region)
            weight = window_relevance(table, first, end, rules.measure, classes, rules.scratch)
        by_key[at] = weight if weight >= rules.select_threshold else 0.0
        kept += by_key[at] > 0
    for _ in range(kept - rules.select_features):
        weakest = -1
        for at in range(len(keys)):
            if by_key[at] > 0 and (weakest < 0 or by_key[at] <= by_key[weakest]):
                weakest = at
        by_key[weakest] = 0.0
    total = 0.0
    for weight in by_key:
        total += weight
    return total


@helper_kernel
def _regions_of_feature(table: RegionTable, region: int) -> tuple[int, int]:
    """The span of regions that are values of this one's feature. A word or a tag is a feature of its own."""
    key, first, end = table.keys[region], region, region + 1
    if kind_of(key) == WORD:
        return first, end
    while first > 0 and feature_of(table.keys[first - 1]) == feature_of(key):
        first -= 1
    while end < table.sizes[REGIONS] and feature_of(table.keys[end]) == feature_of(key):
        end += 1
    for word in range(table.members.shape[1]):
        taken = np.uint64(0)
        for other in range(first, end):
            if taken & table.members[other, word]:  # A record has two of these values, so they are tags.
                return region, region + 1
            taken |= table.members[other, word]
    return first, end
