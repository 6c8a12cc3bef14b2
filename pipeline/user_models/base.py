"""What every user's model has: its columns, gathered from the records, and a guard around its answers."""

import abc
import logging
import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...errors import CollstreamError, quoted
from ...learning.compiled.arrays import Doubles, Floats
from ...learning.features.hashing import (
    CATEGORY,
    MAX_CACHED,
    MAX_CACHED_CHARACTERS,
    NUMBER,
    Features,
    HashedBatch,
    entries,
    name_hash,
    token_hash,
)
from ...learning.fleet.snapshots import RecordModel

_RECORDS_BEFORE_WARNING, _RECENT_RECORDS, _MAX_FAILURES_LOGGED = 100, 1000, 5
_log = logging.getLogger(__name__)


class ModelError(CollstreamError):
    """A user's model cannot be used, or has failed."""


class Table(NamedTuple):
    """Records as a model's columns. A cell may be both a number and a text, as "404" and true are."""

    numbers: Doubles  # [record, feature], or NaN.
    texts: dict[int, list[str | None]]  # By feature, for those that have any.

    def take(self, rows: list[int]) -> "Table":
        return Table(self.numbers[rows], {column: [each[row] for row in rows] for column, each in self.texts.items()})


class UserModel(RecordModel):
    """A failure, or an answer that is no probability, leaves the model with nothing to say of those records."""

    def __init__(self, name: str, features: list[str], classes: list[str]) -> None:
        self.name, self.features, self.classes = name, features, classes
        self.answering, self._records = 1.0, 0  # The share of about the last thousand records that it answered.
        hashes = np.array(list(map(name_hash, features)), np.uint32)
        self._order = hashes.argsort()
        self._hashes, self._unseen = hashes[self._order], np.ones(len(features), np.bool_)
        self._lock = threading.Lock()  # Two partitions may be predicted at once.
        self._failures: set[str] = set()
        self._texts: dict[int, str] = {}  # By their hashes, so that few records are parsed again.

    @abc.abstractmethod
    def run(self, table: Table) -> Floats:
        """[record, class]. Raises ModelError."""

    def predict_records(self, rows: HashedBatch, records: Mapping[int, Features]) -> Floats:
        with self._lock:
            return self._predict(rows, records)

    def _predict(self, rows: HashedBatch, records: Mapping[int, Features]) -> Floats:
        table, present = self._gather(rows, records)
        probabilities = np.zeros((rows.size, len(self.classes)), np.float32)
        if asked := np.flatnonzero(present.any(axis=1)).tolist():
            try:
                probabilities[asked] = self.run(table if len(asked) == rows.size else table.take(asked))
            except ModelError as error:
                if str(error) not in self._failures and len(self._failures) < _MAX_FAILURES_LOGGED:
                    self._failures.add(str(error))
                    _log.warning("The model %s left records unanswered: %s", self.name, error)
        probabilities[~((probabilities >= 0) & (probabilities <= 1.001)).all(axis=1)] = 0
        self._count(present, probabilities)
        return probabilities

    def _count(self, present: np.ndarray, probabilities: Floats) -> None:
        before, self._records, count = self._records, self._records + len(present), len(present)
        surplus = int(np.count_nonzero(probabilities.any(axis=1))) - count * self.answering
        self.answering += surplus / max(min(self._records, _RECENT_RECORDS), count, 1)
        if before < _RECORDS_BEFORE_WARNING:
            self._unseen &= ~present.any(axis=0)
            if self._records >= _RECORDS_BEFORE_WARNING and self._unseen.any():
                names = ", ".join(quoted(self.features[at]) for at in np.flatnonzero(self._unseen)[:10])
                _log.warning("The model %s reads %s, which its first records lack", self.name, names)

    def _gather(self, rows: HashedBatch, records: Mapping[int, Features]) -> tuple[Table, np.ndarray]:
        """Also returns which cells have a value. Numbers come from `rows`, where quotes and units have been read."""
        places = self._hashes.searchsorted(rows.names).clip(max=len(self._hashes) - 1)
        wanted, columns = self._hashes[places] == rows.names, self._order[places]
        owners = np.repeat(np.arange(rows.size), np.diff(rows.starts))
        numbers, texts = np.full((rows.size, len(self.features)), np.nan), dict[int, list[str | None]]()
        numeric, textual = wanted & (rows.kinds == NUMBER), wanted & (rows.kinds == CATEGORY)
        numbers[owners[numeric], columns[numeric]] = rows.values[numeric]
        found = zip(owners[textual].tolist(), columns[textual].tolist(), rows.tokens[textual].tolist(), strict=True)
        if len(self._texts) > MAX_CACHED:
            self._texts.clear()
        for row, column, token in found:
            if column not in texts:
                texts[column] = [None] * rows.size
            texts[column][row] = text = self._texts.get(token) or self._read_text(records, row, column, token)
            if text in ("true", "false"):
                numbers[row, column] = text == "true"
        present = np.zeros(numbers.shape, np.bool_)
        present[owners[wanted], columns[wanted]] = True
        return Table(numbers, texts), present

    def _read_text(self, records: Mapping[int, Features], row: int, column: int, token: int) -> str | None:
        name = self.features[column]
        try:
            text = _text(records[row], name)
        except KeyError:
            return None
        if text and len(text) <= MAX_CACHED_CHARACTERS and token == token_hash(name, CATEGORY, text):  # Not a unit's.
            self._texts[token] = text
        return text


def _text(features: Features, name: str) -> str | None:
    if type(value := features.get(name)) is str:
        return value
    found = entries({name: value} if name in features else features)
    return next((str(text) for inner, kind, text in found if inner == name and kind == CATEGORY), None)
