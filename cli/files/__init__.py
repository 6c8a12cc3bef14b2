"""Readers of users' files: CSV, TSV, ARFF and JSON Lines, each maybe gzipped. None holds a file in memory."""

from .cells import Cell
from .formats import open_file, read_table
from .options import FileOptions, add_file_arguments, file_options
from .table import Column, Row, Table

__all__ = [
    "Cell",
    "Column",
    "FileOptions",
    "Row",
    "Table",
    "add_file_arguments",
    "file_options",
    "open_file",
    "read_table",
]
