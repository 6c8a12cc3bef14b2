"""A device's recent records as series to chart, read from those that wait in the join."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import RefusedError
from ...learning.features.hashing import WORD, entries
from ...serializers.messages import load_record
from ...serializers.queries import MAX_CHARTED_FEATURES, MAX_CHARTED_RECORDS, MAX_POINTS
from ...serializers.waiting import BLANK, Entry, unpack_likeliest
from ..join.keys import text_key
from ..join.store import JoinStore

MAX_CATEGORIES = 8
# Of all the points together, so that a device with large records has fewer.
_MAX_BODY_BYTES = 512 << 10
_MAX_CATEGORY_CHARACTERS, _MAX_SEARCHED = 60, 4096


def recent_series(
    store: JoinStore, classes: Sequence[str], device: str, count: int, first_features: Sequence[str]
) -> dict[str, Any]:
    """Up to MAX_POINTS of the device's last `count` records, evenly spread, in the order of their times."""
    places = store.records.index.last("devices", text_key(device), min(max(count, 1), MAX_CHARTED_RECORDS))
    points, room_bytes = list[tuple[int, Entry]](), _MAX_BODY_BYTES
    for at in np.linspace(0, len(places) - 1, min(len(places), MAX_POINTS)).round().astype(int).tolist():
        if (record := store.records.get(place := places.item(at))).device == device and record is not BLANK:
            points.append((place, record))
            if (room_bytes := room_bytes - len(record.body)) < 0:
                break
    points.sort(key=lambda point: (point[1].event_ms, point[0]))
    records = [record for _, record in points]
    shares = [unpack_likeliest(record.likeliest) for record in records]
    return {
        "records": len(places) if points else 0,
        "times_ms": [record.event_ms for record in records],
        "answers": [record.predicted for record in records],
        "labels": [mark and mark.text for mark in (store.marks.get(place) for place, _ in points)],
        "probabilities": [
            {"class": classes[number], "values": [share.get(number, 0) if share else None for share in shares]}
            for number in sorted({number for share in shares for number in share if number < len(classes)})
        ],
        "features": _feature_series(records, first_features),
    }


def _feature_series(records: Sequence[Entry], first: Sequence[str]) -> list[dict[str, Any]]:
    """The features asked for, and then the commonest of those that vary. Free text makes no chart."""
    rows: list[dict[str, str | float]] = []
    for record in records:
        rows.append(row := {})
        with contextlib.suppress(RefusedError):  # It was taken with its strings as plain text, which make no chart.
            for name, kind, value in entries(load_record(record.body)):
                if kind != WORD:
                    row.setdefault(name, value[:_MAX_CATEGORY_CHARACTERS] if isinstance(value, str) else value)
    counts, varying, constant = Counter(itertools.chain.from_iterable(rows)), [], []
    for name in dict.fromkeys([*filter(counts.__contains__, first), *(name for name, _ in counts.most_common())]):
        values = [row.get(name) for row in rows]
        is_number = 2 * sum(type(value) is float for value in values) > counts[name]
        values = [value if (type(value) is float) == is_number else None for value in values]
        if (distinct := len(set(values) - {None})) <= MAX_CATEGORIES or is_number:
            series = {"feature": name, "kind": "number" if is_number else "category", "values": values}
            (varying if distinct > 1 or name in first else constant).append(series)
        if len(varying) == MAX_CHARTED_FEATURES:
            break
    return (varying + constant)[:MAX_CHARTED_FEATURES]


def last_waiting_ms(store: JoinStore, device: str, first_ms: int, last_ms: int) -> int | None:
    """The latest time among the device's newest waiting records in a span, or None if none waits there."""
    places = store.records.index.between(text_key(device), first_ms, last_ms)[::-1][:_MAX_SEARCHED]
    records = map(store.records.get, places.tolist())
    times_ms = (each.event_ms for each in records if each.device == device and first_ms <= each.event_ms <= last_ms)
    return max(itertools.islice(times_ms, MAX_POINTS), default=None)
