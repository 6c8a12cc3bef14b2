"""Breiman's random forest, trained on under-sampled rows."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..features import Rows
from .columns import choose_columns
from .growing import CODES, grow, shrink
from .model import DEPTH, LEAF, Forest, Trees

# Leaves times classes. With many classes the trees stay smaller, so that a forest always fits in a message.
MOST_SHARES = 2_000_000
_SHRINKAGE_ROWS = 2.0
# A class is weighted up to the largest as if it had at least this many rows, or one stray row would own a tree.
_LEAST_WEIGHED_ROWS = 50


def train(
    rows: Rows, labels: NDArray[np.int32], stands_for: Mapping[str, float], seed: int = 0, trees: int = 25
) -> Forest:
    """Train on at least one row. Rows are in their order of arrival.

    `labels` index the keys of `stands_for`, which says how many rows each class had before under-sampling.
    """
    rng, classes = np.random.default_rng(seed), len(stands_for)
    prior = np.array(list(stands_for.values()), np.float64) + 0.5
    columns = choose_columns(rows, labels, prior / prior.sum())
    codes = np.ascontiguousarray(columns.code(rows).T)
    sizes = np.bincount(labels, minlength=classes)
    class_weights = 1 / sizes.clip(_LEAST_WEIGHED_ROWS)
    most_nodes = min(2 << DEPTH, rows.size, 2 * MOST_SHARES // (classes * trees))
    grown = [_tree(codes, labels, class_weights, most_nodes, rng) for _ in range(trees)]
    roots = np.cumsum([0] + [len(nodes) for nodes, _ in grown[:-1]])
    nodes = np.concatenate([nodes for nodes, _ in grown])
    lefts = np.concatenate([nodes[:, 3] + root for (nodes, _), root in zip(grown, roots, strict=True)])
    joined = Trees(
        roots.astype(np.uint32),
        nodes[:, 0].astype(np.uint16),
        nodes[:, 1].astype(np.uint8),
        nodes[:, 2].astype(np.uint8),
        lefts.astype(np.uint32),
        np.concatenate([shares for _, shares in grown]),
    )
    scales = prior / (sizes.clip(1) * class_weights)
    return Forest(list(stands_for), columns, joined, (scales / scales.max()).clip(1e-12).astype(np.float32))


def _tree(
    codes: NDArray[np.uint8],
    labels: NDArray[np.int32],
    class_weights: NDArray[np.float64],
    most_nodes: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    """The nodes of a tree grown on a bootstrap sample, and its leaves' shares."""
    size, classes = len(labels), len(class_weights)
    draws = np.bincount(rng.integers(size, size=size), minlength=size)
    seeds, deck = rng.integers(1, 2**31 - 1, most_nodes), np.arange(len(codes))
    nodes, totals = np.zeros((most_nodes, 7), np.int64), np.zeros((most_nodes, classes))
    scratch = np.zeros((CODES, classes)), np.zeros(CODES, np.int64), np.zeros(classes)
    tried, weights = math.ceil(2 * math.sqrt(len(codes))), draws * class_weights[labels]
    used = grow(codes, labels, weights, np.flatnonzero(draws), seeds, deck, tried, nodes, totals, *scratch)
    nodes, shares = nodes[:used], np.zeros((used, classes))
    shrink(nodes, totals, _SHRINKAGE_ROWS, shares)
    return nodes, (shares[nodes[:, 2] == LEAF] * 65535).round().astype(np.uint16)
