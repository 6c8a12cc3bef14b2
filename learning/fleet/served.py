"""A record as it was served: its derived features and its meta-features, which wait with it for its label."""

import numpy as np
from numpy.typing import NDArray

from ..byte_column import ByteColumn
from ..compiled.arrays import Bytes, Flags, Indices
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import copy
from ..history.derived import DerivedBatch, is_whole, served_bytes

_MARK = b"\x80\x00"  # No meta-features start so. Without it there are only those.
MARK_BYTES = len(_MARK)


def join_served(
    derived: DerivedBatch, header: bytes, values: NDArray[np.int8] | None = None, wanted: Flags | None = None
) -> ByteColumn:
    """Each record's bytes, or none where it is not `wanted`. Its meta-features are the header and its row of values."""
    count, head = len(derived.starts), np.frombuffer(bytearray(_MARK + header), np.uint8)
    rows = np.empty((count, 0), np.uint8)
    if values is not None and values.size:
        rows = np.ascontiguousarray(values).view(np.uint8).reshape(count, -1)
    sizes = np.where(derived.starts < 0, 0, derived.ends - derived.starts + MARK_BYTES) + len(header) + rows.shape[1]
    if wanted is not None:
        sizes *= wanted
    _write(derived, head, rows, sizes, data := np.empty(sizes.sum(), np.uint8))
    return ByteColumn(data.tobytes(), sizes)


@kernel_no_alloc
def _write(derived: DerivedBatch, head: Bytes, rows: Bytes, sizes: Indices, data: Bytes) -> None:
    """`head` is the mark and then the header."""
    end = as_int64(0)
    for record in range(len(sizes)):
        if not sizes[record]:
            continue
        if derived.starts[record] >= 0:
            end = _append(data, end, head[:MARK_BYTES])
            end = _append(data, end, derived.data[derived.starts[record] : derived.ends[record]])
        end = _append(data, end, head[MARK_BYTES:])
        end = _append(data, end, rows[record])


@inline_kernel
def _append(data: Bytes, end: int, part: Bytes) -> int:
    copy(as_int64(data.ctypes.data) + end, as_int64(part.ctypes.data), len(part))
    return end + len(part)


def split_served(served: bytes) -> tuple[bytes, bytes]:
    """The derived features, which are whole or empty, and the meta-features. Any bytes can be read."""
    if len(served) < MARK_BYTES + 2 or not served.startswith(_MARK):
        return b"", served
    end = MARK_BYTES + served_bytes(served[MARK_BYTES], served[MARK_BYTES + 1])
    return (served[MARK_BYTES:end], served[end:]) if is_whole(served[MARK_BYTES:end]) else (b"", b"")
