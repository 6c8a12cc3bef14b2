"""The in-memory index of a join buffer: it finds entries by id, content, device and time, in under 30 bytes each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.jit import kernel
from ...serializers.waiting import BLOCK_ENTRIES, INDEX_ROW
from .keys import Hashes, Keys

Places = NDArray[np.int64]
NEVER_MS = 2**62
_MIN_BLOCKS = 8
# Every record is looked up by its digest, only labels by id, and only spans and tombstones by device.
_SLOTS_PER_BUCKET = {"digests": 4, "ids": 8, "devices": 16}
# An event's time is kept in units of about a minute, modulo 2^16. That rules out nearly all entries outside a span.
_MINUTE_BITS, _MINUTES = 16, 1 << 16


class Blocks(NamedTuple):
    """What is known of each block without opening it, in the order of their numbers."""

    numbers: NDArray[np.int64]
    earliest_ms: NDArray[np.int64]  # NEVER_MS for a block with no entry left.
    latest_ms: NDArray[np.int64]
    size_bytes: NDArray[np.int64]


class _Chains(NamedTuple):
    """A chained hash table over the slots. A link is one more than a slot, and 0 ends a chain.

    Nothing is ever unlinked: a removed entry's key becomes 0, and is left behind when the arrays are next full.
    """

    keys: Keys  # [slot]
    older: NDArray[np.uint32]  # [slot]
    newest: NDArray[np.uint32]  # [bucket]


@kernel
def _bucket(key: np.uint32, buckets: int) -> int:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return int(mixed * np.uint64(buckets) >> np.uint64(32))


@kernel
def _link(chains: _Chains, start: int, end: int) -> None:
    for slot in range(start, end):
        if chains.keys[slot]:
            bucket = _bucket(chains.keys[slot], len(chains.newest))
            chains.older[slot], chains.newest[bucket] = chains.newest[bucket], slot + 1


@kernel
def _find(chains: _Chains, keys: Keys, found: Places) -> None:
    """Write each key's newest slots, newest first, to its row of `found`, which starts as -1."""
    for row in range(len(keys)):
        link, count = chains.newest[_bucket(keys[row], len(chains.newest))], 0
        while link and keys[row] and count < found.shape[1]:
            if chains.keys[link - 1] == keys[row]:
                found[row, count] = link - 1
                count += 1
            link = chains.older[link - 1]


class Index:
    """Callers name an entry by its place: its block's number times BLOCK_ENTRIES, plus its position in the block.

    Inside, the blocks that are left lie side by side, and an entry has a slot.
    """

    def __init__(self, numbers: Places, rows: NDArray[np.void]) -> None:
        """From the stored rows of these blocks."""
        self._allocate(len(numbers), 0)
        self.blocks.numbers[:] = numbers
        for name, column in self._columns().items():
            column[: len(numbers)] = rows[name]
        self._link(0, len(numbers) * BLOCK_ENTRIES)
        self.count = int(np.count_nonzero(rows["devices"]))

    def _allocate(self, used: int, extra: int) -> None:
        blocks = max(_MIN_BLOCKS, (used + extra) * 4 // 3)
        slots = blocks * BLOCK_ENTRIES
        self._room = Blocks(*np.zeros((len(Blocks._fields), blocks), np.int64))
        self._minutes = np.zeros(slots, np.uint16)
        self._chains = {
            name: _Chains(np.zeros(slots, np.uint32), np.zeros(slots, np.uint32), np.zeros(slots // share, np.uint32))
            for name, share in _SLOTS_PER_BUCKET.items()
        }
        self._use(used)

    def _use(self, used: int) -> None:
        self._used, self.blocks = used, Blocks(*(column[:used] for column in self._room))

    def _columns(self) -> dict[str, NDArray[Any]]:
        """Each field of a stored row, by block."""
        by_slot = {name: chains.keys for name, chains in self._chains.items()} | {"minutes": self._minutes}
        by_block = {name: column for name, column in self._room._asdict().items() if name != "numbers"}
        return by_block | {name: column.reshape(-1, BLOCK_ENTRIES) for name, column in by_slot.items()}

    def _link(self, start: int, end: int) -> None:
        for chains in self._chains.values():
            _link(chains, start, end)

    def _compact(self, extra: int) -> None:
        """Leave out the empty blocks but the last, which may still be filling, and make room for `extra` more."""
        numbers, columns, wanted = self.blocks.numbers, self._columns(), self.blocks.earliest_ms < NEVER_MS
        wanted[-1:] = True
        kept = np.flatnonzero(wanted)
        self._allocate(len(kept), extra)
        self.blocks.numbers[:] = numbers[kept]
        for name, column in self._columns().items():
            columns[name].take(kept, axis=0, out=column[: len(kept)], mode="clip")
        self._link(0, len(kept) * BLOCK_ENTRIES)

    @property
    def nbytes(self) -> int:
        links = sum(c.newest.nbytes + self._used * BLOCK_ENTRIES * c.older.itemsize for c in self._chains.values())
        return self._used * INDEX_ROW.itemsize + links

    def append(self, place: int, hashes: Hashes, times_ms: Places, events_ms: Places) -> None:
        """Add entries from `place` on, which follows the last one added or starts a block."""
        first, within = divmod(place, BLOCK_ENTRIES)
        numbers = np.arange(first + (within > 0), (place + len(times_ms) - 1) // BLOCK_ENTRIES + 1)
        if self._used + len(numbers) > len(self._room.numbers):
            self._compact(len(numbers))
        start, new = (self._used - (within > 0)) * BLOCK_ENTRIES + within, slice(self._used, None)
        self._use(self._used + len(numbers))
        end, blocks = start + len(times_ms), self.blocks
        blocks.numbers[new], blocks.earliest_ms[new] = numbers, NEVER_MS
        for name, keys in hashes._asdict().items():
            self._chains[name].keys[start:end] = keys
        self._minutes[start:end] = events_ms >> _MINUTE_BITS
        self._link(start, end)
        positions = np.arange(start, end) // BLOCK_ENTRIES
        np.minimum.at(blocks.earliest_ms, positions, times_ms)
        np.maximum.at(blocks.latest_ms, positions, times_ms)
        self.count += len(times_ms)

    def newest(self, by: str, keys: Keys) -> Places:
        """The place of the newest entry with each key, or -1. `by` is a field of `Hashes`."""
        slots = np.full((len(keys), 1), -1)
        _find(self._chains[by], keys, slots)
        return np.where(slots[:, 0] < 0, -1, self._places(slots[:, 0]))

    def find(self, by: str, key: int) -> Places:
        """The places of all entries with a key, oldest first."""
        return self._places(self._slots(by, key))

    def last(self, by: str, key: int, count: int) -> Places:
        """The places of up to `count` entries with a key, newest first."""
        _find(self._chains[by], np.array([key], np.uint32), slots := np.full((1, count), -1))
        return self._places(slots[0, slots[0] >= 0])

    def between(self, device_key: int, first_ms: int, last_ms: int) -> Places:
        """The places of a device's entries whose events are in a span, oldest first, and of a few others."""
        slots, first = self._slots("devices", device_key), first_ms >> _MINUTE_BITS
        length = min((last_ms >> _MINUTE_BITS) - first, _MINUTES - 1)
        return self._places(slots[self._minutes[slots] - np.uint16(first % _MINUTES) <= length])

    def _slots(self, by: str, key: int) -> Places:
        keys, room = np.array([key], np.uint32), 16
        while True:
            _find(self._chains[by], keys, slots := np.full((1, room), -1))
            if slots[0, -1] < 0:
                return slots[0, slots[0] >= 0][::-1]
            room *= 8

    def _places(self, slots: Places) -> Places:
        return self._room.numbers[slots // BLOCK_ENTRIES] * BLOCK_ENTRIES + slots % BLOCK_ENTRIES

    def positions(self, numbers: Places) -> Places:
        """Where these blocks are in `blocks`, or -1 for one that has been left out."""
        positions = np.searchsorted(self.blocks.numbers, numbers, "right") - 1
        return np.where(self._room.numbers[positions] == numbers, positions, -1)

    def live(self, positions: Places) -> NDArray[np.bool_]:
        """[block, entry]: where the blocks at these positions have entries."""
        return (self._chains["devices"].keys.reshape(-1, BLOCK_ENTRIES)[positions] > 0) & (positions >= 0)[:, None]

    def places_in(self, positions: Places) -> Places:
        blocks, within = self.live(positions).nonzero()
        return self.blocks.numbers[positions[blocks]] * BLOCK_ENTRIES + within

    def holds(self, places: Places) -> NDArray[np.bool_]:
        return self.live(self.positions(places // BLOCK_ENTRIES))[np.arange(len(places)), places % BLOCK_ENTRIES]

    def remove(self, places: Places) -> None:
        """Of distinct entries that are there."""
        positions = self.positions(places // BLOCK_ENTRIES)
        for chains in self._chains.values():
            chains.keys[positions * BLOCK_ENTRIES + places % BLOCK_ENTRIES] = 0
        positions = np.unique(positions)
        self.blocks.earliest_ms[positions[~self.live(positions).any(axis=1)]] = NEVER_MS
        self.count -= len(places)

    def rows(self, positions: Places) -> NDArray[np.void]:
        """The rows to store for the blocks at these positions."""
        rows = np.zeros(len(positions), INDEX_ROW)
        for name, column in self._columns().items():
            rows[name] = column[positions]
        return rows
