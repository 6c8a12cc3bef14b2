"""A device's own sum of the experts' log odds. Its weights may be negative, so it fits concepts that no expert has."""

import math

import numpy as np

from ..compiled.memory import inner
from .fleet_linear import EXPERTS
from .softmax import Floats, softmax

MAX_BLEND_WEIGHT = 30.0
_VARIANCE, _KEPT, _FLOOR = 0.2, 0.98, 0.03


@inner
def predict_blend(weights: Floats, experts: Floats, prior: Floats, odds: Floats, answer: Floats) -> None:
    """Also writes the experts' `odds[expert, class]`, to learn from."""
    for label in range(len(prior)):
        logit = math.log(prior[label]) if prior[label] > 0 else np.float32(-1e30)
        for expert in range(EXPERTS):
            known = prior[label] > 0 and experts[expert, label] >= 0
            odds[expert, label] = math.log(experts[expert, label] / prior[label] + np.float32(_FLOOR)) if known else 0.0
            logit += weights[expert] * odds[expert, label]
        answer[label] = logit
    softmax(answer)


@inner
def learn_blend(weights: Floats, odds: Floats, answer: Floats, label: int, edges: Floats) -> None:
    """A Kalman step whose variance never shrinks, since the experts keep changing. `edges` is scratch."""
    wrong, spread = 1.0 - answer[label], 0.0
    if wrong < 1e-4:
        return
    for expert in range(EXPERTS):
        others = 0.0
        for other in range(len(answer)):
            others += answer[other] * odds[expert, other] * (other != label)
        edges[expert] = odds[expert, label] - others / wrong
        spread += _VARIANCE * edges[expert] ** 2
    step = _VARIANCE * wrong / (1 + max(wrong * (1 - wrong), 0.05) * spread)
    for expert in range(EXPERTS):
        weight = _KEPT * weights[expert] + step * edges[expert]
        weights[expert] = min(max(weight, -MAX_BLEND_WEIGHT), MAX_BLEND_WEIGHT)
