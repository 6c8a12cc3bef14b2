"""Messages that wait in the join, stored in small blocks, and each block's row of the index."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import cramjam
import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import CorruptError
from ..learning.byte_column import ByteColumn
from .frames import Format

# A label opens a whole block to read one record, and every block costs a row, so this is a compromise.
BLOCK_ENTRIES = 32
# Its payload is an LZ4 block after its size. zstd would save a third of the bytes, and take six times as long to open.
BLOCK = Format("a block of waiting messages", b"CSwb", 1)
BLOCK_INDEX = Format("the index of a block", b"CSwi", 1)
FORGOTTEN = Format("a forgotten device", b"CSwf", 1)

# The numbers of an `Entry`.
NUMBERS = np.dtype(
    [
        ("digest", "<u8"),
        ("source", "<u4"),
        ("offset", "<i8"),
        ("item", "<i4"),
        ("time_ms", "<i8"),
        ("event_ms", "<i8"),
        ("likeliest", "<u8"),
    ]
)
# A key is 0 where there is no entry, or it has no id.
INDEX_ROW = np.dtype(
    [
        ("earliest_ms", "<i8"),
        ("latest_ms", "<i8"),
        ("size_bytes", "<u4"),
        ("devices", "<u4", BLOCK_ENTRIES),
        ("ids", "<u4", BLOCK_ENTRIES),
        ("digests", "<u4", BLOCK_ENTRIES),
        ("minutes", "<u2", BLOCK_ENTRIES),
    ]
)
# An entry's numbers, and then where its body and its served bytes start and end. A block holds these byte by byte, all
# its entries' first bytes and then their second, as Parquet's byte stream split does, since high bytes seldom differ.
_FIXED = struct.Struct("<QIqiqqQIIII")
_FIXED_BYTES = BLOCK_ENTRIES * _FIXED.size
_HEAD = struct.Struct("<BI")  # The number of entries, and the size of the JSON that holds their texts.
_lz4: Any = vars(cramjam)["lz4"]  # Its stubs declare no submodules.
_TEXT_TYPES = frozenset((str, type(None)))
# Each of a record's likeliest classes is its probability, in steps, and then its number in the partition.
_LIKELIEST, _STEPS, _CLASS_BITS, _PAIR_BITS = 3, 8191, 8, 21


class Entry(NamedTuple):
    """A record as it was served, or a label that waits for its record."""

    device: str
    id: str | None
    predicted: str | None  # The class that was answered.
    body: bytes  # A record's JSON, or a label's bytes.
    served: bytes | int  # What the models need to learn it as it was predicted. Until then, its row in the batch.
    digest: int  # Of its device, id, features and time field.
    source: int  # A hash of its input partition, within which `offset` and `item` give its order.
    offset: int
    item: int
    time_ms: int  # Waits run on this: Kafka's timestamp, kept between its source's watermark and the present.
    event_ms: int  # Spans select on this: its time field, or else Kafka's timestamp.
    likeliest: int = 0  # Its prediction's likeliest classes, from `pack_likeliest`. 0 where there was none.


@dataclass(slots=True)
class Entries:
    """Entries as columns."""

    devices: list[str] = field(default_factory=list)
    ids: list[str | None] = field(default_factory=list)
    predicted: list[str | None] = field(default_factory=list)
    bodies: ByteColumn = field(default_factory=ByteColumn.of)
    served: ByteColumn = field(default_factory=ByteColumn.of)  # Empty for one that has yet to be served.
    rows: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # Of those in their batch, else -1.
    numbers: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, NUMBERS))

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        columns = [list(column) for column in itertools.islice(zip(*entries, strict=True), 5)] or [[] for _ in range(5)]
        devices, ids, predicted, bodies, served = columns
        rows = np.array([each if isinstance(each, int) else -1 for each in served], np.int64)
        served = ByteColumn.of(b"" if isinstance(each, int) else each for each in served)
        numbers = np.array([entry[5:] for entry in entries], NUMBERS)
        return cls(devices, ids, predicted, ByteColumn.of(bodies), served, rows, numbers)

    def __len__(self) -> int:
        return len(self.devices)

    def __getitem__(self, at: int) -> Entry:
        served = self.served[at] if (row := self.rows.item(at)) < 0 else row
        return Entry(
            self.devices[at], self.ids[at], self.predicted[at], self.bodies[at], served, *self.numbers.item(at)
        )

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def part(self, start: int, end: int) -> "Entries":
        texts = self.devices[start:end], self.ids[start:end], self.predicted[start:end]
        arrays = self.rows[start:end].copy(), self.numbers[start:end].copy()
        return Entries(*texts, self.bodies.part(start, end), self.served.part(start, end), *arrays)

    def extend(self, more: "Entries") -> None:
        self.devices += more.devices
        self.ids += more.ids
        self.predicted += more.predicted
        self.bodies = ByteColumn.joined((self.bodies, more.bodies))
        self.served = ByteColumn.joined((self.served, more.served))
        self.rows = np.concatenate((self.rows, more.rows))
        self.numbers = np.frombuffer(bytearray().join((self.numbers.data, more.numbers.data)), NUMBERS)


BLANK = Entry("", None, None, b"", b"", 0, 0, 0, 0, 0, 0)  # Stands where an entry has been removed.


def pack_likeliest(probabilities: NDArray[np.float32]) -> NDArray[np.int64]:
    """For each row of [record, class], its three likeliest classes and their probabilities, as one number."""
    pairs = (probabilities * _STEPS + 0.5).astype(np.int64) << _CLASS_BITS | np.arange(probabilities.shape[1])
    if pairs.shape[1] > _LIKELIEST:
        pairs = np.partition(pairs, -_LIKELIEST, axis=1)[:, -_LIKELIEST:]
    return pairs @ (1 << _PAIR_BITS * np.arange(pairs.shape[1]))


def unpack_likeliest(packed: int) -> dict[int, float]:
    """The probability of each class, by its number."""
    pairs = ((packed >> _PAIR_BITS * rank) % (1 << _PAIR_BITS) for rank in range(_LIKELIEST))
    return {pair % (1 << _CLASS_BITS): round(steps / _STEPS, 4) for pair in pairs if (steps := pair >> _CLASS_BITS)}


def renumber_likeliest(packed: int, numbers: Sequence[int]) -> int:
    """`numbers` has each class's new number, or -1 if it has none."""
    pairs = (divmod((packed >> _PAIR_BITS * rank) % (1 << _PAIR_BITS), 1 << _CLASS_BITS) for rank in range(_LIKELIEST))
    kept = (steps << _CLASS_BITS | numbers[old] for steps, old in pairs if old < len(numbers) and numbers[old] >= 0)
    return sum(pair << _PAIR_BITS * rank for rank, pair in enumerate(kept))


def dump_blocks(entries: Entries, count: int | None = None) -> list[bytes]:
    """A row for each BLOCK_ENTRIES of the first `count` entries, which have all been served.

    It holds their texts, their fixed parts, their bodies and their served bytes.
    """
    count, rows = len(entries) if count is None else count, []
    bodies, served, starts = entries.bodies, entries.served, np.arange(0, count, BLOCK_ENTRIES)
    edges = np.minimum(starts[:, None] + np.arange(BLOCK_ENTRIES + 1), count)
    own, other = bodies.bounds[edges], served.bounds[edges]
    spans = np.hstack([each[:, ::BLOCK_ENTRIES] for each in (edges, own, other)]).tolist()
    fixed = _fixed_parts(entries.numbers[:count], own - own[:, :1], other - other[:, :1] + own[:, -1:] - own[:, :1])
    for block_fixed, (start, end, body_start, body_end, served_start, served_end) in zip(fixed, spans, strict=True):
        texts = orjson.dumps((entries.devices[start:end], entries.ids[start:end], entries.predicted[start:end]))
        head = _HEAD.pack(end - start, len(texts)), texts, block_fixed.data
        parts = *head, bodies.data[body_start:body_end], served.data[served_start:served_end]
        rows.append(BLOCK.seal(bytes(_lz4.compress_block(b"".join(parts)))))
    return rows


def _fixed_parts(numbers: NDArray[np.void], bodies: NDArray[np.int64], served: NDArray[np.int64]) -> NDArray[np.uint8]:
    """[block, byte, entry], from the entries' numbers and, for each block, the bounds of their bytes within it."""
    fixed = np.zeros((len(bodies) * BLOCK_ENTRIES, _FIXED.size), np.uint8)
    fixed[: len(numbers), : NUMBERS.itemsize] = np.frombuffer(numbers.data, np.uint8).reshape(-1, NUMBERS.itemsize)
    for at, bounds in enumerate((bodies[:, :-1], bodies[:, 1:], served[:, :-1], served[:, 1:]), NUMBERS.itemsize // 4):
        fixed.view("<u4")[:, at] = bounds.ravel()
    return fixed.reshape(-1, BLOCK_ENTRIES, _FIXED.size).transpose(0, 2, 1).copy()


class Block:
    """An opened block. Most are opened for one entry, so each is decoded and checked only when it is asked for."""

    __slots__ = ("_count", "_data", "_fixed_at", "_texts")

    def __init__(self, row: bytes) -> None:
        packed = BLOCK.open(row)
        try:
            if int.from_bytes(packed[:4], "little") > BLOCK.most_bytes:
                raise ValueError("it is too large")
            self._data = data = bytes(_lz4.decompress_block(packed))
            self._count, text_bytes = _HEAD.unpack_from(data)
            self._fixed_at = _HEAD.size + text_bytes
            devices, ids, predicted = self._texts = orjson.loads(data[_HEAD.size : self._fixed_at])
        except (TypeError, ValueError, struct.error, vars(cramjam)["DecompressionError"]) as error:
            raise CorruptError(f"{BLOCK.name} is corrupt: {error}") from None
        if not (
            type(devices) is type(ids) is type(predicted) is list
            and len(devices) == len(ids) == len(predicted) == self._count <= BLOCK_ENTRIES
            and self._fixed_at + _FIXED_BYTES <= len(data)
        ):
            raise CorruptError(f"{BLOCK.name} is corrupt: its parts do not match")

    def __getitem__(self, at: int) -> Entry:
        (devices, ids, predicted), data = self._texts, self._data
        if at >= self._count or type(devices[at]) is not str or not {type(ids[at]), type(predicted[at])} <= _TEXT_TYPES:
            raise CorruptError(f"{BLOCK.name} is corrupt: it has no entry {at}")
        base = self._fixed_at + _FIXED_BYTES
        *numbers, start, end, served_start, served_end = _FIXED.unpack(data[self._fixed_at + at : base : BLOCK_ENTRIES])
        body, served = data[base + start : base + end], data[base + served_start : base + served_end]
        return Entry(devices[at], ids[at], predicted[at], body, served, *numbers)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(self._count))


def dump_index(rows: NDArray[np.void]) -> list[bytes]:
    return list(map(BLOCK_INDEX.seal, rows.view(f"V{INDEX_ROW.itemsize}").tolist()))


def load_index(rows: Sequence[bytes]) -> NDArray[np.void]:
    payloads = list(map(BLOCK_INDEX.open, rows))
    if {*map(len, payloads)} - {INDEX_ROW.itemsize}:
        raise CorruptError(f"{BLOCK_INDEX.name} is corrupt: its size is wrong")
    return np.frombuffer(b"".join(payloads), INDEX_ROW)


def dump_forgotten(device: str, place: int) -> bytes:
    """A device whose entries before `place` have yet to be scrubbed."""
    return FORGOTTEN.pack({"device": device, "place": place})


def load_forgotten(row: bytes) -> tuple[str, int]:
    frame = FORGOTTEN.unpack(row)
    frame.require(0 <= frame.field("place", int) < 2**56, "its place is out of range")
    return frame.field("device", str), frame.fields["place"]
