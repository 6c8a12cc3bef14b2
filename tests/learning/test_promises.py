"""What a user can count on. The fleets are those of benchmarks/fleets.py."""

import functools

import fleets_promises as promises
import pytest
from fleets_hostile import CHANGES, MISCHIEF, hostile

SEED = 0


def test_a_new_device_is_as_good_as_the_fleet_or_needs_a_fifth_of_the_labels():
    old, new, borrowing, alone = promises.cold_start(SEED).values()
    assert new > old - 1 > 90
    assert borrowing >= alone


@pytest.mark.parametrize(("promise", "least_flagged"), [(promises.drift, 90), (promises.rare_drift, 50)])
def test_a_switch_to_a_known_concept_is_followed_and_flagged(promise, least_flagged):
    before, after, flagged, false_flags = promise(SEED).values()
    assert after > before - 2 > 90
    assert flagged >= least_flagged
    assert false_flags < 1


def test_regions_help_a_patchwork_device():
    with_regions, without = promises.patchwork(SEED).values()
    assert with_regions > without + 4


def test_an_old_fleet_follows_a_change():
    """Every count has faded to its steady size well before a million labels, which the benchmark runs."""
    before, *after = promises.long_life(SEED, labels=60_000).values()
    assert min(after) > before - 2 > 90


@pytest.mark.parametrize("promise", [promises.no_harm, promises.many_concepts])
def test_borrowing_does_no_harm(promise):
    borrowing, alone = promise(SEED).values()
    assert borrowing > alone - 0.5 > 80


def test_labels_may_come_in_bursts():
    trickling, daily, sorted_by_class = promises.bursts(SEED).values()
    assert daily > trickling - 1 > 80
    assert sorted_by_class > trickling - 2.5


def test_rare_classes_are_found():
    for name, figure in promises.rare_classes(SEED).items():
        assert figure > 85 if name.endswith("found") else figure < 10


def test_a_new_class_neither_takes_every_answer_nor_stays_invisible():
    _, first_share, found, later_share = promises.new_class(SEED).values()
    assert first_share < 10 and later_share < 25
    assert found > 60


def test_probabilities_come_true():
    rare, fifth, half = promises.honest_probabilities(SEED).values()
    assert 1 < rare < 3 and 16 < fifth < 24 and 42 < half < 58


@functools.cache
def undisturbed():
    return hostile(SEED, "none")


@pytest.mark.parametrize("case", [*MISCHIEF, *CHANGES][1:])
def test_one_device_or_one_odd_feature_does_not_hurt_the_rest(case):
    assert hostile(SEED, case) > undisturbed() - 1.5 > 88
