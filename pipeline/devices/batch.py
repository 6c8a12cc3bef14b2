"""One call of the partition's model: records are answered and labels learned, in the order in which they came."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...learning.byte_column import ByteColumn
from ...learning.features.batches import concatenate, select_rows
from ...learning.features.columns import encode
from ...learning.features.hashing import Features, HashedBatch
from ...learning.partition.model import LabelEvent, Outcome, PartitionModel
from ...serializers.messages import load_record
from ...serializers.predictions import Predictions, dump_predictions
from ...serializers.waiting import pack_likeliest
from ..join.arrivals import Arrivals, Repeat
from ..join.keys import record_identity
from ..join.labelling import LabelChange
from ..monitoring.profiler import InputProfiler
from ..overlap import out_of_turn
from ..stages.counting import count_class
from ..stages.protocol import Counters, Output
from .cache import DeviceCache
from .sampler import Sampler


class Truth(NamedTuple):
    """A label as it was learned."""

    offset: int  # Of its record.
    label: str | None  # None if it was withdrawn.
    at: int  # The offset that was being read.
    previous: str | None = None  # What it corrects.


@dataclass
class Trace:
    """What a backtest needs to know beside the predictions."""

    reading: int = 0
    answered: list[int] = field(default_factory=list)  # Offsets.
    truths: list[Truth] = field(default_factory=list)
    # What each user's model said alone, by its name and then by offset.
    users: dict[str, dict[int, dict[str, float]]] = field(default_factory=dict)


class Answers(NamedTuple):
    """For each record of a batch."""

    predicted: list[str | None]
    served: ByteColumn
    likeliest: NDArray[np.int64]
    output: Output
    probabilities: NDArray[np.float32]  # [record, class]


class BatchRunner:
    def __init__(
        self,
        model: PartitionModel,
        cache: DeviceCache,
        sampler: Sampler,
        profiler: InputProfiler,
        counters: Counters,
        trace: Trace | None,
    ) -> None:
        self._profiler = profiler
        self._model, self._cache, self._sampler, self._counters, self._trace = model, cache, sampler, counters, trace

    def run(self, arrivals: Arrivals, repeats: dict[int, Repeat], changes: Sequence[LabelChange]) -> Answers:
        """A repeat is answered again, and counts for nothing else."""
        count, afters = len(arrivals.records), np.array([change.after for change in changes], np.int64)
        label_events = afters + np.arange(len(changes))
        record_events = np.arange(count) + np.searchsorted(afters, np.arange(count), "right")
        devices = itertools.chain(arrivals.records.devices, (change.record.device for change in changes))
        slots = np.empty(count + len(changes), np.int32)
        slots[np.concatenate((record_events, label_events))] = list(map(self._cache.__getitem__, devices))
        hashed, features = _features_by_event(arrivals, changes, record_events, label_events)
        if self._model.borrowing.deference.models:
            features = _AllFeatures(features, arrivals, record_events)
        labels = []
        for event, (_, record, mark, previous, _, _) in zip(label_events.tolist(), changes, strict=True):
            served, before = _by_event(record.served, record_events), previous and previous.text
            labels.append(LabelEvent(event, record_identity(record), mark.text, before, served, mark.windowed))
        times_ms = np.zeros(len(slots), np.int64)
        times_ms[record_events] = arrivals.records.numbers["event_ms"]
        repeated = {record_events.item(row): _by_event(first.served, record_events) for row, first in repeats.items()}
        outcome = self._model.step(slots, hashed, features, labels, times_ms, repeated, out_of_turn)
        answers = self._answer(arrivals, outcome, record_events)
        fresh = np.delete(np.arange(count), list(repeats)) if repeats else slice(None)
        self._cache.count_records(slots[record_events][fresh], arrivals.records.numbers["time_ms"][fresh])
        self._profiler.observe(self._model.arena.arrays.ids[slots[record_events]], arrivals, repeats)
        self._counters["records_repeated_total",] += len(repeats)
        if changes:
            self._score(changes, outcome, slots[label_events], answers.predicted)
            examples = zip(changes, labels, outcome.labels, outcome.training_contexts, outcome.previous, strict=True)
            for change, event, label, context, previous in examples:
                self._sampler.add(change.record.device, features[event.event], label, context, event.record, previous)
        return answers

    def _answer(self, arrivals: Arrivals, outcome: Outcome, events: NDArray[np.int64]) -> Answers:
        records, served = arrivals.records, outcome.served.select(events)
        predicted = np.array([*outcome.classes, None], object)[outcome.answers[events]].tolist()
        models = list(map(outcome.models.__getitem__, events.tolist()))
        self._count_answers(models, predicted)
        if self._trace:
            self._trace.answered += (offsets := records.numbers["offset"].tolist())
            for name, said in outcome.users.items():
                rows = (
                    {c: p for c, p in zip(outcome.classes, row, strict=True) if p > 0} for row in said[events].tolist()
                )
                self._trace.users.setdefault(name, {}).update(zip(offsets, rows, strict=True))
        predictions = Predictions(
            arrivals.ids,
            arrivals.sources,
            records.numbers["offset"],
            records.numbers["item"],
            records.numbers["event_ms"],
            predicted,
            outcome.probabilities[events],
            models,
            outcome.drift[events],
        )
        values = dump_predictions(predictions, outcome.classes) if records else []
        output = Output("predictions", list(map(str.encode, records.devices)), values)
        likeliest = pack_likeliest(predictions.probabilities)
        return Answers(predicted, served, likeliest, output, predictions.probabilities)

    def _count_answers(self, models: list[str], predicted: list[str | None]) -> None:
        self._counters["records_total",] += len(models)
        if unanswered := predicted.count(None):
            self._counters["answers_total", "none"] += unanswered
            models = [model for model, label in zip(models, predicted, strict=True) if label is not None]
        for model, count in Counter(models).items():
            self._counters["answers_total", "peer" if model.startswith("peer:") else _kind(model)] += count

    def _score(
        self,
        changes: Sequence[LabelChange],
        outcome: Outcome,
        slots: NDArray[np.int32],
        predicted: Sequence[str | None],
    ) -> None:
        """Compare each label with its record's answer, and take back the score of the label that it replaces."""
        counters, cache = self._counters, self._cache
        for change, slot, label, before in zip(changes, slots.tolist(), outcome.labels, outcome.previous, strict=True):
            _, record, mark, previous, _, at = change
            answer = predicted[record.served] if isinstance(record.served, int) else record.predicted
            answer = answer and self._model.classes.spelling(answer)
            right, was_right = answer is not None and answer == label, answer is not None and answer == before
            if previous is None:
                counters["labels_total",] += 1
                mark.learned = cache.count_label(slot, right)
            else:
                count_class(counters, "scores_withdrawn_total", before, "right" if was_right else "wrong")
                mark.learned = cache.change_label(
                    slot, previous.learned, was_right, None if mark.text is None else right
                )
            if mark.text is not None:
                count_class(counters, "scored_total", label, "right" if right else "wrong")
            if trace := self._trace:
                at = trace.reading if at < 0 else max(at, record.offset)
                trace.truths.append(Truth(record.offset, mark.text, at, previous and previous.text))
        cache.note_learning(slots)
        counters["drift_flags_total",] += outcome.drifted


class _AllFeatures(dict[int, Features]):
    """By event, the labels' features, and each record's when it is asked for."""

    def __init__(self, of_labels: dict[int, Features], arrivals: Arrivals, record_events: NDArray[np.int64]) -> None:
        super().__init__(of_labels)
        self._arrivals, self._record_events = arrivals, record_events

    def __missing__(self, event: int) -> Features:
        self[event] = features = self._arrivals.features(int(self._record_events.searchsorted(event)))
        return features


def _by_event(served: bytes | int, record_events: NDArray[np.int64]) -> bytes | int:
    return record_events.item(served) if isinstance(served, int) else served


def _kind(model: str) -> str:
    return "own" if model.startswith("own:") else model


def _features_by_event(
    arrivals: Arrivals,
    changes: Sequence[LabelChange],
    record_events: NDArray[np.int64],
    label_events: NDArray[np.int64],
) -> tuple[HashedBatch, dict[int, Features]]:
    """Every event's features hashed, and those of the labels as they were sent."""
    if not changes:
        return arrivals.hashed, {}
    stored, features, label_rows = list[Features](), dict[int, Features](), list[int]()
    next_row = itertools.count(len(record_events))
    for event, change in zip(label_events.tolist(), changes, strict=True):
        if isinstance(row := change.record.served, int):
            features[event] = arrivals.features(row)
        else:
            row, features[event] = next(next_row), load_record(change.record.body)
            stored.append(features[event])
        label_rows.append(row)
    rows = np.empty(len(record_events) + len(changes), np.int64)
    rows[record_events], rows[label_events] = np.arange(len(record_events)), label_rows
    return select_rows(concatenate((arrivals.hashed, encode(stored))), rows), features
