"""The two baselines of the Coll-Stream paper (section 5.2) that are not plain naive Bayes."""

import zlib
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from river.tree import HoeffdingAdaptiveTreeClassifier
from river.tree.splitter.nominal_splitter_classif import NominalSplitterClassif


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


class _Smoothed(NominalSplitterClassif):
    """With Laplace's correction. River's leaves skip a likelihood of 0, which favours the class that it rules out."""

    def cond_proba(self, att_val: int, target_val: bool) -> float:
        counts = self._att_dist_per_class[target_val]
        return (counts.get(att_val, 0) + 1) / (sum(counts.values()) + max(len(self._att_values), 2))


class AdaHoeffNB:
    """River's Hoeffding adaptive tree. It must be told of each absent word too, so it gets a short list of words."""

    def __init__(self, numeric: bool, words: Sequence[str], seed: int) -> None:
        self._numeric, self._words = numeric, words
        splitter = None if numeric else _Smoothed()
        self._tree = HoeffdingAdaptiveTreeClassifier(bootstrap_sampling=False, splitter=splitter, seed=seed)

    def _coded(self, x: dict[str, Any]) -> dict[str, Any]:
        """As numbers, since only those reach a splitter of one's own."""
        if self._words:
            present = set(x.get("text", "").split())
            return {word: word in present for word in self._words}
        return x if self._numeric else {name: zlib.crc32(value.encode()) for name, value in x.items()}

    def predict_one(self, x: dict[str, Any]) -> Any:
        return self._tree.predict_one(self._coded(x))

    def learn_one(self, x: dict[str, Any], y: bool) -> None:
        self._tree.learn_one(self._coded(x), y)
