"""A history and derived features in terms that people can read."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..features.hashing import name_hash
from . import derived as d
from .derived import GROUP_FEATURES, NUMBER_FEATURES, RECORD_FEATURES, numbers_in
from .state import history_of


class Usual(NamedTuple):
    """What a device's history holds of one number, in that number's units."""

    last: float
    recent: float  # Its mean over about 16 records.
    usual: float  # Its mean over several hundred, with outliers clipped.
    spread: float  # Its mean distance from that.


class Derived(NamedTuple):
    """One derived feature of a record."""

    name: str
    field: str  # The record's own field that it comes from; empty if it comes from them all, or from the time.
    value: float  # Levels and changes are in the field's units, distances in spreads, and shares are fractions.


def derived_name(field: str, feature: int) -> str:
    """The name of a number's feature, by its place in NUMBER_FEATURES."""
    return f"{field}: {NUMBER_FEATURES[feature]}"


def usual_values(block: bytes) -> dict[int, Usual]:
    """By the hash of its name, each number that a history tracks."""
    found = {}
    for number in history_of(block).numbers if block else ():
        last, recent, usual = (float(number["origin"]) + float(number[name]) for name in ("last", "recent", "usual"))
        found[int(number["name"])] = Usual(last, recent, usual, float(number["spread"]))
    return found


def derived_values(derived: bytes, fields: Iterable[str]) -> list[Derived]:
    """The features of these fields, and those of how unusual the whole record is. `derived` is whole or empty."""
    if not derived or not derived[0]:
        return []
    names, found = {name_hash(field): field for field in fields}, []
    numbers: list[Any] = numbers_in(derived).tolist()
    for name, groups in numbers:
        for part, (level, coarse, codes) in enumerate(groups if name in names else []):
            values = [level, np.uint32(int(coarse) << 16).view(np.float32), *d.decode(codes) / d.CODE_SCALES[part]]
            for feature, value in enumerate(values, part * GROUP_FEATURES):
                found.append(Derived(derived_name(names[name], feature), names[name], float(value)))
    signals = (_signals_in(derived) - d.SIGNAL_ZEROS).ravel() / d.SIGNAL_PARTS
    return found + [
        Derived(name, "", x) for name, x in zip(RECORD_FEATURES[d.FIRST_SIGNAL :], signals.tolist(), strict=True)
    ]


def _signals_in(derived: bytes) -> np.ndarray:
    """A view, as [signal, span]."""
    return np.frombuffer(derived, np.uint8, d.SIGNAL_BYTES, d.COUNT_BYTES + d.FIRST_SIGNAL).reshape(-1, len(d.SPANS))
