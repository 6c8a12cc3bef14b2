"""Whether a device's concept has changed, by two of Page's CUSUM tests."""

import math

from ..compiled.memory import inner
from ..device.layout import DRIFT_LEFT, LESSONS, Device
from ..models.experts import NOW, STEADY
from ..models.fleet_linear import EXPERTS
from ..models.softmax import Floats

FLAGGED_LABELS = 20
ERROR_EVIDENCE, ERRORS, LABELS, SWITCH_EVIDENCE = range(4)
_ERROR_ALARM, _ERROR_JUMP, _ERROR_MEMORY = 8.0, 0.3, 200
_SWITCH_ALARM, _SWITCH_SLACK, _SUSPICION, _FLOOR = 5.5, 0.02, 2.0, 0.01
_MIN_STEADY_RATE, _SETTLING_LABELS = 0.01, 15


@inner
def _errors_rose(watch: Floats, wrong: bool) -> bool:
    """Finds a change to a concept that nobody knows."""
    usual = min(max((watch[ERRORS] + 2.0) / (watch[LABELS] + 5.0), 0.02), 0.9)
    risen, kept = usual + _ERROR_JUMP * (1 - usual), 1 - 1 / _ERROR_MEMORY
    evidence = math.log(risen / usual if wrong else (1 - risen) / (1 - usual))
    watch[ERROR_EVIDENCE] = max(0.0, watch[ERROR_EVIDENCE] + evidence)
    watch[ERRORS], watch[LABELS] = kept * watch[ERRORS] + wrong, kept * watch[LABELS] + 1
    return watch[ERROR_EVIDENCE] > _ERROR_ALARM


@inner
def _concept_switched(watch: Floats, concepts: Floats, experts: Floats, label: int) -> bool:
    """Finds a change to a known concept, which the device follows too soon to make many errors."""
    now = steady = _FLOOR
    for expert in range(EXPERTS):
        now += concepts[NOW, expert] * max(experts[expert, label], 0.0)
        steady += concepts[STEADY, expert] * max(experts[expert, label], 0.0)
    watch[SWITCH_EVIDENCE] = max(0.0, watch[SWITCH_EVIDENCE] + math.log(now / steady) - _SWITCH_SLACK)
    return watch[SWITCH_EVIDENCE] > _SWITCH_ALARM


@inner
def watch_drift(device: Device, experts: Floats, expert_shares: Floats, label: int, wrong: bool) -> bool:
    """Call before the device's concepts move. Returns whether a flag is raised."""
    head, watch, concepts = device.head, device.drift, device.concepts
    changed = _errors_rose(watch, wrong) | _concept_switched(watch, concepts, experts, label)
    raised = changed and not head[DRIFT_LEFT]
    head[DRIFT_LEFT] = FLAGGED_LABELS if raised else max(0, head[DRIFT_LEFT] - 1)
    if changed:
        watch[ERROR_EVIDENCE] = 0.0
    settling = changed or head[DRIFT_LEFT] > FLAGGED_LABELS // 2 or head[LESSONS] < _SETTLING_LABELS
    if settling:
        watch[SWITCH_EVIDENCE] = 0.0
    # While there is doubt, the old concept is kept to compare with.
    rate = max(_MIN_STEADY_RATE, 2 / (head[LESSONS] + 1)) * (watch[SWITCH_EVIDENCE] < _SUSPICION)
    for expert in range(EXPERTS):
        concepts[STEADY, expert] += (1.0 if settling else rate) * (expert_shares[expert] - concepts[STEADY, expert])
    return raised
