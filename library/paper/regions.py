"""Cuts the feature space into regions (section 4.1), for a device that has no fleet to tell it a number's scale."""

import functools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from ...errors import RefusedError, quoted
from ...learning.features.hashing import CATEGORY, NUMBER, WORD, name_hash, token_hash
from ...learning.features.keys import grid_key, make_key
from .records import Observation


class Discretizer:
    """Finds a record's regions. A number's bins are equally wide within its given range, or else equally full."""

    def __init__(self, bins: int, ranges: Mapping[str, tuple[float, float]], grid: bool) -> None:
        self._bins, self._grid = bins, grid
        self._given: dict[str, list[float]] = {}
        for name, (low, high) in ranges.items():
            if not -math.inf < low < high < math.inf:
                raise RefusedError("arguments", f"the range of {quoted(str(name))} must go from low to high")
            self._given[str(name)] = [low + (high - low) * cut / bins for cut in range(1, bins)]
        self._cuts = self._given
        self._latest: tuple[Observation, list[int]] | None = None  # A record is usually predicted and then learned.

    def fit(self, sample: Iterable[Observation]) -> bool:
        """Place the bins by these records. Returns whether any has moved."""
        numbers = defaultdict[str, list[float]](list)
        for seen in sample:
            for name in seen.numbers.keys() - self._given.keys():
                numbers[name].append(seen.numbers[name])
        before, self._cuts = self._cuts, self._given | {name: self._cut(sorted(n)) for name, n in numbers.items()}
        self._latest = None
        return self._cuts != before

    def _cut(self, ordered: list[float]) -> list[float]:
        if len(distinct := sorted(set(ordered))) <= self._bins:
            return distinct[1:]
        # A value that fills the lowest bins gets one of its own.
        return sorted({max(ordered[len(ordered) * cut // self._bins], distinct[1]) for cut in range(1, self._bins)})

    def keys(self, seen: Observation) -> list[int]:
        if self._latest is None or self._latest[0] != seen:
            self._latest = seen, self._keys(seen)
        return self._latest[1]

    def _keys(self, seen: Observation) -> list[int]:
        keys = [_key(NUMBER, name, 0) + bisect_right(self._cuts.get(name, ()), n) for name, n in seen.numbers.items()]
        keys += [_key(CATEGORY, name, value) for name, value in seen.categories.items()]
        keys += map(_word_key, seen.words)
        return [grid_key(np.array(keys, np.int64))] if self._grid else keys

    def named_keys(self, seen: Observation) -> Iterable[tuple[str, int]]:
        names = []
        for name, number in seen.numbers.items():
            cuts = [-math.inf, *self._cuts.get(name, ()), math.inf]
            above = bisect_right(cuts, number)
            names.append(f"{cuts[above - 1]:.12g} <= {name} < {cuts[above]:.12g}")
        names += [*(f"{name} = {value}" for name, value in seen.categories.items()), *seen.words]
        return zip([", ".join(sorted(names))] if self._grid else names, self._keys(seen), strict=True)


@functools.lru_cache(maxsize=4096)
def _key(kind: int, name: str, value: str | int) -> int:
    return make_key(kind, name_hash(name), value if isinstance(value, int) else token_hash(name, kind, value))


@functools.lru_cache(maxsize=16_384)
def _word_key(word: str) -> int:
    return make_key(WORD, name_hash(word), token_hash("", WORD, word))
