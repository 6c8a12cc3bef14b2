"""The features that a record gains from its device's history, their names, and the bytes that they are served as.

The bytes are a head, and then for each tracked number the hash of its name and one or two groups of features. They
wait with the record for its label, so a model is trained on exactly what it would have been shown.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Doubles, Flags, Floats, Indices
from ..compiled.jit import inline_kernel, kernel_or_python

MAX_TRACKED_NUMBERS = 32
# A record with no more numbers than this has both groups. In a wider one the second would drown the first.
MAX_NARROW_NUMBERS = 4

# What each number has. In a group the first takes four bytes, the second two, and the others one each.
NUMBER_FEATURES = (
    "recent level",
    "change",
    "distance from usual",
    "distance from recent",
    "share over usual",
    "trend",
    "drift within its regime",
    "distance from usual for the hour",
    # The second group.
    "usual level",
    "usual noise",
    "previous change",
    "share over recent",
    "short trend",
    "restlessness",
    "surprise",
    "novelty",
)
GROUP_FEATURES, GROUP_BYTES, NAME_BYTES = 8, 12, 4
GROUP = np.dtype([("level", "<f4"), ("coarse", "<u2"), ("codes", "u1", GROUP_FEATURES - 2)])
CHANGE = NUMBER_FEATURES.index("change")
# The codes of each group.
FROM_USUAL, FROM_RECENT, OVER_USUAL, TREND, REGIME_DRIFT, FROM_CYCLE = range(6)
PREVIOUS_CHANGE, OVER_RECENT, SHORT_TREND, RESTLESSNESS, SURPRISE, NOVELTY = range(6)
# Shares are small, so they are multiplied before they are encoded.
SHARE_SCALE = 16.0
CODE_SCALES = np.ones((2, GROUP_FEATURES - 2))
CODE_SCALES[0, OVER_USUAL] = CODE_SCALES[1, OVER_RECENT] = SHARE_SCALE
MAX_LEVEL = 3e38  # What 32 bits hold.

# How unusual the whole record is: each signal is the root mean square, over its numbers, of the log of one feature.
SIGNALS = (
    "distance from usual",
    "trend",
    "distance from usual for the hour",
    "surprise",
    "restlessness",
    "novelty",
    "distance from usual for its regime",
    "drift within its regime",
)
USUAL_SIGNAL, TREND_SIGNAL, CYCLE_SIGNAL, SURPRISE_SIGNAL, RESTLESS_SIGNAL = range(5)
NOVELTY_SIGNAL, REGIME_SIGNAL, DRIFT_SIGNAL = range(5, len(SIGNALS))
SPANS = ("now", "last 4 records", "last 16 records", "rise")
# A signal is served as a whole number of parts. Its rise may be negative, and so starts higher.
SIGNAL_PARTS, RISE_ZERO = 40, 64
SIGNAL_ZEROS = np.array([0, 0, 0, RISE_ZERO])

_OWN_FEATURES = ("time since the last record", "hour of the day", "records so far")
# The bytes of the head, after the counts of numbers and of their groups. Without numbers there are no signals.
RECORD_FEATURES = (*_OWN_FEATURES, *(f"all numbers: {signal}, {span}" for signal in SIGNALS for span in SPANS))
GAP, HOUR, AGE, FIRST_SIGNAL = range(len(_OWN_FEATURES) + 1)
COUNT_BYTES, SIGNAL_BYTES = 2, len(SIGNALS) * len(SPANS)
ZERO = 128  # The code of 0. That of a missing value is 0.
_CODES_PER_OCTAVE, CODE_OF_ONE = 10, ZERO + 15
_SIGNAL_PLACES = COUNT_BYTES + FIRST_SIGNAL + np.arange(SIGNAL_BYTES)


@kernel_or_python
def served_bytes(numbers: int, groups: int) -> int:
    return COUNT_BYTES + FIRST_SIGNAL + SIGNAL_BYTES * (numbers > 0) + numbers * (NAME_BYTES + groups * GROUP_BYTES)


MAX_SERVED_BYTES = served_bytes(MAX_TRACKED_NUMBERS, 1)
_FIRST_NUMBER = COUNT_BYTES + len(RECORD_FEATURES)


def is_whole(derived: bytes) -> bool:
    """Whether these are all the bytes of one record's derived features."""
    return 1 < len(derived) <= MAX_SERVED_BYTES and derived[1] in (1, 2) and len(derived) == served_bytes(*derived[:2])


def numbers_in(derived: bytes | bytearray) -> NDArray[np.void]:
    """A view of each tracked number's `name` and `groups`, in bytes that are whole."""
    entry = np.dtype([("name", "<u4"), ("groups", GROUP, (derived[1],))])
    return np.frombuffer(memoryview(derived)[_FIRST_NUMBER:], entry)


class DerivedBatch(NamedTuple):
    """The derived features of a batch's records. Each that is present is whole, so kernels may read it."""

    starts: Indices  # -1 for a record with none.
    ends: Indices
    data: Bytes

    @classmethod
    def of(cls, records: Sequence[bytes]) -> Self:
        """From bytes that may be empty or damaged."""
        sizes = np.array([len(each) * is_whole(each) for each in records], np.int64)
        data = np.frombuffer(bytearray().join(itertools.compress(records, sizes.tolist())), np.uint8)
        ends = sizes.cumsum()
        return cls(np.where(sizes > 0, ends - sizes, -1), ends, data)

    def replaced(self, rows: Sequence[int], records: Sequence[bytes]) -> "DerivedBatch":
        """A batch with other bytes for these rows."""
        other, starts, ends = self.of(records), self.starts.copy(), self.ends.copy()
        starts[rows], ends[rows] = (
            np.where(other.starts < 0, -1, other.starts + len(self.data)),
            other.ends + len(self.data),
        )
        return DerivedBatch(starts, ends, np.concatenate((self.data, other.data)))

    def signals(self) -> tuple[Floats, Flags]:
        """[record, signal and span], and which records have them. The rows of the others mean nothing."""
        if not len(self.data):
            return np.zeros((len(self.starts), SIGNAL_BYTES), np.float32), np.zeros(len(self.starts), np.bool_)
        signals = self.data.take(self.starts[:, None] + _SIGNAL_PLACES, mode="clip").astype(np.float32)
        return signals, (self.starts >= 0) & (self.data[self.starts] > 0)


@inline_kernel
def octaves(value: float) -> float:
    """About log2(1 + |value|), read from the bits of a float."""
    return np.float32(1 + abs(value)).view(np.int32) * 2.0**-23 - 127


@inline_kernel
def encode(value: float) -> int:
    """A signed value as a byte: in steps of 0.05 near 0 and of 7% further out, as far as 3,000."""
    size = min(int(_CODES_PER_OCTAVE * octaves(2 * value) + 0.5), ZERO - 1)
    return ZERO + size if value > 0 else ZERO - size


def decode(codes: Bytes) -> Doubles:
    """The inverse of `encode`."""
    signed = codes.astype(np.float64) - ZERO
    part, whole = np.modf(abs(signed) / _CODES_PER_OCTAVE)
    return np.sign(signed) * (2**whole * (1 + part) - 1) / 2


@inline_kernel
def coarsen(value: float) -> int:
    """The upper half of a 32-bit float: all of its range, and two digits."""
    return int(np.float32(value).view(np.int32)) >> 16 & 0xFFFF
