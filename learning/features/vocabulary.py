"""A bounded set of keys that keeps those in max_keys use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Flags, Floats, Indices, Keys
from ..compiled.jit import kernel_no_alloc
from ..compiled.sorted_map import find

_HORIZON_RECORDS = 20_000


class Vocabulary:
    """Sorted keys, a fading count of the uses of each, and named arrays with a row for each."""

    def __init__(self, keys: Keys, uses: Floats, **arrays: NDArray[Any]) -> None:
        self.keys, self.uses, self.arrays = keys, uses, arrays

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.keys, self.uses, *self.arrays.values()))

    def note(self, starts: Indices, keys: Keys, max_keys: int, wanted: Flags | None = None) -> None:
        """Give rows of zeros to the new keys of some records, and past `max_keys` drop the least used.

        A record has one vote, split among its keys, so inventing thousands of them gains it nothing.
        """
        votes, strangers = np.zeros(len(self.keys)), np.zeros(len(keys))
        wanted = np.ones(len(keys), np.bool_) if wanted is None else wanted
        _count_votes(starts, keys, wanted, self.keys, votes, strangers)
        self.uses *= np.float32(np.exp((1 - len(starts)) / _HORIZON_RECORDS))
        self.uses += votes.astype(np.float32)
        if len(self.keys) <= max_keys and not strangers.any():
            return
        new, which = np.unique(keys[strangers > 0], return_inverse=True)
        at, votes = np.searchsorted(self.keys, new), np.bincount(which, strangers[strangers > 0]).astype(np.float32)
        sources = np.insert(np.arange(len(self.keys)), at, -1)
        keys, uses = np.insert(self.keys, at, new), np.insert(self.uses, at, votes)
        if len(keys) > max_keys:
            kept = np.sort(np.argpartition(-uses, max_keys)[:max_keys])
            sources, keys, uses = sources[kept], keys[kept], uses[kept]
        self.keys, self.uses = keys, uses
        self.arrays = {name: take_rows(array, sources) for name, array in self.arrays.items()}


@kernel_no_alloc
def _count_votes(
    starts: Indices,
    keys: Keys,
    wanted: Flags,
    known: Keys,
    votes: Doubles,
    strangers: Doubles,
) -> None:
    """Add up the `votes` of each known key. The vote of an entry with another key goes to its place in `strangers`."""
    for record in range(len(starts) - 1):
        vote = 1 / max(starts[record + 1] - starts[record], 1)
        for entry in range(starts[record], starts[record + 1]):
            if wanted[entry]:
                row = find(known, len(known), keys[entry])
                if row >= 0:
                    votes[row] += vote
                else:
                    strangers[entry] = vote


def rows_of(keys: Keys, wanted: Keys) -> Indices:
    """The row of each wanted key, or -1."""
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[places] == wanted, places, -1)


def take_rows(array: NDArray[Any], sources: Indices) -> NDArray[Any]:
    """The rows that `sources` name, with zeros for -1."""
    if not len(array):
        return np.zeros((len(sources), *array.shape[1:]), array.dtype)
    taken = array.take(sources, axis=0)
    taken[sources < 0] = 0
    return taken
