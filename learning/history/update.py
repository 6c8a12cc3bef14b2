"""The loop over a batch: each record moves its device's history, and gains its derived features."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Doubles, Flags, Indices
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import allocate, copy, free, prefetch, view
from ..features.hashing import NUMBER, HashedBatch
from . import derived as d
from .derived import GROUP_BYTES, MAX_NARROW_NUMBERS, MAX_TRACKED_NUMBERS, NAME_BYTES, octaves, served_bytes
from .numbers import FAST_RATE, MAX_COUNT, RECENT_RATE, Clock, admit, describe, learn, read
from .regimes import follow_regimes
from .scratch import HistoryScratch
from .state import HARMONICS, HEAD_BYTES, MAX_DISTANCE, NUMBER_BYTES, Struct, history_of

_DAY_MS, _CYCLE_DAYS, _MAX_CYCLE_RATE = 86_400_000, 4.0, 1 / (4 * HARMONICS + 2)
_SIGNAL_RATE, _WARMING_RECORDS, _MAX_ABSENT, _SIGNALS = 1 / 128, 16, 255, len(d.SIGNALS)


class HistoryEvents(NamedTuple):
    slots: NDArray[np.int32]
    is_new: Flags  # The others, labels and repeats, are passed over.
    times_ms: Indices
    rows: HashedBatch


@inline_kernel
def _track(address: int, rows: HashedBatch, row: int, values: Doubles) -> int:
    """Write the record's value of each tracked number, or NaN. Returns the block's address, which growing changes.

    A new number is tracked if there is room, or in place of one that has long been absent.
    """
    numbers, at, is_full = history_of(address).numbers, -1, False
    for place in range(MAX_TRACKED_NUMBERS):
        values[place] = math.nan
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        if rows.kinds[entry] != NUMBER:
            continue
        name, at = rows.names[entry], at + 1
        if at >= len(numbers) or numbers[at].name != name:
            at = 0
            while at < len(numbers) and numbers[at].name != name:
                at += 1
        if at == len(numbers) < MAX_TRACKED_NUMBERS:
            grown = allocate(HEAD_BYTES + (at + 1) * NUMBER_BYTES)
            copy(grown, address, HEAD_BYTES + at * NUMBER_BYTES)
            free(address)
            address, history_of(grown).heads[0].numbers = grown, at + 1
            numbers = history_of(address).numbers
        elif at == len(numbers) and not is_full:
            at = 0
            while at < len(numbers) and numbers[at].absent < _MAX_ABSENT:
                at += 1
            is_full = at == len(numbers)
            if not is_full:
                numbers[at].values = 0
        if at < len(numbers):
            numbers[at].name, numbers[at].absent, values[at] = name, 0, rows.values[entry]
    return address


@inline_kernel
def _tell_time(head: Struct, time_ms: int, features: Bytes, harmonics: Doubles) -> Clock:
    """Write the features of a record's time. One that is older than the last comes after no gap."""
    gap_ms = max(time_ms - head.time_ms, 0) if time_ms > 0 and head.time_ms > 0 else -1
    features[d.GAP] = min(1 + int(6 * octaves(gap_ms)), 255) if gap_ms >= 0 else 0
    features[d.HOUR] = 1 + time_ms % _DAY_MS * 96 // _DAY_MS if time_ms > 0 else 0
    phase, gap_days = 2 * math.pi / _DAY_MS * (time_ms % _DAY_MS), max(gap_ms, 0) / _DAY_MS
    cos, sin = (math.cos(phase), math.sin(phase)) if time_ms > 0 else (0.0, 0.0)
    harmonics[0], harmonics[1] = cos, sin
    for at in range(2, 2 * HARMONICS, 2):
        harmonics[at] = harmonics[at - 2] * cos - harmonics[at - 1] * sin
        harmonics[at + 1] = harmonics[at - 1] * cos + harmonics[at - 2] * sin
    head.time_ms, head.age_days = time_ms, min(head.age_days + gap_days, _CYCLE_DAYS)
    return Clock(harmonics, min(gap_days / max(head.age_days, 1.0), _MAX_CYCLE_RATE))


@inline_kernel
def _summarise(head: Struct, squares: Doubles, features: Bytes) -> None:
    """Write each signal now, smoothed over two spans, and as a rise over what is usual for the device."""
    warmth, least_rate = min((head.records - 1) / _WARMING_RECORDS, 1.0), 1 / head.records
    for at in range(_SIGNALS):
        now, first = warmth * math.sqrt(squares[at] / head.numbers), d.FIRST_SIGNAL + 4 * at
        head.fast[at] += max(FAST_RATE, least_rate) * (now - head.fast[at])
        head.recent[at] += max(RECENT_RATE, least_rate) * (now - head.recent[at])
        features[first] = min(int(d.SIGNAL_PARTS * now + 0.5), 255)
        features[first + 1] = min(int(d.SIGNAL_PARTS * head.fast[at] + 0.5), 255)
        features[first + 2] = min(int(d.SIGNAL_PARTS * head.recent[at] + 0.5), 255)
        features[first + 3] = min(
            max(int(d.RISE_ZERO + 0.5 + d.SIGNAL_PARTS * (head.fast[at] - head.slow[at])), 0), 255
        )
        head.slow[at] += max(_SIGNAL_RATE, least_rate) * (head.fast[at] - head.slow[at])


@inline_kernel
def _derive(address: int, time_ms: int, scratch: HistoryScratch, served: Bytes) -> int:
    """Move a history by the values in `scratch.levels`, and write the record's bytes. Returns their length."""
    (heads, numbers), features = history_of(address), served[d.COUNT_BYTES :]
    head = heads[0]
    levels, learns, groups, signals = scratch.levels, scratch.learns, scratch.groups, scratch.signals
    kept_groups = 1 + (len(numbers) <= MAX_NARROW_NUMBERS)
    served[0], served[1], features[d.AGE] = len(numbers), kept_groups, min(head.records, 255)
    head.records = min(head.records + 1, MAX_COUNT)
    clock = _tell_time(head, time_ms, features, scratch.harmonics)
    if len(numbers):
        for at in range(_SIGNALS):
            signals[at] = 0.0
        for at in range(len(numbers)):
            number, value = numbers[at], levels[at]
            if math.isnan(value):
                number.absent, learns[at], levels[at] = min(number.absent + 1, _MAX_ABSENT), False, number.last
            else:
                learns[at] = admit(number, value)
                levels[at] = np.float32(min(max(value - number.origin, -MAX_DISTANCE), MAX_DISTANCE))
            reading = read(number, levels[at], learns[at], clock)
            describe(number, reading, groups[at, 0], groups[at, 1], signals)
            if learns[at]:
                learn(number, reading, clock)
        follow_regimes(head, numbers, scratch)
        _summarise(head, signals, features)
    target, source = as_int64(served.ctypes.data) + served_bytes(1, 0) - NAME_BYTES, as_int64(groups.ctypes.data)
    for at in range(len(numbers)):
        view(target, 0, (1,), np.uint32)[0] = numbers[at].name
        copy(target + NAME_BYTES, source + 2 * at * GROUP_BYTES, kept_groups * GROUP_BYTES)
        target += NAME_BYTES + kept_groups * GROUP_BYTES
    return served_bytes(len(numbers), kept_groups)


@kernel_no_alloc
def run_history(
    events: HistoryEvents, addresses: Indices, scratch: HistoryScratch, ends: Indices, served: Bytes
) -> int:
    """Take the events in order, and write the records' bytes end to end. Returns by how much the blocks have grown."""
    grown_bytes, end = 0, 0
    for event in range(len(events.slots)):
        slot = as_int64(events.slots[event])
        if event + 1 < len(events.slots):
            numbers = min(events.rows.starts[event + 2] - events.rows.starts[event + 1], MAX_TRACKED_NUMBERS)
            prefetch(addresses[as_int64(events.slots[event + 1])], HEAD_BYTES + numbers * NUMBER_BYTES)
        if events.is_new[event]:
            if not addresses[slot]:
                addresses[slot] = allocate(as_int64(HEAD_BYTES))
                grown_bytes += HEAD_BYTES
            grown_bytes -= len(history_of(addresses[slot]).numbers) * NUMBER_BYTES
            addresses[slot] = _track(addresses[slot], events.rows, event, scratch.levels)
            grown_bytes += len(history_of(addresses[slot]).numbers) * NUMBER_BYTES
            end += _derive(addresses[slot], events.times_ms[event], scratch, served[end:])
        ends[event] = end
    return grown_bytes
