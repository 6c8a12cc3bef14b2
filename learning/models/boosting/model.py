"""Trained boosted trees, and how they predict."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.arrays import Doubles, Floats
from ...compiled.jit import kernel_no_alloc
from ...features.hashing import HashedBatch
from ...history.derived import DerivedBatch
from ..softmax import softmax
from .columns import Columns, Layout, gather_record

MAX_TREES, MAX_NODES, DEPTH, MAX_LEAF_VALUE = 256, 16_384, 6, 50.0
LEAF_THRESHOLD = 1e300  # Above any value.


class Trees(NamedTuple):
    """A record goes to a node's left child, or to the node after that if its value is over the threshold.

    A leaf is its own left child. A class's logit is the sum of the leaves that the record reaches in its trees.
    """

    roots: NDArray[np.uint16]
    classes: NDArray[np.uint8]  # [tree]
    columns: NDArray[np.uint16]
    thresholds: Doubles
    lefts: NDArray[np.uint16]
    values: Floats


class BoostedTrees:
    """Trees, the columns that they read, and for each column its gain in training and the name of its field."""

    def __init__(self, classes: list[str], columns: Columns, trees: Trees, gains: Floats, fields: list[str]) -> None:
        self.classes, self.columns, self.trees, self.gains, self.fields = classes, columns, trees, gains, fields

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.trees, self.columns.keys, self.gains))

    def predict(self, rows: HashedBatch, _inputs: object, derived: DerivedBatch, /) -> Floats:
        """[record, class]. Trees that were trained with history say nothing of a record that has none."""
        probabilities = np.zeros((rows.size, len(self.classes)), np.float32)
        line, places = np.empty(len(self.columns.keys) + 1), self.trees.roots.copy()
        _predict(rows, derived, self.columns.layout, self.trees, line, places, probabilities)
        if not len(self.columns.keys):
            probabilities[:] = 0
        elif self.columns.needs_history:
            probabilities[derived.starts < 0] = 0
        return probabilities


def constant_trees(classes: list[str]) -> BoostedTrees:
    """A model of one leaf, which has nothing to say."""
    first = np.zeros(1, np.uint16)
    trees = Trees(first, np.zeros(1, np.uint8), first, np.array([LEAF_THRESHOLD]), first, np.zeros(1, np.float32))
    return BoostedTrees(classes, Columns(np.zeros(0, np.int64)), trees, np.zeros(0, np.float32), [])


@kernel_no_alloc
def _predict(
    rows: HashedBatch,
    derived: DerivedBatch,
    layout: Layout,
    trees: Trees,
    line: Doubles,
    places: NDArray[np.uint16],
    probabilities: Floats,
) -> None:
    """`line` and `places` are scratch, for a record's columns and for the node that each tree has reached."""
    roots, classes, columns, thresholds, lefts, values = trees
    for row in range(len(probabilities)):
        gather_record(rows, derived, row, layout, line)
        logits = probabilities[row]
        for tree in range(len(roots)):
            places[tree] = roots[tree]
        # All trees step down together and without a branch, so the processor overlaps their loads.
        for _ in range(DEPTH):
            for tree in range(len(roots)):
                node = places[tree]
                places[tree] = lefts[node] + (line[columns[node]] > thresholds[node])
        for tree in range(len(roots)):
            logits[classes[tree]] += values[places[tree]]
        softmax(logits)
