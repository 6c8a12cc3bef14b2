"""Naive Bayes, a base model and two of the baselines of section 5.2."""

import copy
from collections import deque
from typing import Literal, Self

from ...errors import RefusedError
from ...learning.ensemble.relevance import MEASURES
from .classifier import Classifier
from .counts import Counts
from .records import Label, Observation, Record, as_label, observe


class NaiveBayes(Classifier):
    """Incremental naive Bayes over numbers (Gaussian), categories, and words that are present or absent.

    With `window`, it knows only that many of the latest records: the "Window" baseline of section 5.2.

    >>> from collstream import stagger
    >>> model = NaiveBayes()
    >>> for x, y in stagger(200, concepts=[0]):
    ...     model.learn_one(x, y)
    >>> model.predict_one({"size": "small", "color": "red", "shape": "square"})
    True
    """

    def __init__(self, window: int | None = None) -> None:
        if window is not None and window < 1:
            raise RefusedError("arguments", f"window must be at least 1, not {window}")
        self.window = window
        self._counts = Counts()
        self._latest = deque[tuple[Observation, Label]]()
        self._removals = 0

    @property
    def features(self) -> list[str]:
        """Those that the model holds. A word is `name:word`."""
        return self._counts.features

    def learn_one(self, x: Record, y: Label) -> None:
        counted = self._counts.add(observe(x), y := as_label(y))
        if not self.window:
            return
        self._latest.append((counted, y))
        if len(self._latest) > self.window:
            self._counts.remove(*self._latest.popleft())
            self._removals += bool(counted.numbers)
        if self._removals == self.window:
            # Taking a huge number out of a mean leaves its rounding error behind.
            self._counts, self._removals = Counts(), 0
            self._latest = deque((self._counts.add(seen, label), label) for seen, label in self._latest)

    def predict_proba_one(self, x: Record) -> dict[Label, float]:
        return self._counts.posterior(observe(x))

    def select_features(
        self,
        count: int | None = None,
        threshold: float = 0,
        measure: Literal["gain", "chi2"] = "gain",
    ) -> Self:
        """A smaller copy to share, with the `count` most relevant features that reach `threshold` (section 5.7).

        >>> from collstream import sea
        >>> model = NaiveBayes()
        >>> for x, y in sea(1000):
        ...     model.learn_one(x, y)
        >>> model.select_features(threshold=0.06).features
        ['f1', 'f2']
        """
        if measure not in MEASURES[1:] or (count is not None and count < 1):
            raise RefusedError("arguments", f"count must be at least 1, and measure one of {', '.join(MEASURES[1:])}")
        ranked = sorted(self._counts.splits(MEASURES.index(measure)), key=lambda split: -split.relevance)
        smaller = type(self)()
        smaller._counts = copy.deepcopy(self._counts)
        smaller._counts.keep({split.feature for split in ranked[:count] if split.relevance >= threshold})
        return smaller
