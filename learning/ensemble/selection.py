"""Coll-Stream's choice among a pool (algorithm 4.2) and its variations (section 4.2), over the region table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean
from ..features.hashing import WORD
from ..options import LearningOptions
from .region_table import RECORDS, REGIONS, Table, list_members, weighted_loss
from .relevance import MEASURES, NONE, Tallies, count_classes, window_relevance

Floats = NDArray[np.float32]
GRID = 3  # The kind of a region key, after numbers, categories and words.
MAX_LABELS = 256  # A table's labels are bytes.
# The whole window's part in a score: too small to overturn the regions, but it decides their ties and their silence.
_TIE_BREAK = 1e-4


class Rules(NamedTuple):
    """The settings of the published method, with scratch for one thread."""

    voters: int
    measure: int
    select_features: int
    select_threshold: float
    by_key: NDArray[np.float64]
    by_place: Floats
    tallies: Tallies


def make_rules(options: LearningOptions, most_keys: int) -> Rules:
    """For records in up to `most_keys` regions."""
    by_class = [np.zeros(MAX_LABELS, np.int32) for _ in range(3)]
    return Rules(
        options.voters,
        MEASURES.index(options.relevance),
        min(options.select_features, most_keys) or most_keys,
        float(options.select_threshold),
        np.zeros(most_keys),
        np.zeros(options.window, np.float32),
        Tallies(*by_class, places=np.zeros(options.window, np.int32)),
    )


@lean
def grid_key(keys: Keys) -> int:
    """The one cell of Figure 2's grid in which these regions meet."""
    mixed = np.uint64(0)
    for key in keys:
        bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
        mixed += (bits ^ bits >> np.uint64(29)) * (bits | np.uint64(1))
    return GRID << 60 | int(np.int64(mixed >> np.uint64(32)))


@lean
def likeliest(probabilities: Floats) -> int:
    best = 0
    for label in range(len(probabilities)):
        if probabilities[label] > probabilities[best]:
            best = label
    return best


@lean
def miss_loss(probabilities: Floats, label: int) -> float:
    """The paper counts right answers, however sure they were."""
    return 0.0 if probabilities[label] > 0 and likeliest(probabilities) == label else 1.0


@lean
def published_weights(table: Table, keys: Keys, shares: Floats, rules: Rules, weights: Floats) -> None:
    """Weigh the best `rules.voters` models by their mean accuracy in the regions `keys`, and the rest by 0.

    A model whose share is 0 is left out. Among equals the earlier wins.
    """
    _weigh_records(table, keys, rules)
    for model in range(len(weights)):
        # Negative until chosen. A model that was always wrong can still be the only one there is.
        weights[model] = -max(1 - weighted_loss(table, model, rules.by_place), 1e-6) if shares[model] > 0 else 0.0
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


@lean
def published_vote(probabilities: Floats, weights: Floats, rules: Rules, answer: Floats) -> None:
    """The best model's own `probabilities[model, class]`, or with several voters each class's share of their vote."""
    for label in range(len(answer)):
        answer[label] = 0.0
    for model in range(len(weights)):
        if weights[model] > 0 and rules.voters > 1:
            answer[likeliest(probabilities[model, : len(answer)])] += weights[model]
        elif weights[model] > 0:
            for label in range(len(answer)):
                answer[label] = probabilities[model, label]


@lean
def _weigh_records(table: Table, keys: Keys, rules: Rules) -> None:
    """A mean over regions of means over their records is one weighted mean over the window, the same for any model."""
    records, places = table.sizes[RECORDS], rules.tallies.places
    total = _weigh_regions(table, keys, rules)
    on_regions = 1 - _TIE_BREAK if total > 0 else 0.0
    for place in range(records):
        rules.by_place[place] = (1 - on_regions) / records
    for at in range(len(keys)):
        if rules.by_key[at] > 0:
            count = list_members(table, find(table.keys, np.int64(table.sizes[REGIONS]), keys[at]), places)
            for place in places[:count]:
                rules.by_place[place] += on_regions * rules.by_key[at] / (total * count)


@lean
def _weigh_regions(table: Table, keys: Keys, rules: Rules) -> float:
    """Write `rules.by_key` and return its sum. A region that is empty, or whose feature is not selected, gets 0."""
    by_key, kept = rules.by_key[: len(keys)], 0
    classes = count_classes(table, rules.tallies) if rules.measure != NONE else 0
    for at in range(len(keys)):
        region = find(table.keys, np.int64(table.sizes[REGIONS]), keys[at])
        weight = 1.0 if region >= 0 else 0.0
        if region >= 0 and rules.measure != NONE:
            first, end = _feature_of(table, region)
            weight = window_relevance(table, first, end, rules.measure, classes, rules.tallies)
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


@lean
def _feature_of(table: Table, region: int) -> tuple[int, int]:
    """The span of regions that are values of this one's feature. A word or a tag is a feature of its own."""
    key, first, end = table.keys[region], region, region + 1
    if key >> 60 == WORD:
        return first, end
    while first > 0 and table.keys[first - 1] >> 32 == key >> 32:
        first -= 1
    while end < table.sizes[REGIONS] and table.keys[end] >> 32 == key >> 32:
        end += 1
    for word in range(table.members.shape[1]):
        taken = np.uint64(0)
        for other in range(first, end):
            if taken & table.members[other, word]:  # A record has two of these values, so they are tags.
                return region, region + 1
            taken |= table.members[other, word]
    return first, end
