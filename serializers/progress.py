"""How far a partition has read each source."""

from dataclasses import astuple, dataclass, fields

import numpy as np

from .packets import MAX_TIME_MS
from .revised import RevisedFormat

PROGRESS = RevisedFormat("a partition's progress", b"CSpg", 2)


@dataclass(slots=True)
class Position:
    """A partition's place in one source."""

    next_offset: int = 0
    reached_ms: int = 0
    unlabelled_until_ms: int = 0  # When the wait of the source's latest record without a label ends.
    next_item: int = 0  # Within the message at `next_offset`, if that holds several.
    label_ms: int = 0  # The latest time of any of its labels.


def dump_progress(sources: list[str], positions: dict[str, Position]) -> bytes:
    numbers = np.array([astuple(position) for position in positions.values()], np.int64)
    texts = {"sources": sources, "known": list(positions)}
    return PROGRESS.pack(texts, positions=numbers.reshape(-1, len(fields(Position))))


def load_progress(data: bytes) -> tuple[list[str], dict[str, Position]]:
    frame = PROGRESS.unpack(data)
    known = frame.texts("known")
    rows = frame.array("positions", np.int64, len(known), len(fields(Position)), least=0, most=2 * MAX_TIME_MS).tolist()
    return frame.texts("sources"), {name: Position(*row) for name, row in zip(known, rows, strict=True)}
