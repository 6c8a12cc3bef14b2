"""A quantile transform: each number becomes its rank among the fleet's recent values of that feature.

So units, offsets and absurd values do not matter. The quantiles come from a reservoir sample biased to recent values.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Floats, Indices, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc
from ..compiled.sorted_map import find
from .hashing import NUMBER, WORD, HashedBatch
from .keys import entry_keys, feature_of, kind_of, pair_key
from .vocabulary import Vocabulary

MAX_RANKED_NUMBERS, RESERVOIR_VALUES, KNOTS = 2048, 256, 32
MAX_SEEN = 1 << 20
_MIN_REPLACEMENT = 0.06
# A feature that is this many values into a run beyond its old range has changed its unit, and starts afresh.
_STRAYS_OF_A_CHANGE = 64
_SEEN, _STRAYS = range(2)
_LOW, _HIGH = range(2)


class Sparse(NamedTuple):
    """A sparse matrix. Row i is the entries from `starts[i]` to `starts[i + 1]`, in the order of their keys."""

    starts: Indices
    keys: Keys
    values: NDArray[Any]

    def trimmed(self) -> "Sparse":
        """Without the room after its last row."""
        return Sparse(self.starts, self.keys[: self.starts[-1]], self.values[: self.starts[-1]])


class Quantiles(NamedTuple):
    """Each number's distribution, as a piecewise linear function from value to rank."""

    keys: Keys
    knots: Doubles  # [number, KNOTS]
    ranks: Floats  # The rank of each knot; equal knots share their middle one.


class _Reservoirs(NamedTuple):
    keys: Keys
    values: Doubles  # [number, RESERVOIR_VALUES]
    counts: NDArray[np.int32]  # [number, _SEEN or _STRAYS]: values so far, and lately out of its range.
    ranges: Doubles  # [number, _LOW or _HIGH]


NO_QUANTILES = Quantiles(np.zeros(0, np.int64), np.zeros((0, KNOTS)), np.zeros((0, KNOTS), np.float32))


def rank_rows(rows: HashedBatch, quantiles: Quantiles) -> Sparse:
    """Each number's rank, from 0 to 1, and a 1 for each category, word and pair. An unknown number is missing."""
    size = 2 * len(rows.values)
    ranked = Sparse(np.zeros_like(rows.starts), np.empty(size, np.int64), np.empty(size, np.float32))
    _rank_rows(Sparse(rows.starts, entry_keys(rows), rows.values), quantiles, ranked)
    return ranked.trimmed()


@helper_kernel
def _rank(knots: Doubles, ranks: Floats, value: float) -> float:
    below = 0
    for knot in range(KNOTS):
        below += knots[knot] < value
    if below == KNOTS:
        return 1.0
    if knots[below] == value:
        return ranks[below]
    if below == 0:
        return 0.0
    # Halves cannot overflow, and the smallest width keeps denormal numbers from dividing by 0.
    part = (value / 2 - knots[below - 1] / 2) / max(knots[below] / 2 - knots[below - 1] / 2, 5e-324)
    return float(ranks[below - 1] + min(max(part, 0.0), 1.0) * (ranks[below] - ranks[below - 1]))


@helper_kernel
def _sort_distinct(keys: Keys, values: NDArray[Any]) -> int:
    """Shell sort, which needs no memory and is quick for a dozen. Returns how many keys differ."""
    gap = 1
    while 9 * gap < len(keys) - 16:
        gap = 3 * gap + 1
    while gap:
        for at in range(gap, len(keys)):
            key, value = keys[at], values[at]
            while at >= gap and keys[at - gap] > key:
                keys[at], values[at] = keys[at - gap], values[at - gap]
                at -= gap
            keys[at], values[at] = key, value
        gap //= 3
    kept = 0
    for at in range(len(keys)):
        if at == 0 or keys[at] != keys[kept - 1]:
            keys[kept], values[kept] = keys[at], values[at]
            kept += 1
    return kept


@kernel_no_alloc
def _rank_rows(raw: Sparse, quantiles: Quantiles, ranked: Sparse) -> None:
    """The entries of `raw` are still in their record's order, which is what makes words neighbours."""
    starts, keys, values = ranked
    for row in range(len(starts) - 1):
        start = end = starts[row]
        key = as_int64(0)
        for entry in range(raw.starts[row], raw.starts[row + 1]):
            previous, key = key, raw.keys[entry]
            keys[end], values[end] = key, 1.0
            if kind_of(key) == NUMBER:
                number = find(quantiles.keys, len(quantiles.keys), key)
                if number < 0:
                    continue
                values[end] = _rank(quantiles.knots[number], quantiles.ranks[number], raw.values[entry])
            elif kind_of(key) == WORD and feature_of(previous) == feature_of(key):
                end += 1
                keys[end], values[end] = pair_key(previous, key), 1.0
            end += 1
        starts[row + 1] = start + _sort_distinct(keys[start:end], values[start:end])


def new_samples() -> Vocabulary:
    """An empty reservoir sample of each number. Its arrays are those of `_Reservoirs`."""
    keys, uses = np.zeros(0, np.int64), np.zeros(0, np.float32)
    counts = np.zeros((0, 2), np.int32)
    return Vocabulary(keys, uses, values=np.zeros((0, RESERVOIR_VALUES)), counts=counts, ranges=np.zeros((0, 2)))


def sample_rows(samples: Vocabulary, rows: HashedBatch, rng: np.random.Generator) -> None:
    """Offer the numbers of some records to their reservoirs."""
    keys = entry_keys(rows)
    samples.note(rows.starts, keys, MAX_RANKED_NUMBERS, rows.kinds == NUMBER)
    _sample(keys, rows.values, rng.random(len(keys)), _Reservoirs(samples.keys, **samples.arrays))


@kernel_no_alloc
def _sample(keys: Keys, numbers: Doubles, draws: Doubles, reservoirs: _Reservoirs) -> None:
    known, values, counts, ranges = reservoirs
    for entry in range(len(keys)):
        row = find(known, len(known), keys[entry])
        if row < 0:
            continue
        if counts[row, _SEEN] >= RESERVOIR_VALUES:
            stray = not ranges[row, _LOW] <= numbers[entry] <= ranges[row, _HIGH]
            counts[row, _STRAYS] = max(0, counts[row, _STRAYS] + (1 if stray else -2))
            if counts[row, _STRAYS] >= _STRAYS_OF_A_CHANGE:
                counts[row, _SEEN] = counts[row, _STRAYS] = 0
        place = seen = counts[row, _SEEN]
        if seen >= RESERVOIR_VALUES:
            place = int(draws[entry] * min(seen + 1, RESERVOIR_VALUES / _MIN_REPLACEMENT))
        # A run of strays stays out, or it would stretch the range that is to find it.
        if place < RESERVOIR_VALUES and counts[row, _STRAYS] < _STRAYS_OF_A_CHANGE // 8:
            values[row, place] = numbers[entry]
        counts[row, _SEEN] = min(seen + 1, MAX_SEEN)


def make_quantiles(samples: Vocabulary) -> Quantiles:
    """The quantiles of the samples as they are now. Their ends become each number's range."""
    sizes = np.maximum(np.minimum(samples.arrays["counts"][:, _SEEN], RESERVOIR_VALUES), 1)
    ordered = np.sort(np.where(np.arange(RESERVOIR_VALUES) < sizes[:, None], samples.arrays["values"], np.inf))
    quantiles = Quantiles(samples.keys, np.empty((len(sizes), KNOTS)), np.empty((len(sizes), KNOTS), np.float32))
    _place_knots(ordered, sizes, quantiles.knots, quantiles.ranks)
    samples.arrays["ranges"] = quantiles.knots[:, :: KNOTS - 1].copy()
    return quantiles


@kernel_no_alloc
def _place_knots(ordered: Doubles, sizes: NDArray[np.int32], knots: Doubles, ranks: Floats) -> None:
    for row in range(len(sizes)):
        for knot in range(KNOTS):
            knots[row, knot] = ordered[row, (2 * knot + 1) * sizes[row] // (2 * KNOTS)]
        for knot in range(KNOTS):
            halves = 0
            for other in knots[row]:
                halves += as_int64(other < knots[row, knot]) + as_int64(other <= knots[row, knot])
            ranks[row, knot] = halves / (2 * KNOTS)
