"""A device's own models: a linear one, the shares of its recent labels, and its last label."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import inner
from ..compiled.sorted_map import Keys, find, merge, move_row, wide
from ..device.layout import COLUMNS, INPUTS_USED, LAST_COLUMN, Device
from .softmax import CERTAINTY, WEIGHT, Floats, find_rows, kalman_step

MAX_OWN_CLASSES, MAX_OWN_INPUTS, MAX_OWN_WEIGHTS = 63, 4096, 32_768
VARIANCE, _DRIFT = 0.2, 0.01
_RECENT_DECAY, _RECENT_LEAN, _LAST_SHARE = 0.9, 0.5, 0.8
Columns = NDArray[np.uint8]  # For each class, its column in a device's model.


@inner
def most_inputs(columns: int) -> int:
    return min(MAX_OWN_INPUTS, MAX_OWN_WEIGHTS // columns)


@inner
def map_columns(classes: NDArray[np.uint8], columns: Columns) -> None:
    for label in range(len(columns)):
        columns[label] = 0
    for column in range(1, len(classes)):
        columns[classes[column]] = column


@inner
def spread_logits(logits: Floats, columns: Columns, prior: Floats, probabilities: Floats) -> None:
    """A device's linear model corrects the prior, so with nothing to say it answers that."""
    best, total = -1e30, 0.0
    for label in range(len(prior)):
        if prior[label] > 0:
            best = max(best, logits[columns[label]])
    for label in range(len(prior)):
        gap = np.float32(logits[columns[label]] - best)
        probabilities[label] = prior[label] * math.exp(gap) if gap < 0 else prior[label]
        total += probabilities[label]
    for label in range(len(prior)):
        probabilities[label] /= total


@inner
def sum_inputs(known: Keys, used: int, cells: Floats, keys: Keys, values: Floats, logits: Floats) -> None:
    width = cells.shape[1] >> 1
    for column in range(width):
        logits[column] = 0.0
    for entry in range(len(keys)):
        row = find(known, used, keys[entry])
        if row >= 0:
            for column in range(width):
                logits[column] += cells[row, 2 * column + WEIGHT] * values[entry]


@inner
def predict_labels(
    shares: Floats, last_column: int, columns: Columns, prior: Floats, recent: Floats, last: Floats
) -> None:
    total = _RECENT_LEAN
    for column in range(1, len(shares)):
        total += shares[column]
    on_last = _LAST_SHARE if last_column else 0.0
    for label in range(len(prior)):
        column = columns[label]
        recent[label] = ((shares[column] if column else 0.0) + _RECENT_LEAN * prior[label]) / total
        last[label] = on_last * (column == last_column) + (1 - on_last) * prior[label]


@inner
def prune(keys: Keys, cells: Floats, used: int, most: int) -> int:
    """Drop the inputs that have taught least, until `most` are left. Returns how many are."""
    while used > most:
        mean, kept = 0.0, 0
        for row in range(used):
            mean += cells[row, 2 + CERTAINTY] / used
        for row in range(used):
            if cells[row, 2 + CERTAINTY] > mean * 1.0001:
                move_row(keys, cells, row, kept)
                kept += 1
        used = kept if kept < used else 0
    return used


@inner
def learn_own(
    device: Device,
    keys: Keys,
    values: Floats,
    predicted: Floats,
    columns: Columns,
    label: int,
    rows: Keys,
    shares: Floats,
) -> None:
    """There must be room for the new `keys`. `rows` and `shares` are scratch."""
    head, column = device.head, wide(columns[label])
    used = head[INPUTS_USED] = merge(device.keys, device.cells, wide(head[INPUTS_USED]), keys)
    find_rows(device.keys, used, keys, rows)
    by_column = shares[: head[COLUMNS]]
    for other in range(len(by_column)):
        by_column[other] = 0.0
        device.shares[other] = _RECENT_DECAY * device.shares[other] + (other == column)
    for other in range(len(columns)):
        by_column[columns[other]] += predicted[other]
    kalman_step(device.cells, wide(0), rows, values, by_column, column, 1.0, VARIANCE, _DRIFT)
    head[LAST_COLUMN] = column
