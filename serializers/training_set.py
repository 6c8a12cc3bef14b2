"""The trainer's state. Its records are stored as hashes and numbers, without their categories or text."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..learning.compiled.arrays import Doubles
from ..learning.features.hashing import WORD, HashedBatch, name_hash
from ..learning.history.derived import is_whole
from ..learning.iusds.training_set import Piece
from ..learning.iusds.weighted_sample import MAX_ROW_WEIGHT
from .chunks import are_class_counts, is_count, is_span
from .frames import Format, Frame
from .revised import RevisedFormat

PIECE = RevisedFormat("a piece of the trainer's history", b"CSHP", 2, compressed=True, most_bytes=8 << 20)
COUNTS = Format("the trainer's state", b"CSHC", 1)


def dump_piece(piece: Piece) -> bytes:
    rows = piece.rows._asdict() | {"values": piece.rows.values.view(np.uint64)}  # The format holds their bits.
    return PIECE.pack(
        {"stands_for": piece.stands_for, "counted": piece.counted, "fields": list(piece.fields.values())},
        serials=piece.serials,
        labels=piece.labels,
        held_out=piece.held_out.view(np.uint8),
        **rows,
        **sample_arrays(piece.weights, piece.derived),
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
    fields = {name_hash(name): name for name in frame.texts("fields")}
    sample = read_sample(frame, len(labels))
    return Piece(rows, serials, labels, held_out, *sample, stands_for, (counted[0], counted[1]), fields=fields)


def sample_arrays(weights: Sequence[float] | Doubles, derived: Sequence[bytes]) -> dict[str, NDArray[Any]]:
    """Rows' weights in the weighted sample, and their derived features."""
    return {
        "weights": np.array(weights, np.float64),
        "derived_sizes": np.array(list(map(len, derived)), np.uint16),
        "derived": np.frombuffer(b"".join(derived), np.uint8),
    }


def read_sample(frame: Frame, rows: int) -> tuple[Doubles, list[bytes]]:
    ends = frame.array("derived_sizes", np.uint16, rows).cumsum(dtype=np.int64).tolist()
    data = frame.array("derived", np.uint8, ends[-1]).tobytes()
    derived = [data[start:end] for start, end in itertools.pairwise([0, *ends])]
    frame.require(all(map(is_whole, filter(None, derived))), "a row's derived features are not whole")
    return frame.array("weights", np.float64, rows, least=0, most=MAX_ROW_WEIGHT), derived


def dump_counts(received: int, published: int) -> bytes:
    """How many chunks have come, and how many had when the last published forest was begun."""
    return COUNTS.pack({"received": received, "published": published})


def load_counts(data: bytes) -> tuple[int, int]:
    frame = COUNTS.unpack(data)
    received, published = frame.field("received", int), frame.field("published", int)
    frame.require(is_count(received) and is_count(published), "a count is out of range")
    return received, published
