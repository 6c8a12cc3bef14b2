"""Python's values, and those of numpy, pandas and Arrow, in JSON's types."""

import dataclasses
import enum
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from typing import Any, cast
from uuid import UUID

import numpy as np

from ..errors import RefusedError

MAX_VALUE_NESTING = 64
_UNCHANGED = frozenset((float, str, int, bool, type(None)))


def plain(value: Any, *, dates: bool = False, depth: int = 0) -> Any:
    """A value as JSON would hold it: a `Decimal` is a number, a `timedelta` its seconds, a dataclass its fields.

    A date is ISO 8601 text with `dates`, and otherwise missing, since one that never comes again teaches nothing.
    A value of a type that is not known is missing too.

    >>> plain({"cost": Decimal("1.50"), "took": timedelta(minutes=2), "tags": {"b", "a"}, "on": date(2026, 3, 3)})
    {'cost': 1.5, 'took': 120.0, 'tags': ['a', 'b'], 'on': None}
    """
    if type(value) in _UNCHANGED:
        return value
    if depth > MAX_VALUE_NESTING:
        raise RefusedError("nesting", f"a value is nested more than {MAX_VALUE_NESTING} deep, or holds itself")
    if type(value) is not dict:
        if isinstance(value, np.generic | np.ndarray):
            return plain(_from_numpy(value), dates=dates, depth=depth + 1)
        if isinstance(value, enum.Enum):
            return plain(value.value, dates=dates, depth=depth + 1)
        if hasattr(value, "as_py"):  # An Arrow scalar.
            return plain(value.as_py(), dates=dates, depth=depth + 1)
    if (fields := fields_of(value)) is not None:
        return {str(name): plain(inner, dates=dates, depth=depth + 1) for name, inner in fields}
    if isinstance(value, str | bytes | bytearray | numbers.Number):
        return _scalar(value, dates)
    if hasattr(value, "tolist"):  # A tensor, or an array of another library.
        return plain(cast(Any, value).tolist(), dates=dates, depth=depth + 1)
    if isinstance(value, Iterable) and not isinstance(value, Iterator):
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return [plain(item, dates=dates, depth=depth + 1) for item in items]
    return _scalar(value, dates)


def fields_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Of a mapping, a data frame's row, a named tuple, a dataclass or a pydantic model. None for anything else."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    for method in ("_asdict", "model_dump"):
        if hasattr(type(value), method):
            return getattr(value, method)().items()
    return value.items() if hasattr(value, "iloc") and value.ndim == 1 else None


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind == "m":
        return (value.astype("m8[ns]") / np.timedelta64(1, "s")).tolist()
    if value.dtype.kind == "M" and np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        value = value.astype("M8[us]")  # Anything finer would come out as an integer.
    if value.dtype.names and not value.ndim:
        return dict(zip(value.dtype.names, value.tolist(), strict=True))
    return (value.astype(np.float64) if value.dtype.kind == "f" else value).tolist()


def _scalar(value: Any, dates: bool) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Decimal):  # A database's whole numbers come as these, and an id must keep all its digits.
        if not value.is_finite():
            return None
        return int(value) if value.adjusted() < 40 and value == value.to_integral_value() else float(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return value.isoformat() if dates and value == value else None  # pandas' NaT is a date, and unequal to itself.
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return str(value) if isinstance(value, UUID | os.PathLike | IPv4Address | IPv6Address) else None
