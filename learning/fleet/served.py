"""A record as it was served: its derived features and its meta-features, which wait with it for its label."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..history.derived import DerivedBatch, is_whole, served_bytes

_MARK = b"\x80\x00"  # No meta-features start so. Without it there are only those.
MARK_BYTES = len(_MARK)


def join_served(derived: Iterable[bytes], meta_features: Iterable[bytes]) -> list[bytes]:
    return [_MARK + own + rest if own else rest for own, rest in zip(derived, meta_features, strict=False)]


def served_records(derived: DerivedBatch, header: bytes, values: NDArray[np.int8]) -> list[bytes]:
    """`join_served` for a batch, whose meta-features are this header and each row of `values`."""
    (count, classes, inputs), sizes = values.shape, np.where(derived.starts < 0, 0, derived.ends - derived.starts)
    size = int(sizes.max(initial=0))
    is_even = bool(size) and sizes.min() == size  # As where all records have the same numbers.
    start = (MARK_BYTES + size) * is_even
    rows = np.empty((count, start + len(header) + classes * inputs), np.uint8)
    rows[:, start : start + len(header)] = np.frombuffer(header, np.uint8)
    rows[:, start + len(header) :] = values.view(np.uint8).reshape(count, classes * inputs)
    if is_even:
        rows[:, :MARK_BYTES] = np.frombuffer(_MARK, np.uint8)
        rows[:, MARK_BYTES:start] = sliding_window_view(derived.data, size)[derived.starts]
    records = rows.view(f"V{rows.shape[1]}").ravel().tolist()
    return records if is_even else join_served(derived.records(), records)


def split_served(served: bytes) -> tuple[bytes, bytes]:
    """The derived features, which are whole or empty, and the meta-features. Any bytes can be read."""
    if len(served) < MARK_BYTES + 2 or not served.startswith(_MARK):
        return b"", served
    end = MARK_BYTES + served_bytes(served[MARK_BYTES], served[MARK_BYTES + 1])
    return (served[MARK_BYTES:end], served[end:]) if is_whole(served[MARK_BYTES:end]) else (b"", b"")
