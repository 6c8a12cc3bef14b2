"""`fleet:forest`: a trained random forest, and how it predicts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.arrays import Bytes, Floats
from ...compiled.jit import kernel
from ...features.hashing import HashedBatch
from .calibration import Calibration
from .columns import Columns

MAX_TREES, DEPTH, LEAF = 100, 12, 255
# A packed node is one word, so that a step down a tree touches one cache line. Its span is the lowest byte.
_LEFT_SHIFT, _COLUMN_SHIFT, _LOW_SHIFT, _COLUMN_MASK, _BYTE_MASK = 32, 16, 8, 0xFFFF, 0xFF


class Trees(NamedTuple):
    """The nodes of all the trees, as flat arrays.

    A row goes to a node's left child if `(code - low) % 256 <= span`, and else to the node after that one. So a
    `low` of 0 sends missing values left, and 1 sends them right. A leaf's span is LEAF, and it is its own child.
    """

    roots: NDArray[np.uint32]
    columns: NDArray[np.uint16]
    lows: Bytes
    spans: Bytes
    lefts: NDArray[np.uint32]
    leaf_votes: NDArray[np.uint16]  # [leaf, class], in the order of the nodes: probabilities in 65,535ths.


class _Packed(NamedTuple):
    nodes: NDArray[np.int64]
    leaves: NDArray[np.uint32]  # For each node that is a leaf, its row of `leaf_votes`.
    leaf_votes: NDArray[np.uint16]


class Forest:
    """Trees over coded columns, and the calibration of their votes."""

    def __init__(self, classes: list[str], columns: Columns, trees: Trees, calibration: Calibration) -> None:
        self.classes, self.columns, self.trees, self.calibration = classes, columns, trees, calibration
        fields = (trees.lefts, _LEFT_SHIFT), (trees.columns, _COLUMN_SHIFT), (trees.lows, _LOW_SHIFT), (trees.spans, 0)
        nodes = np.bitwise_or.reduce([field.astype(np.int64) << shift for field, shift in fields])
        self._packed = _Packed(nodes, (np.cumsum(trees.spans == LEAF) - 1).clip(0).astype(np.uint32), trees.leaf_votes)

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + sum(
            array.nbytes for array in (*self.trees, self._packed.nodes, self._packed.leaves)
        )

    def predict(self, rows: HashedBatch, _inputs: object = None, _derived: object = None, /) -> Floats:
        """For each row, the probability of each of `classes` in the real stream, not in the balanced rows."""
        return self.calibration.apply(self.votes(self.columns.code(rows), self.trees.roots))

    def votes(self, codes: Bytes, roots: NDArray[np.uint32]) -> Floats:
        """The sum of the votes in the leaves that each row reaches, in the trees with these roots."""
        votes = np.zeros((len(codes), len(self.classes)), np.float32)
        _vote(codes, roots, roots.copy(), self._packed, votes)
        return votes


@kernel
def _vote(codes: Bytes, roots: NDArray[np.uint32], places: NDArray[np.uint32], packed: _Packed, votes: Floats) -> None:
    """Add up each row's `votes`. `places` is scratch, for the node that each tree has reached."""
    nodes, leaves, leaf_votes = packed
    trees = len(roots)
    for row in range(len(codes)):
        for tree in range(trees):
            places[tree] = roots[tree]
        # All trees step down together and without a branch, so the processor overlaps their loads.
        for _ in range(DEPTH):
            for tree in range(trees):
                node = nodes[places[tree]]
                code = codes[row, node >> _COLUMN_SHIFT & _COLUMN_MASK]
                places[tree] = (node >> _LEFT_SHIFT) + ((code - (node >> _LOW_SHIFT)) & _BYTE_MASK > node & _BYTE_MASK)
        for tree in range(trees):
            leaf = leaves[places[tree]]
            for label in range(votes.shape[1]):
                votes[row, label] += leaf_votes[leaf, label]
