"""The messages of the predictions topic."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from .packets import Source

_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_370_764_800_000  # The years 1 to 9999.
_TIMES = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z


class Predictions(NamedTuple):
    """A column for each field."""

    ids: Sequence[str | int | None]
    sources: Sequence[Source]
    offsets: NDArray[np.int64]
    items: NDArray[np.int32]  # -1 where a message held one record.
    times_ms: NDArray[np.int64]
    labels: Sequence[str | None]
    probabilities: NDArray[np.float32]  # [record, class]
    models: Sequence[str | None]
    drift: NDArray[np.bool_]


def dump_times(times_ms: NDArray[np.int64]) -> list[bytes]:
    """Each as a JSON string, in ISO 8601 and UTC. 0 is no time, as in a backtest of a file that has none."""
    moments = times_ms.clip(_FIRST_MS, _LAST_MS).astype("datetime64[ms]")
    return orjson.dumps(moments, option=_TIMES)[1:-1].replace(b'"1970-01-01T00:00:00Z"', b"null").split(b",")


def dump_predictions(predictions: Predictions, classes: Sequence[str]) -> list[bytes]:
    """One template is filled for each record. A class whose probability is exactly 0 is not yet known, and left out."""
    ids, sources, offsets, items, times_ms, labels, probabilities, models, drift = predictions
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
    middles = map(_middle, models, drift.tolist(), sources)
    columns = [map(orjson.dumps, ids), dump_times(times_ms), map(names.get, labels), *shares, middles, offsets.tolist()]
    template = b'{"id":%b,"time":%b,"label":%b,"probabilities":{' + inner + b'},%b,"offset":%d'
    if (items >= 0).any():
        template += b"%b"
        columns.append(b',"item":%d' % item if item >= 0 else b"" for item in items.tolist())
    return list(map((template + b"}").__mod__, zip(*columns, strict=True)))


@functools.lru_cache(maxsize=4096)
def _middle(model: str | None, drift: bool, source: Source) -> bytes:
    return orjson.dumps({"model": model, "drift": drift, "topic": source.topic, "partition": source.partition})[1:-1]
