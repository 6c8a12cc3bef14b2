"""Every device's labels in; the fleet's models and balanced chunks out."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import orjson

from ...learning.fleet.learner import Example, Receipt
from ...learning.iusds.chunker import Chunk, Chunker, ChunkRow
from ...serializers.chunker import dump_head, dump_records, load_chunker
from ...serializers.chunks import chunk_id, dump_chunk
from ...serializers.examples import load_examples
from ...serializers.label_log import dump_log_pages, load_log_pages
from ...serializers.learner import dump_learner, load_learner
from ...serializers.models import dump_model
from ..options import Options
from .counting import count_class
from .protocol import Counters, Gauge, KeyValueStore, Output
from .skipping import readable

_HEAD, _FRESH, _CARRY, _LEARNER, _LOG = b"head", b"fresh/", b"carry/", b"learner/", b"log/"
_RECORD_OVERHEAD_BYTES = 48  # The JSON around its features and label, in a chunk.


class IusdsStage:
    """A stage over the examples topic. A backtest whose pool has no forest can do without `chunks`."""

    behind = upgrading = False

    def __init__(self, options: Options, table: KeyValueStore, counters: Counters, chunks: bool = True) -> None:
        self._table, self._counters, self._chunks = table, counters, chunks
        rows = {key.removeprefix(_LEARNER): value for key, value in table.scan(_LEARNER)}
        self._learner = load_learner(rows, options.learning)
        self._digests = {key: _digest(value) for key, value in rows.items()}
        self._learner_bytes = sum(map(len, rows.values()))
        load_log_pages(self._learner.log, (page for _, page in table.scan(_LOG)))
        self._saved_serial = self._learner.learned

        head, fresh, carry = table.get(_HEAD), dict(table.scan(_FRESH)), dict(table.scan(_CARRY))
        self._chunker = load_chunker(head, fresh.values(), carry.values()) if head else Chunker()
        self._saved_head, self._saved_runs = head or dump_head(self._chunker), [*fresh]
        self._saved_fresh = _serials(self._chunker.fresh)
        self._saved_carry = {label: _serials(records) for label, records in self._chunker.carry.items()}

        self._outbox: list[tuple[bytes, bytes]] = []
        self._unpublished = self._unsaved = False

    def process(self, values: Sequence[bytes]) -> list[Output]:
        examples = [each for some in readable(values, load_examples, "iusds", self._counters) for each in some]
        if examples:
            self._unpublished = self._unsaved = True
            receipts = self._learner.learn(examples)
            for example, receipt in zip(examples, receipts, strict=True) if self._chunks else ():
                self._chunk(example, receipt)
        return []

    def _chunk(self, example: Example, receipt: Receipt) -> None:
        if receipt.retracted and (chunk := self._chunker.retract(*receipt.retracted)):
            self._emit(chunk)
        if learned := receipt.learned:
            size_bytes = len(orjson.dumps((example.features, learned.label))) + _RECORD_OVERHEAD_BYTES
            if chunk := self._chunker.add(example.features, learned.label, size_bytes, learned.serial):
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
        if self._unpublished:
            outputs.append(Output("models", [b"fleet"], [dump_model(self._learner.snapshot())]))
            self._counters["models_published_total", "fleet"] += 1
        self._outbox, self._unpublished = [], False
        return outputs

    def save(self) -> None:
        if self._unsaved:
            self._save_learner()
        if (head := dump_head(self._chunker)) != self._saved_head:
            self._table.put(_HEAD, head)
            self._save_fresh()
            self._save_carry()
        self._saved_head, self._unsaved = head, False

    def _save_learner(self) -> None:
        rows = dump_learner(self._learner)
        digests = {key: _digest(value) for key, value in rows.items()}
        for key in self._digests | digests:
            if digests.get(key) != self._digests.get(key):
                self._table.put(_LEARNER + key, rows.get(key))
        self._digests, self._learner_bytes = digests, sum(map(len, rows.values()))
        for key, page in dump_log_pages(self._learner.log, self._saved_serial):
            self._table.put(_LOG + key, page)
        self._saved_serial = self._learner.learned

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
        return self._outbox_bytes() + self._unsaved * self._learner_bytes

    def _outbox_bytes(self) -> int:
        return sum(len(value) for _, value in self._outbox)

    def gauges(self) -> Iterator[Gauge]:
        yield ("memory_bytes", "learner"), self._learner.nbytes
        yield ("memory_bytes", "chunks"), self._chunker.size_bytes + self._outbox_bytes()


def _digest(row: bytes) -> bytes:
    return hashlib.sha256(row).digest()


def _serials(records: list[ChunkRow]) -> list[int]:
    return [record.serial for record in records]
