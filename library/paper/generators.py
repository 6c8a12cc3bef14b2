"""The two generated streams of section 5.1."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...errors import RefusedError

Stream = Iterator[tuple[dict[str, Any], bool]]
Concept = Callable[[dict[str, Any]], bool]

_BLOCKS = {
    "size": ("small", "medium", "large"),
    "color": ("red", "green", "blue"),
    "shape": ("circular", "square", "triangular"),
}
_STAGGER: list[Concept] = [
    lambda x: x["size"] == "small" and x["color"] == "red",
    lambda x: x["color"] == "green" or x["shape"] == "circular",
    lambda x: x["size"] != "small",
]
_SEA: list[Concept] = [lambda x, most=most: x["f1"] + x["f2"] <= most for most in (8, 9, 7, 9.5)]


def stagger(
    records: int = 5000,
    *,
    concepts: Sequence[int] = (0, 1, 2),
    drift_every: int = 1000,
    noise: float = 0,
    seed: int = 0,
) -> Stream:
    """Blocks of three sizes, colours and shapes (section 5.1.1; Schlimmer and Granger, 1986).

    The concepts are 0: small and red; 1: green or circular; 2: medium or large. The stream takes `concepts` in turn
    and then starts over. `noise` is the share of labels that are flipped. The records depend on the seed alone.

    >>> next(stagger(concepts=[2]))
    ({'size': 'medium', 'color': 'green', 'shape': 'circular'}, True)
    """

    def draw(chance: random.Random) -> dict[str, Any]:
        return {name: chance.choice(values) for name, values in _BLOCKS.items()}

    return _stream(draw, _chosen(_STAGGER, concepts), records, drift_every, noise, seed)


def sea(
    records: int = 5000,
    *,
    concepts: Sequence[int] = (0, 1, 2, 3),
    drift_every: int = 1000,
    noise: float = 0,
    seed: int = 0,
) -> Stream:
    """Three numbers from 0 to 10, the last of them irrelevant (section 5.1.2; Street and Kim, 2001).

    Concepts 0 to 3 are true where `f1 + f2` is at most 8, 9, 7 and 9.5. The arguments are those of `stagger`.

    >>> all(y == (x["f1"] + x["f2"] <= 7) for x, y in sea(concepts=[2]))
    True
    """

    def draw(chance: random.Random) -> dict[str, Any]:
        return {name: 10 * chance.random() for name in ("f1", "f2", "f3")}

    return _stream(draw, _chosen(_SEA, concepts), records, drift_every, noise, seed)


def _chosen(known: list[Concept], concepts: Sequence[int]) -> list[Concept]:
    if not concepts or any(concept not in range(len(known)) for concept in concepts):
        raise RefusedError("arguments", f"concepts takes numbers from 0 to {len(known) - 1}, not {list(concepts)}")
    return [known[concept] for concept in concepts]


def _stream(
    draw: Callable[[random.Random], dict[str, Any]],
    concepts: list[Concept],
    records: int,
    drift_every: int,
    noise: float,
    seed: int,
) -> Stream:
    if drift_every < 1 or not 0 <= noise <= 1:
        raise RefusedError("arguments", "drift_every must be at least 1, and noise from 0 to 1")
    chance = random.Random(seed)
    for number in range(records):
        x = draw(chance)
        yield x, concepts[number // drift_every % len(concepts)](x) != (chance.random() < noise)
