"""A snapshot: all that a deployment, a backtest or a library `Fleet` has learned, as one file.

It is a run of frames, each after its length: a `Fleet`'s ledger if one wrote it, a header, batches of rows, and a last
frame with a checksum of all the others. Rows are the stages' own, each in its own versioned format.
"""

import contextlib
import importlib.metadata
import itertools
import os
import re
import struct
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from ..errors import CorruptError, NewerVersionError
from .fleets import FLEET_FILE, Ledger, dump_ledger, load_ledger
from .frames import Frame
from .revised import RevisedFormat
from .settings import Variables

SNAPSHOT = RevisedFormat("a snapshot or saved fleet", b"CSsv", 2, compressed=True)
MAX_PARTITIONS = 4096
_LENGTH, _BATCH_BYTES, _ROW_OVERHEAD_BYTES = struct.Struct("<I"), 1 << 20, 8

Row = tuple[str, bytes, bytes]  # Table, key and value.
# The tables beside each partition's two. EXAMPLES and TRAINING hold, in the order of their keys, the messages that
# were on their way to the next stage. OFFSETS has, by source, an offset before which every partition had read it all.
MODELS, IUSDS, TRAINER, EXAMPLES, TRAINING, OFFSETS = "models", "iusds", "trainer", "examples", "training", "offsets"


def state_table(partition: int) -> str:
    return f"state-{partition}"


def waiting_table(partition: int) -> str:
    return f"waiting-{partition}"


class Counts(NamedTuple):
    """Where a backtest had come to."""

    lag_records: int
    offset: int
    records: int
    due_offset: int
    checkpoints: int


class Header(NamedTuple):
    partitions: int
    settings: Variables  # Those in force.
    counts: Counts | None = None  # None for a deployment, which has the next two.
    cluster_id: str = ""
    name: str = ""
    time_ms: int = 0
    ledger: Ledger | None = None


def write_snapshot(file: BinaryIO, header: Header, rows: Iterable[Row]) -> None:
    fields = header._asdict() | {"settings": dict(header.settings), "counts": [*(header.counts or ())]}
    fields["release"] = _release()
    first = [dump_ledger(ledger)] if (ledger := fields.pop("ledger")) else []
    checksum = 0
    for frame in itertools.chain(first, [SNAPSHOT.pack(fields)], _batches(rows)):
        file.write(_LENGTH.pack(len(frame)) + frame)
        checksum = crc32(frame, checksum)
    file.write(_LENGTH.pack(len(frame := SNAPSHOT.pack({"checksum": checksum}))) + frame)


def _release() -> list[int]:
    """Formats change only with these two numbers."""
    return list(map(int, re.findall(r"\d+", importlib.metadata.version("collstream"))[:2]))


def _batches(rows: Iterable[Row]) -> Iterator[bytes]:
    table, parts, size_bytes = "", list[bytes](), 0
    for name, key, value in rows:
        if parts and (name != table or size_bytes > _BATCH_BYTES):
            yield _dump_batch(table, parts)
            parts, size_bytes = [], 0
        table, size_bytes = name, size_bytes + len(key) + len(value) + _ROW_OVERHEAD_BYTES
        parts += key, value
    if parts:
        yield _dump_batch(table, parts)


def _dump_batch(table: str, parts: list[bytes]) -> bytes:
    sizes = np.array(list(map(len, parts)), np.uint32).reshape(-1, 2)
    return SNAPSHOT.pack({"table": table}, sizes=sizes, data=np.frombuffer(b"".join(parts), np.uint8))


def read_snapshot(file: BinaryIO) -> tuple[Header, Iterator[Row]]:
    """Damage may show only as the rows are read, so act on none of them until the last has come."""
    checksum = 0

    def read() -> bytes:
        nonlocal checksum
        size_bytes = int.from_bytes(file.read(_LENGTH.size), "little")
        if not 0 < size_bytes <= SNAPSHOT.most_bytes or len(frame := file.read(size_bytes)) < size_bytes:
            raise CorruptError(f"{SNAPSHOT.name} is corrupt: it is cut short, or this is another kind of file")
        checksum = crc32(frame, checksum)
        return frame

    def rows() -> Iterator[Row]:
        while True:
            expected, frame = checksum, SNAPSHOT.unpack(data := read())
            if "table" not in frame.fields:
                break
            yield from _load_batch(frame)
        has_checksum = SNAPSHOT.version_of(data) > 1
        frame.require(not has_checksum or frame.fields.get("checksum") == expected, "a part of it is missing")
        frame.require(not file.read(1), "it goes on after its end")

    ledger = load_ledger(data) if (data := read()).startswith(FLEET_FILE.tag) else None
    return _load_header(SNAPSHOT.unpack(read() if ledger else data))._replace(ledger=ledger), rows()


def _load_header(frame: Frame) -> Header:
    frame.require({*map(type, release := frame.field("release", list))} == {int}, "it names no release")
    if release > _release():  # Its rows may be of later formats, which a restore would copy unread.
        raise NewerVersionError(f"{SNAPSHOT.name} is from release {'.'.join(map(str, release))}, later than this one")
    partitions, settings = frame.field("partitions", int), frame.field("settings", dict)
    frame.require(0 < partitions <= MAX_PARTITIONS, "its partitions are out of range")
    frame.require({*map(type, settings.values())} <= {str}, "its settings are not all text")
    if counts := frame.field("counts", list):
        whole = [*map(type, counts)] == [int] * len(Counts._fields)
        frame.require(whole and min(counts) >= 0 and counts[0] > 0, "its counts are out of range")
    origin = frame.field("cluster_id", str), frame.field("name", str), frame.field("time_ms", int)
    return Header(partitions, settings, Counts(*counts) if counts else None, *origin)


def _load_batch(frame: Frame) -> Iterator[Row]:
    table, data = frame.field("table", str), frame.array("data", np.uint8, None).tobytes()
    ends = [0, *frame.array("sizes", np.uint32, None, 2).cumsum(dtype=np.int64).tolist()]
    frame.require(ends[-1] == len(data), "its parts do not match")
    for at in range(0, len(ends) - 1, 2):
        yield table, data[ends[at] : ends[at + 1]], data[ends[at + 1] : ends[at + 2]]


def offset_rows(offsets: Mapping[str, int]) -> Iterator[Row]:
    return ((OFFSETS, source.encode(), offset.to_bytes(8)) for source, offset in offsets.items())


def load_offsets(rows: Iterable[tuple[bytes, bytes]]) -> dict[str, int]:
    return {source.decode(errors="replace"): int.from_bytes(offset[:8]) % 2**62 for source, offset in rows}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the file's place once it is whole and on disk. A failure leaves an earlier file as it was."""
    draft = path.with_name(f"{path.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
