"""The stacker's inputs for one record, as the bytes that wait with it for its label.

They are a header, and then a signed byte for each class and input. The header has the ids of the inputs and the
generation of the classes, so a label that comes after either has changed still trains the right weights.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models.registry import model_id

MAX_STACKED_INPUTS = 64
_MARK = 0x80  # No input has this value.
GENERATION_BYTES = 4  # The end of a header.
MAX_HEADER_BYTES = struct.calcsize(f"<2B{MAX_STACKED_INPUTS}iI")
# Release 0.1.0 wrote no header, and had these inputs.
HEADERLESS_INPUTS = (
    *("fleet:linear", "fleet:concepts", "fleet:blend", "fleet:forest", "fleet:bayes", "fleet:discriminant"),
    *("fleet:centroids", "own:linear", "own:recent", "own:last", "vote", "gated vote", "previous prediction", "prior"),
)
_HEADERLESS_IDS = tuple(map(model_id, HEADERLESS_INPUTS))


class MetaFeatures(NamedTuple):
    input_ids: tuple[int, ...]
    generation: int
    values: NDArray[np.int8]  # [class, input]


@functools.cache
def _header(inputs: int) -> struct.Struct:
    return struct.Struct(f"<2B{inputs}iI")


def write_header(input_ids: Sequence[int], generation: int = 0) -> bytes:
    return _header(len(input_ids)).pack(_MARK, len(input_ids), *input_ids, generation)


def read_meta_features(data: bytes) -> MetaFeatures:
    """Any bytes can be read. Those that are cut short have fewer classes, or none."""
    input_ids, generation = _HEADERLESS_IDS, 0
    if len(data) > 1 and data[0] == _MARK:
        if data[1] and len(data) >= (header := _header(data[1])).size:
            (_, _, *input_ids, generation), data = header.unpack_from(data), data[header.size :]
        else:
            data = b""
    values = np.frombuffer(data, np.int8, len(data) // len(input_ids) * len(input_ids))
    return MetaFeatures(tuple(input_ids), generation, values.reshape(-1, len(input_ids)))
