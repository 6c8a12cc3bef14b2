"""Selecting and joining the rows of hashed batches."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .hashing import HashedBatch


def select_rows(batch: HashedBatch, rows: NDArray[np.int64]) -> HashedBatch:
    sizes = np.diff(batch.starts)[rows]
    starts = np.concatenate(([0], sizes.cumsum()))
    entries = np.repeat(batch.starts[rows] - starts[:-1], sizes) + np.arange(starts[-1])
    return HashedBatch(starts, batch.names[entries], batch.tokens[entries], batch.kinds[entries], batch.values[entries])


def concatenate(batches: Sequence[HashedBatch]) -> HashedBatch:
    if len(batches) == 1:
        return batches[0]
    starts = np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)]).cumsum()
    return HashedBatch(starts, *map(np.concatenate, zip(*(batch[1:] for batch in batches), strict=True)))


def select_entries(batch: HashedBatch, kept: NDArray[np.bool_]) -> HashedBatch:
    """The same rows, with only some of their entries."""
    starts = np.concatenate(([0], kept.cumsum()))[batch.starts]
    return HashedBatch._make([starts, *(column[kept] for column in batch[1:])])
