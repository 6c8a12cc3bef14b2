import math
from collections import Counter

import numpy as np
import pytest

from collstream.learning.iusds.attributes import of_cells, of_numbers, of_rows
from collstream.learning.iusds.neighbours import BLOCK_ROWS, NEIGHBOURS, nearest
from collstream.learning.iusds.sampling import CLEANING_STEPS, KEPT, STEPS, target_rows, undersample, weak_ranges
from collstream.learning.iusds.selection import strong_features
from support.labelled import changed, jumble, plant, rows_and_labels


def sample_of(records, seed=0, **settings):
    rows, labels, _ = rows_and_labels(records)
    return undersample(of_rows(rows, labels), labels, np.random.default_rng(seed), **settings), labels


def removed_by(sample, step):
    return set(np.flatnonzero(sample.fates == STEPS.index(step)).tolist())


@pytest.mark.parametrize(("sizes", "target"), [([100, 900], 120), ([101, 900], 122), ([3, 900], 20), ([3, 9, 900], 50)])
def test_the_target(sizes, target):
    assert target_rows(sizes) == target


@pytest.mark.parametrize("seed", range(40))
def test_any_chunk_is_brought_to_the_target_and_cleaning_takes_a_tenth_at_most(seed):
    records = jumble(seed, [30, 200, 700, 1500][seed % 4])
    sample, labels = sample_of(records, seed)
    sizes = np.bincount(labels)
    assert np.bincount(labels[sample.kept]).tolist() == sizes.clip(max=target_rows(sizes.tolist())).tolist()
    cleaned = (sample.fates != KEPT) & (sample.fates != STEPS.index("random"))
    assert (np.bincount(labels[cleaned], minlength=len(sizes)) <= sizes // 10).all()
    assert sum(sample.removed.values()) == len(records) - len(sample.kept)
    assert sample_of(records, seed)[0].fates.tolist() == sample.fates.tolist()


def test_each_step_removes_the_rows_planted_for_it():
    def record(heat, label, mode="usual"):
        return {"heat": heat, "mode": mode}, label

    planted = [record(10.3, "ok"), record(10.7, "ok"), record(-9.0, "ok"), record(0.5, "ok", "odd")]
    oks = [record(n / 300, "ok") for n in range(300)]
    faults = [record(10 + n / 50, "fault", "odd" if n % 10 == 0 else "usual") for n in range(50)]
    sample, _ = sample_of(planted + oks + faults)
    assert removed_by(sample, "noise") == {0, 1}
    assert 2 in removed_by(sample, "outliers")
    assert removed_by(sample, "weak_ranges") == {3}


@pytest.mark.parametrize("step", CLEANING_STEPS)
def test_a_step_runs_only_when_asked(step):
    records = changed(plant(0, 1000, 0.02), lambda place, _: {"shift": str(place % 25)})
    assert {name for name, count in sample_of(records, steps=[step])[0].removed.items() if count} == {step, "random"}


def test_the_random_step_favours_no_part_of_the_chunk_and_follows_the_seed():
    records = plant(0, 3000)
    first, second = (sample_of(records, seed)[0].kept for seed in (0, 1))
    assert first.mean() == pytest.approx(1500, abs=100)
    assert first.tolist() != second.tolist()


def test_units_offsets_and_ids_change_nothing():
    records = plant(0, 800)
    other = changed(records, lambda place, features: {"heat": features["heat"] * 2.0**70, "id": f"S-{place}"})
    assert sample_of(other)[0].fates.tolist() == sample_of(records)[0].fates.tolist()


def test_words_show_noise():
    texts = [(f"all is well {n % 7}", "ok") for n in range(200)] + [(f"loud rattle {n}", "fault") for n in range(30)]
    sample, _ = sample_of([({"note": text}, label) for text, label in [("loud rattle today", "ok"), *texts]])
    assert removed_by(sample, "noise") == {0}


def test_numbers_fall_in_ten_equal_bins_and_gaps_in_one_more():
    bins = of_numbers(np.array([*np.exp(np.arange(100.0)), np.nan, np.inf])).bins
    assert np.bincount(bins).tolist() == [2] + [10] * 10


@pytest.mark.parametrize("unusual", [-1.0, 1.0])
def test_a_usual_value_has_a_bin_of_its_own(unusual):
    bins = of_numbers(np.array([0.0] * 97 + [unusual] * 3)).bins
    assert sorted(Counter(bins.tolist()).values()) == [3, 97]


def test_each_tag_is_an_attribute():
    cells = [["red", "big"], ["red"], ["big"], []] * 3
    attributes = of_cells(cells, np.zeros(12, np.int32))
    assert sorted(attribute.bins[:4].tolist() for attribute in attributes) == [[1, 0, 1, 0], [1, 1, 0, 0]]


def plain_merit(bins, labels, chosen):
    def entropy(*columns):
        return -sum(n / len(labels) * math.log(n / len(labels)) for n in Counter(zip(*columns, strict=True)).values())

    def uncertainty(a, b):
        return 2 - 2 * entropy(a, b) / (entropy(a) + entropy(b))

    overlap = sum(uncertainty(bins[f], bins[g]) for f in chosen for g in chosen if f < g)
    return sum(uncertainty(bins[f], labels) for f in chosen) / math.sqrt(len(chosen) + 2 * overlap)


@pytest.mark.parametrize("seed", range(6))
def test_feature_selection_is_the_plain_greedy_search(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=200).astype(np.int32)
    bins = np.where(rng.random((8, 200)) < rng.random((8, 1)) * 0.7, labels, rng.integers(5, size=(8, 200)))
    chosen, merit = [], 0
    while rest := {f: plain_merit(bins, labels, [*chosen, f]) for f in range(8) if f not in chosen}:
        if (best := max(rest.values())) <= merit:
            break
        chosen, merit = [*chosen, max(rest, key=rest.get)], best
    assert strong_features(bins.astype(np.uint8), labels) == chosen


def plain_distances(points):
    distances = np.sqrt(((points[:, :, None] - points[:, None, :]) ** 2).clip(max=1).sum(axis=0))
    np.fill_diagonal(distances, np.inf)
    return distances


@pytest.mark.parametrize("size", [NEIGHBOURS + 1, 100, BLOCK_ROWS])
def test_neighbours_are_exact_within_a_block(size):
    points = np.random.default_rng(size).normal(size=(4, size)).round(1).astype(np.float32)
    places, distances = nearest(points)
    assert distances == pytest.approx(np.sort(plain_distances(points))[:, :NEIGHBOURS], abs=1e-5)
    assert distances == pytest.approx(np.take_along_axis(plain_distances(points), places, 1), abs=1e-5)


def test_most_neighbours_are_found_beyond_a_block():
    points = np.random.default_rng(0).random((3, 2500), np.float32)
    exact = np.argsort(plain_distances(points))[:, :NEIGHBOURS]
    assert (nearest(points)[0][:, :, None] == exact[:, None, :]).any(axis=2).mean() > 0.85


def test_weak_ranges_match_a_recount():
    rng = np.random.default_rng(0)
    bins, labels = rng.integers(8, size=(3, 90)).astype(np.uint8), rng.integers(3, size=90).astype(np.int32)
    expected = []
    for row, label in enumerate(labels):
        worst = max((f[labels != label] == f[row]).mean() / (f[labels == label] == f[row]).mean() for f in bins)
        expected.append(worst if worst > 2 - 1e-9 else 0)
    assert any(expected)
    assert weak_ranges(bins, labels) == pytest.approx(expected)
