"""Keeps a device that floods or lies out of the models that all devices share.

Devices are hashed into buckets, so this takes the same memory for any fleet.
"""

import math

import numpy as np

from ..compiled.arrays import Floats, Indices
from ..compiled.jit import inline_kernel

BUCKETS = 4096
# `agreement` holds, for each bucket, a fading sum of the log likelihood ratio of the fleet's model to the prior. After
# those come the share of labels that dissent, and a CUSUM of the evidence that the whole fleet has changed.
DISSENT, CHANGE, AGREEMENT_NUMBERS = BUCKETS, BUCKETS + 1, BUCKETS + 2
_HORIZON_LABELS = 20_000
# A device may give three times an even share of the labels, or a tenth of them, and a few more.
_TIMES_EVEN, _MIN_SHARE, _SLACK_LABELS = 3, 0.1, 50
_AGREEMENT_DECAY, _MIN_AGREEMENT = 0.98, -15.0
# When more of the labels than this go against the fleet's model, it is the model that is wrong.
_MAX_DISSENT, _DISSENT_RATE = 0.25, 0.005
_CHANGE_SLACK, _CHANGE_ALARM = 0.03, 60.0


def rate_limit(taken: Floats, buckets: Indices) -> list[bool]:
    """Which labels to take, blind to their class. `taken` counts those of each bucket, fading as more are offered."""
    taken *= np.float32(math.exp(-len(buckets) / _HORIZON_LABELS))
    share = max(_MIN_SHARE, _TIMES_EVEN / max(1, np.count_nonzero(taken > 0.5)))
    total, counts = float(taken.sum()), dict(zip(buckets.tolist(), taken[buckets].tolist(), strict=True))
    verdicts = []
    for bucket in buckets.tolist():
        verdicts.append(fair := counts[bucket] <= _SLACK_LABELS + share * total)
        counts[bucket] += fair
        total += fair
    taken[list(counts)] = list(counts.values())
    return verdicts


@inline_kernel
def accept_label(agreement: Floats, bucket: int, predicted: float, prior: float, corrects: bool) -> bool:
    """Whether to learn a label that the fleet's model gave `predicted`: not if its device keeps contradicting it.

    A correction is always learned, and never counts against its device: the model may have learned the mistake.
    """
    log_ratio = math.log((predicted + 0.01) / (prior + 0.01))
    agreement[bucket] = _AGREEMENT_DECAY * agreement[bucket] + (max(log_ratio, 0.0) if corrects else log_ratio)
    dissents = not corrects and agreement[bucket] < _MIN_AGREEMENT
    agreement[DISSENT] += _DISSENT_RATE * (dissents - agreement[DISSENT])
    accepted = not dissents or agreement[DISSENT] > _MAX_DISSENT
    if accepted:
        agreement[CHANGE] = max(0.0, agreement[CHANGE] - log_ratio - _CHANGE_SLACK)
    return accepted


def has_changed(agreement: Floats) -> bool:
    """Whether the fleet's model has been doing worse than the prior. Says so once."""
    changed = bool(agreement[CHANGE] > _CHANGE_ALARM)
    agreement[CHANGE] *= not changed
    return changed
