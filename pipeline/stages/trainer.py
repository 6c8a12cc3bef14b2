"""Chunks in; the forest, the boosted trees and the anomaly model out."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ...errors import CorruptError
from ...learning.iusds.chunker import MANY_RETRACTIONS
from ...learning.iusds.training_set import HISTORY_ROWS, Piece, extended, join
from ...learning.iusds.weighted_sample import SAMPLE_ROWS, training_set
from ...learning.models.anomaly import silent_anomaly, train_anomaly
from ...learning.models.autocorrelation import are_independent
from ...learning.models.boosting.library import load_lightgbm
from ...learning.models.boosting.training import train_boosted
from ...learning.models.forest import train
from ...learning.options import LearningOptions
from ...serializers.boosting import dump_anomaly, dump_boosted
from ...serializers.chunks import load_chunk
from ...serializers.forest import dump_forest
from ...serializers.training_set import dump_counts, dump_piece, load_counts, load_piece
from .protocol import Counters, Gauge, KeyValueStore, Output
from .skipping import readable

TRAINED_MODELS = ("fleet:forest", "fleet:boost", "fleet:extra", "fleet:anomaly")
Trained = dict[str, bytes]  # By key on the models topic.
_COUNTS = b"counts"
_SPARING_GROWTH, _SPARING_LABELS = 1.09, 10_000


class _Pieces:
    """The newest pieces of one kind, and their rows in the table."""

    def __init__(self, table: KeyValueStore, prefix: bytes, rows: int) -> None:
        self._table, self._prefix, self._rows = table, prefix, rows
        self.pieces = self._saved = {self._number(key): load_piece(value) for key, value in table.scan(prefix)}

    def _number(self, key: bytes) -> int:
        if not (digits := key.removeprefix(self._prefix)).isdigit():
            raise CorruptError(f"the trainer's state is corrupt: it has a row {key!r:.60}")
        return int(digits)

    def add(self, piece: Piece) -> None:
        self.pieces = extended(self.pieces, piece, self._rows)

    def save(self) -> None:
        for number in self._saved | self.pieces:
            if (piece := self.pieces.get(number)) is not self._saved.get(number):
                self._table.put(self._prefix + b"%016d" % number, dump_piece(piece) if piece else None)
        self._saved = self.pieces

    def unsaved(self) -> list[Piece]:
        return [piece for number, piece in self.pieces.items() if piece is not self._saved.get(number)]


class TrainerStage:
    """A stage over the training topic. Training itself is a job that it hands out, since that takes a while.

    A worker paces the jobs by their cost. A backtest cannot, so it is `sparing`: it fits to the weighted sample only
    when the labels have grown by about a tenth, or by 10,000, or when many are taken back.
    """

    behind = upgrading = False

    def __init__(
        self, options: LearningOptions, table: KeyValueStore, counters: Counters, sparing: bool = False
    ) -> None:
        self._options, self._table, self._counters, self._sparing = options, table, counters, sparing
        counts = table.get(_COUNTS)
        self._received, self._published = self._saved_counts = load_counts(counts) if counts else (0, 0)
        self.balanced, self.sample = _Pieces(table, b"piece/", HISTORY_ROWS), _Pieces(table, b"sample/", SAMPLE_ROWS)
        self._begun = self._published  # Like it, a count of chunks.
        self._sample_due = self._begun != self._received
        self._finished: tuple[int, Trained] | None = None

    def process(self, values: Sequence[bytes]) -> list[Output]:
        for balanced, sample in readable(values, load_chunk, "trainer", self._counters):
            self.balanced.add(balanced)
            self.sample.add(sample)
            self._received += 1
            first, end = map(_milestone, sample.counted)
            retracted = sum(map(len, sample.retracted.values()))
            self._sample_due |= not self._sparing or first != end or retracted >= MANY_RETRACTIONS
        return []

    def due(self) -> Callable[[], Trained] | None:
        """If chunks have come since the last job, one that any thread may run. Finish it before asking again."""
        if self._begun == self._received or not self.balanced.pieces:
            return None
        balanced, sample = list(self.balanced.pieces.values()), list(self.sample.pieces.values()) * self._sample_due
        self._begun, self._sample_due = self._received, False
        return functools.partial(_train, self._options, balanced, sample, self._received)

    def finish(self, models: Trained) -> None:
        self._finished = self._begun, (self._finished[1] if self._finished else {}) | models
        self._counters["forests_trained_total",] += "forest" in models

    def publish(self, now_ms: int) -> list[Output]:
        if not self._finished:
            return []
        (self._published, models), self._finished = self._finished, None
        for key in models:
            self._counters["models_published_total", key] += 1
        return [Output("models", list(map(str.encode, models)), list(models.values()))] if models else []

    def save(self) -> None:
        self.balanced.save()
        self.sample.save()
        if (counts := (self._received, self._published)) != self._saved_counts:
            self._table.put(_COUNTS, dump_counts(*counts))
        self._saved_counts = counts

    def unsaved_bytes(self) -> int:
        return sum(map(_size_bytes, self.balanced.unsaved() + self.sample.unsaved()))

    def gauges(self) -> Iterator[Gauge]:
        pieces = *self.balanced.pieces.values(), *self.sample.pieces.values()
        yield ("memory_bytes", "chunks"), sum(map(_size_bytes, pieces))


def _milestone(labels: int) -> tuple[int, int]:
    return int(math.log(labels + 1, _SPARING_GROWTH)), labels // _SPARING_LABELS


def _train(options: LearningOptions, balanced: list[Piece], sample: list[Piece], seed: int) -> Trained:
    models, uses = Trained(), options.uses
    if uses("fleet:forest"):
        whole = join(balanced)
        models["forest"] = dump_forest(train(whole.rows, whole.labels, whole.stands_for, seed, held_out=whole.held_out))
    if sample and (data := training_set(sample, options.history)):
        independent = are_independent(data)
        if (uses("fleet:boost") or uses("fleet:extra")) and (lightgbm := load_lightgbm()):
            boosted = train_boosted(lightgbm, data, seed, independent)
            models |= {key: dump_boosted(model) for key, model in boosted.items()}
        if uses("fleet:anomaly") and (anomaly := silent_anomaly(data.classes) if independent else train_anomaly(data)):
            models["anomaly"] = dump_anomaly(anomaly)
    return models


def _size_bytes(piece: Piece) -> int:
    arrays = *piece.rows, piece.serials, piece.labels, piece.held_out, piece.weights
    return sum(array.nbytes for array in arrays) + sum(map(len, piece.derived))
