"""A file's extension chooses its reader. Each is imported when it is needed, since their libraries are slow to load."""

from pathlib import Path

from .lines import FileError, Lines, suffix
from .options import FileOptions
from .table import Table

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNREAD_SUFFIXES = (".zip", ".zst", ".7z", ".tar", ".avro", ".orc", ".feather", ".arrow", ".pkl", ".pickle")


def open_file(path: Path, options: FileOptions) -> Table | Lines:
    """A table, or the lines of a JSON Lines file."""
    if suffix(path) not in JSON_SUFFIXES:
        return read_table(path, options)
    for name in ("device", "label", "id", "time", "text", "sheet"):
        if getattr(options, name):
            raise FileError(path, None, f"--{name} is for tables, and this is JSON Lines")
    return Lines(path, options.encoding, errors="surrogateescape")


def read_table(path: Path, options: FileOptions | None = None) -> Table:
    options, kind = options or FileOptions(), suffix(path)
    if kind in JSON_SUFFIXES + _UNREAD_SUFFIXES:
        raise FileError(path, None, f"a {kind} file cannot be read as a table; save it as CSV or Parquet")
    if kind in WORKBOOK_SUFFIXES:
        from .sheets import read_sheet

        return read_sheet(path, options)
    if options.sheet:
        raise FileError(path, None, "--sheet is for workbooks")
    if kind in PARQUET_SUFFIXES:
        from .arrow import ParquetTable

        return ParquetTable(path, options)
    if kind == ".arff":
        from .weka import ArffTable

        return ArffTable(path, options)
    from .delimited import DelimitedTable

    return DelimitedTable(path, options)
