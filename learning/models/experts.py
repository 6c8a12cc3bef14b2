"""Which of the fleet's experts a device follows.

Each device tells the fleet learner whose example it has just seen, so devices on one concept pool their labels.
"""

import math

from ..compiled.memory import inner
from .fleet_linear import EXPERTS
from .softmax import Floats

# The rows of a device's weights: how far it follows each expert now, how far it has for a while, and its blend.
NOW, STEADY, BLENDED = 0, 1, 2
_FIRST_SHARE, _SWITCH = 0.6, 0.02


@inner
def start_concepts(concepts: Floats, device_id: int) -> None:
    """Devices start on different experts, or all the experts would learn the same."""
    for expert in range(EXPERTS):
        share = _FIRST_SHARE * (expert == device_id % EXPERTS) + (1 - _FIRST_SHARE) / EXPERTS
        concepts[NOW, expert] = concepts[STEADY, expert] = share


@inner
def mix_experts(weights: Floats, experts: Floats, mixture: Floats) -> None:
    for label in range(len(mixture)):
        total = 0.0
        for expert in range(EXPERTS):
            total += weights[expert] * experts[expert, label]
        mixture[label] = total


@inner
def follow_experts(concepts: Floats, experts: Floats, label: int, shares: Floats) -> None:
    """Write each expert's share of a labelled record. The likelihood is sharpened, or experts are slow to part."""
    total = 0.0
    for expert in range(EXPERTS):
        likelihood = max(experts[expert, label], 0.0) + 0.01
        shares[expert] = (concepts[NOW, expert] + 1e-9) * likelihood * math.sqrt(likelihood)
        total += shares[expert]
    for expert in range(EXPERTS):
        shares[expert] /= total


@inner
def move_concepts(concepts: Floats, shares: Floats) -> None:
    for expert in range(EXPERTS):
        concepts[NOW, expert] = (1 - _SWITCH) * shares[expert] + _SWITCH / EXPERTS
