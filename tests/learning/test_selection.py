import itertools
import math
import random

import numpy as np
import pytest
from scipy.stats.contingency import crosstab, expected_freq
from sklearn.metrics import mutual_info_score

from collstream.learning.ensemble.selection import make_rules, published_vote, zero_one_loss
from collstream.learning.ensemble.weighting import new_weighing, weigh_pool
from collstream.learning.features.hashing import CATEGORY, NUMBER, WORD
from collstream.learning.features.keys import GRID_CELL, grid_key, kind_of, make_key
from collstream.learning.options import LearningOptions
from collstream.library.paper.window import Window

MODELS, WINDOW, TAGS = 5, 70, 4


def draw(chance):
    """A record's features, by name, and the region of each."""
    record = {name: make_key(NUMBER, name, chance.randrange(4)) for name in (0, 1) if chance.random() < 0.9}
    record[2] = make_key(CATEGORY, 2, chance.randrange(40))
    record |= {("word", word): make_key(WORD, 3, word) for word in chance.sample(range(12), 3)}
    return record | {("tag", tag): make_key(CATEGORY, TAGS, tag) for tag in chance.sample(range(5), 2)}


def plain_relevance(window, name, measure):
    values, labels = [record.get(name, -1) for record, _, _ in window], [label for _, label, _ in window]
    if measure == "gain":
        return mutual_info_score(values, labels) / math.log(2)
    found = crosstab(values, labels).count
    return ((found - expected_freq(found)) ** 2 / expected_freq(found)).sum() / len(window)


def plain_accuracies(window, record, options):
    regions = []
    for name, key in record.items():
        if misses := [misses for other, _, misses in window if other.get(name) == key]:
            weight = 1 if options.relevance == "none" else plain_relevance(window, name, options.relevance)
            if weight >= max(options.select_threshold, 1e-12):
                regions.append((weight, 1 - np.mean(misses, axis=0)))
    regions.sort(key=lambda region: -region[0])
    if not regions:
        return 1 - np.mean([misses for _, _, misses in window], axis=0)
    weights, accuracies = zip(*regions[: options.select_features or None], strict=True)
    return np.average(accuracies, axis=0, weights=weights)


def weigh(window, keys, prior_weights=None, **settings):
    rules, models = (
        make_rules(LearningOptions(method="published", window=WINDOW, **settings), 16),
        len(window.table.losses),
    )
    prior_weights, weighing = np.array(prior_weights or [1] * models, np.float32), new_weighing(models, WINDOW)
    weigh_pool(
        window.table, np.array(sorted(keys), np.int64), prior_weights, np.zeros(models, np.float32), rules, weighing
    )
    return weighing.weights


@pytest.mark.parametrize("voters", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"relevance": "gain"},
        {"relevance": "chi2"},
        {"relevance": "gain", "select_features": 2},
        {"relevance": "chi2", "select_threshold": 0.08},
        {"relevance": "gain", "select_threshold": 9},
    ],
)
def test_weights_match_a_recount_of_the_window(settings, voters):
    chance, table, seen = random.Random(voters), Window(WINDOW, MODELS), []
    for step in range(200):
        record = draw(chance)
        if step > 30 and step % 8 == 0:
            expected = plain_accuracies(seen[-WINDOW:], record, LearningOptions(method="published", **settings))
            weights = weigh(table, record.values(), voters=voters, **settings)
            chosen = expected[weights > 0]
            assert sorted(chosen) == pytest.approx(sorted(expected)[-voters:], abs=2e-4)
            assert weights[weights > 0] == pytest.approx(chosen / chosen.sum(), abs=2e-4)
        seen.append((record, chance.choice([0, 1, 255]), [chance.random() < 0.4 for _ in range(MODELS)]))
        table.add(record.values(), seen[-1][1], np.array(seen[-1][2], float))


def test_ties_go_to_the_better_in_the_window_and_then_to_the_earlier():
    table = Window(WINDOW, 3)
    assert weigh(table, [1]).tolist() == [1, 0, 0]
    table.add([1], 0, [0, 0, 0])
    table.add([2], 0, [1, 0, 0])
    assert weigh(table, [1]).tolist() == weigh(table, [3]).tolist() == weigh(table, []).tolist() == [0, 1, 0]


def test_absent_models_get_no_weight():
    table = Window(WINDOW, 3)
    table.add([1], 0, [0, 1, 0])
    assert weigh(table, [1], [0, 1, 0], voters=3).tolist() == [0, 1, 0]
    assert weigh(table, [1], [0, 0, 0]).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("voters", "weights", "vote"), [(1, [0, 1, 0], [0.4, 0.6]), (3, [0.4, 0.3, 0.3], [0.4, 0.6])])
def test_the_vote_counts_answers_and_not_confidence(voters, weights, vote):
    probabilities, answer = np.array([[1, 0], [0.4, 0.6], [0.45, 0.55]], np.float32), np.ones(2, np.float32)
    rules = make_rules(LearningOptions(method="published", voters=voters), 1)
    published_vote(probabilities, np.array(weights, np.float32), rules, answer)
    assert answer == pytest.approx(vote)
    assert [zero_one_loss(row, 1) for row in probabilities] == [1, 0, 0]


def test_each_combination_of_values_has_its_own_cell():
    cells = [
        np.array([make_key(NUMBER, name, value) for name, value in enumerate(values)])
        for values in itertools.product(range(10), repeat=3)
    ]
    assert len({grid_key(keys) for keys in cells}) == 1000
    assert all(grid_key(keys) == grid_key(keys[::-1].copy()) and kind_of(grid_key(keys)) == GRID_CELL for keys in cells)
