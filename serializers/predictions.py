"""The messages of the predictions topic."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from .packets import Source

# A record's id, source and offset.
Question = tuple[str | int | None, Source, int]
_PATTERN = b'{"id":%b,"label":%b,"probabilities":{%b},"model":%b,"drift":%b,"topic":%b,"partition":%d,"offset":%d}'


def dump_predictions(
    questions: Iterable[Question],
    labels: Sequence[str | None],
    classes: Sequence[str],
    probabilities: NDArray[np.float32],
    models: Sequence[str | None],
    drift: Sequence[bool],
) -> list[bytes]:
    """A class whose probability is exactly 0 was not yet known, and is left out."""
    ids, sources, offsets = zip(*questions, strict=True)
    rounded = probabilities.astype(np.float64).round(6)
    if classes and probabilities.all():
        pattern = b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in classes)
        shares = map(pattern.__mod__, zip(*[iter(_each_as_json(rounded.ravel().tolist()))] * len(classes), strict=True))
    else:
        rows = (zip(classes, *row, strict=True) for row in zip(rounded.tolist(), probabilities.tolist(), strict=True))
        shares = (orjson.dumps({name: share for name, share, known in row if known})[1:-1] for row in rows)
    if None in labels:
        models = [label and model for label, model in zip(labels, models, strict=True)]
    topics, partitions = (list(map(operator.itemgetter(place), sources)) for place in (0, 1))
    columns = (
        *map(_each_as_json, (ids, labels)),
        shares,
        *map(_each_as_json, (models, drift, topics)),
        partitions,
        offsets,
    )
    return list(map(_PATTERN.__mod__, zip(*columns, strict=True)))


def _each_as_json(values: Sequence[Any]) -> list[bytes]:
    """One call for a whole column, split at line ends, which no JSON string holds."""
    return orjson.dumps(values, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")
