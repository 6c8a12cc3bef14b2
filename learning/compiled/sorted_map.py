"""A map from sorted keys to rows of an array: the kernels' dictionary. It is its own stored form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices, Keys
from .jit import helper_kernel, kernel_no_alloc, select


@kernel_no_alloc
def find(keys: Keys, used: Any, key: int) -> int:
    """The row of `key` among the first `used`, or -1, by a binary search without branches."""
    row = 0
    while used > 1:
        half = used >> 1
        row = select(keys[np.uint64(row + half)] <= key, row + half, row)
        used -= half
    return select(keys[np.uint64(row)] == key, row, -1) if used else -1


@helper_kernel
def find_rows(keys: Keys, used: Any, wanted: Keys, rows: Indices) -> None:
    """Write the row of each of `wanted`, or -1. The searches go in step, so that they use vector instructions."""
    for at in range(len(wanted)):
        rows[at] = 0 if used else -1
    left = used
    while left > 1:
        half = left >> 1
        for at in range(len(wanted)):
            rows[at] = select(keys[np.uint64(rows[at] + half)] <= wanted[at], rows[at] + half, rows[at])
        left -= half
    for at in range(len(wanted) if used else 0):
        rows[at] = select(keys[np.uint64(rows[at])] == wanted[at], rows[at], -1)


@kernel_no_alloc
def count_missing(keys: Keys, used: int, wanted: Keys) -> int:
    """How many of `wanted` have no row."""
    missing = 0
    for key in wanted:
        missing += find(keys, used, key) < 0
    return missing


@helper_kernel
def move_row(keys: Keys, rows: NDArray[Any], source: int, target: int) -> None:
    keys[target] = keys[source]
    for column in range(rows.shape[1]):
        rows[target, column] = rows[source, column]


@kernel_no_alloc
def merge(keys: Keys, rows: NDArray[Any], used: int, wanted: Keys) -> int:
    """Insert a row of zeros for each new key of `wanted` (sorted, distinct). There must be room. Returns `used`."""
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
