"""`fleet:concepts`: per-device gating for a mixture of eight linear experts.

After each label the gate becomes the posterior over the experts. A little is then spread evenly, so that a device can
switch: the fixed-share update. The posterior also goes to the fleet learner with the example, as each expert's
responsibility for it, so devices on one concept pool their labels. That is online expectation-maximisation.
"""

import math

from ..compiled.arrays import Floats
from ..compiled.jit import inline_kernel

EXPERTS = 8
_FIRST_SHARE, _SWITCH_SHARE = 0.6, 0.02


@inline_kernel
def start_gate(gate: Floats, device_id: int) -> None:
    """Favour one expert. Devices start on different ones, or all the experts would learn the same."""
    for expert in range(EXPERTS):
        gate[expert] = _FIRST_SHARE * (expert == device_id % EXPERTS) + (1 - _FIRST_SHARE) / EXPERTS


@inline_kernel
def mix_experts(gate: Floats, experts: Floats, mixture: Floats) -> None:
    """Write the mean of `experts[expert, class]`, weighted by the gate."""
    for label in range(len(mixture)):
        total = 0.0
        for expert in range(EXPERTS):
            total += gate[expert] * experts[expert, label]
        mixture[label] = total


@inline_kernel
def assign_responsibilities(gate: Floats, experts: Floats, label: int, responsibilities: Floats) -> None:
    """Write the posterior over the experts. The likelihood is sharpened, or experts are slow to specialise."""
    total = 0.0
    for expert in range(EXPERTS):
        likelihood = max(experts[expert, label], 0.0) + 0.01
        responsibilities[expert] = (gate[expert] + 1e-9) * likelihood * math.sqrt(likelihood)
        total += responsibilities[expert]
    for expert in range(EXPERTS):
        responsibilities[expert] /= total


@inline_kernel
def update_gate(gate: Floats, responsibilities: Floats) -> None:
    """The fixed-share update."""
    for expert in range(EXPERTS):
        gate[expert] = (1 - _SWITCH_SHARE) * responsibilities[expert] + _SWITCH_SHARE / EXPERTS
