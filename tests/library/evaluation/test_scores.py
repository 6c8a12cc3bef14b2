import contextlib
import json
import random
from collections import Counter

import pytest
from sklearn import metrics

from collstream.errors import CollstreamError
from collstream.library.evaluation.ledger import MAX_SCORED_CLASSES, Answer, Ledger
from collstream.library.evaluation.scores import OURS, score

CLASSES = ["ok", "worn", "fault"]


@pytest.fixture
def ledger():
    with contextlib.closing(Ledger()) as ledger:
        yield ledger


def answer(number, device="a", truth=None, ours=None, alone=None, model="own:last", fault=0.0):
    return Answer(number, device, truth, ours, alone, model, json.dumps({OURS: (ours, {"Fault": fault})}).encode())


def test_figures_match_scikit_learn(ledger):
    rng = random.Random(0)
    truths = rng.choices(CLASSES, [80, 15, 5], k=5003)
    guesses = [truth if rng.random() < 0.7 else rng.choice([*CLASSES, None]) for truth in truths]
    faults = [round(rng.random() ** (1 if truth == "fault" else 6), 2) for truth in truths]
    ledger.add_answers([answer(i, truth=truths[i], ours=guesses[i], fault=faults[i]) for i in range(len(truths))])
    scores = score(ledger, {})
    ours, named = scores.confusions[OURS], [guess or "none" for guess in guesses]
    recalls = metrics.recall_score(truths, named, labels=CLASSES, average=None)
    assert ours.accuracy() == pytest.approx(metrics.accuracy_score(truths, named))
    assert ours.balanced_accuracy() == pytest.approx(recalls.mean())
    assert ours.recalls(CLASSES) == pytest.approx(recalls)
    assert ours.precisions(CLASSES) == pytest.approx(
        metrics.precision_score(truths, named, labels=CLASSES, average=None)
    )
    before, last = scores.periods[-2:]
    assert last.end == len(truths)
    assert last.accuracy[OURS] == pytest.approx(metrics.accuracy_score(truths[before.end :], named[before.end :]))

    (odds,), cases = scores.odds, [truth == "fault" for truth in truths]
    assert scores.rankings[OURS].average_precision() == pytest.approx(metrics.average_precision_score(cases, faults))
    for cutoff in odds.cutoffs():
        raised = [fault >= cutoff.threshold for fault in faults]
        expected = metrics.precision_score(cases, raised), metrics.recall_score(cases, raised)
        assert cutoff[1:] == pytest.approx((*expected, 1000 * sum(raised) / len(raised)))
    top = [(fault, case) for fault, case in zip(faults, cases, strict=True) if fault >= 0.9]
    assert odds.calibration()[-1] == pytest.approx(
        (*(sum(side) / len(top) for side in zip(*top, strict=True)), len(top))
    )


def test_the_naive_baselines_know_only_labels_that_had_arrived(ledger):
    rng, waiting, last, learned, majority = random.Random(1), [], {}, Counter(), None
    expected = {"last label seen": Counter(), "majority class": Counter()}
    for number in range(3000):
        if rng.random() < 0.6:
            device = rng.choice("abcd")
            ledger.add_answers([answer(number, device)])
            waiting.append((number, device, last.get(device), majority))
        while waiting and rng.random() < 0.3:  # The record's own label may come in the same message.
            record, device, *guesses = waiting.pop(rng.randrange(len(waiting)))
            last[device] = label = rng.choice(CLASSES)
            ledger.add_lessons([(record, label, number, None)])
            learned[label] += 1
            majority = label if learned[label] > learned[majority] else majority
            for counts, guess in zip(expected.values(), guesses, strict=True):
                counts[label, guess] += 1
    scores = score(ledger, {})
    assert scores.classes == learned
    assert {name: dict(scores.confusions[name]) for name in expected} == expected


def test_devices_and_their_loans(ledger):
    rows = [("ok", "ok", "ok")] * 3 + [("fault", "fault", "ok")]
    ledger.add_answers([answer(i, "a", *row, model="peer:b:1" if i else "own:last") for i, row in enumerate(rows)])
    assert list(ledger.devices(balanced=False)) == [("a", 4, 1, 0.75)]
    assert list(ledger.devices(balanced=True)) == [("a", 4, 1, 0.5)]
    assert ledger.count_models() == [("peer", 3), ("own:last", 1)]
    assert ledger.loans(5) == [("a", "b:1", 3)]


def test_a_column_of_serial_numbers_is_no_label(ledger):
    with pytest.raises(CollstreamError, match="over 1,000 classes"):
        ledger.add_answers([answer(number, truth=str(number)) for number in range(MAX_SCORED_CLASSES + 1)])
