"""The runtime's own rows: how far a partition's input has been read, and how far its local copy has been restored."""

from typing import NamedTuple

from .frames import Format

CURSOR = Format("a partition's cursor", b"CScu", 1)
STAMP = Format("a local database's stamp", b"CSsp", 1)


class Cursor(NamedTuple):
    """The state beside this row holds every input message before `offset`, and none after."""

    topic_id: str
    offset: int


class Stamp(NamedTuple):
    """A local database holds its changelog's rows before `offset`, and held all of them at `complete_ms`."""

    cluster_id: str
    topic_id: str
    offset: int
    complete_ms: int


def dump_cursor(cursor: Cursor, checkpoint: int = 0) -> bytes:
    return CURSOR.pack(cursor._asdict() | {"checkpoint": checkpoint})


def load_checkpoint(data: bytes) -> int:
    """The number of the checkpoint that wrote a cursor, from 1, or 0 if it has none."""
    frame = CURSOR.unpack(data)
    return frame.field("checkpoint", int) if "checkpoint" in frame.fields else 0


def load_cursor(data: bytes) -> Cursor:
    frame = CURSOR.unpack(data)
    cursor = Cursor(frame.field("topic_id", str), frame.field("offset", int))
    frame.require(0 <= cursor.offset < 2**63, "offset is out of range")
    return cursor


def dump_stamp(stamp: Stamp) -> bytes:
    return STAMP.pack(stamp._asdict())


def load_stamp(data: bytes) -> Stamp:
    frame = STAMP.unpack(data)
    return Stamp(*(frame.field(name, kind) for name, kind in Stamp.__annotations__.items()))
