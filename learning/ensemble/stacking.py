"""The last step of an answer: the models' log odds, weighed so that its probabilities come true across the fleet."""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import lean
from ..models.softmax import Floats, softmax
from ..options import MODELS

# Each input's first weight, which is about where it ends up on most fleets. Then two ways in which fleets differ, and
# in which the weights are quick to move together: devices that disagree, and labels that come in runs.
_INPUTS = {
    "fleet:linear": (0.25, -0.25, 0),
    "fleet:concepts": (0.1, 0.15, 0),
    "fleet:blend": (0.15, 0.1, 0),
    "fleet:forest": (0.35, -0.15, 0),
    "fleet:bayes": (0.12, -0.12, -0.1),
    "fleet:discriminant": (0.2, -0.15, 0),
    "fleet:centroids": (0.08, -0.05, 0),
    "own:linear": (0.05, 0.25, 0),
    "own:recent": (-0.1, -0.2, -0.3),
    "own:last": (0.02, 0, 0.3),
    "vote": (0.45, 0.1, 0),
    "vote in focus": (0.8, 0, 0),
    "previous answer": (0, 0, 0.3),
    "prior": (1, 0, 0),
}
VOTE, FOCUSED, PREVIOUS, PRIOR, INPUTS = range(len(MODELS), len(_INPUTS) + 1)
FIRST_WEIGHTS, *_WAYS = np.array(list(_INPUTS.values()), np.float32).T.copy()
FIRST_VARIANCE, MAX_WEIGHT = 0.03, 20.0
FIRST_COVARIANCE = FIRST_VARIANCE * np.eye(INPUTS) + sum(np.outer(way, way) for way in _WAYS)
# While classes are even, nothing holds the prior's weight, and a new rare one would then be far too likely.
FIRST_COVARIANCE[PRIOR, PRIOR] /= 10
# A memo holds a record's inputs class by class, in sixteenths. A class that was no possible answer has a prior of 0.
_PARTS, _FLOOR = 16, 0.03
_FORGETTING, _MIN_CURVATURE = 2e-6, 0.15
Memo = NDArray[np.int8]


def covariance_granted(labels: int) -> NDArray[np.float64]:
    """How much of the first covariance a fleet has had by then. Its first hundred labels would only fit noise."""
    return FIRST_COVARIANCE * np.interp(labels, (100, 300), (0.1, 1))


@lean
def write_input(memo: Memo, number: int, probabilities: Floats, prior: Floats, size: float) -> None:
    for label in range(len(prior)):
        if prior[label] > 0:
            odds = math.log(probabilities[label] / prior[label] + np.float32(_FLOOR))
            memo[label * INPUTS + number] = min(max(math.floor(size * odds * _PARTS + 0.5), -127), 127)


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
    curvature, spread = max(right * (1 - right), _MIN_CURVATURE), 0.0
    for number in range(INPUTS):
        total = 0.0
        for other in range(INPUTS):
            total += covariance[number, other] * edge[other]
        reach[number] = total
        spread += total * edge[number]
    gain = 1 / (1 + curvature * max(spread, 0.0))
    for number in range(INPUTS):
        weights[number] = min(max(weights[number] + reach[number] * (1 - right) * gain, -MAX_WEIGHT), MAX_WEIGHT)
        for other in range(INPUTS):
            kept = covariance[number, other] - curvature * gain * reach[number] * reach[other]
            covariance[number, other] = kept + _FORGETTING * (FIRST_VARIANCE * (number == other) - kept)
