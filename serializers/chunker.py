"""The chunker's state: a small head, and runs of records that are stored apart so that most are not rewritten."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import CorruptError, RefusedError
from ..learning.features.columns import encode
from ..learning.iusds.chunker import Chunker, ChunkRow
from .chunks import are_class_counts, are_retractions, is_count
from .revised import RevisedFormat
from .training_set import read_sample, sample_arrays

HEAD = RevisedFormat("the chunker's state", b"CSCH", 2)
RECORDS = RevisedFormat("a run of the chunker's records", b"CSCR", 2, compressed=True, most_bytes=8 << 20)


def dump_head(chunker: Chunker) -> bytes:
    names = "seen", "chunks", "capacity", "opened_ms", "stands_for", "first_serial", "next_serial", "retracted"
    return HEAD.pack({name: getattr(chunker, name) for name in names})


def dump_records(records: Sequence[ChunkRow]) -> bytes:
    serials, labels, features, sizes, weights, derived = zip(*records, strict=True)
    return RECORDS.pack(
        {"labels": labels, "features": features},
        serials=np.array(serials, np.int64),
        sizes=np.array(sizes, np.int32),
        **sample_arrays(weights, derived),
    )


def load_chunker(head: bytes, fresh: Iterable[bytes], carry: Iterable[bytes]) -> Chunker:
    """`fresh` is the open chunk's runs, in order; `carry` has one run for each class."""
    frame = HEAD.unpack(head)
    counts = {name: frame.field(name, int) for name in ("seen", "chunks", "capacity", "first_serial", "next_serial")}
    stands_for, retracted = frame.field("stands_for", dict), frame.field("retracted", dict)
    valid = all(map(is_count, counts.values())) and are_class_counts(stands_for) and are_retractions(retracted)
    frame.require(valid, "a count is out of range")
    records = [record for run in fresh for record in _load_records(run)]
    frame.require(all(record.label in stands_for for record in records), "a record's class is not counted")
    pools = {pool[0].label: pool for pool in map(_load_records, carry)}
    frame.require(all(each.label == label for label in pools for each in pools[label]), "carried classes are mixed")
    opened_ms = frame.field("opened_ms", int)
    return Chunker(
        **counts, opened_ms=opened_ms, stands_for=Counter(stands_for), fresh=records, carry=pools, retracted=retracted
    )


def _load_records(data: bytes) -> list[ChunkRow]:
    frame = RECORDS.unpack(data)
    labels, features = frame.texts("labels"), frame.field("features", list)
    frame.require(0 < len(labels) == len(features) and {*map(type, features)} == {dict}, "it holds no records")
    serials, sizes = frame.array("serials", np.int64, len(labels), least=0), frame.array("sizes", np.int32, len(labels))
    try:
        encode(features)
    except RefusedError as error:
        raise CorruptError(f"{RECORDS.name} is corrupt: {error}") from None
    weights, derived = read_sample(frame, len(labels))
    return list(map(ChunkRow, serials.tolist(), labels, features, sizes.tolist(), weights.tolist(), derived))
