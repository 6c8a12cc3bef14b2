"""A column of byte strings in one buffer, laid out as Arrow's binary type is."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from .compiled.arrays import Indices


class ByteColumn:
    """Item i is `data[bounds[i] : bounds[i + 1]]`. A batch's items go from stage to stage without being objects."""

    __slots__ = ("bounds", "data")

    def __init__(self, data: bytes, sizes: Indices) -> None:
        self.data, self.bounds = data, np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(sizes, out=self.bounds[1:])

    @classmethod
    def of(cls, items: Iterable[bytes] = ()) -> Self:
        items = list(items)
        return cls(b"".join(items), np.fromiter(map(len, items), np.int64, len(items)))

    @classmethod
    def joined(cls, columns: Sequence[Self]) -> Self:
        if len(filled := list(filter(None, columns))) < 2:
            return filled[0] if filled else cls.of()
        return cls(b"".join([each.data for each in filled]), np.concatenate([each.sizes for each in filled]))

    @property
    def sizes(self) -> Indices:
        return self.bounds[1:] - self.bounds[:-1]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, at: int) -> bytes:
        """`at` is not negative."""
        return self.data[self.bounds.item(at) : self.bounds.item(at + 1)]

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[start:end] for start, end in itertools.pairwise(self.bounds.tolist()))

    def part(self, start: int, end: int) -> "ByteColumn":
        return ByteColumn(self.data[self.bounds[start] : self.bounds[end]], self.sizes[start:end])

    def select(self, rows: Indices) -> "ByteColumn":
        """The items in these ascending rows. If all the others are empty, no bytes are copied."""
        if (sizes := self.sizes[rows]).sum() == len(self.data):
            return ByteColumn(self.data, sizes)
        return ByteColumn.of(map(self.__getitem__, rows.tolist()))

    def filled(self, rows: Indices, items: "ByteColumn") -> "ByteColumn":
        """With these items in these ascending rows. Every item from the first of them on must be empty."""
        sizes = self.sizes
        sizes[rows] = items.sizes
        return ByteColumn(self.data + items.data, sizes)
