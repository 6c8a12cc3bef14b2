"""Rows under sorted keys: the dictionary of the kernels. It is its own stored form, and has no order to corrupt."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from .jit import compiled

Keys = NDArray[np.int64]
# Widens a whole number in a kernel, or numba would compile the callee once for each width and each constant.
wide = cast(Callable[[Any], int], np.int64)
lowest_bit = cast(Callable[[Any], int], trailing_zeros)

# For kernels that allocate nothing: without reference counts, passing and slicing arrays is free.
lean = compiled(_nrt=False)


@lean
def find(keys: Keys, used: Any, key: int) -> int:
    """The row of `key` among the first `used`, or -1."""
    row = 0
    while used > 1:
        half = used >> 1
        row += half * (keys[np.uint64(row + half)] <= key)
        used -= half
    return row if used and keys[np.uint64(row)] == key else -1


@lean
def count_missing(keys: Keys, used: int, wanted: Keys) -> int:
    missing = 0
    for key in wanted:
        missing += find(keys, used, key) < 0
    return missing


@lean
def move_row(keys: Keys, rows: NDArray[Any], source: int, target: int) -> None:
    keys[target] = keys[source]
    for column in range(rows.shape[1]):
        rows[target, column] = rows[source, column]


@lean
def merge(keys: Keys, rows: NDArray[Any], used: int, wanted: Keys) -> int:
    """Give a row of zeros to each of `wanted` (sorted, distinct) that has none. There must be room. Returns `used`."""
    total = used + count_missing(keys, used, wanted)
    source, target, next_wanted = used - 1, total - 1, len(wanted) - 1
    while target > source:
        if source >= 0 and keys[source] >= wanted[next_wanted]:
            next_wanted -= keys[source] == wanted[next_wanted]
            move_row(keys, rows, source, target)
            source -= 1
        else:
            keys[target] = wanted[next_wanted]
            for column in range(rows.shape[1]):
                rows[target, column] = 0
            next_wanted -= 1
        target -= 1
    return total
