"""What every kind of table offers."""

import abc
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...errors import quoted
from .cells import Cell, tidy
from .lines import FileError, Lines
from .options import FileOptions

MAX_COLUMNS = 100_000
_MAX_NAMES_SHOWN = 12


class Column(NamedTuple):
    name: str
    numeric: bool = False  # A stray word in such a column is still a str.
    categories: tuple[str, ...] = ()  # As an ARFF declares them, in order.


class Row(NamedTuple):
    line: int
    text: str  # As written, with its line end.
    cells: list[Cell]  # One for each column. None is missing; device, label, id and time are str.


class Table(abc.ABC):
    """`device`, `label`, `id`, `time` and `features` are places in `columns`, and in each row's cells."""

    columns: list[Column]
    heading: str  # The header as written: with rows' texts after it, it makes a file of the same kind.

    def __init__(self, lines: Lines, names: Sequence[str], options: FileOptions, usual_label: str) -> None:
        self.lines, self.path, self._names = lines, lines.path, names
        self.time_format = options.time_format
        self.notes: list[str] = []  # What was read in a way that the user may not expect.
        if len(names) > MAX_COLUMNS:
            raise FileError(self.path, None, f"over {MAX_COLUMNS:,} columns")
        self.label = self._find(options.label, usual_label, taken=())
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

    def need_label(self) -> int:
        """The label's place, for a command that can do nothing without it."""
        if self.label is None:
            raise self._no_column("label", "; name the class column with --label")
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
            raise self._no_column(given)
        return places[0] if places and (given or places[0] not in taken) else None

    def _no_column(self, name: str, advice: str = "") -> FileError:
        shown = ", ".join(map(quoted, self._names[:_MAX_NAMES_SHOWN])) + ", ..." * (len(self._names) > _MAX_NAMES_SHOWN)
        return FileError(self.path, None, f"no column {quoted(name)} among {shown}{advice}")


def folded(name: str) -> str:
    return tidy(name).casefold()
