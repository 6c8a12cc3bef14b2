"""What a user can count on. The fleets are those of benchmarks/fleets.py."""

import functools
from statistics import fmean

import fleets_promises as promises
import pytest
from fleets_hostile import CHANGES, MISCHIEF, hostile
from fleets_promises import FIRST_UNTUNED_SEED


def mean_of(promise, seeds=2, **arguments):
    """Each figure's mean, over seeds that the defaults were not tuned on."""
    runs = [promise(FIRST_UNTUNED_SEED + number, **arguments) for number in range(seeds)]
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def test_a_new_device_is_as_good_as_the_fleet_or_needs_a_fifth_of_the_labels():
    old, new, borrowing, alone = mean_of(promises.cold_start).values()
    assert new > old - 1 > 90
    assert borrowing >= alone


@pytest.mark.parametrize(("promise", "least_flagged"), [(promises.drift, 90), (promises.rare_drift, 50)])
def test_a_switch_to_a_known_concept_is_followed_and_flagged(promise, least_flagged):
    """One seed has only 15 switches, so this takes more."""
    before, after, flagged, false_flags = mean_of(promise, seeds=8).values()
    assert after > before - 2 > 90
    assert flagged >= least_flagged
    assert false_flags < 1


def test_regions_help_a_patchwork_device():
    with_regions, without = mean_of(promises.patchwork).values()
    assert with_regions > without + 4


def test_an_old_fleet_follows_a_change():
    """Every count has faded to its steady size well before a million labels, which the benchmark runs."""
    before, *after = mean_of(promises.long_life, seeds=1, labels=60_000).values()
    assert min(after) > before - 2 > 90


@pytest.mark.parametrize("promise", [promises.no_harm, promises.many_concepts])
def test_borrowing_does_no_harm(promise):
    borrowing, alone = mean_of(promise).values()
    assert borrowing > alone - 0.5 > 80


def test_labels_may_come_in_bursts():
    trickling, daily, sorted_by_class = mean_of(promises.bursts).values()
    assert daily > trickling - 1 > 80
    assert sorted_by_class > trickling - 2.5


def test_rare_classes_are_found():
    for name, figure in mean_of(promises.rare_classes).items():
        assert figure > 85 if name.endswith("found") else figure < 10


def test_a_new_class_neither_takes_every_answer_nor_stays_invisible():
    _, first_share, found, later_share = mean_of(promises.new_class).values()
    assert first_share < 10 and later_share < 25
    assert found > 60


def test_probabilities_come_true():
    rare, fifth, half = mean_of(promises.honest_probabilities).values()
    assert 1 < rare < 3 and 16 < fifth < 24 and 42 < half < 58


@functools.cache
def undisturbed():
    return hostile(FIRST_UNTUNED_SEED, "none")


@pytest.mark.parametrize("case", [*MISCHIEF, *CHANGES][1:])
def test_one_device_or_one_odd_feature_does_not_hurt_the_rest(case):
    assert hostile(FIRST_UNTUNED_SEED, case) > undisturbed() - 1.5 > 88
