"""A record's features as flat arrays. There is no schema: a feature is a stable hash of its name."""

import contextlib
import itertools
import math
import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jiter import from_json
from numpy.typing import NDArray

from ...errors import RefusedError, quoted
from .numbers import read_quantity

Features = Mapping[str, Any]
NUMBER, CATEGORY, WORD = 0, 1, 2
MAX_FEATURES, MAX_WORDS, MAX_NESTING, MAX_NAME_CHARACTERS = 4096, 10_000, 16, 256

# Everything but space and punctuation. \w would cut Indic and Thai words at their vowel signs.
_WORDS = re.compile(
    r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]+"
)
_SPACE = re.compile(r"\S\s+\S")
_JSON_START = re.compile(r"\s*[{[]")
MAX_CACHED, MAX_CACHED_CHARACTERS = 100_000, 64
PACKED = np.dtype([("code", "<u8"), ("value", "<f8")])
_pack = struct.Struct("<Qd").pack


class HashedBatch(NamedTuple):
    """Row i is the entries from `starts[i]` to `starts[i + 1]`."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint32]  # Hash of the feature's dotted name.
    tokens: NDArray[np.uint32]  # Hash of the name with its category or word; for a number, the name's.
    kinds: NDArray[np.uint8]
    values: NDArray[np.float64]  # Finite; 1 for a category or word.

    @property
    def size(self) -> int:
        return len(self.starts) - 1


def name_hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) >> 2


def token_hash(name: str, kind: int, text: str = "") -> int:
    return name_hash(name) if kind == NUMBER else zlib.crc32(f"{name}\0{kind}{text}".encode(errors="replace"))


Entry = tuple[str, int, str | float]


def entries(features: Features) -> Iterator[Entry]:
    """Yield the dotted name, kind and value of each number, category and distinct word."""
    for name, value in features.items():
        yield from _entries(name, value, 1)


def as_category(text: str) -> str | list[str]:
    """A feature's value that is this category and never a number. A list of one string is a tag, which is the same."""
    return [text] if read_quantity(text) else text


def embedded_json(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list that a string holds as JSON."""
    if _JSON_START.match(text):
        with contextlib.suppress(ValueError):
            return from_json(text.encode(), cache_mode="keys")
    return None


def _entries(name: str, value: Any, depth: int, literal: bool = False) -> Iterator[Entry]:
    """With `literal`, a string is only text, whatever it holds."""
    if depth > MAX_NESTING:
        raise RefusedError("nesting", f"features are nested more than {MAX_NESTING} deep, at {quoted(name)}")
    if len(name) > MAX_NAME_CHARACTERS:
        raise RefusedError("features", f"the feature name {quoted(name)} is over {MAX_NAME_CHARACTERS} characters")
    if isinstance(value, str):
        yield from _text_entries(name, value) if literal else _string_entries(name, value, depth)
    elif isinstance(value, bool):
        yield name, CATEGORY, "true" if value else "false"
    elif isinstance(value, int | float):
        if abs(value) <= sys.float_info.max:
            yield name, NUMBER, float(value)
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _entries(f"{name}.{inner}", item, depth + 1, literal)
    elif isinstance(value, list | tuple):
        yield from _list_entries(name, value, depth, literal)
    elif value is not None:
        raise RefusedError("features", f"the feature {quoted(name)} is a {type(value).__name__}")


def _string_entries(name: str, text: str, depth: int) -> Iterable[Entry]:
    """A number, JSON or text. One that may be a number or a code is both, and the labels show which matters."""
    if quantity := read_quantity(text):
        number = name, NUMBER, quantity.value
        if not quantity.certain:
            return [number, *_text_entries(name, text)]
        return [number, (name, CATEGORY, quantity.unit)] if quantity.unit else [number]
    if (inner := embedded_json(text)) is not None:
        with contextlib.suppress(RefusedError):
            found = list(itertools.islice(_entries(name, inner, depth), MAX_FEATURES + MAX_WORDS + 1))
            if len(found) <= MAX_FEATURES + MAX_WORDS:
                return found
    return _text_entries(name, text)


def _text_entries(name: str, text: str) -> Iterator[Entry]:
    yield name, CATEGORY, text
    if _SPACE.search(text):
        yield from ((name, WORD, word) for word in dict.fromkeys(_WORDS.findall(text.casefold())))


def _list_entries(name: str, items: list[Any] | tuple[Any, ...], depth: int, literal: bool) -> Iterator[Entry]:
    """Strings are tags, and other items are known by their place. Several numbers in quotes are a vector too."""
    tags = dict.fromkeys(item for item in items if isinstance(item, str))
    has_room = depth < MAX_NESTING and len(f"{name}.{len(items)}") <= MAX_NAME_CHARACTERS
    if tags and len(items) > 1 and not literal and has_room and all(map(read_quantity, tags)):
        quantities = {tag: quantity for tag in tags if (quantity := read_quantity(tag))}
        items = [quantities[item].value if isinstance(item, str) else item for item in items]
        tags = [tag for tag, quantity in quantities.items() if not quantity.certain]
    yield from ((name, CATEGORY, tag) for tag in tags)
    for place, item in enumerate(items):
        if not isinstance(item, str):
            yield from _entries(f"{name}.{place}", item, depth + 1, literal)


class _Codes(dict[tuple[str, int, str], int]):
    """The kind, name hash and token of an entry in 64 bits, by its name, kind and text."""

    def __missing__(self, key: tuple[str, int, str]) -> int:
        name, kind, text = key
        code = kind << 62 | name_hash(name) << 32 | token_hash(name, kind, text)
        if len(text) <= MAX_CACHED_CHARACTERS:
            if len(self) >= MAX_CACHED:  # So that invented names cannot fill the memory.
                self.clear()
            self[key] = code
        return code


_codes = _Codes()


def pack_value(name: str, value: Any, depth: int = 1, literal: bool = False) -> bytes:
    """The entries of one feature, each as PACKED. It stops soon after they are too many for any record."""
    found = itertools.islice(_entries(name, value, depth, literal), MAX_FEATURES + MAX_WORDS + 1)
    return b"".join(
        [
            _pack(_codes[inner, kind, each], 1.0) if isinstance(each, str) else _pack(_codes[inner, kind, ""], each)
            for inner, kind, each in found
        ]
    )


def pack_record(features: Features) -> bytes:
    """All its entries, each as PACKED. Raises RefusedError past a limit."""
    try:
        return _pack_record(features, literal=False)
    except RefusedError:  # What its strings hold must not take a record past a limit.
        return _pack_record(features, literal=True)


def _pack_record(features: Features, literal: bool) -> bytes:
    packed, name = bytearray(), ""
    for name, value in features.items():
        if type(value) is float and (code := _codes.get((name, NUMBER, ""))):
            packed += _pack(code, value) if math.isfinite(value) else b""
        else:
            packed += pack_value(name, value, 1, literal)
        if len(packed) > (MAX_FEATURES + MAX_WORDS) * PACKED.itemsize:
            break
    if len(packed) > MAX_FEATURES * PACKED.itemsize:
        rows = unpack(np.array([len(packed) // PACKED.itemsize]), np.frombuffer(packed, PACKED))
        if (words := np.count_nonzero(rows.kinds == WORD)) > MAX_WORDS:
            raise RefusedError("words", f"features hold over {MAX_WORDS} distinct words, at {quoted(name)}")
        if len(rows.kinds) - words > MAX_FEATURES:
            raise RefusedError("features", f"features hold over {MAX_FEATURES} numbers and categories")
    return bytes(packed)


def unpack(counts: NDArray[np.int64], packed: NDArray[np.void]) -> HashedBatch:
    """From the number of each row's entries, and all the entries."""
    starts, upper = np.concatenate(([0], counts.cumsum())), (packed["code"] >> 32).astype(np.uint32)
    names, kinds = upper & np.uint32(2**30 - 1), (upper >> 30).astype(np.uint8)
    return HashedBatch(starts, names, packed["code"].astype(np.uint32), kinds, packed["value"].copy())
