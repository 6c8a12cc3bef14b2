"""Breiman's random forest, trained on under-sampled rows."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...features.hashing import HashedBatch
from .calibration import Calibration, calibrate
from .columns import choose_columns
from .growing import CODES, COLUMN, LEFT, LOW, NODE_FIELDS, SPAN, Bootstrap, Histogram, Tree, grow, shrink
from .model import LEAF, Forest, Trees

# Leaves times classes. With many classes the trees stay smaller, so that a forest always fits in a message.
MAX_LEAF_VOTES = 2_000_000
_SHRINKAGE_ROWS = 2.0


def train(
    rows: HashedBatch,
    labels: NDArray[np.int32],
    stands_for: Mapping[str, float],
    seed: int = 0,
    trees: int = 32,
    held_out: NDArray[np.bool_] | None = None,
) -> Forest:
    """Train on at least one row. Rows are in their order of arrival.

    `labels` index the keys of `stands_for`, which says how many rows each class had before under-sampling.
    Rows that are `held_out` calibrate the forest, but grow no tree unless there are no others.
    """
    rng, classes = np.random.default_rng(seed), list(stands_for)
    prior = np.array(list(stands_for.values()), np.float64) + 0.5
    prior /= prior.sum()
    columns = choose_columns(rows, labels, prior)
    codes = columns.code(rows)
    by_column, max_nodes = np.ascontiguousarray(codes.T), min(rows.size, 2 * MAX_LEAF_VOTES // (len(classes) * trees))
    pool = np.arange(rows.size) if held_out is None or held_out.all() else np.flatnonzero(~held_out)
    samples = [np.bincount(rng.choice(pool, len(pool)), minlength=rows.size) for _ in range(trees)]
    grown = _joined([_tree(by_column, labels, draws, len(classes), max_nodes, rng) for draws in samples])
    forest = Forest(classes, columns, grown, Calibration(1.0, np.ones(len(classes))))
    unseen_votes = np.zeros((rows.size, len(classes)))
    for tree, draws in enumerate(samples):
        unseen = np.flatnonzero(draws == 0)
        unseen_votes[unseen] += forest.votes(codes[unseen], grown.roots[tree : tree + 1])
    forest.calibration = calibrate(unseen_votes, labels, prior)
    return forest


def _tree(
    codes: NDArray[np.uint8],
    labels: NDArray[np.int32],
    draws: NDArray[np.int64],
    classes: int,
    max_nodes: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    """The nodes of a tree grown on each row as often as it was drawn, and its leaves' votes."""
    seeds, deck = rng.integers(1, 2**31 - 1, max_nodes), np.arange(len(codes))
    tried = math.ceil(1.5 * math.sqrt(len(codes)))
    sample = Bootstrap(codes, labels, draws.astype(np.float64), np.flatnonzero(draws), seeds, deck, tried)
    tree = Tree(np.zeros((max_nodes, NODE_FIELDS), np.int64), np.zeros((max_nodes, classes)))
    used = grow(sample, tree, Histogram(np.zeros((CODES, classes)), np.zeros(CODES, np.int64), np.zeros(classes)))
    nodes, probabilities = tree.nodes[:used], np.zeros((used, classes))
    shrink(Tree(nodes, tree.totals), _SHRINKAGE_ROWS, probabilities)
    return nodes, (probabilities[nodes[:, SPAN] == LEAF] * 65535).round().astype(np.uint16)


def _joined(grown: list[tuple[NDArray[np.int64], NDArray[np.uint16]]]) -> Trees:
    sizes = [len(nodes) for nodes, _ in grown]
    roots = np.cumsum([0, *sizes[:-1]])
    nodes = np.concatenate([nodes for nodes, _ in grown])
    return Trees(
        roots.astype(np.uint32),
        nodes[:, COLUMN].astype(np.uint16),
        nodes[:, LOW].astype(np.uint8),
        nodes[:, SPAN].astype(np.uint8),
        (nodes[:, LEFT] + np.repeat(roots, sizes)).astype(np.uint32),
        np.concatenate([votes for _, votes in grown]),
    )
