"""The stacker's inputs for one record, as the bytes that wait with it for its label.

They are a header, which says what the inputs were, and then a signed byte for each class and input. So a label that
comes after the pool has changed still trains the right weights.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from ..models.registry import model_id

MAX_STACKED_INPUTS = 64
_MARK = 0x80  # No input has this value.
MAX_HEADER_BYTES = struct.calcsize(f"<2B{MAX_STACKED_INPUTS}i")
# Release 0.1.0 wrote no header, and had these inputs.
HEADERLESS_INPUTS = (
    *("fleet:linear", "fleet:concepts", "fleet:blend", "fleet:forest", "fleet:bayes", "fleet:discriminant"),
    *("fleet:centroids", "own:linear", "own:recent", "own:last", "vote", "gated vote", "previous prediction", "prior"),
)
_HEADERLESS_IDS = tuple(map(model_id, HEADERLESS_INPUTS))


class MetaFeatures(NamedTuple):
    input_ids: tuple[int, ...]
    values: bytes  # [class, input]


@functools.cache
def _header(inputs: int) -> struct.Struct:
    return struct.Struct(f"<2B{inputs}i")


def write_header(input_ids: Sequence[int]) -> bytes:
    return _header(len(input_ids)).pack(_MARK, len(input_ids), *input_ids)


def read_meta_features(data: bytes) -> MetaFeatures:
    """Any bytes can be read. Those that are cut short have fewer classes, or none."""
    if len(data) < 2 or data[0] != _MARK:
        return MetaFeatures(_HEADERLESS_IDS, data)
    if not data[1] or len(data) < (header := _header(data[1])).size:
        return MetaFeatures(_HEADERLESS_IDS, b"")
    _, _, *input_ids = header.unpack_from(data)
    return MetaFeatures(tuple(input_ids), data[header.size :])
