"""Messages that wait in the join, stored in small blocks, and each block's row of the index."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import cramjam
import numpy as np
import orjson
from numpy.typing import NDArray

from ..errors import CorruptError
from .frames import Format

# A label opens a whole block to read one record, and every block costs a row, so this is a compromise.
BLOCK_ENTRIES = 32
# Its payload is an LZ4 block after its size. zstd would save a third of the bytes, and take six times as long to open.
BLOCK = Format("a block of waiting messages", b"CSwb", 1)
BLOCK_INDEX = Format("the index of a block", b"CSwi", 1)
FORGOTTEN = Format("a forgotten device", b"CSwf", 1)

# The numbers of an `Entry`, and then where its body and its served bytes are in the block.
NUMBERS = np.dtype(
    [
        ("digest", "<u8"),
        ("source", "<u4"),
        ("offset", "<i8"),
        ("item", "<i4"),
        ("time_ms", "<i8"),
        ("event_ms", "<i8"),
        ("likeliest", "<u8"),
        ("start", "<u4"),
        ("body_bytes", "<u4"),
        ("served_bytes", "<u4"),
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
_NUMBERS = struct.Struct("<QIqiqqQIII")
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
    bodies: list[bytes] = field(default_factory=list)
    served: list[bytes | int] = field(default_factory=list)
    numbers: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, NUMBERS))

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        columns = [list(column) for column in itertools.islice(zip(*entries, strict=True), 5)] or [[] for _ in range(5)]
        return cls(*columns, numbers=np.array([(*entry[5:], 0, 0, 0) for entry in entries], NUMBERS))

    def __len__(self) -> int:
        return len(self.devices)

    def __getitem__(self, at: int) -> Entry:
        texts = self.devices[at], self.ids[at], self.predicted[at]
        return Entry(*texts, self.bodies[at], self.served[at], *self.numbers.item(at)[:-3])

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def _lists(self) -> tuple[list, ...]:
        return self.devices, self.ids, self.predicted, self.bodies, self.served

    def part(self, start: int, end: int | None = None) -> "Entries":
        return Entries(*(column[start:end] for column in self._lists()), numbers=self.numbers[start:end].copy())

    def extend(self, more: "Entries") -> None:
        for column, added in zip(self._lists(), more._lists(), strict=True):
            column += added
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


def dump_blocks(entries: Entries) -> list[bytes]:
    """A row for each BLOCK_ENTRIES of the entries, which have all been served."""
    numbers, parts, rows = entries.numbers, [b""] * (2 * len(entries)), []
    parts[::2], parts[1::2] = entries.bodies, cast(list[bytes], entries.served)
    sizes = np.fromiter(map(len, parts), np.int64, len(parts))
    starts = (sizes.cumsum() - sizes)[::2]
    numbers["start"] = starts - starts[::BLOCK_ENTRIES].repeat(BLOCK_ENTRIES)[: len(starts)]
    numbers["body_bytes"], numbers["served_bytes"] = sizes[::2], sizes[1::2]
    packed = numbers.tobytes()
    for start in range(0, len(entries), BLOCK_ENTRIES):
        end = min(start + BLOCK_ENTRIES, len(entries))
        texts = orjson.dumps((entries.devices[start:end], entries.ids[start:end], entries.predicted[start:end]))
        head = _HEAD.pack(end - start, len(texts)), texts, packed[start * _NUMBERS.size : end * _NUMBERS.size]
        rows.append(BLOCK.seal(bytes(_lz4.compress_block(b"".join((*head, *parts[2 * start : 2 * end]))))))
    return rows


class Block:
    """An opened block. Most are opened for one entry, so each is decoded and checked only when it is asked for."""

    __slots__ = ("_count", "_data", "_numbers_at", "_texts")

    def __init__(self, row: bytes) -> None:
        packed = BLOCK.open(row)
        try:
            if int.from_bytes(packed[:4], "little") > BLOCK.most_bytes:
                raise ValueError("it is too large")
            self._data = data = bytes(_lz4.decompress_block(packed))
            self._count, text_bytes = _HEAD.unpack_from(data)
            self._numbers_at = _HEAD.size + text_bytes
            devices, ids, predicted = self._texts = orjson.loads(data[_HEAD.size : self._numbers_at])
        except (TypeError, ValueError, struct.error, vars(cramjam)["DecompressionError"]) as error:
            raise CorruptError(f"{BLOCK.name} is corrupt: {error}") from None
        if not (
            type(devices) is type(ids) is type(predicted) is list
            and len(devices) == len(ids) == len(predicted) == self._count <= BLOCK_ENTRIES
            and self._numbers_at + self._count * _NUMBERS.size <= len(data)
        ):
            raise CorruptError(f"{BLOCK.name} is corrupt: its parts do not match")

    def __getitem__(self, at: int) -> Entry:
        (devices, ids, predicted), data = self._texts, self._data
        if at >= self._count or type(devices[at]) is not str or not {type(ids[at]), type(predicted[at])} <= _TEXT_TYPES:
            raise CorruptError(f"{BLOCK.name} is corrupt: it has no entry {at}")
        *numbers, start, body_bytes, served_bytes = _NUMBERS.unpack_from(data, self._numbers_at + at * _NUMBERS.size)
        start += self._numbers_at + self._count * _NUMBERS.size
        body, served = data[start : start + body_bytes], data[start + body_bytes : start + body_bytes + served_bytes]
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
