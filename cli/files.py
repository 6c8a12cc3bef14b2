"""The arguments of the commands that read a file."""

import argparse
import io
import math
from collections.abc import Callable
from pathlib import Path

from ..library.files import SEPARATORS, FileOptions
from ..serializers.layout import Layout
from .flags import read_settings


def add_file_arguments(parser: argparse.ArgumentParser, *, has_layout: bool = False) -> None:
    """`has_layout` says that the command takes the Layout settings, which bring three of these flags with them."""
    parser.add_argument("file", type=Path, metavar="FILE", help="the file to read, which may be compressed")
    parser.add_argument("--encoding", type=encoding, default=FileOptions.encoding, help="(default: UTF-8)")
    add = parser.add_argument_group("Tables: CSV, Excel, Parquet and ARFF").add_argument
    add("--device", metavar="COLUMN", help="the device's name (default: device; without it, all is one device)")
    add("--label", metavar="COLUMN", help="the class (default: label, or an ARFF's last attribute)")
    add("--id", metavar="COLUMN", help="the record's id (default: id, if there is one)")
    add("--time", metavar="COLUMN", help="the record's time")
    add("--text", metavar="COLUMNS", default="", help="names or patterns whose numbers are codes, not amounts")
    add("--separator", choices=SEPARATORS, help="(default: detected)")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the one that holds the table)")
    if not has_layout:
        add("--ignore", dest="COLLSTREAM_IGNORE", metavar="COLUMNS", help="names or patterns that are not features")
        about = "how times that could be read two ways are written, such as '%%d/%%m/%%Y %%H:%%M'"
        add("--time-format", dest="COLLSTREAM_TIME_FORMAT", metavar="FORMAT", help=about)
        add("--decimal", dest="COLLSTREAM_DECIMAL", metavar="auto|point|comma", help="the decimal mark (default: auto)")


def file_options(args: argparse.Namespace) -> FileOptions:
    named = {name: getattr(args, name) for name in FileOptions.NAMED}
    return FileOptions.of(read_settings(args, Layout), **named)


def encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def number_from(kind: type[int | float], least: float, most: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number within bounds."""

    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            span = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise argparse.ArgumentTypeError(f"must be {span}, not {text}")
        return value

    return number
