"""Records to answer and labels to learn, gathered for one call of the compiled code."""

from collections import Counter
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from ...errors import RefusedError
from ...learning.features.hashing import Features, RowBuilder
from ...learning.partition.model import LabelEvent, Outcome, PartitionModel
from ...serializers.messages import Message, load_record
from ...serializers.packets import Source
from ...serializers.predictions import Questions, dump_predictions
from ...serializers.waiting import Entry
from ..stages.protocol import Counters, Output
from .cache import DeviceCache
from .model_cache import ModelCache
from .sampler import Sampler


@dataclass
class Trace:
    """What a backtest needs to know beside the predictions, by offset."""

    reading: int = 0
    answered: list[int] = field(default_factory=list)
    truths: list[tuple[int, str, int]] = field(default_factory=list)  # The record, its label, and what was being read.


class Batch:
    def __init__(
        self,
        partition_model: PartitionModel,
        device_cache: DeviceCache,
        model_cache: ModelCache,
        sampler: Sampler,
        counters: Counters,
        trace: Trace | None,
    ) -> None:
        self._partition_model, self._device_cache, self._model_cache, self._sampler = (
            partition_model,
            device_cache,
            model_cache,
            sampler,
        )
        self._counters, self._trace = counters, trace
        self.admit = lambda device, label: None  # The step admits classes, and refuses nothing.
        self._last_asked: tuple[Entry | None, Features] = None, {}
        self._clear()

    def _clear(self) -> None:
        self._rows, self._slots, self._features = RowBuilder(), list[int](), dict[int, Features]()
        self._asked, self._ids, self._sources = list[Entry](), list[str | int | None](), list[Source]()
        self._taught, self._lessons = list[Entry](), list[LabelEvent]()

    def __len__(self) -> int:
        return len(self._slots)

    def ask(self, device: str, record: Message, source: Source, offset: int, time_ms: int, event_ms: int) -> Entry:
        """Queue a record, or refuse it and change nothing. Its entry has the answer once the batch has run."""
        features, id_ = record.features or {}, record.id
        self._rows.add(features)
        if record.label is not None:
            try:
                self.admit(device, record.label)
            except RefusedError:
                self._rows.drop_last()
                raise
        text = id_ if id_ is None or type(id_) is str else str(id_)
        entry = Entry(device, text, record.stored, offset, time_ms, event_ms, None, len(self._slots))
        self._slots.append(self._device_cache[device])
        self._last_asked = entry, features  # Holding every record's features would push the rest out of the cache.
        self._asked.append(entry)
        self._ids.append(id_)
        self._sources.append(source)
        return entry

    def teach(self, entry: Entry, label: str, windowed: bool = True) -> None:
        """Queue an admitted label for a record."""
        features = self._last_asked[1] if entry is self._last_asked[0] else load_record(entry.body)
        self._rows.add(features)
        self._lessons.append(LabelEvent(len(self._slots), entry.offset + 1, label, None, entry.memo, windowed))
        self._features[len(self._slots)] = features
        self._slots.append(self._device_cache[entry.device])
        self._taught.append(entry)
        if self._trace:
            self._trace.truths.append((entry.offset, label, self._trace.reading))

    def run(self) -> list[Output]:
        if not self._slots:
            return []
        slots = np.array(self._slots, np.int32)
        self._partition_model.use(self._model_cache.shared)
        outcome = self._partition_model.step(slots, self._rows.build(), self._features, self._lessons)
        outputs = [self._answer(slots, outcome)] if self._asked else []
        if self._taught:
            self._grade(slots, outcome)
        self._clear()
        self._device_cache.trim()
        return outputs

    def _answer(self, slots: np.ndarray, outcome: Outcome) -> Output:
        asked = self._asked
        places, offsets = cast(list[int], [entry.memo for entry in asked]), [entry.offset for entry in asked]
        events, names = np.array(places), [*outcome.classes, None]
        labels = [names[answer] for answer in outcome.answers[events].tolist()]
        models, memos = list(map(outcome.models.__getitem__, places)), outcome.meta_features[events]
        for entry, label, memo in zip(asked, labels, memos.view(f"V{memos.shape[1]}").ravel().tolist(), strict=True):
            entry.label, entry.memo = label, memo
        self._device_cache.count_records(slots[events], [entry.time_ms for entry in asked])
        self._count_answers(models, labels)
        if self._trace:
            self._trace.answered += offsets
        questions, shares = Questions(self._ids, self._sources, offsets), outcome.probabilities[events]
        values = dump_predictions(questions, labels, outcome.classes, shares, models, outcome.drift[events].tolist())
        return Output("predictions", [entry.device.encode() for entry in asked], values)

    def _count_answers(self, models: list[str], labels: list[str | None]) -> None:
        self._counters["records_total",] += len(models)
        if unanswered := labels.count(None):
            self._counters["answers_total", "none"] += unanswered
            models = [model for model, label in zip(models, labels, strict=True) if label is not None]
        for model, count in Counter(models).items():
            self._counters["answers_total", model if model.startswith("fleet:") else model.partition(":")[0]] += count

    def _grade(self, slots: np.ndarray, outcome: Outcome) -> None:
        right = []
        events = zip(self._taught, self._lessons, outcome.labels, outcome.training_contexts, strict=True)
        for entry, lesson, label, context in events:
            right.append(label is not None and entry.label == label)
            self._counters["scored_total", label or "(other)", "right" if right[-1] else "wrong"] += 1
            self._sampler.add(entry.device, self._features[lesson.event], label, context, lesson.record, None)
        self._device_cache.count_labels(slots[[lesson.event for lesson in self._lessons]], right)
        self._counters["labels_total",] += len(right)
        self._counters["drift_flags_total",] += outcome.drifted
