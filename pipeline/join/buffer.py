"""A join buffer: a log of waiting messages on disk, with an index in memory."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...errors import CorruptError
from ...learning.byte_column import ByteColumn
from ...serializers.waiting import (
    BLANK,
    BLOCK_ENTRIES,
    Block,
    Entries,
    Entry,
    dump_blocks,
    dump_forgotten,
    dump_index,
    load_forgotten,
    load_index,
)
from ..stages.protocol import KeyValueStore
from .index import NEVER_MS, Index, Places
from .keys import Hashes, text_key

_BLOCK_BYTES, _OPEN_BLOCKS = 128 << 10, 4
_BLOCK, _INDEX, _FORGOTTEN = b"b", b"i", b"f"
NO_PLACES = np.zeros(0, np.int64)


class JoinBuffer:
    """Entries are appended to a tail in memory, which `seal` moves to the table in blocks. Their places never change.

    After the buffer's prefix, a row is `b` or `i` with a number for a block and its index, or `f` with a device whose
    entries have yet to be scrubbed.
    """

    def __init__(self, table: KeyValueStore, prefix: bytes) -> None:
        self._table, self._prefix = table, prefix
        self.index = self._restore_index()
        blocks = self.index.blocks
        self._earliest_ms = int(blocks.earliest_ms.min(initial=NEVER_MS))  # No entry is earlier.
        self._tail, self._tail_place = Entries(), int(blocks.numbers.max(initial=-1) + 1) * BLOCK_ENTRIES
        self._opened: dict[int, Block] = {}
        self._changed: set[int] = set()  # Blocks that the next save writes again.
        self._block_bytes = 4096  # Of the latest written.
        # A forgotten device's entries before this place count as gone.
        self._forgotten = dict(load_forgotten(row) for _, row in table.scan(prefix + _FORGOTTEN))
        self._tail_place = max([self._tail_place, *map(_block_after, self._forgotten.values())])
        self._to_scrub = NO_PLACES  # Of the first of those devices.

    def _restore_index(self) -> Index:
        numbers, parts, rows = [], [load_index([])], self._table.scan(self._prefix + _INDEX)
        while page := list(itertools.islice(rows, 4096)):
            numbers += [int.from_bytes(key[-7:]) for key, _ in page]
            parts.append(load_index([row for _, row in page]))
        return Index(np.array(numbers, np.int64), np.concatenate(parts))

    def __len__(self) -> int:
        return self.index.count

    @property
    def next_place(self) -> int:
        return self._tail_place + len(self._tail)

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + len(self._tail.bodies.data)

    @property
    def stored_bytes(self) -> int:
        return int(self.index.blocks.size_bytes.sum())

    @property
    def unsaved_bytes(self) -> int:
        return len(self._changed) * self._block_bytes

    def add(self, entries: Entries, hashes: Hashes) -> Places:
        """Append entries, and return their places."""
        if not entries:
            return NO_PLACES
        if entries.bodies.sizes.max() * BLOCK_ENTRIES <= _BLOCK_BYTES:
            return self._append(entries, hashes)
        places, start, filled = [], 0, self.next_place % BLOCK_ENTRIES
        size_bytes = int(self._tail.bodies.sizes[len(self._tail) - filled :].sum())
        for end, body_bytes in enumerate(entries.bodies.sizes.tolist(), 1):
            filled = (filled + 1) % BLOCK_ENTRIES
            size_bytes = size_bytes + body_bytes if filled else 0
            if size_bytes > _BLOCK_BYTES or end == len(entries):
                places.append(self._append(entries.part(start, end), Hashes(*(keys[start:end] for keys in hashes))))
            if size_bytes > _BLOCK_BYTES:  # Large ones close their block early, so that it fits in a row.
                self._tail.extend(Entries.of([BLANK] * (BLOCK_ENTRIES - filled)))
                start, filled, size_bytes = end, 0, 0
        return np.concatenate(places)

    def _append(self, entries: Entries, hashes: Hashes) -> Places:
        first, times_ms = self.next_place, entries.numbers["time_ms"]
        self.index.append(first, hashes, times_ms, entries.numbers["event_ms"])
        self._tail.extend(entries)
        self._earliest_ms = min(self._earliest_ms, int(times_ms.min()))
        self._changed.add((self.next_place - 1) // BLOCK_ENTRIES)
        return np.arange(first, self.next_place)

    def fill(self, places: Places, predicted: Sequence[str | None], served: ByteColumn, likeliest: Places) -> None:
        """Say how the records last added were served. This comes before `seal`."""
        rows, tail = places - self._tail_place, self._tail
        tail.numbers["likeliest"][rows], tail.rows[rows], tail.served = likeliest, -1, tail.served.filled(rows, served)
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            tail.predicted[rows[0] : rows[-1] + 1] = predicted
        else:
            for row, label in zip(rows.tolist(), predicted, strict=True):
                tail.predicted[row] = label

    def get(self, place: int) -> Entry:
        """The entry at a place that the index has just given, or BLANK if its device has been forgotten."""
        entry = self._read(place)
        return BLANK if self._forgotten and place < self._forgotten.get(entry.device, 0) else entry

    def _read(self, place: int) -> Entry:
        if place >= self._tail_place:
            return self._tail[place - self._tail_place]
        return self._open(place // BLOCK_ENTRIES)[place % BLOCK_ENTRIES]

    def _open(self, number: int) -> Block:
        if (block := self._opened.get(number)) is None:
            if len(self._opened) >= _OPEN_BLOCKS:
                del self._opened[next(iter(self._opened))]
            if (row := self._table.get(self._key(_BLOCK, number))) is None:
                raise CorruptError("a block of waiting messages is in the index, but missing")
            block = self._opened[number] = Block(row)
        return block

    def entries(self, places: Places) -> list[tuple[int, Entry]]:
        return [(place, entry) for place in places.tolist() if (entry := self.get(place)) is not BLANK]

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        """In order of arrival."""
        for position in np.flatnonzero(self.index.blocks.earliest_ms < NEVER_MS).reshape(-1, 1):
            yield from self.entries(self.index.places_in(position))

    def remove(self, places: Places) -> None:
        """Their bytes leave the table at the next save."""
        if len(places):
            self.index.remove(places)
            self._changed.update(np.unique(places // BLOCK_ENTRIES).tolist())

    def pop_due(self, limit_ms: int, count: int) -> list[tuple[int, Entry]]:
        """Remove and return about `count` of the entries from `limit_ms` or before, the earliest blocks first.

        Those of a forgotten device come as BLANK.
        """
        due, earliest_ms = [], self.index.blocks.earliest_ms
        for position in self._due_blocks(limit_ms, count).reshape(-1, 1):
            if len(due) >= count:
                break
            places = self.index.places_in(position)
            times_ms = np.array([self._read(place).time_ms for place in places.tolist()], np.int64)
            due += [(place, self.get(place)) for place in places[times_ms <= limit_ms].tolist()]
            self.remove(places[times_ms <= limit_ms])
            earliest_ms[position] = times_ms[times_ms > limit_ms].min(initial=NEVER_MS)
        return due

    def drop_due(self, limit_ms: int, count: int) -> Places:
        """Like `pop_due`, but it opens no block: one stays until its latest entry is due. Returns the places."""
        positions = self._due_blocks(limit_ms, len(self.index.blocks.numbers))
        positions = positions[self.index.blocks.latest_ms[positions] <= limit_ms]
        return self._drop(positions[: -(-count // BLOCK_ENTRIES)]) if len(positions) else NO_PLACES

    def _due_blocks(self, limit_ms: int, count: int) -> Places:
        if limit_ms < self._earliest_ms:
            return NO_PLACES
        earliest_ms = self.index.blocks.earliest_ms
        self._earliest_ms = int(earliest_ms.min(initial=NEVER_MS))
        positions = np.flatnonzero(earliest_ms <= limit_ms)
        return positions[np.argsort(earliest_ms[positions], kind="stable")[:count]]

    def thin(self, count: int) -> Places:
        """Remove about `count` entries, spread evenly over all but the newest half, and return their places.

        Each block has a fixed priority, and the lowest go first. So under a steady overload the same even share of
        every stretch of time waits to its end, while labels that come soon still find all their records.
        """
        blocks = self.index.blocks
        positions = np.flatnonzero(blocks.earliest_ms < NEVER_MS)
        older = positions[: (len(positions) + 1) // 2]
        priorities = blocks.numbers[older].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # 2^64 / golden ratio.
        return self._drop(older[np.argsort(priorities)[: -(-count * len(positions) // len(self))]])

    def _drop(self, positions: Places) -> Places:
        self.remove(places := self.index.places_in(positions))
        self._delete(self.index.blocks.numbers[positions])
        return places

    def forget(self, device: str) -> None:
        """Its entries are gone at once for `get`. `scrub` then takes them out of the index and the table."""
        if self.index.newest("devices", np.array([text_key(device)], np.uint32))[0] >= 0:
            self._forgotten[device], self._to_scrub = self.next_place, NO_PLACES
            self._table.put(self._prefix + _FORGOTTEN + device.encode(), dump_forgotten(device, self.next_place))

    def scrub(self, count: int) -> tuple[Places, int]:
        """Look at up to `count` entries of a forgotten device. Returns the places removed, and the work done."""
        if (device := next(iter(self._forgotten), None)) is None:
            return NO_PLACES, 0
        if not len(self._to_scrub):
            places = self.index.find("devices", text_key(device))
            self._to_scrub = places[places < self._forgotten[device]]
        places, self._to_scrub = self._to_scrub[:count], self._to_scrub[count:]
        present = places[self.index.holds(places)].tolist()
        self.remove(own := np.array([place for place in present if self._read(place).device == device], np.int64))
        if not len(self._to_scrub):
            del self._forgotten[device]
            self._table.put(self._prefix + _FORGOTTEN + device.encode(), None)
        return own, 1 + len(places)

    def seal(self) -> None:
        """Move the tail's full blocks to the table."""
        if full := len(self._tail) - len(self._tail) % BLOCK_ENTRIES:
            self._write(np.arange(self._tail_place, self._tail_place + full, BLOCK_ENTRIES), self._tail)
            self._tail, self._tail_place = self._tail.part(full, len(self._tail)), self._tail_place + full

    def save(self) -> None:
        self.seal()
        numbers = np.array(sorted(self._changed), np.int64)
        has_entries = self.index.live(self.index.positions(numbers)).any(axis=1)
        self._delete(numbers[~has_entries])
        for number in numbers[has_entries].tolist():
            in_tail = number * BLOCK_ENTRIES == self._tail_place
            self._write(
                np.array([number * BLOCK_ENTRIES]), self._tail if in_tail else Entries.of([*self._open(number)])
            )

    def _write(self, starts: Places, entries: Entries) -> None:
        """Write the blocks that start at these places, from their first entries on. A removed entry becomes a blank."""
        numbers = starts // BLOCK_ENTRIES
        live = self.index.live(positions := self.index.positions(numbers))
        if not live.ravel()[: len(entries)].all():
            entries = Entries.of([entry if kept else BLANK for entry, kept in zip(entries, live.ravel(), strict=False)])
        rows, wanted = dump_blocks(entries, min(len(entries), live.size)), np.asarray(live.any(axis=1))
        if not wanted.all():
            self._delete(numbers[~wanted])
            numbers, positions, rows = numbers[wanted], positions[wanted], list(itertools.compress(rows, wanted))
        self.index.blocks.size_bytes[positions] = sizes_bytes = list(map(len, rows))
        self._block_bytes = max(sizes_bytes, default=self._block_bytes)
        for number, row, index_row in zip(numbers.tolist(), rows, dump_index(self.index.rows(positions)), strict=True):
            self._put(number, row, index_row)

    def _delete(self, numbers: Places) -> None:
        positions = self.index.positions(numbers)
        self.index.blocks.size_bytes[positions[positions >= 0]] = 0
        for number in numbers.tolist():
            self._put(number, None, None)

    def _put(self, number: int, row: bytes | None, index_row: bytes | None) -> None:
        self._table.put(self._key(_BLOCK, number), row)
        self._table.put(self._key(_INDEX, number), index_row)
        self._opened.pop(number, None)
        self._changed.discard(number)

    def _key(self, letter: bytes, number: int) -> bytes:
        return self._prefix + letter + number.to_bytes(7)


def _block_after(place: int) -> int:
    return -(-place // BLOCK_ENTRIES) * BLOCK_ENTRIES
