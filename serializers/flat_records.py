"""Decoding many records that have the same flat fields, straight into rows. That is quicker than making dicts."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from ..learning.features.hashing import MAX_NAME_CHARACTERS
from ..learning.history.derived import MAX_TRACKED_NUMBERS
from .layout import Layout

# A waiting record is read again by jiter, which refuses a number of more than 4,300 digits.
MAX_FLAT_BYTES = 4300
_SCALAR = int | float | str | bool | None


class FlatRecords(NamedTuple):
    """A column for each field of some messages. None stands for one that is absent."""

    ids: list[Any]
    rows: list[tuple[Any, ...] | None]  # The features, in the order in which they were named.
    times: list[Any]
    labels: list[Any]


def read_flat(values: Sequence[bytes], layout: Layout, names: tuple[str, ...]) -> FlatRecords:
    """Raises ValueError unless each value is an object of scalars, whose features are scalars with these names."""
    if len(names) > MAX_TRACKED_NUMBERS:  # Then a history takes a record's first numbers, so their order matters.
        raise ValueError("these records are too wide")
    if max(map(len, values)) > MAX_FLAT_BYTES or max(map(len, names)) > MAX_NAME_CHARACTERS:
        raise ValueError("these are not small records")
    fields = layout.features_field, layout.id_field, layout.label_field, *filter(None, [layout.time_field])
    features, ids, labels, *times = zip(*map(astuple, map(_decoder(fields, names).decode, values)), strict=True)
    rows = [each and astuple(each) for each in features]
    return FlatRecords(list(ids), rows, list(times[0]) if times else [None] * len(ids), list(labels))


@functools.lru_cache(maxsize=32)
def _decoder(fields: tuple[str, ...], names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """The first of a message's `fields` holds its features."""
    features = _struct(dict.fromkeys(names, _SCALAR))
    return msgspec.json.Decoder(_struct(dict.fromkeys(fields, _SCALAR) | {fields[0]: features | None}))


def _struct(types: dict[str, Any]) -> Any:
    """A struct of these optional fields and no others. Its attributes are numbered, since a name may be any text."""
    fields = [(f"f{at}", kind, msgspec.field(default=None, name=name)) for at, (name, kind) in enumerate(types.items())]
    return msgspec.defstruct("Flat", fields, forbid_unknown_fields=True, gc=False)
