"""Records as the rows of a table, with the rolling features that one would write by hand."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from ...learning.compiled.arrays import Floats
from ...learning.features.hashing import CATEGORY, NUMBER, WORD, HashedBatch

MAX_FIELDS, MAX_ROLLED_FIELDS, MAX_CATEGORIES, MAX_DEVICES = 256, 32, 250, 100_000
_SHORT_RATE, _LONG_RATE, _MAX_VALUE, _ROLLING_FEATURES = 2 / 9, 2 / 101, 1e30, 5


class RollingTable:
    """Fields take columns in the order in which they first come, so an earlier row is the start of a later one.

    Each of the first fields is followed by five features of its device's past: the change, a short and a long
    exponential mean, and the distances of the value and of the short mean from the long one, in mean deviations.
    """

    def __init__(self) -> None:
        self._fields: dict[tuple[int, int], int] = {}  # By kind and name.
        self._codes: dict[int, dict[int, int]] = {}  # For each field of categories, by token.
        self._devices = OrderedDict[bytes, Floats]()

    @property
    def width(self) -> int:
        return _column(len(self._fields))

    @property
    def categorical_columns(self) -> list[int]:
        return list(map(_column, self._codes))

    def rows(self, devices: Sequence[bytes], records: HashedBatch) -> Floats:
        """[record, column], with NaN for what is missing. Words are left out."""
        values = self._values(records)
        numbers, rolled = values[:, :MAX_ROLLED_FIELDS].copy(), min(len(self._fields), MAX_ROLLED_FIELDS)
        numbers[:, [field for field in self._codes if field < MAX_ROLLED_FIELDS]] = np.nan
        last, short, long, deviation = self._roll(devices, numbers)
        with np.errstate(all="ignore"):
            distances = [((each - long) / deviation).clip(-_MAX_VALUE, _MAX_VALUE) for each in (numbers, short)]
        parts = np.stack([values[:, :MAX_ROLLED_FIELDS], numbers - last, short, long, *distances], axis=2)
        first = parts[:, :rolled].reshape(len(values), _column(rolled))
        return np.hstack([first, values[:, rolled : len(self._fields)]])

    def _values(self, records: HashedBatch) -> Floats:
        values = np.full((records.size, MAX_FIELDS), np.nan, np.float32)
        kept = records.kinds != WORD
        rows = np.repeat(np.arange(records.size), np.diff(records.starts))
        columns = rows, records.kinds, records.names, records.tokens, records.values.clip(-_MAX_VALUE, _MAX_VALUE)
        for row, kind, name, token, value in zip(*(column[kept].tolist() for column in columns), strict=True):
            if (field := self._fields.get((kind, name))) is None:
                if (field := len(self._fields)) == MAX_FIELDS:
                    continue
                self._fields[kind, name] = field
                if kind == CATEGORY:
                    self._codes[field] = {}
            values[row, field] = value if kind == NUMBER else _code(self._codes[field], token)
        return values

    def _roll(self, devices: Sequence[bytes], numbers: Floats) -> Floats:
        """For each record, its device's previous value, and the two means and the deviation with the record in them."""
        found = np.empty((4, *numbers.shape), np.float32)
        for row, (device, value) in enumerate(zip(devices, numbers, strict=True)):
            if (state := self._devices.pop(device, None)) is None:
                state = np.full((4, MAX_ROLLED_FIELDS), np.nan, np.float32)
            last, short, long, deviation = before = np.where(np.isnan(state), [value, value, value, 0 * value], state)
            short += _SHORT_RATE * (value - short)
            long += _LONG_RATE * (value - long)
            deviation += _LONG_RATE * (abs(value - long) - deviation)
            found[:, row], last[:] = before, value
            self._devices[device] = np.where(np.isnan(value), state, before)
            if len(self._devices) > MAX_DEVICES:
                self._devices.popitem(last=False)
        return found


def _column(field: int) -> int:
    return field + _ROLLING_FEATURES * min(field, MAX_ROLLED_FIELDS)


def _code(codes: dict[int, int], token: int) -> int:
    """Past the limit, new categories share one code."""
    return codes.setdefault(token, len(codes)) if len(codes) < MAX_CATEGORIES else codes.get(token, MAX_CATEGORIES)
