"""How much a feature says about the class (section 4.2.2), from a table of counts: its values by the classes."""

import math

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel

MEASURES = ("none", "information_gain", "chi_squared")
NONE, INFORMATION_GAIN, CHI_SQUARED = range(3)


@kernel
def relevance(counts: NDArray[np.float64], measure: int) -> float:
    """Information gain in bits, which is also mutual information; or chi-squared divided by the number of records.

    The division keeps one threshold meaningful while a window fills.
    """
    values, classes = counts.shape
    total = score = 0.0
    for value in range(values):
        for label in range(classes):
            total += counts[value, label]
    for label in range(classes):
        in_class = 0.0
        for value in range(values):
            in_class += counts[value, label]
        for value in range(values):
            with_value = 0.0
            for other in range(classes):
                with_value += counts[value, other]
            found, expected = counts[value, label], with_value * in_class / total
            if measure == CHI_SQUARED and expected > 0:
                score += (found - expected) ** 2 / expected
            elif measure == INFORMATION_GAIN and found > 0:
                score += found * math.log2(found / expected)
    return max(score / total, 0.0) if total > 0 else 0.0
