"""Runs events through the workers' stages, and enters what comes of them in a ledger."""

from collections.abc import Callable, Iterator
from typing import IO

import orjson

from ...pipeline.backtest.driver import Driver, Results
from .baselines import Baselines
from .events import Event
from .ledger import Answer, Ledger

_BATCH_MESSAGES, _BATCH_BYTES = 2000, 4 << 20


class Replay:
    def __init__(
        self, driver: Driver, baselines: Baselines | None, ledger: Ledger, predictions: IO[bytes] | None
    ) -> None:
        self._ours, self._baselines, self._ledger, self._predictions = driver, baselines, ledger, predictions
        self._sent = 0

    def run(self, events: Iterator[Event], after_batch: Callable[[], None]) -> None:
        for batch in _batches(events):
            self._send(batch)
            after_batch()
        self._enter(self._ours.finish())

    def _send(self, batch: list[Event]) -> None:
        messages, first = [event.message for event in batch], self._sent
        self._sent += len(batch)
        if self._baselines:
            self._baselines.send(messages)
        self._ledger.add_places((number, event.source, event.line) for number, event in enumerate(batch, first))
        results, answers = self._ours.send(messages), []
        alone, pooled = self._baselines.receive() if self._baselines else ({}, {})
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
