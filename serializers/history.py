"""The trainer's state. Its records are stored as hashes and numbers, without their names or text."""

import numpy as np

from ..learning.features.hashing import WORD, HashedBatch
from ..learning.iusds.training_set import Piece
from .chunks import are_class_counts, is_count, is_span
from .frames import Format
from .revised import RevisedFormat

PIECE = RevisedFormat("a piece of the trainer's history", b"CSHP", 2, compressed=True, most_bytes=8 << 20)
COUNTS = Format("the trainer's state", b"CSHC", 1)


def dump_piece(piece: Piece) -> bytes:
    rows = piece.rows._asdict() | {"values": piece.rows.values.view(np.uint64)}  # The format holds their bits.
    return PIECE.pack(
        {"stands_for": piece.stands_for, "counted": piece.counted},
        serials=piece.serials,
        labels=piece.labels,
        held_out=piece.held_out.view(np.uint8),
        **rows,
    )


def load_piece(data: bytes) -> Piece:
    frame = PIECE.unpack(data)
    stands_for = frame.field("stands_for", dict)
    frame.require(are_class_counts(stands_for), "stands_for is not a count for each class")
    labels = frame.array("labels", np.int32, None, least=0, most=len(stands_for) - 1)
    starts = frame.array("starts", np.int64, len(labels) + 1, least=0)
    frame.require(len(labels) and starts[0] == 0 and (np.diff(starts) >= 0).all(), "its rows are none, or overlap")
    entries = int(starts[-1])
    rows = HashedBatch(
        starts,
        frame.array("names", np.uint32, entries),
        frame.array("tokens", np.uint32, entries),
        frame.array("kinds", np.uint8, entries, most=WORD),
        frame.array("values", np.uint64, entries).view(np.float64),
    )
    frame.require(np.isfinite(rows.values).all(), "a value is not finite")
    held_out = frame.array("held_out", np.uint8, len(labels)) > 0
    frame.require(is_span(counted := frame.field("counted", list)), "counted holds no serials")
    serials = frame.array("serials", np.int64, len(labels))
    return Piece(rows, serials, labels, held_out, stands_for, (counted[0], counted[1]))


def dump_counts(received: int, published: int) -> bytes:
    """How many chunks have come, and how many had when the last published forest was begun."""
    return COUNTS.pack({"received": received, "published": published})


def load_counts(data: bytes) -> tuple[int, int]:
    frame = COUNTS.unpack(data)
    received, published = frame.field("received", int), frame.field("published", int)
    frame.require(is_count(received) and is_count(published), "a count is out of range")
    return received, published
