"""The kernel that keeps the profiles: of a sample of a partition's devices, every record is counted."""

from typing import Any

import numpy as np

from ...learning.compiled.arrays import Flags, Indices
from ...learning.compiled.jit import as_int64, inline_kernel, kernel_no_alloc, kernel_or_python
from ...learning.features.hashing import NUMBER, WORD, HashedBatch
from ...serializers.profiles import (
    ARRIVED,
    ARRIVED_MS,
    CHANGED_MS,
    CHANGES,
    DEVICE_ID,
    FIRST,
    FLATLINE,
    LAST,
    LAST_MS,
    LONGEST_FLATLINE,
    LONGEST_GAP,
    LONGEST_SILENCE,
    MAX_PROFILED_FEATURES,
    MAX_SAMPLED_DEVICES,
    RECORDS,
    RESTING_VALUE,
    SEEN,
    VALUE,
    Profiles,
)

MIN_SEEN = 5  # Records with a feature, before a device is expected to send it.
_WAYS, _STRAY_RECORDS = 8, 16
# How long a place waits for its silent device, in the partition's records. Some suit a fleet whose devices soon
# retire, and some a huge one whose devices seldom report.
_PATIENCE = np.geomspace(1e3, 1e7, MAX_SAMPLED_DEVICES).astype(np.int64)


@kernel_or_python
def feature_key(name_hash: Any, is_number: Any) -> Any:
    """A feature's numbers and its texts are profiled apart, under keys that differ in the lowest bit."""
    return (name_hash + 1) << 1 | is_number


def hash_in(key: int) -> int:
    return (key >> 1) - 1


@inline_kernel
def _sample(profiles: Profiles, device_id: int, clock: int) -> int:
    """The device's place, or -1. Of those that hash to a place the lowest id has it, so the sample is a random one."""
    place = device_id % MAX_SAMPLED_DEVICES
    device = profiles.devices[place]
    if device[DEVICE_ID] == device_id:
        device[LONGEST_SILENCE] = max(device[LONGEST_SILENCE], clock - device[ARRIVED])
        return place
    retired = clock - device[ARRIVED] > max(4 * device[LONGEST_SILENCE], _PATIENCE[place])
    if 0 < device[DEVICE_ID] < device_id and not retired:
        return -1
    device[DEVICE_ID], device[RECORDS], device[LONGEST_SILENCE] = device_id, 0, 0
    for column in range(MAX_PROFILED_FEATURES):
        profiles.keys[place, column] = 0
    return place


@inline_kernel
def _find(keys: Indices, features: Indices, key: int, record: int) -> int:
    """A feature's column in a set-associative table, or -1. A new one may replace one that came only in passing."""
    first = (key >> 1) % (MAX_PROFILED_FEATURES // _WAYS) * _WAYS
    for column in range(first, first + _WAYS):
        if keys[column] == key:
            return column
    for column in range(first, first + _WAYS):
        feature = features[column]
        if not keys[column] or (feature[SEEN] < MIN_SEEN and record - feature[LAST] > _STRAY_RECORDS):
            for field in range(len(feature)):
                feature[field] = 0
            keys[column], feature[FIRST], feature[LAST] = key, record, record - 1
            return column
    return -1


@inline_kernel
def _end_run(feature: Indices, longest: int, run: int) -> None:
    """Keep the two longest runs of a kind."""
    feature[longest + 1] = max(feature[longest + 1], min(run, feature[longest]))
    feature[longest] = max(feature[longest], run)


@inline_kernel
def _count(feature: Indices, value: int, record: int, time_ms: int) -> None:
    _end_run(feature, as_int64(LONGEST_GAP), record - feature[LAST] - 1)
    if feature[SEEN] and value == feature[VALUE]:
        feature[FLATLINE] += 1
    else:
        if feature[FLATLINE] > feature[LONGEST_FLATLINE]:
            feature[RESTING_VALUE] = feature[VALUE]
        _end_run(feature, as_int64(LONGEST_FLATLINE), feature[FLATLINE])
        feature[CHANGES] += feature[SEEN] > 0
        feature[VALUE], feature[FLATLINE], feature[CHANGED_MS] = value, 0, time_ms
    feature[LAST], feature[LAST_MS] = record, time_ms
    feature[SEEN] += 1


@kernel_no_alloc
def count_records(
    profiles: Profiles, device_ids: Indices, rows: HashedBatch, clock: int, time_ms: int, to_name: Flags
) -> bool:
    """Count a batch, after `clock` records of the partition. A device id of 0 passes a record over.

    Marks in `to_name` the records from which a device is expected to send some feature. Returns whether there are any.
    """
    marked = False
    for row in range(len(device_ids)):
        place = _sample(profiles, device_ids[row], clock + row) if device_ids[row] else -1
        if place < 0:
            continue
        device, keys, features = profiles.devices[place], profiles.keys[place], profiles.features[place]
        record = device[RECORDS] + 1
        device[RECORDS], device[ARRIVED], device[ARRIVED_MS] = record, clock + row, time_ms
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            if rows.kinds[entry] == WORD:
                continue
            is_number = rows.kinds[entry] == NUMBER
            column = _find(keys, features, feature_key(as_int64(rows.names[entry]), as_int64(is_number)), record)
            if column >= 0 and features[column, LAST] != record:  # Of several tags, the first stands for all.
                value = np.float64(rows.values[entry]).view(np.int64) if is_number else as_int64(rows.tokens[entry])
                _count(features[column], as_int64(value), record, time_ms)
                if features[column, SEEN] == MIN_SEEN:
                    to_name[row] = marked = True
    return marked
