"""Kernels that grow one tree, by Gini impurity over histograms of the codes (CART)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.arrays import Bytes, Doubles, Indices
from ...compiled.jit import as_int64, helper_kernel, kernel_no_alloc, lowest_bit
from .columns import MAX_CUTS
from .model import DEPTH, LEAF

CODES = MAX_CUTS + 2  # A word has a bit for each.
MIN_LEAF_ROWS = 2
# The fields of a node. Its rows are those from START to END in the sample's order.
COLUMN, LOW, SPAN, LEFT, LEVEL, START, END, NODE_FIELDS = range(8)


class Bootstrap(NamedTuple):
    """The rows that one tree is grown on, and its random draws."""

    codes: Bytes  # [column, row]
    labels: NDArray[np.int32]
    weights: Doubles  # How often each row was drawn.
    order: Indices  # The rows that were drawn. Growing sorts them by node.
    seeds: Indices  # For each node.
    deck: Indices  # The columns, which each node shuffles.
    tried_columns: int


class Histogram(NamedTuple):
    """One column over the rows of one node. It is all zeros between uses."""

    weights: Doubles  # [code, class]
    sizes: Indices  # [code]: rows.
    left: Doubles  # [class]: scratch.


class Tree(NamedTuple):
    """A tree while it grows. It starts as zeros."""

    nodes: Indices  # [node, NODE_FIELDS]
    totals: Doubles  # [node, class]: the weight of its rows.


@kernel_no_alloc
def best_split(histogram: Histogram, occupied: int, totals: Doubles) -> tuple[float, int, int]:
    """The purity, low and span of a column's best test; a purity of 0 if it has none.

    Most nodes have few rows, so only the codes with a bit in `occupied` are visited.
    """
    weights, sizes, left = histogram
    size, weight, bits = 0, 0.0, occupied
    while bits:
        size, bits = size + sizes[lowest_bit(bits)], bits & (bits - 1)
    for label in range(len(totals)):
        weight += totals[label]
    best, best_low, best_high = 0.0, 0, 0
    for low in range(2 if sizes[0] else 1):
        for label in range(len(totals)):
            left[label] = 0.0
        left_size, previous, bits = 0, 0, occupied & ~low
        while bits:
            code, bits = lowest_bit(bits), bits & (bits - 1)
            if left_size >= MIN_LEAF_ROWS and size - left_size >= MIN_LEAF_ROWS:
                left_weight, left_squares, right_squares = 0.0, 0.0, 0.0
                for label in range(len(totals)):
                    left_weight += left[label]
                    left_squares += left[label] * left[label]
                    right_squares += (totals[label] - left[label]) * (totals[label] - left[label])
                purity = left_squares / left_weight + right_squares / (weight - left_weight)
                if purity > best:
                    # Where no value was missing, one that is will follow most rows.
                    best, best_low = purity, low if sizes[0] else int(2 * left_size < size)
                    best_high = (previous + code - 1) // 2 if previous else 0
            for label in range(len(totals)):
                left[label] += weights[code, label]
            left_size, previous = left_size + sizes[code], code
    return best, best_low, best_high - best_low


@helper_kernel
def _best_test(
    sample: Bootstrap, members: Indices, totals: Doubles, seed: int, histogram: Histogram
) -> tuple[int, int, int]:
    """Deal columns from the deck until enough of them could split `members`. Give the best's column, low and span."""
    codes, labels, weights, _, _, deck, tried = sample
    by_code, sizes, _ = histogram
    best, test = 0.0, (0, 0, LEAF)
    for dealt in range(len(deck)):
        seed = seed * 48271 % 2147483647
        drawn = dealt + seed % (len(deck) - dealt)
        column = deck[drawn]
        deck[drawn], deck[dealt] = deck[dealt], column
        occupied = as_int64(0)
        for member in members:
            row = np.uint64(member)  # An unsigned index needs no test for being negative.
            code = as_int64(codes[column, row])
            occupied |= 1 << code
            by_code[code, np.uint64(labels[row])] += weights[row]
            sizes[code] += 1
        purity, low, span = best_split(histogram, occupied, totals)
        while occupied:
            code, occupied = lowest_bit(occupied), occupied & (occupied - 1)
            sizes[code] = 0
            for label in range(len(totals)):
                by_code[code, label] = 0.0
        if purity > best:
            best, test = purity, (column, low, span)
        tried -= purity > 0
        if not tried:
            break
    return test


@kernel_no_alloc
def grow(sample: Bootstrap, tree: Tree, histogram: Histogram) -> int:
    """Grow a tree level by level, while it has room, and return how many nodes it used."""
    (codes, labels, weights, order, seeds, _, _), (nodes, totals) = sample, tree
    nodes[0, END], used, node = len(order), 1, 0
    while node < used:
        depth, start, end = nodes[node, LEVEL], nodes[node, START], nodes[node, END]
        members, mixed = order[start:end], False
        for row in members:
            totals[node, labels[row]] += weights[row]
            mixed |= labels[row] != labels[members[0]]
        column, low, span, child = 0, 0, LEAF, node
        if mixed and depth < DEPTH and end - start >= 2 * MIN_LEAF_ROWS and used + 2 <= len(nodes):
            column, low, span = _best_test(sample, members, totals[node], seeds[node], histogram)
        if span != LEAF:
            middle = start
            for at in range(start, end):
                row = order[at]
                order[at], order[middle] = order[middle], row
                middle += (codes[column, row] - low) & 255 <= span
            child, used = used, used + 2
            nodes[child, LEVEL], nodes[child, START], nodes[child, END] = depth + 1, start, middle
            nodes[child + 1, LEVEL], nodes[child + 1, START], nodes[child + 1, END] = depth + 1, middle, end
        nodes[node, COLUMN], nodes[node, LOW], nodes[node, SPAN], nodes[node, LEFT] = column, low, span, child
        node += 1
    return used


@kernel_no_alloc
def shrink(tree: Tree, strength: float, probabilities: Doubles) -> None:
    """Write each node's class probabilities: those of its rows, shrunk to its parent's as if by `strength` more rows.

    So a small leaf is never certain, and does not spell out its rows' labels.
    """
    nodes, totals = tree
    for node in range(len(nodes)):
        size, weight = nodes[node, END] - nodes[node, START], 0.0
        for label in range(totals.shape[1]):
            weight += totals[node, label]
        pull = strength / (strength + size) if node else 0.0
        for label in range(totals.shape[1]):
            # The parent has left its own probabilities here.
            probabilities[node, label] = pull * probabilities[node, label] + (1 - pull) * totals[node, label] / weight
            if nodes[node, SPAN] != LEAF:
                left = nodes[node, LEFT]
                probabilities[left, label] = probabilities[left + 1, label] = probabilities[node, label]
