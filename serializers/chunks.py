"""A balanced chunk on the training topic: JSON, so that a user's own trainer can read it."""

import base64
from typing import Any

import numpy as np
import orjson

from ..errors import CorruptError, NewerVersionError, RefusedError
from ..learning.features.columns import encode
from ..learning.history.derived import is_whole
from ..learning.iusds.chunker import CARRY_ROWS, MAX_CHUNK_ROWS, Chunk, ChunkRow
from ..learning.iusds.training_set import MAX_CHUNK_CLASSES, Piece
from ..learning.iusds.weighted_sample import MAX_ROW_WEIGHT, sample_of
from .messages import MAX_TEXT_CHARACTERS

VERSION = 1
_MAX_ROWS = MAX_CHUNK_ROWS + MAX_CHUNK_CLASSES * CARRY_ROWS


def chunk_id(chunk: Chunk) -> str:
    """The partition of the examples topic, which has only one, and the chunk's number in it."""
    return f"0-{chunk.number}"


def dump_chunk(chunk: Chunk) -> bytes:
    listed = {record.serial for records in (chunk.records, chunk.held_out) for record in records}
    extra = [record for record in chunk.sample if record.serial not in listed]
    return orjson.dumps(
        {
            "version": VERSION,
            "id": chunk_id(chunk),
            "rows": list(map(_dump_row, chunk.records)),
            "stands_for": chunk.stands_for,
            "removed": chunk.removed,
            "held_out": list(map(_dump_row, chunk.held_out)),
            "extra": list(map(_dump_row, extra)),
            "counted": chunk.counted,
            "retracted": chunk.retracted,
        }
    )


def _dump_row(record: ChunkRow) -> dict[str, Any]:
    row = {"features": record.features, "label": record.label, "serial": record.serial}
    if record.weight:
        row["weight"], row["derived"] = record.weight, base64.b64encode(record.derived).decode()
    return row


def load_chunk(data: bytes) -> tuple[Piece, Piece]:
    """Its balanced rows with those held out, and its weighted sample, which may have no rows."""
    try:
        chunk = orjson.loads(data)
        _require(is_count(chunk["version"]), "its version is not a number")
        if chunk["version"] > VERSION:
            raise NewerVersionError(f"a chunk has version {chunk['version']}, and this release reads up to {VERSION}")
        rows, stands_for = [*chunk["rows"], *chunk["held_out"]], chunk["stands_for"]
        balanced, rows = len(rows), [*rows, *chunk.get("extra", ())]
        _require(are_class_counts(stands_for), "stands_for is not a count for each class")
        _require(balanced > 0 and len(rows) <= _MAX_ROWS, "it has no rows, or too many")
        serials, places = [row["serial"] for row in rows], {label: place for place, label in enumerate(stands_for)}
        _require(all(map(is_count, serials)) and len(set(serials)) == len(rows), "its serials are not distinct counts")
        counted, retracted = chunk.get("counted", [0, 0]), chunk.get("retracted", {})
        _require(is_span(counted) and are_retractions(retracted), "counted or retracted holds no serials")
        weights, derived = (
            [row.get("weight", 0) for row in rows],
            [base64.b64decode(row.get("derived", "")) for row in rows],
        )
        _require(all(0 <= weight <= MAX_ROW_WEIGHT for weight in weights), "a weight is out of range")
        _require(all(map(is_whole, filter(None, derived))), "a row's derived features are not whole")
        whole = Piece(
            encode(row["features"] for row in rows),
            np.array(serials, np.int64),
            np.array([places[row["label"]] for row in rows], np.int32),
            np.arange(len(rows)) >= len(chunk["rows"]),
            np.array(weights, np.float64),
            derived,
            stands_for,
            (counted[0], counted[1]),
            retracted,
        )
    except (AttributeError, KeyError, TypeError, ValueError, RefusedError) as error:
        raise CorruptError(f"a chunk is corrupt: {error!r:.200}") from None
    sample = sample_of(whole, [row["features"] for row in rows])
    return whole.take(np.arange(balanced))._replace(weights=np.zeros(balanced), derived=[b""] * balanced), sample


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
