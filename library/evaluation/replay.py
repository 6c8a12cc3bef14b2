"""Runs events through the workers' stages, and enters what comes of them in a ledger."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import orjson

from ...pipeline.backtest.driver import Driver, Results
from ...serializers.snapshots import replacing
from .baselines import ALONE, Baselines, BaselinesProcess
from .events import Event
from .ledger import Answer, Ledger, Refusal
from .scores import OURS

_BATCH_MESSAGES, _BATCH_BYTES = 2000, 4 << 20


class Replay:
    def __init__(
        self,
        driver: Driver,
        baselines: Baselines | BaselinesProcess | None,
        ledger: Ledger,
        predictions: IO[bytes] | None,
        alarms: IO[bytes] | None,
    ) -> None:
        self._ours, self._baselines, self._ledger, self._predictions = driver, baselines, ledger, predictions
        self._alarms, self._sent, self._offset = alarms, 0, -1

    def run(self, events: Iterator[Event], after_batch: Callable[[], None], save: Path | None = None) -> None:
        for batch in _batches(events):
            self._send(batch)
            after_batch()
        if save:  # As of now, so the records of the history's last days still wait for their labels.
            self._enter(self._ours.come_to(time.time_ns() // 1_000_000))
            with replacing(save) as file:
                self._ours.dump(file)
        self._enter(self._ours.finish())
        self._ledger.thinned = self._ours.counters["waiting_dropped_total",]

    def _send(self, batch: list[Event]) -> None:
        first, (batch, offsets) = self._sent, self._readable(batch)
        messages = [event.message for event in batch]
        self._sent += len(batch)
        if self._baselines:
            self._baselines.send(messages)
        self._ledger.add_places((number, event.source, event.line) for number, event in enumerate(batch, first))
        results, answers = self._ours.send(messages), []
        baselines = self._baselines.receive() if self._baselines else {}
        for key, text in results.predictions:
            ours, device = orjson.loads(text), key.decode()
            event = batch[(number := ours["offset"]) - first]
            guesses = {OURS: (ours["label"], ours["probabilities"])}
            guesses |= {name: theirs.get(number, (None, {})) for name, theirs in baselines.items()}
            for name, said in results.users.items():
                guesses[name] = max(said[number], key=said[number].__getitem__, default=None), said[number]
            given = ours["label"], guesses[ALONE][0] if baselines else None, ours["model"], orjson.dumps(guesses)
            answers.append(Answer(number, device, event.truth, *given, event.id, event.message.time_ms))
            if self._predictions:
                ours |= {"id": event.id, "offset": offsets[number - first]} | (
                    {"item": event.item} if event.item >= 0 else {}
                )
                self._predictions.write(orjson.dumps({"device": device} | ours, option=orjson.OPT_APPEND_NEWLINE))
        self._ledger.add_answers(answers)
        self._enter(results)

    def _readable(self, batch: list[Event]) -> tuple[list[Event], list[int]]:
        """With each one's offset: the number of its message, which the items of a list share."""
        events, offsets = [], []
        for event in batch:
            self._offset += event.item <= 0
            if event.refusal:
                self._ledger.add_unread(self._sent + len(events), Refusal(event.source, event.line, event.refusal))
            else:
                events.append(event)
                offsets.append(self._offset)
        return events, offsets

    def _enter(self, results: Results) -> None:
        self._ledger.add_lessons(results.truths)
        self._ledger.add_refusals(results.dead_letters)
        for message in map(self._ledger.add_alarm, results.alarms):
            if self._alarms:
                self._alarms.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))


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
