"""The two baselines of the Coll-Stream paper (section 5.2) that are not plain naive Bayes."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from river.tree import HoeffdingAdaptiveTreeClassifier


class MajVote:
    """Each model of the pool votes with its accuracy over the window."""

    def __init__(self, pool: Sequence[Any], window: int) -> None:
        self._pool = [(model, deque([False] * window, maxlen=window)) for model in pool]
        self._right = [0] * len(pool)

    def predict_one(self, x: dict[str, Any]) -> bool:
        votes = defaultdict[bool, int](int)
        for (model, _), right in zip(self._pool, self._right, strict=True):
            votes[model.predict_one(x)] += right
        return max(votes, key=votes.__getitem__)

    def learn_one(self, x: dict[str, Any], y: bool) -> None:
        for at, (model, hits) in enumerate(self._pool):
            hit = model.predict_one(x) == y
            self._right[at] += hit - hits[0]
            hits.append(hit)


class AdaHoeffNB:
    """River's Hoeffding adaptive tree. It must be told of each absent word too, so it gets a short list of words."""

    def __init__(self, words: Sequence[str], seed: int) -> None:
        self._words = words
        self._tree = HoeffdingAdaptiveTreeClassifier(
            bootstrap_sampling=False, nominal_attributes=list(words), seed=seed
        )

    def _dense(self, x: dict[str, Any]) -> dict[str, Any]:
        present = set(x.get("text", "").split())
        return {word: word in present for word in self._words} or x

    def predict_one(self, x: dict[str, Any]) -> Any:
        return self._tree.predict_one(self._dense(x))

    def learn_one(self, x: dict[str, Any], y: bool) -> None:
        self._tree.learn_one(self._dense(x), y)
