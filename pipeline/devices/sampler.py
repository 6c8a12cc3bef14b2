"""The labelled records on their way to the fleet's models."""

from collections import Counter

import numpy as np

from ...learning.features.hashing import Features
from ...learning.labels import scrambled
from ...serializers.examples import EncodedExample, dump_examples
from ..stages.protocol import Counters, Output

_BURST_SECONDS, _FAIR_LABELS, _BYTES_PER_LABEL = 20, 64, 4096


def _cost(example: EncodedExample) -> int:
    return 1 + len(example.features) // _BYTES_PER_LABEL


class Sampler:
    """One agent reads the labels of every partition, so each partition passes on only so many a second.

    Past that it takes a sample, blind to class so that shares stay true, and thinner for the devices that flood it.
    A record's luck in that sample is a hash of its identity, so a correction goes where its original went.
    """

    def __init__(self, labels_per_second: float, counters: Counters) -> None:
        self._per_second, self._counters = labels_per_second, counters
        self._allowance = self._burst = max(1000.0, labels_per_second * _BURST_SECONDS)
        self._examples: list[EncodedExample] = []
        self._sent_by = Counter[str]()
        self._cost, self._published_ms = 0, 0

    def add(
        self, device: str, features: Features, label: str | None, context: bytes, record: int, previous: str | None
    ) -> None:
        """Take a label event, with the label, training context and previous label that its step gave."""
        if label is None and previous is None:
            return
        self._examples.append(example := EncodedExample.of(device, features, label, context, record, previous))
        self._sent_by[device] += 1
        self._cost += _cost(example)
        if self._cost > 2 * self._burst:
            self._thin(self._burst)

    def forget(self, device: str) -> None:
        if self._sent_by.pop(device, 0):
            self._examples = [example for example in self._examples if example.device != device]
            self._cost = sum(map(_cost, self._examples))

    def publish(self, now_ms: int) -> list[Output]:
        earned = max(0, now_ms - self._published_ms) / 1000 * self._per_second
        self._allowance, self._published_ms = min(self._burst, self._allowance + earned), now_ms
        if self._cost > self._allowance:
            self._thin(self._allowance)
        examples = self._examples
        self._allowance -= self._cost
        self._examples, self._sent_by, self._cost = [], Counter(), 0
        self._counters["examples_total", "sent"] += len(examples)
        values = dump_examples(examples) if examples else []
        return [Output("examples", [None] * len(values), values, partition=0)] if values else []

    def _thin(self, allowance: float) -> None:
        """Keep the luckiest records, each with all of its examples."""
        examples = self._examples
        floods = [max(_FAIR_LABELS, self._sent_by[example.device]) for example in examples]
        ranks = scrambled([example.record for example in examples]).astype(np.float64) * floods
        order = np.argsort(ranks)
        costs = np.array([_cost(example) for example in examples])[order]
        affordable = ranks[order][costs.cumsum() - costs < allowance]
        kept = np.flatnonzero(ranks <= affordable.max(initial=-1)).tolist()
        self._counters["examples_total", "sampled_out"] += len(examples) - len(kept)
        self._examples = [examples[place] for place in kept]
        self._cost = sum(map(_cost, self._examples))
