"""How far a partition has read each source."""

from dataclasses import astuple, dataclass

import numpy as np

from .frames import Format
from .packets import MAX_TIME_MS

PROGRESS = Format("a partition's progress", b"CSpg", 1)


@dataclass(slots=True)
class Position:
    next_offset: int = 0
    reached_ms: int = 0
    unlabelled_until_ms: int = 0  # When the wait of the source's latest record without a label ends.


def dump_progress(now_ms: int, sources: list[str], positions: dict[str, Position]) -> bytes:
    numbers = np.array([astuple(position) for position in positions.values()], np.int64).reshape(-1, 3)
    return PROGRESS.pack({"now_ms": now_ms, "sources": sources, "known": list(positions)}, positions=numbers)


def load_progress(data: bytes) -> tuple[int, list[str], dict[str, Position]]:
    frame = PROGRESS.unpack(data)
    now_ms, known = frame.field("now_ms", int), frame.texts("known")
    frame.require(0 <= now_ms <= MAX_TIME_MS, "its clock is out of range")
    rows = frame.array("positions", np.int64, len(known), 3, least=0).tolist()
    return now_ms, frame.texts("sources"), {name: Position(*row) for name, row in zip(known, rows, strict=True)}
