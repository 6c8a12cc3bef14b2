"""Which partition holds a device. Stored state depends on it, so it never changes."""

import functools
import struct

_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


@functools.lru_cache(maxsize=1 << 17)
def partition_of(device: str, partitions: int) -> int:
    """Where Java's producer puts the key (murmur2), so that predictions are partitioned as users expect."""
    data = device.encode()
    whole, state = len(data) & ~3, _SEED ^ len(data)
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        word = word * _MIX & _WORD
        state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MIX & _WORD
    state = (state ^ state >> 13) * _MIX & _WORD
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions
