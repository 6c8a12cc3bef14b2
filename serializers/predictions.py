"""The messages of the predictions topic."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from .packets import Source


class Questions(NamedTuple):
    """Where some records came from."""

    ids: list[str | int | None]
    sources: list[Source]
    offsets: list[int]


def dump_predictions(
    questions: Questions,
    labels: Sequence[str | None],
    classes: Sequence[str],
    probabilities: NDArray[np.float32],
    models: Sequence[str | None],
    drift: Sequence[bool],
) -> list[bytes]:
    """A class whose probability is exactly 0 was not yet known, and is left out."""
    names = {name: orjson.dumps(name) for name in (*classes, None)}
    rounded, shares = probabilities.astype(np.float64).round(6), list[Iterable[bytes]]()
    if classes and probabilities.all():
        inner = b",".join(names[name].replace(b"%", b"%%") + b":%b" for name in classes)
        numbers = orjson.dumps(rounded.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
        shares += [iter(numbers)] * len(classes)
    else:
        rows = (zip(classes, *row, strict=True) for row in zip(rounded.tolist(), probabilities.tolist(), strict=True))
        inner = b"%b"
        shares.append(orjson.dumps({name: share for name, share, known in row if known})[1:-1] for row in rows)
    if None in labels:
        models = [label and model for label, model in zip(labels, models, strict=True)]
    # One call for the whole column, split at line ends, which no JSON string holds.
    ids = orjson.dumps(questions.ids, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")
    columns = ids, map(names.get, labels), *shares, map(_middle, models, drift, questions.sources), questions.offsets
    pattern = b'{"id":%b,"label":%b,"probabilities":{' + inner + b'},%b,"offset":%d}'
    return list(map(pattern.__mod__, zip(*columns, strict=True)))


@functools.lru_cache(maxsize=4096)
def _middle(model: str | None, drift: bool, source: Source) -> bytes:
    return orjson.dumps({"model": model, "drift": drift, "topic": source.topic, "partition": source.partition})[1:-1]
