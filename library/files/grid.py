"""Rows of cells under a header, from any source that does not declare what its columns mean."""

import abc
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import quoted
from . import cells
from .lines import FileError
from .options import FileOptions
from .survey import Spellings, Survey, TimeSurvey
from .table import Column, Row, Table, folded

MAX_ROWS_ABOVE_HEADER = 100
_BLOCK_CELLS, _BLOCK_CHARACTERS = 100_000, 500_000
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # What pandas calls a column that has no name.


class Line(NamedTuple):
    number: int
    text: str  # As written, where the source is text.
    cells: Sequence[Any]  # Strings or, from a typed source, any of JSON's types. An empty one is "".


class GridTable(Table):
    """A table whose columns' types are inferred from their cells.

    Opening one reads it through, so a broken table is refused before any row of it is used.
    """

    def __init__(self, path: Path, header: Line, options: FileOptions, categorical: Iterable[int] = ()) -> None:
        self._header, self.heading = header, header.text
        names = [cells.tidy(cells.written(cell)) for cell in header.cells]
        names = ["" if _INDEX_NAME.fullmatch(name) else name for name in names]
        while names and not cells.written(header.cells[len(names) - 1]).strip():
            names.pop()
        for name, count in Counter(filter(None, names)).most_common(1):
            if count > 1:
                raise FileError(path, header.number, f"{count} columns are called {quoted(name)}")
        super().__init__(path, names, options, "label")
        self.notes += [f"column {place + 1} has no name, and is left out" for place, n in enumerate(names) if not n]
        self.columns = [Column(name, codes=True) for name in names]
        self._readers: list[Callable[[str], cells.Cell]] = [cells.as_text] * len(names)
        for place in (self.device, self.id, self.time, self.label):
            if place is not None:
                self._readers[place] = cells.as_label if place == self.label else cells.as_name
        self._survey(options, self.matching(options.text).union(categorical))

    @abc.abstractmethod
    def _lines(self) -> Iterator[Line]:
        """The rows that are not blank, from the start on each call."""

    def rows(self) -> Iterator[Row]:
        readers = self._readers
        if self.typed:
            readers = [functools.partial(_typed, *pair) for pair in zip(readers, self.columns, strict=True)]
        for line, text, written in self._body():
            yield Row(line, text, [read(cell) for read, cell in zip(readers, written, strict=False)], written)

    def _body(self) -> Iterator[Line]:
        width, (header_number, _, header) = len(self.columns), self._header
        for line in self._lines():
            number, _, written = line
            if number <= header_number or written == header:  # Files joined end to end repeat their header.
                continue
            if len(written) != width and (len(written) < width or "".join(map(str, written[width:])).strip()):
                cause = f"{len(written)} cells, but the header on line {header_number} names {width} columns"
                raise FileError(self.path, number, cause)
            yield line

    def _survey(self, options: FileOptions, codes: set[int]) -> None:
        surveys = {place: Survey(self.path, self.columns[place].name) for place in self.features if place not in codes}
        named = [place for place in (self.device, *self.features) if place is not None]
        spellings = {place: Spellings(self.columns[place].name, self._readers[place]) for place in named}
        times = {} if self.time is None else {self.time: TimeSurvey(self.path, self.time_format)}
        first, last, totals = None, None, 0
        for block in _blocks(self._body()):
            lines, _, rows = zip(*block, strict=True)
            by_column, first, last = list(zip(*rows, strict=False)), first or block[0], block[-1]
            totals += sum(map(_is_total, rows))
            for place, survey in [*surveys.items(), *spellings.items(), *times.items()]:
                survey.add(lines, by_column[place])
        numeric = {place: survey for place, survey in surveys.items() if survey.numeric}
        if last and last is not first and totals == 1 and _is_total(last.cells):
            raise FileError(self.path, last.number, "this looks like a row of totals, not a record; remove it")
        if first and self._holds_units(first.cells, list(numeric)):
            raise FileError(self.path, first.number, "this looks like a row of units, not a record; remove it")
        marks_in_file = {mark for survey in numeric.values() for mark in survey.marks}
        for place, survey in numeric.items():
            read = survey.reader(self.declares_text)
            self.columns[place] = Column(self.columns[place].name, numeric=read is cells.as_number)
            self._readers[place] = functools.partial(read, survey.decimal(options.decimal, marks_in_file))
            self.notes += filter(None, [survey.note()])
        for place in surveys.keys() - numeric.keys():
            self.columns[place] = Column(self.columns[place].name, codes=not surveys[place].holds_lists)
        self.notes += [each.note for place, each in spellings.items() if each.note and place not in numeric]
        self.read_time_ms = next((survey.reader() for survey in times.values()), self.read_time_ms)

    def _holds_units(self, written: Sequence[Any], numeric: list[int]) -> bool:
        forms = {cells.form_of(str(written[place]))[0] for place in numeric}
        label, device = (at is not None and bool(str(written[at]).strip()) for at in (self.label, self.device))
        if forms == {"missing"}:  # Dashes, for numbers that have no unit.
            return self.device is not None and not (label or device)
        return forms - {"missing"} == {"text"} and not label


def find_header(lines: Iterator[Line], options: FileOptions) -> Line | None:
    """The first row to name the label or else the device; failing that, the first too full to be a title."""
    if not (head := list(islice(lines, MAX_ROWS_ABOVE_HEADER + 1))):
        return None
    widest = max(len(names_in(line)) for line in head)
    return max(head, key=lambda line: (2 * len(names_in(line)) > widest, *roles_in(line, options)))


def names_in(line: Line) -> list[str]:
    return [name for cell in line.cells if (name := folded(str(cell)))]


def roles_in(line: Line, options: FileOptions) -> tuple[bool, bool]:
    """Whether it names the label, and the device."""
    names = names_in(line)
    return folded(options.label or "label") in names, folded(options.device or "device") in names


def _typed(read: Callable[[str], cells.Cell], column: Column, cell: Any) -> cells.Cell:
    if type(cell) is str:
        return read(cell)
    if column.codes:
        return cell if type(cell) in (list, dict) and read is cells.as_text else read(cells.written(cell))
    return float(cell) if type(cell) is int and abs(cell) < 1e300 else cell


def _is_total(written: Sequence[Any]) -> bool:
    return type(first := written[0]) is str and bool(_TOTAL.fullmatch(first))


def _blocks(lines: Iterator[Line]) -> Iterator[list[Line]]:
    block, characters = list[Line](), 0
    for line in lines:
        block.append(line)
        characters += len(line.text)
        if characters > _BLOCK_CHARACTERS or len(block) * len(line.cells) > _BLOCK_CELLS:
            yield block
            block, characters = [], 0
    if block:
        yield block
