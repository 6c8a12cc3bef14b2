"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import clevercsv

from .grid import MAX_ROWS_ABOVE_HEADER, GridTable, Line, find_header, names_in, roles_in
from .lines import MAX_LINE_CHARACTERS, FileError, Lines
from .options import SEPARATORS, FileOptions

_SAMPLE_CHARACTERS = 20_000
_PADDED_QUOTE = re.compile(r'" +')
_RULE = re.compile(r"[ |+:]*[-=]{3}[-=+|: ]*\s*")  # Under the header, from a database's console or in Markdown.


class DelimitedTable(GridTable):
    """A text table, whose separator and header are detected."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        self.lines, self._skips_padding = Lines(path, options.encoding), True
        self._separator = options.separator or _detected_separator(self.lines)
        header = self._find_header(options, may_be_spaced=not options.separator)
        below = list(islice((line for line in self._lines() if line.number > header.number), MAX_ROWS_ABOVE_HEADER))
        if has_row_names := _has_row_names(header, below):
            header = header._replace(cells=["", *header.cells])
        super().__init__(path, header, options)
        if has_row_names:
            self.notes[:] = [note for note in self.notes if not note.startswith("column 1 has no name")]
            self.notes.append("each row has one cell more than the header, so its first is taken for its name")

    @property
    def share_read(self) -> float:
        return self.lines.share_read

    def _find_header(self, options: FileOptions, may_be_spaced: bool) -> Line:
        """Find the header, and settle the separator.

        Spaces separate only where nothing else does, since names and text hold them too.
        """
        if not (header := find_header(self._lines(), options)):
            raise FileError(self.lines.path, None, "the file is empty")
        if may_be_spaced and not (len(names_in(header)) > 1 and any(roles_in(header, options))):
            usual, self._separator = self._separator, " "
            spaced = _spaced_header(self._lines(), options, needs_role=len(names_in(header)) > 1)
            header, self._separator = (spaced, " ") if spaced else (header, usual)
        if self._separator == " " and header.text.count(" ") == len(header.cells) - 1:
            # Single spaces between the names: two in a row below may then be an empty cell, and not alignment.
            self._skips_padding = False
            widths = {len(line.cells) for line in islice(self._lines(), 1000) if line.number > header.number}
            self._skips_padding = widths != {len(header.cells)} or not header.cells[0]
        return header

    def _lines(self) -> Iterator[Line]:
        lines, taken = self.lines, list[str]()
        dialect = {"delimiter": self._separator, "skipinitialspace": self._skips_padding}

        def remembered() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        try:
            for written in csv.reader(remembered(), **dialect):
                text = "".join(taken)
                if len(taken) > 1:  # A stray quote swallows the rows below. Strict reading sees it, but bars padding.
                    unpadded = text if self._separator == " " else _PADDED_QUOTE.sub('"', text)
                    next(csv.reader([unpadded], **dialect, strict=True))
                if any(map(str.strip, written)) and not _RULE.fullmatch(text):
                    yield Line(lines.number - len(taken) + 1, text, written)
                taken.clear()
        except csv.Error as error:
            raise FileError(lines.path, lines.number - len(taken) + 1, f"a quote is not closed ({error})") from None


def _detected_separator(lines: Lines) -> str:
    separators = [separator for separator in SEPARATORS.values() if separator != " "]
    sample = "".join(line[:_SAMPLE_CHARACTERS] for line in islice(lines, 2 * MAX_ROWS_ABOVE_HEADER))
    dialect = clevercsv.Detector().detect(sample[:_SAMPLE_CHARACTERS].replace("\0", ""), delimiters=separators)
    return dialect.delimiter if dialect and dialect.delimiter in separators else separators[0]


def _spaced_header(lines: Iterator[Line], options: FileOptions, needs_role: bool) -> Line | None:
    try:
        header = find_header(lines, options)
    except FileError:
        return None
    if not header or len(names_in(header)) < 2 or re.search("[,;|\t]", header.text):
        return None
    return header if any(roles_in(header, options)) or not needs_role else None


def _has_row_names(header: Line, below: list[Line]) -> bool:
    """Whether each row starts with a name that has no place in the header, as R writes them."""
    if {len(line.cells) for line in below} != {len(header.cells) + 1} or not header.cells[-1].strip():
        return False
    names = {line.cells[0] for line in below}
    return len(names) == len(below) > 1 and any(line.cells[-1].strip() for line in below)
