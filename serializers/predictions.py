"""The messages of the predictions topic."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from .packets import Source

_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_370_764_800_000  # The years 1 to 9999.
_TIMES = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_dump_lines = msgspec.json.Encoder().encode_lines  # orjson would take a buffer of kilobytes for each value.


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
    moments = np.minimum(np.maximum(times_ms, _FIRST_MS), _LAST_MS).astype("datetime64[ms]")
    return orjson.dumps(moments, option=_TIMES)[1:-1].replace(b'"1970-01-01T00:00:00Z"', b"null").split(b",")


def dump_predictions(predictions: Predictions, classes: Sequence[str]) -> list[bytes]:
    """Each is joined from columns of JSON. A class whose probability is exactly 0 is not yet known, and left out."""
    ids, sources, offsets, items, times_ms, labels, probabilities, models, drift = predictions
    names, same = {name: orjson.dumps(name) for name in (*classes, None)}, itertools.repeat
    answers = {name: b',"label":%b,"probabilities":{' % text for name, text in names.items()}
    columns: list[Iterable[bytes]] = [same(b'{"id":'), _dump_lines(ids).splitlines()]
    columns += same(b',"time":'), dump_times(times_ms), map(answers.__getitem__, labels)
    rounded = probabilities.astype(np.float64).round(6)
    if classes and probabilities.all():
        shares = iter(_dump_numbers(rounded.ravel()))
        for column, name in enumerate(classes):
            columns += same(b"," * bool(column) + names[name] + b":"), shares
    else:
        rows = (zip(classes, *row, strict=True) for row in zip(rounded.tolist(), probabilities.tolist(), strict=True))
        columns.append(orjson.dumps({name: share for name, share, known in row if known})[1:-1] for row in rows)
    if not all(labels):
        models = [label and model for label, model in zip(labels, models, strict=True)]
    runs = (same(_origin(source), len([*run])) for source, run in itertools.groupby(sources))
    columns += map(_model, models, drift.tolist()), itertools.chain.from_iterable(runs), _dump_numbers(offsets.copy())
    columns.append([b',"item":%d}' % n if n >= 0 else b"}" for n in items.tolist()] if items.max() >= 0 else same(b"}"))
    return list(map(b"".join, zip(*columns, strict=False)))


def _dump_numbers(numbers: NDArray[np.number]) -> list[bytes]:
    return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


@functools.lru_cache(maxsize=4096)
def _model(model: str | None, drift: bool) -> bytes:
    return b"}," + orjson.dumps({"model": model, "drift": drift})[1:-1]


def _origin(source: Source) -> bytes:
    return b',"topic":%b,"partition":%d,"offset":' % (orjson.dumps(source.topic), source.partition)
