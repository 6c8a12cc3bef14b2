"""Nearest neighbours, in about linear time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..compiled.jit import kernel

NEIGHBOURS, BLOCK_ROWS = 5, 512


def nearest(points: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The places of each row's five nearest others, and their distances. `points` is [features, over five rows].

    Distance is Euclidean, each feature adding at most 1. The search is exact up to BLOCK_ROWS rows; more are first
    halved, as a k-d tree would, and each row looks only within its block. Ties go to the rows that follow.
    """
    size = points.shape[1]
    places, squares = np.empty((size, NEIGHBOURS), np.int64), np.empty((size, NEIGHBOURS), np.float32)
    for block in _blocks(points, np.arange(size)):
        found, best = np.zeros((len(block), NEIGHBOURS), np.int64), np.full((len(block), NEIGHBOURS), np.inf, "f4")
        _search(points.take(block, axis=1), np.zeros(len(block), np.float32), found, best)
        places[block], squares[block] = block[found], best
    return places, np.sqrt(squares)


def _blocks(points: NDArray[np.float32], members: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    if len(members) <= BLOCK_ROWS:
        yield members
        return
    spreads = (np.diff(points[:, members[:BLOCK_ROWS]]) ** 2).clip(max=1).sum(axis=1)
    ordered = members[np.argsort(points[spreads.argmax(), members], kind="stable")]
    for half in np.array_split(ordered, 2):
        yield from _blocks(points, np.sort(half))


@kernel
def _search(
    points: NDArray[np.float32], squares: NDArray[np.float32], found: NDArray[np.int64], best: NDArray[np.float32]
) -> None:
    size, one = len(squares), np.float32(1)
    for row in range(size):
        for other in range(size):
            squares[other] = 0
        for feature in range(len(points)):
            line, own = points[feature], points[feature, row]
            for other in range(size):
                square = (line[other] - own) * (line[other] - own)
                squares[other] += square if square < one else one
        worst = best[row, NEIGHBOURS - 1]
        for step in range(row + 1, row + size):
            other = step if step < size else step - size
            if squares[other] < worst:
                at = NEIGHBOURS - 1
                while at and best[row, at - 1] > squares[other]:
                    best[row, at], found[row, at] = best[row, at - 1], found[row, at - 1]
                    at -= 1
                best[row, at], found[row, at] = squares[other], other
                worst = best[row, NEIGHBOURS - 1]
