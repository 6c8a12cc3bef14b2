"""How well probabilities rank a class's records above the others: the precision-recall curve, and its average."""

import numpy as np
from numpy.typing import NDArray

_STEPS = 10**6  # Predictions have six decimals, so a count for each value is exact, in bounded memory.


class Ranking:
    def __init__(self) -> None:
        self._records, self._cases = np.zeros((2, _STEPS + 1), np.uint32)

    def add(self, probabilities: NDArray[np.float64], happened: NDArray[np.bool_]) -> None:
        steps = np.rint(probabilities.clip(0, 1) * _STEPS).astype(np.int64)
        np.add.at(self._records, steps, np.uint32(1))
        np.add.at(self._cases, steps[happened], np.uint32(1))

    def curve(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The recall and the precision at each probability that was given, from the highest down."""
        given = np.flatnonzero(self._records)[::-1]
        found = self._cases[given].cumsum()
        return found / found.max(initial=1), found / self._records[given].cumsum()

    def average_precision(self) -> float | None:
        recalls, precisions = self.curve()
        return float(np.diff(recalls, prepend=0) @ precisions) if recalls.any() else None
