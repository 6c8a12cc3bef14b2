"""Feature relevance from a base model's counts (section 4.2.2)."""

from ...learning.compiled.arrays import Doubles
from ...learning.compiled.jit import kernel
from ...learning.ensemble.relevance import cell_relevance


@kernel
def relevance(counts: Doubles, measure: int) -> float:
    """The information gain or chi-squared of a contingency table, `counts[value, class]`."""
    with_value, in_class, total, score = counts.sum(axis=1), counts.sum(axis=0), counts.sum(), 0.0
    for value in range(counts.shape[0]):
        for label in range(counts.shape[1]):
            score += cell_relevance(counts[value, label], with_value[value], in_class[label], total, measure)
    return max(score, 0.0)
