"""A device's history, as one block of memory that is also its stored form: a head, and an entry for each number."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.jit import as_int64, kernel_or_python
from ..compiled.memory import view
from .derived import MAX_TRACKED_NUMBERS, SIGNALS

REGIMES, HARMONICS = 8, 3
# The furthest that a value may be from its number's origin, so that no sum of such distances overflows 32 bits.
MAX_DISTANCE = 1e30
_MAX_STORED = 1e36
Struct = Any  # One element of a structured array. Kernels read and write its fields as attributes.

HEAD = np.dtype(
    [
        ("time_ms", "<i8"),  # Of its last record; 0 without a clock.
        ("age_days", "<f4"),
        ("regime_distance", "<f4"),  # The usual one from a record to its regime.
        ("regime_records", "<f4", REGIMES),
        # For each signal, its exponential means over about 4, 16 and 256 records.
        ("fast", "<f4", len(SIGNALS)),
        ("recent", "<f4", len(SIGNALS)),
        ("slow", "<f4", len(SIGNALS)),
        ("records", "<u2"),
        ("regime_matches", "<u2"),
        ("regimes", "<u2"),
        ("numbers", "<u2"),
    ]
)
NUMBER = np.dtype(
    [
        # Levels are distances from the origin, so that a large offset costs them no precision.
        ("origin", "<f8"),
        ("name", "<u4"),
        ("values", "<u2"),  # How many it has learned.
        ("absent", "u1"),  # Records since it last had a value.
        ("strays", "u1"),  # Values in a row that did not fit its scale.
        ("last", "<f4"),
        ("fast", "<f4"),
        ("recent", "<f4"),
        ("usual", "<f4"),
        ("daily_mean", "<f4"),
        ("centres", "<f4", REGIMES),
        ("change", "<f4"),
        ("cycle", "<f4", 2 * HARMONICS),  # The Fourier coefficients of its day.
        ("persistence", "<f4"),  # The coefficient of an AR(1) model.
        ("regime_drift", "<f4"),  # The recent mean of its distance from its regime's centre.
        # Mean absolute errors: of `usual`, of the daily cycle, of the regime's centre, and of the AR(1) model.
        ("spread", "<f4"),
        ("cycle_spread", "<f4"),
        ("regime_spread", "<f4"),
        ("noise", "<f4"),
        # The mean size of its changes, over long and over about 8 values.
        ("step", "<f4"),
        ("recent_step", "<f4"),
    ]
)
HEAD_BYTES, NUMBER_BYTES = HEAD.itemsize, NUMBER.itemsize
MAX_HISTORY_BYTES = HEAD_BYTES + MAX_TRACKED_NUMBERS * NUMBER_BYTES
_HEAD_FIELDS: Any = HEAD.fields
_NUMBER_FIELDS: Any = NUMBER.fields
# In words of four bytes.
_HEAD_FLOATS = slice(_HEAD_FIELDS["age_days"][1] // 4, _HEAD_FIELDS["records"][1] // 4)
_FIRST_FLOAT, _FIRST_SPREAD = _NUMBER_FIELDS["last"][1] // 4, _NUMBER_FIELDS["spread"][1] // 4


class History(NamedTuple):
    """Views of a block."""

    heads: NDArray[Any]  # Of one element, since a kernel cannot return a struct.
    numbers: NDArray[Any]


@kernel_or_python
def history_of(block: Any) -> History:
    heads = view(block, 0, (1,), HEAD)
    return History(heads, view(block, HEAD_BYTES, (as_int64(heads[0]["numbers"]),), NUMBER))


def is_valid_history(block: bytes) -> bool:
    """Whether the kernels may be given these bytes."""
    if not HEAD_BYTES <= len(block) <= MAX_HISTORY_BYTES:
        return False
    head = np.frombuffer(block, HEAD, 1)[0]
    if len(block) != HEAD_BYTES + int(head["numbers"]) * NUMBER_BYTES or head["regimes"] > REGIMES:
        return False
    words = np.frombuffer(block, "<f4")
    counts, numbers = words[_HEAD_FLOATS], words[HEAD_BYTES // 4 :].reshape(-1, NUMBER_BYTES // 4)
    return bool(
        ((counts >= 0) & (counts < _MAX_STORED)).all()
        and (abs(numbers[:, _FIRST_FLOAT:]) < _MAX_STORED).all()
        and (numbers[:, _FIRST_SPREAD:] >= 0).all()
        and np.isfinite(history_of(block).numbers["origin"]).all()
    )
