"""The hashes by which waiting messages are found. They are stored, so they never change."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.jit import kernel
from ...learning.features.hashing import HashedBatch
from ...serializers.waiting import Entry

Keys = NDArray[np.uint32]
_MIXER = 0x9E3779B97F4A7C15


class Hashes(NamedTuple):
    """32-bit keys for some messages. They can collide, so whatever they find is compared in full."""

    devices: Keys
    ids: Keys  # Of the device and the id together; 0 without an id.
    digests: Keys  # Of the device, id and content; 0 without an id, since such a record is never a repeat.


def text_key(text: str) -> int:
    return zlib.crc32(text.encode()) or 1


def _text_keys(texts: Iterable[str], count: int) -> NDArray[np.uint64]:
    return np.maximum(np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint64, count), 1)


def name_hashes(devices: Sequence[str], ids: Sequence[str | None]) -> Hashes:
    """With no digests."""
    has_all, count = all(ids), len(ids)
    device_keys = _text_keys(devices, count)
    id_keys = _text_keys(cast(Sequence[str], ids) if has_all else (id_ or "" for id_ in ids), count)
    both = np.maximum((device_keys << 32 | id_keys) * np.uint64(_MIXER) >> 32, 1).astype(np.uint32)
    if not has_all:
        both[[id_ is None for id_ in ids]] = 0
    return Hashes(device_keys.astype(np.uint32), both, np.zeros(count, np.uint32))


def content_digests(names: Hashes, features: HashedBatch, said_ms: NDArray[np.int64]) -> NDArray[np.uint64]:
    """64 bits of each record's device, id, features and time field. The order and spelling of its JSON do not count."""
    digests = said_ms.view(np.uint64) * np.uint64(_MIXER)
    digests += names.devices.astype(np.uint64) << np.uint64(32) | names.ids
    _add_features(features.starts, features.tokens, features.values.view(np.uint64), digests)
    return digests


def with_digests(names: Hashes, digests: NDArray[np.uint64]) -> Hashes:
    return names._replace(digests=np.maximum((digests >> 32).astype(np.uint32), 1) * (names.ids > 0))


def record_identity(record: Entry) -> int:
    """63 bits, never 0, by which the models know a record when its label is corrected."""
    place = (record.time_ms * _MIXER + record.offset) * _MIXER + record.item
    return ((record.digest ^ place) * _MIXER >> 32) & (2**63 - 1) or 1


@kernel
def _mix(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@kernel
def _add_features(
    starts: NDArray[np.int64], tokens: Keys, value_bits: NDArray[np.uint64], digests: NDArray[np.uint64]
) -> None:
    for row in range(len(digests)):
        total = _mix(digests[row])
        for entry in range(starts[row], starts[row + 1]):
            total += _mix(_mix(np.uint64(tokens[entry])) ^ value_bits[entry])
        digests[row] = total
