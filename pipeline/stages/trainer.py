"""Balanced chunks in; a random forest out."""

import functools
from collections.abc import Callable, Iterator, Sequence

from ...errors import CorruptError
from ...learning.iusds.training_set import Piece, extended, join
from ...learning.models.forest import train
from ...serializers.chunks import load_chunk
from ...serializers.forest import dump_forest
from ...serializers.history import dump_counts, dump_piece, load_counts, load_piece
from .protocol import Counters, Gauge, KeyValueStore, Output
from .skipping import readable

_COUNTS, _PIECE = b"counts", b"piece/"


class TrainerStage:
    """A stage over the training topic. Training itself is a job that it hands out, since that takes a while."""

    behind = upgrading = False

    def __init__(self, table: KeyValueStore, counters: Counters) -> None:
        self._table, self._counters = table, counters
        counts = table.get(_COUNTS)
        self._received, self._published = self._saved_counts = load_counts(counts) if counts else (0, 0)
        self._history = self._saved = {_number(key): load_piece(value) for key, value in table.scan(_PIECE)}
        self._begun = self._published  # Like it, a count of chunks.
        self._finished: tuple[int, bytes] | None = None

    def process(self, values: Sequence[bytes]) -> list[Output]:
        for piece in readable(values, load_chunk, "trainer", self._counters):
            self._history = extended(self._history, piece)
            self._received += 1
        return []

    def due(self) -> Callable[[], bytes] | None:
        """If chunks have come since the last job, one that any thread may run. Finish it before asking again."""
        if self._begun == self._received or not self._history:
            return None
        self._begun = self._received
        return functools.partial(_trained, list(self._history.values()), self._received)

    def finish(self, model: bytes) -> None:
        self._finished = self._begun, model
        self._counters["forests_trained_total",] += 1

    def publish(self, now_ms: int) -> list[Output]:
        if not self._finished:
            return []
        (self._published, model), self._finished = self._finished, None
        self._counters["models_published_total", "forest"] += 1
        return [Output("models", [b"forest"], [model])]

    def save(self) -> None:
        for number in self._saved | self._history:
            if (piece := self._history.get(number)) is not self._saved.get(number):
                self._table.put(_PIECE + b"%016d" % number, dump_piece(piece) if piece else None)
        if (counts := (self._received, self._published)) != self._saved_counts:
            self._table.put(_COUNTS, dump_counts(*counts))
        self._saved, self._saved_counts = self._history, counts

    def unsaved_bytes(self) -> int:
        return sum(_size_bytes(piece) for n, piece in self._history.items() if piece is not self._saved.get(n))

    def gauges(self) -> Iterator[Gauge]:
        yield ("memory_bytes", "chunks"), sum(map(_size_bytes, self._history.values()))


def _trained(pieces: list[Piece], seed: int) -> bytes:
    whole = join(pieces)
    return dump_forest(train(whole.rows, whole.labels, whole.stands_for, seed, held_out=whole.held_out))


def _number(key: bytes) -> int:
    if not (digits := key.removeprefix(_PIECE)).isdigit():
        raise CorruptError(f"the trainer's state is corrupt: it has a row {key!r:.60}")
    return int(digits)


def _size_bytes(piece: Piece) -> int:
    return sum(array.nbytes for array in (*piece.rows, piece.serials, piece.labels, piece.held_out))
