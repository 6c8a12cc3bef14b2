"""Finds waiting messages by device and id, in 13 to 20 bytes of memory for each."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.jit import kernel

_ID_BITS = 24
_ID_MASK = (1 << _ID_BITS) - 1
_PLACES_PER_BUCKET, _MAX_REMEMBERED = 4, 1 << 17


class _DeviceKeys(dict[str, int]):
    """39 bits, never all zero, above the id's, so a whole key fits an int64."""

    def __missing__(self, device: str) -> int:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        digest = hashlib.blake2b(device.encode(), digest_size=5).digest()
        self[device] = key = (int.from_bytes(digest) >> 1 or 1) << _ID_BITS
        return key


device_key = _DeviceKeys().__getitem__


def key_of(device: str, id_: str | None) -> int:
    """Part of the stored format. The id's bits are zero only without one. Keys can collide: compare the entries."""
    return device_key(device) if id_ is None else device_key(device) | (zlib.crc32(id_.encode()) & _ID_MASK or 1)


def keys_of(devices: Sequence[str], ids: Sequence[str | None]) -> NDArray[np.int64]:
    """`key_of` for many, in loops that run in C."""
    if None in ids:
        return np.fromiter(map(key_of, devices, ids), np.int64, len(ids))
    checksums = np.fromiter(map(zlib.crc32, map(str.encode, cast(Sequence[str], ids))), np.int64, len(ids))
    return np.fromiter(map(device_key, devices), np.int64, len(ids)) | np.maximum(checksums & _ID_MASK, 1)


@kernel
def _bucket(key: int, buckets: int) -> int:
    mixed = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return int((mixed * np.uint64(buckets)) >> np.uint64(32))


@kernel
def _link(keys: NDArray[np.int64], older: NDArray[np.uint32], newest: NDArray[np.uint32], start: int, end: int) -> None:
    for at in range(start, end):
        if keys[at] & _ID_MASK:
            bucket = _bucket(keys[at], len(newest))
            older[at], newest[bucket] = newest[bucket], at + 1


@kernel
def _find(keys: NDArray[np.int64], older: NDArray[np.uint32], newest: NDArray[np.uint32], key: int, after: int) -> int:
    link = newest[_bucket(key, len(newest))] if after < 0 else older[after]
    while link and keys[link - 1] != key:
        link = older[link - 1]
    return np.int64(link) - 1  # type: ignore[return-value]


class Index:
    """A key for each place, in order of arrival; 0 once its entry has gone.

    Each bucket is a chain from its newest place back, so that nothing is ever unlinked: the gone places are left
    behind when the arrays are next full.
    """

    def __init__(self, first: int = 0, keys: NDArray[np.int64] | None = None) -> None:
        self._rebuild(first, np.zeros(0, np.int64) if keys is None else keys, 0)

    def _rebuild(self, first: int, keys: NDArray[np.int64], extra: int) -> None:
        room = max(1024, (len(keys) + extra) * 3 // 2)
        self._first, self._used = first, len(keys)
        self._keys, self._older = np.zeros(room, np.int64), np.zeros(room, np.uint32)
        self._newest = np.zeros(room // _PLACES_PER_BUCKET, np.uint32)
        self._keys[: len(keys)] = keys
        _link(self._keys, self._older, self._newest, 0, self._used)

    @property
    def nbytes(self) -> int:
        return self._used * (self._keys.itemsize + self._older.itemsize) + self._newest.nbytes

    def append(self, keys: NDArray[np.int64], oldest: int) -> None:
        """No place before `oldest` is still wanted."""
        if self._used + len(keys) > len(self._keys):
            self._rebuild(oldest, self._keys[oldest - self._first : self._used], len(keys))
        start, self._used = self._used, self._used + len(keys)
        self._keys[start : self._used] = keys
        _link(self._keys, self._older, self._newest, start, self._used)

    def keys(self, start: int, count: int) -> NDArray[np.int64]:
        """A view: zero a key to remove it."""
        return self._keys[start - self._first : start - self._first + count]

    def find(self, key: int) -> Iterator[int]:
        """Newest first."""
        at = -1
        while (at := _find(self._keys, self._older, self._newest, key, at)) >= 0:
            yield self._first + at

    def places_of(self, device: str) -> list[int]:
        least, keys = device_key(device), self._keys[: self._used]
        return (np.flatnonzero((keys >= least) & (keys <= least | _ID_MASK)) + self._first).tolist()
