"""Readers of users' files: CSV, TSV, ARFF and JSON Lines, each maybe gzipped. None holds a file in memory."""

from .options import FileOptions, add_file_arguments, file_options
from .table import Cell, Column, Row, Table
from .tables import read_table

__all__ = ["Cell", "Column", "FileOptions", "Row", "Table", "add_file_arguments", "file_options", "read_table"]
