"""The features that a forest looks at, each reduced to one byte for a record."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.jit import kernel
from ...features.hashing import NUMBER, HashedBatch

MAX_NUMBERS, MAX_TOKENS, MAX_CUTS = 1024, 256, 62
# What fewer rows share, a serial number for one, would only name those rows.
_MIN_TOKEN_ROWS = 3
# A slowly wandering sensor seldom follows the order of arrival this closely.
_CLOCK_CORRELATION, _MIN_CLOCK_ROWS = 0.95, 8
_LARGEST_CUT = 1e307  # Leaves room to add two.
# Two numbers in one, since sorting those is far quicker than sorting pairs.
_KEY_SHIFT, _ENTRY_MASK, _MAX_LABELS = np.uint64(32), np.uint64(0xFFFFFFFF), 1 << 24


class _Lookup(NamedTuple):
    buckets: NDArray[np.int16]  # A hash table of columns by key, with linear probing. -1 is empty.
    keys: NDArray[np.uint32]
    cut_starts: NDArray[np.int64]
    cuts: NDArray[np.float64]


class Columns:
    """The binning of a forest's features.

    Column c is the feature `keys[c]`. Its code is 0 when absent, or else one more than the cuts below its value.

    A category or word has no cuts. Cuts lie at quantiles, so units, offsets and absurd values change no code.
    """

    def __init__(self, keys: NDArray[np.uint32], cut_counts: NDArray[np.uint8], cuts: NDArray[np.float64]) -> None:
        self.keys, self.cut_counts, self.cuts = keys, cut_counts, cuts
        cut_starts = np.concatenate(([0], cut_counts.cumsum(dtype=np.int64)))
        buckets = [-1] * (8 << len(keys).bit_length())
        for column, key in enumerate(keys.tolist()):
            while buckets[key % len(buckets)] >= 0:
                key += 1
            buckets[key % len(buckets)] = column
        self._lookup = _Lookup(np.array(buckets, np.int16), keys, cut_starts, cuts)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._lookup)

    def code(self, rows: HashedBatch) -> NDArray[np.uint8]:
        """The codes, as [row, column]. There is always a column, since a leaf reads column 0."""
        codes = np.zeros((rows.size, max(1, len(self.keys))), np.uint8)
        _code(rows.starts, rows.tokens, rows.values, self._lookup, codes)
        return codes


@kernel
def _code(
    starts: NDArray[np.int64],
    tokens: NDArray[np.uint32],
    values: NDArray[np.float64],
    lookup: _Lookup,
    codes: NDArray[np.uint8],
) -> None:
    buckets, keys, cut_starts, cuts = lookup
    mask = len(buckets) - 1
    for row in range(len(codes)):
        for entry in range(starts[row], starts[row + 1]):
            bucket = tokens[entry] & mask
            while buckets[bucket] >= 0 and keys[buckets[bucket]] != tokens[entry]:
                bucket = (bucket + 1) & mask
            column = buckets[bucket]
            if column >= 0:
                # Counting is vectorised, and so beats a binary search of so few.
                own, value, below = cuts[cut_starts[column] : cut_starts[column + 1]], values[entry], 0
                for at in range(len(own)):
                    below += own[at] < value
                codes[row, column] = below + 1


def choose_columns(rows: HashedBatch, labels: NDArray[np.int32], prior: NDArray[np.float64]) -> Columns:
    """The commonest numbers that are no clocks, and the most telling categories and words.

    Rows are in their order of arrival; `prior` is each class's real share.
    """
    entry_labels = np.repeat(labels, np.diff(rows.starts))
    numbers, others = np.flatnonzero(rows.kinds == NUMBER), np.flatnonzero(rows.kinds != NUMBER)
    cuts: dict[int, NDArray[np.float64]] = {}
    for entries in commonest(rows.tokens, numbers, MAX_NUMBERS):
        values = rows.values[entries]
        order = np.argsort(values)
        if not is_clock(values, order, entry_labels[entries], prior):
            cuts[int(rows.tokens[entries[0]])] = _cuts(values[order])
    for token in most_telling(rows.tokens[others], entry_labels[others], np.bincount(labels), MAX_TOKENS).tolist():
        cuts.setdefault(token, np.empty(0))
    counts = np.array([len(own) for own in cuts.values()], np.uint8)
    return Columns(np.array(list(cuts), np.uint32), counts, np.concatenate([np.empty(0), *cuts.values()]))


def commonest(keys: NDArray[np.uint32], entries: NDArray[np.int64], most: int) -> list[NDArray[np.int64]]:
    """Group `entries` by their key, each group in order, and give the largest groups."""
    packed = np.sort(keys[entries].astype(np.uint64) << _KEY_SHIFT | entries.astype(np.uint64))
    grouped = (packed & _ENTRY_MASK).astype(np.int64)
    edges = np.flatnonzero(np.diff(keys[grouped].astype(np.int64), prepend=-1, append=-1))
    return [grouped[edges[at] : edges[at + 1]] for at in np.argsort(-np.diff(edges), kind="stable")[:most]]


def most_telling(
    tokens: NDArray[np.uint32], labels: NDArray[np.int32], class_rows: NDArray[np.int64], most: int
) -> NDArray[np.uint32]:
    """The tokens whose occurrences depend most on the class, by chi-squared. Each occurrence comes with its label."""
    pairs, counts = np.unique(tokens.astype(np.int64) * _MAX_LABELS + labels, return_counts=True)
    distinct, token_of = np.unique(pairs // _MAX_LABELS, return_inverse=True)
    totals = np.bincount(token_of, counts)
    expected = totals[token_of] * class_rows[pairs % _MAX_LABELS] / class_rows.sum()
    # The root favours common tokens, which may matter only together with another feature.
    scores = np.bincount(token_of, counts**2 / expected) - totals + np.sqrt(totals)
    common = np.flatnonzero(totals >= _MIN_TOKEN_ROWS)
    return distinct[common[np.argsort(-scores[common], kind="stable")[:most]]].astype(np.uint32)


def _cuts(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    """Cuts at quantiles, halfway between neighbouring values, so that none is a record's value."""
    steps = np.flatnonzero(ordered[1:] > ordered[:-1])
    if len(steps) > MAX_CUTS:
        quantiles = np.arange(1, MAX_CUTS + 1) * len(ordered) // (MAX_CUTS + 1)
        steps = steps[np.unique(np.searchsorted(steps, quantiles).clip(max=len(steps) - 1))]
    return (ordered[steps] / 2 + ordered[steps + 1] / 2).clip(-_LARGEST_CUT, _LARGEST_CUT)


def is_clock(
    values: NDArray[np.float64], order: NDArray[np.int64], labels: NDArray[np.int32], prior: NDArray[np.float64]
) -> bool:
    """Whether a number just follows the order of arrival. Trees would learn from it that old rows are rare ones.

    The correlation is taken within each class, since labels may arrive sorted by class, and the common classes
    decide, since a reading may well climb all through one fault.
    """
    ordered, ranks = values[order], np.empty(len(values))
    ranks[order] = np.cumsum(np.concatenate(([0], ordered[1:] > ordered[:-1])))
    sizes = np.bincount(labels, minlength=len(prior))

    def total(terms: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(labels, terms, len(prior)).astype(np.float64)

    ranks -= (total(ranks) / sizes.clip(1))[labels]
    arrivals = np.arange(len(values), dtype=np.float64)
    arrivals -= (total(arrivals) / sizes.clip(1))[labels]
    correlations = total(ranks * arrivals) / np.sqrt(total(ranks**2) * total(arrivals**2)).clip(1e-9)
    weights = prior * (sizes >= _MIN_CLOCK_ROWS)
    return bool(abs(correlations @ weights) > _CLOCK_CORRELATION * weights.sum())
