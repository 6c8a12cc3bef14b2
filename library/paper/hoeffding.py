"""The Hoeffding tree, the other base model of section 5.2."""

import heapq
import math

from ...errors import RefusedError
from ...learning.ensemble.relevance import GAIN
from .classifier import Classifier, most_likely
from .counts import Counts, Split
from .records import Label, Observation, Record, as_label, observe

MAX_LEAVES = 10_000


class _Node:
    """A leaf, until it has a split."""

    def __init__(self, classes: dict[Label, float]) -> None:
        self.classes = classes  # Counts the records that its parent would have sent it, too.
        self.counts = Counts()
        self.bayes_lead = 0  # How many more of its records naive Bayes got right than the majority class.
        self.split: Split | None = None
        self.children: dict[str | bool, _Node] = {}

    def child(self, split: Split, seen: Observation) -> "_Node":
        if not math.isnan(split.cut):
            outcome = seen.numbers[split.feature] <= split.cut if split.feature in seen.numbers else None
        elif True in split.branches:
            outcome = split.feature in seen.words
        else:
            outcome = seen.categories.get(split.feature)
        if outcome is None or outcome not in self.children:
            return max(self.children.values(), key=lambda child: sum(child.classes.values()))
        return self.children[outcome]


class HoeffdingTree(Classifier):
    """A tree that splits a leaf once enough records show which feature is best (Domingos and Hulten, 2000).

    A leaf answers by naive Bayes or its majority class, whichever has done better there. Every `grace_period` records
    it compares its two best features by information gain. It splits if the best leads with confidence 1 - `delta`, or
    if the Hoeffding bound is under `tau`, which is a tie. A missing value or new category takes the busiest branch.

    >>> from collstream import stagger
    >>> tree = HoeffdingTree()
    >>> for x, y in stagger(1000, concepts=[2]):
    ...     tree.learn_one(x, y)
    >>> tree.n_leaves, tree.predict_one({"size": "large"})
    (3, True)
    """

    def __init__(self, grace_period: int = 200, delta: float = 1e-7, tau: float = 0.05) -> None:
        if grace_period < 1 or not 0 < delta < 1:
            raise RefusedError("arguments", "grace_period must be at least 1, and delta between 0 and 1")
        self.grace_period, self.delta, self.tau = grace_period, delta, tau
        self.n_leaves = 1
        self._root = _Node({})

    def learn_one(self, x: Record, y: Label) -> None:
        y = as_label(y)
        leaf = self._leaf(seen := observe(x))
        by_bayes = leaf.counts.posterior(seen)
        leaf.counts.add(seen, y)
        leaf.bayes_lead += int(most_likely(by_bayes) == y) - int(most_likely(leaf.classes) == y)
        leaf.classes[y] = leaf.classes.get(y, 0) + 1
        records = sum(leaf.counts.classes.values())
        if records % self.grace_period == 0 and len(leaf.counts.classes) > 1:
            self._try_split(leaf, records)

    def predict_proba_one(self, x: Record) -> dict[Label, float]:
        leaf = self._leaf(seen := observe(x))
        if leaf.bayes_lead >= 0 and leaf.counts.classes:
            return leaf.counts.posterior(seen)
        total = sum(leaf.classes.values())
        return {y: count / total for y, count in leaf.classes.items()}

    def _leaf(self, seen: Observation) -> _Node:
        node = self._root
        while node.split:
            node = node.child(node.split, seen)
        return node

    def _try_split(self, leaf: _Node, records: int) -> None:
        # Information gain would favour an identifier, which has about a branch for each record.
        splits = (split for split in leaf.counts.splits(GAIN) if len(split.branches) <= max(records / 5, 2))
        if not (ranked := heapq.nlargest(2, splits, key=lambda split: split.relevance)):
            return
        best, labels = ranked[0], leaf.counts.classes
        lead = best.relevance - sum(split.relevance for split in ranked[1:])
        bound = math.log2(len(labels)) * math.sqrt(-math.log(self.delta) / (2 * records))
        leaves = self.n_leaves + len(best.branches) - 1
        if best.relevance > 1e-9 and (lead > bound or bound < self.tau) and leaves <= MAX_LEAVES:
            for outcome, counts in best.branches.items():
                leaf.children[outcome] = _Node({y: n for y, n in zip(labels, counts, strict=True) if n > 0})
            leaf.split, leaf.counts, self.n_leaves = best, Counts(), leaves
