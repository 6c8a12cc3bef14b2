"""A bounded set of keys that keeps those in most use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .keyed import Keys

_HORIZON_RECORDS = 20_000


class Vocabulary:
    """Sorted keys, and arrays with a row for each."""

    def __init__(self, keys: Keys, uses: NDArray[np.float32], **arrays: NDArray[Any]) -> None:
        self.keys, self.uses, self.arrays = keys, uses, arrays

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.keys, self.uses, *self.arrays.values()))

    def note(self, starts: NDArray[np.int64], keys: Keys, most: int, wanted: NDArray[np.bool_] | None = None) -> None:
        """Give rows of zeros to the new keys of some records, and past `most` drop the least used.

        A record has one vote, split among its keys, so inventing thousands of them gains it nothing.
        """
        sizes = np.diff(starts)
        votes = np.repeat(1 / sizes.clip(1), sizes)
        if wanted is not None:
            keys, votes = keys[wanted], votes[wanted]
        distinct, which = np.unique(keys, return_inverse=True)
        votes = np.bincount(which, votes, len(distinct)).astype(np.float32)
        places = np.searchsorted(self.keys, distinct)
        known = np.append(self.keys, -1)[places] == distinct
        self.uses *= np.float32(np.exp(-len(sizes) / _HORIZON_RECORDS))
        self.uses[places[known]] += votes[known]
        if known.all() and len(self.keys) <= most:
            return
        at, new = places[~known], ~known
        sources = np.insert(np.arange(len(self.keys)), at, -1)
        keys, uses = np.insert(self.keys, at, distinct[new]), np.insert(self.uses, at, votes[new])
        if len(keys) > most:
            kept = np.sort(np.argpartition(-uses, most)[:most])
            sources, keys, uses = sources[kept], keys[kept], uses[kept]
        self.keys, self.uses = keys, uses
        self.arrays = {name: take_rows(array, sources) for name, array in self.arrays.items()}


def rows_of(keys: Keys, wanted: Keys) -> NDArray[np.int64]:
    """The row of each wanted key, or -1."""
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[places] == wanted, places, -1)


def take_rows(array: NDArray[Any], sources: NDArray[np.int64]) -> NDArray[Any]:
    """The rows that `sources` name, with zeros for -1."""
    if not len(array):
        return np.zeros((len(sources), *array.shape[1:]), array.dtype)
    taken = array.take(sources, axis=0)
    taken[sources < 0] = 0
    return taken
