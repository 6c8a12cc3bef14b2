"""Readers of users' files and data frames: CSV, Excel, Parquet, ARFF and JSON Lines."""

from .cells import Cell
from .formats import open_file, read_table
from .lines import FileError, Lines
from .options import SEPARATORS, FileOptions
from .table import Column, Row, Table

__all__ = [
    "SEPARATORS",
    "Cell",
    "Column",
    "FileError",
    "FileOptions",
    "Lines",
    "Row",
    "Table",
    "open_file",
    "read_table",
]
