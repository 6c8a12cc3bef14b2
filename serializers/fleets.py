"""What a library `Fleet` saves at the front of its snapshot."""

from typing import NamedTuple

import numpy as np

from .frames import Format

FLEET_FILE = Format("a saved fleet", b"CSfl", 1, most_bytes=8 << 20)


class Ledger(NamedTuple):
    messages: int  # Sent so far, and so the next one's offset.
    labels: list[str | int | float | bool]  # As the caller gave them; the stages know only their text.
    asked: dict[int, int]  # From the digest of an unlabelled record to its offset, oldest first.


def dump_ledger(ledger: Ledger) -> bytes:
    asked = np.array(list(ledger.asked.items()), np.uint64).reshape(-1, 2)
    return FLEET_FILE.pack({"messages": ledger.messages, "labels": ledger.labels}, asked=asked)


def load_ledger(data: bytes) -> Ledger:
    frame = FLEET_FILE.unpack(data)
    messages, labels = frame.field("messages", int), frame.field("labels", list)
    frame.require(messages >= 0, "its count of messages is negative")
    frame.require(all(isinstance(label, str | int | float) for label in labels), "a label is of no known type")
    return Ledger(messages, labels, dict(frame.array("asked", np.uint64, None, 2).tolist()))
