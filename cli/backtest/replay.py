"""Runs events through the workers' stages, once for collstream and once for each baseline that learns."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import IO

import orjson

from ...learning.options import LearningOptions
from ...pipeline.driver import Driver, Results
from ...pipeline.options import Options
from .events import Event
from .ledger import Answer, Ledger

_BASELINE_POOLS = (("own",), ("fleet:linear",))
_BATCH_MESSAGES, _BATCH_BYTES = 4000, 4 << 20


class Replay:
    def __init__(
        self, options: Options, partitions: int, baselines: bool, ledger: Ledger, predictions: IO[bytes] | None
    ) -> None:
        self._ledger, self._predictions, self._sent = ledger, predictions, 0
        self._ours = Driver(options, partitions)
        objective, thresholds = options.learning.objective, options.learning.thresholds
        self._baselines = [
            Driver(dataclasses.replace(options, learning=LearningOptions(objective, thresholds, pool=pool)), partitions)
            for pool in (_BASELINE_POOLS if baselines else ())
        ]

    def run(self, events: Iterator[Event], after_batch: Callable[[], None]) -> None:
        for batch in _batches(events):
            self._send(batch)
            after_batch()
        self._enter(self._ours.finish())

    def _send(self, batch: list[Event]) -> None:
        messages, first = [event.message for event in batch], self._sent
        self._sent += len(batch)
        self._ledger.add_places((number, event.source, event.line) for number, event in enumerate(batch, first))
        results, answers = self._ours.send(messages), []
        alone, pooled = [_labels(driver.send(messages)) for driver in self._baselines] or ({}, {})
        for key, text in results.predictions:
            ours, device = orjson.loads(text), key.decode()
            event = batch[(number := ours["offset"]) - first]
            guesses = ours["label"], alone.get(number), pooled.get(number)
            answers.append(
                Answer(number, device, event.truth, *guesses, ours["model"], orjson.dumps(ours["probabilities"]))
            )
            if self._predictions:
                if event.message.kind == "own":
                    ours["id"] = event.id
                self._predictions.write(orjson.dumps({"device": device} | ours, option=orjson.OPT_APPEND_NEWLINE))
        self._ledger.add_answers(answers)
        self._enter(results)

    def _enter(self, results: Results) -> None:
        self._ledger.add_lessons(results.truths)
        self._ledger.add_refusals(results.dead_letters)


def _labels(results: Results) -> dict[int, str | None]:
    return {(answer := orjson.loads(text))["offset"]: answer["label"] for _, text in results.predictions}


def _batches(events: Iterator[Event]) -> Iterator[list[Event]]:
    batch, size_bytes = list[Event](), 0
    for event in events:
        batch.append(event)
        size_bytes += len(event.message.value or b"")
        if len(batch) == _BATCH_MESSAGES or size_bytes > _BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
