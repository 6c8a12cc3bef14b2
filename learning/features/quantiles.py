"""Numbers become ranks among the fleet's recent values, so units, offsets and absurd values do not matter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean, wide
from ..ensemble.region_table import region_key
from .hashing import NUMBER, WORD, HashedBatch
from .vocabulary import Vocabulary

MAX_SCALES, SAMPLE, KNOTS = 2048, 256, 32
# The lower half of a number's own key. Its bins have theirs below this.
SLOPE = 255
PAIR = 3  # The kind of a key for two words that are neighbours among a text's distinct ones.
_MIN_REPLACEMENT = 0.06
# A feature that is this many values into a run beyond its old range has changed its unit, and starts afresh.
_STRAYS_OF_A_CHANGE = 64
SEEN, STRAYS = 0, 1


class Sparse(NamedTuple):
    """Row i is the entries from `starts[i]` to `starts[i + 1]`, in the order of their keys."""

    starts: NDArray[np.int64]
    keys: Keys
    values: NDArray[np.float32]


class Quantiles(NamedTuple):
    keys: Keys
    knots: NDArray[np.float64]  # [feature, KNOTS]: quantiles.
    ranks: NDArray[np.float32]  # The rank of each knot; equal knots share their middle one.


NO_SCALES = Quantiles(np.zeros(0, np.int64), np.zeros((0, KNOTS)), np.zeros((0, KNOTS), np.float32))


def entry_keys(rows: HashedBatch) -> Keys:
    values = np.where(rows.kinds == NUMBER, SLOPE, rows.tokens).astype(np.int64)
    return region_key(rows.kinds.astype(np.int64), rows.names.astype(np.int64), values)


def rank_rows(rows: HashedBatch, scales: Quantiles) -> Sparse:
    """Each number's rank, from 0 to 1, and a 1 for each category, word and pair. A number with no scale is missing."""
    size = 2 * len(rows.values)
    starts, keys, values = np.zeros_like(rows.starts), np.empty(size, np.int64), np.empty(size, np.float32)
    _rank_rows(rows.starts, entry_keys(rows), rows.values, *scales, starts, keys, values)
    return Sparse(starts, keys[: starts[-1]], values[: starts[-1]])


@lean
def _rank(knots: NDArray[np.float64], ranks: NDArray[np.float32], value: float) -> float:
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


@lean
def _sort_distinct(keys: Keys, values: NDArray[np.float32]) -> int:
    """Shell sort, which needs no memory and is quick for a dozen. Returns how many differ."""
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


@lean
def _rank_rows(
    row_starts: NDArray[np.int64],
    row_keys: Keys,
    numbers: NDArray[np.float64],
    scaled: Keys,
    knots: NDArray[np.float64],
    ranks: NDArray[np.float32],
    starts: NDArray[np.int64],
    keys: Keys,
    values: NDArray[np.float32],
) -> None:
    for row in range(len(starts) - 1):
        start = end = starts[row]
        for entry in range(row_starts[row], row_starts[row + 1]):
            keys[end], values[end] = row_keys[entry], 1.0
            if keys[end] >> 60 == NUMBER:
                scale = find(scaled, len(scaled), wide(keys[end]))
                if scale < 0:
                    continue
                values[end] = _rank(knots[scale], ranks[scale], numbers[entry])
            elif keys[end] >> 60 == WORD and entry > row_starts[row] and row_keys[entry - 1] >> 32 == keys[end] >> 32:
                end += 1
                token = (row_keys[entry - 1] & 0xFFFFFFFF) * 1_000_003 + row_keys[entry]
                keys[end], values[end] = row_keys[entry] >> 32 << 32 | PAIR << 60 | token & 0xFFFFFFFF, 1.0
            end += 1
        starts[row + 1] = start + _sort_distinct(keys[start:end], values[start:end])


def new_samples() -> Vocabulary:
    """For each number: a sample of its values, how many it has had and how many strayed, and its usual range."""
    keys, uses = np.zeros(0, np.int64), np.zeros(0, np.float32)
    counts = np.zeros((0, 2), np.int32)
    return Vocabulary(keys, uses, values=np.zeros((0, SAMPLE)), counts=counts, ranges=np.zeros((0, 2)))


def sample_rows(samples: Vocabulary, rows: HashedBatch, rng: np.random.Generator) -> None:
    keys = entry_keys(rows)
    samples.note(rows.starts, keys, MAX_SCALES, rows.kinds == NUMBER)
    arrays = samples.arrays
    _sample(
        keys, rows.values, rng.random(len(keys)), samples.keys, arrays["values"], arrays["counts"], arrays["ranges"]
    )


@lean
def _sample(
    keys: Keys,
    numbers: NDArray[np.float64],
    draws: NDArray[np.float64],
    sampled: Keys,
    values: NDArray[np.float64],
    counts: NDArray[np.int32],
    ranges: NDArray[np.float64],
) -> None:
    for entry in range(len(keys)):
        row = find(sampled, len(sampled), keys[entry])
        if row < 0:
            continue
        if counts[row, SEEN] >= SAMPLE:
            stray = not ranges[row, 0] <= numbers[entry] <= ranges[row, 1]
            counts[row, STRAYS] = max(0, counts[row, STRAYS] + (1 if stray else -2))
            if counts[row, STRAYS] >= _STRAYS_OF_A_CHANGE:
                counts[row, SEEN] = counts[row, STRAYS] = 0
        seen = counts[row, SEEN]
        place = seen if seen < SAMPLE else int(draws[entry] * min(seen + 1, SAMPLE / _MIN_REPLACEMENT))
        # A run of strays stays out, or it would stretch the range that is to find it.
        if place < SAMPLE and counts[row, STRAYS] < _STRAYS_OF_A_CHANGE // 8:
            values[row, place] = numbers[entry]
        counts[row, SEEN] = min(seen + 1, 1 << 20)


def make_scales(samples: Vocabulary) -> Quantiles:
    sizes = np.maximum(np.minimum(samples.arrays["counts"][:, SEEN], SAMPLE), 1)
    ordered = np.sort(np.where(np.arange(SAMPLE) < sizes[:, None], samples.arrays["values"], np.inf))
    scales = Quantiles(samples.keys, np.empty((len(sizes), KNOTS)), np.empty((len(sizes), KNOTS), np.float32))
    _place_knots(ordered, sizes, scales.knots, scales.ranks)
    samples.arrays["ranges"] = scales.knots[:, :: KNOTS - 1].copy()
    return scales


@lean
def _place_knots(
    ordered: NDArray[np.float64], sizes: NDArray[np.int32], knots: NDArray[np.float64], ranks: NDArray[np.float32]
) -> None:
    for row in range(len(sizes)):
        for knot in range(KNOTS):
            knots[row, knot] = ordered[row, (2 * knot + 1) * sizes[row] // (2 * KNOTS)]
        for knot in range(KNOTS):
            halves = 0
            for other in knots[row]:
                halves += wide(other < knots[row, knot]) + wide(other <= knots[row, knot])
            ranks[row, knot] = halves / (2 * KNOTS)
