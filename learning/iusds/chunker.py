"""Cuts a stream of labelled records into chunks, and balances each with IUSDS."""

import bisect
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..features.columns import encode
from ..features.hashing import Features
from .attributes import of_rows
from .sampling import KEPT, STEPS, numbered, target_rows, undersample
from .training_set import MAX_CHUNK_CLASSES

MIN_CHUNK_ROWS, MAX_CHUNK_ROWS, MAX_CHUNK_BYTES, MAX_RECORD_BYTES = 20, 3000, 512 << 10, 256 << 10
CARRY_ROWS, MAX_CARRY_BYTES, MAX_CARRY_AGE_LABELS = 200, 2 << 20, 1_000_000
# For each row that a chunk may hold: a young fleet's chunk waits 10 seconds, and an old one's 25 minutes.
PATIENCE_MS = 500
# So that the trainer's models soon lose a label that was taken back, and many such labels at once.
RETRACTION_PATIENCE_MS, MANY_RETRACTIONS = 60_000, 50
# Of a class far over the target, IUSDS examines a random part, which bounds its time for each label.
_EXAMINED_TARGETS, _MIN_EXAMINED_ROWS = 3, 500


class ChunkRow(NamedTuple):
    """A labelled record."""

    serial: int  # Its place in the stream.
    label: str
    features: Features
    size_bytes: int
    weight: float = 0.0  # In the weighted sample; 0 if it is not in it.
    derived: bytes = b""


class Chunk(NamedTuple):
    """A balanced part of the stream."""

    number: int
    records: list[ChunkRow]  # In order of arrival.
    stands_for: dict[str, int]  # Labels that came since the last chunk; carried records are not counted again.
    removed: dict[str, int]
    # Cleaning takes away the very records that would make a model doubt. These are those records, thinned like the
    # others, so that probabilities can be calibrated on a fair sample.
    held_out: Sequence[ChunkRow] = ()
    counted: tuple[int, int] = (0, 0)  # The serials that `stands_for` counts: the first, and one past the last.
    retracted: Mapping[str, Sequence[int]] = {}  # By class, labels that earlier chunks counted, and that are void.
    sample: Sequence[ChunkRow] = ()  # The weighted sample of the labels that it counts. Many are among the above too.


@dataclass
class Chunker:
    """IUSDS over a stream. `fresh` is the open chunk, and `carry` holds the newest earlier records of each class."""

    seen: int = 0
    chunks: int = 0
    capacity: int = MIN_CHUNK_ROWS
    opened_ms: int = -1
    stands_for: Counter[str] = field(default_factory=Counter)
    fresh: list[ChunkRow] = field(default_factory=list)
    carry: dict[str, list[ChunkRow]] = field(default_factory=dict)
    first_serial: int = 0  # Of the labels in `stands_for`.
    next_serial: int = 0
    retracted: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fresh_bytes = sum(record.size_bytes for record in self.fresh)

    @property
    def size_bytes(self) -> int:
        return self._fresh_bytes + sum(record.size_bytes for records in self.carry.values() for record in records)

    def add(
        self,
        features: Features,
        label: str,
        size_bytes: int,
        serial: int = 0,
        weight: float = 0.0,
        derived: bytes = b"",
    ) -> Chunk | None:
        """Take one record, and give the chunk if that filled it. It gets `serial`, or the next if that is higher."""
        if label not in self.stands_for and len(self.stands_for) >= MAX_CHUNK_CLASSES:
            return None
        self.stands_for[label] += 1
        serial = max(serial, self.next_serial)
        if size_bytes <= MAX_RECORD_BYTES:
            self.fresh.append(ChunkRow(serial, label, features, size_bytes, weight, derived))
            self._fresh_bytes += size_bytes
        self.seen, self.next_serial = self.seen + 1, serial + 1
        full = len(self.fresh) >= self.capacity or self._fresh_bytes >= MAX_CHUNK_BYTES
        return self._close(least_rows=0) if full else None

    def retract(self, serial: int, label: str) -> Chunk | None:
        """Take back a record's label, and give the chunk if it can tell of no more."""
        self._fresh_bytes -= _remove(self.fresh, serial)
        _remove(carried := self.carry.get(label, []), serial)
        if not carried:
            self.carry.pop(label, None)
        if serial >= self.first_serial:
            if self.stands_for[label]:
                self.stands_for[label] -= 1
            return None
        # Past the limits no chunk could be made, since there is only one class. Then the forest has no say anyway.
        if self._retractions() < MAX_CHUNK_ROWS and len({label, *self.retracted}) <= MAX_CHUNK_CLASSES:
            self.retracted.setdefault(label, []).append(serial)
        return self._close(least_rows=CARRY_ROWS) if self._retractions() >= MAX_CHUNK_ROWS else None

    def _retractions(self) -> int:
        return sum(map(len, self.retracted.values()))

    def tick(self, now_ms: int) -> Chunk | None:
        """Give the open chunk if it has waited long enough, so that a quiet stream's labels are still learned."""
        if not (self.fresh or (self.retracted and len(self.carry) > 1)):
            return None
        if not 0 <= self.opened_ms <= now_ms:
            self.opened_ms = now_ms
        waited_ms = now_ms - self.opened_ms
        is_stale = self._retractions() >= (1 if waited_ms >= RETRACTION_PATIENCE_MS else MANY_RETRACTIONS)
        if waited_ms >= self.capacity * PATIENCE_MS or is_stale:
            return self._close(least_rows=CARRY_ROWS)
        return None

    def _close(self, least_rows: int) -> Chunk | None:
        groups: dict[str, list[ChunkRow]] = {label: [] for label in self.stands_for}
        for record in self.fresh:
            groups[record.label].append(record)
        working, target = self._topped_up(groups, least_rows)
        self.capacity = self._next_capacity(groups, target)
        self._carry_over(groups)
        sample = [record for record in self.fresh if record.weight]
        self.fresh, self._fresh_bytes, self.opened_ms = [], 0, -1
        if len(working) < 2:
            return None
        records, removed, held_out = _balanced(working, target, np.random.default_rng(self.chunks))
        stands_for = dict.fromkeys(working, 0) | self.stands_for
        counted = self.first_serial, self.next_serial
        chunk = Chunk(self.chunks, records, stands_for, removed, held_out, counted, self.retracted, sample)
        self.chunks, self.stands_for, self.first_serial, self.retracted = (
            self.chunks + 1,
            Counter(),
            self.next_serial,
            {},
        )
        return chunk

    def _topped_up(self, groups: dict[str, list[ChunkRow]], least_rows: int) -> tuple[dict[str, list[ChunkRow]], int]:
        """Each class's fresh records, and as many carried ones as can stay; and the target."""
        largest = max([least_rows, *map(len, groups.values())])
        labels = sorted([*groups, *sorted(self.carry.keys() - groups.keys())][:MAX_CHUNK_CLASSES])
        pools = {label: (self.carry.get(label, []) + groups.get(label, []))[-largest:] for label in labels}
        pools = {label: pool for label, pool in pools.items() if pool}
        target = target_rows([len(pool) for pool in pools.values()] or [0])
        return {label: pool[-max(target, len(groups.get(label, []))) :] for label, pool in pools.items()}, target

    def _next_capacity(self, groups: dict[str, list[ChunkRow]], target: int) -> int:
        """A tenth of the stream so far, so that a young fleet soon has a model."""
        capacity = min(self.seen // 10, MAX_CHUNK_ROWS)
        # One very rare class holds the target down. Shorter chunks then let the second commonest keep half its rows.
        second = sorted([0, 0, *map(len, groups.values())])[-2]
        if 2 * second > target:
            capacity = min(capacity, len(self.fresh) * 2 * target // second)
        return max(capacity, MIN_CHUNK_ROWS)

    def _carry_over(self, groups: dict[str, list[ChunkRow]]) -> None:
        for label, records in groups.items():
            if records:
                self.carry[label] = (
                    self.carry.get(label, []) + [ChunkRow(*each[:4]) for each in records[-CARRY_ROWS:]]
                )[-CARRY_ROWS:]
        pools = sorted(self.carry.items(), key=lambda pool: pool[1][-1].serial)[-MAX_CHUNK_CLASSES:]
        self.carry, oldest = {}, self.next_serial - MAX_CARRY_AGE_LABELS
        for label, records in pools:
            room_bytes, kept = min(MAX_CHUNK_BYTES, MAX_CARRY_BYTES // len(pools)), 0
            for record in reversed(records):
                room_bytes -= record.size_bytes
                if room_bytes < 0 or record.serial < oldest:
                    break
                kept += 1
            if kept:
                self.carry[label] = records[-kept:]


def _remove(records: list[ChunkRow], serial: int) -> int:
    """Remove the record with this serial from a list in order of arrival. Returns its size, or 0 if there is none."""
    at = bisect.bisect_left(records, serial, key=operator.attrgetter("serial"))
    return records.pop(at).size_bytes if at < len(records) and records[at].serial == serial else 0


def _balanced(
    working: dict[str, list[ChunkRow]], target: int, rng: np.random.Generator
) -> tuple[list[ChunkRow], dict[str, int], list[ChunkRow]]:
    """The records that stay, how many each step removed, and those to hold out."""
    groups = list(working.values())
    size, examined = sum(map(len, groups)), max(_EXAMINED_TARGETS * target, _MIN_EXAMINED_ROWS)
    records = [group[at] for group in groups for at in rng.permutation(len(group))[:examined].tolist()]
    records.sort(key=lambda record: record.serial)
    if max(map(len, groups)) <= target:
        return records, dict.fromkeys(STEPS, 0), []
    labels = numbered(record.label for record in records)[1]
    sample = undersample(of_rows(encode(record.features for record in records), labels), labels, rng)
    removed = sample.removed
    removed["random"] += size - len(records)
    cleaned = (sample.fates != KEPT) & (sample.fates != STEPS.index("random"))
    kept_shares = np.bincount(labels[sample.kept]) / np.bincount(labels[~cleaned])
    held_out = np.flatnonzero(cleaned & (rng.random(len(labels)) < kept_shares[labels]))
    return [records[at] for at in sample.kept.tolist()], removed, [records[at] for at in held_out.tolist()]
