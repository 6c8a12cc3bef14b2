"""Whether a device's past says anything about its next reading.

Where it does not, a number's distance from usual is only a noisy copy of the number. A model cannot tell which of the
two is the cause, and one that took the copy would miss a device that is faulty from its first record.
"""

import numpy as np

from ..compiled.arrays import Doubles
from ..history.derived import AGE, CHANGE, MAX_TRACKED_NUMBERS, DerivedBatch
from ..iusds.weighted_sample import TrainingSet
from .boosting.columns import FIRST_DERIVED, FIRST_OF_RECORD, MISSING, OWN, Columns, column_keys

_MIN_PAIRS, _STANDARD_ERRORS = 200, 4.0


def are_independent(data: TrainingSet) -> bool:
    """Whether every number that varies is shown to have no lag-1 autocorrelation, in its value or in its size.

    Devices are pooled, so those that differ in level or spread count as autocorrelated too.
    """
    names = np.array(sorted(data.tracked_names()), np.int64)
    if not 0 < len(names) <= 2 * MAX_TRACKED_NUMBERS:
        return False
    keys = column_keys(OWN, names), column_keys(FIRST_DERIVED + CHANGE, names), column_keys(FIRST_OF_RECORD + AGE, 0)
    matrix = Columns(np.concatenate(keys)).gather(data.rows, DerivedBatch.of(data.derived))[:, :-1]
    matrix, tested = matrix[matrix[:, -1] > 0], False
    for values, changes in zip(matrix.T, matrix.T[len(names) : -1], strict=False):
        known = (abs(values) < 1e30) & (changes > MISSING) & (abs(changes) < 1e30)
        if changes[known].any():
            if known.sum() < _MIN_PAIRS or _are_correlated(values[known], values[known] - changes[known]):
                return False
            tested = True
    return tested


def _are_correlated(values: Doubles, previous: Doubles) -> bool:
    centre = np.median(values)
    pairs = np.arcsinh((np.array([values, previous]) - centre) / (abs(values - centre).mean() + 1e-30))
    for pair in (pairs, abs(pairs)):
        first, second = pair - pair.mean(axis=1, keepdims=True)
        if len(values) * (first @ second) ** 2 > _STANDARD_ERRORS**2 * (first @ first) * (second @ second):
            return True
    return False
