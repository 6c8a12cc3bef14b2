"""Concept similarity, section 3.1."""

from collections.abc import Iterable

from ...errors import RefusedError
from .members import Member, Model
from .records import Record


def concept_similarity(first: Model, second: Model, sample: Iterable[Record]) -> float:
    """From -1, if two models answer every record differently, to 1, if they always agree (section 3.1).

    >>> from collstream import NaiveBayes, sea
    >>> narrow, wide = NaiveBayes(), NaiveBayes()
    >>> for model, concept in (narrow, 2), (wide, 3):
    ...     for x, y in sea(1000, concepts=[concept]):
    ...         model.learn_one(x, y)
    >>> round(concept_similarity(narrow, wide, (x for x, _ in sea(1000, seed=1))), 1)
    0.5
    """
    one, other = Member(first), Member(second)
    scores = [1 if one.answer(x) == other.answer(x) else -1 for x in sample]
    if not scores:
        raise RefusedError("arguments", "the sample holds no record")
    return sum(scores) / len(scores)
