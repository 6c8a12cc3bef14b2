"""A file's extension chooses its reader."""

from pathlib import Path

from .lines import FileError, Lines, suffix
from .options import FileOptions
from .table import Table
from .weka import ArffTable

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".bz2", ".xz", ".zst")


def open_file(path: Path, options: FileOptions) -> Table | Lines:
    """A table, or the lines of a JSON Lines file."""
    if suffix(path) not in _JSON_SUFFIXES:
        return read_table(path, options)
    for name in ("device", "label", "id", "time", "text", "decimal"):
        if getattr(options, name):
            raise FileError(path, None, f"--{name} is for tables, and this is JSON Lines")
    return Lines(path, options.encoding, errors="surrogateescape")


def read_table(path: Path, options: FileOptions | None = None) -> Table:
    if suffix(path) in _JSON_SUFFIXES + _UNREAD_SUFFIXES:
        raise FileError(path, None, f"a {suffix(path)} file cannot be read as a table; save it as CSV")
    if suffix(path) == ".arff":
        return ArffTable(path, options or FileOptions())
    from .delimited import DelimitedTable  # CleverCSV is slow to import.

    return DelimitedTable(path, options or FileOptions())
