"""Generated devices. A concept is a function from a record's numbers to its label."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist

from fleets_runs import Row

Concept = Callable[[Sequence[float]], str]
NUMBERS = 6


class World(random.Random):
    def plane(self, fault_share: float = 0.5, noise: float = 0.15) -> Concept:
        """Faults lie beyond a random plane, as far as noise in the readings lets one tell."""
        weights = [self.gauss() for _ in range(NUMBERS)]
        length, edge = math.hypot(*weights), NormalDist(0, math.hypot(1, noise)).inv_cdf(1 - fault_share)

        def concept(numbers: Sequence[float]) -> str:
            height = sum(weight * number for weight, number in zip(weights, numbers, strict=True)) / length
            return "fault" if height + self.gauss(0, noise) > edge else "ok"

        return concept

    def row(self, device: str, concept: Concept) -> Row:
        numbers = [self.gauss() for _ in range(NUMBERS)]
        return Row(device, {f"x{place}": number for place, number in enumerate(numbers)}, concept(numbers))

    def rounds(self, devices: Mapping[str, Concept], count: int) -> list[Row]:
        """So many records from each device, in turn."""
        return [self.row(device, concept) for _ in range(count) for device, concept in devices.items()]


def deal(prefix: str, count: int, concepts: Sequence[Concept]) -> dict[str, Concept]:
    return {f"{prefix}-{number}": concepts[number % len(concepts)] for number in range(count)}
