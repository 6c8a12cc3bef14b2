"""`fleet:blend`: a device's own logistic regression on the experts' log odds.

Its weights may be negative, so it fits concepts that no expert has.
"""

import math

import numpy as np

from ..compiled.arrays import Floats
from ..compiled.jit import inline_kernel
from .experts import EXPERTS
from .softmax import softmax

MAX_BLEND_WEIGHT = 30.0
_VARIANCE, _KEPT, _FLOOR = 0.2, 0.98, 0.03


@inline_kernel
def predict_blend(weights: Floats, experts: Floats, prior: Floats, log_odds: Floats, probabilities: Floats) -> None:
    """Write the blend's `probabilities`, and the experts' `log_odds[expert, class]` against the prior to learn from."""
    for label in range(len(prior)):
        logit = math.log(prior[label]) if prior[label] > 0 else np.float32(-1e30)
        for expert in range(EXPERTS):
            known = prior[label] > 0 and experts[expert, label] >= 0
            odds = math.log(experts[expert, label] / prior[label] + np.float32(_FLOOR)) if known else 0.0
            log_odds[expert, label] = odds
            logit += weights[expert] * log_odds[expert, label]
        probabilities[label] = logit
    softmax(probabilities)


@inline_kernel
def learn_blend(weights: Floats, log_odds: Floats, predicted: Floats, label: int, gradient: Floats) -> None:
    """A Kalman step whose variance never shrinks, since the experts keep changing. `gradient` is scratch."""
    error, logit_variance = 1.0 - predicted[label], 0.0
    if error < 1e-4:
        return
    for expert in range(EXPERTS):
        others = 0.0
        for other in range(len(predicted)):
            others += predicted[other] * log_odds[expert, other] * (other != label)
        gradient[expert] = log_odds[expert, label] - others / error
        logit_variance += _VARIANCE * gradient[expert] ** 2
    step = _VARIANCE * error / (1 + max(error * (1 - error), 0.05) * logit_variance)
    for expert in range(EXPERTS):
        weight = _KEPT * weights[expert] + step * gradient[expert]
        weights[expert] = min(max(weight, -MAX_BLEND_WEIGHT), MAX_BLEND_WEIGHT)
