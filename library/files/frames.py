"""Data frames: those of pandas, and any that speak Arrow, such as those of Polars and pyarrow."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .cells import typed_cell
from .grid import GridTable, Line
from .options import FileOptions

_BATCH_ROWS = 2000


class Frame(NamedTuple):
    names: list[str]
    categorical: list[int]  # Places of the columns whose values are codes.
    size: int
    rows: Callable[[], Iterator[tuple[Any, ...]]]


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns") and (hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__"))


def read_frame(data: Any) -> Frame:
    """The columns and rows of a data frame. An index that has a name counts as a column."""
    if hasattr(data, "iloc"):
        if levels := [name for name in data.index.names if name is not None and name not in data.columns]:
            data = data.reset_index(levels)
        categorical = [place for place, kind in enumerate(data.dtypes) if kind.name == "category"]
        return Frame(list(map(str, data.columns)), categorical, len(data), lambda: data.itertuples(False, None))
    import pyarrow as pa

    from .arrow import categorical_columns, rows_of

    table = pa.table(data)
    return Frame(
        table.schema.names,
        categorical_columns(table.schema),
        len(table),
        lambda: (row for batch in table.to_batches(_BATCH_ROWS) for row in rows_of(batch)),
    )


class FrameTable(GridTable):
    """A data frame as a table. A row's line is its number, from 1."""

    typed = declares_text = True

    def __init__(self, data: Any, name: str, options: FileOptions) -> None:
        self._frame = read_frame(data)
        super().__init__(Path(name), Line(0, "", self._frame.names), options, self._frame.categorical)

    def _lines(self) -> Iterator[Line]:
        for number, row in enumerate(self._frame.rows(), 1):
            if (cells := list(map(typed_cell, row))).count("") < len(cells):
                yield Line(number, "", cells)
