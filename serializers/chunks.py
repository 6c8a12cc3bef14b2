"""A balanced chunk on the training topic: JSON, so that a user's own trainer can read it."""

from typing import Any

import numpy as np
import orjson

from ..errors import CorruptError, NewerVersionError, RefusedError
from ..learning.features.columns import encode
from ..learning.iusds.chunker import CARRY_ROWS, MAX_CHUNK_ROWS, Chunk
from ..learning.iusds.training_set import MAX_CHUNK_CLASSES, Piece
from .messages import MAX_TEXT_CHARACTERS

VERSION = 1
_MAX_ROWS = MAX_CHUNK_ROWS + MAX_CHUNK_CLASSES * CARRY_ROWS


def chunk_id(chunk: Chunk) -> str:
    """The partition of the examples topic, which has only one, and the chunk's number in it."""
    return f"0-{chunk.number}"


def dump_chunk(chunk: Chunk) -> bytes:
    rows, held_out = (
        [{"features": record.features, "label": record.label, "serial": record.serial} for record in records]
        for records in (chunk.records, chunk.held_out)
    )
    return orjson.dumps(
        {
            "version": VERSION,
            "id": chunk_id(chunk),
            "rows": rows,
            "stands_for": chunk.stands_for,
            "removed": chunk.removed,
            "held_out": held_out,
            "counted": chunk.counted,
            "retracted": chunk.retracted,
        }
    )


def load_chunk(data: bytes) -> Piece:
    try:
        chunk = orjson.loads(data)
        _require(is_count(chunk["version"]), "its version is not a number")
        if chunk["version"] > VERSION:
            raise NewerVersionError(f"a chunk has version {chunk['version']}, and this release reads up to {VERSION}")
        rows, stands_for = [*chunk["rows"], *chunk["held_out"]], chunk["stands_for"]
        _require(are_class_counts(stands_for), "stands_for is not a count for each class")
        _require(0 < len(rows) <= _MAX_ROWS, "it has no rows, or too many")
        serials, places = [row["serial"] for row in rows], {label: place for place, label in enumerate(stands_for)}
        _require(all(map(is_count, serials)) and len(set(serials)) == len(rows), "its serials are not distinct counts")
        labels = np.array([places[row["label"]] for row in rows], np.int32)
        held_out = np.arange(len(rows)) >= len(chunk["rows"])
        counted, retracted = chunk.get("counted", [0, 0]), chunk.get("retracted", {})
        _require(is_span(counted) and are_retractions(retracted), "counted or retracted holds no serials")
        hashed, serials = encode(row["features"] for row in rows), np.array(serials, np.int64)
        return Piece(hashed, serials, labels, held_out, stands_for, (counted[0], counted[1]), retracted)
    except (AttributeError, KeyError, TypeError, RefusedError, orjson.JSONDecodeError) as error:
        raise CorruptError(f"a chunk is corrupt: {error!r:.200}") from None


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


def is_span(serials: Any) -> bool:
    return type(serials) is list and len(serials) == 2 and all(map(is_count, serials))


def are_retractions(retracted: Any) -> bool:
    return (
        type(retracted) is dict
        and all(type(serials) is list and all(map(is_count, serials)) for serials in retracted.values())
        and are_class_counts({label: len(serials) for label, serials in retracted.items()})
        and sum(map(len, retracted.values())) <= MAX_CHUNK_ROWS
    )


def are_class_counts(counts: Any) -> bool:
    return (
        type(counts) is dict
        and len(counts) <= MAX_CHUNK_CLASSES
        and all(len(label) <= MAX_TEXT_CHARACTERS and is_count(count) for label, count in counts.items())
    )


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise CorruptError(f"a chunk is corrupt: {what}")
