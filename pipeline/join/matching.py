"""Which waiting record a message means: the one that a record repeats, or the one that a label's id names."""

import numpy as np
from numpy.typing import NDArray

from ...serializers.labels import Label
from ...serializers.waiting import Entries, Entry
from .arrivals import Repeat
from .buffer import JoinBuffer
from .keys import Hashes

Found = tuple[int, Entry]  # A record and its place.


def find_repeats(waiting: JoinBuffer, records: Entries, hashes: Hashes, wait_ms: int) -> dict[int, Repeat]:
    """The rows with the same device, id, features and time field as a record that came within a wait of them."""
    stored = waiting.index.newest("digests", hashes.digests) >= 0
    repeats: dict[int, Repeat] = {}
    firsts: dict[int, Entry] = {}  # In this batch, by digest.

    def is_copy(record: Entry, other: Entry) -> bool:
        same = (record.digest, record.device, record.id) == (other.digest, other.device, other.id)
        return same and abs(record.time_ms - other.time_ms) <= wait_ms

    for row in np.flatnonzero(stored | _shared(hashes.digests)).tolist():
        record = records[row]
        if (first := firsts.get(record.digest)) and is_copy(record, first):
            repeats[row] = Repeat(-1, first.served, first.body)
            continue
        for place in waiting.index.find("digests", hashes.digests[row])[::-1].tolist() if stored[row] else ():
            if is_copy(record, first := waiting.get(place)):
                repeats[row] = Repeat(place, first.served, first.body)
                break
        else:
            firsts[record.digest] = record
    return repeats


def _shared(keys: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Where a key other than 0 occurs more than once."""
    ordered = np.sort(keys)
    twice = ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] > 0)]
    return np.isin(keys, twice) if len(twice) else np.zeros(len(keys), np.bool_)


def came_before(record: Entry, label: Label) -> bool:
    """By offset within a source, since producers' clocks differ, and otherwise by time."""
    if record.source == label.source:
        return (record.offset, record.item) <= (label.offset, label.item)
    return record.time_ms <= label.time_ms


def neighbours(waiting: JoinBuffer, label: Label, key: int) -> tuple[Found | None, Found | None]:
    """Of the records with the label's id, the last that came before it and the first that came after it.

    They were read about in order, and an id may have been used very often, so this bisects.
    """
    places, before, after = waiting.index.find("ids", key).tolist(), None, None
    low, high = 0, len(places)
    while low < high:
        middle = (low + high) // 2
        record = waiting.get(places[middle])
        if record.id != label.id or record.device != label.device:
            del places[middle]
            high -= 1
        elif came_before(record, label):
            before, low = (places[middle], record), middle + 1
        else:
            after, high = (places[middle], record), middle
    return before, after
