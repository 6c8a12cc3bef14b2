"""What only a whole column can tell: whether it holds numbers, their decimal mark, and the order in its dates."""

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...errors import quoted
from ...serializers.times import DayOrder, day_order, read_time_ms
from .cells import Cell, Form, as_amount, as_number, as_number_or_code, folded_cell, form_of, written
from .lines import FileError

_MAX_SPELLINGS, _MAX_SPELLING_CHARACTERS = 2000, 64
_PADDED, _ENDS_IN_ZERO = re.compile(r"\s*0\d+\s*"), re.compile(r"\d+\.[1-9]0")
_MONTH, _DAY, _YEAR = "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"(19|20)\d\d"
_DIGIT_DAY = re.compile(_YEAR + _MONTH + _DAY)
# Dates in digits that would pass for epoch seconds. A whole column of them is no accident.
_DIGIT_DATES = {
    "%Y%m%d%H": re.compile(_YEAR + _MONTH + _DAY + r"([01]\d|2[0-3])"),
    "%y%m%d": re.compile(r"\d\d" + _MONTH + _DAY),
    "%Y%m": re.compile(_YEAR + _MONTH),
    "%d%m%Y": re.compile(r"([0-2]?\d|3[01])" + _MONTH + _YEAR),
    "%m%d%Y": re.compile(r"(0?\d|1[0-2])" + _DAY + _YEAR),
}
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_SPREADSHEET_DAYS = range(36_526, 51_136)  # The years 2000 to 2039.


class Survey:
    """Counts the forms of one column's cells, to infer its type.

    Equal cells in a block count once, so a column of numbers stays one though most of its rows say `off`.
    """

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self.counts, self.holds_lists = Counter[Form](), False
        self._firsts: dict[Form, tuple[int, str]] = {}
        self._units, self._may_be_codes, self._typed = set[str](), False, False

    def add(self, lines: Sequence[int], cells: Sequence[Any]) -> None:
        texts = cells if {*map(type, cells)} == {str} else self._add_typed(cells)
        if self.counts["point"]:  # More plain numbers then change nothing but the count.
            with contextlib.suppress(ValueError):
                self.counts["point"] += sum(map(math.isfinite, map(float, filter(None, texts))))
                return
        distinct = dict.fromkeys(texts)
        for cell in distinct:
            form, unit = form_of(cell)
            self.counts[form] += 1
            if form not in self._firsts:
                self._firsts[form] = lines[cells.index(cell)], cell.strip()
            if unit and len(self._units) < 2:
                self._units.add(unit)
            if _PADDED.fullmatch(cell) or (_ENDS_IN_ZERO.fullmatch(cell) and cell[:-1] in distinct):
                self._may_be_codes = True  # As numbers, 007 would be 7, and version 2.10 would be 2.1.

    def _add_typed(self, cells: Sequence[Any]) -> list[str]:
        """Count the cells that are not strings. Returns the strings, which are left to be judged as text."""
        self.holds_lists |= not {list, dict}.isdisjoint(map(type, cells))
        self.counts["whole"] += (count := len({cell for cell in cells if type(cell) in (int, float)}))
        self._typed |= count > 0
        return [cell for cell in cells if type(cell) is str]

    def reader(self, declared_as_text: bool) -> Callable[[str, str], Cell]:
        """For a numeric column. It takes the decimal mark and a cell."""
        if len(self._units) > 1:
            return as_amount
        is_digits = declared_as_text and not (self._typed or self._units or self.marks) and self.counts["whole"]
        return as_number_or_code if self._may_be_codes or is_digits else as_number

    @property
    def numeric(self) -> bool:
        return not self.holds_lists and self.counts.total() - self.counts["missing"] >= 2 * self.counts["text"]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell proves."""
        return {mark for mark in ("point", "comma") if self.counts[mark]}

    def decimal(self, given: str | None, marks_in_file: set[str]) -> str:
        """The mark to read this column with, or "" if nothing shows one. Raises where that would be a guess."""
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
        return ""

    def note(self) -> str | None:
        if not self.counts["text"]:
            return None
        line, cell = self._firsts["text"]
        return f"line {line}: {quoted(cell)} among the numbers of {quoted(self._name)} is read as a category"

    def _error(self, form: Form, cause: str) -> FileError:
        line, cell = self._firsts[form]
        return FileError(self._path, line, f"{quoted(cell)} in column {quoted(self._name)} {cause}")


class TimeSurvey:
    """How a column's times are written, where one alone would not tell."""

    def __init__(self, path: Path, time_format: str) -> None:
        self._path, self._format = path, time_format
        self._orders: dict[DayOrder, tuple[int, str]] = {}
        self._first: tuple[int, str] | None = None
        self._digit_formats = list(_DIGIT_DATES)  # Those that fit every time so far.
        self.has_clock = False  # Whether any has a time of day, in a typed source.

    def add(self, lines: Sequence[int], cells: Sequence[Any]) -> None:
        for text, line in dict(zip(map(written, reversed(cells)), reversed(lines), strict=True)).items():
            if text := text.strip():
                self._first = min(self._first or (line, text), (line, text))
                self._digit_formats = [form for form in self._digit_formats if _DIGIT_DATES[form].fullmatch(text)]
                self.has_clock |= ":" in text
                if order := day_order(text):
                    self._orders.setdefault(order, (line, text))

    def reader(self) -> Callable[..., int]:
        """Like `read_time_ms`. Raises where reading the column would be a guess."""
        if self._format or not self._first:
            return functools.partial(read_time_ms, time_format=self._format)
        (line, text), advice = self._first, "give its --time-format"
        if len(self._orders) > 1:
            (_, one), (line, other) = sorted(self._orders.values())
            raise FileError(self._path, line, f"{quoted(other)} and {quoted(one)} put the day in different places")
        if self._digit_formats and not _DIGIT_DAY.fullmatch(text):
            cause = f"the time {quoted(text)} may be seconds, or a date as in {self._digit_formats[0]}"
            raise FileError(self._path, line, f"{cause}; {advice}")
        if _NUMBER.fullmatch(text):
            if len(text) < 20 and int(float(text.replace(",", "."))) in _SPREADSHEET_DAYS:
                cause = f"the time {quoted(text)} may be a spreadsheet's day number; save it as a date"
                raise FileError(self._path, line, cause)
            if len(text) <= len("20260303") and not _DIGIT_DAY.fullmatch(text):
                return functools.partial(read_time_ms, time_format="%s")  # A count of seconds may pass 19000101.
        return functools.partial(read_time_ms, order=next(iter(self._orders), None))


class Spellings:
    """Finds two values of a column that may be meant as one. They stay two, as they would in messages."""

    def __init__(self, name: str, read: Callable[[str], Cell]) -> None:
        self._name, self._read, self._seen = name, read, dict[str, str]()
        self.note: str | None = None

    def add(self, lines: Sequence[int], cells: Sequence[Any]) -> None:
        if self.note or len(self._seen) > _MAX_SPELLINGS:  # So many are free text, not categories.
            return
        for cell in dict.fromkeys([cell for cell in cells if type(cell) is str]):
            if len(cell) > _MAX_SPELLING_CHARACTERS or not isinstance(value := self._read(cell), str):
                continue
            if (first := self._seen.setdefault(folded_cell(value).rstrip("."), value)) != value:
                line, name = lines[cells.index(cell)], quoted(self._name)
                self.note = f"line {line}: {quoted(value)} in column {name} is not taken for {quoted(first)}"
                return
