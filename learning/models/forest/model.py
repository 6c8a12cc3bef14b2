"""A trained forest, and how it answers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.jit import kernel
from ...features.hashing import HashedBatch
from .calibration import Calibration
from .columns import Columns

MAX_TREES, DEPTH, LEAF = 100, 12, 255


class Trees(NamedTuple):
    """A row goes to a node's left child if `(code - low) % 256 <= span`, and else to the node after that one.

    So a `low` of 0 sends missing values left, and 1 sends them right. A leaf's span is LEAF, and it is its own child.
    """

    roots: NDArray[np.uint32]
    columns: NDArray[np.uint16]
    lows: NDArray[np.uint8]
    spans: NDArray[np.uint8]
    lefts: NDArray[np.uint32]
    shares: NDArray[np.uint16]  # [leaves, classes], in the order of the nodes.


class Forest:
    def __init__(self, classes: list[str], columns: Columns, trees: Trees, calibration: Calibration) -> None:
        self.classes, self.columns, self.trees, self.calibration = classes, columns, trees, calibration
        # One word for each node, so that a step down a tree touches one cache line.
        fields = ((trees.lefts, 32), (trees.columns, 16), (trees.lows, 8), (trees.spans, 0))
        self._nodes = np.bitwise_or.reduce([field.astype(np.int64) << shift for field, shift in fields])
        self._leaves = (np.cumsum(trees.spans == LEAF) - 1).clip(0).astype(np.uint32)

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + sum(array.nbytes for array in (*self.trees, self._nodes, self._leaves))

    def predict(self, rows: HashedBatch) -> NDArray[np.float32]:
        """For each row, the probability of each of `classes` in the real stream, not in the balanced rows."""
        return self.calibration.apply(self.votes(self.columns.code(rows), self.trees.roots))

    def votes(self, codes: NDArray[np.uint8], roots: NDArray[np.uint32]) -> NDArray[np.float32]:
        """The sum of the shares in the leaves that each row reaches, in the trees with these roots."""
        votes = np.zeros((len(codes), len(self.classes)), np.float32)
        _vote(codes, roots, roots.copy(), self._nodes, self._leaves, self.trees.shares, votes)
        return votes


@kernel
def _vote(
    codes: NDArray[np.uint8],
    roots: NDArray[np.uint32],
    places: NDArray[np.uint32],
    nodes: NDArray[np.int64],
    leaves: NDArray[np.uint32],
    shares: NDArray[np.uint16],
    votes: NDArray[np.float32],
) -> None:
    trees = len(roots)
    for row in range(len(codes)):
        for tree in range(trees):
            places[tree] = roots[tree]
        # All trees step down together and without a branch, so the processor overlaps their loads.
        for _ in range(DEPTH):
            for tree in range(trees):
                node = nodes[places[tree]]
                code = codes[row, node >> 16 & 0xFFFF]
                places[tree] = (node >> 32) + ((code - (node >> 8)) & 255 > node & 255)
        for tree in range(trees):
            leaf = leaves[places[tree]]
            for label in range(votes.shape[1]):
                votes[row, label] += shares[leaf, label]
