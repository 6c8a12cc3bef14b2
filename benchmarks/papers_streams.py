"""The four streams of the Coll-Stream paper (section 5.1), and the pools trained for them."""

import functools
import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collstream import sea, stagger

Stream = list[tuple[dict[str, Any], bool]]
RECORDS, CONCEPT_RECORDS, VOCABULARY = 5000, 1000, 1000
NAMES = {"stagger": "STAGGER", "sea": "SEA", "web": "Web", "reuters": "Reuters"}
GENERATED = ("stagger", "sea")
FILES = {"web": "webkb-{}-stemmed.txt", "reuters": "r8-{}-stemmed.txt"}
_INTERESTS = {
    "web": [{"course", "project"}, {"faculty", "project"}, {"course", "student"}, {"faculty", "student"}],
    "reuters": [{"others"}, {"earn"}, {"acq"}, {"earn", "others"}],
}


class Trial(NamedTuple):
    stream: Stream
    training: list[Stream]  # For each concept, what another device learned from.


def generated(name: str, seed: int, noise: float = 0, records: int = RECORDS) -> Trial:
    """The concept moves on four times, however long the stream. The other devices' labels are as noisy."""
    generate, concepts = (stagger, 3) if name == "stagger" else (sea, 4)
    training = [
        list(generate(CONCEPT_RECORDS, concepts=[concept], noise=noise, seed=10 * seed + 1 + concept))
        for concept in range(concepts)
    ]
    return Trial(list(generate(records, drift_every=records // 5, noise=noise, seed=10 * seed)), training)


def text(name: str, seed: int, data: Path) -> Trial:
    """The pool learns from the corpus's training half, and the stream is drawn from its test half."""
    chance, interests = random.Random(seed), _INTERESTS[name]
    train, test = corpus(name, data)
    training = [[(x, topic in liked) for x, topic in chance.sample(train, CONCEPT_RECORDS)] for liked in interests]
    drawn = enumerate(chance.choices(test, k=RECORDS))
    return Trial([(x, topic in interests[at // CONCEPT_RECORDS % 4]) for at, (x, topic) in drawn], training)


@functools.cache
def corpus(name: str, data: Path) -> list[list[tuple[dict[str, Any], str]]]:
    """The training and test documents, each cut down to the words that most training documents have."""
    halves = []
    for half in "train", "test":
        lines = (data / "text" / FILES[name].format(half)).read_text(encoding="utf-8").splitlines()
        halves.append([(topic, list(dict.fromkeys(words))) for topic, *words in map(str.split, lines)])
    known = dict(Counter(word for _, words in halves[0] for word in words).most_common(VOCABULARY))
    named = set().union(*_INTERESTS[name])

    def record(words: list[str]) -> dict[str, Any]:
        kept = " ".join(filter(known.get, words))
        return {"text": f"{kept} ."} if kept else {}  # With no space, a lone word would be read as a category.

    return [[(record(words), topic if topic in named else "others") for topic, words in half] for half in halves]


def trained(make: Callable[[], Any], streams: Sequence[Stream]) -> list[Any]:
    models = [make() for _ in streams]
    for model, stream in zip(models, streams, strict=True):
        for x, y in stream:
            model.learn_one(x, y)
    return models


class Remembered:
    """A model that no longer learns, asked only once about a record however many runs meet it."""

    def __init__(self, model: Any, most_records: int = RECORDS) -> None:
        self._model, self._most_records = model, most_records
        self._known: dict[int, tuple[Any, dict[bool, float], bool]] = {}

    def _ask(self, x: dict[str, Any]) -> tuple[Any, dict[bool, float], bool]:
        if len(self._known) == self._most_records:
            self._known.clear()
        shares = self._model.predict_proba_one(x)
        # Holding the record keeps its id from being reused.
        self._known[id(x)] = answer = x, shares, max(shares, key=shares.get)
        return answer

    def predict_proba_one(self, x: dict[str, Any]) -> dict[bool, float]:
        return (self._known.get(id(x)) or self._ask(x))[1]

    def predict_one(self, x: dict[str, Any]) -> bool:
        return (self._known.get(id(x)) or self._ask(x))[2]
