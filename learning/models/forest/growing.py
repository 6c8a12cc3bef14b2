"""Kernels that grow one tree, by Gini impurity over histograms of the codes."""

import numpy as np
from numpy.typing import NDArray

from ...compiled.sorted_map import lean, lowest_bit, wide
from .columns import MAX_CUTS
from .model import DEPTH, LEAF

CODES = MAX_CUTS + 2  # A word has a bit for each.
MIN_LEAF_ROWS = 2


@lean
def best_split(
    histogram: NDArray[np.float64],
    sizes: NDArray[np.int64],
    occupied: int,
    totals: NDArray[np.float64],
    left: NDArray[np.float64],
) -> tuple[float, int, int]:
    """The purity, low and span of a column's best test; a purity of 0 if it has none.

    `histogram` weighs each class at each code, `sizes` counts the rows there, and `left` is scratch space. Most nodes
    have few rows, so only the codes with a bit in `occupied` are visited.
    """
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
                left[label] += histogram[code, label]
            left_size, previous = left_size + sizes[code], code
    return best, best_low, best_high - best_low


@lean
def _best_test(
    codes: NDArray[np.uint8],
    labels: NDArray[np.int32],
    weights: NDArray[np.float64],
    members: NDArray[np.int64],
    totals: NDArray[np.float64],
    deck: NDArray[np.int64],
    seed: int,
    tried: int,
    histogram: NDArray[np.float64],
    sizes: NDArray[np.int64],
    left: NDArray[np.float64],
) -> tuple[int, int, int]:
    """Deal columns from `deck` until `tried` of them could split `members`. Give the best's column, low and span."""
    best, test = 0.0, (0, 0, LEAF)
    for dealt in range(len(deck)):
        seed = seed * 48271 % 2147483647
        drawn = dealt + seed % (len(deck) - dealt)
        column = deck[drawn]
        deck[drawn], deck[dealt] = deck[dealt], column
        occupied = 0
        for row in members:
            code = wide(codes[column, row])
            occupied |= 1 << code
            histogram[code, labels[row]] += weights[row]
            sizes[code] += 1
        purity, low, span = best_split(histogram, sizes, occupied, totals, left)
        while occupied:
            code, occupied = lowest_bit(occupied), occupied & (occupied - 1)
            sizes[code] = 0
            for label in range(len(totals)):
                histogram[code, label] = 0.0
        if purity > best:
            best, test = purity, (column, low, span)
        tried -= purity > 0
        if not tried:
            break
    return test


@lean
def grow(
    codes: NDArray[np.uint8],
    labels: NDArray[np.int32],
    weights: NDArray[np.float64],
    order: NDArray[np.int64],
    seeds: NDArray[np.int64],
    deck: NDArray[np.int64],
    tried: int,
    nodes: NDArray[np.int64],
    totals: NDArray[np.float64],
    histogram: NDArray[np.float64],
    sizes: NDArray[np.int64],
    left: NDArray[np.float64],
) -> int:
    """Grow a tree level by level on the rows in `order`, while `nodes` has room, and return how many it used.

    `codes` is [columns, rows]. A line of `nodes` is a column, low, span, left child and depth, then where its rows
    start and end in `order`; one of `totals` weighs its classes. All but the first five arrays start as zeros.
    """
    nodes[0, 6], used, node = len(order), 1, 0
    while node < used:
        depth, start, end = nodes[node, 4], nodes[node, 5], nodes[node, 6]
        members, mixed = order[start:end], False
        for row in members:
            totals[node, labels[row]] += weights[row]
            mixed |= labels[row] != labels[members[0]]
        column, low, span, child = 0, 0, LEAF, node
        if mixed and depth < DEPTH and end - start >= 2 * MIN_LEAF_ROWS and used + 2 <= len(nodes):
            column, low, span = _best_test(
                codes, labels, weights, members, totals[node], deck, seeds[node], tried, histogram, sizes, left
            )
        if span != LEAF:
            middle = start
            for at in range(start, end):
                row = order[at]
                order[at], order[middle] = order[middle], row
                middle += (codes[column, row] - low) & 255 <= span
            child, used = used, used + 2
            nodes[child, 4], nodes[child, 5], nodes[child, 6] = depth + 1, start, middle
            nodes[child + 1, 4], nodes[child + 1, 5], nodes[child + 1, 6] = depth + 1, middle, end
        nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = column, low, span, child
        node += 1
    return used


@lean
def shrink(nodes: NDArray[np.int64], totals: NDArray[np.float64], strength: float, shares: NDArray[np.float64]) -> None:
    """Fill in each node's class shares: those of its rows, leaning on its parent's as if on `strength` more rows.

    So a small leaf is never certain, and does not spell out its rows' labels.
    """
    for node in range(len(nodes)):
        size, weight = nodes[node, 6] - nodes[node, 5], 0.0
        for label in range(totals.shape[1]):
            weight += totals[node, label]
        lean = strength / (strength + size) if node else 0.0
        for label in range(totals.shape[1]):
            # The parent has left its own shares here.
            shares[node, label] = lean * shares[node, label] + (1 - lean) * totals[node, label] / weight
            if nodes[node, 2] != LEAF:
                shares[nodes[node, 3], label] = shares[nodes[node, 3] + 1, label] = shares[node, label]
