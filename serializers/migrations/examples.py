"""Version 1 of the examples, and of the state that chunks them. No label could be taken back then, or had a history."""

from dataclasses import replace

import numpy as np

from ..chunker import HEAD, RECORDS
from ..examples import EXAMPLES
from ..frames import read_frame, write_frame
from ..training_set import PIECE, sample_arrays

EXAMPLES_1, HEAD_1, PIECE_1, RECORDS_1 = (replace(form, version=1) for form in (EXAMPLES, HEAD, PIECE, RECORDS))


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
    rows = len(frame.array("labels", np.int32, None))
    added = sample_arrays([0] * rows, [b""] * rows)
    return write_frame(frame.fields | {"counted": [0, 0], "fields": []}, **frame.arrays | added)


def upgrade_records(payload: bytes) -> bytes:
    frame = read_frame(RECORDS.name, payload)
    rows = len(frame.texts("labels"))
    return write_frame(frame.fields, **frame.arrays | sample_arrays([0] * rows, [b""] * rows))
