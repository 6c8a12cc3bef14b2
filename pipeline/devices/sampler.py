"""The labelled records on their way to the fleet's models."""

import random
from collections import Counter

from ...learning.features.hashing import Features
from ...serializers.examples import EncodedExample, dump_examples
from ..stages.protocol import Counters, Output

_BURST_SECONDS, _FAIR_LABELS, _BYTES_PER_LABEL = 20, 64, 4096


def _cost(example: EncodedExample) -> int:
    return 1 + len(example.features) // _BYTES_PER_LABEL


class Sampler:
    """One agent reads the labels of every partition, so each partition passes on only so many a second.

    Past that it takes a sample, blind to class so that shares stay true, and thinner for the devices that flood it.
    """

    def __init__(self, labels_per_second: float, seed: int, counters: Counters) -> None:
        self._per_second, self._random, self._counters = labels_per_second, random.Random(seed).random, counters
        self._allowance = self._burst = max(1000.0, labels_per_second * _BURST_SECONDS)
        self._labelled: list[tuple[float, EncodedExample]] = []  # Each with its luck.
        self._sent_by = Counter[str]()
        self._cost, self._published_ms = 0, 0

    def add(self, device: str, features: Features, label: str, training_context: bytes) -> None:
        self._labelled.append((self._random(), example := EncodedExample.of(device, features, label, training_context)))
        self._sent_by[device] += 1
        self._cost += _cost(example)
        if self._cost > 2 * self._burst:
            self._thin(self._burst)

    def forget(self, device: str) -> None:
        if self._sent_by.pop(device, 0):
            self._labelled = [(luck, example) for luck, example in self._labelled if example.device != device]

    def publish(self, now_ms: int) -> list[Output]:
        earned = max(0, now_ms - self._published_ms) / 1000 * self._per_second
        self._allowance, self._published_ms = min(self._burst, self._allowance + earned), now_ms
        if self._cost > self._allowance:
            self._thin(self._allowance)
        examples = [example for _, example in self._labelled]
        self._allowance -= self._cost
        self._labelled, self._sent_by, self._cost = [], Counter(), 0
        self._counters["examples_total", "sent"] += len(examples)
        values = dump_examples(examples) if examples else []
        return [Output("examples", [None] * len(values), values, partition=0)] if values else []

    def _thin(self, allowance: float) -> None:
        ranks = [luck * max(_FAIR_LABELS, self._sent_by[example.device]) for luck, example in self._labelled]
        kept, self._cost = [], 0
        for place in sorted(range(len(ranks)), key=ranks.__getitem__):
            if self._cost >= allowance:
                break
            kept.append(place)
            self._cost += _cost(self._labelled[place][1])
        self._counters["examples_total", "sampled_out"] += len(ranks) - len(kept)
        self._labelled = [self._labelled[place] for place in sorted(kept)]
