"""Version 1 of the examples, and of the state that chunks them. No label could be taken back then."""

from dataclasses import replace

import numpy as np

from ..chunker import HEAD
from ..examples import EXAMPLES
from ..frames import read_frame, write_frame
from ..history import PIECE

EXAMPLES_1, HEAD_1, PIECE_1 = (replace(form, version=1) for form in (EXAMPLES, HEAD, PIECE))


def upgrade_examples(payload: bytes) -> bytes:
    frame = read_frame(EXAMPLES.name, payload)
    count = len(frame.texts("devices"))
    return write_frame(frame.fields | {"previous": [None] * count}, **frame.arrays | {"records": np.zeros(count, "i8")})


def upgrade_head(payload: bytes) -> bytes:
    frame = read_frame(HEAD.name, payload)
    seen = frame.field("seen", int)
    return write_frame(frame.fields | {"first_serial": seen, "next_serial": seen, "retracted": {}})


def upgrade_piece(payload: bytes) -> bytes:
    frame = read_frame(PIECE.name, payload)
    return write_frame(frame.fields | {"counted": [0, 0]}, **frame.arrays)
