"""Drift detection: whether a device's concept has changed, by two of Page's CUSUM tests."""

import math

from ..compiled.arrays import Floats
from ..compiled.jit import inline_kernel
from ..device.layout import DRIFT_LEFT, DRIFT_NUMBERS, LABELS_LEARNED, Device
from ..models.experts import EXPERTS

FLAGGED_LABELS = 20
# A device's `drift`: the two cumulative sums, and its fading counts of errors and labels.
_ERROR_EVIDENCE, _ERRORS, _LABELS, _SWITCH_EVIDENCE = range(DRIFT_NUMBERS)
_ERROR_ALARM, _ERROR_JUMP, _ERROR_MEMORY = 8.0, 0.3, 200
_SWITCH_ALARM, _SWITCH_SLACK, _SUSPICION, _FLOOR = 5.5, 0.02, 2.0, 0.01
_MIN_STEADY_RATE, _SETTLING_LABELS = 0.01, 15


@inline_kernel
def _errors_rose(drift: Floats, wrong: bool) -> bool:
    """The test on the error rate. It finds a change to a concept that nobody knows."""
    rate = min(max((drift[_ERRORS] + 2.0) / (drift[_LABELS] + 5.0), 0.02), 0.9)
    risen, kept = rate + _ERROR_JUMP * (1 - rate), 1 - 1 / _ERROR_MEMORY
    evidence = math.log(risen / rate if wrong else (1 - risen) / (1 - rate))
    drift[_ERROR_EVIDENCE] = max(0.0, drift[_ERROR_EVIDENCE] + evidence)
    drift[_ERRORS], drift[_LABELS] = kept * drift[_ERRORS] + wrong, kept * drift[_LABELS] + 1
    return drift[_ERROR_EVIDENCE] > _ERROR_ALARM


@inline_kernel
def _concept_switched(device: Device, experts: Floats, label: int) -> bool:
    """The test on the likelihood ratio of the present gate to the steady one.

    It finds a change to a known concept, which the device follows too soon to make many errors.
    """
    drift = device.drift
    now = steady = _FLOOR
    for expert in range(EXPERTS):
        now += device.gate[expert] * max(experts[expert, label], 0.0)
        steady += device.steady_gate[expert] * max(experts[expert, label], 0.0)
    drift[_SWITCH_EVIDENCE] = max(0.0, drift[_SWITCH_EVIDENCE] + math.log(now / steady) - _SWITCH_SLACK)
    return drift[_SWITCH_EVIDENCE] > _SWITCH_ALARM


@inline_kernel
def detect_drift(device: Device, experts: Floats, responsibilities: Floats, label: int, wrong: bool) -> bool:
    """Give a label to both tests, before the device's gate moves. Returns whether a flag is raised."""
    head, drift, steady_gate = device.head, device.drift, device.steady_gate
    changed = _errors_rose(drift, wrong) | _concept_switched(device, experts, label)
    raised = changed and not head[DRIFT_LEFT]
    head[DRIFT_LEFT] = FLAGGED_LABELS if raised else max(0, head[DRIFT_LEFT] - 1)
    if changed:
        drift[_ERROR_EVIDENCE] = 0.0
    settling = changed or head[DRIFT_LEFT] > FLAGGED_LABELS // 2 or head[LABELS_LEARNED] < _SETTLING_LABELS
    if settling:
        drift[_SWITCH_EVIDENCE] = 0.0
    # While there is doubt, the old gate is kept to compare with.
    rate = max(_MIN_STEADY_RATE, 2 / (head[LABELS_LEARNED] + 1)) * (drift[_SWITCH_EVIDENCE] < _SUSPICION)
    for expert in range(EXPERTS):
        steady_gate[expert] += (1.0 if settling else rate) * (responsibilities[expert] - steady_gate[expert])
    return raised
