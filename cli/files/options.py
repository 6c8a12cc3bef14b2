"""What a user can say about a file."""

import argparse
import dataclasses
import io
import math
import os
from collections.abc import Callable
from pathlib import Path

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """A column that is named here must exist. Where one is None, a column called `device`, `label` or `id` serves."""

    device: str | None = None
    label: str | None = None
    id: str | None = None
    time: str | None = None
    time_format: str | None = None
    ignore: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    separators: tuple[str, ...] = tuple(_SEPARATORS.values())
    decimal: str | None = None
    encoding: str = "utf-8-sig"


def add_file_arguments(parser: argparse.ArgumentParser, *, has_layout: bool = False) -> None:
    """`has_layout` says that the command takes the Layout settings, which bring their own --ignore."""
    parser.add_argument("file", type=Path, metavar="FILE", help="the file to read, which may be gzipped")
    parser.add_argument("--encoding", type=encoding, default=FileOptions.encoding, help="(default: UTF-8)")
    add = parser.add_argument_group("Tables: CSV, TSV and ARFF").add_argument
    add("--device", metavar="COLUMN", help="the device's name (default: device; without it, all is one device)")
    add("--label", metavar="COLUMN", help="the class (default: label, or an ARFF's last attribute)")
    add("--id", metavar="COLUMN", help="the record's id (default: id, if there is one)")
    add("--time", metavar="COLUMN", help="the record's time: ISO 8601, or epoch seconds or milliseconds")
    add("--time-format", metavar="FORMAT", help="how other times are written, such as '%%d/%%m/%%Y %%H:%%M'")
    if not has_layout:
        add("--ignore", dest="COLLSTREAM_IGNORE", metavar="COLUMNS", help="names or patterns that are not features")
    add("--text", metavar="COLUMNS", default="", help="names or patterns whose numbers are codes, not amounts")
    add("--separator", choices=_SEPARATORS, help="(default: detected)")
    add("--decimal", choices=("point", "comma"), help="the decimal mark (default: detected)")


def file_options(args: argparse.Namespace) -> FileOptions:
    ignore = os.environ.get("COLLSTREAM_IGNORE", "") if args.COLLSTREAM_IGNORE is None else args.COLLSTREAM_IGNORE
    return FileOptions(
        device=args.device,
        label=args.label,
        id=args.id,
        time=args.time,
        time_format=args.time_format,
        ignore=_split(ignore),
        text=_split(args.text),
        separators=(_SEPARATORS[args.separator],) if args.separator else FileOptions.separators,
        decimal=args.decimal,
        encoding=args.encoding,
    )


def encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def _split(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())


def number_from(kind: type[int | float], least: float, most: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number within bounds."""

    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            span = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise argparse.ArgumentTypeError(f"must be {span}, not {text}")
        return value

    return number
