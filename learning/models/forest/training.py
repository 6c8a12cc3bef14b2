"""Breiman's random forest, trained on under-sampled rows."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...features.hashing import HashedBatch
from .calibration import Calibration, calibrate
from .columns import choose_columns
from .growing import CODES, grow, shrink
from .model import LEAF, Forest, Trees

# Leaves times classes. With many classes the trees stay smaller, so that a forest always fits in a message.
MAX_SHARES = 2_000_000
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
    by_column, most_nodes = np.ascontiguousarray(codes.T), min(rows.size, 2 * MAX_SHARES // (len(classes) * trees))
    pool = np.arange(rows.size) if held_out is None or held_out.all() else np.flatnonzero(~held_out)
    samples = [np.bincount(rng.choice(pool, len(pool)), minlength=rows.size) for _ in range(trees)]
    grown = _joined([_tree(by_column, labels, draws, len(classes), most_nodes, rng) for draws in samples])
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
    most_nodes: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    """The nodes of a tree grown on each row as often as it was drawn, and its leaves' shares."""
    seeds, deck = rng.integers(1, 2**31 - 1, most_nodes), np.arange(len(codes))
    nodes, totals = np.zeros((most_nodes, 7), np.int64), np.zeros((most_nodes, classes))
    scratch = np.zeros((CODES, classes)), np.zeros(CODES, np.int64), np.zeros(classes)
    tried, weights = math.ceil(1.5 * math.sqrt(len(codes))), draws.astype(np.float64)
    used = grow(codes, labels, weights, np.flatnonzero(draws), seeds, deck, tried, nodes, totals, *scratch)
    nodes, shares = nodes[:used], np.zeros((used, classes))
    shrink(nodes, totals, _SHRINKAGE_ROWS, shares)
    return nodes, (shares[nodes[:, 2] == LEAF] * 65535).round().astype(np.uint16)


def _joined(grown: list[tuple[NDArray[np.int64], NDArray[np.uint16]]]) -> Trees:
    sizes = [len(nodes) for nodes, _ in grown]
    roots = np.cumsum([0, *sizes[:-1]])
    columns, lows, spans, lefts = np.concatenate([nodes[:, :4] for nodes, _ in grown]).T
    return Trees(
        roots.astype(np.uint32),
        columns.astype(np.uint16),
        lows.astype(np.uint8),
        spans.astype(np.uint8),
        (lefts + np.repeat(roots, sizes)).astype(np.uint32),
        np.concatenate([shares for _, shares in grown]),
    )
