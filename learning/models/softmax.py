"""Softmax regression over sparse inputs, trained by a diagonal Kalman step."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean

Floats = NDArray[np.float32]
# A cell holds a weight, and how much of its first variance it has lost. So a row of zeros is a new one.
WEIGHT, CERTAINTY = 0, 1
MAX_WEIGHT = 30.0
MAX_DIMENSIONS = 256  # Of the models that are dense.
_MIN_CURVATURE = 0.05


@lean
def softmax(logits: Floats) -> None:
    best, total = logits[0], np.float32(0)
    for logit in logits:
        best = max(best, logit)
    for label in range(len(logits)):
        logits[label] = math.exp(logits[label] - best) if logits[label] < best else 1.0
        total += logits[label]
    for label in range(len(logits)):
        logits[label] /= total


@lean
def find_rows(known: Keys, used: int, keys: Keys, rows: NDArray[np.int64]) -> None:
    for entry in range(len(keys)):
        rows[entry] = find(known, used, keys[entry])


@lean
def sum_logits(cells: Floats, first: int, rows: NDArray[np.int64], values: Floats, logits: Floats) -> None:
    """Of the model whose columns start at `first` in `cells[row, 2 * column + WEIGHT]`. A row of -1 is skipped."""
    for column in range(len(logits)):
        total = np.float32(0)
        for entry in range(len(values)):
            if rows[entry] >= 0:
                total += cells[rows[entry], 2 * (first + column) + WEIGHT] * values[entry]
        logits[column] = total


@lean
def kalman_step(
    cells: Floats,
    first: int,
    rows: NDArray[np.int64],
    values: Floats,
    probabilities: Floats,
    label: int,
    share: float,
    variance: float,
    drift: float,
) -> None:
    """Learn from a `share` of one example. Each step gives back a part `drift` of the `variance` that was lost."""
    for column in range(len(probabilities)):
        cell, probability, spread = 2 * (first + column), probabilities[column], 0.0
        for entry in range(len(values)):
            if rows[entry] >= 0:
                spread += (variance - cells[rows[entry], cell + CERTAINTY]) * values[entry] ** 2
        curvature = share * max(probability * (1 - probability), _MIN_CURVATURE)
        gain = 1 / (1 + curvature * spread)
        error = share * gain * ((column == label) - probability)
        for entry in range(len(values)):
            row = rows[entry]
            if row >= 0:
                reach = (variance - cells[row, cell + CERTAINTY]) * values[entry]
                weight = cells[row, cell + WEIGHT] + reach * error
                cells[row, cell + WEIGHT] = min(max(weight, -MAX_WEIGHT), MAX_WEIGHT)
                certainty = (cells[row, cell + CERTAINTY] + reach * reach * curvature * gain) * (1 - share * drift)
                cells[row, cell + CERTAINTY] = min(certainty, 0.9999 * variance)
