"""What a cell's text means."""

import math
import re
import unicodedata
from typing import Literal

Cell = float | bool | str | None
# "1.234?" and "1,234?" are numbers with either decimal mark, but not the same number.
Form = Literal["missing", "whole", "point", "comma", "1.234?", "1,234?", "ledger", "text"]

_TRUTHS = {"true": True, "false": False}
_NO_LABEL = {"", "?", "na", "n/a", "#n/a", "nan", "null", "\\n"}
_NO_NUMBER = re.compile(r"none|[-.\u2013\u2014]|[-+]?inf(inity)?|#[a-z/0]+[!?]")
_WHOLE_WITH_ZEROS = re.compile(r"(0|-?[1-9]\d*)[.,]0+")
_LEDGER = re.compile(r"\(\d[\d., ]*\)|\d[\d., ]*-")
_MAX_NUMBER_CHARACTERS = 400


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d?\d?([{group} '\u2019]\d\d\d)+)"
    return re.compile(rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?")


_PATTERNS = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PLAIN = {"point": str.maketrans("", "", ", '\u2019"), "comma": str.maketrans(",", ".", ". '\u2019")}


def form_of(cell: str) -> Form:
    if len(cell) > _MAX_NUMBER_CHARACTERS:
        return "text"
    plain = folded_cell(cell)
    point, comma = _PATTERNS["point"].fullmatch(plain), _PATTERNS["comma"].fullmatch(plain)
    if point and comma:
        return "1.234?" if "." in plain else "1,234?" if "," in plain else "whole"
    if point or comma:
        return "point" if point else "comma"
    if plain in _NO_LABEL or _NO_NUMBER.fullmatch(plain):
        return "missing"
    return "ledger" if _LEDGER.fullmatch(plain) else "text"


def as_point_number(cell: str) -> Cell:
    try:
        value = float(cell)
    except ValueError:
        return _as_number(cell, "point") if cell else None
    return value if math.isfinite(value) else None


def as_comma_number(cell: str) -> Cell:
    return _as_number(cell, "comma")


def _as_number(cell: str, decimal: str) -> Cell:
    if _PATTERNS[decimal].fullmatch(plain := folded_cell(cell)):
        return as_point_number(plain.translate(_TO_PLAIN[decimal]))
    return None if form_of(cell) == "missing" else as_text(cell)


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


def tidy(cell: str) -> str:
    """Less what no one can see: padding, no-break spaces, and how an accent is stored."""
    return unicodedata.normalize("NFC", cell.rstrip("\0").strip().replace("\u00a0", " "))


def folded_cell(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower().replace("\u2212", "-")
