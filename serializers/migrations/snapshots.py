"""Saved fleets, whose frames became those of a snapshot one for one."""

import numpy as np

from ..frames import Format, read_frame, write_frame

SAVED_1 = Format("a saved fleet", b"CSsv", 1)


def upgrade_frame(payload: bytes) -> bytes:
    """Version 1 has a header, a frame for each row, and an empty frame at its end."""
    frame = read_frame(SAVED_1.name, payload)
    if "table" in frame.fields:
        key, value = (frame.array(name, np.uint8, None) for name in ("key", "value"))
        sizes = np.array([[len(key), len(value)]], np.uint32)
        return write_frame(frame.fields, sizes=sizes, data=np.concatenate((key, value)))
    if not frame.fields:
        return payload
    settings = {name: text for name, _, text in (line.partition("=") for line in frame.texts("settings"))}
    frame.require(len(numbers := frame.field("numbers", list)) > 1, "its counts are missing")
    origin = {"cluster_id": "", "name": "", "time_ms": 0, "release": [0, 1]}
    return write_frame({"partitions": numbers[0], "settings": settings, "counts": numbers[1:]} | origin)
