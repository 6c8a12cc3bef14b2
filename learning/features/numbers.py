"""Numbers that are written as text: in quotes, with separators, or with a unit or a currency."""

import functools
import math
import re
import unicodedata
from typing import Literal, NamedTuple

from .units import CURRENCY_NAMES, CURRENCY_SIGNS, MAGNITUDES, UNITS

MAX_NUMBER_CHARACTERS = 64
_MAX_EXACT_DIGITS = 15  # A float holds no more, so a longer run of digits is an id.

# The decimal mark that a number shows. "1.234?" and "1,234?" are numbers with either mark, but not the same number.
Mark = Literal["", "point", "comma", "1.234?", "1,234?"]


class Quantity(NamedTuple):
    value: float
    unit: str  # The base unit or the currency, if there is one.
    mark: Mark
    certain: bool  # If not, the text may as well be a code or words: "404", "2.10", "3 errors".


def _digits_pattern(mark: str, group: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d?\d?(?P<group>[{group} '])\d\d\d((?P=group)\d\d\d)*"
    lakhs = rf"[1-9]\d?({group}\d\d)+{group}\d\d\d" if group == "," else "(?!)"
    return re.compile(rf"(\d+|{thousands}|{lakhs})([{mark}]\d*)?|[{mark}]\d+")


_WITH_POINT, _WITH_COMMA = _digits_pattern(".", ","), _digits_pattern(",", ".")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019\u066b\u066c", "--'.,")
_CURRENCY = "|".join([rf"[A-Z]{{0,2}}[{CURRENCY_SIGNS}]", *map(re.escape, CURRENCY_NAMES)])
_QUANTITY = re.compile(
    rf"(?P<about>[<>~≈≤≥]=? ?)?(?P<sign>[-+] ?)?((?P<currency>{_CURRENCY}|%) ?(?P<inner_sign>-)?)?"
    r"(?P<digits>[\d.,]([\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d{1,3})?(?P<minus>-(?![^\W\d_]))?"
    r"((?P<space> ?)(?P<unit>[^\s\d.,:;/+_-][^\s014-9]{0,15}))?"
)
_PLAIN = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,2}|\.[0-9]{4,})?")
_CODE = re.compile(r"\d{1,4}\.\d\d?|0\d.*")  # A version, a diagnosis or a part: 2.10, 250.01, 007.1.
_BRACKETS = re.compile(r"([^\d()]*)\(([^()]+)\)([^\d()]*)")  # An accountant's negative amount.
_WORD = re.compile(r"[^\W\d_]+([/·][^\W_]+)?[23.]?|°\w*")
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|.?.?.?ber)?\.?")
_ADDRESS = re.compile(r"([12]?\d?\d\.){3}[12]?\d\d")
_DIGIT, _POWER = re.compile(r"\d"), re.compile(r"\d[\u00b2\u00b3\u00b9\u2070-\u207b]")
_DURATION = re.compile(
    r"((?P<days>\d+) days?,? )?(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(\.\d+)?)"
    r"|P(?=.*\d)((?P<days2>\d+)D)?T((?P<hours2>\d+)H)?((?P<minutes2>\d+)M)?((?P<seconds2>\d+(\.\d+)?)S)?"
    r"|((?P<days3>\d+)d ?)?((?P<hours3>\d+)h ?)?((?P<minutes3>\d+)m(in)? ?)?((?P<seconds3>\d+(\.\d+)?)s)?"
)
_DURATION_SECONDS = (86_400, 3600, 60, 1) * 3


def read_quantity(text: str, decimal: str = "") -> Quantity | None:
    """The number in a text that holds nothing else. `decimal`, point or comma, decides what either could have written.

    >>> read_quantity("-1.234,50 €"), read_quantity("850 ms").value, read_quantity("1.2.3")
    (Quantity(value=-1234.5, unit='€', mark='comma', certain=True), 0.85, None)
    """
    if len(text) > MAX_NUMBER_CHARACTERS or not _DIGIT.search(text):
        return None
    if plain := _PLAIN.fullmatch(text):
        return Quantity(float(text), "", "point" if plain[1] else "", bool(plain[1]) and not _CODE.fullmatch(text))
    return _read(text, decimal)


def settled(text: str, decimal: str) -> str:
    """A number that either decimal mark could have written, rewritten so that only this one's reading is left."""
    quantity = read_quantity(text, decimal)
    if not (quantity and quantity.mark.endswith("?")) or quantity == read_quantity(text):
        return text
    is_fraction = quantity.mark == ("1,234?" if decimal == "comma" else "1.234?")
    return re.sub(r"(?<=\d)[.,](\d{3})", r".\g<1>0" if is_fraction else r"\1", text, count=1)


@functools.lru_cache(maxsize=1024)
def _read(text: str, decimal: str) -> Quantity | None:
    if not text.isascii():
        if _POWER.search(text):  # Normalising would make 102 of 10².
            return None
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    text = text.strip()
    if bracketed := _BRACKETS.fullmatch(text):
        found = _amount("".join(bracketed.groups()).strip(), decimal)
        return found._replace(value=-found.value) if found and found.value >= 0 else None
    return _amount(text, decimal) or _duration(text)


def _amount(text: str, decimal: str) -> Quantity | None:
    if not (parts := _QUANTITY.fullmatch(text)):
        return None
    currency, written = parts["currency"] or "", parts["unit"] or ""
    if not decimal and "€" in (currency, written) and "." in parts["digits"]:
        decimal = "comma"  # 1.234 € is over a thousand.
    if not (read := _digits(parts["digits"], decimal == "comma")):
        return None
    digits, mark = read
    signs = [sign.strip() for sign in parts.group("sign", "inner_sign", "minus") if sign]
    if len(signs) > 1 or not (measure := _unit(written, currency, spaced=bool(parts["space"]))):
        return None
    unit, size, known = measure
    value = float(digits + (parts["exponent"] or "")) * (-size if signs == ["-"] else size)
    if not math.isfinite(value) or (text.isdigit() and len(text.lstrip("0")) > _MAX_EXACT_DIGITS):
        return None
    fraction = "." in digits.rstrip(".")
    if written or currency:  # One letter after a whole number may be a seat or a model: 12A, 4K, 5G.
        certain = known and (fraction or bool(currency or parts["space"]) or len(written) > 1 or not written.isalpha())
    else:
        certain = fraction and not _CODE.fullmatch(text)
    # Scaling leaves an error in the last place, which would part equal amounts.
    return Quantity(value if size == 1 else float(f"{value:.15g}"), unit, mark, certain and not parts["about"])


def _digits(written: str, decimal_comma: bool) -> tuple[str, Mark] | None:
    """As `float` takes them, and the mark that they show."""
    point, comma = _WITH_POINT.fullmatch(written), _WITH_COMMA.fullmatch(written)
    if point and comma:
        mark = "1.234?" if "." in written else "1,234?" if "," in written else ""
        return written.translate(_FROM_COMMA if decimal_comma else _FROM_POINT), mark
    if point:
        return written.translate(_FROM_POINT), "point"
    return (written.translate(_FROM_COMMA), "comma") if comma and not _ADDRESS.fullmatch(written) else None


def _unit(written: str, currency: str, spaced: bool) -> tuple[str, float, bool] | None:
    """The base unit, the size of the written one, and whether it is one that we know."""
    if not written:
        return currency, 1, True
    if written in MAGNITUDES and (currency or not spaced):
        return currency, MAGNITUDES[written], True
    if currency and written == "B":
        return currency, 1e9, True
    if known := UNITS.get(written):
        return *known, True
    per, slash, _ = written.partition("/")
    if (slash or spaced) and per.removesuffix("2").removesuffix("3") in UNITS:  # m/s2, m3/h
        return currency + written, 1, True
    if spaced and _WORD.fullmatch(written) and not _MONTH.fullmatch(written.lower()):
        return currency + written, 1, False
    return None


def _duration(text: str) -> Quantity | None:
    if not text or not (parts := _DURATION.fullmatch(text)):
        return None
    counts = zip(parts.groupdict().values(), _DURATION_SECONDS, strict=True)
    return Quantity(sum(float(count) * seconds for count, seconds in counts if count), "s", "", False)
