"""A table's extension chooses its reader."""

from pathlib import Path

from .delimited import DelimitedTable
from .lines import FileError, suffix
from .options import FileOptions
from .table import Table
from .weka import ArffTable

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OTHER_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".bz2", ".xz", ".zst")


def read_table(path: Path, options: FileOptions | None = None) -> Table:
    if suffix(path) in JSON_SUFFIXES + _OTHER_SUFFIXES:
        raise FileError(path, None, f"a {suffix(path)} file cannot be read as a table; save it as CSV")
    return (ArffTable if suffix(path) == ".arff" else DelimitedTable)(path, options or FileOptions())
