"""What a cell means."""

import math
import re
import unicodedata
from datetime import datetime, time
from typing import Any, Literal

import orjson

from ...learning.features.numbers import read_quantity, settled
from ...serializers.values import plain

# Lists and objects come only from typed sources: Parquet and data frames.
Cell = float | bool | str | list[Any] | dict[str, Any] | None
# "1.234?" and "1,234?" are numbers with either decimal mark, but not the same number. "whole" shows no mark.
Form = Literal["missing", "whole", "point", "comma", "1.234?", "1,234?", "text"]

_TRUTHS = {"true": True, "false": False}
_NO_LABEL = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}
_NO_NUMBER = re.compile(r"none|[$€£]? ?[-.\u2013\u2014]+ ?€?|[-+]?inf(inity)?|#[a-z/0]+[!?]")
_WHOLE_WITH_ZEROS = re.compile(r"(0|-?[1-9]\d*)[.,]0+")
_CODE = re.compile(r"\d+(\.\d\d?)?")


def form_of(cell: str) -> tuple[Form, str]:
    """What a cell looks like, and its unit if it is a number that has one."""
    if quantity := read_quantity(cell):
        is_money = quantity.mark == "1,234?" and quantity.unit.endswith(("$", "£", "¥", "₹"))  # So, thousands.
        return "whole" if is_money else quantity.mark or "whole", quantity.unit
    return "missing" if _is_missing(cell) else "text", ""


def _is_missing(cell: str) -> bool:
    return len(cell) < 20 and ((folded := folded_cell(cell)) in _NO_LABEL or bool(_NO_NUMBER.fullmatch(folded)))


def as_number(decimal: str, cell: str) -> Cell:
    """Read a cell of a numeric column. `decimal` is point, comma, or empty where nothing shows which."""
    if decimal != "comma":
        try:
            return value if math.isfinite(value := float(cell)) else None
        except ValueError:
            pass
    if quantity := read_quantity(cell, decimal):
        return quantity.value
    return None if _is_missing(cell) else as_text(cell)


def as_number_or_code(decimal: str, cell: str) -> Cell:
    """Read a cell that may be a code. Such a one stays text, which counts as a number and a category."""
    return text if _CODE.fullmatch(text := cell.strip()) else as_number(decimal, cell)


def as_amount(decimal: str, cell: str) -> Cell:
    """Read a cell of a column with several units. Each unit stays with its number."""
    quantity = read_quantity(cell, decimal)
    return settled(tidy(cell), decimal) if quantity and quantity.unit else as_number(decimal, cell)


def as_text(cell: str) -> Cell:
    text = tidy(cell)
    return _TRUTHS.get(text.lower(), text or None) if len(text) <= len("false") else text


def as_name(cell: str) -> str | None:
    """A device or an id. `007` is not `7`, but `7.0` is: that is how a data frame with gaps writes it."""
    text = tidy(cell)
    return whole[1] if (whole := _WHOLE_WITH_ZEROS.fullmatch(text)) else text or None


def as_label(cell: str) -> str | None:
    folded = cell.strip().lower()
    return None if folded in _NO_LABEL else folded if folded in _TRUTHS else as_name(cell)


def typed_cell(value: Any) -> Any:
    """A typed source's value in JSON's types. As in a CSV, what is missing is "", and a time is text."""
    if type(value) is not float:
        if isinstance(value, datetime) and value == value and not value.tzinfo and value.time() == time():
            value = value.date()  # Neither a spreadsheet nor pandas has a type for a day.
        value = plain(value, dates=True)
    return "" if value is None or (type(value) is float and not math.isfinite(value)) else value


def written(cell: Any) -> str:
    """A typed cell as a CSV would have it."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e19:
        return str(int(cell))
    return orjson.dumps(cell).decode() if type(cell) in (bool, list, dict) else str(cell)


def tidy(cell: str) -> str:
    """A cell without what no one can see: padding, no-break spaces, and how an accent is stored."""
    return unicodedata.normalize("NFC", cell.rstrip("\0").strip().replace("\u00a0", " "))


def folded_cell(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower().replace("\u2212", "-")
