"""CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import clevercsv

from ...errors import quoted
from . import cells
from .lines import MAX_LINE_CHARACTERS, FileError, Lines
from .options import FileOptions
from .survey import Spellings, Survey
from .table import Column, Row, Table, folded

MAX_ROWS_ABOVE_HEADER = 100
_SAMPLE_CHARACTERS, _BLOCK_CHARACTERS = 20_000, 500_000
_PADDED_QUOTE = re.compile(r'" +')
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_NUMBER_READERS = {"point": cells.as_point_number, "comma": cells.as_comma_number}

_Record = tuple[int, str, list[str]]  # First line, text as written, cells.


class DelimitedTable(Table):
    """Opening one reads the file through, so a broken file is refused before any row of it is used."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        lines = Lines(path, options.encoding)
        self._separator = _separator(lines, options.separators)
        self._header_line, self.heading, self._header = _header(_records(lines, self._separator), options, path)
        names = [cells.tidy(cell) for cell in self._header]
        while not names[-1]:
            names.pop()
        for name, count in Counter(filter(None, names)).most_common(1):
            if count > 1:
                raise FileError(path, self._header_line, f"{count} columns are called {quoted(name)}")
        super().__init__(lines, names, options, "label")
        self.notes += [f"column {place + 1} has no name, and is left out" for place, n in enumerate(names) if not n]
        self.columns = [Column(name) for name in names]
        self._readers: list[Callable[[str], cells.Cell]] = [cells.as_text] * len(names)
        for place in (self.device, self.id, self.time, self.label):
            if place is not None:
                self._readers[place] = cells.as_label if place == self.label else cells.as_name
        self._survey(options)

    def rows(self) -> Iterator[Row]:
        for line, text, written in self._body():
            yield Row(line, text, [read(cell) for read, cell in zip(self._readers, written, strict=False)])

    def _body(self) -> Iterator[_Record]:
        width = len(self.columns)
        for line, text, written in _records(self.lines, self._separator):
            if line <= self._header_line or written == self._header:  # Files joined end to end repeat their header.
                continue
            if len(written) != width and (len(written) < width or "".join(written[width:]).strip()):
                cause = f"{len(written)} cells, but the header on line {self._header_line} names {width} columns"
                raise FileError(self.path, line, cause)
            yield line, text, written

    def _survey(self, options: FileOptions) -> None:
        codes = self.matching(options.text)
        surveys = {place: Survey(self.path, self.columns[place].name) for place in self.features if place not in codes}
        named = [place for place in (self.device, self.label, *self.features) if place is not None]
        spellings = {place: Spellings(self.columns[place].name, self._readers[place]) for place in named}
        first, last, totals = None, None, 0
        for block in _blocks(self._body()):
            lines, _, rows = zip(*block, strict=True)
            by_column, first, last = list(zip(*rows, strict=False)), first or block[0], block[-1]
            totals += sum(map(bool, map(_TOTAL.fullmatch, by_column[0])))
            for place, survey in [*surveys.items(), *spellings.items()]:
                survey.add(lines, by_column[place])
        numeric = {place: survey for place, survey in surveys.items() if survey.numeric}
        if last and last is not first and totals == 1 and _TOTAL.fullmatch(last[2][0]):
            raise FileError(self.path, last[0], "this looks like a row of totals, not a record; remove it")
        if first and self._holds_units(first[2], list(numeric)):
            raise FileError(self.path, first[0], "this looks like a row of units, not a record; remove it")
        marks_in_file = {mark for survey in numeric.values() for mark in survey.marks}
        for place, survey in numeric.items():
            self.columns[place] = Column(self.columns[place].name, numeric=True)
            self._readers[place] = _NUMBER_READERS[survey.decimal(options.decimal, marks_in_file)]
            self.notes += filter(None, [survey.note()])
        self.notes += [each.note for place, each in spellings.items() if each.note and place not in numeric]

    def _holds_units(self, written: list[str], numeric: list[int]) -> bool:
        forms = {cells.form_of(written[place]) for place in numeric}
        return forms - {"missing"} == {"text"} and (self.label is None or not written[self.label].strip())


def _separator(lines: Lines, separators: tuple[str, ...]) -> str:
    sample = "".join(line[:_SAMPLE_CHARACTERS] for line in islice(lines, 2 * MAX_ROWS_ABOVE_HEADER))
    dialect = clevercsv.Detector().detect(sample[:_SAMPLE_CHARACTERS].replace("\0", ""), delimiters=list(separators))
    return dialect.delimiter if dialect and dialect.delimiter in separators else separators[0]


def _records(lines: Lines, separator: str) -> Iterator[_Record]:
    """Every row that is not blank."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    try:
        for written in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            text = "".join(taken)
            if len(taken) > 1:  # A stray quote would swallow the rows below. Strict reading sees it, but bars padding.
                next(
                    csv.reader([_PADDED_QUOTE.sub('"', text)], delimiter=separator, skipinitialspace=True, strict=True)
                )
            if any(map(str.strip, written)):
                yield lines.number - len(taken) + 1, text, written
            taken.clear()
    except csv.Error as error:
        raise FileError(lines.path, lines.number - len(taken) + 1, f"a quote is not closed ({error})") from None


def _header(records: Iterator[_Record], options: FileOptions, path: Path) -> _Record:
    """The first row to name the label or else the device; failing that, the first too full to be a title."""
    if not (head := list(islice(records, MAX_ROWS_ABOVE_HEADER + 1))):
        raise FileError(path, None, "the file is empty")
    names = {line: [folded(cell) for cell in written if cell.strip()] for line, _, written in head}
    widest = max(map(len, names.values()))
    label, device = folded(options.label or "label"), folded(options.device or "device")

    def likeness(record: _Record) -> tuple[bool, ...]:
        found = names[record[0]]
        return 2 * len(found) > widest, label in found, device in found

    return max(head, key=likeness)


def _blocks(records: Iterator[_Record]) -> Iterator[list[_Record]]:
    block, characters = list[_Record](), 0
    for record in records:
        block.append(record)
        if (characters := characters + len(record[1])) > _BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block
