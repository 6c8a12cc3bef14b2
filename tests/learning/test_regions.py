import random
from collections import deque

import numpy as np
import pytest

from collstream.learning.ensemble.region_table import RECORDS, REGIONS, places_in
from collstream.learning.ensemble.weighting import new_weighing, weigh_pool
from collstream.library.paper.window import Window


def filled(seed):
    """Yield a table after each of many random records, with a plain list of its window, oldest first."""
    rng = random.Random(seed)
    size = rng.choice([1, 7, 64, 65, 100])
    table, window = Window(size, 3), deque(maxlen=size)
    for _ in range(250):
        keys = {rng.randrange(rng.choice([5, 40, 2**62])) for _ in range(rng.randrange(8))}
        label, losses = rng.randrange(3), [rng.randrange(256) / 255 for _ in range(3)]
        window.append((table.add(keys, label, losses), keys, label, losses))
        yield table, window


@pytest.mark.parametrize("seed", range(10))
def test_the_table_is_a_recount_of_its_window(seed):
    for regions, window in filled(seed):
        table = regions.table
        keys = sorted(set().union(*(keys for _, keys, _, _ in window)))
        assert table.keys[: table.sizes[REGIONS]].tolist() == keys
        assert table.sizes[RECORDS] == len(window)
        for key in keys[:10]:
            assert places_in(table, key).tolist() == sorted(place for place, held, _, _ in window if key in held)
        place, _, label, losses = window[0]
        assert (table.labels[place], (table.losses[:, place] / 255).tolist()) == (label, losses)


def test_models_come_and_go_without_touching_the_others():
    *_, (regions, window) = filled(0)
    before = regions.table.losses.copy()
    regions.add_model(np.ones(len(window)))
    regions.drop_model(0)
    assert (regions.table.losses[:2] == before[1:]).all()
    assert (regions.table.losses[2] == 255).all()


@pytest.mark.parametrize("seed", range(5))
def test_expected_losses_match_their_definition(seed):
    mean_losses, keys = np.array([0.1, 0.2, 0.3], np.float32), np.array([0, 3, 17, 10**9])
    for regions, window in filled(seed):
        losses = np.array([losses for *_, losses in window])
        device = (losses.sum(0) + 30 * mean_losses) / (len(window) + 30)
        inside = [losses[[key in held for _, held, _, _ in window]] for key in keys]
        local = np.mean([(rows.sum(0) + 5 * device) / (len(rows) + 5) for rows in inside], axis=0)
        recency = 0.9 ** np.arange(len(window))[::-1]
        fast = (recency @ losses + 2 * device) / (recency.sum() + 2)
        weigh_pool(regions.table, keys, np.ones(3, np.float32), mean_losses, None, weighing := new_weighing(3, 100))
        assert weighing.expected_losses == pytest.approx((local + 2 * fast) / 3, abs=1e-5)
