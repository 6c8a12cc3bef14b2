"""The last step of an answer: the models' log odds, weighed so that its probabilities come true across the fleet."""

import math

import numpy as np
from numpy.typing import NDArray

from .keyed import lean
from .linear import Floats, softmax
from .options import MODELS

# The inputs: the pool's models but for peers, then these.
VOTE, PREVIOUS, PRIOR, INPUTS = len(MODELS), len(MODELS) + 1, len(MODELS) + 2, len(MODELS) + 3
# About where the weights end up on most fleets.
FIRST_WEIGHTS = np.array([0.25, 0.1, 0.15, 0.35, 0.12, 0.2, 0.08, 0.05, -0.1, 0.02, 0.45, 0, 0.9], np.float32)
FIRST_VARIANCE, MOST_WEIGHT = 0.03, 20.0
# A memo holds a record's inputs class by class, in sixteenths. A class that was no possible answer has a prior of 0.
_PARTS, _FLOOR = 16, 0.03
_FORGETTING, _LEAST_CURVATURE = 2e-6, 0.15
Memo = NDArray[np.int8]


@lean
def write_input(memo: Memo, number: int, probabilities: Floats, prior: Floats) -> None:
    for label in range(len(prior)):
        if prior[label] > 0:
            odds = math.log(probabilities[label] / prior[label] + np.float32(_FLOOR))
            memo[label * INPUTS + number] = min(max(math.floor(odds * _PARTS + 0.5), -127), 127)


@lean
def write_prior(memo: Memo, prior: Floats) -> None:
    for label in range(len(prior)):
        if prior[label] > 0:
            memo[label * INPUTS + PRIOR] = min(max(math.floor(math.log(prior[label]) * _PARTS + 0.5), -127), -1)


@lean
def calibrate(weights: Floats, memo: Memo, probabilities: Floats) -> None:
    for label in range(len(probabilities)):
        logit = np.float32(0)
        for number in range(INPUTS):
            logit += weights[number] * np.float32(memo[label * INPUTS + number])
        probabilities[label] = logit / _PARTS if memo[label * INPUTS + PRIOR] else -1e30
    softmax(probabilities)


@lean
def learn_calibration(
    weights: Floats, covariance: NDArray[np.float64], memo: Memo, label: int, probabilities: Floats, scratch: Floats
) -> None:
    """A full Kalman step on the inputs as they were when the record was answered. `scratch` is [2, INPUTS]."""
    calibrate(weights, memo, probabilities)
    right, edge, reach = float(probabilities[label]), scratch[0], scratch[1]
    if not memo[label * INPUTS + PRIOR] or right > 0.99999:
        return
    for number in range(INPUTS):
        others = 0.0
        for other in range(len(probabilities)):
            others += probabilities[other] * memo[other * INPUTS + number] * (other != label)
        edge[number] = (memo[label * INPUTS + number] - others / (1 - right)) / _PARTS
    curvature, spread = max(right * (1 - right), _LEAST_CURVATURE), 0.0
    for number in range(INPUTS):
        total = 0.0
        for other in range(INPUTS):
            total += covariance[number, other] * edge[other]
        reach[number] = total
        spread += total * edge[number]
    gain = 1 / (1 + curvature * max(spread, 0.0))
    for number in range(INPUTS):
        weights[number] = min(max(weights[number] + reach[number] * (1 - right) * gain, -MOST_WEIGHT), MOST_WEIGHT)
        for other in range(INPUTS):
            kept = covariance[number, other] - curvature * gain * reach[number] * reach[other]
            covariance[number, other] = kept + _FORGETTING * (FIRST_VARIANCE * (number == other) - kept)
