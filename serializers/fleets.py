"""What a library `Fleet` saves in front of its backtest's rows."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import CorruptError
from .frames import Format

FLEET_FILE = Format("a saved fleet", b"CSfl", 1, most_bytes=8 << 20)
_LENGTH = struct.Struct("<I")


class Ledger(NamedTuple):
    messages: int  # Sent so far, and so the next one's offset.
    labels: list[str | int | float | bool]  # As the caller gave them; the stages know only their text.
    asked: dict[int, int]  # From the digest of an unlabelled record to its offset, oldest first.


def write_ledger(file: BinaryIO, ledger: Ledger) -> None:
    asked = np.array(list(ledger.asked.items()), np.uint64).reshape(-1, 2)
    frame = FLEET_FILE.pack({"messages": ledger.messages, "labels": ledger.labels}, asked=asked)
    file.write(_LENGTH.pack(len(frame)) + frame)


def read_ledger(file: BinaryIO) -> Ledger:
    if (size := int.from_bytes(file.read(_LENGTH.size), "little")) > FLEET_FILE.most_bytes:
        raise CorruptError("this is not a saved fleet")
    frame = FLEET_FILE.unpack(file.read(size))
    messages, labels = frame.field("messages", int), frame.field("labels", list)
    frame.require(messages >= 0, "its count of messages is negative")
    frame.require(all(isinstance(label, str | int | float) for label in labels), "a label is of no known type")
    return Ledger(messages, labels, dict(frame.array("asked", np.uint64, None, 2).tolist()))
