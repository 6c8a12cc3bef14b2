"""Softmax regression over sparse inputs, trained by an extended Kalman filter with a diagonal covariance.

A model is an array `cells[input, 2 * column + WEIGHT or CERTAINTY]`, with a column for each class.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Floats, Indices
from ..compiled.jit import helper_kernel, kernel_no_alloc

# A cell holds a weight, and how much of its first variance it has lost. So a row of zeros is a new one.
WEIGHT, CERTAINTY = range(2)
MAX_WEIGHT = 30.0
MAX_DIMENSIONS = 256  # Of the models that are dense.
_MIN_CURVATURE = 0.05
_ADAGRAD_RATE, _ADAGRAD_FLOOR = 0.1, 0.005


class SparseExample(NamedTuple):
    """A labelled record, with its inputs looked up in a model."""

    rows: Indices  # Each input's row of cells, or -1.
    values: Floats
    label: int
    weight: float  # From 0 to 1.


class Noise(NamedTuple):
    """The filter's settings."""

    variance: float  # Of a weight that has seen nothing.
    drift: float  # The part of the variance lost that each step gives back.


@helper_kernel
def softmax(logits: Floats) -> None:
    """Turn logits into probabilities, in place."""
    best, total = logits[0], np.float32(0)
    for logit in logits:
        best = max(best, logit)
    for label in range(len(logits)):
        logits[label] = math.exp(logits[label] - best) if logits[label] < best else 1.0
        total += logits[label]
    for label in range(len(logits)):
        logits[label] /= total


@helper_kernel
def sum_logits(cells: Floats, first_column: int, rows: Indices, values: Floats, logits: Floats) -> None:
    """Write the logits of the model whose columns start at `first_column`, for inputs that are already looked up."""
    for column in range(len(logits)):
        total = np.float32(0)
        for entry in range(len(values)):
            if rows[entry] >= 0:
                total += cells[rows[entry], 2 * (first_column + column) + WEIGHT] * values[entry]
        logits[column] = total


@kernel_no_alloc
def update_softmax(cells: Floats, first_column: int, example: SparseExample, predicted: Floats, noise: Noise) -> None:
    """One Kalman step on an example, to which the model gave the probabilities `predicted`."""
    (rows, values, label, importance), (variance, drift) = example, noise
    for column in range(len(predicted)):
        cell, probability, logit_variance = 2 * (first_column + column), predicted[column], 0.0
        for entry in range(len(values)):
            if rows[entry] >= 0:
                logit_variance += (variance - cells[rows[entry], cell + CERTAINTY]) * values[entry] ** 2
        curvature = importance * max(probability * (1 - probability), _MIN_CURVATURE)
        gain = 1 / (1 + curvature * logit_variance)
        error = importance * gain * ((column == label) - probability)
        for entry in range(len(values)):
            row = rows[entry]
            if row >= 0:
                cov_x = (variance - cells[row, cell + CERTAINTY]) * values[entry]
                weight = cells[row, cell + WEIGHT] + cov_x * error
                cells[row, cell + WEIGHT] = min(max(weight, -MAX_WEIGHT), MAX_WEIGHT)
                certainty = (cells[row, cell + CERTAINTY] + cov_x * cov_x * curvature * gain) * (1 - importance * drift)
                cells[row, cell + CERTAINTY] = min(certainty, 0.9999 * variance)


@helper_kernel
def update_adagrad(cells: Floats, first_column: int, example: SparseExample, predicted: Floats, noise: Noise) -> None:
    """One AdaGrad step. It learns a word from its first few records, even those that were already predicted rightly.

    The sum of squared gradients is kept as a Kalman filter's certainty would be if that sum were its curvature.
    """
    (rows, values, label, importance), (variance, drift) = example, noise
    for entry in range(len(values)):
        for column in range(len(predicted) if rows[entry] >= 0 else 0):
            cell, own = 2 * (first_column + column), cells[rows[entry]]
            gradient = importance * ((column == label) - predicted[column]) * values[entry]
            squares = 1 / max(variance - own[cell + CERTAINTY], 1e-4 * variance) - 1 / variance + gradient**2
            step = _ADAGRAD_RATE * gradient / math.sqrt(max(squares, 0.0) + _ADAGRAD_FLOOR)
            own[cell + WEIGHT] = min(max(own[cell + WEIGHT] + step, -MAX_WEIGHT), MAX_WEIGHT)
            own[cell + CERTAINTY] = max(variance - 1 / (squares + 1 / variance), 0.0) * (1 - drift)
