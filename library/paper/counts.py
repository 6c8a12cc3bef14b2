"""What a naive Bayes model, or a leaf of a Hoeffding tree, keeps of its records."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .records import Label, Observation
from .relevance import relevance

MAX_COUNTED = 200_000  # Numeric features, categories and words of one model or leaf.
_CUTS = 10


@dataclass(slots=True)
class RunningMoments:
    """The mean and variance of one number in one class, by Welford's method. A weight of -1 takes a value out again."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    least: float = math.inf
    most: float = -math.inf

    def add(self, value: float, weight: int) -> None:
        self.count += weight
        step = weight * (value - self.mean)
        self.mean = self.mean + step / self.count if self.count else 0.0
        self.squares = max(self.squares + step * (value - self.mean), 0.0) if self.count > 1 else 0.0
        self.least, self.most = min(self.least, value), max(self.most, value)

    @property
    def variance(self) -> float:
        return self.squares / max(self.count - 1, 1)

    def count_up_to(self, cut: float) -> float:
        if not self.least <= cut < self.most or not self.squares:
            return self.count * (cut >= self.mean)
        return self.count * math.erfc((self.mean - cut) / math.sqrt(2 * self.variance)) / 2


class Split(NamedTuple):
    """A test of one feature: a number against `cut`, a word's presence, or a category's value."""

    relevance: float
    feature: str
    cut: float
    branches: dict[str | bool, list[float]]  # For each outcome, the count of each class.


class Counts:
    """For each class: Gaussian numbers, and Laplace-smoothed categories and words."""

    def __init__(self) -> None:
        self.classes: dict[Label, int] = {}
        self._numbers: dict[str, dict[Label, RunningMoments]] = {}
        self._categories: dict[str, dict[str, dict[Label, int]]] = {}
        self._filled: dict[str, dict[Label, int]] = {}  # Records in which a categorical feature was not missing.
        self._words: dict[str, dict[Label, int]] = {}
        self._spread: dict[Label, dict[int, int]] = {}  # How many words a class has seen once, twice and so on.
        self._wordless: dict[Label, float] | None = None
        self._normals: dict[str, list[tuple[Label, float, float, float]]] = {}
        self._values = 0

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys([*self._numbers, *self._categories, *self._words]))

    def add(self, seen: Observation, y: Label) -> Observation:
        """Return what was counted. When full, that is only what is known already, so that learning goes on."""
        if len(self._numbers) + self._values + len(self._words) >= MAX_COUNTED:
            seen = Observation(
                {name: number for name, number in seen.numbers.items() if name in self._numbers},
                {name: value for name, value in seen.categories.items() if value in self._categories.get(name, ())},
                {word: None for word in seen.words if word in self._words},
            )
        self._count(seen, y, 1)
        return seen

    def remove(self, counted: Observation, y: Label) -> None:
        self._count(counted, y, -1)

    def _count(self, seen: Observation, y: Label, weight: int) -> None:
        _bump(self.classes, y, weight)
        self._wordless, self._normals = None, {}
        for name, number in seen.numbers.items():
            by_class = self._numbers.setdefault(name, {})
            (by_class.get(y) or by_class.setdefault(y, RunningMoments())).add(number, weight)
            if not by_class[y].count:
                del by_class[y]
            if not by_class:
                del self._numbers[name]
        for name, category in seen.categories.items():
            values = self._categories.setdefault(name, {})
            self._values -= len(values)
            _bump_within(values, category, y, weight)
            self._values += len(values)
            _bump_within(self._filled, name, y, weight)
            if not values:
                del self._categories[name]
        spread = self._spread.setdefault(y, {})
        for word in seen.words:
            count = _bump_within(self._words, word, y, weight)
            spread[count] = spread.get(count, 0) + 1
            spread[count - weight] = spread.get(count - weight, 0) - 1

    def keep(self, features: Collection[str]) -> None:
        """Drop all other features."""
        for table in (self._numbers, self._categories, self._filled, self._words):
            for feature in table.keys() - features:
                del table[feature]
        self._values = sum(map(len, self._categories.values()))
        self._spread, self._wordless, self._normals = {y: {} for y in self.classes}, None, {}
        for by_class in self._words.values():
            for y, count in by_class.items():
                _bump(self._spread[y], count, 1)

    def posterior(self, seen: Observation) -> dict[Label, float]:
        """Features and values that were never counted are left out."""
        logs = dict(self._priors())
        for name, number in seen.numbers.items():
            for y, mean, variance, log_variance in self._normals.get(name) or self._fit_normals(name):
                logs[y] -= (log_variance + (number - mean) ** 2 / variance) / 2
        for name, category in seen.categories.items():
            if found := (values := self._categories.get(name, {})).get(category):
                for y in logs:
                    logs[y] += math.log((found.get(y, 0) + 1) / (self._filled[name].get(y, 0) + len(values)))
        if words := [found for word in seen.words if (found := self._words.get(word))]:
            for y, total in self.classes.items():
                counts = [found.get(y, 0) for found in words]
                logs[y] += sum(map(math.log, [(count + 1) / (total - count + 1) for count in counts]))
        best = max(logs.values(), default=0)
        odds = [math.exp(log - best) for log in logs.values()]
        total = sum(odds)
        return {y: share / total for y, share in zip(logs, odds, strict=True)}

    def _fit_normals(self, name: str) -> list[tuple[Label, float, float, float]]:
        """None for a number that says nothing yet: it is constant, or some class has never had it."""
        by_class, normals = self._numbers.get(name, {}), []
        if by_class and len(by_class) == len(self.classes) and (widest := max([m.variance for m in by_class.values()])):
            for y, moments in by_class.items():
                variance = max(moments.variance, 1e-6 * widest, 1e-100)
                normals.append((y, moments.mean, variance, math.log(variance)))
            self._normals[name] = normals
        return normals

    def _priors(self) -> dict[Label, float]:
        """The log-likelihood of each class with every word absent, so that a record pays only for its own words."""
        if self._wordless is None:
            self._wordless = {
                y: math.log(total)
                + len(self._words) * math.log((total + 1) / (total + 2))
                + sum(
                    words * math.log((total - count + 1) / (total + 1))
                    for count, words in self._spread[y].items()
                    if words > 0
                )
                for y, total in self.classes.items()
            }
        return self._wordless

    def splits(self, measure: int) -> Iterator[Split]:
        """The most relevant test of each feature."""

        def split(feature: str, branches: dict[str | bool, list[float]], cut: float = math.nan) -> Split:
            return Split(relevance(np.array(list(branches.values()), np.float64), measure), feature, cut, branches)

        for name, by_class in self._numbers.items():
            moments = [by_class.get(y) or RunningMoments() for y in self.classes]
            cuts = np.linspace(min(m.least for m in moments), max(m.most for m in moments), _CUTS + 2)[1:-1].tolist()
            tried = []
            for cut in cuts:
                below = [m.count_up_to(cut) for m in moments]
                above = [m.count - count for m, count in zip(moments, below, strict=True)]
                tried.append(split(name, {True: below, False: above}, cut))
            yield max(tried, key=lambda each: each.relevance)
        for name, values in self._categories.items():
            yield split(name, {value: [found.get(y, 0) for y in self.classes] for value, found in values.items()})
        for word, found in self._words.items():
            present: list[float] = [found.get(y, 0) for y in self.classes]
            yield split(word, {True: present, False: [n - found.get(y, 0) for y, n in self.classes.items()]})


def _bump(counts: dict, key: Label, weight: int) -> int:
    counts[key] = count = counts.get(key, 0) + weight
    if not count:
        del counts[key]
    return count


def _bump_within(table: dict[str, dict[Label, int]], key: str, y: Label, weight: int) -> int:
    count = _bump(table.setdefault(key, {}), y, weight)
    if not table[key]:
        del table[key]
    return count
