"""A ledger's figures. Every share is from 0 to 1, and None where there is nothing to divide by."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from .incidents import IncidentScores, score_incidents
from .ledger import Ledger
from .ranking import Ranking

OURS, LAST, MAJORITY = "collstream", "last label seen", "majority class"
_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MAX_PERIODS, _MIN_PERIOD_RECORDS, _CALIBRATION_BINS, _BLOCK_ROWS = 40, 200, 10, 2000


class Confusion(Counter[tuple[str | None, str | None]]):
    """Records by their truth and their answer. No answer is a wrong one."""

    def accuracy(self) -> float:
        return sum(count for (truth, answer), count in self.items() if truth == answer) / self.total()

    def balanced_accuracy(self) -> float:
        """The mean of the recalls of the classes that occur."""
        return fmean(self[truth, truth] / count for truth, count in self._margin(0).items())

    def recalls(self, classes: Sequence[str]) -> list[float | None]:
        return self._shares(classes, self._margin(0))

    def precisions(self, classes: Sequence[str]) -> list[float | None]:
        return self._shares(classes, self._margin(1))

    def _shares(self, classes: Sequence[str], wholes: Counter[str | None]) -> list[float | None]:
        return [_share(self[name, name], wholes[name]) for name in classes]

    def _margin(self, side: int) -> Counter[str | None]:
        margin = Counter[str | None]()
        for pair, count in self.items():
            margin[pair[side]] += count
        return margin


class Period(NamedTuple):
    end: int  # Scored records so far.
    accuracy: dict[str, float]  # By contender.
    balanced_accuracy: dict[str, float]


class Cutoff(NamedTuple):
    threshold: float
    precision: float | None
    recall: float | None
    alarms_per_thousand: float


class Bin(NamedTuple):
    promised: float
    happened: float
    records: int


class Odds:
    """How the probabilities given to one class came out."""

    def __init__(self, name: str, share: float, own_threshold: float | None) -> None:
        self.name = name
        useful = {each for each in _THRESHOLDS if each >= share / 10}  # Lower ones would answer it nearly always.
        self._thresholds = np.array(sorted(useful | ({own_threshold} if own_threshold else set())))
        self._raised, self._caught = np.zeros((2, len(self._thresholds)), np.int64)
        self._bins = np.zeros(
            (3, _CALIBRATION_BINS)
        )  # Records, the sum of their probabilities, and those of the class.

    def add(self, probabilities: NDArray[np.float64], happened: NDArray[np.bool_]) -> None:
        raised = probabilities[:, None] >= self._thresholds
        self._raised += raised.sum(axis=0)
        self._caught += raised[happened].sum(axis=0)
        bins = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
        self._bins += [np.bincount(bins, weights, _CALIBRATION_BINS) for weights in (None, probabilities, happened)]

    def cutoffs(self) -> list[Cutoff]:
        records, _, cases = self._bins.sum(axis=1).tolist()
        rows = zip(self._thresholds.tolist(), self._raised.tolist(), self._caught.tolist(), strict=True)
        return [
            Cutoff(threshold, _share(caught, raised), _share(caught, cases), 1000 * raised / records)
            for threshold, raised, caught in rows
        ]

    def calibration(self) -> list[Bin]:
        return [Bin(given / size, cases / size, int(size)) for size, given, cases in self._bins.T.tolist() if size]


@dataclasses.dataclass
class Scores:
    records: int
    devices: int
    labels: int  # Learned.
    classes: Counter[str]  # Scored records of each, largest first.
    confusions: dict[str, Confusion]  # By contender.
    periods: list[Period]
    odds: list[Odds]
    rankings: dict[str, Ranking]  # By contender, for the first of those classes.
    incidents: IncidentScores | None  # None if no class raises alarms.


def score(ledger: Ledger, thresholds: dict[str, float], alarming: Container[str] = ()) -> Scores:
    """Odds are kept for the classes that have a threshold, or else for the rarest. `alarming` classes raise alarms."""
    ledger.limit_classes()
    classes, incidents = ledger.count_classes(), score_incidents(ledger, alarming) if alarming else None
    if not (total := classes.total()):
        return Scores(*ledger.count_records(), ledger.labels, classes, {}, [], [], {}, incidents)
    thresholds = {ledger.spelling(name) or name: threshold for name, threshold in thresholds.items()}
    odds = [Odds(name, classes[name] / total, thresholds.get(name)) for name in thresholds or list(classes)[-1:]]
    confusions, rankings, periods, done = (
        defaultdict[str, Confusion](Confusion),
        defaultdict[str, Ranking](Ranking),
        [],
        0,
    )
    rows, period_count = ledger.scored(), min(max(total // _MIN_PERIOD_RECORDS, 1), _MAX_PERIODS)
    for end in (total * (place + 1) // period_count for place in range(period_count)):
        period = defaultdict[str, Confusion](Confusion)
        while block := list(islice(rows, min(_BLOCK_ROWS, end - done))):
            truths, guesses = [row[0] for row in block], [_guesses(*row[1:]) for row in block]
            for name in guesses[0]:
                labels, probabilities = zip(*(each[name] for each in guesses), strict=True)
                period[name].update(zip(truths, map(ledger.spelling, labels), strict=True))
                for each in odds if name == OURS else odds[:1]:
                    given, happened = _chances(probabilities, each.name, ledger), np.array(truths, object) == each.name
                    if name == OURS:
                        each.add(given, happened)
                    if each is odds[0]:
                        rankings[name].add(given, happened)
            done += len(block)
        for name, confusion in period.items():
            confusions[name].update(confusion)
        accuracy = {name: confusion.accuracy() for name, confusion in period.items()}
        periods.append(Period(done, accuracy, {name: each.balanced_accuracy() for name, each in period.items()}))
    return Scores(
        *ledger.count_records(), ledger.labels, classes, {**confusions}, periods, odds, {**rankings}, incidents
    )


def _guesses(stored: bytes, last: str | None, majority: str | None) -> dict[str, Any]:
    return orjson.loads(stored) | {LAST: (last, {last: 1}), MAJORITY: (majority, {majority: 1})}


def _chances(probabilities: Sequence[dict[str, float]], name: str, ledger: Ledger) -> NDArray[np.float64]:
    """Each record's probability of one class, however it is spelled."""
    chances = np.zeros(len(probabilities))
    for label in set[str]().union(*probabilities):
        if ledger.spelling(label) == name:
            chances += [each.get(label, 0.0) for each in probabilities]
    return chances


def figures(scores: Scores, refused: int) -> dict[str, Any]:
    """In JSON's types."""
    names = list(scores.classes)
    contenders = {
        contender: {
            "accuracy": confusion.accuracy(),
            "balanced_accuracy": confusion.balanced_accuracy(),
            "average_precision": {scores.odds[0].name: scores.rankings[contender].average_precision()},
            "precision": dict(zip(names, confusion.precisions(names), strict=True)),
            "recall": dict(zip(names, confusion.recalls(names), strict=True)),
        }
        for contender, confusion in scores.confusions.items()
    }
    counts = {"records": scores.records, "devices": scores.devices, "labels": scores.labels, "refused": refused}
    thresholds = {odds.name: [cutoff._asdict() for cutoff in odds.cutoffs()] for odds in scores.odds}
    alarms = {"alarms": scores.incidents.figures()} if scores.incidents else {}
    return counts | {"classes": dict(scores.classes), "scores": contenders, "thresholds": thresholds} | alarms


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
