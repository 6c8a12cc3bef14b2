"""The baseline that a team would write by hand: one LightGBM for the fleet on rolling features, retrained often."""

import bisect
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ...learning.compiled.arrays import Floats
from ...learning.features.columns import encode
from ...learning.features.hashing import Features
from ...learning.labels import class_key
from ...learning.options import LearningOptions
from ...pipeline.devices.batch import Truth
from .rolling import RollingTable

Guess = tuple[str | None, dict[str, float]]  # A label, and the probabilities.
MAX_CLASSES, MAX_CLASS_ROWS, MAX_LEARNED_CLASSES = 32, 4000, 250
_FIRST_LABELS, _GROWTH, _ROUNDS, _MAX_TREES, _RATE = 20, 1.2, 50, 200, 0.1
_SETTINGS = {
    "num_leaves": 15,
    "lambda_l2": 5,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "max_delta_step": 10,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


class RetrainedLightGBM:
    """Retrained whenever the labels have grown by a fifth, on the latest of each class. It answers the next record.

    A label may come a whole file after its record, so the rows wait on disk.
    """

    def __init__(self, lightgbm: ModuleType, options: LearningOptions) -> None:
        self._lightgbm, self._options, self._table = lightgbm, options, RollingTable()
        self._database = sqlite3.connect("")  # A temporary file, which goes with the connection.
        self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE rows (number INTEGER PRIMARY KEY, row)")
        self._counts, self._latest = Counter[str](), defaultdict[str, dict[int, None]](dict)  # Records' numbers.
        self._labels, self._due_labels = 0, _FIRST_LABELS
        self._booster: Any = None
        self._classes, self._shares = list[str](), np.zeros(0)

    def close(self) -> None:
        self._database.close()

    def run(
        self, numbers: list[int], devices: Sequence[bytes], features: Sequence[Features], truths: Sequence[Truth]
    ) -> dict[int, Guess]:
        """Answer these records, each knowing only the labels that came before it. Both are in order."""
        rows, guesses = self._table.rows(devices, encode(features)), list[Guess]()
        self._database.executemany("INSERT INTO rows VALUES (?, ?)", zip(numbers, map(bytes, rows), strict=True))
        for truth in truths:
            self._enter(truth)
            if self._labels >= self._due_labels:
                guesses += self._answer(rows[len(guesses) : bisect.bisect_right(numbers, truth.at)])
                self._due_labels = self._labels * _GROWTH
                self._train()
        return dict(zip(numbers, guesses + self._answer(rows[len(guesses) :]), strict=True))

    def _enter(self, truth: Truth) -> None:
        self._labels += 1
        if truth.previous is not None and (name := self._key(truth.previous)) in self._counts:
            self._counts[name] -= 1
            self._latest[name].pop(truth.offset, None)
        if truth.label is None:
            return
        if (name := self._key(truth.label)) not in self._counts and len(self._counts) == MAX_LEARNED_CLASSES:
            rarest = min(self._counts, key=self._counts.__getitem__)
            del self._counts[rarest], self._latest[rarest]
        self._counts[name] += 1
        self._latest[name][truth.offset] = None
        if len(self._latest[name]) > MAX_CLASS_ROWS:
            del self._latest[name][next(iter(self._latest[name]))]

    def _key(self, label: str) -> str:
        return class_key(label, self._options.exact_labels)

    def _train(self) -> None:
        self._classes = [name for name, _ in self._counts.most_common(MAX_CLASSES) if self._latest[name]]
        sizes = np.array([len(self._latest[name]) for name in self._classes], np.int64)
        counts = np.maximum([self._counts[name] for name in self._classes], sizes)
        self._booster, self._shares = None, counts / counts.sum()
        if len(sizes) < 2 or not self._table.width:
            return
        matrix = np.full((sizes.sum(), self._table.width), np.nan, np.float32)
        for line, number in zip(matrix, (n for name in self._classes for n in self._latest[name]), strict=True):
            for (row,) in self._database.execute("SELECT row FROM rows WHERE number = ?", [number]):
                line[: len(row) // line.itemsize] = np.frombuffer(row, np.float32)
        rounds = min(_ROUNDS, _MAX_TREES // len(sizes))  # With several classes, a round has a tree for each.
        settings = _SETTINGS | {
            "learning_rate": _RATE * _ROUNDS / rounds,
            "min_data_in_leaf": min(max(len(matrix) // 50, 2), 20),
            **({"objective": "binary"} if len(sizes) == 2 else {"objective": "multiclass", "num_class": len(sizes)}),
        }
        labels, weights = np.arange(len(sizes)).repeat(sizes), (counts / sizes).repeat(sizes)
        data = self._lightgbm.Dataset(
            matrix, labels, weight=weights, categorical_feature=self._table.categorical_columns
        )
        self._booster = self._lightgbm.train(settings, data, rounds)

    def _answer(self, rows: Floats) -> list[Guess]:
        if not (self._classes and len(rows)):
            return [(None, {})] * len(rows)
        chances = np.tile(self._shares, (len(rows), 1))
        if self._booster:
            chances = self._booster.predict(rows[:, : self._booster.num_feature()], num_threads=1)
            chances = chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])
        merits = chances / self._shares if self._options.objective == "balanced" else chances.copy()
        for name, threshold in self._options.class_thresholds().items():
            if self._key(name) in self._classes:
                own = chances[:, (place := self._classes.index(self._key(name)))] / threshold
                merits[:, place] = np.where(own >= 1, own / self._shares.min(), -1)  # Above any other merit, or below.
        answers = zip(merits.argmax(axis=1).tolist(), chances.round(6).tolist(), strict=True)
        return [(self._classes[best], dict(zip(self._classes, own, strict=True))) for best, own in answers]
