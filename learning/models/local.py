"""A device's own models.

`own:linear` is a softmax regression, `own:recent` an exponentially weighted count of its labels, and `own:last` its
last label. They have a column for each class that the device has seen, after column 0 for all the others.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Bytes, Floats, Indices, Keys
from ..compiled.jit import as_int64, inline_kernel
from ..compiled.sorted_map import find_rows, merge, move_row
from ..device.layout import COLUMNS, INPUTS_USED, LAST_COLUMN, Device
from .softmax import CERTAINTY, WEIGHT, Noise, SparseExample, update_softmax

MAX_OWN_CLASSES, MAX_OWN_INPUTS, MAX_OWN_WEIGHTS = 63, 4096, 32_768
NOISE = Noise(variance=0.2, drift=0.01)
# The cell that tells how much an input has taught: the certainty of the first class that the device saw.
USEFULNESS = 2 + CERTAINTY
_RECENT_DECAY, _RECENT_PRIOR_LABELS, _LAST_SHARE = 0.9, 0.5, 0.8


class Lookup(NamedTuple):
    """Scratch for looking up some of a record's inputs together."""

    rows: Indices
    values: Floats


def new_lookup() -> Lookup:
    return Lookup(np.empty(64, np.int64), np.empty(64, np.float32))


@inline_kernel
def max_inputs(columns: int) -> int:
    return min(MAX_OWN_INPUTS, MAX_OWN_WEIGHTS // columns)


@inline_kernel
def map_columns(classes: Bytes, class_columns: Bytes) -> None:
    """Write each class's column, from the class of each column."""
    for label in range(len(class_columns)):
        class_columns[label] = 0
    for column in range(1, len(classes)):
        class_columns[classes[column]] = column


@inline_kernel
def sum_inputs(known: Keys, cells: Floats, keys: Keys, values: Floats, lookup: Lookup, logits: Floats) -> None:
    """Write the logit of each column of a device's linear model, whose inputs are `known`."""
    columns = cells.shape[1] // 2
    for column in range(columns):
        logits[column] = 0.0
    rows, found_values = lookup
    for start in range(0, len(keys), len(rows)):
        some, found = keys[start : start + len(rows)], np.uint64(0)
        find_rows(known, len(known), some, rows)
        for at in range(len(some)):  # Whether an input is known is a toss-up, so this has no branch.
            row = rows[at]
            rows[found], found_values[found] = row, values[np.uint64(start + at)]
            found += np.uint64(row >= 0)
        for column in range(columns):
            logit = logits[column]
            for at in range(found):
                logit += cells[np.uint64(rows[at]), 2 * column + WEIGHT] * found_values[at]
            logits[column] = logit


@inline_kernel
def apply_logits(logits: Floats, class_columns: Bytes, prior: Floats, probabilities: Floats) -> None:
    """Write the softmax of the columns' logits added to the log prior. With nothing to say, that is the prior."""
    best, total = -1e30, 0.0
    for label in range(len(prior)):
        if prior[label] > 0:
            best = max(best, logits[class_columns[label]])
    for label in range(len(prior)):
        gap = np.float32(logits[class_columns[label]] - best)
        probabilities[label] = prior[label] * math.exp(gap) if gap < 0 else prior[label]
        total += probabilities[label]
    for label in range(len(prior)):
        probabilities[label] /= total


@inline_kernel
def predict_recent(label_counts: Floats, class_columns: Bytes, prior: Floats, probabilities: Floats) -> None:
    """Write each class's share of the recent labels, smoothed by the prior."""
    total = _RECENT_PRIOR_LABELS
    for column in range(1, len(label_counts)):
        total += label_counts[column]
    for label in range(len(prior)):
        column = class_columns[label]
        probabilities[label] = ((label_counts[column] if column else 0.0) + _RECENT_PRIOR_LABELS * prior[label]) / total


@inline_kernel
def predict_last(last_column: int, class_columns: Bytes, prior: Floats, probabilities: Floats) -> None:
    """Write a mixture of the last label and the prior."""
    on_last = _LAST_SHARE if last_column else 0.0
    for label in range(len(prior)):
        probabilities[label] = on_last * (class_columns[label] == last_column) + (1 - on_last) * prior[label]


@inline_kernel
def prune(keys: Keys, cells: Floats, used: int, max_used: int) -> int:
    """Drop the inputs that have taught least, until at most `max_used` are left. Returns how many are."""
    while used > max_used:
        mean, kept = 0.0, as_int64(0)
        for row in range(used):
            mean += cells[row, USEFULNESS] / used
        for row in range(used):
            if cells[row, USEFULNESS] > mean * 1.0001:
                move_row(keys, cells, row, kept)
                kept += 1
        used = kept if kept < used else 0
    return used


@inline_kernel
def sum_by_column(probabilities: Floats, class_columns: Bytes, by_column: Floats) -> None:
    """Write the probability of each column, from that of each class."""
    for column in range(len(by_column)):
        by_column[column] = 0.0
    for label in range(len(class_columns)):
        by_column[class_columns[label]] += probabilities[label]


@inline_kernel
def learn_linear(device: Device, keys: Keys, values: Floats, column: int, predicted: Floats, rows: Indices) -> None:
    """A Kalman step in the device's linear model, which has room for the new `keys`. `rows` is scratch."""
    used = device.head[INPUTS_USED] = merge(device.keys, device.cells, as_int64(device.head[INPUTS_USED]), keys)
    find_rows(device.keys, used, keys, rows)
    update_softmax(device.cells, as_int64(0), SparseExample(rows, values, column, 1.0), predicted, NOISE)


@inline_kernel
def count_label(device: Device, column: int) -> None:
    """Update `own:recent` and `own:last`."""
    for other in range(device.head[COLUMNS]):
        device.label_counts[other] = _RECENT_DECAY * device.label_counts[other] + (other == column)
    device.head[LAST_COLUMN] = column
