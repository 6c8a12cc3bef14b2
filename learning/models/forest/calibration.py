"""From the trees' votes to real probabilities.

Averaged trees are too timid where classes are easy to tell apart and too bold where they are not, and they saw
balanced rows. Each row's votes from the trees that were grown without it show by how much.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.jit import kernel

MIN_POWER, MAX_POWER, MIN_SCALE = 0.3, 3.0, 1e-12
_DOUBT = 0.002  # Spread over the classes, so that none is ever ruled out.
_ROUNDS, _POWER_INERTIA = 6, 10.0


class Calibration(NamedTuple):
    """A class's probability is in proportion to its scale, times its share of the votes to the power."""

    power: float
    scales: NDArray[np.float64]

    def apply(self, votes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn votes into probabilities, in place."""
        _apply(votes, self.power, self.scales)
        return votes


@kernel
def _apply(votes: NDArray[np.float32], power: float, scales: NDArray[np.float64]) -> None:
    for row in votes:
        cast, total = 1e-9, 0.0
        for label in range(len(row)):
            cast += row[label]
        for label in range(len(row)):
            row[label] = scales[label] * (row[label] / cast + _DOUBT / len(row)) ** power
            total += row[label]
        for label in range(len(row)):
            row[label] /= total


def calibrate(votes: NDArray[np.float64], labels: NDArray[np.int32], prior: NDArray[np.float64]) -> Calibration:
    """Fit the power and scales to the rows' labels, by Newton's method and iterative scaling; then move to `prior`."""
    seen = (np.bincount(labels, minlength=len(prior)) + 0.5) / len(labels)
    judged = votes.any(axis=1)
    votes, labels = votes[judged].T.copy(), labels[judged]
    evidence = np.log((votes / votes.sum(axis=0) + _DOUBT / len(prior)) / seen[:, None])
    counts, right = np.bincount(labels, minlength=len(prior)), evidence[labels, np.arange(len(labels))].sum()
    power, weights = 1.0, seen.copy()
    for _ in range(_ROUNDS):
        chances = weights[:, None] * np.exp(power * evidence)
        chances /= chances.sum(axis=0)
        expected = (chances * evidence).sum(axis=0)
        slope = right - expected.sum() - _POWER_INERTIA * (power - 1)
        curvature = (chances * evidence**2).sum() - (expected**2).sum() + _POWER_INERTIA
        power = float(np.clip(power + np.clip(slope / curvature, -0.5, 0.5), MIN_POWER, MAX_POWER))
        weights *= (counts + 2) / (chances.sum(axis=1) + 2)
    scales = weights * prior / seen ** (power + 1)
    return Calibration(power, (scales / scales.max()).clip(MIN_SCALE))
