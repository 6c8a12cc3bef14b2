"""What every kind of table offers."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import quoted
from ...serializers.times import read_time_ms
from .cells import Cell, tidy
from .lines import FileError
from .options import FileOptions

MAX_COLUMNS = 100_000
_MAX_NAMES_SHOWN = 12


class Column(NamedTuple):
    name: str
    numeric: bool = False  # A stray word in such a column is still a str.
    categories: tuple[str, ...] = ()  # As an ARFF declares them, in order.
    codes: bool = False  # Its cells are never numbers, even those that look like one.


class Row(NamedTuple):
    line: int
    text: str  # As written, with its line end.
    cells: list[Cell]  # One for each column. None is missing; device, label, id and time are str.
    written: Sequence[Any] = ()  # The cells before they were read.


class Table(abc.ABC):
    """Rows under named columns.

    `device`, `label`, `id`, `time` and `features` are places in `columns`, and in each row's cells.
    """

    columns: list[Column]
    heading: str  # The header as written: with rows' texts after it, it makes a file of the same kind.
    typed = False  # Its source has numbers and dates, and no text of rows to copy.
    declares_text = False  # A column of strings was meant as one, so its digits may be codes.

    def __init__(self, path: Path, names: Sequence[str], options: FileOptions, usual_label: str) -> None:
        self.path, self._names, self.time_format = path, names, options.time_format or ""
        self.read_time_ms: Callable[..., int] = functools.partial(read_time_ms, time_format=self.time_format)
        self.notes: list[str] = []  # What was read in a way that the user may not expect.
        if len(names) > MAX_COLUMNS:
            raise FileError(self.path, None, f"over {MAX_COLUMNS:,} columns")
        is_optional = options.labels_apart and options.label
        self.label = self.place_of(options.label) if is_optional else self._find(options.label, usual_label, taken=())
        self.time = self._find(options.time, None, taken=())
        self.device = self._find(options.device, "device", taken=(self.label, self.time))
        self.id = self._find(options.id, "id", taken=(self.label, self.time, self.device))
        others = {self.device, self.label, self.id, self.time} | self.matching(options.ignore)
        self.features = [place for place, name in enumerate(names) if name and place not in others]
        self.notes += [
            f"no column matches {quoted(pattern)}"
            for pattern in (*options.ignore, *options.text)
            if not self.matching([pattern])
        ]

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]:
        """Read the rows from the file, again on each call."""

    @property
    def share_read(self) -> float:
        return 0.0

    def place_of(self, *names: str | None) -> int | None:
        """The place of the first of these columns that the table has."""
        return next((place for name in names if name and (place := self._find(None, name, ())) is not None), None)

    def need_label(self) -> int:
        """The label's place, for a command that can do nothing without it."""
        if self.label is None:
            raise self.no_column("label", "; name the class column with --label")
        return self.label

    def matching(self, patterns: Sequence[str]) -> set[int]:
        return {
            place
            for pattern in map(folded, patterns)
            for place, name in enumerate(map(folded, self._names))
            if name == pattern or fnmatchcase(name, pattern)
        }

    def _find(self, given: str | None, usual: str | None, taken: Sequence[int | None]) -> int | None:
        if (wanted := given or usual) is None:
            return None
        places = [place for place, name in enumerate(self._names) if folded(name) == folded(wanted)]
        places = [place for place in places if self._names[place] == wanted] or places
        if len(places) > 1:
            raise FileError(self.path, None, f"{len(places)} columns are called {quoted(wanted)}, letter case aside")
        if given and not places:
            raise self.no_column(given)
        return places[0] if places and (given or places[0] not in taken) else None

    def no_column(self, name: str, advice: str = "") -> FileError:
        shown = ", ".join(map(quoted, self._names[:_MAX_NAMES_SHOWN])) + ", ..." * (len(self._names) > _MAX_NAMES_SHOWN)
        return FileError(self.path, None, f"no column {quoted(name)} among {shown}{advice}")


def folded(name: str) -> str:
    return tidy(name).casefold()
