"""A record's features as flat arrays. There is no schema: a feature is a stable hash of its name."""

import contextlib
import itertools
import operator
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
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
_MAX_MEMOS, _MAX_MEMO_CHARACTERS = 50_000, 64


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


def _code(name: str, kind: int, text: str = "") -> bytes:
    """As bytes, since a list of those becomes an array several times faster than a list of numbers."""
    return (kind << 62 | name_hash(name) << 32 | token_hash(name, kind, text)).to_bytes(8, "little")


# Codes already worked out. Each is emptied when full, so invented names cannot fill the memory.
_numbers: dict[str, bytes] = {}
_categories: dict[tuple[str, str], bytes] = {}
_words: dict[tuple[str, str], bytes] = {}


def _remembered(memos: dict[Any, bytes], key: Any, name: str, kind: int, text: str = "") -> bytes:
    if (code := memos.get(key)) is None:
        code = _code(name, kind, text)
        if len(text) <= _MAX_MEMO_CHARACTERS and (kind != CATEGORY or _is_only_a_category(text)):
            if len(memos) >= _MAX_MEMOS:
                memos.clear()
            memos[key] = code
    return code


def _is_only_a_category(text: str) -> bool:
    return not (read_quantity(text) or _SPACE.search(text) or _JSON_START.match(text))


class _Shape(NamedTuple):
    """Flat records with the same names, numbers in the same places, and plain categories in the rest."""

    numbers: Callable[[Features], tuple[Any, ...]]
    categories: Callable[[Features], Any]
    pack: Callable[..., bytes]
    codes: dict[Any, bytes]  # Of a whole record, by its categories.


_shapes: dict[tuple[str, ...], _Shape] = {}
_MAX_SHAPES, _MAX_SHAPE_CODES_BYTES = 64, 256 << 10
_NUMBER_TYPES = frozenset((int, float))


def _remember_shape(features: Features, codes: bytes) -> None:
    numbers = [name for name, value in features.items() if type(value) in (int, float)]
    categories = [name for name, value in features.items() if type(value) is str and (name, value) in _categories]
    if len(numbers) < 2 or not len(numbers) + len(categories) == len(features) == len(codes) // 8:
        return
    shape = _shapes.get(names := tuple(features))
    if shape is None or shape.numbers(dict(zip(names, names, strict=True))) != tuple(numbers):
        if len(_shapes) >= _MAX_SHAPES:
            _shapes.clear()
        pick = operator.itemgetter(*categories) if categories else len
        shape = _shapes[names] = _Shape(operator.itemgetter(*numbers), pick, struct.Struct(f"{len(numbers)}d").pack, {})
    shape.codes[shape.categories(features)] = codes


class RowBuilder:
    """Gathers records into a `HashedBatch`."""

    def __init__(self) -> None:
        self._codes, self._numbers = list[bytes](), list[bytes]()

    def add(self, features: Features) -> None:
        """Append one row, or raise RefusedError and append nothing."""
        codes, packed = None, b""
        if shape := _shapes.get(tuple(features)):  # Most records are like an earlier one, and need no loop.
            numbers_of, categories_of, pack, known = shape
            numbers = numbers_of(features)
            try:
                if _NUMBER_TYPES.issuperset(map(type, numbers)):
                    codes, packed = known.get(categories_of(features)), pack(*numbers)
            except (TypeError, struct.error):  # A list where a category was, or a number past any float.
                pass
        if codes is None:
            try:
                codes, packed = _encode_one(features, shape)
            except RefusedError:  # What its strings hold must not take a record past a limit.
                codes, packed = _encode_one(features, shape, literal=True)
        self._codes.append(codes)
        self._numbers.append(packed)

    def drop_last(self) -> None:
        del self._codes[-1], self._numbers[-1]

    def build(self) -> HashedBatch:
        starts = np.zeros(len(self._codes) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, self._codes), np.int64, len(self._codes)) >> 3, out=starts[1:])
        halves = np.frombuffer(b"".join(self._codes), "<u4").reshape(-1, 2)
        kinds, values = (halves[:, 1] >> 30).astype(np.uint8), np.ones(len(halves))
        values[kinds == NUMBER] = np.frombuffer(b"".join(self._numbers))
        if not (present := np.isfinite(values)).all():
            starts = np.concatenate(([0], present.cumsum()))[starts]
            halves, kinds, values = halves[present], kinds[present], values[present]
        return HashedBatch(starts, halves[:, 1] & np.uint32(2**30 - 1), halves[:, 0].copy(), kinds, values)


def _encode_one(features: Features, shape: _Shape | None, literal: bool = False) -> tuple[bytes, bytes]:
    """A record's codes, and its numbers."""
    codes, numbers, words = list[bytes](), list[float](), 0
    for top, whole in features.items():
        if (type(whole) is float or (type(whole) is int and -1e18 < whole < 1e18)) and (code := _numbers.get(top)):
            codes.append(code)
            numbers.append(whole)
        elif type(whole) is str and (code := _categories.get((top, whole))):
            codes.append(code)
        else:
            for name, kind, value in _entries(top, whole, 1, literal):
                if isinstance(value, str):
                    words += kind == WORD
                    codes.append(_remembered(_words if kind == WORD else _categories, (name, value), name, kind, value))
                else:
                    codes.append(_remembered(_numbers, name, name, kind))
                    numbers.append(value)
                if words > MAX_WORDS:
                    raise RefusedError("words", f"features hold over {MAX_WORDS} distinct words, at {quoted(name)}")
                if len(codes) - words > MAX_FEATURES:
                    raise _too_many_features()
    if len(codes) - words > MAX_FEATURES:
        raise _too_many_features()
    joined = b"".join(codes)
    if len(codes) == len(features) and (shape is None or len(shape.codes) * len(joined) < _MAX_SHAPE_CODES_BYTES):
        _remember_shape(features, joined)
    return joined, struct.pack(f"{len(numbers)}d", *numbers)


def _too_many_features() -> RefusedError:
    return RefusedError("features", f"features hold over {MAX_FEATURES} numbers and categories")


def encode(records: Iterable[Features]) -> HashedBatch:
    builder = RowBuilder()
    for features in records:
        builder.add(features)
    return builder.build()
