"""The fleet's models with a weight for each input: one linear model, the concepts' experts, and naive Bayes.

They share one vocabulary, so a record's inputs are looked up once for all of them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .features import NUMBER
from .inputs import BIAS_KEY
from .keyed import Keys, find, lean
from .linear import WEIGHT, Floats, find_rows, kalman_step, softmax, sum_logits
from .ranks import SLOPE, Sparse
from .vocabulary import Vocabulary

EXPERTS = 6
LINEAR, FIRST_EXPERT, BAYES, POOLED = 0, 1, 1 + EXPERTS, 2 + EXPERTS
# Inputs times classes times models, so that a snapshot fits in a message.
MOST_WEIGHTS, MOST_INPUTS = 2_400_000, 65_536
UNIT = 1024  # A published weight is a 16-bit count of these parts.
VARIANCE, EXPERT_VARIANCE = 0.1, 0.5
_DRIFT, _EXPERT_DRIFT, _LEAST_SHARE = 0.00005, 0.003, 0.02
_BAYES_HORIZON = 20_000


def new_inputs() -> Vocabulary:
    """For each input: the linear models' cells as [model, class, 2], and its count in each class."""
    cells, counts = np.zeros((0, BAYES, 0, 2), np.float32), np.zeros((0, 0), np.float32)
    return Vocabulary(np.zeros(0, np.int64), np.zeros(0, np.float32), cells=cells, counts=counts)


def make_room(vocabulary: Vocabulary, inputs: Sparse, classes: int) -> None:
    vocabulary.note(inputs.starts, inputs.keys, min(MOST_INPUTS, MOST_WEIGHTS // (POOLED * classes)))
    arrays = vocabulary.arrays
    if more := classes - arrays["counts"].shape[1]:
        arrays["cells"] = np.pad(arrays["cells"], ((0, 0), (0, 0), (0, more), (0, 0)))
        arrays["counts"] = np.pad(arrays["counts"], ((0, 0), (0, more)))
    arrays["counts"] *= np.float32(math.exp(-(len(inputs.starts) - 1) / _BAYES_HORIZON))


@lean
def is_token(key: int) -> bool:
    """Whether an input is a bin, a category or a word: something that Bayes can count."""
    return key >> 60 != NUMBER or (key != BIAS_KEY and key & SLOPE != SLOPE)


@lean
def predict_linear(known: Keys, cells: Floats, keys: Keys, values: Floats, rows: Keys, probabilities: Floats) -> None:
    """Also finds the `rows` of the record's inputs."""
    find_rows(known, len(known), keys, rows)
    sum_logits(cells, np.int64(LINEAR), rows, values, probabilities)
    softmax(probabilities)


@lean
def learn_pooled(
    cells: Floats, counts: Floats, rows: Keys, keys: Keys, values: Floats, probabilities: Floats, label: int
) -> None:
    """After `predict_linear`."""
    kalman_step(cells, np.int64(LINEAR), rows, values, probabilities, label, 1.0, VARIANCE, _DRIFT)
    for entry in range(len(keys)):
        if rows[entry] >= 0 and is_token(keys[entry]):
            counts[rows[entry], label] += 1


@lean
def learn_experts(cells: Floats, rows: Keys, values: Floats, shares: Floats, probabilities: Floats, label: int) -> None:
    """Each expert learns the share of an example that its device gave it. `probabilities` is scratch."""
    for expert in range(EXPERTS):
        if shares[expert] > _LEAST_SHARE:
            first, share = (FIRST_EXPERT + expert) * len(probabilities), float(shares[expert])
            sum_logits(cells, first, rows, values, probabilities)
            softmax(probabilities)
            kalman_step(cells, first, rows, values, probabilities, label, share, EXPERT_VARIANCE, _EXPERT_DRIFT)


def publish_weights(vocabulary: Vocabulary) -> NDArray[np.int16]:
    """[input, model, class]"""
    cells, counts = vocabulary.arrays["cells"], vocabulary.arrays["counts"]
    weights, classes = np.empty((len(cells), POOLED, counts.shape[1]), np.int16), counts.shape[1]
    weights[:, :BAYES] = np.rint(cells[..., WEIGHT] * UNIT)
    totals = np.ones(len(counts), np.float32) @ counts + 1
    weights[:, BAYES] = np.rint(np.log(counts * (totals.sum() / totals) * (2 / classes) + 1).clip(max=30) * UNIT)
    return weights


@lean
def predict_pooled(
    known: Keys,
    weights: NDArray[np.int16],
    log_prior: Floats,
    starts: NDArray[np.int64],
    keys: Keys,
    values: Floats,
    answers: Floats,
) -> None:
    """`weights` is [input, model * class], and `answers` is [record, model * class], all zeros."""
    classes = len(log_prior)
    for record in range(len(starts) - 1):
        logits, tokens = answers[record], 0
        for entry in range(starts[record], starts[record + 1]):
            row = find(known, len(known), keys[entry])
            if row >= 0:
                value = values[entry] * np.float32(1 / UNIT)
                for cell in range(BAYES * classes):
                    logits[cell] += value * np.float32(weights[row, cell])
                if is_token(keys[entry]):
                    tokens += 1
                    for label in range(classes):
                        logits[BAYES * classes + label] += np.float32(weights[row, BAYES * classes + label])
        # Tokens are far from independent, so their evidence is tempered.
        temper = min(1.0, 2 / math.sqrt(max(tokens, 1))) / UNIT
        for label in range(classes):
            logits[BAYES * classes + label] = log_prior[label] + temper * logits[BAYES * classes + label]
        for model in range(POOLED):
            softmax(logits[model * classes : (model + 1) * classes])
