"""The 64-bit keys that name a model's inputs and a device's regions. No other module knows their bits.

    kind (4 bits) | hash of the feature's name (28 bits) | bin, or hash of the category or word (32 bits)

So in sorted order numbers come first and words last, and the keys of one feature are neighbours. The plain functions
work in kernels, on Python's integers and on whole arrays.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc, kernel_or_python
from .hashing import NUMBER, HashedBatch

# After numbers, categories and words comes one more kind. Among inputs it is two words that are neighbours among a
# text's distinct ones, and among regions a cell of the grid.
WORD_PAIR = GRID_CELL = 3
UNBINNED = 255  # In place of a bin: the number itself.
BIAS_KEY = 0xFFFF  # The input that every record has. No feature's key is as low.
_KIND_SHIFT, _NAME_SHIFT, _NAME_MASK, _VALUE_MASK = 60, 32, 0xFFFFFFF, 0xFFFFFFFF


@kernel_or_python
def make_key(kind: Any, name_hash: Any, value: Any) -> Any:
    """`value` is a number's bin, or the hash of a category or word."""
    return kind << _KIND_SHIFT | (name_hash & _NAME_MASK) << _NAME_SHIFT | value


def entry_keys(rows: HashedBatch) -> Keys:
    """The key of each entry of a batch. Numbers are unbinned."""
    _write_keys(rows.kinds, rows.names, rows.tokens, keys := np.empty(len(rows.kinds), np.int64))
    return keys


@kernel_no_alloc
def _write_keys(kinds: Bytes, names: NDArray[np.uint32], tokens: NDArray[np.uint32], keys: Keys) -> None:
    for entry in range(len(keys)):
        value = UNBINNED if kinds[entry] == NUMBER else as_int64(tokens[entry])
        keys[entry] = make_key(as_int64(kinds[entry]), as_int64(names[entry]), value)


@kernel_or_python
def kind_of(key: Any) -> Any:
    return key >> _KIND_SHIFT


@kernel_or_python
def feature_of(key: Any) -> Any:
    """What the keys of one feature have in common: its kind and name."""
    return key >> _NAME_SHIFT


@kernel_or_python
def bin_of(key: Any) -> Any:
    """The bin in a number's key, or UNBINNED."""
    return key & UNBINNED


@kernel_or_python
def unbinned(key: Any) -> Any:
    """The key of a number itself, from that of one of its bins."""
    return key | UNBINNED


@helper_kernel
def bin_key(key: int, rank: float, bins: int) -> int:
    """The key of the equal-frequency bin that a rank falls in, from the number's unbinned key."""
    return key - UNBINNED + min(int(rank * bins), bins - 1)


@helper_kernel
def pair_key(first: int, second: int) -> int:
    """The key of a bigram, from those of its two words."""
    token = (first & _VALUE_MASK) * 1_000_003 + second
    return second & ~_VALUE_MASK | WORD_PAIR << _KIND_SHIFT | token & _VALUE_MASK


@kernel_no_alloc
def grid_key(regions: Keys) -> int:
    """The key of the one cell in which these regions meet, whatever their order (Coll-Stream's Figure 2)."""
    mixed = np.uint64(0)
    for key in regions:
        bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
        mixed += (bits ^ bits >> np.uint64(29)) * (bits | np.uint64(1))
    return GRID_CELL << _KIND_SHIFT | int(np.int64(mixed >> np.uint64(_NAME_SHIFT)))
