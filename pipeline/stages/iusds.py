"""Every device's labels in; the fleet's models and balanced chunks out."""

from collections import Counter
from collections.abc import Iterator, Sequence

import orjson

from ...learning.fleet.learner import Example, Receipt
from ...learning.iusds.chunker import Chunk, Chunker, ChunkRow
from ...learning.models.registry import FLEET_KEY
from ...serializers.chunker import dump_head, dump_records, load_chunker
from ...serializers.chunks import chunk_id, dump_chunk
from ...serializers.examples import load_examples
from ...serializers.models import dump_model
from ...serializers.publications import Publication, dump_publication, load_publication
from ..options import Options
from .counting import count_class
from .learner_store import LearnerStore
from .pacing import is_due
from .protocol import Counters, Gauge, KeyValueStore, Output
from .skipping import readable

_HEAD, _FRESH, _CARRY, _PUBLISHED = b"head", b"fresh/", b"carry/", b"published"
_RECORD_OVERHEAD_BYTES = 48  # The JSON around its features and label, in a chunk.


class IusdsStage:
    """A stage over the examples topic. A backtest whose pool has no model of the trainer's can do without `chunks`."""

    behind = upgrading = False

    def __init__(self, options: Options, table: KeyValueStore, counters: Counters, chunks: bool = True) -> None:
        self._table, self._counters, self._chunks = table, counters, chunks
        self._store = LearnerStore(table, options.learning)
        self._learner, row = self._store.learner, table.get(_PUBLISHED)
        self._published = self._saved_published = load_publication(row) if row else Publication(self._learner.learned)
        self._unpublished, self._now_ms = self._published.labels != self._learner.learned, 0

        head, fresh, carry = table.get(_HEAD), dict(table.scan(_FRESH)), dict(table.scan(_CARRY))
        self._chunker = load_chunker(head, fresh.values(), carry.values()) if head else Chunker()
        self._saved_head, self._saved_runs = head or dump_head(self._chunker), [*fresh]
        self._saved_fresh = _serials(self._chunker.fresh)
        self._saved_carry = {label: _serials(records) for label, records in self._chunker.carry.items()}

        self._outbox: list[tuple[bytes, bytes]] = []

    def process(self, values: Sequence[bytes]) -> list[Output]:
        read = list(readable(values, lambda value: (value, load_examples(value)), "iusds", self._counters))
        if examples := [example for _, some in read for example in some]:
            self._unpublished, receipts = True, self._store.learn([value for value, _ in read], examples)
            for example, receipt in zip(examples, receipts, strict=True) if self._chunks else ():
                self._chunk(example, receipt)
        return []

    def _chunk(self, example: Example, receipt: Receipt) -> None:
        if receipt.retracted and (chunk := self._chunker.retract(*receipt.retracted)):
            self._emit(chunk)
        if learned := receipt.learned:
            size_bytes = len(orjson.dumps((example.features, learned.label))) + _RECORD_OVERHEAD_BYTES
            if chunk := self._chunker.add(
                example.features, learned.label, size_bytes, learned.serial, receipt.weight, receipt.derived
            ):
                self._emit(chunk)

    def _emit(self, chunk: Chunk) -> None:
        self._outbox.append((chunk_id(chunk).encode(), dump_chunk(chunk)))
        self._counters["chunks_total",] += 1
        kept = Counter(record.label for record in chunk.records)
        for label, count in chunk.stands_for.items():
            count_class(self._counters, "chunk_rows_total", label, "before", count)
            count_class(self._counters, "chunk_rows_total", label, "after", kept[label])
        for step, count in chunk.removed.items():
            self._counters["chunk_removed_total", step] += count

    def publish(self, now_ms: int) -> list[Output]:
        if chunk := self._chunker.tick(now_ms):
            self._emit(chunk)
        outputs = []
        if self._outbox:
            outputs.append(Output("training", [key for key, _ in self._outbox], [value for _, value in self._outbox]))
        if self._unpublished and is_due(self._published, self._learner.learned, now_ms):
            outputs.append(Output("models", [FLEET_KEY.encode()], [model := dump_model(self._learner.snapshot())]))
            self._counters["models_published_total", "fleet"] += 1
            self._published, self._unpublished = Publication(self._learner.learned, now_ms, len(model)), False
        self._outbox, self._now_ms = [], now_ms
        return outputs

    def save(self) -> None:
        self._store.save(self._now_ms)
        if self._published != self._saved_published:
            self._table.put(_PUBLISHED, dump_publication(self._published))
        if (head := dump_head(self._chunker)) != self._saved_head:
            self._table.put(_HEAD, head)
        self._save_fresh()
        self._save_carry()
        self._saved_head, self._saved_published = head, self._published

    def _save_fresh(self) -> None:
        """The open chunk is a log: a checkpoint adds one run. The runs go when the chunk closes, or loses a record."""
        fresh, saved = self._chunker.fresh, len(self._saved_fresh)
        if _serials(fresh[:saved]) != self._saved_fresh:
            saved = 0
            while self._saved_runs:
                self._table.put(self._saved_runs.pop(), None)
        if run := fresh[saved:]:
            self._saved_runs.append(_FRESH + b"%016d" % run[0].serial)
            self._table.put(self._saved_runs[-1], dump_records(run))
        self._saved_fresh = _serials(fresh)

    def _save_carry(self) -> None:
        carry = self._chunker.carry
        serials = {label: _serials(records) for label, records in carry.items()}
        for label in self._saved_carry | serials:
            if serials.get(label) != self._saved_carry.get(label):
                self._table.put(_CARRY + label.encode(), dump_records(carry[label]) if label in carry else None)
        self._saved_carry = serials

    def unsaved_bytes(self) -> int:
        return self._outbox_bytes() + self._store.unsaved_bytes

    def _outbox_bytes(self) -> int:
        return sum(len(value) for _, value in self._outbox)

    def gauges(self) -> Iterator[Gauge]:
        yield ("memory_bytes", "learner"), self._learner.nbytes
        yield ("memory_bytes", "chunks"), self._chunker.size_bytes + self._outbox_bytes()


def _serials(records: list[ChunkRow]) -> list[int]:
    return [record.serial for record in records]
