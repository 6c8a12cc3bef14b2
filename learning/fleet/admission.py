"""Keeps a device that floods or lies out of the models that all devices share.

Devices are hashed into buckets, so this takes the same memory for any fleet.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import lean
from ..models.softmax import Floats

BUCKETS = 4096
# After the buckets' edges come the share of labels that dissent, and the evidence that the whole fleet has changed.
DISSENT, CHANGE, EDGES = BUCKETS, BUCKETS + 1, BUCKETS + 2
_HORIZON_LABELS = 20_000
# A device may give three times an even share of the labels, or a tenth of them, and a few more.
_TIMES_EVEN, _MIN_SHARE, _SLACK_LABELS = 3, 0.1, 50
_EDGE_DECAY, _LYING_EDGE = 0.98, -15.0
# When more of the labels than this go against the fleet's model, it is the model that is wrong.
_MAX_DISSENT, _DISSENT_RATE = 0.25, 0.005
_CHANGE_SLACK, _CHANGE_ALARM = 0.03, 60.0


def within_share(taken: Floats, buckets: NDArray[np.int64]) -> list[bool]:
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


@lean
def believes(edges: Floats, bucket: int, predicted: float, prior: float) -> bool:
    """Whether to learn a label to which the fleet's model gave `predicted`.

    `edges` holds how far that model has lately beaten the prior on each bucket.
    """
    edge = math.log((predicted + 0.01) / (prior + 0.01))
    edges[bucket] = _EDGE_DECAY * edges[bucket] + edge
    dissents = edges[bucket] < _LYING_EDGE
    edges[DISSENT] += _DISSENT_RATE * (dissents - edges[DISSENT])
    believed = not dissents or edges[DISSENT] > _MAX_DISSENT
    if believed:
        edges[CHANGE] = max(0.0, edges[CHANGE] - edge - _CHANGE_SLACK)
    return believed


def has_changed(edges: Floats) -> bool:
    """Whether the fleet's model has been doing worse than the prior. Says so once."""
    changed = bool(edges[CHANGE] > _CHANGE_ALARM)
    edges[CHANGE] *= not changed
    return changed
