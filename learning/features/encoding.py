"""From a ranked record to the inputs of linear models, and to its regions."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, lean
from ..ensemble.selection import grid_key
from .hashing import CATEGORY, NUMBER, WORD
from .quantiles import PAIR, SLOPE, Sparse

BIAS_KEY, BINS = 0xFFFF, 8  # No feature's key is as low.
# A larger input learns sooner. A word's size falls with the length of its text.
BIAS, SLOPE_SIZE, BIN_SIZE, CATEGORY_SIZE, TEXT_SIZE, PAIR_SHARE = 2.0, 1.25, 0.5, 1.0, 2.7, 0.6
_STEPS = 1024
_PROBITS = np.array([NormalDist().inv_cdf(0.01 + 0.98 * step / _STEPS) for step in range(_STEPS + 1)], np.float32)


@lean
def slope_input(rank: float) -> float:
    return SLOPE_SIZE * _PROBITS[int(rank * _STEPS + 0.5)]


@lean
def bin_key(key: int, rank: float, bins: int) -> int:
    return key - SLOPE + min(int(rank * bins), bins - 1)


def make_inputs(ranked: Sparse) -> Sparse:
    """A bias, then for each number its bin and its normal score, then the categories, words and pairs."""
    size = len(ranked.starts) + 2 * len(ranked.keys)
    inputs = Sparse(np.zeros_like(ranked.starts), np.empty(size, np.int64), np.empty(size, np.float32))
    _make_inputs(*ranked, *inputs)
    return Sparse(inputs.starts, inputs.keys[: inputs.starts[-1]], inputs.values[: inputs.starts[-1]])


@lean
def _make_inputs(
    row_starts: NDArray[np.int64],
    row_keys: Keys,
    ranks: NDArray[np.float32],
    starts: NDArray[np.int64],
    keys: Keys,
    values: NDArray[np.float32],
) -> None:
    end = 0
    for row in range(len(starts) - 1):
        keys[end], values[end] = BIAS_KEY, BIAS
        end += 1
        word_size = 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            key = row_keys[entry]
            if key >> 60 == NUMBER:
                if key <= BIAS_KEY:
                    continue
                keys[end], values[end] = bin_key(key, ranks[entry], BINS), BIN_SIZE
                end += 1
                value = slope_input(ranks[entry])
            elif key >> 60 == CATEGORY:
                value = CATEGORY_SIZE
            else:
                word_size = word_size or TEXT_SIZE / (row_starts[row + 1] - entry) ** 0.25
                value = word_size if key >> 60 == WORD else PAIR_SHARE * word_size
            keys[end], values[end] = key, value
            end += 1
        starts[row + 1] = end


def make_regions(ranked: Sparse, bins: int, most: int, grid: bool) -> tuple[NDArray[np.int64], Keys]:
    """Up to `most` for each record, words last. With a grid, its cell follows them."""
    starts, keys = np.zeros_like(ranked.starts), np.empty(len(ranked.keys) + len(ranked.starts), np.int64)
    _make_regions(*ranked, bins, most, grid, starts, keys)
    return starts, keys[: starts[-1]]


@lean
def _make_regions(
    row_starts: NDArray[np.int64],
    row_keys: Keys,
    ranks: NDArray[np.float32],
    bins: int,
    most: int,
    grid: bool,
    starts: NDArray[np.int64],
    keys: Keys,
) -> None:
    end = 0
    for row in range(len(starts) - 1):
        for entry in range(row_starts[row], min(row_starts[row + 1], row_starts[row] + most)):
            key = row_keys[entry]
            keys[end] = bin_key(key, ranks[entry], bins) if key >> 60 == NUMBER else key
            end += key >> 60 != PAIR
        if grid:
            keys[end] = grid_key(keys[starts[row] : end])
            end += 1
        starts[row + 1] = end


@lean
def region_inputs(key: int, bins: int) -> tuple[int, float, int, float]:
    """The two inputs, key and value, of a typical record in a region. Only a number has a second."""
    if key >> 60 != NUMBER:
        return key, TEXT_SIZE / 2 if key >> 60 == WORD else CATEGORY_SIZE, -1, 0.0
    rank, own_key = min(((key & SLOPE) + 0.5) / bins, 1.0), key | SLOPE
    return bin_key(own_key, rank, BINS), BIN_SIZE, own_key, slope_input(rank)
