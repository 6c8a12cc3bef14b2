"""What the fleet learner made of each of its latest examples, so that a correction takes back only what was learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Indices
from ..labels import scrambled

MAX_LOGGED = 1 << 20
NOT_LEARNED = 255  # In place of a class's number.
_CLASS_MASK, _FILTER_BITS = np.uint64(0xFF), 16


class Logged(NamedTuple):
    serial: int
    label: int  # The number that its class had then, or NOT_LEARNED.


class LabelLog:
    """A ring buffer. An example's serial is its number among all that were ever logged.

    An entry is the hash of the record, with the class in its lowest byte. A record's newest entry counts.
    """

    def __init__(self) -> None:
        self.end = 0  # The next serial.
        self._entries = np.zeros(MAX_LOGGED, np.uint64)

    @property
    def start(self) -> int:
        """The oldest serial that is still held."""
        return max(0, self.end - len(self._entries))

    @property
    def nbytes(self) -> int:
        return (self.end - self.start) * self._entries.itemsize

    def read(self, start: int, end: int) -> NDArray[np.uint64]:
        return self._entries[np.arange(start, end) % len(self._entries)]

    def write(self, start: int, entries: NDArray[np.uint64]) -> None:
        self._entries[np.arange(start, start + len(entries)) % len(self._entries)] = entries

    def append(self, records: Sequence[int], labels: Indices) -> None:
        self.write(self.end, scrambled(records) & ~_CLASS_MASK | labels.astype(np.uint64))
        self.end += len(records)

    def find(self, records: Sequence[int]) -> list[Logged | None]:
        """The newest entry of each record."""
        wanted, held = scrambled(records) & ~_CLASS_MASK, self._entries[: self.end]
        # A table of the wanted hashes' top bits rules out nearly all entries in one pass.
        likely, shift = np.zeros(1 << _FILTER_BITS, np.bool_), np.uint64(64 - _FILTER_BITS)
        likely[wanted >> shift] = True
        places = np.flatnonzero(likely[(held >> shift).view(np.int64)])
        serials = np.sort(self.start + (places - self.start) % len(self._entries))
        entries = self._entries[serials % len(self._entries)]
        found = map(Logged, serials.tolist(), (entries & _CLASS_MASK).tolist())
        newest = dict(zip((entries & ~_CLASS_MASK).tolist(), found, strict=True))
        return [newest.get(key) if key else None for key in wanted.tolist()]
