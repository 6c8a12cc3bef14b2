"""The waiting records that are worth labelling: a sample of the newest, drawn in proportion to the models' doubt.

Always taking the least sure lowers balanced accuracy, since the labels then crowd at one boundary. A weighted draw
keeps them spread; `benchmarks/worth_labelling.py --rivals` compares the two.
"""

import contextlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import RefusedError
from ...learning.features.hashing import WORD, entries
from ...serializers.alarms import time_text
from ...serializers.messages import load_record
from ...serializers.queries import MAX_QUEUED_RECORDS
from ...serializers.waiting import BLOCK_ENTRIES, Entry, unpack_likeliest
from ..join.keys import text_key
from ..join.store import JoinStore

MAX_CANDIDATES, MAX_SHOWN_FEATURES, MAX_SHOWN_CHARACTERS = 256, 24, 2000
_MIN_DOUBT, _NEIGHBOURS = 0.001, 2


def rank(probabilities: Iterable[float], draw: float) -> float:
    """An exponential variate whose rate is the doubt, so that the lowest few are a sample weighted by it.

    Doubt is one less the gap between the two likeliest classes. `draw` is uniform, from 0 up to 1.
    """
    first, second, *_ = *sorted(probabilities, reverse=True), 0, 0
    return -math.log1p(-draw) / max(1 - first + second, _MIN_DOUBT)


def worth_labelling(store: JoinStore, classes: Sequence[str]) -> list[dict[str, Any]]:
    """A fresh draw each time, with each record's rank, by which the partitions' draws are merged."""
    index = store.records.index
    positions = np.arange(len(index.blocks.numbers))[-MAX_CANDIDATES // BLOCK_ENTRIES :]
    ranked = sorted(
        (rank(unpack_likeliest(record.likeliest).values(), random.random()), place, record)
        for place, record in store.records.entries(index.places_in(positions))
        if (mark := store.marks.get(place)) is None or mark.text is None
    )
    drawn = (
        {"rank": order, "address": address} | _shown(record, classes)
        for order, place, record in ranked[: 4 * MAX_QUEUED_RECORDS]
        if (address := _address(store, place, record))
    )
    return list(itertools.islice(drawn, MAX_QUEUED_RECORDS))


def _address(store: JoinStore, place: int, record: Entry) -> dict[str, Any] | None:
    """The fields of a label that would mean this record alone, if there are any."""
    if record.id is not None and not store.ids_reused:
        return {"device": record.device, "id": record.id}
    places = store.records.index.last("devices", text_key(record.device), MAX_CANDIDATES + _NEIGHBOURS)
    near = np.concatenate((places[places > place][-_NEIGHBOURS:], places[places < place][:_NEIGHBOURS]))
    shares_its_time = any(other.event_ms == record.event_ms for _, other in store.records.entries(near))
    if shares_its_time or (time := time_text(record.event_ms)) is None:
        return None
    return {"device": record.device, "from": time, "to": time}


def _shown(record: Entry, classes: Sequence[str]) -> dict[str, Any]:
    shares = unpack_likeliest(record.likeliest)
    return {
        "time": time_text(record.event_ms),
        "probabilities": {classes[number]: share for number, share in shares.items() if number < len(classes)},
        "features": list(itertools.islice(_features(record), MAX_SHOWN_FEATURES)),
    }


def _features(record: Entry) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(RefusedError):  # It was taken with its strings as plain text.
        for name, kind, value in entries(load_record(record.body)):
            if kind != WORD:
                yield {"feature": name, "value": value[:MAX_SHOWN_CHARACTERS] if isinstance(value, str) else value}
