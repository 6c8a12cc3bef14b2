"""A partition's own quantiles, for the time before the fleet has published any.

Without them a history that is fed at once, ahead of the first checkpoint, would teach its devices no numbers.
"""

from collections.abc import Iterable

import numpy as np

from .hashing import HashedBatch
from .quantiles import NO_QUANTILES, Sparse, make_quantiles, new_samples, rank_rows, sample_rows

_SAMPLED_LABELS = 128


class FirstQuantiles:
    """Quantiles of the first labelled records that a partition sees. They are not stored."""

    def __init__(self) -> None:
        self.quantiles, self._samples, self._labels = NO_QUANTILES, new_samples(), 0

    def rank(self, rows: HashedBatch, labelled: Iterable[int]) -> Sparse:
        """Rank a batch, learning from its `labelled` rows.

        The quantiles are made anew whenever the labels have doubled, so batching makes no difference.
        """
        parts, start = [], 0
        for event in labelled:
            if self._labels == _SAMPLED_LABELS:
                break
            self._labels += 1
            sample_rows(self._samples, _between(rows, event, event + 1), np.random.default_rng(0))
            if self._labels.bit_count() == 1:
                parts.append(rank_rows(_between(rows, start, event), self.quantiles))
                self.quantiles, start = make_quantiles(self._samples), event
        parts.append(rank_rows(_between(rows, start, rows.size), self.quantiles))
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        return Sparse(starts, np.concatenate([p.keys for p in parts]), np.concatenate([p.values for p in parts]))


def _between(rows: HashedBatch, start: int, end: int) -> HashedBatch:
    part = slice(rows.starts[start], rows.starts[end])
    return HashedBatch(
        rows.starts[start : end + 1] - part.start,
        rows.names[part],
        rows.tokens[part],
        rows.kinds[part],
        rows.values[part],
    )
