"""The fleet's models with a weight for each input and class.

They are `fleet:linear`, a softmax regression; the eight experts, which are more of those; `fleet:bayes`, multinomial
naive Bayes; and `fleet:discriminant`, whose weights `lda` supplies. They share one vocabulary, so a record's inputs
are looked up once for all of them. Each adds its logits to those of the fleet's class prior.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Floats, Indices, Keys
from ..compiled.jit import inline_kernel, kernel_no_alloc
from ..compiled.sorted_map import find
from ..features.hashing import NUMBER, WORD
from ..features.keys import BIAS_KEY, UNBINNED, bin_of, kind_of
from ..features.quantiles import Sparse
from ..features.vocabulary import Vocabulary
from .experts import EXPERTS
from .softmax import MAX_WEIGHT, WEIGHT, Noise, SparseExample, softmax, sum_logits, update_adagrad, update_softmax

# In the order of the weights. The first REGRESSIONS are trained step by step, and each of those also counts tokens.
LINEAR_MODELS = ("fleet:linear", *(f"expert:{n}" for n in range(EXPERTS)), "fleet:discriminant", "fleet:bayes")
LINEAR, FIRST_EXPERT, DISCRIMINANT, BAYES = map(
    LINEAR_MODELS.index, ("fleet:linear", "expert:0", "fleet:discriminant", "fleet:bayes")
)
REGRESSIONS, LINEAR_COUNT = FIRST_EXPERT + EXPERTS, len(LINEAR_MODELS)
# Inputs times classes times models, so that a snapshot fits in a message.
MAX_WEIGHTS, MAX_INPUTS = 2_400_000, 65_536
UNIT = 1024  # A published weight is a 16-bit count of these parts.
NOISE, EXPERT_NOISE = Noise(variance=0.1, drift=0.00005), Noise(variance=0.5, drift=0.002)
# Counting learns a word sooner than steps do, so an expert's weight for one is part of each.
_WORD_BY_STEPS, _WORD_BY_COUNTS = 0.75, 0.15
_TIMES_USUAL_TOKENS = 8
# For Bayes a class starts from this many records of the whole fleet, so a new one is not ruled out by every token.
_BAYES_PRIOR_RECORDS = 3


class Regressions(NamedTuple):
    """The models as the learner holds them: views of its vocabulary of inputs."""

    keys: Keys
    cells: Floats  # [input, regression * class * 2]
    token_counts: Floats  # [input, regression, class]
    max_tokens: float  # That one record may count, or a very wide one would make its class's other tokens rare.


def new_inputs() -> Vocabulary:
    """An empty vocabulary that has, for each input, regression and class, a cell and a token count."""
    cells, counts = np.zeros((0, REGRESSIONS, 0, 2), np.float32), np.zeros((0, REGRESSIONS, 0), np.float32)
    return Vocabulary(np.zeros(0, np.int64), np.zeros(0, np.float32), cells=cells, counts=counts)


def grow_inputs(vocabulary: Vocabulary, inputs: Sparse, classes: int) -> Regressions:
    """Make room for these records' inputs and for so many classes, and return the models for training."""
    vocabulary.note(inputs.starts, inputs.keys, min(MAX_INPUTS, MAX_WEIGHTS // (LINEAR_COUNT * classes)))
    keys, arrays = vocabulary.keys, vocabulary.arrays
    if more := classes - arrays["counts"].shape[2]:
        arrays["cells"] = np.pad(arrays["cells"], ((0, 0), (0, 0), (0, more), (0, 0)))
        arrays["counts"] = np.pad(arrays["counts"], ((0, 0), (0, 0), (0, more)))
    # A record's vote is split among its inputs, so the share of the bias, which is first, gives their harmonic mean.
    usual_tokens = float(vocabulary.uses.sum() / max(vocabulary.uses[0], 1e-9))
    return Regressions(
        keys, arrays["cells"].reshape(len(keys), -1), arrays["counts"], _TIMES_USUAL_TOKENS * usual_tokens
    )


def forget_classes(vocabulary: Vocabulary, classes: list[int]) -> None:
    """Make these classes' weights and counts as new."""
    vocabulary.arrays["cells"][:, :, classes] = vocabulary.arrays["counts"][:, :, classes] = 0


@inline_kernel
def is_token(key: int) -> bool:
    """Whether an input is a bin, a category or words: something that Bayes can count."""
    return kind_of(key) != NUMBER or (key != BIAS_KEY and bin_of(key) != UNBINNED)


@inline_kernel
def predict_regression(
    cells: Floats, model: int, rows: Indices, values: Floats, class_counts: Floats, probabilities: Floats
) -> None:
    """Write the probabilities of one regression as the learner holds it."""
    sum_logits(cells, model * len(probabilities), rows, values, probabilities)
    for label in range(len(probabilities)):
        probabilities[label] += math.log(class_counts[label] + np.float32(1))
    softmax(probabilities)


@inline_kernel
def learn_regression(models: Regressions, model: int, keys: Keys, example: SparseExample, predicted: Floats) -> None:
    """Take a step in one regression, by AdaGrad for words and a Kalman filter for the rest, and count the tokens."""
    (rows, values, label, weight), first_word = example, len(keys)
    while first_word and kind_of(keys[first_word - 1]) >= WORD:
        first_word -= 1
    others = SparseExample(rows[:first_word], values[:first_word], label, weight)
    words = SparseExample(rows[first_word:], values[first_word:], label, weight)
    first_column, noise = model * len(predicted), NOISE if model == LINEAR else EXPERT_NOISE
    update_softmax(models.cells, first_column, others, predicted, noise)
    update_adagrad(models.cells, first_column, words, predicted, noise)
    count_tokens(models, model, keys, example)


@inline_kernel
def count_tokens(models: Regressions, model: int, keys: Keys, example: SparseExample) -> None:
    """Add an example to one regression's counts. A negative weight takes it out again."""
    counts, (rows, _, label, weight) = models.token_counts, example
    count = weight * min(1.0, models.max_tokens / len(keys))
    for entry in range(len(keys)):
        if rows[entry] >= 0 and is_token(keys[entry]):
            counts[rows[entry], model, label] = max(counts[rows[entry], model, label] + count, 0.0)


def publish_weights(vocabulary: Vocabulary, labels: float) -> NDArray[np.int16]:
    """The quantised weights, as [input, model, class], with the discriminant's left at 0."""
    cells, counts = vocabulary.arrays["cells"], vocabulary.arrays["counts"]
    weights, totals = np.zeros((len(cells), LINEAR_COUNT, counts.shape[2]), np.int16), counts.sum(axis=0) + 1
    smoothing, everything = _BAYES_PRIOR_RECORDS / max(labels, 1.0), totals.sum(axis=1, keepdims=True)
    totals[LINEAR] += smoothing * everything[LINEAR]
    # Makes the classes' counts comparable, with half a count of smoothing.
    scales = 2 * everything / (totals * counts.shape[2])
    _publish_weights(vocabulary.keys, cells, counts, scales, smoothing, weights)
    return weights


@kernel_no_alloc
def _publish_weights(
    keys: Keys, cells: Floats, counts: Floats, scales: Floats, smoothing: float, weights: NDArray[np.int16]
) -> None:
    for row in range(len(keys)):
        background = 0.0
        for count in counts[row, LINEAR]:
            background += smoothing * count
        for model in range(REGRESSIONS):
            for label in range(scales.shape[1]):
                weight = float(cells[row, model, label, WEIGHT])
                count = counts[row, model, label] + background * (model == LINEAR)
                evidence = min(math.log1p(count * scales[model, label]), MAX_WEIGHT) if count > 0 else 0.0
                if model == LINEAR:
                    weights[row, BAYES, label] = int(evidence * UNIT + 0.5)
                elif kind_of(keys[row]) >= WORD:
                    weight = _WORD_BY_STEPS * weight + _WORD_BY_COUNTS * evidence
                weights[row, model, label] = math.floor(weight * UNIT + 0.5)


@kernel_no_alloc
def predict_linear(known: Keys, weights: NDArray[np.int16], log_prior: Floats, inputs: Sparse, result: Floats) -> None:
    """Write every published model's probabilities to `result[record, model * class]`, which starts as zeros.

    `weights` is [input, model * class].
    """
    classes, (starts, keys, values) = len(log_prior), inputs
    for record in range(len(starts) - 1):
        logits, tokens = result[record], 0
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
        for model in range(LINEAR_COUNT):
            probabilities = logits[model * classes : (model + 1) * classes]
            for label in range(classes):
                probabilities[label] += log_prior[label]
            softmax(probabilities)
