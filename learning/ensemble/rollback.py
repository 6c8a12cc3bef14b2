"""Earlier weights of the stacker, to go back to when much of what it has learned since is taken back.

Its Kalman steps cannot be undone one by one. Nor do corrections mend it: their records were predicted by models that
had learned the wrong labels, so they would teach it to distrust models that are right again.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Floats, Indices

MAX_CHECKPOINTS = 64
# What is known of each checkpoint: the serial of the next example, and the labels learned and taken back from there on.
SERIAL, LABELS, RETRACTED, CHECKPOINT_FIELDS = range(4)
_SPACING_LABELS, _MIN_RETRACTED, _VOID_SHARE = 100, 20, 1 / 3


class Checkpoints:
    """The weights every hundred labels or so, and ever more sparsely into the past."""

    def __init__(self, counts: Indices, weights: Floats) -> None:
        self.counts, self.weights = counts, weights  # [checkpoint, CHECKPOINT_FIELDS] and [checkpoint, input]

    def note(self, serial: int, weights: Floats, labels: int) -> None:
        """Call before the stacker learns so many new labels, the first of which has this serial."""
        if not len(self.counts) or self.counts[-1, LABELS] >= _SPACING_LABELS:
            if len(self.counts) == MAX_CHECKPOINTS:
                self._keep(np.r_[0 : MAX_CHECKPOINTS // 2 : 2, MAX_CHECKPOINTS // 2 : MAX_CHECKPOINTS])
            self.counts, self.weights = np.vstack((self.counts, (serial, 0, 0))), np.vstack((self.weights, weights))
        self.counts[:, LABELS] += labels

    def retract(self, serials: Sequence[int]) -> Floats | None:
        """Count labels as void. Returns the oldest weights since which a third of the labels are, if there are any."""
        counts = self.counts
        counts[:, RETRACTED] += len(serials) - np.searchsorted(sorted(serials), counts[:, SERIAL])
        void = np.flatnonzero(counts[:, RETRACTED] >= np.maximum(_VOID_SHARE * counts[:, LABELS], _MIN_RETRACTED))
        if not len(void):
            return None
        self._keep(np.arange(void[0] + 1))
        return self.weights[-1].copy()

    def _keep(self, places: NDArray[np.integer]) -> None:
        self.counts, self.weights = self.counts[places], self.weights[places]
