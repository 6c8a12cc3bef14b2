"""Workbooks of Excel and OpenDocument, by calamine. A sheet is held in memory."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...errors import quoted
from .cells import typed_cell
from .grid import GridTable, Line, find_header, names_in, roles_in
from .lines import FileError, check_is_file
from .options import FileOptions
from .table import folded

MAX_WORKBOOK_BYTES = 2 << 30  # When it is unpacked.
_MAX_NAMES_SHOWN = 12
_NOT_FEATURES = {"device", "id", "label", "time", "from", "to", "start", "end"}


class _Sheet(NamedTuple):
    cells: Any
    merged: list[tuple[tuple[int, int], tuple[int, int]]]  # The row and column of two corners.


class SheetTable(GridTable):
    """One sheet of a workbook."""

    typed = True

    def __init__(self, path: Path, sheet: _Sheet, header: Line, options: FileOptions) -> None:
        self._sheet, self._last_number = sheet, 0
        super().__init__(path, header, options)

    @property
    def share_read(self) -> float:
        return self._last_number / (self._sheet.cells.total_height + 1)

    def _lines(self) -> Iterator[Line]:
        for line in _lines(self._sheet):
            self._last_number = line.number
            yield line


def read_sheet(path: Path, options: FileOptions) -> SheetTable:
    with _explained(path):
        book = _open(path)
        visible = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == visible]
        if options.sheet and not (names := [n for n in book.sheet_names if folded(n) == folded(options.sheet)]):
            raise FileError(path, None, f"no sheet {quoted(options.sheet)} among {_listed(book.sheet_names)}")
        headers = {name: find_header(_lines(_load(book, name, path)), options) for name in names}
        likeness = {name: _likeness(header, options) for name, header in headers.items() if header}
        if not likeness:
            raise FileError(path, None, "the file is empty")
        name, *others = (name for name in likeness if likeness[name] == max(likeness.values()))
        if others:
            flag = "--labels-sheet" if options.only_labels else "--sheet"
            raise FileError(path, None, f"the sheets {_listed([name, *others])} are alike; choose one with {flag}")
        sheet = _load(book, name, path)
    table = SheetTable(path, sheet, headers[name] or Line(0, "", []), options)
    if len(likeness) > 1:
        table.notes.append(f"only the sheet {quoted(name)} is read")
    return table


def _open(path: Path) -> CalamineWorkbook:
    check_is_file(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise FileError(path, None, f"it unpacks to over {MAX_WORKBOOK_BYTES:,} bytes; save it as CSV")
    with path.open("rb") as file:  # By its content: many a `.xls` is a newer workbook.
        return CalamineWorkbook.from_filelike(file)


def _load(book: CalamineWorkbook, name: str, path: Path) -> _Sheet:
    knows_merged = path.suffix.lower() != ".ods"  # calamine does not read those of OpenDocument.
    cells = book.get_sheet_by_name(name, load_merged_cells=knows_merged)
    return _Sheet(cells, (knows_merged and cells.merged_cell_ranges) or [])


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in calamine is no Exception.
        raise FileError(path, None, f"not a workbook that can be read: {quoted(str(error))}") from None


def _likeness(header: Line, options: FileOptions) -> tuple[int, ...]:
    """How much a sheet looks like the table that is wanted, and not like notes, a summary, or the other table."""
    names, (label, device) = set(names_in(header)), roles_in(header, options)
    has_spans = {"from", "to"} <= names or {"start", "end"} <= names
    if options.only_labels:
        return label, has_spans, device
    named = {folded(name) for name in (options.device, options.label, options.id, options.time) if name}
    holds_records = len(names) > 1 and not has_spans and bool(names - named - _NOT_FEATURES)
    return holds_records, device + (label != options.labels_apart)


def _lines(loaded: _Sheet) -> Iterator[Line]:
    """The rows that are not blank. A cell that is merged with those below it, such as a device's name, fills them."""
    if (sheet := loaded.cells).start is None:
        return
    left, filled, merged = sheet.start[1], dict[int, tuple[int, Any]](), dict[int, list[tuple[int, int]]]()
    for (top, column), (bottom, _) in loaded.merged:
        if bottom > top and 0 <= column - left < sheet.width:
            merged.setdefault(top, []).append((column - left, bottom))
    for place, values in enumerate(sheet.iter_rows()):
        filled = {column: fill for column, fill in filled.items() if fill[0] >= place}
        filled |= {column: (bottom, values[column]) for column, bottom in merged.get(place, ())}
        if any(type(value) is not str or value.strip() for value in values):
            for column, (_, value) in filled.items():
                values[column] = value
            yield Line(place + 1, "", list(map(typed_cell, values)))


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:_MAX_NAMES_SHOWN])) + ", ..." * (len(names) > _MAX_NAMES_SHOWN)
