"""All the rows of a backtest, as a file."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from ..errors import CorruptError
from .frames import Format, Frame

SAVED = Format("a saved fleet", b"CSsv", 1)
_LENGTH = struct.Struct("<I")


def write_backtest(file: BinaryIO, fields: dict[str, Any], rows: Iterable[tuple[str, bytes, bytes]]) -> None:
    """A frame of `fields`, a frame for each row, and an empty one, so that a file cut short is noticed."""

    def write(frame: bytes) -> None:
        file.write(_LENGTH.pack(len(frame)) + frame)

    write(SAVED.pack(fields))
    for table, key, value in rows:
        write(SAVED.pack({"table": table}, key=np.frombuffer(key, np.uint8), value=np.frombuffer(value, np.uint8)))
    write(SAVED.pack({}))


def read_backtest(file: BinaryIO) -> tuple[Frame, Iterator[tuple[str, bytes, bytes]]]:
    def read() -> Frame:
        if (size := int.from_bytes(file.read(_LENGTH.size), "little")) > SAVED.most_bytes:
            raise CorruptError(f"{SAVED.name} is corrupt, or this is another kind of file")
        return SAVED.unpack(file.read(size))

    def rows() -> Iterator[tuple[str, bytes, bytes]]:
        while (frame := read()).fields:
            key, value = (frame.array(name, np.uint8, None).tobytes() for name in ("key", "value"))
            yield frame.field("table", str), key, value

    return read(), rows()
