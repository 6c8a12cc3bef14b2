"""Runs a fleet through the backtest, and scores its answers."""

import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import orjson

from collstream.learning.options import LearningOptions
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.options import Options


class Row(NamedTuple):
    device: str
    features: dict[str, Any]
    label: str


Answer = dict[str, Any]
# Whether it is a label, and the number of its row.
Event = tuple[bool, int]


def late_labels(count: int, rate: float, delay_rows: int) -> Iterator[Event]:
    """Every record, and for a share of them a label so many rows later."""
    draw, owed = random.Random(0).random, deque[int]()
    for number in range(count):
        yield False, number
        if draw() < rate:
            owed.append(number)
        if owed and number - owed[0] >= delay_rows:
            yield True, owed.popleft()


class Backtest:
    """Each method returns the answers to its rows, in their order."""

    def __init__(self, partitions: int = 2, lag_records: int = 250, **settings: Any) -> None:
        self.driver = Driver(Options(learning=LearningOptions(**settings)), partitions, lag_records)
        self.refused = 0

    def teach(self, rows: Iterable[Row]) -> list[Answer]:
        """Each record carries its label, which is learned after it is answered."""
        return self._send([(row.device, {"features": row.features, "label": row.label}) for row in rows])

    def ask(self, rows: Iterable[Row]) -> list[Answer]:
        return self._send([(row.device, {"features": row.features}) for row in rows])

    def replay(self, rows: Sequence[Row], events: Iterable[Event]) -> list[Answer]:
        return self._send(
            [
                (rows[n].device, {"id": n, "label": rows[n].label} if late else {"id": n, "features": rows[n].features})
                for late, n in events
            ]
        )

    def _send(self, messages: list[tuple[str, dict[str, Any]]]) -> list[Answer]:
        results = self.driver.send([Incoming(device.encode(), orjson.dumps(body)) for device, body in messages])
        self.refused += len(results.dead_letters)
        return [orjson.loads(value) for _, value in results.predictions]

    def accuracy_on(self, rows: Sequence[Row]) -> float:
        return accuracy(rows, likeliest(self.ask(rows)))


def given(answers: Iterable[Answer]) -> list[str | None]:
    return [answer["label"] for answer in answers]


def likeliest(answers: Iterable[Answer]) -> list[str | None]:
    """What the objective `accuracy` would have answered. An objective changes nothing that is learned."""
    return [max(shares := answer["probabilities"], key=shares.get, default=None) for answer in answers]


def accuracy(rows: Sequence[Row], labels: Sequence[str | None]) -> float:
    return 100 * fmean(row.label == label for row, label in zip(rows, labels, strict=True))


def recalls(rows: Sequence[Row], labels: Sequence[str | None]) -> dict[str, float]:
    right = Counter(label for row, label in zip(rows, labels, strict=True) if row.label == label)
    return {label: 100 * right[label] / count for label, count in Counter(row.label for row in rows).items()}


def balanced_accuracy(rows: Sequence[Row], labels: Sequence[str | None]) -> float:
    return fmean(recalls(rows, labels).values())
