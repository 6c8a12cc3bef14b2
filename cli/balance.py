"""Under-sample a table (CSV, Excel, Parquet or ARFF) with IUSDS, as one chunk.

The chosen rows are written exactly as they stand in FILE, in their order, under its header. Those of a workbook
are written as CSV.
"""

import argparse
import contextlib
import csv
import io
import math
import re
import sys
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..learning.features.hashing import as_category
from ..learning.iusds.attributes import Attribute, of_cells, of_numbers
from ..learning.iusds.sampling import RATIO, Sample, numbered, undersample
from ..learning.labels import class_key
from ..learning.options import LearningOptions
from ..library.files import Cell, FileError, Lines, Row, Table, read_table
from ..library.files.cells import written
from ..library.files.formats import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from ..library.files.lines import COMPRESSIONS, suffix
from .display import note, printable, progress
from .files import add_file_arguments, file_options, number_from
from .flags import read_settings

_ARFF_SYNTAX = re.compile(r"""['"{%]""")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    add = parser.add_argument
    add(
        "--output",
        "-o",
        type=Path,
        required=True,
        metavar="OUT",
        help="the file to write, compressed if it ends in .gz, .bz2 or .xz",
    )
    about = "the most that a class keeps, as a multiple of the smallest (default: %(default)s)"
    add("--ratio", type=number_from(float, 1, 1e9), default=RATIO, help=about)
    add("--seed", type=number_from(int, 0), default=0, help="another seed gives another sample (default: 0)")
    about = "keep classes apart that differ only in letter case (default: false)"
    add("--exact-labels", dest="COLLSTREAM_EXACT_LABELS", metavar="VALUE", help=about)


def run(args: argparse.Namespace) -> int:
    _check_output(args.file, args.output)
    with progress("Reading") as show:
        table = read_table(args.file, file_options(args))
        names, columns, unlabelled = _read(table, read_settings(args, LearningOptions).exact_labels, show)
    for text in table.notes:
        note(f"{args.file}: {text}")
    try:
        classes, labels = numbered(names)
    except RefusedError as refusal:
        raise FileError(args.file, None, str(refusal)) from None
    with progress("Balancing"):
        sample = undersample(_attributes(columns, labels), labels, np.random.default_rng(args.seed), args.ratio)
    with progress("Writing") as show:
        rows = _kept(table, sample, show)
        if suffix(args.output) in PARQUET_SUFFIXES:
            with _replacing(args.output, "wb") as output:
                cast(Any, table).write_rows([row.line for row in rows], output)
        else:
            encoding = "utf-8" if table.typed else _encoding(args.file, args.encoding)
            with _replacing(args.output, "wt", encoding=encoding, newline="") as output:
                _write(table, rows, output, suffix(args.file) == ".arff" != suffix(args.output))
    _report([printable(str(name)) for name in classes], labels, sample)
    if unlabelled:
        print(f"Left out the rows that have no label: {unlabelled:,}.")
    print(f"Wrote {len(sample.kept):,} of {len(labels) + unlabelled:,} rows to {printable(str(args.output))}.")
    return 0


def _check_output(source: Path, output: Path) -> None:
    if output.exists() and source.exists() and output.samefile(source):
        raise FileError(output, None, "the output would replace the input")
    if output.is_dir() or not output.parent.is_dir():
        raise FileError(output, None, "it is a folder" if output.is_dir() else "its folder does not exist")
    if suffix(output) == ".arff" != suffix(source):
        raise FileError(output, None, "rows are kept as they are written, so only an ARFF can give an ARFF")
    if suffix(output) in PARQUET_SUFFIXES and suffix(source) not in PARQUET_SUFFIXES:
        raise FileError(output, None, "rows are kept as they are written, so only Parquet can give Parquet")
    if suffix(output) in WORKBOOK_SUFFIXES:
        raise FileError(output, None, "workbooks are only read; write a .csv")


def _labelled(table: Table, show: Callable[[float], None]) -> Iterator[Row | None]:
    label = table.need_label()
    for count, row in enumerate(table.rows()):
        if count % 1000 == 0:
            show(table.share_read)
        yield None if row.cells[label] is None else row


def _read(
    table: Table, exact_labels: bool, show: Callable[[float], None]
) -> tuple[list[str], list["array[float] | list[Cell]"], int]:
    """The labels and feature columns of the labelled rows, eight bytes a cell; and how many rows have no label."""
    numbers = {place: array("d") for place in table.features if table.columns[place].numeric}
    texts = {place: list[Cell]() for place in table.features if place not in numbers}
    label, labels, spellings, unlabelled = table.need_label(), [], dict[str, str](), 0
    for row in _labelled(table, show):
        if row is None:
            unlabelled += 1
            continue
        labels.append(spellings.setdefault(class_key(name := str(row.cells[label]), exact_labels), name))
        for place, column in numbers.items():
            column.append(cell if type(cell := row.cells[place]) is float else math.nan)
        for place, cells in texts.items():
            if type(cell := row.cells[place]) is str:
                cell = as_category(sys.intern(cell)) if table.columns[place].codes else sys.intern(cell)
            cells.append(cell)
    return labels, [column for _, column in sorted({**numbers, **texts}.items())], unlabelled


def _attributes(columns: list["array[float] | list[Cell]"], labels: NDArray[np.int32]) -> list[Attribute]:
    """Empties `columns` as it goes, to save memory."""
    attributes = []
    while columns:
        column = columns.pop(0)
        attributes += of_cells(column, labels) if isinstance(column, list) else [of_numbers(np.asarray(column))]
    return attributes


def _encoding(source: Path, read_as: str) -> str:
    """The input's. A byte-order mark is written only if it had one."""
    if read_as == "utf-8-sig" and not next(iter(Lines(source, "utf-8"))).startswith("\ufeff"):
        return "utf-8"
    return read_as


@contextlib.contextmanager
def _replacing(path: Path, mode: str, **text: str) -> Iterator[Any]:
    """A file appears only once it is whole. A pipe or a device is written to directly."""
    final = path if path.exists() and not path.is_file() else path.resolve()
    draft = final.with_name(f".{final.name}.part") if final.is_file() or not final.exists() else final
    try:
        with COMPRESSIONS.get(path.suffix.lower(), io).open(draft, mode, **text) as file:
            yield file
        if draft != final:
            draft.replace(final)
    finally:
        if draft != final:
            draft.unlink(missing_ok=True)


def _kept(table: Table, sample: Sample, show: Callable[[float], None]) -> Iterator[Row]:
    kept, count = set(sample.kept.tolist()), 0
    for count, row in enumerate(filter(None, _labelled(table, show)), 1):
        if count - 1 in kept:
            yield row
    if count != len(sample.fates):
        raise FileError(table.path, None, "the file changed while it was being read")


def _write(table: Table, rows: Iterator[Row], output: TextIO, arff_to_csv: bool) -> None:
    """From an ARFF to a CSV, the header is rewritten, and so is any row that the two would read differently."""
    writer = csv.writer(output, lineterminator="\r\n" if table.heading.endswith("\r\n") else "\n")
    if arff_to_csv or table.typed:
        writer.writerow(column.name for column in table.columns)
    else:
        output.write(table.heading)
    for row in rows:
        if table.typed:
            writer.writerow(map(_inert, row.written[: len(table.columns)]))
        elif arff_to_csv and _ARFF_SYNTAX.search(row.text):
            writer.writerow(
                "?" if cell is None else str(cell).removesuffix(".0" * (type(cell) is float)) for cell in row.cells
            )
        else:
            output.write(row.text)


def _inert(cell: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a space before it, which our readers drop."""
    return f" {cell}" if type(cell) is str and cell.startswith(("=", "+", "-", "@")) else written(cell)


def _report(classes: list[str], labels: NDArray[np.int32], sample: Sample) -> None:
    width = max(map(len, [*classes, "class"]))
    columns = {
        "before": labels,
        **{step: labels[sample.fates == place] for place, step in enumerate(sample.removed)},
        "after": labels[sample.kept],
    }
    counts = np.array([np.bincount(column, minlength=len(classes)) for column in columns.values()]).T
    print(f"{'class':{width}}", *(f"{name:>11}" for name in columns))
    for name, line in [*zip(classes, counts, strict=True), ("all", counts.sum(axis=0))]:
        print(f"{name:{width}}", *(f"{count:11,}" for count in line))
