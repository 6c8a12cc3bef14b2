"""What only a CSV's whole column can tell: whether it holds numbers, their decimal mark, and slips of spelling."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from ...errors import quoted
from .cells import Cell, Form, folded_cell, form_of
from .lines import FileError

_MAX_SPELLINGS, _MAX_SPELLING_CHARACTERS = 2000, 64


class Survey:
    """The forms of one column's cells. A block's equal cells count once: `off` in most rows leaves a column numbers."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self.counts = Counter[Form]()
        self._firsts: dict[Form, tuple[int, str]] = {}

    def add(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        if self.counts["point"]:  # More plain numbers then change nothing but the count.
            with contextlib.suppress(ValueError):
                self.counts["point"] += sum(map(math.isfinite, map(float, filter(None, cells))))
                return
        for cell in dict.fromkeys(cells):
            self.counts[form := form_of(cell)] += 1
            if form not in self._firsts:
                self._firsts[form] = lines[cells.index(cell)], cell.strip()

    @property
    def numeric(self) -> bool:
        return self.counts.total() - self.counts["missing"] >= 2 * self.counts["text"]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell proves."""
        return {mark for mark in ("point", "comma") if self.counts[mark]}

    def decimal(self, given: str | None, marks_in_file: set[str]) -> str:
        """The mark to read this column with. Raises where that would be a guess."""
        if self.counts["ledger"]:
            raise self._error("ledger", "may be a negative number; write it with a leading minus, or use --text")
        if len(marks := self.marks | ({given} if given else set())) > 1:
            proofs: list[Form] = [mark for mark in ("point", "comma") if mark != given]
            odd = min(proofs, key=self.counts.__getitem__)
            raise self._error(odd, f"has a decimal {odd}, unlike the rest; correct it, or use --text")
        if len(marks := marks or marks_in_file) == 1:
            return next(iter(marks))
        doubts: tuple[Form, ...] = ("1,234?", "1.234?") if marks else ("1,234?",)
        for form in doubts:
            if self.counts[form]:
                raise self._error(form, "may have decimals or thousands; give --decimal point or --decimal comma")
        return "point"

    def note(self) -> str | None:
        if not self.counts["text"]:
            return None
        line, cell = self._firsts["text"]
        return f"line {line}: {quoted(cell)} among the numbers of {quoted(self._name)} is read as a category"

    def _error(self, form: Form, cause: str) -> FileError:
        line, cell = self._firsts[form]
        return FileError(self._path, line, f"{quoted(cell)} in column {quoted(self._name)} {cause}")


class Spellings:
    """Finds two values of a column that may be meant as one. They stay two, as they would in messages."""

    def __init__(self, name: str, read: Callable[[str], Cell]) -> None:
        self._name, self._read, self._seen = name, read, dict[str, str]()
        self.note: str | None = None

    def add(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        if self.note or len(self._seen) > _MAX_SPELLINGS:  # So many are free text, not categories.
            return
        for cell in dict.fromkeys(cells):
            if len(cell) > _MAX_SPELLING_CHARACTERS or not isinstance(value := self._read(cell), str):
                continue
            if (first := self._seen.setdefault(folded_cell(value).rstrip("."), value)) != value:
                line, name = lines[cells.index(cell)], quoted(self._name)
                self.note = f"line {line}: {quoted(value)} in column {name} is not taken for {quoted(first)}"
                return
