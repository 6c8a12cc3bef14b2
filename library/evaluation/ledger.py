"""Every answer and label of a backtest. A label may come a whole file after its record, so they meet on disk."""

import itertools
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from ...errors import CollstreamError, quoted
from ...learning.labels import class_key
from ...pipeline.alarms.incidents import Change
from ...pipeline.devices.batch import Truth
from ...serializers.alarms import Message

MAX_SCORED_CLASSES, _MAX_SPELLINGS = 1000, 100_000

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE places (number INTEGER PRIMARY KEY, source, line);
CREATE TABLE refusals (number, source, line, reason);
CREATE TABLE answers (number INTEGER PRIMARY KEY, device, truth, ours, alone, model, guesses, id, time_ms);
CREATE TABLE alarms (device, at, message);
CREATE INDEX alarms_by_device ON alarms (device);
-- Without a type, `at` could not be searched by a record's number, and scoring would take quadratic time.
CREATE TABLE lessons (device, at INTEGER, turn, label, PRIMARY KEY (device, at, turn)) WITHOUT ROWID;
CREATE TABLE majorities (at INTEGER PRIMARY KEY, label);
"""
# The two naive baselines know only the labels that had been learned when the record was answered.
_SCORED = """
SELECT truth, guesses,
    (SELECT label FROM lessons WHERE device = answers.device AND at < number ORDER BY at DESC, turn DESC LIMIT 1),
    (SELECT label FROM majorities WHERE at < number ORDER BY at DESC LIMIT 1)
FROM answers WHERE truth NOT NULL ORDER BY number
"""
_DEVICES = """
SELECT device, sum(size), sum(weight * ours) / sum(weight), sum(weight * alone) / sum(weight) FROM (
    SELECT device, count(*) AS size, CASE WHEN ? THEN 1 ELSE count(*) END AS weight,
        avg(ours IS truth) AS ours, avg(alone IS truth) AS alone
    FROM answers WHERE truth NOT NULL GROUP BY device, truth
) GROUP BY device
"""


class Answer(NamedTuple):
    number: int  # Of the record among all the messages, from 0.
    device: str
    truth: str | None  # Where the file gives it with the record, even if it is withheld from learning.
    ours: str | None
    alone: str | None
    model: str | None
    guesses: bytes  # JSON: for collstream and each baseline that learns, its label and its probabilities.
    id: str | int | None = None
    time_ms: int = 0


class DeviceScore(NamedTuple):
    device: str
    records: int
    ours: float
    alone: float


class Refusal(NamedTuple):
    source: str
    line: int
    reason: str


class Ledger:
    """Every label and answer that is entered takes its class's first spelling."""

    def __init__(self, exact_labels: bool = False) -> None:
        self._exact_labels, self._spellings = exact_labels, dict[str, str]()
        self._database = sqlite3.connect("")  # A temporary file, which goes with the connection.
        self._database.executescript(_SCHEMA)
        self._learned, self._majority = Counter[Any](), ""
        self._given = set[Any]()  # The labels in a table.
        self.thinned = 0  # Records that stopped waiting early.
        self.labels, self._turns = 0, itertools.count()

    def spelling(self, label: str | None) -> str | None:
        if label is None:
            return None
        key = class_key(label, self._exact_labels)
        if len(self._spellings) >= _MAX_SPELLINGS:
            return self._spellings.get(key, key)
        return self._spellings.setdefault(key, label.strip())

    def close(self) -> None:
        self._database.close()

    def add_places(self, places: Iterable[tuple[int, str, int]]) -> None:
        """Each message's number, file and line."""
        self._database.executemany("INSERT INTO places VALUES (?, ?, ?)", places)

    def add_refusals(self, refusals: Iterable[tuple[int, str]]) -> None:
        """The stages' dead letters: each message's number, and the reason."""
        query = "INSERT INTO refusals SELECT number, source, line, ?2 FROM places WHERE number = ?1"
        self._database.executemany(query, refusals)

    def add_unread(self, number: int, refusal: Refusal) -> None:
        """A message that never reached the stages. It came before the one with this number."""
        self._database.execute("INSERT INTO refusals VALUES (? - 0.5, ?, ?, ?)", (number, *refusal))

    def add_answers(self, answers: list[Answer]) -> None:
        rows = [(*answer[:2], *map(self.spelling, answer[2:5]), *answer[5:]) for answer in answers]
        self._given.update(truth for _, _, truth, *_ in rows if truth is not None)
        if len(self._given) > MAX_SCORED_CLASSES:
            example = quoted(min(self._given))
            raise CollstreamError(f"over {MAX_SCORED_CLASSES:,} classes, such as {example}: is --label right?")
        self._database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_lessons(self, lessons: Iterable[Truth]) -> None:
        """Each label as it was learned. A record is scored by its last."""
        rows, truths, majorities = [], [], []
        for number, label, at, previous in lessons:
            label, previous = self.spelling(label), self.spelling(previous)
            truths.append((number, label, previous))
            self.labels += (label is not None) - (previous is not None)
            if previous is not None:
                self._learned[previous] -= 1
            if label is not None:
                rows.append((number, label, at, next(self._turns)))
                self._learned[label] += 1
                if len(self._learned) > _MAX_SPELLINGS:
                    self._learned = Counter(dict(self._learned.most_common(MAX_SCORED_CLASSES)))
                if self._learned[label] > self._learned[self._majority]:
                    self._majority = label
                    majorities.append((at, label))
        run = self._database.executemany
        run("INSERT INTO lessons SELECT device, ?3, ?4, ?2 FROM answers WHERE number = ?1", rows)
        run("UPDATE answers SET truth = ?2 WHERE number = ?1 AND truth IS ?3", truths)
        run("REPLACE INTO majorities VALUES (?, ?)", majorities)

    def add_alarm(self, change: Change) -> Message:
        """Returns its message with the id that the record has in the file."""
        message, run = change.message, self._database.execute
        for (id_,) in run("SELECT id FROM answers WHERE number = ?", [change.record]):
            message = message | {"id": id_}
        run("INSERT INTO alarms VALUES (?, ?, ?)", (message["device"], change.at, orjson.dumps(message)))
        return message

    def count_records(self) -> tuple[int, int]:
        """How many records were answered, and from how many devices."""
        return self._database.execute("SELECT count(*), count(DISTINCT device) FROM answers").fetchone()

    def limit_classes(self) -> None:
        """Past the limit, as with a spell of junk labels, the records of the smallest classes are not scored."""
        largest = "SELECT truth FROM answers WHERE truth NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT ?"
        if len(self._spellings) > MAX_SCORED_CLASSES:
            self._database.execute(
                f"UPDATE answers SET truth = NULL WHERE truth NOT IN ({largest})", [MAX_SCORED_CLASSES]
            )

    def count_classes(self) -> Counter[str]:
        """Of the scored records, largest first."""
        query = "SELECT truth, count(*) FROM answers WHERE truth NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
        return Counter(dict(self._database.execute(query)))

    def count_refusals(self) -> int:
        return self._database.execute("SELECT count(*) FROM refusals").fetchone()[0]

    def refusals(self, most: int) -> list[Refusal]:
        query = "SELECT source, line, reason FROM refusals ORDER BY number, rowid LIMIT ?"
        return [Refusal(*row) for row in self._database.execute(query, [most])]

    def scored(self) -> Iterator[tuple[Any, ...]]:
        """In order: the truth, the guesses, the last label and the majority."""
        return self._database.execute(_SCORED)

    def histories(self) -> Iterator[tuple[str, int, int, str | None]]:
        """Device by device, each record's device, number, time and truth."""
        self._database.execute("CREATE INDEX IF NOT EXISTS answers_by_device ON answers (device)")
        return self._database.execute("SELECT device, number, time_ms, truth FROM answers ORDER BY device, number")

    def around(self, device: str, number: int, records: int) -> list[tuple[int, int, str | None, bytes]]:
        """Up to so many of a device's records on each side of one: number, time, truth and guesses."""
        query = "SELECT number, time_ms, truth, guesses FROM answers WHERE device = ? AND number {} LIMIT ?"
        sides = "< ? ORDER BY number DESC", ">= ? ORDER BY number"
        return sorted(
            row for side in sides for row in self._database.execute(query.format(side), (device, number, records))
        )

    def alarms(self, device: str) -> list[tuple[int, Message]]:
        """A device's messages, each with the number of the message that brought it about."""
        query = "SELECT at, message FROM alarms WHERE device = ? ORDER BY rowid"
        return [(at, orjson.loads(message)) for at, message in self._database.execute(query, [device])]

    def alarm_stretches(self, device: str) -> list[tuple[int, float]]:
        """The numbers at which each of a device's alarms opened and closed."""
        numbers = [at for at, _ in self.alarms(device)]
        return list(zip(numbers[::2], [*numbers[1::2], math.inf], strict=False))

    def devices(self, balanced: bool) -> Iterator[DeviceScore]:
        return map(DeviceScore._make, self._database.execute(_DEVICES, [balanced]))

    def count_models(self) -> list[tuple[str, int]]:
        """How many answers each kind of model led."""
        kind = "CASE WHEN model GLOB 'peer:*' THEN 'peer' ELSE model END"
        query = f"SELECT {kind}, count(*) FROM answers WHERE ours NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
        return self._database.execute(query).fetchall()

    def loans(self, most: int) -> list[tuple[str, str, int]]:
        """Borrower, lender, and the answers that the lender's model led."""
        query = """SELECT device, substr(model, length('peer:') + 1), count(*) FROM answers WHERE model GLOB 'peer:*'
            GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT ?"""
        return self._database.execute(query, [most]).fetchall()
