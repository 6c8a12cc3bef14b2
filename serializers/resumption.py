"""How far each partition of an earlier partition count had read the sources."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .frames import Format

READ_BEFORE = Format("what earlier partitions had read", b"CSrb", 1, compressed=True)


class Reach(NamedTuple):
    """Of one source: a row for each partition of some count, with its next offset and its next item."""

    source: str
    positions: NDArray[np.int64]


def dump_reaches(reaches: Sequence[Reach]) -> bytes | None:
    if not reaches:
        return None
    counts = np.array([len(reach.positions) for reach in reaches], np.int64)
    positions = np.concatenate([reach.positions for reach in reaches])
    return READ_BEFORE.pack({"sources": [reach.source for reach in reaches]}, counts=counts, positions=positions)


def load_reaches(row: bytes | None) -> list[Reach]:
    if not row:
        return []
    frame = READ_BEFORE.unpack(row)
    sources = frame.texts("sources")
    counts = frame.array("counts", np.int64, len(sources), least=1, most=2**20)
    positions = frame.array("positions", np.int64, int(counts.sum()), 2, least=0)
    return list(map(Reach, sources, np.split(positions, counts.cumsum()[:-1])))
