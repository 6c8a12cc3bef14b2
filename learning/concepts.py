"""Which of the fleet's experts a device follows, and whether that has changed.

Each device tells the fleet learner whose example it has just seen, so devices on one concept pool their labels.
"""

import math

from .linear import Floats
from .memory import inner
from .pooled import EXPERTS

NOW, STEADY = 0, 1
_FIRST_SHARE, _SWITCH, _STEADY_RATE = 0.9, 0.02, 0.03
FLAGGED_LABELS = 20
_ALARM, _ERROR_JUMP, _ERROR_MEMORY = 8.0, 0.3, 200


@inner
def start_concepts(concepts: Floats, device_id: int) -> None:
    """Devices start on different experts, or all the experts would learn the same."""
    for expert in range(EXPERTS):
        share = _FIRST_SHARE if expert == device_id % EXPERTS else (1 - _FIRST_SHARE) / (EXPERTS - 1)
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
    """Write each expert's share of a labelled record, and move the device's weights toward them."""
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
        concepts[STEADY, expert] += _STEADY_RATE * (concepts[NOW, expert] - concepts[STEADY, expert])


@inner
def errors_jump(watch: Floats, wrong: bool) -> bool:
    """Page's CUSUM test for a rise in a model's errors. `watch` is its evidence, and the errors and labels so far."""
    usual = min(max((watch[1] + 2.0) / (watch[2] + 5.0), 0.02), 0.9)
    risen = usual + _ERROR_JUMP * (1 - usual)
    watch[0] = max(0.0, watch[0] + math.log(risen / usual if wrong else (1 - risen) / (1 - usual)))
    kept = 1 - 1 / _ERROR_MEMORY
    watch[1], watch[2] = kept * watch[1] + wrong, kept * watch[2] + 1
    return watch[0] > _ALARM
