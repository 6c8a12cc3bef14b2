"""Parquet, and the data frames that speak Arrow, by pyarrow."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import quoted
from .cells import typed_cell
from .grid import GridTable, Line
from .lines import FileError, check_is_file
from .options import FileOptions

_BATCH_CELLS = 200_000


class ParquetTable(GridTable):
    """A Parquet file, read in batches. A row's line is its number, from 1."""

    typed = declares_text = True

    def __init__(self, path: Path, options: FileOptions) -> None:
        check_is_file(path)
        with _explained(path):
            self._file = pq.ParquetFile(path)
            schema, self._last_number = self._file.schema_arrow, 0
        super().__init__(path, Line(0, "", schema.names), options, categorical_columns(schema))

    @property
    def share_read(self) -> float:
        return self._last_number / max(1, self._file.metadata.num_rows)

    def _batches(self) -> Iterator[Any]:
        return self._file.iter_batches(1 + _BATCH_CELLS // (1 + len(self.columns)), use_threads=False)

    def _lines(self) -> Iterator[Line]:
        with _explained(self.path):
            rows = (row for batch in self._batches() for row in rows_of(batch))
            for self._last_number, row in enumerate(rows, 1):
                if (cells := list(map(typed_cell, row))).count("") < len(cells):
                    yield Line(self._last_number, "", cells)

    def write_rows(self, lines: Sequence[int], file: BinaryIO) -> None:
        """These rows, in order, as Parquet with the same columns and types."""
        wanted, first = set(lines), 1
        with pq.ParquetWriter(file, self._file.schema_arrow) as writer:
            for batch in self._batches():
                writer.write(batch.filter(pa.array([line in wanted for line in range(first, first + len(batch))])))
                first += len(batch)


def categorical_columns(schema: Any) -> list[int]:
    return [place for place, field in enumerate(schema) if pa.types.is_dictionary(field.type)]


def rows_of(batch: Any) -> Iterator[tuple[Any, ...]]:
    return zip(*(_in_microseconds(column).to_pylist(maps_as_pydicts="lossy") for column in batch.columns), strict=True)


def _in_microseconds(column: Any) -> Any:
    """Round nanosecond times down, since Python's own types hold nothing finer."""
    if getattr(kind := column.type, "unit", None) != "ns":
        return column
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    return column.cast(pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us"), safe=False)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise FileError(path, None, f"not Parquet that can be read: {quoted(str(error))}") from None
