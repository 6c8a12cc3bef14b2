"""The fleet's models with a weight for each input: a linear model, the concepts' experts, Bayes and the discriminant.

They share one vocabulary, so a record's inputs are looked up once for all of them. Each corrects the fleet's prior.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys, find, lean
from ..features.encoding import BIAS_KEY
from ..features.hashing import NUMBER, WORD
from ..features.quantiles import SLOPE, Sparse
from ..features.vocabulary import Vocabulary
from .softmax import MAX_WEIGHT, WEIGHT, Floats, kalman_step, softmax, sum_logits

EXPERTS = 8
# The first STEPPED models learn by steps, and count tokens for Bayes.
LINEAR, FIRST_EXPERT, STEPPED = 0, 1, 1 + EXPERTS
DISCRIMINANT, BAYES, POOLED = STEPPED, STEPPED + 1, STEPPED + 2
# Inputs times classes times models, so that a snapshot fits in a message.
MAX_WEIGHTS, MAX_INPUTS = 2_400_000, 65_536
UNIT = 1024  # A published weight is a 16-bit count of these parts.
VARIANCE, EXPERT_VARIANCE = 0.1, 0.5
_DRIFT, _EXPERT_DRIFT = 0.00005, 0.002
# Counting learns a word sooner than steps do, so an expert's weight for one is part of each.
_WORD_BY_STEPS, _WORD_BY_COUNTS = 0.75, 0.15
_TIMES_USUAL_TOKENS = 8
# For Bayes a class starts from this many records of the whole fleet, so a new one is not ruled out by every token.
_BAYES_LEAN_RECORDS = 3


def new_inputs() -> Vocabulary:
    """For each input, stepped model and class: a cell, and a count."""
    cells, counts = np.zeros((0, STEPPED, 0, 2), np.float32), np.zeros((0, STEPPED, 0), np.float32)
    return Vocabulary(np.zeros(0, np.int64), np.zeros(0, np.float32), cells=cells, counts=counts)


def make_room(vocabulary: Vocabulary, inputs: Sparse, classes: int) -> None:
    vocabulary.note(inputs.starts, inputs.keys, min(MAX_INPUTS, MAX_WEIGHTS // (POOLED * classes)))
    arrays = vocabulary.arrays
    if more := classes - arrays["counts"].shape[2]:
        arrays["cells"] = np.pad(arrays["cells"], ((0, 0), (0, 0), (0, more), (0, 0)))
        arrays["counts"] = np.pad(arrays["counts"], ((0, 0), (0, 0), (0, more)))


@lean
def is_token(key: int) -> bool:
    """Whether an input is a bin, a category or words: something that Bayes can count."""
    return key >> 60 != NUMBER or (key != BIAS_KEY and key & SLOPE != SLOPE)


@lean
def predict_stepped(cells: Floats, model: int, rows: Keys, values: Floats, counts: Floats, answer: Floats) -> None:
    """As the learner holds the model. `counts` are the classes'."""
    sum_logits(cells, model * len(answer), rows, values, answer)
    for label in range(len(answer)):
        answer[label] += math.log(counts[label] + np.float32(1))
    softmax(answer)


@lean
def learn_stepped(
    cells: Floats,
    token_counts: Floats,
    model: int,
    rows: Keys,
    keys: Keys,
    values: Floats,
    answer: Floats,
    label: int,
    share: float,
    most_counted: float,
) -> None:
    """Learn from a `share` of an example, to which the model gave `answer`."""
    variance, drift = (VARIANCE, _DRIFT) if model == LINEAR else (EXPERT_VARIANCE, _EXPERT_DRIFT)
    kalman_step(cells, model * len(answer), rows, values, answer, label, share, variance, drift)
    for entry in range(len(keys)):
        if rows[entry] >= 0 and is_token(keys[entry]):
            token_counts[rows[entry], model, label] += share * min(1.0, most_counted / len(keys))


def most_tokens(vocabulary: Vocabulary) -> float:
    """What one record may add to the counts, or a very wide one would make every other token of its class rare."""
    # A record's vote is split among its inputs, so the bias's share gives their harmonic mean.
    return _TIMES_USUAL_TOKENS * float(vocabulary.uses.sum() / max(vocabulary.uses[0], 1e-9))


def publish_weights(vocabulary: Vocabulary, labels: float) -> NDArray[np.int16]:
    """[input, model, class], with the discriminant's left at 0."""
    cells, counts = vocabulary.arrays["cells"], vocabulary.arrays["counts"]
    weights, totals = np.zeros((len(cells), POOLED, counts.shape[2]), np.int16), counts.sum(axis=0) + 1
    borrowed, everything = _BAYES_LEAN_RECORDS / max(labels, 1.0), totals.sum(axis=1, keepdims=True)
    totals[LINEAR] += borrowed * everything[LINEAR]
    # Makes the classes' counts comparable, with half a count of smoothing.
    scales = 2 * everything / (totals * counts.shape[2])
    _publish_weights(vocabulary.keys, cells, counts, scales, borrowed, weights)
    return weights


@lean
def _publish_weights(
    keys: Keys, cells: Floats, counts: Floats, scales: Floats, borrowed: float, weights: NDArray[np.int16]
) -> None:
    for row in range(len(keys)):
        background = 0.0
        for count in counts[row, LINEAR]:
            background += borrowed * count
        for model in range(STEPPED):
            for label in range(scales.shape[1]):
                weight = float(cells[row, model, label, WEIGHT])
                count = counts[row, model, label] + background * (model == LINEAR)
                evidence = min(math.log1p(count * scales[model, label]), MAX_WEIGHT) if count > 0 else 0.0
                if model == LINEAR:
                    weights[row, BAYES, label] = int(evidence * UNIT + 0.5)
                elif keys[row] >> 60 >= WORD:
                    weight = _WORD_BY_STEPS * weight + _WORD_BY_COUNTS * evidence
                weights[row, model, label] = math.floor(weight * UNIT + 0.5)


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
                value, line = values[entry] * np.float32(1 / UNIT), weights[row]
                for cell in range(BAYES * classes):
                    logits[cell] += value * np.float32(line[cell])
                if is_token(keys[entry]):
                    tokens += 1
                    for label in range(classes):
                        logits[BAYES * classes + label] += np.float32(line[BAYES * classes + label])
        for label in range(classes):
            # Tokens are far from independent, so their evidence is tempered.
            logits[BAYES * classes + label] *= min(1.0, 2 / math.sqrt(max(tokens, 1))) / UNIT
        for model in range(POOLED):
            answer = logits[model * classes : (model + 1) * classes]
            for label in range(classes):
                answer[label] += log_prior[label]
            softmax(answer)
