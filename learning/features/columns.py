"""Hashing many records at once. Those with the same fields are read as columns, with no step for each record."""

import contextlib
import functools
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import RefusedError
from ..compiled.arrays import Indices
from ..compiled.jit import kernel_no_alloc
from .hashing import (
    MAX_CACHED,
    MAX_CACHED_CHARACTERS,
    MAX_FEATURES,
    MAX_NESTING,
    MAX_WORDS,
    PACKED,
    Features,
    HashedBatch,
    pack_record,
    pack_value,
    unpack,
)

# Columns have a fixed cost, which fewer records do not repay.
_MIN_COLUMN_RECORDS = 6
_NEAR_A_LIMIT = RefusedError, OverflowError, struct.error  # Then each record is hashed alone, to find which.
_NUMBER_TYPES, _TEXT_TYPES = frozenset((int, float, type(None))), frozenset((str, bool, type(None)))
# PACKED as one number, since numpy copies structs field by field. Its value is the imaginary part.
_ENTRY = np.complex128
_Entries = NDArray[np.complex128]


class _Ragged(NamedTuple):
    counts: NDArray[np.int64]  # Of each record's entries.
    packed: NDArray[np.void]


def hash_records(records: Sequence[Features]) -> tuple[HashedBatch, dict[int, RefusedError]]:
    """A row for each record. One that is past a limit gets an empty row, and its refusal is returned by its place."""
    if len(records) >= _MIN_COLUMN_RECORDS:
        with contextlib.suppress(*_NEAR_A_LIMIT):
            if (ragged := _objects(records, "", 1)).counts.max() <= MAX_FEATURES:
                return unpack(*ragged), {}
    rows, refusals = [], {}
    for place, features in enumerate(records):
        try:
            rows.append(pack_record(features))
        except RefusedError as refusal:
            rows.append(b"")
            refusals[place] = refusal.to_keep()
    return unpack(*_ragged(rows)), refusals


def hash_rows(names: tuple[str, ...], rows: Sequence[Sequence[Any]]) -> tuple[HashedBatch, dict[int, RefusedError]]:
    """The same, for records that are each a value, or None, for these features."""
    with contextlib.suppress(*_NEAR_A_LIMIT):
        if rows and (ragged := _alike(rows, names, "", 1)).counts.max() <= MAX_FEATURES:
            return unpack(*ragged), {}
    return hash_records([dict(zip(names, row, strict=True)) for row in rows])


def encode(records: Iterable[Features]) -> HashedBatch:
    """Raises the first refusal."""
    batch, refusals = hash_records(list(records))
    for refusal in refusals.values():
        raise refusal
    return batch


def _ragged(rows: list[bytes]) -> _Ragged:
    counts = np.fromiter(map(len, rows), np.int64, len(rows)) // PACKED.itemsize
    return _Ragged(counts, np.frombuffer(b"".join(rows), PACKED))


def _objects(records: Sequence[Features], prefix: str, depth: int) -> _Ragged:
    shapes = list(map(tuple, records))
    if shapes.count(shapes[0]) == len(shapes):
        return _alike(list(map(dict.values, records)), shapes[0], prefix, depth)  # type: ignore[arg-type]
    groups, parts, order, rare = defaultdict[tuple[str, ...], list[int]](list), [], [], []
    for place, shape in enumerate(shapes):
        groups[shape].append(place)
    for shape, places in groups.items():
        if len(places) < _MIN_COLUMN_RECORDS:
            rare += places
        else:
            parts.append(_alike([records[place].values() for place in places], shape, prefix, depth))
            order += places
    pack = pack_record if depth == 1 else functools.partial(pack_value, prefix[:-1], depth=depth - 1)
    parts.append(_ragged([pack(records[place]) for place in rare]))
    order += rare
    counts, found = np.empty(len(records), np.int64), _Ragged(*map(np.concatenate, zip(*parts, strict=True)))
    counts[order] = found.counts
    packed = np.empty(len(found.packed), PACKED)
    _scatter(found, (counts.cumsum() - counts)[order], packed)
    return _Ragged(counts, packed)


def _alike(records: Sequence[Iterable[Any]], shape: tuple[str, ...], prefix: str, depth: int) -> _Ragged:
    """Of records that are the values of these fields, in this order."""
    if len(shape) > MAX_FEATURES:
        raise OverflowError
    width = len(shape)
    counts, parts, size = np.ones((width, len(records)), np.int64), list[NDArray[np.void]](), 0
    numeric, numbers, codes, firsts = list[int](), list[bytes](), list[bytes](), np.empty(width, np.int64)
    for field, (name, column) in enumerate(zip(shape, zip(*records, strict=True), strict=True)):
        if (kinds := set(map(type, column))) <= _NUMBER_TYPES:
            numeric.append(field)
            cells = [math.nan if cell is None else cell for cell in column] if type(None) in kinds else column
            numbers.append(struct.pack(f"{len(cells)}d", *cells))
            codes.append(_texts(f"{prefix}{name}", depth)[_NUMBER])
        else:
            counts[field], packed = _column(column, kinds, f"{prefix}{name}", depth)
            firsts[field], size = size, size + len(packed)
            parts.append(packed)
            if size > len(records) * (MAX_FEATURES + MAX_WORDS):
                raise OverflowError
    entries = np.frombuffer(b"".join(codes), _ENTRY).repeat(len(records))
    entries.imag, firsts[numeric] = np.frombuffer(b"".join(numbers)), size
    firsts[numeric] += len(records) * np.arange(len(numeric))
    entries = np.concatenate([*(part.view(_ENTRY) for part in parts), entries])
    by_record, totals = np.empty_like(entries), np.empty(len(records), np.int64)
    return _Ragged(totals, by_record[: _transpose(entries, counts, firsts, by_record, totals)].view(PACKED))


@kernel_no_alloc
def _transpose(entries: _Entries, counts: Indices, nexts: Indices, by_record: _Entries, totals: Indices) -> int:
    """Reorder entries from field by field to record by record, without the missing numbers. Returns how many are left.

    `counts` is [field, record], and `nexts` has where each field's entries begin. `totals` gets each record's count.
    """
    end = 0
    for record in range(len(totals)):
        start = end
        for field in range(len(nexts)):
            for _ in range(counts[field, record]):
                by_record[end] = entry = entries[nexts[field]]
                nexts[field] += 1
                end += math.isfinite(entry.imag)
        totals[record] = end - start
    return end


def _column(column: Sequence[Any], kinds: set[type], name: str, depth: int) -> _Ragged:
    if kinds <= _TEXT_TYPES:
        return _ragged(list(map(_texts(name, depth).__getitem__, column)))
    if kinds == {dict} and depth < MAX_NESTING:
        _texts(name, depth)[_NUMBER]  # Checks the name.
        return _objects(column, f"{name}.", depth + 1)
    return _ragged([pack_value(name, value, depth) for value in column])


def _scatter(found: _Ragged, starts: NDArray[np.int64], packed: NDArray[np.void]) -> None:
    """Copy each record's entries to its start in `packed`."""
    places = np.repeat(starts - (found.counts.cumsum() - found.counts), found.counts) + np.arange(len(found.packed))
    packed.view(_ENTRY)[places] = found.packed.view(_ENTRY)


_NUMBER = 2.0  # Any number that equals no boolean. Its entry has the code of all that feature's numbers.


class _Texts(dict[Any, bytes]):
    """The packed entries of one feature's strings and booleans."""

    cached = 0  # By all features together. Past the limit they all start again.

    def __init__(self, name: str, depth: int) -> None:
        self._name, self._depth = name, depth

    def __missing__(self, value: Any) -> bytes:
        packed = pack_value(self._name, value, self._depth)
        if type(value) is not str or len(value) <= MAX_CACHED_CHARACTERS:
            self[value] = packed
            _Texts.cached += 1 + len(packed) // 128
        return packed


_by_feature: dict[tuple[str, int], _Texts] = {}


def _texts(name: str, depth: int) -> _Texts:
    if _Texts.cached > MAX_CACHED:
        _by_feature.clear()
        _Texts.cached = 0
    if (texts := _by_feature.get((name, depth))) is None:
        texts = _by_feature[name, depth] = _Texts(name, depth)
        _Texts.cached += 4 + len(name) // 64
    return texts
