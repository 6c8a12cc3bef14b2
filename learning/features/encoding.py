"""From a ranked record to the inputs of the linear models, and to its regions.

A number gives two inputs: a one-hot bin, and its normal score (the probit of its rank). A category, word or word pair
gives one.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Indices, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc
from .hashing import CATEGORY, NUMBER, WORD
from .keys import BIAS_KEY, WORD_PAIR, bin_key, bin_of, grid_key, kind_of, unbinned
from .quantiles import Sparse

INPUT_BINS = 8
# The values of inputs. A larger one learns sooner. A word's falls with the length of its text.
BIAS, SCORE_SIZE, BIN_SIZE, CATEGORY_SIZE, TEXT_SIZE, PAIR_SHARE = 2.0, 1.25, 0.5, 1.0, 2.7, 0.6
_STEPS = 1024
_PROBITS = np.array([NormalDist().inv_cdf(0.01 + 0.98 * step / _STEPS) for step in range(_STEPS + 1)], np.float32)


class Regions(NamedTuple):
    """Record i lies in the regions `keys[starts[i] : starts[i + 1]]`."""

    starts: Indices
    keys: Keys


@helper_kernel
def _normal_score(rank: float) -> float:
    return SCORE_SIZE * _PROBITS[int(rank * _STEPS + 0.5)]


def make_inputs(ranked: Sparse) -> Sparse:
    """Each record's inputs: the bias, each number's bin and normal score, then the categories, words and pairs."""
    size = len(ranked.starts) + 2 * len(ranked.keys)
    inputs = Sparse(np.zeros_like(ranked.starts), np.empty(size, np.int64), np.empty(size, np.float32))
    _make_inputs(ranked, inputs)
    return inputs.trimmed()


@kernel_no_alloc
def _make_inputs(ranked: Sparse, inputs: Sparse) -> None:
    starts, keys, values = inputs
    end = 0
    for row in range(len(starts) - 1):
        keys[end], values[end] = BIAS_KEY, BIAS
        end += 1
        word_size = 0.0
        for entry in range(ranked.starts[row], ranked.starts[row + 1]):
            key = ranked.keys[entry]
            kind = kind_of(key)
            if kind == NUMBER:
                if key <= BIAS_KEY:
                    continue
                keys[end], values[end] = bin_key(key, ranked.values[entry], as_int64(INPUT_BINS)), BIN_SIZE
                end += 1
                value = _normal_score(ranked.values[entry])
            elif kind == CATEGORY:
                value = CATEGORY_SIZE
            else:
                word_size = word_size or TEXT_SIZE / (ranked.starts[row + 1] - entry) ** 0.25
                value = word_size if kind == WORD else PAIR_SHARE * word_size
            keys[end], values[end] = key, value
            end += 1
        starts[row + 1] = end


def make_regions(ranked: Sparse, bins: int, max_regions: int, grid: bool) -> Regions:
    """Up to `max_regions` for each record, words last. With a grid, the record's cell follows them."""
    regions = Regions(np.zeros_like(ranked.starts), np.empty(len(ranked.keys) + len(ranked.starts), np.int64))
    _make_regions(ranked, bins, max_regions, grid, regions)
    return Regions(regions.starts, regions.keys[: regions.starts[-1]])


@kernel_no_alloc
def _make_regions(ranked: Sparse, bins: int, max_regions: int, grid: bool, regions: Regions) -> None:
    starts, keys = regions
    end = 0
    for row in range(len(starts) - 1):
        for entry in range(ranked.starts[row], min(ranked.starts[row + 1], ranked.starts[row] + max_regions)):
            key = ranked.keys[entry]
            keys[end] = bin_key(key, ranked.values[entry], bins) if kind_of(key) == NUMBER else key
            end += kind_of(key) != WORD_PAIR
        if grid:
            keys[end] = grid_key(keys[starts[row] : end])
            end += 1
        starts[row + 1] = end


@helper_kernel
def region_inputs(key: int, bins: int) -> tuple[int, float, int, float]:
    """The two inputs, each as key and value, of a typical record in a region. Only a number has a second."""
    if kind_of(key) != NUMBER:
        return key, TEXT_SIZE / 2 if kind_of(key) == WORD else CATEGORY_SIZE, -1, 0.0
    rank, number = min((bin_of(key) + 0.5) / bins, 1.0), unbinned(key)
    return bin_key(number, rank, as_int64(INPUT_BINS)), BIN_SIZE, number, _normal_score(rank)
